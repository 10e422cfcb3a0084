//! The memory that a core holds, or a process that is read as one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use wavetrap_binary::elf::{PT_LOAD, Segment};
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_model::Missing;

pub const PF_X: u32 = 1;
pub const PF_W: u32 = 2;
pub const PF_R: u32 = 4;

pub struct CoreMemory {
    file: Bytes,
    /// `/proc/PID/mem`, in place of `file`.
    live: Option<File>,
    /// By address.
    segments: Vec<Segment>,
}

impl CoreMemory {
    pub fn new(elf: &Elf) -> Self {
        let mut segments: Vec<_> = elf.segments().filter(|load| load.kind == PT_LOAD).collect();
        segments.sort_by_key(|segment| segment.address);
        Self { file: elf.bytes().clone(), live: None, segments }
    }

    /// `segments` are in order.
    pub fn live(memory: File, segments: Vec<Segment>) -> Self {
        Self { file: Vec::new().into(), live: Some(memory), segments }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let after = self.segments.partition_point(|segment| segment.address <= address);
        self.segments[..after].last().filter(|last| address - last.address < last.memory_size)
    }

    /// Whether an address is in a mapping with the permission `flag`.
    pub fn allows(&self, address: u64, flag: u32) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.flags & flag != 0)
    }

    /// What the file holds of the mapping at an address, and where that starts.
    pub fn mapping_at(&self, address: u64) -> Option<(u64, Bytes)> {
        let segment = self.segment_at(address)?;
        if let Some(live) = &self.live {
            const LARGEST_COPY: u64 = 16 << 20;
            let mut copy = vec![0; segment.memory_size.min(LARGEST_COPY) as usize];
            live.read_exact_at(&mut copy, segment.address).ok()?;
            return Some((segment.address, copy.into()));
        }
        Some((segment.address, self.file.slice_clamped(segment.offset, segment.file_size)))
    }

    /// The size that the file should have, if it is shorter.
    pub fn full_size(&self) -> Option<u64> {
        let stored = self.segments.iter().filter(|segment| segment.file_size > 0);
        let end = stored.map(|segment| segment.offset.saturating_add(segment.file_size)).max();
        end.filter(|end| *end > self.size())
    }

    pub fn size(&self) -> u64 {
        self.file.len() as u64
    }
}

impl Memory for CoreMemory {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Missing> {
        if let Some(live) = &self.live {
            return live.read_exact_at(into, address).map_err(|_| Missing::NotDumped);
        }
        while !into.is_empty() {
            let segment = self.segment_at(address).ok_or(Missing::NotDumped)?;
            let skipped = address - segment.address;
            let size = segment.file_size.saturating_sub(skipped).min(into.len() as u64);
            if size == 0 {
                return Err(Missing::NotDumped);
            }
            let stored = self.file.get(segment.offset.saturating_add(skipped) as usize..);
            let stored =
                stored.and_then(|rest| rest.get(..size as usize)).ok_or(Missing::Truncated)?;
            let (filled, rest) = into.split_at_mut(stored.len());
            filled.copy_from_slice(stored);
            (address, into) = (address.wrapping_add(size), rest);
        }
        Ok(())
    }

    fn is_executable(&self, address: u64) -> bool {
        self.allows(address, PF_X)
    }
}
