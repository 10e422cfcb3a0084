//! What Linux puts on the stack when it calls a signal handler (`struct rt_sigframe`).

use super::{Architecture, Memory, Registers};

/// `rt_sigreturn`, which every handler returns to.
const X86_64_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
const AARCH64_RETURN: &[u8] = b"\x68\x11\x80\xd2\x01\x00\x00\xd4";

/// The DWARF numbers of the registers in `struct sigcontext`, in its order.
const X86_64_ORDER: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalFrame {
    architecture: Architecture,
    /// The stack pointer once the handler has returned.
    start: u64,
}

impl SignalFrame {
    /// The frame that `registers` are about to return through, if they are.
    pub(super) fn at(registers: &Registers, memory: &dyn Memory) -> Option<Self> {
        let architecture = registers.architecture;
        let expected = architecture.either(X86_64_RETURN, AARCH64_RETURN);
        let code = &mut [0; X86_64_RETURN.len()][..expected.len()];
        memory.read(registers.pc()?, code).ok()?;
        (code == expected).then_some(Self { architecture, start: registers.sp()? })
    }

    /// The frame of a handler that was given these two pointers.
    pub fn of_handler(architecture: Architecture, info: u64, context: u64) -> Self {
        Self { architecture, start: architecture.either(context, info) }
    }

    /// The frame of a handler that has returned to `registers`, if it still lies below them.
    pub fn left_below(registers: &Registers, memory: &dyn Memory) -> Option<Self> {
        // Matrix and vector state comes first, and may be large.
        const REACH: u64 = 32 << 10;
        let (architecture, sp, pc) = (registers.architecture, registers.sp()?, registers.pc()?);
        let saved_sp = architecture.either(40 + 15 * 8, 304 + 32 * 8);
        const PIECE: u64 = 1 << 10;
        // In a live process, each read is a system call.
        let places_of_sp = |start: u64| {
            let mut piece = [0; PIECE as usize];
            let is_whole = memory.read(start, &mut piece).is_ok();
            let word = move |at: u64| match is_whole {
                true => {
                    piece[(at - start) as usize..].first_chunk().map(|it| u64::from_le_bytes(*it))
                }
                false => memory.word(at),
            };
            let end = start.saturating_add(PIECE).min(sp & !7);
            (start..end).step_by(8).filter(move |at| word(*at) == Some(sp))
        };
        let pieces = (sp.saturating_sub(REACH) & !7..sp & !7).step_by(PIECE as usize);
        let pairs = pieces.flat_map(places_of_sp).filter(|at| memory.word(at + 8) == Some(pc));
        let is_same = |frame: &Self| {
            let saved = frame.interrupted(memory);
            (0..architecture.program_counter()).all(|n| saved.get(n) == registers.get(n))
        };
        pairs.map(|at| Self { architecture, start: at.wrapping_sub(saved_sp) }).find(is_same)
    }

    /// The address of its `siginfo_t`, which is filled in only for a handler with `SA_SIGINFO`.
    pub fn info(&self) -> u64 {
        self.start.wrapping_add(self.architecture.either(304, 0))
    }

    /// The address of its `struct sigcontext`.
    pub fn context(&self) -> u64 {
        self.start.wrapping_add(self.architecture.either(40, 304))
    }

    pub fn interrupted(&self, memory: &dyn Memory) -> Registers {
        let word = |offset: u64| memory.word(self.context().wrapping_add(offset));
        let mut registers = Registers::unknown(self.architecture);
        match self.architecture {
            Architecture::X86_64 => {
                X86_64_ORDER
                    .into_iter()
                    .zip(0..)
                    .for_each(|(n, at)| registers.set(n, word(at * 8)));
            }
            Architecture::Aarch64 => {
                (0..=32).for_each(|n| registers.set(n, word(8 + u64::from(n) * 8)));
                // The first record after the registers holds v0 to v31, after 16 bytes of its own.
                (8..16).for_each(|n| registers.set(64 + n, word(304 + u64::from(n) * 16)));
            }
        }
        registers
    }
}
