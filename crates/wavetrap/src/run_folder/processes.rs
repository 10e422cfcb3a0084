//! The lists in which the preloaded library enters each process as it starts: one for each node,
//! with a line of tab-separated fields, the pid, the kernel's name for the node and `NAME=value`.
//! A process that calls `MPI_Abort` adds a line of its pid and `aborted the job`.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use wavetrap_logs::pattern;
use wavetrap_model::{Facts, Fields, ProcessId, RankSet, counted};

use super::{Folder, PROCESSES, listed, read_text};
use crate::vendors::VENDORS;

/// The only variables whose values are kept, as the library takes them.
pub fn recorded_variables() -> String {
    let ranks: BTreeSet<&str> = ProcessId::rank_variables().collect();
    let devices = VENDORS.iter().flat_map(|vendor| vendor.device_variables()).copied();
    ranks.into_iter().chain(["-"]).chain(devices).collect::<Vec<_>>().join(" ")
}

const LOSS: &str = "a process may be shown without its rank, so copy the file again";

/// Whether the library can have written this line.
fn is_whole(line: &str) -> bool {
    let form = pattern!(
        r"^[0-9]{1,9}\t(?:aborted the job|[^\x00-\x1f=]*(?:\t[A-Za-z0-9_]+=[^\x00-\x1f]*)*)\n$"
    );
    form.is_match(line)
}

#[derive(Default)]
pub struct Processes {
    /// Those of the innermost launcher. An outer one's tasks are its daemons or agents.
    ranks: BTreeSet<ProcessId>,
    depth: usize,
    /// Those that called `MPI_Abort`.
    pub aborted: BTreeSet<ProcessId>,
    pub problems: Vec<(PathBuf, String)>,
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
            match read_text(&path) {
                Ok(text) => {
                    let (whole, damaged): (Vec<_>, Vec<_>) =
                        (1..).zip(text.split_inclusive('\n')).partition(|(_, line)| is_whole(line));
                    for (_, line) in whole {
                        processes.add(&host, line.trim_end_matches('\n'));
                    }
                    if let Some((first, _)) = damaged.first() {
                        let lines = counted(damaged.len() as u64, "line");
                        processes.problems.push((
                            path.clone(),
                            format!(
                                "left out {lines}, cut short or damaged, from line {first}; {LOSS}"
                            ),
                        ));
                    }
                }
                Err(error) => processes
                    .problems
                    .push((path.clone(), format!("cannot be read: {error}; {LOSS}"))),
            }
        }
        // A list that is missing, or cut between two lines, shows only in this way.
        let listed: RankSet = processes.ranks.iter().filter_map(|process| process.rank).collect();
        let mut all = processes.job_size.into_iter().flat_map(|size| 0..size);
        if processes.problems.is_empty()
            && let Some(first) = all.find(|rank| !listed.contains(*rank))
        {
            let (count, size) = (listed.len(), processes.job_size.unwrap_or(0));
            let problem = format!(
                "only {count} of {size} ranks are listed, and not rank {first}: the others were not started under this run, or their lists were lost"
            );
            processes.problems.push((folder.path(PROCESSES), problem));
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

    /// Each rank's processes, wrappers among them.
    pub fn ranks(&self) -> impl Iterator<Item = &ProcessId> {
        self.ranks.iter()
    }

    pub fn has(&self, host: &str, pid: u32) -> bool {
        self.pids.contains(&(host.to_owned(), pid))
    }
}
