//! What a page draws: where ranks ran, and what the units of a device were doing.

use crate::{Fields, Frame, RankSet};

/// A machine of the job, with the ranks that are known to have run on it.
#[derive(Clone, Debug)]
pub struct JobNode {
    pub name: String,
    pub ranks: RankSet,
}

/// The units of one device in one dump.
#[derive(Clone, Debug)]
pub struct UnitMap {
    pub path: String,
    pub device: Fields,
    pub classes: Vec<LaneClass>,
    pub units: Vec<MappedUnit>,
    /// Units for which the map had no room. None of them has faulted.
    pub left_out: u64,
}

/// The lanes that stand at one line, in one state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LaneClass {
    pub frame: Option<Frame>,
    pub state: Option<String>,
    pub has_faulted: bool,
}

#[derive(Clone, Debug)]
pub struct MappedUnit {
    pub place: Fields,
    /// Indexes into [`UnitMap::classes`], with lane masks. A unit without lanes has no mask.
    pub lanes: Vec<(usize, Option<u64>)>,
    /// The lanes that a finding names, if it names this unit.
    pub named: Option<RankSet>,
}

/// A vendor's own drawing. It goes into a page as it is, so it must hold no text from an input.
#[derive(Clone, Debug)]
pub struct Picture {
    pub caption: String,
    pub svg: String,
}
