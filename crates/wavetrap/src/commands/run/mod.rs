//! `wavetrap run`

mod arguments;
mod dumps;
mod ending;
pub mod helper;
mod place;
mod plan;
mod snapshot;
mod stillness;
mod tools;
mod verdict;
mod watch;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};

use wavetrap_collect::supervise::{self, Keeping, Supervised};
use wavetrap_command::Failure;

use crate::run_folder::{self, Manifest, Presence};
pub use arguments::Arguments;
use place::Place;
use plan::Plan;
use watch::Watch;

/// Set for the job, and read by the crash handler.
const FOLDER_VARIABLE: &str = "WAVETRAP_RUN_FOLDER";
const MIB: usize = 1 << 20;

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let place = Place::of_this_process();
    if arguments.dry_run {
        return dry_run(arguments, &place);
    }
    if std::env::var_os(FOLDER_VARIABLE).is_some() {
        place.warn("this is inside another `wavetrap run`, whose options apply");
        return Ok(unwatched(arguments));
    }
    supervise::survive_file_limit();
    let asked = arguments.capture(arguments.out.clone().unwrap_or_default(), place.task);
    let core_limit = supervise::allowed_core_limit(arguments.max_dump_size)
        .filter(|_| arguments::of_vendors(&asked).needs_cores.is_some());
    let manifest = Manifest {
        version: run_folder::VERSION,
        job: place.job.clone(),
        command: arguments.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        started: run_folder::now(),
        tasks: place.tasks,
        host_cores: core_limit.map(|_| arguments.max_dumps.unwrap_or(dumps::MOST_WHOLE)),
    };
    let presence = Presence::join(arguments.out.as_deref(), &place.folder, &manifest, place.task);
    let presence = match presence {
        Ok(presence) => presence,
        Err(problem) => {
            place.warn(&format!("{problem}; the job runs unwatched, so choose --out elsewhere"));
            return Ok(unwatched(arguments));
        }
    };
    let arming = arguments.arm(&arguments.capture(presence.folder.0.clone(), place.task));
    arming.problems.iter().for_each(|problem| place.warn(problem));
    let plan = Plan::new(&arming, &arguments.command);
    core_limit.into_iter().for_each(supervise::set_core_limit);
    let mut command = Command::new(&plan.command[0]);
    plan.set_environment(command.args(&plan.command[1..]));
    command.envs(
        place.task.map(|task| ("WAVETRAP_RUN_TASK", format!("{} {task}", std::process::id()))),
    );
    // One `run` may hear thousands of ranks, but a node may have hundreds of them.
    let keeping = match place.task {
        None => Keeping { head: 4 * MIB, tail: 28 * MIB, is_sole_writer: true },
        Some(_) => Keeping { head: MIB / 4, tail: MIB, is_sole_writer: false },
    };
    let mut job = match Supervised::start(command, keeping) {
        Ok(job) => job,
        Err(error) => {
            presence.leave().then(|| presence.remove());
            return Ok(not_started(&plan.command[0], &error));
        }
    };
    // A bug of ours must not cost the job its life.
    let watched =
        catch_unwind(AssertUnwindSafe(|| Watch::new(arguments, &place, &presence, &mut job).run()));
    Ok(watched.unwrap_or_else(|_| {
        say("the job runs on unwatched; please report the message above");
        let status = job.wait();
        job.output.finish();
        supervise::exit_like(status)
    }))
}

fn dry_run(arguments: &Arguments, place: &Place) -> Result<ExitCode, Failure> {
    let folder = arguments.out.clone().unwrap_or_else(|| place.folder.clone().into());
    let folder = std::path::absolute(folder).map_err(|error| Failure(format!("--out: {error}")))?;
    let arming = arguments.arm(&arguments.capture(folder, place.task));
    arming.problems.iter().for_each(|problem| say(problem));
    let plan = Plan::new(&arming, &arguments.command);
    wavetrap_command::output::print(
        &plan.describe(supervise::allowed_core_limit(arguments.max_dump_size)),
    )?;
    Ok(ExitCode::SUCCESS)
}

/// Becomes the job, and returns only if it cannot.
fn unwatched(arguments: &Arguments) -> ExitCode {
    let program = &arguments.command[0];
    not_started(program, &Command::new(program).args(&arguments.command[1..]).exec())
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
    format!("wavetrap: {}\n", wavetrap_report::printable(sentence))
}

/// Unlike `eprintln!`, it survives a closed stderr.
fn say(sentence: &str) {
    io::stderr().write_all(line(sentence).as_bytes()).ok();
}
