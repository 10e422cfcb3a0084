//! The few files of `/proc` that we read.

use std::fs;
use std::path::Path;

use procfs_core::FromRead;
use procfs_core::process::StatFlags;

/// The unit of the times in `stat`.
pub const TICK_NANOSECONDS: u64 = 10_000_000;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The numbered entries of a folder, in order: processes, or the threads of one.
pub fn numbered(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut ids: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    ids
}

pub fn thread_folder(pid: u32, thread: u32) -> String {
    format!("/proc/{pid}/task/{thread}")
}

/// The folder of a thread that still has the process's memory: the first may have exited.
pub fn live_folder(pid: u32) -> Option<String> {
    let is_live = |folder: &String| Stat::read(folder).is_some_and(|stat| !stat.is_dead());
    Some(format!("/proc/{pid}")).filter(is_live).or_else(|| {
        let threads = numbered(format!("/proc/{pid}/task")).into_iter();
        threads.map(|thread| thread_folder(pid, thread)).find(is_live)
    })
}

#[derive(Clone, Debug, Default)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    pub is_kernel: bool,
    /// Of CPU time: its own, and that of the children which it has waited for.
    pub ticks: u64,
    pub childrens_ticks: u64,
    pub page_faults: u64,
    pub threads: u64,
    /// In ticks since the node's start.
    pub started: u64,
    pub resident_pages: u64,
}

impl Stat {
    pub fn read(folder: &str) -> Option<Self> {
        Self::parse(&text(format!("{folder}/stat"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        let stat = procfs_core::process::Stat::from_read(text.as_bytes()).ok()?;
        Some(Self {
            name: stat.comm,
            state: stat.state,
            parent: stat.ppid.try_into().ok()?,
            is_kernel: stat.flags & StatFlags::PF_KTHREAD.bits() != 0,
            ticks: stat.utime + stat.stime,
            childrens_ticks: (stat.cutime + stat.cstime).try_into().ok()?,
            page_faults: stat.minflt + stat.majflt,
            threads: stat.num_threads.try_into().ok()?,
            started: stat.starttime,
            resident_pages: stat.rss,
        })
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// The numbers in a row of a `status` file.
pub fn status_row(folder: &str, name: &str) -> Vec<u32> {
    let status = text(format!("{folder}/status")).unwrap_or_default();
    let row = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    row.unwrap_or_default().split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Environment(pub Vec<String>);

impl Environment {
    /// As the process was started. Empty if it is someone else's, or has overwritten it.
    pub fn at_start(folder: &str) -> Option<Self> {
        let text = text(format!("{folder}/environ"))?;
        Some(Self(text.split('\0').filter(|it| it.contains('=')).map(str::to_owned).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.trim().parse().ok()
    }
}

/// This node, as Slurm or else the kernel names it.
pub fn node_name() -> String {
    let host = || Some(text("/proc/sys/kernel/hostname")?.trim().to_owned());
    std::env::var("SLURMD_NODENAME").ok().or_else(host).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields() {
        let line = "7 (a) Z 9 (b) S 3 7 7 0 -1 4194560 1 0 0 0 0 0 0 0 20 0 5 0 100 4096 88 1";
        let stat = Stat::parse(&(line.to_owned() + &" 0".repeat(27))).unwrap();
        assert_eq!((&*stat.name, stat.state, stat.parent), ("a) Z 9 (b", 'S', 3));
        assert_eq!((stat.threads, stat.resident_pages, stat.is_kernel), (5, 88, false));
    }
}
