//! Which thread holds the lock that another waits for, in a process that was not prepared.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wavetrap_debuginfo::python::{HOLDS_GIL, WAITS_FOR_GIL};
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_model::{Frame, Lock, NamedThread};

use super::sleep::{Effort, Sleep};
use super::{Process, ThreadStack};
use crate::procfs;

/// Where `__owner` is in a `pthread_mutex_t`, whose layout is a part of the C library's ABI.
const OWNER: u64 = 8;
/// How deep in a stack the function is that tells what a futex is for.
const INNERMOST: usize = 6;
/// A lock whose holder is unknown must stay so for this long.
const PATIENCE: Duration = Duration::from_millis(50);
const LARGEST_SOURCE: u64 = 4 << 20;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Contention {
    pub waiter: NamedThread,
    pub holder: NamedThread,
    pub lock: Lock,
}

fn calls_any(frames: &[Frame], names: &[&str]) -> bool {
    let mut functions = frames.iter().filter_map(|frame| frame.function.as_deref());
    functions.any(|function| names.iter().any(|name| function.contains(name)))
}

impl Process {
    pub(super) fn contentions(&self, stacks: &[ThreadStack]) -> Vec<Contention> {
        let named = |id: u32| {
            let name = |id| procfs::text(format!("{}/comm", procfs::thread_folder(self.pid, id)));
            let own = name(id).filter(|own| id != self.pid && Some(own) != name(self.pid).as_ref());
            NamedThread { id, name: own.map(|name| name.trim_end().to_owned()) }
        };
        let look = |stack: &ThreadStack| {
            let (holder, lock) = (self.native_wait(stack, stacks))
                .or_else(|| gil_wait(stack, stacks))
                .or_else(|| self.python_wait(stack, stacks))?;
            let folder = procfs::thread_folder(self.pid, stack.id);
            let sleeps = (lock != Lock::Interpreter).then(|| Effort::of(&folder).sleeps);
            Some((holder, lock, sleeps))
        };
        let waits: Vec<_> = stacks.iter().filter_map(|it| Some((it, look(it)?))).collect();
        let is_unknown = |holder: u32| stacks.iter().all(|it| it.id != holder);
        let mut living = Vec::new();
        if waits.iter().any(|(_, (holder, ..))| is_unknown(*holder)) {
            std::thread::sleep(PATIENCE);
            let threads = procfs::numbered(format!("/proc/{}/task", self.pid));
            living.extend(threads.into_iter().filter_map(|id| self.own_id(id)));
        }
        // Threads are read in turn. Only waits that outlast all the reading were there at one time.
        let lasting = waits.into_iter().filter(|(stack, wait)| {
            !(is_unknown(wait.0) && living.contains(&wait.0)) && look(stack).as_ref() == Some(wait)
        });
        let contention = |(stack, (holder, lock, _)): (&ThreadStack, (u32, Lock, _))| Contention {
            waiter: named(stack.id),
            holder: named(holder),
            lock,
        };
        lasting.map(contention).collect()
    }

    /// In a container, the ids that a process knows are not those that we see.
    fn own_id(&self, id: u32) -> Option<u32> {
        procfs::status_row(&procfs::thread_folder(self.pid, id), "NSpid").pop()
    }

    fn native_wait(&self, stack: &ThreadStack, all: &[ThreadStack]) -> Option<(u32, Lock)> {
        let inner = &stack.frames[..stack.frames.len().min(INNERMOST)];
        let is_mutex = calls_any(inner, &["pthread_mutex_lock", "mtx_lock"]);
        (is_mutex || calls_any(inner, &["pthread_join", "pthread_clockjoin"])).then_some(())?;
        let folder = procfs::thread_folder(self.pid, stack.id);
        let asleep = Sleep::of(&folder)?;
        let (address, value) = asleep.endless_futex()?;
        let outside = |inside: u32| match self.own_id(self.pid) == Some(self.pid) {
            true => all.iter().map(|it| it.id).find(|id| *id == inside),
            false => all.iter().map(|it| it.id).find(|id| self.own_id(*id) == Some(inside)),
        };
        if !is_mutex {
            // Before glibc 2.43, it waits for the word that holds the other's id to be cleared.
            return Some((outside(value as u32).filter(|_| value > 2)?, Lock::Join));
        }
        let owner = Some(self.memory.word(address + OWNER)? as u32).filter(|id| *id != 0)?;
        // A thread that has had the lock since then was not waiting for long.
        Sleep::of(&folder).filter(|now| *now == asleep)?;
        // Another process may hold a shared one.
        let holder = outside(owner).or(asleep.is_private_futex().then_some(owner))?;
        Some((holder, Lock::Mutex(self.variable_at(address))))
    }

    fn variable_at(&self, address: u64) -> Option<String> {
        let below = self.space.modules().iter().filter(|module| module.range.start <= address);
        let module = below.max_by_key(|module| module.range.start)?;
        let linked = address.wrapping_sub(module.bias());
        let mut symbols = self.space.binary(module)?.object().symbols();
        let symbol =
            symbols.find(|it| !it.is_function() && linked.wrapping_sub(it.address) < it.size)?;
        let name = wavetrap_debuginfo::frame_of_symbol(symbol.name).function?;
        Some(match linked - symbol.address {
            0 => name,
            offset => format!("{name}+{offset}"),
        })
    }

    /// Python's locks have no owner. But a thread holds those that the `with` blocks around it name.
    fn python_wait(&self, stack: &ThreadStack, all: &[ThreadStack]) -> Option<(u32, Lock)> {
        let is_python = |frame: &&Frame| frame.file.as_ref().is_some_and(|it| it.ends_with(".py"));
        let frame = stack.frames.iter().find(is_python)?;
        // A stripped interpreter has no name for the function that waits.
        Sleep::of(&procfs::thread_folder(self.pid, stack.id))?.endless_futex()?;
        let source = self.source(frame.file.as_deref()?)?;
        let wanted = acquired(source.lines().nth(frame.line?.checked_sub(1)? as usize)?)?;
        let holds = |other: &&ThreadStack| {
            let mut frames = other.frames.iter().filter(|it| it.file == frame.file);
            frames.any(|it| it.line.is_some_and(|line| held_at(&source, line).contains(&wanted)))
        };
        // If two threads seem to hold it, the name stands for more than one lock.
        let [holder] = all.iter().filter(holds).collect::<Vec<_>>()[..] else { return None };
        // In a recursion, any name but a global's may stand for another object's lock.
        let is_global = source.lines().any(|line| line.starts_with(&format!("{wanted} = ")));
        let is_sure = holder.id != stack.id || is_global;
        is_sure.then(|| (holder.id, Lock::Python(wanted.to_owned())))
    }

    fn source(&self, file: &str) -> Option<String> {
        let start = if file.starts_with('/') { "root" } else { "cwd" };
        let path = format!("{}/{start}/{file}", self.folder);
        std::fs::metadata(&path).ok().filter(|it| it.is_file() && it.len() < LARGEST_SOURCE)?;
        procfs::text(path)
    }
}

fn gil_wait(stack: &ThreadStack, all: &[ThreadStack]) -> Option<(u32, Lock)> {
    let has =
        |stack: &ThreadStack, words| stack.state.as_ref().is_some_and(|it| it.ends_with(words));
    has(stack, WAITS_FOR_GIL).then_some(())?;
    Some((all.iter().find(|it| has(it, HOLDS_GIL))?.id, Lock::Interpreter))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "_.".contains(it))
}

fn code_of(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The names in `with a, b:`.
fn entered(line: &str) -> Vec<&str> {
    let list = code_of(line).strip_prefix("with ").and_then(|rest| rest.split(':').next());
    list.unwrap_or_default().split(',').map(str::trim).filter(|it| is_name(it)).collect()
}

/// The one lock that a line takes, without a timeout.
fn acquired(line: &str) -> Option<&str> {
    match entered(line)[..] {
        [only] if !line.contains(',') => Some(only),
        _ => code_of(line).strip_suffix(".acquire()").filter(|it| is_name(it)),
    }
}

/// What the blocks around a line have entered, within its function.
fn held_at(source: &str, line: u32) -> Vec<&str> {
    let lines: Vec<&str> = source.lines().take(line as usize).collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut held, mut depth) = (Vec::new(), lines.last().map_or(0, |line| indent(line)));
    for line in lines.iter().rev().filter(|line| !code_of(line).is_empty()) {
        if indent(line) < depth {
            if ["def ", "async def ", "class "].iter().any(|it| code_of(line).starts_with(it)) {
                break;
            }
            depth = indent(line);
            held.extend(entered(line));
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_what_the_blocks_around_it_entered() {
        let source = "with outer:\n  def f():\n    with a, self.b:  # both\n      with done:\n        pass\n\n      if x:\n        with c:\n";
        assert_eq!(held_at(source, 8), ["a", "self.b"]);
        assert_eq!(acquired("  with c:  # why"), Some("c"));
        assert_eq!(acquired("  self.lock.acquire()"), Some("self.lock"));
        assert_eq!([acquired("with a, b:"), acquired("a.acquire(timeout=3)")], [None, None]);
    }
}
