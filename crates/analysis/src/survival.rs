//! A failure that the job outlived is no cause. It is set aside before it can explain anything.

use wavetrap_model::{Ending, Event, Kind, ProcessId, Signal, Value, Witness, base_name};

use crate::incident::Incident;
use crate::reasons::is_guess;
use crate::why::Reason;

/// This many lines of work show that a job went on. Fewer may be other ranks' last output.
const MUCH_WORK: usize = 4;
/// Python holds back 8 KiB of redirected output, and prints it after the traceback.
const BUFFERED_LINES: u64 = 200;
/// The longest that a dying process is taken to go on printing.
const DYING_SECONDS: i64 = 300;
/// The most lines that a job's script is taken to print after its program has died.
const GOODBYE_LINES: u64 = 16;
const DYING_LINES: u64 = 1000;
const MOST_COMPARED: usize = 1024;

/// What the rules need to know of the failures that come after the one being judged.
#[derive(Default)]
struct Later {
    /// The processes that ended with a status, which no later failure accounts for.
    exited: Vec<ProcessId>,
    /// For the last failure that is no echo: its stream, and the lines of work before it.
    failure: Option<(usize, usize)>,
    /// The nearest exception that ended its process and is no echo.
    uncaught: Option<((usize, u64), ProcessId)>,
    /// The stream of an exception whose lines are labelled with a rank or a task.
    labelled: Option<usize>,
    last_ending: Option<Ending>,
    /// Where the next failure of any sort is.
    nearest: Option<(usize, u64)>,
    has_waits: bool,
    /// Something other than a process itself tells of a failure, so the job may have had several.
    has_launcher: bool,
    last_uncaught: Option<Event>,
}

struct Rule {
    reason: Reason,
    when: fn(&Incident, &Later) -> bool,
}

const RUN_AGAIN: Reason = Reason::new(
    "run-again",
    "the same script died of another exception later, and no launcher ran several at once",
);

const RULES: &[Rule] = &[
    Rule {
        reason: RUN_AGAIN,
        when: |it, later| {
            let is_again = |last: &Event| {
                // Where both were printed many times, they are of many processes.
                (last.repeats == 1 || it.event.repeats == 1)
                    && last.process == it.event.process
                    && script(last).is_some()
                    && script(last) == script(&it.event)
                    && last.evidence[0].path == it.event.evidence[0].path
                    && last.last_line > it.event.last_line
            };
            it.reached_top()
                && !later.has_launcher
                && later.last_uncaught.as_ref().is_some_and(is_again)
        },
    },
    Rule {
        reason: Reason::new(
            "handled",
            "it was a warning or work followed, and no launcher saw its process fail",
        ),
        when: |it, later| it.event.went_on && !(later.has_exit_of(it) && may_be_dying(it)),
    },
    Rule {
        reason: Reason::new("run-finished", "the run went on, and said that it had finished"),
        when: |it, later| {
            let is_preamble = it.sequel.work_before == 0 && it.sequel.work_after > 0;
            let is_passing = is_answer(&it.event) || it.was_caught() || is_guess(&it.event);
            it.sequel.finished_after
                && ((is_passing && !later.has_exit_of(it))
                    || (is_preamble && is_of_a_command(&it.event)))
        },
    },
    Rule {
        reason: Reason::new(
            "noise-at-exit",
            "the run had said that it had finished, and no launcher saw it fail",
        ),
        when: |it, later| {
            let is_librarys = it.was_caught() && it.users_frames == 0;
            let is_noise = is_answer(&it.event) || is_librarys || is_guess(&it.event);
            it.sequel.finished_before && is_noise && !later.has_exit_of(it)
        },
    },
    Rule {
        reason: Reason::new(
            "lived-on",
            "it was caught, and the log goes on for long with nothing failing near it",
        ),
        when: |it, later| {
            let quiet = later
                .nearest
                .filter(|at| at.0 == it.position.0)
                .map_or(it.sequel.lines_after, |at| at.1.saturating_sub(it.position.1));
            let is_quiet_for_long =
                later.nearest.is_none() && it.sequel.seconds_after > Some(DYING_SECONDS);
            it.was_caught()
                && it.event.kind == Kind::Exception
                && !later.has_waits
                && (quiet.min(it.sequel.lines_after) > DYING_LINES || is_quiet_for_long)
        },
    },
    Rule {
        reason: Reason::new(
            "printed-on",
            "it is of no rank, and the job went on printing and ended otherwise",
        ),
        when: |it, later| {
            let event = &it.event;
            let printed = event.details.get(Event::PRINTED_AFTER).and_then(Value::number);
            let status = event.signal.map(|signal| Ending::Exit(Some(128 + signal.0)));
            printed > Some(MUCH_WORK as u64)
                && event.process.rank.is_none()
                && status != later.last_ending
        },
    },
    Rule {
        reason: Reason::new(
            "before-launch",
            "the job labels its ranks' tracebacks, and this earlier one has no label",
        ),
        when: |it, later| {
            let is_unlabelled = it.reached_top() && !it.event.process.is_known();
            is_unlabelled
                && it.sequel.work_before == 0
                && later.labelled == Some(it.position.0)
                && later.failure.is_some()
        },
    },
    Rule {
        reason: Reason::new(
            "side-command",
            "it is of no rank, and the job worked on until it failed otherwise",
        ),
        when: |it, later| {
            let event = &it.event;
            let has_worked = later.failure.is_some_and(|(stream, work)| {
                stream == it.position.0 && work >= it.sequel.work_before + MUCH_WORK
            });
            let is_alone = event.process.rank.or(event.process.local_rank).is_none();
            has_worked
                && it.sequel.work_after >= MUCH_WORK
                && is_alone
                && !event.on_device()
                && !event.hardware
        },
    },
];

const HELD_BACK: Reason = Reason::new(
    "buffered-output",
    "nothing caught it, and what follows may have been printed before it and held back",
);
const UNCAUGHT: Reason =
    Reason::new("uncaught", "nothing caught it, and only a script's goodbye followed");
const DEAD_THREAD: Reason =
    Reason::new("dead-thread", "it ended a thread of the program's, and no work followed");

/// `incidents` are in the order of their lines.
pub fn set_aside(incidents: &mut [Incident]) {
    let mut later = Later::default();
    let is_status = |it: &&Incident| it.event.witness == Witness::Exit && it.event.signal.is_none();
    let exits = incidents.iter().filter(is_status).filter(|it| !it.sequel.finished_after);
    later.exited = exits.take(MOST_COMPARED).map(|it| it.event.process.clone()).collect();
    later.last_ending =
        incidents.iter().rev().find_map(|it| it.event.ending.filter(|_| it.dumped.is_none()));
    later.has_launcher = incidents.iter().any(|it| {
        it.event.witness.is_failure()
            && it.event.witness > Witness::Noticed
            && it.event.signal != Some(Signal(2))
    });
    let uncaught = incidents.iter().filter(|it| {
        it.reached_top() && !it.event.is_echo && !it.event.went_on && it.event.witness.is_failure()
    });
    later.last_uncaught = uncaught.map(|it| &it.event).max_by_key(|it| it.last_line).cloned();
    let mut doubtful = Vec::new();
    for (index, incident) in incidents.iter_mut().enumerate().rev() {
        if !incident.event.witness.is_failure() {
            continue;
        }
        let event = &incident.event;
        if event.kind == Kind::Exception
            && !event.is_echo
            && event.process.rank.or(event.process.task).is_some()
            && !event.inferred.contains(&"ranks")
        {
            later.labelled = Some(incident.position.0);
        }
        if let Some(rule) = RULES.iter().find(|rule| (rule.when)(incident, &later)) {
            doubtful.extend(doubt(incident).map(|why| (index, event.witness, why)));
            incident.event.witness = Witness::Remark;
            match rule.reason.id == RUN_AGAIN.id {
                true => {
                    incident.event.notes.insert(0, "This is taken to be of an earlier run.".into())
                }
                false => incident.event.went_on = true,
            }
            incident.record(rule.reason.citing([&*incident]));
        } else if !is_answer(event) && event.witness != Witness::Exit {
            later.failure.get_or_insert((incident.position.0, incident.sequel.work_before));
        }
        incident.was_got_over = incident.was_caught() && later.has_fatal_exception_after(incident);
        let event = &incident.event;
        if event.witness.is_failure() {
            later.nearest = Some(incident.position);
            later.has_waits |= event.witness == Witness::Waited;
        }
        if event.witness == Witness::Fault && incident.reached_top() && !event.is_echo {
            later.uncaught = Some((incident.position, event.process.clone()));
        } else if event.witness == Witness::Exit {
            later.uncaught = None;
        }
        if event.witness <= Witness::PeerLost && !event.is_echo && !is_guess(event) {
            later.exited.retain(|exited| exited.contradicts(&event.process));
        }
    }
    drop_exits_of_survived(incidents);
    let is_fault = |it: &Incident| it.event.witness <= Witness::Noticed && !it.event.is_echo;
    if !incidents.iter().any(is_fault) {
        for (index, witness, why) in doubtful {
            let incident = &mut incidents[index];
            (incident.event.witness, incident.event.went_on) = (witness, false);
            incident.event.infer("role");
            incident.why = vec![why.citing([&*incident])];
        }
    }
}

/// A shell reports the crash too, in another stream than the work that followed it.
fn drop_exits_of_survived(incidents: &mut [Incident]) {
    let crashes = incidents.iter().filter(|it| it.event.went_on && it.dumped.is_some());
    let crashes: Vec<Event> = crashes.take(MOST_COMPARED).map(|it| it.event.clone()).collect();
    for crash in crashes {
        let is_its = |it: &&mut Incident| {
            let event = &it.event;
            event.witness.is_failure()
                && it.dumped.is_none()
                && event.signal == crash.signal
                && !event.process.contradicts(&crash.process)
        };
        incidents
            .iter_mut()
            .find(is_its)
            .into_iter()
            .for_each(|it| it.event.witness = Witness::Said);
    }
}

impl Later {
    fn has_fatal_exception_after(&self, caught: &Incident) -> bool {
        self.uncaught.as_ref().is_some_and(|((stream, _), process)| {
            let own = &caught.event.process;
            *stream == caught.position.0
                && !process.contradicts(own)
                && process.is_known() == own.is_known()
        })
    }

    fn has_exit_of(&self, incident: &Incident) -> bool {
        self.exited.iter().any(|exited| !exited.contradicts(&incident.event.process))
    }
}

/// Why something that seems to have been outlived is the failure, where there is no other.
fn doubt(incident: &Incident) -> Option<Reason> {
    let Incident { event, sequel, .. } = incident;
    let is_goodbye = sequel.work_after <= 1 && (1..GOODBYE_LINES).contains(&sequel.lines_after);
    if incident.reached_top() && incident.users_frames > 0 && is_goodbye && !event.is_echo {
        return Some(UNCAUGHT);
    }
    if event.is_echo || !may_be_dying(incident) || (sequel.finished_after && sequel.work_after > 0)
    {
        return None;
    }
    let was_at_work = event.kind == Kind::OutOfMemory || incident.users_frames > 1;
    if incident.reached_top() && was_at_work && sequel.work_after > 0 {
        return Some(HELD_BACK);
    }
    let is_last = sequel.work_after < MUCH_WORK;
    (incident.ended_a_thread() && incident.users_frames > 0 && is_last).then_some(DEAD_THREAD)
}

/// Whether the log ends soon enough after it.
fn may_be_dying(incident: &Incident) -> bool {
    let sequel = incident.sequel;
    let is_soon = sequel.seconds_after.is_none_or(|seconds| seconds <= DYING_SECONDS);
    let is_flushed = is_soon && !incident.was_caught() && sequel.lines_after <= BUFFERED_LINES;
    sequel.work_after < MUCH_WORK || is_flushed
}

/// The file that a traceback starts in.
fn script(event: &Event) -> Option<&str> {
    event.frames.last()?.file.as_deref().map(base_name)
}

/// Whether it only follows from another process's end.
fn is_answer(event: &Event) -> bool {
    event.is_echo
        || matches!(event.witness, Witness::PeerLost | Witness::Waited)
        || (event.witness == Witness::Killed && event.message.is_none())
}

/// What any command of a job's script may do, as opposed to a crash.
fn is_of_a_command(event: &Event) -> bool {
    matches!(event.kind, Kind::ExitStatus | Kind::Error | Kind::Exception)
}
