//! Where a thread has its copy of a module's thread-local variables.

use wavetrap_debuginfo::process::Module;
use wavetrap_debuginfo::unwind::{Architecture, Memory};
use wavetrap_model::{Missing, base_name};

use super::Core;
use super::modules::MOST_LIBRARIES;
use super::notes::HostThread;

const PT_TLS: u32 = 7;
/// Of glibc's vector of a thread's blocks.
const SLOT_SIZE: u64 = 16;

impl Core {
    pub(super) fn thread_block(
        &self,
        thread: &HostThread,
        module: &Module,
    ) -> Result<u64, Missing> {
        let pointer = thread.thread_pointer(self.architecture).ok_or(Missing::NotDumped)?;
        if self.is_executable(module) {
            return self.program_block(pointer, module).ok_or(Missing::NotDumped);
        }
        let field = |name| {
            let why = "a library's thread-local variables, unless glibc's files are at hand";
            let offset = self.link_field(name).ok_or(Missing::Unsupported(why.into()))?;
            let link = self.link_of(module).ok_or(Missing::NotDumped)?;
            self.memory.word(link.wrapping_add(offset)).ok_or(Missing::NotDumped)
        };
        // The libraries that a program starts with have a fixed place, as the program has.
        let offset = field("_thread_db_link_map_l_tls_offset")?;
        match self.architecture {
            _ if offset.cast_signed() <= 0 => {
                self.late_block(pointer, field("_thread_db_link_map_l_tls_modid")?)
            }
            Architecture::X86_64 => Ok(pointer.wrapping_sub(offset)),
            Architecture::Aarch64 => Ok(pointer.wrapping_add(offset)),
        }
    }

    /// The ABI fixes this one.
    fn program_block(&self, pointer: u64, program: &Module) -> Option<u64> {
        let block = program.headers()?.segments().find(|segment| segment.kind == PT_TLS)?;
        let aligned = |size: u64| size.checked_next_multiple_of(block.alignment.max(1));
        Some(match self.architecture {
            Architecture::X86_64 => pointer.wrapping_sub(aligned(block.memory_size)?),
            Architecture::Aarch64 => pointer.wrapping_add(aligned(16)?),
        })
    }

    /// That of a library which was opened later is allocated when the thread first uses it.
    fn late_block(&self, pointer: u64, slot: u64) -> Result<u64, Missing> {
        let word = |address| self.memory.word(address).ok_or(Missing::NotDumped);
        let vector = word(match self.architecture {
            Architecture::X86_64 => pointer.wrapping_add(8),
            Architecture::Aarch64 => pointer,
        })?;
        if !(1..=word(vector.wrapping_sub(SLOT_SIZE))?).contains(&slot) {
            return Err(Missing::NotAllocated);
        }
        match word(vector.wrapping_add(slot.wrapping_mul(SLOT_SIZE)))? {
            0 | u64::MAX => Err(Missing::NotAllocated),
            block => Ok(block),
        }
    }

    /// glibc describes its private structures for debuggers: a field's size, count and offset.
    fn link_field(&self, name: &str) -> Option<u64> {
        let description = self.glibc_symbol(name)?;
        let mut offset = [0; 4];
        self.space.over(&self.memory).read(description.wrapping_add(8), &mut offset).ok()?;
        Some(u32::from_le_bytes(offset).into())
    }

    /// A module's entry in the dynamic loader's list.
    fn link_of(&self, module: &Module) -> Option<u64> {
        let word = |base: u64, offset: u64| self.memory.word(base.wrapping_add(offset));
        let first = word(self.glibc_symbol("_r_debug")?, 8);
        let links = std::iter::successors(first, |link| word(*link, 24)).take(MOST_LIBRARIES);
        let has_its_table =
            |link: &u64| word(*link, 16).is_some_and(|it| module.range.contains(&it));
        links.take_while(|link| *link != 0).find(has_its_table)
    }

    fn glibc_symbol(&self, name: &str) -> Option<u64> {
        const PARTS: [&str; 5] = ["libc.so", "libc-2", "libpthread", "ld-linux", "ld-2"];
        let is_part = |it: &&Module| PARTS.iter().any(|part| base_name(&it.path).starts_with(part));
        self.space.modules().iter().filter(is_part).find_map(|module| {
            let linked = self.space.binary(module)?.object().symbol(name)?.address;
            Some(module.bias().wrapping_add(linked))
        })
    }
}
