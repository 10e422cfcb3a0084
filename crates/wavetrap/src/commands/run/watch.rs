//! Watching a job until it ends.
//!
//! Where each task has its own `run`, they speak through files. Whichever first has something to
//! report claims it, and the others see that at their next look.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use wavetrap_collect::supervise::{Notice, Supervised};

use super::dumps::Cap;
use super::place::Place;
use super::stillness::Stillness;
use super::{Arguments, line};
use crate::run_folder::{Folder, Presence};

/// Each task looks at the shared folder this often, or more often for a short `--hang-after`.
const PACE: Duration = Duration::from_secs(1);
/// A launcher passes one `SIGQUIT` on to every task, and some hear of the snapshot first.
const SAME_REQUEST: Duration = Duration::from_secs(1);
/// Output this close to a job's end is part of its ending, not of its going on.
const LAST_WORDS: Duration = Duration::from_secs(3);
pub(super) const DUMP_ORDER: &str = "dump-devices";
pub(super) const KILL_ORDER: &str = "kill";

pub struct Watch<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) place: &'a Place,
    pub(super) presence: &'a Presence,
    pub(super) folder: &'a Folder,
    pub(super) job: &'a mut Supervised,
    pub(super) stillness: Option<Stillness>,
    pub(super) cap: Cap,
    /// The number of the last snapshot, and when it was finished here.
    pub(super) snapshots: u32,
    pub(super) snapshot_at: Option<Instant>,
    /// What the job had written at the last look, and when it first wrote after the last snapshot.
    written: u64,
    wrote_again: Option<Instant>,
    pub(super) was_told_to_end: bool,
    pub(super) has_announced_end: bool,
    has_dumped: bool,
    /// So that nothing is said twice.
    said: Vec<String>,
}

impl<'a> Watch<'a> {
    pub fn new(
        arguments: &'a Arguments,
        place: &'a Place,
        presence: &'a Presence,
        job: &'a mut Supervised,
    ) -> Self {
        let folder = &presence.folder;
        let shared = place.task.map(|_| folder.clone());
        Self {
            arguments,
            place,
            presence,
            folder,
            written: job.output.written(),
            job,
            stillness: arguments.hang_after.map(|limit| Stillness::new(limit, shared)),
            cap: Cap::new(arguments),
            snapshots: 0,
            snapshot_at: None,
            wrote_again: None,
            was_told_to_end: false,
            has_announced_end: false,
            has_dumped: false,
            said: Vec::new(),
        }
    }

    pub fn run(mut self) -> ExitCode {
        let pace = self.stillness.as_ref().map_or(PACE, |it| it.interval().min(PACE));
        let mut next_look = Instant::now() + pace;
        loop {
            let notice = self.job.notice(next_look.saturating_duration_since(Instant::now()));
            let is_asked = self.hear(notice);
            if let Some(status) = self.job.status() {
                return self.end(Some(status));
            }
            self.answer_dying_rank();
            if is_asked && self.snapshot_at.is_none_or(|last| last.elapsed() > SAME_REQUEST) {
                self.lead_snapshot(None);
            }
            if Instant::now() >= next_look {
                self.look();
                next_look = Instant::now() + pace;
            }
            if self.is_to_be_killed() {
                self.was_told_to_end = true;
                let status = self.job.end();
                return self.end(status);
            }
        }
    }

    /// Returns whether the notice asks for a snapshot.
    pub(super) fn hear(&mut self, notice: Option<Notice>) -> bool {
        match notice {
            Some(Notice::Ending) => self.was_told_to_end = true,
            Some(Notice::Continued) => self.stillness.iter_mut().for_each(Stillness::restart),
            _ => {}
        }
        notice == Some(Notice::Quit)
    }

    pub(super) fn is_to_be_killed(&self) -> bool {
        self.arguments.kill_on_hang && self.folder.scratch(KILL_ORDER).exists()
    }

    fn look(&mut self) {
        self.notice_output();
        if self.place.task.is_none_or(|task| task == 0) {
            self.cap_dumps();
        }
        if self.place.task.is_some() {
            self.follow_snapshots();
            if self.arguments.dumps_on_hang()
                && !self.has_dumped
                && self.folder.scratch(DUMP_ORDER).exists()
            {
                self.dump_devices();
            }
        }
        if self
            .wrote_again
            .take_if(|at| at.elapsed() > LAST_WORDS && !self.was_told_to_end)
            .is_some()
        {
            self.outlive_snapshot();
        }
        let Some(stillness) = &mut self.stillness else { return };
        stillness.listen();
        if stillness.wants_stacks() {
            let recording = self.record(1);
            self.notice_stacks(&recording);
            self.notice_output();
        }
        if let Some(limit) = self.stillness.as_mut().and_then(Stillness::newly_hung) {
            self.lead_snapshot(Some(limit));
        }
    }

    pub(super) fn notice_output(&mut self) {
        let written = self.job.output.written();
        if std::mem::replace(&mut self.written, written) != written {
            self.stillness.iter_mut().for_each(Stillness::saw_output);
            self.wrote_again = self.wrote_again.or(self.snapshot_at.map(|_| Instant::now()));
        }
    }

    pub(super) fn notice_stacks(&mut self, recording: &wavetrap_collect::Recording) {
        if self.stillness.as_mut().is_some_and(|stillness| stillness.saw(recording)) {
            self.outlive_snapshot();
        }
    }

    pub(super) fn took_snapshot(&mut self) {
        (self.snapshot_at, self.wrote_again) = (Some(Instant::now()), None);
    }

    /// Asks the devices of this `run`'s processes for dumps, once.
    pub(super) fn dump_devices(&mut self) -> bool {
        self.has_dumped = true;
        let is_coming = super::helper::trigger_dumps(&self.reach());
        is_coming.then(|| self.folder.claim(crate::run_folder::DUMP_COMING)).is_some()
    }

    pub(super) fn cap_dumps(&mut self) {
        if let Some(sentence) = self.cap.enforce(self.folder) {
            self.say(&sentence);
        }
    }

    pub(super) fn say(&mut self, sentence: &str) {
        if !self.said.iter().any(|said| said == sentence) {
            self.said.push(sentence.to_owned());
            self.job.output.say(line(sentence));
        }
    }

    /// Says what could not be written.
    pub(super) fn check(&mut self, outcome: Result<(), String>) {
        outcome.unwrap_or_else(|problem| self.say(&problem));
    }
}

/// Waits for a condition on the shared folder, less and less eagerly.
pub fn wait_until(patience: Duration, mut is_met: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_met() && start.elapsed() < patience {
        std::thread::sleep((Duration::from_millis(10) + start.elapsed() / 8).min(PACE));
    }
}
