//! Who is who: ties ranks, pids, hosts and devices together across files.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::{Event, Facts, Fields, JobNode, ProcessId, RankSet, base_name};

/// One of the names that pick out a process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Rank(u32),
    Pid(u32),
    Local(u32, Option<u32>),
    Name(String),
    Task(u32),
}

/// Its names, the most telling first.
pub fn keys(process: &ProcessId) -> impl Iterator<Item = Key> {
    [
        process.rank.map(Key::Rank),
        process.pid.map(Key::Pid),
        process.local_rank.map(|local_rank| Key::Local(local_rank, process.task)),
        process.name.clone().map(Key::Name),
        process.task.map(Key::Task),
    ]
    .into_iter()
    .flatten()
}

pub struct Roster {
    entries: Vec<(ProcessId, Fields)>,
    by_key: FxHashMap<Key, Vec<usize>>,
    /// Entries with a PCI address, for kernel messages that name only the device.
    by_pci: FxHashMap<String, Vec<usize>>,
    hosts: FxHashSet<String>,
    node_names: FxHashMap<(String, u32), String>,
    pod_nodes: FxHashMap<String, String>,
    tasks_are_ranks: bool,
    /// Every rank that appears anywhere.
    pub ranks: RankSet,
}

/// A name that more entries than this share, such as pid 1 in containers, picks out nobody.
const MOST_NAMESAKES: usize = 64;

impl Roster {
    pub fn new(facts: &Facts, dumped: &[ProcessId]) -> Self {
        let alone = facts.members().chain(dumped).map(|process| (process.clone(), Fields::new()));
        let mut entries: Vec<_> = facts.identities().cloned().chain(alone).collect();
        entries.sort();
        let differs =
            |process: &ProcessId| process.rank.zip(process.task).is_some_and(|(r, t)| r != t);
        let mut roster = Self {
            tasks_are_ranks: !facts.nested_launchers
                && !entries.iter().any(|entry| differs(&entry.0)),
            hosts: entries
                .iter()
                .filter_map(|entry| entry.0.short_host())
                .map(str::to_owned)
                .collect(),
            entries,
            by_key: FxHashMap::default(),
            by_pci: FxHashMap::default(),
            node_names: facts.node_names.clone(),
            pod_nodes: facts.pod_nodes.clone(),
            ranks: RankSet::new(),
        };
        // Twice, so that a chain of two links is followed: rank to pid, then pid to host.
        for _ in 0..2 {
            roster.index();
            for index in 0..roster.entries.len() {
                let mut process = roster.entries[index].0.clone();
                roster.resolve(&mut process, None);
                roster.entries[index].0 = process;
            }
        }
        roster.index();
        roster.ranks = roster.entries.iter().filter_map(|entry| entry.0.rank).collect();
        roster
    }

    fn index(&mut self) {
        self.entries.dedup();
        self.by_key.clear();
        self.by_pci.clear();
        for (index, (process, device)) in self.entries.iter().enumerate() {
            keys(process).for_each(|key| self.by_key.entry(key).or_default().push(index));
            if let Some(pci) = device.get("pci") {
                self.by_pci.entry(pci.to_string()).or_default().push(index);
            }
        }
    }

    /// Fills in each name on which all that is known of the process agrees. A file that is named
    /// after one of the job's hosts is taken to come from it.
    pub fn resolve(&self, process: &mut ProcessId, path: Option<&str>) {
        let own_name = process.short_host().map(str::to_owned).zip(process.pid);
        if let Some(node) = own_name.and_then(|name| self.node_names.get(&name)) {
            process.host = Some(node.clone());
        }
        if let Some(node) = process.host.as_ref().and_then(|pod| self.pod_nodes.get(pod)) {
            process.host = Some(node.clone());
        }
        if self.tasks_are_ranks {
            process.rank = process.rank.or(process.task);
        }
        if process.host.is_none() {
            process.host = path.and_then(|path| self.host_in(path));
        }
        let namesakes: Vec<&ProcessId> = self.namesakes(process).map(|entry| &entry.0).collect();
        let mut agreed = agreement(&namesakes);
        // Every node has a local rank 0.
        if process.rank.or(process.pid).or(process.task).is_none() && self.hosts.len() > 1 {
            agreed = ProcessId::default();
        }
        process.complete(&agreed);
        // All that a task started runs on the task's node.
        if let (None, Some(task)) = (&process.host, process.task) {
            let siblings = self.by_key.get(&Key::Task(task)).into_iter().flatten();
            let siblings = siblings.take(MOST_NAMESAKES).map(|index| &self.entries[*index].0);
            process.host = agreement(&siblings.collect::<Vec<_>>()).host;
        }
    }

    /// Completes an event's process and, for a device's failure, its device.
    pub fn place(&self, event: &mut Event) {
        let path = event.evidence.first().map(|evidence| evidence.path.clone());
        if let Some(pod) = event.process.host.clone().filter(|it| self.pod_nodes.contains_key(it)) {
            event.details.set("pod", pod);
        }
        self.resolve(&mut event.process, path.as_deref());
        if !event.on_device() {
            return;
        }
        if let (false, Some(pci)) = (event.process.is_known(), event.device.get("pci")) {
            let users = self.by_pci.get(&pci.to_string()).into_iter().flatten();
            let users = users.map(|index| &self.entries[*index].0);
            // Every node has the same PCI addresses.
            if event.process.host.is_some() || self.hosts.len() <= 1 {
                let users: Vec<_> =
                    users.filter(|user| !user.contradicts(&event.process)).collect();
                event.process.complete(&agreement(&users));
                if event.process.rank.is_some() {
                    event.infer("ranks");
                }
            }
        }
        let devices = self.namesakes(&event.process).map(|entry| &entry.1);
        let devices: Vec<&Fields> = devices.filter(|device| !device.is_empty()).collect();
        if devices
            .iter()
            .all(|device| !device.contradicts(&event.device) && !device.contradicts(devices[0]))
        {
            devices.into_iter().for_each(|device| event.device.complete(device));
        }
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    /// Every host that was named, with its ranks. Those `of_job` are listed already.
    pub fn nodes(&self, of_job: &[JobNode]) -> Vec<JobNode> {
        if !of_job.is_empty() {
            return of_job.to_vec();
        }
        let mut nodes: BTreeMap<&str, RankSet> = BTreeMap::new();
        for (process, _) in &self.entries {
            if let Some(host) = process.short_host() {
                nodes.entry(host).or_default().extend(process.rank);
            }
        }
        nodes.into_iter().map(|(name, ranks)| JobNode { name: name.to_owned(), ranks }).collect()
    }

    fn namesakes(&self, process: &ProcessId) -> impl Iterator<Item = &(ProcessId, Fields)> {
        let names =
            keys(process).filter(|key| self.tasks_are_ranks || !matches!(key, Key::Task(_)));
        let lists = names.filter_map(|key| self.by_key.get(&key));
        let entries = lists.filter(|list| list.len() <= MOST_NAMESAKES).flatten();
        entries
            .map(|index| &self.entries[*index])
            .filter(move |entry| !entry.0.contradicts(process))
    }

    /// The host that a file or its folder is named after, as in `dmesg.node12`.
    fn host_in(&self, path: &str) -> Option<String> {
        let name = base_name(path);
        let folder = base_name(path[..path.len() - name.len()].trim_end_matches('/'));
        let pieces = |text| {
            let words = str::split(text, ['.', '_']);
            words.flat_map(|word| [Some(word), word.split_once('-').map(|(_, after)| after)])
        };
        let mut words = pieces(name).chain(pieces(folder)).flatten();
        words.find(|word| self.hosts.contains(*word)).map(str::to_owned)
    }
}

/// The names on which those that have them agree.
fn agreement(processes: &[&ProcessId]) -> ProcessId {
    fn sole<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }
    let all = || processes.iter();
    ProcessId {
        rank: sole(all().filter_map(|process| process.rank)),
        local_rank: sole(all().filter_map(|process| process.local_rank)),
        task: sole(all().filter_map(|process| process.task)),
        pid: sole(all().filter_map(|process| process.pid)),
        host: sole(all().filter_map(|process| process.short_host())).map(str::to_owned),
        name: sole(all().filter_map(|process| process.name.as_deref())).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(rank: Option<u32>, pid: u32, host: Option<&str>) -> ProcessId {
        ProcessId { rank, pid: Some(pid), host: host.map(str::to_owned), ..ProcessId::default() }
    }

    #[test]
    fn a_pid_that_two_nodes_share_needs_its_host() {
        let known = [process(Some(0), 77, Some("a.site")), process(Some(8), 77, Some("b"))];
        let roster = Roster::new(&Facts::default(), &known);
        let rank_from = |path| {
            let mut process = process(None, 77, None);
            roster.resolve(&mut process, Some(path));
            process.rank
        };
        assert_eq!(rank_from("job/dmesg.txt"), None);
        assert_eq!(rank_from("job/dmesg-b.txt"), Some(8));
        assert_eq!(rank_from("job/a/dmesg"), Some(0));
    }

    #[test]
    fn a_task_that_starts_ranks_is_not_one() {
        let worker = ProcessId { task: Some(1), ..ProcessId::of_rank(9) };
        let mut launcher = ProcessId { task: Some(1), ..ProcessId::default() };
        Roster::new(&Facts::default(), &[worker]).resolve(&mut launcher, None);
        assert_eq!(launcher.rank, None);
    }
}
