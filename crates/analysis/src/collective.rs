//! In a collective timeout, the loud ranks are the ones that waited. This finds the other one.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetrap_model::{Collective, Event, Facts, Finding, Kind, ProcessId, RankSet, Role, Witness};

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

    // With one group, a group rank waits in one place.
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
    predicate: String,
    reason: String,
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

    pub fn is_empty(&self) -> bool {
        self.timeouts.is_empty() && self.lost_peer.is_empty() && self.bystanders.is_empty()
    }

    pub fn has_timeouts(&self) -> bool {
        !self.timeouts.is_empty()
    }

    pub fn timed_out_before(&self, incident: &Incident) -> bool {
        self.timeouts.iter().any(|timeout| incident.is_after(timeout))
    }

    pub fn time(&self) -> Option<i64> {
        self.timeouts.iter().find_map(|timeout| timeout.event.time)
    }

    /// The waits as consequences of `cause`, or without one, with the rank that they point at.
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
        let culprit = if cause.is_none() { self.culprit(facts, roster) } else { None };
        let doubt = self.doubt(facts, roster);
        let mut found = culprit.map(|culprit| self.blame(culprit, roster, vendors));
        let cause = cause.or(found.as_mut());
        let awaited = cause.as_ref().map(|cause| cause.ranks.clone());
        let role = if cause.is_some() { Role::Consequence } else { Role::Note };

        let mut findings = Vec::new();
        for waiters in
            [self.timeouts, self.lost_peer].into_iter().filter(|waiters| !waiters.is_empty())
        {
            let is_uniform = waiters.iter().all(|waiter| place(waiter) == place(&waiters[0]));
            let place = format!(
                "{}{}",
                name(&waiters[0]),
                if is_uniform { "" } else { " and other collectives" }
            );
            let mut finding = Class::of(waiters).into_finding(role, vendors);
            let who = crate::wording::who(&finding);
            finding.waiting_ranks = std::mem::take(&mut finding.ranks);
            let what = match (finding.event.witness, finding.event.kind) {
                (Witness::PeerLost, _) => "lost the connection to another rank".to_owned(),
                (_, Kind::CollectiveMismatch) => {
                    format!("stopped at mismatched collectives in {place}")
                }
                _ => format!("timed out in {place}"),
            };
            let is_timeout = finding.event.witness == Witness::Waited;
            finding.summary = match &awaited {
                Some(ranks)
                    if is_timeout
                        && !ranks.is_empty()
                        && (ranks & &finding.waiting_ranks).is_empty() =>
                {
                    format!("{who} {what}, waiting for {}", ranks.describe("rank"))
                }
                Some(_) => format!("{who} {what}"),
                None if is_timeout => {
                    format!("{who} {what}; the log does not show which rank was late")
                }
                None => format!("{who} {what}; the log does not show why"),
            };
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

    fn culprit(&self, facts: &Facts, roster: &Roster) -> Option<Culprit> {
        let lead = self.timeouts.first()?;
        (self.named_absent().or_else(|| self.never_entered(lead)))
            .or_else(|| self.out_of_step(lead))
            .or_else(|| self.silent(lead, facts, roster))
    }

    /// The library compared the ranks itself.
    fn named_absent(&self) -> Option<Culprit> {
        let reports =
            self.timeouts.iter().filter_map(|timeout| Some((timeout, collective(timeout)?)));
        let (timeout, report) = reports
            .into_iter()
            .find(|(_, report)| report.whole_job && !report.absent.is_empty())?;
        Some(Culprit {
            ranks: report.absent.clone(),
            kind: Kind::CollectiveTimeout,
            predicate: format!("did not join {}", name(timeout)),
            reason: "The library's own report names it as late.".into(),
        })
    }

    /// A rank that heard of the timeout, and whose counters show that it never got that far.
    fn never_entered(&self, lead: &Incident) -> Option<Culprit> {
        let (group, sequence, _) = place(lead);
        let is_behind = |bystander: &&Incident| {
            let enqueued = collective(bystander).and_then(|counters| counters.last_enqueued);
            place(bystander).0 == group && enqueued.is_some() && enqueued < sequence
        };
        // Without a group's name, the lead may be waiting in another group than the counters'.
        collective(lead).filter(|lead| lead.whole_job || lead.group.is_some())?;
        let ranks = &ranks_of(self.bystanders.iter().filter(is_behind)) - &ranks_of(&self.timeouts);
        (!ranks.is_empty()).then(|| Culprit {
            ranks,
            kind: Kind::CollectiveTimeout,
            predicate: format!("never entered {}", name(lead)),
            reason:
                "By its own counters, it had not queued that collective when the others gave up."
                    .into(),
        })
    }

    /// A minority of one group that waits somewhere else than the rest.
    fn out_of_step(&self, lead: &Incident) -> Option<Culprit> {
        let (group, sequence, operation) = place(lead);
        let is_pairwise = |operation: Option<&str>| {
            operation.is_some_and(|name| {
                name.contains("SEND") || name.contains("RECV") || name == "COALESCED"
            })
        };
        collective(lead).filter(|lead| lead.whole_job || lead.group.is_some())?;
        let peers = self.timeouts.iter().filter(|timeout| {
            let (own_group, own_sequence, own_operation) = place(timeout);
            own_group == group && own_sequence.is_some() && !is_pairwise(own_operation)
        });
        let peers: Vec<&Incident> = peers.collect();
        // Other collectives may rightly have different sizes on different ranks.
        let sizes = |timeout: &Incident| {
            let must_agree = operation.is_some_and(|name| {
                ["ALLREDUCE", "BROADCAST"].contains(&name)
                    || name.ends_with("_BASE") && !name.contains("ALLTOALL")
            });
            collective(timeout).and_then(|collective| collective.sizes).filter(|_| must_agree)
        };
        let agree = |one: &Incident, other: &Incident| {
            let ((_, sequence, operation), (_, other_sequence, other_operation)) =
                (place(one), place(other));
            sequence == other_sequence
                && operation.zip(other_operation).is_none_or(|(one, other)| one == other)
                && sizes(one).zip(sizes(other)).is_none_or(|(one, other)| one == other)
        };
        let crowd = |usual: &&Incident| peers.iter().filter(|peer| agree(usual, peer)).count();
        let usual = peers.iter().copied().take(16).find(|usual| 2 * crowd(usual) > peers.len())?;
        let odd: Vec<&Incident> =
            peers.iter().copied().filter(|peer| !agree(usual, peer)).collect();
        let (first, ranks) = (*odd.first()?, ranks_of(odd.iter().copied()));
        let elements = |timeout| {
            sizes(timeout).map_or(String::new(), |(count, _)| format!(" on {count} elements"))
        };
        let others = peers.len() - odd.len();
        let (kind, predicate, reason) = if place(first).1 == sequence {
            let elements = |timeout| {
                if sizes(first) == sizes(usual) { String::new() } else { elements(timeout) }
            };
            let (own, theirs) = (name(first) + &elements(first), name(usual) + &elements(usual));
            (
                Kind::CollectiveMismatch,
                format!("called {own} where {others} others called {theirs}"),
                "The majority is taken to be right.",
            )
        } else {
            let predicate = format!(
                "waited in {} while {others} others waited in {}",
                name(first),
                name(usual)
            );
            (
                Kind::CollectiveTimeout,
                predicate,
                "Being out of step makes it the rank to look at, but does not prove it the cause.",
            )
        };
        (!ranks.is_empty()).then(|| Culprit { ranks, kind, predicate, reason: reason.into() })
    }

    /// The ranks of the job that neither timed out nor lost a peer.
    fn unheard(&self, facts: &Facts, roster: &Roster) -> (RankSet, u64) {
        let waiting = ranks_of(self.timeouts.iter().chain(&self.lost_peer));
        let last = facts
            .job_size
            .map(|size| size.saturating_sub(1))
            .max(roster.ranks.last())
            .max(waiting.last());
        let job =
            last.map_or_else(RankSet::new, |last| RankSet::from(0..=last.min(RankSet::MAX_RANK)));
        (&job - &waiting, job.len())
    }

    /// Silence counts only where nearly everyone else spoke, in a log that has lost no lines.
    fn silent(&self, lead: &Incident, facts: &Facts, roster: &Roster) -> Option<Culprit> {
        let (silent, size) = self.unheard(facts, roster);
        let all_named = self.timeouts.iter().all(|timeout| timeout.event.process.rank.is_some());
        let is_few = silent.len() == 1 || silent.len() * 8 <= size;
        let first = self.timeouts.iter().map(|timeout| timeout.position).min()?;
        let own_files = self.timeouts.iter().any(|timeout| timeout.position.0 != first.0);
        let was_heard = (&silent - &roster.ranks).is_empty() || facts.job_size.is_some();
        // A pasted tail starts among the timeouts, and may have lost the first of them.
        let is_whole =
            (was_heard && (first.1 > 3 || own_files)) || (silent.len() == 1 && size >= 32);
        (all_named && is_few && is_whole && !silent.is_empty() && !facts.lines_folded).then(|| Culprit {
            ranks: silent,
            kind: Kind::CollectiveTimeout,
            predicate: format!("stayed silent while every other rank timed out in {}", name(lead)),
            reason: "It reported no timeout of its own, so it probably never entered the collective.".into(),
        })
    }

    /// Why the silent ranks are not blamed.
    fn doubt(&self, facts: &Facts, roster: &Roster) -> Option<String> {
        let (silent, size) = self.unheard(facts, roster);
        let absent =
            self.timeouts.iter().filter_map(collective).find(|report| !report.absent.is_empty());
        Some(if let Some(report) = absent {
            format!(
                "The library names {} of a subgroup as late; their global ranks are not in the log.",
                report.absent.describe("member")
            )
        } else if facts.lines_folded {
            "Ray dropped repeated lines, so a silent rank means nothing: set RAY_DEDUP_LOGS=0."
                .to_owned()
        } else if silent.is_empty() && size > 1 && self.timeouts.len() as u64 >= size {
            "Every rank in the log timed out, which points at the network or at a kernel that never ended.".to_owned()
        } else if !silent.is_empty() && silent.len() * 2 <= size {
            format!(
                "No timeout is reported by {}, which is evidence only if the log is complete.",
                silent.describe("rank")
            )
        } else {
            return None;
        })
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
        event.note(culprit.reason);
        if spoke.is_empty() && !event.frames.is_empty() {
            event.note("The stack is that of a waiting rank: it shows the collective, not what delayed it.");
        }
        finding.signature = signature::of(event, vendors);
        finding.summary = format!("{} {}", culprit.ranks.describe("rank"), culprit.predicate);
        finding
    }
}
