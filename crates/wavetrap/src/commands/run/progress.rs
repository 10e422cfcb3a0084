//! What has changed in a job between two looks.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use wavetrap_analysis::Knowledge;
use wavetrap_analysis::polling::{is_pause_after, is_question};
use wavetrap_collect::{Recording, Work};
use wavetrap_model::{Awaited, Frame, Frames, RankSet, Sample, base_name};

use crate::vendors::AllVendors;

const MOST_QUESTIONS: usize = 16;
/// How the names of the libraries start whose own threads spin while they have nothing to do.
const IDLE_SPINNERS: [&str; 14] = [
    "libnccl",
    "librccl",
    "libhccl",
    "libmpi",
    "libopen-pal",
    "libpmix",
    "libuc",
    "libfabric",
    "libpsm",
    "libcuda.",
    "libhsa",
    "libamdhip",
    "libze_",
    "libascend",
];

/// Why a job that stands still may be healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Unread,
    Computing,
    Suspended,
}

impl Doubt {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unread => "unread",
            Self::Computing => "computing",
            Self::Suspended => "suspended",
        }
    }

    pub fn named(text: &str) -> Self {
        let mut all = [Self::Computing, Self::Suspended].into_iter();
        all.find(|doubt| text.starts_with(doubt.name())).unwrap_or(Self::Unread)
    }

    /// To follow "but".
    pub fn words(self) -> &'static str {
        match self {
            Self::Unread => "some of its processes could not be read",
            Self::Computing => "a rank is computing, and may only be slow",
            Self::Suspended => "one of its processes is suspended",
        }
    }
}

#[derive(Default)]
pub struct Change {
    pub has_moved: bool,
    pub doubt: Option<Doubt>,
}

/// Each distinct place, with whether it is a wait, and the ranks that are at it.
type Places = BTreeMap<(u64, bool), RankSet>;

struct Look {
    time: Instant,
    places: Places,
    work: BTreeMap<(String, u32), Work>,
}

#[derive(Default)]
pub struct Progress {
    last: Option<Look>,
    /// The places at which ranks have been seen to poll.
    questions: BTreeMap<u64, Sample>,
    waits_for_ranks: bool,
}

impl Progress {
    pub fn forget(&mut self) {
        self.last = None;
    }

    /// Whether, at the last look, a rank that is not suspended was waiting for others.
    pub fn waits_for_ranks(&self) -> bool {
        self.waits_for_ranks
    }

    pub fn saw(&mut self, recording: &Recording) -> Change {
        let (time, work) = (Instant::now(), recording.work());
        let suspended: RankSet =
            work.values().filter(|it| it.is_suspended).filter_map(|it| it.rank).collect();
        let now = Look { time, places: self.places(recording, &suspended), work };
        let mut change = self.last.take().map(|last| self.change(&last, &now)).unwrap_or_default();
        if now.work.values().any(|it| it.is_suspended) {
            change.doubt = Some(Doubt::Suspended);
        } else if now.work.is_empty() || !recording.is_whole() {
            change.doubt = change.doubt.or(Some(Doubt::Unread));
        }
        self.last = Some(now);
        change
    }

    fn change(&self, last: &Look, now: &Look) -> Change {
        let mut change = Change { has_moved: !last.work.keys().eq(now.work.keys()), doubt: None };
        let mut computing = BTreeSet::new();
        for (work, before) in now.work.iter().filter_map(|(at, it)| Some((it, last.work.get(at)?)))
        {
            change.has_moved |=
                work.is_beyond(before) || (before.is_suspended && !work.is_suspended);
            if work.busy_since(before, now.time - last.time).any(|it| !self.is_waiting(&it.frames))
            {
                computing.insert(work.rank);
                change.doubt = Some(Doubt::Computing);
            }
        }
        // A rank in an endless loop is at another line each time, and still holds the others up.
        let without_computing = |places: &Places| {
            let rest = |(&(place, is_wait), ranks): (&(u64, bool), &RankSet)| {
                let is_kept = |rank: &u32| is_wait || !computing.contains(&Some(*rank));
                let ranks: Vec<u32> = ranks.iter().filter(is_kept).collect();
                (!ranks.is_empty()).then_some((place, ranks))
            };
            places.iter().filter_map(rest).collect::<Vec<_>>()
        };
        change.has_moved |= match computing.is_empty() {
            true => last.places != now.places,
            false => without_computing(&last.places) != without_computing(&now.places),
        };
        change
    }

    /// Whether a thread that keeps a core busy is only spinning until something else happens.
    fn is_waiting(&self, frames: &Frames) -> bool {
        let is_users = |frame: &Frame| frame.is_known() && !AllVendors.is_runtime_frame(frame);
        let is_spinner = |frame: &Frame| {
            let module = frame.module.as_deref().map_or("", base_name);
            IDLE_SPINNERS.iter().any(|start| module.starts_with(start))
        };
        let is_barrier = |frame: &Frame| {
            let name = frame.function.as_deref().unwrap_or_default();
            ["gomp_barrier_wait", "gomp_team_barrier_wait", "__kmp_wait"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        AllVendors.wait(frames).is_some()
            || self.question_of(frames).is_some()
            || frames.iter().take_while(|frame| !is_users(frame)).any(is_barrier)
            || (frames.iter().any(is_spinner) && !frames.iter().any(is_users))
    }

    /// The place at which a loop polls, if `frames` are that loop's sleep.
    fn question_of(&self, frames: &[Frame]) -> Option<u64> {
        let is_its =
            |(_, question): &(&u64, &Sample)| is_pause_after(frames, &question.frames, &AllVendors);
        self.questions.iter().find(is_its).map(|(place, _)| *place)
    }

    fn places(&mut self, recording: &Recording, suspended: &RankSet) -> Places {
        let seen = Recording::merge(std::slice::from_ref(recording), "");
        let samples = seen.map(|seen| seen.facts.samples).unwrap_or_default();
        let wait = |sample: &Sample| AllVendors.wait(&sample.frames);
        for sample in samples.iter().filter(|it| wait(it).as_ref().is_some_and(is_question)) {
            let place = place(sample).filter(|_| self.questions.len() < MOST_QUESTIONS);
            self.questions.extend(place.map(|place| (place, sample.clone())));
        }
        let mut places = Places::new();
        self.waits_for_ranks = false;
        for sample in &samples {
            let (question, wait) = (self.question_of(&sample.frames), wait(sample));
            let is_wait = question.is_some() || wait.is_some();
            self.waits_for_ranks |= wait.is_some_and(|it| it.awaited == Awaited::Ranks)
                && sample.ranks.iter().any(|rank| !suspended.contains(rank));
            if let Some(place) = question.or_else(|| place(sample)) {
                *places.entry((place, is_wait)).or_default() |= &sample.ranks;
            }
        }
        places
    }
}

/// A thread that waits spins through a library, and a library's own threads keep waking up.
/// Neither is progress.
fn place(sample: &Sample) -> Option<u64> {
    let is_users = |frame: &Frame| frame.is_known() && !AllVendors.is_runtime_frame(frame);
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
