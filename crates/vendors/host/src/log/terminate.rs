//! An uncaught C++ exception.

use wavetrap_logs::{Block, Line, Step, pattern};
use wavetrap_model::{Event, Facts, Kind, Signal};

use super::signalled;

pub struct Terminate(Event);

impl Block for Terminate {
    const TRIGGERS: &'static [&'static str] = &["terminate called after throwing"];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let thrown = pattern!(r"throwing an instance of '([^']*)'").captures(line.text)?;
        let kind = if &thrown[1] == "std::bad_alloc" { Kind::OutOfMemory } else { Kind::Exception };
        Some(Self(Event {
            kind,
            // PyTorch's watchdog ends a process so, and other ranks' output may part it from its words.
            is_echo: &thrown[1] == "c10::DistBackendError",
            detail: Some(thrown[1].to_owned()),
            ..signalled(line, Signal::ABORT)
        }))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let Some((_, what)) = line.text.split_once("what():  ") else { return Step::Foreign };
        self.0.message = Some(what.chars().take(1000).collect());
        self.0.is_echo &= what.contains("Some NCCL operations have failed");
        self.0.is_echo |= super::exceptions::is_echo("", what);
        self.0.evidence = vec![line.evidence()];
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}
