//! Whether a process is getting on with its files. Writing a checkpoint changes no stack.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::procfs;

const MOST_FILES: usize = 256;

/// The counts are the main thread's: a logger's heartbeat goes on in a job that hangs.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct FileWork {
    /// Bytes read and written, those of pipes and sockets too.
    moved: u64,
    /// Bytes that are bound for a disk.
    stored: u64,
    /// A digest of where the process is in each open file.
    positions: u64,
}

impl FileWork {
    /// Asks nothing of the files' own file systems, which may be what hangs.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let counts = procfs::text(format!("{}/io", procfs::thread_folder(pid, pid)))?;
        let count = |name: &str| {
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
        let moved = count("rchar:")?.wrapping_add(count("wchar:")?);
        Some(Self {
            moved,
            stored: count("write_bytes:").unwrap_or(0),
            positions: positions.finish(),
        })
    }

    pub fn is_beyond(&self, before: &Self) -> bool {
        // A rank that spins may move bytes through a pipe, or dirty memory that a file backs.
        self.moved != before.moved
            && (self.stored, self.positions) != (before.stored, before.positions)
    }
}
