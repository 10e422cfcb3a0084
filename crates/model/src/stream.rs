//! What a log shows of a job's course, apart from its failures.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Ending, ProcessId, RankSet, Stamp, Witness};

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub path: Arc<str>,
    /// Which of a launcher's restarts the whole file is of, where its folder says so.
    pub restart: Option<u32>,
    /// Never empty. The last is the one to judge.
    pub attempts: Vec<Attempt>,
    pub placement: Placement,
}

/// Which job a log is of, and where that ran.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The scheduler's id, where it prints that itself.
    pub job: Option<String>,
    /// The ranks that speak in it or are told of.
    pub ranks: RankSet,
    /// The nodes that it names before anything has gone wrong.
    pub announced: BTreeSet<String>,
    /// The node of the batch script, which Slurm names as it stops the job.
    pub first_host: Option<String>,
}

/// One run of a job, of several that a requeue, a restart or `>>` has put into one log.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub first_line: u64,
    pub last_line: u64,
    /// The lines that show work being done: all near an ending and near the end, and a sample of
    /// the rest. In order.
    pub progress: Vec<u64>,
    /// The last line that says that the work was done.
    pub finished: Option<u64>,
    pub started: Option<Stamp>,
    pub ended: Option<Stamp>,
    /// The last few of each writer that are not a launcher's or a runtime's. In order.
    pub last_lines: Vec<(u64, ProcessId, String)>,
}

impl Attempt {
    pub fn last_progress(&self) -> Option<u64> {
        self.progress.last().copied()
    }

    /// How many of [`Self::progress`] come after a line.
    pub fn work_after(&self, line: u64) -> usize {
        self.progress.len() - self.progress.partition_point(|work| *work <= line)
    }
}

/// An ending or a crash, as the reader of a log needs it to find the attempts.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub line: u64,
    pub ending: Ending,
    pub witness: Witness,
    pub time: Option<Stamp>,
}
