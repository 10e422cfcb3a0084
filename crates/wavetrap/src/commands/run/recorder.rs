//! Asking PyTorch's ranks for their flight recorders, through the preloaded library. gloo never
//! writes its own, and NCCL only at a timeout.

use std::time::Duration;

use super::watch::wait_until;
use crate::run_folder::Folder;

/// The value of the queued `SIGSYS` that the library takes for this request.
const REQUEST: usize = 0x7761_7665;
const PATIENCE: Duration = Duration::from_secs(5);

/// `ranks` are each with their pid. Returns when all have written, or after a while.
pub fn ask(ranks: impl Iterator<Item = (u32, u32)>) {
    let asked = |(rank, pid): (u32, u32)| {
        let proc = |name: &str| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let maps = proc("maps");
        let has = |name: &str| memchr::memmem::find(&maps, name.as_bytes()).is_some();
        (has("/libtorch_cpu.so") && has(wavetrap_debuginfo::mpi::LIBRARY)).then_some(())?;
        let variables = String::from_utf8_lossy(&proc("environ")).into_owned();
        let mut values = variables.split('\0').filter_map(|it| it.split_once('='));
        let folder = Folder(values.find(|it| it.0 == super::FOLDER_VARIABLE)?.1.into());
        let file = folder.path(format!("collectives_{rank}"));
        (!file.exists() && wavetrap_collect::supervise::queue_request(pid, REQUEST)).then_some(file)
    };
    let files: Vec<_> = ranks.filter_map(asked).collect();
    wait_until(PATIENCE, || files.iter().all(|file| file.exists()));
}
