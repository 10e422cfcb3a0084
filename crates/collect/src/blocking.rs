//! What a node tells of its ranks' waits, after their stacks.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use wavetrap_model::{MpiState, RankSet};

use crate::Work;
use crate::process::Contention;
use crate::reply::Record;

/// A rank that has been in one call of MPI's for this long is not just passing through it.
const SETTLED: Duration = Duration::from_millis(50);

/// What one process is blocked on, in one sample.
#[derive(Default)]
pub struct Waits {
    /// Its MPI state, how many MPI calls it had begun, and when those were read.
    pub mpi: Option<(MpiState, u64, Instant)>,
    pub locks: Vec<Contention>,
}

/// What is kept of a rank from its first sample to its last.
#[derive(Default)]
pub struct History {
    pub first: Option<Work>,
    pub last: Option<Work>,
    pub waits: Waits,
    /// The address of its count of MPI calls.
    pub counter: Option<u64>,
}

/// `ranks` are each with their main process's pid.
pub fn records(ranks: impl Iterator<Item = (u32, u32, History)>) -> Vec<Record> {
    let (mut states, mut advanced) = (FxHashMap::<MpiState, RankSet>::default(), RankSet::new());
    for (rank, pid, History { first, last, waits, counter }) in ranks {
        let has_advanced = first.zip(last).is_some_and(|(first, last)| last.has_advanced(&first));
        advanced.extend(has_advanced.then_some(rank));
        let Some((mut state, count, read_at)) = waits.mpi else { continue };
        if !state.calls.is_empty() {
            std::thread::sleep(SETTLED.saturating_sub(read_at.elapsed()));
        }
        if has_advanced || counter.and_then(|at| crate::process::word(pid, at)) != Some(count) {
            (state.calls, state.is_partial) = (Vec::new(), true);
        }
        states.entry(state).or_default().insert(rank);
    }
    let mut states: Vec<_> = states.into_iter().collect();
    states.sort_by_key(|(_, ranks)| ranks.first());
    let records = states.into_iter().flat_map(|(state, ranks)| {
        [Record::Mpi(state), Record::InState { ranks: ranks.to_string() }]
    });
    let advanced = (!advanced.is_empty()).then(|| Record::Advanced { ranks: advanced.to_string() });
    records.chain(advanced).collect()
}
