//! Tells whether the logs that were read together are of different jobs. Whoever names files
//! together means one job, so only evidence parts them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use wavetrap_model::{Event, RankSet, Stamp, Stream, Witness, base_name};

use super::gather::of_run::RUN;
use super::{Evidence, names};

/// No two zones are further apart.
const DAY: i64 = 26 * 3600;

pub struct Job {
    pub id: String,
    /// Its logs, and the folders of its runs.
    pub paths: Vec<String>,
    pub may_have_failed: bool,
}

#[derive(Default)]
pub struct Jobs {
    /// The oldest first. Empty unless there are several.
    pub jobs: Vec<Job>,
    /// Logs that could be any job's.
    pub loose: Vec<String>,
}

/// Logs whose names show that they belong together, or a run's folder.
#[derive(Default)]
struct Group {
    paths: Vec<String>,
    named_id: Option<String>,
    /// Slurm calls an array's task by another number than its file has.
    stated_id: Option<String>,
    likely_id: Option<String>,
    /// So its likely id is none.
    is_named_by_pid: bool,
    is_run: bool,
    ranks: RankSet,
    /// As a launcher reports its ranks.
    pids: BTreeMap<u32, u32>,
    span: Option<(Stamp, Stamp)>,
    may_have_failed: bool,
}

impl Group {
    fn add_stream(&mut self, stream: &Stream) {
        let path = Path::new(&*stream.path);
        self.paths.push(stream.path.to_string());
        self.named_id = self.named_id.take().or_else(|| names::batch_id(path));
        let of_folder = || names::folder_id(path.parent()?).filter(|id| id.len() > 3);
        self.likely_id =
            self.likely_id.take().or_else(|| names::likely_id(path)).or_else(of_folder);
        self.stated_id = self.stated_id.take().or(stream.placement.job.clone());
        self.ranks |= &stream.placement.ranks;
        for time in stream.attempts.iter().flat_map(|it| [it.started, it.ended]).flatten() {
            let (first, last) = self.span.get_or_insert((time, time));
            *first = if time.seconds_after(*first) < 0 { time } else { *first };
            *last = if time.seconds_after(*last) > 0 { time } else { *last };
        }
    }

    fn add_event(&mut self, event: &Event) {
        self.may_have_failed |= event.witness.is_failure() && !event.went_on;
        let is_launchers =
            matches!(event.witness, Witness::Exit | Witness::Killed) && event.headline.is_none();
        if event.process.pid.is_some_and(|pid| self.likely_id == Some(pid.to_string())) {
            self.is_named_by_pid = true;
        }
        self.pids.extend(event.process.rank.zip(event.process.pid).filter(|_| is_launchers));
    }

    fn id(&self) -> Option<&String> {
        self.named_id.as_ref().or(self.stated_id.as_ref())
    }
}

fn differ<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
    values.next().is_some_and(|first| values.any(|other| other != first))
}

/// Whether logs that are named alike are each a job, and not each a part of one.
fn are_jobs(family: &[&Group]) -> bool {
    let mut ranks = RankSet::new();
    family.iter().for_each(|group| ranks |= &group.ranks);
    let spans = || family.iter().filter_map(|group| group.span);
    let earliest_end =
        spans().map(|it| it.1).reduce(|a, b| if a.seconds_after(b) < 0 { a } else { b });
    differ(family.iter().filter_map(|it| it.stated_id.as_ref()))
        || ranks.len() < family.iter().map(|it| it.ranks.len()).sum()
        || earliest_end.is_some_and(|end| spans().any(|(start, _)| start.seconds_after(end) > DAY))
}

impl Evidence {
    fn groups(&self) -> BTreeMap<PathBuf, Group> {
        let mut groups: BTreeMap<PathBuf, Group> = BTreeMap::new();
        for run in self.inputs.iter().filter(|input| input.format == RUN) {
            let (paths, likely_id) =
                (vec![run.path.clone()], names::folder_id(Path::new(&run.path)));
            let group =
                Group { paths, likely_id, is_run: true, may_have_failed: true, ..Group::default() };
            groups.insert(Path::new(&run.path).join(RUN), group);
        }
        let runs: Vec<PathBuf> = groups.values().map(|run| PathBuf::from(&run.paths[0])).collect();
        let is_log: BTreeSet<&str> = self.inputs.iter().map(|it| it.path.as_str()).collect();
        let mut stems = HashMap::new();
        for stream in self.facts.streams.iter().filter(|it| is_log.contains(&*it.path)) {
            let path = Path::new(&*stream.path);
            if !names::is_of_a_node(path)
                && !runs.iter().any(|run| path.starts_with(run) || run == Path::new("."))
            {
                let stem = stems.entry(&*stream.path).or_insert_with(|| names::stem(path));
                groups.entry(stem.clone()).or_default().add_stream(stream);
            }
        }
        for event in self.facts.events() {
            let stem = event.evidence.first().and_then(|it| stems.get(&*it.path));
            stem.and_then(|it| groups.get_mut(it)).into_iter().for_each(|it| it.add_event(event));
        }
        groups
    }

    pub fn jobs(&self) -> Jobs {
        if self.inputs.len() < 2 && self.unread_jobs == 0 {
            return Jobs::default();
        }
        let groups = self.groups();
        let mut families: BTreeMap<String, Vec<&Group>> = BTreeMap::new();
        let logs = || groups.iter().filter(|(_, group)| !group.is_run);
        logs()
            .for_each(|(stem, group)| families.entry(names::family(stem)).or_default().push(group));
        families.retain(|_, family| are_jobs(family));
        let mut pids = BTreeMap::new();
        let mut reported = groups.values().flat_map(|group| &group.pids);
        let has_namesakes = reported.any(|(rank, pid)| *pids.entry(rank).or_insert(pid) != pid);
        let has_runs = groups.values().filter(|group| group.is_run).count() > 1;
        let aliases: HashMap<&String, &String> = groups
            .values()
            .filter_map(|it| it.stated_id.as_ref().zip(it.named_id.as_ref()))
            .collect();
        let has_arrays =
            groups.values().any(|it| it.named_id.as_ref().is_some_and(|id| id.contains('_')));
        let ids: BTreeSet<&String> = logs().filter_map(|(_, group)| group.id()).collect();

        // The ids of one cluster and week are of one length. A port or a size seldom has it.
        let digits = |id: &String| id.find('_').unwrap_or(id.len());
        let mut by_length: HashMap<usize, BTreeSet<&String>> = HashMap::new();
        for id in logs().filter_map(|(_, group)| group.likely_id.as_ref()) {
            by_length.entry(digits(id)).or_default().insert(id);
        }
        let are_pids = logs().any(|(_, group)| group.is_named_by_pid);
        let has_rival = |id: &String| !are_pids && by_length[&digits(id)].len() > 1;

        let (mut jobs, mut loose) = (BTreeMap::<String, Job>::new(), Vec::new());
        for (stem, group) in &groups {
            let is_apart = match group.is_run {
                true => has_runs || group.likely_id.as_ref().is_some_and(|id| ids.contains(id)),
                false => {
                    families.contains_key(&names::family(stem))
                        || group.likely_id.as_ref().is_some_and(has_rival)
                        || (has_namesakes && !group.pids.is_empty())
                }
            };
            let stated = group
                .stated_id
                .as_ref()
                .and_then(|id| aliases.get(id).copied().or((!has_arrays).then_some(id)));
            let own = || group.likely_id.clone().unwrap_or_else(|| group.paths[0].clone());
            let Some(id) = group.named_id.as_ref().or(stated).cloned().or(is_apart.then(own))
            else {
                loose.extend(group.paths.iter().cloned());
                continue;
            };
            let job = jobs.entry(id.clone()).or_insert(Job {
                id,
                paths: Vec::new(),
                may_have_failed: false,
            });
            job.paths.extend(group.paths.iter().cloned());
            job.may_have_failed |= group.may_have_failed;
        }
        let mut jobs: Vec<Job> = jobs.into_values().collect();
        // Schedulers count upwards. Other names may say nothing of the order, but a file's date does.
        let are_numbered =
            jobs.iter().all(|job| job.id.bytes().all(|it| it.is_ascii_digit() || it == b'_'));
        jobs.sort_by_cached_key(|job| {
            let written =
                job.paths.iter().filter_map(|it| Path::new(it).metadata().ok()?.modified().ok());
            let number = wavetrap_model::in_order(if are_numbered {
                &job.id
            } else {
                base_name(&job.paths[0])
            });
            (written.max().filter(|_| !are_numbered), number)
        });
        if jobs.len() as u64 + self.unread_jobs < 2 {
            Jobs::default()
        } else {
            Jobs { jobs, loose }
        }
    }
}
