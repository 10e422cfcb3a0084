//! What a rank's station finds out without gdb, by reading the stopped process as a core is read.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wavetrap_debuginfo::variables::Number;
use wavetrap_model::{Frame, ProcessId, Thread};
use wavetrap_vendor::Inspect;

use crate::dumps::{Dump, Row, View, across};
use crate::expression::Format;
use crate::{Result, script};

const MOST_LINES: usize = 1000;

/// Given a pid, the id of a thread, and its registers.
pub type Open<'a> =
    &'a dyn Fn(u32, u32, &[(String, u64)]) -> std::result::Result<Box<dyn Inspect>, String>;

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Look { rank: u32, thread: u32, registers: Vec<(String, u64)>, frame: Selected, topic: Topic },
    Shell { command: String, patience: Duration },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Selected {
    /// By its index.
    Python(usize),
    Native(Landmark),
}

/// What finds one of gdb's frames among ours, and the reverse. The two number them differently.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Landmark {
    pc: Option<u64>,
    line: Option<u32>,
    /// How many frames further in have the same, as in a recursion.
    earlier: usize,
}

impl Landmark {
    pub fn of(frames: &[Frame], index: usize) -> Option<Self> {
        let Frame { pc, line, .. } = *frames.get(index)?;
        let earlier = frames[..index].iter().filter(|it| (it.pc, it.line) == (pc, line)).count();
        Some(Self { pc, line, earlier })
    }

    pub fn find(&self, frames: &[Frame]) -> Option<usize> {
        let at_pc: Vec<usize> = (0..frames.len()).filter(|it| frames[*it].pc == self.pc).collect();
        let mut exact = at_pc.iter().copied().filter(|it| frames[*it].line == self.line);
        // One of the two may have read no lines for a library.
        let is_unlined = self.line.is_none() || at_pc.iter().all(|it| frames[*it].line.is_none());
        let only = || {
            at_pc.last().copied().filter(|_| self.earlier == 0 && (at_pc.len() == 1 || is_unlined))
        };
        exact.nth(self.earlier).or_else(only).filter(|_| self.pc.is_some())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Topic {
    Stack {
        with_locals: bool,
    },
    Print {
        letters: String,
        text: String,
    },
    Across(String),
    Type(String),
    /// Which other frame has a variable.
    Whose(String),
    Variables {
        of_arguments: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Stack(Stack),
    Value {
        text: String,
        is_beyond_gdb: bool,
    },
    /// For `across`. `digits` is empty unless it is a number, which JSON could not carry if it is NaN.
    Found {
        text: String,
        digits: String,
        function: String,
    },
    Rows(Vec<Row>),
    /// Of a shell, with why it failed.
    Lines(Vec<String>, Option<String>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stack {
    pub levels: Vec<Level>,
    pub selected: Option<usize>,
    pub users: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Level {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    pc: Option<u64>,
    pub is_python: bool,
    pub locals: Vec<String>,
}

impl Stack {
    pub fn frames(&self) -> Vec<Frame> {
        let frame = |Level { function, file, line, module, pc, .. }: &Level| Frame {
            function: function.clone(),
            file: file.clone(),
            line: *line,
            module: module.clone(),
            pc: *pc,
            ..Frame::default()
        };
        self.levels.iter().map(frame).collect()
    }
}

/// Both the question and the answer are JSON. `pid` is `None` if gdb holds no process.
pub fn answer(pid: Option<u32>, question: &str, open: Open<'_>) -> String {
    let reply = || match serde_json::from_str(question)
        .map_err(|_| "run the same wavetrap on every node")?
    {
        Question::Shell { command, patience } => Ok(shell(&command, pid, patience)),
        Question::Look { rank, thread, registers, frame, topic } => {
            let target = open(pid.ok_or("it is no live process")?, thread, &registers)?;
            let dump = Dump::new(Vec::new(), ProcessId::of_rank(rank), target.into());
            look(View::new(&dump, Thread::of_unit(0), 0), frame, topic)
        }
    };
    let reply: Result<Reply> = reply();
    serde_json::to_string(&reply.map_err(|why| why.to_string())).unwrap_or_default()
}

fn shell(command: &str, pid: Option<u32>, patience: Duration) -> Reply {
    let (mut lines, start) = (Vec::new(), Instant::now());
    let variables: Vec<_> = pid.map(|pid| ("WAVETRAP_PID", pid.to_string())).into_iter().collect();
    let outcome = script::run(command, &variables, |line| {
        lines.extend(line.map(str::to_owned));
        match (lines.len(), start.elapsed() < patience) {
            (MOST_LINES.., _) => Err(format!("it was ended after {MOST_LINES} lines").into()),
            (_, false) => Err("it was ended; `set timeout SECONDS` gives it longer".into()),
            _ => Ok(()),
        }
    });
    Reply::Lines(lines, outcome.err().map(|why| why.to_string()))
}

fn look(mut view: View<'_>, frame: Selected, topic: Topic) -> Result<Reply> {
    let selected = match frame {
        Selected::Python(index) => view.python_of(index).map(|_| index),
        Selected::Native(landmark) => landmark.find(&view.frames),
    };
    view.index = match topic {
        Topic::Stack { .. } | Topic::Across(_) | Topic::Whose(_) => selected.unwrap_or(0),
        _ => selected.ok_or("the selected frame was not found")?,
    };
    let value = |text, is_beyond_gdb| Reply::Value { text, is_beyond_gdb };
    Ok(match topic {
        Topic::Stack { with_locals } => {
            let level = |(index, frame): (usize, &Frame)| {
                let Frame { function, file, line, module, pc, .. } = frame.clone();
                let rows = with_locals.then(|| view.rows(index, false).ok()).flatten();
                let locals = rows.iter().flatten().map(Row::line).collect();
                Level {
                    function,
                    file,
                    line,
                    module,
                    pc,
                    is_python: view.python_of(index).is_some(),
                    locals,
                }
            };
            let levels = view.frames.iter().enumerate().map(level).collect();
            Reply::Stack(Stack {
                levels,
                selected,
                users: view.dump.target.users_frame(view.thread),
            })
        }
        Topic::Print { letters, text } => {
            let printed = view.print(&text, Format::parse(&letters)?)?;
            value(printed.text, printed.is_beyond_gdb)
        }
        Topic::Across(text) => {
            let (text, number, function) = across::outwards(view, &text, Format::default())?;
            let digits = number.map(|number| match number {
                Number::Integer(integer) => integer.to_string(),
                Number::Real(real) => format!("{real:?}"),
            });
            Reply::Found { text, digits: digits.unwrap_or_default(), function }
        }
        Topic::Whose(name) => {
            value(view.in_another_frame(&name).ok_or("none has it")?.to_string(), true)
        }
        Topic::Type(text) => value(view.whatis(&text)?.join("\n"), false),
        Topic::Variables { of_arguments } => Reply::Rows(view.rows(view.index, of_arguments)?),
    })
}
