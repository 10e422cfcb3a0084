//! Stacks that are kept as the nodes sent them, to be merged later or with those of other nodes.
//!
//! As text: a line of JSON about the job, then one for each record, after its sender's number.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wavetrap_model::{Frames, RankSet};

use crate::merge::Merge;
use crate::reply::Record;
use crate::{Job, Options, Selection, Snapshot, Work, Worker};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Recording {
    /// Those that should have answered.
    nodes: Vec<String>,
    problems: Vec<String>,
    /// It holds one process that asked to be read, which another recording may hold too.
    #[serde(default)]
    pub is_of_one: bool,
    #[serde(skip)]
    records: Vec<(u64, String)>,
}

impl Recording {
    /// Samples a job as [`crate::snapshot`] does.
    pub fn take(job: &Job, options: &Options, collector: impl FnOnce() -> Vec<String>) -> Self {
        let mut records = Vec::new();
        let mut keep = |sender, record: &str| records.push((sender, record.to_owned()));
        let problems = crate::sample(job, options, collector, &mut keep);
        Self { nodes: job.nodes.clone(), problems, is_of_one: false, records }
    }

    pub fn failed(problem: String) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let head: Self = serde_json::from_str(lines.next()?).ok()?;
        let record = |line: &str| {
            let (sender, record) = line.split_once(' ')?;
            Some((sender.parse().ok()?, record.to_owned()))
        };
        Some(Self { records: lines.map_while(record).collect(), ..head })
    }

    /// The nodes that answered or were asked to.
    pub fn nodes(&self) -> BTreeSet<String> {
        let heads = self.records.iter().filter(|(_, text)| text.starts_with(r#"{"node":"#));
        let names = heads.filter_map(|(_, text)| match serde_json::from_str(text) {
            Ok(Record::Node { name, .. }) => Some(name),
            _ => None,
        });
        names.chain(self.nodes.iter().cloned()).collect()
    }

    /// By node and pid.
    pub fn work(&self) -> BTreeMap<(String, u32), Work> {
        let (mut all, mut stacks) = (BTreeMap::new(), FxHashMap::<u64, Vec<&str>>::default());
        for (sender, text) in &self.records {
            let stacks = stacks.entry(*sender).or_default();
            if text.starts_with(Record::STACK) {
                stacks.push(text);
            } else if text.starts_with(r#"{"work":"#)
                && let Ok(Record::Work { node, work }) = serde_json::from_str(text)
            {
                let mut parsed = FxHashMap::<usize, Frames>::default();
                let parse =
                    |number: usize| match stacks.get(number).map(|it| serde_json::from_str(it)) {
                        Some(Ok(Record::Stack { frames, .. })) => {
                            frames.into_iter().map(|it| it.0).collect()
                        }
                        _ => Frames::default(),
                    };
                for (pid, mut work) in work {
                    for Worker { stack, frames, .. } in &mut work.workers {
                        *frames = parsed.entry(*stack).or_insert_with(|| parse(*stack)).clone();
                    }
                    all.insert((node.clone(), pid), work);
                }
            }
        }
        all
    }

    /// Whether every node that was asked has answered to the end.
    pub fn is_whole(&self) -> bool {
        let end = Record::End.text();
        self.records.iter().filter(|(_, text)| *text == end).count() >= self.nodes.len().max(1)
    }

    /// Whether a process could not be read for want of permission.
    pub fn was_refused(&self) -> bool {
        let mut records = self.records.iter().map(|(_, text)| text);
        records.any(|text| text.starts_with(r#"{"problem":"#) && text.contains(crate::REFUSED))
    }

    /// The main processes whose stacks it holds, by node and pid, each with its rank.
    fn sampled(&self) -> BTreeMap<(String, u32), u32> {
        let (mut all, mut nodes) = (BTreeMap::new(), FxHashMap::default());
        for (sender, text) in &self.records {
            match serde_json::from_str(text) {
                Ok(Record::Node { name, ranks, .. }) => drop(nodes.insert(sender, (name, ranks))),
                Ok(Record::Threads { main: true, ranks, .. }) => {
                    let Some((node, rows)) = nodes.get(sender) else { continue };
                    let ranks = RankSet::parse(&ranks).unwrap_or_default();
                    let rows = rows.iter().filter(|row| ranks.contains(row.0));
                    all.extend(rows.map(|&(rank, _, pid)| ((node.clone(), pid), rank)));
                }
                _ => {}
            }
        }
        all
    }

    /// Keeps the records that `edit` gives back.
    fn edited(&self, edit: impl Fn(Record) -> Option<Record>) -> Self {
        let edited = |(sender, text): &(u64, String)| match serde_json::from_str(text) {
            Ok(record) => Some((*sender, edit(record)?.text())),
            Err(_) => Some((*sender, text.clone())),
        };
        Self { records: self.records.iter().filter_map(edited).collect(), ..Self::default() }
    }

    /// A rank that is told to end may be read twice, with its job and alone, and may die during
    /// either reading. Its work is read last, so a reading that has it is complete.
    fn without_overlap(parts: &[Self]) -> Cow<'_, [Self]> {
        let (own, mut wholes): (Vec<_>, Vec<_>) = parts.iter().partition(|it| it.is_of_one);
        if own.is_empty() {
            return parts.into();
        }
        let complete_alone: BTreeSet<_> = own.iter().flat_map(|it| it.work().into_keys()).collect();
        let is_covered = |part: &Self| part.work().keys().all(|it| complete_alone.contains(it));
        wholes.retain(|part| complete_alone.is_empty() || !is_covered(part));
        let work = wholes.iter().flat_map(|it| it.work()).filter(|it| !it.1.workers.is_empty());
        let complete: BTreeSet<_> = work.map(|(process, _)| process).collect();
        let sampled: BTreeMap<_, _> = wholes.iter().flat_map(|it| it.sampled()).collect();

        let (mut additions, mut restated) = (Vec::new(), RankSet::new());
        for part in own {
            match part.sampled().pop_first() {
                Some((process, rank)) if sampled.contains_key(&process) => {
                    // The job's reading has its stacks, but may have lost what it waits for in MPI.
                    if !complete.contains(&process) && complete_alone.contains(&process) {
                        restated.insert(rank);
                        additions.push(part.edited(|it| {
                            Some(it).filter(|it| {
                                !matches!(it, Record::Threads { .. } | Record::Lock { .. })
                            })
                        }));
                    }
                }
                _ if part.work().keys().all(|it| complete.contains(it)) => {}
                _ => additions.push(part.clone()),
            }
        }
        let without_restated = |record| match record {
            Record::InState { ranks } => {
                let rest = &RankSet::parse(&ranks)? - &restated;
                (!rest.is_empty()).then(|| Record::InState { ranks: rest.to_string() })
            }
            other => Some(other),
        };
        wholes.iter().map(|it| it.edited(without_restated)).chain(additions).collect()
    }

    /// Merges the parts of one job, which is called `name`.
    pub fn merge(parts: &[Self], name: &str) -> Result<Snapshot, String> {
        let mut merge = Merge::default();
        let mut senders = FxHashMap::default();
        for (part, recording) in Self::without_overlap(parts).iter().enumerate() {
            for (sender, record) in &recording.records {
                let next = senders.len() as u64;
                merge.add(*senders.entry((part, *sender)).or_insert(next), record);
            }
        }
        let nodes = parts.iter().flat_map(|part| part.nodes.clone()).collect();
        let job =
            Job { name: name.to_owned(), selection: Selection::All, nodes, ..Job::local(&[]) };
        merge.finish(&job, parts.iter().flat_map(|part| part.problems.clone()).collect())
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", serde_json::to_string(self).map_err(|_| fmt::Error)?)?;
        self.records.iter().try_for_each(|(sender, record)| writeln!(f, "{sender} {record}"))
    }
}

#[cfg(test)]
mod tests {
    use wavetrap_model::MpiState;

    use super::*;

    /// Each rank is listed with whether it lived until it had been read to the end.
    fn part(is_of_one: bool, ranks: &[(u32, bool)]) -> Recording {
        let pid = |rank: u32| 100 + rank;
        let mut alive = Work::default();
        alive.workers.push(Worker::default());
        let rows = ranks.iter().map(|it| (it.0, None, pid(it.0))).collect();
        let all: RankSet = ranks.iter().map(|it| it.0).collect();
        let (first, count) = (pid(ranks[0].0), all.len());
        let mut records = vec![
            Record::Node { name: "n1".into(), job_size: Some(2), ranks: rows },
            Record::Stack { state: None, frames: Vec::new() },
            Record::Threads {
                stack: 0,
                round: 0,
                main: true,
                ranks: all.to_string(),
                count,
                pid: first,
                thread: first,
            },
        ];
        // A rank that asks to be read has a child that waits for the reader.
        let mut work = Vec::from_iter(is_of_one.then(|| (first + 100, alive.clone())));
        for &(rank, has_lived) in ranks {
            records.push(Record::Mpi(MpiState { is_partial: !has_lived, ..MpiState::default() }));
            records.push(Record::InState { ranks: rank.to_string() });
            work.extend(has_lived.then(|| (pid(rank), alive.clone())));
        }
        records.extend([Record::Work { node: "n1".into(), work }, Record::End]);
        let records = records.iter().map(|it| (0, it.text())).collect();
        Recording { is_of_one, records, ..Recording::default() }
    }

    #[test]
    fn a_rank_that_was_read_twice_counts_once_with_its_best_state() {
        // Whether rank 1 outlived the job's reading and its own; `None` where it is not in one.
        let ways = [None, Some(false), Some(true)];
        for (in_job, in_own) in ways.into_iter().flat_map(|one| ways.map(|other| (one, other))) {
            let ranks = Vec::from_iter([(0, true)].into_iter().chain(in_job.map(|it| (1, it))));
            let mut parts = vec![part(false, &ranks)];
            parts.extend(in_own.map(|it| part(true, &[(1, it)])));
            let has_lived = in_job.max(in_own);
            for _ in 0..2 {
                parts.reverse();
                let facts = Recording::merge(&parts, "job").unwrap().facts;
                let threads: u64 = facts.samples.iter().map(|it| it.count).sum();
                let states = facts.blocking.mpi.iter().filter(|it| it.0.contains(1));
                let states: Vec<bool> = states.map(|it| !it.1.is_partial).collect();
                assert_eq!(
                    (threads, states),
                    (1 + u64::from(has_lived.is_some()), Vec::from_iter(has_lived)),
                    "{in_job:?} in the job's, {in_own:?} in its own"
                );
            }
        }
    }
}
