//! Follows the waiting from one process group to the next, to the ranks that wait for nobody.

use std::collections::BTreeMap;

use wavetrap_model::{
    Collective, CollectiveTrace, Event, Finding, Kind, Note, Part, RankSet, RelatedStack, Role,
    TracedCall, TracedGroup, Witness, counted, note,
};

use super::members::{Members, WAITS};

/// A watchdog records completions late. A rank more collectives behind has stopped recording.
const USUAL_LAG: u64 = 2;

/// The earliest collective of a group that nobody has finished.
struct Blocked<'a> {
    trace: &'a CollectiveTrace,
    call: &'a TracedCall,
    entered: RankSet,
    missing: RankSet,
}

pub fn findings(traces: &[CollectiveTrace], members: &Members<'_>) -> Vec<Finding> {
    let traces = &with_failures_unfinished(traces);
    let mut job = Job { traces: BTreeMap::new(), groups: BTreeMap::new(), members };
    job.traces.extend(traces.iter().map(|trace| (trace.rank, trace)));
    for group in job.traces.values().flat_map(|trace| &trace.groups) {
        let (ranks, completed) = job.groups.entry(&group.name).or_default();
        *ranks |= &group.members;
        *completed = group.completed.max(*completed);
    }
    // gloo does not say who is in a group, but whoever has called in it is.
    for trace in traces {
        for call in &trace.calls {
            job.groups.entry(&call.group).or_default().0.insert(trace.rank);
        }
    }
    job.verdict()
}

/// A call that ends in a timeout is recorded as finished. It gives itself away by being a rank's
/// last, when another member never entered it.
fn with_failures_unfinished(traces: &[CollectiveTrace]) -> Vec<CollectiveTrace> {
    let mut slowest: BTreeMap<&str, u64> = BTreeMap::new();
    for group in traces.iter().flat_map(|trace| &trace.groups) {
        if let Some(enqueued) = group.enqueued {
            slowest
                .entry(&group.name)
                .and_modify(|known| *known = enqueued.min(*known))
                .or_insert(enqueued);
        }
    }
    let corrected = |trace: &CollectiveTrace| {
        let mut trace = trace.clone();
        // A collective with a root can finish on some ranks before the others enter it.
        let last = trace.calls.last_mut().filter(|call| {
            let needs_all = call.operation.contains("all") || call.operation == "barrier";
            needs_all
                && call.is_done
                && slowest.get(&*call.group).copied() == call.sequence.checked_sub(1)
        });
        if let Some(call) = last {
            call.is_done = false;
            let own = trace.groups.iter_mut().filter(|group| group.name == call.group);
            own.for_each(|group| group.completed = call.sequence.checked_sub(1));
        }
        trace
    };
    traces.iter().map(corrected).collect()
}

struct Job<'a> {
    traces: BTreeMap<u32, &'a CollectiveTrace>,
    /// The members, and the last collective that any of them finished.
    groups: BTreeMap<&'a str, (RankSet, Option<u64>)>,
    members: &'a Members<'a>,
}

fn pending(trace: &CollectiveTrace) -> impl Iterator<Item = &TracedCall> {
    trace.calls.iter().filter(|call| !call.is_done)
}

fn group<'a>(trace: &'a CollectiveTrace, name: &str) -> Option<&'a TracedGroup> {
    trace.groups.iter().find(|group| group.name == name)
}

fn name(call: &TracedCall) -> String {
    match call.is_pairwise {
        true => call.operation.clone(),
        false => format!("{} #{}", call.operation, call.sequence),
    }
}

impl<'a> Job<'a> {
    fn verdict(&self) -> Vec<Finding> {
        let stuck = self.ranks(|trace| pending(trace).next().is_some());
        let blocked = self.blocked();
        let causes = match self.mismatch() {
            Some(mismatch) => vec![mismatch],
            None => self.late(&blocked),
        };
        let Some(first) = causes.first().filter(|first| first.role == Role::Cause) else {
            return causes.into_iter().chain(self.undecided(&blocked, &stuck)).take(1).collect();
        };
        let mut blamed = RankSet::new();
        causes.iter().for_each(|cause| blamed |= &cause.ranks);
        let waiting = &stuck - &blamed;
        let direct = blocked.iter().find(|wait| {
            !(&(&wait.entered - &blamed) & &waiting).is_empty()
                && (first.event.kind != Kind::Hang || !(&wait.missing & &blamed).is_empty())
        });
        let mut findings = causes.clone();
        let near = direct.map_or_else(RankSet::new, |wait| &wait.entered & &waiting);
        if let Some(wait) = direct {
            let trace = near.first().map_or(wait.trace, |rank| self.traces[&rank]);
            let call = self.call(trace, wait.call).unwrap_or(wait.call);
            let summary = self.waits_in(&near, call);
            let event = self.event(trace, call, Kind::Hang, Witness::Waited);
            findings.push(self.members.waiting(Role::Consequence, &near, event, summary));
        }
        let far = &waiting - &near;
        let trace = far.first().map(|rank| self.traces[&rank]);
        if let Some((trace, call)) = trace.and_then(|trace| Some((trace, pending(trace).next()?))) {
            let summary = self.members.say(
                &far,
                WAITS,
                note!("recorder.queued", "{who} {verb} in other calls that have not finished"),
            );
            let event = self.event(trace, call, Kind::Hang, Witness::Waited);
            findings.push(self.members.waiting(Role::Consequence, &far, event, summary));
        }
        findings
    }

    fn ranks(&self, wanted: impl Fn(&CollectiveTrace) -> bool) -> RankSet {
        self.traces.values().filter(|trace| wanted(trace)).map(|trace| trace.rank).collect()
    }

    /// A rank's own record of the collective that `like` is a record of.
    fn call(&self, trace: &'a CollectiveTrace, like: &TracedCall) -> Option<&'a TracedCall> {
        trace.calls.iter().find(|call| {
            (&call.group, call.sequence, call.is_pairwise) == (&like.group, like.sequence, false)
        })
    }

    /// By how many collectives the other members have gone past one that is unfinished here.
    fn lag(&self, call: &TracedCall) -> u64 {
        let completed = self.groups.get(&*call.group).and_then(|(_, completed)| *completed);
        let completed = completed.filter(|_| !call.is_pairwise);
        completed.map_or(0, |completed| completed.saturating_add(1).saturating_sub(call.sequence))
    }

    fn blocked(&self) -> Vec<Blocked<'a>> {
        let mut earliest: BTreeMap<&str, (&CollectiveTrace, &TracedCall)> = BTreeMap::new();
        let mut blocked = Vec::new();
        for trace in self.traces.values() {
            for call in pending(trace).filter(|call| !call.is_pairwise && self.lag(call) == 0) {
                let known = earliest.entry(&call.group).or_insert((trace, call));
                if call.sequence < known.1.sequence {
                    *known = (trace, call);
                }
            }
        }
        for (trace, call) in earliest.into_values() {
            let Some((members, _)) = self.groups.get(&*call.group) else { continue };
            let has_entered = |rank: &u32| {
                self.traces.get(rank).is_some_and(|trace| {
                    let enqueued = group(trace, &call.group).and_then(|group| group.enqueued);
                    self.call(trace, call).is_some() || enqueued >= Some(call.sequence)
                })
            };
            let entered: RankSet = members.iter().filter(has_entered).collect();
            blocked.push(Blocked { trace, call, missing: members - &entered, entered });
        }
        // A rank's first unfinished call is what holds it: later ones are only queued behind that.
        blocked.sort_by_key(|wait| {
            (
                pending(wait.trace).position(|call| std::ptr::eq(call, wait.call)),
                std::cmp::Reverse(wait.entered.len()),
            )
        });
        for trace in self.traces.values() {
            let Some(call) = pending(trace).find(|call| call.is_pairwise) else { continue };
            let members = self.groups.get(&*call.group).map(|(members, _)| members);
            let peer = members
                .zip(call.peer)
                .and_then(|(members, peer)| members.iter().nth(peer as usize));
            let is_idle = |peer: &u32| {
                self.traces.get(peer).is_none_or(|theirs| pending(theirs).next().is_none())
            };
            let missing = peer.filter(is_idle).into_iter().collect();
            blocked.push(Blocked {
                trace,
                call,
                entered: [trace.rank].into_iter().collect(),
                missing,
            });
        }
        blocked
    }

    /// The first collective that its members called in different ways. gloo may let one finish.
    fn mismatch(&self) -> Option<Finding> {
        let mut unfinished: BTreeMap<(&str, u64), &TracedCall> = BTreeMap::new();
        let is_held_up = |trace: &CollectiveTrace, call: &TracedCall| {
            pending(trace).any(|it| it.group == call.group)
        };
        let calls = self
            .traces
            .values()
            .flat_map(|trace| trace.calls.iter().filter(|call| is_held_up(trace, call)));
        for call in calls.filter(|call| !call.is_pairwise) {
            unfinished.entry((&call.group, call.sequence)).or_insert(call);
        }
        unfinished.values().find_map(|like| {
            let (members, _) = self.groups.get(&*like.group)?;
            let mut ways: BTreeMap<_, (RankSet, &CollectiveTrace, &TracedCall)> = BTreeMap::new();
            for trace in members.iter().filter_map(|rank| self.traces.get(&rank)) {
                if let Some(call) = self.call(trace, like) {
                    let way = ways.entry((&call.operation, &call.payload));
                    way.or_insert((RankSet::new(), trace, call)).0.insert(trace.rank);
                }
            }
            let mut ways: Vec<_> = ways.into_values().collect();
            ways.sort_by_key(|(ranks, ..)| ranks.len());
            let ((usual, _, theirs), (_, trace, call)) = (ways.pop()?, ways.first()?);
            let mut odd = RankSet::new();
            ways.iter().for_each(|(ranks, ..)| odd |= ranks);
            let spelled = |way: &TracedCall| match &way.payload {
                Some(payload) if call.operation == theirs.operation => format!("{} on {payload}", name(way)),
                _ => name(way),
            };
            let who = |ranks| self.members.who(ranks);
            let summary = note!("recorder.mismatch", "{who} called {call} where {others} called {theirs}{group}", who = own(who(&ways[0].0)), call = name(spelled(call)), others = own(who(&usual)), theirs = name(spelled(theirs)), group = name(self.in_group(call)));
            let mut event = self.event(trace, call, Kind::CollectiveMismatch, Witness::Fault);
            event.vendor = None;
            event.infer("ranks");
            if usual.len() > odd.len() {
                event.note("The majority is taken to be right.");
            } else {
                event.note("No way of calling it has a majority, so the records do not show which is right.");
                odd |= &usual;
            }
            Some(self.members.finding(Role::Cause, &odd, event, summary))
        })
    }

    /// Ranks that are missing from a collective, and have no wait of their own to blame for it.
    fn late(&self, blocked: &[Blocked<'a>]) -> Vec<Finding> {
        let idle = self.ranks(|trace| pending(trace).all(|call| self.lag(call) > 0));
        let frozen = self.ranks(|trace| pending(trace).any(|call| self.lag(call) > USUAL_LAG));
        let (mut missing, recorded) = (RankSet::new(), self.ranks(|_| true));
        blocked.iter().for_each(|wait| missing |= &wait.missing);
        let unrecorded = &missing - &recorded;
        let mut late = &missing & &idle;
        late |= &frozen;
        let is_few =
            unrecorded.len() * 8 <= recorded.len() || (unrecorded.len() == 1 && recorded.len() > 1);
        let by_silence = late.is_empty() && is_few;
        if by_silence {
            late = unrecorded.clone();
        }
        let wait = blocked.iter().filter(|wait| !(&wait.missing & &late).is_empty());
        let Some(wait) = wait.min_by_key(|wait| std::cmp::Reverse((&wait.missing & &late).len()))
        else {
            return Vec::new();
        };
        let mut event = self.event(wait.trace, wait.call, Kind::Hang, Witness::Fault);
        if !event.frames.is_empty() {
            let frames = std::mem::take(&mut event.frames);
            event.related.push(RelatedStack { label: "others_called_it_at", frames });
        }
        event.infer("ranks");
        let own = late.iter().filter_map(|rank| self.traces.get(&rank)).take(4);
        event.evidence.splice(..0, own.map(|trace| trace.evidence.clone()));
        let absent = &wait.missing & &late;
        let (who, template) = match by_silence {
            true => (&late, "{who} left no record, while the others wait in {call}"),
            false if absent == late => (&absent, "{who} never entered {call}"),
            false => (&absent, "{who} never entered {call}, and {rest} stopped too"),
        };
        let summary = note!(
            "recorder.late",
            template,
            who = own(self.members.who(who)),
            call = name(self.titled(wait.call)),
            rest = own(self.members.who(&(&late - &absent)))
        );
        if !frozen.is_empty() {
            event.note(note!("recorder.frozen", "The records of {ranks} show as unfinished what the other members finished long before, as after an error of the device.", ranks = own(self.members.who(&frozen))));
        }
        let free = &(&late - &frozen) & &recorded;
        if !free.is_empty() {
            event.note(note!(
                "recorder.free",
                "No collective holds {ranks}, so the delay is in the program or in a kernel.",
                ranks = own(self.members.who(&free))
            ));
        }
        if !unrecorded.is_empty() && !by_silence {
            event.note(note!(
                "recorder.unrecorded",
                "There is no record of {ranks}.",
                ranks = own(unrecorded.describe("rank"))
            ));
        }
        event.next_steps.push(note!("recorder.read-log", "read the log of {ranks}, or take the stacks while the job hangs: wavetrap stacks --job ID", ranks = own(self.members.who(&late))));
        vec![self.members.finding(Role::Cause, &late, event, summary)]
    }

    fn undecided(&self, blocked: &[Blocked<'a>], stuck: &RankSet) -> Option<Finding> {
        let wait = blocked.iter().find(|wait| !wait.missing.is_empty()).or(blocked.first())?;
        let waits = self.waits_in(&wait.entered, wait.call);
        let elsewhere = &wait.missing & stuck;
        let theirs = elsewhere.first().and_then(|rank| pending(self.traces[&rank]).next());
        let mut event = self.event(wait.trace, wait.call, Kind::Hang, Witness::Waited);
        let summary = if let Some(theirs) = theirs {
            event.note("If they wait for each other, the groups' collectives are called in different orders.");
            waits
                .with("others", Part::note(self.waits_in(&elsewhere, theirs)))
                .reworded("{who} {verb} in {call}, while {others}")
        } else if !wait.missing.is_empty() {
            event.next_steps.push("add the flight-recorder dumps of all ranks".into());
            waits
                .with("others", Part::own(counted(wait.missing.len(), "other")))
                .reworded("{who} {verb} in {call}; there is no record of {others} of its members")
        } else {
            event.witness = Witness::Remark;
            event.note(
                "No rank is missing: it was still running, or the network or a kernel stalled.",
            );
            waits.reworded("{who} {verb} in {call}, which has not finished")
        };
        Some(self.members.waiting(Role::Note, stuck, event, summary))
    }

    fn waits_in(&self, set: &RankSet, call: &TracedCall) -> Note {
        self.members.say(
            set,
            WAITS,
            note!("recorder.waits", "{who} {verb} in {call}", call = name(self.titled(call))),
        )
    }

    /// Says nothing where the group is the whole job.
    fn in_group(&self, call: &TracedCall) -> String {
        let largest = self.groups.values().map(|(members, _)| members.len()).max();
        match self.groups.get(&*call.group) {
            Some((members, _)) if Some(members.len()) < largest => {
                format!(" of group {} ({})", call.group, members.describe("rank"))
            }
            _ => String::new(),
        }
    }

    fn titled(&self, call: &TracedCall) -> String {
        name(call) + &self.in_group(call)
    }

    fn event(
        &self,
        trace: &CollectiveTrace,
        call: &TracedCall,
        kind: Kind,
        witness: Witness,
    ) -> Event {
        let collective = Collective {
            group: Some(call.group.clone()),
            operation: Some(call.operation.clone()),
            sequence: (!call.is_pairwise).then_some(call.sequence),
            ..Collective::default()
        };
        Event {
            collective: Some(Box::new(collective)),
            detail: Some(call.operation.clone()),
            frames: call.frames.clone(),
            evidence: vec![trace.evidence.clone()],
            ..Event::new(kind, witness)
        }
    }
}
