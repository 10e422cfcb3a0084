//! mssanitizer's reports.

use wavetrap_logs::gdb::function_name;
use wavetrap_logs::sanitizers::{event, set_place};
use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, hex, number, pattern, text_of, triple};
use wavetrap_model::{Access, Event, Facts, Fields, Frame, Kernel, Nature, RelatedStack, Tally};

use crate::VENDOR;

const TOOL: &str = "mssanitizer";

/// How a heading starts, and the name of what it reports.
const HEADINGS: [(&str, &str, Nature); 12] = [
    ("illegal read", "illegal-access", Nature::Fatal),
    ("illegal write", "illegal-access", Nature::Fatal),
    ("illegal free", "illegal-free", Nature::Fatal),
    ("misaligned access", "misaligned-access", Nature::Fatal),
    // One core wrote where another had.
    ("out of bounds", "overlapping-access", Nature::Survived),
    ("uninitialized read", "uninitialized-access", Nature::Survived),
    ("Unused memory", "unused-memory", Nature::Survived),
    ("LeakCheck", "leak", Nature::Leak),
    ("Unpaired ", "unpaired-flag", Nature::Survived),
    ("Redundant ", "redundant-flag", Nature::Survived),
    ("Sync error detected. Divergent", "barrier-error", Nature::Fatal),
    ("Sync error detected", "deadlock", Nature::Fatal),
];

pub struct Report {
    event: Event,
    /// One for each access: its PC and its frames.
    stacks: Vec<(Option<u64>, Vec<Frame>)>,
    /// A list of leaks is one report for each.
    leaks: Vec<Event>,
}

impl Block for Report {
    const TRIGGERS: &'static [&'static str] = &["====== ERROR: ", "====== WARNING: "];
    const PATIENCE: u64 = 64;

    fn open(line: &Line<'_>) -> Option<Self> {
        // compute-sanitizer has the same words after nine.
        let heading = pattern!(r"(?:^|[^=])====== (?:ERROR|WARNING): (.*)").captures(line.text)?;
        let text = &heading[1];
        let hazard = pattern!(r"^Potential (\w+) hazard detected at").captures(text);
        let (name, nature) = match hazard {
            Some(found) => (format!("{}-hazard", &found[1]), Nature::Race),
            None => {
                HEADINGS.iter().find(|it| text.starts_with(it.0)).map(|it| (it.1.into(), it.2))?
            }
        };
        let event = event(line, VENDOR, TOOL, nature, &name);
        let mut report = Self { event, stacks: Vec::new(), leaks: Vec::new() };
        let size = pattern!(r"(?:of size|(memory) of) ([0-9]+)").captures(text);
        if let Some(size) = size {
            let quantity = if size.get(1).is_some() { "unused_bytes" } else { "access_size" };
            tally(&mut report.event).measure(quantity, number(&size, 2));
        }
        report.event.access = access(text);
        report.read_whereabouts(text);
        Some(report)
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let Some(text) = line.text.trim_start().strip_prefix("======") else {
            return Step::Foreign;
        };
        let text = text.trim();
        if text.starts_with(['=']) || text.starts_with("ERROR:") || text.starts_with("WARNING:") {
            return Step::Foreign;
        }
        if text.starts_with("SUMMARY") {
            return Step::Last;
        }
        if let Some(frame) = pattern!(r"^#[0-9]+ (.+?:[0-9]+(?::[0-9]+)?)").captures(text) {
            let stack = self.stacks.last_mut().filter(|stack| stack.1.len() < MOST_FRAMES);
            stack.into_iter().for_each(|stack| stack.1.push(at(&frame[1])));
        } else if tally(&mut self.event).nature == Nature::Leak {
            self.read_leak(line, text);
        } else {
            self.read_whereabouts(text);
        }
        Step::Taken
    }

    fn report(self, facts: &mut Facts) {
        let Self { mut event, stacks, leaks } = self;
        if !leaks.is_empty() {
            return leaks.into_iter().for_each(|leak| facts.add(leak));
        }
        let is_race = tally(&mut event).nature == Nature::Race;
        tally(&mut event).incomplete = u64::from(stacks.len() < if is_race { 2 } else { 1 });
        event.pc = stacks.first().and_then(|stack| stack.0);
        let kernel = event.kernel.as_ref().map(|kernel| kernel.name.clone());
        let mut stacks = stacks.into_iter().map(|(pc, mut frames)| {
            if frames.is_empty() && pc.is_some() {
                frames.push(Frame { function: kernel.clone(), offset: pc, ..Frame::default() });
            }
            frames.into()
        });
        event.frames = stacks.next().unwrap_or_default();
        let label = if is_race { "other_access_at" } else { "also_seen_at" };
        event.related.extend(stacks.next().map(|frames| RelatedStack { label, frames }));
        facts.add(event);
    }
}

impl Report {
    /// The parts of these lines come in many orders.
    fn read_whereabouts(&mut self, text: &str) {
        let event = &mut self.event;
        let kernel = pattern!(
            r#"(?:^at \S+ on \w+(?: when \w+ data)?|hazard detected at \w+|^from \w+ to \w+|^[A-Z_0-9]+|thread\(s\)) in (?:"(.+)"|([^\s:]+))"#
        );
        if let Some(found) = kernel.captures(text).filter(|_| event.kernel.is_none()) {
            let symbol = text_of(&found, 1).or(text_of(&found, 2)).unwrap_or_default();
            let name = wavetrap_debuginfo::demangle(&function_name(symbol));
            event.kernel = Some(Kernel { symbol: symbol.to_owned(), name });
        }
        if let Some(found) = pattern!(r"^at (\w+) on (\w+)|hazard detected at (\w+)").captures(text)
        {
            event.address = text_of(&found, 1).and_then(hex);
            event
                .details
                .set("space", text_of(&found, 2).or(text_of(&found, 3)).unwrap_or_default());
        }
        event.access = event.access.or_else(|| access(text));
        if let Some(found) = pattern!(r"on device ([0-9]+)").captures(text) {
            event.device = Fields::new().with_known("ordinal", number::<u32>(&found, 1));
        }
        let block =
            pattern!(r"in block (?:(\w+)\(([-,0-9]+)\)|([0-9]+) ?\((\w+)\))").captures(text);
        if let Some(found) = block {
            let blocks = text_of(&found, 2).or(text_of(&found, 3)).unwrap_or_default();
            let blocks = wavetrap_model::RankSet::parse(blocks).unwrap_or_default();
            let thread = pattern!(r"[tT]hread ?\((\d+),(\d+),(\d+)\)").captures(text);
            let thread = thread.and_then(|thread| triple(&thread, 1));
            tally(event).measure("thread", thread.map(|thread| thread[0].into()));
            tally(event).measure("block_x", blocks.last().map(u64::from));
            for block in blocks.iter().take(1024) {
                tally(event).measure("block_x", Some(block.into()));
                let unit = Fields::new()
                    .with_known("core_type", text_of(&found, 1).or(text_of(&found, 4)));
                event.add_unit(unit.with("block", block).with_known("thread", thread));
            }
        }
        let code = pattern!(r"pc current (0x[0-9a-f]+)|^code in (\S*:[0-9]+)").captures(text);
        if let Some(found) = code.filter(|_| self.stacks.len() < 3) {
            let place = text_of(&found, 2).map(at).filter(|frame| frame.file.is_some());
            self.stacks.push((text_of(&found, 1).and_then(hex), place.into_iter().collect()));
        }
    }

    fn read_leak(&mut self, line: &Line<'_>, text: &str) {
        if let Some(size) = pattern!(r"leak of ([0-9]+) byte").captures(text) {
            let mut leak = event(line, VENDOR, TOOL, Nature::Leak, "leak");
            tally(&mut leak).measure("leaked_bytes", number(&size, 1));
            tally(&mut leak).incomplete = 1;
            self.leaks.extend((self.leaks.len() < Facts::MOST_EVENTS).then_some(leak));
        } else if let Some(found) =
            pattern!(r"^at (\w+) on \w+(?: allocated in (\S+:[0-9]+))?").captures(text)
            && let Some(leak) = self.leaks.last_mut()
        {
            tally(leak).incomplete = 0;
            leak.address = hex(&found[1]);
            leak.frames =
                text_of(&found, 2).map(at).into_iter().filter(|it| it.line.is_some()).collect();
        }
    }
}

fn tally(event: &mut Event) -> &mut Tally {
    event.tally.as_mut().expect("made by `event`")
}

fn at(place: &str) -> Frame {
    let mut frame = Frame::default();
    set_place(&mut frame, place);
    frame
}

fn access(text: &str) -> Option<Access> {
    let found = pattern!(
        r"\b(?:([rR]ead (?:of|at|Thread)|when reading)|[wW]rite (?:of|at|Thread)|when writing)"
    );
    Some(if found.captures(text)?.get(1).is_some() { Access::Read } else { Access::Write })
}
