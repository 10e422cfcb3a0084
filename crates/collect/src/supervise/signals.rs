//! Passing each signal on to the job, unless the job has been sent it too.
//!
//! Terminals and launchers signal a whole group, and a second `SIGINT` makes mpirun give up on
//! cleaning up. A signal does not say who else got it. So a bystander in our group blocks them all,
//! and what is pending there was not meant for us alone.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use libc::*;

use super::send;
use super::terminal::Terminal;
use crate::procfs::{self, Stat};

/// A launcher that signals processes one by one has reached the bystander by then.
const SPREAD: Duration = Duration::from_millis(20);
const PASSED_ON: [c_int; 15] = [
    SIGHUP, SIGINT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU,
    SIGVTALRM, SIGPROF, SIGWINCH, SIGPWR,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A child may have ended.
    Child,
    /// `SIGQUIT`, which is ours.
    Quit,
    /// The job has been told to end.
    Ending,
    /// The job may have been suspended until now.
    Continued,
}

pub struct Signals(signal_hook::iterator::Signals);

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only writes one.
    unsafe {
        let mut action: sigaction = mem::zeroed();
        sigaction(signal, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == SIG_IGN
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // What is ignored, as under nohup, must stay so for the job to inherit.
        let passed = PASSED_ON.into_iter().chain(SIGRTMIN()..=SIGRTMAX());
        let caught = passed.filter(|signal| !is_ignored(*signal));
        signal_hook::iterator::Signals::new(caught.chain([SIGCHLD, SIGQUIT])).map(Self)
    }

    pub fn forward(
        mut self,
        job: Arc<Mutex<Option<u32>>>,
        terminals: Vec<Arc<Terminal>>,
    ) -> Receiver<Notice> {
        let (notify, notices) = mpsc::channel();
        let forward = move || {
            let mut bystander = Bystander::start();
            loop {
                let mut passed = Vec::new();
                let mut sort = |signals: &mut dyn Iterator<Item = c_int>| {
                    for signal in signals {
                        notice(signal).map(|notice| notify.send(notice));
                        if ![SIGCHLD, SIGQUIT].contains(&signal) && !passed.contains(&signal) {
                            passed.push(signal);
                        }
                    }
                    !passed.is_empty()
                };
                if !sort(&mut self.0.wait()) {
                    continue;
                }
                thread::sleep(SPREAD);
                let shared = bystander.as_ref().map_or(0, Bystander::pending);
                sort(&mut self.0.pending());
                if shared != 0 {
                    bystander = Bystander::start();
                }
                if passed.contains(&SIGWINCH) {
                    terminals.iter().for_each(|terminal| terminal.resize());
                }
                let job = job.lock().unwrap_or_else(|poison| poison.into_inner());
                let Some(pid) = *job else { continue };
                for &signal in &passed {
                    let has_it = shared >> (signal - 1) & 1 == 1 && is_in_our_group(pid);
                    // It may have asked for the size before we had set it.
                    if !has_it || (signal == SIGWINCH && !terminals.is_empty()) {
                        send(pid, signal);
                    }
                }
                drop(job);
                if passed.contains(&SIGTSTP) {
                    stop_with(pid);
                }
            }
        };
        thread::Builder::new().spawn(forward).ok();
        notices
    }
}

fn notice(signal: c_int) -> Option<Notice> {
    match signal {
        SIGCHLD => Some(Notice::Child),
        SIGQUIT => Some(Notice::Quit),
        SIGHUP | SIGINT | SIGTERM => Some(Notice::Ending),
        SIGCONT => Some(Notice::Continued),
        _ => None,
    }
}

fn is_in_our_group(pid: u32) -> bool {
    // SAFETY: neither call takes a pointer.
    unsafe { getpgid(pid as pid_t) == getpgrp() }
}

/// A shell waits for us to stop. But some launchers only stop their ranks.
fn stop_with(job: u32) {
    for _ in 0..50 {
        if Stat::read(&format!("/proc/{job}")).is_some_and(|stat| stat.state == 'T') {
            return send(std::process::id(), SIGSTOP);
        }
        thread::sleep(SPREAD / 2);
    }
}

/// It waits for input from us, and so ends when we do.
struct Bystander(Child);

impl Bystander {
    fn start() -> Option<Self> {
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().env(crate::OURS, "1").current_dir("/");
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: both calls are safe between `fork` and `exec`, and touch only the local set.
        unsafe {
            cat.pre_exec(|| {
                let mut all: sigset_t = mem::zeroed();
                sigfillset(&raw mut all);
                sigprocmask(SIG_BLOCK, &raw const all, ptr::null_mut());
                Ok(())
            });
        }
        cat.spawn().ok().map(Self)
    }

    /// Bit 0 is signal 1.
    fn pending(&self) -> u64 {
        let status = procfs::text(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
