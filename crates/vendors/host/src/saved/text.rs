//! Stacks as py-spy, pystack, eu-stack, gdb and PyTorch's debug server print them.

use std::collections::HashMap;

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Grammar, Line, MOST_FRAMES, Records, Speaker, gdb, hex, number, pattern};
use wavetrap_model::{Evidence, Facts, Fields, Frame, HOST, ProcessId, Sample};

use super::py_spy::{HOLDS_GIL, native};

const MOST_THREADS: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    PySpy,
    Pystack,
    EuStack,
    Gdb,
    DebugServer,
}

struct Thread {
    tid: Option<u32>,
    is_main: bool,
    holds_gil: bool,
    /// In the order printed.
    frames: Vec<Frame>,
    /// The text of pystack's last Python line, while nothing has followed it.
    last_source: Option<String>,
    evidence: Evidence,
}

/// One run of a tool on one process.
struct Dump {
    tool: Tool,
    speaker: Speaker,
    is_child: bool,
    threads: Vec<Thread>,
}

pub struct Stacks {
    open: Records<Dump>,
    done: Vec<Dump>,
    thread_count: usize,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { open: Records::new(12), done: Vec::new(), thread_count: 0 }
    }
}

impl Grammar for Stacks {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            "Python v3.",
            "(idle): \"",
            " (active)",
            "(active+gil)",
            "Traceback for thread",
            " - process",
            "#0  0x000",
            " (Thread 0x",
            "host libthread_db",
            "=== Rank ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, _: &mut Facts) {
        self.done.extend(self.open.expire(line));
        if self.thread_count >= MOST_THREADS {
            return self.done.extend(self.open.drain());
        }
        let current = self.open.get(line.speaker);
        let tool = current.as_ref().map(|dump| dump.tool);
        if let Some((tool, thread)) = heading(line, tool) {
            let dump = current.filter(|dump| dump.tool == tool && dump.takes(thread.as_ref()));
            if dump.is_none() {
                let dump = Dump {
                    tool,
                    speaker: served_rank(line).map_or(line.speaker.clone(), ProcessId::of_rank),
                    is_child: false,
                    threads: Vec::new(),
                };
                self.done.extend(self.open.start(line.speaker, line, dump));
            }
            self.thread_count += 1;
            if let Some(dump) = self.open.extend(line.speaker, line) {
                dump.threads.extend(thread);
                dump.extend(line);
            }
        } else if current.is_some_and(|dump| dump.extend(line).is_some()) {
            self.open.extend(line.speaker, line);
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.done.extend(self.open.drain());
        let mut dumps = std::mem::take(&mut self.done);
        dumps.iter_mut().for_each(Dump::close);
        share_stacks(&mut dumps);
        dumps.retain(|dump| !dump.threads.is_empty());
        // A loop over a node's processes runs under one label, which is then the node's.
        let mut pids: HashMap<&Speaker, (Option<u32>, bool)> = HashMap::new();
        for dump in dumps.iter().filter(|dump| !dump.is_child) {
            let (first, has_others) = pids.entry(&dump.speaker).or_insert((dump.pid(), false));
            *has_others |= *first != dump.pid();
        }
        let mut rounds: HashMap<_, u32> = HashMap::new();
        for dump in &dumps {
            let mut process = ProcessId { pid: dump.pid(), ..dump.speaker.clone() };
            let seen = rounds.entry(process.clone()).or_default();
            let round = if process.is_known() { *seen } else { 0 };
            *seen += 1;
            if pids.get(&dump.speaker).is_some_and(|(_, has_others)| *has_others) {
                (process.rank, process.task, process.local_rank) = (None, None, None);
            }
            if !dump.is_child {
                facts.identify(&process, &Fields::new());
            }
            facts.samples.extend(dump.threads.iter().map(|thread| Sample {
                process: process.clone(),
                round,
                is_main: thread.is_main && !dump.is_child,
                vendor: Some(HOST),
                state: thread.holds_gil.then(|| HOLDS_GIL.to_owned()),
                frames: thread.frames.clone().into(),
                count: 1,
                unit: Fields::new().with_known("thread", thread.tid),
                evidence: Some(thread.evidence.clone()),
                ..Sample::default()
            }));
        }
    }
}

/// PyTorch's debug server heads each rank's answer with its address.
fn served_rank(line: &Line<'_>) -> Option<u32> {
    let found = pattern!(r"^=== Rank ([0-9]+): \S+ ===$").captures(line.text.trim())?;
    number(&found, 1).filter(|rank| *rank <= wavetrap_model::RankSet::MAX_RANK)
}

/// A line that starts a thread, or without one, a process.
fn heading(line: &Line<'_>, open: Option<Tool>) -> Option<(Tool, Option<Thread>)> {
    let text = line.text.trim_start();
    let thread = |tid, is_main, holds_gil| {
        Some(Thread {
            tid,
            is_main,
            holds_gil,
            frames: Vec::new(),
            last_source: None,
            evidence: line.evidence(),
        })
    };
    Some(
        if let Some(found) =
            pattern!(r#"^Thread (\w+) \((?:idle|active)?(\+gil|gil)?\)(: "MainThread")?"#)
                .captures(text)
        {
            (Tool::PySpy, thread(number(&found, 1), found.get(3).is_some(), found.get(2).is_some()))
        } else if let Some(found) =
            pattern!(r"^Traceback for thread ([0-9]+) .*\(most recent call last\):$").captures(text)
        {
            (Tool::Pystack, thread(number(&found, 1), false, text.contains("Has the GIL")))
        } else if let Some(found) =
            pattern!(r"^Thread ([0-9.]+) \((?:Thread 0x\w+ \()?(?:LWP|process) ([0-9]+)\b.*\):$")
                .captures(text)
        {
            (Tool::Gdb, thread(number(&found, 2), &found[1] == "1", false))
        } else if let Some(found) = pattern!(r"^TID ([0-9]+):$").captures(text) {
            (Tool::EuStack, thread(number(&found, 1), false, false))
        } else if pattern!(r"^Python v3\.\S+ \(.*\)$").is_match(text) {
            (Tool::PySpy, None)
        } else if pattern!(r"^PID [0-9]+ - (?:process|core)$").is_match(text) {
            (Tool::EuStack, None)
        } else if served_rank(line).is_some() {
            (Tool::DebugServer, None)
        } else if open == Some(Tool::DebugServer) && text.ends_with("(most recent call first):") {
            (Tool::DebugServer, thread(None, false, false))
        } else if text.starts_with("Using host libthread_db") {
            (Tool::Gdb, None)
        } else if open.is_none() && pattern!(r"^#0  0x[0-9a-f]{16}(?: [^ ]+)?$").is_match(text) {
            (Tool::EuStack, thread(None, true, false))
        } else {
            return None;
        },
    )
}

impl Dump {
    /// Whether a heading goes on with this process.
    fn takes(&self, thread: Option<&Thread>) -> bool {
        let Some(thread) = thread else { return false };
        let has_main = self.threads.iter().any(|known| known.is_main);
        let is_again =
            thread.tid.is_some() && self.threads.iter().any(|known| known.tid == thread.tid);
        let has_ended = match self.tool {
            // gdb prints the main thread last, and so does pystack.
            Tool::Gdb => has_main && self.threads.len() > 1,
            Tool::Pystack => self.threads.last().is_some_and(Thread::runs_the_script),
            Tool::PySpy | Tool::EuStack | Tool::DebugServer => false,
        };
        !(is_again || has_ended || (has_main && thread.is_main))
    }

    fn extend(&mut self, line: &Line<'_>) -> Option<()> {
        let text = line.text.trim_start();
        if text.starts_with("Parent Process ") {
            self.is_child = true;
            return Some(());
        }
        if self.tool == Tool::Gdb && self.threads.is_empty() && text.starts_with("#0 ") {
            let evidence = line.evidence();
            let frames = Vec::new();
            self.threads.push(Thread {
                tid: None,
                is_main: true,
                holds_gil: false,
                frames,
                last_source: None,
                evidence,
            });
        }
        let thread = self.threads.last_mut()?;
        let depth = thread.frames.len();
        let frame = match self.tool {
            Tool::PySpy => py_spy_frame(line.text)?,
            Tool::DebugServer => {
                let found = pattern!(r#"^File "(.*)", line ([0-9]+) in (.+)$"#).captures(text)?;
                Frame::at(Some(&found[3]), &found[1], number(&found, 2)?)
            }
            Tool::Pystack if line.text.starts_with("        ") && !text.starts_with('(') => {
                thread.last_source.get_or_insert_with(|| text.to_owned());
                return Some(());
            }
            Tool::Pystack => pystack_frame(text)?,
            Tool::EuStack if !text.starts_with('#') => {
                let place = pattern!(r"^    (\S.*?):([0-9]+)(?::[0-9]+)?$").captures(line.text)?;
                let frame = thread.frames.last_mut()?;
                (frame.file, frame.line) =
                    (Some(place[1].to_owned()), number(&place, 2).filter(|line| *line != 0));
                return Some(());
            }
            Tool::EuStack => eu_stack_frame(text)?,
            Tool::Gdb => gdb::frame(text).filter(|_| text.starts_with(&format!("#{depth} ")))?,
        };
        thread.last_source = None;
        thread.frames.extend((depth < 4 * MOST_FRAMES).then_some(frame));
        Some(())
    }

    fn close(&mut self) {
        if self.tool == Tool::Pystack {
            for thread in &mut self.threads {
                thread.is_main = thread.runs_the_script();
                let call = thread.last_source.as_deref().and_then(mpi4py_call);
                thread.frames.extend(call);
                thread.frames.reverse();
            }
        }
        // Python lists its main thread last.
        if let Some(last) = self.threads.last_mut().filter(|_| self.tool == Tool::DebugServer) {
            last.is_main = true;
        }
        if !self.threads.iter().any(|thread| thread.is_main) {
            let first = self.threads.iter_mut().min_by_key(|thread| thread.tid);
            first.into_iter().for_each(|thread| thread.is_main = true);
        }
    }

    fn pid(&self) -> Option<u32> {
        self.threads.iter().find(|thread| thread.is_main)?.tid
    }
}

impl Thread {
    /// Of a stack that is listed from the outside in.
    fn runs_the_script(&self) -> bool {
        let first = self.frames.iter().find(|frame| frame.module.is_none());
        let name = first.and_then(|frame| frame.function.as_deref());
        matches!(name, Some("<module>" | "_run_module_as_main"))
    }
}

/// People shorten py-spy's output by listing the headings of equal stacks above one of them.
fn share_stacks(dumps: &mut [Dump]) {
    let mut below: Option<(Evidence, Vec<Frame>)> = None;
    for dump in dumps.iter_mut().rev() {
        for thread in dump.threads.iter_mut().rev() {
            let next_line = thread.evidence.line.map(|line| line + 1);
            match below.take() {
                Some((place, frames))
                    if dump.tool == Tool::PySpy
                        && thread.is_main
                        && thread.frames.is_empty()
                        && place.line == next_line =>
                {
                    thread.frames = frames
                }
                _ => {}
            }
            below = thread.is_main.then(|| (thread.evidence.clone(), thread.frames.clone()));
        }
        dump.threads.retain(|thread| !thread.frames.is_empty());
    }
}

fn py_spy_frame(text: &str) -> Option<Frame> {
    let found = pattern!(r"^ {2,4}(\S.*) \(([^()]+?)(?::([0-9]+))?\)$").captures(text)?;
    Some(match number(&found, 3) {
        Some(line) => Frame::at(Some(&found[1]), &found[2], line),
        None => native(&found[1], &found[2]),
    })
}

fn pystack_frame(text: &str) -> Option<Frame> {
    let found = pattern!(r#"^\((Python|C)\) File "(.*)", line ([0-9]+), in (.+?)( \(inlined\))?(?: \(([^()]*/[^()]*)\))?$"#).captures(text)?;
    let name = found[4].split('@').next().map(gdb::function_name);
    let frame = Frame::at(name.as_deref(), &found[2], number(&found, 3)?);
    Some(Frame {
        file: frame.file.filter(|file| file != "???"),
        inlined: found.get(5).is_some(),
        module: found.get(6).map(|module| module.as_str().to_owned()).filter(|_| &found[1] == "C"),
        ..frame
    })
}

fn eu_stack_frame(text: &str) -> Option<Frame> {
    let found =
        pattern!(r"^#[0-9]+\s+(0x[0-9a-f]+)(?: - 1)?\s*(.*?)(?:\s*- (\S+))?$").captures(text)?;
    let frame = match found[2].split('@').next().filter(|name| !name.is_empty()) {
        Some(name) if name.starts_with("_Z") || name.contains("_MOD_") => frame_of_symbol(name),
        Some(name) => Frame::named(&gdb::function_name(name)),
        None => Frame::default(),
    };
    Some(Frame {
        pc: hex(&found[1]),
        module: found.get(3).map(|module| module.as_str().to_owned()),
        ..frame
    })
}

/// Without native frames, only the text of the line shows that it calls MPI.
fn mpi4py_call(source: &str) -> Option<Frame> {
    let call = pattern!(
        r"\.(Barrier|Wait(?:all|any|some)?|Recv|S?[Ss]endrecv|Probe|Bcast|All(?:reduce|gatherv?|toallv?))\(|(?i:comm\w*)\.((?i:barrier|recv|send|bcast|allreduce|allgather|alltoall|reduce|gather|scatter))\("
    );
    let found = call.captures(source)?;
    let name = found.get(1).or(found.get(2))?.as_str();
    Some(Frame { module: Some("mpi4py".to_owned()), inferred: true, ..Frame::named(name) })
}
