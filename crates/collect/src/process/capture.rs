//! Copying each thread's registers and stack, one thread at a time, and unwinding the copies.

use std::thread;
use std::time::Duration;

use wavetrap_debuginfo::python::{Calls, Interpreter, ThreadState, Woven, weave};
use wavetrap_debuginfo::unwind::{Architecture, Registers, unwind};
use wavetrap_model::Frame;

use super::callers::Callers;
use super::memory::{LARGEST_COPY, WithStack};
use super::trace::{self, NotStopped};
use super::{ARCHITECTURE, EXITED, Process, refusal};
use crate::procfs::{self, Stat};

/// A process's threads, as they were an instant ago.
pub struct Capture {
    process: Process,
    python: Option<Interpreter>,
    threads: Vec<ThreadCopy>,
    problems: Vec<String>,
}

struct ThreadCopy {
    id: u32,
    state: Option<String>,
    registers: Registers,
    stack_start: u64,
    stack: Vec<u8>,
    calls: Option<Calls>,
}

pub struct ThreadStack {
    pub id: u32,
    pub state: Option<String>,
    pub frames: Vec<Frame>,
}

struct Copier<'a> {
    process: &'a Process,
    python: Option<(&'a Interpreter, Vec<ThreadState>)>,
    buffer: Vec<u8>,
    threads: Vec<ThreadCopy>,
    refusal: Option<String>,
}

impl Process {
    /// The error is the rest of a sentence about the process.
    pub fn capture(self) -> Result<Capture, String> {
        let mut problems = Vec::new();
        let python = Interpreter::find(&self.space, self.executable(), &self.memory);
        let python = python.and_then(|found| found.map_err(|why| problems.push(why)).ok());
        let mut copier = Copier {
            process: &self,
            python: python.as_ref().map(|it| (it, it.threads(ARCHITECTURE, &self.memory))),
            // Not zeros, so that its pages are there before anything is stopped.
            buffer: vec![1; LARGEST_COPY],
            threads: Vec::new(),
            refusal: None,
        };
        let mut ids = procfs::numbered(format!("/proc/{}/task", self.pid)).into_iter();
        // The kernel frees what a tracer holds when the tracer ends, and there is no other way
        // to let go of a thread that has not stopped. So one tracer serves until that happens.
        while ids.len() > 0 {
            thread::scope(|scope| {
                let tracer = thread::Builder::new()
                    .spawn_scoped(scope, || ids.by_ref().all(|id| copier.copy(id)));
                tracer.map(drop).map_err(|error| format!("no thread could be started: {error}"))
            })?;
        }
        let Copier { threads, refusal, .. } = copier;
        if threads.is_empty() {
            return Err(refusal.unwrap_or_else(|| EXITED.to_owned()));
        }
        problems.extend(refusal);
        Ok(Capture { process: self, python, threads, problems })
    }
}

impl Copier<'_> {
    /// Returns whether the calling thread may go on tracing.
    fn copy(&mut self, id: u32) -> bool {
        let folder = procfs::thread_folder(self.process.pid, id);
        let Some(stat) = Stat::read(&folder).filter(|stat| !stat.is_dead()) else { return true };
        if stat.state == 'D' && self.peek(id, &folder) {
            return true;
        }
        match self.stop(id, &folder) {
            Ok(stopped) => {
                let Some((registers, thread_pointer)) = stopped.registers() else { return false };
                let state = (stat.state == 'T').then(|| "stopped by a signal".to_owned());
                self.take(id, state, registers, (thread_pointer, id), move || drop(stopped));
            }
            Err(NotStopped::Gone) => {}
            Err(NotStopped::Refused) => {
                self.refusal.get_or_insert_with(|| refusal::explain(&folder));
                self.peek(id, &folder);
            }
            Err(NotStopped::Late) => {
                let is_alive = || Stat::read(&folder).is_some_and(|stat| !stat.is_dead());
                if !self.peek(id, &folder) && is_alive() {
                    let state = Some("running in the kernel, and would not stop".to_owned());
                    self.take(id, state, Registers::unknown(ARCHITECTURE), (None, id), || ());
                }
                return false;
            }
        }
        true
    }

    /// Another sampler may hold the thread for an instant, as we do.
    fn stop(&self, id: u32, folder: &str) -> Result<trace::Stopped, NotStopped> {
        let tries = if self.refusal.is_some() { 0 } else { 5 };
        for _ in 0..tries {
            match trace::stop(id, folder) {
                Err(NotStopped::Refused) => thread::sleep(Duration::from_millis(10)),
                outcome => return outcome,
            }
        }
        trace::stop(id, folder)
    }

    /// Copies a thread that is blocked in the kernel, without stopping it. Only a few of its
    /// registers are published, so the stack may end early.
    fn peek(&mut self, id: u32, folder: &str) -> bool {
        let call = || procfs::text(format!("{folder}/syscall"));
        let Some(before) = call() else { return false };
        let Some(registers) = blocked_registers(&before) else { return false };
        let state = match Stat::read(folder).map(|stat| stat.state) {
            Some('D') => Some(match procfs::text(format!("{folder}/wchan")) {
                Some(place) if place.len() > 1 => {
                    // Without the compiler's suffix, as in `.isra.0`.
                    let function = place.split('.').next().unwrap_or_default();
                    format!("in uninterruptible sleep in {function}")
                }
                _ => "in uninterruptible sleep".to_owned(),
            }),
            Some('t') => Some("stopped by a debugger".to_owned()),
            _ => None,
        };
        let own_id = procfs::status_row(folder, "NSpid").last().copied().unwrap_or(id);
        self.take(id, state, registers, (None, own_id), || ());
        let has_moved = call() != Some(before);
        if has_moved {
            self.threads.pop();
        }
        !has_moved
    }

    /// Calls `resume` as soon as the thread's memory has been read.
    fn take(
        &mut self,
        id: u32,
        state: Option<String>,
        registers: Registers,
        known_as: (Option<u64>, u32),
        resume: impl FnOnce(),
    ) {
        let memory = &self.process.memory;
        let copied = registers.sp().map_or(0..0, |sp| memory.copy_stack(sp, &mut self.buffer));
        let python = self.python.as_ref();
        let calls = python.and_then(|(python, states)| python.calls(states, known_as, memory));
        resume();
        let stack = self.buffer[..(copied.end - copied.start) as usize].to_vec();
        let stack_start = copied.start;
        self.threads.push(ThreadCopy { id, state, registers, stack_start, stack, calls });
    }
}

/// From `/proc/PID/syscall`: the call's number and six arguments, or -1, then the SP and the PC.
fn blocked_registers(line: &str) -> Option<Registers> {
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let values: Vec<u64> = line.split_whitespace().skip(1).map_while(hex).collect();
    let [arguments @ .., sp, pc] = &values[..] else { return None };
    let mut registers = Registers::unknown(ARCHITECTURE);
    if ARCHITECTURE == Architecture::X86_64 {
        // `vfork` keeps its return address in the first.
        let numbers = ARCHITECTURE.system_call_arguments().into_iter();
        numbers.zip(arguments).for_each(|(number, value)| registers.set(number, Some(*value)));
    }
    registers.set(ARCHITECTURE.stack_pointer(), Some(*sp));
    registers.set(ARCHITECTURE.program_counter(), Some(*pc));
    (*pc != 0).then_some(registers)
}

impl Capture {
    /// Of the main thread, if it waits in MPI.
    pub(crate) fn callers(&self) -> Option<Callers> {
        let Process { pid, space, memory, .. } = &self.process;
        let copy = self.threads.iter().find(|copy| copy.id == *pid)?;
        let memory = WithStack { start: copy.stack_start, stack: &copy.stack, memory };
        let frames = unwind(space, &memory, copy.registers.clone()).frames;
        Callers::of(&frames, &space.frames_with_depth(&frames), copy.stack_start, &copy.stack)
    }

    /// Each thread's stack, and what was wrong with the process or its binaries.
    pub fn unwind(self) -> (Vec<ThreadStack>, Vec<String>) {
        let Self { process, python, threads, mut problems } = self;
        let space = &process.space;
        let unwound = |copy: ThreadCopy| {
            let memory =
                WithStack { start: copy.stack_start, stack: &copy.stack, memory: &process.memory };
            let stack = unwind(space, &memory, copy.registers);
            let python = python.as_ref().zip(copy.calls.as_ref());
            let Woven { frames, gil } = weave(space, &stack.frames, python, &memory);
            let state = match (copy.state, gil) {
                (Some(state), Some(gil)) => Some(format!("{state}, {gil}")),
                (state, gil) => state.or(gil.map(str::to_owned)),
            };
            ThreadStack { id: copy.id, state, frames }
        };
        let stacks = threads.into_iter().map(unwound).collect();
        // Names are read from the process itself, so they are lost with it.
        if python.is_some() && Stat::read(&process.folder).is_none_or(|stat| stat.is_dead()) {
            return (Vec::new(), vec![EXITED.to_owned()]);
        }
        problems.extend(space.problems());
        (stacks, problems)
    }
}
