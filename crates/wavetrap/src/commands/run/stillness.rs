//! Telling that a job stands still, and whether that proves it stuck.
//!
//! It stands still while no rank prints, gets on with its files, or moves to another line. That is
//! proof only if, all the while, no thread was computing and no process was suspended.

use std::time::{Duration, Instant};

use wavetrap_collect::Recording;

use super::progress::{Change, Doubt, Progress};
use crate::run_folder::{Folder, now, read_text};

/// How many looks must agree.
const LOOKS: u32 = 8;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Any task that sees progress, or has a doubt, rewrites the file for that. Only its changing
/// counts, so clocks may differ.
const ACTIVITY: &str = "activity";
const DOUBT: &str = "doubt";

/// A file through which the tasks of a job tell each other of something.
#[derive(Default)]
struct Channel {
    text: String,
    told: Option<Instant>,
}

pub struct Stillness {
    limit: Duration,
    /// Where the job's other tasks are heard, if it has any.
    shared: Option<Folder>,
    activity: Channel,
    doubts: Channel,
    progress: Progress,
    /// The last output or look: nothing is read while a job keeps printing.
    last_sign: Instant,
    /// Since when, and for how many looks, nothing has changed.
    since: Option<(Instant, u32)>,
    /// The last one, when it arose, and how many looks there have been since.
    doubt: Option<(Doubt, Instant, u32)>,
    /// Whether this stillness has been reported, and if so, whether as proven.
    reported: Option<bool>,
}

impl Channel {
    fn tell(&mut self, folder: &Folder, name: &str, word: &str, at_most_every: Duration) {
        if self.told.is_none_or(|last| last.elapsed() >= at_most_every) {
            self.text = format!("{word} {} {}", std::process::id(), now());
            self.told = Some(Instant::now());
            // In place: on a full disk, a file that exists can still be emptied.
            std::fs::write(folder.scratch(name), &self.text).ok();
        }
    }

    /// What another task has newly written.
    fn hear(&mut self, folder: &Folder, name: &str) -> Option<&str> {
        self.text = read_text(&folder.scratch(name)).ok().filter(|text| *text != self.text)?;
        Some(&self.text)
    }
}

impl Stillness {
    pub fn new(limit: Duration, shared: Option<Folder>) -> Self {
        let (activity, doubts, progress, since, doubt, reported) = Default::default();
        let last_sign = Instant::now();
        Self { limit, shared, activity, doubts, progress, last_sign, since, doubt, reported }
    }

    pub fn interval(&self) -> Duration {
        (self.limit / LOOKS).max(SHORTEST_INTERVAL)
    }

    fn restart(&mut self) {
        (self.last_sign, self.since, self.reported) = (Instant::now(), None, None);
        self.progress.forget();
    }

    pub fn saw_output(&mut self) {
        self.restart();
        self.announce();
    }

    fn announce(&mut self) {
        let every = self.interval() / 2;
        self.shared.iter().for_each(|folder| self.activity.tell(folder, ACTIVITY, "", every));
    }

    /// Hears of progress and doubts in other tasks.
    pub fn listen(&mut self) {
        let Some(folder) = self.shared.clone() else { return };
        if let Some(text) = self.doubts.hear(&folder, DOUBT) {
            self.doubt = Some((Doubt::named(text), Instant::now(), 0));
        }
        if self.activity.hear(&folder, ACTIVITY).is_some() {
            self.restart();
        }
    }

    pub fn wants_look(&self) -> bool {
        self.last_sign.elapsed() >= self.interval()
    }

    /// Returns whether the job has got on since the last look.
    pub fn saw(&mut self, recording: &Recording) -> bool {
        let Change { has_moved, doubt } = self.progress.saw(recording);
        self.last_sign = Instant::now();
        if has_moved {
            (self.since, self.reported) = (None, None);
            self.announce();
        }
        self.doubt.iter_mut().for_each(|(.., looks)| *looks += 1);
        if let Some(doubt) = doubt {
            self.doubt = Some((doubt, self.last_sign, 0));
            let tell = |folder| self.doubts.tell(folder, DOUBT, doubt.name(), Duration::ZERO);
            self.shared.iter().for_each(tell);
        }
        self.since.get_or_insert((self.last_sign, 0)).1 += 1;
        has_moved
    }

    /// Time alone is not enough: we may have been suspended with the job, and have seen none of it.
    pub fn is_still(&self) -> bool {
        let enough = (self.limit.div_duration_f64(self.interval()) as u32).clamp(2, LOOKS / 2);
        let is_long = |(since, looks)| self.last_sign - since >= self.limit && looks > enough;
        self.since.is_some_and(is_long)
    }

    /// Why the job may be healthy for all its stillness.
    pub fn doubt(&self) -> Option<Doubt> {
        // Time alone lifts no doubt: on a crowded node, all of it may pass between two looks.
        let (doubt, at, looks) = self.doubt?;
        (at.elapsed() < self.limit + self.interval() || looks <= LOOKS / 2).then_some(doubt)
    }

    /// Returns the limit when the job first stands still that long, and again once proven stuck.
    pub fn newly_hung(&mut self) -> Option<Duration> {
        self.listen();
        let is_proven = self.doubt().is_none();
        // Work or a pause that holds nobody up is no news.
        let is_news = is_proven || self.progress.waits_for_ranks();
        let is_new = self.is_still() && is_news && self.reported < Some(is_proven);
        is_new.then(|| {
            self.reported = Some(is_proven);
            self.limit
        })
    }

    /// Another task is reporting this stillness.
    pub fn leave_to_another(&mut self) {
        self.reported = self.reported.max(Some(self.doubt().is_none()));
    }
}
