//! Merging the replies of all nodes, as they arrive. Its size follows the number of distinct
//! stacks: a rank costs one small row.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::{
    Blocking, Facts, Fields, Frames, HOST, Input, JobNode, LockWait, ProcessId, RankSet, Sample,
    counted,
};

use crate::reply::Record;
use crate::{Job, Selection, Snapshot};

/// Beyond this many, only the ranks with the rarest stacks are given their host and pid.
const MOST_IDENTIFIED: u64 = 1 << 14;
const MOST_NAMED: usize = 8;

#[derive(Default)]
struct Node {
    name: String,
    /// Indexes into [`Merge::stacks`], by the node's own numbers.
    stacks: Vec<usize>,
    ranks: Vec<(u32, Option<u32>, u32)>,
    /// An index into [`Blocking::mpi`]: the state that it told of last.
    state: Option<usize>,
    has_ended: bool,
}

/// A stack, a round, whether of main threads, and for a process without a rank, its node and pid.
type SampleKey = (usize, u32, bool, Option<(u64, u32)>);

#[derive(Default)]
pub struct Merge {
    nodes: FxHashMap<u64, Node>,
    stacks: Vec<(Option<String>, Frames)>,
    stack_by_text: FxHashMap<Box<str>, usize>,
    samples: FxHashMap<SampleKey, Sample>,
    job_size: Option<u32>,
    blocking: Blocking,
    state_by_text: FxHashMap<Box<str>, usize>,
    /// Each with its ranks, and its processes that have none.
    problems: BTreeMap<String, (RankSet, Vec<(u64, u32)>)>,
}

impl Merge {
    pub fn is_silent(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn add(&mut self, sender: u64, text: &str) {
        let node = self.nodes.entry(sender).or_default();
        if let Some(known) =
            text.starts_with(Record::STACK).then(|| self.stack_by_text.get(text)).flatten()
        {
            return node.stacks.push(*known);
        }
        if let Some(known) =
            text.starts_with(Record::MPI).then(|| self.state_by_text.get(text)).flatten()
        {
            return node.state = Some(*known);
        }
        match serde_json::from_str(text) {
            Ok(Record::Mpi(state)) => {
                node.state = Some(self.blocking.mpi.len());
                self.state_by_text.insert(text.into(), self.blocking.mpi.len());
                self.blocking.mpi.push((RankSet::new(), Arc::new(state)));
            }
            Ok(Record::InState { ranks }) => {
                let Some(state) = node.state.take() else { return };
                add_to(
                    &mut self.blocking.mpi[state].0,
                    &RankSet::parse(&ranks).unwrap_or_default(),
                );
            }
            Ok(Record::Advanced { ranks }) => {
                add_to(&mut self.blocking.advanced, &RankSet::parse(&ranks).unwrap_or_default());
            }
            Ok(Record::Lock { rank, pid, contention, stacks: (waiters, holders) }) => {
                let frames = |number: usize| Some(self.stacks[*node.stacks.get(number)?].1.clone());
                let (rank, host) =
                    (rank.filter(|it| *it <= RankSet::MAX_RANK), Some(node.name.clone()));
                self.blocking.locks.extend(frames(waiters).map(|own| LockWait {
                    process: ProcessId { rank, host, pid: Some(pid), ..ProcessId::default() },
                    waiter: contention.waiter,
                    frames: own,
                    holder: contention.holder,
                    holders_frames: holders.and_then(frames),
                    lock: contention.lock,
                }));
            }
            Ok(Record::Node { name, job_size, mut ranks }) => {
                ranks.retain(|row| row.0 <= RankSet::MAX_RANK);
                (node.name, node.ranks) = (name, ranks);
                self.job_size = self.job_size.max(job_size.filter(|it| *it <= RankSet::MAX_RANK));
            }
            Ok(Record::Stack { state, frames }) => {
                node.stacks.push(self.stacks.len());
                self.stack_by_text.insert(text.into(), self.stacks.len());
                self.stacks.push((state, frames.into_iter().map(|sent| sent.0).collect()));
            }
            Ok(Record::Threads { stack, round, main, ranks, count, pid, thread }) => {
                let Some(&stack) = node.stacks.get(stack) else { return };
                let ranks = RankSet::parse(&ranks).unwrap_or_default();
                let key = (stack, round, main, ranks.is_empty().then_some((sender, pid)));
                let sample = self.samples.entry(key).or_default();
                if sample.count == 0 || ranks.first() < sample.process.rank {
                    let (rank, host) = (ranks.first(), Some(node.name.clone()));
                    sample.process =
                        ProcessId { rank, host, pid: Some(pid), ..ProcessId::default() };
                    sample.unit = Fields::new().with("thread", thread);
                }
                add_to(&mut sample.ranks, &ranks);
                sample.count = sample.count.saturating_add(count);
            }
            Ok(Record::Problem { ranks, pid, text }) => {
                let (of_ranks, of_processes) = self.problems.entry(text).or_default();
                match RankSet::parse(&ranks) {
                    Some(ranks) => *of_ranks |= &ranks,
                    None => of_processes.extend(pid.map(|pid| (sender, pid))),
                }
            }
            Ok(Record::Work { .. }) => {}
            Ok(Record::End) => node.has_ended = true,
            Err(_) => {
                let problem = "a reply was not understood; run the same wavetrap on every node";
                self.problems.entry(problem.to_owned()).or_default();
            }
        }
    }

    /// `remarks` are the problems of reaching the job.
    pub fn finish(mut self, job: &Job, remarks: Vec<String>) -> Result<Snapshot, String> {
        let mut problems = self.node_problems(job);
        problems.extend(self.process_problems());
        problems.extend(self.absent_ranks(job));
        problems.extend(remarks);
        if self.samples.is_empty() {
            if problems.is_empty() {
                problems.push(format!(
                    "{}: no process of it was found; check that it is running, and that it is yours",
                    job.name
                ));
            }
            return Err(problems.join("\n"));
        }
        let mut samples: Vec<_> = self.samples.drain().collect();
        samples.sort_by_key(|((stack, round, is_main, _), Sample { process, .. })| {
            (*round, !is_main, process.rank, process.pid, *stack)
        });
        let mut facts = Facts::default();
        facts.job_size = self.job_size;
        facts.blocking = std::mem::take(&mut self.blocking);
        for ((stack, round, is_main, _), sample) in samples {
            let (state, frames) = self.stacks[stack].clone();
            facts.samples.push(Sample {
                round,
                is_main,
                vendor: Some(HOST),
                state,
                frames,
                ..sample
            });
        }
        self.identify(&mut facts);
        let heard = self.nodes.into_values();
        let heard = heard.map(|it| (it.name, it.ranks.iter().map(|row| row.0).collect()));
        let named = job.nodes.iter().map(|name| (name.clone(), RankSet::new()));
        facts.nodes = heard.chain(named).map(|(name, ranks)| JobNode { name, ranks }).collect();
        // Each is shown after the job's name.
        let name = format!("{}: ", job.name);
        let problems =
            problems.iter().map(|it| it.strip_prefix(&name).unwrap_or(it).to_owned()).collect();
        Ok(Snapshot { facts, input: Input { path: job.name.clone(), format: "live", problems } })
    }

    fn identify(&self, facts: &mut Facts) {
        let mut classes: Vec<&Sample> = facts.samples.iter().filter(|it| it.is_main).collect();
        classes.sort_by_key(|sample| sample.ranks.len());
        let mut wanted: RankSet = classes.iter().filter_map(|it| it.process.rank).collect();
        for sample in classes {
            let room = MOST_IDENTIFIED.saturating_sub(wanted.len());
            wanted.extend(sample.ranks.iter().take(room as usize));
        }
        for node in self.nodes.values() {
            for &(rank, local_rank, pid) in node.ranks.iter().filter(|row| wanted.contains(row.0)) {
                let (pid, host) = (Some(pid), Some(node.name.clone()));
                let process = ProcessId { local_rank, pid, host, ..ProcessId::of_rank(rank) };
                facts.identify(&process, &Fields::new());
            }
        }
    }

    fn node_problems(&self, job: &Job) -> Vec<String> {
        let short = |name: &'_ str| name.split('.').next().unwrap_or_default().to_owned();
        let heard: FxHashSet<String> = self.nodes.values().map(|node| short(&node.name)).collect();
        let silent: Vec<_> =
            job.nodes.iter().filter(|it| !heard.contains(&short(it))).cloned().collect();
        let cut = self.nodes.values().filter(|node| !node.has_ended);
        let cut: Vec<_> = cut.map(|node| node.name.clone()).collect();
        [(silent, "did not answer in time"), (cut, "stopped answering before the end")]
            .into_iter()
            .filter(|(nodes, _)| !nodes.is_empty() && !self.is_silent())
            .map(|(nodes, what)| {
                format!("{} {what}; a node in trouble can hang a job", listed("node", nodes))
            })
            .collect()
    }

    fn process_problems(&self) -> Vec<String> {
        let process = |(sender, pid): &(u64, u32)| match self.nodes.len() {
            1 => pid.to_string(),
            _ => format!("{pid} on {}", self.nodes[sender].name),
        };
        let sentence = |(text, (ranks, processes)): (&String, &(RankSet, Vec<_>))| {
            let ranks = (!ranks.is_empty()).then(|| ranks.describe("rank"));
            let pids = (!processes.is_empty())
                .then(|| listed("pid", processes.iter().map(process).collect()));
            let subject = ranks.into_iter().chain(pids).collect::<Vec<_>>().join(" and ");
            if subject.is_empty() { text.clone() } else { format!("{subject}: {text}") }
        };
        self.problems.iter().map(sentence).collect()
    }

    fn absent_ranks(&self, job: &Job) -> Option<String> {
        let found: RankSet =
            self.nodes.values().flat_map(|node| &node.ranks).map(|row| row.0).collect();
        let absent = &RankSet::from(0..=self.job_size?.checked_sub(1)?) - &found;
        let reason = match job.selection {
            Selection::Pids(_) if job.routes.is_empty() => {
                "exited, not among these processes, or on other nodes, which --job or --via reaches"
            }
            _ => "exited, not started yet, or on a node that did not answer",
        };
        (!absent.is_empty()).then(|| format!("{}: not found: {reason}", absent.describe("rank")))
    }
}

/// Rank by rank: a union would copy thousands of ranks to add a node's few.
fn add_to(set: &mut RankSet, ranks: &RankSet) {
    match ranks.len() {
        ..=1024 => set.extend(ranks.iter()),
        _ => *set |= ranks,
    }
}

/// `node n3`, `nodes n3, n4`, or for many, their number and the first few.
fn listed(noun: &str, mut names: Vec<String>) -> String {
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    match names.len() {
        1 => format!("{noun} {}", names[0]),
        ..=MOST_NAMED => format!("{noun}s {}", names.join(", ")),
        all => format!("{} ({}, ...)", counted(all as u64, noun), names[..MOST_NAMED].join(", ")),
    }
}
