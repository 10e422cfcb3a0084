//! Flux's job shell and `flux job attach`.

use wavetrap_model::{Event, Facts, HOST, Kind, Signal, Witness};

use super::{Status, exit, job_event, task_on};
use crate::{Line, Rule, number, pattern};

pub const RULES: &[Rule] = &[
    ("exit-timeout=", first_exit),
    ("exit-on-error is set", first_exit),
    ("job.exception ", exception),
    ("ERROR: oom: ", out_of_memory),
    ("flux-job: task(s) ", job_status),
];

fn first_exit(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"rank ([0-9]+)(?: on host (\S+))? (?:exited|failed) and exit-")
        .captures(line.text)?;
    let host = found.get(2).map(|host| host.as_str()).filter(|host| *host != "unknown");
    facts.add(exit(line, task_on(number(&found, 1), host), Status::Unknown));
    Some(())
}

fn exception(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"job\.exception (?:\S+ )?type=(\S+) severity=0 ?(.*)").captures(line.text)?;
    facts.add(match &found[1] {
        "timeout" => job_event(line, Kind::TimeLimit, Witness::Fault, "Flux's time limit"),
        "cancel" => job_event(line, Kind::Killed, Witness::Killed, "cancelled in Flux"),
        "node-failure" => {
            let host = pattern!(r"failure on (\S+)").captures(&found[2]);
            let event = job_event(line, Kind::NodeFailure, Witness::Fault, &found[2]);
            Event {
                hardware: true,
                process: task_on(None, host.as_ref().map(|host| &host[1])),
                ..event
            }
        }
        "exec" | "alloc" => job_event(line, Kind::ExitStatus, Witness::Exit, &found[2]),
        _ => return None,
    });
    Some(())
}

fn out_of_memory(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"out of memory: killed [0-9]+ tasks? on (\S+?)\.?$").captures(line.text)?;
    facts.add(Event {
        vendor: Some(HOST),
        process: task_on(None, Some(&found[1])),
        signal: Some(Signal::KILL),
        ..job_event(line, Kind::OutOfMemory, Witness::Fault, "the job's memory limit in Flux")
    });
    Some(())
}

/// The highest status of any task, so the SIGTERM of the teardown can hide a crash.
fn job_status(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let what = line.text.split_once("flux-job: task(s) ")?.1;
    let code = what.strip_prefix("exited with exit code ").and_then(|code| code.parse().ok());
    let status = code.map(Status::Code).or(Signal::from_text(what).map(Status::Signal))?;
    facts.add(exit(line, task_on(None, None), status));
    Some(())
}
