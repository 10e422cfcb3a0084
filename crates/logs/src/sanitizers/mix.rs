//! The open reports behind one prefix. Without a prefix that is every process's, mixed block by
//! block. Only the header has a pid, so the other lines are matched by the addresses in them.

use wavetrap_model::{Event, Facts, Frame, HOST, Nature, ProcessId, note};

use super::frame::{self, Numbered};
use super::header::{Header, LEAK_TOOL, THREAD_TOOL};
use super::report::{self, ALLOCATED, DEVICE_HEAP, FREED, MAIN, OTHER_ACCESS, Report, UNUSED};
use crate::{Line, around, hex, number, pattern};

/// Each line is matched against all open reports, so beyond this many the oldest is given up.
const MOST_OPEN: usize = 1024;

/// How the headings of stacks start.
const HEADINGS: [(&str, &str); 13] = [
    ("freed by thread ", FREED),
    ("previously allocated by thread ", ALLOCATED),
    ("allocated by thread ", ALLOCATED),
    ("allocated here", ALLOCATED),
    ("Uninitialized value was created by a heap deallocation", FREED),
    ("Uninitialized value was created by ", ALLOCATED),
    ("Uninitialized value was stored to memory", UNUSED),
    ("Location is heap block ", ALLOCATED),
    ("Previous ", OTHER_ACCESS),
    ("Thread T", UNUSED),
    ("Mutex M", UNUSED),
    ("As if synchronized via", UNUSED),
    ("Memory was marked as uninitialized", UNUSED),
];

#[derive(Default)]
pub struct Mix {
    /// The one that was added to last is last.
    #[expect(clippy::vec_box, reason = "they are large, and reordered at every line")]
    open: Vec<Box<Report>>,
    /// How many processes are listing their leaks, and which, if there is no doubt.
    leaking: (usize, Option<ProcessId>),
    /// Several processes' reports have been open at once, so a line may be of one that is closed.
    was_crowded: bool,
    /// Unlike stacks have been mixed line by line, so only its address can say whose a frame is.
    is_shuffled: bool,
}

impl Mix {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.leaking.0 == 0
    }

    pub fn finish(self, facts: &mut Facts) {
        self.open.into_iter().for_each(|report| report.finish(false, facts));
    }

    pub fn open(&mut self, header: Header, facts: &mut Facts) {
        match header {
            Header::Leaks(process) => {
                let is_alone = self.leaking.0 == 0 || self.leaking.1.as_ref() == Some(&process);
                self.leaking =
                    if is_alone { (1, Some(process)) } else { (self.leaking.0 + 1, None) };
            }
            Header::Report(mut report) => {
                let process = &report.event.process;
                // A process's next report ends its last.
                let is_over = |old: &Report| match process.pid {
                    Some(_) => old.event.process == *process,
                    None => {
                        old.event.process.pid.is_none() && (process.is_known() || old.has(MAIN))
                    }
                };
                self.close_all(is_over, false, facts);
                // ThreadSanitizer writes frames one by one without addresses, so reports get mixed.
                if report.is_of(THREAD_TOOL) && report.event.pc.is_none() {
                    for other in self.open.iter_mut().filter(|other| other.is_of(THREAD_TOOL)) {
                        (other.is_scrambled, report.is_scrambled) = (true, true);
                    }
                }
                self.push(report, facts);
            }
        }
    }

    fn push(&mut self, report: Box<Report>, facts: &mut Facts) {
        if self.open.len() >= MOST_OPEN {
            self.open.remove(0).finish(false, facts);
        }
        let is_others = |old: &Report| {
            old.event
                .process
                .pid
                .zip(report.event.process.pid)
                .is_some_and(|(one, other)| one != other)
        };
        self.was_crowded = self.was_crowded || self.open.iter().any(|old| is_others(old));
        self.open.push(report);
    }

    fn close_all(&mut self, is_over: impl Fn(&Report) -> bool, has_ended: bool, facts: &mut Facts) {
        let over = self.open.extract_if(.., |report| is_over(report));
        over.for_each(|report| report.finish(has_ended, facts));
    }

    /// The latest report that a line could be of.
    fn pick(&mut self, could_be: impl Fn(&Report) -> bool) -> Option<&mut Report> {
        let index = self.open.iter().rposition(|report| could_be(report))?;
        Some(self.touch(index))
    }

    fn touch(&mut self, index: usize) -> &mut Report {
        self.open[index..].rotate_left(1);
        let last = self.open.len() - 1;
        &mut self.open[last]
    }

    /// Returns whether the line was a report's.
    pub fn read(&mut self, line: &Line<'_>, facts: &mut Facts) -> bool {
        let text = line.text;
        let taken = match text.as_bytes().first() {
            None => None,
            Some(b'#') => frame::numbered(text).and_then(|frame| self.frame(frame)),
            Some(b'=') => self.with_pid(text, facts),
            Some(b'0'..=b'9') => self.region(text).or_else(|| self.lanes(text)),
            Some(b'[') if text.contains("<== Memory access") => self
                .pick(|it| it.is_located && it.event.details.get("variable").is_none())
                .map(|report| report.locate_on_stack(text)),
            Some(b'(') => text.strip_prefix("(inlined by) ").and_then(|rest| {
                let report = self.pick(|report| report.event.on_device())?;
                report.add_caller(frame::described(rest));
                Some(())
            }),
            Some(_) => (self.end(text, facts))
                .or_else(|| self.leak(line, facts))
                .or_else(|| self.heading(text))
                .or_else(|| self.access(text))
                .or_else(|| self.region(text.strip_prefix("Address ")?)),
        };
        taken.is_some()
    }

    fn frame(&mut self, frame: Numbered) -> Option<()> {
        let could_be = |report: &Report| match frame.number {
            0 => report.awaited.is_some(),
            number => report.next_frame.is_some_and(|next| next <= number),
        };
        if let [only] = &mut self.open[..]
            && could_be(only)
            && !self.is_shuffled
        {
            only.add_frame(frame);
            return Some(());
        }
        let fit = |report: &Report| (report.next_frame == Some(frame.number), report.fit(&frame));
        let candidates = self.open.iter().enumerate().filter(|(_, report)| could_be(report));
        let fits: Vec<_> = candidates.map(|(index, report)| (fit(report), index)).collect();
        let Some(&(best, index)) = fits.iter().max() else {
            // A stack with an unknown heading must not pass for more of the one before it.
            self.open.last_mut()?.next_frame = None;
            return None;
        };
        if frame.number == 0 && best.1 <= 0 && self.open.len() > 1 {
            if let Some(owner) = self.move_heading(&frame) {
                self.touch(owner).add_frame(frame);
                return Some(());
            }
            // A stack that fits none of the open reports is dropped.
            let is_anothers = self.open.iter().any(|report| report.fit(&frame) > 0);
            if best.1 < 0 && (is_anothers || self.open[index].awaited == Some(MAIN)) {
                self.open.iter_mut().for_each(|report| report.next_frame = None);
                return None;
            }
        }
        let rivals: Vec<usize> = fits.iter().filter(|it| it.0 == best).map(|it| it.1).collect();
        if frame.number > 0 && frame.pc.is_some() && (best.1 <= 0 || !best.0) {
            let stack = |index: &usize| self.open[*index].open_stack();
            self.is_shuffled |= rivals.iter().any(|rival| stack(rival) != stack(&index)) && best.0;
            if self.is_shuffled {
                rivals.iter().for_each(|rival| self.open[*rival].next_frame = None);
                return Some(());
            }
        }
        if rivals.len() > 1 && self.open[index].awaited == Some(MAIN) && frame.number == 0 {
            self.doubt(&rivals);
        }
        self.touch(index).add_frame(frame);
        Some(())
    }

    /// Takes a heading that went to the wrong report, and gives it to the one that `frame` suits.
    fn move_heading(&mut self, frame: &Numbered) -> Option<usize> {
        let owner = self.open.iter().rposition(|it| it.awaited.is_none() && it.fit(frame) > 0)?;
        let is_owed = |label| label != MAIN && self.open[owner].expects(label);
        let holder = self.open.iter().rposition(|it| it.awaited.is_some_and(is_owed))?;
        self.open[owner].awaited = self.open[holder].awaited.take();
        Some(owner)
    }

    /// Each of these reports may be given another's stack.
    fn doubt(&mut self, rivals: &[usize]) {
        let first = self.open[rivals[0]].tally().ranges.clone();
        let sizes_agree = rivals.iter().all(|index| self.open[*index].tally().ranges == first);
        for index in rivals {
            let report = &mut self.open[*index];
            if report.event.process.pid.is_some() {
                report.event.infer("pids");
            }
            if report.is_of(LEAK_TOOL) && !sizes_agree {
                report.tally().ranges.clear();
            }
        }
    }

    /// `==123==ABORTING`, and the lines on a signal.
    fn with_pid(&mut self, text: &str, facts: &mut Facts) -> Option<()> {
        let (start, rest) = text.rsplit_once("==")?;
        let pid = Some(start.rsplit_once("==")?.1.parse().ok()?);
        if rest.starts_with("ABORTING") {
            self.close_all(|report| report.event.process.pid == pid, true, facts);
            return Some(());
        }
        let report = self.pick(|report| report.event.process.pid == pid)?;
        if let Some(access) = rest.strip_prefix("The signal is caused by a ") {
            report.set_access(access, None);
        } else if let Some(hint) = rest.strip_prefix("Hint: ") {
            // The processor then tells neither the address nor the access, and the tool says READ.
            if hint.contains("high value address") {
                report.event.access = None;
            }
            report.event.note(note!(
                "sanitizer.hint",
                "The tool's hint: {hint}",
                hint = quote(hint)
            ));
        }
        Some(())
    }

    fn end(&mut self, text: &str, facts: &mut Facts) -> Option<()> {
        if text.starts_with("Shadow bytes around") {
            // A device's report has no summary.
            self.pick(|report| report.event.on_device() && report.is_whole())?;
            return self.open.pop().map(|report| report.finish(true, facts));
        }
        let (tool, rest) = text.strip_prefix("SUMMARY: ")?.split_once(": ")?;
        if rest.contains(" leaked in ") {
            self.leaking.0 = self.leaking.0.saturating_sub(1);
            let is_last = self.leaking.0 == 0;
            self.close_all(|it| it.is_of(LEAK_TOOL) && (is_last || it.is_whole()), false, facts);
            return Some(());
        }
        let is_alone =
            !self.was_crowded && self.open.iter().filter(|report| report.is_of(tool)).count() == 1;
        let report = self.pick(|report| {
            let is_ready = report.is_whole() && report.has(MAIN) || report.is_scrambled;
            report.is_of(tool) && (is_alone || is_ready)
        })?;
        if report.is_scrambled {
            report.event.frames = summary_place(rest).into_iter().collect();
            report.event.related.clear();
            (report.event.access, report.event.address) = (None, None);
            report.event.details = Default::default();
            report.tally().ranges.clear();
            report.event.infer("pids");
        }
        self.open.pop().map(|report| report.finish(true, facts))
    }

    fn leak(&mut self, line: &Line<'_>, facts: &mut Facts) -> Option<()> {
        let (kind, rest) = (self.leaking.0 > 0).then(|| line.text.split_once(" leak of "))??;
        let name = if kind == "Indirect" { "indirect-leak" } else { "direct-leak" };
        let sizes = pattern!(r"^([0-9]+) byte\(s\) in ([0-9]+) object").captures(rest)?;
        // Another process's last stack may be half written.
        let kept = self.leaking.0 - 1;
        let whole = self.open.iter().filter(|it| it.is_of(LEAK_TOOL) && it.is_whole()).count();
        for _ in kept..whole {
            let oldest = self.open.iter().position(|it| it.is_of(LEAK_TOOL) && it.is_whole())?;
            self.open.remove(oldest).finish(true, facts);
        }
        let event = super::event(line, HOST, LEAK_TOOL, Nature::Leak, name);
        let process = self.leaking.1.as_ref().unwrap_or(line.speaker).clone();
        let mut report = Report::new(Event { process, ..event });
        report.tally().measure("leaked_bytes", number(&sizes, 1));
        report.tally().measure("leaked_objects", number(&sizes, 2));
        self.push(report, facts);
        Some(())
    }

    fn heading(&mut self, text: &str) -> Option<()> {
        if let Some(global) = text.strip_prefix("Location is global '") {
            let report = self.pick(|report| report.is_of(THREAD_TOOL))?;
            // Memory on a stack is called a global without a name.
            let name = global.split_once("' ")?.0;
            if !["<null>", "??"].contains(&name) {
                report.event.details.set("variable", name);
            }
            return Some(());
        }
        let (_, label) = HEADINGS.iter().find(|(start, _)| text.starts_with(start))?;
        if *label == OTHER_ACCESS && !text.contains(" of size ") {
            return None;
        }
        let is_alone = self.open.len() == 1;
        let report = self.pick(|report| is_alone || report.expects(label))?;
        report.awaited = Some(match *label {
            // A deadlock's stacks all have headings: the first is its place, and the next is where
            // the locks were taken in another order.
            UNUSED if report.awaited == Some(MAIN) => MAIN,
            UNUSED if text.contains("while holding") && !report.has(OTHER_ACCESS) => OTHER_ACCESS,
            // ThreadSanitizer calls the free a write.
            OTHER_ACCESS if report.name().starts_with("heap-use-after-free") => FREED,
            label => label,
        });
        Some(())
    }

    fn access(&mut self, text: &str) -> Option<()> {
        let (words, rest) = around!(text, " of size ")?;
        let kinds = ["read", "write", "atomic read", "atomic write"];
        kinds.iter().find(|kind| words.eq_ignore_ascii_case(kind))?;
        let (size, rest) = rest.split_once(' ')?;
        let address = rest.strip_prefix("at ").and_then(|rest| hex(rest.split(' ').next()?));
        let report = self.pick(|report @ Report { event, .. }| {
            let is_its_address = match event.on_device() {
                true => address.is_none(),
                false => address.is_some() && event.address.is_none_or(|own| Some(own) == address),
            };
            report.expects_access() && is_its_address
        });
        // The header of a range has its first bad byte, and this line may have its start.
        let report = match report {
            Some(report) => report,
            None => self.pick(Report::expects_access)?,
        };
        report.set_access(words, size.parse().ok());
        report.event.address = report.event.address.or(address);
        if report.event.on_device() {
            report.set_block(rest);
        }
        Some(())
    }

    fn lanes(&mut self, text: &str) -> Option<()> {
        let lanes = Some(text).filter(|text| text.contains(" : 0x")).map(report::lanes)?;
        let (_, first) = *lanes.first()?;
        let could_be = |it: &Report| it.event.on_device() && it.has(MAIN) && !it.is_located;
        let is_near =
            |it: &Report| it.event.address.is_none_or(|own| own.abs_diff(first) < 1 << 24);
        let has_near = self.open.iter().any(|report| could_be(report) && is_near(report));
        self.pick(|report| could_be(report) && (is_near(report) || !has_near))?.add_lanes(&lanes);
        Some(())
    }

    /// `0x60 is located 0 bytes after 64-byte region`, and the other lines that tell of an address.
    fn region(&mut self, text: &str) -> Option<()> {
        let (address, rest) = around!(text, " is ")?;
        let address = Some(hex(address)?);
        let is_it = |report: &Report| report.event.address == address;
        let is_on_stack = rest.contains("in stack of thread");
        // Heap addresses repeat across processes.
        let index = (self.open.iter().rposition(|it| is_it(it) && it.has(MAIN) && !it.is_located))
            .or_else(|| self.open.iter().rposition(|report| is_it(report)))
            .or_else(|| self.open.iter().rposition(|it| is_on_stack && it.has_no_address()))
            .or((self.open.len() == 1).then_some(0))?;
        if let [before @ .., last] = &mut self.open[..]
            && let Some(report) = before.get_mut(index)
            && [&report, &last]
                .iter()
                .all(|it| it.event.inferred.contains(&"pids") && !it.is_located)
            && (last.has(MAIN) && last.event.pc == report.event.pc)
        {
            // Of several that could have had the last stack, this line says which did.
            report.swap_stacks(last);
        }
        let report = self.touch(index);
        if rest.contains("an address from a device malloc") {
            report.awaited = Some(DEVICE_HEAP);
        } else {
            report.locate(rest.strip_prefix("located ").unwrap_or(rest));
            report.is_on_stack |= is_on_stack;
            if is_on_stack && rest.ends_with("in frame") {
                report.awaited = Some(UNUSED);
            }
        }
        Some(())
    }
}

/// From `data race a.c:27 in bump`.
fn summary_place(text: &str) -> Option<Frame> {
    let found = pattern!(r"(\S+:[0-9]+|\(\S+\+0x[0-9a-f]+\))(?: \(BuildId: \w+\))?(?: in (.+))?$")
        .captures(text)?;
    let function = crate::text_of(&found, 2).unwrap_or("??");
    Some(frame::described(&format!("{function} {}", &found[1])))
}
