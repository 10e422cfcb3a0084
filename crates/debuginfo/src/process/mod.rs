//! The code of one host process, dead or alive: which binary is where, and what a stack means.

mod module;
mod tail_calls;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use wavetrap_model::{Frame, Missing};

use crate::binaries::{Binaries, Binary, Wanted};
use crate::demangle::is_fortran_program;
use crate::sections::loads;
use crate::unwind::cfi::Rules;
use crate::unwind::{Architecture, Found, Memory, StackFrame};
pub use module::{Mapping, Module, linked_at};

/// The names of the two frames that stand for no function.
pub const SIGNAL_FRAME: &str = "<signal handler called>";
pub const OMITTED_FRAMES: &str = "<frames omitted>";

const PF_X: u32 = 1;
const PF_W: u32 = 2;

/// Whether a frame is the program's `main`, or a Fortran program, whose `main` is generated.
pub fn is_main(frame: &Frame) -> bool {
    frame.function.as_deref() == Some("main")
        || frame.symbol.as_deref().is_some_and(is_fortran_program)
}

pub struct AddressSpace {
    binaries: Arc<Binaries>,
    machine: u16,
    folder: PathBuf,
    /// By address.
    modules: Vec<Module>,
    /// The bits of a return address that pointer authentication may use.
    pub signature_mask: u64,
}

impl AddressSpace {
    /// `machine` is ELF's number, and `folder` one more place to look for binaries.
    pub fn new(
        binaries: Arc<Binaries>,
        machine: u16,
        folder: PathBuf,
        mut modules: Vec<Module>,
    ) -> Self {
        modules.sort_by_key(|module| module.range.start);
        let is_aarch64 = Architecture::of_machine(machine) == Some(Architecture::Aarch64);
        let signature_mask = if is_aarch64 { !0 << 48 } else { 0 };
        Self { binaries, machine, folder, modules, signature_mask }
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        let after = self.modules.partition_point(|module| module.range.start <= address);
        self.modules[..after].last().filter(|module| module.range.contains(&address))
    }

    /// A module's file, which is looked for when it is first needed.
    pub fn binary<'a>(&self, module: &'a Module) -> Option<&'a Binary> {
        let found = module.binary.get_or_init(|| {
            self.binaries.find(&Wanted {
                path: Path::new(&module.path),
                machine: self.machine,
                head: module.head.as_ref(),
                dynamic: None,
                folder: &self.folder,
            })
        });
        found.as_deref().ok()
    }

    /// The binary that holds an address, and the address as it was linked.
    pub fn locate(&self, address: u64) -> Option<(&Binary, u64)> {
        let module = self.module_at(address)?;
        Some((self.binary(module)?, address.wrapping_sub(module.bias())))
    }

    /// `memory`, with the code and constants that it lacks taken from the binaries.
    pub fn over<'a>(&'a self, memory: &'a dyn Memory) -> Overlay<'a> {
        Overlay { space: self, memory }
    }

    pub fn is_code(&self, address: u64, memory: &dyn Memory) -> bool {
        let in_code_segment = |module: &Module| {
            self.binary(module);
            let linked = address.wrapping_sub(module.bias());
            module.headers().is_some_and(|elf| {
                loads(elf).any(|load| {
                    load.flags & PF_X != 0 && linked.wrapping_sub(load.address) < load.memory_size
                })
            })
        };
        memory.is_executable(address) || self.module_at(address).is_some_and(in_code_segment)
    }

    pub(crate) fn rules(&self, address: u64) -> Option<Arc<Rules>> {
        self.locate(address).and_then(|(binary, linked)| binary.rules(linked))
    }

    pub(crate) fn function_start(&self, address: u64) -> Option<u64> {
        let (binary, linked) = self.locate(address)?;
        let object = binary.object();
        let symbol = || object.function_at(linked).map(|symbol| symbol.address);
        let start = object.info().function_start(linked).or_else(symbol)?;
        Some(address.wrapping_sub(linked).wrapping_add(start))
    }

    /// A stack for people, with inlined functions and tail calls. Like gdb's, it ends at `main`.
    pub fn frames(&self, stack: &[StackFrame]) -> Vec<Frame> {
        self.frames_with_depth(stack).into_iter().map(|(frame, _)| frame).collect()
    }

    /// As [`Self::frames`], each with the index in `stack` of the frame that holds its registers.
    pub fn frames_with_depth(&self, stack: &[StackFrame]) -> Vec<(Frame, Option<usize>)> {
        let mut frames = Vec::new();
        for (depth, frame) in stack.iter().enumerate() {
            if frame.signal.is_some() {
                frames.push((
                    Frame { pc: Some(frame.pc), ..Frame::named(SIGNAL_FRAME) },
                    Some(depth),
                ));
                continue;
            }
            let chain =
                self.inline_chain(frame.pc, frame.instruction(), frame.found == Found::Guessed);
            let is_last = chain.last().is_some_and(is_main);
            frames.extend(chain.into_iter().map(|frame| (frame, Some(depth))));
            if is_last {
                break;
            } else if frame.omitted > 0 {
                frames.push((Frame::named(OMITTED_FRAMES), None));
            } else {
                for jump in self.tail_calls(stack, depth) {
                    let chain = self.inline_chain(jump.wrapping_add(1), jump, true);
                    frames.extend(chain.into_iter().map(|frame| (frame, None)));
                }
            }
        }
        frames
    }

    fn inline_chain(&self, pc: u64, instruction: u64, inferred: bool) -> Vec<Frame> {
        let Some(module) = self.module_at(instruction) else {
            return vec![Frame { pc: Some(pc), inferred, ..Frame::default() }];
        };
        module.is_on_a_stack.store(true, Ordering::Relaxed);
        let mut chain = match self.locate(instruction) {
            Some((binary, linked)) => binary.frames(linked).to_vec(),
            None => vec![Frame::default()],
        };
        for frame in &mut chain {
            (frame.pc, frame.inferred) = (Some(pc), inferred);
            frame.module = Some(module.path.clone());
            frame.offset = Some(pc.wrapping_sub(module.bias()));
            let step = pc.wrapping_sub(instruction);
            frame.function_offset = frame.function_offset.map(|offset| offset.wrapping_add(step));
        }
        chain
    }

    /// What was missing or mismatched among the modules of the stacks shown so far.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for module in
            self.modules.iter().filter(|module| module.is_on_a_stack.load(Ordering::Relaxed))
        {
            let own = match module.binary.get() {
                Some(Ok(binary)) => binary.problems(),
                Some(Err(problem)) => std::slice::from_ref(problem),
                None => &[],
            };
            for problem in own {
                if !problems.contains(problem) {
                    problems.push(problem.clone());
                }
            }
        }
        problems
    }
}

pub struct Overlay<'a> {
    space: &'a AddressSpace,
    memory: &'a dyn Memory,
}

impl Overlay<'_> {
    /// Only what the process could not have changed.
    fn constant(&self, address: u64, size: usize) -> Option<&[u8]> {
        let (binary, linked) = self.space.locate(address)?;
        loads(&binary.elf).filter(|load| load.flags & PF_W == 0).find_map(|load| {
            let into = linked.checked_sub(load.address)?;
            binary.elf.segment_data(&load).get(into as usize..)?.get(..size)
        })
    }
}

impl Memory for Overlay<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Missing> {
        self.memory.read(address, into).or_else(|missing| {
            into.copy_from_slice(self.constant(address, into.len()).ok_or(missing)?);
            Ok(())
        })
    }

    fn is_executable(&self, address: u64) -> bool {
        self.memory.is_executable(address)
    }
}
