//! A live process's memory, and the copy of a stack that is unwound after its thread has gone on.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use wavetrap_debuginfo::process::Mapping;
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_model::Missing;

/// Copying more would keep a thread stopped for long. What lies beyond belongs to outer frames,
/// which change least, and is read as it is needed.
pub const LARGEST_COPY: usize = 256 << 10;
/// A leaf function may keep registers below the stack pointer.
const RED_ZONE: u64 = 128;

pub struct LiveMemory {
    file: File,
    /// By address, each with whether it is executable.
    regions: Vec<(Range<u64>, bool)>,
}

impl LiveMemory {
    /// With the mappings of the files that hold code. Others may be a device's, where even a read
    /// does something.
    pub fn open(folder: &str) -> io::Result<(Self, Vec<Mapping>)> {
        let file = File::open(format!("{folder}/mem"))?;
        let maps = fs::read(format!("{folder}/maps"))?;
        let maps = String::from_utf8_lossy(&maps);
        let rows: Vec<(Mapping, bool)> = maps.lines().filter_map(parse_mapping).collect();
        let regions = rows.iter().map(|(row, is_code)| (row.range.clone(), *is_code)).collect();
        let is_file = |path: &str| {
            let is_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
            (path.starts_with('/') && !is_device) || path == super::VDSO
        };
        let files: Vec<_> = rows.into_iter().filter(|(row, _)| is_file(&row.path)).collect();
        let binaries = files
            .chunk_by(|one, next| one.0.path == next.0.path)
            .filter(|rows| rows.iter().any(|(_, is_code)| *is_code));
        Ok((Self { file, regions }, binaries.flatten().map(|(row, _)| row.clone()).collect()))
    }

    fn region(&self, address: u64) -> Option<&(Range<u64>, bool)> {
        let after = self.regions.partition_point(|(range, _)| range.start <= address);
        self.regions[..after].last().filter(|(range, _)| range.contains(&address))
    }

    /// As many bytes as can be read.
    pub fn read_some<'a>(&self, address: u64, into: &'a mut [u8]) -> &'a [u8] {
        let size = self.file.read_at(into, address).unwrap_or(0);
        &into[..size]
    }

    /// Copies the stack above `sp` to the start of `buffer`, and says which addresses those are.
    pub fn copy_stack(&self, sp: u64, buffer: &mut [u8]) -> Range<u64> {
        // A stack may have been made, or have grown, since the mappings were listed.
        let region = self.region(sp).map_or(sp..u64::MAX, |(range, _)| range.clone());
        let start = sp.saturating_sub(RED_ZONE).max(region.start);
        let size = (region.end - start).min(buffer.len() as u64) as usize;
        start..start + self.read_some(start, &mut buffer[..size]).len() as u64
    }
}

fn parse_mapping(line: &str) -> Option<(Mapping, bool)> {
    let mut fields = line.splitn(6, ' ');
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = fields.next()?.split_once('-')?;
    let is_code = fields.next()?.contains('x');
    let file_offset = hex(fields.next()?)?;
    let path = fields.nth(2).unwrap_or_default().trim_start().to_owned();
    Some((Mapping { range: hex(start)?..hex(end)?, file_offset, path }, is_code))
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Missing> {
        self.file.read_exact_at(into, address).map_err(|_| Missing::NotDumped)
    }

    fn is_executable(&self, address: u64) -> bool {
        self.region(address).is_some_and(|(_, is_code)| *is_code)
    }
}

/// A stack as it was, over the rest of the memory as it is.
pub struct WithStack<'a> {
    pub start: u64,
    pub stack: &'a [u8],
    pub memory: &'a LiveMemory,
}

impl Memory for WithStack<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Missing> {
        let rest = address.checked_sub(self.start).and_then(|at| self.stack.get(at as usize..));
        match rest.and_then(|rest| rest.get(..into.len())) {
            Some(copied) => into.copy_from_slice(copied),
            None => self.memory.read(address, into)?,
        }
        Ok(())
    }

    fn is_executable(&self, address: u64) -> bool {
        self.memory.is_executable(address)
    }
}
