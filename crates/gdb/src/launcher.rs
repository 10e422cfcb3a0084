//! Starting a job's ranks, and reaching the nodes that they will be on.

use std::process::Command;

use wavetrap_collect::{Job, Options, Route};
use wavetrap_model::{ProcessId, shell_word};
use wavetrap_vendor::disassembler::find;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    Flux,
    Mpi(&'static str),
    /// Processes of our own, which are told their ranks as torchrun would tell them.
    None,
}

const NAMES: [(&str, Launcher); 5] = [
    ("srun", Launcher::Slurm),
    ("flux", Launcher::Flux),
    ("mpirun", Launcher::Mpi("mpirun")),
    ("mpiexec", Launcher::Mpi("mpiexec")),
    ("none", Launcher::None),
];

pub(crate) fn is_installed(program: &str) -> bool {
    match program.contains('/') {
        true => std::path::Path::new(program).is_file(),
        false => find(program, &[], "").iter().any(|path| path.ends_with(program)),
    }
}

impl Launcher {
    /// The scheduler's inside an allocation, else MPI's, else none.
    pub fn detect() -> Self {
        let is_set = |name| std::env::var_os(name).is_some();
        let mpi =
            || ["mpirun", "mpiexec"].into_iter().find(|name| is_installed(name)).map(Self::Mpi);
        let schedulers = [("FLUX_URI", Self::Flux), ("SLURM_JOB_ID", Self::Slurm)];
        schedulers
            .into_iter()
            .find(|(name, _)| is_set(*name))
            .map(|(_, it)| it)
            .or_else(mpi)
            .unwrap_or(Self::None)
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let known = NAMES.iter().find(|(known, _)| *known == name).map(|(_, launcher)| *launcher);
        known.ok_or_else(|| {
            format!("no launcher `{name}`; there are {}", NAMES.map(|(name, _)| name).join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, known)| *known == self).map_or("the launcher", |(name, _)| name)
    }

    /// Empty for this node alone.
    pub(crate) fn routes(self) -> Result<Vec<Route>, String> {
        if self != Self::None && !is_installed(self.name()) {
            return Err(format!("{} is not on PATH; choose another with --launcher", self.name()));
        }
        match (self, std::env::var("SLURM_JOB_ID")) {
            (Self::Flux, _) => Ok(vec![Route::Flux(None)]),
            (Self::Slurm | Self::Mpi(_), Ok(id)) => {
                Ok(Job::of_id(&id, &Options::default())?.routes)
            }
            (Self::Slurm, Err(_)) => {
                Err("srun needs an allocation; start wavetrap under salloc".to_owned())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// `options` is shell text. `rank` gives the words that a rank runs, given its number if the
    /// launcher has no way to.
    pub(crate) fn commands(
        self,
        count: u32,
        options: &str,
        rank: impl Fn(Option<u32>) -> Vec<String>,
    ) -> Vec<Command> {
        let plain = |number: u32| {
            let words = rank(Some(number));
            let mut command = Command::new(&words[0]);
            ProcessId::rank_variables().for_each(|name| _ = command.env_remove(name));
            let place = [("RANK", number), ("LOCAL_RANK", number), ("WORLD_SIZE", count)];
            command.args(&words[1..]).envs(place.map(|(name, value)| (name, value.to_string())));
            command
        };
        let start = match self {
            Self::None => return (0..count).map(plain).collect(),
            Self::Flux => "flux run",
            _ => self.name(),
        };
        let words: Vec<String> = rank(None).iter().map(|word| shell_word(word)).collect();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("exec {start} -n {count} {options} {}", words.join(" "))]);
        vec![shell]
    }
}
