//! What the driver prints while it writes a dump, with `CUDA_COREDUMP_SHOW_PROGRESS=1`.

use wavetrap_debuginfo::{frame_of_symbol, kernel};
use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, hex, number, pattern};
use wavetrap_model::{Event, Facts, Fields, Frame, Kind, Witness};

use crate::VENDOR;
use crate::exception::Exception;

pub struct Progress {
    event: Event,
    unit: Fields,
    frames: Vec<Frame>,
}

impl Block for Progress {
    const TRIGGERS: &'static [&'static str] =
        &["coredump: Detected an exception", "coredump: Writing ELF file"];
    const PATIENCE: u64 = 64;

    fn open(line: &Line<'_>) -> Option<Self> {
        let mut event = line.event(Kind::Notice, Witness::Context, Some(VENDOR));
        let detected =
            pattern!(r"Detected an exception of type \S+ \(([0-9]+)\)").captures(line.text);
        if let Some(exception) = detected.and_then(|found| Exception::from_code(number(&found, 1)?))
        {
            (event.kind, event.witness) = (exception.kind(), Witness::Fault);
            event.detail = Some(exception.name());
        }
        let mut progress = Self { event, unit: Fields::new(), frames: Vec::new() };
        progress.dump_path(line.text);
        Some(progress)
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let Some((_, text)) = line.text.split_once("coredump: ") else { return Step::Foreign };
        let is_next_dump =
            text.starts_with("Writing ELF") && self.event.details.get("dump").is_some();
        if text.starts_with("Detected an exception") || is_next_dump {
            return Step::Foreign;
        }
        if let Some(found) = pattern!(r"^\s*- (Device|SM|Warp|PC):? (\S+)").captures(text) {
            match (&found[1], number::<u32>(&found, 2)) {
                ("Device", Some(ordinal)) => self.event.device.set("ordinal", ordinal),
                ("SM", Some(sm)) => self.unit.set("sm", sm),
                ("Warp", Some(warp)) => self.unit.set("warp", warp),
                ("Warp", None) => self
                    .event
                    .note("The faulting warp had already exited, so its thread is unknown."),
                _ => self.event.pc = hex(&found[2]),
            }
        } else if let Some(found) =
            pattern!(r"^\s*#[0-9]+\s+(0x[0-9a-fA-F]+)\s+(\S+)").captures(text)
        {
            if self.frames.len() < MOST_FRAMES {
                self.frames.push(Frame { pc: hex(&found[1]), ..frame_of_symbol(&found[2]) });
                self.event.kernel = Some(kernel(&found[2]));
            }
        } else {
            self.dump_path(text);
        }
        if text.starts_with("All done") { Step::Last } else { Step::Taken }
    }

    fn report(mut self, facts: &mut Facts) {
        if !self.unit.is_empty() {
            self.event.add_unit(self.unit);
        }
        if let (Witness::Context, Some(path)) = (self.event.witness, self.event.details.get("dump"))
        {
            self.event.message =
                Some(format!("a CUDA dump was written to {path}; the log shows no exception"));
        }
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}

impl Progress {
    fn dump_path(&mut self, text: &str) {
        if let Some((_, path)) = text.split_once("Writing ELF file to ") {
            self.event.details.set("dump", path);
        }
    }
}
