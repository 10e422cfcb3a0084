//! srun and slurmstepd.

use wavetrap_model::{Event, Facts, HOST, Kind, RankSet, Signal, Witness, note};

use super::{Status, exit, job_event, task_on};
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
            "oom-kill event",
            "oom_kill event",
            "Exceeded job memory limit",
            "error: execve(): ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if pattern!("(?:srun|_step_signal): Terminating|srun: Job step aborted").is_match(line.text)
        {
            self.stopping = true;
        } else if let Some(event) = cancellation(line) {
            self.stopping = true;
            facts.add(event);
        } else if let Some(event) =
            out_of_memory(line).or_else(|| node_failure(line)).or_else(|| not_started(line))
        {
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
        r"\*\*\* (?:STEP|JOB) \S+ (?:ON \S+ )?CANCELLED AT (?:[0-9]+-([0-9]+)-([0-9]+)T([0-9:]+))?\S*(?: DUE [Tt][Oo] ([^*,]+))?"
    )
    .captures(line.text)?;
    let reason = found.get(4).map_or(String::new(), |why| why.as_str().trim().to_lowercase());
    let mut event = match &*reason {
        "time limit" => job_event(line, Kind::TimeLimit, Witness::Fault, "Slurm's time limit"),
        "node failure" => Event {
            hardware: true,
            ..job_event(line, Kind::NodeFailure, Witness::Fault, "Slurm reported a node failure")
        },
        // srun cancels its own step when a task fails or calls MPI_Abort.
        "" => Event {
            is_echo: line.text.contains("*** STEP "),
            ..job_event(line, Kind::Killed, Witness::Killed, "cancelled in Slurm")
        },
        why => {
            job_event(line, Kind::Killed, Witness::Killed, &format!("cancelled in Slurm: {why}"))
        }
    };
    event.time = time::captured(&found, 1);
    Some(event)
}

fn out_of_memory(line: &Line<'_>) -> Option<Event> {
    let said = pattern!(r"Detected [0-9]+ oom[-_]kill event|error: Exceeded job memory limit");
    said.is_match(line.text).then(|| Event {
        vendor: Some(HOST),
        signal: Some(Signal::KILL),
        detail: Some("oom-kill".into()),
        ..job_event(line, Kind::OutOfMemory, Witness::Fault, "the job's memory limit in Slurm")
    })
}

fn node_failure(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(r"srun: error: Node failure on (\S+)").captures(line.text)?;
    let event = job_event(line, Kind::NodeFailure, Witness::Fault, "Slurm reported a node failure");
    Some(Event { hardware: true, process: task_on(None, Some(&found[1])), ..event })
}

fn not_started(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(
        r"srun: error: (Unable to (?:create step|allocate resources).*)|error: (execve\(\): .*)"
    )
    .captures(line.text)?;
    let why = found.get(1).or(found.get(2))?.as_str();
    let event = job_event(line, Kind::ExitStatus, Witness::Fault, why);
    Some(Event {
        headline: Some(note!("slurm.not-started", "Slurm could not start the program")),
        ..event
    })
}
