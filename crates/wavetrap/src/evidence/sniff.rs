//! Tells what a stream holds from its first bytes, looking through compression.

use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_binary::{Compression, archive, is_zeros};

use crate::files::Broken;
use crate::vendors::VENDORS;

const HEAD: u64 = 8192;
/// A log that was rotated under its writer starts with as many NUL bytes as it had before.
const MOST_LEADING_ZEROS: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Empty,
    Text,
    Core,
    Code,
    Document,
    Archive,
    Unknown,
}

impl Content {
    /// By the first bytes of what is not compressed.
    pub fn of(head: &[u8]) -> Self {
        match Header::parse(head) {
            _ if head.is_empty() => Self::Empty,
            Some(header) if header.file_type == ET_CORE => Self::Core,
            Some(_) => Self::Code,
            None if archive::Format::of(head).is_some() => Self::Archive,
            // Cut inside its header.
            None if head.iter().zip(b"\x7fELF").all(|(one, other)| one == other) => Self::Unknown,
            None if VENDORS.iter().any(|vendor| vendor.is_container(head)) => Self::Code,
            None if VENDORS.iter().any(|vendor| vendor.is_document(head)) => Self::Document,
            None if wavetrap_logs::is_text(head) => Self::Text,
            None => Self::Unknown,
        }
    }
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
    is_named_like_a_dump(path) || (content == Content::Unknown && has_ending_of_a_log(path))
}

fn has_ending_of_a_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let log = wavetrap_logs::pattern!(
        r"\.(?:log|err)(?:\.[0-9]+)?(?:\.(?:gz|zst|xz|bz2|lz4))?$|^slurm-.*\.out"
    );
    log.is_match(&name)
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

    /// Goes past a hole at the start, if text follows it. It may take long, so not for every file.
    pub fn after_hole(mut self) -> io::Result<Self> {
        if self.content() != Content::Unknown || self.head[0] != 0 {
            return Ok(self);
        }
        let (start, mut skipped) = (self.head.clone(), 0);
        while !self.head.is_empty() && is_zeros(&self.head) && skipped < MOST_LEADING_ZEROS {
            self = Self::peek(self.rest, self.is_compressed)?;
            skipped += HEAD;
        }
        self.head.drain(..self.head.iter().take_while(|byte| **byte == 0).count());
        let is_compressed = self.is_compressed;
        let after = Self::peek(Box::new(self.reader()), is_compressed)?;
        Ok(if after.content() == Content::Text { after } else { Self { head: start, ..after } })
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn content(&self) -> Content {
        Content::of(&self.head)
    }

    /// The whole content, from its first byte.
    pub fn reader(self) -> impl Read + 'a {
        Cursor::new(self.head).chain(self.rest)
    }
}
