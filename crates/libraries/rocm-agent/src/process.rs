//! Who this process is.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::system;

/// The innermost launcher first.
const RANK_VARIABLES: [&str; 6] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "FLUX_TASK_RANK", "PMIX_RANK", "SLURM_PROCID"];

pub fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

fn line_of(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// As Slurm or else the kernel names it.
pub fn host() -> String {
    std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| line_of("/proc/sys/kernel/hostname"))
}

/// `rank 3 (pid 4242 on node12)`
pub fn described() -> String {
    let process = format!("pid {} on {}", std::process::id(), host());
    rank().map_or(process.clone(), |rank| format!("rank {rank} ({process})"))
}

/// Fills in the `%` codes of a path. An unknown one stays.
pub fn expand(pattern: &str) -> String {
    let (mut path, mut letters) = (String::new(), pattern.chars());
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    while let Some(letter) = letters.next() {
        path += &match (letter == '%').then(|| letters.next()) {
            None => letter.to_string(),
            Some(Some('p')) => std::process::id().to_string(),
            Some(Some('h')) => line_of("/proc/sys/kernel/hostname"),
            Some(Some('t')) => now().to_string(),
            Some(Some('e')) => line_of("/proc/self/comm").replace('/', "_"),
            Some(Some('u')) => system::getuid().to_string(),
            Some(Some('g')) => system::getgid().to_string(),
            Some(Some('%') | None) => "%".to_owned(),
            Some(Some(other)) => format!("%{other}"),
        };
    }
    path
}
