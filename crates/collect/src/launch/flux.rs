//! Flux's jobs.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use super::{Job, Route, ask};
use crate::Selection;
use crate::find::Tree;
use crate::procfs::Environment;

const BASE_58: &str = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// A job id in decimal or hex, or as Flux prints it: base 58 after `ƒ`, or `f` in an ASCII locale.
pub fn id(text: &str) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let Some(digits) = text.strip_prefix(['ƒ', 'f']).filter(|digits| !digits.is_empty()) else {
        return text.parse().ok();
    };
    let add = |id: u64, digit| id.checked_mul(58)?.checked_add(BASE_58.find(digit)? as u64);
    digits.chars().try_fold(0, add)
}

/// `JOB`, or `BATCH/JOB` for one of the jobs inside a batch job.
pub fn selection(text: &str) -> Option<Selection> {
    let (job, inner) = match text.split_once('/') {
        Some((job, inner)) => (job, Some(id(inner)?)),
        None => (text, None),
    };
    Some(Selection::Flux { job: id(job)?, inner })
}

/// On a job's nodes, or on all of this instance's.
///
/// `flux exec` never flushes what it writes to a pipe, so a conversation needs `stdbuf`. That works
/// through the environment, which the command on the nodes must not inherit.
pub fn exec(job: Option<u64>, is_conversation: bool) -> Command {
    let nodes = job.map_or("--rank=all".to_owned(), |job| format!("--jobid={job}"));
    let mut command = Command::new(if is_conversation { "stdbuf" } else { "flux" });
    if is_conversation {
        let mut preload = OsString::from("LD_PRELOAD=");
        preload.extend(std::env::var_os("LD_PRELOAD"));
        command.args(["-oL", "flux", "exec", &nodes, "env", "-u", "_STDBUF_O"]).arg(preload);
    } else {
        command.args(["exec", &nodes]);
    }
    command
}

/// The running jobs inside a batch job, each with its number of tasks. Its own Flux is asked on its
/// first node, since from anywhere else that takes ssh.
fn inner_jobs(job: u64, timeout: Duration) -> Option<Vec<(u32, u64, String)>> {
    let answer = ask("flux", &["uri", "--local", &job.to_string()], timeout).ok()?;
    let uri = answer.iter().find(|line| line.starts_with("local://"))?;
    let first_node =
        ["exec", &format!("--jobid={job}"), "--rank=0", "env", &format!("FLUX_URI={uri}")];
    let list = ["flux", "jobs", "--filter=running", "--no-header", "--format={ntasks} {id}"];
    let row = |line: &String| {
        let (tasks, name) = line.split_once(' ')?;
        Some((tasks.parse().ok()?, id(name)?, name.to_owned()))
    };
    Some(
        ask("flux", &[&first_node[..], &list].concat(), timeout)
            .ok()?
            .iter()
            .filter_map(row)
            .collect(),
    )
}

pub fn job(text: &str, timeout: Duration) -> Result<Job, String> {
    let failure = |cause: String| format!("Flux job {text}: {cause}; `flux jobs` lists your jobs");
    let Some(Selection::Flux { job, mut inner }) = selection(text) else {
        return Err(failure("give its id as ƒ21A, or as a number".to_owned()));
    };
    // Without a limit this waits for a pending job to start.
    let pairs = ask("flux", &["job", "hostpids", "-t", "10s", &job.to_string()], timeout);
    let pairs = pairs.map_err(failure)?;
    let host = |pair: &str| {
        let (host, pid) = pair.rsplit_once(':')?;
        pid.parse::<u32>().ok().map(|_| host.to_owned())
    };
    let mut nodes: Vec<String> =
        pairs.iter().flat_map(|line| line.split(',')).filter_map(host).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let mut remarks = Vec::new();
    // Each job numbers its ranks from 0.
    let running = inner.is_none().then(|| inner_jobs(job, timeout)).flatten().unwrap_or_default();
    if let Some((_, largest, name)) = running.iter().max() {
        inner = Some(*largest);
        remarks.extend((running.len() > 1).then(|| {
            format!(
                "{} jobs are running inside it, and the ranks of the largest, {name}, were taken; \
                 --job {text}/JOB chooses another",
                running.len()
            )
        }));
    }
    let (name, routes) = (format!("Flux job {text}"), vec![Route::Flux(Some(job))]);
    Ok(Job { name, selection: Selection::Flux { job, inner }, routes, nodes, remarks })
}

/// The job of the one `flux run` at or below `pid`. Its tasks are not its children, on any node.
pub fn of_launcher(pid: u32, timeout: Duration) -> Option<Job> {
    let tree = Tree::read();
    let mut attached = tree.below(&[pid]).into_iter().filter(|it| tree.0[it].name == "flux-job");
    let folder = format!("/proc/{}", attached.next().filter(|_| attached.next().is_none())?);
    // An id means something only to the instance that gave it.
    let is_ours = Environment::at_start(&folder)?.get("FLUX_URI")
        == std::env::var("FLUX_URI").ok().as_deref();
    let words = std::fs::read_to_string(format!("{folder}/cmdline")).ok().filter(|_| is_ours)?;
    let mut after = words.split('\0').skip_while(|word| *word != "attach");
    job(after.find(|word| id(word).is_some())?, timeout).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_is_one_id() {
        for text in ["ƒ21A", "f21A", "3373", "0xd2d"] {
            assert_eq!(super::id(text), Some(58 * 58 + 9));
        }
        assert_eq!(["f", "f0", "fzzzzzzzzzzzzzz"].map(super::id), [None; 3]);
    }
}
