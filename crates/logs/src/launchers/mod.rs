//! What launchers and batch systems say about a job's processes.

pub mod kubernetes;
mod mpi;
mod placement;
mod slurm;
pub mod torchrun;

use wavetrap_catalogue::Status;
use wavetrap_model::{Ending, Event, Kind, ProcessId, Stop, Witness};

use crate::{Grammar, Line};

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![
        Box::new(placement::Placement),
        Box::new(slurm::Slurm::default()),
        Box::new(torchrun::Torchrun::default()),
        Box::new(kubernetes::Kubernetes::default()),
        Box::new(mpi::Launchers::default()),
    ]
}

/// A launcher's line is about `process`, not about whoever printed it.
fn exit(line: &Line<'_>, process: ProcessId, status: Status) -> Event {
    let mut event = Event { process, ..line.event(Kind::ExitStatus, Witness::Exit, None) };
    status.tell(&mut event);
    event
}

/// Something that ended the whole job.
pub fn stopped(line: &Line<'_>, stop: Stop, message: &str) -> Event {
    let (kind, witness) = match stop {
        Stop::TimeLimit => (Kind::TimeLimit, Witness::Fault),
        Stop::NodeFailure => (Kind::NodeFailure, Witness::Fault),
        _ => (Kind::Killed, Witness::Killed),
    };
    Event {
        process: ProcessId::default(),
        message: Some(message.to_owned()),
        ending: Some(Ending::Stopped(stop)),
        hardware: stop == Stop::NodeFailure,
        is_echo: stop == Stop::TornDown,
        ..line.event(kind, witness, None)
    }
}

fn task_on(task: Option<u32>, host: Option<&str>) -> ProcessId {
    let task = task.filter(|task| *task <= wavetrap_model::RankSet::MAX_RANK);
    ProcessId { task, host: host.map(str::to_owned), ..ProcessId::default() }
}
