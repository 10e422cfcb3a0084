//! Finds the host core that completes a GPU core. Several ranks' halves may share a folder.

use std::path::{Path, PathBuf};

use wavetrap_binary::{Elf, ReadAt};
use wavetrap_logs::{number, pattern};
use wavetrap_model::Missing;

use super::memory::Memory;
use super::note::{self, Snapshot};
use super::own_notes;
use crate::MACHINE;

const NT_PRPSINFO: u32 = 3;
const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;

pub type Core = (PathBuf, Elf);

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".zst").trim_end_matches(".gz").trim_end_matches(".xz").to_owned()
}

/// From the host's note, or from a default name: `gpucore.PID`, `core.PID.gpu`. `run`
/// asks for `gpucore.HOST.PID`.
pub fn pid((path, core): &Core) -> Option<u32> {
    let info = core.notes().find(|note| note.name == b"CORE" && note.kind == NT_PRPSINFO);
    let named = || {
        number(
            &pattern!(r"^(?:core|gpucore(?:\..+)?)\.(\d+)(?:\.gpu)?$")
                .captures(&file_name(path))?,
            1,
        )
    };
    info.and_then(|info| info.data.u32_at(24))
        .or_else(|| own_notes::process(core).pid)
        .or_else(named)
}

/// Whether two files are named as the halves of one crash.
fn are_named_alike(gpu: &Path, host: &Path) -> bool {
    let (gpu, host) = (file_name(gpu), file_name(host));
    let stem = gpu.strip_suffix(".gpu").or(gpu.strip_suffix(".gpucore"));
    stem.is_some_and(|stem| stem == host.strip_suffix(".hostcore").unwrap_or(&host))
}

/// Whether a core has the runtime's `r_debug` where the GPU's half says that it is.
fn holds_runtime(core: &Elf, snapshot: &Snapshot) -> bool {
    let memory = Memory::new([core]);
    let version = memory.u32(snapshot.debug_info);
    let state = memory.u32(snapshot.debug_info.wrapping_add(24));
    matches!((version, state), (Some(1..=255), Some(0..=2)))
}

fn is_cut_before_runtime(core: &Elf, snapshot: &Snapshot) -> bool {
    Memory::new([core]).array::<28>(snapshot.debug_info) == Err(Missing::Truncated)
}

/// `Err` says why none of several was chosen. Processes forked from one parent have the same
/// addresses, so content alone settles it only where one core is left.
pub fn host_half<'a>(
    gpu: &Core,
    snapshot: &Snapshot,
    cores: &'a [Core],
) -> Result<Option<&'a Core>, String> {
    if gpu.1.header.machine != MACHINE {
        return Ok(None);
    }
    let (own_pid, is_whole) = (pid(gpu), holds_runtime(&gpu.1, snapshot));
    let gpu_halves = || cores.iter().filter(|(_, core)| core.header.machine == MACHINE);
    let score = |host: &Core| {
        let host_pid = pid(host);
        let pids = own_pid.zip(host_pid);
        let has_pid_in_name = host_pid.is_some_and(|pid| {
            file_name(&gpu.0).split(|c: char| !c.is_ascii_digit()).any(|it| it.parse() == Ok(pid))
        });
        let is_named = are_named_alike(&gpu.0, &host.0) || has_pid_in_name;
        let is_taken = || gpu_halves().any(|other| are_named_alike(&other.0, &host.0));
        let is_possible = pids.is_none_or(|(ours, theirs)| ours == theirs)
            && (is_named || !(is_whole || is_taken()))
            && note::find(&host.1).is_none()
            && (holds_runtime(&host.1, snapshot) || is_cut_before_runtime(&host.1, snapshot));
        let closeness =
            (are_named_alike(&gpu.0, &host.0), is_named, gpu.0.parent() == host.0.parent());
        is_possible.then_some(closeness)
    };
    let hosts = cores.iter().filter(|it| matches!(it.1.header.machine, EM_X86_64 | EM_AARCH64));
    let mut scored: Vec<_> = hosts.filter_map(|host| Some((score(host)?, host))).collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    match scored[..] {
        [(best, first), (next, second), ..] if best == next => Err(format!(
            "{} and {} could each be its host core; give it with the right one alone",
            first.0.display(),
            second.0.display()
        )),
        _ => Ok(scored.first().map(|(_, host)| *host)),
    }
}
