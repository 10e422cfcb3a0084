//! The front end: every job, and the state of each of its ranks.

mod end;
mod events;
mod questions;

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use rustc_hash::FxHashMap;
use wavetrap_vendor::mi::Value;

use crate::Gdb;
use crate::protocol::Event;
pub(crate) use end::have_ended;

/// A program that prints more than this while nobody reads is made to wait.
const MOST_EVENTS: usize = 1 << 16;

pub(crate) enum Heard {
    From(u64, Event),
    /// What an agent's launcher said for itself.
    Complaint(String),
}

#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// Of gdb's `*stopped`.
    pub record: Value,
    /// We stopped it, wherever it was.
    pub is_pause: bool,
}

#[derive(Clone, Debug)]
pub enum State {
    /// It has a gdb, which has not been given its program yet.
    New,
    Stopped(Stop),
    Running,
    /// It has exited, or is no longer ours, and why.
    Gone(String),
}

pub struct Process {
    pub job: usize,
    pub rank: u32,
    pub pid: Option<u32>,
    pub host: String,
    pub state: State,
    /// The command that last set it running.
    pub motion: String,
    /// How often it has stopped, which tells one stop from the next at the same place.
    pub stops: u64,
    station: u64,
    /// The job whose agents reach it.
    link: usize,
    wants_pause: bool,
    /// The signals that we have sent it, and that gdb has not caught yet.
    sent: Vec<String>,
    has_station: bool,
    console: String,
}

pub struct Job {
    pub name: String,
    pub gdb: Gdb,
    pub is_launched: bool,
    /// The job that the processes which it starts on a device become.
    pub offload: Option<usize>,
    pub(crate) agents: Vec<Child>,
    pub(crate) launchers: Vec<Child>,
    pub(crate) launchers_output: Option<UnixStream>,
    pub(crate) ready_nodes: Vec<String>,
    pub(crate) problems: Vec<String>,
    /// Of the agents' launchers. They matter only if something failed.
    pub(crate) complaints: Vec<String>,
}

/// What happened that nobody asked about.
pub enum News {
    /// It has stopped or gone.
    Changed(usize),
    Printed(usize, String),
    Joined(usize),
    OfLauncher(usize, String),
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub fields: Value,
    pub console: String,
    pub bytes: Option<Vec<u8>>,
    pub hashes: Option<Vec<u64>>,
}

type Outcome = Result<Answer, String>;

pub struct Jobs {
    pub jobs: Vec<Job>,
    pub processes: Vec<Process>,
    pub news: VecDeque<News>,
    /// For an answer, or for a job to start.
    pub patience: Duration,
    pub(crate) sender: SyncSender<(usize, Heard)>,
    receiver: Receiver<(usize, Heard)>,
    by_station: FxHashMap<u64, usize>,
    next_token: u64,
    /// By process and token, for the questions that are open.
    answers: FxHashMap<(usize, u64), Option<Outcome>>,
}

impl Process {
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, State::Stopped(_))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone(_))
    }
}

impl Default for Jobs {
    fn default() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MOST_EVENTS);
        let (jobs, processes, news, by_station, answers) = Default::default();
        Self {
            jobs,
            processes,
            news,
            patience: Duration::from_secs(60),
            sender,
            receiver,
            by_station,
            next_token: 1,
            answers,
        }
    }
}

impl Jobs {
    /// By rank.
    pub fn of_job(&self, job: usize) -> Vec<usize> {
        let mut all: Vec<usize> =
            (0..self.processes.len()).filter(|it| self.processes[*it].job == job).collect();
        all.sort_by_key(|process| self.processes[*process].rank);
        all
    }
}
