//! Which of a node's processes are meant. It is written as one word that no shell changes, since
//! a user's command prefix may pass it through several.

use std::fmt;
use std::str::FromStr;

use crate::launch::flux_id;
use crate::procfs::Environment;

/// Slurm numbers the tasks of every step from 0, so two steps cannot always be merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Any,
    Only(u32),
    /// Other steps count too where their ranks are not Slurm's task numbers, as under torchrun.
    Preferred(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// These processes and all below them.
    Pids(Vec<u32>),
    Slurm {
        job: u32,
        step: Step,
    },
    Flux {
        job: u64,
        /// One of the jobs inside it, if it is a batch job.
        inner: Option<u64>,
    },
    /// Every rank that we may look at.
    All,
}

impl Selection {
    /// Whether an environment is of the job. `place` is the process's rank and the job's size.
    pub(crate) fn includes(
        &self,
        environment: &Environment,
        place: Option<(u32, Option<u32>)>,
    ) -> bool {
        match self {
            Self::Pids(_) => true,
            Self::All => place.is_some(),
            Self::Flux { job, inner } => {
                // A batch job is a Flux of its own, and the ranks are of the jobs inside it.
                let path = environment.get("FLUX_JOB_ID_PATH").unwrap_or_default().split('/');
                let mut ids = path.chain(environment.get("FLUX_JOB_ID")).filter_map(flux_id);
                ids.any(|id| id == *job) && inner.is_none_or(|inner| ids.next() == Some(inner))
            }
            Self::Slurm { job, step } => {
                // One host may run several of Slurm's nodes.
                let node = std::env::var("SLURMD_NODENAME").ok();
                let is_here =
                    node.is_none_or(|own| environment.get("SLURMD_NODENAME") == Some(&own));
                let task = environment.number("SLURM_PROCID");
                let as_task = task.map(|task| (task, environment.number("SLURM_STEP_NUM_TASKS")));
                let is_in_step = match (*step, environment.number("SLURM_STEP_ID")) {
                    (Step::Any, _) => true,
                    (Step::Only(step), own) => own == Some(step),
                    (Step::Preferred(step), own) => own == Some(step) || place != as_task,
                };
                environment.number("SLURM_JOB_ID") == Some(*job) && is_here && is_in_step
            }
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pids(pids) => {
                write!(f, "pids:{}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Slurm { job, step: Step::Any } => write!(f, "slurm:{job}"),
            Self::Slurm { job, step: Step::Only(step) } => write!(f, "slurm:{job}:only:{step}"),
            Self::Slurm { job, step: Step::Preferred(step) } => {
                write!(f, "slurm:{job}:prefer:{step}")
            }
            Self::Flux { job, inner: None } => write!(f, "flux:{job}"),
            Self::Flux { job, inner: Some(inner) } => write!(f, "flux:{job}:{inner}"),
            Self::All => f.write_str("all"),
        }
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let slurm = |job: &str, step| Some(Self::Slurm { job: job.parse().ok()?, step });
        let parse = || match word.split(':').collect::<Vec<_>>()[..] {
            ["pids", pids] => {
                pids.split(',').map(|pid| pid.parse().ok()).collect::<Option<_>>().map(Self::Pids)
            }
            ["slurm", job] => slurm(job, Step::Any),
            ["slurm", job, "only", step] => slurm(job, Step::Only(step.parse().ok()?)),
            ["slurm", job, "prefer", step] => slurm(job, Step::Preferred(step.parse().ok()?)),
            ["flux", job] => Some(Self::Flux { job: job.parse().ok()?, inner: None }),
            ["flux", job, inner] => {
                Some(Self::Flux { job: job.parse().ok()?, inner: Some(inner.parse().ok()?) })
            }
            ["all"] => Some(Self::All),
            _ => None,
        };
        parse().ok_or_else(|| "not understood: run the same wavetrap on every node".to_owned())
    }
}
