//! The `ERROR` and `FATAL` lines of one run. One mistake is printed by many PEs, whose lines
//! interleave, so they are grouped by what they say.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use wavetrap_logs::{hex, number, pattern, text_of};

use crate::fabric::{Pe, Side};

const MOST_GROUPS: usize = 64;
const MOST_PES: usize = 1 << 20;
const MOST_CYCLES: usize = 4;
/// These describe the simulator's own C++, or repeat what the line before said.
const NOISE: [&str; 6] =
    ["Tile:", "Location:", "Condition:", "Stack Trace", "#", "This violates architecture rules"];
/// The simulator trips over its own books after a collision.
pub const AFTER_COLLISION: &str = "updateBaseBP";

/// One of the wavelets of a collision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub side: Side,
    pub ident: Option<u64>,
}

/// The first time that one PE had a fault.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub cycle: u64,
    pub line: u64,
    pub message: String,
    /// The number of the instruction among those that the PE has dispatched.
    pub instruction: Option<u32>,
    /// In 16-bit words.
    pub pc: Option<u32>,
    pub arrivals: Vec<Arrival>,
}

#[derive(Debug)]
pub struct Group {
    key: String,
    /// The color, if this is a collision.
    pub collision: Option<u8>,
    /// Under `None` if the line names no PE.
    pub sites: BTreeMap<Option<Pe>, Site>,
    /// The first few.
    pub cycles: BTreeSet<u64>,
    pub last_cycle: u64,
}

impl Group {
    pub fn first(&self) -> (Option<Pe>, &Site) {
        let first = self.sites.iter().min_by_key(|(_, site)| site.cycle);
        first.map(|(pe, site)| (*pe, site)).expect("a group is made with a site")
    }

    pub fn pes(&self) -> impl Iterator<Item = Pe> {
        self.sites.keys().flatten().copied()
    }
}

#[derive(Debug, Default)]
pub struct Faults {
    groups: Vec<Group>,
    /// The wavelets that a PE has listed, before it says that they met.
    listed: FxHashMap<Pe, Vec<(u8, Arrival)>>,
    /// A PE's latest failing instruction and its group. The address comes on a later line.
    failing: FxHashMap<Pe, (u32, usize)>,
}

impl Faults {
    /// The earliest first.
    pub fn groups(&self) -> Vec<&Group> {
        let mut groups: Vec<&Group> = self.groups.iter().collect();
        groups.sort_by_key(|it| (it.cycles.first().copied(), it.key.contains(AFTER_COLLISION)));
        groups
    }

    /// Takes what follows `ERROR:` or `FATAL:`, or what a stop line quotes.
    pub fn read(&mut self, cycle: u64, text: &str, line: u64) {
        if text.is_empty() || NOISE.iter().any(|start| text.starts_with(start)) {
            return;
        }
        let form = pattern!(
            r"^(?:P([0-9]+)\.([0-9]+)(?: \([a-z0-9]+\)|:) *)+(?:Id: *[0-9]+, *Instr: *([0-9]+),.*?Msg:)?(.*)"
        );
        let found = form.captures(text);
        let found = found.as_ref();
        let pe = found.and_then(|found| Some(Pe::at(number(found, 1)?, number(found, 2)?)));
        let message = found.and_then(|found| text_of(found, 4)).unwrap_or(text);
        let words = message.split_whitespace().skip_while(|it| ["ERROR:", "FATAL:"].contains(it));
        let message = words.take(100).collect::<Vec<_>>().join(" ");
        let instruction = found.and_then(|found| number(found, 3));
        let mut site = Site { cycle, line, message, instruction, ..Site::default() };
        let Some(pe) = pe else {
            self.add(None, site, None);
            return;
        };
        if self.list_wavelet(pe, &site.message).is_some() {
            return;
        }
        let address = pattern!(r"check failed at (0x[0-9a-fA-F]+)").captures(&site.message);
        site.pc = address.and_then(|found| u32::try_from(hex(&found[1])?).ok());
        match (instruction, self.failing.get(&pe)) {
            (Some(instruction), Some(&(failing, group))) if instruction == failing => {
                let first = self.groups[group].sites.get_mut(&Some(pe));
                if let Some(first) = first.filter(|first| first.instruction == Some(failing)) {
                    first.pc = first.pc.or(site.pc);
                }
            }
            (Some(instruction), _) => {
                let group = self.add(Some(pe), site, None);
                self.failing.extend(group.map(|group| (pe, (instruction, group))));
            }
            (None, _) => {
                let color = self.take_arrivals(pe, &mut site);
                self.add(Some(pe), site, color);
            }
        }
    }

    fn list_wavelet(&mut self, pe: Pe, message: &str) -> Option<()> {
        let form = pattern!(r"^wavelet C([0-9]+) from ([A-Za-z]+):(?:.*ident=([0-9a-fA-F]{16}))?");
        let found = form.captures(message)?;
        let ident = text_of(&found, 3).and_then(hex);
        let arrival = Arrival { side: Side::from_name(&found[2])?, ident };
        let color = number(&found, 1)?;
        if self.listed.len() < MOST_PES {
            let listed = self.listed.entry(pe).or_default();
            listed.retain(|(known, old)| (*known, old.side) != (color, arrival.side));
            listed.push((color, arrival));
        }
        Some(())
    }

    /// Returns the color, if the site's message is that of a collision.
    fn take_arrivals(&mut self, pe: Pe, site: &mut Site) -> Option<u8> {
        let form = pattern!(r"^C([0-9]+) arrived from (.*) on the same cycle");
        let found = form.captures(&site.message)?;
        let color = number(&found, 1)?;
        let listed = self.listed.remove(&pe).unwrap_or_default();
        let arrival = |side| {
            let known = listed.iter().find(|(known, it)| (*known, it.side) == (color, side));
            Arrival { side, ident: known.and_then(|(_, it)| it.ident) }
        };
        site.arrivals =
            found[2].split([' ', ',']).filter_map(Side::from_name).map(arrival).collect();
        Some(color)
    }

    fn add(&mut self, pe: Option<Pe>, site: Site, collision: Option<u8>) -> Option<usize> {
        let key = match collision {
            Some(color) => format!("C{color}"),
            None => {
                let particular = pattern!(r"Instr: *[0-9]+|0x[0-9a-fA-F]+|\(-?[0-9]+\)");
                particular.replace_all(&site.message, "").into_owned()
            }
        };
        let index = self.groups.iter().position(|group| group.key == key);
        let index = index.or_else(|| {
            (self.groups.len() < MOST_GROUPS).then(|| {
                let (sites, cycles) = Default::default();
                self.groups.push(Group { key, collision, sites, cycles, last_cycle: 0 });
                self.groups.len() - 1
            })
        })?;
        let group = &mut self.groups[index];
        group.last_cycle = group.last_cycle.max(site.cycle);
        group.cycles.insert(site.cycle);
        if group.cycles.len() > MOST_CYCLES {
            group.cycles.pop_last();
        }
        (group.sites.len() < MOST_PES).then(|| {
            group.sites.entry(pe).or_insert(site);
            index
        })
    }
}
