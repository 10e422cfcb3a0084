//! One executable, library or device code object.

use std::sync::OnceLock;

use wavetrap_binary::elf::{PT_LOAD, Section};
use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::Frame;

use crate::demangle::{frame_of_symbol, is_fortran_program, qualified_name};
use crate::dwarf::{self, DebugInfo, Query, Reader, SplitFiles};
use crate::sections::{Relocate, Sections, is_code};
use crate::symbols::{Symbol, Symbols};

const NT_GNU_BUILD_ID: u32 = 3;

pub fn build_id(elf: &Elf) -> Option<&[u8]> {
    let note = elf.notes().find(|note| note.name == b"GNU" && note.kind == NT_GNU_BUILD_ID)?;
    (!note.data.is_empty()).then_some(note.data)
}

/// Making one reads nothing: each table is read when it is first needed, and then kept.
///
/// Addresses are those that the file was linked at, or for an unlinked file, laid out at.
pub struct CodeObject {
    file: Sections,
    debug_file: Option<Sections>,
    /// What `dwz` moved out of several debug files.
    supplement: Option<Sections>,
    split_files: SplitFiles,
    prefer_statements: bool,
    symbols: OnceLock<Symbols>,
    info: OnceLock<DebugInfo>,
    whole_dwarf: OnceLock<gimli::Dwarf<Reader>>,
}

impl CodeObject {
    /// A file whose addresses are final. Any relocation sections in it are ignored.
    pub fn new(elf: Elf) -> Self {
        Self::of(Sections::new(elf, None))
    }

    /// A file in which every code section starts at 0. The first stays there, the others are
    /// placed after it, and `relocate` patches each section that is read to match.
    pub fn unlinked(elf: Elf, relocate: Relocate) -> Self {
        Self::of(Sections::new(elf, Some(relocate)))
    }

    fn of(file: Sections) -> Self {
        Self {
            file,
            debug_file: None,
            supplement: None,
            split_files: SplitFiles::default(),
            prefer_statements: false,
            symbols: OnceLock::new(),
            info: OnceLock::new(),
            whole_dwarf: OnceLock::new(),
        }
    }

    /// Adds the symbols and debug sections that were stripped from it.
    #[must_use]
    pub fn with_debug_file(self, elf: Elf) -> Self {
        Self { debug_file: Some(Sections::new(elf, None)), ..self }
    }

    /// Adds only the symbols of its debug file.
    #[must_use]
    pub fn with_symbols_of(self, elf: Elf) -> Self {
        let with_all = Self::new(self.elf().clone()).with_debug_file(elf);
        with_all.symbol_index();
        Self { symbols: with_all.symbols, ..self }
    }

    /// Adds the file that its `.gnu_debugaltlink` names.
    #[must_use]
    pub fn with_supplement(self, elf: Elf) -> Self {
        Self { supplement: Some(Sections::new(elf, None)), ..self }
    }

    #[must_use]
    pub(crate) fn with_split_files(self, split_files: SplitFiles) -> Self {
        Self { split_files, ..self }
    }

    /// Where an address has several lines, takes the last that starts a statement, as gdb does.
    /// The default is the last of all, as in llvm-symbolizer.
    #[must_use]
    pub fn preferring_statements(self) -> Self {
        Self { prefer_statements: true, ..self }
    }

    pub fn elf(&self) -> &Elf {
        &self.file.elf
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        build_id(self.elf())
    }

    /// Whether it has a line table.
    pub fn has_lines(&self) -> bool {
        self.dwarf_file().has(".debug_line")
    }

    /// A section's content, inflated and relocated. `None` if it is absent or empty.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        self.files().find_map(|file| file.load(name))
    }

    /// Where a section of [`Self::elf`] starts, as laid out.
    pub fn section_address(&self, section: &Section) -> u64 {
        self.file.address(section)
    }

    /// The code section that holds an address.
    pub fn code_section(&self, address: u64) -> Option<Section> {
        self.elf().sections().filter(is_code).find(|section| {
            address.checked_sub(self.file.address(section)).is_some_and(|into| into < section.size)
        })
    }

    /// The file's bytes, not relocated, from `address` to the end of its code section or segment.
    pub fn code(&self, address: u64) -> Option<&[u8]> {
        let elf = self.elf();
        if let Some(section) = self.code_section(address) {
            let into = address - self.file.address(&section);
            return elf.section_data(&section).get(into as usize..);
        }
        elf.segments().filter(|segment| segment.kind == PT_LOAD).find_map(|segment| {
            let into = address.checked_sub(segment.address)?;
            elf.segment_data(&segment).get(into as usize..).filter(|rest| !rest.is_empty())
        })
    }

    /// Every defined symbol that has a name.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbol_index().iter()
    }

    /// By its exact name, a global symbol before a local one.
    pub fn symbol(&self, name: &str) -> Option<Symbol<'_>> {
        self.symbol_index().named(name)
    }

    /// The smallest function symbol that covers an address.
    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbol_index().function_at(address)
    }

    /// The inline chain at an address, innermost first: at least one frame, if only an empty one.
    ///
    /// Each has `offset`; `module` and `pc` are the caller's to add. For a return address, ask
    /// for the byte before it.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let symbol = self.function_at(address);
        let floor = symbol.map_or(0, |symbol| symbol.address);
        let query = Query { address, floor, prefer_statements: self.prefer_statements };
        let mut frames = self.info().frames(query);
        if let (Some(symbol), Some(outermost)) = (symbol, frames.last_mut()) {
            // GCC gives a static C++ function no linkage name.
            let is_better = outermost.symbol.is_none() && qualified_name(symbol.name).is_some();
            if outermost.function.is_none() || is_better {
                let named = frame_of_symbol(symbol.name);
                (outermost.function, outermost.symbol) = (named.function, named.symbol);
            } else if is_fortran_program(symbol.name) {
                outermost.symbol = Some(symbol.name.to_owned());
            }
            outermost.function_offset = Some(address - symbol.address);
        }
        frames.iter_mut().for_each(|frame| frame.offset = Some(address));
        frames
    }

    /// All of its DWARF. Absent sections are empty.
    pub fn dwarf(&self) -> &gimli::Dwarf<Reader> {
        self.whole_dwarf
            .get_or_init(|| dwarf::load(self.dwarf_file(), self.supplement.as_ref(), |_| true))
    }

    /// The entries of the functions at an address, innermost first, with the unit that holds them.
    pub fn function_entries(
        &self,
        address: u64,
    ) -> Option<(&gimli::Unit<Reader>, Vec<gimli::UnitOffset>)> {
        self.info().function_entries(address)
    }

    pub(crate) fn info(&self) -> &DebugInfo {
        self.info.get_or_init(|| {
            let code = self.elf().sections().filter(is_code);
            let lowest_code = code.map(|section| self.file.address(&section)).min();
            let (supplement, split) = (self.supplement.as_ref(), self.split_files.clone());
            DebugInfo::new(self.dwarf_file(), supplement, split, lowest_code.unwrap_or(0))
        })
    }

    fn files(&self) -> impl Iterator<Item = &Sections> {
        std::iter::once(&self.file).chain(&self.debug_file)
    }

    fn dwarf_file(&self) -> &Sections {
        self.debug_file.as_ref().filter(|file| file.has(".debug_line")).unwrap_or(&self.file)
    }

    fn symbol_index(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.files()))
    }
}
