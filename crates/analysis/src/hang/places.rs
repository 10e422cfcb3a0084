//! Where in the user's code each rank stands. Inside a library, ranks that spin differ by chance.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::{
    Awaited, Frame, Granularity::Line, HOST, Note, RankSet, Sample, Wait, base_name, note,
};

use super::members::Members;
use super::polling::{is_pause_after, is_question};
use crate::Knowledge;

/// The most places of polling that are considered: each is compared with every other place.
const MOST_QUESTIONS: usize = 16;

pub struct Place<'a> {
    /// The first that was seen here.
    pub sample: &'a Sample,
    pub wait: Option<Wait>,
    /// The user's frames, outermost first.
    pub path: Vec<&'a Frame>,
    /// Who was here in any round.
    pub members: RankSet,
    /// How many samples it stands for.
    pub sightings: usize,
}

impl Place<'_> {
    pub fn awaits(&self, awaited: Awaited) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.awaited == awaited)
    }

    pub fn is_waiting(&self) -> bool {
        self.awaits(Awaited::Ranks) || self.awaits(Awaited::Device)
    }

    /// The frames from the waiting call outwards.
    pub fn frames(&self) -> &[Frame] {
        &self.sample.frames[self.wait.as_ref().map_or(0, |wait| wait.depth)..]
    }

    /// `in MPI_Barrier at ring.c:19`, `in load_batch at data.py:4`.
    pub fn describe(&self, vendors: &dyn Knowledge) -> Note {
        let frames = self.frames();
        let named = frames.iter().find(|frame| frame.function.is_some());
        let frame = self.path.last().copied().or(named);
        let name = (self.wait.as_ref().map(|wait| wait.call.clone()))
            .or_else(|| Some(format!("kernel {}", self.sample.kernel.as_ref()?.name)))
            .or_else(|| Some(crate::wording::short_name(frame?.function.as_deref()?)));
        let line = vendors.source(frames).filter(|frame| !vendors.is_runtime_frame(frame));
        match (name, line.and_then(Frame::short_place)) {
            (Some(name), Some(line)) => {
                note!("in-at", "in {name} at {line}", name = name(name), line = path(line))
            }
            (Some(name), None) => note!("in", "in {name}", name = name(name)),
            (None, Some(line)) => note!("at", "at {line}", line = path(line)),
            (None, None) => "in code that has no symbols".into(),
        }
    }

    /// Which comes first in the source, in the function where the two stacks part.
    pub fn source_order(&self, other: &Self) -> Option<Ordering> {
        let pairs = self.path.iter().zip(&other.path);
        let (mine, theirs) =
            pairs.into_iter().find(|(mine, theirs)| mine.key(Line) != theirs.key(Line))?;
        let is_same_function = mine.function == theirs.function && mine.file == theirs.file;
        is_same_function.then_some(mine.line?.cmp(&theirs.line?))
    }
}

pub struct Places<'a> {
    pub places: Vec<Place<'a>>,
    pub everyone: RankSet,
    /// Those that were seen at more than one place.
    pub moved: RankSet,
    pub rounds: usize,
    /// For each round, those that waited in it.
    pub waited: Vec<RankSet>,
}

impl<'a> Places<'a> {
    pub fn new(samples: &'a [Sample], members: &mut Members<'_>) -> Self {
        let vendors = members.vendors;
        let mut places: Vec<Place<'a>> = Vec::new();
        let (mut by_path, mut waited) = (FxHashMap::default(), BTreeMap::new());
        let mut placed: BTreeMap<u32, RankSet> = BTreeMap::new();
        for sample in telling(samples, vendors) {
            let placed = placed.entry(sample.round).or_default();
            let set: RankSet =
                members.of(sample).iter().filter(|member| !placed.contains(*member)).collect();
            // These ranks are placed already, so this sample must not represent others at its line.
            if set.is_empty() {
                continue;
            }
            *placed |= &set;
            let wait = vendors.wait(&sample.frames);
            let outer = sample.frames[wait.as_ref().map_or(0, |wait| wait.depth)..].iter().rev();
            let path: Vec<&Frame> = outer
                .filter(|frame| frame.is_known() && !vendors.is_runtime_frame(frame))
                .collect();
            // A program that lies wholly in installed packages has no frames of the user's.
            let keys = match &path[..] {
                [] if wait.is_none() => sample.frames.iter().map(|frame| frame.key(Line)).collect(),
                path => path.iter().copied().map(|frame| frame.key(Line)).collect::<Vec<_>>(),
            };
            let key = (keys, wait.as_ref().map(|wait| wait.call.clone()), &sample.kernel);
            let index = *by_path.entry(key).or_insert(places.len());
            if index == places.len() {
                places.push(Place { sample, wait, path, members: RankSet::new(), sightings: 0 });
            }
            places[index].members |= &set;
            places[index].sightings += 1;
            let waiting: &mut RankSet = waited.entry(sample.round).or_default();
            if places[index].is_waiting() {
                *waiting |= &set;
            }
        }
        join_pauses(&mut places, vendors);
        places.retain(|place| !place.members.is_empty());
        places.sort_by_key(|place| (place.members.len(), place.members.first()));
        let (mut everyone, mut moved) = (RankSet::new(), RankSet::new());
        for place in &places {
            moved |= &(&place.members & &everyone);
            everyone |= &place.members;
        }
        Self {
            places,
            everyone,
            moved,
            rounds: placed.len(),
            waited: waited.into_values().collect(),
        }
    }

    pub fn members(&self, wanted: impl Fn(&Place<'a>) -> bool) -> RankSet {
        let mut set = RankSet::new();
        self.places.iter().filter(|place| wanted(place)).for_each(|place| set |= &place.members);
        set
    }

    /// The place that holds more than half of the job.
    pub fn usual(&self) -> Option<&Place<'a>> {
        self.places.last().filter(|place| 2 * place.members.len() > self.everyone.len())
    }
}

/// Moves the ranks that sleep in a polling loop to the place where that loop polls.
fn join_pauses(places: &mut [Place<'_>], vendors: &dyn Knowledge) {
    let asks = |index: &usize| places[*index].wait.as_ref().is_some_and(is_question);
    let questions: Vec<usize> = (0..places.len()).filter(asks).take(MOST_QUESTIONS).collect();
    for index in 0..places.len() {
        let frames = &places[index].sample.frames;
        let is_its = |at: &&usize| is_pause_after(frames, &places[**at].sample.frames, vendors);
        if let Some(question) =
            questions.iter().find(is_its).filter(|_| places[index].wait.is_none())
        {
            let members = std::mem::take(&mut places[index].members);
            places[*question].members |= &members;
        }
    }
}

fn is_in_openmp(sample: &Sample, vendors: &dyn Knowledge) -> bool {
    let inner =
        sample.frames.iter().take_while(|it| !it.is_known() || vendors.is_runtime_frame(it));
    let mut modules = inner.filter_map(|frame| frame.module.as_deref()).map(base_name);
    vendors.wait(&sample.frames).is_none()
        && modules
            .any(|name| ["libgomp", "libomp", "libiomp"].iter().any(|it| name.starts_with(it)))
}

/// The stacks that may stand for a rank, the best first.
fn telling<'a>(samples: &'a [Sample], vendors: &dyn Knowledge) -> Vec<&'a Sample> {
    let waits = |sample: &&Sample| {
        vendors.wait(&sample.frames).is_some_and(|wait| wait.awaited == Awaited::Ranks)
    };
    let (hosts, mut devices): (Vec<&Sample>, Vec<&Sample>) =
        samples.iter().partition(|sample| sample.vendor == Some(HOST));
    let (mains, helpers): (Vec<&Sample>, Vec<&Sample>) =
        hosts.into_iter().partition(|sample| sample.is_main);
    devices.sort_by_cached_key(|sample| (waits(sample), std::cmp::Reverse(sample.count)));
    // A server thread is always in MPI, so other threads count only if no main thread waits.
    let mut chosen = Vec::new();
    if mains.iter().any(waits) {
        // The exception: the main thread waits for that thread at the end of an OpenMP region.
        let mut joining = RankSet::new();
        mains.iter().filter(|it| is_in_openmp(it, vendors)).for_each(|it| joining |= &it.ranks);
        let is_joined = |it: &&Sample| !it.ranks.is_empty() && (&it.ranks - &joining).is_empty();
        chosen.extend(helpers.into_iter().filter(is_joined).filter(waits));
    } else {
        let is_users = |frame: &Frame| frame.is_known() && !vendors.is_runtime_frame(frame);
        let entry = |sample: &'a Sample| {
            sample.frames.iter().rfind(|it| is_users(it)).map(|it| (&it.function, &it.file))
        };
        let own = helpers.into_iter().filter(|sample| entry(sample).is_some());
        let (waiting, others): (Vec<&Sample>, Vec<&Sample>) = own.partition(waits);
        // On a rank that does not wait, show the thread with the same entry function.
        let entries: FxHashSet<_> = waiting.iter().map(|sample| entry(sample)).collect();
        chosen = waiting;
        chosen.extend(others.into_iter().filter(|sample| entries.contains(&entry(sample))));
    }
    let (first, second) =
        if devices.iter().any(waits) { (devices, mains) } else { (mains, devices) };
    chosen.extend(first.into_iter().chain(second));
    chosen
}
