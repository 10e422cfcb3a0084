//! Being a job's parent without its noticing: signals, output and the exit status pass through.
#![allow(unsafe_code)]

mod output;
mod signals;
mod terminal;

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::find::Tree;
pub use output::{Keeping, Output};
pub use signals::Notice;
use signals::Signals;

/// For a launcher to end its ranks, and for them to write what they hold.
const GRACE: Duration = Duration::from_secs(10);

pub struct Supervised {
    child: Child,
    /// The child's pid for as long as it is the child's.
    living: Arc<Mutex<Option<u32>>>,
    notices: Receiver<Notice>,
    pub output: Output,
}

impl Supervised {
    /// The job dies with the calling thread, which is how `SIGKILL` passes through.
    pub fn start(mut command: Command, keeping: Keeping) -> io::Result<Self> {
        let ignores_children = signals::is_ignored(libc::SIGCHLD);
        let signals = Signals::catch()?;
        let output = Output::attach(&mut command, keeping);
        // SAFETY: these system calls take no pointer, so they are safe between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                // A terminal sends it to the job as well as to us.
                libc::signal(libc::SIGQUIT, libc::SIG_IGN);
                if ignores_children {
                    libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                }
                Ok(())
            });
        }
        let child = command.spawn()?;
        let living = Arc::new(Mutex::new(Some(child.id())));
        let notices = signals.forward(living.clone(), output.terminals());
        Ok(Self { child, living, notices, output })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Not to be called while the job is being sampled: it would take the sampler's stops.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let mut living = self.living.lock().unwrap_or_else(|poison| poison.into_inner());
        let status = self.child.try_wait().ok()??;
        // A sampler that ran out of time may still be its tracer.
        let status = status.stopped_signal().is_none().then_some(status)?;
        *living = None;
        Some(status)
    }

    /// Sleeps until there is a notice, or for `patience`.
    pub fn notice(&self, patience: Duration) -> Option<Notice> {
        use std::sync::mpsc::RecvTimeoutError::Disconnected;
        let notice = self.notices.recv_timeout(patience);
        notice
            .inspect_err(|error| {
                if *error == Disconnected {
                    std::thread::sleep(patience)
                }
            })
            .ok()
    }

    pub fn wait(&mut self) -> ExitStatus {
        loop {
            match self.status() {
                Some(status) => return status,
                None => drop(self.notice(Duration::from_secs(1))),
            }
        }
    }

    /// Ends the child and all below it, by force if they do not go. `None` if even that fails, as
    /// for a process that is stuck in a driver.
    pub fn end(&mut self) -> Option<ExitStatus> {
        let mut pids = Tree::read().below(&[self.pid()]);
        // A launcher knows best how to end its ranks. What a script leaves is ours to end.
        for (signal, is_for_all) in
            [(libc::SIGTERM, false), (libc::SIGTERM, true), (libc::SIGKILL, true)]
        {
            pids = Tree::read().below(&pids);
            let child = self.pid();
            let mut told: Vec<u32> =
                pids.iter().copied().filter(|it| is_for_all || *it == child).collect();
            for pid in &told {
                send(*pid, signal);
                send(*pid, libc::SIGCONT);
            }
            let start = Instant::now();
            while start.elapsed() < GRACE && !told.is_empty() {
                std::thread::sleep(Duration::from_millis(20));
                told.retain(|pid| crate::procfs::live_folder(*pid).is_some());
            }
        }
        self.status()
    }
}

fn send(pid: u32, signal: libc::c_int) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Makes our own writes past `ulimit -f` fail, not end us. A handler is not inherited.
pub fn survive_file_limit() {
    if !signals::is_ignored(libc::SIGXFSZ) {
        signal_hook::flag::register(libc::SIGXFSZ, Arc::default()).ok();
    }
}

fn core_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_CORE, &raw mut limit) };
    limit
}

/// The nearest to `bytes` that cores may be given, if they are off and can be turned on.
pub fn allowed_core_limit(bytes: u64) -> Option<u64> {
    let limit = core_limit();
    Some(bytes.min(limit.rlim_max)).filter(|bytes| limit.rlim_cur == 0 && *bytes > 0)
}

/// For this process, and so for what it starts.
pub fn set_core_limit(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, ..core_limit() };
    // SAFETY: the call reads one `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &raw const limit) };
}

/// Ends as the job did. A signal does not return.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: none takes a pointer. Being undumpable also stops a core that would be piped.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
