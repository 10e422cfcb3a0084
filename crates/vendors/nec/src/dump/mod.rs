//! The core files that VEOS writes for native VE programs. A unit is a thread.

mod fault;
mod inspect;
mod memory;
mod modules;
mod notes;
mod unwind;

use std::path::Path;

use wavetrap_binary::Elf;
use wavetrap_model::{
    Address, Fault, Fields, Frame, Missing, ProcessId, Register, Target, Thread, ThreadStack, Unit,
};
use wavetrap_vendor::Context;

use crate::{VENDOR, object};
use memory::Memory;
use modules::Modules;
use notes::{Notes, SignalInfo, ThreadState};
use unwind::Level;

const TRUNCATED: &str = "it is truncated, so stacks may end early; raise the VE process's core \
    size limit, and check the disk";

pub struct Core {
    /// Never empty.
    threads: Vec<ThreadState>,
    signal: Option<SignalInfo>,
    generation: Option<&'static str>,
    pid: Option<u32>,
    memory: Memory,
    modules: Modules,
}

impl Core {
    pub fn open(path: &Path, elf: &Elf, context: &Context) -> Result<Self, String> {
        let Notes { threads, signal, architecture, mappings } = Notes::read(elf)?;
        let memory = Memory::new(elf);
        if threads.is_empty() {
            let cause = if memory.truncated { "is truncated before its first" } else { "holds no" };
            return Err(format!("this VE core {cause} thread; capture it again"));
        }
        let ids: Vec<u32> = threads.iter().map(|thread| thread.id).collect();
        Ok(Self {
            pid: pid(path, &ids, memory.truncated),
            generation: architecture.map(object::generation).transpose()?,
            modules: Modules::new(mappings, path, context),
            threads,
            signal,
            memory,
        })
    }

    fn device(&self) -> Fields {
        Fields::new().with_known("name", self.generation)
    }

    /// The stack of the thread that faulted starts at the faulting instruction.
    fn levels(&self, unit: usize) -> Vec<Level> {
        let mut levels = self.unwind(&self.threads[unit].registers);
        let Some(pc) = self.fault_pc().filter(|_| unit == 0) else { return levels };
        let function = self.modules.function(&self.memory, pc);
        let is_there =
            |level: &Level| function.as_ref().is_none_or(|it| it.contains(&level.instruction()));
        let mut faulting = Level::at(pc);
        match levels.iter().position(is_there) {
            Some(level) => {
                faulting =
                    Level { frame: levels[level].frame, has_registers: level == 0, ..faulting };
                levels.drain(..=level);
            }
            // The function returned before the thread stopped, presumably to where it now is.
            None => levels[0].inferred = true,
        }
        levels.insert(0, faulting);
        levels
    }
}

/// A core's notes give only thread ids. Its name has the pid, which is the main thread's id.
fn pid(path: &Path, thread_ids: &[u32], truncated: bool) -> Option<u32> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let mut numbers = name.rsplit(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
    let by_default_name = || name.strip_prefix("core.")?.split_once(".ve")?.0.parse().ok();
    let only_thread = (thread_ids.len() == 1 && !truncated).then(|| thread_ids[0]);
    numbers.find(|number| thread_ids.contains(number)).or_else(by_default_name).or(only_thread)
}

impl Target for Core {
    fn vendor(&self) -> &'static str {
        VENDOR
    }

    fn process(&self) -> ProcessId {
        ProcessId { pid: self.pid, ..ProcessId::default() }
    }

    fn devices(&self) -> Vec<Fields> {
        vec![self.device()]
    }

    fn unit_count(&self) -> usize {
        self.threads.len()
    }

    fn unit(&self, _unit: usize) -> Unit {
        Unit { device: Some(0), ..Unit::default() }
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        Fields::new().with("thread", self.threads[thread.unit].id)
    }

    fn faults(&self) -> Vec<Fault> {
        let fault = || Fault { event: self.fault(), units: vec![(0, None)] };
        (self.threads[0].signal != 0).then(fault).into_iter().collect()
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for unit in 0..self.threads.len() {
            let pcs: Vec<u64> = self.levels(unit).iter().map(|level| level.pc).collect();
            visit(ThreadStack {
                thread: Thread::of_unit(unit),
                count: 1,
                lanes: None,
                pcs: &pcs,
                state: None,
            });
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        let frames = |level: Level| {
            let back = level.pc.wrapping_sub(level.instruction());
            let frames = self.modules.frames(&self.memory, level.instruction());
            frames.into_iter().map(move |frame| Frame {
                pc: Some(level.pc),
                offset: frame.offset.map(|offset| offset.wrapping_add(back)),
                function_offset: frame.function_offset.map(|offset| offset.wrapping_add(back)),
                inferred: level.inferred,
                ..frame
            })
        };
        self.levels(thread.unit).into_iter().flat_map(frames).collect()
    }

    fn registers(&self, thread: Thread) -> Vec<Register> {
        self.threads[thread.unit].all_registers()
    }

    fn pointers(&self, thread: Thread) -> Vec<(String, u64)> {
        let registers = &self.threads[thread.unit].registers;
        (0..64).map(|number| (format!("s{number}"), registers.scalar(number))).collect()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &["global"]
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        match address.space {
            "global" => self.memory.read(address.offset, into),
            space => Err(Missing::Unsupported(format!("the memory space `{space}`"))),
        }
    }

    fn problems(&self) -> Vec<String> {
        let truncated = self.memory.truncated.then(|| TRUNCATED.to_owned());
        truncated.into_iter().chain(self.modules.problems.borrow().iter().cloned()).collect()
    }
}
