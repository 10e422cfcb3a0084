//! The debugger on a terminal or in a script.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use rustyline::error::ReadlineError;
use serde_json::{Value, json};
use wavetrap_command::Failure;
use wavetrap_debugger::{Console, Debugger};

use super::terminal::{Input, Terminal};

/// How often a job's news is looked for while the prompt waits.
const GLANCE: Duration = Duration::from_millis(100);

pub struct Prompt {
    pub debugger: Debugger,
    pub has_failed: bool,
    /// With `--json`, what each command said, in the place of printing it.
    pub transcript: Option<Vec<Value>>,
    /// Why stdout takes no more.
    pub unwritable: Option<io::Error>,
    interrupted: Arc<AtomicBool>,
    handler: signal_hook::SigId,
}

impl Drop for Prompt {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}

impl Prompt {
    pub fn new(debugger: Debugger, is_json: bool) -> Result<Self, Failure> {
        let interrupted = Arc::new(AtomicBool::new(false));
        let handler = signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())
            .map_err(|error| Failure(format!("Ctrl-C cannot be caught: {error}")))?;
        Ok(Self {
            debugger,
            has_failed: false,
            transcript: is_json.then(Vec::new),
            unwritable: None,
            interrupted,
            handler,
        })
    }

    /// Without a command, it says where the focus starts.
    pub fn execute(&mut self, command: Option<&str>) {
        let mut output = Vec::new();
        let mut write = |line: &str| {
            if self.transcript.is_some() {
                output.push(line.to_owned());
            } else if let Err(error) = writeln!(io::stdout(), "{line}") {
                self.unwritable = Some(error);
                self.interrupted.store(true, Ordering::Relaxed);
            }
        };
        let mut console = Console::new(&mut write, &self.interrupted);
        let outcome = match command {
            Some(command) => self.debugger.execute(command, &mut console),
            None => self.debugger.greet(&mut console),
        };
        let (replies, error) = (console.replies, outcome.err().map(|error| error.to_string()));
        if let (Some(error), None) = (&error, &self.unwritable) {
            self.has_failed = true;
            writeln!(io::stderr(), "error: {error}").ok();
        }
        let command = command
            .map(str::trim)
            .filter(|command| !command.is_empty() && !command.starts_with('#'));
        if let Some((transcript, command)) = self.transcript.as_mut().zip(command) {
            transcript.push(
                json!({"command": command, "output": output, "replies": replies, "error": error}),
            );
        }
    }

    fn is_over(&self) -> bool {
        self.debugger.is_done || self.unwritable.is_some()
    }

    /// Ctrl-C ends a script. In a batch that leaves the rest undone, which is a failure.
    pub fn run_all(&mut self, mut lines: impl Iterator<Item = String>) {
        while !self.is_over()
            && let Some(line) = lines.next()
        {
            if self.interrupted.load(Ordering::Relaxed) {
                self.has_failed = true;
                break;
            }
            self.execute(Some(&line));
        }
    }

    /// A block that is never closed has swallowed the commands after it.
    pub fn end_script(&mut self) {
        if self.debugger.live.has_open_block() {
            self.has_failed = true;
            writeln!(io::stderr(), "error: a `build` or `decomposition` has no `end`").ok();
        }
    }

    pub fn converse(&mut self) -> Result<(), Failure> {
        let failure = |error: ReadlineError| {
            Failure(format!("the terminal cannot be read: {error}; use --batch with -ex"))
        };
        let mut terminal = Terminal::open().map_err(failure)?;
        self.debugger.live.is_interactive = true;
        let mut again: Option<String> = None;
        while !self.is_over() {
            let state =
                self.debugger.live.prompt().map(|state| format!(" {state}")).unwrap_or_default();
            terminal.ask(format!("(wavetrap{state}) "), true);
            match self.await_line(&mut terminal) {
                Ok(line) if line.trim().is_empty() => {
                    self.execute(Some(again.as_deref().unwrap_or("")))
                }
                Ok(line) => {
                    again = self.debugger.repetition(&line);
                    self.execute(Some(&line));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => self.debugger.is_done = true,
                Err(error) => return Err(failure(error)),
            }
            let launched = self.debugger.live.launched().join(" and $");
            if self.debugger.is_done && !launched.is_empty() {
                terminal.ask(
                    format!(
                        "Leaving ends ${launched}, unless you `release` it first. Leave? (y or n) "
                    ),
                    false,
                );
                let answer = self.await_line(&mut terminal);
                self.debugger.is_done = answer.map_or_else(
                    |error| !matches!(error, ReadlineError::Interrupted),
                    |it| it.trim().starts_with(['y', 'Y']),
                );
            }
        }
        Ok(())
    }

    fn await_line(&mut self, terminal: &mut Terminal) -> Result<String, ReadlineError> {
        loop {
            let input = terminal.inputs.recv_timeout(GLANCE);
            self.interrupted.store(false, Ordering::Relaxed);
            match input {
                Ok(Input::Line(line)) => return line,
                Ok(Input::Tab(text, answer)) => drop(answer.send(self.debugger.complete(&text))),
                Err(RecvTimeoutError::Disconnected) => return Err(ReadlineError::Eof),
                Err(RecvTimeoutError::Timeout) => {
                    let mut news = String::new();
                    self.debugger
                        .live
                        .poll(&mut Console::new(
                            &mut |line| news.extend([line, "\n"]),
                            &self.interrupted,
                        ))
                        .ok();
                    match &mut terminal.printer {
                        _ if news.is_empty() => {}
                        Some(printer) => drop(printer.print(news)),
                        None => drop(write!(io::stdout(), "{news}")),
                    }
                }
            }
        }
    }
}
