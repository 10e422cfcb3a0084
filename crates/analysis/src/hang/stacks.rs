//! The odd rank, from the stacks of a whole job.

use std::cmp::Ordering;

use wavetrap_model::{
    Awaited, Event, Facts, Finding, HOST, Kind, RankSet, Role, Sample, Witness, counted,
};

use super::members::Members;
use super::places::{Place, Places};
use super::polling::is_pause;

/// More odd places than this are one finding.
const MOST_ODD_PLACES: usize = 4;
const MOST_WAITING_PLACES: usize = 16;

pub fn findings(samples: &[Sample], facts: &Facts, members: &mut Members<'_>) -> Vec<Finding> {
    let places = Places::new(samples, members);
    let is_looked_at = facts.samples.iter().any(|sample| sample.vendor == Some(HOST));
    if places.everyone.len() < if is_looked_at { 1 } else { 2 } {
        return Vec::new();
    }
    let ranks = Members::ranks(&places.everyone);
    let last = facts.job_size.and_then(|size| size.checked_sub(1)).max(ranks.last());
    let absent = match last.filter(|_| ranks == places.everyone) {
        Some(last) => &RankSet::from(0..=last.min(RankSet::MAX_RANK)) - &ranks,
        None => RankSet::new(),
    };
    Job { places, members, absent }.verdict()
}

struct Job<'a> {
    places: Places<'a>,
    members: &'a Members<'a>,
    /// Ranks of the job whose stacks are not in the evidence.
    absent: RankSet,
}

impl<'a> Job<'a> {
    fn verdict(&self) -> Vec<Finding> {
        let Places { everyone, moved, .. } = &self.places;
        let for_ranks = self.places.members(|place| place.awaits(Awaited::Ranks));
        let waiting = self.places.members(|place| place.is_waiting());
        let (outside, held) = (everyone - &waiting, &waiting - moved);
        let is_few = 2 * outside.len() < everyone.len();
        if !moved.is_empty() && 2 * held.len() <= waiting.len() && 2 * moved.len() >= everyone.len()
        {
            vec![self.progress(&outside)]
        } else if !outside.is_empty() && (!for_ranks.is_empty() || is_few) {
            self.outside(&outside, &waiting)
        } else if self.places.places.len() == 1 {
            vec![self.all_alike()]
        } else if outside.is_empty() {
            self.all_waiting()
        } else {
            self.none_waiting()
        }
    }

    /// Some ranks wait, and these do not.
    fn outside(&self, outside: &RankSet, waiting: &RankSet) -> Vec<Finding> {
        let at = |set: &RankSet| -> Vec<&Place<'a>> {
            self.places.places.iter().filter(|place| !(&place.members & set).is_empty()).collect()
        };
        let moving = outside & &self.places.moved;
        let still = outside - &moving;
        let mut odd: Vec<(RankSet, Vec<&Place<'a>>)> = match at(&still) {
            many if many.len() > MOST_ODD_PLACES => vec![(still, many)],
            few => few.into_iter().map(|place| (&place.members & &still, vec![place])).collect(),
        };
        if !moving.is_empty() {
            odd.push((moving.clone(), at(&moving)));
        }
        let (others, has_rivals) = (self.waiting_clause(waiting), odd.len() > 1);
        let cause = |(set, places): (RankSet, Vec<&Place<'a>>)| {
            let mut event = self.event(places[0], Witness::Fault, &set);
            let verb = self.members.does(&set, "is", "are");
            let elsewhere = match places.len() - 1 {
                0 => String::new(),
                more => format!(" and at {}", counted(more as u64, "other place")),
            };
            let place = places[0].describe(self.members.vendors);
            event.infer("ranks");
            if has_rivals && is_pause(places[0].frames(), self.members.vendors) {
                event.note("If this sleep is in a loop that polls another rank, it is a wait, not a cause.");
            }
            self.cause(&set, event, format!("{verb} {place}{elsewhere}, while {others}"))
        };
        odd.into_iter().map(cause).chain(self.waiters(waiting)).collect()
    }

    fn waiting_clause(&self, waiting: &RankSet) -> String {
        let waits = self
            .places
            .places
            .iter()
            .rev()
            .filter(|place| place.is_waiting())
            .filter_map(|place| place.wait.as_ref());
        let mut calls: Vec<&str> = Vec::new();
        for wait in waits {
            if !calls.contains(&&*wait.call) {
                calls.push(&wait.call);
            }
        }
        let calls = match &calls[..] {
            [first, _, _, ..] => format!("{first} and other calls"),
            calls => calls.join(" and "),
        };
        format!("{} in {calls}", self.members.does(waiting, "waits", "wait"))
    }

    fn all_alike(&self) -> Finding {
        let (everyone, place) = (&self.places.everyone, &self.places.places[0]);
        let waits = place.awaits(Awaited::Ranks);
        let is_stuck = waits && self.places.rounds > 1;
        let mut event =
            self.event(place, if is_stuck { Witness::Waited } else { Witness::Remark }, everyone);
        if waits && self.absent.is_empty() && everyone.len() > 1 {
            event.note("If this lasts, they wait for each other or for the network: check the call's peers, tags and sizes.");
        }
        let (one, several) = if place.is_waiting() { ("waits", "wait") } else { ("is", "are") };
        let clause = format!(
            "{} {}",
            self.members.does(everyone, one, several),
            place.describe(self.members.vendors)
        );
        let summary = match everyone.len() {
            1 => clause,
            _ if Members::ranks(everyone).is_empty() => {
                format!("all processes are alike: {clause}")
            }
            _ if self.absent.is_empty() => format!("all ranks are alike: {clause}"),
            _ => format!("all ranks that were seen are alike: {clause}"),
        };
        let nobody = RankSet::new();
        let mut finding = self.members.waiting(Role::Note, everyone, event, summary);
        finding.waiting_ranks = if waits { finding.waiting_ranks } else { nobody };
        finding
    }

    /// A deadlock, or a wait for a rank that was not seen.
    fn all_waiting(&self) -> Vec<Finding> {
        let everyone = &self.places.everyone;
        let usual =
            self.places.usual().filter(|_| self.absent.is_empty() && self.places.moved.is_empty());
        let Some(usual) = usual.filter(|_| self.places.places.len() <= MOST_ODD_PLACES + 1) else {
            let place = &self.places.places[0];
            let is_stuck = self.places.rounds > 1 && self.places.moved.is_empty();
            let witness = if is_stuck { Witness::Waited } else { Witness::Remark };
            let mut event = Event { frames: [].into(), ..self.event(place, witness, everyone) };
            let busy = self.places.members(|place| !place.is_waiting());
            if !busy.is_empty() && 2 * busy.len() < everyone.len() {
                let who = self.members.does(&busy, "was", "were");
                event.note(format!("Only {who} seen outside a wait: look there for slowness."));
            }
            let summary = format!("no rank stands out: {}", self.waiting_clause(everyone));
            return vec![self.members.waiting(Role::Note, everyone, event, summary)];
        };
        let vendors = self.members.vendors;
        let others = format!(
            "{} {}",
            self.members.does(&usual.members, "waits", "wait"),
            usual.describe(vendors)
        );
        let odd = self.places.places.iter().filter(|place| !std::ptr::eq(*place, usual));
        let cause = |place: &Place<'a>| {
            let mut event = self.event(place, Witness::Fault, &place.members);
            event.infer("ranks");
            event.note("Every rank waits. Being out of step makes this the place to look, but does not prove it the cause.");
            let who = self.members.does(&place.members, "waits", "wait");
            self.cause(
                &place.members,
                event,
                format!("{who} {}, while {others}", place.describe(vendors)),
            )
        };
        odd.map(cause).chain(self.waiters(&usual.members)).collect()
    }

    /// No call is known to wait for another rank, so only the shape of the job is left to go by.
    fn none_waiting(&self) -> Vec<Finding> {
        let (places, vendors) = (&self.places.places, self.members.vendors);
        let usual = self.places.usual();
        let odd: Vec<&Place<'a>> =
            places.iter().take(places.len() - usize::from(usual.is_some())).collect();
        let is_first = |place: &&&Place<'a>| {
            let mut others = odd.iter().filter(|other| !std::ptr::eq(**other, **place));
            others.all(|other| place.source_order(other) == Some(Ordering::Less))
        };
        let first = odd
            .iter()
            .take(64)
            .find(is_first)
            .filter(|first| 2 * first.members.len() < self.places.everyone.len());
        let Some(first) = first else {
            let event = self.event(&places[0], Witness::Remark, &self.places.everyone);
            let summary = format!(
                "no rank is seen to wait for another: {} at {}",
                self.members.does(&self.places.everyone, "is", "are"),
                counted(places.len() as u64, "place")
            );
            let event = Event { frames: [].into(), ..event };
            return vec![self.members.finding(Role::Note, &RankSet::new(), event, summary)];
        };
        let is_python = |place: &Place<'a>| {
            let mut files = place.sample.frames.iter().map(|frame| frame.file.as_deref());
            files
                .all(|file| file.is_some_and(|file| file.ends_with(".py") || file.starts_with('<')))
        };
        let is_blind = places.iter().all(is_python);
        let is_stuck = self.places.rounds > 1 && self.places.moved.is_empty() && usual.is_some();
        let is_cause = is_stuck || (is_blind && self.places.moved.is_empty());
        let witness = if is_cause { Witness::Fault } else { Witness::Remark };
        let mut event = self.event(first, witness, &first.members);
        event.infer("ranks");
        if is_blind {
            event.note("These stacks have no native frames, so a wait in MPI cannot be seen: this goes by position in the source alone.");
            event.next_steps.push("take the stacks with `wavetrap stacks PID...` or `py-spy dump --native`, which show who waits".to_owned());
        } else {
            event.note("No rank is in a call that is known to wait for another.");
        }
        let others = match usual {
            Some(usual) => format!(
                "while {} {}",
                self.members.does(&usual.members, "is", "are"),
                usual.describe(vendors)
            ),
            None => "behind all the others".to_owned(),
        };
        let who = self.members.does(&first.members, "is", "are");
        let summary = format!("{who} {}, {others}", first.describe(vendors));
        let role = if is_cause { Role::Cause } else { Role::Note };
        vec![self.members.finding(role, &first.members, event, summary)]
    }

    fn progress(&self, outside: &RankSet) -> Finding {
        let Places { everyone, moved, rounds, .. } = &self.places;
        let mut event = Event::new(Kind::Notice, Witness::Remark);
        event.vendor = Some(HOST);
        let still = everyone - moved;
        if !still.is_empty() {
            event.note(format!(
                "In every sample, {} at the same place.",
                self.members.does(&still, "was", "were")
            ));
        }
        if !outside.is_empty() && 2 * outside.len() < everyone.len() {
            event.note(format!(
                "The others waited at times, but {} never did: look there for slowness.",
                self.members.who(outside)
            ));
        }
        let summary = format!(
            "the job is moving: {} changed place over {rounds} samples",
            self.members.who(moved)
        );
        self.members.finding(Role::Note, &RankSet::new(), event, summary)
    }

    fn cause(&self, set: &RankSet, event: Event, summary: String) -> Finding {
        self.members.finding(Role::Cause, set, event, summary)
    }

    /// A consequence for each place at which some of `waiting` wait, the most crowded first.
    fn waiters(&self, waiting: &RankSet) -> Vec<Finding> {
        let places = self.places.places.iter().rev().filter(|place| place.is_waiting());
        let places = places.map(|place| (place, &place.members & waiting));
        let consequence = |(place, set): (&Place<'a>, RankSet)| {
            let event = Event {
                notes: Vec::new(),
                next_steps: Vec::new(),
                ..self.event(place, Witness::Waited, &set)
            };
            let who = self.members.does(&set, "waits", "wait");
            let summary = format!("{who} {}", place.describe(self.members.vendors));
            self.members.waiting(Role::Consequence, &set, event, summary)
        };
        places
            .filter(|(_, set)| !set.is_empty())
            .take(MOST_WAITING_PLACES)
            .map(consequence)
            .collect()
    }

    fn event(&self, place: &Place<'a>, witness: Witness, set: &RankSet) -> Event {
        let sample = place.sample;
        let mut event = Event {
            vendor: sample.vendor,
            kernel: sample.kernel.clone(),
            frames: place.frames().into(),
            evidence: sample.evidence.iter().cloned().collect(),
            ..Event::new(Kind::Hang, witness)
        };
        let they = if set.len() == 1 { "It" } else { "They" };
        if let Some(state) = &sample.state {
            event.details.set("state", state.as_str());
            event.note(format!("Its thread's state: {state}."));
        }
        let is_moving = !(set & &self.places.moved).is_empty();
        match self.places.rounds {
            1 => {
                event.infer("kind");
                event.note("One sample cannot tell a hang from slow progress.");
            }
            rounds if is_moving => event.note(format!(
                "{they} moved between the {rounds} samples: slow or looping, not blocked."
            )),
            rounds => {
                event.note(format!("{they} stood at the same place in all {rounds} samples."))
            }
        }
        if self.places.rounds > 1 {
            event.details.set("moving", is_moving);
        }
        if !self.absent.is_empty() && self.places.everyone.len() > 1 {
            event.details.set("ranks_not_seen", self.absent.to_string());
            event.note(format!(
                "There is no stack of {}, which the others may be waiting for.",
                self.absent.describe("rank")
            ));
        }
        event
    }
}
