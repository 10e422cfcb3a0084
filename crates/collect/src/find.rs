//! Finding a job's processes on this node, and the rank that each belongs to.
//!
//! Every descendant of a rank inherits its variables, and so does a launcher that another
//! launcher started. So ranks are told from the tree of processes, not from one environment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use wavetrap_debuginfo::binaries::Binaries;
use wavetrap_model::ProcessId;

use crate::process::{EXITED, Process};
use crate::procfs::{self, Environment, Stat};
use crate::{Selection, bounded};

/// Set for whatever we start, which would otherwise look like a part of the job.
pub const OURS: &str = "WAVETRAP_COLLECTOR";
const PATIENCE: Duration = Duration::from_secs(3);

/// Programs that only start another, as the kernel names them.
const WRAPPERS: &str = "sh bash dash zsh ksh csh tcsh fish ash time timeout env nice nohup sudo su \
    numactl taskset stdbuf xargs flock setsid unshare tini docker-init strace ltrace perf gdb \
    nsys ncu rocprof uv conda micromamba pixi poetry singularity apptainer starter starter-suid \
    wavetrap srun salloc slurm_script mpirun mpiexec mpiexec.hydra mpiexec.mpich mpirun.mpich \
    mpirun.openmpi orterun orted prterun prted hydra_pmi_proxy hydra_bstrap_pr torchrun pt_elastic";
/// Flux's own programs. They inherit the place of the batch job's task that they run in.
const FLUX: [&str; 6] = ["flux", "flux-job", "flux-shell", "flux-exec", "flux-start", "flux-imp"];
/// A process with one of these is the one that takes part in the job.
const COMMUNICATION: [&str; 6] = ["libmpi", "libnccl", "librccl", "libhccl", "libtorch", "libsma"];

/// A process of the job.
#[derive(Clone, Debug)]
pub struct Member {
    /// Always with its pid. Without a rank if no launcher gave it one.
    pub id: ProcessId,
    /// It is the rank itself, not its data loader or another helper.
    pub is_main: bool,
    pub job_size: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Found {
    /// Launchers and wrapper shells are left out.
    pub members: Vec<Member>,
    pub problems: Vec<(ProcessId, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    /// Greater for a launcher inside another.
    depth: (usize, bool),
    rank: u32,
    local_rank: Option<u32>,
    size: Option<u32>,
    flux_job: Option<u64>,
}

impl Place {
    fn of(environment: &Environment) -> Option<Self> {
        let variable = |name: &str| environment.get(name);
        let (id, size) = (ProcessId::from_environment(variable), ProcessId::job_size(variable));
        let launcher = ProcessId::launcher_depth(variable)?;
        // Slurm calls a batch script task 0, of no step.
        let is_batch_script = launcher == 0 && size.is_none();
        let rank = id.rank.filter(|rank| *rank <= wavetrap_model::RankSet::MAX_RANK)?;
        let depth = (launcher, id.local_rank.is_some());
        let flux_job = variable("FLUX_JOB_ID").and_then(crate::launch::flux_id);
        (!is_batch_script).then_some(Self {
            depth,
            rank,
            local_rank: id.local_rank,
            size,
            flux_job,
        })
    }
}

#[derive(Clone, Debug, Default)]
struct Candidate {
    stat: Stat,
    place: Option<Place>,
    communicates: bool,
}

/// The user processes of this node, but for ourselves.
pub(crate) struct Tree(pub BTreeMap<u32, Stat>);

impl Tree {
    pub fn read() -> Self {
        let stat = |pid| Some((pid, Stat::read(&format!("/proc/{pid}"))?));
        let is_wanted = |(pid, stat): &(u32, Stat)| {
            !stat.is_kernel && *pid != std::process::id() && !(stat.is_dead() && stat.threads == 1)
        };
        Self(procfs::numbered("/proc").into_iter().filter_map(stat).filter(is_wanted).collect())
    }

    /// `roots` and their descendants.
    pub fn below(&self, roots: &[u32]) -> Vec<u32> {
        // Pid 0 is no process, but it is the parent of them all.
        let roots: FxHashSet<u32> = roots.iter().copied().filter(|pid| *pid != 0).collect();
        let parent = |pid: &u32| Some(self.0.get(pid)?.parent);
        let is_below = |pid: &u32| lineage(*pid, parent).any(|above| roots.contains(&above));
        self.0.keys().copied().filter(is_below).collect()
    }
}

/// Those of `pids` that are alive, and are neither `root` nor its descendants.
pub fn not_below(root: u32, pids: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
    let tree = Tree::read();
    let below: FxHashSet<u32> = tree.below(&[root]).into_iter().collect();
    pids.filter(move |pid| tree.0.contains_key(pid) && !below.contains(pid))
}

/// The processes that are younger than `root`, and were started with this `NAME=value`.
pub fn started_with(root: u32, variable: &str) -> Vec<u32> {
    let tree = Tree::read();
    let since = tree.0.get(&root).map_or(u64::MAX, |stat| stat.started);
    let has_it = |pid: &u32| {
        let environment = Environment::at_start(&format!("/proc/{pid}"));
        environment.is_some_and(|it| it.0.iter().any(|own| own == variable))
    };
    tree.0.iter().filter(|(_, stat)| stat.started >= since).map(|it| *it.0).filter(has_it).collect()
}

/// A process, its parent and so on. Pids are reused as we read, so this may be a loop.
fn lineage(pid: u32, parent: impl FnMut(&u32) -> Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), parent).take(256)
}

/// The processes of a job on this node. None is stopped.
pub fn members(selection: &Selection, binaries: &Arc<Binaries>) -> Found {
    let tree = Tree::read();
    let mut found = Found::default();
    let named: &[u32] = if let Selection::Pids(pids) = selection { pids } else { &[] };
    for pid in named.iter().filter(|pid| !tree.0.contains_key(pid)) {
        let problem = match Stat::read(&format!("/proc/{pid}")) {
            Some(stat) if stat.is_dead() => EXITED,
            Some(_) => "is a thread or a part of the kernel; give the pid of a process",
            None => "no such process on this node; for other nodes, use --job or --via",
        };
        found
            .problems
            .push((ProcessId { pid: Some(*pid), ..ProcessId::default() }, problem.into()));
    }
    let pids = if named.is_empty() { tree.0.keys().copied().collect() } else { tree.below(named) };
    let (wanted, shared) = (selection.clone(), binaries.clone());
    let looked = bounded::map(pids.clone(), PATIENCE, move |pid| look(pid, &wanted, &shared));
    let mut candidates = BTreeMap::new();
    for (pid, looked) in pids.into_iter().zip(looked) {
        let stat = tree.0[&pid].clone();
        match looked {
            Some(Some(seen)) => drop(candidates.insert(pid, Candidate { stat, ..seen })),
            Some(None) => {}
            None if named.is_empty() => found.problems.push((
                ProcessId { pid: Some(pid), ..ProcessId::default() },
                format!("{}, so it is unknown whether it is of this job", crate::node::locked(pid)),
            )),
            None => drop(candidates.insert(pid, Candidate { stat, ..Candidate::default() })),
        }
    }
    found.members = assign(&candidates, named, &mut found.problems);
    found
}

/// `None` if it is not of the job.
fn look(pid: u32, selection: &Selection, binaries: &Arc<Binaries>) -> Option<Candidate> {
    let is_named = matches!(selection, Selection::Pids(_));
    let at_start = procfs::live_folder(pid).and_then(|folder| Environment::at_start(&folder));
    let at_start = at_start.or_else(|| is_named.then(Environment::default))?;
    let is_included = |environment: &Environment| {
        let place = Place::of(environment).map(|place| (place.rank, place.size));
        environment.get(OURS).is_none() && selection.includes(environment, place)
    };
    let is_overwritten = at_start.get("PATH").is_none();
    if !is_included(&at_start) && !is_overwritten {
        return None;
    }
    let process = Process::open(pid, binaries).ok();
    let now = process.as_ref().and_then(Process::environment);
    let environment = now.filter(|now| Place::of(now).is_some()).unwrap_or(at_start);
    let mut libraries = process.iter().flat_map(Process::libraries);
    is_included(&environment).then(|| Candidate {
        place: Place::of(&environment),
        communicates: libraries.any(|name| COMMUNICATION.iter().any(|it| name.starts_with(it))),
        ..Candidate::default()
    })
}

fn assign(
    candidates: &BTreeMap<u32, Candidate>,
    named: &[u32],
    problems: &mut Vec<(ProcessId, String)>,
) -> Vec<Member> {
    let parent =
        |pid: &u32| Some(candidates[pid].stat.parent).filter(|it| candidates.contains_key(it));
    let depth = |pid: u32| candidates[&pid].place.map(|place| place.depth);
    let parents: FxHashSet<u32> = candidates.keys().filter_map(parent).collect();
    let is_flux = |pid: &u32| {
        let name = &*candidates[pid].stat.name;
        FLUX.contains(&name) || name.starts_with("flux-broker")
    };
    let launchers: FxHashSet<u32> = (candidates.keys())
        .flat_map(|pid| lineage(*pid, parent).filter(|above| depth(*above) < depth(*pid)))
        .chain(candidates.keys().copied().filter(is_flux))
        .collect();
    let is_wrapper =
        |pid: &u32| WRAPPERS.split_whitespace().any(|name| name == candidates[pid].stat.name);
    // A helper may have been given a smaller environment than its rank has.
    let place = |pid: u32| {
        let own = lineage(pid, parent).take_while(|above| !launchers.contains(above));
        let place = own.filter_map(|above| candidates[&above].place).next()?;
        // A launcher's own helper, such as a `tee`, inherits the launcher's place and is no rank.
        let is_launchers =
            |above: u32| launchers.contains(&above) && candidates[&above].place == Some(place);
        (!lineage(pid, parent).any(is_launchers)).then_some(place)
    };
    let mut ranks: BTreeMap<u32, Vec<(u32, Place)>> = BTreeMap::new();
    let mut unranked = Vec::new();
    for pid in candidates.keys().copied().filter(|pid| !launchers.contains(pid)) {
        match place(pid) {
            _ if is_wrapper(&pid) && parents.contains(&pid) => {}
            Some(place) => ranks.entry(place.rank).or_default().push((pid, place)),
            None => unranked.push(pid),
        }
    }
    let mut members = Vec::new();
    for (rank, processes) in &ranks {
        let merit = |pid: &u32| {
            let Candidate { stat, communicates, .. } = &candidates[pid];
            let above =
                lineage(*pid, parent).filter(|it| processes.iter().any(|(own, _)| own == it));
            (*communicates, !is_wrapper(pid), Reverse(above.count()), stat.resident_pages)
        };
        let main = processes.iter().map(|(pid, _)| *pid).max_by_key(merit);
        let is_rival = |(pid, _): &&(u32, Place)| {
            let is_helper = lineage(*pid, parent).any(|above| Some(above) == main);
            candidates[pid].communicates
                && !is_helper
                && parent(pid).is_none_or(|it| launchers.contains(&it))
        };
        if processes.iter().any(|process| is_rival(&process)) {
            let problem = "several unrelated processes have this rank; name one job at a time";
            problems.push((ProcessId::of_rank(*rank), problem.to_owned()));
        }
        members.extend(processes.iter().map(|(pid, place)| Member {
            id: ProcessId {
                pid: Some(*pid),
                local_rank: place.local_rank,
                ..ProcessId::of_rank(*rank)
            },
            is_main: Some(*pid) == main,
            job_size: place.size,
        }));
    }
    // Beside ranks, a process without one is part of the machinery, unless the user named it.
    let is_asked_for = |pid: &u32| {
        let mut above = lineage(*pid, parent).take_while(|above| !launchers.contains(above));
        ranks.is_empty() || above.any(|above| named.contains(&above))
    };
    members.extend(unranked.into_iter().filter(is_asked_for).map(|pid| Member {
        id: ProcessId { pid: Some(pid), ..ProcessId::default() },
        is_main: true,
        job_size: None,
    }));
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows of pid, parent, name and environment. A `python` has PyTorch loaded.
    fn assigned(rows: &[(u32, u32, &str, &str)]) -> Vec<(u32, Option<u32>, bool)> {
        let candidate = |(pid, parent, name, variables): &(u32, u32, &str, &str)| {
            let environment = Environment(variables.split(' ').map(str::to_owned).collect());
            let stat = Stat { name: (*name).to_owned(), parent: *parent, ..Stat::default() };
            (
                *pid,
                Candidate { stat, place: Place::of(&environment), communicates: *name == "python" },
            )
        };
        let members = assign(&rows.iter().map(candidate).collect(), &[rows[0].0], &mut Vec::new());
        members.iter().map(|it| (it.id.pid.unwrap(), it.id.rank, it.is_main)).collect()
    }

    #[test]
    fn torchrun_under_srun_is_no_rank_and_loaders_are_helpers() {
        let task = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2";
        let members = assigned(&[
            (10, 1, "bash", task),
            (11, 10, "python", task),
            (12, 10, "tee", task),
            (13, 11, "python", "SLURM_PROCID=0 RANK=0 LOCAL_RANK=0"),
            (14, 11, "python", "SLURM_PROCID=0 RANK=1 LOCAL_RANK=1"),
            (15, 14, "python", "SLURM_PROCID=0 RANK=1 LOCAL_RANK=1"),
            (16, 14, "ffmpeg", ""),
        ]);
        let helpers = [(15, Some(1), false), (16, Some(1), false)];
        assert_eq!(members, [[(13, Some(0), true), (14, Some(1), true)], helpers].concat());
    }

    #[test]
    fn a_rank_may_start_the_others() {
        let members = assigned(&[
            (10, 1, "python", "RANK=0 LOCAL_RANK=0"),
            (11, 10, "python", "RANK=1 LOCAL_RANK=1"),
        ]);
        assert_eq!(members, [(10, Some(0), true), (11, Some(1), true)]);
    }

    #[test]
    fn a_batch_script_is_not_rank_0() {
        let members = assigned(&[
            (10, 1, "slurm_script", "SLURM_PROCID=0"),
            (11, 10, "python", "SLURM_PROCID=0"),
        ]);
        assert_eq!(members, [(11, None, true)]);
    }
}
