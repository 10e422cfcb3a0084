//! The reports of the ROCm debug agent, `librocm-debug-agent.so`.

mod listing;
mod locate;
mod report;
#[cfg(test)]
mod tests;
mod version1;
mod wave;

use std::collections::{BTreeMap, BTreeSet};

use wavetrap_logs::{Grammar, Line, Records, Speaker, hex, pattern};
use wavetrap_model::{Facts, Kind, Witness};

use crate::VENDOR;
use crate::stop::Reasons;
pub use locate::locate;
use report::Report;
use wave::PrintedWave;

const HEADING: &str = ": pc=0x";
const RUNTIME_FAULT: &str = "Memory access fault by GPU node-";
const PREAMBLES: [&str; 3] = ["Queue error (HSA_", "System event (HSA_AMD_GPU_", "Faulting page: "];
/// How many lines of others may lie between two of one report.
const PATIENCE: u64 = 200;
const MOST_GROUPS: usize = 20_000;
/// In one file, the waves whose registers are kept.
const MOST_KEPT: usize = 256;

pub struct AgentLog {
    waves: Records<PrintedWave>,
    old_reports: Records<version1::Report>,
    reports: BTreeMap<Speaker, Report>,
    /// By the runtime's lines. Several mean that several processes share a prefix.
    pages: BTreeMap<Speaker, BTreeSet<u64>>,
    /// A listing whose heading was cut off, and the number of its last line.
    headless: Option<(PrintedWave, u64)>,
    groups: usize,
    kept: usize,
}

impl Default for AgentLog {
    fn default() -> Self {
        Self {
            waves: Records::new(PATIENCE),
            old_reports: Records::new(PATIENCE),
            reports: BTreeMap::new(),
            pages: BTreeMap::new(),
            headless: None,
            groups: 0,
            kept: 0,
        }
    }
}

impl Grammar for AgentLog {
    fn triggers(&self) -> Vec<&'static str> {
        [&[HEADING, listing::START, version1::START, RUNTIME_FAULT][..], &PREAMBLES].concat()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if !self.continue_wave(line, facts) && !self.continue_old_report(line, facts) {
            self.start(line, facts);
        }
        for wave in self.waves.expire(line) {
            self.add(wave, facts);
        }
        self.old_reports.expire(line).into_iter().for_each(|report| facts.add(report.event));
    }

    fn is_reading(&self) -> bool {
        !self.waves.is_empty() || !self.old_reports.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        for wave in self.waves.drain() {
            self.add(wave, facts);
        }
        self.old_reports.drain().into_iter().for_each(|report| facts.add(report.event));
        self.flush(facts);
    }
}

impl AgentLog {
    fn continue_wave(&mut self, line: &Line<'_>, facts: &mut Facts) -> bool {
        let Some(wave) = self.waves.get(line.speaker) else { return false };
        if !wave.read(line.text) {
            return false;
        }
        if !wave.listing.is_closed {
            self.waves.extend(line.speaker, line);
        } else if let Some(wave) = self.waves.end(line.speaker) {
            match wave.number {
                Some(_) => self.add(wave, facts),
                None => self.headless = Some((wave, line.number)),
            }
        }
        true
    }

    fn continue_old_report(&mut self, line: &Line<'_>, facts: &mut Facts) -> bool {
        let Some(report) = self.old_reports.get(line.speaker) else { return false };
        if !report.read(line.text) {
            return false;
        }
        if !report.is_complete {
            self.old_reports.extend(line.speaker, line);
        } else if let Some(report) = self.old_reports.end(line.speaker) {
            facts.add(report.event);
        }
        true
    }

    fn start(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let (text, speaker) = (line.text, line.speaker);
        if let Some(mut wave) =
            text.contains(HEADING).then(|| PrintedWave::from_heading(line)).flatten()
        {
            if let Some(cut) = self.waves.end(speaker) {
                self.add(cut, facts);
            }
            let report = self.reports.entry(speaker.clone()).or_default();
            wave.keeps_registers = self.kept < MOST_KEPT && report.wants_registers(&wave);
            self.kept += usize::from(wave.keeps_registers);
            drop(self.waves.start(speaker, line, wave));
        } else if text.starts_with(listing::START) && self.waves.get(speaker).is_none() {
            let mut wave = PrintedWave::without_heading(line);
            wave.read(text);
            drop(self.waves.start(speaker, line, wave));
        } else if let Some(report) = version1::Report::start(line) {
            self.old_reports
                .start(speaker, line, report)
                .into_iter()
                .for_each(|it| facts.add(it.event));
        } else if text.contains(RUNTIME_FAULT) {
            self.explain_headless(line, facts);
            let page = pattern!(r"on address (\w+)").captures(text).and_then(|it| hex(&it[1]));
            self.pages.entry(speaker.clone()).or_default().extend(page);
        } else if PREAMBLES.iter().any(|preamble| text.contains(preamble)) {
            read_preamble(line, self.reports.entry(speaker.clone()).or_default());
        }
    }

    /// People paste the end of a report. The runtime's line, straight after it, gives the reason.
    fn explain_headless(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let is_alone = !self.reports.contains_key(line.speaker);
        let follows = |(wave, end): &(PrintedWave, u64)| {
            is_alone && wave.process == *line.speaker && line.number <= end + 3
        };
        if let Some((mut wave, _)) = self.headless.take().filter(follows) {
            (wave.pc, wave.reasons) = (wave.listing.pc, Reasons(Reasons::MEMORY_VIOLATION));
            self.add(wave, facts);
        }
    }

    fn add(&mut self, wave: PrintedWave, facts: &mut Facts) {
        self.groups += usize::from(self.reports.entry(wave.process.clone()).or_default().add(wave));
        if self.groups > MOST_GROUPS {
            self.flush(facts);
        }
    }

    fn flush(&mut self, facts: &mut Facts) {
        self.groups = 0;
        for (speaker, report) in std::mem::take(&mut self.reports) {
            let pages = self.pages.remove(&speaker).filter(|pages| pages.len() == 1);
            report.finish(pages.and_then(|pages| pages.first().copied()), facts);
        }
    }
}

fn read_preamble(line: &Line<'_>, report: &mut Report) {
    let opening = pattern!(r"(?:Queue error|System event) \((HSA_\w+)(?:: (.*?)\.?)?\)");
    if let Some(found) = opening.captures(line.text) {
        let kind = match &found[1] {
            name if name.contains("MEMORY") => Kind::IllegalAddress,
            name if name.contains("ILLEGAL_INSTRUCTION") => Kind::IllegalInstruction,
            _ => Kind::DeviceException,
        };
        let mut event = line.event(kind, Witness::Fault, Some(VENDOR));
        event.detail = Some(found[1].to_owned());
        event.message = found.get(2).map(|text| text.as_str().to_owned());
        report.preamble = Some(event);
    } else if let Some((event, (_, page))) =
        report.preamble.as_mut().zip(line.text.split_once("page: "))
    {
        (event.address, event.address_is_page) = (hex(page.trim()), true);
    }
}
