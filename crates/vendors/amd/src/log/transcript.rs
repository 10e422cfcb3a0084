//! A pasted rocgdb session.

use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, gdb, number, pattern, triple};
use wavetrap_model::{Event, Facts, Fields, Frame, Kernel, Kind, Sample, Signal, Witness};

use crate::VENDOR;

/// A signal, which is a wave's only if the focus then moves to one.
pub struct Stop {
    event: Event,
    frames: Vec<Frame>,
}

/// A wave's or a lane's name as rocgdb prints it, and what follows it on the line.
fn unit(text: &str) -> Option<(Fields, &str)> {
    let found = pattern!(
        r"AMDGPU (?:Wave|Lane|Thread) [0-9?]+:[0-9?]+:[0-9?]+:([0-9]+)(?:/([0-9]+))? \((?:([0-9]+),([0-9]+),([0-9]+)|[?,]+)\)(?:\[([0-9]+),([0-9]+),([0-9]+)\]|/[0-9?]+)?"
    )
    .captures(text)?;
    let unit = Fields::new()
        .with("wave", number::<u64>(&found, 1)?)
        .with_known("block", triple(&found, 3))
        .with_known("lanes", found.get(2).map(|lane| lane.as_str()))
        .with_known("thread", triple(&found, 6));
    Some((unit, &text[found.get(0)?.end()..]))
}

impl Block for Stop {
    const TRIGGERS: &'static [&'static str] = &[" received signal SIG"];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let signal = Signal::from_text(line.text.split_once(" received signal ")?.1)?;
        let kind = match signal.kind() {
            Kind::Segfault => Kind::IllegalAddress,
            Kind::Abort => Kind::DeviceAssert,
            Kind::Killed => return None,
            kind => kind,
        };
        let event = Event {
            detail: Some(signal.to_string()),
            ..line.event(kind, Witness::Fault, Some(VENDOR))
        };
        Some(Self { event, frames: Vec::new() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        if self.event.units.is_empty() {
            let focus = line.text.strip_prefix("[Switching to ").and_then(unit);
            return focus.map_or(Step::Foreign, |(unit, _)| {
                self.event.add_unit(unit);
                Step::Taken
            });
        }
        // The stop's own line has no number, and a `bt` then repeats it as frame 0.
        let is_next =
            self.frames.is_empty() || line.text.starts_with(&format!("#{} ", self.frames.len()));
        match gdb::frame(line.text).filter(|_| is_next && self.frames.len() < MOST_FRAMES) {
            Some(frame) => self.frames.push(frame),
            None => return Step::Foreign,
        }
        Step::Taken
    }

    fn report(mut self, facts: &mut Facts) {
        if self.event.units.is_empty() {
            return;
        }
        let outermost = self.frames.last().and_then(|frame| frame.function.clone());
        self.event.kernel = outermost.map(|name| Kernel { symbol: name.clone(), name });
        self.event.pc = self.frames.first().and_then(|frame| frame.pc);
        if self.event.kind == Kind::IllegalAddress && !self.frames.is_empty() {
            self.event.infer("source");
            self.event.note("A wave stops some way past a bad access, unless rocgdb had `set amdgpu precise-memory on`.");
        }
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}

/// The rows of `info threads`: one wave each, with where it stands.
pub struct Listing(Vec<Sample>);

impl Block for Listing {
    const TRIGGERS: &'static [&'static str] = &["AMDGPU Wave "];
    const PATIENCE: u64 = 2;

    fn open(line: &Line<'_>) -> Option<Self> {
        let mut listing = Self(Vec::new());
        (listing.extend(line) == Step::Taken).then_some(listing)
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let row = unit(line.text).filter(|_| line.text.contains("AMDGPU Wave "));
        let Some((unit, rest)) = row else { return Step::Foreign };
        let Some(frame) = gdb::frame(rest.rsplit_once("\"  ").map_or(rest, |(_, place)| place))
        else {
            return Step::Foreign;
        };
        match self.0.iter_mut().take(1024).find(|sample| sample.frames[0] == frame) {
            Some(sample) => sample.count += 1,
            None => self.0.push(Sample {
                process: line.speaker.clone(),
                vendor: Some(VENDOR),
                frames: [frame].into(),
                count: 1,
                unit,
                evidence: Some(line.evidence()),
                ..Sample::default()
            }),
        }
        Step::Taken
    }

    fn report(self, facts: &mut Facts) {
        facts.samples.extend(self.0);
    }
}
