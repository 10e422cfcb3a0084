//! An executable or library as one process has it mapped.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use wavetrap_binary::Elf;

use crate::binaries::Binary;
use crate::sections::loads;
use crate::unwind::Memory;

/// The kernel dumps this much of every ELF file.
const PAGE: u64 = 4096;

/// A line of `/proc/PID/maps` that has a file, or a row of a core's `NT_FILE`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    pub path: String,
}

pub struct Module {
    /// As the process knew it.
    pub path: String,
    /// From its ELF header to the end of its last mapping.
    pub range: Range<u64>,
    pub(super) head: Option<Elf>,
    pub(super) binary: OnceLock<Result<Arc<Binary>, String>>,
    /// Only the troubles of a module that a stack passes through are worth reporting.
    pub(super) is_on_a_stack: AtomicBool,
}

impl Module {
    fn new(path: String, range: Range<u64>, head: Option<Elf>) -> Self {
        Self { path, range, head, binary: OnceLock::new(), is_on_a_stack: AtomicBool::new(false) }
    }

    /// One whose file is already known, loaded `bias` bytes above where it was linked.
    pub fn loaded(path: String, bias: u64, binary: Arc<Binary>) -> Self {
        let start = bias.wrapping_add(linked_at(&binary.elf));
        let ends = loads(&binary.elf).map(|load| load.address.saturating_add(load.memory_size));
        let module = Self::new(path, start..bias.wrapping_add(ends.max().unwrap_or(0)), None);
        Self { binary: Ok(binary).into(), ..module }
    }

    /// One whose file could not be found.
    pub fn lost(path: String, range: Range<u64>, problem: String) -> Self {
        Self { binary: Err(problem).into(), ..Self::new(path, range, None) }
    }

    /// Groups mappings, which are in order of address, into modules.
    pub fn of_mappings(mappings: &[Mapping], memory: &dyn Memory) -> Vec<Self> {
        let mut modules: Vec<Self> = Vec::new();
        for Mapping { range, file_offset, path } in mappings {
            let path = path.strip_suffix(" (deleted)").unwrap_or(path);
            match modules.last_mut().filter(|last| last.path == path) {
                Some(last) if *file_offset != 0 || last.maps_first_page_at(range.start) => {
                    last.range.end = range.end;
                }
                _ if *file_offset == 0 => {
                    let mut page = vec![0; PAGE as usize];
                    let head =
                        memory.read(range.start, &mut page).map(|()| Elf::parse(page.into()));
                    // Without its first page a file may still be a binary.
                    if let Ok(head) = head.ok().transpose() {
                        modules.push(Self::new(path.to_owned(), range.clone(), head));
                    }
                }
                _ => {}
            }
        }
        modules
    }

    /// lld packs segments, so several of a small file's may start in its first page.
    fn maps_first_page_at(&self, address: u64) -> bool {
        let Some(head) = &self.head else { return true };
        let linked = address.wrapping_sub(self.range.start).wrapping_add(linked_at(head));
        loads(head).any(|load| load.address.wrapping_sub(load.offset) == linked)
    }

    /// Its headers: the process's own copy, or failing that the file's.
    pub fn headers(&self) -> Option<&Elf> {
        self.head.as_ref().or_else(|| Some(&self.binary.get()?.as_ref().ok()?.elf))
    }

    /// How far above its linked address it was loaded.
    pub fn bias(&self) -> u64 {
        self.range.start.wrapping_sub(self.headers().map_or(0, linked_at))
    }
}

/// The address that a file's ELF header was linked at.
pub fn linked_at(elf: &Elf) -> u64 {
    loads(elf).next().map_or(0, |first| first.address.wrapping_sub(first.offset))
}
