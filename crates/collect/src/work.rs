//! What the kernel counts of a process's work. Reading it stops nothing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wavetrap_model::Frames;

use crate::process::{CallersState, Effort};
use crate::procfs::{self, Stat};

const MOST_FILES: usize = 256;
/// Of a process's threads, those that have run longest are told of.
const MOST_WORKERS: usize = 256;
/// A write of up to this many bytes may only be one thread waking another.
const WAKE_UP: u64 = 8;
/// Reads of these sizes count as work, on the main thread and on any. Smaller ones may only poll a
/// lock file or feed a monitor.
const BULK_READ: u64 = 1024;
const BULK_READ_BY_ANY: u64 = 32 << 10;
/// This many page faults between two looks count as work. A waiting process takes fewer.
const FRESH_PAGES: u64 = 16;
/// More CPU time than the ticks' rounding accounts for.
const TICK_SLACK: u64 = 4;
/// A thread that uses this share of a core is busy. A loop that polls and sleeps uses less.
const BUSY_SHARE: f64 = 0.1;
/// A thread that is running or runnable for this share of the time is busy too.
const READY_SHARE: f64 = 0.8;

/// A process that has just been sampled.
#[derive(Clone)]
pub(crate) struct Seen {
    pub pid: u32,
    pub rank: Option<u32>,
    pub callers: Option<CallersState>,
    pub mpi_calls: Option<u64>,
    /// Each one's id, and the number of its stack.
    pub threads: Vec<(u32, usize)>,
}

/// Bytes, those of pipes too, and the calls that moved them.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
struct Moved(u64, u64);

impl Moved {
    /// The bytes in each call since `before`.
    fn each_since(self, before: Self) -> f64 {
        self.0.saturating_sub(before.0) as f64 / self.1.saturating_sub(before.1).max(1) as f64
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Work {
    pub rank: Option<u32>,
    /// By a signal, a debugger or its cgroup.
    pub is_suspended: bool,
    pub workers: Vec<Worker>,
    written: Moved,
    read: Moved,
    read_by_main: Moved,
    /// Bytes that are bound for a disk.
    stored: u64,
    /// A digest of where the process is in each open file.
    positions: u64,
    page_faults: u64,
    ticks: u64,
    mpi_calls: Option<u64>,
    /// How often the main thread has gone to sleep.
    main_sleeps: u64,
    childrens_ticks: u64,
    /// The callers' variables, if it waits in a blocking call of MPI's.
    variables: Option<CallersState>,
}

/// A thread, and how much it has run.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Worker {
    id: u32,
    nanoseconds: u64,
    /// How long it has waited for a core.
    #[serde(default)]
    queued: u64,
    sleeps: u64,
    pub(crate) stack: usize,
    #[serde(skip)]
    pub frames: Frames,
}

impl Worker {
    /// The kernel does not count what `send` and `recv` move, but such a call returns only for data.
    fn is_on_socket(&self) -> bool {
        let mut inner = self.frames.iter().take(4).filter_map(|frame| frame.function.as_deref());
        let calls = ["send", "sendto", "sendmsg", "recv", "recvfrom", "recvmsg"];
        inner
            .any(|name| calls.contains(&name.trim_start_matches("__libc_").trim_start_matches('_')))
    }
}

impl Work {
    /// Asks nothing of the files' own file systems, which may be what hangs.
    pub(crate) fn of(Seen { pid, rank, callers, mpi_calls, threads }: Seen) -> Option<Self> {
        let folder = procfs::live_folder(pid)?;
        let stat = Stat::read(&folder)?;
        let main = procfs::text(format!("{}/io", procfs::thread_folder(pid, pid)));
        let all = procfs::text(format!("/proc/{pid}/io"));
        let count = |counts: &Option<String>, name: &str| {
            let mut rows = counts.iter().flat_map(|counts| counts.lines());
            rows.find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok()).unwrap_or(0)
        };
        let worker = |(id, stack)| {
            let folder = procfs::thread_folder(pid, id);
            let Effort { nanoseconds, sleeps } = Effort::of(&folder);
            let times = procfs::text(format!("{folder}/schedstat"));
            let queued = times.and_then(|it| it.split(' ').nth(1)?.parse().ok()).unwrap_or(0);
            Worker { id, nanoseconds, queued, sleeps, stack, frames: Frames::default() }
        };
        let mut workers: Vec<Worker> = threads.into_iter().map(worker).collect();
        let main_sleeps = workers.iter().find(|it| it.id == pid).map_or(0, |it| it.sleeps);
        workers.sort_by_key(|worker| std::cmp::Reverse(worker.nanoseconds));
        workers.truncate(MOST_WORKERS);
        Some(Self {
            rank,
            is_suspended: is_stopped(stat.clone()) || is_frozen(&folder),
            workers,
            written: Moved(count(&all, "wchar:"), count(&all, "syscw:")),
            read: Moved(count(&all, "rchar:"), count(&all, "syscr:")),
            read_by_main: Moved(count(&main, "rchar:"), count(&main, "syscr:")),
            stored: count(&all, "write_bytes:"),
            positions: positions(&folder),
            page_faults: stat.page_faults,
            ticks: stat.ticks,
            mpi_calls,
            main_sleeps,
            childrens_ticks: stat.childrens_ticks,
            variables: callers,
        })
    }

    /// Whether it has got on with something that changes no stack.
    pub fn is_beyond(&self, before: &Self) -> bool {
        let written = self.written.each_since(before.written);
        let read = self.read.each_since(before.read);
        // A rank that spins may move bytes through a pipe, or dirty memory that a file backs.
        let is_of_files = (self.stored, self.positions) != (before.stored, before.positions);
        (is_of_files && written + read > 0.0)
            // `pread`, and files that are opened and closed between two looks, move no position.
            || written > WAKE_UP as f64
            || read >= BULK_READ_BY_ANY as f64
            || self.read_by_main.each_since(before.read_by_main) >= BULK_READ as f64
            // A rank that spins takes faults too, where the kernel balances memory between sockets.
            || (self.variables.is_none() && self.page_faults >= before.page_faults + FRESH_PAGES)
            || self.has_used_other_threads(before)
            || self.pairs(before).any(|(now, then)| now.sleeps != then.sleeps && now.is_on_socket())
            || self.childrens_ticks != before.childrens_ticks
            || self.is_in_another_call(before)
    }

    fn is_in_another_call(&self, before: &Self) -> bool {
        let variables = self.variables.as_ref().zip(before.variables.as_ref());
        self.mpi_calls != before.mpi_calls
            || variables.is_some_and(|(now, before)| now.differs_from(before))
    }

    /// Whether the rank itself has got on. A logger's heartbeat goes on in a job that hangs.
    pub(crate) fn has_advanced(&self, before: &Self) -> bool {
        let has_written = self.written.each_since(before.written) > WAKE_UP as f64;
        let is_counted = self.mpi_calls.is_some_and(|calls| calls > 0);
        self.is_in_another_call(before)
            || (!is_counted && has_written && self.main_sleeps != before.main_sleeps)
    }

    fn pairs<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a Worker, &'a Worker)> {
        self.workers
            .iter()
            .filter_map(|now| Some((now, before.workers.iter().find(|it| it.id == now.id)?)))
    }

    /// Threads that come and go leave only their CPU time.
    fn has_used_other_threads(&self, before: &Self) -> bool {
        let lasting =
            self.pairs(before).map(|(now, then)| now.nanoseconds.saturating_sub(then.nanoseconds));
        let (lasting, all) = (
            lasting.sum::<u64>() / procfs::TICK_NANOSECONDS,
            self.ticks.saturating_sub(before.ticks),
        );
        all > lasting + lasting / 4 + TICK_SLACK
    }

    /// The threads that have kept a core busy in the `time` since `before`, at work or spinning.
    pub fn busy_since(&self, before: &Self, time: Duration) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(move |now| {
            let then = before.workers.iter().find(|it| it.id == now.id);
            let ran = now.nanoseconds.saturating_sub(then.map_or(0, |it| it.nanoseconds));
            // On a crowded node a busy thread gets little CPU time, but it never sleeps.
            let has_not_slept = then.is_some_and(|then| then.sleeps == now.sleeps);
            let ready = ran + now.queued.saturating_sub(then.map_or(0, |it| it.queued));
            let share = |nanoseconds: u64| nanoseconds as f64 / time.as_nanos() as f64;
            share(ran) >= BUSY_SHARE || share(ready) >= READY_SHARE || (ran > 0 && has_not_slept)
        })
    }
}

fn positions(folder: &str) -> u64 {
    let is_file = |number: &u32| {
        let target = std::fs::read_link(format!("{folder}/fd/{number}")).unwrap_or_default();
        target.is_absolute() && !["/dev", "/proc", "/sys"].iter().any(|it| target.starts_with(it))
    };
    let mut positions = DefaultHasher::new();
    let open = procfs::numbered(format!("{folder}/fd"));
    for number in open.into_iter().filter(is_file).take(MOST_FILES) {
        let about = procfs::text(format!("{folder}/fdinfo/{number}")).unwrap_or_default();
        about.lines().next().hash(&mut positions);
    }
    positions.finish()
}

/// Whether the process is stopped, or a launcher or script above it that it may be waiting for.
fn is_stopped(process: Stat) -> bool {
    let parent = |stat: &Stat| Stat::read(&format!("/proc/{}", stat.parent));
    let mut lineage = std::iter::successors(Some(process), parent).take(256);
    lineage.any(|stat| matches!(stat.state, 'T' | 't'))
}

/// A scheduler or a container runtime suspends a job through its cgroup.
fn is_frozen(folder: &str) -> bool {
    let groups = procfs::text(format!("{folder}/cgroup")).unwrap_or_default();
    let says = |path: String, word| procfs::text(path).is_some_and(|text| text.contains(word));
    groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).any(|it| match it {
        ("", path) => says(format!("/sys/fs/cgroup{path}/cgroup.events"), "frozen 1"),
        ("freezer", path) => says(format!("/sys/fs/cgroup/freezer{path}/freezer.state"), "FR"),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_work_and_wake_ups_are_not() {
        let none = Work::default;
        for (now, is_work) in [
            (Work { written: Moved(8000, 1000), ..none() }, false),
            (Work { written: Moved(900, 30), ..none() }, true),
            (Work { written: Moved(1, 1), positions: 7, ..none() }, true),
            (Work { stored: 40_960, ..none() }, false),
            (Work { read: Moved(8000, 2), ..none() }, false),
            (Work { read: Moved(1 << 20, 2), ..none() }, true),
            (Work { read_by_main: Moved(8000, 2), ..none() }, true),
            (Work { childrens_ticks: 1, ..none() }, true),
        ] {
            assert_eq!(now.is_beyond(&none()), is_work, "{now:?}");
        }
    }
}
