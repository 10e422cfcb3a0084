//! Tells what a stream holds from its first bytes, looking through compression.

use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use wavetrap_binary::Compression;
use wavetrap_binary::elf::{ET_CORE, Header};

use crate::vendors::VENDORS;

const HEAD: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Empty,
    Text,
    Core,
    Code,
    Document,
    Unknown,
}

/// A full disk leaves a dump that is empty, or too short to be told by its content.
pub fn is_named_like_a_dump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    wavetrap_logs::pattern!(r"^core(?:\.(?:.+\.)?[0-9]+)?(?:\.gpu)?(?:\.gz|\.zst|\.xz|\.lz4)?$")
        .is_match(&name)
        || VENDORS.iter().any(|vendor| vendor.is_dump(path))
}

/// Whether a file in a folder must be accounted for, though its content is of no known kind.
pub fn is_missed(path: &Path, content: Content) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let log = wavetrap_logs::pattern!(
        r"\.(?:log|err)(?:\.[0-9]+)?(?:\.(?:gz|zst|xz|bz2|lz4))?$|^slurm-.*\.out"
    );
    is_named_like_a_dump(path) || (content == Content::Unknown && log.is_match(&name))
}

/// A stream whose start has been looked at, but not used up.
pub struct Stream<'a> {
    head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
    pub is_compressed: bool,
}

impl<'a> Stream<'a> {
    pub fn new(source: impl Read + 'a) -> io::Result<Self> {
        let raw = Self::peek(Box::new(source), false)?;
        match Compression::of(&raw.head) {
            Some(compression) => {
                Self::peek(compression.decode(BufReader::new(raw.reader()))?, true)
            }
            None => Ok(raw),
        }
    }

    fn peek(mut rest: Box<dyn Read + 'a>, is_compressed: bool) -> io::Result<Self> {
        let mut head = Vec::new();
        match rest.by_ref().take(HEAD).read_to_end(&mut head) {
            Err(error) if head.is_empty() => Err(error),
            Err(error) => Ok(Self { head, rest: Box::new(Broken(Some(error))), is_compressed }),
            Ok(_) => Ok(Self { head, rest, is_compressed }),
        }
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn content(&self) -> Content {
        match Header::parse(&self.head) {
            _ if self.head.is_empty() => Content::Empty,
            Some(header) if header.file_type == ET_CORE => Content::Core,
            Some(_) => Content::Code,
            // Cut inside its header.
            None if self.head.iter().zip(b"\x7fELF").all(|(one, other)| one == other) => {
                Content::Unknown
            }
            None if VENDORS.iter().any(|vendor| vendor.is_container(&self.head)) => Content::Code,
            None if VENDORS.iter().any(|vendor| vendor.is_document(&self.head)) => {
                Content::Document
            }
            None if wavetrap_logs::is_text(&self.head) => Content::Text,
            None => Content::Unknown,
        }
    }

    /// The whole content, from its first byte.
    pub fn reader(self) -> impl Read + 'a {
        Cursor::new(self.head).chain(self.rest)
    }
}

/// Repeats an error that was met while peeking, for the reader that gets that far.
struct Broken(Option<io::Error>);

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
