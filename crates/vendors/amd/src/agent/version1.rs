//! The first debug agent, of ROCm 1.9 to 3.3. It prints one wave for each PC, with a full listing.

use wavetrap_logs::{Line, hex, number, pattern};
use wavetrap_model::{Access, Event, Fields, Frame, Kind, Witness, note};

use crate::VENDOR;

pub const START: &str = "Memory access fault by GPU agent: ";

#[derive(Debug)]
pub struct Report {
    pub event: Event,
    function: Option<String>,
    /// The frame of the instructions that follow.
    source: Frame,
    /// Runs of instructions with one source, by their first offset.
    runs: Vec<(u64, Frame)>,
    pub is_complete: bool,
}

impl Report {
    pub fn start(line: &Line<'_>) -> Option<Self> {
        let name = line.text.split_once(START)?.1.trim().trim_start_matches("AMD ");
        let mut event = line.event(Kind::IllegalAddress, Witness::Fault, Some(VENDOR));
        event.device = Fields::new().with("name", name);
        Some(Self {
            event,
            function: None,
            source: Frame::default(),
            runs: Vec::new(),
            is_complete: false,
        })
    }

    /// Whether the line was a part of the report.
    pub fn read(&mut self, text: &str) -> bool {
        let event = &mut self.event;
        if let Some(node) = text.strip_prefix("Node: ").and_then(|it| it.trim().parse::<u32>().ok())
        {
            event.device.set("kfd_node", node);
        } else if let Some(found) =
            pattern!(r"^Address: 0x([0-9A-F]*)xxx(?: \((.*?);?\))?").captures(text)
        {
            (event.address, event.address_is_page) = (hex(&format!("{}000", &found[1])), true);
            event.message = found.get(2).map(|reasons| reasons.as_str().replace(';', "; "));
            event.access = text.contains("write access").then_some(Access::Write);
        } else if let Some(found) =
            pattern!(r"^(\d+) wavefront\(s\) found .*@PC: (\w+)").captures(text)
        {
            event.unit_count = event.unit_count.saturating_add(number(&found, 1).unwrap_or(0));
            event.pc = event.pc.or(hex(&found[2]));
        } else if let Some(offset) =
            text.strip_prefix("Faulty PC offset: ").and_then(|it| hex(it.trim()))
        {
            let run = self.runs.iter().rfind(|(start, _)| *start <= offset);
            let frame = run.map(|(_, frame)| frame.clone()).unwrap_or_default();
            event.kernel = frame.function.as_deref().map(wavetrap_debuginfo::kernel);
            event.frames = [Frame { offset: Some(offset), pc: event.pc, ..frame }].into();
            event.note(note!(
                "amd.agent-waves",
                "The agent found {count} waves stopped by the fault.",
                count = own(event.unit_count)
            ));
            self.is_complete = true;
        } else {
            return self.read_listing(text)
                || pattern!(r"^(?:Lane 0x| +[sv]\d+: 0x)").is_match(text);
        }
        true
    }

    fn read_listing(&mut self, text: &str) -> bool {
        const MOST_RUNS: usize = 1 << 16;
        if let Some(found) = pattern!(r"// ([0-9A-F]{12}): ").captures(text) {
            let is_new = self.runs.last().is_none_or(|(_, frame)| *frame != self.source);
            if is_new && self.runs.len() < MOST_RUNS {
                self.runs.push((hex(&found[1]).unwrap_or(0), self.source.clone()));
            }
        } else if let Some(found) = pattern!(r"^; (\S+):(\d+)$").captures(text) {
            self.source =
                Frame::at(self.function.as_deref(), &found[1], number(&found, 2).unwrap_or(0));
        } else if let Some(found) = pattern!(r"^(?:[0-9a-f]{16} )?([\w$]+):$").captures(text) {
            // The labels of basic blocks look the same.
            if !found[1].starts_with("BB") {
                self.function = Some(wavetrap_debuginfo::demangle(&found[1]));
                self.source = Frame { function: self.function.clone(), ..Frame::default() };
            }
        } else {
            return false;
        }
        true
    }
}
