//! Most hangs end by the scheduler's `SIGTERM`, so the stacks are saved before it is passed on.
//!
//! A scheduler may signal every process at once. Each rank then sees our mark, and has itself read.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use super::watch::Watch;
use crate::run_folder::*;

/// Stacks are kept only if the job has run or been silent this long. Else it was just interrupted.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);
const SHORTEST_SILENCE: Duration = Duration::from_millis(1500);
/// One sample tells a hang from slow work only after this, or after half of the job's time.
const LONG_SILENCE: Duration = Duration::from_secs(300);
const BETWEEN_LOANS: Duration = Duration::from_millis(200);

impl Watch<'_> {
    pub(super) fn look_before_termination(&mut self) {
        if !self.presence.has_failed() && !self.has_looked_last && !self.is_to_be_killed() {
            self.has_looked_last = true;
            self.look_last();
        }
        self.job.pass_termination_on();
    }

    fn look_last(&mut self) -> Option<()> {
        let is_first = self.folder.mark_terminating(self.snapshots + 1);
        let (number, snapshot) = self.folder.terminating()?;
        self.notice_output();
        let age = Duration::try_from_secs_f64(now() - self.presence.manifest.started).ok()?;
        let printed = self.job.output.printed_at().pop();
        let silence =
            printed.map_or(age, |at| SystemTime::now().duration_since(at).unwrap_or_default());
        let may_be_working = silence < LONG_SILENCE.min(age / 2).max(SHORTEST_SILENCE);
        // Of a job's tasks, any one that may be working speaks for all.
        if is_first || may_be_working {
            let occasion = Occasion { may_be_working, ..Occasion::default() };
            self.folder.write_json(&snapshot.join(OCCASION), &occasion).ok();
        }
        let is_kept = silence >= SHORTEST_SILENCE || age >= SHORTEST_LIFE;
        let (presence, (done, waiting)) = (self.presence, channel::<()>());
        let recording = std::thread::scope(|scope| {
            // We are killed with the batch script, so what the ranks save is shown as it comes.
            scope.spawn(move || {
                while is_first
                    && is_kept
                    && waiting.recv_timeout(BETWEEN_LOANS) == Err(RecvTimeoutError::Timeout)
                {
                    presence.lend().ok();
                }
            });
            let _until_recorded = done;
            self.record(Some(1))
        });
        self.job.pass_termination_on();
        // Ranks that had the signal themselves are gone by now, which is no problem to report.
        if !recording.work().is_empty() {
            let path = snapshot.join(format!("{}.{RECORDING_ENDING}", self.presence.name));
            self.folder.write(&path, recording.to_string().as_bytes()).ok();
        }
        if is_kept {
            self.snapshots = number;
            self.save_logs();
            // We may be killed before the job ends.
            if is_first && self.job.status().is_none() {
                self.presence.lend().ok();
            }
        }
        Some(())
    }
}
