//! The reports of our own preloaded check of HIP's memory calls.

use wavetrap_logs::sanitizers::{event, is_from_mpi};
use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, hex, number, pattern, text_of};
use wavetrap_model::{Access, Event, Facts, Frame, Nature, ProcessId, RelatedStack, Tally};

use crate::VENDOR;

const TOOL: &str = "hip-check";

pub struct Report {
    event: Event,
    call: String,
    /// The call's own comes first, and has no label.
    stacks: Vec<(&'static str, Vec<Frame>)>,
    has_ended: bool,
}

impl Report {
    fn tally(&mut self) -> &mut Tally {
        self.event.tally.as_mut().expect("made by `event`")
    }

    fn read(&mut self, text: &str) -> Option<()> {
        if let Some(found) =
            pattern!(r"^#[0-9]+ (.+)\+(0x[0-9a-f]+)(?: \(BuildId: ([0-9a-f]+)\))?$").captures(text)
        {
            let (_, frames) = self.stacks.last_mut().filter(|it| it.1.len() < MOST_FRAMES)?;
            let (module, offset) = (Some(found[1].to_owned()), hex(&found[2]));
            let build_id = text_of(&found, 3).map(Into::into);
            frames.push(Frame { module, offset, build_id, ..Frame::default() });
        } else if let Some(heading) = text.strip_suffix(" at:") {
            let labels = [("called", ""), ("freed", "freed_at"), ("allocated", "allocated_at")];
            let (_, label) = labels.into_iter().find(|(word, _)| *word == heading)?;
            self.stacks
                .iter()
                .all(|it| it.0 != label)
                .then(|| self.stacks.push((label, Vec::new())));
        } else if let Some(found) = pattern!(r"^(read|write) of ([0-9]+) bytes$").captures(text) {
            self.event.access =
                Some(if &found[1] == "read" { Access::Read } else { Access::Write });
            self.tally().measure("access_size", number(&found, 2));
        } else if let Some(found) =
            pattern!(r"^([0-9]+) bytes into a block of ([0-9]+) bytes from (\w+)$").captures(text)
        {
            self.tally().measure("bytes_inside", number(&found, 1));
            self.tally().measure("region_size", number(&found, 2));
            self.event.details.set("allocator", &found[3]);
        } else if let Some(address) = text.strip_prefix("address ") {
            self.event.address = hex(address);
        } else {
            match text.strip_prefix("remark: ")? {
                "earlier kernel" => self.tally().nature = Nature::Aftermath,
                "poisoned" => self.event.note("AddressSanitizer says that the host's buffer is too short, or freed."),
                "not from HIP" => self.event.note("HIP refused the pointer, and none of its allocators was seen to return it: `malloc` or `new` may have."),
                _ => {}
            }
        }
        Some(())
    }
}

impl Block for Report {
    const TRIGGERS: &'static [&'static str] = &["hip-check: ERROR: "];
    const PATIENCE: u64 = 64;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(
            r"hip-check: ERROR: ([\w-]+) in (\w+), pid ([0-9]+) on ([^ ,]*)(?:, rank ([0-9]+))?"
        )
        .captures(line.text)?;
        let nature = if found[1].contains('-') { Nature::Fatal } else { Nature::FailedCall };
        let mut event = event(line, VENDOR, TOOL, nature, &found[1]);
        event.process.complete(&ProcessId {
            pid: number(&found, 3),
            host: text_of(&found, 4).filter(|host| !host.is_empty()).map(str::to_owned),
            rank: number(&found, 5),
            ..ProcessId::default()
        });
        event.details.set("call", &found[2]);
        Some(Self { event, call: found[2].to_owned(), stacks: Vec::new(), has_ended: false })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        match line.text.split_once("hip-check: ").map(|(_, text)| text.trim()) {
            Some("END") => {
                self.has_ended = true;
                Step::Last
            }
            Some(text) if !text.starts_with("ERROR: ") => {
                self.read(text);
                Step::Taken
            }
            _ => Step::Foreign,
        }
    }

    fn report(mut self, facts: &mut Facts) {
        self.tally().incomplete = (!self.has_ended).into();
        for (label, mut frames) in std::mem::take(&mut self.stacks) {
            if !label.is_empty() {
                self.event.related.push(RelatedStack { label, frames: frames.into() });
                continue;
            }
            if self.tally().nature == Nature::FailedCall
                && is_from_mpi(&frames[..frames.len().min(1)])
            {
                self.tally().nature = Nature::Noise;
            }
            let module = Some(crate::CHECK_LIBRARY.to_owned());
            frames.insert(0, Frame { module, ..Frame::named(&self.call) });
            self.event.frames = frames.into();
        }
        facts.add(self.event);
    }
}
