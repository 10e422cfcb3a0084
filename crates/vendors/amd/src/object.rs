//! A code object's file, and finding it again from the URI that it was loaded by.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::Relocation;
use wavetrap_model::base_name;
use wavetrap_vendor::{Context, InputFile, PlainCode};

use crate::bundle::{self, Member};
use crate::chip;

const ABSOLUTE_64: u32 = 3;
const ABSOLUTE_32: u32 = 6;

fn relocate(relocations: &[Relocation], site: &mut [u8]) {
    for relocation in relocations {
        match relocation.kind {
            ABSOLUTE_64 => relocation.store(site, 8),
            ABSOLUTE_32 => relocation.store(site, 4),
            _ => {}
        }
    }
}

pub fn code(member: Member) -> PlainCode {
    let label = member.target.unwrap_or_else(|| chip::name_from_flags(member.elf.header.flags));
    PlainCode::new(label, member.elf, relocate)
}

pub fn parse(bytes: Bytes) -> Option<Rc<PlainCode>> {
    let elf = Elf::parse(bytes).ok().filter(|elf| bundle::is_code_object(&elf.header))?;
    Some(Rc::new(code(Member { target: None, elf })))
}

/// Where the runtime loaded a code object from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uri {
    File { path: String, offset: u64, size: Option<u64> },
    Memory { pid: Option<u32>, address: u64, size: u64 },
}

impl Uri {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (path, query) = rest.split_once(['#', '?']).unwrap_or((rest, ""));
        let number = |key: &str| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(key))?;
            if value.starts_with("0x") { wavetrap_logs::hex(value) } else { value.parse().ok() }
        };
        let (offset, size) = (number("offset="), number("size="));
        match scheme {
            "file" => Some(Self::File { path: decoded(path), offset: offset.unwrap_or(0), size }),
            "memory" => {
                Some(Self::Memory { pid: path.parse().ok(), address: offset?, size: size? })
            }
            _ => None,
        }
    }

    /// The same on every run.
    pub fn module(&self) -> &str {
        match self {
            Self::File { path, .. } => path,
            Self::Memory { .. } => "code loaded from memory",
        }
    }

    pub fn size(&self) -> Option<u64> {
        match *self {
            Self::File { size, .. } => size,
            Self::Memory { size, .. } => Some(size),
        }
    }
}

fn decoded(path: &str) -> String {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", part.as_bytes()].concat()),
        }
    }
    let path = String::from_utf8_lossy(&bytes);
    if path.starts_with('/') { format!("/{}", path.trim_start_matches('/')) } else { path.into() }
}

/// A code object, and the file that it is in.
#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub code: Rc<PlainCode>,
}

/// The places to look in. The user's files are unpacked once, when first needed.
pub struct Finder {
    files: Vec<InputFile>,
    search_path: Vec<PathBuf>,
    given: OnceCell<Vec<Found>>,
}

pub struct Search {
    pub found: Option<Found>,
    /// Files that ought to have been it, and hold other code.
    pub mismatched: Vec<PathBuf>,
}

impl Finder {
    pub fn new(context: &Context) -> Self {
        let (files, search_path) = (context.objects.clone(), context.search_path.clone());
        Self { files, search_path, given: OnceCell::new() }
    }

    /// The object that `fits`, preferring one with source lines. `beside` is the evidence's file.
    pub fn find(&self, uri: &Uri, beside: &Path, fits: impl Fn(&PlainCode) -> bool) -> Search {
        let mut search = Search { found: None, mismatched: Vec::new() };
        for file in self.named_files(uri, beside) {
            let exact = match *uri {
                Uri::File { offset, size, .. } => {
                    parse(file.bytes.slice_clamped(offset, size.unwrap_or(u64::MAX)))
                }
                Uri::Memory { .. } => None,
            };
            // After a relink the same code may lie elsewhere in the file.
            let exact = exact.map(|code| Found { path: file.path.clone(), code });
            let fitting = exact.filter(|found| fits(&found.code));
            match fitting.or_else(|| unpack(&file).find(|found| fits(&found.code))) {
                Some(found) if found.code.object.has_lines() => {
                    return Search { found: Some(found), ..search };
                }
                Some(found) => search.found = search.found.or(Some(found)),
                None => search.mismatched.push(file.path),
            }
        }
        let given = self.given.get_or_init(|| self.files.iter().flat_map(unpack).collect());
        let fitting = given.iter().filter(|found| fits(&found.code)).cloned();
        let all = search.found.take().into_iter().chain(fitting);
        search.found = all.min_by_key(|found| !found.code.object.has_lines());
        // One file of code, given by itself, was meant for this.
        if let Some(first) = given.first().filter(|_| search.found.is_none())
            && given.iter().all(|found| found.path == first.path)
            && search.mismatched.is_empty()
        {
            search.mismatched.push(first.path.clone());
        }
        search
    }

    fn named_files(&self, uri: &Uri, beside: &Path) -> Vec<InputFile> {
        let Uri::File { path, .. } = uri else { return Vec::new() };
        let name = base_name(path);
        let folder = beside.parent().unwrap_or(Path::new(""));
        let given = self.files.iter().filter(|file| file.path.file_name() == Some(name.as_ref()));
        let mut files: Vec<InputFile> = given.cloned().collect();
        let relative = path.trim_start_matches('/');
        let searched = self.search_path.iter().flat_map(|it| [it.join(name), it.join(relative)]);
        for path in searched.chain([folder.join(name), folder.join(path)]) {
            let is_known =
                |file: &InputFile| file.path.canonicalize().ok() == path.canonicalize().ok();
            if !files.iter().any(is_known)
                && let Ok(bytes) = Bytes::open(&path)
            {
                files.push(InputFile { path, bytes });
            }
        }
        files
    }
}

fn unpack(file: &InputFile) -> impl Iterator<Item = Found> {
    let members = bundle::members(&file.bytes).into_iter().flatten();
    members.map(|member| Found { path: file.path.clone(), code: Rc::new(code(member)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_are_read_in_every_spelling() {
        let file = |path: &str, offset, size| Some(Uri::File { path: path.into(), offset, size });
        assert_eq!(
            Uri::parse("file:////a%20b/k.so#offset=0x10&size=8"),
            file("/a b/k.so", 16, Some(8))
        );
        assert_eq!(Uri::parse("file://k%.co?offset=4"), file("k%.co", 4, None));
        let memory = Uri::Memory { pid: Some(7), address: 0x7f00, size: 9 };
        assert_eq!(Uri::parse("memory://7#offset=0x7f00&size=9"), Some(memory));
    }
}
