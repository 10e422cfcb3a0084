//! Asking the ranks' stations about the frames that their gdbs have selected.

use wavetrap_gdb::{Answer, frames};
use wavetrap_model::Frame;
use wavetrap_vendor::mi::console as at_prompt;

use super::Live;
use super::station::{Landmark, Question, Reply, Selected, Topic};
use crate::source::Listing;
use crate::{Console, Result};

/// The general registers and the thread pointer, which an older gdb may lack.
const REGISTERS: [&str; 2] = if cfg!(target_arch = "aarch64") {
    ["general", "tpidr"]
} else {
    ["rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip", "fs_base"]
};

/// What a gdb has selected.
#[derive(Clone)]
pub(super) struct Position {
    pub process: usize,
    pub thread: u32,
    pub level: usize,
    pub frame: Frame,
    /// The index of the Python frame that the user has selected in its place.
    pub python: Option<usize>,
}

/// The frame that was last selected in a thread.
pub(super) struct Selection {
    /// It holds until the process runs again.
    pub stops: u64,
    pub level: usize,
    pub python: Option<usize>,
    pub listing: Option<Listing>,
}

pub(super) type Said = std::result::Result<Reply, String>;

fn parse(answer: std::result::Result<Answer, String>) -> Said {
    serde_json::from_str(&answer?.console)
        .unwrap_or(Err("its station was not understood".to_owned()))
}

/// The kernel's id, from `Thread 0x7f00 (LWP 12)` or `process 12`. A device's threads have none.
fn kernel_id(answer: &Answer) -> Option<u32> {
    let text = answer.fields.list("threads").next()?.text("target-id")?;
    let (_, number) = text.split_once("LWP ").or(text.split_once("process "))?;
    number.trim_end_matches(')').parse().ok()
}

fn registers(listing: &str) -> impl Iterator<Item = (String, u64)> {
    listing.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        Some((words.next()?.to_owned(), wavetrap_vendor::engine::address(words.next()?)?))
    })
}

impl Live {
    /// Of those that have a frame.
    pub(super) fn positions(
        &mut self,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<Position> {
        let each = |process: &usize| {
            ["-thread-list-ids", "-stack-info-frame"].map(|it| (*process, it.to_owned()))
        };
        let answers = self
            .jobs
            .ask_each(&processes.iter().flat_map(each).collect::<Vec<_>>(), console.interrupted());
        let position = |(&process, answers): (&usize, &[_])| {
            let [Ok(Answer { fields: threads, .. }), Ok(Answer { fields: frame, .. })] = answers
            else {
                return None;
            };
            let thread = threads.text("current-thread-id")?.parse().ok()?;
            let level = frame.get("frame")?.text("level")?.parse().ok()?;
            let python = self
                .selection(process, thread)
                .filter(|it| it.level == level)
                .and_then(|it| it.python);
            Some(Position { process, thread, level, frame: frames(frame).pop()?, python })
        };
        processes.iter().zip(answers.chunks(2)).filter_map(position).collect()
    }

    pub(super) fn selection(&self, process: usize, thread: u32) -> Option<&Selection> {
        self.selections
            .get(&(process, thread))
            .filter(|it| it.stops == self.jobs.processes[process].stops)
    }

    pub(super) fn remember(&mut self, &Position { process, thread, level, python, .. }: &Position) {
        let stops = self.jobs.processes[process].stops;
        self.selections
            .insert((process, thread), Selection { stops, level, python, listing: None });
    }

    /// Those whose selected frame is Python's.
    pub(super) fn in_python(
        &mut self,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<Position> {
        let has_some = self.selections.values().any(|selection| selection.python.is_some());
        let mut positions = self.positions(if has_some { processes } else { &[] }, console);
        positions.retain(|position| position.python.is_some());
        positions
    }

    pub(super) fn inquire(
        &mut self,
        positions: &[Position],
        topic: &Topic,
        console: &Console<'_>,
    ) -> Vec<Said> {
        let commands = |it: &Position| {
            [
                format!("-thread-info {}", it.thread),
                format!("-stack-list-frames 0 {}", it.level),
                "-stack-select-frame 0".to_owned(),
                at_prompt(&format!("info registers {}", REGISTERS[0])),
                at_prompt(&format!("info registers {}", REGISTERS[1])),
                format!("-stack-select-frame {}", it.level),
            ]
            .map(|command| (it.process, command))
        };
        let answers = self.jobs.ask_each(
            &positions.iter().flat_map(commands).collect::<Vec<_>>(),
            console.interrupted(),
        );
        let question =
            |(position, answers): (&Position, &[std::result::Result<Answer, String>])| {
                let [Ok(thread), Ok(stack), Ok(_), Ok(general), pointer, _] = answers else {
                    return None;
                };
                let listings = pointer.iter().chain([general]);
                let native =
                    || Landmark::of(&frames(&stack.fields), position.level).map(Selected::Native);
                let question = Question::Look {
                    rank: self.jobs.processes[position.process].rank,
                    thread: kernel_id(thread)?,
                    registers: listings.flat_map(|it| registers(&it.console)).collect(),
                    frame: position.python.map(Selected::Python).or_else(native)?,
                    topic: topic.clone(),
                };
                Some((position.process, serde_json::to_string(&question).ok()?))
            };
        let questions: Vec<_> = positions.iter().zip(answers.chunks(6)).map(question).collect();
        let sent: Vec<_> = questions.iter().flatten().cloned().collect();
        let mut replies = self.jobs.inquire(&sent, console.interrupted()).into_iter().map(parse);
        let reply = |question: Option<_>| question.and_then(|_| replies.next());
        let unread = || Err("its thread's registers cannot be read".to_owned());
        questions.into_iter().map(reply).map(|it| it.unwrap_or_else(unread)).collect()
    }

    /// `shell -r`
    pub(crate) fn shell(&mut self, arguments: &str, console: &mut Console<'_>) -> Result<()> {
        let (set, command) = self.addressed(arguments)?;
        let mut processes = self.members(&set);
        processes.retain(|process| !self.jobs.processes[*process].is_gone());
        if processes.is_empty() {
            return Err(
                "`shell -r` runs a command beside each rank of a live job, and there is none"
                    .into(),
            );
        }
        // The command is ended in time for its output to arrive.
        let question = Question::Shell {
            command: command.to_owned(),
            patience: self.jobs.patience.mul_f32(0.9),
        };
        let question = serde_json::to_string(&question).unwrap_or_default();
        let questions: Vec<_> = processes.iter().map(|it| (*it, question.clone())).collect();
        let (mut texts, mut refusals) = (Vec::new(), Vec::new());
        for (process, answer) in
            processes.into_iter().zip(self.jobs.inquire(&questions, console.interrupted()))
        {
            let (lines, failure) = match parse(answer) {
                Ok(Reply::Lines(lines, failure)) => (lines, failure),
                other => (Vec::new(), other.err()),
            };
            texts.push((process, lines.join("\n")));
            refusals.extend(failure.map(|why| (process, why)));
        }
        for (processes, text) in super::classes(texts) {
            self.say(&processes, &text, console)?;
        }
        self.refusals(refusals.into_iter())
    }
}
