//! From what the user names to the processes that are meant, and the way to their nodes.

mod flux;
mod slurm;

use std::process::Command;
use std::time::Duration;

use wavetrap_model::ProcessId;

use crate::find::OURS;
use crate::{Options, Selection, Step, fan_out};
pub use flux::id as flux_id;

/// A way to run a command on other nodes.
#[derive(Clone, Debug)]
pub enum Route {
    /// Once on each of a job's nodes, as a step that shares the job's resources.
    Slurm {
        job: u32,
        /// Which of a heterogeneous job's parts. `job` is then its leader.
        part: Option<u32>,
        nodes: usize,
        /// A step without the job's GPUs may be denied their device files.
        needs_devices: bool,
    },
    /// A job's nodes, or all of the instance that we are in.
    Flux(Option<u64>),
    /// Shell text, to which the command is appended.
    Prefix(String),
}

#[derive(Clone, Debug)]
pub struct Job {
    /// For people: `Slurm job 12`.
    pub name: String,
    pub selection: Selection,
    /// None if the job is on this node.
    pub routes: Vec<Route>,
    /// Those that should answer, where the scheduler says.
    pub nodes: Vec<String>,
    /// What was left out in choosing.
    pub remarks: Vec<String>,
}

impl Route {
    /// The route's name for people, and a command that runs `words` on its nodes and relays output.
    pub fn command(&self, words: &[String]) -> (String, Command) {
        self.with_input("none", words)
    }

    /// As [`Self::command`], and what is written to it reaches every node.
    pub fn conversation(&self, words: &[String]) -> (String, Command) {
        self.with_input("all", words)
    }

    /// For a command that opens the job's devices.
    #[must_use]
    pub fn with_devices(mut self) -> Self {
        if let Self::Slurm { needs_devices, .. } = &mut self {
            *needs_devices = true;
        }
        self
    }

    fn with_input(&self, input: &str, words: &[String]) -> (String, Command) {
        let (name, mut command) = match self {
            Self::Slurm { job, part, nodes, needs_devices } => {
                let mut srun = slurm::srun(*job, *nodes, input);
                srun.args(part.map(|part| format!("--het-group={part}")));
                srun.args((!needs_devices).then_some("--gres=none"));
                ("srun".to_owned(), srun)
            }
            Self::Flux(job) => ("flux exec".to_owned(), flux::exec(*job, input == "all")),
            Self::Prefix(prefix) => {
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", &format!("{} \"$@\"", prefix.trim_end()), "sh"]);
                (format!("`{prefix}`"), shell)
            }
        };
        for variable in ProcessId::rank_variables().chain(["SLURMD_NODENAME"]) {
            command.env_remove(variable);
        }
        command.args(words).env(OURS, "1");
        (name, command)
    }
}

impl Job {
    fn new(name: String, selection: Selection) -> Self {
        Self { name, selection, routes: Vec::new(), nodes: Vec::new(), remarks: Vec::new() }
    }

    /// These processes and all below them, on this node alone.
    pub fn local(pids: &[u32]) -> Self {
        let name = match pids {
            [] => "the running job".to_owned(),
            [pid] => format!("pid {pid}"),
            [first, rest @ ..] => format!("pid {first} and {} more", rest.len()),
        };
        Self::new(
            name,
            if pids.is_empty() { Selection::All } else { Selection::Pids(pids.to_vec()) },
        )
    }

    /// As [`Self::local`], but the pid of an srun or a `flux run`, or of what runs one, stands for its job.
    pub fn of_pids(pids: &[u32], options: &Options) -> Result<Self, String> {
        match pids {
            [pid] => slurm::of_launcher(*pid, options).unwrap_or_else(|| {
                Ok(flux::of_launcher(*pid, options.timeout).unwrap_or_else(|| Self::local(pids)))
            }),
            _ => Ok(Self::local(pids)),
        }
    }

    /// A job of Slurm's or Flux's, whichever runs this machine.
    pub fn of_id(id: &str, options: &Options) -> Result<Self, String> {
        let is_slurms =
            id.starts_with(|first: char| first.is_ascii_digit()) && !id.starts_with("0x");
        let is_in_flux = std::env::var_os("FLUX_URI").is_some();
        match (is_installed("squeue"), is_installed("flux")) {
            (true, true) if is_in_flux || !is_slurms => flux::job(id, options.timeout),
            (true, _) => slurm::job(id, options.timeout),
            (false, true) => flux::job(id, options.timeout),
            (false, false) => Err(format!(
                "job {id}: neither Slurm's squeue nor flux is on PATH; give the launcher's pid, \
                 or reach the nodes with --via"
            )),
        }
    }

    /// A job that is known by its id alone, for nodes that are reached without its scheduler.
    pub fn of_bare_id(id: &str) -> Result<Self, String> {
        let slurm = || {
            let (job, step) = match id.split_once('.') {
                Some((job, step)) => (job, Step::Only(step.parse().ok()?)),
                None => (id, Step::Any),
            };
            Some(Selection::Slurm { job: job.parse().ok()?, step })
        };
        let selection = slurm().or_else(|| flux::selection(id));
        let selection = selection.ok_or_else(|| {
            format!("job {id}: give the value of the ranks' SLURM_JOB_ID or FLUX_JOB_ID")
        })?;
        Ok(Self::new(format!("job {id}"), selection))
    }

    /// The same processes, on the nodes that these command prefixes reach.
    #[must_use]
    pub fn via(self, prefixes: &[String]) -> Self {
        Self { routes: prefixes.iter().cloned().map(Route::Prefix).collect(), ..self }
    }
}

fn is_installed(program: &str) -> bool {
    which::which(program).is_ok()
}

/// The lines that a scheduler's command prints, its warnings among them.
fn ask(program: &str, arguments: &[&str], timeout: Duration) -> Result<Vec<String>, String> {
    let mut command = Command::new(program);
    // These would filter or reshape the answer.
    let settings = std::env::vars_os().map(|(name, _)| name);
    for name in settings.filter(|name| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
        command.env_remove(name);
    }
    command.args(arguments);
    let mut lines = Vec::new();
    let failures = fan_out(vec![(program.to_owned(), command)], timeout, &mut |line| {
        lines.push(line.trim().to_owned());
        false
    });
    failures.into_iter().next().map_or(Ok(lines), Err)
}
