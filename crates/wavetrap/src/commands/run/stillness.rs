//! Telling that a job stands still: no output, no work on files, and no change in any stack.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use wavetrap_analysis::Knowledge;
use wavetrap_analysis::polling::{is_pause_after, is_question};
use wavetrap_collect::{Recording, Work};
use wavetrap_model::{RankSet, Sample};

use crate::run_folder::{Folder, now, read_text};
use crate::vendors::AllVendors;

/// How many looks must agree.
const LOOKS: u32 = 8;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Any task that sees progress rewrites this file. Only its changing counts, so clocks may differ.
const ACTIVITY: &str = "activity";
const MOST_QUESTIONS: usize = 16;

/// Each distinct place, with the ranks that are at it.
type Places = BTreeMap<u64, RankSet>;

pub struct Stillness {
    limit: Duration,
    /// Where the job's other tasks are heard, if it has any.
    shared: Option<Folder>,
    activity: String,
    announced: Option<Instant>,
    /// The last output or look: no stacks are read while a job keeps printing.
    last_sign: Instant,
    /// The stacks, and when they were first seen so.
    seen: Option<(Places, Instant)>,
    is_reported: bool,
    /// The places at which ranks have been seen to poll.
    questions: BTreeMap<u64, Sample>,
    work: BTreeMap<(String, u32), Work>,
}

impl Stillness {
    pub fn new(limit: Duration, shared: Option<Folder>) -> Self {
        let (activity, last_sign) = (String::new(), Instant::now());
        Self {
            limit,
            shared,
            activity,
            announced: None,
            last_sign,
            seen: None,
            is_reported: false,
            questions: BTreeMap::new(),
            work: BTreeMap::new(),
        }
    }

    pub fn interval(&self) -> Duration {
        (self.limit / LOOKS).max(SHORTEST_INTERVAL)
    }

    pub fn restart(&mut self) {
        (self.last_sign, self.seen, self.is_reported) = (Instant::now(), None, false);
    }

    pub fn saw_output(&mut self) {
        self.restart();
        self.announce();
    }

    fn announce(&mut self) {
        let is_due = self.announced.is_none_or(|last| last.elapsed() >= self.interval() / 2);
        if let Some(folder) = self.shared.as_ref().filter(|_| is_due) {
            self.activity = format!("{} {}", std::process::id(), now());
            self.announced = Some(Instant::now());
            // In place: on a full disk, a file that exists can still be emptied.
            std::fs::write(folder.scratch(ACTIVITY), &self.activity).ok();
        }
    }

    /// Hears of progress in other tasks.
    pub fn listen(&mut self) {
        let activity = self.shared.as_ref().and_then(|it| read_text(&it.scratch(ACTIVITY)).ok());
        if let Some(activity) = activity.filter(|activity| *activity != self.activity) {
            self.activity = activity;
            self.restart();
        }
    }

    pub fn wants_stacks(&self) -> bool {
        self.last_sign.elapsed() >= self.interval()
    }

    /// Returns whether the stacks have changed, or a rank has got on with its work.
    pub fn saw(&mut self, recording: &Recording) -> bool {
        let places = self.places(recording);
        let work = recording.work();
        let has_worked = |(process, now): (_, &Work)| {
            self.work.get(process).is_some_and(|before| now.is_beyond(before))
        };
        let has_worked = self.seen.is_some() && work.iter().any(has_worked);
        self.work = work;
        self.last_sign = Instant::now();
        let has_changed = has_worked || self.seen.as_ref().is_some_and(|(seen, _)| *seen != places);
        if has_changed {
            self.saw_output();
        }
        self.seen.get_or_insert((places, Instant::now()));
        has_changed
    }

    pub fn is_still(&self) -> bool {
        self.seen.as_ref().is_some_and(|(_, since)| self.last_sign - *since >= self.limit)
    }

    /// The limit, the first time that the job has stood still for that long.
    pub fn newly_hung(&mut self) -> Option<Duration> {
        self.listen();
        (self.is_still() && !std::mem::replace(&mut self.is_reported, true)).then_some(self.limit)
    }

    /// Another task is reporting this hang.
    pub fn leave_to_another(&mut self) {
        self.is_reported = true;
    }

    fn places(&mut self, recording: &Recording) -> Places {
        let seen = Recording::merge(std::slice::from_ref(recording), "");
        let samples = seen.map(|seen| seen.facts.samples).unwrap_or_default();
        let wait = |sample: &Sample| AllVendors.wait(&sample.frames);
        for sample in samples.iter().filter(|it| wait(it).as_ref().is_some_and(is_question)) {
            let place = place(sample).filter(|_| self.questions.len() < MOST_QUESTIONS);
            self.questions.extend(place.map(|place| (place, sample.clone())));
        }
        let mut places = Places::new();
        for sample in &samples {
            let is_its = |(_, question): &(&u64, &Sample)| {
                is_pause_after(&sample.frames, &question.frames, &AllVendors)
            };
            let question = self.questions.iter().find(is_its).map(|(place, _)| *place);
            if let Some(place) = question.or_else(|| place(sample)) {
                *places.entry(place).or_default() |= &sample.ranks;
            }
        }
        places
    }
}

/// A thread that waits spins through a library, and a library's own threads keep waking up.
/// Neither is progress.
fn place(sample: &Sample) -> Option<u64> {
    let is_users =
        |frame: &wavetrap_model::Frame| frame.is_known() && !AllVendors.is_runtime_frame(frame);
    let wait = AllVendors.wait(&sample.frames);
    if !sample.is_main && !sample.frames.iter().any(is_users) {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    sample.process.pid.filter(|_| sample.ranks.is_empty()).hash(&mut hasher);
    wait.as_ref().map(|wait| &wait.call).hash(&mut hasher);
    for frame in &sample.frames[wait.map_or(0, |wait| wait.depth + 1)..] {
        // Python's frames move only with the program, whichever package they are in.
        let is_exact = is_users(frame) || frame.offset.is_none();
        let has_name = if is_exact { frame.line.is_some() } else { frame.function.is_some() };
        let line = frame.line.filter(|_| is_exact);
        (&frame.module, &frame.function, line, frame.offset.filter(|_| !has_name))
            .hash(&mut hasher);
    }
    Some(hasher.finish())
}
