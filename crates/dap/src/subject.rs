//! What the editor may ask of dumps and of live jobs alike.

use std::ops::Range;

use wavetrap_debugger::{Debugger, Result};
use wavetrap_model::Frame;

/// The most rows of one answer. An editor that pages asks for fewer.
pub const MOST_ROWS: u64 = 1000;

/// A frame of one of the editor's threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct At {
    pub thread: usize,
    pub frame: usize,
}

/// An address, and the number that the subject gave to the memory which it is in.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: u64,
    pub owner: Option<usize>,
}

impl Pointer {
    /// The protocol's `memoryReference`.
    pub fn reference(self) -> String {
        let owner = self.owner.map(|owner| format!("@{owner}"));
        format!("{:#x}{}", self.address, owner.unwrap_or_default())
    }

    pub fn parse(reference: &str) -> Option<Self> {
        let (address, owner) = match reference.split_once('@') {
            Some((address, owner)) => (address, Some(owner.parse().ok()?)),
            None => (reference, None),
        };
        let address = wavetrap_vendor::engine::address(address).or(address.parse().ok())?;
        Some(Self { address, owner })
    }
}

pub struct Scope {
    pub name: String,
    /// `locals`, `arguments` or `registers`.
    pub hint: &'static str,
    pub children: usize,
}

#[derive(Default)]
pub struct Variable {
    pub name: String,
    pub value: String,
    pub type_name: Option<String>,
    /// The handle of its parts, or 0.
    pub children: usize,
    /// How many of those there are, if it is an array.
    pub length: Option<u64>,
    pub memory: Option<Pointer>,
}

impl Variable {
    pub fn plain(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into(), ..Self::default() }
    }

    /// The row that stands for the elements after those that were listed.
    pub fn rest(count: u64) -> Self {
        Self::plain("...", format!("{count} more; `print` in the console takes a slice"))
    }
}

pub struct Instruction {
    pub address: u64,
    pub bytes: String,
    pub text: String,
    pub place: Frame,
}

/// Instructions in a row, and how many the first lies after the one that was asked about.
pub struct Code {
    pub first: i64,
    pub instructions: Vec<Instruction>,
}

pub trait Subject {
    fn threads(&self) -> Vec<(usize, String)>;

    /// With the owner of its code.
    fn stack(&mut self, debugger: &Debugger, thread: usize) -> Result<(Vec<Frame>, usize)>;

    /// A short name for why a thread failed, and the whole story.
    fn exception(&self, debugger: &Debugger, thread: usize) -> Result<(String, String)>;

    fn scopes(&mut self, debugger: &mut Debugger, at: At) -> Result<Vec<Scope>>;

    /// An array gives only the elements of `page`.
    fn variables(
        &mut self,
        debugger: &mut Debugger,
        handle: usize,
        page: Page,
    ) -> Result<Vec<Variable>>;

    /// Without a frame, in the one where the stop was.
    fn evaluate(&mut self, debugger: &mut Debugger, at: Option<At>, text: &str)
    -> Result<Variable>;

    /// Makes the console's commands mean this frame.
    fn select(&mut self, debugger: &mut Debugger, at: At) -> Result<()>;

    fn read(&self, debugger: &mut Debugger, start: Pointer, size: u64) -> Result<Vec<u8>>;

    /// At least those of `window` that are in the same function, counted from `middle`.
    fn code(&self, debugger: &mut Debugger, middle: Pointer, window: Range<i64>) -> Result<Code>;
}

#[derive(Clone, Copy, Default)]
pub struct Page {
    pub start: u64,
    /// 0 is all.
    pub count: u64,
}

impl Page {
    /// The elements to list, and a row for those that were asked for beyond them.
    pub fn of(self, length: u64) -> (Range<u64>, Option<Variable>) {
        let start = self.start.min(length);
        let wanted = if self.count == 0 { length - start } else { self.count.min(length - start) };
        let left_out = wanted.saturating_sub(MOST_ROWS);
        (start..start + wanted - left_out, (left_out > 0).then(|| Variable::rest(left_out)))
    }
}

/// Things that the editor knows by number. No number is used twice, so an old one is refused.
pub struct Handles<T> {
    first: usize,
    items: Vec<T>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { first: 1, items: Vec::new() }
    }
}

impl<T> Handles<T> {
    pub fn add(&mut self, item: T) -> usize {
        self.items.push(item);
        self.first + self.items.len() - 1
    }

    /// The number that an equal one has, or else a new one.
    pub fn number(&mut self, item: T) -> usize
    where
        T: PartialEq,
    {
        let known = self.items.iter().rposition(|known| *known == item);
        known.map(|index| self.first + index).unwrap_or_else(|| self.add(item))
    }

    pub fn get(&self, handle: usize) -> Result<&T> {
        let item = handle.checked_sub(self.first).and_then(|index| self.items.get(index));
        item.ok_or_else(|| "that is not of this stop; select a frame again".into())
    }

    pub fn forget(&mut self) {
        self.first += self.items.len();
        self.items.clear();
    }
}
