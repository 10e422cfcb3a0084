//! Everything that the readers found, with repeats folded as they arrive.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{
    Attempt, CollectiveTrace, Ended, Ending, Event, Evidence, Fields, Frames, JobNode, Kernel,
    Placement, ProcessId, RankSet, Sighting, Stream,
};

/// Some threads, waves or lanes of one process that have the same stack.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub process: ProcessId,
    /// All the ranks that have this stack, where a node has merged them. `process` is the first's.
    pub ranks: RankSet,
    /// Which look at a live job it is from, counted from 0.
    pub round: u32,
    /// The main thread of a rank's main process: no helper thread, wrapper shell or data loader.
    pub is_main: bool,
    pub vendor: Option<&'static str>,
    pub kernel: Option<Kernel>,
    /// What they are doing, where that is recorded: `waiting at a block barrier`.
    pub state: Option<String>,
    pub frames: Frames,
    /// Threads or lanes.
    pub count: u64,
    /// The first of them.
    pub unit: Fields,
    pub evidence: Option<Evidence>,
}

/// Stands for all that a reader makes an event from, apart from its line's number and time.
#[derive(Clone, Copy, Hash)]
pub struct Source(u64);

impl Source {
    pub fn of(parts: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one(parts))
    }
}

#[derive(Debug, Default)]
pub struct Facts {
    events: Vec<Event>,
    event_index: FxHashMap<u64, usize>,
    stacks: FxHashSet<Frames>,
    identities: FxHashSet<(ProcessId, Fields)>,
    /// The size of the largest group of ranks so far, and its members.
    largest_group: (u32, FxHashSet<ProcessId>),
    reading: Option<Reading>,
    /// The logs that have been read.
    pub streams: Vec<Stream>,
    /// Events that did not fit under [`Self::MOST_EVENTS`].
    pub dropped: u64,
    /// How many sanitizer reports were read.
    pub reports: u64,
    pub samples: Vec<Sample>,
    pub traces: Vec<CollectiveTrace>,
    pub blocking: crate::Blocking,
    /// All the nodes of a live job, of whose ranks only some may be identified.
    pub nodes: Vec<JobNode>,
    /// The number of ranks, where the evidence states it.
    pub job_size: Option<u32>,
    /// The scheduler's name for a process's node, by its short host name and its pid.
    pub node_names: FxHashMap<(String, u32), String>,
    /// The node of each pod, whose name is its processes' host name.
    pub pod_nodes: FxHashMap<String, String>,
    /// The evidence has the output of every process, so there is no more to ask for.
    pub has_all_output: bool,
    /// For this many seconds before the samples, the job printed nothing and no stack changed.
    pub stood_still: Option<f64>,
    /// The log's collector left out lines, so a rank's silence means nothing.
    pub lines_folded: bool,
    /// The tasks of srun or mpirun are launchers themselves, so their numbers are not ranks.
    pub nested_launchers: bool,
    /// The accelerator that the job's libraries are for.
    pub vendor_hint: Option<&'static str>,
}

/// The log that is being read.
#[derive(Debug, Default)]
struct Reading {
    first_event: usize,
    /// The lines at which an attempt may begin. Repeats are not folded across them.
    cuts: Vec<u64>,
    endings: Vec<Ended>,
    reruns: Vec<u64>,
    placement: Placement,
    /// By the hash of a [`Source`]: the stored event's index, and the `went_on` that the source gives it.
    sources: FxHashMap<u64, (usize, bool)>,
}

impl Reading {
    fn attempt_at(&self, line: u64) -> u32 {
        self.cuts.partition_point(|cut| *cut <= line) as u32
    }
}

impl Facts {
    /// Keeps memory bounded on a log of endless distinct errors.
    pub const MOST_EVENTS: usize = 100_000;
    const MOST_EVIDENCE: usize = 3;
    const MOST_IDENTITIES: usize = 1 << 20;

    /// Adds an event. One that differs from an earlier one only in its units or time joins that.
    pub fn add(&mut self, event: Event) {
        self.store(event);
    }

    /// As [`Self::add`] for an event at this line of the open log, but one that was told before is
    /// not built again: a failed job prints the same errors millions of times. Returns the event
    /// as it is stored.
    pub fn add_from(
        &mut self,
        source: Source,
        line: u64,
        build: impl FnOnce(&mut Self) -> Option<Event>,
    ) -> Option<&mut Event> {
        let reading = self.reading.as_ref();
        let key = FxBuildHasher.hash_one((source, reading.map(|it| it.attempt_at(line))));
        if let Some(&(index, went_on)) = reading.and_then(|it| it.sources.get(&key)) {
            let first = &mut self.events[index];
            first.repeats += 1;
            if line >= first.last_line {
                (first.last_line, first.went_on) = (line, went_on);
            }
            if first.evidence.len() < Self::MOST_EVIDENCE {
                first.evidence.push(Evidence { line: Some(line), ..first.evidence[0].clone() });
            }
            return Some(first);
        }
        let event = build(self)?;
        // A repeat can add only a count and a line of evidence, which is too little for an ending
        // or a sanitizer's report.
        let only_repeats = matches!(&event.evidence[..], [only] if only.line == Some(line))
            && (event.tally.is_none() && event.ending.is_none() && event.signal.is_none())
            && (event.repeats, event.unit_count, event.last_line) == (1, 0, 0);
        let went_on = event.went_on;
        let index = self.store(event)?;
        if let Some(reading) = self.reading.as_mut()
            && only_repeats
            && reading.sources.len() < Self::MOST_EVENTS
        {
            reading.sources.insert(key, (index, went_on));
        }
        Some(&mut self.events[index])
    }

    /// Returns its index, unless there is no room.
    fn store(&mut self, mut event: Event) -> Option<usize> {
        if let Some(tally) = &mut event.tally {
            let sighting =
                Sighting { reports: 1, device: event.device.clone(), address: event.address };
            tally.sight(event.process.clone(), sighting);
            self.identify(&event.process, &Fields::new());
            self.reports += 1;
        }
        let line = event.evidence.first().and_then(|place| place.line);
        let ending = event.ending.or(event.signal.map(Ending::Signal));
        if let (Some(reading), Some(line), Some(ending)) = (&mut self.reading, line, ending) {
            reading.endings.push(Ended { line, ending, witness: event.witness, time: event.time });
        }
        let lines = event.evidence.iter().filter_map(|place| place.line);
        event.last_line = lines.fold(event.last_line, u64::max);
        self.insert(event)
    }

    fn insert(&mut self, mut event: Event) -> Option<usize> {
        if let Some(reading) = &self.reading {
            let line = event.evidence.first().and_then(|place| place.line).unwrap_or(0);
            event.attempt = reading.attempt_at(line);
        }
        let key = Self::key(&event);
        if let Some(&index) = self.event_index.get(&key) {
            Self::repeat(&mut self.events[index], event);
            return Some(index);
        }
        if self.events.len() >= Self::MOST_EVENTS {
            self.dropped += 1;
            return None;
        }
        self.identify(&event.process, &Fields::new());
        event.frames = self.share(event.frames);
        for related in &mut event.related {
            related.frames = self.share(related.frames.clone());
        }
        self.event_index.insert(key, self.events.len());
        self.events.push(event);
        Some(self.events.len() - 1)
    }

    pub fn open_stream(&mut self) {
        self.reading = Some(Reading { first_event: self.events.len(), ..Reading::default() });
    }

    /// The events of the open log so far.
    pub fn stream_events(&self) -> &[Event] {
        self.reading.as_ref().map_or(&[], |reading| &self.events[reading.first_event..])
    }

    /// The endings that were added since the last call.
    #[inline]
    pub fn take_endings(&mut self) -> Vec<Ended> {
        self.reading.as_mut().map(|it| std::mem::take(&mut it.endings)).unwrap_or_default()
    }

    /// Records that an attempt may begin at this line. Only later lines show whether one did.
    pub fn may_cut_at(&mut self, line: u64) {
        if let Some(reading) = self.reading.as_mut().filter(|it| it.cuts.last() < Some(&line)) {
            reading.cuts.push(line);
        }
    }

    /// Records that a script that has died dies again from this line on, in another run or rank.
    pub fn may_rerun_at(&mut self, line: u64) {
        if let Some(reading) = self.reading.as_mut().filter(|it| it.reruns.len() < 256) {
            reading.reruns.push(line);
            self.may_cut_at(line);
        }
    }

    pub fn reruns(&self) -> &[u64] {
        self.reading.as_ref().map_or(&[], |reading| &reading.reruns)
    }

    /// Numbers and folds the open log's events by the attempts that there turned out to be.
    pub fn settle(&mut self, attempts: &[Attempt]) {
        let cuts: Vec<u64> = attempts.iter().skip(1).map(|it| it.first_line).collect();
        let Some(reading) = self.reading.as_mut().filter(|it| it.cuts != cuts) else { return };
        reading.cuts = cuts;
        let first = reading.first_event;
        self.take_events_from(first).into_iter().for_each(|event| _ = self.insert(event));
    }

    pub fn take_events_from(&mut self, first: usize) -> Vec<Event> {
        if first < self.events.len() {
            self.event_index.retain(|_, index| *index < first);
            self.reading.iter_mut().for_each(|it| it.sources.clear());
        }
        self.events.split_off(first)
    }

    /// Of the open log.
    pub fn placement(&mut self) -> Option<&mut Placement> {
        self.reading.as_mut().map(|reading| &mut reading.placement)
    }

    /// Records that the job runs on a host, unless it has failed already: hosts that only failures
    /// name would bias the survey against them.
    pub fn announce(&mut self, host: &str) {
        let is_early = self.stream_events().iter().take(64).all(|it| !it.witness.is_failure());
        let hosts = self.placement().map(|it| &mut it.announced).filter(|_| is_early);
        if let Some(hosts) = hosts.filter(|it| it.len() < Self::MOST_EVENTS && !it.contains(host)) {
            hosts.insert(host.to_owned());
        }
    }

    pub fn close_stream(&mut self, path: Arc<str>, restart: Option<u32>, attempts: Vec<Attempt>) {
        let placement = self.reading.take().unwrap_or_default().placement;
        self.streams.push(Stream { path, restart, attempts, placement });
    }

    /// Records that these names are of one process, and that it uses `device`, if not empty.
    pub fn identify(&mut self, process: &ProcessId, device: &Fields) {
        if let Some((placement, rank)) = self.placement().zip(process.rank) {
            placement.ranks.insert(rank);
        }
        if process.is_known() && self.identities.len() < Self::MOST_IDENTITIES {
            self.identities.insert((process.clone(), device.clone()));
        }
    }

    /// Records a process with its rank in a group of `size`. If that group turns out to be as
    /// large as the job, those are the global ranks.
    pub fn add_member(&mut self, size: u32, process: ProcessId) {
        if size > self.largest_group.0 {
            self.largest_group = (size, FxHashSet::default());
        }
        if size == self.largest_group.0 && self.largest_group.1.len() < Self::MOST_IDENTITIES {
            self.largest_group.1.insert(process);
        }
    }

    /// The members of a group that is the whole job. Equal subgroups give themselves away by
    /// having more members than ranks.
    pub fn members(&self) -> impl Iterator<Item = &ProcessId> {
        let (size, members) = &self.largest_group;
        let is_job = self.job_size == Some(*size) && members.len() <= *size as usize;
        members.iter().filter(move |_| is_job)
    }

    pub fn identities(&self) -> impl Iterator<Item = &(ProcessId, Fields)> {
        self.identities.iter()
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.event_index.clear();
        self.reading.iter_mut().for_each(|it| it.sources.clear());
        std::mem::take(&mut self.events)
    }

    fn key(event: &Event) -> u64 {
        if let Some(tally) = &event.tally {
            // The low bits of a PC are the same in every process.
            let pc = event.pc.map(|pc| pc & 0xfff);
            return FxBuildHasher.hash_one((
                (tally.tool, tally.nature, tally.incomplete, event.vendor, &event.kernel, pc),
                event.attempt,
                (&event.detail, &event.headline, event.access, &event.frames, &event.related),
            ));
        }
        let path = event.evidence.first().map(|evidence| &evidence.path);
        FxBuildHasher.hash_one((
            (event.kind, event.witness, event.vendor, &event.process, &event.device, path),
            event.attempt,
            (&event.kernel, event.pc, event.address, event.access, event.signal),
            (&event.detail, &event.message, &event.headline, &event.frames, &event.collective),
        ))
    }

    /// Adds to `first` what another telling of it holds.
    pub fn repeat(first: &mut Event, again: Event) {
        first.repeats += again.repeats;
        if let (Some(tally), Some(more)) = (&mut first.tally, again.tally) {
            tally.add(*more);
            again.inferred.iter().for_each(|field| first.infer(field));
        }
        let (known, listed) = (first.unit_count, again.units.len() as u64);
        again.units.into_iter().for_each(|unit| first.add_unit(unit));
        if first.unit_count > known {
            first.unit_count += again.unit_count.saturating_sub(listed);
        }
        if again.last_line >= first.last_line {
            (first.last_line, first.went_on) = (again.last_line, again.went_on);
        }
        first.is_echo &= again.is_echo;
        first.details.complete(&again.details);
        let room = Self::MOST_EVIDENCE.saturating_sub(first.evidence.len());
        first.evidence.extend(again.evidence.into_iter().take(room));
    }

    fn share(&mut self, frames: Frames) -> Frames {
        if let Some(shared) = self.stacks.get(&frames) {
            return shared.clone();
        }
        self.stacks.insert(frames.clone());
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Witness};

    #[test]
    fn one_fault_printed_by_many_threads_is_one_event() {
        let mut facts = Facts::default();
        for thread in 0..1000_u32 {
            let mut event = Event::new(Kind::DeviceAssert, Witness::Fault);
            event.add_unit(Fields::new().with("thread", thread));
            facts.add(event);
        }
        let [event] = facts.events() else { panic!("not merged") };
        assert_eq!((event.unit_count, event.units.len()), (1000, Event::MOST_UNITS));
    }

    #[test]
    fn an_event_that_is_not_built_again_counts_as_if_it_were() {
        let event = |line: u64| Event {
            message: Some(format!("error {}", line % 3)),
            went_on: line.is_multiple_of(2),
            ending: line.is_multiple_of(7).then_some(Ending::MpiAbort),
            evidence: vec![Evidence { path: "log".into(), line: Some(line) }],
            ..Event::new(Kind::Error, Witness::Fault)
        };
        let (mut plain, mut quick, mut built) = (Facts::default(), Facts::default(), 0);
        for facts in [&mut plain, &mut quick] {
            facts.open_stream();
            facts.may_cut_at(40);
        }
        for line in 1..=100 {
            plain.add(event(line));
            quick.add_from(Source::of((line % 6, line.is_multiple_of(7))), line, |_| {
                built += 1;
                Some(event(line))
            });
        }
        assert_eq!(quick.events(), plain.events());
        assert_eq!((quick.take_endings().len(), built), (14, 14 + 2 * 6));
    }
}
