//! One pass over a unit: its functions, what was inlined into them, and the scopes that name them.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};

use super::lines::Place;
use super::{Reader, UnitView};
use crate::ranges::RangeMap;

/// A function's own code, or an inlined copy of one.
pub(super) struct Function {
    pub entry: UnitOffset,
    /// Where it was inlined, if it was.
    pub call: Option<Place>,
    caller: Option<usize>,
    /// Its first instruction. Cold parts may lie before it.
    pub start: Option<u64>,
    /// The calls that it makes, with those of all that was inlined into it.
    pub calls: Vec<Call>,
}

pub(super) struct Call {
    pub entry: UnitOffset,
    /// The last byte of the instruction, or for some tail calls the first.
    pub address: u64,
    pub is_tail: bool,
}

pub(super) struct Functions {
    functions: Vec<Function>,
    code: RangeMap<usize>,
    /// Namespaces, types and modules, by the offsets of the entries within them.
    scopes: RangeMap<()>,
}

/// An entry whose children are being read.
enum Open {
    Function(usize),
    Scope(UnitOffset),
}

#[derive(Default)]
struct Scan {
    functions: Vec<Function>,
    code: Vec<(Range<u64>, usize)>,
    scopes: Vec<(Range<u64>, ())>,
    open: Vec<(isize, Open)>,
}

impl Functions {
    pub fn read(unit: UnitView<'_>) -> Self {
        let mut scan = Scan::default();
        // What comes before any damage is still of use.
        scan.run(unit).ok();
        let (code, scopes) = (RangeMap::new(scan.code), RangeMap::new(scan.scopes));
        Self { functions: scan.functions, code, scopes }
    }

    /// The functions at an address, innermost first.
    pub fn chain(&self, address: u64) -> Vec<&Function> {
        // An entry comes after the one that it was inlined into.
        let innermost = self.code.covering(address).map(|(_, index)| *index).max();
        let indexes = std::iter::successors(innermost, |index| self.functions[*index].caller);
        indexes.map(|index| &self.functions[index]).collect()
    }

    /// The function that an entry defines, if it has code.
    pub fn defined_by(&self, entry: UnitOffset) -> Option<&Function> {
        let index = self.functions.binary_search_by_key(&entry, |function| function.entry).ok()?;
        Some(&self.functions[index])
    }

    /// The scopes around an entry, innermost first.
    pub fn scopes(&self, entry: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        self.scopes.covering(entry.0 as u64).map(|(range, ())| UnitOffset(range.start as usize))
    }
}

impl Scan {
    fn run(&mut self, unit: UnitView<'_>) -> gimli::Result<()> {
        let mut entries = unit.unit.raw.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while let Some((_, closed)) = self.open.pop_if(|open| open.0 >= depth) {
                if let Open::Scope(start) = closed {
                    self.scopes.push((start.0 as u64..offset.0 as u64, ()));
                }
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            match abbreviation.tag() {
                gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => {
                    if let Some(index) = self.function(unit, offset, abbreviation, &mut entries)? {
                        self.open.push((depth, Open::Function(index)));
                    }
                    continue;
                }
                gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site => {
                    self.call(unit, offset, abbreviation, &mut entries)?;
                    continue;
                }
                gimli::DW_TAG_namespace
                | gimli::DW_TAG_module
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type => self.open.push((depth, Open::Scope(offset))),
                _ => {}
            }
            entries.skip_attributes(abbreviation.attributes())?;
        }
        Ok(())
    }

    fn enclosing_function(&self) -> Option<usize> {
        match self.open.last()? {
            (_, Open::Function(index)) => Some(*index),
            (_, Open::Scope(_)) => None,
        }
    }

    fn call(
        &mut self,
        unit: UnitView<'_>,
        entry: UnitOffset,
        abbreviation: &Abbreviation,
        entries: &mut EntriesRaw<'_, Reader>,
    ) -> gimli::Result<()> {
        let (mut address, mut is_tail) = (None, false);
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification)?;
            let value = || unit.raw().attr_address(attribute.value()).ok().flatten();
            match attribute.name() {
                gimli::DW_AT_call_return_pc | gimli::DW_AT_low_pc => {
                    address = value().and_then(|after| after.checked_sub(1));
                }
                gimli::DW_AT_call_pc => address = address.or_else(value),
                gimli::DW_AT_call_tail_call | gimli::DW_AT_GNU_tail_call => is_tail = true,
                _ => {}
            }
        }
        let caller = |index: &usize| self.functions[*index].caller;
        let outermost = std::iter::successors(self.enclosing_function(), caller).last();
        if let (Some(index), Some(address)) = (outermost, address) {
            self.functions[index].calls.push(Call { entry, address, is_tail });
        }
        Ok(())
    }

    /// Reads a function's attributes, and keeps it if it has code.
    fn function(
        &mut self,
        unit: UnitView<'_>,
        entry: UnitOffset,
        abbreviation: &Abbreviation,
        entries: &mut EntriesRaw<'_, Reader>,
    ) -> gimli::Result<Option<usize>> {
        let specifications = abbreviation.attributes();
        let has = |name| specifications.iter().any(|attribute| attribute.name() == name);
        let is_inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
        let caller = self.enclosing_function().filter(|_| is_inlined);
        if !(has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges)) || is_inlined != caller.is_some()
        {
            return entries.skip_attributes(specifications).map(|()| None);
        }
        let (mut extent, mut call) = (Extent::default(), Place::default());
        for specification in specifications {
            let attribute = entries.read_attribute(*specification)?;
            let number = || attribute.udata_value().unwrap_or(0) as u32;
            match attribute.name() {
                gimli::DW_AT_low_pc => extent.low = Some(attribute.value()),
                gimli::DW_AT_high_pc => extent.high = Some(attribute.value()),
                gimli::DW_AT_ranges => extent.list = Some(attribute.value()),
                gimli::DW_AT_call_file => call.file = number(),
                gimli::DW_AT_call_line => call.line = number(),
                gimli::DW_AT_call_column => call.column = number(),
                _ => {}
            }
        }
        let (index, before) = (self.functions.len(), self.code.len());
        extent.each(unit, |range| self.code.extend(unit.info.live_range(range).zip(Some(index))));
        if self.code.len() == before && !is_inlined {
            return Ok(None);
        }
        let (call, start) =
            (is_inlined.then_some(call), self.code.get(before).map(|row| row.0.start));
        self.functions.push(Function { entry, call, caller, start, calls: Vec::new() });
        Ok(Some(index))
    }
}

#[derive(Default)]
struct Extent {
    low: Option<AttributeValue<Reader>>,
    high: Option<AttributeValue<Reader>>,
    list: Option<AttributeValue<Reader>>,
}

impl Extent {
    fn each(self, unit: UnitView<'_>, mut visit: impl FnMut(gimli::Range)) -> Option<()> {
        let unit = unit.raw();
        if let Some(list) = self.list {
            let mut ranges = unit.attr_ranges(list).ok()??;
            loop {
                visit(ranges.next().ok()??);
            }
        }
        let begin = unit.attr_address(self.low?).ok()??;
        let end = match self.high? {
            AttributeValue::Udata(size) => begin.checked_add(size)?,
            high => unit.attr_address(high).ok()??,
        };
        visit(gimli::Range { begin, end });
        Some(())
    }
}
