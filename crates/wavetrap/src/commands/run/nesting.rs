//! A job that is submitted from under `run` inherits its variables, but is a job of its own.

use std::env::{var, var_os};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::plan::Plan;
use crate::run_folder::Folder;

/// The scheduler's job, and the variables that `run` set and the user had not.
const JOB: &str = "WAVETRAP_RUN_JOB";
const ADDED: &str = "WAVETRAP_RUN_ADDED";

fn scheduled_job() -> String {
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"]
        .iter()
        .find_map(|name| var(name).ok())
        .unwrap_or_default()
}

pub fn marks(plan: &Plan) -> [(&'static str, String); 2] {
    let added = plan.variables.iter().map(|it| it.name).filter(|name| var_os(name).is_none());
    [(JOB, scheduled_job()), (ADDED, added.collect::<Vec<_>>().join(" "))]
}

/// Starts this command again without an earlier run's variables, if that run is over or another job's.
pub fn leave_earlier_run() {
    let Some(folder) = var_os(super::FOLDER_VARIABLE) else { return };
    let is_same_job = var(JOB).ok().is_none_or(|job| job == scheduled_job());
    if is_same_job && Folder(folder.into()).manifest().is_ok() {
        return;
    }
    let mut again = Command::new("/proc/self/exe");
    let mut words = std::env::args_os();
    again.arg0(words.next().unwrap_or_default()).args(words);
    if let Ok(libraries) = var("LD_PRELOAD") {
        let users: Vec<&str> =
            libraries.split(':').filter(|it| !it.contains("/libwavetrap_")).collect();
        again.env("LD_PRELOAD", users.join(":"));
    }
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let added = var(ADDED).unwrap_or_default();
    for name in
        names.filter(|it| it.starts_with("WAVETRAP_RUN_") || added.split(' ').any(|own| own == it))
    {
        again.env_remove(name);
    }
    // If that fails, the job runs unwatched.
    let _ = wavetrap_collect::supervise::as_we_were_started(&mut again).exec();
}
