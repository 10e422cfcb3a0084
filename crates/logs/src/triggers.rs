//! Finds the few lines of a log that any entry or grammar wants.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use rustc_hash::FxHashMap;

const GRAM: usize = 6;
const TABLE_BITS: u32 = 18;
/// The shortest literal sets the sieve's stride, so the few below this are searched for apart.
const LONG: usize = 9;
const STRIDE: usize = LONG - GRAM + 1;

pub struct Triggers<T> {
    long: Sieve<T>,
    short: Vec<(T, &'static str)>,
    any_short: AhoCorasick,
}

impl<T: Copy + Ord> Triggers<T> {
    pub fn new(triggers: &[(T, &'static str)]) -> Self {
        let (long, short): (Vec<(T, &str)>, Vec<_>) =
            triggers.iter().copied().partition(|it| it.1.len() >= LONG);
        let mut builder = AhoCorasick::builder();
        let any_short =
            builder.match_kind(MatchKind::LeftmostFirst).build(short.iter().map(|it| it.1));
        Self { long: Sieve::new(&long), short, any_short: any_short.expect("a few literals fit") }
    }

    /// A position inside the first trigger of each length.
    fn find(&self, is_long: bool, text: &[u8]) -> Option<usize> {
        match is_long {
            true => self.long.search(text, |_| true),
            false => self.any_short.find(text).map(|it| it.start()),
        }
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        [true, false].into_iter().any(|is_long| self.find(is_long, text).is_some())
    }

    pub fn hits<'a>(&'a self, block: &'a [u8]) -> Hits<'a, T> {
        let next = [false, true].map(|is_long| self.find(is_long, block).unwrap_or(usize::MAX));
        Hits { triggers: self, block, next }
    }

    /// Fills `owners`, in their order.
    pub fn owners(&self, line: &str, owners: &mut Vec<T>) {
        owners.clear();
        let mut rest = line.as_bytes();
        self.long.search(rest, |owner| {
            owners.extend((!owners.contains(&owner)).then_some(owner));
            false
        });
        while let Some(at) = self.find(false, rest) {
            let here = self.short.iter().filter(|it| rest[at..].starts_with(it.1.as_bytes()));
            owners.extend(here.map(|it| it.0));
            rest = &rest[at + 1..];
        }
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
struct Sieve<T> {
    /// A bit for the hash of each piece, few enough for the processor's nearest cache.
    filter: Box<[u64; 1 << (TABLE_BITS - 6)]>,
    candidates: FxHashMap<u64, Vec<Candidate<T>>>,
}

/// A literal that has some piece, and where.
struct Candidate<T> {
    owner: T,
    literal: &'static [u8],
    offset: usize,
}

impl<T: Copy> Sieve<T> {
    fn new(literals: &[(T, &'static str)]) -> Self {
        let mut sieve = Self { filter: Box::new([0; _]), candidates: FxHashMap::default() };
        for (owner, literal) in literals.iter().map(|(owner, text)| (*owner, text.as_bytes())) {
            let start = rarest_stretch(literal, LONG);
            for offset in start..start + STRIDE {
                let piece = piece(&literal[offset..]);
                sieve.filter[hash(piece) / 64] |= 1 << (hash(piece) % 64);
                sieve.candidates.entry(piece).or_default().push(Candidate {
                    owner,
                    literal,
                    offset,
                });
            }
        }
        sieve
    }

    #[inline]
    fn may_have(&self, piece: u64) -> bool {
        self.filter[hash(piece) / 64] >> (hash(piece) % 64) & 1 != 0
    }

    /// Offers the owner of each literal in `text` until one `is_enough`, and returns where that was.
    #[inline]
    fn search(&self, text: &[u8], mut is_enough: impl FnMut(T) -> bool) -> Option<usize> {
        const SAMPLES: usize = 8;
        let mut at = 0;
        // Several samples at once, so that one check of the length serves them all.
        while let Some(ahead) = text[at..].first_chunk::<{ SAMPLES * STRIDE + 4 }>() {
            for offset in (0..SAMPLES).map(|sample| sample * STRIDE) {
                if self.may_have(piece(&ahead[offset..]))
                    && self.offer(text, at + offset, &mut is_enough)
                {
                    return Some(at + offset);
                }
            }
            at += SAMPLES * STRIDE;
        }
        let mut rest = (at..(text.len() + 1).saturating_sub(GRAM)).step_by(STRIDE);
        rest.find(|at| self.may_have(piece(&text[*at..])) && self.offer(text, *at, &mut is_enough))
    }

    #[cold]
    fn offer(&self, text: &[u8], at: usize, is_enough: &mut impl FnMut(T) -> bool) -> bool {
        self.candidates.get(&piece(&text[at..])).into_iter().flatten().any(|it| {
            at.checked_sub(it.offset).is_some_and(|start| text[start..].starts_with(it.literal))
                && is_enough(it.owner)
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
