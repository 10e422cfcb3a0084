//! Finds the few lines of a log that any entry or grammar wants.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

const GRAM: usize = 4;
const TABLE_BITS: u32 = 16;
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
    stride: usize,
    /// For each hash of a piece, 1 + the index of its candidates.
    table: Vec<u16>,
    /// A literal, and where in it the piece lies.
    candidates: Vec<Vec<(&'static [u8], usize)>>,
}

impl Sieve {
    fn new(literals: &[&'static str]) -> Self {
        let shortest = literals.iter().map(|literal| literal.len()).min().unwrap_or(LONG);
        let stride = shortest - GRAM + 1;
        let mut sieve = Self { stride, table: vec![0; 1 << TABLE_BITS], candidates: Vec::new() };
        for literal in literals.iter().map(|literal| literal.as_bytes()) {
            let start = rarest_stretch(literal, shortest);
            for offset in start..start + stride {
                let slot = &mut sieve.table[hash(&literal[offset..])];
                if *slot == 0 {
                    sieve.candidates.push(Vec::new());
                    *slot = sieve.candidates.len() as u16;
                }
                sieve.candidates[usize::from(*slot) - 1].push((literal, offset));
            }
        }
        sieve
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        (0..text.len().saturating_sub(GRAM - 1)).step_by(self.stride).find(|&at| {
            let slot = usize::from(self.table[hash(&text[at..])]);
            slot != 0
                && self.candidates[slot - 1].iter().any(|(literal, offset)| {
                    at.checked_sub(*offset).is_some_and(|start| text[start..].starts_with(literal))
                })
        })
    }
}

#[inline]
fn hash(bytes: &[u8]) -> usize {
    let gram = u32::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default());
    (gram.wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS)) as usize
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
