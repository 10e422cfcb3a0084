//! The calls in which a thread waits for other ranks, or for its own device.

use wavetrap_model::{Awaited, Frame, Wait, base_name};

use crate::runtime::is_runtime_frame;

/// How the names of the MPI calls that wait for no other rank start, in lower case.
const LOCAL_MPI: &[&str] = &[
    "abort",
    "alloc_mem",
    "comm_rank",
    "comm_size",
    "free_mem",
    "get_",
    "group_",
    "info_",
    "iall",
    "ibarrier",
    "ibcast",
    "igather",
    "irecv",
    "ireduce",
    "iscatter",
    "isend",
    "issend",
    "pack",
    "reduce_local",
    "type_",
    "unpack",
    "wtick",
    "wtime",
];

/// The functions of `torch.distributed` that return at once.
const LOCAL_TORCH: &[&str] = &["get_", "is_", "_get_", "_rank_not_in_group", "<module>"];

const WAITING_FILES: &[&str] = &[
    "torch/distributed/distributed_c10d.py",
    "torch/distributed/_functional_collectives.py",
    "torch/distributed/rendezvous.py",
    "paddle/distributed/communication/",
    "jax/experimental/multihost_utils.py",
];

/// The start of a function's name, and what to call the wait.
const COLLECTIVES: &[(&str, &str)] = &[
    ("c10d::Work::wait", "a collective"),
    ("c10d::Work::synchronize", "a collective"),
    ("c10d::ProcessGroup", "a collective"),
    ("c10d::Reducer::finalize_backward", "DDP's gradient all_reduce"),
    ("c10d::TCPStore::", "the rendezvous store"),
    ("gloo::", "a gloo collective"),
    ("ncclDevKernel", "an NCCL kernel"),
    ("ncclKernel", "an NCCL kernel"),
    ("ncclDevFunc", "an NCCL kernel"),
    ("ncclCommInit", "ncclCommInit"),
    ("ncclGroupEnd", "ncclGroupEnd"),
    ("HcclCommInit", "HcclCommInit"),
    ("shmem_barrier", "shmem_barrier"),
    ("nvshmem_barrier", "nvshmem_barrier"),
];

/// The outermost such call: that is the one which the user made.
pub fn find(frames: &[Frame]) -> Option<Wait> {
    let mut calls = frames.iter().enumerate().rev();
    if let Some((depth, call)) = calls.find_map(|(depth, frame)| Some((depth, call(frame)?))) {
        return call.map(|call| Wait { awaited: Awaited::Ranks, call, depth });
    }
    let is_loader = |frame: &Frame| {
        frame.file.as_deref().is_some_and(|file| file.ends_with("torch/utils/data/dataloader.py"))
    };
    // Without workers, the loader runs the user's own code, and that says more.
    let depth = frames.iter().take_while(|frame| is_runtime_frame(frame)).position(is_loader)?;
    Some(Wait { awaited: Awaited::Input, call: "the data loader".to_owned(), depth })
}

/// `Some(None)` for a call into a communication library that does not wait.
fn call(frame: &Frame) -> Option<Option<String>> {
    let name = frame.function.as_deref()?;
    if let Some((_, call)) = COLLECTIVES.iter().find(|(start, _)| name.starts_with(start)) {
        return Some(Some((*call).to_owned()));
    }
    let file = frame.file.as_deref().unwrap_or_default();
    if WAITING_FILES.iter().any(|part| file.contains(part)) {
        let is_local = LOCAL_TORCH.iter().any(|start| name.starts_with(start));
        return Some((!is_local).then(|| name.to_owned()));
    }
    if frame.inferred && frame.module.as_deref() == Some("mpi4py") {
        return Some(Some(name.to_owned()));
    }
    let plain = name.trim_start_matches(['P', 'p']).trim_end_matches('_');
    if let Some(rest) = plain.strip_prefix("MPI_").or(plain.strip_prefix("mpi_")) {
        let rest = rest.split("_f08").next()?.trim_end_matches("_c").to_lowercase();
        let is_own_file = rest.starts_with("file_")
            && !["_all", "open", "close", "sync", "view"].iter().any(|end| rest.ends_with(end));
        let is_local = is_own_file || LOCAL_MPI.iter().any(|start| rest.starts_with(start));
        let mut letters = rest.chars();
        let capital = letters.next()?.to_ascii_uppercase();
        return is_runtime_frame(frame)
            .then(|| (!is_local).then(|| format!("MPI_{capital}{}", letters.as_str())));
    }
    // A tail call leaves no frame of the function that the user called.
    if name == "ompi_mpi_finalize" {
        return Some(Some("MPI_Finalize".to_owned()));
    }
    let module = frame.module.as_deref().map_or("", base_name);
    let is_inside = [
        "ompi_coll_",
        "ompi_request_",
        "ompi_sync_wait",
        "mca_coll_",
        "mca_pml_",
        "MPIR_Wait",
        "MPIDI_",
    ];
    (is_inside.iter().any(|start| name.starts_with(start)) || module.starts_with("mca_coll_"))
        .then(|| Some("MPI".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_in(names: &[&str]) -> Option<String> {
        find(&names.iter().map(|name| Frame::named(name)).collect::<Vec<_>>()).map(|wait| wait.call)
    }

    #[test]
    fn the_call_is_the_one_that_the_user_made() {
        let inside = [
            "opal_progress",
            "ompi_request_default_wait",
            "PMPI_Allreduce",
            "pmpi_allreduce__",
            "main",
        ];
        assert_eq!(wait_in(&inside).as_deref(), Some("MPI_Allreduce"));
        assert_eq!(wait_in(&["ompi_mpi_finalize", "main"]).as_deref(), Some("MPI_Finalize"));
        assert_eq!(
            wait_in(&["ompi_coll_base_barrier_intra_bruck", "main"]).as_deref(),
            Some("MPI")
        );
    }

    #[test]
    fn a_rank_that_writes_its_own_file_or_reads_the_clock_waits_for_nobody() {
        assert_eq!(wait_in(&["pwrite", "PMPI_File_write_at", "main"]), None);
        assert_eq!(wait_in(&["PMPI_Wtime", "main"]), None);
        assert_eq!(wait_in(&["mpi_setup_", "main"]), None);
    }
}
