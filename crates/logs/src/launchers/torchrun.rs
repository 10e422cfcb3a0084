//! torchrun's messages, and the table of failed workers that it ends with.

use rustc_hash::FxHashMap;
use wavetrap_model::{Evidence, Facts, Fields, ProcessId, RankSet, Signal, Witness};

use super::{Status, exit};
use crate::{Grammar, Line, Records, Speaker, number, pattern};

pub const WORKERS_FAILED: &str = "failed (exitcode: ";
pub const GIVING_UP: &str = "ChildFailedError:";

/// It says this once for each round of workers that fails.
pub fn is_failure_of_workers(text: &str) -> bool {
    text.contains(WORKERS_FAILED)
}

/// It has no restarts left.
pub fn is_giving_up(text: &str) -> bool {
    text.trim_end().ends_with(GIVING_UP)
}

pub struct Torchrun {
    /// One table for each node, with the row that is being read.
    tables: Records<ProcessId>,
    /// Where the rows of a writer's table start, and whether the first failure's is next.
    starts: FxHashMap<Speaker, (Evidence, bool)>,
}

impl Default for Torchrun {
    fn default() -> Self {
        Self { tables: Records::new(40), starts: FxHashMap::default() }
    }
}

impl Grammar for Torchrun {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            " closing signal SIG",
            "failed (exitcode: ",
            "ChildFailedError",
            "Failures:",
            "Root Cause (first observed",
            "  host      : ",
            "Setting OMP_NUM_THREADS environment variable for each",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.tables.expire(line);
        let text = line.text;
        if text == "Failures:" && self.starts.len() < Facts::MOST_EVENTS {
            self.starts.insert(line.speaker.clone(), (line.evidence(), false));
        } else if text.contains("Root Cause (first observed") {
            self.starts.get_mut(line.speaker).into_iter().for_each(|start| start.1 = true);
        }
        let on_node = || ProcessId { task: line.speaker.task, ..ProcessId::default() };
        if let Some(found) = pattern!(r"process ([0-9]+) closing signal (SIG[A-Z]+)").captures(text)
        {
            let signal = Signal::from_text(&found[2]).unwrap_or(Signal::TERMINATE);
            let process = ProcessId { pid: number(&found, 1), ..on_node() };
            let mut event = exit(line, process, Status::Signal(signal));
            event.witness = Witness::Killed;
            facts.add(event);
        } else if let Some(found) =
            pattern!(r"failed \(exitcode: (-?[0-9]+)\) local_rank: ([0-9]+) \(pid: ([0-9]+)\)")
                .captures(text)
        {
            let process =
                ProcessId { local_rank: number(&found, 2), pid: number(&found, 3), ..on_node() };
            facts.add(exit(line, process, Status::of_return_code(number(&found, 1))));
        } else if let Some(found) = pattern!(r"^\s*host +: (\S+)$").captures(text) {
            let row = ProcessId { host: Some(found[1].to_owned()), ..on_node() };
            // A row that never got its exit code says nothing.
            let _ = self.tables.start(line.speaker, line, row);
            return;
        } else if !text.contains("Setting OMP_NUM_THREADS") && self.row(line, facts).is_none() {
            return;
        }
        facts.nested_launchers = true;
    }

    fn is_reading(&self) -> bool {
        !self.tables.is_empty()
    }
}

impl Torchrun {
    fn row(&mut self, line: &Line<'_>, facts: &mut Facts) -> Option<()> {
        let row = self.tables.get(line.speaker)?;
        let ranks = pattern!(r"^\s*rank +: ([0-9]+) \(local_rank: ([0-9]+)\)");
        if let Some(found) = ranks.captures(line.text) {
            // Two nodes' tables are interleaved, so the host may be the other's.
            if row.rank.is_some() {
                row.host = None;
            }
            row.rank = number(&found, 1).filter(|rank| *rank <= RankSet::MAX_RANK);
            row.local_rank = number(&found, 2);
            return Some(());
        }
        let found =
            pattern!(r"^\s*exitcode +: (-?[0-9]+) \(pid: ([0-9]+)\)").captures(line.text)?;
        let process = ProcessId { pid: number(&found, 2), ..self.tables.end(line.speaker)? };
        facts.identify(&process, &Fields::new());
        let mut event = exit(line, process, Status::of_return_code(number(&found, 1)));
        // The first to fail is printed last. Citing the table's start puts it before the others.
        if self.starts.get(line.speaker).is_some_and(|(_, is_first)| *is_first) {
            event.evidence.splice(..0, self.starts.remove(line.speaker).map(|start| start.0));
        }
        facts.add(event);
        Some(())
    }
}
