//! In a collective timeout, the ranks that report it only waited. This finds whom they waited for.

mod culprit;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Collective, Event, Facts, Finding, Kind, Note, Part, ProcessId, RankSet, Role, Witness, note,
};

use crate::class::Class;
use crate::incident::Incident;
use crate::roster::Roster;
use crate::{Knowledge, signature};

/// Gives global ranks to the waiters that printed only their rank in a group, where that is safe.
pub fn identify_waiters(incidents: &mut [Incident]) {
    let said = |collective: &Collective| {
        (collective.group_rank, collective.sequence, collective.operation.clone())
    };
    let named = || {
        let events = incidents.iter().map(|incident| &incident.event);
        events.filter_map(|event| Some((event.process.rank?, event.collective.as_deref()?)))
    };
    let first_said: FxHashMap<_, u32> =
        named().rev().map(|(rank, collective)| (said(collective), rank)).collect();
    let has_subgroups =
        named().any(|(rank, collective)| collective.group_rank.is_some_and(|own| own != rank));
    // The C++ runtime prints the watchdog's words again as the process ends, with no prefix.
    for Incident { event, .. } in incidents.iter_mut() {
        if let (None, Some(collective)) = (event.process.rank, &event.collective)
            && collective.group_rank.is_some()
            && event.process.pid.is_none()
            && let Some(rank) = first_said.get(&said(collective))
        {
            event.process = ProcessId::of_rank(*rank);
        }
    }

    // One group rank waiting at two sequence numbers shows that there are several groups.
    let mut places = BTreeMap::new();
    let mut is_one_group = !has_subgroups;
    for collective in incidents.iter().filter_map(|incident| incident.event.collective.as_deref()) {
        is_one_group &= collective.group.is_none() || collective.whole_job;
        if let (Some(rank), Some(sequence)) = (collective.group_rank, collective.sequence) {
            is_one_group &= *places.entry(rank).or_insert(sequence) == sequence;
        }
    }
    for Incident { event, .. } in incidents {
        let Some(collective) = &mut event.collective else { continue };
        let is_stated = collective.whole_job;
        collective.whole_job |= is_one_group;
        if collective.whole_job && event.process.rank.is_none() && collective.group_rank.is_some() {
            event.process.rank = collective.group_rank;
            if !is_stated {
                event.infer("waiting_ranks");
            }
        }
    }
}

/// Adds what another line says of the same wait.
pub fn complete(mine: &mut Collective, theirs: &Collective) {
    mine.absent |= &theirs.absent;
    let is_same = mine.sequence.zip(theirs.sequence).is_none_or(|(one, other)| one == other)
        && mine.group.as_ref().zip(theirs.group.as_ref()).is_none_or(|(one, other)| one == other);
    if is_same {
        if mine.group.is_none() && theirs.group.is_some() {
            (mine.group, mine.whole_job) = (theirs.group.clone(), theirs.whole_job);
        }
        mine.operation = mine.operation.take().or(theirs.operation.clone());
        mine.sequence = mine.sequence.or(theirs.sequence);
        mine.sizes = mine.sizes.or(theirs.sizes);
        mine.waited_ms = mine.waited_ms.or(theirs.waited_ms);
        mine.last_enqueued = mine.last_enqueued.or(theirs.last_enqueued);
        mine.last_completed = mine.last_completed.or(theirs.last_completed);
    }
}

/// Every rank that waited, lost a peer, or only reported its counters.
pub struct Waits {
    /// Those in the most common collective first.
    timeouts: Vec<Incident>,
    lost_peer: Vec<Incident>,
    bystanders: Vec<Incident>,
}

/// The ranks that the others waited for.
struct Culprit {
    ranks: RankSet,
    kind: Kind,
    summary: Note,
    reason: Note,
}

type Place<'a> = (Option<&'a str>, Option<u64>, Option<&'a str>);

fn collective(incident: &Incident) -> Option<&Collective> {
    incident.event.collective.as_deref()
}

fn place(incident: &Incident) -> Place<'_> {
    collective(incident).map_or((None, None, None), |collective| {
        let group = collective.group.as_deref().filter(|_| !collective.whole_job);
        (group, collective.sequence, collective.operation.as_deref())
    })
}

fn is_pairwise(operation: Option<&str>) -> bool {
    operation
        .is_some_and(|name| name.contains("SEND") || name.contains("RECV") || name == "COALESCED")
}

/// `ALLREDUCE #8112 and other collectives`
fn names(waiters: &[Incident]) -> String {
    let others = if is_uniform(waiters) { "" } else { " and other collectives" };
    format!("{}{others}", name(&waiters[0]))
}

fn is_uniform(waiters: &[Incident]) -> bool {
    waiters.iter().all(|waiter| place(waiter) == place(&waiters[0]))
}

fn ranks_of<'a>(incidents: impl IntoIterator<Item = &'a Incident>) -> RankSet {
    incidents.into_iter().filter_map(|incident| incident.event.process.rank).collect()
}

/// `ALLREDUCE #8112`
fn name(incident: &Incident) -> String {
    match place(incident) {
        (_, Some(sequence), operation) => {
            format!("{} #{sequence}", operation.unwrap_or("collective"))
        }
        (_, None, operation) => operation.unwrap_or("a collective").to_owned(),
    }
}

impl Waits {
    pub fn new(classes: Vec<Class>) -> Self {
        let mut rest: Vec<Incident> = classes.into_iter().flat_map(|class| class.members).collect();
        rest.sort_by_key(|incident| incident.position);
        let mut take = |witness| {
            rest.extract_if(.., |incident| incident.event.witness == witness).collect::<Vec<_>>()
        };
        let (mut timeouts, lost_peer) = (take(Witness::Waited), take(Witness::PeerLost));
        let mut crowds: BTreeMap<Place<'_>, usize> = BTreeMap::new();
        timeouts.iter().for_each(|timeout| *crowds.entry(place(timeout)).or_default() += 1);
        let sizes: Vec<usize> = timeouts.iter().map(|timeout| crowds[&place(timeout)]).collect();
        let mut sized: Vec<_> = sizes.into_iter().zip(timeouts.drain(..)).collect();
        sized.sort_by_key(|(crowd, _)| std::cmp::Reverse(*crowd));
        timeouts.extend(sized.into_iter().map(|(_, timeout)| timeout));
        Self { timeouts, lost_peer, bystanders: rest }
    }

    /// The waits as consequences of `cause`. Without a cause, also the rank that they waited for.
    pub fn findings(
        mut self,
        cause: Option<&mut Finding>,
        facts: &Facts,
        roster: &Roster,
        vendors: &dyn Knowledge,
    ) -> Vec<Finding> {
        if self.timeouts.is_empty() && self.lost_peer.is_empty() {
            // Only an echo of some rank's timeout is in the log.
            self.timeouts = std::mem::take(&mut self.bystanders);
            self.timeouts.truncate(1);
            for Incident { event, .. } in &mut self.timeouts {
                (event.witness, event.process, event.collective) =
                    (Witness::Waited, ProcessId::default(), None);
            }
        }
        for timeout in self.timeouts.iter_mut().take(1) {
            timeout.event.vendor = facts.vendor_hint;
        }
        let culprit = if cause.is_none() { self.culprit(facts, roster, vendors) } else { None };
        let doubt = self.doubt(facts, roster);
        let mut found = culprit.map(|culprit| self.blame(culprit, roster, vendors));
        let cause = cause.or(found.as_mut());
        let awaited = cause.as_ref().map(|cause| cause.ranks.clone());
        let is_explained = cause.is_some();

        let mut findings = Vec::new();
        for waiters in
            [self.timeouts, self.lost_peer].into_iter().filter(|waiters| !waiters.is_empty())
        {
            let place = names(&waiters);
            let role = match waiters[0].event.witness {
                _ if is_explained => Role::Consequence,
                // With no timeout and no end before it, the link itself is the likeliest to have failed.
                Witness::PeerLost if findings.is_empty() => Role::Cause,
                _ => Role::Note,
            };
            let mut finding = Class::of(waiters).into_finding(role, vendors);
            let who = crate::wording::who(&finding);
            finding.waiting_ranks = std::mem::take(&mut finding.ranks);
            let is_timeout = finding.event.witness == Witness::Waited;
            let what = match finding.event.kind {
                _ if !is_timeout => "lost the connection to another rank".into(),
                Kind::CollectiveMismatch => note!(
                    "collective.stopped",
                    "stopped at mismatched collectives in {call}",
                    call = name(place)
                ),
                _ => note!("collective.timed-out", "timed out in {call}", call = name(place)),
            };
            let why = match &awaited {
                Some(ranks)
                    if is_timeout
                        && !ranks.is_empty()
                        && (ranks & &finding.waiting_ranks).is_empty() =>
                {
                    Some(note!(
                        "collective.awaited",
                        ", waiting for {ranks}",
                        ranks = own(ranks.describe("rank"))
                    ))
                }
                Some(_) => None,
                None if is_timeout => Some("; the log does not show which rank was late".into()),
                None => None,
            };
            let words = finding.event.words.as_deref().or(finding.event.message.as_deref());
            let words = words
                .filter(|_| awaited.is_none() && (!is_timeout || finding.event.words.is_some()));
            let deed =
                note!("collective.waited", "{who} {what}", who = part(who), what = note(what));
            finding.summary = crate::wording::finish(deed, words, None, why.unwrap_or_default());
            if awaited.is_none() && is_timeout {
                doubt.iter().for_each(|sentence| finding.event.note(sentence.clone()));
            }
            findings.push(finding);
        }
        if let Some(cause) = cause {
            findings.iter().for_each(|finding| {
                cause.waiting_ranks |= &(&finding.waiting_ranks - &cause.ranks)
            });
        }
        found.into_iter().chain(findings).collect()
    }

    /// Takes the culprit's own timeout, if it has one, out of the waiters.
    fn blame(&mut self, culprit: Culprit, roster: &Roster, vendors: &dyn Knowledge) -> Finding {
        let lead = self.timeouts[0].clone();
        let is_culprit = |timeout: &mut Incident| {
            timeout.event.process.rank.is_some_and(|rank| culprit.ranks.contains(rank))
        };
        let mut members: Vec<Incident> = self.timeouts.extract_if(.., is_culprit).collect();
        let spoke = ranks_of(&members);
        for rank in (&culprit.ranks - &spoke).iter().take(Facts::MOST_EVENTS) {
            let mut event = Event { process: ProcessId::of_rank(rank), ..lead.event.clone() };
            roster.resolve(&mut event.process, None);
            event.inferred.clear();
            members.push(Incident::new(event, lead.position));
        }
        let mut finding = Class::of(members).into_finding(Role::Cause, vendors);
        let event = &mut finding.event;
        (event.kind, event.vendor, event.message) = (culprit.kind, lead.event.vendor, None);
        event.infer("ranks");
        event.words = None;
        event.note(culprit.reason.clone());
        finding.why = vec![note!("late-rank", "{reason}", reason = note(culprit.reason))];
        if spoke.is_empty() && !event.frames.is_empty() {
            event.note("The stack is that of a waiting rank: it shows the collective, not what delayed it.");
        }
        finding.signature = signature::of(event, vendors);
        finding.summary = culprit.summary.with("who", Part::own(culprit.ranks.describe("rank")));
        finding
    }
}
