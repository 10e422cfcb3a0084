//! The debugger's commands. The terminal and the editor are thin layers over [`Debugger`].

mod commands;
mod console;
pub mod dumps;
pub mod expression;
pub mod live;
mod options;
mod plain;
pub mod python;
mod queues;
mod script;
mod source;
mod spelling;

pub use console::{Console, Error, Result};
pub use plain::Plain;
pub use source::Sources;

use std::rc::Rc;

use dumps::Dumps;
use live::Live;
use wavetrap_vendor::Vendor;

pub struct Debugger {
    /// `None` if no dump is open.
    pub dumps: Option<Dumps>,
    /// While it has a job, commands go to that.
    pub live: Live,
    pub sources: Rc<dyn Sources>,
    /// The text of `explain`.
    pub verdict: String,
    /// The user has asked to leave.
    pub is_done: bool,
    /// Only the commands that look at a dump may run.
    pub is_read_only: bool,
    /// Where a bare `list` goes on.
    listing: Option<source::Listing>,
    /// The scripts that `source` is within, outermost first.
    scripts: Vec<std::path::PathBuf>,
}

impl Debugger {
    pub fn new(
        dumps: Option<Dumps>,
        sources: Rc<dyn Sources>,
        verdict: String,
        vendors: &'static [&'static dyn Vendor],
    ) -> Self {
        Self {
            dumps,
            live: Live::new(vendors, sources.clone()),
            sources,
            verdict,
            is_done: false,
            is_read_only: false,
            listing: None,
            scripts: Vec::new(),
        }
    }

    /// Says where the focus is at the start.
    pub fn greet(&mut self, console: &mut Console<'_>) -> Result<()> {
        let Some(dumps) = &self.dumps else { return Ok(()) };
        console.line(self.verdict.lines().next().unwrap_or_default())?;
        for problem in dumps.problems() {
            console.warn(&problem)?;
        }
        dumps::announce(self, console)
    }

    /// Runs one line. An empty one, or a comment, does nothing.
    pub fn execute(&mut self, line: &str, console: &mut Console<'_>) -> Result<()> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        self.live.poll(console)?;
        self.live.continue_block(line).unwrap_or_else(|| commands::execute(self, line, console))
    }

    /// What an empty line after this one stands for at a terminal, as in gdb.
    pub fn repetition(&self, line: &str) -> Option<String> {
        commands::repetition(self, line)
    }

    /// Where the last word of `line` starts, and what it may become.
    pub fn complete(&self, line: &str) -> (usize, Vec<String>) {
        commands::complete(self, line)
    }

    fn dumps(&self) -> Result<&Dumps> {
        self.dumps.as_ref().ok_or_else(no_dump)
    }

    fn dumps_mut(&mut self) -> Result<&mut Dumps> {
        self.dumps.as_mut().ok_or_else(no_dump)
    }
}

fn no_dump() -> Error {
    Error::new(
        "there is nothing to look at; `launch` or `attach` a job, or start with `wavetrap debug PATH`",
    )
}
