//! Being a job's parent without its noticing: signals, output and the exit status pass through.
#![allow(unsafe_code)]

mod inherited;
mod keeper;
mod kept;
mod output;
mod pace;
mod relay;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::find::Tree;
pub use inherited::as_we_were_started;
use keeper::Keeper;
pub use keeper::end_orphan;
pub use kept::Keeping;
pub use output::{Log, Output};
pub use signals::{Notice, block_signals, queue_request};

/// How long a launcher gets to end its ranks, and they get to flush their output.
const GRACE: Duration = Duration::from_secs(10);

pub struct Supervised {
    child: Child,
    /// The child's pid, until the child is reaped and the pid could be reused.
    living: Arc<Mutex<Option<u32>>>,
    notices: Receiver<Notice>,
    release: mpsc::Sender<()>,
    pub output: Output,
    _keeper: Option<Keeper>,
}

impl Supervised {
    /// To be called after [`block_signals`]. If we are killed before this is dropped, `bereaved`
    /// is run, with the two arguments of [`end_orphan`] added.
    pub fn start(
        mut command: Command,
        keeping: Keeping,
        bereaved: &[OsString],
    ) -> io::Result<Self> {
        let output = Output::attach(&mut command, keeping);
        let us = libc::c_ulong::from(std::process::id());
        // SAFETY: these system calls take no pointer, so they are safe between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                // Under Yama, our readers are no ancestors of the job.
                libc::prctl(libc::PR_SET_PTRACER, us);
                // A terminal sends it to the job as well as to us.
                libc::signal(libc::SIGQUIT, libc::SIG_IGN);
                Ok(())
            });
        }
        let child = as_we_were_started(&mut command).spawn()?;
        drop(command);
        inherited::let_go_of_descriptors();
        let living = Arc::new(Mutex::new(Some(child.id())));
        let (release, released) = mpsc::channel();
        let notices = signals::forward(living.clone(), output.terminals(), released);
        let _keeper = Keeper::start(bereaved, child.id());
        Ok(Self { child, living, notices, release, output, _keeper })
    }

    /// After [`Notice::Terminating`].
    pub fn pass_termination_on(&self) {
        self.release.send(()).ok();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        let mut living = self.living.lock().unwrap_or_else(|poison| poison.into_inner());
        let status = self.child.try_wait().ok()??;
        // A job may have asked its parent to trace it.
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

/// What this program prints when it is run with `arguments`. Whatever parses a job's files is run
/// so, where neither its crash nor its hang can take the job's parent down. It inherits our blocked
/// signals, and so outlasts a scheduler's `SIGTERM`. The error is the rest of a sentence.
pub fn ask_helper(arguments: &[OsString], patience: Duration) -> Result<Vec<u8>, String> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("wavetrap").args(arguments).env(crate::OURS, "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // SAFETY: the call takes no pointer, so it is safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    let mut child = command.spawn().map_err(|error| format!("could not be started: {error}"))?;
    let (stdout, (send, receive)) = (child.stdout.take(), mpsc::channel());
    let read = move || {
        let mut bytes = Vec::new();
        stdout.map(|mut it| it.read_to_end(&mut bytes));
        send.send(bytes).ok()
    };
    std::thread::Builder::new().spawn(read).ok();
    let Ok(bytes) = receive.recv_timeout(patience) else {
        // It may be stuck on a file system, where not even this ends it.
        child.kill().ok();
        std::thread::Builder::new().spawn(move || child.wait()).ok();
        return Err(format!("took longer than {patience:?}"));
    };
    match child.wait() {
        Ok(status) if status.success() => Ok(bytes),
        Ok(status) => Err(format!("failed ({status})")),
        Err(error) => Err(format!("failed ({error})")),
    }
}

/// Ends as the job did. A signal does not return.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: all zeros is an empty set, and the calls touch no other memory. Being undumpable
    // also stops a core that would be piped.
    unsafe {
        let mut only: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&raw mut only, signal);
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
