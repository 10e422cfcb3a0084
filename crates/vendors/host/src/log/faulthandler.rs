//! Python's report of a fatal signal or error.

use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, number, pattern};
use wavetrap_model::{Event, Facts, Frame, Signal};

use super::signalled;

pub struct Fatal {
    event: Event,
    frames: Vec<Frame>,
    /// Only the thread that it calls current took the signal.
    in_current_thread: bool,
}

impl Block for Fatal {
    const TRIGGERS: &'static [&'static str] = &["Fatal Python error: "];
    const PATIENCE: u64 = 16;

    fn open(line: &Line<'_>) -> Option<Self> {
        let what = line.text.split_once("Fatal Python error: ")?.1;
        let signal = Signal::from_text(what);
        let mut event = signalled(line, signal.unwrap_or(Signal::ABORT));
        event.message = signal.is_none().then(|| what.to_owned());
        Some(Self { event, frames: Vec::new(), in_current_thread: false })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text.trim_start();
        if text.ends_with("(most recent call first):") {
            if !self.frames.is_empty() {
                return Step::Last;
            }
            self.in_current_thread =
                text.starts_with("Current thread") || text.starts_with("Stack (");
        } else if let Some(found) =
            pattern!(r#"^File "(.*)", line ([0-9]+|\?+) in (.+)"#).captures(text)
        {
            if self.in_current_thread && self.frames.len() < MOST_FRAMES {
                self.frames.push(Frame::at(
                    Some(&found[3]),
                    &found[1],
                    number(&found, 2).unwrap_or(0),
                ));
            }
        } else {
            return if text.is_empty() && !self.frames.is_empty() {
                Step::Last
            } else {
                Step::Foreign
            };
        }
        Step::Taken
    }

    fn report(self, facts: &mut Facts) {
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}
