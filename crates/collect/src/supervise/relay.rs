//! Passing one stream of a job's output on, at little cost to the job.

use std::fs::File;
use std::io::{ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::process::{Command, Stdio};
use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::inherited::let_go_of_stream;
use super::kept::{Kept, locked};
use super::pace::Pace;
use super::terminal::Terminal;

const CHUNK: usize = 64 << 10;
/// No pipe holds more, so what comes after this is not the ended job's.
const LARGEST_PIPE: usize = 1 << 20;
/// Output beyond `FLOOD` bytes, at `FLOOD_RATE` bytes a second, is data and not a log.
const FLOOD: u64 = 16 << 20;
const FLOOD_RATE: f64 = 64e6;
/// This much of a flood stays in the pipe, so that its last words are read.
const FLOOD_END: usize = 128 << 10;
const FLOOD_PACE: Duration = Duration::from_micros(150);
/// After a pause of `LULL` the rest of a flood is passed on. After one of `EBB` the flood is over.
const LULL: Duration = Duration::from_millis(4);
const EBB: Duration = Duration::from_secs(1);

pub struct Relay {
    pub reader: File,
    pub real: File,
    /// Our own stream, if we may close it when the job closes its.
    pub stream: Option<RawFd>,
    pub terminal: Option<Arc<Terminal>>,
    pub kept: Arc<Mutex<Kept>>,
}

impl Relay {
    /// Returning closes our end, which gives the job the error that the real one would have.
    pub fn run(mut self, ended: &PipeReader) {
        let (mut buffer, mut pace) = (vec![0; CHUNK], Pace::default());
        let (mut since_the_end, mut burst, mut is_flood) = (0, (Instant::now(), 0), false);
        let sizes = [&self.reader, &self.real].map(pipe_size);
        let (output, end) = ((self.reader.as_raw_fd(), libc::POLLIN), ended.as_raw_fd());
        let waits = [output, (end, libc::POLLIN), (self.real.as_raw_fd(), 0)];
        while since_the_end <= LARGEST_PIPE {
            let [mut has_output, has_ended, is_closed] = poll(waits, is_flood.then_some(EBB));
            if is_closed {
                return;
            }
            if has_ended && !has_output {
                // A terminal hands its last bytes over a moment late.
                [has_output] = poll([output], Some(Duration::from_millis(20)));
                if !has_output {
                    break;
                }
            }
            if is_flood && (!has_output || (!has_ended && self.pass_flood_on(end).is_none())) {
                is_flood = false;
                self.resize(sizes);
            }
            if !has_output {
                continue;
            }
            let Some(size) = self.pass_on(&mut buffer) else { return };
            since_the_end += if has_ended { size.max(CHUNK / 64) } else { 0 };
            burst.1 += size as u64;
            if burst.1 >= FLOOD {
                let is_fast = FLOOD as f64 > FLOOD_RATE * burst.0.elapsed().as_secs_f64();
                is_flood = is_fast && self.resize(sizes.map(|it| it.map(|_| LARGEST_PIPE)));
                if !is_flood {
                    self.resize(sizes);
                }
                burst = (Instant::now(), 0);
            }
            if let Some(pause) = pace.after(size, Instant::now()) {
                poll([waits[1], waits[2]], Some(pause));
            }
        }
        // Something that the job left in the background still writes here.
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().stdin(self.reader).stdout(self.real).stderr(Stdio::null()).spawn().ok();
    }

    /// Returns whether the job's pipe has its new size.
    fn resize(&self, [ours, real]: [Option<usize>; 2]) -> bool {
        // SAFETY: the call takes no pointer.
        let set = |file: &File, size: usize| unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, size as libc::c_int) > 0
        };
        real.map(|size| set(&self.real, size));
        ours.is_some_and(|size| set(&self.reader, size))
    }

    /// Moves pages from pipe to pipe unread, until a lull. `None` if that cannot be done.
    fn pass_flood_on(&mut self, ended: RawFd) -> Option<()> {
        let (from, to) = (self.reader.as_raw_fd(), self.real.as_raw_fd());
        let mut last = None::<Instant>;
        loop {
            let mut waiting: libc::c_int = 0;
            // SAFETY: the call writes one integer.
            unsafe { libc::ioctl(from, libc::FIONREAD, &raw mut waiting) };
            let size = (waiting as usize).saturating_sub(FLOOD_END);
            if size > 0 {
                locked(&self.kept).is_held_up = true;
                // SAFETY: the call takes no pointer but the two that are null.
                let moved =
                    unsafe { libc::splice(from, ptr::null_mut(), to, ptr::null_mut(), size, 0) };
                locked(&self.kept).is_held_up = false;
                locked(&self.kept).skip(u64::try_from(moved).ok()?);
                last = Some(Instant::now());
            } else if last.is_none_or(|last| last.elapsed() > LULL) {
                return Some(());
            }
            if poll([(ended, libc::POLLIN)], Some(FLOOD_PACE)) == [true] {
                return Some(());
            }
        }
    }

    /// `None` when either side has closed or failed.
    fn pass_on(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let size = self.reader.read(buffer).ok().filter(|size| *size > 0);
        self.terminal.iter().for_each(|terminal| terminal.pass_modes_on());
        if size.is_none() {
            self.stream.into_iter().for_each(let_go_of_stream);
        }
        let mut rest = &buffer[..size?];
        locked(&self.kept).add(rest);
        locked(&self.kept).is_held_up = true;
        while !rest.is_empty() {
            match self
                .real
                .write(piece(rest, self.terminal.is_none()))
                .map_err(|error| error.kind())
            {
                Ok(written) => rest = &rest[written..],
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => {
                    poll([(self.real.as_raw_fd(), libc::POLLOUT)], None);
                }
                Err(_) => return None,
            }
        }
        locked(&self.kept).is_held_up = false;
        size
    }
}

/// A pipe keeps only so much of a write together, and other jobs may be writing to it too.
fn piece(bytes: &[u8], is_pipe: bool) -> &[u8] {
    let start = bytes.get(..libc::PIPE_BUF).filter(|start| is_pipe && start.len() < bytes.len());
    start.and_then(|start| memchr::memrchr(b'\n', start)).map_or(bytes, |end| &bytes[..=end])
}

fn pipe_size(file: &File) -> Option<usize> {
    // SAFETY: the call takes no pointer.
    usize::try_from(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETPIPE_SZ) }).ok()
}

/// Which of the descriptors are ready or closed.
fn poll<const N: usize>(waits: [(RawFd, i16); N], patience: Option<Duration>) -> [bool; N] {
    let mut waits = waits.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
    let time = |it: Duration| libc::timespec {
        tv_sec: it.as_secs() as _,
        tv_nsec: it.subsec_nanos().into(),
    };
    let patience = patience.map(time);
    let patience = patience.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the call stays within the `N` entries, and reads one time or none.
    unsafe { libc::ppoll(waits.as_mut_ptr(), N as libc::nfds_t, patience, ptr::null()) };
    waits.map(|wait| wait.revents != 0)
}
