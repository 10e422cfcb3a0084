//! Line tables.

use std::ops::Range;

use gimli::{ColumnType, DebugLineOffset, IncompleteLineProgram, LineProgramHeader, Section};
use wavetrap_binary::ReadAt;
use wavetrap_model::Frame;

use super::{Reader, text};
use crate::ranges::RangeMap;

/// 0 stands for an unknown line or column.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn frame(self, file: Option<String>) -> Frame {
        let line = (self.line != 0).then_some(self.line);
        let column = line.and((self.column != 0).then_some(self.column));
        Frame { file, line, column, ..Frame::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Query {
    pub address: u64,
    /// The start of its function. A sequence may run on over code that has no lines of its own.
    pub floor: u64,
    pub prefer_statements: bool,
}

struct Row {
    address: u64,
    place: Place,
    is_statement: bool,
}

pub(super) struct LineTable {
    pub header: Option<LineProgramHeader<Reader>>,
    sequences: Vec<(Range<u64>, Vec<Row>)>,
    index: RangeMap<usize>,
}

impl LineTable {
    /// Keeps the sequences before any damage.
    pub fn read(program: Option<IncompleteLineProgram<Reader>>, lowest_code: u64) -> Self {
        let header = program.as_ref().map(|program| program.header().clone());
        let (mut sequences, mut rows) = (Vec::new(), Vec::<Row>::new());
        let mut source = program.map(IncompleteLineProgram::rows);
        while let Some(Ok(Some((_, row)))) = source.as_mut().map(|source| source.next_row()) {
            if row.end_sequence() {
                let rows = std::mem::take(&mut rows);
                if let Some(first) = rows.first().filter(|first| first.address >= lowest_code) {
                    sequences.push((first.address..row.address(), rows));
                }
                continue;
            }
            let column = match row.column() {
                ColumnType::LeftEdge => 0,
                ColumnType::Column(column) => column.get() as u32,
            };
            let line = row.line().and_then(|line| u32::try_from(line.get()).ok()).unwrap_or(0);
            let place = Place { file: row.file_index() as u32, line, column };
            rows.push(Row { address: row.address(), place, is_statement: row.is_stmt() });
        }
        let index = RangeMap::new(sequences.iter().map(|sequence| sequence.0.clone()).zip(0..));
        Self { header, sequences, index }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.iter().map(|sequence| sequence.0.clone())
    }

    pub fn find(&self, Query { address, floor, prefer_statements }: Query) -> Option<Place> {
        let rows = &self.sequences[*self.index.smallest(address)?].1;
        let rows = &rows[..rows.partition_point(|row| row.address <= address)];
        let last = rows.last().filter(|last| last.address >= floor)?;
        let mut alike = rows.iter().rev().take_while(|row| row.address == last.address);
        let statement = alike.find(|row| prefer_statements && row.is_statement);
        // On the same line, the last row has the better column.
        let differs =
            |row: &&Row| (row.place.file, row.place.line) != (last.place.file, last.place.line);
        Some(statement.filter(differs).unwrap_or(last).place)
    }
}

/// Where each program in `.debug_line` starts.
pub(super) fn program_offsets(dwarf: &gimli::Dwarf<Reader>) -> Vec<DebugLineOffset> {
    let section = dwarf.debug_line.reader().bytes();
    let next = |offset: &usize| {
        let length = match section.u32_at(*offset)? {
            u32::MAX => (section.u64_at(offset + 4)? as usize).checked_add(12)?,
            length => length as usize + 4,
        };
        offset.checked_add(length)
    };
    let offsets = std::iter::successors(Some(0), next);
    offsets.take_while(|offset| *offset < section.len()).map(DebugLineOffset).collect()
}

/// The whole path of file number `index` of a line table.
pub fn line_file_path(
    dwarf: &gimli::Dwarf<Reader>,
    unit: Option<&gimli::Unit<Reader>>,
    header: &LineProgramHeader<Reader>,
    index: u64,
) -> Option<String> {
    let string = |value| match unit {
        Some(unit) => dwarf.attr_string(unit, value).ok(),
        None => dwarf.attr_line_string(value).ok(),
    };
    let file = header.file(index)?;
    let build_folder = unit.and_then(|unit| unit.comp_dir.clone());
    let build_folder = build_folder.or_else(|| string(header.directory(0)?));
    let folder = file.directory(header).filter(|_| file.directory_index() != 0).and_then(string);
    let mut path = String::new();
    for part in [build_folder, folder, Some(string(file.path_name())?)].iter().flatten() {
        let part = text(part);
        // glibc's folders are relative, and so is the build folder that they repeat.
        if path.is_empty() || part.starts_with('/') || part == path {
            path = part;
        } else if part != "." && !part.is_empty() {
            path = format!("{}/{}", path.trim_end_matches('/'), part.trim_start_matches("./"));
        }
    }
    Some(path)
}
