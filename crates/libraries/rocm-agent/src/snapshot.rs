//! A GPU core with only what describes the waves: no buffers, and nothing else of the host.
//!
//! Beside AMD's note it has ours, named `WAVETRAP`: type 1 is lines of `key=value` that start with
//! `version=1`, and each of type 2 is a code object's load bias followed by its ELF file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::code::{Copies, ENTRY_SIZE, Loaded};
use crate::process;
use crate::system::{Memory, field};

const AQL_QUEUE: u64 = 2;
const PACKET_SIZE: u64 = 64;
/// Waves belong to the oldest of a queue's unfinished packets.
const MOST_PACKETS: u64 = 256;
const MOST_ARGUMENT_BYTES: u64 = 1 << 16;
/// For each of: one queue's scratch memory, one loaded image, and all the code objects' files.
const MOST_BYTES: u64 = 256 << 20;

/// The parts of AMD's note.
pub struct Note<'a> {
    whole: &'a [u8],
    pub debug_info: u64,
    gpus: Vec<&'a [u8]>,
    queues: Vec<&'a [u8]>,
}

impl<'a> Note<'a> {
    pub fn new(whole: &'a [u8]) -> Self {
        let mut rest = whole.get(40 + field::<4>(whole, 16) as usize..).unwrap_or_default();
        let [gpus, queues] = [24, 32].map(|at| {
            let size = field::<4>(whole, at + 4) as usize;
            let rows = 0..field::<4>(whole, at);
            rows.map_while(|_| rest.split_off(..size.max(1))).collect()
        });
        Self { whole, debug_info: field::<8>(whole, 40), gpus, queues }
    }
}

struct Contents<'a> {
    memory: &'a Memory,
    ranges: Vec<Range<u64>>,
    /// Addresses inside the code objects that matter.
    code: Vec<u64>,
}

impl Contents<'_> {
    fn add(&mut self, start: u64, size: u64) {
        self.ranges.push(start..start.saturating_add(size));
    }

    fn add_queue(&mut self, queue: &[u8], gpu: &[u8]) -> Option<()> {
        let xccs = field::<4>(gpu, 108).clamp(1, 64);
        let area_size = field::<4>(queue, 56);
        let mut has_waves = false;
        for area in (0..xccs).map(|xcc| field::<8>(queue, 32).wrapping_add(xcc * area_size)) {
            let header = self.memory.bytes(area, 16).unwrap_or_default();
            let [stack_at, stack_size, top] = [0, 4, 8].map(|at| field::<4>(&header, at));
            self.add(area, 64);
            if stack_size != 0 {
                self.add(area.wrapping_add(stack_at), top.min(area_size).saturating_sub(stack_at));
                has_waves = true;
            }
        }
        // The queue's own structure has the read index in its middle.
        let [ring, write_at, read_at] = [8, 16, 24].map(|at| field::<8>(queue, at));
        let ring_size = field::<4>(queue, 48);
        self.add(read_at.wrapping_sub(128), 256);
        self.add(write_at, 8);
        let (read, write) = (self.memory.word(read_at)?, self.memory.word(write_at)?);
        if read < write {
            self.add(ring, ring_size);
        }
        for packet in (read..write).take(MOST_PACKETS as usize) {
            self.add_packet(
                ring.wrapping_add(packet.wrapping_mul(PACKET_SIZE).checked_rem(ring_size)?),
            );
        }
        has_waves.then(|| self.add_scratch(read_at, gpu, xccs))?
    }

    /// The hardware marks a packet as invalid once it has started, so its type tells nothing.
    fn add_packet(&mut self, address: u64) -> Option<()> {
        let packet = self.memory.bytes(address, PACKET_SIZE)?;
        let (descriptor, arguments) = (field::<8>(&packet, 32), field::<8>(&packet, 40));
        let size = match field::<4>(&self.memory.bytes(descriptor, 64)?, 8) {
            // Older compilers leave out the size of the arguments.
            0 => 256,
            size => size.min(MOST_ARGUMENT_BYTES),
        };
        self.add(descriptor, 64);
        self.add(arguments, size);
        self.code.push(descriptor);
        Some(())
    }

    fn add_scratch(&mut self, read_index_at: u64, gpu: &[u8], xccs: u64) -> Option<()> {
        let queue = self.memory.bytes(read_index_at, 40)?;
        let ring = field::<4>(&queue, 12);
        let slots = ring & 0xfff;
        let size = match field::<4>(gpu, 88) / 10_000 {
            ..=10 => slots * (ring >> 12 & 0x1fff) * 1024,
            _ => {
                let engines = field::<4>(gpu, 100).checked_div(field::<4>(gpu, 104))?;
                (slots * (ring >> 12 & 0x7fff) * 256).checked_mul(engines)?
            }
        };
        let size = size.checked_mul(xccs).filter(|size| *size <= MOST_BYTES);
        size.map(|size| self.add(field::<8>(&queue, 32), size))
    }

    /// In order, with those that overlap joined.
    fn into_ranges(mut self) -> Vec<Range<u64>> {
        self.ranges.retain(|range| !range.is_empty());
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            last.end = last.end.max(if overlaps { next.end } else { 0 });
            overlaps
        });
        self.ranges.truncate(65_000);
        self.ranges
    }
}

fn add_note(notes: &mut Vec<u8>, name: &[u8], kind: u32, parts: &[&[u8]]) {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    notes.extend([name.len() as u32, size as u32, kind].map(u32::to_le_bytes).as_flattened());
    for block in [&[name], parts] {
        block.iter().for_each(|part| notes.extend_from_slice(part));
        notes.resize(notes.len().next_multiple_of(4), 0);
    }
}

/// `pcs` are those of the stopped waves. The process must be frozen.
pub fn write(
    file: &mut File,
    note: &Note<'_>,
    memory: &Memory,
    copies: &Copies,
    pcs: Vec<u64>,
) -> io::Result<()> {
    let mut contents = Contents { memory, ranges: Vec::new(), code: pcs };
    for queue in note.queues.iter().filter(|queue| field::<4>(queue, 52) == AQL_QUEUE) {
        let gpu = note.gpus.iter().find(|gpu| field::<4>(gpu, 56) == field::<4>(queue, 44));
        gpu.and_then(|gpu| contents.add_queue(queue, gpu));
    }
    let objects = Loaded::all(memory, note.debug_info);
    contents.add(note.debug_info, 40);
    for object in &objects {
        contents.add(object.entry, ENTRY_SIZE);
        contents.add(object.uri_at, object.uri.len() as u64 + 1);
    }

    let mut notes = Vec::new();
    let rank = process::rank().map(|rank| format!("rank={rank}\n")).unwrap_or_default();
    let who = format!("version=1\npid={}\nhost={}\n{rank}", std::process::id(), process::host());
    add_note(&mut notes, b"AMDGPU\0", 33, &[note.whole]);
    add_note(&mut notes, b"WAVETRAP\0", 1, &[who.as_bytes()]);
    contents.code.sort_unstable();
    contents.code.dedup();
    let used = contents.code.iter().filter_map(|address| Loaded::at(&objects, memory, *address));
    let used: BTreeMap<u64, &Loaded> = used.map(|object| (object.bias, object)).collect();
    for (bias, object) in used {
        contents.add(bias, (object.image(memory).end - bias).min(MOST_BYTES));
        let fits = |file: &Vec<u8>| (notes.len() + file.len()) as u64 <= MOST_BYTES;
        if let Some(file) = copies.file(object, memory).filter(fits) {
            add_note(&mut notes, b"WAVETRAP\0", 2, &[&bias.to_le_bytes(), &file]);
        }
    }
    write_core(file, &notes, &contents.into_ranges(), memory)
}

/// Each header follows its data, so that a full disk leaves a core that reads as truncated.
fn write_core(
    file: &mut File,
    notes: &[u8],
    ranges: &[Range<u64>],
    memory: &Memory,
) -> io::Result<()> {
    const ET_CORE: u16 = 4;
    const EM_AMDGPU: u16 = 224;
    let count = ranges.len() as u16 + 1;
    let mut header = b"\x7fELF\x02\x01\x01\x40\0\0\0\0\0\0\0\0".to_vec();
    header.extend([ET_CORE, EM_AMDGPU, 1, 0].map(u16::to_le_bytes).as_flattened());
    header.extend([0_u64, 64, 0].map(u64::to_le_bytes).as_flattened());
    header.extend([0, 0, 64, 56, count, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
    file.write_all(&header)?;
    let mut offset = file.seek(SeekFrom::Start(64 + 56 * u64::from(count)))?;
    let mut segment = |file: &File, index: u64, kind: u64, address: u64, size: u64| {
        const READABLE: u64 = 4 << 32;
        let row = [kind | READABLE, offset, address, 0, size, size, if index == 0 { 4 } else { 1 }];
        offset += size;
        file.write_all_at(row.map(u64::to_le_bytes).as_flattened(), 64 + 56 * index)
    };
    file.write_all(notes)?;
    segment(file, 0, 4, 0, notes.len() as u64)?;
    let mut buffer = vec![0; 1 << 20];
    for (index, range) in (1..).zip(ranges) {
        let mut next = range.start;
        while next < range.end {
            let part = &mut buffer[..(range.end - next).min(1 << 20) as usize];
            let Ok(size @ 1..) = memory.0.read_at(part, next) else { break };
            file.write_all(&part[..size])?;
            next += size as u64;
        }
        segment(file, index, 1, range.start, next - range.start)?;
    }
    Ok(())
}
