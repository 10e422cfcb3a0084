//! Collective libraries: who waited, who lost a peer, and who is in the job.

mod roster;
mod watchdog;

use wavetrap_model::{Event, Kind, Note};

use crate::Grammar;

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![Box::new(watchdog::Watchdog::default()), Box::new(roster::Roster)]
}

/// What would show, next time, which rank was late or left.
pub fn advice(event: &Event) -> Vec<Note> {
    let library = event.detail.as_deref().unwrap_or_default();
    let step = match (event.kind, library) {
        (Kind::CollectiveTimeout | Kind::CollectiveMismatch, "gloo") => {
            "set TORCH_DISTRIBUTED_DEBUG=DETAIL, which names the ranks that miss or mismatch a collective"
        }
        (Kind::CollectiveTimeout | Kind::CollectiveMismatch, "HCCL") => {
            "set HCCL_DESYNC_DEBUG=1 to have the late ranks named, and add every node's ~/ascend/log"
        }
        (Kind::CollectiveTimeout | Kind::CollectiveMismatch, "NCCL") => {
            "use `wavetrap run`, which turns on PyTorch's flight recorder to record each rank's collectives"
        }
        (Kind::CommunicationError, "NCCL") => {
            "set NCCL_DEBUG=WARN, and add the logs of the other ranks and each node's `dmesg -T`"
        }
        (Kind::CommunicationError | Kind::CollectiveTimeout, _) => {
            "add the logs of the other ranks and each node's `dmesg -T`"
        }
        _ => return Vec::new(),
    };
    vec![step.into()]
}
