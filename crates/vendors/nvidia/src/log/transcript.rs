//! A pasted cuda-gdb session: the exception, the focus and the stack.

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, gdb, hex, number, pattern, triple};
use wavetrap_model::{Event, Facts, Fields, Frame, Kernel, Kind, Witness, base_name};

use crate::VENDOR;
use crate::exception::Exception;

pub struct Stop {
    event: Event,
    /// Each frame's text. gdb folds a long one over several lines.
    frames: Vec<String>,
    in_frame: bool,
    /// The function of the error PC.
    function: Option<String>,
}

impl Block for Stop {
    const TRIGGERS: &'static [&'static str] = &[
        "CUDA Exception: ",
        "focus set to CUDA kernel",
        "Switching focus to CUDA kernel",
        "signal CUDA_EXCEPTION_",
    ];
    const PATIENCE: u64 = 12;

    fn open(line: &Line<'_>) -> Option<Self> {
        let event = line.event(Kind::Hang, Witness::Remark, Some(VENDOR));
        let mut stop = Self { event, frames: Vec::new(), in_frame: false, function: None };
        (stop.extend(line) == Step::Taken).then_some(stop)
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text;
        let was_in_frame = std::mem::take(&mut self.in_frame);
        if let Some((_, name)) = text.split_once("CUDA Exception: ") {
            if self.event.witness == Witness::Fault {
                return Step::Foreign;
            }
            self.exception(name.trim_end_matches('.'));
        } else if let Some(found) =
            pattern!(r"signal CUDA_EXCEPTION_[0-9]+, (.*?)\.?$").captures(text)
        {
            self.exception(&found[1]);
        } else if let Some(found) = pattern!(r"triggered at PC (0x[0-9a-f]+)\s*(.*)").captures(text)
        {
            self.event.pc = hex(&found[1]);
            self.function =
                Some(found[2].to_owned()).filter(|name| name.contains(char::is_alphabetic));
        } else if text.contains(" to CUDA kernel ") {
            self.focus(text);
        } else if self.is_next_frame(text) {
            self.frames.push(text.to_owned());
            self.in_frame = true;
        } else if let (true, Some(frame)) =
            (was_in_frame && !ends_a_frame(text), self.frames.last_mut())
        {
            frame.push_str(if text.starts_with(' ') { " " } else { "" });
            frame.push_str(text.trim_start());
            self.in_frame = frame.len() < 1 << 16;
        } else {
            return Step::Foreign;
        }
        Step::Taken
    }

    fn report(mut self, facts: &mut Facts) {
        let frames: Vec<Frame> = self.frames.iter().flat_map(|text| frames_of(text)).collect();
        let launched = self
            .frames
            .iter()
            .find(|text| text.contains("<<<"))
            .and_then(|text| gdb::frame(text)?.function);
        let name = launched.or(self.function.as_deref().map(gdb::function_name));
        let event = &mut self.event;
        event.kernel = name.map(|name| Kernel { symbol: name.clone(), name });
        if event.witness == Witness::Remark {
            let kernel = event.kernel.as_ref().map_or("a kernel", |kernel| &kernel.name);
            let place = frames
                .first()
                .and_then(Frame::short_place)
                .map_or(String::new(), |place| format!(" at {place}"));
            event.message =
                Some(format!("cuda-gdb shows no exception: {kernel} was running{place}"));
            event.infer("kind");
        } else {
            // When the faulting warp has exited, cuda-gdb focuses on some other thread.
            event.infer("units");
            if frames.first().is_some_and(|frame| frame.line.is_some() && frame.pc != event.pc) {
                event.infer("source");
                event.note("cuda-gdb shows where the lane had got to, which can be past the faulting instruction.");
            }
        }
        facts.add(Event { frames: frames.into(), ..self.event });
    }
}

impl Stop {
    fn exception(&mut self, name: &str) {
        // Releases differ in hyphens and capitals.
        let letters = |name: &str| {
            name.to_lowercase().replace(|character: char| !character.is_alphabetic(), "")
        };
        let known = (1..)
            .map(Exception)
            .take_while(|code| code.is_known())
            .find(|code| letters(&code.name()) == letters(name));
        let unnamed =
            if name.starts_with("Assertion") { Kind::DeviceAssert } else { Kind::DeviceException };
        (self.event.kind, self.event.witness) =
            (known.map_or(unnamed, Exception::kind), Witness::Fault);
        self.event.detail = Some(name.to_owned());
    }

    /// Only the first focus is the stop's: later ones are the user looking around.
    fn focus(&mut self, text: &str) -> Option<()> {
        let found = pattern!(
            r"block \(([0-9]+),([0-9]+),([0-9]+)\), thread \(([0-9]+),([0-9]+),([0-9]+)\), device ([0-9]+), sm ([0-9]+), warp ([0-9]+)"
        )
        .captures(text)
        .filter(|_| self.event.units.is_empty())?;
        self.event.device.set("ordinal", number::<u32>(&found, 7)?);
        let unit = Fields::new()
            .with("sm", number::<u32>(&found, 8)?)
            .with("warp", number::<u32>(&found, 9)?);
        self.event
            .add_unit(unit.with("block", triple(&found, 1)?).with("thread", triple(&found, 4)?));
        Some(())
    }

    /// A `bt` repeats frame 0, and a live stop prints it without a number.
    fn is_next_frame(&self, text: &str) -> bool {
        let is_unnumbered =
            self.frames.is_empty() && text.contains("<<<") && gdb::frame(text).is_some();
        let level = pattern!(r"^#([0-9]+) ").captures(text).and_then(|found| number(&found, 1));
        self.frames.len() < MOST_FRAMES && (is_unnumbered || level == Some(self.frames.len()))
    }
}

/// A source line, a prompt, a table or another frame.
fn ends_a_frame(text: &str) -> bool {
    text.is_empty()
        || pattern!(r"^(?:[0-9]+\s|#[0-9]|\(cuda-gdb\)|\[|\s*Kernel Parent|[A-Z][a-z]+[ :])")
            .is_match(text)
}

/// cuda-gdb adds one level of inlining: `at FILE:LINE in FUNCTION inlined from FILE:LINE`.
fn frames_of(text: &str) -> Vec<Frame> {
    let Some(outer) = gdb::frame(text) else { return Vec::new() };
    let Some(found) = pattern!(r" in (\S+) inlined from (\S+):([0-9]+)").captures(text) else {
        return vec![outer];
    };
    // It leaves out the caller's folder.
    let caller_file = outer.file.as_deref().filter(|file| base_name(file) == &found[2]);
    let caller = Frame::at(None, caller_file.unwrap_or(&found[2]), number(&found, 3).unwrap_or(0));
    let inner = Frame {
        file: outer.file,
        line: outer.line,
        pc: outer.pc,
        inlined: true,
        ..frame_of_symbol(&found[1])
    };
    vec![inner, caller]
}
