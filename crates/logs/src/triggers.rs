//! Finds the few lines of a log that any grammar wants.

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// A set of grammars, by index.
pub type Wanted = u128;

const GRAM: usize = 4;
const TABLE_BITS: u32 = 16;

pub struct Triggers {
    automaton: AhoCorasick,
    /// For each pattern, the grammar that it is from.
    owners: Vec<usize>,
    longest: usize,
    sieve: Sieve,
}

impl Triggers {
    pub fn new(triggers: &[(usize, &'static str)]) -> Self {
        let texts = || triggers.iter().map(|(_, text)| *text);
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .prefilter(false)
            .build(texts())
            .expect("a few hundred literals fit");
        Self {
            automaton,
            owners: triggers.iter().map(|(owner, _)| *owner).collect(),
            longest: texts().map(str::len).max().unwrap_or(0),
            sieve: Sieve::new(&texts().collect::<Vec<_>>()),
        }
    }

    /// The position of some trigger in the first line of `text` that has one.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.sieve.find(text)
    }

    pub fn wanted_by(&self, line: &str) -> Wanted {
        let Some(first) = self.find(line.as_bytes()) else { return 0 };
        let rest = &line.as_bytes()[first.saturating_sub(self.longest)..];
        let matches = self.automaton.find_overlapping_iter(rest);
        matches.fold(0, |wanted, found| wanted | 1 << self.owners[found.pattern()])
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
        let shortest = literals.iter().map(|literal| literal.len()).min().unwrap_or(GRAM);
        assert!(shortest >= GRAM, "a trigger is too short");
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
        let triggers = Triggers::new(&[(0, "Xid (PCI:"), (3, "Memory access fault by")]);
        for padding in 0..20 {
            for (text, wanted) in [("Xid (PCI:", 1), ("Memory access fault by", 8), ("Xid (PC", 0)]
            {
                assert_eq!(triggers.wanted_by(&(" ".repeat(padding) + text)), wanted);
            }
        }
    }
}
