//! What any thread can find out about a block: which of its lines are worth parsing.

use std::sync::PoisonError;

use crate::blocks::{self, Raw};
use crate::census::{self, Known};
use crate::triggers::Triggers;

pub struct Marked {
    pub text: Vec<u8>,
    pub line_ends: u64,
    pub marks: Vec<Mark>,
}

pub struct Mark {
    pub start: usize,
    /// Of the line, in its block.
    pub index: u64,
    /// Without a trigger, the line is wanted only if this label turns out to be new.
    pub label: Option<u64>,
}

impl Marked {
    pub fn new<T: Copy + Ord>(block: Raw, triggers: &Triggers<T>, known: &Known) -> Self {
        let text = block.plain();
        let known = known.read().unwrap_or_else(PoisonError::into_inner);
        let (mut hits, mut marks) = (triggers.hits(&text), Vec::new());
        let (mut start, mut index) = (0, 0);
        for line in blocks::lines(&text) {
            let end = start + line.len();
            if hits.is_in(start..end) {
                marks.push(Mark { start, index, label: None });
            } else if let label @ 1.. = census::labels(line)
                && !known.contains(&label)
            {
                marks.push(Mark { start, index, label: Some(label) });
            }
            index += u64::from(end < text.len());
            start = end + 1;
        }
        Self { text, line_ends: index, marks }
    }
}
