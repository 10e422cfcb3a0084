//! Slurm's jobs and steps.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use super::{Job, Route, ask};
use crate::find::Tree;
use crate::process::Process;
use crate::{Options, Selection, Step, bounded};

const STEP_NAME: &str = "wavetrap";
const PARTS: &str = "--format=%A|%T|%N|%i";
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
    srun.args(["--ntasks-per-node=1", "--overlap", "--mem=0", "--cpu-bind=none"]);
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

/// `id` is `JOB` or `JOB.STEP`, where the job may be an array's element. Any part of a
/// heterogeneous job stands for the whole, since their tasks are ranks of one program.
pub fn job(id: &str, timeout: Duration) -> Result<Job, String> {
    let failure = |cause: &str| format!("Slurm job {id}: {cause}");
    let (name, step) = id.split_once('.').map_or((id, None), |(job, step)| (job, Some(step)));
    let step = step.map(str::parse::<u32>).transpose();
    let is_id = name.starts_with(|first: char| first.is_ascii_digit());
    let (Ok(step), true) = (step, is_id) else {
        return Err(failure("not a job id; give JOB or JOB.STEP, as `squeue -s` lists them"));
    };
    let squeue = |name: &str, more: &[&str]| {
        let lines = ask("squeue", &[&["--noheader", "--jobs", name], more].concat(), timeout);
        let lines =
            lines.map_err(|why| failure(&format!("{why}; `squeue --me` lists your jobs")))?;
        let rows = lines.iter().filter(|line| line.contains('|'));
        Ok::<Vec<Vec<String>>, String>(
            rows.map(|row| row.splitn(4, '|').map(str::to_owned).collect()).collect(),
        )
    };
    // A part's `%i` is `LEADER+PART`.
    let part_of = |row: &[String]| {
        let (leader, part) = row.get(3)?.split_once('+')?;
        Some((leader.to_owned(), part.parse::<u32>().ok()?))
    };
    let mut parts = squeue(name, &[PARTS])?;
    let leader = parts.first().and_then(|row| part_of(row)).map(|(leader, _)| leader);
    if let Some(leader) = &leader {
        parts = squeue(leader, &[PARTS])?;
    }
    let job = match (&parts[..], &leader) {
        ([], _) => return Err(failure("it has ended; `wavetrap explain` reads its log")),
        (_, Some(leader)) => leader,
        ([row], None) => &row[0],
        _ => return Err(failure("it is an array; name one element, as `squeue` lists them")),
    };
    let job = job.parse().map_err(|_| failure("squeue's answer was not understood"))?;
    let is_running = |row: &&Vec<String>| ["RUNNING", "COMPLETING"].contains(&&*row[1]);
    let (mut routes, mut nodes) = (Vec::new(), Vec::<String>::new());
    for row in parts.iter().filter(is_running) {
        let list = row.get(2).map_or("", String::as_str);
        let own = ask("scontrol", &["show", "hostnames", list], timeout);
        let mut own = own.map_err(|why| failure(&why))?;
        own.retain(|name| !name.is_empty() && !name.contains(' '));
        let part = part_of(row).map(|(_, part)| part);
        routes.push(Route::Slurm { job, part, nodes: own.len(), needs_devices: false });
        own.retain(|name| part.is_none() || !nodes.contains(name));
        nodes.extend(own);
    }
    if routes.is_empty() {
        return Err(failure(&format!("it is {}, not running", parts[0][1].to_lowercase())));
    }

    // The batch script's step has a name in place of a number, and is skipped.
    let ids: Vec<&str> = parts.iter().map(|row| row[0].as_str()).collect();
    let ids = if leader.is_some() { ids.join(",") } else { name.to_owned() };
    let mut tasks = BTreeMap::<u32, u32>::new();
    for row in squeue(&ids, &["--steps", "--format=%i|%A|%j"])? {
        let number = row[0].rsplit_once('.').and_then(|(_, number)| number.parse().ok());
        if let Some(number) = number.filter(|_| row.get(2).is_some_and(|it| it != STEP_NAME)) {
            *tasks.entry(number).or_default() += row[1].parse().unwrap_or(0);
        }
    }
    let running: Vec<(u32, u32)> = tasks.into_iter().map(|(step, tasks)| (tasks, step)).collect();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_opens_the_devices_keeps_the_jobs() {
        let route = Route::Slurm { job: 7, part: None, nodes: 1, needs_devices: false };
        let gives_up =
            |route: &Route| route.command(&[]).1.get_args().any(|it| it == "--gres=none");
        assert!(gives_up(&route) && !gives_up(&route.with_devices()));
    }
}
