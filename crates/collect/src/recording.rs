//! Stacks that are kept as the nodes sent them, to be merged later or with those of other nodes.
//!
//! As text: a line of JSON about the job, then one for each record, after its sender's number.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wavetrap_model::Frames;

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

    /// Merges the parts of one job, which is called `name`.
    pub fn merge(parts: &[Self], name: &str) -> Result<Snapshot, String> {
        let mut merge = Merge::default();
        let mut senders = FxHashMap::default();
        let own: BTreeSet<_> = parts
            .iter()
            .filter(|part| part.is_of_one)
            .flat_map(|it| it.work().into_keys())
            .collect();
        let is_covered =
            |part: &Self| !own.is_empty() && part.work().keys().all(|it| own.contains(it));
        let wholes = parts.iter().filter(|it| !own.is_empty() && !it.is_of_one && !is_covered(it));
        let seen = wholes.flat_map(Self::work).filter(|(_, work)| !work.workers.is_empty());
        let seen: BTreeSet<_> = seen.map(|(process, _)| process).collect();
        let is_new = |part: &&Self| match part.is_of_one {
            true => part.work().keys().any(|it| !seen.contains(it)),
            false => !is_covered(part),
        };
        for (part, Self { records, .. }) in parts.iter().filter(is_new).enumerate() {
            for (sender, record) in records {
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
