//! srun and slurmstepd.

use wavetrap_model::{Ending, Event, Facts, HOST, Kind, RankSet, Signal, Stop, Witness};

use super::{Status, exit, stopped, task_on};
use crate::{Grammar, Line, pattern, time};

#[derive(Default)]
pub struct Slurm {
    /// The step is being torn down, so tasks that are killed from here on are Slurm's doing.
    stopping: bool,
}

impl Grammar for Slurm {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            "srun: error: ",
            "srun: Terminating",
            "_step_signal: Terminating",
            "srun: Job step aborted",
            " CANCELLED AT ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if pattern!("(?:srun|_step_signal): Terminating|srun: Job step aborted").is_match(line.text)
        {
            self.stopping = true;
        } else if let Some(event) = cancellation(line) {
            self.stopping = true;
            facts.add(event);
        } else {
            self.tasks_ended(line, facts);
        }
    }
}

impl Slurm {
    fn tasks_ended(&self, line: &Line<'_>, facts: &mut Facts) -> Option<()> {
        let ended = pattern!(r"srun: error: (\S+): tasks? ([0-9,-]+): (.+)").captures(line.text)?;
        let host = Some(&ended[1]).filter(|hosts| !hosts.contains(['[', ',']));
        let what = &ended[3];
        let code = what.strip_prefix("Exited with exit code ").and_then(|code| code.parse().ok());
        let status = code.map(Status::Code).or(Signal::from_text(what).map(Status::Signal));
        for task in RankSet::parse(&ended[2])?.iter().take(Facts::MOST_EVENTS) {
            let mut event =
                exit(line, task_on(Some(task), host), status.unwrap_or(Status::Unknown));
            if what.starts_with("Out Of Memory") {
                (event.kind, event.witness) = (Kind::OutOfMemory, Witness::Fault);
                (event.vendor, event.signal) = (Some(HOST), Some(Signal::KILL));
                event.ending = Some(Ending::Stopped(Stop::MemoryLimit));
            } else if self.stopping && event.signal == Some(Signal::KILL) {
                event.witness = Witness::Killed;
            }
            facts.add(event);
        }
        Some(())
    }
}

fn cancellation(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(
        r"\*\*\* (STEP|JOB) \S+ (?:ON \S+ )?CANCELLED AT (\S*)(?: DUE [Tt][Oo] ([^*,]+))?"
    )
    .captures(line.text)?;
    let reason = found.get(3).map_or(String::new(), |why| why.as_str().trim().to_lowercase());
    let cancelled = match &*reason {
        "" => "cancelled in Slurm".to_owned(),
        why => format!("cancelled in Slurm: {why}"),
    };
    // srun cancels its own step when a task fails or calls MPI_Abort, and says so from 25.05 on.
    let is_own = reason.is_empty() || reason == "task failure" || reason.starts_with("signal");
    let event = match &*reason {
        "time limit" => stopped(line, Stop::TimeLimit, "Slurm's time limit"),
        "node failure" => stopped(line, Stop::NodeFailure, "Slurm reported a node failure"),
        "preemption" | "job requeue" => stopped(line, Stop::Preempted, &cancelled),
        _ if is_own && &found[1] == "STEP" => stopped(line, Stop::TornDown, &cancelled),
        _ => stopped(line, Stop::Cancelled, &cancelled),
    };
    Some(Event { time: time::iso(&found[2]), ..event })
}
