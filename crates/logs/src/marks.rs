//! What any thread can find out about a block: which of its lines are worth parsing.

use std::sync::PoisonError;

use crate::blocks::{self, Raw};
use crate::census::{self, Known};
use crate::triggers::{Hit, Triggers};

pub struct Marked<T> {
    pub text: String,
    pub line_ends: u64,
    pub marks: Vec<Mark>,
    pub hits: Vec<Hit<T>>,
}

pub struct Mark {
    pub start: usize,
    /// Of the line, in its block.
    pub index: u64,
    /// Without a trigger, the line is wanted only if this label turns out to be new.
    pub label: Option<u64>,
}

impl<T: Copy + Ord> Marked<T> {
    pub fn new(block: Raw, triggers: &Triggers<T>, known: &Known) -> Self {
        let text = block.plain();
        let known = known.read().unwrap_or_else(PoisonError::into_inner);
        let (hits, mut marks) = (triggers.hits(text.as_bytes()), Vec::new());
        let mut ahead = &hits[..];
        let (mut start, mut index) = (0, 0);
        for line in blocks::lines(&text) {
            let end = start + line.len();
            if !take_before(&mut ahead, end).is_empty() {
                marks.push(Mark { start, index, label: None });
            } else if let label @ 1.. = census::labels(line.as_bytes())
                && !known.contains(&label)
            {
                marks.push(Mark { start, index, label: Some(label) });
            }
            index += u64::from(end < text.len());
            start = end + 1;
        }
        Self { text, line_ends: index, marks, hits }
    }
}

/// Splits off those that start before `end`.
#[inline]
pub fn take_before<'a, T>(hits: &mut &'a [Hit<T>], end: usize) -> &'a [Hit<T>] {
    let taken;
    (taken, *hits) = hits.split_at(hits.iter().take_while(|hit| hit.start < end).count());
    taken
}
