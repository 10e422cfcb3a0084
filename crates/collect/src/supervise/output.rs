//! Seeing a job's output on its way. Its start and its end are kept in memory, so a job that
//! succeeds has nothing written for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use super::terminal::Terminal;

const CUT: &[u8] = b"\n[... output left out ...]\n";
const CHUNK: usize = 64 << 10;
/// No pipe holds more, so what comes after this is not the ended job's.
const LARGEST_PIPE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Keeping {
    /// How many bytes of the start and of the end.
    pub head: usize,
    pub tail: usize,
    /// No other rank writes where we do, so a file need not be stood in for.
    pub is_sole_writer: bool,
}

#[derive(Default)]
struct Kept {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

enum Source {
    /// The job writes straight to it, from this offset.
    File(File, u64),
    Relayed(Arc<Mutex<Kept>>),
}

pub struct Output {
    keeping: Keeping,
    /// `stdout` and `stderr`, or `output` where they are one.
    streams: Vec<(&'static str, Source)>,
    terminals: Vec<Arc<Terminal>>,
    /// Closing the pipe tells the relay that the job has ended.
    relays: Vec<(PipeWriter, JoinHandle<()>)>,
    /// What we wrote to stderr ourselves.
    said: Vec<String>,
}

fn locked(kept: &Mutex<Kept>) -> MutexGuard<'_, Kept> {
    kept.lock().unwrap_or_else(|poison| poison.into_inner())
}

impl Output {
    /// A stream that cannot be watched is left to the job as it is.
    pub(super) fn attach(command: &mut Command, keeping: Keeping) -> Self {
        let (streams, terminals, relays, said) = Default::default();
        let mut output = Self { keeping, streams, terminals, relays, said };
        let [stdout, stderr] = [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|stream| stream.try_clone_to_owned().ok().map(File::from));
        let identity = |file: &Option<File>| {
            file.as_ref()?.metadata().ok().map(|status| (status.dev(), status.ino()))
        };
        // One stand-in for both keeps their lines in order.
        if identity(&stdout) == identity(&stderr) {
            let both = stdout.and_then(|real| output.watch("output", real));
            if let Some((one, other)) = both.and_then(|end| Some((end.try_clone().ok()?, end))) {
                command.stdout(one).stderr(other);
            }
        } else {
            stdout.and_then(|real| output.watch("stdout", real)).map(|end| command.stdout(end));
            stderr.and_then(|real| output.watch("stderr", real)).map(|end| command.stderr(end));
        }
        output
    }

    /// Returns what the job is to write to instead, if anything.
    fn watch(&mut self, name: &'static str, mut real: File) -> Option<OwnedFd> {
        let status = real.metadata().ok()?;
        if status.is_file()
            && self.keeping.is_sole_writer
            && let Ok(file) = File::open(format!("/proc/self/fd/{}", real.as_raw_fd()))
        {
            // One that is appended to says 0 until its first write.
            let start = real.stream_position().ok().filter(|at| *at > 0).unwrap_or(status.len());
            self.streams.push((name, Source::File(file, start)));
            return None;
        }
        let (terminal, reader, end) = match Terminal::like(&real) {
            Some((terminal, reader, end)) => (Some(Arc::new(terminal)), reader, OwnedFd::from(end)),
            None if io::IsTerminal::is_terminal(&real) => return None,
            None => {
                io::pipe().ok().map(|(from, to)| (None, OwnedFd::from(from).into(), to.into()))?
            }
        };
        let ((ended, end_it), kept) = (io::pipe().ok()?, Arc::<Mutex<Kept>>::default());
        let keeping = self.keeping;
        let relay = Relay { reader, real, terminal: terminal.clone(), kept: kept.clone(), keeping };
        self.relays.push((end_it, thread::Builder::new().spawn(move || relay.run(&ended)).ok()?));
        self.terminals.extend(terminal);
        self.streams.push((name, Source::Relayed(kept)));
        Some(end)
    }

    pub(super) fn terminals(&self) -> Vec<Arc<Terminal>> {
        self.terminals.clone()
    }

    /// A number that changes whenever the job writes.
    pub fn written(&self) -> u64 {
        let said: u64 = self.said.iter().map(|text| text.len() as u64).sum();
        let size = |(name, source): &(&str, Source)| match source {
            Source::Relayed(kept) => locked(kept).total,
            Source::File(file, _) => {
                let size = file.metadata().map_or(0, |status| status.len());
                size.wrapping_sub(if *name == "stdout" { 0 } else { said })
            }
        };
        self.streams.iter().map(size).fold(0, u64::wrapping_add)
    }

    /// Writes to stderr, without that being taken for the job's output.
    pub fn say(&mut self, text: String) {
        if io::stderr().write_all(text.as_bytes()).is_ok() {
            self.said.push(text);
        }
    }

    /// Each stream's name, and what is kept of it.
    pub fn logs(&self) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
        self.streams.iter().map(|(name, source)| match source {
            Source::Relayed(kept) => {
                let Kept { head, tail, total } = &*locked(kept);
                let cut = if *total > (head.len() + tail.len()) as u64 { CUT } else { &[] };
                (*name, [head, cut, tail.as_slices().0, tail.as_slices().1].concat())
            }
            Source::File(file, start) => (*name, self.read(file, *start)),
        })
    }

    fn read(&self, file: &File, start: u64) -> Vec<u8> {
        let end = file.metadata().map_or(0, |status| status.len());
        let part = |start: u64, size: u64| {
            let mut bytes = vec![0; size as usize];
            let size = file.read_at(&mut bytes, start).unwrap_or(0);
            bytes.truncate(size);
            bytes
        };
        let (head, tail) = (self.keeping.head as u64, self.keeping.tail as u64);
        let mut log = match end.saturating_sub(start) {
            size if size <= head + tail => part(start, size),
            _ => [&part(start, head), CUT, &part(end - tail, tail)].concat(),
        };
        for text in &self.said {
            if let Some(at) = memchr::memmem::find(&log, text.as_bytes()) {
                log.drain(at..at + text.len());
            }
        }
        log
    }

    /// Passes on what an ended job left in its pipes.
    pub fn finish(&mut self) {
        let threads: Vec<_> = self.relays.drain(..).map(|(_, thread)| thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

struct Relay {
    reader: File,
    real: File,
    terminal: Option<Arc<Terminal>>,
    kept: Arc<Mutex<Kept>>,
    keeping: Keeping,
}

impl Relay {
    fn run(mut self, ended: &PipeReader) {
        let mut buffer = vec![0; CHUNK];
        let mut since_the_end = 0;
        while since_the_end <= LARGEST_PIPE {
            let waits =
                [(self.reader.as_raw_fd(), libc::POLLIN), (ended.as_raw_fd(), libc::POLLIN)];
            let [mut has_output, has_ended] = poll(waits, -1);
            if has_ended && !has_output {
                // A terminal hands its last bytes over a moment late.
                [has_output] = poll([waits[0]], 20);
                if !has_output {
                    break;
                }
            }
            if has_output {
                // Closing our end gives the job the `SIGPIPE` that it would have had.
                let Some(size) = self.pass_on(&mut buffer) else { return };
                since_the_end += if has_ended { size.max(CHUNK / 64) } else { 0 };
            }
        }
        // Something that the job left in the background still writes here.
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().stdin(self.reader).stdout(self.real).stderr(Stdio::null()).spawn().ok();
    }

    /// `None` when either side has closed.
    fn pass_on(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let size = self.reader.read(buffer).ok();
        self.terminal.iter().for_each(|terminal| terminal.pass_modes_on());
        let mut rest = &buffer[..size.filter(|size| *size > 0)?];
        locked(&self.kept).add(rest, self.keeping);
        while !rest.is_empty() {
            match self.real.write(rest).map_err(|error| error.kind()) {
                Ok(written) => rest = &rest[written..],
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => {
                    _ = poll([(self.real.as_raw_fd(), libc::POLLOUT)], -1)
                }
                Err(ErrorKind::BrokenPipe) => return None,
                // As on a full disk, which by itself would not have ended the job.
                Err(_) => break,
            }
        }
        size
    }
}

impl Kept {
    fn add(&mut self, bytes: &[u8], Keeping { head, tail, .. }: Keeping) {
        self.total += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(head - self.head.len()));
        self.head.extend(first);
        let excess = (self.tail.len() + rest.len()).saturating_sub(tail);
        self.tail.drain(..excess.min(self.tail.len()));
        self.tail.extend(rest);
    }
}

/// Which of the descriptors are ready or closed.
fn poll<const N: usize>(waits: [(i32, i16); N], milliseconds: i32) -> [bool; N] {
    let mut waits = waits.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
    // SAFETY: the call stays within the `N` entries.
    unsafe { libc::poll(waits.as_mut_ptr(), N as libc::nfds_t, milliseconds) };
    waits.map(|wait| wait.revents != 0)
}
