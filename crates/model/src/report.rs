//! The analysis's answer, before any view has formatted it.

use crate::{
    Comparison, Event, Fields, Frame, Frames, JobNode, Kernel, Note, Picture, ProcessId, RankSet,
    UnitMap, Wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Cause,
    Consequence,
    /// No failure, or no cause known.
    Note,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cause => "cause",
            Self::Consequence => "consequence",
            Self::Note => "note",
        }
    }
}

/// One process or device that has a finding's failure.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Occurrence {
    pub process: ProcessId,
    pub device: Fields,
    pub address: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub role: Role,
    pub summary: Note,
    /// What the first occurrence showed, with the evidence and notes of the others added.
    pub event: Event,
    /// The ranks that it points at.
    pub ranks: RankSet,
    pub waiting_ranks: RankSet,
    pub pids: Vec<u32>,
    pub hosts: Vec<String>,
    pub occurrence_count: u64,
    /// The first [`Self::MOST_OCCURRENCES`].
    pub occurrences: Vec<Occurrence>,
    /// The user's line.
    pub source: Option<Frame>,
    pub signature: String,
    /// The rules behind its role, each with its name as the id.
    pub why: Vec<Note>,
}

impl Finding {
    /// A note may be one too, where the evidence shows no cause for it.
    pub fn is_failure(&self) -> bool {
        self.event.witness.is_failure()
    }

    /// Whether a suppression or a baseline has set it aside.
    pub fn is_accepted(&self) -> bool {
        ["suppressed_by", "known"].iter().any(|name| self.event.details.get(name).is_some())
    }

    pub const MOST_OCCURRENCES: usize = 256;
}

/// A class of equal stacks, across the whole job.
#[derive(Clone, Debug)]
pub struct Group {
    pub vendor: Option<&'static str>,
    pub ranks: RankSet,
    /// Threads or lanes, in the sample that has the most.
    pub count: u64,
    /// The samples of a live job in which it was seen, counted from 0.
    pub rounds: RankSet,
    /// As in [`crate::Sample`].
    pub is_main: bool,
    /// A library's own thread, with no code of the user's on its stack.
    pub is_idle: bool,
    pub wait: Option<Wait>,
    pub kernel: Option<Kernel>,
    pub state: Option<String>,
    /// The first of them.
    pub unit: Fields,
    pub frames: Frames,
    /// The user's line.
    pub source: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub path: String,
    pub format: &'static str,
    pub problems: Vec<String>,
}

/// The files in a folder that were no evidence.
#[derive(Clone, Copy, Debug, Default)]
pub struct PassedOver {
    pub files: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for PassedOver {
    fn add_assign(&mut self, more: Self) {
        (self.files, self.bytes) = (self.files + more.files, self.bytes + more.bytes);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Causes first, the likeliest on top.
    pub findings: Vec<Finding>,
    pub groups: Vec<Group>,
    pub inputs: Vec<Input>,
    pub passed_over: PassedOver,
    pub next_steps: Vec<Note>,
    /// Where the evidence is of several jobs: how many, and which of them this is about.
    pub several_jobs: Option<(u64, Note)>,
    pub comparisons: Vec<Comparison>,
    /// Every rank that the job is known to have.
    pub ranks: RankSet,
    pub nodes: Vec<JobNode>,
    /// These two are made only for a page.
    pub unit_maps: Vec<UnitMap>,
    pub pictures: Vec<Picture>,
}

impl Report {
    pub fn found_failure(&self) -> bool {
        self.first_failure().is_some()
    }

    /// The likeliest cause, or without any, the first failure.
    pub fn first_failure(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.is_failure())
    }
}
