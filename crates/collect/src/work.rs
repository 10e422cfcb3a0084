//! Progress that changes no stack: writing a checkpoint, or going round a loop of MPI calls.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::procfs;

const MOST_FILES: usize = 256;
/// Data moves in larger pieces than a wake-up or a look at a lock file.
const BULK_CALL: u64 = 1024;
/// More than a logger writes between two looks.
const BULK_STORED: u64 = 1 << 20;

/// Most counts are the main thread's: a logger's heartbeat goes on in a job that hangs.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Work {
    /// Bytes read and written, those of pipes and sockets too.
    moved: u64,
    /// The calls that moved them.
    calls: u64,
    /// Bytes that are bound for a disk.
    stored: u64,
    /// A digest of where the process is in each open file.
    positions: u64,
    /// Bytes that any thread has written, and how many bytes are bound for a disk.
    by_all: (u64, u64),
    /// A digest of the callers' variables, if it waits in a blocking call of MPI's.
    callers: Option<u64>,
}

impl Work {
    /// Asks nothing of the files' own file systems, which may be what hangs.
    pub(crate) fn of(pid: u32, callers: Option<u64>) -> Option<Self> {
        let counts = procfs::text(format!("{}/io", procfs::thread_folder(pid, pid)))?;
        let all = procfs::text(format!("/proc/{pid}/io"))?;
        let count = |counts: &str, name: &str| {
            counts.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        let is_file = |number: &u32| {
            let target = std::fs::read_link(format!("/proc/{pid}/fd/{number}")).unwrap_or_default();
            target.is_absolute()
                && !["/dev", "/proc", "/sys"].iter().any(|it| target.starts_with(it))
        };
        let mut positions = DefaultHasher::new();
        let open = procfs::numbered(format!("/proc/{pid}/fd"));
        for number in open.into_iter().filter(is_file).take(MOST_FILES) {
            let about = procfs::text(format!("/proc/{pid}/fdinfo/{number}")).unwrap_or_default();
            about.lines().next().hash(&mut positions);
        }
        let sum = |one, other| Some(count(&counts, one)?.wrapping_add(count(&counts, other)?));
        Some(Self {
            moved: sum("rchar:", "wchar:")?,
            calls: sum("syscr:", "syscw:")?,
            stored: count(&counts, "write_bytes:").unwrap_or(0),
            positions: positions.finish(),
            by_all: (count(&all, "wchar:")?, count(&all, "write_bytes:").unwrap_or(0)),
            callers,
        })
    }

    pub fn is_beyond(&self, before: &Self) -> bool {
        let more = |count: fn(&Self) -> u64| count(self).saturating_sub(count(before));
        let moved = more(|it| it.moved);
        // A rank that spins may move bytes through a pipe, or dirty memory that a file backs.
        let is_of_files = (self.stored, self.positions) != (before.stored, before.positions);
        // `pread`, and files that are opened and closed between two looks, move no position.
        let is_bulk = moved / more(|it| it.calls).max(1) >= BULK_CALL;
        (moved > 0 && (is_of_files || is_bulk))
            || more(|it| it.by_all.0).min(more(|it| it.by_all.1)) >= BULK_STORED
            || self.callers.zip(before.callers).is_some_and(|(now, before)| now != before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_work_and_heartbeats_are_not() {
        let none = Work::default();
        for (now, is_work) in [
            (Work { moved: 8000, calls: 1000, ..none }, false),
            (Work { moved: 8000, calls: 2, ..none }, true),
            (Work { by_all: (900, 40_960), ..none }, false),
            (Work { by_all: (1 << 30, 0), ..none }, false),
            (Work { by_all: (1 << 30, 1 << 30), ..none }, true),
            (Work { callers: Some(7), ..none }, false),
        ] {
            assert_eq!(now.is_beyond(&none), is_work, "{now:?}");
        }
    }
}
