//! A process's address space, from one core or from its two halves.

use wavetrap_binary::elf::{PT_LOAD, PT_NOTE, Segment};
use wavetrap_binary::{Bytes, Elf, is_zeros};
use wavetrap_model::Missing;
use wavetrap_vendor::Region;

struct Piece {
    address: u64,
    /// What the file should hold, which is more than `data` if it was cut.
    size: u64,
    data: Bytes,
    /// The furthest end of this piece and of all before it, since segments may overlap.
    reach: u64,
}

struct Layer(Vec<Piece>);

impl Layer {
    fn new(core: &Elf) -> Self {
        let loads = segments(core).filter(|it| it.kind == PT_LOAD && it.file_size != 0);
        let mut pieces: Vec<Piece> = loads
            .map(|segment| Piece {
                address: segment.address,
                size: segment.file_size,
                data: core.bytes().slice_clamped(segment.offset, segment.file_size),
                reach: 0,
            })
            .collect();
        pieces.sort_by_key(|piece| piece.address);
        let mut reach = 0;
        for piece in &mut pieces {
            reach = piece.address.saturating_add(piece.size).max(reach);
            piece.reach = reach;
        }
        Self(pieces)
    }

    fn holders(&self, address: u64) -> impl Iterator<Item = &Piece> {
        let before = &self.0[..self.0.partition_point(|piece| piece.address <= address)];
        let reaching = before.iter().rev().take_while(move |piece| piece.reach > address);
        reaching.filter(move |piece| address - piece.address < piece.size)
    }

    fn next_start(&self, address: u64) -> Option<u64> {
        self.0.get(self.0.partition_point(|piece| piece.address <= address)).map(|it| it.address)
    }
}

pub struct Memory {
    /// The GPU's half first: where both have bytes, its own count.
    layers: Vec<Layer>,
}

impl Memory {
    pub fn new<'a>(cores: impl IntoIterator<Item = &'a Elf>) -> Self {
        Self { layers: cores.into_iter().map(Layer::new).collect() }
    }

    /// The bytes from `address` to the end of one segment, at least one.
    fn run(&self, address: u64) -> Result<Bytes, Missing> {
        let mut absence = Missing::NotDumped;
        let mut room = u64::MAX;
        for layer in &self.layers {
            for piece in layer.holders(address) {
                let run = piece.data.slice_clamped(address - piece.address, room);
                if !run.is_empty() {
                    return Ok(run);
                }
                absence = Missing::Truncated;
            }
            room = room.min(layer.next_start(address).map_or(u64::MAX, |next| next - address));
        }
        Err(absence)
    }

    pub fn regions(&self) -> Vec<Region> {
        let region = |piece: &Piece| {
            Region::new("global", piece.address, piece.size, "")
                .holding(piece.size, piece.data.len() as u64)
        };
        self.layers.iter().flat_map(|layer| &layer.0).map(region).collect()
    }

    pub fn holds(&self, address: u64) -> bool {
        self.run(address).is_ok()
    }

    pub fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Missing> {
        while !into.is_empty() {
            let run = self.run(address)?;
            let (part, rest) = into.split_at_mut(run.len().min(into.len()));
            part.copy_from_slice(&run[..part.len()]);
            (address, into) = (address.wrapping_add(part.len() as u64), rest);
        }
        Ok(())
    }

    /// Without a copy, unless they span segments.
    pub fn bytes(&self, address: u64, size: u64) -> Result<Bytes, Missing> {
        const LARGEST_COPY: u64 = 1 << 28;
        if let Some(bytes) = self.run(address)?.slice(0, size) {
            return Ok(bytes);
        }
        if size > LARGEST_COPY {
            return Err(Missing::NotDumped);
        }
        self.run(address.wrapping_add(size - 1))?;
        let mut copy = vec![0; size as usize];
        self.read(address, &mut copy).map(|()| copy.into())
    }

    pub fn array<const N: usize>(&self, address: u64) -> Result<[u8; N], Missing> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn u32(&self, address: u64) -> Option<u32> {
        self.array(address).ok().map(u32::from_le_bytes)
    }

    pub fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).ok().map(u64::from_le_bytes)
    }

    pub fn text(&self, address: u64) -> Option<String> {
        const LONGEST: u64 = 8192;
        let byte = |index| self.array::<1>(address.wrapping_add(index)).ok().map(|[byte]| byte);
        let bytes: Vec<u8> = (0..LONGEST).map_while(byte).take_while(|byte| *byte != 0).collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// At the core size limit the runtime stops writing, and leaves the remaining headers zero.
pub fn is_truncated(core: &Elf) -> bool {
    let is_cut = |segment: Segment| {
        segment.kind == 0 || (core.segment_data(&segment).len() as u64) < segment.file_size
    };
    core.segments().next().is_none() || segments(core).any(is_cut)
}

/// With the offsets at which their bytes really are.
fn segments(core: &Elf) -> impl Iterator<Item = Segment> {
    let lost = lost_padding(core).unwrap_or(0);
    core.segments().map(move |segment| match segment.kind {
        PT_LOAD => Segment { offset: segment.offset.saturating_sub(lost), ..segment },
        _ => segment,
    })
}

/// The runtime seeks over the padding after its note. In a pipe it cannot, and all that follows
/// comes early. The size shows that; in a core that is also cut, the content does.
fn lost_padding(core: &Elf) -> Option<u64> {
    let note =
        core.segments().find(|it| it.kind == PT_NOTE && core.header.machine == crate::MACHINE)?;
    let loads = || core.segments().filter(|segment| segment.kind == PT_LOAD);
    let start = note.offset.checked_add(note.file_size)?;
    let size = loads().next()?.offset.checked_sub(start).filter(|size| (1..4096).contains(size))?;
    let bytes = core.bytes();
    let end = loads().map(|it| it.offset.saturating_add(it.file_size)).max()?;
    let starts_early =
        |it: Segment| *bytes.slice_clamped(it.offset.saturating_sub(size), 4) == *b"\x7fELF";
    let is_cut = (bytes.len() as u64) < end;
    let is_shifted = || !is_zeros(&bytes.slice_clamped(start, size)) || loads().any(starts_early);
    (bytes.len() as u64 + size == end || (is_cut && is_shifted())).then_some(size)
}
