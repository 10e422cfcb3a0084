//! One failure is told many times: by the driver, the runtime, a traceback and the launcher.

use rustc_hash::FxHashMap;
use wavetrap_model::{Event, Kind, ProcessId, RelatedStack, Witness};

use crate::incident::Incident;
use crate::roster::{Key, keys};
use crate::why::Reason;
use crate::{same, survival};

/// How far back a witness looks for its failure among those of its process.
const MOST_CANDIDATES: usize = 64;
const SAME_LINE: Reason =
    Reason::new("same-line", "an exception's text tells what it was raised for");
const ABORT_FOR_EXCEPTION: Reason =
    Reason::new("abort-for-exception", "the rank answered its exception with MPI_Abort");

/// Joins what is told in one line, and sets aside what the job outlived.
pub fn sift(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.iter_mut().for_each(|incident| set_aside_noticing_frames(&mut incident.event));
    let mut incidents = join_same_lines(incidents);
    trace_aborts_to_exceptions(&mut incidents);
    trace_timeouts_to_waits(&mut incidents);
    survival::set_aside(&mut incidents);
    incidents
}

/// Joins the incidents that are certainly of one process.
pub fn join(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.sort_by_key(Incident::directness);

    let mut joined: Vec<Incident> = Vec::new();
    let mut by_process: FxHashMap<Key, Vec<usize>> = FxHashMap::default();
    for incident in incidents {
        let Some(key) = process_key(&incident.event.process) else {
            joined.push(incident);
            continue;
        };
        let earlier = by_process.entry(key).or_default();
        let as_its_failure = |index: &usize| {
            let known = Some(&joined[*index])
                .filter(|it| !it.event.process.contradicts(&incident.event.process))?;
            Some((*index, same::reason(known, &incident, true)?))
        };
        match earlier.iter().take(MOST_CANDIDATES).find_map(as_its_failure) {
            Some((index, reason)) => {
                joined[index].record(reason.citing([&incident]));
                joined[index].absorb(&incident);
            }
            None => {
                earlier.push(joined.len());
                joined.push(incident);
            }
        }
    }
    by_process.values().for_each(|indices| mark_aftermath(&mut joined, indices));
    joined
}

/// What identifies a process. A task's number does not: a task that is no rank has several.
fn process_key(process: &ProcessId) -> Option<Key> {
    keys(process).next().filter(|key| !matches!(key, Key::Task(_)))
}

fn set_aside_noticing_frames(event: &mut Event) {
    if event.witness == Witness::Noticed && !event.frames.is_empty() {
        let frames = std::mem::take(&mut event.frames);
        event.related.push(RelatedStack { label: "noticed_at", frames });
    }
}

/// An exception's last line is read twice: as an exception, and for what its text says.
fn join_same_lines(incidents: Vec<Incident>) -> Vec<Incident> {
    let is_exception = |incident: &Incident| incident.event.kind == Kind::Exception;
    let (exceptions, mut others): (Vec<_>, Vec<_>) = incidents.into_iter().partition(is_exception);
    let mut by_line = FxHashMap::default();
    for (index, other) in others.iter().enumerate() {
        if other.event.witness.is_failure() {
            by_line.extend(other.event.evidence.iter().map(|evidence| (evidence.clone(), index)));
        }
    }
    for exception in exceptions {
        match exception.event.evidence.iter().find_map(|evidence| by_line.get(evidence)) {
            // The traceback says more than the generic error read from its line, so it replaces it.
            Some(index) if others[*index].event.kind == Kind::Error => {
                let said = std::mem::replace(&mut others[*index], exception).event;
                let event = &mut others[*index].event;
                (event.action, event.hardware) = (said.action.or(event.action), said.hardware);
                event.next_steps.extend(said.next_steps);
            }
            Some(index) => {
                let other = &mut others[*index];
                // A device's error is sticky, but a failed allocation can be caught and retried.
                let is_caught = exception.event.went_on
                    || (other.event.went_on && exception.event.frames.is_empty());
                other.event.went_on = is_caught && other.event.kind == Kind::OutOfMemory;
                other.event.details.complete(&exception.event.details);
                (other.sequel, other.users_frames) = (exception.sequel, exception.users_frames);
                other.record(SAME_LINE.citing([&exception]));
                other.absorb(&exception);
            }
            None => others.push(exception),
        }
    }
    others.sort_by_key(|incident| incident.position);
    others
}

/// mpi4py answers an exception with `MPI_Abort`. That is then only how the process ended, and if
/// one rank did so, it tells whose the traceback was.
fn trace_aborts_to_exceptions(incidents: &mut [Incident]) {
    const NEAR: u64 = 30;
    let of_kind = |kind| -> Vec<usize> {
        let indices = (0..incidents.len()).rev().filter(|at| incidents[*at].event.kind == kind);
        indices.take(MOST_CANDIDATES).collect()
    };
    let (aborts, exceptions) = (of_kind(Kind::MpiAbort), of_kind(Kind::Exception));
    for &index in &aborts {
        let abort = &incidents[index];
        let process = abort.event.process.clone();
        let is_sole = aborts.iter().all(|it| !incidents[*it].event.process.contradicts(&process));
        let led_to_it = |at: &&usize| {
            let Incident { event, position, .. } = &incidents[**at];
            let is_near =
                position.0 == abort.position.0 && abort.position.1.abs_diff(position.1) <= NEAR;
            event.witness == Witness::Fault
                && (is_sole || event.process.is_known())
                && !event.process.contradicts(&process)
                && (is_near || !incidents[**at].is_after(abort))
                && (is_near || !event.went_on)
        };
        let Some(&at) = exceptions.iter().find(led_to_it).filter(|_| process.is_known()) else {
            continue;
        };
        let exception = &mut incidents[at].event;
        if !exception.process.is_known() {
            exception.infer("ranks");
        }
        exception.process.complete(&process);
        exception.went_on = false;
        incidents[index].event.witness = Witness::Exit;
        let why = ABORT_FOR_EXCEPTION.citing([&incidents[index]]);
        incidents[at].record(why);
    }
}

/// A device's timeout inside a collective is the same wait, not a failure of its own.
fn trace_timeouts_to_waits(incidents: &mut [Incident]) {
    const NEAR: u64 = 12;
    for index in 1..incidents.len() {
        let (before, [wait, ..]) = incidents.split_at_mut(index) else { continue };
        let Some(timeout) =
            before.iter_mut().rev().take(NEAR as usize).find(|it| it.event.witness.is_failure())
        else {
            continue;
        };
        let is_near =
            timeout.position.0 == wait.position.0 && wait.position.1 - timeout.position.1 <= NEAR;
        let rank = wait.event.process.rank.or(timeout.event.process.rank);
        if (timeout.event.kind, timeout.event.witness, wait.event.witness)
            == (Kind::Hang, Witness::Noticed, Witness::Waited)
            && is_near
            && timeout.event.process.rank.is_none_or(|own| Some(own) == rank)
        {
            wait.event.process.complete(&timeout.event.process);
            timeout.event = Event {
                evidence: timeout.event.evidence.clone(),
                related: timeout.event.related.clone(),
                ..wait.event.clone()
            };
        }
    }
}

fn mark_aftermath(joined: &mut [Incident], of_process: &[usize]) {
    let gave_up = |index: &&usize| {
        matches!(joined[**index].event.witness, Witness::Waited | Witness::PeerLost)
    };
    let Some(&wait) = of_process.iter().find(gave_up) else { return };
    for &index in of_process {
        let is_host_fault =
            joined[index].event.witness == Witness::Fault && !joined[index].event.on_device();
        joined[index].aftermath = is_host_fault && joined[index].is_after(&joined[wait]);
    }
}
