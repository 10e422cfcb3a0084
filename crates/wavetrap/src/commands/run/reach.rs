//! Reaching the processes of one `run`: for their stacks, or for dumps of their devices.

use std::path::PathBuf;
use std::time::Duration;

use wavetrap_collect::{Job, Options, Purpose, Recording, Selection};

use crate::commands::stacks::collector;
use crate::run_folder::{Folder, Processes};
use crate::vendors::VENDORS;

pub const DUMP_IS_COMING: &str = "wavetrap: a dump is coming";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Reach {
    folder: PathBuf,
    /// The command that `run` started.
    pid: u32,
    /// That is one task of the job.
    #[arg(long)]
    task: bool,
}

impl Reach {
    /// Those of an srun are on other nodes.
    fn job(&self) -> Job {
        let pids = [self.pid];
        // A process whose parent has exited is no longer below the job, and may still work for it.
        let sign = format!(
            "{}={}",
            super::WATCHER_VARIABLE,
            super::watcher(std::os::unix::process::parent_id())
        );
        let marked = wavetrap_collect::started_with(self.pid, &sign);
        let orphans: Vec<u32> = wavetrap_collect::not_below(self.pid, marked.into_iter()).collect();
        if self.task {
            return Job::local(&[&pids[..], &orphans].concat());
        }
        match Job::of_pids(&pids, &Options::default()) {
            Ok(job) if !job.routes.is_empty() => job,
            _ => Job::local(&[&pids[..], &orphans, &self.ranks_here()].concat()),
        }
    }

    /// The living ranks of this node. A daemon may have started them, as Flux's does.
    fn ranks_here(&self) -> Vec<u32> {
        let folder = self.folder.as_os_str().as_encoded_bytes();
        let sign = [super::FOLDER_VARIABLE.as_bytes(), b"=", folder].concat();
        // Its pid may be another's by now.
        let is_ours = |pid: &u32| {
            let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            variables.split(|byte| *byte == 0).any(|variable| variable == sign)
        };
        let processes = Processes::read(&Folder(self.folder.clone()));
        let host = wavetrap_collect::node_name();
        let here = processes.ranks().filter(|it| it.host.as_ref() == Some(&host));
        wavetrap_collect::not_below(self.pid, here.filter_map(|it| it.pid))
            .filter(is_ours)
            .collect()
    }

    pub fn record(&self, samples: u32, purpose: Purpose) -> Recording {
        let (job, interval, work) = (self.job(), SAMPLE_INTERVAL, Some(purpose));
        let options =
            Options { samples, interval, work, is_in_haste: samples == 1, ..Options::default() };
        Recording::take(&job, &options, || collector(None, &job, &options))
    }

    /// Returns whether any process of the job took the request.
    pub fn trigger_dumps(&self, wants_recorder: bool) -> bool {
        let job = self.job();
        if job.routes.is_empty() {
            return trigger_here(&job.selection, wants_recorder);
        }
        let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
        let mut words =
            vec![program, "run-helper".into(), "dump-here".into(), job.selection.to_string()];
        words.extend(wants_recorder.then(|| "--recorder".to_owned()));
        let commands = job.routes.iter().map(|route| route.command(&words)).collect();
        let mut is_coming = false;
        wavetrap_collect::fan_out(commands, Options::default().timeout, &mut |line| {
            is_coming |= line.contains(DUMP_IS_COMING);
            true
        });
        is_coming
    }
}

pub fn trigger_here(selection: &Selection, wants_recorder: bool) -> bool {
    let found = wavetrap_collect::members(selection, &Options::default().binaries());
    let ranks = found.members.iter().filter(|member| member.is_main && wants_recorder);
    super::recorder::ask(ranks.filter_map(|member| member.id.rank.zip(member.id.pid)));
    let pids = found.members.iter().filter_map(|member| member.id.pid);
    pids.filter(|pid| VENDORS.iter().any(|vendor| vendor.trigger_dump(*pid))).count() > 0
}
