//! PBS and Torque, and the launcher of HPE's systems that run them.

use wavetrap_model::{Event, Facts, HOST, Kind, Signal, Witness};

use super::{Status, exit, job_event, task_on};
use crate::{Line, Rule, number, pattern};

pub const RULES: &[Rule] = &[
    ("PBS: job killed: ", limit_exceeded),
    (" died from signal ", rank_ended),
    (" exited with code ", rank_ended),
];

fn limit_exceeded(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let why = line.text.split_once("PBS: job killed: ")?.1;
    let event = |kind, witness| job_event(line, kind, witness, &format!("PBS: {why}"));
    facts.add(match why.split(' ').next()? {
        "walltime" | "cput" | "pcput" => event(Kind::TimeLimit, Witness::Fault),
        "mem" | "vmem" | "pmem" | "pvmem" => {
            Event { vendor: Some(HOST), ..event(Kind::OutOfMemory, Witness::Fault) }
        }
        _ => event(Kind::Killed, Witness::Killed),
    });
    Some(())
}

fn rank_ended(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"([A-Za-z0-9._-]+): rank ([0-9]+) (?:died from signal ([0-9]+)|exited with code ([1-9][0-9]*))"
    )
    .captures(line.text)?;
    let signal = number(&found, 3).map(|signal| Status::Signal(Signal(signal)));
    let status = signal.or(number(&found, 4).map(Status::Code))?;
    facts.add(exit(line, task_on(number(&found, 2), Some(&found[1])), status));
    Some(())
}
