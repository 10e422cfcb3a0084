//! The two host architectures, and their registers by DWARF number.

use wavetrap_binary::ReadAt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

/// The kernel's `user_regs_struct`, with each register's DWARF number.
const X86_64_STATUS: [(&str, Option<u16>); 27] = [
    ("r15", Some(15)),
    ("r14", Some(14)),
    ("r13", Some(13)),
    ("r12", Some(12)),
    ("rbp", Some(6)),
    ("rbx", Some(3)),
    ("r11", Some(11)),
    ("r10", Some(10)),
    ("r9", Some(9)),
    ("r8", Some(8)),
    ("rax", Some(0)),
    ("rcx", Some(2)),
    ("rdx", Some(1)),
    ("rsi", Some(4)),
    ("rdi", Some(5)),
    ("orig_rax", None),
    ("rip", Some(16)),
    ("cs", None),
    ("eflags", None),
    ("rsp", Some(7)),
    ("ss", None),
    ("fs_base", None),
    ("gs_base", None),
    ("ds", None),
    ("es", None),
    ("fs", None),
    ("gs", None),
];

impl Architecture {
    /// From an ELF header's `e_machine`.
    pub fn of_machine(machine: u16) -> Option<Self> {
        match machine {
            62 => Some(Self::X86_64),
            183 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The words of `NT_PRSTATUS`, as a core holds them and ptrace gives them: name, DWARF number.
    pub fn status_layout(self) -> Vec<(String, Option<u16>)> {
        let owned = |(name, number): (&str, Option<u16>)| (name.to_owned(), number);
        match self {
            Self::X86_64 => X86_64_STATUS.map(owned).into(),
            Self::Aarch64 => (0..31)
                .map(|number| (format!("x{number}"), Some(number)))
                .chain([("sp", Some(31)), ("pc", Some(32)), ("cpsr", None)].map(owned))
                .collect(),
        }
    }

    /// The thread pointer, where it is among those words.
    pub fn thread_pointer(self, words: &[u8]) -> Option<u64> {
        const FS_BASE: usize = 21;
        self.either(words.u64_at(FS_BASE * 8), None).filter(|pointer| *pointer != 0)
    }

    pub fn stack_pointer(self) -> u16 {
        self.either(7, 31)
    }

    pub fn frame_pointer(self) -> u16 {
        self.either(6, 29)
    }

    pub fn program_counter(self) -> u16 {
        self.either(16, 32)
    }

    /// The first three arguments of a system call.
    pub fn system_call_arguments(self) -> [u16; 3] {
        self.either([5, 4, 1], [0, 1, 2])
    }

    /// The registers that a call preserves, as a mask of [`Registers`]' slots.
    fn callee_saved(self) -> u64 {
        const X86_64: u64 = 1 << 3 | 1 << 6 | 0xf << 12;
        const AARCH64: u64 = 0x7ff << 19 | 0xff << 33;
        self.either(X86_64, AARCH64)
    }

    pub(crate) fn either<T>(self, x86_64: T, aarch64: T) -> T {
        match self {
            Self::X86_64 => x86_64,
            Self::Aarch64 => aarch64,
        }
    }
}

pub(crate) const LINK_REGISTER: u16 = 30;
const SLOTS: usize = 41;

/// The integer registers of one frame, and on aarch64 d8 to d15, which calls preserve too.
#[derive(Clone, Debug)]
pub struct Registers {
    pub architecture: Architecture,
    values: [u64; SLOTS],
    known: u64,
}

impl Registers {
    pub fn unknown(architecture: Architecture) -> Self {
        Self { architecture, values: [0; SLOTS], known: 0 }
    }

    /// From the words that [`Architecture::status_layout`] describes.
    pub fn from_status(architecture: Architecture, words: &[u8]) -> Self {
        let mut registers = Self::unknown(architecture);
        for (index, (_, number)) in architecture.status_layout().into_iter().enumerate() {
            if let Some(number) = number {
                registers.set(number, words.u64_at(index * 8));
            }
        }
        registers
    }

    fn slot(&self, number: u16) -> Option<usize> {
        match (self.architecture, number) {
            (Architecture::X86_64, 0..=16) | (Architecture::Aarch64, 0..=32) => Some(number.into()),
            (Architecture::Aarch64, 72..=79) => Some(usize::from(number) - 72 + 33),
            _ => None,
        }
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.slot(number).filter(|slot| self.known >> slot & 1 == 1).map(|slot| self.values[slot])
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.slot(number) {
            self.values[slot] = value.unwrap_or(0);
            self.known = self.known & !(1 << slot) | u64::from(value.is_some()) << slot;
        }
    }

    pub fn pc(&self) -> Option<u64> {
        self.get(self.architecture.program_counter())
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(self.architecture.stack_pointer())
    }

    /// What the caller has, before the callee's own changes are undone.
    pub(crate) fn preserved(&self) -> Self {
        Self { known: self.known & self.architecture.callee_saved(), ..self.clone() }
    }
}
