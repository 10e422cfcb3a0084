//! What a rank waits for: by its stack, and by the collectives that it has recorded.

use crate::{Evidence, Frame, Frames, RankSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Awaited {
    Ranks,
    /// Its own device, which may in turn be in a collective.
    Device,
    /// Its own input, which makes it the rank that others wait for.
    Input,
}

/// A call in a stack that blocks until somebody else acts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub awaited: Awaited,
    /// As the user would write it: `MPI_Barrier`.
    pub call: String,
    /// The index of its frame.
    pub depth: usize,
}

impl Wait {
    /// The outermost frame whose function starts with one of `calls`, as a wait for a device.
    pub fn for_device(frames: &[Frame], calls: &[&str]) -> Option<Self> {
        frames.iter().enumerate().rev().find_map(|(depth, frame)| {
            let name = frame.function.as_deref()?;
            let call = calls.iter().find(|call| name.starts_with(**call))?;
            Some(Self { awaited: Awaited::Device, call: (*call).to_owned(), depth })
        })
    }
}

/// One rank's record of its collectives.
#[derive(Clone, Debug)]
pub struct CollectiveTrace {
    pub rank: u32,
    pub evidence: Evidence,
    pub groups: Vec<TracedGroup>,
    /// Oldest first: all that are unfinished, and the last few others.
    pub calls: Vec<TracedCall>,
}

#[derive(Clone, Debug)]
pub struct TracedGroup {
    pub name: String,
    pub members: RankSet,
    /// The sequence numbers that this rank has reached, where they are known.
    pub enqueued: Option<u64>,
    pub completed: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct TracedCall {
    pub group: String,
    pub operation: String,
    pub sequence: u64,
    pub is_pairwise: bool,
    /// For a send or receive, the other side's number in the group.
    pub peer: Option<u32>,
    /// Sizes and types, for the operations in which all members must give the same.
    pub payload: Option<String>,
    pub is_done: bool,
    pub frames: Frames,
}
