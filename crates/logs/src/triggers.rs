//! Finds the few lines of a log that any entry or grammar wants.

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

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.any_short.is_match(text) || self.long.search(text, |_| true)
    }

    /// All of them, by their starts.
    pub fn hits(&self, text: &[u8]) -> Vec<Hit<T>> {
        let mut hits = Vec::new();
        self.long.search(text, |hit| {
            hits.push(hit);
            false
        });
        let mut from = 0;
        while let Some(start) = self.any_short.find(&text[from..]).map(|it| from + it.start()) {
            let here = self.short.iter().filter(|it| text[start..].starts_with(it.1.as_bytes()));
            hits.extend(here.map(|&(owner, it)| Hit { start, end: start + it.len(), owner }));
            from = start + 1;
        }
        hits.sort_by_key(|hit| hit.start);
        hits
    }
}

/// Where a trigger is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit<T> {
    pub start: usize,
    pub end: usize,
    pub owner: T,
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

    /// Offers each literal in `text` until one `is_enough`, and returns whether one was.
    #[inline]
    fn search(&self, text: &[u8], mut is_enough: impl FnMut(Hit<T>) -> bool) -> bool {
        const SAMPLES: usize = 8;
        let mut at = 0;
        // Several samples at once, so that one check of the length serves them all.
        while let Some(ahead) = text[at..].first_chunk::<{ SAMPLES * STRIDE + 4 }>() {
            for offset in (0..SAMPLES).map(|sample| sample * STRIDE) {
                if self.may_have(piece(&ahead[offset..]))
                    && self.offer(text, at + offset, &mut is_enough)
                {
                    return true;
                }
            }
            at += SAMPLES * STRIDE;
        }
        let mut rest = (at..(text.len() + 1).saturating_sub(GRAM)).step_by(STRIDE);
        rest.any(|at| self.may_have(piece(&text[at..])) && self.offer(text, at, &mut is_enough))
    }

    #[cold]
    fn offer(&self, text: &[u8], at: usize, is_enough: &mut impl FnMut(Hit<T>) -> bool) -> bool {
        let Some(candidates) = self.candidates.get(&piece(&text[at..])) else { return false };
        candidates.iter().any(|&Candidate { owner, literal, offset }| {
            let Some(start) = at.checked_sub(offset) else { return false };
            let end = start + literal.len();
            text.get(start) == literal.first()
                && text.get(start..end) == Some(literal)
                && is_enough(Hit { start, end, owner })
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
    // A piece of one word, such as `memory`, is in many more lines than one that spans two.
    let is_one_word = |piece: &&[u8]| piece.trim_ascii().iter().all(u8::is_ascii_lowercase);
    let rarest = literal.windows(length).enumerate().min_by_key(|(_, stretch)| {
        let words = stretch.windows(GRAM).filter(is_one_word).count();
        stretch.iter().map(commonness).sum::<usize>() + 4 * words
    });
    rarest.map_or(0, |(start, _)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_is_found_at_every_alignment() {
        let triggers =
            Triggers::new(&[(0, "Xid (PCI:"), (3, "Memory access fault by"), (4, "EZ99")]);
        let cases = [
            ("Xid (PCI:", &[(0, 9, 0)][..]),
            ("EZ99 Memory access fault by", &[(0, 4, 4), (5, 27, 3)]),
            ("Xid (PC", &[]),
        ];
        for (padding, (text, wanted)) in (0..80).flat_map(|padding| cases.map(|it| (padding, it))) {
            let line = " ".repeat(padding) + text;
            let hits = triggers.hits(line.as_bytes());
            let hits = hits.iter().map(|it| (it.start - padding, it.end - padding, it.owner));
            assert_eq!(hits.collect::<Vec<_>>(), wanted);
            assert_eq!(triggers.is_in(line.as_bytes()), !wanted.is_empty());
        }
    }
}
