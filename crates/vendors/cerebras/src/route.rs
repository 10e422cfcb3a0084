//! What a router does with one color, as it was loaded. Programs may change that as they run.

use std::collections::BTreeMap;
use std::fmt;

use crate::fabric::{Side, Sides};

/// Higher ids are tasks only.
pub const ROUTABLE_COLORS: u8 = 24;

/// To what [`Route`] prints.
pub const KEY: &str = "A route is [receives from -> sends to], of West, East, South, North and the Ramp to the PE's own core; a dot is a side that is off.";

pub type Routes = BTreeMap<u8, Route>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    pub receive: Sides,
    pub transmit: Sides,
    pub switches: Vec<Switch>,
    /// After its last position the switch returns to the first.
    pub ring: bool,
}

/// A later position of a router's switch, which replaces one end of the route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Switch {
    pub position: u8,
    pub receives: bool,
    pub side: Side,
}

impl Route {
    /// Takes a WSE-2 route register.
    pub fn set_word(&mut self, word: u16) {
        (self.transmit, self.receive) = (Sides(word as u8 & 31), Sides((word >> 5) as u8 & 31));
    }

    /// Takes a WSE-2 switch register.
    pub fn set_switch_word(&mut self, word: u16) {
        let switch = |position: u8| {
            let bits = word >> (4 * (position - 1));
            let side = Side::from_code((bits & 7).into())?;
            Some(Switch { position, receives: bits & 8 != 0, side })
        };
        // 0 is the reset value, and not three positions that send west.
        self.switches = (1..=3).filter(|_| word != 0).filter_map(switch).collect();
        self.ring = word >> 12 & 1 == 1;
    }

    pub fn is_unused(&self) -> bool {
        self.receive.0 | self.transmit.0 == 0 && self.switches.is_empty()
    }

    /// In any position of the switch.
    pub fn may_receive(&self) -> Sides {
        self.receive.iter().chain(self.switched(true)).collect()
    }

    /// In any position of the switch.
    pub fn may_transmit(&self) -> Sides {
        self.transmit.iter().chain(self.switched(false)).collect()
    }

    fn switched(&self, receives: bool) -> impl Iterator<Item = Side> {
        self.switches.iter().filter(move |it| it.receives == receives).map(|it| it.side)
    }

    /// `pos1 rx=E ring`
    pub fn switch_text(&self) -> Option<String> {
        let position = |it: &Switch| {
            let end = if it.receives { "rx" } else { "tx" };
            format!("pos{} {end}={}", it.position, it.side.letter())
        };
        let words = self.switches.iter().map(position).chain(self.ring.then(|| "ring".into()));
        (!self.switches.is_empty()).then(|| words.collect::<Vec<_>>().join(" "))
    }

    /// With its switch, if it has one.
    pub fn in_full(&self) -> String {
        self.switch_text().map_or_else(|| self.to_string(), |switch| format!("{self}, {switch}"))
    }
}

/// `.E... -> ....R`
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.receive, self.transmit)
    }
}
