//! A pasted gdb session that stopped at a signal.

use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, gdb, pattern};
use wavetrap_model::{Event, Facts, Frame, Signal, Witness};

use super::signalled;

pub struct Stop {
    /// `None` once the focus has moved to something that is no host thread.
    event: Option<Event>,
    frames: Vec<Frame>,
}

impl Block for Stop {
    const TRIGGERS: &'static [&'static str] =
        &[" received signal SIG", "Program terminated with signal"];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let stopped = pattern!(
            r#"^(?:Program|Thread [0-9.]+(?: ".*")?) (?:received|terminated with) signal (SIG[A-Z]+), "#
        );
        let event = signalled(line, Signal::from_text(&stopped.captures(line.text)?[1])?);
        (event.witness == Witness::Fault).then_some(Self { event: Some(event), frames: Vec::new() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text;
        if text.starts_with("[Switching ") && self.frames.is_empty() {
            if !pattern!(r"^\[Switching to (?:Thread 0x|LWP |process )").is_match(text) {
                self.event = None;
            }
            return Step::Taken;
        }
        let is_next =
            self.frames.is_empty() || text.starts_with(&format!("#{} ", self.frames.len()));
        gdb::frame(text).filter(|_| is_next && self.frames.len() < MOST_FRAMES).map_or(
            Step::Foreign,
            |frame| {
                self.frames.push(frame);
                Step::Taken
            },
        )
    }

    fn report(self, facts: &mut Facts) {
        let frames = self.frames.into();
        self.event
            .map(|event| Event { frames, ..event })
            .into_iter()
            .for_each(|event| facts.add(event));
    }
}
