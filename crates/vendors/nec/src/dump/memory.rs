//! The memory in a core. VEOS dumps every mapping whole, code included.

use wavetrap_binary::elf::{PT_LOAD, Segment};
use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_model::Missing;

use crate::instruction::Instruction;

pub struct Memory {
    file: Bytes,
    segments: Vec<Segment>,
    pub truncated: bool,
}

impl Memory {
    pub fn new(elf: &Elf) -> Self {
        // A header is written only when its data begins, so the size limit leaves empty ones.
        let is_cut =
            |it: Segment| it.kind == 0 || (elf.segment_data(&it).len() as u64) < it.file_size;
        let mut segments: Vec<_> = elf.segments().filter(|it| it.kind == PT_LOAD).collect();
        segments.sort_by_key(|segment| segment.address);
        let truncated = elf.tables_cut()
            || elf.segments().any(is_cut)
            || segments.iter().any(|segment| segment.file_size < segment.memory_size);
        Self { file: elf.bytes().clone(), segments, truncated }
    }

    /// Each with the number of its bytes that the file holds.
    pub fn segments(&self) -> impl Iterator<Item = (&Segment, u64)> {
        self.segments
            .iter()
            .map(|it| (it, self.file.slice_clamped(it.offset, it.file_size).len() as u64))
    }

    /// From `address` to the end of its mapping, or of the file.
    pub fn bytes_from(&self, address: u64) -> Result<Bytes, Missing> {
        let absent = if self.truncated { Missing::Truncated } else { Missing::NotDumped };
        let before = &self.segments[..self.segments.partition_point(|it| it.address <= address)];
        let rest = before.last().map(|segment| {
            let whole = self.file.slice_clamped(segment.offset, segment.file_size);
            whole.slice_clamped(address - segment.address, u64::MAX)
        });
        rest.filter(|rest| !rest.is_empty()).ok_or(absent)
    }

    pub fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Missing> {
        while !into.is_empty() {
            let bytes = self.bytes_from(address)?;
            let size = bytes.len().min(into.len());
            let (part, rest) = into.split_at_mut(size);
            part.copy_from_slice(&bytes[..size]);
            (address, into) = (address.checked_add(size as u64).ok_or(Missing::NotDumped)?, rest);
        }
        Ok(())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address).ok()?.u64_at(0)
    }

    pub fn instruction(&self, address: u64) -> Option<Instruction> {
        self.word(address).map(|word| Instruction(word.to_le_bytes()))
    }
}
