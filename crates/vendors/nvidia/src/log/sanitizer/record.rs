//! One record of compute-sanitizer: a heading, and the lines under it.

use wavetrap_logs::sanitizers::{event, is_from_mpi, is_from_start_up};
use wavetrap_logs::{Line, MOST_FRAMES, hex, pattern, text_of, triple};
use wavetrap_model::{
    Access, Event, Facts, Fields, Frame, Kernel, Nature, RelatedStack, Tally, note,
};

use super::{TOOL, count, frames};
use crate::VENDOR;

pub struct Record {
    event: Event,
    /// Its heading is of no known kind, so it counts only if a thread is named under it.
    is_doubtful: bool,
    /// It is about a thread of a kernel, so its host stack is the launch's.
    is_of_kernel: bool,
    device: Vec<Frame>,
    other_access: Vec<Frame>,
    host: Vec<Frame>,
    /// A second host stack, which tells of an allocation, has begun.
    is_past_stacks: bool,
}

impl Record {
    pub fn open(line: &Line<'_>, text: &str) -> Self {
        let text = pattern!(r"^(?i:error|warning|warn): ?(?:\(Warp Level Programming\) )?")
            .replace(text, "");
        let new = |nature, name: &str, is_of_kernel| Self {
            event: event(line, VENDOR, TOOL, nature, name),
            is_doubtful: false,
            is_of_kernel,
            device: Vec::new(),
            other_access: Vec::new(),
            host: Vec::new(),
            is_past_stacks: false,
        };
        let bad_access = pattern!(
            r"^(Potential invalid|Invalid|Uninitialized) __(\w+?)__ (?:memory )?(\w+) of size ([0-9,]+)"
        );
        let mut record;
        if let Some(found) = bad_access.captures(&text) {
            let nature = if &found[1] == "Invalid" { Nature::Fatal } else { Nature::Survived };
            record = new(nature, &slug(&format!("{} {} access", &found[1], &found[2])), true);
            record.event.access = access(&found[3]);
            record.tally().measure("access_size", count(&found[4]));
        } else if let Some(found) = pattern!(r"^Race reported between (\w+) access at (.+)").captures(&text) {
            record = new(Nature::Race, "data-race", true);
            record.event.access = access(&found[1]);
            record.device.push(frames::device(&found[2]));
        } else if let Some(found) = pattern!(r"^Potential (\w+) hazard detected.*? at __\w+ (0x[0-9a-f]+)").captures(&text) {
            record = new(Nature::Race, &format!("{}-hazard", &found[1]), true);
            record.event.address = hex(&found[2]);
            let block = pattern!(r"in block \((\d+), ?(\d+), ?(\d+)\)").captures(&text);
            let block = block.and_then(|block| triple(&block, 1));
            record.event.details = Fields::new().with_known("block", block);
        } else if let Some(found) = pattern!(r#"^Program hit (.+?) \(error [0-9]+\)(?: due to "([^"]*)")?"#).captures(&text) {
            let nature = if is_sticky(&found[0]) { Nature::Aftermath } else { Nature::FailedCall };
            record = new(nature, &found[1], false);
            record.event.message = text_of(&found, 2).map(str::to_owned);
            record.name_call(&text);
        } else if let Some(found) = pattern!(r"^Leaked (?:([0-9,]+) bytes(?: at (0x[0-9a-f]+))?|an? )").captures(&text) {
            record = new(Nature::Leak, "leak", false);
            record.tally().measure("leaked_bytes", text_of(&found, 1).and_then(count));
            record.event.address = text_of(&found, 2).and_then(hex);
            record.event.message = found.get(1).is_none().then(|| text.to_string());
            record.name_allocation(text.split_once(" called ").map(|(_, name)| name));
        } else if let Some(found) = pattern!(r"^Unused (?:\w+ )?memory in allocation (?:(0x[0-9a-f]+) )?(?:called (.*) )?of size ([0-9,]+)").captures(&text) {
            let name = if text.contains("__shared__") { "unused-shared-memory" } else { "unused-memory" };
            record = new(Nature::Survived, name, false);
            record.event.address = text_of(&found, 1).and_then(hex);
            record.tally().measure("region_size", count(&found[3]));
            record.name_allocation(text_of(&found, 2));
        } else {
            let known = [
                ("Malloc/Free error", "bad-device-free", Nature::Fatal),
                ("Barrier error detected", "barrier-error", Nature::Fatal),
                ("Deadlock detected", "deadlock", Nature::Fatal),
                ("Host API ", "host-api-memory-access", Nature::Survived),
            ];
            let known = known.into_iter().find(|(start, ..)| text.starts_with(start));
            let (name, nature) = known.map_or((slug(&text), Nature::Fatal), |it| (it.1.into(), it.2));
            record = new(nature, &name, nature == Nature::Fatal);
            record.is_doubtful = known.is_none();
            let (words, place) = text.split_once(" called by threads starting at ").unwrap_or((&text, ""));
            record.event.message = Some(words.to_owned());
            if name == "deadlock" {
                record.add_thread(place);
                record.device.extend(place.split_once(" at ").map(|(_, place)| frames::device(place)));
            }
        }
        record
    }

    /// It is known to be a report, whatever its heading.
    pub fn confirm(&mut self) {
        self.is_doubtful = false;
    }

    fn tally(&mut self) -> &mut Tally {
        self.event.tally.as_mut().expect("made by `event`")
    }

    fn name_allocation(&mut self, name: Option<&str>) {
        name.into_iter().for_each(|name| self.event.details.set("variable", name));
    }

    /// The program's own output can push the end of a heading onto a line without the prefix.
    pub fn name_call(&mut self, text: &str) -> bool {
        let is_call = matches!(self.tally().nature, Nature::FailedCall | Nature::Aftermath);
        let call = pattern!(r"API call to (\w+)").captures(text);
        let Some(call) = call.filter(|_| is_call && self.event.details.get("call").is_none())
        else {
            return false;
        };
        self.event.details.set("call", &call[1]);
        self.event.detail =
            self.event.detail.take().map(|name| format!("{name} from {}", &call[1]));
        true
    }

    fn add_thread(&mut self, text: &str) {
        let thread =
            pattern!(r"^\((\d+), ?(\d+), ?(\d+)\)(?: in block \((\d+), ?(\d+), ?(\d+)\))?");
        let Some(found) = thread.captures(text) else { return };
        let (thread, block) = (triple(&found, 1), triple(&found, 4));
        self.tally().measure("thread", thread.map(|thread| thread[0].into()));
        self.tally().measure("block_x", block.map(|block| block[0].into()));
        let block = block.map(Into::into).or(self.event.details.get("block").cloned());
        self.event.add_unit(Fields::new().with_known("block", block).with_known("thread", thread));
        self.is_doubtful = false;
    }

    /// Returns whether the line is part of it.
    pub fn extend(&mut self, text: &str, is_indented: bool) -> bool {
        let push = |stack: &mut Vec<Frame>, frame| {
            stack.extend((stack.len() < MOST_FRAMES).then_some(frame))
        };
        if let Some(frame) = text.strip_prefix("Host Frame:") {
            if !self.is_past_stacks {
                push(&mut self.host, frames::host(frame.trim()));
            }
        } else if let Some(place) = text.strip_prefix("at ").or(text.strip_prefix("Device Frame:"))
        {
            let stack = if self.other_access.is_empty() {
                &mut self.device
            } else {
                &mut self.other_access
            };
            push(stack, frames::device(place.trim()));
        } else if let Some(thread) = text.strip_prefix("by thread ") {
            self.add_thread(thread);
        } else if text.starts_with("Saved host backtrace") {
            self.is_past_stacks = !self.host.is_empty();
        } else if let (Some(module), Some(frame)) = (text.strip_prefix("in "), self.host.last_mut())
        {
            frame.module.get_or_insert_with(|| module.to_owned());
        } else {
            return self.race(text).or_else(|| self.address(text)).is_some() || is_indented;
        }
        true
    }

    fn race(&mut self, text: &str) -> Option<()> {
        let found =
            pattern!(r"^(?:and )?(Read|Write) (?:access|Thread (.*?)) at (.+)").captures(text)?;
        if self.device.is_empty() {
            self.event.access = access(&found[1]);
            self.device.push(frames::device(&found[3]));
        } else if self.other_access.is_empty() {
            self.other_access.push(frames::device(&found[3]));
        } else if self.event.notes.len() < 8 {
            self.event.note(note!(
                "nvidia.other-race",
                "It also races with {place}.",
                place = name(frames::device(&found[3]))
            ));
        }
        text_of(&found, 2).into_iter().for_each(|thread| self.add_thread(thread));
        let hazards = pattern!(r"\[([0-9,]+) hazards?\]").captures(text);
        self.tally().measure("hazards", hazards.and_then(|found| count(&found[1])));
        Some(())
    }

    fn address(&mut self, text: &str) -> Option<()> {
        if let Some(found) =
            pattern!(r"^(?:Address|Access (?:at|to)) (0x[0-9a-f]+)(?: is (.+))?").captures(text)
        {
            self.event.address = hex(&found[1]);
            let reason = text_of(&found, 2).map(|reason| format!("the address is {reason}"));
            self.event.message = self.event.message.take().or(reason);
            return Some(());
        }
        if let Some(bytes) = text.strip_prefix("Not written ") {
            let all = self.tally().ranges.get("region_size").map(|range| range.0);
            let bytes =
                if bytes.starts_with("any") { all } else { count(bytes.split(' ').next()?) };
            self.tally().measure("unused_bytes", bytes);
            return Some(());
        }
        let nearest = pattern!(
            r"^and is (?:([0-9,]+) bytes )?(after|before|inside) the nearest allocation at (0x[0-9a-f]+).* of size ([0-9,]+)"
        );
        let found = nearest.captures(text)?;
        let inside =
            self.event.address.zip(hex(&found[3])).and_then(|(at, start)| at.checked_sub(start));
        let (side, distance) = match &found[2] {
            "after" => ("bytes_after", text_of(&found, 1).and_then(count)),
            "before" => ("bytes_before", text_of(&found, 1).and_then(count)),
            _ => ("bytes_inside", inside),
        };
        self.tally().measure(side, distance);
        self.tally().measure("region_size", count(&found[4]));
        Some(())
    }

    /// Returns whether it was a report at all.
    pub fn finish(mut self, has_ended: bool, facts: &mut Facts) -> bool {
        if self.is_doubtful {
            return false;
        }
        let lacks_place = self.is_of_kernel && self.device.is_empty();
        // With only the launch's stack to come, nothing that matters is missing.
        let lacks_caller = !has_ended && !self.is_of_kernel;
        self.tally().incomplete = u64::from(lacks_place || lacks_caller);
        let is_noise = match self.tally().nature {
            Nature::FailedCall => is_from_mpi(&self.host),
            Nature::Leak => is_from_mpi(&self.host) || is_from_start_up(&self.host),
            _ => false,
        };
        if is_noise {
            self.tally().nature = Nature::Noise;
        }
        let Self { mut event, device, other_access, host, .. } = self;
        let (own, launch) = if self.is_of_kernel { (device, host) } else { (host, Vec::new()) };
        let kernel = own.iter().rev().filter_map(|frame| frame.function.as_ref());
        let mut kernel = kernel.filter(|name| self.is_of_kernel && !name.starts_with("NVIDIA "));
        event.kernel =
            kernel.next().map(|name| Kernel { symbol: name.clone(), name: name.clone() });
        event.frames = own.into();
        for (label, frames) in [("other_access_at", other_access), ("launched_at", launch)] {
            event.related.extend(
                (!frames.is_empty()).then(|| RelatedStack { label, frames: frames.into() }),
            );
        }
        facts.add(event);
        true
    }
}

fn access(word: &str) -> Option<Access> {
    let kinds = [Access::Read, Access::Write, Access::Atomic];
    kinds.into_iter().find(|kind| word.eq_ignore_ascii_case(kind.name()))
}

/// `illegal-instruction`: the first words, but no numbers, which differ from run to run.
fn slug(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words =
        words.filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()));
    words.take(6).collect::<Vec<_>>().join("-").to_lowercase()
}

/// Whether a text names an error that outlives the kernel that caused it.
fn is_sticky(text: &str) -> bool {
    pattern!(
        r"(?i)(?:cudaError|CUDA_ERROR_)(?:Illegal|Assert|ECC_?Unc|Nvlink|Misaligned|Launch_?(?:Fail|Time)|Unknown|Hardware_?Stack|Invalid_?(?:Address_?Space|Pc)|Contained)|illegal memory access|unspecified launch failure"
    )
    .is_match(text)
}
