//! Seeing a job's output on its way.
//!
//! A file or a device stays the job's own, so that a failed write is the job's to see. A pipe, a
//! socket, a terminal or `/dev/null` keeps nothing, so the job gets a stand-in, which is relayed.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, PipeWriter, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use super::inherited::was_closed;
use super::kept::{CUT, Keeping, Kept, Moments, locked};
use super::relay::Relay;
use super::terminal::Terminal;

enum Source {
    /// The job writes straight to it, from this offset.
    File {
        file: File,
        start: u64,
        is_shared: bool,
    },
    Relayed(Arc<Mutex<Kept>>),
}

/// What is kept of one stream.
pub struct Log {
    /// `stdout` or `stderr`, or `output` where they are one.
    pub stream: &'static str,
    /// The inode of a file that other tasks write to as well.
    pub shared: Option<u64>,
    pub bytes: Vec<u8>,
}

pub struct Output {
    keeping: Keeping,
    streams: Vec<(&'static str, Source)>,
    terminals: Vec<Arc<Terminal>>,
    /// Closing the pipe tells the relay that the job has ended.
    relays: Vec<(PipeWriter, JoinHandle<()>)>,
    /// What we wrote to stderr ourselves.
    said: Vec<String>,
    /// When files were seen to have grown.
    moments: Moments,
    last_written: u64,
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl Output {
    /// A stream that cannot be watched is left to the job as it is.
    pub(super) fn attach(command: &mut Command, keeping: Keeping) -> Self {
        let (streams, terminals, relays, said, moments) = Default::default();
        let mut output =
            Self { keeping, streams, terminals, relays, said, moments, last_written: 0 };
        let [stdout, stderr] = [io::stdout().as_fd(), io::stderr().as_fd()].map(|stream| {
            let copy = stream.try_clone_to_owned().ok();
            copy.filter(|_| !was_closed(stream.as_raw_fd())).map(File::from)
        });
        let identity = |file: &Option<File>| Some(identity(&file.as_ref()?.metadata().ok()?));
        // One stand-in for both keeps their lines in order.
        if identity(&stdout) == identity(&stderr) {
            let both = stdout.and_then(|real| output.watch("output", 1, real));
            if let Some((one, other)) = both.and_then(|end| Some((end.try_clone().ok()?, end))) {
                command.stdout(one).stderr(other);
            }
        } else {
            let end = stdout.and_then(|real| output.watch("stdout", 1, real));
            end.map(|end| command.stdout(end));
            let end = stderr.and_then(|real| output.watch("stderr", 2, real));
            end.map(|end| command.stderr(end));
        }
        if let Some((real, stand_in)) = output.terminals.last().and_then(|it| it.names()) {
            command.env("WAVETRAP_RUN_TERMINAL", real).env("WAVETRAP_RUN_STAND_IN", stand_in);
        }
        output.last_written = output.size();
        output
    }

    /// Returns what the job is to write to instead, if anything.
    fn watch(&mut self, name: &'static str, number: RawFd, mut real: File) -> Option<OwnedFd> {
        let status = real.metadata().ok()?;
        let kind = status.file_type();
        if kind.is_file() {
            let file = File::open(format!("/proc/self/fd/{}", real.as_raw_fd())).ok()?;
            // SAFETY: the call takes no pointer.
            let is_appended = unsafe { libc::fcntl(number, libc::F_GETFL) } & libc::O_APPEND != 0;
            let start = real.stream_position().ok().filter(|_| !is_appended);
            let parents = format!("/proc/{}/fd/{number}", std::os::unix::process::parent_id());
            let is_inherited =
                std::fs::metadata(parents).is_ok_and(|it| identity(&it) == identity(&status));
            let is_shared = !self.keeping.is_sole_writer && (is_appended || is_inherited);
            let start = start.unwrap_or(status.len());
            self.streams.push((name, Source::File { file, start, is_shared }));
            return None;
        }
        let is_null = kind.is_char_device() && status.rdev() == libc::makedev(1, 3);
        let (mut terminal, reader, end): (_, OwnedFd, OwnedFd);
        terminal = None;
        if real.is_terminal() {
            let (stand_in, from, to) = Terminal::like(&real)?;
            (terminal, reader, end) = (Some(Arc::new(stand_in)), from.into(), to.into());
        } else if kind.is_fifo() || is_null {
            (reader, end) = io::pipe().map(|(from, to)| (from.into(), to.into())).ok()?;
        } else if kind.is_socket() && is_for_output_alone(&real, &status) {
            (reader, end) = UnixStream::pair().map(|(from, to)| (from.into(), to.into())).ok()?;
        } else {
            return None;
        }
        let (ended, end_it) = io::pipe().ok()?;
        let kept = Arc::new(Mutex::new(Kept::new(self.keeping)));
        let relay = Relay {
            reader: reader.into(),
            real,
            // We need stderr for the verdict.
            stream: (name == "stdout").then_some(number),
            terminal: terminal.clone(),
            kept: kept.clone(),
        };
        self.relays.push((end_it, thread::Builder::new().spawn(move || relay.run(&ended)).ok()?));
        self.terminals.extend(terminal);
        self.streams.push((name, Source::Relayed(kept)));
        Some(end)
    }

    pub(super) fn terminals(&self) -> Vec<Arc<Terminal>> {
        self.terminals.clone()
    }

    fn size(&self) -> u64 {
        let said: u64 = self.said.iter().map(|text| text.len() as u64).sum();
        let size = |(name, source): &(&str, Source)| match source {
            Source::Relayed(kept) => locked(kept).total,
            // Another task's verdict would pass for progress. The job's own writes are counted.
            Source::File { is_shared: true, .. } => 0,
            Source::File { file, .. } => {
                let size = file.metadata().map_or(0, |status| status.len());
                size.wrapping_sub(if *name == "stdout" { 0 } else { said })
            }
        };
        self.streams.iter().map(size).fold(0, u64::wrapping_add)
    }

    /// Whether the job has written since this was last asked, or is kept from it by its reader.
    pub fn has_grown(&mut self) -> bool {
        let size = self.size();
        let has_grown = std::mem::replace(&mut self.last_written, size) != size;
        for (_, source) in self.streams.iter().filter(|_| has_grown) {
            if let Source::File { file, .. } = source {
                let modified = file.metadata().and_then(|it| it.modified());
                modified.into_iter().for_each(|time| self.moments.add(time));
            }
        }
        let is_held_up =
            |it: &(_, Source)| matches!(&it.1, Source::Relayed(kept) if locked(kept).is_held_up);
        has_grown || self.streams.iter().any(is_held_up)
    }

    /// The last moments at which the job printed, in order.
    pub fn printed_at(&self) -> Vec<SystemTime> {
        let mut times: Vec<SystemTime> = self.moments.0.iter().copied().collect();
        for (_, source) in &self.streams {
            if let Source::Relayed(kept) = source {
                times.extend(&locked(kept).moments.0);
            }
        }
        times.sort();
        let mut all = Moments::default();
        times.into_iter().for_each(|time| all.add(time));
        all.0.into()
    }

    /// Writes to stderr, without that being taken for the job's output.
    pub fn say(&mut self, text: String) {
        if io::stderr().write_all(text.as_bytes()).is_ok() {
            self.said.push(text);
        }
    }

    pub fn logs(&self) -> impl Iterator<Item = Log> {
        self.streams.iter().map(|(stream, source)| match source {
            Source::Relayed(kept) => Log { stream, shared: None, bytes: locked(kept).log() },
            Source::File { file, start, is_shared } => {
                let shared = file.metadata().ok().filter(|_| *is_shared).map(|it| it.ino());
                Log { stream, shared, bytes: self.read(file, *start) }
            }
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

/// A stand-in would merge datagrams, and could not be read from as a connection is.
fn is_for_output_alone(socket: &File, status: &Metadata) -> bool {
    let (mut kind, mut size): (libc::c_int, libc::socklen_t) = (0, 4);
    // SAFETY: the call writes one integer, and its size.
    unsafe {
        let into = (&raw mut kind).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_TYPE, into, &raw mut size)
    };
    let is_input =
        std::fs::metadata("/proc/self/fd/0").is_ok_and(|it| identity(&it) == identity(status));
    kind == libc::SOCK_STREAM && !is_input
}
