//! The debugger on a terminal or in a script: line editing, history, completion and Ctrl-C.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};
use wavetrap_debugger::{Console, Debugger};

use crate::Failure;

const PROMPT: &str = "(wavetrap) ";

pub struct Prompt {
    debugger: Rc<RefCell<Debugger>>,
    interrupted: Arc<AtomicBool>,
    has_failed: bool,
    /// Why stdout takes no more.
    unwritable: Option<io::Error>,
}

impl Prompt {
    pub fn new(debugger: Debugger) -> Result<Self, Failure> {
        let interrupted = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())
            .map_err(|error| Failure(format!("Ctrl-C cannot be caught: {error}")))?;
        Ok(Self {
            debugger: Rc::new(debugger.into()),
            interrupted,
            has_failed: false,
            unwritable: None,
        })
    }

    fn attempt(
        &mut self,
        action: impl FnOnce(&mut Debugger, &mut Console<'_>) -> wavetrap_debugger::Result<()>,
    ) {
        let mut write = |line: &str| {
            if let Err(error) = writeln!(io::stdout(), "{line}") {
                self.unwritable = Some(error);
                self.interrupted.store(true, Ordering::Relaxed);
            }
        };
        let outcome = action(
            &mut self.debugger.borrow_mut(),
            &mut Console::new(&mut write, &self.interrupted),
        );
        if let (Err(error), None) = (outcome, &self.unwritable) {
            self.has_failed = true;
            writeln!(io::stderr(), "error: {error}").ok();
        }
    }

    fn is_over(&self) -> bool {
        self.debugger.borrow().is_done || self.unwritable.is_some()
    }

    pub fn greet(&mut self) {
        self.attempt(Debugger::greet);
    }

    /// Ctrl-C ends a script. In a batch that leaves the rest undone, which is a failure.
    pub fn run_all(&mut self, mut lines: impl Iterator<Item = String>, is_batch: bool) {
        while !self.is_over()
            && let Some(line) = lines.next()
        {
            if self.interrupted.load(Ordering::Relaxed) {
                self.has_failed |= is_batch;
                break;
            }
            self.attempt(|debugger, console| debugger.execute(&line, console));
        }
    }

    pub fn converse(&mut self) -> Result<(), Failure> {
        let failure = |error: ReadlineError| {
            Failure(format!("the terminal cannot be read: {error}; use --batch with -ex"))
        };
        let config =
            Config::builder().completion_type(CompletionType::List).auto_add_history(true).build();
        let mut editor: Editor<Completion, DefaultHistory> =
            Editor::with_config(config).map_err(failure)?;
        editor.set_helper(Some(Completion(self.debugger.clone())));
        // History is a convenience: a home that cannot be written must not get in the way.
        let history = history_file();
        history.iter().for_each(|path| drop(editor.load_history(path)));
        while !self.is_over() {
            let line = match editor.readline(PROMPT) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => "quit".to_owned(),
                Err(error) => return Err(failure(error)),
            };
            history.iter().for_each(|path| drop(editor.append_history(path)));
            self.interrupted.store(false, Ordering::Relaxed);
            self.attempt(|debugger, console| debugger.execute(&line, console));
        }
        Ok(())
    }

    pub fn finish(self, is_batch: bool) -> Result<ExitCode, Failure> {
        match self.unwritable.filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            Some(error) => Err(Failure(format!("cannot write the output: {error}"))),
            None => Ok(ExitCode::from(if is_batch && self.has_failed { 2 } else { 0 })),
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME")
        .or_else(|| Some(folder("HOME")?.join(".local/state")))?
        .join("wavetrap");
    std::fs::create_dir_all(&state).ok().map(|()| state.join("history"))
}

struct Completion(Rc<RefCell<Debugger>>);

impl rustyline::completion::Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, words) = self.0.borrow().complete(&line[..cursor]);
        Ok((start, words.iter().map(|word| wavetrap_report::printable(word)).collect()))
    }
}

impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::Helper for Completion {}
