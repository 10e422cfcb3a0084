//! What a sanitizer's reports of one bug add up to. A job may print millions, so they are summed
//! as they are read.

use std::collections::BTreeMap;

use crate::{Fields, ProcessId};

/// What a report means for the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Nature {
    /// A bad access or free, which normally ends the process or the kernel.
    Fatal,
    /// Two accesses, of which either may be reported first.
    Race,
    /// Something wrong that the program outlives.
    Survived,
    /// A runtime call that failed.
    FailedCall,
    /// A runtime call that returned the error of an earlier kernel.
    Aftermath,
    Leak,
    /// A leak or a failed call inside a library, which the program cannot fix.
    Noise,
    /// No bug: the tool did not do its work.
    Unchecked,
}

/// One process's share of a [`Tally`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    pub reports: u64,
    /// Of its first report.
    pub device: Fields,
    pub address: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub tool: &'static str,
    pub nature: Nature,
    /// How many of the reports were cut short, or lost their stacks among other processes' lines.
    pub incomplete: u64,
    /// The least and the greatest of each quantity, under its name in JSON.
    pub ranges: BTreeMap<&'static str, (u64, u64)>,
    pub sightings: BTreeMap<ProcessId, Sighting>,
}

impl Tally {
    const MOST_SIGHTINGS: usize = 1 << 20;

    pub fn new(tool: &'static str, nature: Nature) -> Self {
        Self { tool, nature, incomplete: 0, ranges: BTreeMap::new(), sightings: BTreeMap::new() }
    }

    /// Widens the range of a quantity to hold `value`, if that is known.
    pub fn measure(&mut self, name: &'static str, value: Option<u64>) {
        let Some(value) = value else { return };
        let (least, greatest) = self.ranges.entry(name).or_insert((value, value));
        (*least, *greatest) = (value.min(*least), value.max(*greatest));
    }

    pub fn sight(&mut self, mut process: ProcessId, sighting: Sighting) {
        if self.sightings.len() >= Self::MOST_SIGHTINGS && !self.sightings.contains_key(&process) {
            process = ProcessId::default();
        }
        let reports = sighting.reports;
        self.sightings.entry(process).and_modify(|all| all.reports += reports).or_insert(sighting);
    }

    pub fn add(&mut self, other: Self) {
        self.incomplete += other.incomplete;
        for (name, (least, greatest)) in other.ranges {
            self.measure(name, Some(least));
            self.measure(name, Some(greatest));
        }
        other.sightings.into_iter().for_each(|(process, sighting)| self.sight(process, sighting));
    }

    pub fn reports(&self) -> u64 {
        self.sightings.values().map(|sighting| sighting.reports).sum()
    }
}
