//! Cores of x86-64 and aarch64 processes.

mod cause;
mod environment;
mod fault;
mod held;
mod inspect;
mod instructions;
mod memory;
mod modules;
mod notes;
mod python;
mod thread_local;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavetrap_binary::Elf;
use wavetrap_binary::elf::{ET_CORE, PT_LOAD, PT_NOTE};
use wavetrap_debuginfo::binaries::{Binaries, Debuginfod, Search};
use wavetrap_debuginfo::process::{AddressSpace, Module};
use wavetrap_debuginfo::unwind::{Architecture, Memory, Stack, unwind};
use wavetrap_model::{
    Address, Fault, Fields, Frame, Missing, ProcessId, Register, Target, Thread, ThreadStack, Unit,
    base_name,
};
use wavetrap_vendor::{Context, Opened};

pub use held::{Held, open_stopped, read_crash};
use memory::CoreMemory;
use modules::Loader;
use notes::{AT_ENTRY, Notes};

const CUT_REMEDY: &str = "check `ulimit -c`, the disk's free space and any copy of the file";

pub fn open_all(cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
    let parsed = context.objects.iter().map(|file| (&file.path, Elf::parse(file.bytes.clone())));
    let given = parsed.filter_map(|(path, elf)| Some((path.clone(), elf.ok()?))).collect();
    let search = Search::new(given, context.search_path.clone(), Debuginfod::from_environment());
    let binaries = Arc::new(Binaries::new(search));
    let open = |(path, elf): &(PathBuf, Elf)| {
        let architecture = Architecture::of_machine(elf.header.machine)?;
        let core = (elf.header.file_type == ET_CORE)
            .then(|| Core::open(path, elf, architecture, &binaries))?;
        let target = core.map(|core| Box::new(core) as _);
        Some(Opened { paths: vec![path.clone()], format: "host_core", target })
    };
    cores.iter().filter_map(open).collect()
}

struct Core {
    architecture: Architecture,
    notes: Notes,
    memory: CoreMemory,
    space: AddressSpace,
    stacks: Vec<OnceCell<Stack>>,
    process: OnceCell<ProcessId>,
    python: OnceCell<Option<Result<python::Python, String>>>,
    problems: Vec<String>,
}

impl Core {
    fn open(
        path: &Path,
        elf: &Elf,
        architecture: Architecture,
        binaries: &Arc<Binaries>,
    ) -> Result<Self, String> {
        let (notes, memory) = (Notes::read(elf), CoreMemory::new(elf));
        let is_cut = |kind| {
            let mut segments = elf.segments().filter(|segment| segment.kind == kind);
            segments.any(|segment| (elf.segment_data(&segment).len() as u64) < segment.file_size)
        };
        if notes.threads.is_empty() {
            return Err(match elf.tables_cut() || is_cut(PT_NOTE) || is_cut(PT_LOAD) {
                true => {
                    format!("the core is cut off before the record of its threads; {CUT_REMEDY}")
                }
                false => "the core has no thread (no NT_PRSTATUS note); take it again".to_owned(),
            });
        }
        let (machine, folder) = (elf.header.machine, path.parent().unwrap_or(path));
        let loader = Loader { notes: &notes, memory: &memory, binaries, machine, folder };
        let (modules, mut problems) = loader.modules();
        if is_cut(PT_NOTE) {
            problems.push(format!(
                "the core is cut off within the record of its threads; {CUT_REMEDY}"
            ));
        } else if let Some(full) = memory.full_size() {
            let size = memory.size();
            problems.push(format!("the core is cut off, at {size} of {full} bytes; {CUT_REMEDY}"));
        }
        let mut space = AddressSpace::new(binaries.clone(), machine, folder.to_owned(), modules);
        space.signature_mask |= notes.signature_mask.unwrap_or(0);
        Ok(Self::new(architecture, notes, memory, space, problems))
    }

    fn new(
        architecture: Architecture,
        notes: Notes,
        memory: CoreMemory,
        space: AddressSpace,
        problems: Vec<String>,
    ) -> Self {
        let stacks = notes.threads.iter().map(|_| OnceCell::new()).collect();
        let (process, python) = (OnceCell::new(), OnceCell::new());
        Self { architecture, notes, memory, space, stacks, process, python, problems }
    }

    fn stack(&self, unit: usize) -> &Stack {
        self.stacks[unit].get_or_init(|| {
            unwind(&self.space, &self.memory, self.notes.threads[unit].registers(self.architecture))
        })
    }

    fn executable(&self) -> Option<&Module> {
        self.space.module_at(self.notes.auxiliary_value(AT_ENTRY)?)
    }

    fn is_executable(&self, module: &Module) -> bool {
        self.executable().is_some_and(|program| std::ptr::eq(module, program))
    }

    /// The values of a pointer of the C library's. The executable may have its own copy.
    fn library_variables(&self, name: &'static str) -> impl Iterator<Item = u64> {
        let is_c_library = |module: &&Module| {
            ["libc.so", "libc-2", "ld-musl"]
                .iter()
                .any(|name| base_name(&module.path).starts_with(name))
        };
        let modules =
            self.executable().into_iter().chain(self.space.modules().iter().filter(is_c_library));
        modules.filter_map(move |module| {
            let linked = self.space.binary(module)?.variable(name)?;
            self.memory.word(module.bias().wrapping_add(linked))
        })
    }

    fn identify(&self) -> ProcessId {
        let environment = self.environment();
        let value = |name: &str| {
            environment.iter().find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
        };
        ProcessId { pid: self.notes.pid, ..ProcessId::from_environment(value) }
    }
}

impl Target for Core {
    fn mpi(&self) -> Option<wavetrap_model::MpiState> {
        wavetrap_debuginfo::mpi::Mapped { space: &self.space, memory: &self.memory }.state()
    }

    fn vendor(&self) -> &'static str {
        crate::VENDOR
    }

    fn process(&self) -> ProcessId {
        self.process.get_or_init(|| self.identify()).clone()
    }

    fn devices(&self) -> Vec<Fields> {
        Vec::new()
    }

    fn unit_count(&self) -> usize {
        self.notes.threads.len()
    }

    fn unit(&self, _unit: usize) -> Unit {
        Unit::default()
    }

    fn is_main(&self, unit: usize) -> bool {
        Some(self.notes.threads[unit].id) == self.notes.pid
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        Fields::new().with("thread", self.notes.threads[thread.unit].id)
    }

    fn faults(&self) -> Vec<Fault> {
        self.fault().into_iter().collect()
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for unit in 0..self.unit_count() {
            let stack = &self.stack(unit).frames;
            let mut pcs: Vec<u64> = stack.iter().map(|frame| frame.pc).collect();
            // Threads in different Python functions have the same native stack.
            let state = self.calls(unit).and_then(|(_, calls)| {
                pcs.extend(calls.key());
                self.woven(unit, stack).gil
            });
            visit(ThreadStack {
                thread: Thread::of_unit(unit),
                count: 1,
                lanes: None,
                pcs: &pcs,
                state,
            });
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        self.woven(thread.unit, &self.stack(thread.unit).frames).frames
    }

    fn registers(&self, thread: Thread) -> Vec<Register> {
        self.notes.threads[thread.unit].named_registers(self.architecture)
    }

    fn spaces(&self) -> &'static [&'static str] {
        &["host"]
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        self.space.over(&self.memory).read(address.offset, into)
    }

    fn problems(&self) -> Vec<String> {
        let python = self.python.get().and_then(|found| found.as_ref()?.as_ref().err());
        self.problems.iter().chain(python).cloned().chain(self.space.problems()).collect()
    }
}
