//! Questions and orders, put to many ranks at once.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{Jobs, Outcome, State};
use crate::protocol::{self, Order, Request};

impl Jobs {
    pub(super) fn order(&mut self, processes: &[usize], request: Request) {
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
        // Its gdb may be waiting for a function that the question called.
        let silent = waiting.iter().filter(|key| self.answers[key].is_none()).map(|key| key.0);
        let mut silent: Vec<usize> = silent.filter(|it| self.processes[*it].is_stopped()).collect();
        silent.sort_unstable();
        silent.dedup();
        self.order(&silent, Request::Pause);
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

    /// Each answer is its station's, in [`super::Answer::console`].
    pub fn inquire(
        &mut self,
        questions: &[(usize, String)],
        interrupted: &AtomicBool,
    ) -> Vec<Outcome> {
        let request =
            |token, question: &String| Request::Inquire { token, question: question.clone() };
        self.put(questions, request, interrupted)
    }

    /// The name of a signal that is given as `TERM`, `SIGTERM` or `15`.
    pub fn signal_named(word: &str) -> Option<&'static str> {
        use nix::sys::signal::Signal;
        let name = format!("SIG{}", word.to_uppercase().trim_start_matches("SIG"));
        let by_number = word.parse::<i32>().ok().and_then(|number| Signal::try_from(number).ok());
        by_number.or(name.parse().ok()).map(Signal::as_str)
    }

    /// Sends it as `kill` would. It arrives when the process runs, and does not stop it.
    pub fn signal(&mut self, processes: &[usize], name: &str) {
        for process in processes {
            let sent = &mut self.processes[*process].sent;
            sent.retain(|known| known != name);
            sent.push(name.to_owned());
        }
        self.order(processes, Request::Signal(name.to_owned()));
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
}
