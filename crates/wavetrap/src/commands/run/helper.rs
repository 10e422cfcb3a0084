//! The work that `run` hands to other processes: on the job's nodes, or for its own safety.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use wavetrap_collect::{Job, Options, Purpose, Recording, Selection, SentFrame};
use wavetrap_host::Held;

use super::reach::{DUMP_IS_COMING, Reach, trigger_here};
use super::verdict::Verdict;
use super::{dumps, say};
use crate::run_folder::{
    CRASHES, Crash, EXITS, Exit, Folder, MOST_EXITS, Presence, RECORDING_ENDING, Site, now,
};
use crate::vendors::VENDORS;

/// The exit status at which the crash handler turns cores on.
const WRITE_CORE: u8 = 11;

#[derive(clap::Subcommand)]
pub enum Task {
    /// Read a process that the crash handler holds
    Crash {
        folder: PathBuf,
        host: String,
        pid: u32,
        thread: u32,
        info: u64,
        context: u64,
        thread_pointer: u64,
    },
    /// Read an MPI process that is giving up
    Exit { folder: PathBuf, host: String, pid: u32, thread: u32, status: u8, is_mpi_abort: u8 },
    /// Print the stacks and the work of a `run`'s processes
    Look {
        #[command(flatten)]
        reach: Reach,
        /// How many, for a snapshot
        #[arg(long)]
        samples: Option<u32>,
    },
    /// Ask a `run`'s processes for dumps of their devices
    Dump {
        #[command(flatten)]
        reach: Reach,
        /// And for PyTorch's flight recorder
        #[arg(long)]
        recorder: bool,
    },
    /// Ask those of this node
    DumpHere {
        selection: Selection,
        #[arg(long)]
        recorder: bool,
    },
    /// Read a rank that the scheduler has told to end
    Terminate { folder: PathBuf, host: String, pid: u32, thread: u32 },
    /// Print a folder's verdict
    Verdict {
        #[arg(long)]
        rules: Vec<PathBuf>,
        folder: PathBuf,
    },
    /// End the job of a `run` that was killed, and see to its folder
    Bereaved {
        #[arg(long)]
        out: Option<PathBuf>,
        folder: PathBuf,
        folder_name: String,
        name: String,
        pid: u32,
        started: u64,
    },
}

pub fn run(task: Task) -> ExitCode {
    match task {
        Task::Crash { folder, host, pid, thread, info, context, thread_pointer } => {
            let folder = Folder(folder);
            // A process may outlive its job.
            let Ok(manifest) = folder.manifest() else { return ExitCode::SUCCESS };
            // What happens to a job as we end it would only bury the hang.
            if folder.scratch(super::watch::KILL_ORDER).exists() {
                return ExitCode::SUCCESS;
            }
            let held = Held { pid, thread, info, context, thread_pointer };
            if let Err(why) = save_crash(&folder, &host, held) {
                say(&format!("the crash of pid {pid} on {host} was not saved: {why}"));
            }
            folder.save_kernel_log(&host, manifest.started).ok();
            let is_placed =
                manifest.host_cores.and_then(|most| place_core(&folder, &host, pid, most));
            is_placed.map_or(ExitCode::SUCCESS, |()| WRITE_CORE.into())
        }
        Task::Exit { folder, host, pid, thread, status, is_mpi_abort } => {
            let (time, is_mpi_abort) = (now(), is_mpi_abort != 0);
            let exit = Exit { host, pid, time, status, is_mpi_abort, frames: Vec::new() };
            save_exit(&Folder(folder), exit, thread);
            ExitCode::SUCCESS
        }
        Task::Look { reach, samples: None } => answer(reach.record(1, Purpose::Watch)),
        Task::Look { reach, samples: Some(samples) } => {
            answer(reach.record(samples, Purpose::Snapshot))
        }
        Task::Terminate { folder, host, pid, .. } => {
            save_last_stacks(&Folder(folder), &host, pid);
            ExitCode::SUCCESS
        }
        Task::Dump { reach, recorder } => {
            answer(if reach.trigger_dumps(recorder) { DUMP_IS_COMING } else { "" })
        }
        Task::DumpHere { selection, recorder } => {
            answer(if trigger_here(&selection, recorder) { DUMP_IS_COMING } else { "" })
        }
        Task::Verdict { rules, folder } => {
            let loaded = crate::catalogue::add_rules(&rules).map_err(|failure| failure.0);
            answer(
                serde_json::to_string(&loaded.and_then(|()| Verdict::of(&folder)))
                    .unwrap_or_default(),
            )
        }
        Task::Bereaved { out, folder, folder_name, name, pid, started } => {
            wavetrap_collect::supervise::end_orphan(pid, started);
            let (folder, site) = (Folder(folder), Site::new(out.as_deref(), &folder_name, false));
            if let (Ok(manifest), Ok(site)) = (folder.manifest(), site) {
                leave_for(&Presence { folder, site, manifest, name });
            }
            ExitCode::SUCCESS
        }
    }
}

fn answer(text: impl std::fmt::Display) -> ExitCode {
    let written = std::io::stdout().write_all(format!("{text}\n").as_bytes());
    written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn leave_for(presence: &Presence) {
    let has_snapshot = presence.folder.snapshot(1).exists();
    if presence.has_failed() || has_snapshot || presence.folder.holds_failure() {
        presence.mark_failed();
        presence.publish().ok();
    }
    if presence.leave() {
        presence.remove();
    } else if presence.is_published() {
        presence.tidy();
    }
}

fn save_last_stacks(folder: &Folder, host: &str, pid: u32) -> Option<()> {
    let (_, snapshot) = folder.terminating()?;
    let options = Options {
        work: Some(Purpose::Snapshot),
        is_in_haste: true,
        node: Some(host.to_owned()),
        ..Options::default()
    };
    let mut recording = Recording::take(&Job::local(&[pid]), &options, Vec::new);
    recording.is_of_one = true;
    let path = snapshot.join(format!("{host}.{pid}.{RECORDING_ENDING}"));
    folder.write(&path, recording.to_string().as_bytes()).ok()
}

fn save_crash(folder: &Folder, host: &str, held: Held) -> Result<(), String> {
    let binaries = Options { is_in_haste: true, ..Options::default() }.binaries();
    let mut crash = Crash::new(wavetrap_host::read_crash(held, &binaries)?, host, held.thread);
    let path = folder.path(CRASHES).join(format!("{host}.{}.json", held.pid));
    // At once: another rank's death may have the launcher kill us.
    folder.write_json(&path, &crash)?;
    let (stacks, problems) = wavetrap_collect::stacks_of(held.pid, &binaries);
    crash.add_threads(stacks, problems);
    folder.write_json(&path, &crash)
}

fn save_exit(folder: &Folder, mut exit: Exit, thread: u32) -> Option<()> {
    folder.manifest().ok().filter(|_| !folder.scratch(super::watch::KILL_ORDER).exists())?;
    let pool = if exit.status == 0 { "quiet-exit" } else { "exit" };
    (0..MOST_EXITS).find(|slot| folder.claim(&format!("{pool}{slot}")))?;
    let (stacks, _) = wavetrap_collect::stacks_of(exit.pid, &Options::default().binaries());
    let frames = stacks.into_iter().find(|stack| stack.id == thread).map(|stack| stack.frames);
    let mut frames = frames.unwrap_or_default();
    let is_ours = |module: &str| module.contains(wavetrap_debuginfo::mpi::LIBRARY);
    let ours = frames.iter().rposition(|frame| frame.module.as_deref().is_some_and(is_ours));
    exit.frames = frames.drain(ours.map_or(0, |at| at + 1)..).map(SentFrame).collect();
    let name = format!("{}.{}.json", exit.host, exit.pid);
    folder.write_json(&folder.path(EXITS).join(name), &exit).ok()
}

/// Where the user has cores off, one is written only to complete a device's dump. The crash handler
/// finds its folder through a link.
fn place_core(folder: &Folder, host: &str, pid: u32, most: u32) -> Option<()> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let limit = limits.lines().find_map(|row| row.strip_prefix("Max core file size"))?;
    limit.split_whitespace().next().filter(|soft| *soft == "0")?;
    let half = VENDORS.iter().find_map(|it| it.device_half(pid, &|name| folder.dump_path(name)))?;
    let own = folder.dump_path(&format!("{}{host}.{pid}", dumps::OF_PROCESS));
    fs::create_dir(&own).ok()?;
    // An older runtime writes into the working directory, where no cap would count it.
    let name = half.file_name()?.to_string_lossy().into_owned();
    let start = folder.loose_dump_start().unwrap_or_default();
    let name = name
        .strip_prefix(&*start.file_name().unwrap_or_default().to_string_lossy())
        .unwrap_or(&name);
    if fs::rename(&half, own.join(name)).is_err() {
        let path = half.canonicalize().unwrap_or(half);
        say(&format!("give {} to `wavetrap explain` too", path.display()));
    }
    (0..most).find(|slot| folder.claim(&format!("core{slot}")))?;
    std::os::unix::fs::symlink(own, folder.scratch(&format!("core.{host}.{pid}"))).ok()
}
