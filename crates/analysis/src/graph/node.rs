//! The graph's nodes, and the one order in which they rank.

use wavetrap_model::{Ending, Event, Kind, ProcessId, RankSet, Signal, Stamp, Witness};

use crate::class::Class;
use crate::incident::Incident;

/// How many processes of one class are compared with those of another.
const MOST_COMPARED: usize = 32;

/// What sort of witness a node is. The earlier ones are likelier to have started it all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Hardware,
    DeviceFault,
    DeviceError,
    OutOfMemory,
    HostFault,
    /// An exception that was caught and printed, before the one that its process died of.
    Printed,
    /// A line that looks like a reason for failing, from a program whose messages we do not know.
    Unrecognised,
    /// Only the kernel's log reports it, and that covers other jobs on the node too.
    KernelOnly,
    /// A signal ended it from outside, so it had no chance to say why.
    Signalled,
    Timeout,
    Echo,
    NamedExit,
    /// It exited with status 0 while the other ranks went on.
    LeftEarly,
    LostPeer,
    NamelessExit,
    OddRank,
    Stop,
    Teardown,
    Kill,
    Remark,
}

impl Standing {
    pub fn claim(self) -> &'static str {
        match self {
            Self::Hardware => "the hardware failed, which ranks first",
            Self::DeviceFault => "a device's fault ranks above the host's failures",
            Self::DeviceError => "a device's error ranks above the host's failures",
            Self::OutOfMemory => "a lack of memory ranks above the host's other failures",
            Self::HostFault => {
                "a process's own failure ranks above waits and exits; the earliest leads"
            }
            Self::Printed => {
                "an exception that was caught ranks below the one that ended its process"
            }
            Self::Unrecognised => "an unknown message ranks below known failures",
            Self::KernelOnly => "a crash that only the kernel logged ranks below the job's own",
            Self::Signalled => "a process that a signal ended ranks above those that lost it",
            Self::Timeout => "ranks waited, and nothing else failed",
            Self::Echo => "it usually answers another process's end, but no such end is shown",
            Self::NamedExit | Self::NamelessExit => "nothing but an exit status is known",
            Self::LeftEarly => "it left while the others stayed, and nothing else failed",
            Self::LostPeer => "a connection broke, and no process is known to have ended first",
            Self::OddRank => "it stands out among the ranks, and nothing else failed",
            Self::Stop | Self::Teardown | Self::Kill => {
                "it was ended from outside, and nothing had failed"
            }
            Self::Remark => "it is no failure",
        }
    }

    fn of(class: &Class) -> Self {
        let event = class.event();
        let is_named = |it: &ProcessId| it.rank.or(it.pid).or(it.local_rank).is_some();
        match event.witness {
            Witness::Waited => Self::Timeout,
            Witness::PeerLost => Self::LostPeer,
            _ if event.collective.is_some() => Self::Timeout,
            witness if !witness.is_failure() => Self::Remark,
            _ if event.kind == Kind::TimeLimit => Self::Stop,
            Witness::Killed if event.message.is_none() => Self::Kill,
            Witness::Killed if class.is_echo() => Self::Teardown,
            Witness::Killed => Self::Stop,
            Witness::Exit if event.ending == Some(Ending::Exit(Some(0))) => Self::LeftEarly,
            Witness::Exit if is_crash(event) || class.first().has_reason => Self::HostFault,
            Witness::Exit if event.signal.is_some_and(|it| it != Signal::ABORT) => Self::Signalled,
            Witness::Exit if class.processes().any(is_named) => Self::NamedExit,
            Witness::Exit => Self::NamelessExit,
            _ if class.is_echo() => Self::Echo,
            _ if event.hardware => Self::Hardware,
            Witness::Fault if event.on_device() && event.kind != Kind::OutOfMemory => {
                Self::DeviceFault
            }
            Witness::Noticed => Self::DeviceError,
            _ if event.kind == Kind::OutOfMemory => Self::OutOfMemory,
            _ if event.inferred.contains(&"pids") && class.ranks().is_empty() => Self::KernelOnly,
            _ if crate::reasons::is_guess(event) => Self::Unrecognised,
            _ if class.members.iter().all(|it| it.was_got_over) => Self::Printed,
            _ => Self::HostFault,
        }
    }
}

/// A signal that a process brings on itself, other than by giving up.
pub fn is_crash(event: &Event) -> bool {
    event.signal.is_some_and(|it| it != Signal::ABORT && it.kind() != Kind::Killed)
}

pub struct Node {
    pub class: Class,
    pub standing: Standing,
    ranks: RankSet,
}

impl Node {
    pub fn new(class: Class) -> Self {
        Self::standing_as(Standing::of(&class), class)
    }

    pub fn standing_as(standing: Standing, class: Class) -> Self {
        Self { standing, ranks: class.ranks(), class }
    }

    pub fn event(&self) -> &Event {
        self.class.event()
    }

    pub fn members(&self) -> impl Iterator<Item = &Incident> {
        self.class.members.iter()
    }

    pub fn some_processes(&self) -> impl Iterator<Item = &ProcessId> {
        self.class.processes().take(MOST_COMPARED)
    }

    pub fn is_nameless(&self) -> bool {
        self.some_processes().all(|it| it.rank.or(it.pid).or(it.local_rank).is_none())
    }

    pub fn is_after(&self, other: &Self) -> bool {
        self.class.first().is_after(other.class.first())
    }

    pub fn is_wholly_after(&self, other: &Self) -> bool {
        self.members().all(|member| member.is_after(other.class.first()))
    }

    /// Whether the two are known to be in different processes.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        if !self.ranks.is_empty() && !other.ranks.is_empty() {
            return (&self.ranks & &other.ranks).is_empty();
        }
        // The kernel names the thread that crashed, and that is no other process.
        let names_thread = self.event().inferred.contains(&"pids");
        self.some_processes().all(|process| {
            let own = ProcessId { pid: process.pid.filter(|_| !names_thread), ..process.clone() };
            other.some_processes().all(|other| own.contradicts(other))
        })
    }

    fn time(&self) -> Option<Stamp> {
        self.event().time
    }
}

/// By standing; then by time, if all of one standing have it; then by path and line.
pub fn rank(nodes: &mut [Node]) {
    nodes.sort_by_key(|node| (node.standing, node.class.first().position));
    for equals in nodes.chunk_by_mut(|one, other| one.standing == other.standing) {
        let Some(start) = equals[0].time() else { continue };
        if equals.iter().all(|node| node.time().is_some_and(|time| time.order(start).is_some())) {
            equals.sort_by_key(|node| node.time().map(|time| time.seconds_after(start)));
        }
    }
}
