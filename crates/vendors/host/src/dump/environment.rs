//! A core's environment variables. A search for `RANK=` would also find a launcher's copies of its
//! children's, so only the process's own array is read.

use memchr::memmem;
use wavetrap_binary::ReadAt;
use wavetrap_debuginfo::unwind::Memory;

use super::Core;
use super::notes::AT_EXECFN;

const MOST_VARIABLES: u64 = 100_000;
/// Longer ones name no rank or host.
const LONGEST_VARIABLE: usize = 1024;

impl Core {
    /// Each as `NAME=value`.
    pub(super) fn environment(&self) -> Vec<String> {
        let array = self.current_environment().or_else(|| self.first_environment());
        let pointer = |index: u64| self.memory.word(array?.checked_add(index * 8)?);
        let pointers = (0..MOST_VARIABLES).map_while(pointer).take_while(|pointer| *pointer != 0);
        pointers.filter_map(|pointer| self.memory.c_string(pointer, LONGEST_VARIABLE)).collect()
    }

    /// Has what `setenv` added, as workers that a Python parent spawns do with their ranks.
    fn current_environment(&self) -> Option<u64> {
        let is_usable = |array: &u64| self.memory.word(*array).is_some_and(|first| first != 0);
        self.library_variables("__environ").find(is_usable)
    }

    /// At the top of the first stack: the array, a null, then the auxiliary vector.
    fn first_environment(&self) -> Option<u64> {
        let (start, stack) = self.memory.mapping_at(self.notes.auxiliary_value(AT_EXECFN)?)?;
        let vector = self.notes.auxiliary.get(..64)?;
        let end = memmem::rfind(&stack, vector)?;
        let slots = (0..end.checked_sub(8)?).rev().skip(7).step_by(8);
        // `unsetenv` closes up the array, which leaves more nulls at its end.
        let is_null = |slot: &usize| stack.u64_at(*slot) == Some(0);
        let first = slots.skip_while(is_null).take_while(|slot| !is_null(slot)).last()?;
        start.checked_add(first as u64)
    }
}
