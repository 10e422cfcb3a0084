//! Where a PTX register is. DWARF names those, and only this table leads on to the machine's.

use wavetrap_binary::Cursor;

pub const SECTION: &str = ".nv_debug_info_reg_sass";

/// A location is one of these in its top byte, and a number below.
pub const PREDICATE: u32 = 2;
pub const HALF_REGISTER: u32 = 4;
pub const REGISTER: u32 = 5;
pub const LOCAL: u32 = 6;
pub const LOCAL_FROM_REGISTER: u32 = 7;
pub const UNIFORM_PREDICATE: u32 = 9;
pub const HALF_UNIFORM_REGISTER: u32 = 10;
pub const UNIFORM_REGISTER: u32 = 11;

/// The location of each word of a register at `offset` in a function, low word first.
pub fn locations(table: &[u8], function: &str, register: &[u8], offset: u64) -> Vec<Option<u32>> {
    const MOST_WORDS: usize = 4;
    let mut words = Vec::new();
    let mut cursor = Cursor::new(table, "the map of registers");
    let mut read = || {
        while !cursor.rest().is_empty() {
            let is_function = cursor.c_string()? == function.as_bytes();
            for _ in 0..cursor.u32()? {
                let (word, name) = (cursor.u32()? as usize, cursor.c_string()?);
                let (location, start, end) = (cursor.u32()?, cursor.u32()?, cursor.u32()?);
                if is_function && name == register && word < MOST_WORDS {
                    words.resize(words.len().max(word + 1), None);
                    // The last instruction that reads it is the one at `end`.
                    if (start.into()..=end.into()).contains(&offset) {
                        words[word].get_or_insert(location);
                    }
                }
            }
        }
        wavetrap_binary::Result::Ok(())
    };
    // What comes before any damage is still of use.
    read().ok();
    words
}
