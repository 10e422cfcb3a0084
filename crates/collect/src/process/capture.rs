//! Copying a process's threads, one at a time, and unwinding the copies.

use std::thread;
use std::time::{Duration, Instant};

use wavetrap_debuginfo::mpi::{LIBRARY, Mapped};
use wavetrap_debuginfo::process::SIGNAL_FRAME;
use wavetrap_debuginfo::python::{Interpreter, Woven, weave};
use wavetrap_debuginfo::unwind::{End, Found, Stack, unwind};
use wavetrap_model::Frame;

use super::callers::{Callers, CallersState};
use super::copy::{Copier, Running, ThreadCopy};
use super::memory::WithStack;
use super::trace::Ignoring;
use super::{EXITED, Process, refusal};
use crate::blocking::Waits;
use crate::procfs::{self, Stat};

/// A woken thread must wait for a core, which thousands on a busy one would take minutes to get.
const MOST_WOKEN: usize = 64;

/// A process's threads, as they were an instant ago.
pub struct Capture {
    process: Process,
    python: Option<Interpreter>,
    threads: Vec<ThreadCopy>,
    problems: Vec<String>,
    /// How many of MPI's calls it had begun by then.
    mpi_calls: Option<u64>,
}

#[derive(Default)]
pub struct Unwound {
    pub stacks: Vec<ThreadStack>,
    /// What was wrong with the process or its binaries.
    pub problems: Vec<String>,
    /// Those of the main thread, if it waits in MPI or for a device.
    pub(crate) callers: Option<CallersState>,
    pub(crate) mpi_calls: Option<u64>,
    pub(crate) counter: Option<u64>,
    pub(crate) waits: Waits,
}

impl Unwound {
    pub fn failed(why: String) -> Self {
        Self { problems: vec![why], ..Self::default() }
    }
}

pub struct ThreadStack {
    pub id: u32,
    pub state: Option<String>,
    pub frames: Vec<Frame>,
}

impl Process {
    /// The error is the rest of a sentence about the process.
    pub fn capture(self, running: Running) -> Result<Capture, String> {
        let mut problems = Vec::new();
        let python = Interpreter::find(&self.space, self.executable(), &self.memory);
        let python = python.and_then(|found| found.map_err(|why| problems.push(why)).ok());
        let mut copier = Copier::new(&self, python.as_ref(), running);
        let ids = procfs::numbered(format!("/proc/{}/task", self.pid));
        let threads: Vec<_> = ids.into_iter().filter_map(|id| copier.copy(id)).collect();
        let debugger = || self.has_debugger().then(|| refusal::explain(&self.folder));
        let refusal = copier.refusal.or_else(debugger);
        if threads.is_empty() {
            return Err(refusal.unwrap_or_else(|| EXITED.to_owned()));
        }
        problems.extend(refusal);
        let mpi_calls = self.mapped().call_count();
        Ok(Capture { process: self, python, threads, problems, mpi_calls })
    }

    fn mapped(&self) -> Mapped<'_> {
        Mapped { space: &self.space, memory: &self.memory }
    }

    /// Whether it is traced for longer than a sampler would.
    fn has_debugger(&self) -> bool {
        let is_traced = || procfs::status_row(&self.folder, "TracerPid").iter().any(|it| *it != 0);
        (0..5).all(|_| is_traced().then(|| thread::sleep(Duration::from_millis(10))).is_some())
    }
}

impl Capture {
    /// `wants_waits` also reads what it is blocked on.
    pub fn unwind(self, wants_waits: bool) -> Unwound {
        let Self { process, python, threads, mut problems, mpi_calls } = self;
        let space = &process.space;
        let walk =
            |copy: &ThreadCopy| unwind(space, &with_stack(copy, &process), copy.registers.clone());
        let (mut waker, mut woken, mut callers) = (None, 0, None);
        let unwound = |mut copy: ThreadCopy| {
            let mut stack = walk(&copy);
            if copy.may_be_woken && !is_exact(&stack) && woken < MOST_WOKEN {
                woken += 1;
                let _ignoring = Ignoring::suspension();
                let new = || Copier::new(&process, python.as_ref(), Running::Stop);
                if let Some(whole) = waker.get_or_insert_with(new).wake(copy.id) {
                    (stack, copy) = (walk(&whole), whole);
                }
            }
            if copy.id == process.pid {
                let named = space.frames_with_depth(&stack.frames);
                callers = Callers::of(&stack.frames, &named, &copy, &process);
            }
            let python = python.as_ref().zip(copy.calls.as_ref());
            let Woven { frames, gil, .. } =
                weave(space, &stack.frames, python, &with_stack(&copy, &process));
            let state = match (copy.state, gil) {
                (Some(state), Some(gil)) => Some(format!("{state}, {gil}")),
                (state, gil) => state.or(gil.map(str::to_owned)),
            };
            ThreadStack { id: copy.id, state, frames: without_ours(frames) }
        };
        let stacks: Vec<ThreadStack> = threads.into_iter().map(unwound).collect();
        // Names are read from the process itself, so they are lost with it.
        if python.is_some() && Stat::read(&process.folder).is_none_or(|stat| stat.is_dead()) {
            return Unwound::failed(EXITED.to_owned());
        }
        problems.extend(space.problems());
        let others = stacks.iter().filter(|it| it.id != process.pid).flat_map(|it| &it.frames);
        let callers = callers.map(|callers| callers.state(others));
        let mapped = process.mapped();
        let mut waits = Waits::default();
        if wants_waits {
            waits.mpi =
                mapped.state().zip(mpi_calls).map(|(state, calls)| (state, calls, Instant::now()));
            waits.locks = process.contentions(&stacks);
        }
        Unwound { stacks, problems, callers, mpi_calls, counter: mapped.counter(), waits }
    }
}

fn with_stack<'a>(copy: &'a ThreadCopy, process: &'a Process) -> WithStack<'a> {
    WithStack { start: copy.stack_start, stack: &copy.stack, memory: &process.memory }
}

/// The preloaded library's frames are no part of the program, nor is a signal that it handles.
fn without_ours(mut frames: Vec<Frame>) -> Vec<Frame> {
    let is_ours = |frame: &Frame| frame.module.as_deref().is_some_and(|it| it.contains(LIBRARY));
    let is_call = |frame: &Frame| frame.function.as_deref().is_some_and(|it| it.contains("MPI_"));
    let own = frames.iter().take_while(|frame| is_ours(frame) && !is_call(frame)).count();
    if own > 0 && frames.get(own).is_some_and(|it| it.function.as_deref() == Some(SIGNAL_FRAME)) {
        frames.drain(..=own);
    }
    // A wrapper's first call goes through a helper that is named after it.
    let names = frames.iter_mut().filter(|it| is_ours(it)).filter_map(|it| it.function.as_mut());
    names.for_each(|name| *name = name.replace("bind_MPI", "MPI").replace("bind_PMPI", "PMPI"));
    frames.dedup_by(|outer, inner| {
        is_ours(outer) && is_ours(inner) && is_call(outer) && is_call(inner)
    });
    for at in (1..frames.len()).rev() {
        if is_ours(&frames[at]) && is_call(&frames[at]) && !is_ours(&frames[at - 1]) {
            // MPI's own function may have left no frame, by a tail call.
            match is_call(&frames[at - 1]) {
                true => drop(frames.remove(at)),
                false => frames[at].module = frames[at - 1].module.clone(),
            }
        }
    }
    frames
}

fn is_exact(stack: &Stack) -> bool {
    stack.end == End::Outermost && stack.frames.iter().all(|frame| frame.found != Found::Guessed)
}
