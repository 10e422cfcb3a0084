//! The inline chains that `-lineinfo` leaves in `.debug_line`, with no `.debug_info` beside it.
//!
//! An extended opcode marks the rows after it as inlined, and names the row of their call site.
//! Ordinary readers drop it.

use std::ops::Range;

use wavetrap_binary::{Bytes, ReadAt};
use wavetrap_debuginfo::gimli::{
    self, ColumnType, DebugLineOffset, DwLne, LineInstruction, LineProgramHeader, LineRow,
    Reader as _,
};
use wavetrap_debuginfo::{CodeObject, Reader, frame_of_symbol, line_file_path};
use wavetrap_model::Frame;

const INLINED_CALL: DwLne = DwLne(0x90);
const SET_FUNCTION_NAME: DwLne = DwLne(0x91);

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
    column: u32,
    /// The call site's number in the sequence, from 1. 0 if this row is not inlined.
    call_row: u32,
    /// Of the inlined function, from the unit's start in `.debug_str`.
    name: u32,
}

struct Unit {
    header: LineProgramHeader<Reader>,
    /// Where its names start in `.debug_str`. `None` if that cannot be trusted.
    names_at: Option<usize>,
    /// The offsets of the names that its rows use.
    names: Vec<u32>,
}

struct Sequence {
    unit: usize,
    addresses: Range<u64>,
    rows: Vec<Row>,
}

#[derive(Default)]
pub struct InlineTable {
    units: Vec<Unit>,
    /// By start.
    sequences: Vec<Sequence>,
    strings: Bytes,
}

impl InlineTable {
    /// Keeps what comes before any damage.
    pub fn read(object: &CodeObject) -> Self {
        let strings = object.section(".debug_str").unwrap_or_default();
        let mut table = Self { strings, ..Self::default() };
        let section = object.section(".debug_line").unwrap_or_default();
        let mut offset = 0;
        while let Ok(program) =
            object.dwarf().debug_line.program(DebugLineOffset(offset), 8, None, None)
        {
            let header = program.header().clone();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            // The header ends with this field in every unit that has inlined code.
            let field_at = (offset - header.raw_program_buf().len()).saturating_sub(4);
            let names_at = section.u32_at(field_at).map(|at| at as usize);
            let mut unit = Unit { header, names_at, names: Vec::new() };
            table.run(program, &mut unit).ok();
            unit.names.sort_unstable();
            unit.names.dedup();
            table.units.push(unit);
        }
        table.sequences.sort_by_key(|sequence| sequence.addresses.start);
        table.place_names();
        table
    }

    fn run(
        &mut self,
        mut program: gimli::IncompleteLineProgram<Reader>,
        unit: &mut Unit,
    ) -> gimli::Result<()> {
        let mut instructions = unit.header.instructions();
        let (mut state, mut rows) = (LineRow::new(&unit.header), Vec::<Row>::new());
        let (mut call_row, mut name) = (0, 0);
        while let Some(instruction) = instructions.next_instruction(&unit.header)? {
            if let LineInstruction::UnknownExtended(opcode, mut operands) = instruction {
                if opcode == INLINED_CALL {
                    call_row = operands.read_uleb128_u32()?;
                }
                if opcode == INLINED_CALL || opcode == SET_FUNCTION_NAME {
                    name = operands.read_uleb128_u32()?;
                    unit.names.extend((call_row != 0).then_some(name));
                }
            } else if state.execute(instruction, &mut program)? {
                if state.end_sequence() {
                    let rows = std::mem::take(&mut rows);
                    let addresses = rows.first().map_or(0, |row| row.address)..state.address();
                    if !rows.is_empty() {
                        self.sequences.push(Sequence { unit: self.units.len(), addresses, rows });
                    }
                    (call_row, name) = (0, 0);
                } else {
                    rows.push(Row::of(&state, call_row, name));
                }
                state.reset(&unit.header);
            }
        }
        Ok(())
    }

    /// nvlink joins the units' strings end to end, but leaves each unit pointing at the first.
    /// The true starts follow from the names that each uses, if together those fill the section.
    fn place_names(&mut self) {
        let strings = &self.strings;
        let (mut next, mut moved) = (0, Vec::new());
        for (index, unit) in self.units.iter_mut().enumerate() {
            let Some(last) = unit.names.last() else { continue };
            if unit.names_at == Some(0) && next != 0 {
                unit.names_at = Some(next);
                moved.push(index);
            }
            let start = unit.names_at.unwrap_or(0);
            let last = start + *last as usize;
            next = last + strings.c_string_at(last).map_or(0, <[u8]>::len) + 1;
            let starts_a_string = |at: usize| at == 0 || strings.u8_at(at - 1) == Some(0);
            if !unit.names.iter().all(|name| starts_a_string(start + *name as usize)) {
                unit.names_at = None;
            }
        }
        if next != strings.len() {
            moved.into_iter().for_each(|index| self.units[index].names_at = None);
        }
    }

    /// Innermost first, if the address is in inlined code. The last frame is left to be named.
    pub fn chain(&self, object: &CodeObject, address: u64) -> Option<Vec<Frame>> {
        let after = self.sequences.partition_point(|sequence| sequence.addresses.start <= address);
        let sequence =
            self.sequences[..after].last().filter(|it| it.addresses.contains(&address))?;
        let rows = &sequence.rows;
        let innermost = rows.partition_point(|row| row.address <= address).checked_sub(1)?;
        // A call site comes before the code inlined there, so a damaged table cannot loop.
        let call_site = |index: &usize| {
            (rows[*index].call_row as usize).checked_sub(1).filter(|site| site < index)
        };
        let unit = &self.units[sequence.unit];
        let chain = std::iter::successors(Some(innermost), call_site);
        let frames: Vec<_> = chain.map(|index| self.frame(object, unit, rows[index])).collect();
        (frames.len() > 1).then_some(frames)
    }

    fn frame(&self, object: &CodeObject, unit: &Unit, row: Row) -> Frame {
        let inlined = row.call_row != 0;
        let name_at = unit.names_at.filter(|_| inlined).map(|start| start + row.name as usize);
        let symbol = name_at.and_then(|at| self.strings.text_at(at)).filter(|it| !it.is_empty());
        Frame {
            file: line_file_path(object.dwarf(), None, &unit.header, row.file.into()),
            line: (row.line != 0).then_some(row.line),
            column: (row.line != 0 && row.column != 0).then_some(row.column),
            inlined,
            ..symbol.as_deref().map(frame_of_symbol).unwrap_or_default()
        }
    }
}

impl Row {
    fn of(state: &LineRow, call_row: u32, name: u32) -> Self {
        Self {
            address: state.address(),
            file: state.file_index() as u32,
            line: state.line().map_or(0, |line| line.get() as u32),
            column: match state.column() {
                ColumnType::LeftEdge => 0,
                ColumnType::Column(column) => column.get() as u32,
            },
            call_row,
            name,
        }
    }
}
