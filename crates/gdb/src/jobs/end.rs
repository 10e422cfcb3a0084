//! Letting go of a job.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Job, Jobs};
use crate::protocol::Request;
use crate::station::wait_until;

impl Jobs {
    /// Lets go of a job, having killed it or not, and waits until nothing of ours is left in it.
    pub fn end(&mut self, job: usize, kills: bool) {
        if let Some(offload) = self.jobs[job].offload {
            self.end(offload, kills);
        }
        let processes = self.of_job(job);
        let outlives = !kills && processes.iter().any(|it| !self.processes[*it].is_gone());
        self.order(&processes, if kills { Request::Kill } else { Request::Release });
        let start = Instant::now();
        while processes.iter().any(|it| self.processes[*it].has_station)
            && start.elapsed() < self.patience
        {
            self.listen(true);
        }
        let Job { agents, launchers, launchers_output, .. } = &mut self.jobs[job];
        let (mut agents, mut launchers, output) =
            (std::mem::take(agents), std::mem::take(launchers), launchers_output.take());
        agents.iter_mut().for_each(|agent| drop(agent.stdin.take()));
        if let Some(output) = output.filter(|output| output.set_nonblocking(false).is_ok()) {
            // The job will still print when we have gone. What a launcher says of a kill is no news.
            let to = if outlives { Stdio::from(std::io::stderr()) } else { Stdio::null() };
            let copy = Command::new("cat")
                .stdin(std::os::fd::OwnedFd::from(output))
                .stdout(to)
                .stderr(Stdio::null())
                .spawn();
            launchers.extend(copy);
        }
        if !outlives {
            agents.append(&mut launchers);
        }
        for signal in [nix::sys::signal::SIGTERM, nix::sys::signal::SIGKILL] {
            if !wait_until(Duration::from_secs(5), || {
                self.listen(false);
                agents.is_empty() || have_ended(&mut agents)
            }) {
                let alive = agents.iter_mut().filter_map(|it| {
                    matches!(it.try_wait(), Ok(None)).then(|| it.id().cast_signed())
                });
                alive.for_each(|pid| {
                    _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal)
                });
            }
        }
        processes.into_iter().for_each(|process| self.lose(process, "let go".to_owned()));
    }
}

pub(crate) fn have_ended(children: &mut [Child]) -> bool {
    !children.is_empty() && children.iter_mut().all(|child| !matches!(child.try_wait(), Ok(None)))
}

impl Drop for Jobs {
    fn drop(&mut self) {
        (0..self.jobs.len()).for_each(|job| self.end(job, self.jobs[job].is_launched));
    }
}
