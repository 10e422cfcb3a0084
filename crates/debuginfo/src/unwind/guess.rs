//! Finding a caller where there are no unwind tables.

use super::registers::LINK_REGISTER;
use super::{Architecture, Memory, Registers, Walk};

impl Walk<'_> {
    pub(super) fn guess(&self, callee: &Registers, is_interrupted: bool) -> Option<Registers> {
        let frameless = || self.before_prologue(callee).filter(|_| is_interrupted);
        frameless().or_else(|| self.by_frame_pointer(callee))
    }

    /// The caller of code that has pushed nothing: a leaf, or whatever a wild call landed on.
    fn before_prologue(&self, callee: &Registers) -> Option<Registers> {
        let (architecture, pc, sp) = (callee.architecture, callee.pc()?, callee.sp()?);
        let (return_address, sp) = match architecture {
            Architecture::X86_64 => (self.memory.word(sp)?, sp.checked_add(8)?),
            Architecture::Aarch64 => (self.strip(callee.get(LINK_REGISTER)?), sp),
        };
        if !self.follows_call(architecture, return_address) {
            return None;
        }
        // A function that has made a call has a frame, and what we hold is left over from that.
        let function = self.space.function_start(pc);
        if function.is_some() && function == self.space.function_start(return_address - 1) {
            return None;
        }
        if function.is_some_and(|start| self.has_pushed_frame_pointer(architecture, start, pc)) {
            return None;
        }
        let mut caller = callee.preserved();
        caller.set(architecture.stack_pointer(), Some(sp));
        caller.set(architecture.program_counter(), Some(return_address));
        Some(caller)
    }

    fn has_pushed_frame_pointer(&self, architecture: Architecture, start: u64, pc: u64) -> bool {
        const ENDBR64: u64 = 0xfa1e_0ff3;
        const PUSH_RBP: u8 = 0x55;
        let Some(code) = self.memory.word(start) else { return false };
        let skipped = if code & 0xffff_ffff == ENDBR64 { 4 } else { 0 };
        architecture == Architecture::X86_64
            && code.to_le_bytes()[skipped] == PUSH_RBP
            && pc.wrapping_sub(start) > skipped as u64
    }

    pub(super) fn by_frame_pointer(&self, callee: &Registers) -> Option<Registers> {
        let architecture = callee.architecture;
        let record = callee.get(architecture.frame_pointer())?;
        if record < callee.sp()? || record % 8 != 0 {
            return None;
        }
        let return_address = self.strip(self.memory.word(record.checked_add(8)?)?);
        let mut caller = Registers::unknown(architecture);
        caller.set(architecture.frame_pointer(), self.memory.word(record));
        // On aarch64 this is only a lower bound: the record may be anywhere in the frame.
        caller.set(architecture.stack_pointer(), record.checked_add(16));
        caller.set(architecture.program_counter(), Some(return_address));
        self.space.is_code(return_address, self.memory).then_some(caller)
    }

    pub(super) fn follows_call(&self, architecture: Architecture, address: u64) -> bool {
        let before = address.checked_sub(8).and_then(|start| self.memory.word(start));
        let Some(before) = before.filter(|_| self.space.is_code(address, self.memory)) else {
            return false;
        };
        architecture.ends_in_call(before.to_le_bytes())
    }
}

impl Architecture {
    /// Whether the last instruction in these bytes looks like a call.
    pub fn ends_in_call(self, code: [u8; 8]) -> bool {
        let word = u64::from_le_bytes(code);
        match self {
            Self::X86_64 => {
                let indirect =
                    |size: usize| code[8 - size] == 0xff && code[9 - size] & 0x38 == 0x10;
                code[3] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(indirect)
            }
            // `bl`, or `blr` with or without authentication.
            Self::Aarch64 => word >> 58 == 0x25 || word >> 48 & 0xfeff == 0xd63f,
        }
    }
}
