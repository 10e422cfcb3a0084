//! The bugs that a project has accepted, so that only others fail its CI.

pub mod baseline;
pub mod suppressions;

use std::path::PathBuf;

use wavetrap_command::Failure;
use wavetrap_model::{Finding, Nature, Report, Role, Witness, note};

use crate::input;
use suppressions::Rule;

#[derive(clap::Args)]
pub struct AcceptedOptions {
    /// Set aside the sanitizer bugs that match a rule in this file, such as `leak:libfoo.so`
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,

    /// Set aside the causes that are also in this earlier `--json` report
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
}

impl AcceptedOptions {
    /// Turns the accepted causes into notes.
    pub fn apply(&self, report: &mut Report) -> Result<(), Failure> {
        let (mut rules, mut known) = (Vec::new(), std::collections::HashSet::new());
        for path in &self.suppressions {
            rules.extend(suppressions::parse(path, &input::file(path)?)?);
        }
        for path in &self.baseline {
            known.extend(baseline::signatures(path, &input::file(path)?)?);
        }
        let mut has_accepted = false;
        for finding in report.findings.iter_mut().filter(|finding| may_be_accepted(finding)) {
            let rule: Option<&Rule> = rules.iter().find(|rule| rule.matches(finding));
            let label = if let Some(rule) = rule {
                finding.event.details.set("suppressed_by", rule.text.as_str());
                "suppressed"
            } else if known.contains(&finding.signature) {
                finding.event.details.set("known", true);
                "known"
            } else {
                continue;
            };
            finding.summary = note!(
                "accepted",
                "{label}: {summary}",
                label = own(label),
                summary = note(finding.summary.clone())
            );
            (finding.role, finding.event.witness) = (Role::Note, Witness::Remark);
            has_accepted = true;
        }
        if has_accepted && report.findings.iter().all(|finding| finding.role != Role::Cause) {
            for rest in report.findings.iter_mut().filter(|it| it.role == Role::Consequence) {
                rest.event.witness = Witness::Remark;
            }
            let unchecked = report.findings.iter().filter(|finding| is_unchecked(finding));
            report.next_steps = unchecked.flat_map(|it| it.event.next_steps.clone()).collect();
        }
        if has_accepted {
            report.findings.sort_by_key(|it| (it.event.witness >= Witness::Context, it.role));
        }
        Ok(())
    }
}

fn is_unchecked(finding: &Finding) -> bool {
    finding.event.tally.as_ref().is_some_and(|tally| tally.nature == Nature::Unchecked)
}

/// A run that was not checked never passes. Nor does a failure of no known place, since its
/// signature is that of every other such failure.
fn may_be_accepted(finding: &Finding) -> bool {
    let event = &finding.event;
    let is_placed = !event.frames.is_empty() || event.kernel.is_some();
    let is_lost = event.detail.as_deref() == Some("lost-report");
    finding.role == Role::Cause
        && !is_unchecked(finding)
        && (is_placed || event.tally.is_some() && !is_lost)
}
