//! torchrun's messages, and the table of failed workers that it ends with.

use wavetrap_model::{Facts, Fields, ProcessId, RankSet, Signal, Witness};

use super::{Status, exit};
use crate::{Grammar, Line, Records, number, pattern};

pub struct Torchrun {
    /// One table for each node, with the row that is being read.
    tables: Records<ProcessId>,
}

impl Default for Torchrun {
    fn default() -> Self {
        Self { tables: Records::new(40) }
    }
}

impl Grammar for Torchrun {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            " closing signal SIG",
            "failed (exitcode: ",
            "ChildFailedError",
            "Root Cause (first observed",
            "  host      : ",
            "Setting OMP_NUM_THREADS environment variable for each",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.tables.expire(line);
        let text = line.text;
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
            facts.add(exit(line, process, status(number(&found, 1))));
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
        facts.add(exit(line, process, status(number(&found, 1))));
        Some(())
    }
}

fn status(exit_code: Option<i32>) -> Status {
    match exit_code {
        Some(code) if code < 0 => Status::Signal(Signal(code.unsigned_abs())),
        Some(code) => Status::Code(code.unsigned_abs()),
        None => Status::Unknown,
    }
}
