//! What to say of MPI ranks that can never go on.

use std::collections::BTreeMap;

use wavetrap_model::{
    Awaited, CollectiveCall, Event, Finding, Kind, Note, Operation, Part, RankSet, Site, Witness,
    note,
};

use super::knots::Needs;
use super::members::{IS, WAITS};
use super::messages::site_of;
use super::mpi::{Mpi, Need};
use super::stacks::Job;

const MOST_KNOTS: usize = 4;
/// Of a longer cycle, at most this many waits are spelled out.
const MOST_TOLD: usize = 4;
const MOST_SEARCHED: usize = 1 << 16;

/// A message that its receiver does not ask for, beside the one that it does.
struct Stray<'a> {
    sender: u32,
    tag: i32,
    group: u64,
    site: Option<&'a Site>,
}

fn one(rank: u32) -> RankSet {
    (rank..=rank).into()
}

fn at(site: Option<&Site>) -> Option<Note> {
    site?.frame().short_place().map(|place| note!("at-site", " at {line}", line = path(place)))
}

impl<'a> Job<'a> {
    pub(super) fn mpi_deadlocks(&self, mpi: &Mpi<'a>) -> Vec<Finding> {
        let stuck = mpi.graph.stuck();
        let knots = mpi.graph.knots(&stuck);
        let has_ended = |knot: &Vec<u32>| mpi.graph.needs[knot[0] as usize] == Needs::Ended;
        let cycles = knots.iter().filter(|knot| !has_ended(knot)).take(MOST_KNOTS);
        let mut causes: Vec<Finding> =
            match self.mismatch(mpi, false).or_else(|| self.shared_request(mpi)) {
                Some(mismatch) => vec![mismatch],
                None => cycles.filter_map(|knot| self.knot(mpi, knot, &stuck)).collect(),
            };
        if causes.is_empty() {
            let all_wait = self.places.members(|place| place.is_waiting()) == self.places.everyone;
            let is_unexplained =
                mpi.stacks.has_stood && all_wait && self.blocking.advanced.is_empty();
            let strictly = || self.mismatch(mpi, true).filter(|_| is_unexplained);
            causes.extend(self.after_finalize(mpi, &stuck).or_else(strictly));
        }
        // The first cause also gets the waits of all the other ranks.
        if let Some(first) = causes.first_mut() {
            let behind = &self.places.everyone - &first.ranks;
            first.event.waits.extend(mpi.edges(behind.iter()));
        }
        causes
    }

    fn shared_request(&self, mpi: &Mpi<'a>) -> Option<Finding> {
        let mut states = mpi.states.iter().filter(|_| mpi.stacks.has_stood);
        let (ranks, _) =
            states.find(|(_, state)| state.calls.iter().any(|call| call.shares_request))?;
        let summary = note!(
            "deadlock.shared-request",
            "deadlock: {who} {verb} {place} for a request that another thread also waited for, which MPI does not allow",
            place = note(self.place_words(ranks.first()?))
        );
        Some(self.found(ranks, ranks.first()?, None, self.members.say(ranks, WAITS, summary)))
    }

    /// `in MPI_Recv at ring.c:9`
    fn place_words(&self, rank: u32) -> Note {
        self.place_of(rank).map_or("in MPI".into(), |place| place.describe(self.members.vendors))
    }

    /// A deadlock of `ranks`, shown with the stack of rank `shown` or the line of `site`.
    fn found(&self, ranks: &RankSet, shown: u32, site: Option<&Site>, summary: Note) -> Finding {
        self.found_as(Kind::Deadlock, ranks, shown, site, summary)
    }

    fn found_as(
        &self,
        kind: Kind,
        ranks: &RankSet,
        shown: u32,
        site: Option<&Site>,
        summary: Note,
    ) -> Finding {
        let mut event = self
            .place_of(shown)
            .map_or(Event::new(kind, Witness::Fault), |place| self.bare_event(place));
        event.kind = kind;
        if let Some(site) = site {
            event.frames = [site.frame()].into();
        }
        self.cause(ranks, event, summary)
    }

    fn knot(&self, mpi: &Mpi<'a>, knot: &[u32], stuck: &[bool]) -> Option<Finding> {
        let ranks = || knot.iter().copied().filter(|node| *node < mpi.size);
        if let Some(found) =
            ranks().take(MOST_SEARCHED).find_map(|rank| self.wrong_message(mpi, rank, stuck))
        {
            return Some(found);
        }
        let has_choice = knot.iter().any(|node| mpi.graph.needs[*node as usize] == Needs::Any);
        let nodes = if has_choice { knot.to_vec() } else { mpi.graph.cycle(knot[0], stuck) };
        let cycle: Vec<u32> = nodes.iter().copied().filter(|node| *node < mpi.size).collect();
        let (set, first) = (cycle.iter().copied().collect::<RankSet>(), *cycle.first()?);
        let mut edges = mpi.edges(cycle.iter().copied());
        for edge in edges.iter_mut().filter(|_| !has_choice) {
            edge.for_ranks = &edge.for_ranks & &set;
        }
        edges.retain(|edge| !edge.for_ranks.is_empty());
        let summary = match has_choice {
            true => note!(
                "deadlock.knot",
                "deadlock: {waits}, and none of the ranks that they wait for can go on",
                waits = note(self.waiting_clause(&set))
            ),
            false => {
                let tag = edges
                    .first()
                    .and_then(|it| it.tag)
                    .filter(|tag| edges.iter().all(|it| it.tag == Some(*tag)));
                self.cycle_words(&cycle, &set, tag)
            }
        };
        let mut finding = self.found(&set, first, None, summary);
        let is_unproven = |rank: &u32| mpi.needs(*rank).iter().any(|need| !need.is_proven);
        if cycle.iter().take(MOST_SEARCHED).any(is_unproven) {
            finding.event.infer("kind");
            finding.event.note("Not every message could be counted, so one may be on its way over a stalled network.");
        }
        if edges.iter().all(|edge| edge.call == "MPI_Send") {
            finding.event.note("MPI_Send may wait for its receive, as it does for large messages: use MPI_Sendrecv.");
        }
        let mut used: Vec<&str> =
            edges.iter().filter_map(|it| it.communicator.as_deref()).collect();
        used.sort_unstable();
        used.dedup();
        if let [first, second, ..] = used[..] {
            finding.event.note(note!(
                "deadlock.communicators",
                "They wait on different communicators: {first}, and {second}.",
                first = name(first),
                second = name(second)
            ));
        }
        finding.event.waits = edges;
        Some(finding)
    }

    fn cycle_words(&self, cycle: &[u32], set: &RankSet, tag: Option<i32>) -> Note {
        let next = |index: usize| cycle[(index + 1) % cycle.len()];
        let is_one_place =
            self.place_of(cycle[0]).is_some_and(|place| (set - &place.members).is_empty());
        let step = |(index, rank): (usize, &u32)| {
            let template = match (index, is_one_place) {
                _ if cycle.len() == 1 => "rank {rank} waits {place} for itself",
                (0, _) => "rank {rank} waits {place} for rank {next}",
                (_, true) => "{rank} for {next}",
                (_, false) => "rank {rank} {place} for rank {next}",
            };
            note!(
                "deadlock.step",
                template,
                rank = own(rank),
                next = own(next(index)),
                place = note(self.place_words(*rank))
            )
        };
        let told = if is_one_place { MOST_TOLD } else { MOST_TOLD - 1 };
        let mut steps: Vec<Note> = cycle.iter().enumerate().take(told).map(step).collect();
        let last = match cycle.len() > told {
            true => Some(note!(
                "deadlock.rest",
                "so on around a cycle of {count} ranks",
                count = own(wavetrap_model::thousands(set.len()))
            )),
            false => steps.pop_if(|_| cycle.len() > 1),
        };
        note!(
            "deadlock.cycle",
            "deadlock: {steps}{last}{tag}",
            steps = list(steps, ", "),
            last = note(last.map(|last| note!("and", ", and {last}", last = note(last)))),
            tag = note(tag.map(|tag| note!("with-tag", ", with tag {tag}", tag = own(tag))))
        )
    }

    /// A message that `sender` sent and `receiver` never asks for, as opposed to one that is early.
    fn stray(
        &self,
        mpi: &Mpi<'a>,
        sender: u32,
        receiver: u32,
        group: u64,
        wanted: Option<i32>,
    ) -> Option<Stray<'a>> {
        let others = mpi.state(sender)?.groups.iter().map(|it| it.id).filter(|id| *id != group);
        std::iter::once(group).chain(others).find_map(|used| {
            let asked =
                mpi.channel(receiver, sender, used).map_or(&[][..], |it| &it.received.recent);
            let is_stray = |(tag, surplus): &&(i32, i64)| {
                let differs_in_one = if used == group {
                    wanted != Some(*tag)
                } else {
                    wanted.is_none_or(|it| it == *tag)
                };
                *surplus > 0 && differs_in_one && asked.iter().all(|it| it.0 != *tag)
            };
            let tag = mpi.balance(sender, receiver, used)?.iter().find(is_stray)?.0;
            Some(Stray {
                sender,
                tag,
                group: used,
                site: site_of(&mpi.channel(sender, receiver, used)?.sent, tag),
            })
        })
    }

    /// A receive whose sender is stuck, and has sent it something else.
    fn wrong_message(&self, mpi: &Mpi<'a>, receiver: u32, stuck: &[bool]) -> Option<Finding> {
        mpi.needs(receiver).iter().find_map(|need| {
            let Operation::Receive { group: Some(group), tag: wanted, .. } = *need.operation else { return None };
            let senders = mpi.ranks_of(need.target);
            let mut senders = senders.iter().take(MOST_SEARCHED).filter(|it| stuck[*it as usize]);
            let stray = senders.find_map(|sender| self.stray(mpi, sender, receiver, group, wanted))?;
            let (template, sent, awaited) = match stray.group == group {
                true => (
                    "deadlock: rank {sender} sent tag {sent}{site}, but rank {receiver} waits {place} for tag {awaited}",
                    Part::own(stray.tag),
                    Part::own(wanted?),
                ),
                false => (
                    "deadlock: rank {sender} sent{site} on {sent}, but rank {receiver} waits {place} on {awaited}",
                    self.communicator(mpi, stray.sender, stray.group),
                    self.communicator(mpi, receiver, group),
                ),
            };
            let summary = note!(
                "deadlock.mismatch",
                template,
                sender = own(stray.sender),
                receiver = own(receiver),
                sent = part(sent),
                awaited = part(awaited),
                site = note(at(stray.site)),
                place = note(self.place_words(receiver))
            );
            let both: RankSet = [stray.sender, receiver].into_iter().collect();
            let is_sending = mpi.needs(stray.sender).iter().any(|it| matches!(it.operation, Operation::Send { .. }));
            let shown = if is_sending { stray.sender.min(receiver) } else { receiver };
            let site = stray.site.filter(|_| stray.sender < receiver && !is_sending);
            let mut finding = self.found(&both, shown, site, summary);
            finding.event.waits = mpi.edges([receiver, stray.sender].into_iter().take(both.len() as usize));
            Some(finding)
        })
    }

    fn communicator(&self, mpi: &Mpi<'a>, rank: u32, group: u64) -> Part {
        let has_maker =
            mpi.state(rank).and_then(|it| it.group(group)).is_some_and(|it| it.maker.is_some());
        let template = if has_maker { "the communicator from {name}" } else { "{name}" };
        note!("communicator", template, name = name(mpi.name_of(rank, group))).into()
    }

    /// A wait for ranks that have reached `MPI_Finalize`.
    fn after_finalize(&self, mpi: &Mpi<'a>, stuck: &[bool]) -> Option<Finding> {
        let finalizing = &mpi.stacks.finalizing;
        finalizing.first()?;
        let waiters =
            (0..mpi.size).filter(|rank| stuck[*rank as usize] && !finalizing.contains(*rank));
        let mut gone_by_node = BTreeMap::new();
        let mut is_for_gone = |need: &Need<'_>| {
            let gone = || !(&mpi.ranks_of(need.target) & finalizing).is_empty();
            stuck[need.target as usize] && *gone_by_node.entry(need.target).or_insert_with(gone)
        };
        let (rank, need) = waiters
            .into_iter()
            .find_map(|rank| Some((rank, mpi.needs(rank).into_iter().find(&mut is_for_gone)?)))?;
        let gone = &mpi.ranks_of(need.target) & finalizing;
        let place = self.place_words(rank);
        let mut finding = if let Operation::Collective { name, .. } = need.operation {
            let set = self.place_of(rank).map_or(one(rank), |place| place.members.clone());
            let summary = note!(
                "deadlock.skipped",
                "deadlock: {who} {verb} in MPI_Finalize without having called {call}, while {others} {place}",
                call = name(name),
                others = note(self.members.does(&set, WAITS)),
                place = note(place)
            );
            self.found(&gone, gone.first()?, None, self.members.say(&gone, IS, summary))
        } else if let Some(found) = self.wrong_message(mpi, rank, stuck) {
            found
        } else {
            let edge = mpi.edge(rank, &need);
            let template = match need.operation {
                Operation::Send { .. } => {
                    "deadlock: rank {rank} waits {place} with a message{tag} that nobody receives: {gone} already in MPI_Finalize"
                }
                _ => {
                    "deadlock: rank {rank} waits {place} for a message{tag} that nobody sends: {gone} already in MPI_Finalize"
                }
            };
            let tag = edge.tag.map(|tag| note!("of-tag", " of tag {tag}", tag = own(tag)));
            let summary = note!(
                "deadlock.unanswered",
                template,
                rank = own(rank),
                place = note(place),
                tag = note(tag),
                gone = note(self.members.does(&gone, IS))
            );
            let mut set = if edge.is_for_any { RankSet::new() } else { gone.clone() };
            set.insert(rank);
            let mut finding = self.found(&set, rank, None, summary);
            finding.event.waits = vec![edge];
            finding
        };
        finding.event.details.set("finalizing_ranks", gone.to_string());
        Some(finding)
    }

    /// The first collective that its members called in different ways, in a group that waits.
    /// Only `is_strict` counts what MPI usually lets pass: a type of the same size, or a reduction.
    fn mismatch(&self, mpi: &Mpi<'a>, is_strict: bool) -> Option<Finding> {
        let operations =
            mpi.states.iter().flat_map(|(_, state)| &state.calls).flat_map(|call| &call.operations);
        let group_of = |operation: &Operation| match operation {
            Operation::Collective { group, .. } => *group,
            _ => None,
        };
        let waiting: std::collections::BTreeSet<u64> = operations.filter_map(group_of).collect();
        let mut calls = BTreeMap::<(u64, u64), Vec<(&RankSet, &CollectiveCall)>>::new();
        for (ranks, state) in mpi.states {
            for group in state.groups.iter().filter(|group| waiting.contains(&group.id)) {
                for call in &group.collectives {
                    calls.entry((group.id, call.number)).or_default().push((ranks, call));
                }
            }
        }
        type Aspect = fn(&CollectiveCall) -> Option<(String, String)>;
        let aspects: [Aspect; 5] = [
            |call| Some((call.name.clone(), String::new())),
            |call| call.root.map(|root| (root.to_string(), format!(" with root {root}"))),
            |call| {
                call.data.as_ref().map(|(count, name, size)| {
                    (count.saturating_mul(*size).to_string(), format!(" with {count} {name}"))
                })
            },
            |call| {
                call.data
                    .as_ref()
                    .filter(|(count, ..)| *count > 0)
                    .map(|(count, name, _)| (name.clone(), format!(" with {count} {name}")))
            },
            |call| call.reduction.as_ref().map(|name| (name.clone(), format!(" with {name}"))),
        ];
        let aspects = if is_strict { &aspects[3..] } else { &aspects[..3] };
        calls.iter().find_map(|(&(group, number), calls)| {
            let mut ways = aspects.iter().find_map(|aspect| {
                let mut ways = BTreeMap::<String, (RankSet, &CollectiveCall, String)>::new();
                for (ranks, call) in calls {
                    if let Some((key, words)) = aspect(call) {
                        ways.entry(key).or_insert((RankSet::new(), call, words)).0.extend(ranks.iter());
                    }
                }
                (ways.len() > 1).then(|| ways.into_values().collect::<Vec<_>>())
            })?;
            ways.sort_by_key(|(ranks, ..)| (ranks.len(), ranks.first()));
            let (usual, first) = (ways.pop()?, ways.first()?);
            let mut odd: RankSet = ways.iter().flat_map(|way| way.0.iter()).collect();
            let has_majority = usual.0.len() > odd.len();
            if !has_majority {
                odd |= &usual.0;
            }
            let rank = first.0.first()?;
            let waits_in = |rank: u32| {
                let mut own = mpi.state(rank).into_iter().flat_map(|it| &it.calls).flat_map(|it| &it.operations);
                own.any(|it| matches!(it, Operation::Collective { group: own, number: at, .. } if (*own, *at) == (Some(group), number)))
            };
            // Fortran's and Python's lines are known only from the stack of a rank that is still there.
            let line = |ranks: &RankSet, call: &CollectiveCall| {
                let place = ranks.first().filter(|it| waits_in(*it)).and_then(|it| self.place_of(it));
                let place = place.filter(|it| it.awaits(Awaited::Ranks));
                let frame = place.and_then(|it| self.members.vendors.source(it.frames()));
                let line = frame.and_then(|it| it.short_place()).map(|line| note!("at-site", " at {line}", line = path(line)));
                at(call.site.as_ref()).or(line)
            };
            let called = |(ranks, call, words): &(RankSet, &CollectiveCall, String)| {
                note!("called", "{who} called {call}{how}{site}", who = own(self.members.who(ranks)), call = name(&call.name), how = own(words), site = note(line(ranks, call)))
            };
            let summary = note!("collective.differs", "{odd}, where {usual}", odd = note(called(first)), usual = note(called(&usual)));
            let site = first.1.site.as_ref().filter(|_| !waits_in(rank));
            let mut finding = self.found_as(Kind::CollectiveMismatch, &odd, rank, site, summary);
            finding.event.note(note!("collective.number", "That is collective number {number} on {group}.", number = own(number), group = part(self.communicator(mpi, rank, group))));
            if has_majority {
                finding.event.infer("ranks");
                finding.event.note("The majority is taken to be right.");
            }
            finding.event.waits = mpi.edges(odd.iter());
            Some(finding)
        })
    }
}
