//! A job that stands still: who waits, and for whom.

mod causes;
mod deadlock;
pub mod kernel;
mod knots;
mod locks;
mod members;
mod messages;
mod mpi;
mod places;
pub mod polling;
mod queues;
mod recorder;
mod stacks;

use wavetrap_model::{Blocking, Facts, Finding, Kind, RankSet, Role, Sample, Witness, note};

use crate::Knowledge;
use crate::roster::Roster;
use members::Members;
pub use queues::queues;

/// What stacks and records of collectives say by themselves. Other evidence may outrank it.
#[derive(Default)]
pub struct Standstill(Vec<Finding>);

impl Standstill {
    pub fn new(
        samples: &[Sample],
        blocking: &Blocking,
        facts: &Facts,
        roster: &Roster,
        vendors: &dyn Knowledge,
    ) -> Self {
        let mut members = Members::new(roster, vendors);
        let mut recorded = recorder::findings(&facts.traces, &members);
        let seen = stacks::findings(samples, blocking, facts, &mut members);
        // A deadlock among a rank's threads is why it is late.
        if seen.first().is_some_and(|first| first.event.kind == Kind::Deadlock) {
            return Self(seen);
        }
        if !has_cause(&recorded) {
            let (first, second) =
                if has_cause(&seen) { (seen, recorded) } else { (recorded, seen) };
            return Self(first.into_iter().chain(second).collect());
        }
        // The records of collectives show best which rank is late, and the stacks show why.
        for mut odd in seen.into_iter().filter(|finding| finding.role == Role::Cause) {
            let same = recorded
                .iter_mut()
                .find(|late| late.role == Role::Cause && late.ranks == odd.ranks);
            match same {
                Some(late) => {
                    late.event.waits = odd.event.waits;
                    late.event.related.extend(odd.event.related);
                    late.event.next_steps.retain(|step| !step.is("recorder.read-log"));
                    // That a rank never came says less than where it is instead.
                    let other = if late.summary.is("recorder.late") {
                        let summary = std::mem::replace(&mut late.summary, odd.summary);
                        note!(
                            "hang.by-recorder",
                            "By the flight recorder, {summary}.",
                            summary = note(summary)
                        )
                    } else {
                        note!(
                            "hang.by-stacks",
                            "By the stacks, {summary}.",
                            summary = note(odd.summary)
                        )
                    };
                    late.event.note(other);
                    late.event.evidence.splice(..0, odd.event.evidence);
                    (late.event.frames, late.source) = (odd.event.frames, odd.source);
                    late.signature = odd.signature;
                }
                None => {
                    odd.role = Role::Note;
                    recorded.push(odd);
                }
            }
        }
        Self(recorded)
    }

    pub fn take_causes(&mut self) -> Vec<Finding> {
        self.0.extract_if(.., |finding| finding.role == Role::Cause).collect()
    }

    /// Adds the remaining findings to the job's, without repeating ranks that are accounted for.
    pub fn add_to(self, findings: &mut Vec<Finding>) {
        let is_explained = has_cause(findings);
        let mut told = RankSet::new();
        for finding in findings.iter().filter(|finding| finding.role == Role::Consequence) {
            told |= &finding.waiting_ranks;
        }
        for mut finding in self.0 {
            let waiting = &finding.waiting_ranks;
            let is_told = !waiting.is_empty() && (waiting - &told).is_empty();
            match findings.first_mut().filter(|_| is_explained) {
                Some(_) if is_told => continue,
                Some(cause) if !waiting.is_empty() || finding.role == Role::Consequence => {
                    cause.waiting_ranks |= &(waiting - &cause.ranks);
                    finding.role = Role::Consequence;
                }
                Some(_) if finding.ranks.is_empty() => continue,
                _ => finding.role = Role::Note,
            }
            let at = findings.partition_point(|other| {
                other.role < finding.role
                    || other.role == finding.role && other.event.witness <= finding.event.witness
            });
            findings.insert(at, finding);
        }
    }
}

/// A job that was watched standing still has failed, even where no rank stands out.
pub fn confirm(findings: &mut [Finding], seconds: f64) {
    let is_explained = has_cause(findings);
    let Some(first) = findings.first_mut().filter(|it| it.event.kind == Kind::Hang) else { return };
    first.event.note(note!(
        "hang.stood-still",
        "For {seconds} s the job printed nothing, and no stack changed.",
        seconds = own(seconds)
    ));
    if !is_explained {
        first.role = Role::Cause;
        first.event.witness = first.event.witness.min(Witness::Waited);
        first.event.infer("kind");
    }
}

fn has_cause(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.role == Role::Cause)
}
