//! When the command has ended: one verdict for a job that failed, and no trace of one that did not.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use wavetrap_model::Signal;

use super::verdict::Verdict;
use super::watch::{Watch, wait_until};
use crate::run_folder::*;

pub const VERDICT: &str = "verdict";
pub const VERDICT_GIVEN: &str = "verdict-given";
/// Tasks that fail together end within this time of each other.
const TOGETHER: Duration = Duration::from_secs(1);
/// mpirun sends `SIGKILL` one second after `SIGTERM`.
const TOGETHER_IN_HASTE: Duration = Duration::from_millis(200);
/// How long the job's last output may take to get through a pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(300);
const SIGPIPE: u32 = 13;
const LONGEST_GATHERING: Duration = Duration::from_secs(10);
const LONGEST_VERDICT: Duration = Duration::from_secs(60);
const LONGEST_VERDICT_IN_HASTE: Duration = Duration::from_millis(800);

impl Watch<'_> {
    /// `status` is absent for a job that could not be ended.
    pub(super) fn end(mut self, status: Option<ExitStatus>) -> Option<ExitStatus> {
        let time = now();
        self.job.output.finish();
        self.notice_output();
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
            self.presence.restore();
            self.presence.mark_failed();
            self.save_logs();
            if !self.may_leave_nothing() {
                self.keep();
            }
        } else if !is_killed {
            self.notice_sanitizers();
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
        status.filter(|_| !is_killed)
    }

    /// Whoever interrupts a job knows why it ended, unless the evidence shows more.
    fn may_leave_nothing(&self) -> bool {
        self.was_told_to_end && self.place.task.is_none() && self.snapshots == 0
    }

    fn new_end(&self) -> End {
        let (task, host) = (self.place.task, self.place.host.clone());
        let printed_at = self.job.output.printed_at().into_iter().map(seconds).collect();
        let was_told = self.was_told_to_end;
        End { task, host, time: now(), was_told, printed_at, ..End::default() }
    }

    /// Returns when the job's verdict has been given, here or by another task.
    fn fail(&mut self, end: &End) {
        self.check(self.folder.write_json(&self.presence.end_file(), end));
        if self.folder.claim(VERDICT) {
            // PMIx has the whole step killed as soon as a rank's connection to it closes.
            let is_doomed = self.place.task.is_some()
                && std::env::var_os("SLURM_PMIXP_ABORT_AGENT_PORT").is_some();
            if is_doomed && !self.has_announced_end && !self.was_told_to_end {
                let again = super::verdict::explain_command(&self.folder.0);
                self.say(&format!(
                    "{} has failed; if no verdict follows, run `{again}`",
                    self.presence.name
                ));
            }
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
            self.save_logs();
            self.keep();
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
        self.save_logs();
        let is_harmless = |verdict: Verdict| !verdict.found_failure;
        if !self.folder.holds_dump() && self.verdict_of(&self.folder.0).is_ok_and(is_harmless) {
            return self.presence.remove();
        }
        self.presence.reopen();
        self.keep();
        self.wait_for_others();
        self.cap_dumps();
        let heading = "the job exited with status 0, but left evidence of a failure";
        self.report(heading, self.verdict_of(&self.folder.0));
    }

    fn give_verdict(&mut self) {
        self.wait_for_others();
        self.cap_dumps();
        let mut verdict = self.verdict_of(&self.folder.0);
        let is_known = self.was_told_to_end && self.snapshots == 0;
        if !(is_known && verdict.as_ref().is_ok_and(|it| !it.has_cause)) {
            if !self.folder.scratch(PUBLISHED).exists() {
                self.keep();
                // It names the files where they are now.
                verdict = self.verdict_of(&self.folder.0);
            }
            let is_stopped =
                self.was_told_to_end && !verdict.as_ref().is_ok_and(|it| it.found_failure);
            self.report(
                if is_stopped { "the job was told to end" } else { "the job failed" },
                verdict,
            );
        } else if self.may_leave_nothing() && !self.presence.is_published() {
            return self.presence.remove();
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
}
