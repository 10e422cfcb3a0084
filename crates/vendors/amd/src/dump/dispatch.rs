//! A queue's packets, which say what each wave was launched as.

use wavetrap_binary::ReadAt;

use super::memory::Memory;
use super::note::{Gpu, Queue};
use super::wave::Wave;
use crate::chip::bits;
use crate::stop::Identity;

const PACKET_SIZE: u64 = 64;
const KERNEL_DISPATCH: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub packet: u64,
    pub group_size: [u32; 3],
    /// In work-items.
    pub grid_size: [u32; 3],
    pub entry: Option<u64>,
    pub arguments: u64,
    /// 0 where the dump lacks the kernel's descriptor.
    pub argument_size: u32,
}

impl Dispatch {
    /// Of the unfinished packets, the one in this slot of the ring.
    pub fn in_slot(memory: &Memory, queue: &Queue, slot: u32) -> Option<Self> {
        let slots = u64::from(queue.ring_size) / PACKET_SIZE;
        let (read, write) = (memory.u64(queue.read_index_at)?, memory.u64(queue.write_index_at)?);
        let slot = Some(u64::from(slot)).filter(|slot| *slot < slots)?;
        let packet = read.checked_add((slot + slots - read % slots) % slots)?;
        Self::read(memory, queue, packet).filter(|_| packet < write).map(|(dispatch, _)| dispatch)
    }

    /// The oldest unfinished packet, if it launches a kernel.
    pub fn oldest(memory: &Memory, queue: &Queue) -> Option<Self> {
        let (read, write) = (memory.u64(queue.read_index_at)?, memory.u64(queue.write_index_at)?);
        let (dispatch, kind) = Self::read(memory, queue, read)?;
        (read < write && kind == KERNEL_DISPATCH).then_some(dispatch)
    }

    fn read(memory: &Memory, queue: &Queue, packet: u64) -> Option<(Self, u8)> {
        let offset = packet.wrapping_mul(PACKET_SIZE).checked_rem(queue.ring_size.into())?;
        let bytes = memory.array::<64>(queue.ring.wrapping_add(offset)).ok()?;
        let descriptor = bytes.u64_at(32)?;
        let entry = memory.u64(descriptor.wrapping_add(16));
        let dispatch = Self {
            packet,
            group_size: [4, 6, 8].map(|at| bytes.u16_at(at).unwrap_or(0).into()),
            grid_size: [12, 16, 20].map(|at| bytes.u32_at(at).unwrap_or(0)),
            entry: entry.map(|distance| descriptor.wrapping_add(distance)),
            arguments: bytes.u64_at(40)?,
            argument_size: memory.u32(descriptor.wrapping_add(8)).unwrap_or(0),
        };
        Some((dispatch, bytes[0]))
    }

    /// A group at the edge of the grid may be smaller than the others.
    fn size_of_group(&self, group: [u32; 3]) -> [u64; 3] {
        std::array::from_fn(|axis| {
            let size = u64::from(self.group_size[axis]);
            u64::from(self.grid_size[axis]).saturating_sub(size * u64::from(group[axis])).min(size)
        })
    }

    /// How many of a wave's lanes have a work-item.
    pub fn lane_count(&self, identity: Identity, lanes: u32) -> u32 {
        let items: u64 = self.size_of_group(identity.group).iter().product();
        items.saturating_sub((identity.wave_in_group * lanes).into()).min(lanes.into()) as u32
    }

    pub fn work_item(&self, identity: Identity, lanes: u32, lane: u32) -> Option<[u64; 3]> {
        let [width, height, _] = self.size_of_group(identity.group);
        let item = u64::from(identity.wave_in_group * lanes) + u64::from(lane);
        (lane < self.lane_count(identity, lanes))
            .then(|| [item % width, item / width % height, item / (width * height)])
    }
}

/// Where a wave's scratch memory starts on gfx9 before 942 and on gfx10, and its size on any GPU.
pub fn scratch(memory: &Memory, gpu: &Gpu, queue: &Queue, wave: &Wave) -> Option<(u64, u64)> {
    // The queue's structure has the read index at 128.
    let ring = memory.u32(queue.read_index_at.wrapping_add(12))?;
    let base = memory.u64(queue.read_index_at.wrapping_add(32))?;
    let (engine, slot) = wave.record.scratch?;
    let size = match wave.family.generation() {
        9 | 10 => bits(ring, 24, 12) * 1024,
        _ => bits(ring, 26, 12) * 256,
    };
    let slot = bits(ring, 11, 0).checked_div(gpu.engines)? * engine + slot;
    Some((base.wrapping_add(u64::from(slot) * u64::from(size)), size.into()))
}
