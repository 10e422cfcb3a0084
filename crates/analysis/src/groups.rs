//! Every thread of the job, grouped by stack. Each distinct stack is symbolised once.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wavetrap_model::{Frame, Group, HOST, ProcessId, RankSet, Sample, Target, Thread};

use crate::roster::Roster;
use crate::{Dump, Knowledge};

/// The largest first, and devices before hosts.
pub fn merge(
    dumps: &[Dump],
    processes: &[ProcessId],
    logged: &[Sample],
    roster: &Roster,
    vendors: &dyn Knowledge,
) -> Vec<Group> {
    let dumped =
        dumps.iter().zip(processes).flat_map(|(dump, process)| samples(&*dump.target, process));
    let logged = logged.iter().cloned().map(|mut sample| {
        let path = sample.evidence.as_ref().map(|evidence| &*evidence.path);
        roster.resolve(&mut sample.process, path);
        sample
    });
    let mut groups: Vec<Group> = Vec::new();
    let mut by_stack = FxHashMap::default();
    for sample in dumped.chain(logged) {
        let places: Vec<Frame> = sample.frames.iter().map(without_load_address).collect();
        let key = (sample.vendor, sample.kernel.clone(), sample.state.clone(), places);
        let index = *by_stack.entry(key).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Group {
                source: vendors.source(&sample.frames).cloned(),
                ranks: RankSet::new(),
                count: 0,
                vendor: sample.vendor,
                kernel: sample.kernel,
                state: sample.state,
                unit: sample.unit,
                frames: sample.frames,
            });
        }
        groups[index].ranks.extend(sample.process.rank);
        groups[index].count += sample.count;
    }
    groups.sort_by_key(|group| (group.vendor == Some(HOST), std::cmp::Reverse(group.count)));
    groups
}

/// Each process loads code somewhere else, so the PC counts only where nothing else places a frame.
fn without_load_address(frame: &Frame) -> Frame {
    let is_placed = frame.offset.or(frame.function_offset).is_some() || frame.function.is_some();
    Frame { pc: frame.pc.filter(|_| !is_placed), module: None, ..frame.clone() }
}

fn samples(target: &dyn Target, process: &ProcessId) -> Vec<Sample> {
    let mut distinct: Vec<(Thread, Option<String>, u64)> = Vec::new();
    let mut by_hash: FxHashMap<(u64, Option<u64>), usize> = FxHashMap::default();
    target.each_stack(&mut |stack| {
        let key = (FxBuildHasher.hash_one((stack.pcs, stack.state)), stack.pcs.first().copied());
        let index = *by_hash.entry(key).or_insert(distinct.len());
        match distinct.get_mut(index) {
            Some((_, _, count)) => *count += stack.count,
            None => distinct.push((stack.thread, stack.state.map(str::to_owned), stack.count)),
        }
    });
    let sample = |(thread, state, count): (Thread, _, _)| Sample {
        process: process.clone(),
        vendor: Some(target.vendor()),
        kernel: target.unit(thread.unit).kernel,
        frames: target.frames(thread).into(),
        unit: target.coordinates(thread),
        is_main: target.is_main(thread.unit),
        state,
        count,
        ..Sample::default()
    };
    distinct.into_iter().map(sample).collect()
}
