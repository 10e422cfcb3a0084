//! The search back from where a wave stopped to the access that faulted.
//!
//! A wave runs on after it issues an access, usually to the wait for it. Any access on a path to
//! the stop may be the one, unless an earlier wait on that path has seen it finish.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::keeps_operand;
use super::{Class, Counter, Instruction, Limits, MemoryAccess};

const MOST_STEPS: usize = 100_000;
const MOST_CHECKED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: u64,
    pub memory: MemoryAccess,
    /// The wave stopped on a wait that needs this access to finish.
    pub awaited: bool,
    /// Its registers still hold the address that it used.
    pub is_intact: bool,
}

/// What a path back from the stop has seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    /// How many more accesses of each counter can be unfinished.
    unfinished: Limits,
    /// How many more the wait at the stop lets pass.
    tolerated: Limits,
}

/// The accesses that can be unfinished at `stop`, the likeliest first. `code` is sorted by address.
pub fn accesses_in_flight(code: &[Instruction], stop: u64) -> Vec<Candidate> {
    let Ok(start) = code.binary_search_by_key(&stop, |instruction| instruction.address) else {
        return Vec::new();
    };
    let mut branches_to: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
    for (index, instruction) in code.iter().enumerate() {
        if let Class::Branch { target, .. } = instruction.class {
            branches_to.entry(target).or_default().push(index);
        }
    }
    let tolerated = if let Class::Wait(limits) = code[start].class { limits } else { Limits::NONE };
    let mut queue = VecDeque::from([(start, Path { unfinished: Limits::NONE, tolerated })]);
    let mut seen = FxHashSet::default();
    let mut found: Vec<Candidate> = Vec::new();
    let mut listed = FxHashMap::default();
    while let Some((index, path)) = queue.pop_front().filter(|_| seen.len() < MOST_STEPS) {
        let above = index.checked_sub(1).filter(|above| runs_into(&code[*above], &code[index]));
        let branches = branches_to.get(&code[index].address).into_iter().flatten().copied();
        for before in above.into_iter().chain(branches) {
            let (path, candidate) = step_back(path, &code[before]);
            if let Some(candidate) = candidate {
                let at = *listed.entry(before).or_insert_with(|| {
                    let keeps = |operand| keeps_operand(code, before, start, operand);
                    let is_intact =
                        found.len() < MOST_CHECKED && candidate.memory.operand.is_some_and(keeps);
                    found.push(Candidate { is_intact, ..candidate });
                    found.len() - 1
                });
                found[at].awaited |= candidate.awaited;
            }
            if seen.insert((before, path)) {
                queue.push_back((before, path));
            }
        }
    }
    found
        .sort_by_key(|candidate| (!candidate.awaited, candidate.memory.counter == Counter::Scalar));
    found
}

/// A called function starts by waiting for everything, so the search ends at a call.
fn runs_into(instruction: &Instruction, next: &Instruction) -> bool {
    let leaves = matches!(
        instruction.class,
        Class::Leave | Class::Call | Class::Branch { conditional: false, .. }
    );
    !leaves && instruction.address.wrapping_add(instruction.size) == next.address
}

fn step_back(mut path: Path, instruction: &Instruction) -> (Path, Option<Candidate>) {
    match instruction.class {
        Class::Wait(mut limits) => {
            // Scalar loads finish in any order, so only a wait for all of them settles any.
            if limits.get(Counter::Scalar) != 0 {
                limits = limits.with(Counter::Scalar, Limits::ANY.into());
            }
            path.unfinished.0.iter_mut().zip(limits.0).for_each(|(it, limit)| *it = limit.min(*it));
            (path, None)
        }
        Class::Memory(memory) if path.unfinished.get(memory.counter) > 0 => {
            let awaited = path.tolerated.get(memory.counter) == 0
                || (memory.flat && path.tolerated.get(Counter::Lds) == 0);
            for limits in [&mut path.unfinished, &mut path.tolerated] {
                let limit = &mut limits.0[memory.counter as usize];
                if *limit != Limits::ANY {
                    *limit = limit.saturating_sub(1);
                }
            }
            (
                path,
                Some(Candidate { address: instruction.address, memory, awaited, is_intact: false }),
            )
        }
        _ => (path, None),
    }
}
