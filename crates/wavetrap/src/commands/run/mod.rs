//! `wavetrap run`

mod arguments;
mod containers;
mod dumps;
mod ending;
pub mod helper;
mod hook;
mod nesting;
mod open_mpi;
mod place;
mod plan;
mod progress;
mod reach;
mod recorder;
mod saved_output;
mod snapshot;
mod stillness;
mod termination;
mod tools;
mod verdict;
mod watch;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};

use wavetrap_collect::supervise::{self, Keeping, Supervised};
use wavetrap_command::Failure;

use crate::run_folder::{self, Folder, Manifest, Presence, Site};
pub use arguments::Arguments;
use place::Place;
use watch::Watch;

/// Set for the job, and read by the crash handler.
const FOLDER_VARIABLE: &str = "WAVETRAP_RUN_FOLDER";
const WATCHER_VARIABLE: &str = "WAVETRAP_RUN_WATCHER";
/// `SAID` starts each of our own lines, and `AGAIN` follows it in the last line of a verdict.
const SAID: &str = "wavetrap: ";
const AGAIN: &str = "to see this again: ";
/// The exit status for a job that was ended as hung: the same as `timeout`'s.
const ENDED_AS_HUNG: u8 = 124;
const MIB: usize = 1 << 20;

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let place = Place::of_this_process();
    if arguments.dry_run {
        return dry_run(arguments, &place);
    }
    nesting::leave_earlier_run();
    if std::env::var_os(FOLDER_VARIABLE).is_some() {
        place.warn("this is inside another `wavetrap run`, whose options apply");
        return Ok(unwatched(arguments));
    }
    supervise::block_signals();
    let manifest = Manifest {
        version: run_folder::VERSION,
        job: place.job.clone(),
        command: arguments.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        started: run_folder::now(),
        tasks: place.tasks,
        host_cores: arguments.host_cores(),
    };
    let presence = site(arguments, &place).and_then(|it| Presence::join(it, &manifest, place.task));
    let presence = match presence {
        Ok(presence) => presence,
        Err(problem) => {
            place.warn(&format!("{problem}; the job runs unwatched, so choose --out elsewhere"));
            return Ok(unwatched(arguments));
        }
    };
    let (plan, problems) = arguments.plan(&presence.site, &presence.folder, place.task);
    problems.iter().for_each(|problem| place.warn(problem));
    let mut command = Command::new(&plan.command[0]);
    plan.set_environment(command.args(&plan.command[1..]));
    command.env(WATCHER_VARIABLE, watcher(std::process::id())).envs(nesting::marks(&plan));
    command.envs(place.task.map(|task| ("WAVETRAP_RUN_TASK", task.to_string())));
    // A whole job's `run` keeps much output. A task's keeps little, as a node may have hundreds.
    let keeping = match place.task {
        None => Keeping { head: 4 * MIB, tail: 28 * MIB, is_sole_writer: true },
        Some(_) => Keeping { head: MIB / 4, tail: MIB, is_sole_writer: false },
    };
    let mut job = match Supervised::start(command, keeping, &bereaved(arguments, &place, &presence))
    {
        Ok(job) => job,
        Err(error) => {
            presence.leave().then(|| presence.remove());
            return Ok(not_started(&plan.command[0], &error));
        }
    };
    // A bug of ours must not cost the job its life.
    let watched =
        catch_unwind(AssertUnwindSafe(|| Watch::new(arguments, &place, &presence, &mut job).run()));
    let status = watched.unwrap_or_else(|_| {
        say("the job runs on unwatched; please report the message above");
        let status = job.wait();
        job.output.finish();
        Some(status)
    });
    drop(job);
    Ok(status.map_or(ExitCode::from(ENDED_AS_HUNG), supervise::exit_like))
}

/// Names the `run` with this pid to the processes of its job.
fn watcher(pid: u32) -> String {
    let host = nix::sys::utsname::uname().map(|it| it.nodename().to_string_lossy().into_owned());
    format!("{pid} {}", host.unwrap_or_default())
}

fn site(arguments: &Arguments, place: &Place) -> Result<Site, String> {
    Site::new(arguments.out.as_deref(), &place.folder, arguments.needs_dump_folder())
        .map_err(|error| format!("the working directory cannot be read: {error}"))
}

/// What is to be run if we are killed.
fn bereaved(arguments: &Arguments, place: &Place, presence: &Presence) -> Vec<OsString> {
    let program = std::env::current_exe().unwrap_or_default();
    let mut words = vec![program.into(), "run-helper".into(), "bereaved".into()];
    words.extend(
        arguments.out.iter().map(|out| [OsStr::new("--out="), out.as_ref()].join(OsStr::new(""))),
    );
    words.extend([&presence.folder.0, std::path::Path::new(&place.folder)].map(Into::into));
    words.push(presence.name.clone().into());
    words
}

fn dry_run(arguments: &Arguments, place: &Place) -> Result<ExitCode, Failure> {
    let site = site(arguments, place).map_err(Failure)?;
    let (plan, problems) = arguments.plan(&site, &Folder(site.hidden.clone()), place.task);
    problems.iter().for_each(|problem| say(problem));
    wavetrap_command::output::print(&plan.describe())?;
    Ok(ExitCode::SUCCESS)
}

/// Becomes the job, and returns only if it cannot.
fn unwatched(arguments: &Arguments) -> ExitCode {
    let mut command = Command::new(&arguments.command[0]);
    let error = supervise::as_we_were_started(command.args(&arguments.command[1..])).exec();
    not_started(&arguments.command[0], &error)
}

/// With a shell's statuses.
fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    let (remedy, status) = match error.kind() {
        io::ErrorKind::NotFound => ("check its name and PATH", 127),
        _ => ("check that it is a program, and may be run", 126),
    };
    say(&format!("{}: cannot be started: {error}; {remedy}", program.display()));
    ExitCode::from(status)
}

fn line(sentence: &str) -> String {
    format!("{SAID}{}\n", wavetrap_report::printable(sentence))
}

/// Unlike `eprintln!`, it survives a closed stderr.
fn say(sentence: &str) {
    io::stderr().write_all(line(sentence).as_bytes()).ok();
}
