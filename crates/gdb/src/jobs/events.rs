//! What the stations say, taken into the state of the ranks.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use wavetrap_vendor::mi::{self, Record, Value};

use super::{Answer, Heard, Jobs, News, Outcome, Process, State, Stop, have_ended};
use crate::protocol::{Event, Request};

const TICK: Duration = Duration::from_millis(20);

impl Jobs {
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

    pub(super) fn lose(&mut self, process: usize, why: String) {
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
            (Some(process), Event::Reply { token, text }) => {
                Some(((process, token), Ok(Answer { console: text, ..Answer::default() })))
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
            stops: 0,
            wants_pause: false,
            sent: Vec::new(),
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
        let is_ours = |name: &String| record.text("signal-name") == Some(name);
        let sent = process.sent.iter().position(is_ours).map(|at| process.sent.remove(at));
        match (record.text("reason"), code) {
            // gdb would keep some, such as SIGINT, for itself.
            (Some("signal-received"), _) if sent.is_some() => {
                let command = mi::console(&format!("signal {}&", sent.unwrap_or_default()));
                self.order(&[index], Request::Command(command));
            }
            (Some("exited-signalled"), _) => self.lose(
                index,
                format!("ended by {}", record.text("signal-name").unwrap_or("a signal")),
            ),
            (Some("exited" | "exited-normally"), code) => {
                self.lose(index, format!("exited with status {}", code.unwrap_or(0)))
            }
            // A pause that was overtaken by a breakpoint arrives at the next resumption.
            _ if is_pause
                && process.is_running()
                && !process.wants_pause
                && !process.motion.is_empty() =>
            {
                let again = Request::Command(process.motion.clone());
                self.order(&[index], again);
            }
            (reason, _) => {
                let is_pause = is_pause || reason.is_none() && process.motion.is_empty();
                process.stops += 1;
                (process.state, process.wants_pause) =
                    (State::Stopped(Stop { record, is_pause }), false);
                self.news.push_back(News::Changed(index));
            }
        }
    }
}
