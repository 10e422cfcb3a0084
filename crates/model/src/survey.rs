//! Many jobs: how each ended, what recurs, and which hosts are suspect.

use jiff::civil::DateTime;

use crate::{Action, Ending, Evidence, Fields, Input, Kind, Note, PassedOver};

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub jobs: Vec<Outcome>,
    /// The commonest first.
    pub failures: Vec<Recurrence>,
    /// The likeliest first.
    pub suspects: Vec<Suspect>,
    /// In the order of their names.
    pub hosts: Vec<HostCount>,
    /// The files that have problems.
    pub problems: Vec<Input>,
    pub passed_over: PassedOver,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub id: String,
    pub paths: Vec<String>,
    pub hosts: Vec<String>,
    pub hosts_from: HostsFrom,
    /// When it failed or ended, by this machine's clock.
    pub time: Option<DateTime>,
    /// Nothing but the date of its file tells the time.
    pub is_time_inferred: bool,
    pub failure: Option<JobFailure>,
    /// Those of its earlier attempts too.
    pub hardware_errors: Vec<HardwareError>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HostsFrom {
    /// Only the failure names the hosts, so a healthy job's would be unknown.
    #[default]
    Failure,
    Log,
    Accounting,
}

/// A job's first cause, or without one, its first failure.
#[derive(Clone, Debug)]
pub struct JobFailure {
    /// Equal for one bug: its kind and place, and its words without their data. It is finer than the
    /// signature where that joins two, and free to change.
    pub key: (String, String),
    pub signature: String,
    pub summary: Note,
    pub kind: Kind,
    pub ending: Option<Ending>,
    pub action: Action,
    /// Where the cause was, if that is known.
    pub hosts: Vec<String>,
    /// It failed in rank 0, which does work that the others do not, so its host proves little.
    pub is_of_rank_zero: bool,
    /// It tells only that the job ended, or it may have been outlived.
    pub is_bare: bool,
    pub evidence: Option<Evidence>,
    /// The name of its source file, and the line.
    pub source: Option<String>,
}

#[derive(Clone, Debug)]
pub struct HardwareError {
    pub host: Option<String>,
    pub device: Fields,
}

/// One failure, with the jobs that had it.
#[derive(Clone, Debug)]
pub struct Recurrence {
    /// Indexes into [`Survey::jobs`], in order. Never empty.
    pub jobs: Vec<usize>,
    /// The latest of them.
    pub example: usize,
    pub first: Option<DateTime>,
    pub last: Option<DateTime>,
}

#[derive(Clone, Debug, Default)]
pub struct HostCount {
    pub host: String,
    pub ran: u64,
    /// Not those that a person or the scheduler stopped.
    pub failed: u64,
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub count: HostCount,
    /// Jobs in which its hardware had an error.
    pub hardware_errors: u64,
    /// With the number of those jobs for each.
    pub devices: Vec<(Fields, u64)>,
    pub reason: Note,
}

impl Survey {
    pub fn failed(&self) -> u64 {
        self.failures.iter().map(|failure| failure.jobs.len() as u64).sum()
    }

    /// Each failure with the job that stands for it.
    pub fn rows(&self) -> impl Iterator<Item = (&Recurrence, &Outcome, &JobFailure)> {
        self.failures.iter().filter_map(|row| {
            let job = &self.jobs[row.example];
            Some((row, job, job.failure.as_ref()?))
        })
    }
}
