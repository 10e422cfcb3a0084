//! `wavetrap run`

mod arguments;
mod plan;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::Failure;
pub use arguments::Arguments;
use plan::Plan;

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let name = || format!("wavetrap-{}", std::process::id()).into();
    let folder = std::path::absolute(arguments.out.clone().unwrap_or_else(name))
        .map_err(|error| Failure(format!("--out: {error}")))?;
    let capture = arguments.capture(folder, None);
    if !arguments.dry_run {
        use wavetrap_vendor::Capture;
        for name in [Capture::DUMPS, Capture::SANITIZERS, Capture::SCRATCH] {
            std::fs::create_dir_all(capture.folder.join(name)).ok();
        }
    }
    let arming = arguments.arm(&capture);
    arming.problems.iter().for_each(|problem| eprintln!("wavetrap: {problem}"));
    let plan = Plan::new(&arming, &arguments.command);
    if arguments.dry_run {
        return crate::output::print(&plan.describe(None)).map(|()| ExitCode::SUCCESS);
    }
    let variables = plan.variables.iter().map(|it| (it.name, &it.value));
    let error = Command::new(&plan.command[0]).args(&plan.command[1..]).envs(variables).exec();
    Err(Failure(format!("{}: {error}", plan.command[0].display())))
}
