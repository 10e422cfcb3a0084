//! The state in which we were started, which the job must find as if we were not there.

use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

struct Inherited {
    blocked: libc::sigset_t,
    ignores_broken_pipes: bool,
    ignores_children: bool,
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Before `main`, Rust ignores `SIGPIPE` and opens the standard streams that are closed.
#[used]
// SAFETY: the loader calls each entry of this section once, and this one needs nothing set up.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        inherited();
    }
    remember
};

fn inherited() -> &'static Inherited {
    // SAFETY: all zeros is a valid set, the first call writes one, and `fcntl` takes no pointer.
    INHERITED.get_or_init(|| unsafe {
        let mut blocked = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut blocked);
        Inherited {
            blocked,
            ignores_broken_pipes: is_ignored(libc::SIGPIPE),
            ignores_children: is_ignored(libc::SIGCHLD),
            is_closed: [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0),
        }
    })
}

pub(super) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only writes one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn was_closed(stream: RawFd) -> bool {
    inherited().is_closed[stream as usize]
}

/// Has the command start with the signals and streams that we were started with.
pub fn as_we_were_started(command: &mut Command) -> &mut Command {
    let Inherited { blocked, ignores_broken_pipes, ignores_children, is_closed } = inherited();
    // SAFETY: these calls are safe between `fork` and `exec`, and read only a static.
    unsafe {
        command.pre_exec(move || {
            // Ignoring them drops any that a write of ours has left pending.
            libc::signal(libc::SIGXFSZ, libc::signal(libc::SIGXFSZ, libc::SIG_IGN));
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            for (signal, is_ignored) in
                [(libc::SIGPIPE, ignores_broken_pipes), (libc::SIGCHLD, ignores_children)]
            {
                libc::signal(signal, if *is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            for (stream, _) in (0..).zip(is_closed).filter(|(_, is_closed)| **is_closed) {
                libc::close(stream);
            }
            libc::sigprocmask(libc::SIG_SETMASK, blocked, std::ptr::null_mut());
            Ok(())
        })
    }
}

/// Closes our copies of what is the job's alone, so that others see when the job closes its own.
pub(super) fn let_go_of_descriptors() {
    // Hydra ends every task once a rank's socket to it closes, which would be before the verdict.
    let to_launcher = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    for number in crate::procfs::numbered("/proc/self/fd") {
        // SAFETY: neither call takes a pointer. All that we open is closed at an `exec`, so nothing
        // of ours owns a descriptor that is not.
        unsafe {
            let is_inherited = libc::fcntl(number as RawFd, libc::F_GETFD) == 0;
            if number > 2 && is_inherited && Some(number) != to_launcher {
                libc::close(number as RawFd);
            }
        }
    }
    let_go_of_stream(libc::STDIN_FILENO);
}

pub(super) fn let_go_of_stream(stream: RawFd) {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        // SAFETY: the call takes no pointer, and the stream stays open.
        unsafe { libc::dup2(null.as_raw_fd(), stream) };
    }
}
