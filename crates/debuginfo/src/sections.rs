//! An ELF file's sections as its debug information means them: placed, inflated and relocated.

use std::io::Read;
use std::sync::{Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use wavetrap_binary::elf::{PT_LOAD, Section, Segment};
use wavetrap_binary::{Bytes, Compression, Elf, ReadAt};

use crate::symbols::SymbolTable;

const SHT_RELA: u32 = 4;
const SHT_REL: u32 = 9;
const SHF_EXECINSTR: u64 = 4;
const SHF_COMPRESSED: u64 = 0x800;
const CODE_ALIGNMENT: u64 = 0x100;

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// The raw type, whose meaning is the vendor's.
    pub kind: u32,
    /// The address of the symbol, as laid out.
    pub symbol: u64,
    /// `None` in a REL section, where the site holds it.
    pub addend: Option<i64>,
}

/// Applies the relocations of one offset, in file order, to the section's bytes from there on.
pub type Relocate = fn(relocations: &[Relocation], site: &mut [u8]);

impl Relocation {
    /// Symbol plus explicit addend.
    pub fn value(&self) -> u64 {
        self.symbol.wrapping_add_signed(self.addend.unwrap_or(0))
    }

    /// Stores symbol plus addend in `width` bytes, as an absolute relocation does.
    pub fn store(&self, site: &mut [u8], width: usize) {
        if self.addend.is_some() {
            site.iter_mut().take(width).for_each(|byte| *byte = 0);
        }
        Self::add(site, width, self.value());
    }

    /// The [`Relocate`] of a machine whose debug sections use just two types: the absolute ones of
    /// 64 and of 32 bits.
    pub fn absolute<const WIDE: u32, const NARROW: u32>(relocations: &[Self], site: &mut [u8]) {
        for relocation in relocations.iter().filter(|it| it.kind == WIDE || it.kind == NARROW) {
            relocation.store(site, if relocation.kind == WIDE { 8 } else { 4 });
        }
    }

    /// Adds to the little-endian number of `width` bytes at `site`, if all of it is there.
    pub fn add(site: &mut [u8], width: usize, value: u64) {
        let mut word = [0; 8];
        if let (Some(site), Some(part)) = (site.get_mut(..width), word.get_mut(..width)) {
            part.copy_from_slice(site);
            let sum = u64::from_le_bytes(word).wrapping_add(value);
            site.copy_from_slice(&sum.to_le_bytes()[..width]);
        }
    }
}

pub(crate) struct Sections {
    pub elf: Elf,
    relocate: Option<Relocate>,
    /// Where the code sections of an unlinked file were put, by index.
    placed: FxHashMap<usize, u64>,
    by_name: OnceLock<FxHashMap<Box<str>, Section>>,
    loaded: Mutex<FxHashMap<usize, Bytes>>,
}

pub(crate) fn loads(elf: &Elf) -> impl Iterator<Item = Segment> {
    elf.segments().filter(|segment| segment.kind == PT_LOAD)
}

pub(crate) fn is_code(section: &Section) -> bool {
    section.flags & SHF_EXECINSTR != 0
}

impl Sections {
    pub fn new(elf: Elf, relocate: Option<Relocate>) -> Self {
        let mut placed = FxHashMap::default();
        let mut next = 0_u64;
        if relocate.is_some() {
            for section in elf.sections().filter(is_code) {
                placed.insert(section.index, next);
                // The gap keeps the end of one section from being the start of the next.
                next = (next.saturating_add(section.size) | (CODE_ALIGNMENT - 1)).saturating_add(1);
            }
        }
        Self { elf, relocate, placed, by_name: OnceLock::new(), loaded: Mutex::default() }
    }

    pub fn address(&self, section: &Section) -> u64 {
        self.placed.get(&section.index).copied().unwrap_or(section.address)
    }

    /// The address of a symbol that has `value` in section `index`.
    pub fn symbol_address(&self, index: usize, value: u64) -> u64 {
        self.placed.get(&index).map_or(value, |start| start.wrapping_add(value))
    }

    pub fn find(&self, name: &str) -> Option<Section> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = FxHashMap::default();
            for section in self.elf.sections() {
                let name = self.elf.section_name(&section).replacen(".zdebug_", ".debug_", 1);
                by_name.entry(name.into()).or_insert(section);
            }
            by_name
        });
        by_name.get(name).copied()
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some_and(|section| !self.elf.section_data(&section).is_empty())
    }

    /// As much of it as can be read.
    pub fn load(&self, name: &str) -> Option<Bytes> {
        let section = self.find(name)?;
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = loaded
            .entry(section.index)
            .or_insert_with(|| self.relocated(&section, self.inflated(&section)));
        (!bytes.is_empty()).then(|| bytes.clone())
    }

    /// Every section of a name, end to end: in a `.dwo` file each type unit may have its own.
    pub fn load_joined(&self, name: &str) -> Bytes {
        let named = self.elf.sections().filter(|section| self.elf.section_name(section) == name);
        match &named.map(|section| self.inflated(&section)).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            all => all.iter().flat_map(|bytes| bytes.iter().copied()).collect::<Vec<_>>().into(),
        }
    }

    fn inflated(&self, section: &Section) -> Bytes {
        let stored = self.elf.section_bytes(section);
        let (format, size, start) = if section.flags & SHF_COMPRESSED != 0 {
            (stored.u32_at(0), stored.u64_at(8), 24)
        } else if self.elf.section_name(section).starts_with(".zdebug_") {
            (Some(1), stored.array_at(4).map(u64::from_be_bytes), 12)
        } else {
            return stored;
        };
        let packed = stored.get(start..).unwrap_or_default();
        let decoder: Option<Box<dyn Read>> = match format {
            Some(1) => Some(Box::new(flate2::bufread::ZlibDecoder::new(packed))),
            Some(2) => Compression::Zstd.decode(packed).ok(),
            _ => None,
        };
        // What comes before any damage is still of use.
        let plain = |decoder| wavetrap_binary::unpack(decoder, packed.len(), size.unwrap_or(0)).0;
        decoder.map(plain).unwrap_or_default()
    }

    fn relocated(&self, section: &Section, bytes: Bytes) -> Bytes {
        let Some(relocate) = self.relocate else { return bytes };
        let tables = self.elf.sections().filter(|table| {
            matches!(table.kind, SHT_RELA | SHT_REL) && table.info as usize == section.index
        });
        let mut all: Vec<_> = tables.flat_map(|table| self.relocations(&table)).collect();
        if all.is_empty() {
            return bytes;
        }
        all.sort_by_key(|(offset, _)| *offset);
        let (mut patched, mut group) = (bytes.to_vec(), Vec::new());
        for at_offset in all.chunk_by(|a, b| a.0 == b.0) {
            group.clear();
            group.extend(at_offset.iter().map(|(_, relocation)| *relocation));
            if let Some(site) = patched.get_mut(at_offset[0].0 as usize..) {
                relocate(&group, site);
            }
        }
        patched.into()
    }

    fn relocations(&self, table: &Section) -> Vec<(u64, Relocation)> {
        let Some(symbols) = self.elf.section(table.link as usize) else { return Vec::new() };
        let symbols = SymbolTable::new(&self.elf, &symbols);
        let parse = |row: &[u8]| {
            let symbol = symbols.row(row.u32_at(12)? as usize)?;
            let symbol = self.symbol_address(symbol.section, symbol.value);
            let relocation = Relocation { kind: row.u32_at(8)?, symbol, addend: row.i64_at(16) };
            Some((row.u64_at(0)?, relocation))
        };
        let stride = if table.kind == SHT_RELA { 24 } else { 16 };
        self.elf.section_data(table).chunks_exact(stride).filter_map(parse).collect()
    }
}
