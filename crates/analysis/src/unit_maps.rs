//! What each unit and lane of a device was doing, for the few dumps that a report rests on.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wavetrap_model::{
    Fields, Finding, HOST, LaneClass, MappedUnit, RankSet, Target, Thread, UnitMap, Value, Witness,
};

use crate::{Dump, Knowledge};

const MOST_MAPS: usize = 4;
const MOST_UNITS: usize = 1 << 15;
const MOST_CLASSES: usize = 12;

/// The dumps that findings cite come first.
pub fn unit_maps(dumps: &[Dump], findings: &[Finding], vendors: &dyn Knowledge) -> Vec<UnitMap> {
    let citing = |dump: &Dump| {
        findings.iter().position(|finding| {
            let first = finding.event.evidence.iter().find(|place| place.line.is_none());
            first.is_some_and(|place| dump.paths.iter().any(|path| **path == *place.path))
        })
    };
    let dumps = dumps.iter().filter(|dump| dump.target.vendor() != HOST);
    let mut dumps: Vec<_> = dumps.map(|dump| (citing(dump), dump)).collect();
    dumps.sort_by_key(|(finding, _)| finding.unwrap_or(usize::MAX));
    let maps = dumps.into_iter().flat_map(|(finding, dump)| {
        of_dump(dump, finding.map_or(&[], |index| &findings[index].event.units), vendors)
    });
    maps.take(MOST_MAPS).collect()
}

type Lanes = Vec<(usize, Option<u64>)>;

fn of_dump(dump: &Dump, named: &[Fields], vendors: &dyn Knowledge) -> Vec<UnitMap> {
    let target = &*dump.target;
    let (classes, units) = classify(target, vendors);
    let mut by_device: BTreeMap<Option<usize>, Vec<(usize, Lanes)>> = BTreeMap::new();
    for (unit, lanes) in units {
        by_device.entry(target.unit(unit).device).or_default().push((unit, lanes));
    }
    let devices = target.devices();
    let has_faulted = |lanes: &Lanes| lanes.iter().any(|(class, _)| classes[*class].has_faulted);
    let map = |(device, mut units): (Option<usize>, Vec<(usize, Lanes)>)| {
        let left_out = units.len().saturating_sub(MOST_UNITS);
        if left_out > 0 {
            units.sort_by_key(|(_, lanes)| !has_faulted(lanes));
            units.truncate(MOST_UNITS);
            units.sort_by_key(|(unit, _)| *unit);
        }
        let unit = |(unit, lanes): (usize, Lanes)| {
            let place = target.coordinates(Thread::of_unit(unit));
            let is_it =
                |it: &&Fields| place.iter().all(|(axis, value)| it.get(axis) == Some(value));
            let named = named.iter().find(is_it).filter(|_| has_faulted(&lanes)).map(|it| {
                it.get("lanes").and_then(Value::text).and_then(RankSet::parse).unwrap_or_default()
            });
            MappedUnit { place, lanes, named }
        };
        let mut units: Vec<MappedUnit> = units.into_iter().map(unit).collect();
        UnitMap {
            path: dump.paths.first().cloned().unwrap_or_default(),
            device: device.and_then(|index| devices.get(index)).cloned().unwrap_or_default(),
            classes: ranked(&classes, &mut units),
            left_out: left_out as u64,
            units,
        }
    };
    let mut maps: Vec<UnitMap> = by_device.into_iter().map(map).collect();
    // One unit without lanes is no picture.
    maps.retain(|map| map.units.len() > 1 || map.units[0].lanes[0].1.is_some());
    maps.sort_by_key(|map| !map.classes[0].has_faulted);
    maps
}

/// Each distinct stack is symbolised once.
fn classify(
    target: &dyn Target,
    vendors: &dyn Knowledge,
) -> (Vec<LaneClass>, BTreeMap<usize, Lanes>) {
    let mut faulted: FxHashMap<usize, u64> = FxHashMap::default();
    for fault in target.faults().into_iter().filter(|it| it.event.witness == Witness::Fault) {
        for (unit, mask) in fault.units {
            *faulted.entry(unit).or_default() |= mask.unwrap_or(u64::MAX);
        }
    }
    let mut distinct: Vec<(Thread, Option<String>, bool)> = Vec::new();
    let mut by_hash = FxHashMap::default();
    let mut units: BTreeMap<usize, Lanes> = BTreeMap::new();
    target.each_stack(&mut |stack| {
        let faulted = faulted.get(&stack.thread.unit).copied().unwrap_or(0);
        let all = stack.lanes.unwrap_or(1);
        for (mask, has_faulted) in [(all & faulted, true), (all & !faulted, false)] {
            if mask == 0 {
                continue;
            }
            let key = (FxBuildHasher.hash_one((stack.pcs, stack.state)), has_faulted);
            let index = *by_hash.entry(key).or_insert(distinct.len());
            if index == distinct.len() {
                distinct.push((stack.thread, stack.state.map(str::to_owned), has_faulted));
            }
            units.entry(stack.thread.unit).or_default().push((index, stack.lanes.map(|_| mask)));
        }
    });
    let mut classes = Vec::new();
    let mut known = FxHashMap::default();
    let class = |(thread, state, has_faulted): (Thread, Option<String>, bool)| {
        let frames = target.frames(thread);
        let frame = vendors.source(&frames).or(frames.iter().find(|it| it.is_known())).cloned();
        let key = (frame.as_ref().map(ToString::to_string), state.clone(), has_faulted);
        *known.entry(key).or_insert_with(|| {
            classes.push(LaneClass { frame, state, has_faulted });
            classes.len() - 1
        })
    };
    let merged: Vec<usize> = distinct.into_iter().map(class).collect();
    units.values_mut().flatten().for_each(|(class, _)| *class = merged[*class]);
    (classes, units)
}

/// The classes that these units use, faulted first and then by size. Those past `MOST_CLASSES` are
/// merged as "elsewhere". The units are renumbered to match.
fn ranked(classes: &[LaneClass], units: &mut [MappedUnit]) -> Vec<LaneClass> {
    let mut sizes = vec![0_u64; classes.len()];
    for (class, mask) in units.iter().flat_map(|unit| &unit.lanes) {
        sizes[*class] += u64::from(mask.map_or(1, u64::count_ones));
    }
    let mut order: Vec<usize> = (0..classes.len()).filter(|class| sizes[*class] > 0).collect();
    order.sort_by_key(|class| (!classes[*class].has_faulted, std::cmp::Reverse(sizes[*class])));
    let mut kept: Vec<LaneClass> = Vec::new();
    let mut numbers = vec![0; classes.len()];
    for (position, index) in order.into_iter().enumerate() {
        let mut class = classes[index].clone();
        if position >= MOST_CLASSES {
            let state = if class.has_faulted { "faulted elsewhere" } else { "elsewhere" };
            (class.frame, class.state) = (None, Some(state.to_owned()));
        }
        if kept.last() != Some(&class) {
            kept.push(class);
        }
        numbers[index] = kept.len() - 1;
    }
    units
        .iter_mut()
        .flat_map(|unit| &mut unit.lanes)
        .for_each(|(class, _)| *class = numbers[*class]);
    kept
}
