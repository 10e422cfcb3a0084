//! The signal handlers of Open MPI and UCX.

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Block, Line, MOST_FRAMES, Speaker, Step, hex, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Frame, Kind, Signal, Witness, base_name};

use super::{glibc_frame, signalled};

pub struct Handler {
    event: Event,
    frames: Vec<Frame>,
    is_ucx: bool,
}

impl Block for Handler {
    const TRIGGERS: &'static [&'static str] = &[
        "] Signal: ",
        "Signal: Segmentation",
        "Signal: Abort",
        "Signal: Bus error",
        "Signal: Floating",
        "Signal: Illegal",
        "Caught signal ",
    ];
    const PATIENCE: u64 = 64;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(
            r"Signal: [A-Za-z ]+ \(([0-9]+)\)$|Caught signal ([0-9]+) \([A-Z][^:)]*(?:: .*?(?: at address (0x[0-9a-f]+|\(nil\)))?)?\)$"
        )
        .captures(line.text)?;
        let mut event = signalled(line, Signal(number(&found, 1).or(number(&found, 2))?));
        event.address = text_of(&found, 3).and_then(hex).filter(|_| event.kind == Kind::Segfault);
        Some(Self { event, frames: Vec::new(), is_ucx: found.get(2).is_some() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text;
        if let Some(address) = text.strip_prefix("Failing at address: ") {
            // For other signals the kernel gives the instruction's address there.
            self.event.address = hex(address).filter(|_| self.event.kind == Kind::Segfault);
        } else if text.starts_with("Signal code:") && text.ends_with(" (0)") {
            // This is `kill`'s code. `abort` and `raise` give -6, whatever the words before it say.
            if self.event.signal == Some(Signal::ABORT) {
                (self.event.kind, self.event.witness) = (Kind::Killed, Witness::Killed);
            }
        } else if text.contains("End of error message")
            || (text.starts_with("=========") && !self.frames.is_empty())
        {
            return Step::Last;
        } else if let Some(frame) = self.next_frame(text) {
            self.frames.push(frame);
        } else if !text.starts_with("Signal code:") && !text.starts_with("==== backtrace") {
            return Step::Foreign;
        }
        Step::Taken
    }

    fn writer(&self, opener: &Speaker) -> Speaker {
        if self.is_ucx {
            Speaker { host: None, pid: None, ..opener.clone() }
        } else {
            opener.clone()
        }
    }

    fn report(self, facts: &mut Facts) {
        let is_in = |frame: &Frame, names: &[&str]| {
            frame
                .module
                .as_deref()
                .is_some_and(|module| names.iter().any(|name| base_name(module).starts_with(name)))
        };
        // The handler's own frames come first, then the signal's return in the C library.
        let handler = self
            .frames
            .iter()
            .take_while(|frame| {
                self.is_ucx
                    && (is_in(frame, &["libucs"])
                        || frame.function.as_deref().is_some_and(|name| name.starts_with("ucs_")))
            })
            .count();
        let is_return = |frame: &Frame| {
            frame.function.is_none()
                && is_in(frame, &["libc.", "libc-", "libpthread", "linux-vdso"])
        };
        let start = handler + usize::from(self.frames.get(handler).is_some_and(is_return));
        facts.add(Event { frames: self.frames[start..].into(), ..self.event });
    }
}

impl Handler {
    /// Only the frame with the next number: another process's may come between.
    fn next_frame(&self, text: &str) -> Option<Frame> {
        let found = pattern!(r"^(?:\[ *([0-9]+)\]| *([0-9]+)) +(.*)").captures(text)?;
        let level: usize = number(&found, 1).or(number(&found, 2))?;
        if level != self.frames.len() || level >= MOST_FRAMES {
            return None;
        }
        // UCX prints this form where it was built with libbfd.
        let Some(detailed) =
            pattern!(r"^(0x[0-9a-f]+) (\S+)\(\) +(\S+):([0-9]+)").captures(&found[3])
        else {
            return glibc_frame(&found[3]);
        };
        let line = number(&detailed, 4).filter(|line| *line != 0);
        Some(Frame {
            file: line.map(|_| detailed[3].to_owned()),
            line,
            ..frame_of_symbol(&detailed[2])
        })
    }
}
