//! The output of `--xml`, which is only recognised, so that it cannot pass for a clean run.

use wavetrap_logs::{Block, Line, Step};
use wavetrap_model::{Event, Facts, Kind, Witness};

use super::TOOL;
use crate::VENDOR;

/// Holds an event once a record has been seen.
pub struct Xml(Option<Event>);

impl Block for Xml {
    const TRIGGERS: &'static [&'static str] = &["<ComputeSanitizerOutput>"];
    const PATIENCE: u64 = 4;

    fn open(_: &Line<'_>) -> Option<Self> {
        Some(Self(None))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        if !line.text.contains("<record>") {
            return Step::Foreign;
        }
        self.0 = Some(Event {
            message: Some(format!("{TOOL} wrote records as XML, which wavetrap does not read")),
            next_steps: vec![format!("give the text that {TOOL} prints without --xml")],
            ..line.event(Kind::Notice, Witness::Fault, Some(VENDOR))
        });
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        self.0.into_iter().for_each(|event| facts.add(event));
    }
}
