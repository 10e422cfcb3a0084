//! Call stacks by frame pointer. No VE compiler that was examined writes unwind tables.
//!
//! A function saves its caller's s9 at `[s9]` and its return address at `[s9 + 8]`. A leaf may make
//! no frame: then the return address is in s10, and s9 is already the caller's.

use super::Core;
use super::notes::Registers;
use crate::instruction::{INSTRUCTION_SIZE, Instruction};

pub const FRAME_POINTER: u8 = 9;
const RETURN_ADDRESS: u8 = 10;
/// With pages of 64 MiB and of 2 MiB.
const SIGNAL_TRAMPOLINES: [u64; 2] = [0x600f_ffe0_0000, 0x6003_ffe0_0000];
const REGISTERS_IN_SIGNAL_FRAME: u64 = 976;
/// A function that makes a frame does so within this many instructions.
const LONGEST_PROLOGUE: usize = 64;
const DEEPEST: usize = 1024;
/// A function that uses one of these saves it first, from `[s9 + 48]` on.
const PRESERVED: std::ops::Range<usize> = 18..34;

/// Those that are known.
pub type Scalars = [Option<u64>; 64];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub pc: u64,
    /// `pc` is a return address.
    pub is_caller: bool,
    pub inferred: bool,
    /// What s9 holds here.
    pub frame: Option<u64>,
    /// The thread's registers are this level's.
    pub has_registers: bool,
}

impl Level {
    pub fn at(pc: u64) -> Self {
        Self { pc, is_caller: false, inferred: false, frame: None, has_registers: false }
    }

    fn caller(pc: u64, frame: Option<u64>) -> Self {
        Self { is_caller: true, frame, ..Self::at(pc) }
    }

    /// The instruction itself, or for a caller, its call.
    pub fn instruction(&self) -> u64 {
        self.pc.wrapping_sub(if self.is_caller { INSTRUCTION_SIZE } else { 0 })
    }
}

impl Core {
    pub(super) fn unwind(&self, registers: &Registers) -> Vec<Level> {
        let mut levels = Vec::new();
        let mut interrupted = Some(registers.clone());
        while let Some(registers) = interrupted.filter(|_| levels.len() < DEEPEST) {
            interrupted = self.unwind_to_signal(&registers, &mut levels);
        }
        levels
    }

    /// Returns the registers that a signal interrupted, if the stack ends in its handler.
    fn unwind_to_signal(
        &self,
        registers: &Registers,
        levels: &mut Vec<Level>,
    ) -> Option<Registers> {
        const STACK_POINTER: u8 = 11;
        let (pc, link) = (registers.pc(), registers.scalar(RETURN_ADDRESS));
        let mut frame = registers.scalar(FRAME_POINTER);
        let interrupted = |stack: u64| {
            Registers::new(&self.memory.bytes_from(stack).ok()?, REGISTERS_IN_SIGNAL_FRAME)
        };
        levels.push(Level {
            frame: Some(frame),
            has_registers: levels.is_empty(),
            ..Level::at(pc)
        });
        let has_frame = self.has_frame(pc);
        let is_saved = self.memory.word(frame.wrapping_add(8)) == Some(link);
        if link != 0 && has_frame.map_or(!is_saved, |has_frame| !has_frame) {
            if SIGNAL_TRAMPOLINES.contains(&link) {
                return interrupted(registers.scalar(STACK_POINTER));
            }
            levels
                .push(Level { inferred: has_frame.is_none(), ..Level::caller(link, Some(frame)) });
        }
        while levels.len() < DEEPEST {
            let address =
                self.memory.word(frame.checked_add(8)?).filter(|address| *address != 0)?;
            if SIGNAL_TRAMPOLINES.contains(&address) {
                return interrupted(frame);
            }
            // The stack grows down, so a chain that does not rise is damaged.
            let above = self.memory.word(frame).filter(|caller| *caller > frame);
            levels.push(Level::caller(address, above));
            frame = above?;
        }
        None
    }

    /// The preserved registers of a level's caller, given its own.
    pub(super) fn callers_registers(&self, level: &Level, own: &Scalars) -> Option<Scalars> {
        let mut callers = [None; 64];
        callers[PRESERVED].copy_from_slice(&own[PRESERVED]);
        if !level.is_caller && !self.has_frame(level.pc)? {
            return Some(callers);
        }
        let start = self.modules.function(&self.memory, level.instruction())?.start;
        for at in (start..level.pc).step_by(INSTRUCTION_SIZE as usize).take(LONGEST_PROLOGUE) {
            // Each has its own place in the frame, which tells its saving from a spill.
            if let Some((register, offset)) = self.memory.instruction(at)?.saved_in_frame()
                && PRESERVED.contains(&register.into())
                && offset == 8 * (i64::from(register) - 12)
            {
                let place = level.frame.and_then(|frame| frame.checked_add_signed(offset));
                callers[usize::from(register)] = place.and_then(|place| self.memory.word(place));
            }
        }
        Some(callers)
    }

    /// Whether s9 is this function's own. `None` if its start is unknown.
    fn has_frame(&self, pc: u64) -> Option<bool> {
        match self.memory.instruction(pc) {
            Some(Instruction::RETURN) => return Some(false),
            // A call through a bad pointer arrived here, and nothing ran.
            None if !self.memory.truncated => return Some(false),
            _ => {}
        }
        let start = self.modules.function(&self.memory, pc)?.start;
        let before = (start..pc).step_by(INSTRUCTION_SIZE as usize).take(LONGEST_PROLOGUE);
        let prologue: Option<Vec<_>> = before.map(|at| self.memory.instruction(at)).collect();
        Some(prologue?.contains(&Instruction::SET_FRAME_POINTER))
    }
}
