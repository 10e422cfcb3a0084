//! Puts together the files whose names and folders show that they are of one job.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use wavetrap_logs::pattern;
use wavetrap_model::Input;

use super::listing::Listed;
use crate::evidence::gather::folder::is_named_like_a_log;
use crate::evidence::{UNKNOWN, is_named_like_a_dump, names};
use crate::files::{self, Member};

/// Files that may be a job.
#[derive(Clone, Default)]
pub struct Candidate {
    pub id: Option<String>,
    /// Only its files' names give the id, and they are the user's own.
    pub is_id_guessed: bool,
    pub stem: PathBuf,
    pub paths: Vec<PathBuf>,
    pub is_named: bool,
    /// Of an archive, which is open only on the thread that listed it.
    pub members: Vec<(PathBuf, Member)>,
    /// It has a log that is not just one process's.
    is_main: bool,
    is_of_processes: bool,
}

impl Candidate {
    pub fn joined(id: String, parts: impl Iterator<Item = Self>) -> Self {
        let whole = parts.reduce(|mut whole, part| {
            whole.take(part);
            whole
        });
        Self { id: Some(id), is_id_guessed: false, ..whole.unwrap_or_default() }
    }

    fn take(&mut self, mut other: Self) {
        self.paths.append(&mut other.paths);
        self.members.append(&mut other.members);
    }

    fn add(&mut self, path: PathBuf) {
        self.members.extend(files::members_at(&path));
        self.paths.push(path);
    }

    pub fn folder(&self) -> PathBuf {
        folder_of(&self.paths[0])
    }
}

/// Without the folders that only tell of a stream.
fn folder_of(path: &Path) -> PathBuf {
    names::stem(&path.with_file_name("out"))
}

/// Turns `node3` into `node0`, and `worker-3` and Kubeflow's `master-0` into `worker-0`.
pub fn without_worker(stem: &Path) -> PathBuf {
    let worker = pattern!(r"(node|worker|host|proc)([-_]?)[0-9]{1,4}\b");
    let stem = stem.to_string_lossy().replace("-master-0", "-worker-0");
    worker.replace_all(&stem, "${1}${2}0").into_owned().into()
}

/// With the dumps and kernel logs that could be any job's.
pub fn sort(listed: Vec<Listed>) -> (Vec<Candidate>, Vec<Input>) {
    let (mut files, mut aside, mut runs, mut jobs) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for item in listed {
        match item {
            Listed::File { path, is_named }
                if is_named_like_a_dump(&path) || names::is_of_a_node(&path) =>
            {
                aside.push((path, is_named));
            }
            Listed::File { path, is_named } => files.push((names::stem(&path), path, is_named)),
            Listed::Run(path) => runs.push(path),
            Listed::Job { path, id } => {
                let mut job =
                    Candidate { id: Some(id), stem: path.clone(), ..Candidate::default() };
                job.add(path);
                jobs.push(job);
            }
        }
    }
    jobs.extend(with_their_processes(by_name(files)));
    let mut by_id: HashMap<String, Vec<usize>> = HashMap::new();
    for (at, job) in jobs.iter().enumerate() {
        job.id.iter().for_each(|id| by_id.entry(id.clone()).or_default().push(at));
    }
    let only = |id: &str| by_id.get(id).filter(|it| it.len() == 1).map(|it| it[0]);
    for path in runs {
        let id = names::folder_id(&path);
        let at = id.as_deref().and_then(only).unwrap_or_else(|| {
            jobs.push(Candidate { id, stem: path.clone(), ..Candidate::default() });
            jobs.len() - 1
        });
        // By its manifest, so that a later run inside it is not read in its place.
        jobs[at].members.extend(files::members_at(&path));
        jobs[at].paths.push(path.join(crate::run_folder::MANIFEST));
    }
    let mut in_folder: HashMap<PathBuf, Vec<usize>> = HashMap::new();
    for (at, job) in jobs.iter().enumerate().filter(|(_, it)| it.is_main || it.is_of_processes) {
        in_folder.entry(job.folder()).or_default().push(at);
    }
    let mut strays = Vec::new();
    for (path, is_named) in aside {
        let named = names::possible_ids(&path).iter().find_map(|id| only(id));
        let neighbours = in_folder.entry(folder_of(&path)).or_insert_with(|| {
            jobs.push(Candidate { stem: folder_of(&path), is_named, ..Candidate::default() });
            vec![jobs.len() - 1]
        });
        match (&neighbours[..], named.filter(|_| names::is_of_a_node(&path))) {
            (_, Some(at)) | (&[at], _) => jobs[at].add(path),
            _ => {
                let problem = "not read, since it could be of any job here; put it in a folder with its job's log";
                let path = path.to_string_lossy().into_owned();
                strays.push(Input { path, format: UNKNOWN, problems: vec![problem.to_owned()] });
            }
        }
    }
    (jobs, strays)
}

fn by_name(files: Vec<(PathBuf, PathBuf, bool)>) -> Vec<Candidate> {
    let stems: HashSet<PathBuf> = files.iter().map(|it| it.0.clone()).collect();
    let mut jobs: BTreeMap<(PathBuf, Option<String>), Candidate> = BTreeMap::new();
    for (stem, path, is_named) in files {
        // `node0`, `node1`, ... are parts of one job. Without a 0, the numbers may be job sizes.
        let first = Some(without_worker(&stem)).filter(|first| stems.contains(first));
        let likely = names::likely_id(&path);
        // Unless each has a job's id of its own.
        let first = first.filter(|_| likely.is_none());
        let (stem, id) = (first.unwrap_or(stem), names::batch_id(&path));
        let shared = id.clone().or(likely.clone().filter(|_| names::is_of_a_part(&path)));
        let key = if shared.is_some() { (folder_of(&path), shared) } else { (stem.clone(), None) };
        let job = jobs.entry(key).or_insert_with(|| Candidate {
            id: likely,
            is_id_guessed: id.is_none(),
            stem,
            ..Candidate::default()
        });
        let is_of_a_process = names::is_of_a_process(&path);
        job.is_named |= is_named;
        job.is_main |= is_named_like_a_log(&path) && !is_of_a_process;
        job.is_of_processes |= is_of_a_process;
        job.add(path);
    }
    jobs.into_values().collect()
}

/// Adds ranks' logs to the job of the only main log in or above their folder, unless another set of
/// ranks' logs claims it too.
fn with_their_processes(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let (parts, mut jobs): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|it| it.is_of_processes && !it.is_main);
    let mut mains: HashMap<PathBuf, Vec<usize>> = HashMap::new();
    for (at, job) in jobs.iter().enumerate().filter(|(_, job)| job.is_main) {
        mains.entry(job.folder()).or_default().push(at);
    }
    let mut claims: BTreeMap<Option<usize>, Vec<Candidate>> = BTreeMap::new();
    for part in parts {
        let nearest = part.stem.ancestors().find_map(|folder| mains.get(folder));
        claims.entry(nearest.filter(|it| it.len() == 1).map(|it| it[0])).or_default().push(part);
    }
    for (main, mut parts) in claims {
        match main.filter(|_| parts.len() == 1) {
            Some(at) => jobs[at].take(parts.remove(0)),
            None => jobs.append(&mut parts),
        }
    }
    jobs
}
