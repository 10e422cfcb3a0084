//! What launchers and batch systems say about a job's processes.

mod flux;
mod frameworks;
mod lsf;
mod mpi;
mod pbs;
mod slurm;
mod torchrun;

use wavetrap_model::{Event, Facts, Kind, ProcessId, Signal, Witness};

use crate::{Grammar, Line, Rules};

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![
        Box::new(slurm::Slurm::default()),
        Box::new(torchrun::Torchrun::default()),
        Box::new(mpi::Launchers::default()),
        Box::new(Rules(flux::RULES)),
        Box::new(Rules(pbs::RULES)),
        Box::new(Rules(lsf::RULES)),
        Box::new(Rules(frameworks::RULES)),
        // The scan itself acts on this line, and must not skip it.
        Box::new(Rules(&[(TEST_COMMAND, |_, _| None)])),
    ]
}

/// CTest's first line for each test.
pub const TEST_COMMAND: &str = "Test command: ";

/// A shell says no more than `Killed`. That is too common a word to search for, but it ends the log.
pub fn last_line(line: &Line<'_>, facts: &mut Facts) {
    if line.text == "Killed" || line.text.ends_with("]Killed") {
        facts.add(exit(line, line.speaker.clone(), Status::Signal(Signal::KILL)));
    }
}

/// How a process ended.
#[derive(Clone, Copy)]
enum Status {
    Signal(Signal),
    Code(u32),
    Unknown,
}

impl Status {
    /// As Python gives it: a signal is negative.
    fn of_return_code(code: Option<i32>) -> Self {
        match code {
            Some(code) if code < 0 => Self::Signal(Signal(code.unsigned_abs())),
            Some(code) => Self::Code(code.unsigned_abs()),
            None => Self::Unknown,
        }
    }
}

/// A launcher's line is about `process`, not about whoever printed it.
fn exit(line: &Line<'_>, process: ProcessId, status: Status) -> Event {
    if let Status::Code(code @ (130 | 132 | 134..=137 | 139 | 143)) = status {
        let signal = Signal(code - 128);
        let mut event = exit(line, process, Status::Signal(signal));
        event.details.set("exit_code", code);
        event.note(format!("Its status was {code}, which is how a shell reports {signal}."));
        event.infer("kind");
        return event;
    }
    let mut event = Event { process, ..line.event(Kind::ExitStatus, Witness::Exit, None) };
    match status {
        Status::Signal(signal) => {
            event.kind = signal.kind();
            event.signal = Some(signal);
            // These ask a process to end. SIGKILL is left open: the kernel sends it too.
            if matches!(signal.0, 1 | 2 | 15) {
                event.witness = Witness::Killed;
            }
        }
        Status::Code(code) => event.details.set("exit_code", code),
        Status::Unknown => {}
    }
    event.detail = match status {
        Status::Signal(signal) => Some(signal.to_string()),
        Status::Code(code) => Some(format!("exit status {code}")),
        Status::Unknown => None,
    };
    event
}

/// Something that happened to the whole job.
fn job_event(line: &Line<'_>, kind: Kind, witness: Witness, message: &str) -> Event {
    let event = line.event(kind, witness, None);
    Event { process: ProcessId::default(), message: Some(message.to_owned()), ..event }
}

fn task_on(task: Option<u32>, host: Option<&str>) -> ProcessId {
    let task = task.filter(|task| *task <= wavetrap_model::RankSet::MAX_RANK);
    ProcessId { task, host: host.map(str::to_owned), ..ProcessId::default() }
}
