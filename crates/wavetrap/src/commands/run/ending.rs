//! When the command has ended: one verdict for a job that failed, and no trace of one that did not.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use wavetrap_collect::supervise::exit_like;
use wavetrap_model::{Role, Signal};

use super::watch::{Watch, wait_until};
use crate::run_folder::*;

pub const VERDICT: &str = "verdict";
pub const VERDICT_GIVEN: &str = "verdict-given";
/// As `timeout` exits.
const ENDED_AS_HUNG: u8 = 124;
/// Tasks that fail together end within this time of each other.
const TOGETHER: Duration = Duration::from_secs(1);
/// mpirun sends `SIGKILL` one second after `SIGTERM`.
const TOGETHER_IN_HASTE: Duration = Duration::from_millis(200);
/// For what has been written to get through a pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(300);
const SIGPIPE: u32 = 13;
const LONGEST_GATHERING: Duration = Duration::from_secs(10);
const LONGEST_VERDICT: Duration = Duration::from_secs(60);
const LONGEST_VERDICT_IN_HASTE: Duration = Duration::from_millis(800);

impl Watch<'_> {
    /// `status` is absent for a job that could not be ended.
    pub(super) fn end(mut self, status: Option<ExitStatus>) -> ExitCode {
        let time = now();
        self.job.output.finish();
        let has_failed = status.is_none_or(|status| !status.success());
        // Our own copy of the signal that ended the job may still be on its way.
        self.hear_all(if has_failed { Duration::from_millis(5) } else { Duration::ZERO });
        let is_killed = self.is_to_be_killed();
        let signal = status.and_then(|status| status.signal()).map(i32::unsigned_abs);
        // A reader such as `head` has had enough.
        self.was_told_to_end |= is_killed || signal == Some(SIGPIPE);
        // A launcher that clears up after a failure may reach the command long before us.
        self.was_told_to_end |=
            matches!(signal.map(Signal), Some(Signal::TERMINATE | Signal::KILL))
                && self.folder.scratch(VERDICT_GIVEN).exists();
        let end = End {
            time,
            exit_code: status.and_then(|status| status.code()),
            signal,
            ..self.new_end()
        };
        let has_failed = has_failed || is_killed;
        // What a job prints as we end it would only bury the hang.
        if !is_killed && (has_failed || self.presence.has_failed()) {
            self.presence.mark_failed();
            self.save_logs();
        }
        if has_failed && !self.has_announced_end {
            self.fail(&end);
        } else if self.place.task.is_some() && !self.has_announced_end {
            self.folder.write_json(&self.presence.end_file(), &end).ok();
        }
        if self.presence.leave() {
            self.close();
        }
        if self.presence.has_failed() {
            self.presence.tidy();
        }
        match status.filter(|_| !is_killed) {
            Some(status) => exit_like(status),
            None => ExitCode::from(ENDED_AS_HUNG),
        }
    }

    fn new_end(&self) -> End {
        let (task, host) = (self.place.task, self.place.host.clone());
        End { task, host, time: now(), was_told: self.was_told_to_end, ..End::default() }
    }

    /// Returns when the job's verdict has been given, here or by another task.
    fn fail(&mut self, end: &End) {
        self.check(self.folder.write_json(&self.presence.end_file(), end));
        if self.folder.claim(VERDICT) {
            self.give_verdict();
        } else {
            // The launcher would end the task that is reporting as soon as this one ends.
            let patience = if end.was_told { LONGEST_VERDICT_IN_HASTE } else { LONGEST_VERDICT };
            wait_until(patience, || self.folder.scratch(VERDICT_GIVEN).exists());
        }
    }

    /// An MPI process that is about to take the job down waits for us: see the crash handler.
    pub(super) fn answer_dying_rank(&mut self) -> Option<()> {
        let file = self.folder.scratch(&format!("ending{}", self.place.task?));
        let text = read_text(&file).ok()?;
        let (how, number) = text.strip_suffix('\n')?.split_once(' ')?;
        if !std::mem::replace(&mut self.has_announced_end, true) {
            let end = match how {
                "signal" => End { signal: number.parse().ok(), ..self.new_end() },
                _ => End {
                    exit_code: number.parse().ok(),
                    is_mpi_abort: how == "abort",
                    ..self.new_end()
                },
            };
            std::thread::sleep(LAST_OUTPUT);
            self.presence.mark_failed();
            self.save_logs();
            self.fail(&end);
            std::thread::sleep(LAST_OUTPUT);
        }
        std::fs::remove_file(file).ok()
    }

    fn hear_all(&mut self, patience: Duration) {
        while let Some(notice) = self.job.notice(patience) {
            self.hear(Some(notice));
        }
    }

    /// Every task has succeeded, by its exit status.
    fn close(&mut self) {
        if !self.folder.holds_failure() {
            return self.presence.remove();
        }
        self.presence.reopen();
        self.save_logs();
        self.wait_for_others();
        self.cap_dumps();
        self.report("the job exited with status 0, but left evidence of a failure", None);
    }

    fn give_verdict(&mut self) {
        self.wait_for_others();
        self.cap_dumps();
        match self.verdict() {
            // Whoever interrupts a job knows why it ended.
            Ok(report)
                if self.was_told_to_end
                    && self.snapshots == 0
                    && report.findings.iter().all(|it| it.role != Role::Cause) =>
            {
                if self.place.task.is_none() {
                    self.presence.leave();
                    self.presence.remove();
                }
            }
            verdict => {
                let has_cause = verdict.as_ref().is_ok_and(|report| report.found_failure());
                let is_stopped = self.was_told_to_end && !has_cause;
                let heading = if is_stopped { "the job was told to end" } else { "the job failed" };
                self.show(heading, verdict, None);
            }
        }
        self.folder.claim(VERDICT_GIVEN);
    }

    /// Until they have all ended, or none has for a while.
    fn wait_for_others(&mut self) {
        let Some(tasks) = self.place.tasks else { return };
        let mut last = (0, Instant::now());
        wait_until(LONGEST_GATHERING, || {
            self.hear_all(Duration::ZERO);
            let ended = listed(&self.folder.path(ENDS)).len();
            if ended != last.0 {
                last = (ended, Instant::now());
            }
            let together = if self.was_told_to_end { TOGETHER_IN_HASTE } else { TOGETHER };
            ended >= tasks as usize || last.1.elapsed() > together
        });
    }

    pub(super) fn save_logs(&mut self) {
        let save = |(stream, log): (&str, Vec<u8>)| {
            let name = format!("{}.{stream}.log", self.presence.name);
            self.folder.write(&self.folder.path(OUTPUT).join(name), &log)
        };
        let logs = self.job.output.logs().filter(|(_, log)| !log.is_empty());
        let mut outcomes: Vec<_> = logs.map(save).collect();
        outcomes
            .push(self.folder.save_kernel_log(&self.place.host, self.presence.manifest.started));
        outcomes.into_iter().for_each(|outcome| self.check(outcome));
    }
}
