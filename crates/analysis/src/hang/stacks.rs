//! The odd rank, from the stacks of a whole job.

use std::cmp::Ordering;

use wavetrap_model::{
    Awaited, Blocking, Event, Facts, Finding, Frame, HOST, Kind, Note, Part, RankSet, Role, Sample,
    Witness, counted, note,
};

use super::locks;
use super::members::{IS, Members, WAITS, WAS};
use super::mpi::{Mpi, Stacks};
use super::places::{Place, Places};
use super::polling::is_pause;

/// More odd places than this are one finding.
const MOST_ODD_PLACES: usize = 4;
const MOST_WAITING_PLACES: usize = 16;
/// How the names of MPI's calls between two ranks start.
const PAIRWISE: [&str; 6] =
    ["MPI_Recv", "MPI_Send", "MPI_Ssend", "MPI_Probe", "MPI_Mprobe", "MPI_Wait"];
/// Parts of the names of the calls in which a thread waits for others of its process.
const FOR_THREADS: [&str; 6] =
    ["pthread_join", "pthread_cond_wait", "lock_wait", "barrier_wait", "__kmp_wait", "gomp_mutex"];

pub fn findings(
    samples: &[Sample],
    blocking: &Blocking,
    facts: &Facts,
    members: &mut Members<'_>,
) -> Vec<Finding> {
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
    let has_stood = places.rounds > 1 || facts.stood_still.is_some();
    let locked = locks::deadlocks(&blocking.locks, members, has_stood);
    let job = Job { samples, blocking, places, members, absent };
    let mpi =
        (!blocking.mpi.is_empty()).then(|| job.for_mpi(has_stood, facts.stood_still.is_some()));
    let mpi = mpi.and_then(|stacks| Mpi::new(&blocking.mpi, stacks));
    let mut tied: RankSet = locked.iter().flat_map(|(set, _)| set.iter()).collect();
    let mut deadlocks: Vec<Finding> = locked.into_iter().map(|(_, finding)| finding).collect();
    deadlocks.extend(mpi.iter().flat_map(|mpi| job.mpi_deadlocks(mpi)));
    if !deadlocks.is_empty() {
        deadlocks.iter().for_each(|finding| tied |= &finding.ranks);
        let behind = &job.places.members(Place::is_waiting) - &tied;
        return deadlocks.into_iter().chain(job.waiters(&behind)).collect();
    }
    let mut findings = job.straggler().map_or_else(|| job.verdict(mpi.as_ref()), |slow| vec![slow]);
    if let Some(first) = findings.first_mut().filter(|first| first.event.kind == Kind::Hang) {
        first.event.waits.extend(mpi.iter().flat_map(|mpi| mpi.edges(job.places.everyone.iter())));
        locks::follow(first, &blocking.locks, members.vendors);
    }
    // One sample of a job that may be at work shows where it was, and no more.
    for finding in findings.iter_mut().filter(|_| blocking.may_be_working) {
        (finding.role, finding.event.witness) = (Role::Note, Witness::Remark);
    }
    findings
}

pub(super) struct Job<'a> {
    pub samples: &'a [Sample],
    pub blocking: &'a Blocking,
    pub places: Places<'a>,
    pub members: &'a Members<'a>,
    /// Ranks of the job whose stacks are not in the evidence.
    absent: RankSet,
}

impl<'a> Job<'a> {
    /// `is_proven` says that no thread of the job has got on for long.
    fn for_mpi(&self, has_stood: bool, is_proven: bool) -> Stacks {
        let vendors = self.members.vendors;
        let is_finalizing =
            |place: &Place<'a>| place.wait.as_ref().is_some_and(|it| it.call == "MPI_Finalize");
        let is_users = |frame: &Frame| frame.is_known() && !vendors.is_runtime_frame(frame);
        let may_send = |sample: &&Sample| {
            let mut inner = sample
                .frames
                .iter()
                .take_while(|it| !is_users(it))
                .filter_map(|it| it.function.as_deref());
            sample.frames.iter().any(is_users)
                && vendors.wait(&sample.frames).is_none_or(|wait| wait.awaited != Awaited::Ranks)
                && !inner.any(|name| FOR_THREADS.iter().any(|part| name.contains(part)))
        };
        let mut unsettled = RankSet::new();
        self.samples
            .iter()
            .filter(|_| !is_proven)
            .filter(may_send)
            .for_each(|it| unsettled |= &it.ranks);
        Stacks { finalizing: self.places.members(is_finalizing), unsettled, has_stood }
    }

    /// The ranks that were seen at several places, or that got on between two samples at one.
    pub(super) fn moving(&self) -> RankSet {
        let mut moving = self.places.moved.clone();
        moving |= &self.blocking.advanced;
        moving
    }

    /// Where a rank waits, or else where it is.
    pub(super) fn place_of(&self, rank: u32) -> Option<&Place<'a>> {
        let own = || self.places.places.iter().filter(|place| place.members.contains(rank));
        own().find(|place| place.is_waiting()).or_else(|| own().next())
    }

    fn verdict(&self, mpi: Option<&Mpi<'a>>) -> Vec<Finding> {
        let (everyone, moved) = (&self.places.everyone, self.moving());
        let for_ranks = self.places.members(|place| place.awaits(Awaited::Ranks));
        let waiting = self.places.members(|place| place.is_waiting());
        let (mut outside, held) = (everyone - &waiting, &waiting - &moved);
        // A rank that is busy, and that nobody waits for, holds nobody up.
        let awaited = mpi.and_then(|mpi| mpi.awaited_by(&waiting)).map(|it| &it & &outside);
        outside = awaited.filter(|it| !it.is_empty()).unwrap_or(outside);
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

            let elsewhere = match places.len() - 1 {
                0 => String::new(),
                more => format!(" and at {}", counted(more as u64, "other place")),
            };
            let place = places[0].describe(self.members.vendors);
            let worker =
                set.first().filter(|_| set.len() == 1).and_then(|it| self.worker(it, places[0]));
            let worker = worker.map(|worker| self.show_worker(&mut event, worker));
            event.infer("ranks");
            if has_rivals && is_pause(places[0].frames(), self.members.vendors) {
                event.note("If this sleep is in a loop that polls another rank, it is a wait, not a cause.");
            }
            let summary = note!(
                "hang.odd",
                "{who} {verb} {place}{elsewhere}{worker}, while {others}",
                worker = note(worker),
                place = note(place),
                elsewhere = own(elsewhere),
                others = note(others.clone())
            );
            self.cause(&set, event, self.members.say(&set, IS, summary))
        };
        odd.into_iter().map(cause).chain(self.waiters(waiting)).collect()
    }

    /// `ranks 3-7 wait in MPI_Barrier and ranks 0,2 in MPI_Sendrecv`
    pub(super) fn waiting_clause(&self, waiting: &RankSet) -> Note {
        let (mut calls, mut untold) = (Vec::<(&str, RankSet)>::new(), waiting.clone());
        for place in self.places.places.iter().rev().filter(|place| place.is_waiting()) {
            let set = &place.members & &untold;
            let Some(wait) = place.wait.as_ref().filter(|_| !set.is_empty()) else { continue };
            untold = &untold - &set;
            match calls.iter_mut().find(|(call, _)| *call == wait.call) {
                Some((_, known)) => *known |= &set,
                None => calls.push((&wait.call, set)),
            }
        }
        let Some(((call, set), others)) = calls.split_first() else {
            return self.members.does(waiting, WAITS);
        };
        let rest = others.first().map(|(call, _)| {
            let call = if others.len() == 1 { call } else { "other calls" };
            note!(
                "hang.and-in",
                " and {who} in {call}",
                who = own(self.members.who(&(waiting - set))),
                call = name(call)
            )
        });
        let clause = note!(
            "hang.waits-in",
            "{who} {verb} in {call}{rest}",
            call = name(call),
            rest = note(rest)
        );
        self.members.say(set, WAITS, clause)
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
        let clause = self.stands(everyone, if place.is_waiting() { WAITS } else { IS }, place);
        let all = match () {
            _ if Members::ranks(everyone).is_empty() => "processes",
            _ if self.absent.is_empty() => "ranks",
            _ => "ranks that were seen",
        };
        let summary = match everyone.len() {
            1 => clause,
            _ => note!(
                "hang.alike",
                "all {all} are alike: {clause}",
                all = own(all),
                clause = note(clause)
            ),
        };
        let nobody = RankSet::new();
        let mut finding = self.members.waiting(Role::Note, everyone, event, summary);
        finding.waiting_ranks = if waits { finding.waiting_ranks } else { nobody };
        finding
    }

    /// A deadlock, or a wait for a rank that was not seen.
    fn all_waiting(&self) -> Vec<Finding> {
        let everyone = &self.places.everyone;
        // A collective waits for the ranks in a send or a receive, however few are in it.
        let call =
            |place: &Place<'a>| place.wait.as_ref().map_or(String::new(), |it| it.call.clone());
        let is_pairwise =
            |place: &Place<'a>| PAIRWISE.iter().any(|start| call(place).starts_with(start));
        let is_collective = |it: &&Place<'a>| {
            !is_pairwise(it) && call(it).starts_with("MPI_") && call(it) != "MPI_Finalize"
        };
        let has_pairwise = self.places.places.iter().any(is_pairwise);
        let queued = self.places.places.iter().rfind(is_collective).filter(|_| has_pairwise);
        let usual = queued
            .or(self.places.usual())
            .filter(|_| self.absent.is_empty() && self.places.moved.is_empty());
        let Some(usual) = usual.filter(|_| self.places.places.len() <= MOST_ODD_PLACES + 1) else {
            let place = &self.places.places[0];
            let is_stuck = self.places.rounds > 1 && self.places.moved.is_empty();
            let witness = if is_stuck { Witness::Waited } else { Witness::Remark };
            let mut event = Event { frames: [].into(), ..self.event(place, witness, everyone) };
            let busy = self.places.members(|place| !place.is_waiting());
            if !busy.is_empty() && 2 * busy.len() < everyone.len() {
                let who = self.members.does(&busy, WAS);
                event.note(note!(
                    "hang.only-busy",
                    "Only {who} seen outside a wait: look there for slowness.",
                    who = note(who)
                ));
            }
            let summary = note!(
                "hang.none-odd",
                "no rank stands out: {waits}",
                waits = note(self.waiting_clause(everyone))
            );
            return vec![self.members.waiting(Role::Note, everyone, event, summary)];
        };
        let others = self.stands(&usual.members, WAITS, usual);
        let is_odd = |place: &&Place<'a>| {
            queued.map_or(!std::ptr::eq(*place, usual), |_| is_pairwise(place))
        };
        let odd = self.places.places.iter().filter(is_odd);
        let behind = self.places.members(|place| !is_odd(&place));
        let cause = |place: &Place<'a>| {
            let mut event = self.event(place, Witness::Fault, &place.members);
            event.infer("ranks");
            event.note("Every rank waits. Being out of step makes this the place to look, but does not prove it the cause.");
            if call(place).contains("gradient") && call(usual) == "barrier" {
                event.note(
                    "It is at a further step than the others: do all ranks get as many batches?",
                );
            }
            if has_pairwise && self.blocking.mpi.is_empty() {
                event.next_steps.push(
                    "start the job under `wavetrap run` and keep its LD_PRELOAD, to learn whom each rank waits for"
                        .into(),
                );
            }
            let own = self
                .stands(&place.members, WAITS, place)
                .with("others", Part::note(others.clone()));
            self.cause(&place.members, event, own.reworded("{who} {verb} {place}, while {others}"))
        };
        odd.map(cause).chain(self.waiters(&behind)).collect()
    }

    /// No call is known to wait for another rank, so only the shape of the job is left to go by.
    fn none_waiting(&self) -> Vec<Finding> {
        let places = &self.places.places;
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
            let summary = note!(
                "hang.none-waits",
                "no rank is seen to wait for another: {all} at {places}",
                all = note(self.members.does(&self.places.everyone, IS)),
                places = own(counted(places.len() as u64, "place"))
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
            event.next_steps.push("take the stacks with `wavetrap stacks PID...` or `py-spy dump --native`, which show who waits".into());
        } else {
            event.note("No rank is in a call that is known to wait for another.");
        }
        let others = match usual {
            Some(usual) => note!(
                "while",
                "while {others}",
                others = note(self.stands(&usual.members, IS, usual))
            ),
            None => "behind all the others".into(),
        };
        let own = self.stands(&first.members, IS, first).with("others", Part::note(others));
        let summary = own.reworded("{who} {verb} {place}, {others}");
        let role = if is_cause { Role::Cause } else { Role::Note };
        vec![self.members.finding(role, &first.members, event, summary)]
    }

    fn progress(&self, outside: &RankSet) -> Finding {
        let (Places { everyone, rounds, .. }, moved) = (&self.places, self.moving());
        let mut event = Event::new(Kind::Notice, Witness::Remark);
        event.vendor = Some(HOST);
        let still = everyone - &moved;
        if !still.is_empty() {
            event.note(note!(
                "hang.still",
                "In every sample, {still} at the same place.",
                still = note(self.members.does(&still, WAS))
            ));
        }
        if !outside.is_empty() && 2 * outside.len() < everyone.len() {
            event.note(note!(
                "hang.never-waited",
                "The others waited at times, but {busy} never did: look there for slowness.",
                busy = own(self.members.who(outside))
            ));
        }
        let summary = note!(
            "hang.moving",
            "the job is moving: {moved} changed place over {rounds} samples",
            moved = own(self.members.who(&moved)),
            rounds = own(rounds)
        );
        self.members.finding(Role::Note, &RankSet::new(), event, summary)
    }

    /// `rank 3 waits in MPI_Recv at ring.c:19`
    fn stands(&self, set: &RankSet, verb: [&str; 2], place: &Place<'a>) -> Note {
        let place = place.describe(self.members.vendors);
        self.members.say(
            set,
            verb,
            note!("hang.stands", "{who} {verb} {place}", place = note(place)),
        )
    }

    pub(super) fn cause(&self, set: &RankSet, event: Event, summary: Note) -> Finding {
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
            let summary = self.stands(&set, WAITS, place);
            self.members.waiting(Role::Consequence, &set, event, summary)
        };
        places
            .filter(|(_, set)| !set.is_empty())
            .take(MOST_WAITING_PLACES)
            .map(consequence)
            .collect()
    }

    pub(super) fn bare_event(&self, place: &Place<'a>) -> Event {
        let sample = place.sample;
        Event {
            vendor: sample.vendor,
            kernel: sample.kernel.clone(),
            frames: place.frames().into(),
            evidence: sample.evidence.iter().cloned().collect(),
            ..Event::new(Kind::Hang, Witness::Fault)
        }
    }

    fn event(&self, place: &Place<'a>, witness: Witness, set: &RankSet) -> Event {
        let (sample, mut event) = (place.sample, Event { witness, ..self.bare_event(place) });
        let they = if set.len() == 1 { "It" } else { "They" };
        if let Some(state) = &sample.state {
            event.details.set("state", state.as_str());
            event.note(note!(
                "hang.thread-state",
                "Its thread's state: {state}.",
                state = own(state)
            ));
        }
        let is_moving = !(set & &self.moving()).is_empty();
        match self.places.rounds {
            1 => {
                event.infer("kind");
                event.note("One sample cannot tell a hang from slow progress.");
            }
            rounds if is_moving => event.note(note!(
                "hang.moved",
                "{they} moved between the {rounds} samples: slow or looping, not blocked.",
                they = own(they),
                rounds = own(rounds)
            )),
            rounds => event.note(note!(
                "hang.stood",
                "{they} stood at the same place in all {rounds} samples.",
                they = own(they),
                rounds = own(rounds)
            )),
        }
        if self.places.rounds > 1 {
            event.details.set("moving", is_moving);
        }
        if !self.absent.is_empty() && self.places.everyone.len() > 1 {
            event.details.set("ranks_not_seen", self.absent.to_string());
            event.note(note!(
                "hang.unseen",
                "There is no stack of {ranks}, which the others may be waiting for.",
                ranks = own(self.absent.describe("rank"))
            ));
        }
        event
    }
}
