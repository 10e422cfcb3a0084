//! The Python frames of a CPython process, dead or alive.
//!
//! [`Interpreter::calls`] follows a few pointers, and is all that needs a live thread to stand
//! still. Names and lines are read afterwards, from code objects, which do not change.

mod arrays;
mod attributes;
mod collections;
mod layout;
mod lines;
mod objects;
mod variables;
mod weave;

use wavetrap_model::{Frame, base_name};

use crate::process::{AddressSpace, Module};
use crate::unwind::{Architecture, Memory};
pub use arrays::{Array, Element};
use layout::{Entry, GilPlace, Layout};
pub use objects::{Class, Content, Heap, Release, Unreadable};
pub use variables::{PythonFrame, Variable};
pub use weave::{HOLDS_GIL, WAITS_FOR_GIL, Woven, weave};

/// Bounds on lists and sizes that may be damaged, or changing as they are read.
const MOST_THREADS: usize = 16_384;
const MOST_INTERPRETERS: usize = 256;
const MOST_CALLS: usize = 2048;
const LONGEST_LINE_TABLE: u64 = 1 << 22;

/// A function that each release was the first to export, for those without `Py_Version`.
const FIRST_EXPORTS: [(&str, u8); 3] =
    [("PyIter_Send", 10), ("PyFrame_GetCode", 9), ("PyConfig_Clear", 8)];

pub struct Interpreter {
    layout: Layout,
    runtime: u64,
    /// The executable or library that holds the evaluation loop.
    module: String,
}

/// The interpreter's record of a thread.
#[derive(Clone, Copy, Debug)]
pub struct ThreadState {
    address: u64,
    interpreter: u64,
    pthread: u64,
    /// As the process itself numbers it, which in a container is not as we do.
    id: Option<u32>,
}

/// One running function, not yet named.
#[derive(Clone, Copy, Debug)]
struct Call {
    code: u64,
    instruction: u64,
    /// Which copy of the bytecode it runs.
    copy: u32,
    /// Which call of the evaluation loop runs it, counted from the innermost.
    evaluation: usize,
}

/// A thread's Python stack at one instant.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    calls: Vec<Call>,
    /// An address in the C frame of each call of the evaluation loop, from Python 3.10 on.
    anchors: Vec<u64>,
    /// Where each call keeps its variables.
    pub frames: Vec<u64>,
    pub holds_gil: bool,
}

impl Calls {
    /// Numbers that are equal for equal stacks of one process.
    pub fn key(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().flat_map(|call| [call.code, call.instruction])
    }
}

fn pointer(memory: &dyn Memory, base: u64, offset: u64) -> Option<u64> {
    memory.word(base.checked_add(offset)?).filter(|pointer| *pointer != 0)
}

fn bytes<const N: usize>(memory: &dyn Memory, base: u64, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read(base.checked_add(offset)?, &mut bytes).ok().map(|()| bytes)
}

fn integer(memory: &dyn Memory, base: u64, offset: u64) -> Option<i32> {
    bytes(memory, base, offset).map(i32::from_le_bytes)
}

fn list(memory: &dyn Memory, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(first, move |item| pointer(memory, *item, next))
}

impl Interpreter {
    /// `None` if the process has no Python, and the reason if it has one that cannot be read.
    pub fn find(
        space: &AddressSpace,
        executable: Option<&Module>,
        memory: &dyn Memory,
    ) -> Option<Result<Self, String>> {
        let libraries =
            space.modules().iter().filter(|module| base_name(&module.path).contains("python"));
        // The executable comes first, as it does for the loader: it may have its own copy.
        let modules: Vec<&Module> = executable.into_iter().chain(libraries).collect();
        let find = |name| {
            modules.iter().find_map(|module| {
                let linked = space.binary(module)?.variable(name)?;
                Some((*module, module.bias().wrapping_add(linked)))
            })
        };
        let (module, _) = find("PyEval_EvalCode")?;
        let memory = &space.over(memory);
        let minor = match find("Py_Version") {
            Some((_, version)) => bytes(memory, version, 2).map(|[minor]| minor),
            None => FIRST_EXPORTS.iter().find(|(name, _)| find(name).is_some()).map(|row| row.1),
        };
        let found = minor.zip(find("_PyRuntime")).and_then(|(minor, (_, runtime))| {
            let layout = Layout::of(minor, runtime, memory)?;
            Some(Self { layout, runtime, module: module.path.clone() })
        });
        Some(found.ok_or_else(|| {
            format!(
                "the Python frames of {} cannot be read, so only its native frames are shown; \
                 CPython 3.8 to 3.14 is supported",
                module.path
            )
        }))
    }

    pub fn threads(&self, architecture: Architecture, memory: &dyn Memory) -> Vec<ThreadState> {
        let layout = &self.layout;
        let first = pointer(memory, self.runtime, layout.first_interpreter);
        let interpreters = list(memory, first, layout.next_interpreter).take(MOST_INTERPRETERS);
        let states = interpreters.flat_map(|interpreter| {
            let first = pointer(memory, interpreter, layout.first_thread);
            list(memory, first, layout.next_thread).map(move |address| (interpreter, address))
        });
        let read = |(interpreter, address)| {
            let pthread = pointer(memory, address, layout.pthread)?;
            let id = match layout.native_thread {
                Some(offset) => integer(memory, address, offset),
                // Where glibc's `struct pthread` has it.
                None => integer(memory, pthread, architecture.either(720, 208)),
            };
            Some(ThreadState { address, interpreter, pthread, id: id.map(|id| id as u32) })
        };
        states.take(MOST_THREADS).filter_map(read).collect()
    }

    /// The stack of the thread with this thread pointer, or where that is unknown, this id.
    pub fn calls(
        &self,
        states: &[ThreadState],
        (thread_pointer, id): (Option<u64>, u32),
        memory: &dyn Memory,
    ) -> Option<Calls> {
        /// A `pthread_t` is the thread pointer on x86-64, and a little below it on aarch64.
        const REACH: u64 = 4096;
        let own = states.iter().filter(|state| match thread_pointer {
            Some(pointer) => pointer.wrapping_sub(state.pthread) < REACH,
            None => state.id == Some(id),
        });
        // A thread has a state for each interpreter that it has entered.
        let stacks = own.filter_map(|state| self.calls_of(state, memory));
        stacks.max_by_key(|calls| (calls.holds_gil, calls.calls.len()))
    }

    fn calls_of(&self, state: &ThreadState, memory: &dyn Memory) -> Option<Calls> {
        const FIRST_SHIM_OWNER: u8 = 3;
        let layout = &self.layout;
        // The state may have been freed since it was listed.
        pointer(memory, state.address, layout.pthread).filter(|now| *now == state.pthread)?;
        let mut stack = Calls { holds_gil: self.holds_gil(state, memory), ..Calls::default() };
        let mut holder = state.address;
        if let Some((offset, previous)) = layout.c_frame {
            let first = pointer(memory, state.address, offset);
            if layout.minor > 10 {
                holder = first?;
            }
            if layout.minor < 12 {
                stack.anchors.extend(list(memory, first, previous).take(MOST_CALLS));
            }
        }
        let mut evaluation = 0;
        let first = pointer(memory, holder, layout.current_frame);
        for frame in list(memory, first, layout.caller).take(MOST_CALLS) {
            let byte = |offset| bytes(memory, frame, offset).map_or(0, |[byte]| byte);
            let is_entry = match layout.entry {
                Entry::EveryFrame => true,
                Entry::Flagged(flag) => byte(flag) != 0,
                Entry::Shim(owner) if byte(owner) >= FIRST_SHIM_OWNER => {
                    stack.anchors.push(frame);
                    evaluation += 1;
                    continue;
                }
                Entry::Shim(_) => false,
            };
            let Some(code) = pointer(memory, frame, layout.code) else { break };
            let copy = layout.own_bytecode.and_then(|(index, _)| integer(memory, frame, index));
            stack.frames.push(frame);
            stack.calls.push(Call {
                // From 3.14 on the low bits are a tag.
                code: code & !7,
                instruction: pointer(memory, frame, layout.instruction).unwrap_or(0),
                copy: copy.unwrap_or(0) as u32,
                evaluation,
            });
            evaluation += usize::from(is_entry);
        }
        Some(stack)
    }

    fn holds_gil(&self, state: &ThreadState, memory: &dyn Memory) -> bool {
        let gil = match self.layout.gil {
            GilPlace::Runtime(offset) => self.runtime.checked_add(offset),
            GilPlace::Interpreter(offset) => pointer(memory, state.interpreter, offset),
        };
        gil.is_some_and(|gil| {
            integer(memory, gil, self.layout.gil_locked) == Some(1)
                && pointer(memory, gil, self.layout.gil_holder) == Some(state.address)
        })
    }

    fn frame(&self, call: &Call, memory: &dyn Memory) -> Option<Frame> {
        let heap = Heap::new(memory, self.release());
        let text = |offset| heap.name(pointer(memory, call.code, offset)?).ok();
        let (function, file) = (text(self.layout.name)?, text(self.layout.file)?);
        // 3.13 runs a stub of its own after each `__init__`.
        (file != "__init__")
            .then(|| Frame::at(Some(&function), &file, self.line(call, memory).unwrap_or(0)))
    }

    fn line(&self, call: &Call, memory: &dyn Memory) -> Option<u32> {
        let layout = &self.layout;
        let first_line = integer(memory, call.code, layout.first_line)?;
        let offset = match layout.minor {
            ..=9 => i64::from(call.instruction as i32),
            10 => i64::from(call.instruction as i32) * 2,
            _ => call.instruction.wrapping_sub(self.bytecode(call, memory)?) as i64,
        };
        let Ok(offset) = u64::try_from(offset) else { return u32::try_from(first_line).ok() };
        let object = pointer(memory, call.code, layout.line_table)?;
        let heap = Heap::new(memory, self.release());
        let (table, size) = heap.bytes_object(object, LONGEST_LINE_TABLE).ok()?;
        (size <= LONGEST_LINE_TABLE).then_some(())?;
        lines::line(layout.minor, &table, first_line.into(), offset)
    }

    fn bytecode(&self, call: &Call, memory: &dyn Memory) -> Option<u64> {
        match self.layout.own_bytecode.filter(|_| call.copy != 0) {
            // The array starts with its size.
            Some((_, copies)) => {
                pointer(memory, pointer(memory, call.code, copies)?, 8 + 8 * u64::from(call.copy))
            }
            None => call.code.checked_add(self.layout.bytecode),
        }
    }

    fn release(&self) -> Release {
        Release { minor: self.layout.minor, is_free_threaded: self.layout.is_free_threaded }
    }
}
