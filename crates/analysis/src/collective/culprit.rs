//! The ways to tell which rank the others waited for, the surest first.

use std::collections::BTreeMap;

use wavetrap_model::{Facts, Kind, Note, RankSet, base_name, note};

use super::{Culprit, Waits, collective, is_pairwise, is_uniform, name, names, place, ranks_of};
use crate::Knowledge;
use crate::incident::Incident;
use crate::roster::Roster;

impl Waits {
    pub(super) fn culprit(
        &self,
        facts: &Facts,
        roster: &Roster,
        vendors: &dyn Knowledge,
    ) -> Option<Culprit> {
        let lead = self.timeouts.first()?;
        (self.named_absent().or_else(|| self.never_entered(lead)))
            .or_else(|| self.out_of_step(lead))
            .or_else(|| self.evenly_split(lead))
            .or_else(|| self.silent(facts, roster))
            .or_else(|| {
                self.elsewhere(vendors).filter(|_| self.unheard(facts, roster).0.is_empty())
            })
    }

    /// The ranks at each place in the user's code at which one timed out, the fewest first.
    fn by_traceback(&self, vendors: &dyn Knowledge) -> Option<Vec<(RankSet, Note)>> {
        let mut places = BTreeMap::<Vec<_>, (RankSet, Note)>::new();
        for Incident { event, .. } in &self.timeouts {
            let users = event.frames.iter().filter(|frame| !vendors.is_runtime_frame(frame));
            let path: Vec<_> =
                users.map(|frame| (frame.file.as_deref().map(base_name), frame.line)).collect();
            let source = vendors.source(&event.frames).filter(|_| !path.is_empty())?;
            // The outermost of the library's frames is the call that the user made.
            let inner =
                event.frames.iter().take_while(|frame| vendors.is_runtime_frame(frame)).last();
            let call = vendors
                .wait(&event.frames)
                .map(|wait| wait.call)
                .or_else(|| inner?.function.clone());
            let call = call.unwrap_or("a collective".to_owned());
            let words = note!(
                "in-at",
                "in {name} at {line}",
                name = name(call),
                line = path(source.short_place()?)
            );
            places.entry(path).or_insert((RankSet::new(), words)).0.insert(event.process.rank?);
        }
        let mut places: Vec<_> = places.into_values().collect();
        places.sort_by_key(|(ranks, _)| (ranks.len(), ranks.first()));
        Some(places)
    }

    /// Every rank timed out, and a few of them at another line than the rest.
    fn elsewhere(&self, vendors: &dyn Knowledge) -> Option<Culprit> {
        let mut places = self.by_traceback(vendors)?;
        let (usual, theirs) = places.pop()?;
        let (first, own) = places.first()?.clone();
        let mut ranks: RankSet = places.iter().flat_map(|(ranks, _)| ranks.iter()).collect();
        let reason = if usual.len() > ranks.len() {
            "The tracebacks differ, so the ranks called different collectives. The majority is taken to be right."
        } else if places.len() == 1 {
            ranks |= &usual;
            "The tracebacks differ, and no side is a majority, so the log does not show which is wrong."
        } else {
            return None;
        };
        let summary = note!(
            "collective.elsewhere",
            "{first} timed out {own}, and {others} {theirs}",
            first = own(first.describe("rank")),
            own = note(own),
            others = own(usual.describe("rank")),
            theirs = note(theirs)
        );
        Some(Culprit { ranks, kind: Kind::CollectiveTimeout, summary, reason: reason.into() })
    }

    /// Ranks that the collective library itself reports as absent.
    fn named_absent(&self) -> Option<Culprit> {
        let reports =
            self.timeouts.iter().filter_map(|timeout| Some((timeout, collective(timeout)?)));
        let (timeout, report) = reports
            .into_iter()
            .find(|(_, report)| report.whole_job && !report.absent.is_empty())?;
        Some(Culprit {
            ranks: report.absent.clone(),
            kind: Kind::CollectiveTimeout,
            summary: note!(
                "collective.absent",
                "{who} did not join {call}",
                call = name(name(timeout))
            ),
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
        // Without a group's name, `lead` and the counters may belong to different groups.
        collective(lead).filter(|lead| lead.whole_job || lead.group.is_some())?;
        let ranks = &ranks_of(self.bystanders.iter().filter(is_behind)) - &ranks_of(&self.timeouts);
        (!ranks.is_empty()).then(|| Culprit {
            ranks,
            kind: Kind::CollectiveTimeout,
            summary: note!(
                "collective.never-entered",
                "{who} never entered {call}",
                call = name(name(lead))
            ),
            reason:
                "By its own counters, it had not queued that collective when the others gave up."
                    .into(),
        })
    }

    /// A minority of one group that waits somewhere else than the rest.
    fn out_of_step(&self, lead: &Incident) -> Option<Culprit> {
        let (group, sequence, operation) = place(lead);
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
        let (kind, summary, reason) = if place(first).1 == sequence {
            let elements = |timeout| {
                if sizes(first) == sizes(usual) { String::new() } else { elements(timeout) }
            };
            let (own, theirs) = (name(first) + &elements(first), name(usual) + &elements(usual));
            (
                Kind::CollectiveMismatch,
                note!(
                    "collective.mismatch",
                    "{who} called {call} where {others} others called {theirs}",
                    call = name(own),
                    others = own(others),
                    theirs = name(theirs)
                ),
                "The majority is taken to be right.",
            )
        } else {
            let summary = note!(
                "collective.out-of-step",
                "{who} waited in {call} while {others} others waited in {theirs}",
                call = name(name(first)),
                others = own(others),
                theirs = name(name(usual))
            );
            (
                Kind::CollectiveTimeout,
                summary,
                "Being out of step makes it the rank to look at, but does not prove it the cause.",
            )
        };
        (!ranks.is_empty()).then(|| Culprit { ranks, kind, summary, reason: reason.into() })
    }

    /// Different calls at one place in a group's sequence, with no majority to say which is right.
    fn evenly_split(&self, lead: &Incident) -> Option<Culprit> {
        let (group, sequence, _) = place(lead);
        collective(lead).filter(|lead| lead.whole_job || lead.group.is_some())?;
        let mut sides: BTreeMap<&str, RankSet> = BTreeMap::new();
        for timeout in &self.timeouts {
            if let ((own_group, own_sequence, Some(operation)), Some(rank)) =
                (place(timeout), timeout.event.process.rank)
                && (own_group, own_sequence) == (group, sequence)
                && !is_pairwise(Some(operation))
            {
                sides.entry(operation).or_default().extend([rank]);
            }
        }
        let sequence = sequence.filter(|_| sides.len() > 1)?;
        let calls = sides
            .iter()
            .take(4)
            .map(|(call, ranks)| format!("{} called {call}", ranks.describe("rank")));
        let calls = calls.collect::<Vec<_>>().join(", ");
        Some(Culprit {
            ranks: sides.values().flat_map(RankSet::iter).collect(),
            kind: Kind::CollectiveMismatch,
            summary: note!(
                "collective.split",
                "{who} disagree on collective #{sequence}: {calls}",
                sequence = own(sequence),
                calls = name(calls)
            ),
            reason: "No side is a majority, so the log does not show which is wrong.".into(),
        })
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
    fn silent(&self, facts: &Facts, roster: &Roster) -> Option<Culprit> {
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
            summary: note!("collective.silent", "{who} stayed silent while every other rank timed out in {call}", call = name(names(&self.timeouts))),
            reason: "It reported no timeout of its own, so it probably never entered the collective.".into(),
        })
    }

    /// Why the silent ranks are not blamed.
    pub(super) fn doubt(&self, facts: &Facts, roster: &Roster) -> Option<Note> {
        let (silent, size) = self.unheard(facts, roster);
        let absent =
            self.timeouts.iter().filter_map(collective).find(|report| !report.absent.is_empty());
        Some(if let Some(report) = absent {
            note!(
                "collective.subgroup",
                "The library names {members} of a subgroup as late; their global ranks are not in the log.",
                members = own(report.absent.describe("member"))
            )
        } else if facts.lines_folded {
            "Ray dropped repeated lines, so a silent rank means nothing: set RAY_DEDUP_LOGS=0."
                .into()
        } else if silent.is_empty() && !is_uniform(&self.timeouts) {
            "The ranks wait in different collectives, so they may have taken different paths."
                .into()
        } else if silent.is_empty()
            && size > 1
            && self.timeouts.iter().all(|it| place(it).1.is_none())
        {
            "Every rank timed out, and the log does not number their collectives: one may have skipped a call, which the flight recorder would show.".into()
        } else if silent.is_empty() && size > 1 && self.timeouts.len() as u64 >= size {
            "Every rank in the log timed out, which points at the network or at a kernel that never ended.".into()
        } else if !silent.is_empty() && silent.len() * 2 <= size {
            note!(
                "collective.unheard",
                "No timeout is reported by {ranks}, which is evidence only if the log is complete.",
                ranks = own(silent.describe("rank"))
            )
        } else {
            return None;
        })
    }
}
