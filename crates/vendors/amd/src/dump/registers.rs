//! A saved wave's registers, by number and by name.

use wavetrap_model::{Missing, Register};

use super::memory::Memory;
use super::wave::Wave;
use crate::chip::{Family, join};
use crate::isa::Operand;
use crate::stop::may_be_address;

/// Name, first slot and number of slots.
type Slots = &'static [(&'static str, usize, usize)];
const GFX9: Slots = &[("status", 5, 1), ("trapsts", 6, 1), ("xnack_mask", 7, 2), ("mode", 9, 1)];
const GFX10: Slots = &[
    ("status", 5, 1),
    ("trapsts", 6, 1),
    ("xnack_mask", 7, 1),
    ("mode", 8, 1),
    ("flat_scratch", 9, 2),
];
const GFX12: Slots = &[
    ("state_priv", 5, 1),
    ("excp_flag_priv", 6, 1),
    ("mode", 8, 1),
    ("scratch_base", 9, 2),
    ("excp_flag_user", 11, 1),
    ("trap_ctrl", 12, 1),
    ("status", 13, 1),
];

#[derive(Clone, Copy)]
pub struct Registers<'a> {
    pub memory: &'a Memory,
    pub wave: &'a Wave,
}

impl Registers<'_> {
    fn bytes(self, offset: u64, size: u32) -> Result<Vec<u8>, Missing> {
        let mut bytes = vec![0; size as usize];
        self.memory.read(self.wave.record.address.wrapping_add(offset), &mut bytes).map(|()| bytes)
    }

    fn word(self, offset: u64) -> Option<u32> {
        self.memory.u32(self.wave.record.address.wrapping_add(offset))
    }

    fn is_gfx9(self) -> bool {
        self.wave.family.generation() == 9
    }

    /// The slot of `vcc`. On gfx9 it ends the slots in use, with four special ones before it.
    fn vcc_slot(self) -> u32 {
        self.wave.record.shape.scalar_slots.min(Operand::VCC + 2).saturating_sub(2)
    }

    fn scalar_count(self) -> u32 {
        self.vcc_slot().saturating_sub(if self.is_gfx9() { 4 } else { 0 })
    }

    fn slot_at(self, slot: u32) -> u64 {
        self.wave.record.shape.scalars_at() + u64::from(slot) * 4
    }

    fn slot_pair(self, slot: u32) -> Option<u64> {
        Some(join(self.word(self.slot_at(slot))?, self.word(self.slot_at(slot + 1))?))
    }

    pub fn scalar_pair(self, first: u32) -> Option<u64> {
        match first {
            Operand::VCC => self.slot_pair(self.vcc_slot()),
            _ => self.slot_pair(first).filter(|_| first + 1 < self.scalar_count()),
        }
    }

    pub fn vector(self, number: u32, lane: u32) -> Option<u32> {
        let shape = self.wave.record.shape;
        let exists = number < shape.vectors && lane < shape.lanes;
        let offset = (u64::from(number) * u64::from(shape.lanes) + u64::from(lane)) * 4;
        self.word(offset).filter(|_| exists && !self.wave.has_released_vectors())
    }

    fn vector_pair(self, first: u32, lane: u32) -> Option<u64> {
        Some(join(self.vector(first, lane)?, self.vector(first + 1, lane)?))
    }

    /// Where the wave's scratch memory starts, on the GPUs that keep that in a register.
    pub fn scratch_base(self) -> Option<u64> {
        match self.wave.family {
            Family::Gfx942 | Family::Gfx950 => self.slot_pair(self.scalar_count()),
            Family::Gfx11 | Family::Gfx12 => {
                Some(join(self.wave.hardware[9], self.wave.hardware[10]))
            }
            _ => None,
        }
    }

    /// The address that an access would use now, which is the one it used unless a later
    /// instruction has changed its registers.
    pub fn address(self, operand: Operand, lane: u32) -> Option<u64> {
        let [low, high] = [0, 1].map(|next| self.vector(operand.vector + next, lane));
        operand.address(low, high, |first| self.scalar_pair(first))
    }

    /// A lane's vector pairs, and then the wave's scalar pairs.
    pub fn pointers(self, lane: Option<u32>) -> Vec<(String, u64)> {
        let is_aligned = (Family::Gfx90a..=Family::Gfx950).contains(&self.wave.family);
        let firsts = (0..self.wave.record.shape.vectors).step_by(if is_aligned { 2 } else { 1 });
        let vectors =
            firsts.filter_map(|first| Some(('v', first, self.vector_pair(first, lane?)?)));
        let scalars = (0..self.scalar_count()).step_by(2);
        let scalars = scalars.filter_map(|first| Some(('s', first, self.scalar_pair(first)?)));
        (vectors.chain(scalars).filter(|pair| may_be_address(pair.2)))
            .map(|(file, first, value)| (format!("{file}{first}:{file}{}", first + 1), value))
            .collect()
    }

    /// With a lane, a vector register is that lane's four bytes.
    pub fn list(self, lane: Option<u32>) -> Vec<Register> {
        let (wave, shape) = (self.wave, self.wave.record.shape);
        let mut list = Vec::new();
        let mut add = |name: String, class, value| list.push(Register { name, class, value });
        let words = |words: &[u32]| Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect());
        let mask_words = shape.lanes / 32;
        add("pc".into(), "general", Ok(wave.pc.to_le_bytes().to_vec()));
        add("exec".into(), "general", words(&wave.hardware[3..3 + mask_words as usize]));
        add("vcc".into(), "general", self.bytes(self.slot_at(self.vcc_slot()), mask_words * 4));
        add("m0".into(), "general", words(&wave.hardware[..1]));
        // On gfx9 the special registers after the last ordinary one have numbers too.
        for number in 0..self.scalar_count().max(shape.scalar_slots.min(102)) {
            let value = match number.checked_sub(self.scalar_count()) {
                // `xnack_mask` is saved with the hardware's registers.
                Some(half @ 2..4) => words(&wave.hardware[5 + half as usize..][..1]),
                _ => self.bytes(self.slot_at(number), 4),
            };
            add(format!("s{number}"), "scalar", value);
        }
        let files = [('v', 0, shape.vectors), ('a', shape.accumulators_at(), shape.accumulators)];
        for (file, start, count) in files {
            for number in 0..count {
                let at = start + u64::from(number * shape.lanes * 4);
                let value = match lane.filter(|lane| *lane < shape.lanes) {
                    _ if wave.has_released_vectors() => Err(Missing::NotDumped),
                    Some(lane) => self.bytes(at + u64::from(lane * 4), 4),
                    None => self.bytes(at, shape.lanes * 4),
                };
                add(format!("{file}{number}"), "vector", value);
            }
        }
        let slots = match wave.family.generation() {
            9 => GFX9,
            12 => GFX12,
            _ => GFX10,
        };
        for &(name, slot, count) in slots {
            add(name.into(), "system", words(&wave.hardware[slot..slot + count]));
        }
        if self.is_gfx9() {
            add("flat_scratch".into(), "system", self.bytes(self.slot_at(self.scalar_count()), 8));
        }
        for (number, value) in wave.ttmp.iter().enumerate() {
            add(format!("ttmp{number}"), "trap", words(&[*value]));
        }
        list
    }
}
