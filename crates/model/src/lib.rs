//! The vocabulary that readers, the analysis and the views share. No I/O.
//!
//! Readers report [`Facts`] and open [`Target`]s. The analysis turns those into a [`Report`].

mod blocking;
mod comparison;
mod credentials;
mod ending;
mod event;
mod facts;
mod fields;
mod frame;
mod kind;
mod maps;
mod note;
mod process;
mod ranks;
mod report;
mod stamp;
mod stream;
mod survey;
mod tally;
mod target;
mod wait;
mod words;

pub use blocking::{
    Blocking, Channel, CollectiveCall, Lock, LockWait, MpiCall, MpiGroup, MpiState, NamedThread,
    Operation, Posted, Site, WaitEdge,
};
pub use comparison::{Comparison, Difference};
pub use credentials::{MASK, without_credentials};
pub use ending::{Action, Ending, Stop};
pub use event::{
    Access, Collective, Event, Evidence, HeldPointer, Kernel, RelatedStack, Signal, Witness,
};
pub use facts::{Facts, Sample, Source};
pub use fields::{Fields, Value};
pub use frame::{Frame, FrameKey, Frames, Granularity, base_name};
pub use kind::Kind;
pub use maps::{JobNode, LaneClass, MappedUnit, Picture, UnitMap};
pub use note::{Note, Origin, Part};
pub use process::ProcessId;
pub use ranks::RankSet;
pub use report::{Finding, Group, Input, Occurrence, PassedOver, Report, Role};
pub use stamp::Stamp;
pub use stream::{Attempt, Ended, Placement, Stream};
pub use survey::{
    HardwareError, HostCount, HostsFrom, JobFailure, Outcome, Recurrence, Survey, Suspect,
};
pub use tally::{Nature, Sighting, Tally};
pub use target::{Address, Argument, Fault, Missing, Register, Target, Thread, ThreadStack, Unit};
pub use wait::{Awaited, CollectiveTrace, TracedCall, TracedGroup, Wait};
pub use words::{byte_size, counted, in_order, shell_word, table, thousands};

/// The vendor name of everything that runs on a CPU.
pub const HOST: &str = "host";
