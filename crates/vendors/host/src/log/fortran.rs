//! The runtimes of gfortran and of Intel's compilers.

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Block, Grammar, Line, MOST_FRAMES, Records, Step, hex, number, pattern};
use wavetrap_model::{Event, Facts, Frame, HOST, Kind, Signal, Witness, note};

use super::signalled;

/// gfortran prints neither rank nor pid, so many processes' backtraces can be one text.
pub struct Gfortran {
    open: Records<Tangle>,
}

/// The reports of one writer. Frame numbers are all that tells their lines apart.
#[derive(Default)]
struct Tangle {
    traces: Vec<(Event, Vec<Frame>)>,
    /// The trace that took the last frame, which the next `at` line belongs to.
    last: usize,
    /// From `At line N of file F`, which comes before a runtime error.
    place: Option<Frame>,
    is_mixed: bool,
}

const MOST_TRACES: usize = 1024;

impl Default for Gfortran {
    fn default() -> Self {
        // Long, because glibc prints a whole memory map among them.
        Self { open: Records::new(1000) }
    }
}

impl Grammar for Gfortran {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            "Program received signal SIG",
            "Fortran runtime error: ",
            "At line ",
            "ERROR STOP",
            ": Error allocating ",
            "Operating system error: ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.open.expire(line).into_iter().for_each(|tangle| tangle.report(facts));
        if let Some(found) = pattern!(r"^At line ([0-9]+) of file (\S+)").captures(line.text) {
            self.tangle(line).place =
                Some(Frame::at(None, &found[2], number(&found, 1).unwrap_or(0)));
        } else if let Some(mut event) = opening(line) {
            let tangle = self.tangle(line);
            if let Some(place) = tangle.place.take().filter(|_| event.signal.is_none()) {
                event.frames = [place].into();
            }
            tangle.is_mixed |= tangle.traces.iter().any(|(_, frames)| frames.is_empty());
            tangle.traces.push((event, Vec::new()));
            if tangle.traces.len() >= MOST_TRACES {
                std::mem::take(tangle).report(facts);
            }
        } else if self.open.get(line.speaker).and_then(|tangle| tangle.frame(line.text)).is_some() {
            self.open.extend(line.speaker, line);
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|tangle| tangle.report(facts));
    }
}

impl Gfortran {
    fn tangle(&mut self, line: &Line<'_>) -> &mut Tangle {
        self.open.extend_or_start(line.speaker, line, Tangle::default)
    }
}

fn opening(line: &Line<'_>) -> Option<Event> {
    if let Some((_, message)) = line.text.split_once("Fortran runtime error: ") {
        return Some(runtime_error(line, "Fortran runtime error", message));
    }
    if let Some(stop) = pattern!(r"^ERROR STOP(?: (.*))?$").captures(line.text) {
        let event = runtime_error(line, "ERROR STOP", "");
        let message = stop.get(1).map(|_| line.text.to_owned());
        return Some(Event {
            headline: Some(note!("fortran.error-stop", "{who} reached an ERROR STOP")),
            message,
            ..event
        });
    }
    let allocation = pattern!(
        r"^In file '(.*)', around line ([0-9]+): (Error allocating .*)|^Operating system error: (Cannot allocate memory)"
    );
    if let Some(found) = allocation.captures(line.text) {
        let event =
            runtime_error(line, "Fortran runtime error", found.get(3).or(found.get(4))?.as_str());
        let place = number(&found, 2).map(|at| Frame::at(None, &found[1], at));
        return Some(Event {
            kind: Kind::OutOfMemory,
            frames: place.into_iter().collect(),
            ..event
        });
    }
    // gdb has a comma where gfortran has a colon.
    let found = pattern!(r"Program received signal (SIG[A-Z]+):").captures(line.text)?;
    Some(signalled(line, Signal::from_text(&found[1])?))
}

fn runtime_error(line: &Line<'_>, name: &str, message: &str) -> Event {
    let event = line.event(Kind::Exception, Witness::Fault, Some(HOST));
    Event { detail: Some(name.to_owned()), message: Some(message.to_owned()), ..event }
}

impl Tangle {
    fn frame(&mut self, text: &str) -> Option<()> {
        if let Some(found) = pattern!(r"^\s+at (.+):([0-9]+)$").captures(text) {
            let frame = self
                .traces
                .get_mut(self.last)?
                .1
                .last_mut()
                .filter(|frame| frame.file.is_none())?;
            (frame.file, frame.line) =
                (Some(found[1].to_owned()), number(&found, 2).filter(|line| *line != 0));
            return Some(());
        }
        let found = pattern!(r"^#([0-9]+) +0x([0-9A-Fa-f]+)(?: in (\S+))?(?: at (.+):([0-9]+))?$")
            .captures(text)?;
        let level = number::<usize>(&found, 1).filter(|level| *level < MOST_FRAMES)?;
        let expects = |index: &usize| {
            self.traces.get(*index).is_some_and(|(_, frames)| frames.len() == level)
        };
        self.last = [self.last].into_iter().chain(0..self.traces.len()).find(expects)?;
        let symbol = found.get(3).map(|symbol| symbol.as_str()).filter(|symbol| *symbol != "???");
        self.traces[self.last].1.push(Frame {
            pc: hex(&found[2]),
            file: found.get(4).map(|file| file.as_str().to_owned()),
            line: number(&found, 5),
            ..symbol.map(frame_of_symbol).unwrap_or_default()
        });
        Some(())
    }

    fn report(self, facts: &mut Facts) {
        for (mut event, mut frames) in self.traces {
            // The handler and the signal's return come first, nameless or in the C library's source.
            let is_handler = |frame: &Frame| {
                frame.function.is_none()
                    || frame.file.as_deref().is_some_and(|file| file.contains("sigaction"))
            };
            frames.drain(..frames.iter().take_while(|frame| is_handler(frame)).count());
            if !frames.is_empty() && (frames[0].line.is_some() || event.frames.is_empty()) {
                event.frames = frames.into();
                if self.is_mixed {
                    event.infer("frames");
                    event.note(
                        "Several processes printed at once, so which stack is whose is a guess.",
                    );
                }
            }
            facts.add(event);
        }
    }
}

/// `forrtl: severe (174): ...`, and the table after it.
pub struct Intel {
    event: Event,
    frames: Vec<Frame>,
}

impl Block for Intel {
    const TRIGGERS: &'static [&'static str] = &["forrtl: severe", "forrtl: error"];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(r"forrtl: (?:severe|error) \(([0-9]+)\): (.*)").captures(line.text)?;
        let signal = match number(&found, 1)? {
            174 => Some(11),
            76 => Some(6),
            78 => Some(15),
            69 => Some(2),
            168 => Some(4),
            180 => Some(7),
            65 | 71..=75 => Some(8),
            _ => None,
        };
        let mut event = match signal {
            Some(signal) => signalled(line, Signal(signal)),
            None => runtime_error(line, &format!("Fortran runtime error {}", &found[1]), &found[2]),
        };
        if &found[1] == "41" {
            event.kind = Kind::OutOfMemory;
        }
        Some(Self { event, frames: Vec::new() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let row = pattern!(r"^(\S+) +([0-9A-F]{8,16}) +(\S+) +([0-9]+|Unknown) +(\S+)$");
        let Some(found) = row.captures(line.text).filter(|_| self.frames.len() < MOST_FRAMES)
        else {
            return if line.text.starts_with("Image ") { Step::Taken } else { Step::Foreign };
        };
        let known = |group: usize| Some(&found[group]).filter(|cell| *cell != "Unknown");
        let frame = Frame {
            module: known(1).map(str::to_owned),
            pc: hex(&found[2]),
            line: number(&found, 4),
            file: known(5).map(str::to_owned),
            ..known(3).map(frame_of_symbol).unwrap_or_default()
        };
        // The runtime is linked into the program, so only its names give its frames away.
        let is_handler =
            known(3).is_none_or(|name| name.starts_with("for_") || name.starts_with("tbk_"));
        if !(self.frames.is_empty() && is_handler) {
            self.frames.push(frame);
        }
        Step::Taken
    }

    fn report(self, facts: &mut Facts) {
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}
