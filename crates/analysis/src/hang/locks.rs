//! Threads that wait for each other's locks.

use std::collections::BTreeMap;

use wavetrap_model::{
    Event, Finding, Frames, HOST, Kind, Lock, LockWait, NamedThread, Note, ProcessId, RankSet,
    RelatedStack, Sample, WaitEdge, Witness, note,
};

use super::members::Members;
use crate::Knowledge;

const MOST_FINDINGS: usize = 4;
const MOST_TOLD: usize = 3;

/// The waits of one process, by the waiter's id.
type Waits<'a> = BTreeMap<u32, &'a LockWait>;

fn by_process(locks: &[LockWait]) -> BTreeMap<&ProcessId, Waits<'_>> {
    let mut processes = BTreeMap::<_, Waits<'_>>::new();
    for wait in locks {
        processes.entry(&wait.process).or_default().insert(wait.waiter.id, wait);
    }
    processes
}

/// The waits from one thread on, until one comes again or its holder does not wait.
fn chain<'a>(waits: &Waits<'a>, start: u32) -> Vec<&'a LockWait> {
    let mut chain: Vec<&LockWait> = Vec::new();
    let mut next = waits.get(&start);
    while let Some(wait) = next.filter(|it| chain.iter().all(|seen| seen.waiter.id != it.waiter.id))
    {
        chain.push(wait);
        next = waits.get(&wait.holder.id);
    }
    chain
}

/// A cycle, or else a wait for a lock whose holder is gone.
fn deadlock<'a>(waits: &Waits<'a>) -> Option<Vec<&'a LockWait>> {
    waits.keys().find_map(|start| {
        let mut chain = chain(waits, *start);
        let last = *chain.last()?;
        let from = chain.iter().position(|wait| wait.waiter.id == last.holder.id);
        let from = from.or(last.holders_frames.is_none().then(|| chain.len() - 1))?;
        let mut cycle = chain.split_off(from);
        let lowest = (0..cycle.len()).min_by_key(|at| cycle[*at].waiter.id)?;
        cycle.rotate_left(lowest);
        Some(cycle)
    })
}

/// Its own name, or else that of the function which it was started with.
fn thread_name(
    thread: &NamedThread,
    frames: Option<&Frames>,
    process: &ProcessId,
    vendors: &dyn Knowledge,
) -> String {
    let own = frames
        .into_iter()
        .flat_map(|it| it.iter().rev())
        .find(|it| it.function.is_some() && !vendors.is_runtime_frame(it));
    let entry = own.and_then(|frame| frame.function.as_deref()).map(crate::wording::short_name);
    let main = (Some(thread.id) == process.pid).then(|| "main".to_owned());
    thread.name.clone().or(main).or(entry).unwrap_or(format!("thread {}", thread.id))
}

fn edge(wait: &LockWait, vendors: &dyn Knowledge) -> WaitEdge {
    let LockWait { process, waiter, frames, holder, holders_frames, lock } = wait;
    let (call, lock) = match lock {
        Lock::Mutex(name) => ("pthread_mutex_lock", name.clone()),
        Lock::Python(name) => ("acquire", Some(name.clone())),
        Lock::Interpreter => ("take_gil", Some("the GIL".to_owned())),
        Lock::Join => ("pthread_join", None),
    };
    let mut names = [
        thread_name(waiter, Some(frames), process, vendors),
        thread_name(holder, holders_frames.as_ref(), process, vendors),
    ];
    if names[0] == names[1] && waiter.id != holder.id {
        names = [waiter, holder].map(|thread| format!("{} (thread {})", names[0], thread.id));
    }
    let [thread, for_thread] = names.map(Some);
    WaitEdge { thread, for_thread, call: call.to_owned(), lock, ..WaitEdge::default() }
}

fn step(wait: &LockWait, is_first: bool, vendors: &dyn Knowledge) -> Note {
    let edge = edge(wait, vendors);
    let what = match (&wait.lock, &edge.lock) {
        (Lock::Join, _) => "{holder} to end",
        _ if wait.holders_frames.is_none() => "{lock}, which {holder} held when it exited",
        _ if wait.holder.id == wait.waiter.id => "{lock}, which it holds itself",
        (_, Some(_)) => "{lock}, which {holder} holds",
        (_, None) => "{lock} that {holder} holds",
    };
    let unnamed = if is_first { "a lock" } else { "one" };
    let what = note!(
        "lock.what",
        what,
        holder = name(edge.awaited()),
        lock = name(edge.lock.as_deref().unwrap_or(unnamed))
    );
    let template = if is_first { "{waiter} waits for {what}" } else { "{waiter} for {what}" };
    note!("lock.step", template, waiter = name(edge.waiter()), what = note(what))
}

/// A cause for each distinct deadlock, with its members. `has_stood` means several samples.
pub fn deadlocks(
    locks: &[LockWait],
    members: &mut Members<'_>,
    has_stood: bool,
) -> Vec<(RankSet, Finding)> {
    let vendors = members.vendors;
    let mut alike: Vec<(RankSet, Vec<&LockWait>)> = Vec::new();
    for (process, waits) in by_process(locks) {
        let Some(cycle) = deadlock(&waits) else { continue };
        let ranks = process.rank.into_iter().collect();
        let own = members.of(&Sample { process: process.clone(), ranks, ..Sample::default() });
        let lines = |cycle: &[&LockWait]| {
            cycle
                .iter()
                .map(|it| vendors.source(&it.frames).and_then(|it| it.short_place()))
                .collect::<Vec<_>>()
        };
        match alike.iter_mut().find(|(_, known)| lines(known) == lines(&cycle)) {
            Some((set, _)) => *set |= &own,
            None => alike.push((own, cycle)),
        }
    }
    let finding = |(set, cycle): (RankSet, Vec<&LockWait>)| {
        let mut steps: Vec<Note> = cycle
            .iter()
            .enumerate()
            .take(MOST_TOLD)
            .map(|(at, it)| step(it, at == 0, vendors))
            .collect();
        let last = match cycle.len() > MOST_TOLD {
            true => {
                Some(note!("lock.rest", "so on around {count} threads", count = own(cycle.len())))
            }
            false => steps.pop_if(|_| cycle.len() > 1),
        };
        let ranks = Members::ranks(&set);
        let summary = note!(
            "deadlock.locks",
            "deadlock{within}: {steps}{last}",
            within = own(if ranks.is_empty() {
                String::new()
            } else {
                format!(" in {}", ranks.describe("rank"))
            }),
            steps = list(steps, ", "),
            last = note(last.map(|last| note!("and", ", and {last}", last = note(last))))
        );
        let frames = cycle[0].frames.clone();
        let mut event =
            Event { vendor: Some(HOST), frames, ..Event::new(Kind::Deadlock, Witness::Fault) };
        event.waits = cycle.iter().map(|wait| edge(wait, vendors)).collect();
        event.related.extend(
            cycle
                .get(1)
                .map(|it| RelatedStack { label: "holder_waits_at", frames: it.frames.clone() }),
        );
        if cycle.iter().any(|wait| matches!(wait.lock, Lock::Python(_))) {
            event.infer("kind");
            event.note("Python's locks record no owner: the holders are those whose `with` blocks name them.");
        } else if !has_stood && cycle.iter().any(|wait| wait.lock == Lock::Interpreter) {
            event.infer("kind");
        }
        let finding = members.finding(wavetrap_model::Role::Cause, &set, event, summary);
        (set, finding)
    };
    alike.into_iter().take(MOST_FINDINGS).map(finding).collect()
}

/// Tells whom the main thread of a finding's process waits for, where that is no deadlock.
pub fn follow(finding: &mut Finding, locks: &[LockWait], vendors: &dyn Knowledge) -> Option<()> {
    let own = &finding.occurrences.first()?.process;
    let is_own = |it: &ProcessId| it.pid == own.pid && (it.rank, &it.host) == (own.rank, &own.host);
    let (_, waits) = by_process(locks).into_iter().find(|(process, _)| is_own(process))?;
    let chain = chain(&waits, own.pid?);
    let frames = chain.last()?.holders_frames.clone()?;
    let steps = chain.iter().enumerate().take(MOST_TOLD).map(|(at, it)| step(it, at == 0, vendors));
    finding.event.note(note!("lock.chain", "In it, {steps}.", steps = list(steps, ", ")));
    finding.event.waits.extend(chain.iter().map(|wait| edge(wait, vendors)));
    finding.event.related.push(RelatedStack { label: "holder_is_at", frames });
    Some(())
}
