//! One report while it is being read.

use wavetrap_model::{
    Access, Event, Facts, Fields, Frame, Kernel, Kind, Nature, RelatedStack, Signal, Tally,
    base_name,
};

use super::frame::Numbered;
use super::{header, is_from_start_up};
use crate::{MOST_FRAMES, hex, number, pattern, text_of};

/// The labels of a report's stacks. All but `MAIN` and `UNUSED` appear in JSON.
pub const MAIN: &str = "";
pub const FREED: &str = "freed_at";
pub const ALLOCATED: &str = "allocated_at";
pub const OTHER_ACCESS: &str = "other_access_at";
pub const DEVICE_HEAP: &str = "device_heap_call_at";
pub const UNUSED: &str = "unused";

/// The PC that ROCm gives in place of an allocation's, for memory that is a kernel's LDS.
const LDS_MARK: u64 = 0xffff_ffff_ffff_fffc;
/// Within this distance, two addresses of code are taken to be of one process.
const NEAR: u64 = 1 << 28;
const MOST_PLACES: usize = 16;

pub struct Report {
    pub event: Event,
    /// The stack whose heading has been read, but none of its frames.
    pub awaited: Option<&'static str>,
    /// The number of the next frame, while a stack may go on.
    pub next_frame: Option<u32>,
    /// It has said what the address is.
    pub is_located: bool,
    /// The address is on a stack, so nothing allocated or freed it.
    pub is_on_stack: bool,
    /// Its lines could not be told from another report's.
    pub is_scrambled: bool,
    stacks: Vec<(&'static str, Vec<Frame>)>,
    /// Addresses of its code, which differ from process to process.
    pcs: Vec<u64>,
    /// Where its modules are loaded, as far as frames have said.
    bases: Vec<(String, u64)>,
    block: Option<[u64; 3]>,
    is_lds: bool,
}

impl Report {
    pub fn new(event: Event) -> Box<Self> {
        Box::new(Self {
            pcs: event.pc.into_iter().collect(),
            event,
            awaited: Some(MAIN),
            next_frame: None,
            is_located: false,
            is_on_stack: false,
            is_scrambled: false,
            stacks: Vec::new(),
            bases: Vec::new(),
            block: None,
            is_lds: false,
        })
    }

    pub fn tally(&mut self) -> &mut Tally {
        self.event.tally.as_mut().expect("made by `event`")
    }

    pub fn is_of(&self, tool: &str) -> bool {
        self.event.tally.as_ref().is_some_and(|tally| tally.tool == tool)
    }

    fn is(&self, nature: Nature) -> bool {
        self.event.tally.as_ref().is_some_and(|tally| tally.nature == nature)
    }

    pub fn name(&self) -> &str {
        self.event.detail.as_deref().unwrap_or_default()
    }

    pub fn has(&self, label: &str) -> bool {
        self.stacks.iter().any(|(known, _)| *known == label)
    }

    /// Equal for reports whose next frames would be alike. A PC's low bits are the same in every process.
    pub fn open_stack(&self) -> (&str, Option<u64>, Option<&'static str>) {
        (self.name(), self.event.pc.map(|pc| pc & 0xfff), self.stacks.last().map(|it| it.0))
    }

    fn has_one_stack(&self) -> bool {
        self.is(Nature::Leak) || header::is_undefined_behaviour(&self.event)
    }

    fn is_of_free(&self) -> bool {
        let name = self.name();
        ["double-free", "bad-free"].contains(&name) || name.ends_with("-mismatch")
    }

    /// Whether it is of a bad call of `memcpy` or the like, whose header has no one address.
    pub fn has_no_address(&self) -> bool {
        self.event.address.is_none() && self.name().contains("-param") && self.has(MAIN)
    }

    /// Whether `READ of size 4` could be its next line.
    pub fn expects_access(&self) -> bool {
        let is_next = self.event.access.is_none() && self.awaited == Some(MAIN);
        is_next && !self.has_one_stack() && !self.is_of_free()
    }

    /// Whether the heading of such a stack could be its next line.
    pub fn expects(&self, label: &str) -> bool {
        let was_freed = self.name().ends_with("after-free") || self.name() == "double-free";
        self.awaited.is_none()
            && !self.has_one_stack()
            && match label {
                UNUSED => true,
                _ if self.has(label) || self.is_on_stack => false,
                FREED => self.is_located || was_freed || self.is_of("MemorySanitizer"),
                ALLOCATED if self.is_of("AddressSanitizer") => {
                    self.is_located && (self.has(FREED) || !was_freed)
                }
                _ => true,
            }
    }

    /// Whether nothing that matters is still to come.
    pub fn is_whole(&self) -> bool {
        let name = self.name();
        let is_of_heap = name.starts_with("heap-") || name == "double-free";
        match () {
            () if header::is_undefined_behaviour(&self.event) => true,
            () if !self.has(MAIN) || self.awaited.is_some_and(|label| label != UNUSED) => false,
            () if self.is(Nature::Race) => self.has(OTHER_ACCESS),
            () if is_of_heap => self.has(ALLOCATED),
            () => self.is_located || !name.ends_with("flow") || name == "stack-overflow",
        }
    }

    /// How well a frame suits its process: 0 where nothing speaks for it or against.
    pub fn fit(&self, frame: &Numbered) -> i32 {
        let starts_main = frame.number == 0 && self.awaited == Some(MAIN);
        if let (true, Some(own), Some(_)) =
            (starts_main, self.event.frames.first(), frame.frame.line)
        {
            let file =
                |frame: &'_ Frame| frame.file.as_deref().map(|file| base_name(file).to_owned());
            return if (own.line, file(own)) == (frame.frame.line, file(&frame.frame)) {
                3
            } else {
                -1
            };
        }
        if starts_main
            && self.event.pc.is_none()
            && let Some(function) = &frame.frame.function
        {
            // With no PC to go by, a stack must at least start in the right kind of function.
            let frees = frees(function);
            if header::is_undefined_behaviour(&self.event) && !self.event.frames.is_empty()
                || frees && self.is(Nature::Leak)
            {
                return -1;
            }
            if self.is_of_free() {
                return if frees { 1 } else { -1 };
            }
        }
        let Some(pc) = frame.pc else { return 0 };
        match self.event.pc.filter(|_| starts_main) {
            // A stack gives the address of the call, and the header the one after it.
            Some(header) if header.wrapping_sub(pc) <= 4 => 3,
            Some(_) => -1,
            None if self.has_moved(frame) => -1,
            None if self.pcs.iter().any(|known| known.abs_diff(pc) < NEAR) => 2,
            None if frame.number == 0 && !self.pcs.is_empty() => -1,
            None => 0,
        }
    }

    /// Whether the frame's module is loaded elsewhere in this process, however near.
    fn has_moved(&self, frame: &Numbered) -> bool {
        let Some((module, base)) = frame.placed_module() else { return false };
        self.bases.iter().any(|known| known.0 == module && known.1 != base)
    }

    pub fn add_frame(&mut self, frame: Numbered) {
        if let Some((module, base)) = frame.placed_module()
            && self.bases.len() < MOST_PLACES
            && self.bases.iter().all(|known| known.0 != module)
        {
            self.bases.push((module.to_owned(), base));
        }
        let Numbered { number, pc, frame } = frame;
        if number == 0 {
            self.stacks.retain(|(label, _)| *label != UNUSED);
            // Two processes' headings may have come in the other order than their stacks.
            let label = match (self.awaited.take().unwrap_or(UNUSED), frame.function.as_deref()) {
                (ALLOCATED, Some(function)) if frees(function) => FREED,
                (FREED, Some(function)) if function.ends_with("malloc") => ALLOCATED,
                (label, _) => label,
            };
            self.stacks.push((label, Vec::new()));
        }
        self.next_frame = Some(number.saturating_add(1));
        self.is_lds |= pc == Some(LDS_MARK);
        let starts_in_allocator = self.is(Nature::Leak) || self.is_of_free();
        let Some((label, frames)) = self.stacks.last_mut() else { return };
        if let Some(pc) =
            pc.filter(|pc| self.pcs.iter().all(|known| known.abs_diff(*pc) > NEAR / 2))
            && self.pcs.len() < MOST_PLACES
        {
            self.pcs.push(pc);
        }
        let is_allocator = *label != MAIN && *label != OTHER_ACCESS || starts_in_allocator;
        // Clang links its `malloc` into the program. Without a name it would pass for the user's.
        let is_interceptor = number == 0 && is_allocator && frame.function.is_none();
        if frames.len() < MOST_FRAMES && *label != UNUSED && !is_interceptor {
            frames.push(frame);
        }
    }

    /// ROCm's `(inlined by)`.
    pub fn add_caller(&mut self, frame: Frame) {
        if let Some((_, frames)) = self.stacks.last_mut().filter(|it| it.1.len() < MOST_FRAMES) {
            frames.last_mut().into_iter().for_each(|inner| inner.inlined = true);
            frames.push(frame);
        }
    }

    /// Trades with a report that was given this one's first stack.
    pub fn swap_stacks(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.stacks, &mut other.stacks);
        std::mem::swap(&mut self.pcs, &mut other.pcs);
        std::mem::swap(&mut self.bases, &mut other.bases);
        std::mem::swap(&mut self.awaited, &mut other.awaited);
        std::mem::swap(&mut self.next_frame, &mut other.next_frame);
    }

    pub fn set_access(&mut self, words: &str, size: Option<u64>) {
        let words = words.to_ascii_lowercase();
        let kinds = [("atomic", Access::Atomic), ("read", Access::Read), ("write", Access::Write)];
        self.event.access = kinds.into_iter().find(|kind| words.contains(kind.0)).map(|it| it.1);
        self.tally().measure("access_size", size);
    }

    /// `in workgroup id (3,0,0)`
    pub fn set_block(&mut self, text: &str) {
        let found = pattern!(r"\(([0-9]+),([0-9]+),([0-9]+)\)").captures(text);
        self.block = found.and_then(|it| Some([number(&it, 1)?, number(&it, 2)?, number(&it, 3)?]));
        let Some([x, y, z]) = self.block else { return };
        self.tally().measure("block_x", Some(x));
        if (y, z) != (0, 0) {
            self.event.note("Some ROCm releases print garbage for a work-group's y and z.");
        }
    }

    /// A row of `THREAD : ADDRESS` pairs.
    pub fn add_lanes(&mut self, lanes: &[(u64, u64)]) {
        for &(thread, address) in lanes {
            self.event.address.get_or_insert(address);
            self.tally().measure("thread", Some(thread));
            self.event
                .add_unit(Fields::new().with_known("block", self.block).with("thread", thread));
        }
    }

    /// What follows `is located `. A global's neighbours get a line each, and the nearest counts.
    pub fn locate(&mut self, text: &str) {
        let was_located = std::mem::replace(&mut self.is_located, true);
        let place = pattern!(
            r"^([0-9]+) bytes (after|to the right of|before|to the left of|inside of) (?:a )?(?:([0-9]+)-byte region|global variable '(.*)' defined in '(.*)' .* of size ([0-9]+))"
        );
        let Some(found) = place.captures(text).filter(|_| !self.is_lds) else { return };
        let (side, distance) = (side(&found[2]), number::<u64>(&found, 1));
        let ranges = &mut self.tally().ranges;
        let sides = ["bytes_after", "bytes_before", "bytes_inside"];
        let known = sides.iter().find_map(|side| ranges.get(side)).map(|range| range.0);
        if was_located && known <= distance {
            return;
        }
        ranges.retain(|name, _| !sides.contains(name) && *name != "region_size");
        self.tally().measure(side, distance);
        self.tally().measure("region_size", number(&found, 3).or(number(&found, 6)));
        if let Some(variable) = text_of(&found, 4) {
            self.event.details.set("variable", variable);
            self.event.details.set("defined_at", &found[5]);
        }
    }

    /// `[32, 64) 'a' (line 19) <== Memory access at offset 64 overflows this variable`
    pub fn locate_on_stack(&mut self, text: &str) {
        let object = pattern!(r"^\[([0-9]+), ([0-9]+)\) '(.*)'.* at offset ([0-9]+) ");
        let Some(found) = object.captures(text) else { return };
        let [Some(start), Some(end), Some(at)] = [1, 2, 4].map(|it| number::<u64>(&found, it))
        else {
            return;
        };
        let (side, distance) = match at {
            _ if at < start => ("bytes_before", start - at),
            _ if at >= end => ("bytes_after", at - end),
            _ => ("bytes_inside", at - start),
        };
        self.tally().measure(side, Some(distance));
        self.tally().measure("region_size", end.checked_sub(start));
        self.event.details.set("variable", &found[3]);
    }

    /// `has_ended` if its last line was seen.
    pub fn finish(mut self, has_ended: bool, facts: &mut Facts) {
        let is_cut = self.is_scrambled
            || !self.has(MAIN) && !self.is_whole()
            || !(has_ended || self.is_whole());
        self.tally().incomplete = u64::from(is_cut);
        for (label, mut frames) in std::mem::take(&mut self.stacks) {
            // Where the callers were lost, the tool's own line must not stand in for the user's.
            if let [only] = &mut frames[..]
                && only.function.as_deref().is_some_and(|name| name.contains("interceptor_"))
            {
                (only.file, only.line) = (None, None);
            }
            match label {
                _ if frames.is_empty() || self.is_scrambled => {}
                MAIN => self.event.frames = frames.into(),
                // These are of the runtime's block that backs all LDS.
                _ if self.is_lds => {}
                _ => self.event.related.push(RelatedStack { label, frames: frames.into() }),
            }
        }
        if self.is(Nature::Leak) && is_from_start_up(&self.event.frames) {
            self.tally().nature = Nature::Noise;
        }
        let mut event = self.event;
        if self.is_lds {
            event.detail = Some("shared-memory-overflow".to_owned());
            event.note("The tool says heap-buffer-overflow, but the address is in the kernel's shared memory (LDS).");
        }
        correct_signal(&mut event);
        if event.on_device() {
            let outermost = event.frames.last().and_then(|frame| frame.function.clone());
            event.kernel = outermost.map(|name| Kernel { symbol: name.clone(), name });
            // The report has no call stack: this may be a function that the kernel called.
            if event.kernel.is_some() {
                event.infer("kernel");
            }
        }
        facts.add(event);
    }
}

fn frees(function: &str) -> bool {
    pattern!(r"^(?:_+interceptor_)?(?:c?free$|operator delete)").is_match(function)
}

/// The tools word every signal that they catch as if it were a bad access.
fn correct_signal(event: &mut Event) {
    match event.detail.as_deref().unwrap_or_default() {
        // The program gave up by itself, for a reason that it has printed.
        "ABRT" => {
            (event.kind, event.signal) = (Kind::Abort, Some(Signal::ABORT));
            (event.detail, event.address, event.pc, event.tally) = (None, None, None, None);
        }
        "FPE" | "ILL" | "TRAP" => event.address = None,
        "SEGV" if event.pc.is_some() && event.pc == event.address => {
            event.access = None;
            event.note("It jumped to this address, as a call through a bad pointer does.");
        }
        _ => {}
    }
}

fn side(words: &str) -> &'static str {
    match words {
        "after" | "to the right of" => "bytes_after",
        "before" | "to the left of" => "bytes_before",
        _ => "bytes_inside",
    }
}

/// Reads `90 : 0x7f15 91 : 0x7f19`, as far as it is whole.
pub fn lanes(text: &str) -> Vec<(u64, u64)> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let pair = |[thread, colon, address]: &[&str; 3]| {
        let address = Some(address).filter(|it| *colon == ":" && it.starts_with("0x"))?;
        Some((thread.parse().ok()?, hex(address)?))
    };
    words.as_chunks().0.iter().map_while(pair).collect()
}
