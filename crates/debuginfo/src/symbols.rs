//! ELF symbol tables, by address and by name.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use wavetrap_binary::elf::Section;
use wavetrap_binary::{Bytes, Elf, ReadAt};

use crate::ranges::RangeMap;
use crate::sections::Sections;

const SHT_SYMTAB: u32 = 2;
const SHT_DYNSYM: u32 = 11;
const SHT_SYMTAB_SHNDX: u32 = 18;
const SHN_XINDEX: u16 = 0xffff;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const ROW_SIZE: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a str,
    /// As laid out.
    pub address: u64,
    pub size: u64,
    /// `STT_*`.
    pub kind: u8,
    /// `STB_*`.
    pub binding: u8,
    /// `st_other`, where some vendors mark kernels.
    pub other: u8,
    /// The index of its section.
    pub section: usize,
}

impl Symbol<'_> {
    pub fn is_function(&self) -> bool {
        matches!(self.kind, STT_FUNC | STT_GNU_IFUNC)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Row {
    name_offset: u32,
    info: u8,
    other: u8,
    pub section: usize,
    pub value: u64,
    size: u64,
}

pub(crate) struct SymbolTable {
    rows: Bytes,
    names: Bytes,
    /// Section indexes that do not fit in a row.
    wide_indexes: Bytes,
}

impl SymbolTable {
    pub fn new(elf: &Elf, table: &Section) -> Self {
        let bytes = |section: Option<Section>| {
            section.map(|section| elf.section_bytes(&section)).unwrap_or_default()
        };
        let is_wide =
            |other: &Section| other.kind == SHT_SYMTAB_SHNDX && other.link as usize == table.index;
        Self {
            rows: elf.section_bytes(table),
            names: bytes(elf.section(table.link as usize)),
            wide_indexes: bytes(elf.sections().find(is_wide)),
        }
    }

    pub fn row(&self, index: usize) -> Option<Row> {
        let row = self.rows.get(index * ROW_SIZE..)?;
        let section = match row.u16_at(6)? {
            SHN_XINDEX => self.wide_indexes.u32_at(index * 4)? as usize,
            section => section.into(),
        };
        let (name_offset, info, other) = (row.u32_at(0)?, row[4], row[5]);
        Some(Row {
            name_offset,
            info,
            other,
            section,
            value: row.u64_at(8)?,
            size: row.u64_at(16)?,
        })
    }
}

/// The address of a global variable, found without building an index.
pub(crate) fn find_variable(elf: &Elf, name: &str) -> Option<u64> {
    let find = |kind| elf.sections().find(|section| section.kind == kind);
    let table = SymbolTable::new(elf, &find(SHT_DYNSYM).or_else(|| find(SHT_SYMTAB))?);
    let wanted = [name.as_bytes(), b"\0"].concat();
    let is_wanted = |row: &Row| {
        table.names.get(row.name_offset as usize..).is_some_and(|rest| rest.starts_with(&wanted))
    };
    let mut rows = (0..table.rows.len() / ROW_SIZE).filter_map(|index| table.row(index));
    rows.find(|row| row.section != 0 && is_wanted(row)).map(|row| row.value)
}

/// The defined, named symbols of a file and of its separate debug file.
pub(crate) struct Symbols {
    names: Vec<Bytes>,
    /// Each with the index of its string table, and its value as laid out.
    rows: Vec<(usize, Row)>,
    sized: RangeMap<usize>,
    sizeless: RangeMap<usize>,
    by_name: OnceLock<FxHashMap<Box<str>, usize>>,
}

impl Symbols {
    pub fn read<'a>(files: impl Iterator<Item = &'a Sections>) -> Self {
        let (mut names, mut rows) = (Vec::new(), Vec::new());
        let (mut sized, mut sizeless) = (Vec::new(), Vec::new());
        for file in files {
            let find = |kind| file.elf.sections().find(|section| section.kind == kind);
            let Some(table) = find(SHT_SYMTAB).or_else(|| find(SHT_DYNSYM)) else { continue };
            let table = SymbolTable::new(&file.elf, &table);
            let all = (0..table.rows.len() / ROW_SIZE).filter_map(|index| table.row(index));
            for mut row in all.filter(|row| row.section != 0 && row.name_offset != 0) {
                row.value = file.symbol_address(row.section, row.value);
                if matches!(row.info & 0xf, STT_FUNC | STT_GNU_IFUNC) {
                    if row.size != 0 {
                        sized.push((row.value..row.value.saturating_add(row.size), rows.len()));
                    } else if let Some(section) = file.elf.section(row.section) {
                        let end = file.address(&section).saturating_add(section.size);
                        sizeless.push((row.value..end, rows.len()));
                    }
                }
                rows.push((names.len(), row));
            }
            names.push(table.names);
        }
        end_at_next_function(&mut sizeless, &sized);
        let (sized, sizeless) = (RangeMap::new(sized), RangeMap::new(sizeless));
        Self { names, rows, sized, sizeless, by_name: OnceLock::new() }
    }

    fn get(&self, index: usize) -> Symbol<'_> {
        let (table, row) = self.rows[index];
        let name = self.names[table].c_string_at(row.name_offset as usize);
        Symbol {
            name: name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default(),
            address: row.value,
            size: row.size,
            kind: row.info & 0xf,
            binding: row.info >> 4,
            other: row.other,
            section: row.section,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.rows.len()).map(|index| self.get(index)).filter(|symbol| !symbol.name.is_empty())
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        // Of aliases, the public one with the plainest name: `write`, not `__GI___libc_write`.
        let preference = |symbol: &Symbol<'_>| {
            let underscores = symbol.name.bytes().take_while(|byte| *byte == b'_').count();
            let place = (symbol.size, Reverse(symbol.address));
            (place, symbol.binding == 0, underscores, symbol.name.len())
        };
        [&self.sized, &self.sizeless].into_iter().find_map(|functions| {
            let covering = functions.covering(address).map(|(_, index)| self.get(*index));
            covering.filter(|symbol| !symbol.name.is_empty()).min_by_key(preference)
        })
    }

    pub fn named(&self, name: &str) -> Option<Symbol<'_>> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = FxHashMap::default();
            for index in 0..self.rows.len() {
                let symbol = self.get(index);
                let known = by_name.entry(symbol.name.into()).or_insert(index);
                if symbol.binding != 0 && self.get(*known).binding == 0 {
                    *known = index;
                }
            }
            by_name
        });
        by_name.get(name).map(|index| self.get(*index))
    }
}

/// A function written in assembler may have no size.
fn end_at_next_function(sizeless: &mut [(Range<u64>, usize)], sized: &[(Range<u64>, usize)]) {
    if sizeless.is_empty() {
        return;
    }
    let mut starts: Vec<u64> = sizeless.iter().chain(sized).map(|row| row.0.start).collect();
    starts.sort_unstable();
    for (range, _) in sizeless {
        let next = starts.get(starts.partition_point(|start| *start <= range.start));
        range.end = next.map_or(range.end, |next| range.end.min(*next));
    }
}
