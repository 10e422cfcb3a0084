//! Every thread of the job, grouped by stack. Each distinct stack is symbolised once.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use wavetrap_model::{
    Frame, Frames, Granularity, Group, HOST, ProcessId, RankSet, Sample, Target, Thread,
};

use crate::roster::Roster;
use crate::{Dump, Knowledge};

/// The stacks of the dumps and of the other evidence, each with all that is known of its process.
pub fn samples(
    dumps: &[Dump],
    processes: &[ProcessId],
    logged: &[Sample],
    roster: &Roster,
) -> Vec<Sample> {
    let mut dumped = Vec::new();
    let latest = dumps.iter().zip(processes).zip(ages(dumps, processes)).filter(|it| it.1 == 0);
    for ((dump, process), _) in latest {
        dumped.extend(of_dump(dump, process));
        (dump.set_aside)();
    }
    let mut in_dumps: FxHashMap<_, FxHashSet<ProcessId>> = FxHashMap::default();
    for sample in dumped.iter().filter(|sample| sample.kernel.is_some()) {
        let owners = in_dumps.entry((sample.vendor, kernel_name(sample))).or_default();
        owners.insert(sample.process.clone());
    }
    // A log that lists the waves of a process that was also dumped must not count them again.
    let is_dumped = |sample: &Sample| {
        let mut owners = in_dumps.get(&(sample.vendor, kernel_name(sample))).into_iter().flatten();
        owners.any(|owner| {
            !owner.contradicts(&sample.process) && (owner.is_known() || !sample.process.is_known())
        })
    };
    let logged = logged.iter().cloned().map(|mut sample| {
        let path = sample.evidence.as_ref().map(|evidence| &*evidence.path);
        roster.resolve(&mut sample.process, path);
        sample
    });
    let with_rank = |mut sample: Sample| {
        sample.ranks.extend(sample.process.rank);
        sample
    };
    dumped.into_iter().chain(logged.filter(|it| !is_dumped(it))).map(with_rank).collect()
}

/// The stacks of the dumps that [`samples`] leaves out, with their ages as their rounds.
pub fn earlier_samples(dumps: &[Dump], processes: &[ProcessId]) -> Vec<Sample> {
    let earlier = dumps.iter().zip(processes).zip(ages(dumps, processes)).filter(|it| it.1 > 0);
    let samples = |((dump, process), round)| {
        of_dump(dump, process).into_iter().map(move |sample| Sample { round, ..sample })
    };
    earlier.flat_map(samples).collect()
}

/// For each dump, how many later device dumps its process wrote. File names give the order.
fn ages(dumps: &[Dump], processes: &[ProcessId]) -> Vec<u32> {
    let mut order: Vec<usize> = (0..dumps.len()).collect();
    order.sort_by_key(|index| dumps[*index].paths.first().map(|path| (path.len(), path)));
    let (mut seen, mut ages) = (FxHashMap::default(), vec![0; dumps.len()]);
    for index in order.into_iter().rev() {
        let (process, vendor) = (&processes[index], dumps[index].target.vendor());
        if vendor != HOST && process.pid.is_some() && process.host.is_some() {
            ages[index] = *seen.entry((process, vendor)).and_modify(|it| *it += 1).or_insert(0);
        }
    }
    ages
}

fn kernel_name(sample: &Sample) -> Option<String> {
    sample.kernel.as_ref().map(|kernel| crate::signature::plain_name(&kernel.name))
}

/// The largest first, devices before hosts, and idle threads last.
pub fn merge(samples: &[Sample], vendors: &dyn Knowledge) -> Vec<Group> {
    let mut groups: Vec<(Group, BTreeMap<u32, u64>)> = Vec::new();
    let mut by_stack = FxHashMap::default();
    for sample in samples {
        let is_host = sample.vendor == Some(HOST);
        // Ranks in one line belong together, at whichever of its instructions they stand.
        let granularity = if is_host { Granularity::Line } else { Granularity::Instruction };
        let places: Vec<_> = sample.frames.iter().map(|frame| frame.key(granularity)).collect();
        let key = (sample.vendor, &sample.kernel, &sample.state, sample.is_main, places);
        let index = *by_stack.entry(key).or_insert(groups.len());
        if index == groups.len() {
            groups.push((new_group(sample, vendors), BTreeMap::new()));
        }
        let (group, counts) = &mut groups[index];
        group.ranks |= &sample.ranks;
        *counts.entry(sample.round).or_default() += sample.count;
    }
    let counted = groups.into_iter().map(|(group, counts)| Group {
        count: counts.values().copied().max().unwrap_or(0),
        rounds: counts.into_keys().collect(),
        ..group
    });
    let mut groups: Vec<Group> = counted.collect();
    groups.sort_by_key(|group| {
        (group.is_idle, group.vendor == Some(HOST), std::cmp::Reverse(group.count))
    });
    groups
}

fn new_group(sample: &Sample, vendors: &dyn Knowledge) -> Group {
    let frames: &Frames = &sample.frames;
    let wait = vendors.wait(frames);
    let is_users = |frame: &Frame| frame.is_known() && !vendors.is_runtime_frame(frame);
    // A thread that is blocked in the kernel or holds the GIL is never idle, even a library's.
    let is_idle = sample.vendor == Some(HOST)
        && !sample.is_main
        && sample.state.is_none()
        && !frames.iter().any(is_users);
    Group {
        source: vendors.source(&frames[wait.as_ref().map_or(0, |wait| wait.depth)..]).cloned(),
        ranks: RankSet::new(),
        count: 0,
        rounds: RankSet::new(),
        is_main: sample.is_main,
        is_idle,
        wait: wait.filter(|_| !is_idle),
        vendor: sample.vendor,
        kernel: sample.kernel.clone(),
        state: sample.state.clone(),
        unit: sample.unit.clone(),
        frames: frames.clone(),
    }
}

fn of_dump(dump: &Dump, process: &ProcessId) -> Vec<Sample> {
    let target: &dyn Target = &*dump.target;
    let mut distinct: Vec<(Thread, Option<String>, u64)> = Vec::new();
    let mut by_hash: FxHashMap<(u64, Option<u64>), usize> = FxHashMap::default();
    target.each_stack(&mut |stack| {
        let whole = (stack.pcs, stack.state, target.is_main(stack.thread.unit));
        let key = (FxBuildHasher.hash_one(whole), stack.pcs.first().copied());
        let index = *by_hash.entry(key).or_insert(distinct.len());
        match distinct.get_mut(index) {
            Some((_, _, count)) => *count += stack.count,
            None => distinct.push((stack.thread, stack.state.map(str::to_owned), stack.count)),
        }
    });
    let evidence = dump.paths.first().map(|path| wavetrap_model::Evidence::file(path));
    let sample = |(thread, state, count): (Thread, _, _)| Sample {
        process: process.clone(),
        vendor: Some(target.vendor()),
        kernel: target.unit(thread.unit).kernel,
        frames: target.frames(thread).into(),
        unit: target.coordinates(thread),
        is_main: target.is_main(thread.unit),
        evidence: evidence.clone(),
        state,
        count,
        ..Sample::default()
    };
    distinct.into_iter().map(sample).collect()
}
