//! `SIGKILL` cannot be passed on. So a shell outside our group waits for our end, and unless it has
//! been dismissed, runs a command of ours that ends the whole job.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::send;
use crate::find::Tree;
use crate::procfs::Stat;

pub struct Keeper(Child);

impl Keeper {
    /// The job's pid and its start are added to `words`, for [`end_orphan`].
    pub fn start(words: &[OsString], job: u32) -> Option<Self> {
        let started = Stat::read(&format!("/proc/{job}"))?.started;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r line; exec "$@""#, "keeper"]).args(words);
        shell.args([job.to_string(), started.to_string()]).env(crate::OURS, "1").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().ok().map(Self)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Ends a process and all below it. `started` tells it from a later one with the same pid.
pub fn end_orphan(pid: u32, started: u64) {
    if Stat::read(&format!("/proc/{pid}")).is_none_or(|stat| stat.started != started) {
        return;
    }
    // Stopped first, since a parent's death would hide its children, and it could start more.
    let mut stopped = vec![pid];
    send(pid, libc::SIGSTOP);
    loop {
        let mut more = Tree::read().below(&stopped);
        more.retain(|it| !stopped.contains(it));
        if more.is_empty() {
            return stopped.into_iter().for_each(|it| send(it, libc::SIGKILL));
        }
        more.iter().for_each(|it| send(*it, libc::SIGSTOP));
        stopped.extend(more);
    }
}
