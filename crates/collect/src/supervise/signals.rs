//! Passing each signal on to the job, unless the job has been sent it too.
//!
//! Terminals and launchers signal a whole group, and a second `SIGINT` makes mpirun give up on
//! cleaning up. A signal does not say who else got it. So a bystander in our group blocks them all,
//! and what is pending there was not meant for us alone.
//!
//! We block them all too, and take them from the kernel's queue, where real-time signals keep their
//! number and their values.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{mem, ptr, thread};

use libc::*;

use super::inherited::is_ignored;
use super::send;
use super::terminal::Terminal;
use crate::procfs::{self, Stat};

/// How long a launcher that signals processes one by one may take to reach the bystander.
const SPREAD: Duration = Duration::from_millis(20);
/// The longest that a `SIGTERM` is held back while the stacks are taken.
const LONGEST_HOLD: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A child may have ended.
    Child,
    /// `SIGQUIT`, which asks us for a snapshot.
    Quit,
    /// The job has been told to end.
    Ending,
    /// The job is told to end by a `SIGTERM`, which we hold back for a moment.
    Terminating,
    /// The job may have been suspended until now.
    Continued,
}

fn all() -> sigset_t {
    // SAFETY: all zeros is a valid set, and the call writes no more than one.
    unsafe {
        let mut all = mem::zeroed();
        sigfillset(&raw mut all);
        all
    }
}

/// To be called before any thread is started. Our own writes past `ulimit -f` then only fail.
pub fn block_signals() {
    // SAFETY: the first call reads one set, and the second runs no code of ours.
    unsafe {
        sigprocmask(SIG_BLOCK, &all(), ptr::null_mut());
        // Where it is ignored, a child's status is thrown away.
        signal(SIGCHLD, SIG_DFL);
    }
}

/// The next pending signal. Only if `waits` is one waited for.
fn take(waits: bool) -> Option<siginfo_t> {
    let at_once = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: all zeros is a valid `siginfo_t`, and the call writes no more than one.
    unsafe {
        let mut info: siginfo_t = mem::zeroed();
        let patience = if waits { ptr::null() } else { &raw const at_once };
        (sigtimedwait(&all(), &raw mut info, patience) > 0).then_some(info)
    }
}

/// Queues a `SIGSYS` with this value, if the process handles that signal.
pub fn queue_request(pid: u32, value: usize) -> bool {
    let is_handled = signal_mask(pid, "SigCgt:") >> (SIGSYS - 1) & 1 == 1;
    // SAFETY: the value is passed as a number, and never read through.
    is_handled && unsafe { sigqueue(pid as pid_t, SIGSYS, sigval { sival_ptr: value as _ }) == 0 }
}

/// Bit 0 is signal 1.
fn signal_mask(pid: u32, row: &str) -> u64 {
    let status = procfs::text(format!("/proc/{pid}/status")).unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix(row));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

fn pass(pid: u32, info: &siginfo_t) {
    if info.si_code == SI_QUEUE {
        // SAFETY: a queued signal has a value, which is passed on as it came.
        unsafe { sigqueue(pid as pid_t, info.si_signo, info.si_value()) };
    } else {
        send(pid, info.si_signo);
    }
}

pub(super) fn forward(
    job: Arc<Mutex<Option<u32>>>,
    terminals: Vec<Arc<Terminal>>,
    released: Receiver<()>,
) -> Receiver<Notice> {
    let (notify, notices) = mpsc::channel();
    let mut bystander = Bystander::start();
    let is_for_job = move |info: &siginfo_t| {
        notice(info.si_signo).map(|notice| notify.send(notice));
        ![SIGCHLD, SIGQUIT].contains(&info.si_signo)
    };
    let forward = move || {
        loop {
            let Some(first) = take(true).filter(&is_for_job) else { continue };
            thread::sleep(SPREAD);
            let shared = bystander.as_ref().map_or(0, Bystander::pending);
            let more = std::iter::from_fn(|| take(false)).filter(&is_for_job);
            let passed: Vec<siginfo_t> = std::iter::once(first).chain(more).collect();
            if shared != 0 {
                bystander = Bystander::start();
            }
            let has = |signal| passed.iter().any(|info| info.si_signo == signal);
            if has(SIGTERM) && !is_ignored(SIGTERM) {
                released.recv_timeout(LONGEST_HOLD).ok();
            }
            if has(SIGWINCH) {
                terminals.iter().for_each(|terminal| terminal.resize());
            }
            let job = job.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(pid) = *job else { continue };
            for info in &passed {
                let has_it = shared >> (info.si_signo - 1) & 1 == 1 && is_in_our_group(pid);
                // SIGWINCH is sent again: the job may have read the size before we had updated it.
                if !has_it || (info.si_signo == SIGWINCH && !terminals.is_empty()) {
                    pass(pid, info);
                }
            }
            drop(job);
            if [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().any(has) {
                stop_with(pid);
            }
        }
    };
    thread::Builder::new().spawn(forward).ok();
    notices
}

fn notice(signal: c_int) -> Option<Notice> {
    match signal {
        SIGCHLD => Some(Notice::Child),
        SIGQUIT => Some(Notice::Quit),
        // A signal that we inherited as ignored, as under nohup, ends nothing.
        SIGHUP | SIGINT if !is_ignored(signal) => Some(Notice::Ending),
        SIGTERM if !is_ignored(signal) => Some(Notice::Terminating),
        SIGCONT => Some(Notice::Continued),
        _ => None,
    }
}

fn is_in_our_group(pid: u32) -> bool {
    // SAFETY: neither call takes a pointer.
    unsafe { getpgid(pid as pid_t) == getpgrp() }
}

/// Stops us once the job has stopped, as a shell expects. Some launchers stop only their ranks.
fn stop_with(job: u32) {
    // SAFETY: all zeros is a valid set, the first call writes one, and the second reads it.
    let is_continued = || unsafe {
        let mut pending = mem::zeroed();
        sigpending(&raw mut pending) == 0 && sigismember(&raw const pending, SIGCONT) == 1
    };
    for _ in (0..50).take_while(|_| !is_continued()) {
        if Stat::read(&format!("/proc/{job}")).is_some_and(|stat| stat.state == 'T') {
            return send(std::process::id(), SIGSTOP);
        }
        thread::sleep(SPREAD / 2);
    }
}

/// It inherits our blocked signals. It waits for input from us, and so ends when we do.
struct Bystander(Child);

impl Bystander {
    fn start() -> Option<Self> {
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().env(crate::OURS, "1").current_dir("/");
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        cat.spawn().ok().map(Self)
    }

    fn pending(&self) -> u64 {
        signal_mask(self.0.id(), "ShdPnd:")
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
