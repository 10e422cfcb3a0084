//! The code objects that the runtime has loaded, from its list in `r_debug`.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::options::{Level, Options};
use crate::output;
use crate::system::{Memory, field, read_part};

const EM_AMDGPU: u64 = 224;
pub const ENTRY_SIZE: u64 = 40;
const MOST_OBJECTS: usize = 30_000;

pub struct Loaded {
    /// Its address in the runtime's list.
    pub entry: u64,
    pub bias: u64,
    pub uri_at: u64,
    pub uri: Vec<u8>,
}

impl Loaded {
    /// Another thread may be changing the list, so nothing in it is trusted.
    pub fn all(memory: &Memory, debug_info: u64) -> Vec<Self> {
        let (mut objects, mut seen) = (Vec::new(), HashSet::new());
        let mut next = memory.word(debug_info.wrapping_add(8));
        while let Some(entry) = next.filter(|at| seen.insert(*at) && seen.len() < MOST_OBJECTS) {
            let Some(row) = memory.bytes(entry, ENTRY_SIZE) else { break };
            let (bias, uri_at) = (field::<8>(&row, 0), field::<8>(&row, 8));
            objects.extend(memory.text(uri_at).map(|uri| Self { entry, bias, uri_at, uri }));
            next = Some(field::<8>(&row, 24));
        }
        objects
    }

    pub fn at<'a>(objects: &'a [Self], memory: &Memory, address: u64) -> Option<&'a Self> {
        let below = objects.iter().filter(|it| it.bias <= address).max_by_key(|it| it.bias);
        below.filter(|object| object.image(memory).contains(&address))
    }

    /// Where it lies in device memory, by its own program headers there.
    pub fn image(&self, memory: &Memory) -> Range<u64> {
        let end = || {
            let header = memory.bytes(self.bias, 64).filter(|it| it.starts_with(b"\x7fELF"))?;
            let table = self.bias.wrapping_add(field::<8>(&header, 32));
            let rows = memory.bytes(table, 56 * field::<2>(&header, 56))?;
            let loads = rows.chunks(56).filter(|row| field::<4>(row, 0) == 1);
            loads.map(|row| field::<8>(row, 16).saturating_add(field::<8>(row, 40))).max()
        };
        self.bias..self.bias.saturating_add(end().unwrap_or(0))
    }

    /// The ELF file that it was loaded from.
    fn read(&self, memory: &Memory) -> Option<Vec<u8>> {
        let (scheme, rest) = str::from_utf8(&self.uri).ok()?.split_once("://")?;
        let (path, query) = rest.split_once(['#', '?']).unwrap_or((rest, ""));
        let number = |key| {
            let text = query.split('&').find_map(|pair| pair.strip_prefix(key))?;
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
        };
        let (offset, size) = (number("offset=").unwrap_or(0), number("size="));
        let bytes = match scheme {
            "memory" => memory.bytes(offset, size?),
            _ => {
                let file = File::open(OsStr::from_bytes(&decoded(path))).ok()?;
                read_part(&file, offset, size.or(file.metadata().ok()?.len().checked_sub(offset))?)
            }
        };
        bytes.filter(|bytes| bytes.starts_with(b"\x7fELF"))
    }

    /// As AMD's agent names it. Of a name that is too long, the end tells most.
    fn file_name(&self) -> Vec<u8> {
        let end = &self.uri[self.uri.len().saturating_sub(255)..];
        end.iter().map(|byte| if b":/#?&=".contains(byte) { b'_' } else { *byte }).collect()
    }
}

fn decoded(path: &str) -> Vec<u8> {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", part.as_bytes()].concat()),
        }
    }
    bytes
}

/// Copies by URI, taken at loading, since a program may then free or remove the original.
#[derive(Default)]
pub struct Copies(HashMap<Vec<u8>, Option<Vec<u8>>>);

impl Copies {
    pub fn update(&mut self, memory: &Memory, debug_info: u64, options: &Options) {
        if options.lazy {
            return;
        }
        let objects = Loaded::all(memory, debug_info);
        let present: HashSet<&[u8]> = objects.iter().map(|object| &*object.uri).collect();
        self.0.retain(|uri, _| present.contains(&**uri));
        for object in objects.iter().filter(|it| options.load_all || it.uri.starts_with(b"memory:"))
        {
            if !self.0.contains_key(&object.uri) {
                self.0.insert(object.uri.clone(), object.read(memory));
                if let Some(folder) = options.code_objects.as_ref().filter(|_| options.load_all) {
                    self.save(object, memory, folder);
                }
            }
        }
    }

    pub fn file(&self, object: &Loaded, memory: &Memory) -> Option<Vec<u8>> {
        self.0.get(&object.uri).cloned().flatten().or_else(|| object.read(memory))
    }

    pub fn save(&self, object: &Loaded, memory: &Memory, folder: &Path) {
        let path = folder.join(OsStr::from_bytes(&object.file_name()));
        let file = self.file(object, memory).ok_or(std::io::Error::other("it cannot be read"));
        let is_code =
            |head: &[u8]| head.starts_with(b"\x7fELF") && field::<2>(head, 18) == EM_AMDGPU;
        let write = |file: Vec<u8>| output::claim(&path, is_code)?.write_all(&file);
        if let Err(error) = file.and_then(write) {
            output::log(Level::Warning, &format!("{} was not saved: {error}", path.display()));
        }
    }
}
