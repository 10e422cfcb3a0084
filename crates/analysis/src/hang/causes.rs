//! Why the rank that others wait for is late: it waits for its own child, or is just slow.

use wavetrap_model::{
    Awaited, Event, Finding, Frame, HOST, Note, RankSet, RelatedStack, Role, Sample, Witness, note,
};

use super::members::{IS, WAITS};
use super::places::Place;
use super::stacks::Job;

/// Fewer samples than this cannot show what share of the time a rank waits.
const FEWEST_ROUNDS: usize = 3;
/// The calls in which a process waits for a child, or for what the child sends.
const FOR_CHILD: [&str; 6] = ["wait4", "waitpid", "waitid", "read", "poll", "select"];

impl<'a> Job<'a> {
    /// A worker or child of the rank at `place`, if the rank waits and that one is in the user's code.
    pub(super) fn worker(&self, rank: u32, place: &Place<'a>) -> Option<&'a Sample> {
        let innermost = place.sample.frames.first()?.function.as_deref().unwrap_or_default();
        (place.awaits(Awaited::Input) || FOR_CHILD.iter().any(|it| innermost.contains(it)))
            .then_some(())?;
        let pid = self.members.process(rank).pid?;
        let is_users =
            |frame: &Frame| frame.line.is_some() && !self.members.vendors.is_runtime_frame(frame);
        self.samples.iter().rev().find(|sample| {
            let is_child =
                sample.process.rank == Some(rank) && sample.process.pid.is_some_and(|it| it != pid);
            is_child && !sample.is_main && sample.frames.iter().any(is_users)
        })
    }

    /// Shows the worker's stack in place of its rank's. Returns the clause that tells of it.
    pub(super) fn show_worker(&self, event: &mut Event, worker: &Sample) -> Note {
        let frames = std::mem::replace(&mut event.frames, worker.frames.clone());
        event.related.push(RelatedStack { label: "rank_waits_at", frames });
        let source = self.members.vendors.source(&worker.frames);
        note!(
            "hang.worker",
            ", waiting for its process {pid} in {function} at {line}",
            pid = own(worker.process.pid.unwrap_or(0)),
            function = name(source.and_then(|it| it.function.as_deref()).unwrap_or("code")),
            line = path(source.and_then(Frame::short_place).unwrap_or_default())
        )
    }

    /// The job gets on, and most of it waits for a few ranks for most of the time.
    pub(super) fn straggler(&self) -> Option<Finding> {
        let (places, rounds) = (&self.places, self.places.waited.len());
        let moving = self.moving();
        let waiting = places.members(Place::is_waiting);
        (rounds >= FEWEST_ROUNDS && 2 * (&waiting & &moving).len() > waiting.len()).then_some(())?;
        let waits = |rank: u32| places.waited.iter().filter(|set| set.contains(rank)).count();
        let slow: RankSet =
            places.everyone.iter().filter(|rank| 4 * waits(*rank) <= rounds).collect();
        let others = &places.everyone - &slow;
        let waited: u64 = places.waited.iter().map(|set| (set & &others).len()).sum();
        let percent = (100 * waited).checked_div(others.len() * rounds as u64)?;
        (!slow.is_empty() && slow.len() <= others.len() && percent >= 50).then_some(())?;
        let at =
            places.places.iter().filter(|it| !it.is_waiting() && !(&it.members & &slow).is_empty());
        let place = at.max_by_key(|place| place.sightings)?;
        let mut event =
            Event { vendor: Some(HOST), witness: Witness::Remark, ..self.bare_event(place) };
        event.details.set("waiting_percent", percent);
        event.note(note!(
            "hang.share",
            "That is the share of {rounds} samples in which they were waiting.",
            rounds = own(rounds)
        ));
        let summary = note!(
            "hang.straggler",
            "the job advances, but {others} {percent}% of the time for {slow}, which {verb} slow {place}",
            others = note(self.members.does(&others, WAITS)),
            percent = own(percent),
            slow = own(self.members.who(&slow)),
            place = note(place.describe(self.members.vendors))
        );
        let mut finding =
            self.members.finding(Role::Note, &slow, event, self.members.say(&slow, IS, summary));
        finding.waiting_ranks = super::members::Members::ranks(&others);
        Some(finding)
    }
}
