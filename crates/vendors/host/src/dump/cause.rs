//! Which signal a thread first got, and where.
//!
//! MPI libraries, Fortran runtimes and Python catch a crash, print it and raise it again. The core
//! then describes the handler's signal, and the first one must be read from the stack.

use wavetrap_debuginfo::unwind::{Architecture, Memory, Registers, SignalFrame, Stack};
use wavetrap_model::{Access, Frame};

use super::Core;
use super::notes::SignalInfo;
use crate::runtime::is_runtime_frame;

pub const SIGQUIT: u32 = 3;
pub const SIGILL: u32 = 4;
pub const SIGTRAP: u32 = 5;
pub const SIGABRT: u32 = 6;
pub const SIGBUS: u32 = 7;
pub const SIGFPE: u32 = 8;
pub const SIGSEGV: u32 = 11;
const SIGXCPU: u32 = 24;
const SIGXFSZ: u32 = 25;
const SIGSYS: u32 = 31;
/// No address comes with this code.
pub const SI_KERNEL: i32 = 0x80;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cause {
    pub signal: u32,
    /// `si_code`, where the kernel gave the signal.
    pub code: Option<i32>,
    pub address: Option<u64>,
    pub access: Option<Access>,
    /// Another process, if one sent it.
    pub sender: Option<u32>,
    /// The thread did not raise it, though who did may be unknown.
    pub was_passed_on: bool,
    /// The index of the frame that it interrupted.
    pub depth: usize,
    /// A handler ran first.
    pub was_handled: bool,
    /// The stack does not record the signal: it is taken to be the one that the handler raised.
    pub is_assumed: bool,
}

fn is_memory_fault(signal: u32) -> bool {
    matches!(signal, SIGSEGV | SIGBUS)
}

fn is_fault(signal: u32) -> bool {
    is_memory_fault(signal) || matches!(signal, SIGILL | SIGFPE)
}

impl Cause {
    fn of(info: SignalInfo, pid: Option<u32>) -> Self {
        let code = (info.code > 0).then_some(info.code);
        let has_address =
            is_memory_fault(info.number) && code.is_some_and(|code| code != SI_KERNEL);
        Self {
            signal: info.number,
            code,
            address: has_address.then_some(info.payload),
            sender: info.sender().filter(|sender| Some(*sender) != pid),
            ..Self::default()
        }
    }
}

impl Core {
    /// The thread that crashed, and how. `None` for a snapshot of a process that was well.
    pub(super) fn cause(&self) -> Option<(usize, Cause)> {
        let last = self.last_signal();
        let raised = last.filter(|last| last.code.is_none() && last.sender.is_none());
        let handled = |unit, raised| Some((unit, self.handled(unit, raised)?));
        // A handler may also hang, until someone ends the process or takes a snapshot.
        let is_own = last.is_some_and(|last| last.sender.is_none());
        let mut suspects = 0..if is_own { 1 } else { self.notes.threads.len() };
        let raised = raised.map(|raised| raised.signal);
        (suspects.find_map(|unit| handled(unit, raised)))
            .or_else(|| Some((0, self.after_handler_returned(raised?)?)))
            .or_else(|| Some((0, self.passed_on(raised?)?)))
            .or(last.map(|last| (0, last)))
    }

    /// The signal that the core was written for.
    pub(super) fn last_signal(&self) -> Option<Cause> {
        let thread = self.notes.threads.first()?;
        let info = thread.info.filter(|info| info.number == thread.signal || thread.signal == 0);
        let plain = Cause { signal: thread.signal, ..Cause::default() };
        let cause = info.map_or(plain, |info| Cause::of(info, self.notes.pid));
        let is_fatal = match cause.signal {
            // A debugger's own stops are traps too.
            SIGTRAP => !self.notes.by_debugger || self.is_at_trap_instruction(),
            SIGQUIT | SIGABRT | SIGXCPU | SIGXFSZ | SIGSYS => true,
            signal => is_fault(signal),
        };
        is_fatal.then_some(cause)
    }

    fn is_at_trap_instruction(&self) -> bool {
        let memory = self.space.over(&self.memory);
        let pc = self.notes.threads[0].registers(self.architecture).pc().unwrap_or(0);
        match self.architecture {
            Architecture::X86_64 => {
                memory.word(pc.wrapping_sub(1)).is_some_and(|code| code as u8 == 0xcc)
            }
            Architecture::Aarch64 => memory.word(pc).is_some_and(|code| code as u32 >> 21 == 0x6a1),
        }
    }

    /// The outermost crash that a thread's handlers are still at work on.
    fn handled(&self, unit: usize, raised: Option<u32>) -> Option<Cause> {
        let Stack { frames, .. } = self.stack(unit);
        frames.windows(2).enumerate().rev().find_map(|(index, pair)| {
            let (frame, interrupted) = (pair[0].signal?, &pair[1].registers);
            let cause = self.recorded(frame, interrupted, raised).or_else(|| {
                let signal = self.raising(unit, interrupted)?;
                Some(Cause { signal, ..Cause::default() })
            });
            let assumed = raised.filter(|signal| is_fault(*signal));
            let assumed =
                assumed.map(|signal| Cause { signal, is_assumed: true, ..Cause::default() });
            Some(Cause { depth: index + 1, was_handled: true, ..cause.or(assumed)? })
        })
    }

    /// A signal raised while it is blocked arrives when its handler returns, at the instruction
    /// that faulted. The handler's frame is then still below the stack pointer.
    fn after_handler_returned(&self, raised: u32) -> Option<Cause> {
        let registers = self.notes.threads.first()?.registers(self.architecture);
        let frame =
            is_fault(raised).then(|| SignalFrame::left_below(&registers, &self.memory))??;
        let cause = self.recorded(frame, &registers, Some(raised))?;
        Some(Cause { was_handled: true, ..cause })
    }

    /// `kill -ABRT` is how cores of a hung job are taken, and a handler that raises the signal
    /// again makes it look like the process's own `abort`.
    fn passed_on(&self, raised: u32) -> Option<Cause> {
        let frames = &self.stack(0).frames;
        let running = frames.iter().enumerate().find_map(|(at, it)| Some((it.signal?, at + 1)));
        let returned = || SignalFrame::left_below(&frames.first()?.registers, &self.memory);
        let (frame, depth) =
            (raised == SIGABRT).then(|| running.or_else(|| Some((returned()?, 0))))??;
        let mut bytes = [0; 24];
        self.memory.read(frame.info(), &mut bytes).ok()?;
        let info = SignalInfo::parse(&bytes).filter(|info| info.number == SIGABRT);
        let sender = info.and_then(|info| info.sender());
        let only_raises = |frame: &Frame| {
            is_runtime_frame(frame)
                && !frame.function.as_deref().is_some_and(|it| it.ends_with("abort"))
        };
        let is_from_outside = match sender {
            Some(_) => sender != self.notes.pid,
            // The handler may be of another signal, such as a watchdog's alarm.
            None => self.space.frames(&frames[..depth]).iter().all(only_raises),
        };
        let is_own = self.raising(0, &frames.get(depth)?.registers).is_some();
        let cause = Cause { signal: SIGABRT, sender, depth, ..Cause::default() };
        (is_from_outside && !is_own).then_some(Cause {
            was_passed_on: true,
            was_handled: true,
            ..cause
        })
    }

    /// The signal, if a thread was interrupted in the `tgkill` that sent itself a fatal one.
    fn raising(&self, unit: usize, registers: &Registers) -> Option<u32> {
        let [_, thread, signal] =
            self.architecture.system_call_arguments().map(|n| registers.get(n));
        let signal = u32::try_from(signal?).ok().filter(|n| *n == SIGABRT || is_fault(*n))?;
        (thread? == u64::from(self.notes.threads[unit].id)).then_some(signal)
    }

    /// The fault that a signal frame records.
    pub(super) fn recorded(
        &self,
        frame: SignalFrame,
        interrupted: &Registers,
        raised: Option<u32>,
    ) -> Option<Cause> {
        let trap = match self.architecture {
            Architecture::X86_64 => self.x86_64_trap(frame, raised),
            Architecture::Aarch64 => self.aarch64_trap(frame, raised),
        };
        let mut bytes = [0; 24];
        self.memory.read(frame.info(), &mut bytes).ok()?;
        // For most handlers these bytes are whatever was on the stack, so they must agree.
        let info = SignalInfo::parse(&bytes).filter(|info| match (info.number, info.code) {
            (SIGSEGV | SIGBUS, 1..=9) => {
                trap.is_some_and(|trap| trap.address == Some(info.payload))
            }
            (SIGILL | SIGFPE, 1..=15) => Some(info.payload) == interrupted.pc(),
            _ => false,
        });
        let access = trap.and_then(|trap| trap.access);
        info.map(|info| Cause { access, ..Cause::of(info, None) }).or(trap)
    }

    fn x86_64_trap(&self, frame: SignalFrame, raised: Option<u32>) -> Option<Cause> {
        const RESUME_FLAG: u64 = 1 << 16;
        let field = |index: u64| self.memory.word(frame.context().wrapping_add(index * 8));
        let (flags, error, vector, address) = (field(17)?, field(19)?, field(20)?, field(22)?);
        // The trap fields outlive their trap. The processor sets this flag only on a fault.
        if flags & RESUME_FLAG == 0 {
            return None;
        }
        let plain = |signal| Some(Cause { signal, ..Cause::default() });
        match vector {
            14 => {
                let access = match error {
                    _ if error & 16 != 0 => Access::Execute,
                    _ if error & 2 != 0 => Access::Write,
                    _ => Access::Read,
                };
                Some(memory_fault(raised, address, Some(access)))
            }
            13 => Some(Cause { code: Some(SI_KERNEL), ..plain(SIGSEGV)? }),
            6 => plain(SIGILL),
            16 | 19 => plain(SIGFPE),
            // Also the value before any trap.
            0 if raised == Some(SIGFPE) => Some(Cause { code: Some(1), ..plain(SIGFPE)? }),
            _ => None,
        }
    }

    fn aarch64_trap(&self, frame: SignalFrame, raised: Option<u32>) -> Option<Cause> {
        const SYNDROME_RECORD: u32 = 0x4553_5201;
        let address = self.memory.word(frame.context())?;
        // Records of a 32-bit kind and a 32-bit size follow the registers.
        let next =
            |at: &u64| at.checked_add(Some(self.memory.word(*at)? >> 32).filter(|size| *size > 0)?);
        let mut records = std::iter::successors(frame.context().checked_add(288), next).take(16);
        let is_syndrome =
            |at: &u64| self.memory.word(*at).is_some_and(|head| head as u32 == SYNDROME_RECORD);
        let syndrome =
            records.find(is_syndrome).and_then(|at| self.memory.word(at.wrapping_add(8)));
        let access =
            syndrome.and_then(|syndrome| match (syndrome >> 26 & 0x3f, syndrome >> 6 & 1) {
                (0x20, _) => Some(Access::Execute),
                (0x24, 1) => Some(Access::Write),
                (0x24, _) => Some(Access::Read),
                _ => None,
            });
        // qemu gives the address alone.
        let is_memory = access.is_some() || (address != 0 && raised.is_some_and(is_memory_fault));
        is_memory.then(|| memory_fault(raised, address, access))
    }
}

fn memory_fault(raised: Option<u32>, address: u64, access: Option<Access>) -> Cause {
    let signal = raised.filter(|signal| is_memory_fault(*signal)).unwrap_or(SIGSEGV);
    Cause { signal, address: Some(address), access, ..Cause::default() }
}
