//! Slurm's jobs and steps.

use std::process::Command;
use std::time::Duration;

use super::{Job, Route, ask};
use crate::find::Tree;
use crate::process::Process;
use crate::{Options, Selection, Step, bounded};

const STEP_NAME: &str = "wavetrap";
/// These say how to reach the cluster. Any other would size our step like the job's own.
const KEPT_SETTINGS: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"];

pub fn srun(job: u32, nodes: usize, input: &str) -> Command {
    let mut srun = Command::new("srun");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if (name.starts_with("SLURM_") || name.starts_with("SRUN_"))
            && !KEPT_SETTINGS.contains(&&*name)
        {
            srun.env_remove(name);
        }
    }
    srun.args([format!("--jobid={job}"), format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
    srun.arg(format!("--job-name={STEP_NAME}"));
    // Without these a step waits for what the job holds.
    srun.args(["--ntasks-per-node=1", "--overlap", "--gres=none", "--mem=0", "--cpu-bind=none"]);
    // One node's failure must not end the others.
    srun.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]);
    srun.args([
        "--mpi=none",
        "--export=ALL",
        &format!("--input={input}"),
        "--quit-on-interrupt",
        "--quiet",
    ]);
    srun
}

/// `id` is `JOB` or `JOB.STEP`, where the job may be an array's element.
pub fn job(id: &str, timeout: Duration) -> Result<Job, String> {
    let failure = |cause: &str| format!("Slurm job {id}: {cause}");
    let (name, step) = id.split_once('.').map_or((id, None), |(job, step)| (job, Some(step)));
    let step = step.map(str::parse::<u32>).transpose();
    let is_id = name.starts_with(|first: char| first.is_ascii_digit());
    let (Ok(step), true) = (step, is_id) else {
        return Err(failure("not a job id; give JOB or JOB.STEP, as `squeue -s` lists them"));
    };
    let squeue = |more: &[&str]| {
        let lines = ask("squeue", &[&["--noheader", "--jobs", name], more].concat(), timeout);
        let lines =
            lines.map_err(|why| failure(&format!("{why}; `squeue --me` lists your jobs")))?;
        let rows = lines.iter().filter(|line| line.contains('|'));
        Ok::<Vec<Vec<String>>, String>(
            rows.map(|row| row.splitn(4, '|').map(str::to_owned).collect()).collect(),
        )
    };
    let jobs = squeue(&["--format=%A|%T|%N"])?;
    let (job, node_list) = match &jobs[..] {
        [] => return Err(failure("it has ended; `wavetrap explain` reads its log")),
        [row] => match &row[..] {
            [job, state, nodes] if ["RUNNING", "COMPLETING"].contains(&&**state) => (job, nodes),
            row => return Err(failure(&format!("it is {}, not running", row[1].to_lowercase()))),
        },
        _ => return Err(failure("it has several parts; name one, as `squeue` lists them")),
    };
    let job = job.parse().map_err(|_| failure("squeue's answer was not understood"))?;
    let nodes =
        ask("scontrol", &["show", "hostnames", node_list], timeout).map_err(|why| failure(&why))?;
    let nodes: Vec<String> =
        nodes.into_iter().filter(|it| !it.is_empty() && !it.contains(' ')).collect();

    // Each with its number of tasks. The batch script's step has a name for a number.
    let running: Vec<(u32, u32)> = (squeue(&["--steps", "--format=%i|%A|%j"])?.iter())
        .filter(|row| row.get(2).is_some_and(|name| name != STEP_NAME))
        .filter_map(|row| Some((row[1].parse().ok()?, row[0].rsplit_once('.')?.1.parse().ok()?)))
        .collect();
    let mut remarks = Vec::new();
    let step = match (step, running.iter().max()) {
        (Some(step), _) if running.iter().any(|(_, number)| *number == step) => Step::Only(step),
        (Some(_), _) => return Err(failure("no such step is running; `squeue -s` lists them")),
        (None, Some((_, largest))) if running.len() > 1 => {
            remarks.push(format!(
                "{} steps are running, and the tasks of the largest, {name}.{largest}, were taken \
                 as the ranks; --job {name}.STEP chooses another",
                running.len()
            ));
            Step::Preferred(*largest)
        }
        (None, _) => Step::Any,
    };
    let routes = vec![Route::Slurm { job, nodes: nodes.len() }];
    let selection = Selection::Slurm { job, step };
    Ok(Job { name: format!("Slurm job {id}"), selection, routes, nodes, remarks })
}

/// The job of an srun at or below `pid`. Its tasks are not its children, even on its own node.
pub fn of_launcher(pid: u32, options: &Options) -> Option<Result<Job, String>> {
    let tree = Tree::read();
    let sruns: Vec<u32> =
        tree.below(&[pid]).into_iter().filter(|it| tree.0[it].name == "srun").collect();
    let is_srun = sruns.contains(&pid);
    let binaries = options.binaries();
    // srun publishes these for debuggers.
    let steps = bounded::map(sruns, options.timeout, move |srun| {
        let process = Process::open(srun, &binaries)?;
        let (job, step) =
            (process.text_variable("totalview_jobid"), process.text_variable("totalview_stepid"));
        job.zip(step).ok_or_else(|| "it has not started its tasks".to_owned())
    });
    let found = steps.into_iter().flatten().reduce(Result::or)?;
    Some(match found {
        Ok((id, step)) if is_srun => job(&format!("{id}.{step}"), options.timeout),
        // mpirun starts its daemons with srun, but its own node's ranks itself.
        Ok((id, _)) => job(&id, options.timeout),
        Err(why) => Err(format!("the srun of pid {pid}: {why}; or name the job with --job")),
    })
}
