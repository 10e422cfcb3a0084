//! One failure is told many times: by the driver, the runtime, a traceback and the launcher.

use rustc_hash::FxHashMap;
use wavetrap_model::{Event, Fields, Kind, ProcessId, RelatedStack, Signal, Value, Witness};

use crate::incident::Incident;
use crate::roster::{Key, keys};

/// How far back a witness looks for its failure among those of its process.
const MOST_CANDIDATES: usize = 64;

/// Joins the incidents that are certainly of one process.
pub fn join(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.iter_mut().for_each(|incident| set_aside_noticing_frames(&mut incident.event));
    let mut incidents = join_same_lines(incidents);
    trace_aborts_to_exceptions(&mut incidents);
    set_aside_survived(&mut incidents);
    incidents.sort_by_key(Incident::directness);

    let mut joined: Vec<Incident> = Vec::new();
    let mut by_process: FxHashMap<Key, Vec<usize>> = FxHashMap::default();
    for incident in incidents {
        let Some(key) = process_key(&incident.event.process) else {
            joined.push(incident);
            continue;
        };
        let earlier = by_process.entry(key).or_default();
        let is_its_failure = |index: &&usize| {
            let known = &joined[**index];
            !known.event.process.contradicts(&incident.event.process)
                && explains(known, &incident, true)
        };
        match earlier.iter().take(MOST_CANDIDATES).find(is_its_failure) {
            Some(index) => joined[*index].absorb(&incident),
            None => {
                earlier.push(joined.len());
                joined.push(incident);
            }
        }
    }
    by_process.values().for_each(|indices| mark_aftermath(&mut joined, indices));
    joined
}

/// A task that is no rank holds several processes.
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
        if other.event.witness != Witness::Context && other.event.witness != Witness::Remark {
            by_line.extend(other.event.evidence.iter().map(|evidence| (evidence.clone(), index)));
        }
    }
    for exception in exceptions {
        match exception.event.evidence.iter().find_map(|evidence| by_line.get(evidence)) {
            Some(index) => {
                let other = &mut others[*index];
                // A device's error is sticky, but a failed allocation can be caught and retried.
                let is_caught = exception.event.went_on
                    || (other.event.went_on && exception.event.frames.is_empty());
                other.event.went_on = is_caught && other.event.kind == Kind::OutOfMemory;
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
    }
}

/// An exception that the job outlived is a remark, unless a launcher saw its process exit and
/// nothing later accounts for that.
fn set_aside_survived(incidents: &mut [Incident]) {
    let exits = incidents.iter().filter(|incident| {
        incident.event.witness == Witness::Exit && incident.event.signal.is_none()
    });
    let exits: Vec<ProcessId> =
        exits.take(MOST_CANDIDATES).map(|exit| exit.event.process.clone()).collect();
    let mut accounted: Vec<ProcessId> = Vec::new();
    for Incident { event, .. } in incidents.iter_mut().rev() {
        let is_it = |other: &ProcessId| !other.contradicts(&event.process);
        if event.went_on && (!exits.iter().any(is_it) || accounted.iter().any(is_it)) {
            event.witness = Witness::Remark;
        } else if event.witness <= Witness::PeerLost && accounted.len() < 16 * MOST_CANDIDATES {
            accounted.push(event.process.clone());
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

/// Whether `witness` can be another telling of `failure`, or its direct outcome. Where the two
/// are not known to be of one process, only a close match will do.
pub fn explains(failure: &Incident, witness: &Incident, same_process: bool) -> bool {
    let (known, new) = (&failure.event, &witness.event);
    let is_failure = matches!(known.witness, Witness::Fault | Witness::Noticed);
    if matches!(known.witness, Witness::Context | Witness::Remark) {
        return false;
    }
    match new.witness {
        Witness::Remark | Witness::Said => false,
        Witness::Context => {
            is_failure
                && new.collective.is_none()
                && new.vendor.is_none_or(|_| new.vendor == known.vendor)
        }
        Witness::Killed => same_process,
        Witness::Exit if same_process => {
            known.witness != Witness::Killed || !witness.is_before_kill(failure)
        }
        Witness::Exit => (is_failure || known.witness == Witness::Exit) && ends_with(known, new),
        Witness::Waited | Witness::PeerLost => {
            same_process && (known.on_device() || !is_failure || !failure.is_after(witness))
        }
        Witness::Noticed => is_same_device_failure(failure, witness, same_process),
        Witness::Fault if new.on_device() => is_same_device_failure(failure, witness, same_process),
        Witness::Fault => explains_host_fault(failure, witness, same_process),
    }
}

impl Incident {
    /// A crash signal is the process's own, even if the launcher was about to end it anyway.
    fn is_before_kill(&self, kill: &Self) -> bool {
        self.event.signal.is_some_and(|signal| signal.kind() != Kind::Killed)
            && !self.is_after(kill)
    }
}

/// Whether a launcher could report `failure` as `exit`.
fn ends_with(failure: &Event, exit: &Event) -> bool {
    if matches!(failure.kind, Kind::TimeLimit | Kind::NodeFailure) {
        return false;
    }
    match (failure.signal.filter(|_| !failure.on_device()), exit.signal) {
        (Some(own), Some(seen)) => own == seen,
        (None, Some(_)) if failure.witness == Witness::Exit => failure.detail.is_none(),
        (None, Some(seen)) => seen == Signal::ABORT,
        // Shells and some runtimes turn a signal into a status.
        (_, None) => {
            failure.witness != Witness::Exit
                || !exit.process.is_known()
                || failure.signal.is_none() && exit.detail.is_none()
        }
    }
}

fn is_same_device_failure(failure: &Incident, witness: &Incident, same_process: bool) -> bool {
    let (known, new) = (&failure.event, &witness.event);
    if !known.on_device()
        || known.vendor != new.vendor
        || devices_differ(&known.device, &new.device)
    {
        return false;
    }
    let kinds = [known.kind, new.kind];
    let is_memory = kinds.map(|kind| kind == Kind::OutOfMemory);
    let kinds_agree = known.kind == new.kind
        || (kinds.contains(&Kind::DeviceException) && is_memory == [false; 2])
        || kinds.iter().all(|kind| matches!(kind, Kind::Trap | Kind::DeviceAssert));
    if new.witness == Witness::Noticed {
        return kinds_agree || (same_process && is_memory == [false; 2]);
    }
    fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_some_and(|(one, other)| one != other)
    }
    let page = |event: &Event| event.address.map(|address| address >> 12);
    let kernel = |event: &Event| {
        event.kernel.as_ref().map(|kernel| crate::signature::plain_name(&kernel.name))
    };
    let both_dumped = failure.dumped.is_some() && witness.dumped.is_some();
    let both_placed = differ(known.pc, new.pc) && failure.dumped.is_none();
    let is_other_source =
        known.detail != new.detail || failure.dumped.is_some() || known.pc.is_some();
    kinds_agree
        && !both_dumped
        && !both_placed
        && !differ(kernel(known), kernel(new))
        && (same_process || (is_other_source && !differ(page(known), page(new))))
}

/// A dump may know a PCI address only without its domain.
fn devices_differ(one: &Fields, other: &Fields) -> bool {
    let bus_differs = |whole: &Fields, part: &Fields| {
        let text =
            |fields: &Fields, name| fields.get(name).and_then(Value::text).map(str::to_owned);
        text(whole, "pci").zip(text(part, "pci_bus")).is_some_and(|(pci, bus)| !pci.ends_with(&bus))
    };
    one.contradicts(other) || bus_differs(one, other) || bus_differs(other, one)
}

fn explains_host_fault(failure: &Incident, witness: &Incident, same_process: bool) -> bool {
    let (known, new) = (&failure.event, &witness.event);
    let quotes_it = || {
        let texts = known.message.as_ref().zip(new.message.as_ref());
        known.kind != Kind::Exception && texts.is_some_and(|(quoted, whole)| whole.contains(quoted))
    };
    let has_given_up = matches!(known.witness, Witness::Waited | Witness::PeerLost);
    let follows = !failure.is_after(witness);
    match new.kind {
        Kind::Sanitizer => false,
        Kind::Exception => {
            quotes_it() || (same_process && (known.on_device() || (has_given_up && follows)))
        }
        Kind::MpiAbort if known.on_device() => same_process,
        Kind::Abort if known.kind != Kind::Abort => {
            let aborts = known.on_device()
                || (known.signal.is_none_or(|signal| signal == Signal::ABORT) && !has_given_up);
            (same_process && (follows || known.on_device()))
                || (aborts && follows && known.kind != Kind::TimeLimit)
        }
        _ => {
            let is_other_source = failure.dumped.is_some() != witness.dumped.is_some()
                || known.frames.is_empty()
                || new.frames.is_empty()
                || known.message.is_some() != new.message.is_some();
            let same_address =
                known.address.zip(new.address).is_none_or(|(one, other)| one == other);
            let is_same_kind =
                known.kind == new.kind || (known.kind == Kind::Sanitizer && same_process);
            is_same_kind
                && !known.on_device()
                && (same_process || (is_other_source && same_address))
        }
    }
}
