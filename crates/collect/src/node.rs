//! The collector: sampling the ranks of one node, and merging them before anything is sent.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use wavetrap_debuginfo::binaries::Binaries;
use wavetrap_model::{Frame, ProcessId, RankSet};

use crate::blocking::{self, History};
use crate::process::{Capture, Ignoring, Process, Running, ThreadStack, Unwound};
use crate::reply::{Record, SentFrame};
use crate::work::Seen;
use crate::{Member, Options, Purpose, Selection, Work, bounded, framing, members, procfs};

/// The time allowed for copying one process's stacks.
const PATIENCE: Duration = Duration::from_secs(20);

/// Samples this node's part of a job, and writes the reply that [`crate::snapshot`] reads.
pub fn collect(selection: &Selection, options: &Options, output: impl Write) -> io::Result<()> {
    let (mut writer, mut outcome) = (framing::Writer::new(output), Ok(()));
    records(selection, options, &mut |record| {
        if outcome.is_ok() {
            outcome = writer.send(record);
        }
        outcome.is_ok()
    });
    outcome
}

/// `send` says whether anyone is still listening.
pub fn records(selection: &Selection, options: &Options, send: &mut dyn FnMut(&str) -> bool) {
    let binaries = options.binaries();
    let found = members(selection, &binaries);
    let mains = found.members.iter().filter(|member| member.is_main);
    let ranks = mains.filter_map(|it| Some((it.id.rank?, it.id.local_rank, it.id.pid?))).collect();
    let job_size = found.members.iter().filter_map(|member| member.job_size).max();
    let name = options.node.clone().unwrap_or_else(procfs::node_name);
    send(&Record::Node { name: name.clone(), job_size, ranks }.text());
    let (stacks, seen, histories) = Default::default();
    let mut node = Node { options, binaries, send, stacks, told: Vec::new(), seen, histories };
    node.tell(found.problems);
    let mut members = found.members;
    for round in 0..options.samples {
        let start = Instant::now();
        if members.is_empty() || !node.sample(round, &mut members) {
            break;
        }
        if round + 1 < options.samples {
            std::thread::sleep(options.interval.saturating_sub(start.elapsed()));
        }
    }
    let mains = members.iter().filter(|it| it.is_main).filter_map(|it| it.id.rank.zip(it.id.pid));
    let mut histories = std::mem::take(&mut node.histories);
    let ranks: Vec<_> =
        mains.filter_map(|(rank, pid)| Some((rank, pid, histories.remove(&pid)?))).collect();
    let waits = bounded::map(vec![ranks], PATIENCE, |ranks| blocking::records(ranks.into_iter()));
    for record in waits.into_iter().flatten().flatten() {
        (node.send)(&record.text());
    }
    if options.work.is_some() {
        let seen = std::mem::take(&mut node.seen);
        let work = bounded::map(seen, PATIENCE, |it| Some((it.pid, Work::of(it)?)));
        let work = work.into_iter().flatten().flatten().collect();
        (node.send)(&Record::Work { node: name, work }.text());
    }
    (node.send)(&Record::End.text());
}

/// Why a process's memory could not be read in time.
pub fn locked(pid: u32) -> String {
    let threads = procfs::numbered(format!("/proc/{pid}/task")).into_iter();
    let mut folders = threads.map(|thread| procfs::thread_folder(pid, thread));
    let asleep = folders.find(|it| procfs::Stat::read(it).is_some_and(|stat| stat.state == 'D'));
    match asleep.and_then(|folder| procfs::text(format!("{folder}/wchan"))) {
        Some(place) => format!(
            "its memory cannot be read while a thread is in uninterruptible sleep in {place}"
        ),
        None => "reading its memory or its binaries took too long".to_owned(),
    }
}

struct Node<'a> {
    options: &'a Options,
    binaries: Arc<Binaries>,
    send: &'a mut dyn FnMut(&str) -> bool,
    /// Those sent so far, with their numbers.
    stacks: FxHashMap<(Option<String>, Vec<Frame>), usize>,
    told: Vec<(ProcessId, String)>,
    /// In the last sample.
    seen: Vec<Seen>,
    histories: FxHashMap<u32, History>,
}

#[derive(Default)]
struct Threads {
    ranks: RankSet,
    count: u64,
    first: Option<(u32, u32)>,
}

impl Node<'_> {
    /// Takes the members that fail out of the list. Returns whether the reply got through.
    fn sample(&mut self, round: u32, members: &mut Vec<Member>) -> bool {
        let mut problems = Vec::new();
        let mut threads: FxHashMap<_, Threads> = FxHashMap::default();
        let is_last = round + 1 == self.options.samples;
        let outcomes = self.stacks(members, is_last && self.options.work != Some(Purpose::Watch));
        self.seen.clear();
        for (member, outcome) in std::mem::take(members).into_iter().zip(outcomes) {
            let (pid, rank) = (member.id.pid.unwrap_or(0), member.id.rank);
            let Unwound { stacks, problems: troubles, callers, mpi_calls, counter, mut waits } =
                outcome.unwrap_or_else(Unwound::failed);
            let mut seen = Seen { pid, rank, callers, mpi_calls, threads: Vec::new() };
            // Helpers come and go.
            let is_told = |text: &String| member.is_main || text != crate::process::EXITED;
            problems.extend(troubles.into_iter().filter(is_told).map(|it| (member.id.clone(), it)));
            let has_stacks = !stacks.is_empty();
            for stack in stacks {
                let (id, is_main) = (stack.id, member.is_main && stack.id == pid);
                // Without ranks, only the pid tells processes apart.
                let key = (self.number(stack), is_main, rank.is_none().then_some(pid));
                seen.threads.push((id, key.0));
                let alike = threads.entry(key).or_default();
                alike.ranks.extend(rank);
                alike.count += 1;
                alike.first.get_or_insert((pid, id));
            }
            let stack_of = |id: u32| seen.threads.iter().find(|it| it.0 == id).map(|it| it.1);
            for contention in waits.locks.drain(..) {
                let stacks =
                    (stack_of(contention.waiter.id).unwrap_or(0), stack_of(contention.holder.id));
                (self.send)(&Record::Lock { rank, pid, contention, stacks }.text());
            }
            let history = self.histories.entry(pid).or_default();
            (history.waits, history.counter) = (waits, counter);
            if member.is_main && self.options.samples > 1 && (round == 0 || is_last) {
                let main = seen.threads.iter().copied().filter(|it| it.0 == pid).collect();
                let work = Work::of(Seen { threads: main, ..seen.clone() });
                *if round == 0 { &mut history.first } else { &mut history.last } = work;
            }
            self.seen.push(seen);
            members.extend(has_stacks.then_some(member));
        }
        self.tell(problems);
        let mut threads: Vec<_> = threads.into_iter().collect();
        threads.sort_by_key(|(key, _)| *key);
        threads.into_iter().all(|((stack, main, _), Threads { ranks, count, first })| {
            let (ranks, (pid, thread)) = (ranks.to_string(), first.unwrap_or_default());
            (self.send)(&Record::Threads { stack, round, main, ranks, count, pid, thread }.text())
        })
    }

    /// All are copied before any is unwound, so that the stacks are of nearly one moment.
    fn stacks(&self, members: &[Member], wants_waits: bool) -> Vec<Result<Unwound, String>> {
        let pids: Vec<u32> = members.iter().map(|member| member.id.pid.unwrap_or(0)).collect();
        let (binaries, timeout) = (self.binaries.clone(), self.options.timeout);
        let no_suspension = Ignoring::suspension();
        // The watch needs the stack of a running thread only to tell a wait that spins from work.
        let running = |member: &Member| match member.id.rank {
            None if self.options.work == Some(Purpose::Watch) => Running::StopIfMayWait,
            _ => Running::Stop,
        };
        let wanted = pids.iter().copied().zip(members.iter().map(running)).collect();
        let captures = bounded::map(wanted, PATIENCE.min(timeout / 2), move |(pid, running)| {
            Process::open(pid, &binaries)?.capture(running)
        });
        drop(no_suspension);
        let captures = captures.into_iter().zip(pids);
        let captures = captures.map(|(it, pid)| it.unwrap_or_else(|| Err(locked(pid))));
        let unwound =
            bounded::map(captures.collect(), timeout, move |capture: Result<Capture, String>| {
                Ok(capture?.unwind(wants_waits))
            });
        let too_slow =
            || Err("reading its debug information took too long; raise --timeout".into());
        unwound.into_iter().map(|stacks| stacks.unwrap_or_else(too_slow)).collect()
    }

    /// The number of a stack, which is sent when it is first seen.
    fn number(&mut self, ThreadStack { state, mut frames, .. }: ThreadStack) -> usize {
        // Each process has its code somewhere else.
        frames.iter_mut().filter(|frame| frame.offset.is_some()).for_each(|frame| frame.pc = None);
        let next = self.stacks.len();
        *self.stacks.entry((state, frames)).or_insert_with_key(|(state, frames)| {
            let frames = frames.iter().cloned().map(SentFrame).collect();
            (self.send)(&Record::Stack { state: state.clone(), frames }.text());
            next
        })
    }

    fn tell(&mut self, problems: Vec<(ProcessId, String)>) {
        for problem in problems {
            if !self.told.contains(&problem) {
                let (ProcessId { rank, pid, .. }, text) = problem.clone();
                let ranks = rank.map(|rank| rank.to_string()).unwrap_or_default();
                (self.send)(&Record::Problem { ranks, pid, text }.text());
                self.told.push(problem);
            }
        }
    }
}
