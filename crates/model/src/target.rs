//! One process's state, as a dump holds it: devices, units, stacks, registers and memory.

use std::fmt;

use crate::{Event, Fields, Frame, Kernel, ProcessId};

/// Why a value cannot be shown. Unknown is never zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Missing {
    NotDumped,
    Truncated,
    /// The dump has room for it, and says that the copy failed.
    Invalid,
    OptimizedOut,
    /// A Fortran array, or a thread-local variable, that has no storage.
    NotAllocated,
    Unsupported(String),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotDumped => f.write_str("not in the dump"),
            Self::Truncated => f.write_str("cut off the end of the dump"),
            Self::Invalid => f.write_str("marked invalid in the dump"),
            Self::OptimizedOut => f.write_str("optimised out"),
            Self::NotAllocated => f.write_str("not allocated"),
            Self::Unsupported(what) => write!(f, "not supported: {what}"),
        }
    }
}

/// One flow of control: a lane of a unit, or the whole of a unit that has no lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    /// Below [`Target::unit_count`].
    pub unit: usize,
    pub lane: Option<u32>,
}

impl Thread {
    pub fn of_unit(unit: usize) -> Self {
        Self { unit, lane: None }
    }
}

/// Anything with a PC: a wave, a warp, an AI core, a PE, a host thread.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// An index into [`Target::devices`]. `None` on the host.
    pub device: Option<usize>,
    pub kernel: Option<Kernel>,
    /// The mask of lanes that exist. `None` where units have no lanes.
    pub lanes: Option<u64>,
}

/// Scratch, LDS and on-core buffers overlap as numbers, so an offset alone is no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    /// One of [`Target::spaces`].
    pub space: &'a str,
    /// Whose memory, in the spaces that each lane, block or core has its own of.
    pub owner: Thread,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    pub name: String,
    /// As the vendor's tools group them: `general`, `scalar`, `vector`, `system`.
    pub class: &'static str,
    /// Little-endian.
    pub value: Result<Vec<u8>, Missing>,
}

/// An argument of a kernel, as it was launched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// Counted from 1.
    pub position: u32,
    pub name: Option<String>,
    pub type_name: Option<String>,
    /// Formatted for its type.
    pub value: Result<String, Missing>,
    /// As it was passed.
    pub bytes: Result<Vec<u8>, Missing>,
    /// The value, if it is known to be a pointer or may be one.
    pub pointer: Option<u64>,
    /// The size in bytes of the buffer that it points to, where that is recorded.
    pub buffer_size: Option<u64>,
}

/// A failure recorded in a target. Units that failed alike at one PC share one.
#[derive(Clone, Debug)]
pub struct Fault {
    pub event: Event,
    /// Every unit that it stopped, with the mask of the lanes concerned. Empty if they are gone.
    pub units: Vec<(usize, Option<u64>)>,
}

/// The raw stack of `count` threads of one unit: cheap to produce and to compare.
#[derive(Clone, Copy, Debug)]
pub struct ThreadStack<'a> {
    /// The first of them.
    pub thread: Thread,
    pub count: u64,
    /// Their mask, where units have lanes.
    pub lanes: Option<u64>,
    /// The PC, then the return addresses.
    pub pcs: &'a [u64],
    /// What they are doing, where that is recorded: `waiting at a block barrier`.
    pub state: Option<&'a str>,
}

/// Opening a target reads no payload: everything here is read when it is asked for.
pub trait Target {
    fn vendor(&self) -> &'static str;

    fn process(&self) -> ProcessId;

    /// The numbers of each device, as in [`Event::device`].
    fn devices(&self) -> Vec<Fields>;

    fn unit_count(&self) -> usize;

    fn unit(&self, unit: usize) -> Unit;

    /// Whether a unit is the main thread of a host process.
    fn is_main(&self, _unit: usize) -> bool {
        false
    }

    /// A thread's place in the vendor's axes. With a lane it adds `thread`, where that can be told.
    fn coordinates(&self, thread: Thread) -> Fields;

    /// The failures, most telling first, each with its corrected PC and frames. The analysis adds
    /// the process, the evidence and the arguments. Remarks on the dump may be among them.
    fn faults(&self) -> Vec<Fault>;

    /// Visits the raw stack of every thread.
    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>));

    /// A thread's call stack with inlined frames, innermost first.
    fn frames(&self, thread: Thread) -> Vec<Frame>;

    fn registers(&self, thread: Thread) -> Vec<Register>;

    /// The 64-bit values in a thread's registers that could be addresses, with names like `R7:R6`.
    fn pointers(&self, _thread: Thread) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// Corrects a fault whose instruction was a guess, now that a log has told which addresses
    /// faulted.
    fn reconsider(&self, _unit: usize, _faulted: std::ops::Range<u64>, _event: &mut Event) {}

    fn arguments(&self, _unit: usize) -> Vec<Argument> {
        Vec::new()
    }

    /// What a rank that was started under `run` had asked of MPI.
    fn mpi(&self) -> Option<crate::MpiState> {
        None
    }

    /// The names of its memory spaces, the ordinary one first.
    fn spaces(&self) -> &'static [&'static str];

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing>;

    /// What was damaged, missing or mismatched in all that has been read so far, with the remedy.
    fn problems(&self) -> Vec<String>;
}
