//! Finds the few lines of a log that any entry or grammar wants.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use rustc_hash::FxHashMap;

const GRAM: usize = 6;
const TABLE_BITS: u32 = 18;
/// The shortest literal sets the sieve's stride, so the few below this are searched for apart.
const LONG: usize = 9;

pub struct Triggers<T> {
    automaton: AhoCorasick,
    /// For each pattern, who it is from.
    owners: Vec<T>,
    longest: usize,
    long: Sieve,
    short: AhoCorasick,
}

impl<T: Copy + Ord> Triggers<T> {
    pub fn new(triggers: &[(T, &'static str)]) -> Self {
        let texts = || triggers.iter().map(|(_, text)| *text);
        let (long, short): (Vec<_>, Vec<_>) = texts().partition(|text| text.len() >= LONG);
        let mut all = AhoCorasick::builder();
        all.kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false);
        let short = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(short);
        Self {
            automaton: all.build(texts()).expect("a few thousand literals fit"),
            owners: triggers.iter().map(|(owner, _)| *owner).collect(),
            longest: texts().map(str::len).max().unwrap_or(0),
            long: Sieve::new(&long),
            short: short.expect("a few thousand literals fit"),
        }
    }

    /// The position of some trigger of each length, among the first.
    fn find(&self, is_long: bool, text: &[u8]) -> Option<usize> {
        if is_long { self.long.find(text) } else { self.short.find(text).map(|it| it.start()) }
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.automaton.is_match(text)
    }

    pub fn hits<'a>(&'a self, block: &'a [u8]) -> Hits<'a, T> {
        let next = [false, true].map(|is_long| self.find(is_long, block).unwrap_or(usize::MAX));
        Hits { triggers: self, block, next }
    }

    /// Fills `owners`, in their order.
    pub fn owners(&self, line: &str, owners: &mut Vec<T>) {
        owners.clear();
        let line = line.as_bytes();
        let Some(first) = [false, true].iter().filter_map(|it| self.find(*it, line)).min() else {
            return;
        };
        let matches =
            self.automaton.find_overlapping_iter(&line[first.saturating_sub(self.longest)..]);
        owners.extend(matches.map(|found| self.owners[found.pattern()]));
        owners.sort_unstable();
        owners.dedup();
    }
}

/// Where in a block the next short trigger is, and the next long one.
pub struct Hits<'a, T> {
    triggers: &'a Triggers<T>,
    block: &'a [u8],
    next: [usize; 2],
}

impl<T: Copy + Ord> Hits<'_, T> {
    /// It must be asked of every line, in order.
    #[inline]
    pub fn is_in(&mut self, line: Range<usize>) -> bool {
        let is_in = self.next[0].min(self.next[1]) < line.end;
        if is_in {
            for (next, is_long) in self.next.iter_mut().zip([false, true]) {
                if *next < line.end {
                    let found = self.triggers.find(is_long, &self.block[line.end..]);
                    *next = found.map_or(usize::MAX, |at| line.end + at);
                }
            }
        }
        is_in
    }
}

/// An automaton over this many literals reads one byte at a time, several times slower than a
/// disk cache delivers them. Every literal is long, so it is enough to sample a few bytes at a
/// fixed stride and look them up among the literals' pieces.
struct Sieve {
    /// A bit for the hash of each piece, few enough for the processor's nearest cache.
    filter: Box<[u64; 1 << (TABLE_BITS - 6)]>,
    /// For each piece, the literals that have it, and where.
    candidates: FxHashMap<u64, Vec<(&'static [u8], usize)>>,
}

impl Sieve {
    const STRIDE: usize = LONG - GRAM + 1;

    fn new(literals: &[&'static str]) -> Self {
        let mut sieve = Self { filter: Box::new([0; _]), candidates: FxHashMap::default() };
        for literal in literals.iter().map(|literal| literal.as_bytes()) {
            let start = rarest_stretch(literal, LONG);
            for offset in start..start + Self::STRIDE {
                let piece = piece(&literal[offset..]);
                sieve.filter[hash(piece) / 64] |= 1 << (hash(piece) % 64);
                sieve.candidates.entry(piece).or_default().push((literal, offset));
            }
        }
        sieve
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at + GRAM <= text.len() {
            let piece = piece(&text[at..]);
            let may_be = self.filter[hash(piece) / 64] >> (hash(piece) % 64) & 1 != 0;
            if may_be && self.is_at(text, at, piece) {
                return Some(at);
            }
            at += Self::STRIDE;
        }
        None
    }

    #[cold]
    fn is_at(&self, text: &[u8], at: usize, piece: u64) -> bool {
        self.candidates.get(&piece).into_iter().flatten().any(|(literal, offset)| {
            at.checked_sub(*offset).is_some_and(|start| text[start..].starts_with(literal))
        })
    }
}

/// The first [`GRAM`] bytes, as a number.
#[inline]
fn piece(bytes: &[u8]) -> u64 {
    let near_end = || bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    bytes.first_chunk().map_or_else(near_end, |it| u64::from_le_bytes(*it)) << (64 - 8 * GRAM)
}

#[inline]
fn hash(piece: u64) -> usize {
    (piece.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize
}

/// Where in a literal the `length` bytes lie that look least like ordinary log text.
fn rarest_stretch(literal: &[u8], length: usize) -> usize {
    let commonness = |byte: &u8| match byte {
        b' ' | b'e' | b'r' | b'o' | b't' | b'i' | b'n' | b'a' | b's' | b'0'..=b'9' => 2,
        b'a'..=b'z' | b':' | b'=' | b'-' => 1,
        _ => 0,
    };
    let stretches = literal.windows(length).enumerate();
    let rarest = stretches.min_by_key(|(_, stretch)| stretch.iter().map(commonness).sum::<u32>());
    rarest.map_or(0, |(start, _)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_is_found_at_every_alignment() {
        let triggers =
            Triggers::new(&[(0, "Xid (PCI:"), (3, "Memory access fault by"), (4, "EZ99")]);
        let cases =
            [("Xid (PCI:", &[0][..]), ("Memory access fault by EZ99", &[3, 4]), ("Xid (PC", &[])];
        for (padding, (text, wanted)) in (0..20).flat_map(|padding| cases.map(|it| (padding, it))) {
            let (line, mut owners) = (" ".repeat(padding) + text, Vec::new());
            triggers.owners(&line, &mut owners);
            assert_eq!(owners, wanted);
            let block = format!("first\n{line}\nlast");
            let mut hits = triggers.hits(block.as_bytes());
            let lines = [0..5, 6..6 + line.len(), 7 + line.len()..block.len()];
            assert_eq!(lines.map(|it| hits.is_in(it)), [false, !wanted.is_empty(), false]);
        }
    }
}
