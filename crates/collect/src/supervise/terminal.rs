//! A stand-in for the terminal that a job writes to, so that it keeps its colours and buffering.
//! The job's input and its controlling terminal stay the real ones.

use std::fs::{File, OpenOptions};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

pub struct Terminal {
    real: File,
    master: File,
    stand_in: Option<PathBuf>,
    /// The stand-in's input modes when we last looked.
    modes: Mutex<Modes>,
}

type Modes = (libc::tcflag_t, libc::tcflag_t, [libc::cc_t; libc::NCCS]);

fn modes(settings: &libc::termios) -> Modes {
    (settings.c_iflag, settings.c_lflag, settings.c_cc)
}

fn settings(terminal: &File) -> Option<libc::termios> {
    // SAFETY: all zeros is a valid `termios`, and the call writes no more than one.
    unsafe {
        let mut settings: libc::termios = mem::zeroed();
        (libc::tcgetattr(terminal.as_raw_fd(), &raw mut settings) == 0).then_some(settings)
    }
}

fn name(terminal: &File) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", terminal.as_raw_fd())).ok()
}

fn apply(terminal: &File, settings: &libc::termios) {
    // SAFETY: the call reads one `termios`.
    unsafe { libc::tcsetattr(terminal.as_raw_fd(), libc::TCSANOW, settings) };
}

impl Terminal {
    /// With the end that we read, and the end for the job.
    pub fn like(real: &File) -> Option<(Self, File, File)> {
        let mut settings = settings(real)?;
        let mut options = OpenOptions::new();
        let master =
            options.read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").ok()?;
        // SAFETY: neither call takes a pointer, and the descriptor that comes back is new.
        let slave = unsafe {
            libc::unlockpt(master.as_raw_fd());
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let slave = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags);
            (slave >= 0).then(|| File::from_raw_fd(slave))?
        };
        // The real one turns newlines into what its screen needs.
        settings.c_oflag &= !libc::OPOST;
        apply(&slave, &settings);
        let (real, reader) = (real.try_clone().ok()?, master.try_clone().ok()?);
        let terminal =
            Self { real, master, stand_in: name(&slave), modes: Mutex::new(modes(&settings)) };
        terminal.resize();
        Some((terminal, reader, slave))
    }

    /// The paths of the real terminal and of its stand-in.
    pub fn names(&self) -> Option<(PathBuf, PathBuf)> {
        name(&self.real).zip(self.stand_in.clone())
    }

    pub fn resize(&self) {
        // SAFETY: all zeros is a valid `winsize`; the first call writes one, and the second reads it.
        unsafe {
            let mut size: libc::winsize = mem::zeroed();
            if libc::ioctl(self.real.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) == 0 {
                libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size);
            }
        }
    }

    /// curses and pagers set up the keyboard through their output.
    pub fn pass_modes_on(&self) {
        let (Some(wanted), Ok(mut known)) = (settings(&self.master), self.modes.lock()) else {
            return;
        };
        if *known != modes(&wanted)
            && let Some(mut real) = settings(&self.real)
        {
            *known = modes(&wanted);
            (real.c_iflag, real.c_lflag, real.c_cc) = *known;
            apply(&self.real, &real);
        }
    }
}
