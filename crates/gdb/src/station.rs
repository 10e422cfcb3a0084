//! One gdb and the process under it. However the station ends, it leaves that process running or,
//! if it started it and was not told to release it, dead.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use wavetrap_vendor::mi::{self, Record};

use crate::protocol::{Event, Request};

/// For gdb to stop a process, or to leave it.
const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_READ: u64 = 16 << 20;
/// gdb says these of every library and thread, and the front end has no use for them.
const CHATTER: [&str; 6] =
    ["(gdb)", "=library-", "=thread-created", "=thread-exited", "=breakpoint-", "=cmd-param"];

pub type Send = Arc<dyn Fn(Event) + std::marker::Send + Sync>;

/// Answers, on a rank's node, what gdb cannot. It is given the pid while gdb holds the process.
pub type Oracle = fn(Option<u32>, &str) -> String;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Launched,
    Attached(u32),
    Dump,
}

#[derive(Clone, Copy, Default)]
pub struct Watched {
    /// While gdb has it, and so while its pid cannot be another's.
    pid: Option<u32>,
    is_running: bool,
    /// It was sent SIGSTOP, which may not have arrived yet.
    paused: Option<u32>,
    is_leaving: bool,
    /// What a shell would give for its end.
    pub status: Option<u8>,
    /// It was left running.
    pub released: Option<u32>,
}

#[derive(Clone, Default)]
struct Watch(Arc<Mutex<Watched>>);

impl Watch {
    fn with<T>(&self, action: impl FnOnce(&mut Watched) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Unlike SIGINT this cannot be blocked, and is harmless if it outlives gdb: see [`Self::wake`].
    fn pause(&self) {
        self.with(|it| {
            if let Some(pid) = it.pid.filter(|pid| it.is_running || is_in_a_call(*pid)) {
                it.paused = Some(pid);
                signal(pid, Signal::SIGSTOP);
            }
        });
    }

    fn wake(&self) {
        self.with(|it| it.paused.take().map(|pid| signal(pid, Signal::SIGCONT)));
    }

    fn notice(&self, subject: Subject, class: &str, fields: &mi::Value) {
        self.with(|it| match (class, subject) {
            ("thread-group-started", Subject::Launched) => {
                it.pid = it.pid.or(fields.text("pid").and_then(|pid| pid.parse().ok()))
            }
            ("thread-group-started", Subject::Attached(pid)) => it.pid = Some(pid),
            ("thread-group-exited", _) => (it.pid, it.is_running) = (None, false),
            ("running", _) => it.is_running = true,
            ("stopped", _) => {
                it.is_running = false;
                if let Some(reason) =
                    fields.text("reason").filter(|reason| reason.starts_with("exited"))
                {
                    let code =
                        fields.text("exit-code").and_then(|code| u8::from_str_radix(code, 8).ok());
                    let signal =
                        fields.text("signal-name").and_then(|name| name.parse::<Signal>().ok());
                    let unknown = u8::from(reason != "exited-normally");
                    (it.status, it.paused) =
                        (Some(code.or(signal.map(|it| 128 + it as u8)).unwrap_or(unknown)), None);
                }
            }
            _ => {}
        });
    }
}

/// gdb says nothing when it runs a process for a function in an expression.
fn is_in_a_call(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['R', 'S', 'D']))
}

fn signal(pid: u32, signal: Signal) {
    // Zero and the negative numbers mean groups of processes.
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        kill(Pid::from_raw(pid), signal).ok();
    }
}

/// Whether `is_done` came true in time.
pub fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    true
}

pub fn lines(stream: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(stream)
        .split(b'\n')
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}

fn spawn(gdb: &str) -> std::io::Result<(Child, std::io::PipeReader)> {
    let (output, writer) = std::io::pipe()?;
    let mut command = Command::new(gdb);
    // gdb starts the program through a shell, which is to be a plain one.
    command.args(["-nx", "-q", "--interpreter=mi2"]).env("SHELL", "/bin/sh").process_group(0);
    Ok((command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?, output))
}

/// Serves requests until one ends the station, or there can be no more.
pub fn run(
    gdb: &str,
    subject: Subject,
    setup: &[String],
    requests: &Receiver<Request>,
    send: &Send,
    oracle: Oracle,
) -> Watched {
    let (mut child, output) = match spawn(gdb) {
        Ok(spawned) => spawned,
        Err(error) => {
            send(Event::Ended(format!(
                "{gdb} could not be started: {error}; name another with --gdb"
            )));
            requests.iter().find(|request| matches!(request, Request::Release | Request::Kill));
            return Watched::default();
        }
    };
    let watch = Watch::default();
    let listen = {
        let (watch, send, gdb) = (watch.clone(), send.clone(), gdb.to_owned());
        move || listen(output, subject, &watch, &send, &gdb)
    };
    std::thread::spawn(listen);
    let mut input = child.stdin.take();
    let mut tell =
        |line: &str| input.as_mut().map(|input| input.write_all(format!("{line}\n").as_bytes()));
    setup.iter().for_each(|line| drop(tell(line)));
    let memory = || File::open(format!("/proc/{}/mem", watch.with(|it| it.pid)?)).ok();
    let kills = loop {
        match requests.recv() {
            Ok(Request::Command(line)) => drop(tell(&line)),
            Ok(Request::Pause) => watch.pause(),
            Ok(Request::Read { token, address, size }) => {
                let mut bytes = Vec::new();
                let read = memory().and_then(|memory| read(&memory, address, size, &mut bytes));
                send(Event::Bytes {
                    token,
                    bytes: read.map(|()| base64::prelude::BASE64_STANDARD.encode(bytes)),
                });
            }
            Ok(Request::Hash { token, ranges }) => {
                let mut bytes = Vec::new();
                let mut hash = |memory: &File, (address, size)| {
                    read(memory, address, size, &mut bytes)
                        .map(|()| xxhash_rust::xxh3::xxh3_64(&bytes))
                };
                let hashes = memory().and_then(|memory| {
                    ranges.into_iter().map(|range| hash(&memory, range)).collect()
                });
                send(Event::Hashes { token, hashes });
            }
            Ok(Request::Inquire { token, question }) => {
                // However long it takes, the process can be released meanwhile.
                let (pid, send) = (watch.with(|it| it.pid), send.clone());
                std::thread::spawn(move || {
                    send(Event::Reply { token, text: oracle(pid, &question) })
                });
            }
            Ok(Request::Signal(name)) => {
                watch.with(|it| it.pid.zip(name.parse().ok()).map(|(pid, sent)| signal(pid, sent)));
            }
            Ok(Request::Release) => break false,
            Ok(Request::Kill) => break true,
            Err(_) => break subject == Subject::Launched,
        }
    };
    let pid = watch.with(|it| {
        it.is_leaving = true;
        it.pid
    });
    match pid {
        Some(pid) if kills => signal(pid, Signal::SIGKILL),
        _ => watch.pause(),
    }
    wait_until(PATIENCE, || !watch.with(|it| it.is_running));
    if !kills {
        tell("-target-detach");
    }
    tell("-gdb-exit");
    if !wait_until(PATIENCE, || !matches!(child.try_wait(), Ok(None))) {
        child.kill().and_then(|()| child.wait()).ok();
    }
    watch.wake();
    send(Event::Ended(if kills { "killed" } else { "released" }.to_owned()));
    watch.with(|it| Watched { released: pid.filter(|_| !kills), ..*it })
}

fn read(memory: &File, address: u64, size: u64, bytes: &mut Vec<u8>) -> Option<()> {
    bytes.resize((size <= LARGEST_READ).then_some(size as usize)?, 0);
    memory.read_exact_at(bytes, address).ok()
}

fn listen(output: impl Read, subject: Subject, watch: &Watch, send: &Send, gdb: &str) {
    let mut last_words = String::new();
    for line in lines(output).filter(|line| !CHATTER.iter().any(|start| line.starts_with(start))) {
        if line.starts_with(['*', '='])
            && let Some(Record::Notice { class, fields }) = mi::parse(&line)
        {
            watch.notice(subject, &class, &fields);
        }
        if line.starts_with(char::is_alphabetic) || line.starts_with('/') {
            last_words = format!("; it said: {}", line.chars().take(200).collect::<String>());
        } else if !line.starts_with('&') && !watch.with(|it| it.is_leaving) {
            send(Event::Said(line));
        }
    }
    let is_expected = watch.with(|it| {
        (it.pid, it.is_running) = (None, false);
        it.is_leaving
    });
    if !is_expected {
        watch.wake();
        send(Event::Ended(format!("its {gdb} ended{last_words}")));
    }
}
