//! The variables of a Python frame.

use super::collections::MOST_NAMES;
use super::objects::{Heap, Release, Result, Unreadable};

/// Bits of `co_flags`.
const IS_FUNCTION: u64 = 1;
const GATHERS: u64 = 4 | 8;

#[derive(Clone, Copy, Debug)]
pub struct PythonFrame {
    pub release: Release,
    pub address: u64,
    pub code: u64,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub is_argument: bool,
    /// `None` before it is assigned, and after `del`.
    pub value: Option<u64>,
}

struct Offsets {
    /// In the code: the counts of positional and of keyword-only arguments, and its flags.
    counts: [u64; 3],
    globals: u64,
    /// The dict of a module's or a class's body.
    locals: u64,
    slots: u64,
}

impl Heap<'_> {
    fn offsets(&self) -> Offsets {
        let (counts, globals, locals, slots) = match self.release.minor {
            ..10 => ([16, 24, 36], 48, 56, 360),
            10 => ([16, 24, 36], 48, 56, 352),
            11 => ([56, 64, 48], 8, 24, 72),
            12 | 13 => ([52, 60, 48], 24, 40, 72),
            _ => ([52, 60, 48], 24, 40, 80),
        };
        Offsets { counts, globals, locals, slots }
    }

    /// The name of each slot, and whether a closure shares it through a cell.
    fn slot_names(&self, code: u64) -> Result<Vec<(String, bool)>> {
        const CELL_OR_FREE: u8 = 0x40 | 0x80;
        let names = |offset| -> Result<Vec<String>> {
            let (names, _) = self.tuple(self.field(code, offset)?, MOST_NAMES)?;
            names.into_iter().map(|name| self.name(name)).collect()
        };
        if self.release.minor < 11 {
            let shared = names(88)?.into_iter().chain(names(80)?).map(|name| (name, true));
            return Ok(names(72)?.into_iter().map(|name| (name, false)).chain(shared).collect());
        }
        let (kinds, _) = self.bytes_object(self.field(code, 104)?, MOST_NAMES)?;
        Ok(names(96)?.into_iter().zip(kinds.iter().map(|kind| kind & CELL_OR_FREE != 0)).collect())
    }

    pub fn variables(&self, frame: &PythonFrame) -> Result<Vec<Variable>> {
        if self.class_of(frame.code)?.name != "code" {
            return Err(Unreadable::Layout("this build of Python"));
        }
        let Offsets { counts, locals, slots, .. } = self.offsets();
        let [positional, by_name, flags] =
            counts.map(|it| self.number(self.at(frame.code, it), 0, 4));
        let flags = flags?;
        let arguments = positional? + by_name? + u64::from((flags & GATHERS).count_ones());
        let names = self.slot_names(frame.code)?;
        let words = self.words(frame.address.wrapping_add(slots), names.len() as u64)?;
        let mut variables: Vec<Variable> = Vec::new();
        for (position, ((name, is_shared), word)) in (0..).zip(names.into_iter().zip(words)) {
            // From 3.14 on the low bits are a tag.
            let mut value = word & !3;
            // A function that has only just started has not made its cells yet.
            if is_shared && value != 0 && self.class_of(value)?.name == "cell" {
                value = self.field(value, 16)?;
            }
            let value = Some(value).filter(|value| *value != 0);
            match variables.iter_mut().find(|known| known.name == name) {
                Some(known) => known.value = known.value.or(value),
                None => variables.push(Variable { name, is_argument: position < arguments, value }),
            }
        }
        // `.0` is what a comprehension iterates over.
        variables.retain(|variable| !variable.name.starts_with('.'));
        if flags & IS_FUNCTION == 0 {
            variables.retain(|variable| variable.value.is_some());
            for (name, value) in self.entries(self.word(frame.address, locals)?)? {
                variables.push(Variable { name, is_argument: false, value: Some(value) });
            }
        }
        Ok(variables)
    }

    pub fn globals(&self, frame: &PythonFrame) -> Result<Vec<(String, u64)>> {
        self.entries(self.word(frame.address, self.offsets().globals)?)
    }
}
