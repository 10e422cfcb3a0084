//! The front end: the state of every rank, and questions put to many at once.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use base64::Engine;
use rustc_hash::FxHashMap;
use wavetrap_vendor::mi::{self, Record, Value};

use crate::protocol::{self, Event, Order, Request};
use crate::start::Gdb;
use crate::station::wait_until;

const TICK: Duration = Duration::from_millis(20);
/// A program that prints more than this while nobody reads is made to wait.
const MOST_EVENTS: usize = 1 << 16;

pub(crate) enum Heard {
    From(u64, Event),
    /// What an agent's launcher said for itself.
    Complaint(String),
}

#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// Of gdb's `*stopped`.
    pub record: Value,
    /// We stopped it, wherever it was.
    pub is_pause: bool,
}

#[derive(Clone, Debug)]
pub enum State {
    /// It has a gdb, which has not been given its program yet.
    New,
    Stopped(Stop),
    Running,
    /// It has exited, or is no longer ours, and why.
    Gone(String),
}

pub struct Process {
    pub job: usize,
    pub rank: u32,
    pub pid: Option<u32>,
    pub host: String,
    pub state: State,
    /// The command that last set it running.
    pub motion: String,
    station: u64,
    /// The job whose agents reach it.
    link: usize,
    wants_pause: bool,
    has_station: bool,
    console: String,
}

pub struct Job {
    pub name: String,
    pub gdb: Gdb,
    pub is_launched: bool,
    /// The job that the processes which it starts on a device become.
    pub offload: Option<usize>,
    pub(crate) agents: Vec<Child>,
    pub(crate) launchers: Vec<Child>,
    pub(crate) launchers_output: Option<UnixStream>,
    pub(crate) ready_nodes: Vec<String>,
    pub(crate) problems: Vec<String>,
    /// Of the agents' launchers. They matter only if something failed.
    pub(crate) complaints: Vec<String>,
}

/// What happened that nobody asked about.
pub enum News {
    /// It has stopped or gone.
    Changed(usize),
    Printed(usize, String),
    Joined(usize),
    OfLauncher(usize, String),
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub fields: Value,
    pub console: String,
    pub bytes: Option<Vec<u8>>,
    pub hashes: Option<Vec<u64>>,
}

type Outcome = Result<Answer, String>;

pub struct Jobs {
    pub jobs: Vec<Job>,
    pub processes: Vec<Process>,
    pub news: VecDeque<News>,
    /// For an answer, or for a job to start.
    pub patience: Duration,
    pub(crate) sender: SyncSender<(usize, Heard)>,
    receiver: Receiver<(usize, Heard)>,
    by_station: FxHashMap<u64, usize>,
    next_token: u64,
    /// By process and token, for the questions that are open.
    answers: FxHashMap<(usize, u64), Option<Outcome>>,
}

impl Process {
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, State::Stopped(_))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone(_))
    }
}

impl Default for Jobs {
    fn default() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MOST_EVENTS);
        let (jobs, processes, news, by_station, answers) = Default::default();
        Self {
            jobs,
            processes,
            news,
            patience: Duration::from_secs(60),
            sender,
            receiver,
            by_station,
            next_token: 1,
            answers,
        }
    }
}

impl Jobs {
    /// By rank.
    pub fn of_job(&self, job: usize) -> Vec<usize> {
        let mut all: Vec<usize> =
            (0..self.processes.len()).filter(|it| self.processes[*it].job == job).collect();
        all.sort_by_key(|process| self.processes[*process].rank);
        all
    }

    /// Takes in what has arrived, waiting a moment if nothing has. Returns whether anything had.
    pub fn listen(&mut self, waits: bool) -> bool {
        let first = self.receiver.recv_timeout(if waits { TICK } else { Duration::ZERO }).ok();
        let heard: Vec<_> = first.into_iter().chain(self.receiver.try_iter().take(1024)).collect();
        let is_quiet = heard.is_empty();
        for (link, heard) in heard {
            match heard {
                Heard::From(station, event) => self.take(link, station, event),
                Heard::Complaint(line) => self.jobs[link].complaints.push(line),
            }
        }
        if is_quiet {
            (0..self.jobs.len()).for_each(|job| self.check_children(job));
        }
        !is_quiet
    }

    fn check_children(&mut self, job: usize) {
        let mut said = Vec::new();
        self.jobs[job].launchers_output.as_mut().map(|output| output.read_to_end(&mut said));
        let lines = String::from_utf8_lossy(&said).into_owned();
        self.news.extend(lines.lines().map(|line| News::OfLauncher(job, line.to_owned())));
        if have_ended(&mut self.jobs[job].agents) {
            for process in (0..self.processes.len())
                .filter(|it| self.processes[*it].link == job)
                .collect::<Vec<_>>()
            {
                self.processes[process].has_station = false;
                self.lose(process, "the way to its node was lost".to_owned());
            }
        }
    }

    fn lose(&mut self, process: usize, why: String) {
        if !self.processes[process].is_gone() {
            self.processes[process].state = State::Gone(why);
            // A rank's station stays, or its launcher would end the others. A host waits for this one.
            if self.processes[process].job != self.processes[process].link {
                self.order(&[process], Request::Kill);
            }
            self.news.push_back(News::Changed(process));
        }
    }

    fn take(&mut self, link: usize, station: u64, event: Event) {
        let answer = match (self.by_station.get(&station).copied(), event) {
            (_, Event::Ready { node, problems }) => {
                self.jobs[link]
                    .problems
                    .extend(problems.into_iter().map(|problem| format!("{node}: {problem}")));
                return self.jobs[link].ready_nodes.push(node);
            }
            (_, Event::Joined { rank, pid, host, is_offload }) => {
                return self.join(link, station, rank, pid, host, is_offload);
            }
            (None, _) => return,
            (Some(process), Event::Printed(line)) => {
                return self.news.push_back(News::Printed(process, line));
            }
            (Some(process), Event::Ended(why)) => {
                self.processes[process].has_station &=
                    !["released", "killed"].contains(&&*why) && !why.contains("launcher");
                return self.lose(process, why);
            }
            (Some(process), Event::Said(line)) => {
                self.read(process, &line).map(|(token, outcome)| ((process, token), outcome))
            }
            (Some(process), Event::Bytes { token, bytes }) => {
                let bytes =
                    bytes.and_then(|text| base64::prelude::BASE64_STANDARD.decode(text).ok());
                Some(((process, token), Ok(Answer { bytes, ..Answer::default() })))
            }
            (Some(process), Event::Hashes { token, hashes }) => {
                Some(((process, token), Ok(Answer { hashes, ..Answer::default() })))
            }
        };
        if let Some((open, outcome)) =
            answer.and_then(|(key, outcome)| Some((self.answers.get_mut(&key)?, outcome)))
        {
            // A command that had said `running` may still fail.
            *open = Some(outcome);
        }
    }

    fn join(
        &mut self,
        link: usize,
        station: u64,
        rank: Option<u32>,
        pid: Option<u32>,
        host: String,
        is_offload: bool,
    ) {
        let job = self.jobs[link].offload.filter(|_| is_offload).unwrap_or(link);
        let is_free =
            |rank: &u32| self.processes.iter().all(|it| (it.job, it.rank) != (job, *rank));
        let rank = rank.filter(is_free).or_else(|| (0..).find(is_free)).unwrap_or(0);
        let (state, motion, console) = (State::New, String::new(), String::new());
        self.by_station.insert(station, self.processes.len());
        self.news.push_back(News::Joined(self.processes.len()));
        self.processes.push(Process {
            job,
            rank,
            pid,
            host,
            state,
            motion,
            station,
            link,
            wants_pause: false,
            has_station: true,
            console,
        });
    }

    fn read(&mut self, index: usize, line: &str) -> Option<(u64, Outcome)> {
        let process = &mut self.processes[index];
        match mi::parse(line)? {
            Record::Console(text) => process.console += &text,
            Record::Result { token, class, fields } => {
                let console = std::mem::take(&mut process.console);
                if class == "running" && !process.is_gone() {
                    process.state = State::Running;
                }
                let failure = (class == "error")
                    .then(|| fields.text("msg").unwrap_or("it failed").to_owned());
                return Some((
                    token?,
                    failure.map_or(Ok(Answer { fields, console, ..Answer::default() }), Err),
                ));
            }
            Record::Notice { class, fields } => match &*class {
                "thread-group-started" => {
                    process.pid =
                        process.pid.or(fields.text("pid").and_then(|pid| pid.parse().ok()))
                }
                "running" if !process.is_gone() => process.state = State::Running,
                "stopped" if !process.is_gone() => self.stop(index, fields),
                _ => {}
            },
        }
        None
    }

    fn stop(&mut self, index: usize, record: Value) {
        let process = &mut self.processes[index];
        process.console.clear();
        let code = record.text("exit-code").and_then(|code| u8::from_str_radix(code, 8).ok());
        let is_pause = record.text("signal-name") == Some("SIGSTOP");
        match (record.text("reason"), code) {
            (Some("exited-signalled"), _) => self.lose(
                index,
                format!("ended by {}", record.text("signal-name").unwrap_or("a signal")),
            ),
            (Some("exited" | "exited-normally"), code) => {
                self.lose(index, format!("exited with status {}", code.unwrap_or(0)))
            }
            // A pause that was overtaken by a breakpoint arrives at the next resumption.
            _ if is_pause && !process.wants_pause && !process.motion.is_empty() => {
                let again = Request::Command(process.motion.clone());
                self.order(&[index], again);
            }
            (reason, _) => {
                let is_pause = is_pause || reason.is_none() && process.motion.is_empty();
                (process.state, process.wants_pause) =
                    (State::Stopped(Stop { record, is_pause }), false);
                self.news.push_back(News::Changed(index));
            }
        }
    }

    fn order(&mut self, processes: &[usize], request: Request) {
        for (link, job) in self.jobs.iter_mut().enumerate() {
            let own = processes.iter().map(|it| &self.processes[*it]).filter(|it| it.link == link);
            let order = Order { to: own.map(|it| it.station).collect(), request: request.clone() };
            let inputs = job
                .agents
                .iter_mut()
                .filter_map(|agent| agent.stdin.as_mut())
                .filter(|_| !order.to.is_empty());
            // An agent that has gone is noticed by its exit.
            inputs.for_each(|input| drop(input.write_all(protocol::line(&order).as_bytes())));
        }
    }

    /// Puts each question to its process. Equal ones travel once.
    fn put<Q: Eq + std::hash::Hash>(
        &mut self,
        questions: &[(usize, Q)],
        request: impl Fn(u64, &Q) -> Request,
        interrupted: &AtomicBool,
    ) -> Vec<Outcome> {
        let (mut orders, mut known) = (Vec::<(u64, &Q, Vec<usize>)>::new(), FxHashMap::default());
        let (mut last_order, mut keys) = (FxHashMap::default(), Vec::new());
        for (process, question) in questions {
            // Each process must get its own questions in their order.
            let shared = known
                .get(question)
                .copied()
                .filter(|at| last_order.get(process).is_none_or(|last| last < at));
            let at = shared.unwrap_or_else(|| {
                self.next_token += 1;
                orders.push((self.next_token, question, Vec::new()));
                known.insert(question, orders.len() - 1);
                orders.len() - 1
            });
            orders[at].2.push(*process);
            last_order.insert(process, at);
            keys.push((*process, orders[at].0));
        }
        self.answers.extend(keys.iter().map(|key| (*key, None)));
        for (token, question, processes) in orders {
            self.order(&processes, request(token, question));
            self.listen(false);
        }
        let (mut since, mut waiting) = (Instant::now(), &keys[..]);
        while let [key, rest @ ..] = waiting {
            if self.answers[key].is_some() || self.processes[key.0].is_gone() {
                (waiting, since) = (rest, Instant::now());
            } else if since.elapsed() > self.patience || interrupted.load(Ordering::Relaxed) {
                break;
            } else {
                self.listen(true);
            }
        }
        let unanswered = |state: &State| match state {
            State::Gone(why) => why.clone(),
            _ if interrupted.load(Ordering::Relaxed) => "interrupted".to_owned(),
            _ => format!(
                "its gdb gave no answer in {:?}; `set timeout SECONDS` gives it longer",
                self.patience
            ),
        };
        keys.iter()
            .map(|key| {
                self.answers
                    .remove(key)
                    .flatten()
                    .unwrap_or_else(|| Err(unanswered(&self.processes[key.0].state)))
            })
            .collect()
    }

    pub fn ask_each(
        &mut self,
        commands: &[(usize, String)],
        interrupted: &AtomicBool,
    ) -> Vec<Outcome> {
        self.put(
            commands,
            |token, command| Request::Command(format!("{token}{command}")),
            interrupted,
        )
    }

    pub fn ask(
        &mut self,
        processes: &[usize],
        command: &str,
        interrupted: &AtomicBool,
    ) -> Vec<Outcome> {
        let commands: Vec<_> =
            processes.iter().map(|process| (*process, command.to_owned())).collect();
        self.ask_each(&commands, interrupted)
    }

    /// Sends a command that sets processes running, and returns once they have been told.
    pub fn resume(
        &mut self,
        processes: &[usize],
        command: &str,
        interrupted: &AtomicBool,
    ) -> Vec<Outcome> {
        processes
            .iter()
            .for_each(|process| command.clone_into(&mut self.processes[*process].motion));
        self.ask(processes, command, interrupted)
    }

    /// Asks running processes to stop, and waits for that.
    pub fn pause(&mut self, processes: &[usize], interrupted: &AtomicBool) {
        let mut running = processes.to_vec();
        let (start, mut rounds) = (Instant::now(), 0);
        while start.elapsed() < self.patience && !interrupted.load(Ordering::Relaxed) {
            running.retain(|process| self.processes[*process].is_running());
            if running.is_empty() {
                break;
            }
            // A station does nothing for a process that it has not yet seen start.
            if start.elapsed().as_secs() >= rounds {
                running.iter().for_each(|process| self.processes[*process].wants_pause = true);
                self.order(&running, Request::Pause);
                rounds += 1;
            }
            self.listen(true);
        }
    }

    /// For each process, address and size. What the station cannot read, gdb is asked for.
    pub fn read_memory(
        &mut self,
        ranges: &[(usize, (u64, u64))],
        interrupted: &AtomicBool,
    ) -> Vec<Result<Vec<u8>, String>> {
        let direct = self.put(
            ranges,
            |token, &(address, size)| Request::Read { token, address, size },
            interrupted,
        );
        let through_gdb = |jobs: &mut Self, (process, (address, size)): (usize, (u64, u64))| {
            let answer = jobs
                .ask(
                    &[process],
                    &format!("-data-read-memory-bytes {address:#x} {size}"),
                    interrupted,
                )
                .remove(0)?;
            let digits = answer
                .fields
                .list("memory")
                .next()
                .and_then(|block| block.text("contents"))
                .unwrap_or_default();
            let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            let bytes: Option<Vec<u8>> = (0..size as usize * 2).step_by(2).map(byte).collect();
            bytes.ok_or(format!("not all of the {size} bytes at {address:#x} can be read"))
        };
        let trusted = |jobs: &Self, process: usize| {
            jobs.jobs[jobs.processes[process].job].gdb.engine.is_none()
        };
        (direct.into_iter().zip(ranges))
            .map(|(answer, range)| {
                answer?
                    .bytes
                    .filter(|_| trusted(self, range.0))
                    .map_or_else(|| through_gdb(self, *range), Ok)
            })
            .collect()
    }

    /// A hash of each range. `None` for a process whose station cannot read them.
    pub fn hash_memory(
        &mut self,
        ranges: &[(usize, Vec<(u64, u64)>)],
        interrupted: &AtomicBool,
    ) -> Vec<Option<Vec<u64>>> {
        let answers = self.put(
            ranges,
            |token, ranges| Request::Hash { token, ranges: ranges.clone() },
            interrupted,
        );
        // A device's addresses may mean something else to its host.
        let is_host = |process: usize| self.jobs[self.processes[process].job].gdb.engine.is_none();
        answers
            .into_iter()
            .zip(ranges)
            .map(|(answer, (process, _))| answer.ok()?.hashes.filter(|_| is_host(*process)))
            .collect()
    }

    /// Lets go of a job, having killed it or not, and waits until nothing of ours is left in it.
    pub fn end(&mut self, job: usize, kills: bool) {
        if let Some(offload) = self.jobs[job].offload {
            self.end(offload, kills);
        }
        let processes = self.of_job(job);
        let outlives = !kills && processes.iter().any(|it| !self.processes[*it].is_gone());
        self.order(&processes, if kills { Request::Kill } else { Request::Release });
        let start = Instant::now();
        while processes.iter().any(|it| self.processes[*it].has_station)
            && start.elapsed() < self.patience
        {
            self.listen(true);
        }
        let Job { agents, launchers, launchers_output, .. } = &mut self.jobs[job];
        let (mut agents, mut launchers, output) =
            (std::mem::take(agents), std::mem::take(launchers), launchers_output.take());
        agents.iter_mut().for_each(|agent| drop(agent.stdin.take()));
        if let Some(output) = output.filter(|output| output.set_nonblocking(false).is_ok()) {
            // The job will still print when we have gone. What a launcher says of a kill is no news.
            let to = if outlives { Stdio::from(std::io::stderr()) } else { Stdio::null() };
            let copy = Command::new("cat")
                .stdin(std::os::fd::OwnedFd::from(output))
                .stdout(to)
                .stderr(Stdio::null())
                .spawn();
            launchers.extend(copy);
        }
        if !outlives {
            agents.append(&mut launchers);
        }
        for signal in [nix::sys::signal::SIGTERM, nix::sys::signal::SIGKILL] {
            if !wait_until(Duration::from_secs(5), || {
                self.listen(false);
                agents.is_empty() || have_ended(&mut agents)
            }) {
                let alive = agents.iter_mut().filter_map(|it| {
                    matches!(it.try_wait(), Ok(None)).then(|| it.id().cast_signed())
                });
                alive.for_each(|pid| {
                    _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal)
                });
            }
        }
        processes.into_iter().for_each(|process| self.lose(process, "let go".to_owned()));
    }
}

pub(crate) fn have_ended(children: &mut [Child]) -> bool {
    !children.is_empty() && children.iter_mut().all(|child| !matches!(child.try_wait(), Ok(None)))
}

impl Drop for Jobs {
    fn drop(&mut self) {
        (0..self.jobs.len()).for_each(|job| self.end(job, self.jobs[job].is_launched));
    }
}
