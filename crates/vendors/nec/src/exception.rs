//! The exception status word, and the signals that VEOS turns it into.

use wavetrap_model::Kind::{
    self, Arithmetic, DeviceException, IllegalAddress, IllegalInstruction, MisalignedAddress, Trap,
};

const SIGILL: u32 = 4;
const SIGTRAP: u32 = 5;
const SIGBUS: u32 = 7;
const SIGFPE: u32 = 8;
const SIGSEGV: u32 = 11;

pub struct Cause {
    /// Counted from the lowest, although NEC's manuals count from the highest.
    bit: u32,
    pub name: &'static str,
    pub kind: Kind,
    signal: u32,
    /// `si_code`.
    code: i32,
}

const fn cause(bit: u32, name: &'static str, kind: Kind, signal: u32, code: i32) -> Cause {
    Cause { bit, name, kind, signal, code }
}

/// System calls and debugger stops set other bits, which are no faults.
const CAUSES: [Cause; 21] = [
    cause(63, "memory protection", IllegalAddress, SIGSEGV, 2),
    cause(62, "missing page", IllegalAddress, SIGSEGV, 1),
    cause(61, "missing space", IllegalAddress, SIGSEGV, 1),
    cause(60, "memory access", MisalignedAddress, SIGBUS, 1),
    cause(55, "division", Arithmetic, SIGFPE, 3),
    cause(54, "floating-point overflow", Arithmetic, SIGFPE, 4),
    cause(53, "floating-point underflow", Arithmetic, SIGFPE, 5),
    cause(52, "integer overflow", Arithmetic, SIGFPE, 2),
    cause(51, "invalid operation", Arithmetic, SIGFPE, 7),
    cause(50, "inexact result", Arithmetic, SIGFPE, 6),
    cause(46, "illegal instruction", IllegalInstruction, SIGILL, 1),
    cause(45, "illegal data format", IllegalInstruction, SIGILL, 2),
    cause(43, "address match", Trap, SIGTRAP, 4),
    cause(42, "branch trap", Trap, SIGTRAP, 3),
    cause(41, "single step", Trap, SIGTRAP, 2),
    cause(40, "breakpoint", Trap, SIGTRAP, 1),
    cause(39, "host memory protection", IllegalAddress, SIGSEGV, 2),
    cause(38, "host missing page", IllegalAddress, SIGSEGV, 1),
    cause(37, "host missing space", IllegalAddress, SIGSEGV, 1),
    cause(36, "host memory access", IllegalAddress, SIGSEGV, 1),
    cause(35, "I/O access", DeviceException, SIGBUS, 2),
];

/// Every cause that is set, those that raise `signal` first.
pub fn causes(status: u64, signal: u32) -> Vec<&'static Cause> {
    let mut causes: Vec<_> = CAUSES.iter().filter(|cause| status >> cause.bit & 1 == 1).collect();
    causes.sort_by_key(|cause| cause.signal != signal);
    causes
}

/// The causes that VEOS reports with this signal and code.
pub fn causes_of_signal(signal: u32, code: i32) -> Vec<&'static Cause> {
    CAUSES.iter().filter(|cause| (cause.signal, cause.code) == (signal, code)).collect()
}

impl Cause {
    pub fn raises(&self, signal: u32) -> bool {
        self.signal == signal
    }
}
