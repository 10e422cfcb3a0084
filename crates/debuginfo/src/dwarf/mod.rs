//! From an address to functions and lines. Only the units that are asked about are parsed: glibc
//! has four thousand, and a stack passes through ten.

mod calls;
mod functions;
mod lines;
mod names;
mod split;
pub mod variables;

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use gimli::{DebugInfoOffset, DebugTypeSignature, LittleEndian, SectionId, UnitHeader, UnitOffset};
use rustc_hash::FxHashMap;
use wavetrap_binary::Bytes;
use wavetrap_model::Frame;

use crate::ranges::RangeMap;
use crate::sections::Sections;
use crate::unwind::Architecture;
pub(crate) use calls::{CallSite, Callee};
use functions::Functions;
use lines::LineTable;
pub(crate) use lines::Query;
pub use lines::line_file_path;
pub(crate) use split::SplitFiles;

/// Bytes that gimli may keep pointers into.
#[derive(Clone, Debug)]
pub struct SharedBytes(Bytes);

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the mapping or vector behind `Bytes` is immutable and lives in an `Arc`, so its address
// is the same after a move.
#[allow(unsafe_code)]
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: a clone shares that `Arc` and has the same range.
#[allow(unsafe_code)]
unsafe impl gimli::CloneStableDeref for SharedBytes {}

pub type Reader = gimli::EndianReader<LittleEndian, SharedBytes>;

pub fn reader(bytes: Bytes) -> Reader {
    Reader::new(SharedBytes(bytes), LittleEndian)
}

pub(crate) fn load(
    file: &Sections,
    supplement: Option<&Sections>,
    wanted: fn(SectionId) -> bool,
) -> gimli::Dwarf<Reader> {
    let Ok(mut dwarf) = gimli::Dwarf::load(|id| {
        let bytes = wanted(id).then(|| file.load(id.name())).flatten();
        Ok::<_, std::convert::Infallible>(reader(bytes.unwrap_or_default()))
    });
    if let Some(supplement) = supplement {
        dwarf.set_sup(load(supplement, None, wanted));
    }
    dwarf
}

fn is_needed_for_frames(id: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames)
}

fn text(bytes: &Reader) -> String {
    String::from_utf8_lossy(bytes.bytes()).into_owned()
}

struct Unit {
    raw: gimli::Unit<Reader>,
    functions: OnceLock<Functions>,
    lines: OnceLock<LineTable>,
    globals: OnceLock<variables::Globals>,
    /// Of a skeleton: the file with the rest, and which unit of that it is.
    split: OnceLock<Option<(Box<DebugInfo>, usize)>>,
}

impl Unit {
    fn new(raw: gimli::Unit<Reader>) -> Box<Self> {
        let (functions, lines, globals, split) = Default::default();
        Box::new(Self { raw, functions, lines, globals, split })
    }
}

type LazyUnit = (UnitHeader<Reader>, OnceLock<Option<Box<Unit>>>);

pub(crate) struct DebugInfo {
    dwarf: gimli::Dwarf<Reader>,
    supplement: Option<Box<DebugInfo>>,
    /// Linkers leave the entries of discarded functions in place, at or near address 0.
    lowest_code: u64,
    /// Its `long double` has 80 bits.
    is_x86: bool,
    /// By offset, and after those the units of `.debug_types`.
    units: Vec<LazyUnit>,
    signatures: OnceLock<FxHashMap<DebugTypeSignature, (usize, UnitOffset)>>,
    split_files: SplitFiles,
    is_split: OnceLock<bool>,
    packages: OnceLock<Vec<split::Package>>,
    listed: OnceLock<(RangeMap<usize>, Vec<bool>)>,
    /// The units that `.debug_aranges` leaves out: with clang, all of them.
    unlisted: OnceLock<RangeMap<usize>>,
    /// Assemblers and some device compilers write line tables with no unit.
    bare_lines: OnceLock<(Vec<LineTable>, RangeMap<usize>)>,
}

/// A unit with what is needed to read it.
#[derive(Clone, Copy)]
struct UnitView<'a> {
    /// The binary's own. `info` is another if the unit is in a `.dwo` or `.dwp` file.
    root: &'a DebugInfo,
    info: &'a DebugInfo,
    unit: &'a Unit,
}

impl<'a> UnitView<'a> {
    fn raw(self) -> gimli::UnitRef<'a, Reader> {
        self.unit.raw.unit_ref(&self.info.dwarf)
    }

    fn functions(self) -> &'a Functions {
        self.unit.functions.get_or_init(|| Functions::read(self))
    }

    fn lines(self) -> &'a LineTable {
        let program = || self.unit.raw.line_program.clone();
        self.unit.lines.get_or_init(|| LineTable::read(program(), self.info.lowest_code))
    }

    fn is_fortran(self) -> bool {
        let root = self.unit.raw.entry(self.unit.raw.header.root_offset()).ok();
        let language = root.and_then(|root| root.attr_value(gimli::DW_AT_language));
        matches!(language, Some(gimli::AttributeValue::Language(it)) if it.static_string().is_some_and(|name| name.contains("Fortran")))
    }

    fn entry_at(self, offset: DebugInfoOffset) -> Option<(Self, UnitOffset)> {
        self.info.entry_at(self.root, offset)
    }

    fn file(self, index: u64) -> Option<String> {
        let header = self.unit.raw.line_program.as_ref()?.header();
        line_file_path(&self.info.dwarf, Some(&self.unit.raw), header, index)
    }
}

impl DebugInfo {
    pub fn new(
        file: &Sections,
        supplement: Option<&Sections>,
        split_files: SplitFiles,
        lowest_code: u64,
    ) -> Self {
        let dwarf = load(file, supplement, is_needed_for_frames);
        let is_x86 =
            Architecture::of_machine(file.elf.header.machine) == Some(Architecture::X86_64);
        let supplement =
            supplement.map(|file| Self::new(file, None, SplitFiles::default(), 0).into());
        Self { supplement, split_files, ..Self::of(dwarf, lowest_code, is_x86) }
    }

    fn of(dwarf: gimli::Dwarf<Reader>, lowest_code: u64, is_x86: bool) -> Self {
        let (mut headers, mut of_types) = (dwarf.units(), dwarf.type_units());
        let headers = std::iter::from_fn(|| headers.next().ok().flatten())
            .chain(std::iter::from_fn(|| of_types.next().ok().flatten()));
        Self {
            units: headers.map(|header| (header, OnceLock::new())).collect(),
            dwarf,
            supplement: None,
            lowest_code,
            is_x86,
            signatures: OnceLock::new(),
            split_files: SplitFiles::default(),
            is_split: OnceLock::new(),
            packages: OnceLock::new(),
            listed: OnceLock::new(),
            unlisted: OnceLock::new(),
            bare_lines: OnceLock::new(),
        }
    }

    /// Never empty.
    pub fn frames(&self, query: Query) -> Vec<Frame> {
        let Some(unit) = self.unit_covering(query.address) else {
            return vec![self.bare_line(query).unwrap_or_default()];
        };
        let chain = unit.functions().chain(query.address);
        let row =
            unit.lines().find(if chain.is_empty() { query } else { Query { floor: 0, ..query } });
        let mut place = row.map(|row| row.frame(unit.file(row.file.into()))).unwrap_or_default();
        let mut frames = Vec::new();
        for function in chain {
            let (name, symbol) = names::of_function(unit, function.entry);
            let inlined = function.call.is_some();
            frames.push(Frame { function: name, symbol, inlined, ..place });
            let call = function.call.map(|call| call.frame(unit.file(call.file.into())));
            place = call.unwrap_or_default();
        }
        if frames.is_empty() {
            frames.push(place);
        }
        frames
    }

    pub fn function_entries(
        &self,
        address: u64,
    ) -> Option<(&gimli::Unit<Reader>, Vec<UnitOffset>)> {
        let unit = self.unit_covering(address)?;
        let chain = unit.functions().chain(address);
        Some((&unit.unit.raw, chain.iter().map(|function| function.entry).collect()))
    }

    fn unit(&self, index: usize) -> Option<UnitView<'_>> {
        let own = self.own_unit(self, index)?;
        Some(own.split().unwrap_or(own))
    }

    /// As it is in this file, which may be as a skeleton.
    fn own_unit<'a>(&'a self, root: &'a Self, index: usize) -> Option<UnitView<'a>> {
        let (header, unit) = self.units.get(index)?;
        let unit = unit.get_or_init(|| self.dwarf.unit(header.clone()).ok().map(Unit::new));
        Some(UnitView { root, info: self, unit: unit.as_deref()? })
    }

    fn unit_index(&self, offset: DebugInfoOffset) -> Option<usize> {
        let is_before = |unit: &LazyUnit| unit.0.debug_info_offset().is_some_and(|it| it <= offset);
        self.units.partition_point(is_before).checked_sub(1)
    }

    fn entry_at<'a>(
        &'a self,
        root: &'a Self,
        offset: DebugInfoOffset,
    ) -> Option<(UnitView<'a>, UnitOffset)> {
        let unit = self.own_unit(root, self.unit_index(offset)?)?;
        Some((unit, offset.to_unit_offset(&unit.unit.raw.header)?))
    }

    fn live_range(&self, range: gimli::Range) -> Option<Range<u64>> {
        (self.lowest_code <= range.begin && range.begin < range.end)
            .then_some(range.begin..range.end)
    }

    fn unit_covering(&self, address: u64) -> Option<UnitView<'_>> {
        let search = |units: &RangeMap<usize>| {
            // Every unit that has a copy of an inline function may claim the one that was kept.
            let mut indexes: Vec<usize> = units.covering(address).map(|row| *row.1).collect();
            indexes.sort_unstable();
            let units = || indexes.iter().filter_map(|index| self.unit(*index));
            units().find(|unit| !unit.functions().chain(address).is_empty()).or_else(|| {
                units()
                    .find(|unit| unit.lines().find(Query { address, ..Query::default() }).is_some())
            })
        };
        let (listed, is_listed) = self.listed.get_or_init(|| self.read_aranges());
        search(listed).or_else(|| search(self.unlisted.get_or_init(|| self.read_ranges(is_listed))))
    }

    fn read_aranges(&self) -> (RangeMap<usize>, Vec<bool>) {
        let (mut ranges, mut is_listed) = (Vec::new(), vec![false; self.units.len()]);
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let Some(index) = self.unit_index(header.debug_info_offset()) else { continue };
            is_listed[index] = true;
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.extend(self.live_range(entry.range()).map(|range| (range, index)));
            }
        }
        (RangeMap::new(ranges), is_listed)
    }

    fn read_ranges(&self, is_listed: &[bool]) -> RangeMap<usize> {
        let mut ranges = Vec::new();
        let has_code = |index: &usize| split::signature(&self.units[*index].0).is_none();
        for index in (0..self.units.len()).filter(|index| !is_listed[*index]).filter(has_code) {
            let Some(unit) = self.own_unit(self, index) else { continue };
            let before = ranges.len();
            if let Ok(mut list) = unit.raw().unit_ranges() {
                while let Ok(Some(range)) = list.next() {
                    ranges.extend(self.live_range(range).map(|range| (range, index)));
                }
            }
            // In a file with a section for each function, a unit's one range may stand for none.
            if ranges.len() == before || self.units.len() == 1 {
                ranges.extend(unit.lines().ranges().map(|range| (range, index)));
            }
        }
        RangeMap::new(ranges)
    }

    fn bare_line(&self, query: Query) -> Option<Frame> {
        let (tables, ranges) = self.bare_lines.get_or_init(|| {
            let mut offsets = lines::program_offsets(&self.dwarf);
            if offsets.len() <= self.units.len() {
                offsets.clear();
            }
            let program = |offset| self.dwarf.debug_line.program(offset, 8, None, None).ok();
            let read = |offset| LineTable::read(program(offset), self.lowest_code);
            let tables: Vec<_> = offsets.into_iter().map(read).collect();
            let numbered = tables.iter().enumerate();
            let ranges =
                numbered.flat_map(|(index, table)| table.ranges().map(move |r| (r, index)));
            let ranges = RangeMap::new(ranges);
            (tables, ranges)
        });
        let table = &tables[*ranges.smallest(query.address)?];
        let row = table.find(query)?;
        Some(row.frame(line_file_path(&self.dwarf, None, table.header.as_ref()?, row.file.into())))
    }
}
