//! Which process of a job something happened in.

use std::hash::{Hash, Hasher};

/// Whatever the evidence says of a process. Each number keeps its own meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    /// In the whole job, never in a subgroup.
    pub rank: Option<u32>,
    /// On its node.
    pub local_rank: Option<u32>,
    /// The number that srun, mpirun or Flux gave it. That is its rank, unless the task is itself
    /// a launcher: the analysis decides.
    pub task: Option<u32>,
    pub pid: Option<u32>,
    pub host: Option<String>,
    /// What its framework calls it: `Worker_TP3`.
    pub name: Option<String>,
}

/// A third of the derived one's cost. Readers look a writer up several times for each line.
impl Hash for ProcessId {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let number = |it: Option<u32>| u64::from(it.unwrap_or(u32::MAX));
        state.write_u64(number(self.rank) << 32 | number(self.task));
        state.write_u64(number(self.local_rank) << 32 | number(self.pid));
        if self.host.is_some() || self.name.is_some() {
            (&self.host, &self.name).hash(state);
        }
    }
}

impl ProcessId {
    pub fn of_rank(rank: u32) -> Self {
        Self { rank: Some(rank), ..Self::default() }
    }

    /// Whether it picks out a process. A host alone does not.
    pub fn is_known(&self) -> bool {
        self.rank.or(self.local_rank).or(self.task).or(self.pid).is_some() || self.name.is_some()
    }

    /// Whether the two cannot be one process.
    pub fn contradicts(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_some_and(|(one, other)| one != other)
        }
        differ(self.rank, other.rank)
            || differ(self.local_rank, other.local_rank)
            || differ(self.task, other.task)
            || differ(self.short_host(), other.short_host())
            // A rank may be several processes: a wrapper shell, its program, data loaders.
            || (self.rank.and(other.rank).is_none()
                && (differ(self.pid, other.pid) || differ(self.name.as_ref(), other.name.as_ref())))
    }

    /// The host without its domain, which tools print or leave out as they please.
    pub fn short_host(&self) -> Option<&str> {
        let host = self.host.as_deref()?;
        let is_address = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if is_address { Some(host) } else { host.split('.').next() }
    }

    /// Takes from `other` what is unknown here.
    pub fn complete(&mut self, other: &Self) {
        self.rank = self.rank.or(other.rank);
        self.local_rank = self.local_rank.or(other.local_rank);
        self.task = self.task.or(other.task);
        self.pid = self.pid.or(other.pid);
        if self.name.is_none() {
            self.name.clone_from(&other.name);
        }
        if self.host.is_none() {
            self.host.clone_from(&other.host);
        }
    }

    /// Reads a process's environment. Launchers nest, so the innermost one's variables win.
    pub fn from_environment<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |name: &str| variable(name)?.trim().parse().ok();
        let launcher = LAUNCHERS.iter().find(|[rank, ..]| number(rank).is_some());
        let rank = launcher.and_then(|[rank, ..]| number(rank));
        // Flux sets `PMI_RANK` too, but not the local rank that Hydra sets with it.
        let is_flux = launcher.is_some_and(|[name, ..]| *name == "PMI_RANK")
            && number("FLUX_TASK_RANK") == rank;
        let local_rank = launcher.and_then(|[_, local_rank, _]| number(local_rank));
        Self {
            rank,
            local_rank: local_rank.or_else(|| number("FLUX_TASK_LOCAL_ID").filter(|_| is_flux)),
            host: variable("SLURMD_NODENAME").map(str::to_owned),
            ..Self::default()
        }
    }

    /// How far inside other launchers the one is that [`Self::from_environment`] believes.
    pub fn launcher_depth<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Option<usize> {
        let is_number = |name| variable(name).is_some_and(|it| it.trim().parse::<u32>().is_ok());
        LAUNCHERS.iter().rev().rposition(|[rank, ..]| is_number(rank))
    }

    /// The names of all the variables that give a process its place in a job.
    pub fn rank_variables() -> impl Iterator<Item = &'static str> {
        LAUNCHERS.into_iter().flatten()
    }

    /// The number of ranks, by the launcher that [`Self::from_environment`] believes.
    pub fn job_size<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Option<u32> {
        let number = |name: &str| variable(name)?.trim().parse().ok();
        let [.., size] = LAUNCHERS.iter().find(|[rank, ..]| number(rank).is_some())?;
        number(size)
    }
}

/// The variables for rank, local rank and size, innermost launcher first.
const LAUNCHERS: [[&str; 3]; 6] = [
    ["RANK", "LOCAL_RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"],
    ["FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"],
    // `srun --mpi=pmix` sets no size of its own.
    ["PMIX_RANK", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"],
    ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"],
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flux_gives_the_local_rank_beside_pmi() {
        let variables = [("PMI_RANK", "5"), ("FLUX_TASK_RANK", "5"), ("FLUX_TASK_LOCAL_ID", "1")];
        let process = ProcessId::from_environment(|name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
        });
        assert_eq!((process.rank, process.local_rank), (Some(5), Some(1)));
    }

    #[test]
    fn torchrun_inside_srun_names_the_rank() {
        let variables = [("SLURM_PROCID", "1"), ("RANK", "11"), ("LOCAL_RANK", "3")];
        let process = ProcessId::from_environment(|name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
        });
        assert_eq!((process.rank, process.local_rank), (Some(11), Some(3)));
    }
}
