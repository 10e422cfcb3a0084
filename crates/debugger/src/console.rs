//! Where a command's output goes, and how a command fails or is stopped.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use wavetrap_report::printable;

pub type Result<T> = std::result::Result<T, Error>;

/// One line: what was wrong, and what to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Console<'a> {
    write: &'a mut dyn FnMut(&str),
    /// Set by Ctrl-C, or by whoever else wants the command to stop.
    interrupted: &'a AtomicBool,
    /// What ranks answered, for programs.
    pub replies: Vec<serde_json::Value>,
}

impl<'a> Console<'a> {
    /// `write` is given each line, without its end.
    pub fn new(write: &'a mut dyn FnMut(&str), interrupted: &'a AtomicBool) -> Self {
        Self { write, interrupted, replies: Vec::new() }
    }

    pub fn interrupted(&self) -> &'a AtomicBool {
        self.interrupted
    }

    /// For a command that has its own answer to Ctrl-C, and goes on.
    pub(crate) fn take_interrupt(&self) -> bool {
        self.interrupted.swap(false, Ordering::Relaxed)
    }

    /// A program's own line, which Ctrl-C must not lose.
    pub(crate) fn output(&mut self, text: &str) {
        (self.write)(&printable(text));
    }

    /// Fails if the command is to stop. A loop that prints nothing calls it now and then.
    pub fn go_on(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }

    pub fn line(&mut self, text: &str) -> Result<()> {
        self.go_on()?;
        (self.write)(&printable(text));
        Ok(())
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        lines.into_iter().try_for_each(|line| self.line(line.as_ref()))
    }

    pub fn warn(&mut self, text: &str) -> Result<()> {
        self.line(&format!("warning: {text}"))
    }
}
