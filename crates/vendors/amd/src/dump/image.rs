//! A code object as it lies in device memory: no sections and no DWARF, but its instructions, its
//! exported names and its metadata, which so survive the loss of the file.

use wavetrap_binary::elf::{PT_LOAD, PT_NOTE, Segment};
use wavetrap_binary::{Bytes, Elf, ReadAt};

use super::memory::Memory;
use crate::bundle::is_code_object;

const PT_DYNAMIC: u32 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const EXECUTABLE: u32 = 1;
const HEADERS_SIZE: u64 = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub symbol: String,
    pub address: u64,
    pub size: u64,
}

#[derive(Default)]
pub struct Image {
    pub segments: Vec<Segment>,
    /// Functions, and the descriptors of kernels.
    pub symbols: Vec<Function>,
    pub notes: Bytes,
}

pub fn is_code(segment: &Segment) -> bool {
    segment.kind == PT_LOAD && segment.flags & EXECUTABLE != 0
}

impl Image {
    pub fn read(memory: &Memory, bias: u64) -> Option<Self> {
        let headers = Elf::parse(memory.bytes(bias, HEADERS_SIZE).ok()?).ok()?;
        let segments: Vec<Segment> = headers.segments().collect();
        let content = |kind| {
            let segment = segments.iter().find(|segment| segment.kind == kind)?;
            memory.bytes(bias.wrapping_add(segment.address), segment.file_size).ok()
        };
        let symbols = content(PT_DYNAMIC).and_then(|dynamic| symbols(memory, bias, &dynamic));
        let (symbols, notes) = (symbols.unwrap_or_default(), content(PT_NOTE).unwrap_or_default());
        is_code_object(&headers.header).then_some(Self { segments, symbols, notes })
    }
}

fn symbols(memory: &Memory, bias: u64, dynamic: &[u8]) -> Option<Vec<Function>> {
    let value = |tag| dynamic.chunks_exact(16).find(|row| row.u64_at(0) == Some(tag))?.u64_at(8);
    let address = |tag| value(tag).map(|address| bias.wrapping_add(address));
    let count = memory.u32(address(DT_HASH)?.wrapping_add(4))?;
    let rows = memory.bytes(address(DT_SYMTAB)?, u64::from(count) * 24).ok()?;
    let names = memory.bytes(address(DT_STRTAB)?, value(DT_STRSZ)?).ok()?;
    let function = |row: &[u8]| {
        let symbol = names.text_at(row.u32_at(0)? as usize)?;
        Some(Function { symbol, address: row.u64_at(8)?, size: row.u64_at(16)? })
    };
    Some(rows.chunks_exact(24).filter_map(function).collect())
}
