//! Sets of ranks (or lanes, or cores), written as ranges.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{BitAnd, BitOrAssign, RangeInclusive, Sub};

use roaring::RoaringBitmap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankSet(RoaringBitmap);

impl RankSet {
    /// Above any job that exists, and low enough that a damaged range costs nothing.
    pub const MAX_RANK: u32 = (1 << 26) - 1;

    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `0,3-63`. `None` for anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::new();
        for part in text.split(',').map(str::trim) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
            if first > last || last > Self::MAX_RANK {
                return None;
            }
            set.0.insert_range(first..=last);
        }
        Some(set)
    }

    /// The set bits of a lane mask.
    pub fn from_mask(mask: u64) -> Self {
        (0..64).filter(|lane| mask >> lane & 1 == 1).collect()
    }

    pub fn insert(&mut self, rank: u32) {
        self.0.insert(rank);
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.contains(rank)
    }

    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.min()
    }

    pub fn last(&self) -> Option<u32> {
        self.0.max()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter()
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        let mut ranks = self.0.iter();
        std::iter::from_fn(move || ranks.next_range())
    }

    /// For a sentence: `rank 3`, `ranks 0-2,5`. A ragged set is cut short, with its size.
    pub fn describe(&self, noun: &str) -> String {
        const MOST_RANGES: usize = 8;
        if self.len() == 1 {
            return format!("{noun} {self}");
        }
        match self.ranges().nth(MOST_RANGES) {
            None => format!("{noun}s {self}"),
            Some(cut) => {
                let head = self & &Self::from(0..=cut.start() - 1);
                format!("{} {noun}s ({head},...)", self.len())
            }
        }
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.ranges().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, range.start())?;
            if range.start() != range.end() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

impl Hash for RankSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ranges().for_each(|range| range.hash(state));
    }
}

impl From<RangeInclusive<u32>> for RankSet {
    fn from(range: RangeInclusive<u32>) -> Self {
        let mut set = Self::new();
        set.0.insert_range(range);
        set
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self(ranks.into_iter().collect())
    }
}

impl Extend<u32> for RankSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, ranks: I) {
        self.0.extend(ranks);
    }
}

impl BitOrAssign<&RankSet> for RankSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0 |= &other.0;
    }
}

impl BitAnd for &RankSet {
    type Output = RankSet;

    fn bitand(self, other: Self) -> RankSet {
        RankSet(&self.0 & &other.0)
    }
}

impl Sub for &RankSet {
    type Output = RankSet;

    fn sub(self, other: Self) -> RankSet {
        RankSet(&self.0 - &other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_it_parsed() {
        assert_eq!(RankSet::parse("3-63, 0,64").unwrap().to_string(), "0,3-64");
        for bad in ["", "5-2", "x", "0-4000000000"] {
            assert_eq!(RankSet::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_ragged_set_is_cut_short() {
        let even: RankSet = (0..100).map(|half| half * 2).collect();
        assert_eq!(even.describe("rank"), "100 ranks (0,2,4,6,8,10,12,14,...)");
        assert_eq!(RankSet::from_mask(0b100).describe("lane"), "lane 2");
    }
}
