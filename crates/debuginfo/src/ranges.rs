//! Looking an address up among ranges that may nest or overlap.

use std::ops::Range;

pub(crate) struct RangeMap<T> {
    /// By start. Each row also holds the furthest end so far, which bounds a search backwards.
    rows: Vec<(Range<u64>, u64, T)>,
}

impl<T> RangeMap<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        let mut rows: Vec<_> = ranges.into_iter().map(|(range, value)| (range, 0, value)).collect();
        rows.sort_by_key(|row| row.0.start);
        let mut furthest = 0;
        for row in &mut rows {
            furthest = row.0.end.max(furthest);
            row.1 = furthest;
        }
        Self { rows }
    }

    /// The ranges that hold `address`, the latest start first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let before = &self.rows[..self.rows.partition_point(|row| row.0.start <= address)];
        let reaching = before.iter().rev().take_while(move |row| row.1 > address);
        reaching.filter(move |row| row.0.end > address).map(|row| (&row.0, &row.2))
    }

    /// Of equal ranges, the one that was given last.
    pub fn smallest(&self, address: u64) -> Option<&T> {
        self.covering(address).min_by_key(|(range, _)| range.end - range.start).map(|row| row.1)
    }
}
