//! Copying a process's threads, one at a time, and unwinding the copies.

use std::thread;
use std::time::Duration;

use wavetrap_debuginfo::python::{Interpreter, Woven, weave};
use wavetrap_debuginfo::unwind::{End, Found, Stack, unwind};
use wavetrap_model::Frame;

use super::callers::Callers;
use super::copy::{Copier, Running, ThreadCopy};
use super::memory::WithStack;
use super::trace::Ignoring;
use super::{EXITED, Process, refusal};
use crate::procfs::{self, Stat};

/// A woken thread must wait for a core, which thousands on a busy one would take minutes to get.
const MOST_WOKEN: usize = 64;

/// A process's threads, as they were an instant ago.
pub struct Capture {
    process: Process,
    python: Option<Interpreter>,
    threads: Vec<ThreadCopy>,
    problems: Vec<String>,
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
        Ok(Capture { process: self, python, threads, problems })
    }

    /// Whether it is traced for longer than a sampler would.
    fn has_debugger(&self) -> bool {
        let is_traced = || procfs::status_row(&self.folder, "TracerPid").iter().any(|it| *it != 0);
        (0..5).all(|_| is_traced().then(|| thread::sleep(Duration::from_millis(10))).is_some())
    }
}

impl Capture {
    /// Each thread's stack, and what was wrong with the process or its binaries.
    pub fn unwind(self) -> (Vec<ThreadStack>, Vec<String>) {
        let (stacks, problems, _) = self.unwind_with_callers(false);
        (stacks, problems)
    }

    /// The callers are those of the main thread, if it waits in MPI.
    pub(crate) fn unwind_with_callers(
        self,
        wants_callers: bool,
    ) -> (Vec<ThreadStack>, Vec<String>, Option<Callers>) {
        let Self { process, python, threads, mut problems } = self;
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
            if wants_callers && copy.id == process.pid {
                let named = space.frames_with_depth(&stack.frames);
                callers = Callers::of(&stack.frames, &named, copy.stack_start, &copy.stack);
            }
            let python = python.as_ref().zip(copy.calls.as_ref());
            let Woven { frames, gil } =
                weave(space, &stack.frames, python, &with_stack(&copy, &process));
            let state = match (copy.state, gil) {
                (Some(state), Some(gil)) => Some(format!("{state}, {gil}")),
                (state, gil) => state.or(gil.map(str::to_owned)),
            };
            ThreadStack { id: copy.id, state, frames }
        };
        let stacks = threads.into_iter().map(unwound).collect();
        // Names are read from the process itself, so they are lost with it.
        if python.is_some() && Stat::read(&process.folder).is_none_or(|stat| stat.is_dead()) {
            return (Vec::new(), vec![EXITED.to_owned()], None);
        }
        problems.extend(space.problems());
        (stacks, problems, callers)
    }
}

fn with_stack<'a>(copy: &'a ThreadCopy, process: &'a Process) -> WithStack<'a> {
    WithStack { start: copy.stack_start, stack: &copy.stack, memory: &process.memory }
}

fn is_exact(stack: &Stack) -> bool {
    stack.end == End::Outermost && stack.frames.iter().all(|frame| frame.found != Found::Guessed)
}
