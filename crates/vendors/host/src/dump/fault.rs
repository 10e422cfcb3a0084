//! A core's crash as an event.

use wavetrap_debuginfo::process::is_main;
use wavetrap_debuginfo::unwind::{End, Memory, StackFrame};
use wavetrap_model::{
    Access, Event, Fault, Kind, Signal, Target, Thread, Witness, base_name, note,
};

use super::Core;
use super::cause::{Cause, SI_KERNEL, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV};
use super::memory::{PF_R, PF_W};
use crate::VENDOR;
use crate::runtime::is_runtime_frame;

const SEGV_ACCERR: i32 = 2;
const BUS_ADRALN: i32 = 1;
const BUS_MCEERR_AR: i32 = 4;
const BUS_MCEERR_AO: i32 = 5;
const LONGEST_MESSAGE: usize = 4096;
const OVERFLOWED: &str = "core.stack-overflow";

/// Signal, `si_code`, its name, and what it says beyond the signal.
const CODES: [(u32, i32, &str, &str); 22] = [
    (SIGSEGV, 1, "SEGV_MAPERR", ""),
    (SIGSEGV, 2, "SEGV_ACCERR", "The address is mapped, but not for this kind of access."),
    (SIGSEGV, 4, "SEGV_PKUERR", "A protection key forbade the access."),
    (SIGSEGV, 8, "SEGV_MTEAERR", "A memory tag did not match, some time before this instruction."),
    (SIGSEGV, 9, "SEGV_MTESERR", "A memory tag did not match."),
    (SIGSEGV, SI_KERNEL, "SI_KERNEL", NO_ADDRESS),
    (SIGBUS, SI_KERNEL, "SI_KERNEL", NO_ADDRESS),
    (SIGBUS, 1, "BUS_ADRALN", ""),
    (SIGBUS, 2, "BUS_ADRERR", NO_BACKING),
    (SIGBUS, 3, "BUS_OBJERR", ""),
    (SIGBUS, 4, "BUS_MCEERR_AR", "The node's memory has an uncorrectable error."),
    (SIGBUS, 5, "BUS_MCEERR_AO", "The node's memory has an uncorrectable error."),
    (SIGFPE, 1, "FPE_INTDIV", "An integer division by zero, or one that overflowed."),
    (SIGFPE, 2, "FPE_INTOVF", "An integer overflow."),
    (SIGFPE, 3, "FPE_FLTDIV", "A floating-point division by zero."),
    (SIGFPE, 4, "FPE_FLTOVF", "A floating-point overflow."),
    (SIGFPE, 5, "FPE_FLTUND", "A floating-point underflow."),
    (SIGFPE, 6, "FPE_FLTRES", "An inexact floating-point result."),
    (SIGFPE, 7, "FPE_FLTINV", "An invalid floating-point operation, such as one that makes a NaN."),
    (SIGILL, 1, "ILL_ILLOPC", ""),
    (SIGILL, 2, "ILL_ILLOPN", ""),
    (SIGILL, 5, "ILL_PRVOPC", ""),
];
const NO_ADDRESS: &str = "The processor gave no address, as for a pointer with stray high bits or \
                          a misaligned vector access.";
const NO_BACKING: &str = "The address is in a mapped file, past its end or on a full file system.";

impl Core {
    pub(super) fn fault(&self) -> Option<Fault> {
        let (unit, cause) = self.cause()?;
        let stack = &self.stack(unit).frames;
        let stack = stack.get(cause.depth..).unwrap_or_default();
        let is_sent = cause.sender.is_some() || cause.was_passed_on || cause.signal == SIGQUIT;
        let mut event = match is_sent {
            true => Event::new(Kind::Killed, Witness::Killed),
            false => Event::new(Signal(cause.signal).kind(), Witness::Fault),
        };
        event.vendor = Some(VENDOR);
        event.signal = Some(Signal(cause.signal));
        event.pc = stack.first().map(|frame| frame.pc);
        (event.address, event.access) = (cause.address, cause.access);
        event.frames = self.woven(unit, stack).frames.into();
        event.add_unit(self.coordinates(Thread::of_unit(unit)));
        if let Some(command) = &self.notes.command {
            event.details.set("command", command.as_str());
        }
        if cause.signal == SIGABRT && !is_sent {
            event.message = self.abort_message();
            describe_exception(&mut event);
        }
        describe_code(&mut event, &cause);
        self.describe_delivery(&mut event, &cause);
        if let (SIGSEGV, false, Some(top)) = (cause.signal, is_sent, stack.first()) {
            self.describe_access(&mut event, &cause, top);
        }
        self.describe_stack(&mut event, unit, stack);
        self.advise_on_lines(&mut event);
        Some(Fault { event, units: vec![(unit, None)] })
    }

    /// glibc keeps the text of a failed assertion or heap check, after a 32-bit size.
    fn abort_message(&self) -> Option<String> {
        let record = self.library_variables("__abort_msg").find(|record| *record != 0)?;
        let text = self.memory.c_string(record.checked_add(4)?, LONGEST_MESSAGE)?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn describe_delivery(&self, event: &mut Event, cause: &Cause) {
        let signal = Signal(cause.signal);
        match cause.sender {
            Some(0) => event.note(note!(
                "core.outside-namespace",
                "{signal} came from outside its pid namespace.",
                signal = own(signal)
            )),
            Some(sender) => {
                event.details.set("sender_pid", sender);
                event.note(note!(
                    "core.sender",
                    "Process {sender} sent it {signal}.",
                    sender = own(sender),
                    signal = own(signal)
                ));
            }
            None if cause.was_passed_on => {
                event.infer("kind");
                event.note(note!(
                    "core.passed-on",
                    "A handler passed on a {signal} that this thread had not raised.",
                    signal = own(signal)
                ));
            }
            None => {}
        }
        if cause.is_assumed {
            event.infer("frames");
        }
        match self.last_signal().map(|last| Signal(last.signal)) {
            _ if !cause.was_handled => {}
            Some(last) if last == signal => {}
            Some(last) => event.note(note!(
                "core.handled",
                "A handler caught the {signal}; {last} then ended the process.",
                signal = own(signal),
                last = own(last)
            )),
            None => event.note(note!(
                "core.in-handler",
                "Its handler for {signal} was still running when the core was taken.",
                signal = own(signal)
            )),
        }
    }

    fn describe_access(&self, event: &mut Event, cause: &Cause, top: &StackFrame) {
        let is_wild = cause.code != Some(SI_KERNEL) && !self.space.is_code(top.pc, &self.memory);
        if cause.address == Some(top.pc) || (cause.address.is_none() && is_wild) {
            (event.address, event.access) = (None, Some(Access::Execute));
            event.headline = match top.pc {
                0 => Some(note!("core.null-jump", "{who} jumped through a null pointer")),
                pc => Some(note!(
                    "core.wild-jump",
                    "{who} jumped to {pc}, where there is no code",
                    pc = hex(pc)
                )),
            };
        } else if self.is_stack_overflow(cause, top) {
            event.headline = Some(note!(OVERFLOWED, "{who} overflowed its stack"));
        } else if cause.code == Some(SEGV_ACCERR)
            && event.access.is_none()
            && cause.address.is_some_and(|address| self.is_readable(address))
        {
            event.access = Some(Access::Write);
            event.infer("access");
        }
    }

    fn is_readable(&self, address: u64) -> bool {
        match self.memory.segment_at(address) {
            Some(segment) => segment.flags & PF_R != 0,
            // gdb leaves a binary's constants out altogether.
            None => self.space.over(&self.memory).read(address, &mut [0]).is_ok(),
        }
    }

    fn is_stack_overflow(&self, cause: &Cause, top: &StackFrame) -> bool {
        /// Calls, the red zone and stack probes reach below the stack pointer.
        const REACH: u64 = 4096;
        let Some(sp) = top.registers.sp() else { return false };
        let Some(address) = cause.address else { return false };
        let own_frame =
            sp.saturating_sub(REACH)..top.cfa.unwrap_or(0).max(sp.saturating_add(REACH));
        let is_at_edge = address < sp || !self.memory.allows(sp, PF_W);
        own_frame.contains(&address) && is_at_edge
    }

    fn describe_stack(&self, event: &mut Event, unit: usize, stack: &[StackFrame]) {
        let omitted: u64 = stack.iter().map(|frame| frame.omitted).sum();
        if omitted > 0 {
            let depth = omitted + stack.len() as u64;
            event.details.set("stack_depth", depth);
            event.note(note!(
                "core.deep-stack",
                "The stack is {depth} calls deep; its middle is left out.",
                depth = own(depth)
            ));
        } else if event.headline.as_ref().is_some_and(|it| it.is(OVERFLOWED)) {
            event.next_steps.push(
                "raise the stack limit (`ulimit -s`, or OMP_STACKSIZE for OpenMP threads), or move \
                 large local arrays to the heap".into(),
            );
        }
        let reaches_main = event.frames.last().is_some_and(is_main);
        let reason = match self.stack(unit).end {
            _ if reaches_main => None,
            End::Outermost => None,
            End::NoTables => Some("its last frame has no unwind table and no frame pointer"),
            End::Unreadable => Some("the core lacks the memory that holds the rest"),
            End::Corrupt => Some("the rest of it is overwritten"),
        };
        if let Some(reason) = reason {
            event.note(note!(
                "core.incomplete-stack",
                "The stack is incomplete: {reason}.",
                reason = own(reason)
            ));
        }
    }

    fn advise_on_lines(&self, event: &mut Event) {
        let own =
            event.frames.iter().find(|frame| frame.module.is_some() && !is_runtime_frame(frame));
        let located = own.and_then(|frame| self.space.locate(frame.pc?));
        if let Some((binary, _)) = located.filter(|(binary, _)| !binary.object().has_lines()) {
            let path = binary.path.to_string_lossy();
            event.next_steps.push(note!("core.no-lines", "for source lines, build {file} with -g (optimisation can stay on), or give its debug file as an input", file = path(base_name(&path))));
        }
    }
}

fn describe_exception(event: &mut Event) {
    let has = |name| event.frames.iter().any(|frame| frame.function.as_deref() == Some(name));
    if has("std::terminate") && (has("__cxa_throw") || has("__cxa_rethrow")) {
        event.note("It threw a C++ exception that nothing caught.");
    }
}

fn describe_code(event: &mut Event, cause: &Cause) {
    let Some(code) = cause.code else { return };
    if let Some((.., name, meaning)) =
        CODES.iter().find(|row| (row.0, row.1) == (cause.signal, code))
    {
        event.detail = Some((*name).to_owned());
        if !meaning.is_empty() {
            event.note(*meaning);
        }
    }
    match (cause.signal, code) {
        (SIGBUS, BUS_ADRALN) => event.kind = Kind::MisalignedAddress,
        (SIGBUS, BUS_MCEERR_AR | BUS_MCEERR_AO) => {
            (event.kind, event.hardware) = (Kind::EccUncorrectable, true);
        }
        _ => {}
    }
}
