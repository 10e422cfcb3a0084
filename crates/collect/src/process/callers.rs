//! Telling one blocking call of MPI's from the next at the same line. While a thread stays in a
//! call, its callers' registers and stack stay as they are.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use wavetrap_debuginfo::unwind::StackFrame;
use wavetrap_model::{Frame, base_name};

/// How their names start. A loop around any other call may only be polling.
const BLOCKING: &str = "allgather allreduce alltoall barrier bcast exscan gather neighbor_ recv \
    reduce scan scatter send ssend wait";
/// The highest number of a register that calls preserve, on any architecture.
const LAST_REGISTER: u16 = 79;

/// Digests only, since this is stored with the stacks.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct CallersState {
    /// By number. Fewer are known of a thread that sleeps.
    registers: Vec<(u16, u32)>,
    stack: Option<u64>,
}

impl CallersState {
    pub fn differs_from(&self, other: &Self) -> bool {
        let differs = |(number, value): &(u16, u32)| {
            other.registers.iter().any(|it| it.0 == *number && it.1 != *value)
        };
        self.stack.zip(other.stack).is_some_and(|(one, other)| one != other)
            || self.registers.iter().any(differs)
    }
}

pub struct Callers {
    registers: Vec<(u16, u32)>,
    stack: u64,
    /// Those of their code.
    modules: Vec<String>,
}

impl Callers {
    /// `named` has each frame's index in `frames`, and `copy` is the stack from `start` on.
    pub(super) fn of(
        frames: &[StackFrame],
        named: &[(Frame, Option<usize>)],
        start: u64,
        copy: &[u8],
    ) -> Option<Self> {
        let call = |frame: &Frame| {
            let name = frame.function.as_deref()?.trim_start_matches('P');
            Some(name.strip_prefix("MPI_")?.to_lowercase())
        };
        let at = named.iter().rposition(|(frame, _)| call(frame).is_some())?;
        let (name, depth) = (call(&named[at].0)?, named[at].1?);
        let is_blocking = BLOCKING.split_whitespace().any(|start| name.starts_with(start));
        // Only unwind tables say where a caller's registers were saved.
        let is_exact = frames.get(..=depth)?.iter().all(|frame| frame.cfa.is_some());
        let caller = &frames.get(depth + 1).filter(|_| is_blocking && is_exact)?.registers;
        let above = copy.get(usize::try_from(caller.sp()?.checked_sub(start)?).ok()?..)?;
        let known = |number| Some((number, digest(caller.get(number)?) as u32));
        let registers = (0..=LAST_REGISTER).filter_map(known).collect();
        let modules = named[at + 1..].iter().filter_map(|(frame, _)| frame.module.clone());
        let is_libc =
            |path: &str| ["libc.", "libc-"].iter().any(|it| base_name(path).starts_with(it));
        let modules = modules.filter(|path| !is_libc(path)).collect();
        Some(Self { registers, stack: digest(above), modules })
    }

    /// Other threads that run the program's own code may write to the callers' stack.
    pub fn state<'a>(self, mut others: impl Iterator<Item = &'a Frame>) -> CallersState {
        let is_shared =
            others.any(|frame| frame.module.as_ref().is_some_and(|it| self.modules.contains(it)));
        CallersState { registers: self.registers, stack: (!is_shared).then_some(self.stack) }
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
