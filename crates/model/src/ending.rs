//! How a process or a job ended, and what to do about it.

use crate::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ending {
    /// With this status, where it is told.
    Exit(Option<u32>),
    Signal(Signal),
    MpiAbort,
    /// Something outside the job ended all of it.
    Stopped(Stop),
    /// The program or the batch system says that the work was done.
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stop {
    TimeLimit,
    MemoryLimit,
    NodeFailure,
    /// Also evicted or requeued: the job did nothing wrong, and may run again.
    Preempted,
    /// By a person, or for no reason that is told.
    Cancelled,
    /// By its own launcher, as srun cancels a step in which a task has failed.
    TornDown,
}

impl Ending {
    /// The name in JSON, which users' programs depend on.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exit(_) => "exit",
            Self::Signal(_) => "signal",
            Self::MpiAbort => "mpi_abort",
            Self::Finished => "finished",
            Self::Stopped(Stop::TimeLimit) => "time_limit",
            Self::Stopped(Stop::MemoryLimit) => "memory_limit",
            Self::Stopped(Stop::NodeFailure) => "node_failure",
            Self::Stopped(Stop::Preempted) => "preempted",
            Self::Stopped(Stop::Cancelled) => "cancelled",
            Self::Stopped(Stop::TornDown) => "torn_down",
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Finished | Self::Exit(Some(0)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    FixCode,
    /// Arguments, input, environment, installation, launch options, a full disk.
    FixSetup,
    MoreMemory,
    MoreTime,
    /// Pre-empted, or a passing fault of something outside the job.
    Retry,
    ExcludeNode,
    /// The evidence does not decide.
    #[default]
    Investigate,
}

impl Action {
    pub const ALL: [Self; 7] = [
        Self::FixCode,
        Self::FixSetup,
        Self::MoreMemory,
        Self::MoreTime,
        Self::Retry,
        Self::ExcludeNode,
        Self::Investigate,
    ];

    /// The name in JSON, which users' programs depend on.
    pub fn name(self) -> &'static str {
        match self {
            Self::FixCode => "fix_code",
            Self::FixSetup => "fix_setup",
            Self::MoreMemory => "more_memory",
            Self::MoreTime => "more_time",
            Self::Retry => "retry",
            Self::ExcludeNode => "exclude_node",
            Self::Investigate => "investigate",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name() == name)
    }
}
