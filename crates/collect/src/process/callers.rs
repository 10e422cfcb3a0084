//! Telling one wait for MPI or a device from the next at the same line. While a thread stays in a
//! call, its callers' variables stay as they are.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use wavetrap_binary::elf::PT_LOAD;
use wavetrap_debuginfo::unwind::{Memory, StackFrame};
use wavetrap_model::{Frame, base_name};

use super::Process;
use super::copy::ThreadCopy;

/// How the names of MPI's blocking calls start. A loop around any other call may only be polling.
const BLOCKING: &str = "allgather allreduce alltoall barrier bcast exscan gather neighbor_ recv \
    reduce scan scatter send ssend wait";
/// Parts of the names of the vendors' calls that wait for a device.
const FOR_DEVICE: [&str; 4] = ["Synchronize", "Memcpy", "veo_call_", "hsa_signal_wait"];
const WRITABLE: u32 = 2;
const MOST_GLOBALS: u64 = 4 << 20;
const MOST_PYTHON_CALLS: usize = 32;
/// The highest number of a register that calls preserve, on any architecture.
const LAST_REGISTER: u16 = 79;

/// Digests only, since this is stored with the stacks.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct CallersState {
    /// Digests by register number. Fewer registers are known of a thread that sleeps.
    registers: Vec<(u16, u32)>,
    stack: Option<u64>,
    python: Option<u64>,
}

impl CallersState {
    pub fn differs_from(&self, other: &Self) -> bool {
        let differs = |(number, value): &(u16, u32)| {
            other.registers.iter().any(|it| it.0 == *number && it.1 != *value)
        };
        let pairs = [self.stack.zip(other.stack), self.python.zip(other.python)];
        pairs.into_iter().flatten().any(|(one, other)| one != other)
            || self.registers.iter().any(differs)
    }
}

pub struct Callers {
    registers: Vec<(u16, u32)>,
    /// A digest of the callers' stack and the program's global variables.
    stack: u64,
    python: Option<u64>,
    /// The modules that hold the callers' code.
    modules: Vec<String>,
}

impl Callers {
    /// `named` has each frame's index in `frames`.
    pub(super) fn of(
        frames: &[StackFrame],
        named: &[(Frame, Option<usize>)],
        thread: &ThreadCopy,
        process: &Process,
    ) -> Option<Self> {
        let (start, copy) = (thread.stack_start, &thread.stack);
        let call = |frame: &Frame| {
            let name = frame.function.as_deref()?.trim_start_matches('P');
            Some(name.strip_prefix("MPI_")?.to_lowercase())
        };
        let is_for_device = |frame: &Frame| {
            let name = frame.function.as_deref().unwrap_or_default();
            !name.contains("::") && FOR_DEVICE.iter().any(|part| name.contains(part))
        };
        let at =
            named.iter().rposition(|(frame, _)| call(frame).is_some() || is_for_device(frame))?;
        let (name, depth) = (call(&named[at].0), named[at].1?);
        let calls = thread.calls.as_ref().filter(|_| name.is_none());
        let python = calls.map(|calls| python_variables(&calls.frames, process));
        let is_blocking =
            name.is_none_or(|name| BLOCKING.split_whitespace().any(|it| name.starts_with(it)));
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
        Some(Self { registers, stack: digest((above, globals(process))), python, modules })
    }

    /// Other threads that run the program's own code may write to the callers' stack.
    pub fn state<'a>(self, mut others: impl Iterator<Item = &'a Frame>) -> CallersState {
        let is_shared =
            others.any(|frame| frame.module.as_ref().is_some_and(|it| self.modules.contains(it)));
        CallersState {
            registers: self.registers,
            python: self.python,
            stack: (!is_shared).then_some(self.stack),
        }
    }
}

/// A digest of the executable's globals, unless MPI or a device's runtime is linked into it.
fn globals(process: &Process) -> Option<u64> {
    let module = process.executable()?;
    let binary = process.space.binary(module)?;
    let has_runtime =
        ["MPI_Init", "cudaMalloc"].iter().any(|name| binary.object().symbol(name).is_some());
    let data =
        binary.elf.segments().filter(|it| it.kind == PT_LOAD && it.flags & WRITABLE != 0).last()?;
    let mut bytes = vec![0; data.memory_size.min(MOST_GLOBALS) as usize];
    process.memory.read(module.bias().wrapping_add(data.address), &mut bytes).ok()?;
    // Open MPI's predefined objects are copied into the program, and change as it polls.
    for symbol in binary.object().symbols().filter(|it| it.name.starts_with("ompi_")) {
        let start = symbol.address.wrapping_sub(data.address) as usize;
        bytes.iter_mut().skip(start).take(symbol.size as usize).for_each(|byte| *byte = 0);
    }
    (!has_runtime).then(|| digest(bytes))
}

/// Each call's variables, and the start of what they point to, where a loop's iterator has its place.
fn python_variables(frames: &[u64], process: &Process) -> u64 {
    let read = |address: u64, buffer: &mut [u8]| digest(process.memory.read_some(address, buffer));
    let of_frame = |address: &u64| {
        let mut frame = [0; 512];
        let own = read(*address, &mut frame);
        let pointers = frame.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word) & !7);
        // Past the count of references and the type.
        (own, pointers.map(|at| read(at.wrapping_add(16), &mut [0; 24])).collect::<Vec<_>>())
    };
    digest(frames.iter().rev().take(MOST_PYTHON_CALLS).map(of_frame).collect::<Vec<_>>())
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
