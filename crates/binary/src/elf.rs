//! 64-bit little-endian ELF, read one header at a time.
//!
//! Dumps break the rules that ELF libraries enforce: tables are cut off, alignments hold other
//! things, and a full GPU has 845,000 sections. Here a damaged part costs only itself.

use crate::{Bytes, Cursor, Error, ReadAt, Result};

pub const ET_REL: u16 = 1;
pub const ET_EXEC: u16 = 2;
pub const ET_DYN: u16 = 3;
pub const ET_CORE: u16 = 4;
pub const PT_LOAD: u32 = 1;
pub const PT_NOTE: u32 = 4;
pub const SHT_NOTE: u32 = 7;
pub const SHT_NOBITS: u32 = 8;

const SECTION_SIZE: u64 = 64;
const SEGMENT_SIZE: u64 = 56;
/// In the file header: the real value is in section 0.
const ESCAPE: u16 = 0xffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub os_abi: u8,
    pub abi_version: u8,
    pub file_type: u16,
    pub machine: u16,
    pub entry: u64,
    pub flags: u32,
}

impl Header {
    /// Needs only the file's first 64 bytes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..64).filter(|bytes| bytes.starts_with(b"\x7fELF\x02\x01"))?;
        Some(Self {
            os_abi: bytes[7],
            abi_version: bytes[8],
            file_type: bytes.u16_at(16)?,
            machine: bytes.u16_at(18)?,
            entry: bytes.u64_at(24)?,
            flags: bytes.u32_at(48)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section {
    pub index: usize,
    pub name_offset: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub entry_size: u64,
}

impl Section {
    #[inline]
    fn parse(index: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            index,
            entry_size: row.u64_at(56)?,
            name_offset: row.u32_at(0)?,
            kind: row.u32_at(4)?,
            flags: row.u64_at(8)?,
            address: row.u64_at(16)?,
            offset: row.u64_at(24)?,
            size: row.u64_at(32)?,
            link: row.u32_at(40)?,
            info: row.u32_at(44)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

impl Segment {
    fn parse(row: &[u8]) -> Option<Self> {
        Some(Self {
            kind: row.u32_at(0)?,
            flags: row.u32_at(4)?,
            offset: row.u64_at(8)?,
            address: row.u64_at(16)?,
            physical_address: row.u64_at(24)?,
            file_size: row.u64_at(32)?,
            memory_size: row.u64_at(40)?,
            alignment: row.u64_at(48)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    /// Without its NUL.
    pub name: &'a [u8],
    pub kind: u32,
    pub data: &'a [u8],
}

/// The notes in `bytes`, padded to 4, up to the first that is cut.
pub fn notes(bytes: &[u8]) -> impl Iterator<Item = Note<'_>> {
    let mut cursor = Cursor::new(bytes, "a note");
    std::iter::from_fn(move || {
        let (name_size, size, kind) = (cursor.u32().ok()?, cursor.u32().ok()?, cursor.u32().ok()?);
        let name = cursor.take(u64::from(name_size).next_multiple_of(4)).ok()?.c_string_at(0)?;
        let data = cursor.take(size.into()).ok()?;
        // The last note's padding may be missing.
        cursor.take(u64::from(size.wrapping_neg() % 4)).ok();
        Some(Note { name, kind, data })
    })
}

#[derive(Clone, Debug)]
pub struct Elf {
    pub header: Header,
    bytes: Bytes,
    section_table: Bytes,
    segment_table: Bytes,
    section_names: Bytes,
    tables_cut: bool,
}

impl Elf {
    /// Fails only if the header is wrong. Tables hold as many rows as the file does.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let header = Header::parse(&bytes)
            .ok_or_else(|| Error::invalid("not a 64-bit little-endian ELF file"))?;
        let half = |offset| bytes.u16_at(offset).unwrap_or(0);
        let word = |offset| bytes.u64_at(offset).unwrap_or(0);
        let (segments_at, sections_at) = (word(32), word(40));
        let first = Section::parse(0, &bytes.slice_clamped(sections_at, SECTION_SIZE));
        let section_count = match half(60) {
            _ if sections_at == 0 => 0,
            0 => first.map_or(1, |first| first.size),
            count => count.into(),
        };
        let escaped = |value: u16, real: Option<u32>| match real {
            Some(real) if value == ESCAPE && sections_at != 0 => u64::from(real),
            _ => value.into(),
        };
        let segment_count = escaped(half(56), first.map(|first| first.info));
        let names_index = escaped(half(62), first.map(|first| first.link));

        let section_bytes = section_count.saturating_mul(SECTION_SIZE);
        let section_table = bytes.slice_clamped(sections_at, section_bytes);
        let segment_table = bytes.slice_clamped(segments_at, segment_count * SEGMENT_SIZE);
        let tables_cut = (section_table.len() as u64) < section_bytes
            || (segment_table.len() as u64) < segment_count * SEGMENT_SIZE;
        let section_names = Bytes::default();
        let mut elf =
            Self { header, bytes, section_table, segment_table, section_names, tables_cut };
        if let Some(names) = elf.section(names_index as usize).filter(|names| names.index != 0) {
            elf.section_names = elf.section_bytes(&names);
        }
        Ok(elf)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether the file ends before its section table or its segment table does.
    pub fn tables_cut(&self) -> bool {
        self.tables_cut
    }

    pub fn section_count(&self) -> usize {
        self.section_table.len() / SECTION_SIZE as usize
    }

    #[inline]
    pub fn section(&self, index: usize) -> Option<Section> {
        Section::parse(index, self.section_table.get(index.checked_mul(SECTION_SIZE as usize)?..)?)
    }

    pub fn sections(&self) -> impl Iterator<Item = Section> {
        let rows = self.section_table.chunks_exact(SECTION_SIZE as usize);
        rows.enumerate().filter_map(|(index, row)| Section::parse(index, row))
    }

    /// Empty if the name cannot be read.
    pub fn section_name(&self, section: &Section) -> &str {
        let name = self.section_names.c_string_at(section.name_offset as usize);
        name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    /// The first of that name. This scans the table.
    pub fn section_by_name(&self, name: &str) -> Option<Section> {
        self.sections().find(|section| self.section_name(section) == name)
    }

    /// As much of a section as the file holds: compare with `size` to see if it is cut.
    #[inline]
    pub fn section_data(&self, section: &Section) -> &[u8] {
        self.clamped(section.offset, if section.kind == SHT_NOBITS { 0 } else { section.size })
    }

    /// As [`Self::section_data`], to keep.
    pub fn section_bytes(&self, section: &Section) -> Bytes {
        self.bytes.slice_clamped(section.offset, self.section_data(section).len() as u64)
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.segment_table.chunks_exact(SEGMENT_SIZE as usize).filter_map(Segment::parse)
    }

    /// As much of a segment as the file holds.
    pub fn segment_data(&self, segment: &Segment) -> &[u8] {
        self.clamped(segment.offset, segment.file_size)
    }

    /// The notes of every note segment, or in a file without one, of every note section.
    pub fn notes(&self) -> impl Iterator<Item = Note<'_>> {
        let segments = self.segments().filter(|segment| segment.kind == PT_NOTE);
        let mut blocks: Vec<&[u8]> = segments.map(|segment| self.segment_data(&segment)).collect();
        if blocks.is_empty() {
            let sections = self.sections().filter(|section| section.kind == SHT_NOTE);
            blocks.extend(sections.map(|section| self.section_data(&section)));
        }
        blocks.into_iter().flat_map(notes)
    }

    #[inline]
    fn clamped(&self, offset: u64, size: u64) -> &[u8] {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        &rest[..size.min(rest.len() as u64) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_file_keeps_its_segments() {
        let bytes = Bytes::map(&std::env::current_exe().unwrap()).unwrap();
        let whole = Elf::parse(bytes.clone()).unwrap();
        assert!(!whole.tables_cut() && whole.section_by_name(".text").is_some());

        let cut = Elf::parse(bytes.slice_clamped(0, 4096)).unwrap();
        assert!(cut.tables_cut());
        assert_eq!(cut.section_count(), 0);
        assert!(cut.segments().eq(whole.segments()));
    }
}
