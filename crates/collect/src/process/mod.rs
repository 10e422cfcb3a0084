//! One live process: its code, its variables, and the stacks of its threads.

mod callers;
mod capture;
mod copy;
mod locks;
mod memory;
mod refusal;
mod resume;
mod sleep;
mod trace;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_debuginfo::binaries::Binaries;
use wavetrap_debuginfo::process::{AddressSpace, Mapping, Module, linked_at};
use wavetrap_debuginfo::unwind::{Architecture, Memory};
use wavetrap_model::base_name;

use crate::procfs::{self, Environment};
pub use callers::CallersState;
pub use capture::{Capture, ThreadStack, Unwound};
pub use copy::Running;
pub use locks::Contention;
use memory::LiveMemory;
pub use refusal::REFUSED;
pub use sleep::Effort;
pub use trace::Ignoring;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const ARCHITECTURE: Architecture =
    if IS_AARCH64 { Architecture::Aarch64 } else { Architecture::X86_64 };
const ELF_MACHINE: u16 = if IS_AARCH64 { 183 } else { 62 };
const VDSO: &str = "[vdso]";
const AT_ENTRY: u64 = 9;
pub const EXITED: &str = "exited before its stack was read";

pub struct Process {
    pid: u32,
    /// In `/proc`.
    folder: String,
    memory: LiveMemory,
    space: AddressSpace,
    entry_point: Option<u64>,
}

impl Process {
    /// Stops nothing. The error is the rest of a sentence about the process.
    pub fn open(pid: u32, binaries: &Arc<Binaries>) -> Result<Self, String> {
        let folder = procfs::live_folder(pid).ok_or(EXITED)?;
        let (memory, mut mappings) =
            LiveMemory::open(&folder).map_err(|error| match error.kind() {
                _ if procfs::live_folder(pid).is_none() => EXITED.to_owned(),
                ErrorKind::PermissionDenied => refusal::explain(&folder),
                _ => format!("its memory cannot be read: {error}"),
            })?;
        let vdso = mappings.iter().position(|row| row.path == VDSO).map(|at| mappings.remove(at));
        let loaded = |path: &str, start: u64, elf: Elf| {
            let bias = start.wrapping_sub(linked_at(&elf));
            Module::loaded(path.to_owned(), bias, binaries.of_image(path, elf))
        };
        let mut modules = Module::of_mappings(&mappings, &memory);
        for module in &mut modules {
            let first = mappings.iter().find(|row| row.range.start == module.range.start);
            if let Some(elf) = first.and_then(|row| deleted_file(pid, row)) {
                *module = loaded(&module.path, module.range.start, elf);
            }
        }
        modules.extend(vdso.and_then(|Mapping { range, .. }| {
            let mut image = vec![0; (range.end - range.start) as usize];
            memory.read(range.start, &mut image).ok()?;
            Some(loaded(VDSO, range.start, Elf::parse(image.into()).ok()?))
        }));
        let root = Path::new(&folder).join("root");
        let space = AddressSpace::new(binaries.clone(), ELF_MACHINE, root, modules);
        let vector = std::fs::read(format!("{folder}/auxv")).unwrap_or_default();
        let entry = vector.chunks_exact(16).find(|pair| pair.u64_at(0) == Some(AT_ENTRY));
        Ok(Self { pid, folder, memory, space, entry_point: entry.and_then(|pair| pair.u64_at(8)) })
    }

    fn executable(&self) -> Option<&Module> {
        self.space.module_at(self.entry_point?)
    }

    /// The file names of its executable and libraries.
    pub fn libraries(&self) -> impl Iterator<Item = &str> {
        self.space.modules().iter().map(|module| base_name(&module.path))
    }

    /// A pointer that the executable exports, or else a library whose name starts with `library`.
    fn pointer(&self, name: &'static str, library: &[&str]) -> Option<u64> {
        let is_meant =
            |module: &&Module| library.iter().any(|it| base_name(&module.path).starts_with(it));
        let modules = self.space.modules().iter().filter(is_meant);
        self.executable().into_iter().chain(modules).find_map(|module| {
            let linked = self.space.binary(module)?.variable(name)?;
            self.memory.word(module.bias().wrapping_add(linked)).filter(|value| *value != 0)
        })
    }

    /// The text that a `char *` of the executable's points to.
    pub fn text_variable(&self, name: &'static str) -> Option<String> {
        self.memory.c_string(self.pointer(name, &[])?, 256)
    }

    /// Its environment as it is now, with long values cut short. Programs often set their own
    /// `RANK`, and those that rename themselves overwrite what `/proc` shows.
    pub fn environment(&self) -> Option<Environment> {
        const MOST_VARIABLES: u64 = 100_000;
        let array = self.pointer("__environ", &["libc.so", "libc-2", "ld-musl"])?;
        let pointers = (0..MOST_VARIABLES)
            .map_while(|index| self.memory.word(array.checked_add(index * 8)?))
            .take_while(|pointer| *pointer != 0);
        let variable = |pointer| {
            let mut buffer = [0; 128];
            let text = self.memory.read_some(pointer, &mut buffer).split(|byte| *byte == 0).next();
            String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
        };
        Some(Environment(pointers.map(variable).collect()))
    }
}

/// The stack of each thread of a process, and what was wrong with it or its binaries.
pub fn stacks_of(pid: u32, binaries: &Arc<Binaries>) -> (Vec<ThreadStack>, Vec<String>) {
    let capture = Process::open(pid, binaries).and_then(|it| it.capture(Running::Stop));
    let unwound = capture.map_or_else(Unwound::failed, |capture| capture.unwind(false));
    (unwound.stacks, unwound.problems)
}

/// One word of a process's memory.
pub fn word(pid: u32, address: u64) -> Option<u64> {
    use std::os::unix::fs::FileExt;
    let (memory, mut word) = (std::fs::File::open(format!("/proc/{pid}/mem")).ok()?, [0; 8]);
    memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_le_bytes(word))
}

/// A binary that was rebuilt or removed while it ran. Only root may open a library so.
fn deleted_file(pid: u32, Mapping { range, path, .. }: &Mapping) -> Option<Elf> {
    path.strip_suffix(" (deleted)")?;
    let executable = format!("/proc/{pid}/exe");
    let link = match std::fs::read_link(&executable) {
        Ok(target) if target == Path::new(path) => executable,
        _ => format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end),
    };
    Elf::parse(Bytes::map(Path::new(&link)).ok()?).ok()
}
