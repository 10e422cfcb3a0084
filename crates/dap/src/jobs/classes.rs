//! Sorting a live job's ranks, and the threads on their devices, by where they are stopped.

use std::sync::atomic::AtomicBool;

use wavetrap_debugger::live::{Live, classes};
use wavetrap_gdb::{State, Stop, frames};
use wavetrap_model::{Frame, FrameKey, Granularity, thousands};
use wavetrap_vendor::engine::DeviceThreads;

/// Distinct PCs of one rank. A kernel that runs freely has threads at every instruction.
const MOST_PLACES: usize = 32;

/// For the questions that the editor has no way to take back.
pub static NEVER: AtomicBool = AtomicBool::new(false);

/// Why ranks have stopped, the most telling first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    Signal(String, String),
    Breakpoint(Option<u32>),
    Watchpoint,
    Step,
    Entry,
    Pause,
    /// They are on a device, and stopped with their process.
    Bystander,
}

#[derive(Clone)]
pub struct Member {
    pub process: usize,
    /// How many inner frames are a library's own, which differ between ranks that wait in one call.
    pub depth: usize,
    /// For threads of a device: the command that turns gdb to them, and those that turn it back.
    pub detour: Option<(String, Vec<String>)>,
}

pub struct Class {
    pub name: String,
    pub members: Vec<Member>,
    /// The first member's.
    pub frames: Vec<Frame>,
    /// `None` while they run.
    pub reason: Option<Reason>,
}

fn stop_of(live: &Live, process: usize) -> Option<&Stop> {
    if let State::Stopped(stop) = &live.jobs.processes[process].state { Some(stop) } else { None }
}

fn reason(live: &Live, process: usize) -> Reason {
    let Some(Stop { record, .. }) = stop_of(live, process).filter(|stop| !stop.is_pause) else {
        return Reason::Pause;
    };
    let text = |name| record.text(name).unwrap_or_default();
    match text("reason") {
        "signal-received" => {
            Reason::Signal(text("signal-name").into(), text("signal-meaning").into())
        }
        "breakpoint-hit" => match live.breakpoint_number(process, text("bkptno")) {
            None if text("disp") == "del" => Reason::Entry,
            number => Reason::Breakpoint(number),
        },
        other if other.contains("watchpoint") => Reason::Watchpoint,
        "end-stepping-range" | "function-finished" | "location-reached" => Reason::Step,
        _ => Reason::Pause,
    }
}

/// Each rank has its libraries at other addresses.
fn wherever_loaded(frames: &[Frame]) -> Vec<FrameKey<'_>> {
    frames.iter().map(|frame| frame.key(Granularity::Instruction)).collect()
}

/// Those whose ranks have stopped come first, in the order of their reasons.
pub fn sort(live: &mut Live) -> Vec<Class> {
    let all = live.members(&live.all());
    let which = |live: &Live, is_it: fn(&wavetrap_gdb::Process) -> bool| -> Vec<usize> {
        all.iter().copied().filter(|it| is_it(&live.jobs.processes[*it])).collect()
    };
    let stopped = which(live, wavetrap_gdb::Process::is_stopped);
    let stacks = live.jobs.ask(&stopped, "-stack-list-frames 0 999", &NEVER);
    let stacks: Vec<Vec<Frame>> =
        stacks.into_iter().map(|it| it.map(|it| frames(&it.fields)).unwrap_or_default()).collect();
    let keyed = stacks.iter().enumerate().map(|(index, frames)| {
        let (process, outer) = (stopped[index], &frames[live.telling_depth(frames)..]);
        (index, (live.jobs.processes[process].job, reason(live, process), wherever_loaded(outer)))
    });
    let class = |(indexes, (_, reason, _)): (Vec<usize>, (_, Reason, _))| {
        let processes: Vec<usize> = indexes.iter().map(|index| stopped[*index]).collect();
        let member = |index: &usize| Member {
            process: stopped[*index],
            depth: live.telling_depth(&stacks[*index]),
            detour: None,
        };
        Class {
            name: live.label(&processes),
            members: indexes.iter().map(member).collect(),
            frames: stacks[indexes[0]].clone(),
            reason: Some(reason),
        }
    };
    let mut sorted: Vec<Class> = classes(keyed).into_iter().map(class).collect();
    sorted.sort_by(|one, other| one.reason.cmp(&other.reason));
    sorted.extend(on_devices(live, &stopped));
    let running = which(live, wavetrap_gdb::Process::is_running);
    sorted.extend((!running.is_empty()).then(|| Class {
        name: live.label(&running),
        members: running.iter().map(|it| Member { process: *it, depth: 0, detour: None }).collect(),
        frames: Vec::new(),
        reason: None,
    }));
    sorted
}

/// Each distinct PC on a rank's devices, with the stack of the first thread that is there.
fn device_places(
    live: &mut Live,
    process: usize,
) -> Option<Vec<(Member, DeviceThreads, Vec<Frame>)>> {
    let engine = live.jobs.jobs[live.jobs.processes[process].job].gdb.engine?;
    let record = stop_of(live, process)?.record.clone();
    let mut ask = |command: &str| live.jobs.ask(&[process], command, &NEVER).remove(0);
    let all = engine.device_threads(&ask(engine.threads_command()).ok()?.fields);
    let axes: Vec<(&str, String)> =
        engine.stopped_at(&record).iter().map(|(name, value)| (name, value.to_string())).collect();
    let mut axes: Vec<(&str, &str)> = axes.iter().map(|(name, value)| (*name, &**value)).collect();
    axes.retain(|axis| engine.focus(&[*axis], &all).is_ok());
    let mut way_back = vec![format!("-thread-select {}", record.text("thread-id").unwrap_or("1"))];
    way_back.extend(engine.focus(&axes, &all).unwrap_or_default());
    let mut by_pc = classes(all.iter().enumerate().map(|(index, threads)| (index, threads.pc)));
    let count = |indexes: &[usize]| indexes.iter().map(|index| all[*index].count).sum::<u64>();
    by_pc.sort_by_key(|(indexes, _)| std::cmp::Reverse(count(indexes)));
    let mut places = Vec::new();
    for (indexes, _) in by_pc.iter().take(MOST_PLACES) {
        let threads = DeviceThreads { count: count(indexes), ..all[indexes[0]].clone() };
        let stack = ask(&threads.select).and_then(|_| ask("-stack-list-frames 0 999"));
        let detour = Some((threads.select.clone(), way_back.clone()));
        let stack = stack.map(|it| frames(&it.fields)).unwrap_or_default();
        places.push((Member { process, depth: 0, detour }, threads, stack));
    }
    way_back.iter().filter(|_| !places.is_empty()).for_each(|command| drop(ask(command)));
    Some(places)
}

/// Only the first thread of a class is looked into, and its name says which that is.
fn on_devices(live: &mut Live, stopped: &[usize]) -> Vec<Class> {
    let places: Vec<_> =
        stopped.iter().filter_map(|it| device_places(live, *it)).flatten().collect();
    let keyed = places.iter().enumerate().map(|(index, place)| (index, wherever_loaded(&place.2)));
    let class = |(indexes, _): (Vec<usize>, _)| {
        let (member, first, frames) = &places[indexes[0]];
        let processes: Vec<usize> = indexes.iter().map(|index| places[*index].0.process).collect();
        let name = format!(
            "{}: {} on the device in {} (showing {}, {})",
            live.label(&processes),
            thousands(indexes.iter().map(|index| places[*index].1.count).sum()),
            frames.first().cloned().unwrap_or_default(),
            live.label(&[member.process]),
            first.axes
        );
        let reason = Some(Reason::Bystander);
        Class { name, members: vec![member.clone()], frames: frames.clone(), reason }
    };
    classes(keyed).into_iter().map(class).collect()
}
