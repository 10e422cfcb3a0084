//! Watching a job until it ends.
//!
//! Where each task has its own `run`, they speak through files. Whichever first has something to
//! report claims it, and the others see that at their next look.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use wavetrap_collect::Recording;
use wavetrap_collect::supervise::{Notice, Supervised, ask_helper};

use super::dumps::Cap;
use super::place::Place;
use super::stillness::Stillness;
use super::{Arguments, line};
use crate::run_folder::{DUMP_COMING, Folder, PUBLISHED, Presence};

/// Each task looks at the shared folder this often, or more often for a short `--hang-after`.
const PACE: Duration = Duration::from_secs(1);
/// A launcher passes one `SIGQUIT` on to every task, and some hear of the snapshot first.
const SAME_REQUEST: Duration = Duration::from_secs(1);
/// Output this close to a job's end is part of its ending, not of its going on.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// For a helper to reach the job's nodes, which have a minute to answer.
const LONGEST_LOOK: Duration = Duration::from_secs(150);
const LONGEST_MOVE: Duration = Duration::from_secs(10);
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
    /// When the job first wrote after the last snapshot.
    wrote_again: Option<Instant>,
    pub(super) was_told_to_end: bool,
    pub(super) has_announced_end: bool,
    pub(super) has_looked_last: bool,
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
            job,
            stillness: arguments.hang_after.map(|limit| Stillness::new(limit, shared)),
            cap: Cap::new(arguments),
            snapshots: 0,
            snapshot_at: None,
            wrote_again: None,
            was_told_to_end: false,
            has_announced_end: false,
            has_looked_last: false,
            has_dumped: false,
            said: Vec::new(),
        }
    }

    /// Returns the job's status, or none if it was ended as hung.
    pub fn run(mut self) -> Option<ExitStatus> {
        let pace = self.stillness.as_ref().map_or(PACE, |it| it.interval().min(PACE));
        let mut next_look = Instant::now() + pace;
        loop {
            let notice = self.job.notice(next_look.saturating_duration_since(Instant::now()));
            let is_asked = self.hear(notice);
            if notice == Some(Notice::Terminating) {
                self.look_before_termination();
            }
            if let Some(status) = self.job.status() {
                return self.end(Some(status));
            }
            self.answer_dying_rank();
            if is_asked && self.snapshot_at.is_none_or(|last| last.elapsed() > SAME_REQUEST) {
                self.lead_snapshot(None);
            }
            if Instant::now() >= next_look {
                // We may have been frozen with the job.
                if next_look.elapsed() > pace + PACE {
                    self.stillness.iter_mut().for_each(Stillness::saw_output);
                }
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
            Some(Notice::Ending | Notice::Terminating) => self.was_told_to_end = true,
            Some(Notice::Continued) => self.stillness.iter_mut().for_each(Stillness::saw_output),
            _ => {}
        }
        notice == Some(Notice::Quit)
    }

    pub(super) fn is_to_be_killed(&self) -> bool {
        self.arguments.kill_on_hang && self.folder.scratch(KILL_ORDER).exists()
    }

    fn look(&mut self) {
        self.notice_output();
        if self.place.task.is_none_or(|task| task == 0) && Instant::now() >= self.cap.next_due {
            self.cap_dumps();
            // At once, since the job may yet be killed with all that watches it.
            if self.cap.has_dumps && !self.has_asked_for_dumps() {
                self.publish();
            }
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
        if stillness.wants_look() {
            self.look_for_progress();
        }
        if let Some(limit) = self.stillness.as_mut().and_then(Stillness::newly_hung) {
            self.lead_snapshot(Some(limit));
        }
    }

    pub(super) fn notice_output(&mut self) {
        if self.job.output.has_grown() {
            self.stillness.iter_mut().for_each(Stillness::saw_output);
            self.wrote_again = self.wrote_again.or(self.snapshot_at.map(|_| Instant::now()));
        }
    }

    pub(super) fn look_for_progress(&mut self) {
        let recording = self.stillness.is_some().then(|| self.record(None));
        if self.stillness.as_mut().zip(recording).is_some_and(|(it, seen)| it.saw(&seen)) {
            self.outlive_snapshot();
        }
        self.notice_output();
    }

    /// Runs `wavetrap run-helper TASK` on this `run`'s processes, and returns its output.
    fn reach(&self, task: &str, option: Option<String>) -> Result<String, String> {
        let mut words: Vec<OsString> = vec!["run-helper".into(), task.into()];
        words.extend([self.folder.0.clone().into(), self.job.pid().to_string().into()]);
        words.extend(self.place.task.map(|_| "--task".into()));
        words.extend(option.map(Into::into));
        ask_helper(&words, LONGEST_LOOK).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// With `samples`, for a snapshot.
    pub(super) fn record(&self, samples: Option<u32>) -> Recording {
        match self.reach("look", samples.map(|count| format!("--samples={count}"))) {
            Ok(text) => Recording::parse(&text).unwrap_or_default(),
            Err(why) => Recording::failed(format!("reading the stacks {why}")),
        }
    }

    /// Returns whether any process took the request.
    pub(super) fn trigger_dumps(&self, wants_recorder: bool) -> bool {
        self.reach("dump", wants_recorder.then(|| "--recorder".to_owned()))
            .is_ok_and(|text| text.contains(super::reach::DUMP_IS_COMING))
    }

    fn has_asked_for_dumps(&self) -> bool {
        [DUMP_ORDER, DUMP_COMING].iter().any(|name| self.folder.scratch(name).exists())
    }

    /// From now on the folder stays, where the user looks for it.
    pub(super) fn keep(&mut self) {
        self.presence.restore();
        self.presence.mark_failed();
        self.publish();
    }

    fn publish(&mut self) {
        if self.folder.0.exists() && !self.folder.scratch(PUBLISHED).exists() {
            // After the move, only what is named as a dump is known to be one.
            if self.folder.claim("last-cap") {
                self.cap_dumps();
            }
            self.check(self.presence.publish());
            wait_until(LONGEST_MOVE, || self.folder.scratch(PUBLISHED).exists());
        }
    }

    pub(super) fn took_snapshot(&mut self) {
        (self.snapshot_at, self.wrote_again) = (Some(Instant::now()), None);
    }

    /// Asks the devices of this `run`'s processes for dumps, once.
    pub(super) fn dump_devices(&mut self) -> bool {
        self.has_dumped = true;
        // Writing the recorder starts a thread from a signal's handler, which only a doomed job risks.
        let is_coming = self
            .trigger_dumps(self.arguments.kill_on_hang && !self.arguments.leaves_alone("pytorch"));
        is_coming.then(|| self.folder.claim(DUMP_COMING)).is_some()
    }

    pub(super) fn cap_dumps(&mut self) {
        if let Some(sentence) = self.cap.enforce(self.presence) {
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
