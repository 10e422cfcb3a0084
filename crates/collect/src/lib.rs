//! Live jobs: finding their processes, reaching their nodes, and sampling their stacks.
//!
//! A [`Job`] says which processes are meant and how their nodes are reached. On each node
//! [`members`] finds them, and [`collect`] samples them and merges equal stacks. The replies come
//! back through [`fan_out`] in the short lines of [`framing`], and [`snapshot`] makes facts of them.

mod blocking;
mod bounded;
mod fan_out;
mod find;
pub mod framing;
mod kernel_log;
mod launch;
mod merge;
mod node;
mod process;
mod procfs;
mod recording;
mod reply;
mod selection;
pub mod supervise;
mod work;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use wavetrap_debuginfo::binaries::{Binaries, Debuginfod, Search};
use wavetrap_model::{Facts, Input};

pub use fan_out::fan_out;
use find::OURS;
pub use find::{Found, Member, members, not_below, started_with};
pub use kernel_log::kernel_log;
pub use launch::{Job, Route};
pub use node::collect;
use process::REFUSED;
pub use process::{ThreadStack, stacks_of};
pub use procfs::node_name;
pub use recording::Recording;
pub use reply::SentFrame;
pub use selection::{Selection, Step};
pub use work::{Work, Worker};

#[derive(Clone, Debug)]
pub struct Options {
    /// How many times to look at the job.
    pub samples: u32,
    pub interval: Duration,
    /// How long a node may take, beyond the pauses between its samples.
    pub timeout: Duration,
    /// Folders with binaries or debug files.
    pub search_path: Vec<PathBuf>,
    /// Also tell how far each process is with its work.
    pub work: Option<Purpose>,
    /// Skip the C library's lines, whose debug file takes ten times as long as all the rest.
    pub is_in_haste: bool,
    /// This node's name, where our own environment does not have the scheduler's.
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Only to tell progress, in a job that is probably healthy.
    Watch,
    /// The stacks will be shown.
    Snapshot,
}

impl Default for Options {
    fn default() -> Self {
        let (interval, timeout) = (Duration::from_secs(1), Duration::from_secs(60));
        Self {
            samples: 1,
            interval,
            timeout,
            search_path: Vec::new(),
            work: None,
            is_in_haste: false,
            node: None,
        }
    }
}

impl Options {
    pub fn binaries(&self) -> Arc<Binaries> {
        let debuginfod = Debuginfod::from_environment();
        let search = Search::new(Vec::new(), self.search_path.clone(), debuginfod);
        Arc::new(Binaries::new(if self.is_in_haste {
            search.without_c_library_lines()
        } else {
            search
        }))
    }
}

/// What was seen of a live job.
pub struct Snapshot {
    pub facts: Facts,
    /// Its problems name the ranks and nodes that gave no stack.
    pub input: Input,
}

/// Samples a job. Fails, with the causes and the next steps, only if it gave no stack at all.
///
/// `collector` makes the command that calls [`collect`] on another node.
///
/// A caller that is the parent of a sampled process must not `waitpid` for it on another thread
/// meanwhile: that would be told of our stops, and take them from us.
pub fn snapshot(
    job: &Job,
    options: &Options,
    collector: impl FnOnce() -> Vec<String>,
) -> Result<Snapshot, String> {
    let mut merge = merge::Merge::default();
    let problems = sample(job, options, collector, &mut |sender, record| merge.add(sender, record));
    merge.finish(job, problems)
}

/// Gives each record to `receive`, with its sender. Returns the problems of reaching the job.
fn sample(
    job: &Job,
    options: &Options,
    collector: impl FnOnce() -> Vec<String>,
    receive: &mut dyn FnMut(u64, &str),
) -> Vec<String> {
    let mut problems = job.remarks.clone();
    if job.routes.is_empty() {
        node::records(&job.selection, options, &mut |record| {
            receive(0, record);
            true
        });
    } else {
        let command = collector();
        let pauses = options.interval.saturating_mul(options.samples.saturating_sub(1));
        let commands = job.routes.iter().map(|route| route.command(&command)).collect();
        let (mut messages, mut is_silent) = (framing::Reader::default(), true);
        let failures = fan_out(commands, options.timeout.saturating_add(pauses), &mut |line| {
            messages.read(line, &mut |sender, record| {
                is_silent = false;
                receive(sender, record);
            })
        });
        if is_silent {
            let program = Path::new(command.first().map_or("", String::as_str)).display();
            problems.push(format!(
                "no node answered; each must be able to run {program}, or the file that \
                 --collector names"
            ));
        }
        problems.extend(failures);
    }
    problems
}
