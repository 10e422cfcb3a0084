//! Whether this `run` has a whole job or one task of it, and what all that job's tasks call it.

use std::collections::HashMap;

use wavetrap_model::ProcessId;

pub struct Place {
    /// Both are absent for a `run` that has the whole job.
    pub task: Option<u32>,
    pub tasks: Option<u32>,
    /// Tells this job from those that came before.
    pub job: String,
    /// The evidence folder's name, unless the user gives one.
    pub folder: String,
    pub host: String,
}

impl Place {
    pub fn of_this_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let variables: HashMap<String, String> = std::env::vars_os().filter_map(text).collect();
        let variable = |name: &str| variables.get(name).map(String::as_str);
        let host = wavetrap_collect::node_name();
        // A batch script or an interactive shell is a task too, but the only one.
        let tasks = ProcessId::job_size(variable).filter(|size| *size > 1);
        let task = tasks.and(ProcessId::from_environment(variable).rank);
        let (job, name) = match task {
            Some(_) => shared_names(variable, &host),
            None => {
                let pid = std::process::id();
                let name = variable("SLURM_JOB_ID").map_or(pid.to_string(), str::to_owned);
                (format!("{host} {pid} {}", crate::run_folder::now()), name)
            }
        };
        let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "._-".contains(*letter);
        let name: String = name.chars().filter(is_plain).take(80).collect();
        Self { task, tasks, job, folder: format!("wavetrap-{name}"), host }
    }

    /// Prints a warning once for the job: only task 0 does.
    pub fn warn(&self, sentence: &str) {
        if self.task.is_none_or(|task| task == 0) {
            super::say(sentence);
        }
    }
}

/// The job's identity and its folder's name, by the innermost launcher.
fn shared_names<'a>(variable: impl Fn(&str) -> Option<&'a str>, host: &str) -> (String, String) {
    let joined = |names: &[&str]| {
        Some(names.iter().map(|name| variable(name)).collect::<Option<Vec<_>>>()?.join("."))
    };
    let has = |name| variable(name).is_some();
    let is_hydra = has("MPI_LOCALRANKID") && has("PMI_RANK");
    let name = if has("RANK") && has("MASTER_PORT") {
        joined(&["SLURM_JOB_ID", "MASTER_PORT"]).or_else(|| joined(&["MASTER_ADDR", "MASTER_PORT"]))
    } else if has("OMPI_COMM_WORLD_RANK") {
        joined(&["PMIX_NAMESPACE"])
    } else if has("FLUX_TASK_RANK") {
        joined(&["FLUX_JOB_ID"])
    } else {
        // Hydra names no job, but starts its proxies as one step.
        let step = joined(&["SLURM_JOB_ID", "SLURM_STEP_ID"]);
        step.or_else(|| joined(&["PMIX_NAMESPACE"]).filter(|_| !is_hydra))
    };
    // The tasks of one node have one parent.
    let parent = std::os::unix::process::parent_id();
    let name = name.unwrap_or_else(|| format!("{host}-{parent}"));
    let more = ["SLURM_RESTART_COUNT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"];
    let more: Vec<&str> = more.into_iter().filter_map(&variable).collect();
    (format!("{name} {}", more.join(" ")), name)
}
