//! Saving the stacks of a job that goes on, on request or because it hangs.

use std::time::Duration;

use wavetrap_collect::Recording;

use super::dumps;
use super::watch::{DUMP_ORDER, KILL_ORDER, Watch, wait_until};
use crate::run_folder::*;

/// Enough to tell stuck from moving.
const SAMPLES: u32 = 3;
/// How long to wait for the other tasks. NFS may hide a new file from them for half of that.
const PATIENCE: Duration = Duration::from_secs(60);

fn request(number: u32) -> String {
    format!("snapshot{number}")
}

impl Watch<'_> {
    /// Adds this task's part to the snapshots that others have begun.
    pub(super) fn follow_snapshots(&mut self) {
        let before = self.snapshots;
        while self.folder.scratch(&request(self.snapshots + 1)).exists() {
            self.snapshots += 1;
        }
        if self.snapshots != before {
            self.contribute();
            let occasion =
                read_json::<Occasion>(&self.folder.snapshot(self.snapshots).join(OCCASION));
            if occasion.is_ok_and(|occasion| occasion.stood_still.is_some()) {
                self.stillness.iter_mut().for_each(|stillness| stillness.leave_to_another());
            }
        }
    }

    fn contribute(&mut self) -> Recording {
        let recording = self.record(Some(SAMPLES));
        // Before the file, so that whoever reports knows of any progress here.
        self.look_for_progress();
        // Unlike a driver's dump, the agent's does a process no harm.
        if self.arguments.tools.rocm_agent {
            dumps::ask_agents(self.folder, || self.trigger_dumps(false));
        }
        self.save_logs();
        let name = format!("{}.{RECORDING_ENDING}", self.presence.name);
        let path = self.folder.snapshot(self.snapshots).join(name);
        self.check(self.folder.write(&path, recording.to_string().as_bytes()));
        self.took_snapshot();
        recording
    }

    /// Takes a snapshot of the whole job and reports it, unless another task is doing so.
    pub(super) fn lead_snapshot(&mut self, stood_still: Option<Duration>) {
        if !self.folder.claim(&request(self.snapshots + 1)) {
            return self.follow_snapshots();
        }
        self.snapshots += 1;
        let folder = self.folder.snapshot(self.snapshots);
        let occasion = Occasion {
            stood_still: stood_still.map(|time| time.as_secs_f64()),
            ..Occasion::default()
        };
        self.check(self.folder.write_json(&folder.join(OCCASION), &occasion));
        let own = self.contribute();
        let part = |name: &String| folder.join(format!("{name}.{RECORDING_ENDING}"));
        let others =
            || self.presence.running().into_iter().filter(|name| *name != self.presence.name);
        wait_until(PATIENCE, || others().all(|name| part(&name).exists()));
        let Some(limit) = stood_still else {
            self.report_snapshot("a snapshot, as SIGQUIT asked; the job goes on", &folder, false);
            return self.took_snapshot();
        };
        self.notice_output();
        self.stillness.iter_mut().for_each(|stillness| stillness.listen());
        let is_still = self.stillness.as_ref().is_some_and(|stillness| stillness.is_still());
        if !is_still || (self.place.task.is_none() && self.job.status().is_some()) {
            return self.outlive_snapshot();
        }
        let parts = listed(&folder)
            .into_iter()
            .filter_map(|path| Recording::parse(&read_text(&path).ok()?));
        let parts: Vec<Recording> = parts.chain([own]).collect();
        self.report_hang(limit, &parts);
    }

    fn report_hang(&mut self, limit: Duration, parts: &[Recording]) {
        let folder = self.folder.snapshot(self.snapshots);
        let seconds = limit.as_secs_f64();
        if let Some(doubt) = self.unseen(parts) {
            let unsure = Occasion::default();
            self.check(self.folder.write_json(&folder.join(OCCASION), &unsure));
            let heading = format!("no output for {seconds} s, but {doubt}; the job goes on");
            return self.report_snapshot(&heading, &folder, false);
        }
        if let Some(doubt) = self.stillness.as_ref().and_then(|it| it.doubt()) {
            self.check(self.folder.write_json(&folder.join(OCCASION), &Occasion::default()));
            let heading = format!("ranks have waited for {seconds} s, but {}", doubt.words());
            self.report_snapshot(&format!("{heading}; the job goes on"), &folder, true);
            return self.took_snapshot();
        }
        if self.arguments.dumps_on_hang() && self.folder.claim(DUMP_ORDER) {
            self.dump_devices();
            if self.place.task.is_some() {
                let pace =
                    self.stillness.as_ref().map(|it| it.interval().min(Duration::from_secs(1)));
                std::thread::sleep(2 * pace.unwrap_or_default());
            }
            dumps::wait_for_triggered(self.folder, || self.cap.enforce(self.presence));
        }
        let is_ended = self.arguments.kill_on_hang;
        let sequel = if is_ended { "it is being ended" } else { "it goes on" };
        if is_ended {
            self.keep();
        }
        self.report_snapshot(
            &format!("the job has stood still for {seconds} s; {sequel}"),
            &folder,
            true,
        );
        if is_ended {
            self.folder.claim(super::ending::VERDICT);
            self.folder.claim(super::ending::VERDICT_GIVEN);
            self.folder.claim(KILL_ORDER);
            self.keep_last_snapshot_if_killed();
        }
        self.took_snapshot();
    }

    /// Why some ranks may be moving without our seeing it.
    fn unseen(&self, parts: &[Recording]) -> Option<String> {
        if parts.iter().any(Recording::was_refused) {
            return Some("not every stack may be read (see `wavetrap doctor`)".to_owned());
        }
        if let Some(tasks) = self.place.tasks {
            let known = self.presence.running().len() + listed(&self.folder.path(ENDS)).len();
            return (known < tasks as usize).then(|| {
                format!("only {known} of {tasks} tasks share this folder (give all the same --out)")
            });
        }
        let reached: Vec<String> = parts.iter().flat_map(Recording::nodes).collect();
        let short = |host: &str| host.split('.').next().map(str::to_owned);
        let processes = Processes::read(self.folder);
        let beyond = processes
            .hosts()
            .into_iter()
            .find(|host| !reached.iter().any(|it| short(it) == short(host)));
        let size = |part| Recording::merge(std::slice::from_ref(part), "").ok()?.facts.job_size;
        // A launcher that uses ssh gives its remote ranks none of our settings.
        let is_partial = parts
            .iter()
            .filter_map(size)
            .any(|size| processes.rank_count() < size as usize && processes.rank_count() > 0);
        (beyond.is_some() || is_partial).then(|| {
            "ranks on other nodes cannot be seen (put `wavetrap run` inside the launcher)"
                .to_owned()
        })
    }

    pub(super) fn outlive_snapshot(&mut self) {
        if self.snapshots > 0 {
            let marker = self.folder.snapshot(self.snapshots).join(OUTLIVED);
            if !marker.exists() {
                self.folder.write(&marker, &[]).ok();
                self.presence.lend_too(&marker);
            }
            self.keep_last_snapshot_if_killed();
        }
    }

    /// Ranks stir as their peers are ended, which is not the job going on.
    fn keep_last_snapshot_if_killed(&self) {
        if self.is_to_be_killed() {
            std::fs::remove_file(self.folder.snapshot(self.snapshots).join(OUTLIVED)).ok();
        }
    }
}
