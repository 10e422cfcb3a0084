//! Copying one thread's registers and stack, in a way that its program cannot notice.
//!
//! A stop ends a system call early, so a thread that sleeps is read where it lies.

use std::thread;
use std::time::{Duration, Instant};

use wavetrap_debuginfo::python::{Calls, Interpreter, ThreadState};
use wavetrap_debuginfo::unwind::Registers;

use super::memory::LARGEST_COPY;
use super::sleep::{self, Effort, Sleep};
use super::trace::{self, NotStopped};
use super::{ARCHITECTURE, Process, refusal, resume};
use crate::procfs::{self, Stat};

/// A thread that has run this long without a sleep is in no blocking call.
const STEADY_NANOSECONDS: u64 = 200_000;
/// For a thread to be seen either asleep or running steadily.
const PATIENCE: Duration = Duration::from_millis(30);
const PACE: Duration = Duration::from_micros(200);
/// How the names of the libraries start in which a thread may spin as it waits.
const SPINNING: [&str; 14] = [
    "libmpi",
    "libnccl",
    "librccl",
    "libhccl",
    "libtorch",
    "libsma",
    "libcuda",
    "libhsa",
    "libamdhip",
    "libascendcl",
    "libveo",
    "libze_",
    "libgomp",
    "libomp",
];

/// What to do with a thread that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Running {
    Stop,
    /// Stop it only if it may be spinning in a wait. Otherwise it is given no stack.
    StopIfMayWait,
}

pub struct ThreadCopy {
    pub id: u32,
    pub state: Option<String>,
    pub registers: Registers,
    pub stack_start: u64,
    pub stack: Vec<u8>,
    pub calls: Option<Calls>,
    /// It sleeps in a call that a stop would not disturb, so all its registers can be had.
    pub may_be_woken: bool,
}

pub struct Copier<'a> {
    process: &'a Process,
    python: Option<(&'a Interpreter, Vec<ThreadState>)>,
    stops_running: bool,
    buffer: Vec<u8>,
    pub refusal: Option<String>,
}

impl<'a> Copier<'a> {
    pub fn new(process: &'a Process, python: Option<&'a Interpreter>, running: Running) -> Self {
        let may_spin = |name: &str| SPINNING.iter().any(|start| name.starts_with(start));
        Self {
            process,
            python: python.map(|it| (it, it.threads(ARCHITECTURE, &process.memory))),
            stops_running: running == Running::Stop || process.libraries().any(may_spin),
            // Not zeros, so that its pages are there before anything is stopped.
            buffer: vec![1; LARGEST_COPY],
            refusal: None,
        }
    }

    /// `None` if the thread is gone, or may not be read.
    pub fn copy(&mut self, id: u32) -> Option<ThreadCopy> {
        let folder = procfs::thread_folder(self.process.pid, id);
        let (start, mut since) = (Instant::now(), None::<Effort>);
        loop {
            let stat = Stat::read(&folder).filter(|stat| !stat.is_dead())?;
            let is_late = start.elapsed() > PATIENCE;
            if let Some(asleep) = Sleep::of(&folder) {
                if asleep.is_of_kernel() {
                    return None;
                }
                let ran = sleep::time_run(&folder);
                let copy = self.peek(id, &folder, stat.state, &asleep);
                let is_there = Sleep::of(&folder).is_some_and(|now| now == asleep);
                if is_there && (is_late || sleep::time_run(&folder) == ran) {
                    return Some(copy);
                }
                if asleep.resumes_exactly() && self.refusal.is_none() {
                    break;
                }
            } else if stat.state == 'R' {
                let now = Effort::of(&folder);
                let first =
                    *since.insert(since.filter(|it| it.sleeps == now.sleeps).unwrap_or(now));
                if now.nanoseconds >= first.nanoseconds + STEADY_NANOSECONDS {
                    break;
                }
            } else if is_late && procfs::text(format!("{folder}/syscall")).is_none() {
                self.refusal.get_or_insert_with(|| refusal::explain(&folder));
                return None;
            }
            if is_late && (stat.state == 'R' || start.elapsed() > 10 * PATIENCE) {
                break;
            }
            thread::sleep(PACE);
        }
        if self.stops_running || Sleep::of(&folder).is_some_and(|it| it.resumes_exactly()) {
            self.stop(id, &folder)
        } else {
            Some(without_stack(id, None))
        }
    }

    /// A copy with all registers, if the thread still sleeps in a call that allows it.
    pub fn wake(&mut self, id: u32) -> Option<ThreadCopy> {
        let folder = procfs::thread_folder(self.process.pid, id);
        let is_stopped = Stat::read(&folder)?.state == 'T';
        Sleep::of(&folder).filter(|it| is_stopped || it.resumes_exactly())?;
        self.stop(id, &folder).filter(|copy| copy.registers.pc().is_some())
    }

    /// The kernel frees what a tracer holds when the tracer ends, and there is no other way to let
    /// go of a thread that has not stopped. So each stop has a thread of its own.
    fn stop(&mut self, id: u32, folder: &str) -> Option<ThreadCopy> {
        thread::scope(|scope| {
            let tracer = thread::Builder::new().spawn_scoped(scope, || self.trace(id, folder));
            tracer.ok()?.join().ok()?
        })
    }

    fn trace(&mut self, id: u32, folder: &str) -> Option<ThreadCopy> {
        let state = Stat::read(folder)?.state;
        let mut outcome = trace::stop(id, folder);
        // Another sampler may hold the thread for an instant, as we do.
        for _ in 0..if self.refusal.is_some() { 0 } else { 5 } {
            if matches!(outcome, Err(NotStopped::Refused)) {
                thread::sleep(Duration::from_millis(10));
                if let Some(asleep) = Sleep::of(folder).filter(|it| !it.resumes_exactly()) {
                    return Some(self.peek(id, folder, state, &asleep));
                }
                outcome = trace::stop(id, folder);
            }
        }
        match outcome {
            Ok(mut stopped) => {
                let (registers, thread_pointer) = stopped.registers()?;
                let memory = &self.process.memory;
                let copy = self.take(id, registers, (thread_pointer, id), move || {
                    // If it was stopped already, it was not we who interrupted its system call.
                    if state != 'T' {
                        resume::mend(&mut stopped, folder, memory);
                    }
                });
                Some(ThreadCopy { state: described(state, folder), ..copy })
            }
            Err(NotStopped::Gone) => None,
            Err(NotStopped::Refused) => {
                self.refusal.get_or_insert_with(|| refusal::explain(folder));
                Some(self.peek(id, folder, state, &Sleep::of(folder)?))
            }
            Err(NotStopped::Late) => {
                let stat = Stat::read(folder).filter(|stat| !stat.is_dead())?;
                Some(match Sleep::of(folder) {
                    Some(asleep) => self.peek(id, folder, stat.state, &asleep),
                    None => without_stack(id, Some("running in the kernel, and would not stop")),
                })
            }
        }
    }

    /// Only a few registers are published, so the stack may end early.
    fn peek(&mut self, id: u32, folder: &str, state: char, asleep: &Sleep) -> ThreadCopy {
        let known_as = match self.python.as_ref().map(|_| sleep::thread_descriptor(id)) {
            Some(None) => (None, procfs::status_row(folder, "NSpid").pop().unwrap_or(id)),
            descriptor => (descriptor.flatten(), id),
        };
        let copy = self.take(id, asleep.registers(), known_as, || ());
        let may_be_woken = state == 'T' || (state == 'S' && asleep.resumes_exactly());
        ThreadCopy { state: described(state, folder), may_be_woken, ..copy }
    }

    /// Calls `resume` as soon as the thread's memory has been read.
    fn take(
        &mut self,
        id: u32,
        registers: Registers,
        known_as: (Option<u64>, u32),
        resume: impl FnOnce(),
    ) -> ThreadCopy {
        let memory = &self.process.memory;
        let copied = registers.sp().map_or(0..0, |sp| memory.copy_stack(sp, &mut self.buffer));
        let python = self.python.as_ref();
        let calls = python.and_then(|(python, states)| python.calls(states, known_as, memory));
        resume();
        let stack = self.buffer[..(copied.end - copied.start) as usize].to_vec();
        ThreadCopy { registers, stack_start: copied.start, stack, calls, ..without_stack(id, None) }
    }
}

fn without_stack(id: u32, state: Option<&str>) -> ThreadCopy {
    ThreadCopy {
        id,
        state: state.map(str::to_owned),
        registers: Registers::unknown(ARCHITECTURE),
        stack_start: 0,
        stack: Vec::new(),
        calls: None,
        may_be_woken: false,
    }
}

fn described(state: char, folder: &str) -> Option<String> {
    match state {
        'D' => Some(match procfs::text(format!("{folder}/wchan")) {
            Some(place) if place.len() > 1 => {
                // Without the compiler's suffix, as in `.isra.0`.
                let function = place.split('.').next().unwrap_or_default();
                format!("in uninterruptible sleep in {function}")
            }
            _ => "in uninterruptible sleep".to_owned(),
        }),
        't' => Some("stopped by a debugger".to_owned()),
        'T' => Some("stopped by a signal".to_owned()),
        _ => None,
    }
}
