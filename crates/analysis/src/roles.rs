//! Cause before consequence.

use wavetrap_model::{Event, Facts, Finding, Kind, RankSet, Role, Signal, Stamp, Witness};

use crate::class::Class;
use crate::collective::Waits;
use crate::hang::Standstill;
use crate::incident::Incident;
use crate::roster::Roster;
use crate::{Knowledge, wording};

/// No time zone is this far from another, so two stamps this far apart are of different runs.
const ANOTHER_RUN: i64 = 2 * 24 * 3600;
/// How many of the likeliest causes each failure is checked against.
const MOST_LEADING: usize = 32;

#[derive(Default)]
struct Verdict {
    causes: Vec<Class>,
    consequences: Vec<Class>,
    notes: Vec<Class>,
}

pub fn assign(
    classes: Vec<Class>,
    mut standstill: Standstill,
    facts: &Facts,
    roster: &Roster,
    vendors: &dyn Knowledge,
) -> Vec<Finding> {
    let mut classes = classes;
    let mut take = |wanted: &dyn Fn(&Event) -> bool| -> Vec<Class> {
        classes.extract_if(.., |class| wanted(class.event())).collect()
    };
    let waits = Waits::new(take(&|event| {
        matches!(event.witness, Witness::Waited | Witness::PeerLost) || event.collective.is_some()
    }));
    let mut stops = take(&|event| {
        event.kind == Kind::TimeLimit
            || (event.witness == Witness::Killed && event.message.is_some())
    });
    let mut faults = take(&|event| event.witness <= Witness::Noticed);
    let mut exits = take(&|event| event.witness == Witness::Exit);
    let kills = take(&|event| event.witness == Witness::Killed);
    faults.retain(|fault| !is_sent_abort(fault, &kills));
    exits.retain(|exit| !is_sent_abort(exit, &kills));

    let mut verdict = Verdict { notes: classes, ..Verdict::default() };
    let job_time =
        waits.time().or_else(|| exits.iter().chain(&stops).find_map(|end| end.event().time));
    let echoes: Vec<Class> = faults.extract_if(.., |fault| is_echo(fault, &waits)).collect();
    verdict.weigh_faults(faults, &stops, job_time);
    if !waits.is_empty()
        || !stops.is_empty()
        || !exits.is_empty()
        || !verdict.causes.iter().all(may_be_a_stranger)
    {
        verdict.set_aside_strangers();
    }
    if verdict.causes.is_empty() && !waits.has_timeouts() && !exits.iter().any(was_struck) {
        verdict.weigh_faults(echoes, &stops, job_time);
    } else {
        verdict.consequences.extend(echoes);
    }
    verdict.weigh_exits(exits, &stops, &waits);
    // After a failure, the rank that is not waiting is only the one that failed.
    let mut odd_ranks = standstill.take_causes();
    if let ([cause], [odd]) = (&mut verdict.causes[..], &odd_ranks[..]) {
        attribute(cause, odd);
    }
    odd_ranks.retain(|_| verdict.causes.is_empty());
    stops.sort_by_key(Class::is_echo);
    for end in stops.into_iter().chain(kills) {
        // A job is not stopped all at once, so its last ranks lose the first.
        let has_waits =
            !waits.is_empty() && (end.is_echo() || !waits.are_losses_after(end.first()));
        let is_explained = !verdict.causes.is_empty() || !odd_ranks.is_empty() || has_waits;
        match (is_explained, end.event().message.is_some() || end.event().kind == Kind::TimeLimit) {
            (true, false) if end.processes().all(|process| !process.is_known()) => {}
            (true, _) => verdict.consequences.push(end),
            (false, true) => verdict.causes.push(end),
            (false, false) => verdict.notes.insert(0, end),
        }
    }

    let finish = |classes: Vec<Class>, role| {
        classes.into_iter().map(move |class| class.into_finding(role, vendors))
    };
    let mut findings: Vec<Finding> = finish(verdict.causes, Role::Cause).collect();
    findings.extend(odd_ranks);
    let of_waits = waits.findings(findings.first_mut(), facts, roster, vendors);
    findings.extend(of_waits);
    findings.extend(finish(verdict.consequences, Role::Consequence));
    findings.extend(finish(verdict.notes, Role::Note));
    standstill.add_to(&mut findings);
    if facts.dropped > 0 {
        let sentence = wording::dropped(facts.dropped);
        findings.first_mut().into_iter().for_each(|first| first.event.note(sentence.clone()));
    }
    findings
}

impl Verdict {
    fn weigh_faults(&mut self, mut faults: Vec<Class>, stops: &[Class], job_time: Option<Stamp>) {
        let all_timed = faults.iter().all(|fault| fault.event().time.is_some());
        faults.sort_by_key(|fault| {
            (likelihood(fault), fault.event().time.filter(|_| all_timed), fault.first().position)
        });
        for mut fault in faults {
            let is_far = |time: Stamp| {
                job_time.is_some_and(|end| time.seconds_after(end).abs() > ANOTHER_RUN)
            };
            let is_stale = |member: &Incident| {
                member.dumped.is_none() && member.event.time.is_some_and(is_far)
            };
            if fault.ranks().is_empty() && fault.members.iter().all(is_stale) {
                let event = &mut fault.first_mut().event;
                event.note("Its time stamp is days from the job's end, so it is taken to be of another run.");
                self.notes.push(fault);
            } else if is_teardown(&fault, stops)
                || self.causes.iter().take(MOST_LEADING).any(|cause| follows_from(&fault, cause))
            {
                self.consequences.push(fault);
            } else {
                self.causes.push(fault);
            }
        }
    }

    /// Where the job's own output tells of a failure, a crash that only the kernel tells of may
    /// be any program's.
    fn set_aside_strangers(&mut self) {
        let is_stranger = |cause: &mut Class| {
            let event = cause.event();
            may_be_a_stranger(cause)
                && !event.hardware
                && cause.processes().count() == cause.members.len()
                && event.evidence.len() as u64 <= event.repeats.max(cause.members.len() as u64)
        };
        let mut strangers: Vec<Class> = self.causes.extract_if(.., is_stranger).collect();
        for stranger in &mut strangers {
            stranger
                .first_mut()
                .event
                .note("Only the kernel logged it, and nothing ties it to this job.");
        }
        self.notes.append(&mut strangers);
    }

    /// A launcher knows only whom it saw end first, so its word counts where there is no other.
    fn weigh_exits(&mut self, mut exits: Vec<Class>, stops: &[Class], waits: &Waits) {
        let is_crash = |exit: &Class| {
            exit.event()
                .signal
                .is_some_and(|signal| ![Signal::ABORT, Signal::KILL].contains(&signal))
        };
        let is_nameless = |exit: &Class| {
            exit.processes()
                .all(|process| process.rank.or(process.pid).or(process.local_rank).is_none())
        };
        exits.sort_by_key(|exit| (is_nameless(exit), !is_crash(exit), exit.first().position));
        let has_fault = !self.causes.is_empty();
        for mut exit in exits {
            let was_awaited = is_crash(&exit) || (was_struck(&exit) && !waits.has_timeouts());
            let is_explained = !self.causes.is_empty() || (!waits.is_empty() && !was_awaited);
            if is_explained && is_nameless(&exit) && exit.event().message.is_none() {
                continue;
            }
            // A watchdog ends its own process with an abort or an exception.
            let may_have_waited = waits.has_timeouts()
                && exit.event().signal.is_none_or(|signal| signal == Signal::ABORT);
            let is_first = self.causes.is_empty() && !may_have_waited;
            let is_own_crash =
                is_crash(&exit) && !self.causes.iter().any(|cause| cause.event().on_device());
            if (is_first || is_own_crash) && !is_teardown(&exit, stops) {
                if !has_fault && !exit.ranks().is_empty() {
                    exit.first_mut().event.infer("ranks");
                }
                self.causes.push(exit);
            } else {
                self.consequences.push(exit);
            }
        }
    }
}

/// A rank that raises goes on to `MPI_Finalize` and waits there, so the stacks say whose an
/// unlabelled traceback is.
fn attribute(cause: &mut Class, odd: &Finding) {
    let is_nameless = cause.members.len() == 1 && !cause.event().process.is_known();
    if let (true, Kind::Exception, [place]) =
        (is_nameless, cause.event().kind, &odd.occurrences[..])
        && odd.ranks.len() == 1
    {
        let event = &mut cause.first_mut().event;
        event.process = place.process.clone();
        event.infer("ranks");
    }
}

/// To a launcher and to most handlers, `kill -ABRT` looks like `abort`. Their bare word yields to
/// evidence that the same processes were sent the signal.
fn is_sent_abort(class: &Class, kills: &[Class]) -> bool {
    let is_abort = |event: &Event| event.signal == Some(Signal::ABORT) && !event.on_device();
    let sent = || kills.iter().filter(|kill| is_abort(kill.event())).flat_map(Class::processes);
    let is_bare = |member: &Incident| {
        is_abort(&member.event) && member.event.message.is_none() && member.dumped.is_none()
    };
    let is_among_them =
        |member: &Incident| sent().any(|process| !process.contradicts(&member.event.process));
    class.members.iter().all(is_bare)
        && class.members.len() <= sent().count()
        && class.members.iter().take(MOST_LEADING).all(is_among_them)
}

/// A watchdog aborts its own process, and the handler that reports this may not know the rank.
fn is_echo(fault: &Class, waits: &Waits) -> bool {
    let is_watchdogs = |Incident { event, .. }: &Incident| {
        event.kind == Kind::Abort && event.message.is_none() && event.process.rank.is_none()
    };
    let mut members = fault.members.iter().take(MOST_LEADING);
    fault.is_echo() || members.all(|member| is_watchdogs(member) && waits.timed_out_before(member))
}

/// The kernel logs the crashes of every program on the node, not only the job's.
fn may_be_a_stranger(fault: &Class) -> bool {
    fault.event().inferred.contains(&"pids") && fault.ranks().is_empty()
}

/// A process that a signal ends from outside, or by surprise, has no chance to say why.
fn was_struck(exit: &Class) -> bool {
    exit.event().signal.is_some_and(|signal| signal != Signal::ABORT)
}

/// Lower is likelier to be what started it all.
fn likelihood(fault: &Class) -> u8 {
    let event = fault.event();
    match event.witness {
        _ if event.hardware => 0,
        Witness::Fault if event.on_device() && event.kind != Kind::OutOfMemory => 1,
        Witness::Noticed => 2,
        _ if event.kind == Kind::OutOfMemory => 3,
        _ if may_be_a_stranger(fault) => 5,
        _ => 4,
    }
}

/// Whether it happened only because the job was already ending.
fn is_teardown(class: &Class, stops: &[Class]) -> bool {
    let event = class.event();
    // Slurm reports an out-of-memory kill only as the step ends, and stderr may be flushed late.
    let can_be_provoked = event.witness == Witness::Exit
        || (!event.on_device()
            && matches!(
                event.kind,
                Kind::Exception | Kind::Abort | Kind::MpiAbort | Kind::Segfault
            ));
    let is_forced = |stop: &&Class| {
        stop.event().kind == Kind::TimeLimit
            || (class.is_echo() && !stop.is_echo())
            || event.witness == Witness::Exit
                && event.signal.map_or(!stop.is_echo(), |signal| signal == Signal::KILL)
    };
    class.members.iter().all(|member| {
        member.aftermath
            || (can_be_provoked
                && stops.iter().filter(is_forced).any(|stop| member.is_after(stop.first())))
    })
}

fn follows_from(fault: &Class, cause: &Class) -> bool {
    let (effect, origin) = (fault.event(), cause.event());
    let came_first = cause.first().is_after(fault.first());
    if effect.kind == Kind::Sanitizer {
        return false;
    }
    if effect.on_device() {
        // Broken hardware fails the kernels that run on it, but not those elsewhere.
        let is_vague = effect.witness == Witness::Noticed
            && matches!(effect.kind, Kind::DeviceException | Kind::GpuHangReset);
        let same_device = !effect.device.contradicts(&origin.device) && !are_apart(fault, cause);
        return origin.on_device()
            && effect.vendor == origin.vendor
            && (is_vague || (origin.hardware && same_device && !came_first));
    }
    let is_mpi_error = effect.kind == Kind::MpiAbort && origin.kind != Kind::MpiAbort;
    let takes_job_down = origin.kind == Kind::NodeFailure
        || (origin.kind == Kind::OutOfMemory
            && !origin.on_device()
            && effect.kind == Kind::Exception
            && !are_apart(fault, cause));
    takes_job_down
        || (!came_first && (is_mpi_error || (origin.on_device() && !are_apart(fault, cause))))
}

/// Whether the two are known to be in different processes.
fn are_apart(one: &Class, other: &Class) -> bool {
    let (ranks, others): (RankSet, RankSet) = (one.ranks(), other.ranks());
    if !ranks.is_empty() && !others.is_empty() {
        return (&ranks & &others).is_empty();
    }
    let some = |class: &'_ Class| class.processes().take(MOST_LEADING).cloned().collect::<Vec<_>>();
    let (mut processes, others) = (some(one), some(other));
    // The kernel names the thread that crashed, and that is no other process.
    if one.event().inferred.contains(&"pids") {
        processes.iter_mut().for_each(|process| process.pid = None);
    }
    processes.iter().all(|process| others.iter().all(|other| process.contradicts(other)))
}
