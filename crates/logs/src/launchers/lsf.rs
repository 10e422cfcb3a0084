//! The reasons in LSF's summary of a job.

use wavetrap_model::{Event, Facts, HOST, Kind, Signal, Witness};

use super::job_event;
use crate::{Line, Rule, pattern};

pub const RULES: &[Rule] = &[(": job killed ", killed)];

fn killed(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let reason = pattern!(r"^(TERM_[A-Z_]+): job killed ").captures(line.text)?;
    facts.add(match &reason[1] {
        "TERM_RUNLIMIT" | "TERM_CPULIMIT" => {
            job_event(line, Kind::TimeLimit, Witness::Fault, "LSF's time limit")
        }
        "TERM_MEMLIMIT" => Event {
            vendor: Some(HOST),
            signal: Some(Signal::KILL),
            ..job_event(line, Kind::OutOfMemory, Witness::Fault, "the job's memory limit in LSF")
        },
        why => job_event(line, Kind::Killed, Witness::Killed, &format!("cancelled in LSF: {why}")),
    });
    Some(())
}
