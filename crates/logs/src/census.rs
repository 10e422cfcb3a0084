//! Finds the first line of each writer without parsing the others, so that every rank that speaks
//! is counted in a log of any length.

use std::hash::BuildHasher;
use std::sync::{PoisonError, RwLock};

use rustc_hash::{FxBuildHasher, FxHashSet};

const MOST_LABELS: usize = 1 << 20;
/// The furthest that a bracket's end is looked for.
const WIDEST: usize = 96;

/// The labels of the blocks that have been read, for the threads that mark the coming ones.
pub type Known = RwLock<FxHashSet<u64>>;

#[derive(Default)]
pub struct Census {
    labels: FxHashSet<u64>,
    unpublished: Vec<u64>,
}

impl Census {
    /// Whether the label is seen for the first time. One that is no writer's costs only time.
    pub fn is_new(&mut self, label: u64) -> bool {
        let is_new = self.labels.len() < MOST_LABELS && self.labels.insert(label);
        self.unpublished.extend(is_new.then_some(label));
        is_new
    }

    pub fn count(&self) -> usize {
        self.labels.len()
    }

    pub fn publish(&mut self, known: &Known) {
        if !self.unpublished.is_empty() {
            let mut known = known.write().unwrap_or_else(PoisonError::into_inner);
            known.extend(self.unpublished.drain(..));
        }
    }
}

/// A hash of all that could be labels at the start of a line, without its stamps. 0 for none.
#[inline]
pub fn labels(line: &[u8]) -> u64 {
    early_rank(line).unwrap_or_else(|| hash_labels::<false>(line))
}

/// The usual start in a large log, read with hardly a branch: PyTorch's `[rank3]:`, after at most a
/// label that is too short to hold a time.
#[inline]
fn early_rank(line: &[u8]) -> Option<u64> {
    const ONES: u128 = u128::MAX / 255;
    let start: &[u8; 20] = line.first_chunk()?;
    let head = u128::from_le_bytes(*start.first_chunk()?);
    let find = |wanted: u8| {
        let differences = head ^ (ONES * u128::from(wanted));
        (differences.wrapping_sub(ONES) & !differences & (ONES << 7)).trailing_zeros() as usize / 8
    };
    let (open, close) = (find(b'['), find(b']'));
    let is_rank = open < 8 && close < 16 && open < close && start[open..].starts_with(b"[rank");
    let is_last = || !start[close + 2..close + 4].iter().any(|it| matches!(it, b'[' | b'('));
    (is_rank && start[close + 1] == b':' && is_last())
        .then(|| FxBuildHasher.hash_one(head << (128 - 8 * close)).max(1))
}

/// As [`labels`], of only the first, which all the lines of one writer share.
#[inline]
pub fn first_label(line: &[u8]) -> u64 {
    hash_labels::<true>(line)
}

#[inline]
fn hash_labels<const FIRST: bool>(mut line: &[u8]) -> u64 {
    let mut hash = 0_u64;
    for _ in 0..8 {
        line = line.trim_ascii_start();
        let (label, length) = match line.first() {
            Some(b'[') => bracketed(line),
            Some(b'(') => match find(line, b')') {
                Some(end) if find(line, b'=').is_some_and(|at| at < end) => (&line[..end], end + 1),
                _ => break,
            },
            Some(b'>' | b'|' | b':') => (&line[..0], 1),
            Some(b'<') => {
                (&line[..0], line.iter().take(10).position(|it| *it == b'>').unwrap_or(0))
            }
            Some(b'0'..=b'9' | b'a'..=b'z') => word(line),
            _ => break,
        };
        if length == 0 {
            break;
        }
        if !label.is_empty() {
            hash = FxBuildHasher.hash_one((hash, label));
            // PyTorch's label is the innermost, unless another writer's line is torn into it.
            let is_last = || {
                label.starts_with(b"rank")
                    && !line[length..].iter().take(3).any(|it| matches!(it, b'[' | b'('))
            };
            if FIRST || is_last() {
                break;
            }
        }
        line = &line[length..];
    }
    hash
}

/// Eight bytes at a time: labels are too short for a call of `memchr` to pay.
#[inline]
fn find(line: &[u8], wanted: u8) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = line[..line.len().min(WIDEST)].as_chunks();
    for (index, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(wanted));
        let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if zeros != 0 {
            return Some(index * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + rest.iter().position(|byte| *byte == wanted)?)
}

/// The label in `[...]`, and the length of the whole.
#[inline]
fn bracketed(line: &[u8]) -> (&[u8], usize) {
    let Some(end) = find(line, b']') else {
        return (&[], 0);
    };
    let inside = &line[1..end];
    let label = match inside {
        // SGLang's workers follow the time.
        [_, _, _, _, b'-', ..] if inside[0].is_ascii_digit() => {
            let name = inside.iter().skip(19).position(|byte| *byte == b' ');
            name.map_or(&[][..], |at| &inside[19 + at..])
        }
        [b'0'..=b'9', ..]
            if inside.iter().any(|byte| matches!(byte, b'.' | b'/' | b':'))
                && !inside.contains(&b',') =>
        {
            &[]
        }
        _ if find(line, b' ').is_some_and(|at| at < end) && !inside.ends_with(b":0") => &[],
        _ => inside,
    };
    (label, end + 1)
}

/// `3:` and `node1:` are labels. A date, a time and a container's stream come before them.
#[inline]
fn word(line: &[u8]) -> (&[u8], usize) {
    let end = find(line, b' ').unwrap_or(0);
    match &line[..end] {
        [b'0'..=b'9', _, _, _, b'-', ..] | [b'0'..=b'9', _, b':', _, _, b':', ..] => (&[], end),
        b"stdout" | b"stderr" => (&[], line.len().min(end + 2)),
        // A row of a dump of memory.
        [b'0', b'x', ..] => (&[], 0),
        label @ [.., b':'] => (label, end),
        _ => (&[], 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_is_new_once_whatever_the_time() {
        for form in [
            "[rank@]:[E1203 10:13:#0.1 a.cpp:6] step #",
            "  @: [rank@]: # is the step, of 900",
            "[rank@]: (Worker pid=7@) step # of 900",
            " @: [#/900] step #",
            "[1,@]<stdout>:step #",
            "2026-01-02T03:04:0#.0Z stdout F 7: [rank@]: step #",
            "(Worker_TP@ pid=70@) INFO 03-04 12:00:0# [a.py:1] step",
            "[2031-03-04 09:10:0# DP0 TP@] Decode batch",
            "[161340112#.440695] [nid01:11@  :0] step",
            "node@: step #",
        ] {
            let mut census = Census::default();
            let news = [(1, 1), (1, 2), (2, 3), (1, 4), (2, 5)].map(|(writer, time)| {
                let line = form.replace('@', &writer.to_string()).replace('#', &time.to_string());
                census.is_new(labels(line.as_bytes()))
            });
            assert_eq!(news, [true, false, true, false, false], "{form}");
        }
    }
}
