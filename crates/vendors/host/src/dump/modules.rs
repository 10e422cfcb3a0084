//! Which executable and libraries a core's process had, and where.

use std::path::Path;

use wavetrap_binary::{Elf, ReadAt};
use wavetrap_debuginfo::binaries::{Binaries, Wanted};
use wavetrap_debuginfo::process::{Module, linked_at};
use wavetrap_debuginfo::unwind::Memory;

use super::memory::CoreMemory;
use super::notes::{AT_ENTRY, AT_EXECFN, AT_PHDR, AT_SYSINFO_EHDR, Notes};

const PT_DYNAMIC: u32 = 2;
const PT_INTERP: u32 = 3;
const DT_DEBUG: u64 = 21;
const LONGEST_PATH: usize = 4096;
/// The loader's list may be damaged into a loop.
pub const MOST_LIBRARIES: usize = 4096;
const VDSO: &str = "[vdso]";

pub struct Loader<'a> {
    pub notes: &'a Notes,
    pub memory: &'a CoreMemory,
    pub binaries: &'a Binaries,
    pub machine: u16,
    pub folder: &'a Path,
}

impl Loader<'_> {
    /// With what went wrong for modules that cannot even be placed.
    pub fn modules(&self) -> (Vec<Module>, Vec<String>) {
        let mut modules = Module::of_mappings(&self.notes.mappings, self.memory);
        let mut problems = Vec::new();
        if modules.is_empty() {
            self.follow_link_map(&mut modules, &mut problems);
        }
        modules.extend(self.vdso());
        (modules, problems)
    }

    pub fn vdso(&self) -> Option<Module> {
        let start = self.notes.auxiliary_value(AT_SYSINFO_EHDR)?;
        let elf = self.image_at(start)?;
        let bias = start.wrapping_sub(linked_at(&elf));
        Some(Module::loaded(VDSO.to_owned(), bias, self.binaries.of_image(VDSO, elf)))
    }

    fn image_at(&self, address: u64) -> Option<Elf> {
        let (start, bytes) = self.memory.mapping_at(address)?;
        Elf::parse(bytes.slice_clamped(address - start, u64::MAX)).ok()
    }

    /// qemu lists no mapped files, nor does the kernel when there are very many. The dynamic
    /// loader's own list is in memory, and the executable leads to it.
    fn follow_link_map(&self, modules: &mut Vec<Module>, problems: &mut Vec<String>) -> Option<()> {
        let find = |path: &str, header: Option<u64>, dynamic| {
            let head = header.and_then(|address| self.image_at(address));
            let (path, machine, folder) = (Path::new(path), self.machine, self.folder);
            self.binaries.find(&Wanted { path, machine, head: head.as_ref(), dynamic, folder })
        };
        let path = self.executable_path()?;
        let header = self.notes.auxiliary_value(AT_PHDR).map(|address| address & !0xfff);
        let executable =
            find(&path, header, None).map_err(|problem| problems.push(problem)).ok()?;
        let bias = self.notes.auxiliary_value(AT_ENTRY)?.wrapping_sub(executable.elf.header.entry);
        if bias % 4096 != 0 {
            let found = executable.path.display();
            problems.push(format!(
                "{found} does not match the file that ran (its entry point differs) and was not \
                 used; give the right file as an input, or its folder with --search-path"
            ));
            return None;
        }
        let dynamic = executable.elf.segments().find(|segment| segment.kind == PT_DYNAMIC);
        modules.push(Module::loaded(path, bias, executable));

        let word = |base: u64, offset: u64| self.memory.word(base.wrapping_add(offset));
        let table = bias.wrapping_add(dynamic?.address);
        let mut tags =
            (0..).step_by(16).map_while(|at| Some((word(table, at).filter(|tag| *tag != 0)?, at)));
        let debug = word(table, tags.find(|(tag, _)| *tag == DT_DEBUG)?.1 + 8)?;
        let links = std::iter::successors(word(debug, 8), |link| word(*link, 24));
        for link in links.take_while(|link| *link != 0).take(MOST_LIBRARIES).skip(1) {
            let (bias, dynamic) = (word(link, 0)?, word(link, 16)?);
            let path = self.memory.c_string(word(link, 8)?, LONGEST_PATH).or_else(|| {
                // The loader's own name is in the executable, which may not have been dumped.
                self.interpreter(modules.first()?)
            });
            let Some(path) = path.filter(|path| path.contains('/')) else { continue };
            modules.push(match find(&path, Some(bias), Some(dynamic.wrapping_sub(bias))) {
                Ok(binary) => Module::loaded(path, bias, binary),
                Err(problem) => Module::lost(path, bias..dynamic, problem),
            });
        }
        Some(())
    }

    fn interpreter(&self, executable: &Module) -> Option<String> {
        let elf = executable.headers()?;
        elf.segment_data(&elf.segments().find(|segment| segment.kind == PT_INTERP)?).text_at(0)
    }

    fn executable_path(&self) -> Option<String> {
        let address = self.notes.auxiliary_value(AT_EXECFN);
        let as_started = address.and_then(|address| self.memory.c_string(address, LONGEST_PATH));
        as_started.or_else(|| Some(self.notes.command.as_ref()?.split(' ').next()?.to_owned()))
    }
}
