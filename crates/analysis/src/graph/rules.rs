//! Which failure accounts for which. No rule depends on its place in the list.

use wavetrap_model::{Ending, Event, Kind, Signal, Witness};

use super::node::Standing::*;
use super::node::{Node, is_crash};
use crate::incident::Incident;
use crate::why::Reason;

/// No time zone is this far from another, so two stamps this far apart are of different runs.
const ANOTHER_RUN: i64 = 2 * 24 * 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// The second failure does not belong to the first one's job.
    Excludes,
    Causes,
    /// The second would be a cause if nothing better were found, and the first is better.
    Outranks,
}

pub struct Rule {
    pub reason: Reason,
    pub edge: Edge,
    pub from: fn(&Node) -> bool,
    pub to: fn(&Node) -> bool,
    pub when: fn(&Node, &Node) -> bool,
}

pub const RULES: &[Rule] = &[
    Rule {
        reason: Reason::new(
            "another-run",
            "Its time stamp is days from the job's end, so it is taken to be of another run.",
        ),
        edge: Edge::Excludes,
        from: |end| is_wait_or_end(end) && end.event().time.is_some(),
        to: |fault| is_fault(fault) && fault.class.ranks().is_empty(),
        when: |end, fault| {
            let is_far = |it: &Incident| {
                let times = it.event.time.zip(end.event().time).filter(|_| it.dumped.is_none());
                let is_own_log = it.position.0 == end.class.first().position.0;
                !is_own_log
                    && times.is_some_and(|(own, end)| own.seconds_after(end).abs() > ANOTHER_RUN)
            };
            fault.members().all(is_far)
        },
    },
    Rule {
        reason: Reason::new(
            "another-program",
            "Only the kernel logged it, and nothing ties it to this job.",
        ),
        edge: Edge::Excludes,
        from: |own| !matches!(own.standing, KernelOnly | Kill | Remark),
        to: |crash| {
            let (class, event) = (&crash.class, crash.event());
            event.inferred.contains(&"pids")
                && !event.hardware
                && class.ranks().is_empty()
                && class.processes().count() == class.members.len()
                && event.evidence.len() as u64 <= event.repeats.max(class.members.len() as u64)
        },
        when: |own, _| !own.event().inferred.contains(&"pids"),
    },
    Rule {
        reason: Reason::new(
            "sent-abort",
            "the same processes were sent SIGABRT, which looks like their own abort",
        ),
        edge: Edge::Causes,
        from: |kill| kill.standing == Kill && kill.event().signal == Some(Signal::ABORT),
        to: |abort| {
            let is_bare = |it: &Incident| {
                let event = &it.event;
                event.signal == Some(Signal::ABORT)
                    && !event.on_device()
                    && event.message.is_none()
                    && it.dumped.is_none()
            };
            abort.standing != Kill && abort.members().all(is_bare)
        },
        when: |kill, abort| {
            abort.class.members.len() <= kill.class.processes().count()
                && abort
                    .some_processes()
                    .all(|own| kill.class.processes().any(|it| !it.contradicts(own)))
        },
    },
    Rule {
        reason: Reason::new(
            "status-of-signal",
            "it is the status that a shell or a launcher gives that signal",
        ),
        edge: Edge::Causes,
        from: |kill| kill.standing == Kill,
        to: |exit| exit.standing == NamelessExit,
        when: |kill, exit| {
            let status = kill.event().signal.map(|signal| Ending::Exit(Some(128 + signal.0)));
            status.is_some() && status == exit.event().ending
        },
    },
    Rule {
        reason: Reason::new(
            "device-error-after-fault",
            "later calls return a device's fault in vaguer words",
        ),
        edge: Edge::Causes,
        from: |fault| fault.event().on_device() && !is_vague(fault.event()),
        to: |error| is_vague(error.event()),
        when: |fault, error| fault.event().vendor == error.event().vendor,
    },
    Rule {
        reason: Reason::new(
            "device-error-again",
            "every later call returns a device's error again",
        ),
        edge: Edge::Outranks,
        from: |error| error.event().on_device(),
        to: |error| is_vague(error.event()),
        when: |first, again| first.event().vendor == again.event().vendor,
    },
    Rule {
        reason: Reason::new("broken-device", "broken hardware fails the kernels that run on it"),
        edge: Edge::Outranks,
        from: |broken| broken.standing == Hardware && broken.event().on_device(),
        to: |fault| fault.event().on_device() && fault.event().kind != Kind::Sanitizer,
        when: |broken, fault| {
            broken.event().vendor == fault.event().vendor
                && !broken.event().device.contradicts(&fault.event().device)
                && !fault.is_apart_from(broken)
                && !broken.is_after(fault)
        },
    },
    Rule {
        reason: Reason::new("host-after-device", "its process's device had failed"),
        edge: Edge::Causes,
        from: |device| is_fault(device) && device.event().on_device(),
        to: is_host_fault,
        when: |device, host| !device.is_after(host) && !host.is_apart_from(device),
    },
    Rule {
        reason: Reason::new("exit-after-device", "a device's fault ends processes with any signal"),
        edge: Edge::Causes,
        from: |device| is_fault(device) && device.event().on_device(),
        to: is_exit,
        when: always,
    },
    Rule {
        reason: Reason::new("node-failure", "a node that fails takes the job down"),
        edge: Edge::Causes,
        from: |node| node.event().kind == Kind::NodeFailure,
        to: |fault| is_host_fault(fault) && fault.event().kind != Kind::NodeFailure,
        when: always,
    },
    Rule {
        reason: Reason::new(
            "raised-for-memory",
            "its process, or a child of it, had run out of memory",
        ),
        edge: Edge::Causes,
        from: |memory| memory.standing == OutOfMemory && !memory.event().on_device(),
        to: |raised| is_host_fault(raised) && raised.event().kind == Kind::Exception,
        when: |memory, raised| !raised.is_apart_from(memory),
    },
    Rule {
        reason: Reason::new("mpi-abort-after-fault", "MPI ends the job once a rank has failed"),
        edge: Edge::Causes,
        from: |fault| {
            is_fault(fault)
                && !is_exit(fault)
                && fault.standing <= HostFault
                && fault.event().kind != Kind::MpiAbort
        },
        to: |abort| abort.event().kind == Kind::MpiAbort && !is_exit(abort),
        when: |fault, abort| !fault.is_after(abort),
    },
    Rule {
        reason: Reason::new("first-abort", "another rank had aborted the job already"),
        edge: Edge::Outranks,
        from: |abort| abort.event().kind == Kind::MpiAbort,
        to: |abort| abort.event().kind == Kind::MpiAbort && abort.event().message.is_none(),
        when: always,
    },
    Rule {
        reason: Reason::new("teardown", "the job was already being stopped"),
        edge: Edge::Causes,
        from: |stop| matches!(stop.standing, Stop | Teardown),
        to: can_be_provoked,
        when: |stop, effect| is_forced(stop, effect) && effect.is_wholly_after(stop),
    },
    Rule {
        reason: Reason::new("after-giving-up", "its process had already given up on the others"),
        edge: Edge::Causes,
        from: |wait| matches!(wait.standing, Timeout | LostPeer),
        to: |fault| fault.members().all(|member| member.aftermath),
        when: always,
    },
    Rule {
        reason: Reason::new(
            "watchdog-abort",
            "a watchdog ends its own process, whose last report may not know the rank",
        ),
        edge: Edge::Causes,
        from: is_timeout,
        to: |abort| {
            let is_bare = |it: &Event| {
                let is_watchdogs =
                    it.kind == Kind::Abort || (it.kind == Kind::Exception && it.signal.is_some());
                is_watchdogs && (it.message.is_none() || it.process.rank.is_none())
            };
            is_host_fault(abort) && abort.members().all(|member| is_bare(&member.event))
        },
        when: |timeout, abort| {
            abort.members().take(32).all(|abort| timeout.members().any(|it| abort.is_after(it)))
        },
    },
    Rule {
        reason: Reason::new(
            "killed-after-exit",
            "a launcher ends the other processes once one has failed",
        ),
        edge: Edge::Causes,
        from: |exit| exit.standing == NamedExit,
        to: |killed| killed.standing == Signalled,
        when: |exit, killed| killed.is_wholly_after(exit),
    },
    Rule {
        reason: Reason::new(
            "gone-before-waiting",
            "a rank that does not wait with them had ended before",
        ),
        edge: Edge::Causes,
        from: |exit| exit.standing == NamedExit && !exit.class.ranks().is_empty(),
        to: |wait| is_timeout(wait) && !wait.class.ranks().is_empty(),
        when: |exit, wait| {
            wait.is_wholly_after(exit) && (&exit.class.ranks() & &wait.class.ranks()).is_empty()
        },
    },
    Rule {
        reason: Reason::new(
            "killed-after-waiting",
            "a launcher ends what is left of a job that has timed out",
        ),
        edge: Edge::Causes,
        from: is_timeout,
        to: |exit| exit.standing == Signalled && exit.is_nameless(),
        when: always,
    },
    Rule {
        reason: Reason::new(
            "peer-lost-after-stop",
            "a job is not stopped all at once, so its last ranks lose the first",
        ),
        edge: Edge::Causes,
        from: |stop| stop.standing == Stop,
        to: |lost| lost.standing == LostPeer,
        when: |stop, lost| lost.is_wholly_after(stop),
    },
    Rule {
        reason: Reason::new(
            "odd-rank-known",
            "stacks and records say more than an unknown message",
        ),
        edge: Edge::Causes,
        from: |odd| odd.standing == OddRank,
        to: |message| message.standing == Unrecognised,
        when: always,
    },
    Rule {
        reason: Reason::new(
            "wait-for-failure",
            "the other ranks wait for one that has failed, or lose it",
        ),
        edge: Edge::Outranks,
        from: |failure| !matches!(failure.standing, Timeout | LostPeer),
        to: |wait| matches!(wait.standing, Timeout | LostPeer),
        when: always,
    },
    Rule {
        reason: Reason::new("echo", "it is how processes answer another's end"),
        edge: Edge::Outranks,
        from: |failure| {
            failure.standing < Echo && (failure.standing != Timeout || is_timeout(failure))
        },
        to: |echo| echo.standing == Echo,
        when: always,
    },
    Rule {
        reason: Reason::new(
            "bare-abort",
            "an abort with no reason and no line is how a process ends after a failure",
        ),
        edge: Edge::Outranks,
        from: |fault| is_fault(fault) && fault.event().kind != Kind::Abort && !is_exit(fault),
        to: |abort| {
            let event = abort.event();
            let has_line = event.frames.iter().any(|frame| frame.line.is_some());
            is_host_fault(abort)
                && event.kind == Kind::Abort
                && event.message.is_none()
                && event.words.is_none()
                && !has_line
        },
        when: always,
    },
    Rule {
        reason: Reason::new("known-failure", "a known failure says more than an unknown message"),
        edge: Edge::Outranks,
        from: is_fault,
        to: |message| message.standing == Unrecognised,
        when: |known, _| known.standing < Unrecognised,
    },
    Rule {
        reason: Reason::new(
            "exit-after-failure",
            "a launcher knows only whom it saw end, so its word counts where there is no other",
        ),
        edge: Edge::Outranks,
        from: |failure| failure.standing != LostPeer,
        to: |exit| is_exit(exit) && exit.standing != HostFault,
        when: |failure, _| failure.standing != Timeout || is_timeout(failure),
    },
    Rule {
        reason: Reason::new(
            "status-of-job",
            "the status of a whole job says less than any of its processes",
        ),
        edge: Edge::Outranks,
        from: |failure| failure.standing != Remark,
        to: |exit| is_exit(exit) && exit.is_nameless() && !exit.class.first().has_reason,
        when: |failure, exit| !is_crash(exit.event()) || !failure.is_nameless(),
    },
    Rule {
        reason: Reason::new(
            "odd-rank-after-failure",
            "after a failure, the rank that is not waiting is only the one that failed",
        ),
        edge: Edge::Outranks,
        from: |failure| !matches!(failure.standing, Timeout | LostPeer | OddRank),
        to: |odd| odd.standing == OddRank,
        when: always,
    },
    Rule {
        reason: Reason::new(
            "stopped-after-failure",
            "a job that has failed is ended, or sits until it is",
        ),
        edge: Edge::Outranks,
        from: |failure| failure.standing != Remark,
        to: |stop| matches!(stop.standing, Stop | Teardown | Kill),
        when: always,
    },
];

fn always(_: &Node, _: &Node) -> bool {
    true
}

fn is_fault(node: &Node) -> bool {
    node.standing <= KernelOnly
}

fn is_exit(node: &Node) -> bool {
    node.event().witness == Witness::Exit
}

fn is_timeout(node: &Node) -> bool {
    node.event().witness == Witness::Waited
}

fn is_wait_or_end(node: &Node) -> bool {
    is_timeout(node) || is_exit(node) || matches!(node.standing, Stop | Teardown)
}

fn is_host_fault(node: &Node) -> bool {
    let event = node.event();
    is_fault(node) && !is_exit(node) && !event.on_device() && event.kind != Kind::Sanitizer
}

fn is_vague(event: &Event) -> bool {
    event.witness == Witness::Noticed
        && event.on_device()
        && matches!(event.kind, Kind::DeviceException | Kind::GpuHangReset)
}

/// Whether another process's failure can have led to this one. Out-of-memory kills are left out:
/// they only seem to come later, because Slurm reports them as the step ends.
fn can_be_provoked(node: &Node) -> bool {
    use Kind::{Abort, Error, Exception, MpiAbort, Segfault};
    let event = node.event();
    let is_hosts = event.witness == Witness::Fault && !event.on_device();
    is_exit(node)
        || (is_hosts && matches!(event.kind, Exception | Error | Abort | MpiAbort | Segfault))
}

/// A step that is torn down may print its reason late, since stderr is flushed only then.
fn is_forced(stop: &Node, effect: &Node) -> bool {
    let is_from_outside = stop.standing == Stop;
    match effect.event().signal {
        _ if stop.event().kind == Kind::TimeLimit => true,
        _ if !is_exit(effect) => is_from_outside,
        Some(signal) => signal == Signal::KILL,
        None => is_from_outside,
    }
}
