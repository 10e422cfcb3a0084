//! compute-sanitizer, and cuda-memcheck before it. Their lines name no pid, rank or device.

mod frames;
mod record;
mod xml;

use wavetrap_logs::sanitizers::unchecked;
use wavetrap_logs::{Grammar, Line, Records, Speaker, pattern};
use wavetrap_model::{Event, Facts, Kind, ProcessId, Witness, counted, thousands};

use crate::VENDOR;
pub use frames::is_runtime;
use record::Record;
pub use xml::Xml;

const TOOL: &str = "compute-sanitizer";
const PREFIX: &str = "=========";
/// The tool's first line, which shows what `--prefix` has put in place of that.
const BANNER: &str = "COMPUTE-SANITIZER";
const MOST_PREFIXES: usize = 256;

/// What the tool says when it has not done its work, why that is, and the fix.
const FAILURES: [(&str, &str, &str); 7] = [
    (
        "terminated before first instrumented API call",
        "the process that it started made no CUDA call",
        "put compute-sanitizer after the launcher, directly before the program, or add --target-processes all",
    ),
    (
        "No attachable process found",
        "it timed out waiting for the program's first CUDA call",
        "add --launch-timeout 0 --target-processes all",
    ),
    (
        "No CUDA-MEMCHECK results found",
        "it ended without results",
        "see that the program ends normally, and run it under compute-sanitizer",
    ),
    (
        "Internal Sanitizer Error",
        "it failed inside, so errors may have gone unseen",
        "if the tool lacked memory, add --force-synchronization-limit 1 or make the problem smaller",
    ),
    (
        "Device not supported",
        "it does not support this device",
        "use the compute-sanitizer of a CUDA release that supports the GPU and its driver",
    ),
    (
        "overflow of tracked cuda::barrier",
        "it lost track of barriers, so its results may be wrong",
        "raise --num-cuda-barriers",
    ),
    (
        "process didn't terminate successfully",
        "the program ended abnormally, so the checks are incomplete",
        "look for a crash on the host: its own report or core says more",
    ),
];

pub struct Sanitizer {
    /// By writer and by prefix: a wrapper may give each rank its own.
    open: Records<Record, (Speaker, Option<usize>)>,
    /// Each with the space after it.
    prefixes: Vec<String>,
    printed: u64,
    /// The sum of the summaries, and the first of them.
    total: Option<(u64, Event)>,
    /// The last failure of the tool. Of several in a row, that one says most.
    failure: Option<Event>,
}

impl Default for Sanitizer {
    fn default() -> Self {
        Self {
            open: Records::new(256),
            prefixes: Vec::new(),
            printed: 0,
            total: None,
            failure: None,
        }
    }
}

impl Sanitizer {
    fn close(
        &mut self,
        records: impl IntoIterator<Item = Record>,
        has_ended: bool,
        facts: &mut Facts,
    ) {
        for record in records {
            self.printed += u64::from(record.finish(has_ended, facts));
        }
    }

    /// Which of the other prefixes a line has, if any, and the rest of the line.
    fn body<'a>(&mut self, text: &'a str) -> Option<(Option<usize>, &'a str)> {
        if let Some((_, body)) = text.split_once(PREFIX) {
            // Test runners and ASan draw rules.
            let is_rule =
                !body.is_empty() && !body.starts_with([' ', '\t']) || body.ends_with("==");
            return (!is_rule).then(|| (None, body.get(1..).unwrap_or_default()));
        }
        if let Some(prefix) =
            text.strip_suffix(BANNER).filter(|it| it.is_empty() || it.ends_with(' '))
            && self.prefixes.len() < MOST_PREFIXES
            && self.prefixes.iter().all(|known| known != prefix)
        {
            self.prefixes.push(prefix.to_owned());
        }
        self.prefixes.iter().enumerate().find_map(|(index, prefix)| {
            let body = text.strip_prefix(prefix).or((text == prefix.trim_end()).then_some(""))?;
            Some((Some(index), body))
        })
    }

    fn summary(&mut self, line: &Line<'_>, text: &str) -> Option<()> {
        let found =
            pattern!(r"^(?:ERROR|RACECHECK) SUMMARY: ([0-9,]+) (?:errors?$|hazards? displayed)");
        let errors = count(&found.captures(text)?[1])?;
        let new = || (0, line.event(Kind::Notice, Witness::Remark, Some(VENDOR)));
        let (total, _) = self.total.get_or_insert_with(new);
        *total = total.saturating_add(errors);
        Some(())
    }
}

impl Grammar for Sanitizer {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["========= ", BANNER]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let expired = self.open.expire(line);
        self.close(expired, false, facts);
        let Some((prefix, body)) = self.body(line.text) else {
            self.open.get(&(line.speaker.clone(), None)).map(|record| record.name_call(line.text));
            return;
        };
        let writer = (line.speaker.clone(), prefix);
        let (text, is_indented) = (body.trim(), body.starts_with("   "));
        let record = self.open.get(&writer).filter(|_| !text.is_empty());
        if record.is_some_and(|record| record.extend(text, is_indented)) {
            self.open.extend(&writer, line);
            return;
        }
        let ended = self.open.end(&writer);
        self.close(ended, true, facts);
        if let Some((_, why, fix)) = FAILURES.iter().find(|(words, ..)| text.contains(words)) {
            let earlier = self.failure.replace(unchecked(line, VENDOR, TOOL, why, *fix));
            let earlier =
                earlier.filter(|it| it.process != *line.speaker || !text.starts_with("No "));
            earlier.into_iter().for_each(|event| facts.add(event));
        } else if self.summary(line, text).is_none() && !text.is_empty() && !is_indented {
            let ended = self.open.start(&writer, line, Record::open(line, text));
            self.close(ended, true, facts);
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty() || !self.prefixes.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        let open = self.open.drain();
        self.close(open, false, facts);
        let has_failed = self.failure.take().map(|event| facts.add(event)).is_some();
        let Some((total, mut event)) = self.total.take() else { return };
        event.process = ProcessId::default();
        event.message = Some(match total {
            0 if self.printed == 0 && !has_failed => {
                format!("{TOOL} ran to its end, and found no errors")
            }
            _ if total <= self.printed => return,
            _ => {
                // Errors that nobody can read are errors all the same.
                if self.printed == 0 {
                    event.witness = Witness::Fault;
                }
                event.next_steps.push("run with --print-limit 0, and give the whole log".into());
                let (total, printed) = (counted(total, "error"), thousands(self.printed));
                format!("{TOOL} counted {total}, of which the log shows {printed}")
            }
        });
        facts.add(event);
    }
}

/// A number, which may have commas.
fn count(text: &str) -> Option<u64> {
    text.replace(',', "").parse().ok()
}
