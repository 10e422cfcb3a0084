//! Live jobs: each command goes to a set of ranks, and equal answers are printed once.

pub(crate) mod assertions;
pub(crate) mod breakpoints;
pub(crate) mod compare;
pub(crate) mod control;
pub(crate) mod decomposition;
mod inquiry;
pub(crate) mod look;
mod news;
pub(crate) mod python;
mod replies;
mod sets;
pub(crate) mod start;
mod station;
pub(crate) mod threads;
pub(crate) mod values;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use wavetrap_gdb::Jobs;
use wavetrap_model::{Comparison, Frame};
use wavetrap_vendor::Vendor;

use crate::{Console, Result, Sources};
pub use replies::classes;
pub use sets::{Part, Set};
pub(crate) use sets::{define, view};
pub use station::answer;

/// A command that takes several lines, up to `end`.
enum Block {
    Decomposition(String, decomposition::Draft),
    Script(String, assertions::Script),
}

pub struct Live {
    pub jobs: Jobs,
    /// Someone is waiting at the prompt, who can halt ranks and ask again.
    pub is_interactive: bool,
    /// Every comparison that was asked for, and each assertion that failed.
    pub comparisons: Vec<Comparison>,
    vendors: &'static [&'static dyn Vendor],
    sources: Rc<dyn Sources>,
    /// With its name as it was typed. `None` is every rank.
    focus: Option<(String, Set)>,
    sets: BTreeMap<String, Set>,
    breakpoints: Vec<breakpoints::Breakpoint>,
    breakpoints_made: u32,
    decompositions: BTreeMap<String, decomposition::Decomposition>,
    scripts: BTreeMap<String, assertions::Script>,
    tolerance: compare::Tolerance,
    block: Option<Block>,
    /// The processes that have stopped or gone, of which nothing has been said yet.
    changed: Vec<usize>,
    /// By process and thread.
    selections: FxHashMap<(usize, u32), inquiry::Selection>,
    visit: Option<threads::Visit>,
}

impl Live {
    pub fn new(vendors: &'static [&'static dyn Vendor], sources: Rc<dyn Sources>) -> Self {
        Self {
            jobs: Jobs::default(),
            is_interactive: false,
            comparisons: Vec::new(),
            vendors,
            sources,
            focus: None,
            sets: BTreeMap::new(),
            breakpoints: Vec::new(),
            breakpoints_made: 0,
            decompositions: BTreeMap::new(),
            scripts: BTreeMap::new(),
            tolerance: compare::Tolerance::default(),
            block: None,
            changed: Vec::new(),
            selections: FxHashMap::default(),
            visit: None,
        }
    }

    pub fn has_job(&self) -> bool {
        self.jobs.jobs.iter().any(|job| !job.name.is_empty())
    }

    /// The names of the jobs that leaving would end.
    pub fn launched(&self) -> Vec<&str> {
        let is_alive = |job: &usize| {
            self.jobs.of_job(*job).iter().any(|it| !self.jobs.processes[*it].is_gone())
        };
        let alive = (0..self.jobs.jobs.len()).filter(is_alive).map(|job| &self.jobs.jobs[job]);
        alive.filter(|job| job.is_launched).map(|job| job.name.as_str()).collect()
    }

    /// What the prompt shows of the state: a block that is open, or a narrowed focus.
    pub fn prompt(&self) -> Option<&str> {
        self.block.as_ref().map(|_| "...").or(self.focus.as_ref().map(|(name, _)| name.as_str()))
    }

    pub fn has_open_block(&self) -> bool {
        self.block.is_some()
    }

    /// Returns whether one was open.
    pub(crate) fn drop_block(&mut self) -> bool {
        self.block.take().is_some()
    }

    /// Takes the line if a block is open.
    pub(crate) fn continue_block(&mut self, line: &str) -> Option<Result<()>> {
        Some(match (self.block.take()?, line) {
            (Block::Decomposition(name, draft), "end") => {
                draft.finish().map(|it| drop(self.decompositions.insert(name, it)))
            }
            (Block::Script(name, script), "end") => {
                self.scripts.insert(name, script);
                Ok(())
            }
            (mut block, _) => {
                let outcome = match &mut block {
                    Block::Decomposition(_, draft) => draft.add(line),
                    Block::Script(_, script) => script.add(line),
                };
                self.block = Some(block);
                outcome
            }
        })
    }

    /// The index of the innermost frame that is the user's and has a line.
    pub fn users_frame(&self, frames: &[Frame]) -> Option<usize> {
        frames.iter().position(|frame| {
            frame.line.is_some() && !self.vendors.iter().any(|it| it.is_runtime_frame(frame))
        })
    }

    /// Says what has happened since the last command.
    pub fn poll(&mut self, console: &mut Console<'_>) -> Result<()> {
        self.jobs.listen(false);
        self.hear(console)?;
        self.report(console)
    }
}
