//! What a saved wave's hardware and trap registers mean.

use wavetrap_binary::ReadAt;
use wavetrap_model::Missing;

use super::memory::Memory;
use super::save_area::{Record, SPECIAL_BYTES};
use crate::chip::{Family, bit, bits, join};
use crate::stop::{Identity, Reasons};

/// Bits of ttmp6.
const STOPPED: u32 = 30;
const WAS_HALTED: u32 = 29;
const IDENTITY_INVALID: u32 = 31;
/// Bits of the status register.
const PRIVILEGED: u32 = 5;
const IN_BARRIER: u32 = 12;
const TRAP_REGISTERS_SET: u32 = 18;
const VECTORS_RELEASED: u32 = 24;
/// The reasons' bits, in the order of the hardware's arithmetic flags.
const ARITHMETIC: [u32; 7] = [8, 3, 4, 5, 6, 7, 9];

/// What the runtime promises of the trap registers.
#[derive(Clone, Copy, Debug)]
pub struct Contract {
    /// The first field of `r_debug`.
    pub version: u32,
    pub identifies_waves: bool,
}

#[derive(Clone, Debug)]
pub struct Wave {
    /// An index into the snapshot's queues.
    pub queue: usize,
    pub family: Family,
    pub record: Record,
    pub hardware: [u32; 16],
    pub ttmp: [u32; 16],
    pub pc: u64,
    /// It ran `s_trap`, which the handler then stepped over.
    trapped: bool,
    /// Empty for a wave that was running when its queue was saved.
    pub reasons: Reasons,
    pub identity: Option<Identity>,
    contract: Contract,
}

impl Wave {
    pub fn read(
        memory: &Memory,
        queue: usize,
        family: Family,
        record: Record,
        contract: Contract,
    ) -> Result<Self, Missing> {
        let at = record.address.wrapping_add(record.shape.specials_at());
        let specials = memory.array::<{ SPECIAL_BYTES as usize }>(at)?;
        let block = |start| std::array::from_fn(|n| specials.u32_at(start + 4 * n).unwrap_or(0));
        let (hardware, ttmp): ([u32; 16], [u32; 16]) = (block(0), block(64));
        let mut wave = Self {
            queue,
            family,
            record,
            hardware,
            ttmp,
            pc: join(hardware[1], hardware[2]),
            trapped: false,
            reasons: Reasons::default(),
            identity: None,
            contract,
        };
        if wave.has_identity(contract) {
            wave.identity = Some(Identity::new(family, &ttmp));
        }
        if bit(ttmp[6], STOPPED) && !wave.has_stale_trap_registers(contract) {
            wave.trapped = bits(ttmp[6], 28, 25) != 0;
            wave.reasons = Reasons(wave.exception_reasons() | trap_reason(bits(ttmp[6], 28, 25)));
            wave.pc = wave.parked_pc().unwrap_or(wave.pc);
        }
        Ok(wave)
    }

    fn status(&self) -> u32 {
        self.hardware[if self.family == Family::Gfx12 { 13 } else { 5 }]
    }

    fn has_identity(&self, contract: Contract) -> bool {
        let marked = match self.family {
            Family::Gfx12 => false,
            Family::Gfx942 | Family::Gfx950 => bit(self.ttmp[11], 31),
            _ => true,
        };
        let invalid = contract.version >= 10 && marked && bit(self.ttmp[6], IDENTITY_INVALID);
        contract.identifies_waves && !invalid
    }

    /// They can be left over from an earlier wave, and would then invent a crash.
    fn has_stale_trap_registers(&self, contract: Contract) -> bool {
        let vouched = contract.version >= 10 && bit(self.status(), TRAP_REGISTERS_SET);
        match self.family {
            Family::Gfx12 => !bit(self.ttmp[8], 31),
            Family::Gfx942 | Family::Gfx950 => !bit(self.ttmp[11], 31) && !vouched,
            _ => !contract.identifies_waves && !vouched,
        }
    }

    /// On some GPUs a stopped wave waits inside the trap handler, which keeps its own PC aside:
    /// the low half in this trap register.
    fn parking_place(&self) -> Option<usize> {
        match self.family {
            Family::Gfx942 | Family::Gfx950 | Family::Gfx103 => None,
            Family::Gfx11 | Family::Gfx12 if self.contract.version <= 8 => None,
            Family::Gfx12 => Some(10),
            _ => Some(7),
        }
    }

    fn parked_pc(&self) -> Option<u64> {
        Some(join(self.ttmp[self.parking_place()?], bits(self.ttmp[11], 22, 7)))
    }

    /// As AMD's debugger library shows it, having stopped it, numbered it and hidden its own halt.
    pub fn as_debugged(&self, number: u32) -> Self {
        let mut wave = self.clone();
        let (ttmp, is_stale) = (&mut wave.ttmp, self.has_stale_trap_registers(self.contract));
        let (status, halted) =
            (&mut wave.hardware[5], if self.family == Family::Gfx12 { 14 } else { 13 });
        if is_stale || !bit(ttmp[6], STOPPED) {
            let kept = if is_stale { 0 } else { ttmp[6] };
            ttmp[6] = kept | 1 << STOPPED | u32::from(bit(*status, halted)) << WAS_HALTED;
            if let Some(low) = self.parking_place() {
                let high = (self.pc >> 32) as u32 & 0xffff;
                (ttmp[low], ttmp[11]) = (self.pc as u32, ttmp[11] & !(0xffff << 7) | high << 7);
            }
        }
        *status = *status & !(1 << halted) | u32::from(bit(ttmp[6], WAS_HALTED)) << halted;
        match self.family {
            Family::Gfx12 => ttmp[8] |= 1 << 31,
            Family::Gfx942 | Family::Gfx950 => ttmp[11] |= 1 << 31,
            _ if self.identity.is_none() => {
                ttmp[6] = ttmp[6] & 0x3f << 25 | 1 << IDENTITY_INVALID;
                ttmp[8..11].fill(0);
                ttmp[11] &= 0xffff << 7;
            }
            _ => {}
        }
        if self.family != Family::Gfx12 {
            *status &= !(1 << PRIVILEGED | 1 << TRAP_REGISTERS_SET);
        }
        (ttmp[4], ttmp[5]) = (number, 0);
        wave
    }

    fn exception_reasons(&self) -> u32 {
        let flags = self.hardware[6];
        let (arithmetic, enabled) = match self.family.generation() {
            12 => (self.hardware[11], self.hardware[12]),
            9 => (flags, self.hardware[9] >> 12),
            _ => (flags, self.hardware[8] >> 12),
        };
        // The masks of a page fault, a bad address, a bad instruction and the watchpoints.
        let [page, address, instruction, watch] = match self.family {
            Family::Gfx12 => [1 << 12, 1 << 4, 1 << 6, 0xf],
            _ => [1 << 28, 1 << 8, 1 << 11, 1 << 7 | 7 << 12],
        };
        let (step, start_or_end) = match self.family {
            Family::Gfx12 => (1 << 11, 3 << 8),
            Family::Gfx11 => (1 << 20, 3 << 17),
            Family::Gfx942 | Family::Gfx950 => (1 << 25, 3 << 23),
            _ => (0, 0),
        };
        let rows = [
            (page, Reasons::MEMORY_VIOLATION),
            (if flags & page == 0 { address } else { 0 }, Reasons::ADDRESS_ERROR),
            (instruction, Reasons::ILLEGAL_INSTRUCTION),
            (if bit(enabled, 7) { watch } else { 0 }, Reasons::WATCHPOINT),
            (step, Reasons::SINGLE_STEP),
            (start_or_end, Reasons::TRAP),
        ];
        let raised = rows.into_iter().filter(|(mask, _)| flags & mask != 0).map(|row| row.1);
        let sums = (0..).zip(ARITHMETIC).filter(|(flag, _)| bit(arithmetic & enabled, *flag));
        raised.chain(sums.map(|(_, reason)| 1 << reason)).fold(0, |all, reason| all | reason)
    }

    /// The instruction that it is at, for its source line.
    pub fn instruction(&self) -> u64 {
        let is_past = self.trapped && !self.reasons.has(Reasons::BREAKPOINT);
        if is_past { self.pc.wrapping_sub(4) } else { self.pc }
    }

    pub fn exec(&self) -> u64 {
        join(self.hardware[3], if self.record.shape.lanes == 64 { self.hardware[4] } else { 0 })
    }

    /// gfx12 has no such bit: there the wave is on the barrier's instruction.
    pub fn has_barrier_bit(&self) -> bool {
        self.family != Family::Gfx12 && bit(self.status(), IN_BARRIER)
    }

    pub fn has_released_vectors(&self) -> bool {
        self.family >= Family::Gfx11 && bit(self.status(), VECTORS_RELEASED)
    }
}

fn trap_reason(number: u32) -> u32 {
    match number {
        0 => 0,
        1 => Reasons::BREAKPOINT,
        2 => Reasons::ASSERT_TRAP,
        3 => Reasons::DEBUG_TRAP,
        _ => Reasons::TRAP,
    }
}
