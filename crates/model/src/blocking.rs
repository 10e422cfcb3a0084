//! What processes are blocked on, read from their memory, and the edges that a hang is drawn with.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Frame, Frames, ProcessId, RankSet};

#[derive(Clone, Debug, Default)]
pub struct Blocking {
    /// Each state, with the ranks that are in it.
    pub mpi: Vec<(RankSet, Arc<MpiState>)>,
    pub locks: Vec<LockWait>,
    /// The ranks that are known to have got on between the first sample and the last.
    pub advanced: RankSet,
    /// The samples were taken as the job was told to end, and it had printed not long before.
    pub may_be_working: bool,
}

/// What a rank has asked of MPI. Peers are numbered relative to the rank, so that the ranks of a
/// regular exchange have equal states.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct MpiState {
    /// Its channels miss some messages.
    pub is_partial: bool,
    /// Another thread may call MPI while one waits.
    pub is_threaded: bool,
    /// The calls that its threads are in.
    pub calls: Vec<MpiCall>,
    pub groups: Vec<MpiGroup>,
    pub channels: Vec<Channel>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct MpiCall {
    pub name: String,
    /// It returns when any of its operations is done, not all.
    pub needs_any: bool,
    /// It also waits for a request of unknown purpose.
    pub has_unknown: bool,
    /// Another thread has waited for one of its requests at the same time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_request: bool,
    pub operations: Vec<Operation>,
    /// Open requests that it does not wait for, and that are like one of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Operation>,
}

/// A group is `None` where it is not known, and a peer or a tag where it is a wildcard.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Send { group: Option<u64>, offset: i64, tag: i32 },
    Receive { group: Option<u64>, offset: Option<i64>, tag: Option<i32>, is_probe: bool },
    Collective { group: Option<u64>, name: String, number: u64, root: Option<u32> },
}

/// A communicator or a window.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct MpiGroup {
    pub id: u64,
    /// The rank's number in it, less its number in the world.
    pub offset: i64,
    pub size: u32,
    /// The call that made it, and where.
    pub maker: Option<(String, Option<Site>)>,
    /// How many receives have been posted with a wildcard.
    pub wildcards: u64,
    /// The last few that the rank has entered, in order.
    pub collectives: Vec<CollectiveCall>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct CollectiveCall {
    /// Counted from 1, within its group.
    pub number: u64,
    pub name: String,
    pub root: Option<u32>,
    /// A count, and a predefined type with its size.
    pub data: Option<(u64, String, u64)>,
    pub reduction: Option<String>,
    pub site: Option<Site>,
}

/// What has been posted between a rank and one peer in one group.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct Channel {
    pub group: u64,
    pub offset: i64,
    pub sent: Posted,
    pub received: Posted,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct Posted {
    pub count: u64,
    /// The sum of [`Self::mixed`] over their tags.
    pub tags: u64,
    /// The last few, in order.
    pub recent: Vec<(i32, Option<Site>)>,
}

impl Posted {
    /// As the preloaded library mixes them, so that no two sets of tags have one sum.
    pub fn mixed(tag: i32) -> u64 {
        let value = (i64::from(tag) as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        value ^ value >> 29
    }

    /// The tag that mixes to this value. Hardly any value has one.
    pub fn unmixed(value: u64) -> Option<i32> {
        let product = value ^ value >> 29 ^ value >> 58;
        product.wrapping_mul(0xf1de_83e1_9937_733d).checked_sub(1)?.try_into().ok()
    }
}

/// Where a call was made: the function, file and line.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Site(pub Option<String>, pub String, pub u32);

impl Site {
    pub fn frame(&self) -> Frame {
        Frame::at(self.0.as_deref(), &self.1, self.2)
    }
}

impl MpiState {
    pub const WORLD: u64 = 1;

    pub fn group(&self, id: u64) -> Option<&MpiGroup> {
        self.groups.iter().find(|group| group.id == id)
    }

    pub fn channel(&self, group: u64, offset: i64) -> Option<&Channel> {
        self.channels.iter().find(|it| it.group == group && it.offset == offset)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct NamedThread {
    pub id: u32,
    /// Its own, if it has been given one.
    pub name: Option<String>,
}

/// A thread that waits for another of its process.
#[derive(Clone, Debug)]
pub struct LockWait {
    pub process: ProcessId,
    pub waiter: NamedThread,
    pub frames: Frames,
    pub holder: NamedThread,
    /// `None` if the holder has exited.
    pub holders_frames: Option<Frames>,
    pub lock: Lock,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lock {
    /// With the name of its variable.
    Mutex(Option<String>),
    /// A Python lock, with its expression. Its holder is inferred from the source.
    Python(String),
    Interpreter,
    /// A wait for the holder to exit.
    Join,
}

/// Ranks or a thread that wait, and for whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WaitEdge {
    pub ranks: RankSet,
    pub thread: Option<String>,
    pub call: String,
    pub for_ranks: RankSet,
    pub for_thread: Option<String>,
    /// Any one of `for_ranks` would do.
    pub is_for_any: bool,
    pub tag: Option<i32>,
    pub communicator: Option<String>,
    pub lock: Option<String>,
}

impl WaitEdge {
    pub fn waiter(&self) -> String {
        self.thread.clone().unwrap_or_else(|| self.ranks.describe("rank"))
    }

    pub fn awaited(&self) -> String {
        self.for_thread.clone().unwrap_or_else(|| self.for_ranks.describe("rank"))
    }

    /// `MPI_Recv, tag 7`
    pub fn label(&self) -> String {
        let communicator = self.communicator.clone().filter(|it| it != "MPI_COMM_WORLD");
        let parts = [Some(self.call.clone()), self.tag.map(|tag| format!("tag {tag}"))];
        let parts = parts.into_iter().chain([communicator, self.lock.clone()]).flatten();
        parts.collect::<Vec<_>>().join(", ")
    }
}
