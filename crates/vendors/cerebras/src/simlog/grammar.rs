//! Feeds a [`Run`] from a log, and reads what the host program prints when a simulation fails.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use wavetrap_logs::{Grammar, Line, LogReader, Speaker};
use wavetrap_model::Facts;

use super::{RUN_START, Run, stamped};
use crate::{artifacts, explain};

/// After this many lines of something else, only triggers are looked for again.
const PATIENCE: u32 = 64;

struct HostLines;

impl Grammar for HostLines {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["could be a kernel stall", "Stopping due to fatal error: P"]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let event = match line.text.split_once("Stopping due to fatal error: ") {
            Some(_) if stamped(line.text).is_some() => None,
            Some((_, quoted)) => explain::host_fault(line, quoted),
            None => Some(explain::host_stall(line)),
        };
        event.into_iter().for_each(|event| facts.add(event));
    }
}

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![Box::new(SimLog::default()), Box::new(HostLines)]
}

#[derive(Default)]
struct SimLog {
    run: Run,
    patience: u32,
    origin: Option<(Arc<str>, Speaker)>,
    /// Where to leave the run, if it is not to be reported here.
    keep: Option<Sender<Run>>,
}

impl Grammar for SimLog {
    fn triggers(&self) -> Vec<&'static str> {
        // All but the first are for excerpts. Once it has a line, it is given those that follow.
        vec![
            RUN_START,
            "@0 Create from",
            "Stopping due to ",
            "No data movement in the last",
            "(hwtile) ",
            ", Msg: ERROR",
            ", Msg: instruction",
            "ut_instr[",
            "[IS OP] 0x",
            "[IS OP] | ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, _: &mut Facts) {
        let Some((cycle, text)) = stamped(line.text) else {
            self.patience = self.patience.saturating_sub(1);
            return;
        };
        self.patience = PATIENCE;
        self.origin.get_or_insert_with(|| (line.path.clone(), line.speaker.clone()));
        self.run.read(cycle, text, line.number);
    }

    fn is_reading(&self) -> bool {
        self.patience > 0
    }

    fn finish(&mut self, facts: &mut Facts) {
        let run = std::mem::take(&mut self.run);
        if let Some(keep) = &self.keep {
            keep.send(run).ok();
        } else if let Some((path, speaker)) = self.origin.take()
            && let Some(mut event) = explain::of_log(&run, &path)
        {
            event.process = speaker;
            facts.add(event);
        }
    }
}

/// The last run in a file. If the file breaks off, the error is beside it.
pub fn read(path: &Path) -> io::Result<(Run, Option<io::Error>)> {
    let text = artifacts::open(path)?;
    let (keep, runs) = channel();
    let reader = LogReader::new(
        Box::new(move || vec![Box::new(SimLog { keep: Some(keep.clone()), ..SimLog::default() })]),
        Vec::new(),
    );
    let damage = reader.read(&path.to_string_lossy(), text, &mut Facts::default()).err();
    Ok((runs.try_iter().last().unwrap_or_default(), damage))
}
