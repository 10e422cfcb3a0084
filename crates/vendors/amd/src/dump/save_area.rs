//! The context save area, where the hardware puts a queue's waves when it takes them off the GPU.
//!
//! A control stack of 32-bit words describes the waves, whose records lie below one another.

use wavetrap_binary::ReadAt;
use wavetrap_model::Missing;

use super::memory::Memory;
use crate::chip::{Family, bit, bits};

/// The 16 hardware registers and the 16 trap registers.
pub const SPECIAL_BYTES: u64 = 128;

/// What each wave of a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub lanes: u32,
    pub vectors: u32,
    pub accumulators: u32,
    pub shared_vectors: u32,
    pub scalar_slots: u32,
    pub lds_bytes: u32,
}

impl Shape {
    fn parse(family: Family, word: u32) -> Option<Self> {
        let blocks = bits(word, 5, 0) + 1;
        let mut shape = Self {
            lanes: 64,
            vectors: blocks * 4,
            accumulators: 0,
            shared_vectors: 0,
            scalar_slots: bits(word, 8, 6) * 16,
            lds_bytes: bits(word, 17, 9) * 512,
        };
        match family {
            Family::Gfx900 => {}
            Family::Gfx908 => shape.accumulators = shape.vectors,
            Family::Gfx90a | Family::Gfx942 | Family::Gfx950 => {
                shape.vectors = (bits(word, 29, 24) + 1) * 4;
                shape.accumulators = (blocks * 8).checked_sub(shape.vectors)?;
                let unit = if family == Family::Gfx950 { 1280 } else { 512 };
                shape.lds_bytes = bits(word, 16, 9) * unit;
            }
            _ => {
                if bit(word, 24) {
                    (shape.lanes, shape.vectors) = (32, blocks * 8);
                }
                shape.shared_vectors = bits(word, 29, 26) * 8;
                shape.scalar_slots = 128;
                shape.lds_bytes = bits(word, 17, 10) * 512;
            }
        }
        Some(shape)
    }

    /// The offsets in a wave's record. The vector registers are at 0.
    pub fn accumulators_at(&self) -> u64 {
        u64::from(self.vectors * self.lanes * 4)
    }

    pub fn scalars_at(&self) -> u64 {
        self.accumulators_at() + u64::from(self.accumulators * 256 + self.shared_vectors * 128)
    }

    pub fn specials_at(&self) -> u64 {
        self.scalars_at() + u64::from(self.scalar_slots * 4)
    }
}

/// Where a wave's state lies.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub address: u64,
    pub shape: Shape,
    pub xcc: u32,
    /// Its work-group's LDS, which is stored with the group's first wave.
    pub lds: Option<u64>,
    /// The shader engine and the slot in it, if the wave has scratch memory.
    pub scratch: Option<(u32, u32)>,
}

#[derive(Debug)]
pub enum Damage {
    Absent(Missing),
    Inconsistent,
}

/// The waves of one XCC. A stack that does not add up gives none: any of them could be misread.
pub fn records(
    memory: &Memory,
    family: Family,
    area: u64,
    area_size: u32,
    xcc: u32,
) -> Result<Vec<Record>, Damage> {
    let header = memory.array::<16>(area).map_err(Damage::Absent)?;
    let [stack_at, stack_size, top, size] =
        [0, 4, 8, 12].map(|offset| u64::from(header.u32_at(offset).unwrap_or(0)));
    if stack_size == 0 {
        return Ok(Vec::new());
    }
    if top.checked_sub(size) != Some(stack_at + stack_size) || top > area_size.into() {
        return Err(Damage::Inconsistent);
    }
    let stack = memory.bytes(area.wrapping_add(stack_at), stack_size).map_err(Damage::Absent)?;
    let waves = walk(family, &stack, area.wrapping_add(top - size), size, xcc);
    waves.ok_or(Damage::Inconsistent)
}

fn walk(family: Family, stack: &[u8], bottom: u64, size: u64, xcc: u32) -> Option<Vec<Record>> {
    let is_gfx9 = family.generation() == 9;
    let mut words = stack.chunks_exact(4).filter_map(|word| word.u32_at(0)).skip(2);
    let (mut records, mut left) = (Vec::new(), size);
    let (mut shape, mut lds) = (None, None);
    while let Some(word) = words.next() {
        let (is_event, is_state) = (bit(word, 30), bit(word, 31));
        if is_event {
            continue;
        }
        if is_state {
            shape = Some(Shape::parse(family, word)?);
            if !is_gfx9 {
                words.next();
            }
            continue;
        }
        let shape = shape?;
        let (first, last) = if is_gfx9 { (17, 16) } else { (12, 29) };
        left = left.checked_sub(if is_gfx9 { 64 } else { 0 })?;
        if bit(word, first) {
            left = left.checked_sub(shape.lds_bytes.into())?;
            lds = Some(bottom.wrapping_add(left));
        }
        left = left.checked_sub(shape.specials_at() + SPECIAL_BYTES)?;
        let address = bottom.wrapping_add(left);
        records.push(Record { address, shape, xcc, lds, scratch: scratch(family, word) });
        lds = lds.filter(|_| !bit(word, last));
    }
    (left == 0).then_some(records)
}

fn scratch(family: Family, word: u32) -> Option<(u32, u32)> {
    let engine = match family {
        Family::Gfx900 => bits(word, 12, 11),
        Family::Gfx908 => bits(word, 13, 11),
        Family::Gfx90a => bits(word, 11, 9),
        Family::Gfx942 | Family::Gfx950 => bits(word, 10, 9),
        Family::Gfx101 | Family::Gfx103 => bits(word, 25, 24),
        Family::Gfx11 | Family::Gfx12 => bits(word, 26, 24),
    };
    let (enabled, slot_top) = if family.generation() == 9 { (15, 8) } else { (11, 9) };
    bit(word, enabled).then_some((engine, bits(word, slot_top, 0)))
}
