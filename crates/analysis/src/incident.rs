//! One failure of one process, put together from everything that witnessed it.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use wavetrap_model::{
    Event, Evidence, Frame, Frames, Kind, Note, RelatedStack, Signal, Value, Witness,
};

use crate::Knowledge;
use crate::attempts::{Course, Sequel};

/// How many places an incident or a class cites.
const MOST_EVIDENCE: usize = 8;
const MOST_NOTES: usize = 12;

#[derive(Clone, Debug)]
pub struct Incident {
    pub event: Event,
    pub dumped: Option<Dumped>,
    /// Its first line: the file, in the order of paths, and the line's number.
    pub position: (usize, u64),
    /// Its process had already given up waiting, so this is part of the teardown.
    pub aftermath: bool,
    /// The exception was caught, and its process later died of another.
    pub was_got_over: bool,
    /// It is an exit or abort to which a known message has been joined as the reason.
    pub has_reason: bool,
    pub sequel: Sequel,
    /// How many of its frames are the user's.
    pub users_frames: usize,
    pub why: Vec<Note>,
}

/// Where in the dumps a failure is.
#[derive(Clone, Debug)]
pub struct Dumped {
    pub dump: usize,
    pub units: Vec<(usize, Option<u64>)>,
}

impl Incident {
    pub fn new(event: Event, position: (usize, u64)) -> Self {
        Self {
            event,
            dumped: None,
            position,
            aftermath: false,
            was_got_over: false,
            has_reason: false,
            sequel: Sequel::default(),
            users_frames: 0,
            why: Vec::new(),
        }
    }

    /// One that is neither before nor after any other.
    pub fn apart(event: Event) -> Self {
        Self::new(event, (usize::MAX - 1, 0))
    }

    /// In the order of their paths and lines, which is not that of the arguments. Records that `run`
    /// made have no lines, and count as one file in the order of their times.
    pub fn from_logs(events: Vec<Event>) -> Vec<Self> {
        let in_log =
            |event: &Event| event.evidence.first().and_then(|it| Some((it.path.clone(), it.line?)));
        let paths: BTreeSet<Arc<str>> =
            events.iter().filter_map(|it| Some(in_log(it)?.0)).collect();
        let paths = Vec::from_iter(paths);
        let (logged, mut recorded): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|it| in_log(it).is_some());
        recorded.sort_by_key(|event| {
            (event.time.is_none(), event.time, event.evidence.first().cloned())
        });
        let incident = |event: Event| {
            let place =
                in_log(&event).map(|(path, line)| (paths.partition_point(|it| *it < path), line));
            Self::new(event, place.unwrap_or_default())
        };
        let mut incidents: Vec<Self> = logged.into_iter().map(incident).collect();
        incidents.sort_by_key(|incident| incident.position);
        incidents.extend(
            recorded
                .into_iter()
                .zip(0..)
                .map(|(event, order)| Self::new(event, (paths.len(), order))),
        );
        incidents
    }

    pub fn observe(&mut self, course: &Course<'_>, vendors: &dyn Knowledge) {
        self.sequel = course.sequel(&self.event);
        self.users_frames =
            self.event.frames.iter().filter(|it| !vendors.is_library_frame(it)).count();
    }

    /// Whether it is known to have come after `other`.
    pub fn is_after(&self, other: &Self) -> bool {
        if self.position.0 == other.position.0 && self.dumped.is_none() {
            return self.position.1 > other.position.1;
        }
        let times = self.event.time.zip(other.event.time);
        times.and_then(|(mine, theirs)| mine.order(theirs)) == Some(Ordering::Greater)
    }

    fn unwound_to(&self, end: &str) -> bool {
        self.event.details.get(Event::UNWOUND_TO).and_then(Value::text) == Some(end)
    }

    pub fn reached_top(&self) -> bool {
        self.unwound_to("top")
    }

    pub fn ended_a_thread(&self) -> bool {
        self.unwound_to("thread")
    }

    pub fn was_caught(&self) -> bool {
        self.unwound_to("handler")
    }

    /// Each rule is recorded once.
    pub fn record(&mut self, why: Note) {
        if self.why.iter().all(|known| known.id() != why.id()) {
            self.why.push(why);
        }
    }

    /// Lower for the better witness, which is the one that absorbs the other.
    pub fn directness(&self) -> (u8, bool, u8) {
        let event = &self.event;
        let rank = match (event.witness, event.kind) {
            (Witness::Fault, _) if event.on_device() => 0,
            (Witness::Noticed, _) => 1,
            (Witness::Fault, Kind::Exception) if event.is_echo => 6,
            (Witness::Fault, Kind::Exception | Kind::Error) => 5,
            (Witness::Fault, Kind::Abort) => 6,
            (Witness::Fault, _) => 2,
            (Witness::Waited, _) => 3,
            (Witness::PeerLost, _) => 4,
            (Witness::Killed, _) => 7,
            (Witness::Exit, _) => 8,
            (Witness::Said | Witness::Context, _) => 9,
            (Witness::Remark, _) => 10,
        };
        let vagueness = u8::from(!has_line(&event.frames)) + u8::from(event.frames.is_empty());
        // What `run` saw of an exit is surer than a launcher's word.
        let is_recorded = event.witness == Witness::Exit
            && (event.headline.is_some() || !event.frames.is_empty());
        (rank, self.dumped.is_none() && !is_recorded, if rank <= 6 { vagueness } else { 0 })
    }

    /// Takes in another witness of the same failure, in the same process.
    pub fn absorb(&mut self, other: &Self) {
        let (event, theirs) = (&mut self.event, &other.event);
        if event.process.rank.is_none() && theirs.inferred.contains(&"ranks") {
            event.infer("ranks");
        }
        event.process.complete(&theirs.process);
        event.time = event.time.or(theirs.time);
        if self.position.0 != other.position.0 && self.sequel.lines_after == 0 {
            self.sequel = other.sequel;
        }
        if self.position.0 == other.position.0 && theirs.witness != Witness::Context {
            self.position = self.position.min(other.position);
        }
        if event.on_device() == theirs.on_device()
            && matches!(theirs.witness, Witness::Fault | Witness::Noticed)
        {
            complete_failure(event, theirs);
        } else if theirs.witness == Witness::Context && event.on_device() {
            event.device.complete(&theirs.device);
            event.kernel = event.kernel.take().or(theirs.kernel.clone());
        }
        // Flux names the rank in one line and the status in another.
        if event.witness == Witness::Exit && event.detail.is_none() {
            (event.kind, event.signal, event.detail) =
                (theirs.kind, theirs.signal, theirs.detail.clone());
        }
        match (&mut event.collective, &theirs.collective) {
            (Some(mine), Some(theirs)) => crate::collective::complete(mine, theirs),
            _ if theirs.witness == Witness::Context => event.details.complete(&theirs.details),
            _ => {}
        }
        self.cite(other);
    }

    /// Takes the evidence and remarks of a witness that may be another process.
    pub fn cite(&mut self, other: &Self) {
        other.why.iter().for_each(|why| self.record(why.clone()));
        let (event, theirs) = (&mut self.event, &other.event);
        take_frames(event, theirs);
        add_evidence(event, theirs.evidence.iter().take(1));
        // What MPI says of an abort is beside the point once the reason for it is known.
        let is_explained = theirs.kind == Kind::MpiAbort && event.kind != Kind::MpiAbort;
        for note in theirs.notes.iter().filter(|it| !is_explained && !it.is(Event::UNTIL_EXPLAINED))
        {
            if event.notes.len() < MOST_NOTES {
                event.note(note.clone());
            }
        }
        for step in theirs.next_steps.iter().filter(|it| !it.is(Event::UNTIL_EXPLAINED)) {
            if !event.next_steps.contains(step) && event.next_steps.len() < MOST_NOTES {
                event.next_steps.push(step.clone());
            }
        }
    }
}

pub fn add_evidence<'a>(event: &mut Event, more: impl Iterator<Item = &'a Evidence>) {
    for evidence in more {
        let is_new_file = || event.evidence.iter().all(|known| known.path != evidence.path);
        let has_room = event.evidence.len() < MOST_EVIDENCE
            || (event.evidence.len() < 2 * MOST_EVIDENCE && is_new_file());
        if has_room && !event.evidence.contains(evidence) {
            event.evidence.push(evidence.clone());
        }
    }
}

fn has_line(frames: &Frames) -> bool {
    frames.iter().any(|frame| frame.line.is_some())
}

fn complete_failure(event: &mut Event, theirs: &Event) {
    let is_more_specific = event.kind == Kind::DeviceException
        || (event.kind, theirs.kind) == (Kind::Trap, Kind::DeviceAssert);
    if is_more_specific && theirs.kind != Kind::DeviceException {
        (event.kind, event.headline) = (theirs.kind, theirs.headline.clone());
        (event.words, event.action) = (theirs.words.clone(), theirs.action);
    }
    let is_same_kind = event.kind == theirs.kind;
    event.device.complete(&theirs.device);
    event.details.complete(&theirs.details);
    event.hardware |= theirs.hardware;
    if is_same_kind {
        event.action = event.action.or(theirs.action);
        // A dump's own account is exact, and a runtime's words for it add nothing.
        let is_placed =
            event.on_device() && event.kernel.is_some() && event.kind != Kind::DeviceException;
        event.words = event.words.take().or(theirs.words.clone().filter(|_| !is_placed));
    }
    if theirs.kernel.is_some()
        && theirs.kernel == event.kernel
        && !theirs.inferred.contains(&"kernel")
    {
        event.inferred.retain(|field| *field != "kernel");
    }
    event.kernel = event.kernel.take().or(theirs.kernel.clone());
    if !is_same_kind && !event.on_device() {
        return;
    }
    if event.address.is_none()
        || (event.address_is_page && !theirs.address_is_page && theirs.address.is_some())
    {
        (event.address, event.address_is_page) = (theirs.address, theirs.address_is_page);
    }
    event.access = event.access.or(theirs.access);
    event.signal = event.signal.or(theirs.signal);
    event.pc = event.pc.or(theirs.pc);
    let is_same_place = event.frames.is_empty() || (event.pc.is_some() && event.pc == theirs.pc);
    let has_module = |event: &Event| event.frames.iter().any(|frame| frame.module.is_some());
    if is_same_place
        && !event.frames.is_empty()
        && !has_line(&event.frames)
        && !has_module(event)
        && has_module(theirs)
    {
        event.frames = theirs.frames.clone();
    }
    if event.units.is_empty() && is_same_place {
        (event.units, event.unit_count) = (theirs.units.clone(), theirs.unit_count);
        event.pointers.clone_from(&theirs.pointers);
    }
    if is_same_kind && theirs.witness == Witness::Fault {
        event.headline = event
            .headline
            .take()
            .or(theirs.headline.clone().filter(|_| theirs.kind == Kind::MpiAbort));
        event.message = event.message.take().or(theirs.message.clone());
        event.detail = event.detail.take().or(theirs.detail.clone());
    }
}

/// Takes another witness's stack. A host's stack locates a wait or a failed allocation; for a
/// device's fault it shows only where the fault was noticed.
fn take_frames(event: &mut Event, theirs: &Event) {
    let is_asynchronous = event.on_device() && event.kind != Kind::OutOfMemory;
    let same_side = theirs.witness == Witness::Fault && event.on_device() == theirs.on_device();
    // An exception that nothing catches aborts where it was thrown.
    let is_uncaught = matches!(event.kind, Kind::Exception | Kind::OutOfMemory)
        && event.signal == Some(Signal::ABORT);
    let is_the_abort = event.kind == Kind::Abort || (is_uncaught && !event.on_device());
    let label = match theirs.frames.is_empty() {
        true => None,
        false if is_asynchronous && !same_side => Some("noticed_at"),
        false if theirs.is_echo && theirs.kind == Kind::Exception && !event.frames.is_empty() => {
            Some("raised_again_at")
        }
        false if event.frames.is_empty() && (theirs.kind != Kind::Abort || is_the_abort) => {
            event.frames = theirs.frames.clone();
            if theirs.inferred.contains(&"frames") {
                event.infer("frames");
            }
            None
        }
        false => Some("also_seen_at").filter(|_| {
            let place = |frames: &Frames| {
                frames.iter().filter_map(|frame| frame.short_place()).collect::<Vec<_>>()
            };
            let (mine, others) = (place(&event.frames), place(&theirs.frames));
            let innermost = event.frames.first().map(|frame| &frame.function);
            let is_vaguer = |it: &Frame| {
                it.line.is_none() && it.function.is_some() && Some(&it.function) == innermost
            };
            has_line(&theirs.frames)
                && !theirs.frames.iter().any(is_vaguer)
                && event.kind == theirs.kind
                && !others.iter().any(|place| mine.contains(place))
        }),
    };
    let offered = label.map(|label| RelatedStack { label, frames: theirs.frames.clone() });
    for related in theirs.related.iter().cloned().chain(offered) {
        if event.related.iter().all(|known| known.label != related.label) {
            event.related.push(related);
        }
    }
}
