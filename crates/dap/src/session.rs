//! One session: its start and end, the debug console, and setting ranks running.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use emmy_dap_types::events::{Event, TerminatedEventBody};
use emmy_dap_types::responses::{
    CompletionsResponse, ContinueResponse, EvaluateResponse, SetVariableResponse,
};
use emmy_dap_types::types::CompletionItem;
use rustc_hash::FxHashMap;
use serde_json::Value;
use wavetrap_debugger::{Console, Debugger, Result};

use crate::Configuration;
use crate::breakpoints::Breakpoints;
use crate::dumps::DumpThreads;
use crate::jobs::JobThreads;
use crate::subject::{At, Handles, Subject};
use crate::wire::{Editor, Request, body, is_programs, nothing};

/// A longer answer reaches the console as it is made.
const MOST_HELD_LINES: usize = 1000;

pub struct Session {
    pub debugger: Debugger,
    pub configuration: Configuration,
    pub frames: Handles<At>,
    /// For each file that the editor was sent to, its name in the debug information.
    pub recorded_names: FxHashMap<PathBuf, String>,
    pub breakpoints: Breakpoints,
    dumps: DumpThreads,
    jobs: JobThreads,
    interrupted: Arc<AtomicBool>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Configuring,
    Debugging,
    Over,
}

/// Runs something that cannot be interrupted, with its lines going to the debug console.
pub fn aloud<T>(editor: &mut Editor, action: impl FnOnce(&mut Console<'_>) -> T) -> T {
    action(&mut Console::new(&mut |line| editor.print(line), &AtomicBool::new(false)))
}

impl Session {
    pub fn start(
        mut debugger: Debugger,
        configuration: Configuration,
        interrupted: Arc<AtomicBool>,
        editor: &mut Editor,
    ) -> Result<Self> {
        let mut print = |line: &str| editor.print(line);
        let mut console = Console::new(&mut print, &interrupted);
        console.lines(debugger.verdict.lines())?;
        for problem in debugger.dumps.iter().flat_map(|dumps| dumps.problems()) {
            console.warn(&problem)?;
        }
        if let Some(caveat) = debugger.dumps.as_ref().and_then(|it| it.current().target.caveat()) {
            console.warn(caveat)?;
        }
        for command in &configuration.commands {
            debugger.execute(command, &mut console)?;
        }
        if debugger.dumps.is_none() && !debugger.live.has_job() {
            return Err(
                "`commands` left no job to debug; begin them with `launch` or `attach`".into()
            );
        }
        debugger.live.is_interactive = true;
        let dumps = debugger.dumps.as_ref().map(DumpThreads::new).unwrap_or_default();
        let (frames, recorded_names, breakpoints, jobs) = Default::default();
        Ok(Self {
            debugger,
            configuration,
            frames,
            recorded_names,
            breakpoints,
            dumps,
            jobs,
            interrupted,
            stage: Stage::Configuring,
        })
    }

    /// As at the prompt, a job comes before dumps.
    pub fn subject(&mut self) -> (&mut dyn Subject, &mut Debugger) {
        match self.debugger.live.has_job() {
            true => (&mut self.jobs, &mut self.debugger),
            false => (&mut self.dumps, &mut self.debugger),
        }
    }

    pub fn answer(&mut self, request: &Request, editor: &mut Editor) -> Result<Value> {
        let continued = |all| body(ContinueResponse { all_threads_continued: Some(all) });
        let by_instruction = request.arguments["granularity"] == "instruction";
        match &*request.command {
            "configurationDone" => self.begin().map(|()| nothing()),
            "setBreakpoints" => self.set_line_breakpoints(request, editor),
            "setFunctionBreakpoints" => self.set_function_breakpoints(request, editor),
            "setExceptionBreakpoints" => Ok(nothing()),
            "continue" if request.arguments["singleThread"] == true => {
                self.resume(Some(request.get("threadId")?), "-exec-continue")?;
                Ok(continued(false))
            }
            "continue" => self.resume(None, "-exec-continue").map(|()| continued(true)),
            "next" | "stepIn" | "stepOut" => {
                let command = match (&*request.command, by_instruction) {
                    ("next", false) => "-exec-next",
                    ("next", true) => "-exec-next-instruction",
                    ("stepIn", false) => "-exec-step",
                    ("stepIn", true) => "-exec-step-instruction",
                    _ => "-exec-finish",
                };
                self.resume(Some(request.get("threadId")?), command).map(|()| nothing())
            }
            "pause" if !self.debugger.live.has_job() => Ok(nothing()),
            "pause" => self.jobs.halt(&mut self.debugger.live).map(|()| nothing()),
            "evaluate" if request.arguments["context"] == "repl" => self.console(request, editor),
            "completions" => self.complete(request, editor),
            "setVariable" if self.debugger.live.has_job() => {
                let (name, value) = (request.get("name")?, request.get("value")?);
                let parent = request.get("variablesReference")?;
                let value = self.jobs.assign(&mut self.debugger.live, parent, name, value)?;
                Ok(body(SetVariableResponse { value, ..Default::default() }))
            }
            "setVariable" => Err("a dump cannot be changed".into()),
            "terminate" => {
                self.end(Some(true));
                self.debugger.is_done = true;
                Ok(nothing())
            }
            "disconnect" => {
                self.end(request.get("terminateDebuggee")?);
                Ok(nothing())
            }
            _ => self.inspect(request, editor),
        }
    }

    fn begin(&mut self) -> Result<()> {
        let is_first = self.stage == Stage::Configuring;
        self.stage = Stage::Debugging;
        let runs = is_first && self.debugger.live.has_job() && !self.configuration.stops_on_entry;
        if runs { self.resume(None, "-exec-continue") } else { Ok(()) }
    }

    /// An editor takes a thread to be running once it has asked, so a refusal shows the stop again.
    fn resume(&mut self, thread: Option<usize>, command: &str) -> Result<()> {
        if self.debugger.live.has_job() {
            return self.jobs.resume(&mut self.debugger.live, thread, command);
        }
        self.dumps.shown = None;
        Err("a dump cannot run; `focus` in the console moves to another thread".into())
    }

    /// Unless told, a job that we launched is ended and one that we attached to goes on.
    fn end(&mut self, kills: Option<bool>) {
        let live = &mut self.debugger.live;
        for job in live.all().0.into_iter().map(|part| part.job) {
            live.jobs.end(job, kills.unwrap_or(live.jobs.jobs[job].is_launched));
        }
    }

    fn console(&mut self, request: &Request, editor: &mut Editor) -> Result<Value> {
        // A frame that has since gone must not keep `halt` or `help` from running.
        let frame = request.get::<Option<usize>>("frameId")?;
        if let Some(at) = frame.and_then(|frame| self.frames.get(frame).ok().copied()) {
            let (subject, debugger) = self.subject();
            subject.select(debugger, at).ok();
        }
        let text: &str = request.get("expression")?;
        let mut lines: Vec<String> = Vec::new();
        let mut write = |line: &str| {
            if is_programs(line) || lines.len() == MOST_HELD_LINES {
                lines.drain(..).for_each(|held| editor.print(&held));
                editor.print(line);
            } else {
                lines.push(line.to_owned());
            }
        };
        let mut console = Console::new(&mut write, &self.interrupted);
        let outcome = text.lines().try_for_each(|line| self.debugger.execute(line, &mut console));
        self.jobs.notice_selection(&mut self.debugger.live);
        if outcome.is_err() {
            lines.iter().for_each(|line| editor.print(line));
        }
        outcome.map(|()| body(EvaluateResponse { result: lines.join("\n"), ..Default::default() }))
    }

    fn complete(&self, request: &Request, editor: &Editor) -> Result<Value> {
        let line = request.get_or("line", editor.first_line)?.saturating_sub(editor.first_line);
        let text = request.get::<&str>("text")?.lines().nth(line as usize).unwrap_or_default();
        let column = request.get::<u32>("column")?.saturating_sub(editor.first_column);
        let before: Vec<u16> = text.encode_utf16().take(column as usize).collect();
        let before = String::from_utf16_lossy(&before);
        let (start, words) = self.debugger.complete(&before);
        // Editors disagree on what `start` counts from, and agree that this is before the cursor.
        let length = before[start..].encode_utf16().count();
        let targets = words.into_iter().map(|label| CompletionItem {
            label,
            length: Some(length as i64),
            ..Default::default()
        });
        Ok(body(CompletionsResponse { targets: targets.collect() }))
    }

    /// Passes on what was printed, and what has stopped, moved or ended.
    pub fn tell_news(&mut self, editor: &mut Editor) {
        let live = &mut self.debugger.live;
        if let Err(error) = aloud(editor, |console| live.poll(console)) {
            editor.print(&format!("error: {error}"));
        }
        if self.stage != Stage::Debugging {
            return;
        }
        let is_over = match (live.has_job(), &self.debugger.dumps) {
            (true, _) => {
                if let Some(hits) = self.jobs.publish(live, editor) {
                    self.frames.forget();
                    self.breakpoints.confirm(&hits, editor);
                }
                self.jobs.tell_exit(live, editor)
            }
            (false, Some(dumps)) => {
                self.dumps.publish(dumps, &self.debugger.verdict, editor);
                false
            }
            (false, None) => true,
        };
        if is_over || self.debugger.is_done {
            self.stage = Stage::Over;
            editor.event(Event::Terminated(Some(TerminatedEventBody::default())));
        }
    }
}
