//! What `run` has done on a job's own nodes.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use wavetrap_collect::{Job, Options, Selection, SentFrame};
use wavetrap_host::Held;
use wavetrap_vendor::Capture;

use super::{dumps, say};
use crate::run_folder::{CRASHES, Crash, EXITS, Exit, Folder, MOST_EXITS, now};
use crate::vendors::VENDORS;

/// Exit statuses that the crash handler acts on.
const FORBID_CORE: u8 = 10;
const MOVE_CORE: u8 = 11;
const DUMP_IS_COMING: &str = "wavetrap: a dump is coming";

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
    /// Ask this node's processes for dumps of their devices
    DumpDevices { selection: Selection },
}

pub fn run(task: Task) -> ExitCode {
    match task {
        Task::Crash { folder, host, pid, thread, info, context, thread_pointer } => {
            let folder = Folder(folder);
            // A process may outlive its job.
            let Ok(manifest) = folder.manifest() else { return ExitCode::SUCCESS };
            // What happens to a job as we end it would only bury the hang.
            if folder.scratch(super::watch::KILL_ORDER).exists() {
                return ExitCode::from(manifest.host_cores.map_or(0, |_| FORBID_CORE));
            }
            let held = Held { pid, thread, info, context, thread_pointer };
            if let Err(why) = save_crash(&folder, &host, held) {
                say(&format!("the crash of pid {pid} on {host} was not saved: {why}"));
            }
            folder.save_kernel_log(&host, manifest.started).ok();
            ExitCode::from(
                manifest.host_cores.map_or(0, |most| place_core(&folder, &host, pid, most)),
            )
        }
        Task::Exit { folder, host, pid, thread, status, is_mpi_abort } => {
            let (time, is_mpi_abort) = (now(), is_mpi_abort != 0);
            let exit = Exit { host, pid, time, status, is_mpi_abort, frames: Vec::new() };
            save_exit(&Folder(folder), exit, thread);
            ExitCode::SUCCESS
        }
        Task::DumpDevices { selection } => {
            if trigger_here(&selection) {
                println!("{DUMP_IS_COMING}");
            }
            ExitCode::SUCCESS
        }
    }
}

fn save_crash(folder: &Folder, host: &str, held: Held) -> Result<(), String> {
    let binaries = Options::default().binaries();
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
    let is_ours = |module: &str| module.contains("libwavetrap_crash_handler");
    let ours = frames.iter().rposition(|frame| frame.module.as_deref().is_some_and(is_ours));
    exit.frames = frames.drain(ours.map_or(0, |at| at + 1)..).map(SentFrame).collect();
    let name = format!("{}.{}.json", exit.host, exit.pid);
    folder.write_json(&folder.path(EXITS).join(name), &exit).ok()
}

/// The user had cores off, so one is written only to complete a device's dump.
fn place_core(folder: &Folder, host: &str, pid: u32, most: u32) -> u8 {
    let all = folder.path(Capture::DUMPS);
    let Some(half) = VENDORS.iter().find_map(|vendor| vendor.device_half(pid, &all)) else {
        return FORBID_CORE;
    };
    let own = all.join(format!("{}{host}.{pid}", dumps::OF_PROCESS));
    if !(0..most).any(|slot| folder.claim(&format!("core{slot}"))) || fs::create_dir(&own).is_err()
    {
        return FORBID_CORE;
    }
    if fs::rename(&half, own.join(half.file_name().unwrap_or_default())).is_err() {
        let path = half.canonicalize().unwrap_or(half);
        say(&format!("give {} to `wavetrap explain` too", path.display()));
    }
    MOVE_CORE
}

fn trigger_here(selection: &Selection) -> bool {
    let found = wavetrap_collect::members(selection, &Options::default().binaries());
    let pids = found.members.iter().filter_map(|member| member.id.pid);
    pids.filter(|pid| VENDORS.iter().any(|vendor| vendor.trigger_dump(*pid))).count() > 0
}

/// Returns whether any process of the job took the request.
pub fn trigger_dumps(job: &Job) -> bool {
    if job.routes.is_empty() {
        return trigger_here(&job.selection);
    }
    let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    let words = [program, "run-helper".into(), "dump-devices".into(), job.selection.to_string()];
    let commands = job.routes.iter().map(|route| route.command(&words)).collect();
    let mut is_coming = false;
    wavetrap_collect::fan_out(commands, Options::default().timeout, &mut |line| {
        is_coming |= line.contains(DUMP_IS_COMING);
        true
    });
    is_coming
}
