//! The lists in which the preloaded library enters each process as it starts: one for each node,
//! with a line of tab-separated fields, the pid, the kernel's name for the node and `NAME=value`.
//! A process that calls `MPI_Abort` adds a line of its pid and `aborted the job`.

use std::collections::{BTreeSet, HashSet};

use wavetrap_model::{Facts, Fields, ProcessId, RankSet};

use super::{Folder, PROCESSES, listed, read_text};
use crate::vendors::VENDORS;

/// The only variables whose values are kept, as the library takes them.
pub fn recorded_variables() -> String {
    let ranks: BTreeSet<&str> = ProcessId::rank_variables().collect();
    let devices = VENDORS.iter().flat_map(|vendor| vendor.device_variables()).copied();
    ranks.into_iter().chain(["-"]).chain(devices).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
pub struct Processes {
    /// Those of the innermost launcher. An outer one's tasks are its daemons or agents.
    ranks: BTreeSet<ProcessId>,
    depth: usize,
    /// Those that called `MPI_Abort`.
    pub aborted: BTreeSet<ProcessId>,
    job_size: Option<u32>,
    pids: HashSet<(String, u32)>,
    /// Where the kernel's name for a process's node is not the scheduler's.
    aliases: Vec<((String, u32), String)>,
}

impl Processes {
    pub fn read(folder: &Folder) -> Self {
        let mut processes = Self::default();
        for path in listed(&folder.path(PROCESSES)) {
            let host = path.file_stem().unwrap_or_default().to_string_lossy();
            // A line without its end is still being written.
            let text = read_text(&path).unwrap_or_default();
            for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
                processes.add(&host, line);
            }
        }
        processes
    }

    fn add(&mut self, host: &str, line: &str) -> Option<()> {
        let pid = line.split('\t').next()?.parse().ok()?;
        self.pids.insert((host.to_owned(), pid));
        if line.ends_with("\taborted the job") {
            let (pid, host) = (Some(pid), Some(host.to_owned()));
            return self
                .aborted
                .insert(ProcessId { pid, host, ..ProcessId::default() })
                .then_some(());
        }
        let own_name = line.split('\t').nth(1)?.split('.').next()?;
        if host.split('.').next() != Some(own_name) {
            self.aliases.push(((own_name.to_owned(), pid), host.to_owned()));
        }
        let variable =
            |name: &str| line.split('\t').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        // Slurm calls a batch script task 0, of no size.
        let size = ProcessId::job_size(variable).filter(|size| *size <= RankSet::MAX_RANK)?;
        let depth = ProcessId::launcher_depth(variable).filter(|depth| *depth >= self.depth)?;
        if depth > self.depth {
            (self.depth, self.ranks, self.job_size) = (depth, BTreeSet::new(), None);
        }
        let id = ProcessId::from_environment(variable);
        id.rank.filter(|rank| *rank < size)?;
        // torchrun's ranks are started by a task, if by any launcher.
        let outer = ProcessId::from_environment(|name| variable(name).filter(|_| name != "RANK"));
        let is_task =
            ProcessId::job_size(|name| variable(name).filter(|_| name != "RANK")).is_some();
        let task = outer.rank.filter(|_| is_task && variable("RANK").is_some());
        self.ranks.insert(ProcessId { pid: Some(pid), host: Some(host.to_owned()), task, ..id });
        self.job_size = self.job_size.max(Some(size));
        Some(())
    }

    pub fn tell(&self, facts: &mut Facts) {
        self.ranks.iter().for_each(|process| facts.identify(process, &Fields::new()));
        facts.node_names.extend(self.aliases.iter().cloned());
        facts.job_size = facts.job_size.or(self.job_size);
    }

    /// The nodes that ranks were started on.
    pub fn hosts(&self) -> BTreeSet<&str> {
        self.ranks.iter().filter_map(|process| process.host.as_deref()).collect()
    }

    pub fn rank_count(&self) -> usize {
        self.ranks.iter().filter_map(|process| process.rank).collect::<RankSet>().len() as usize
    }

    pub fn has(&self, host: &str, pid: u32) -> bool {
        self.pids.contains(&(host.to_owned(), pid))
    }
}
