//! The CANN runtime's error reports, in its own log (plog) or in a job's output, and torch_npu's.

mod codes;
mod incident;
mod process;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use wavetrap_logs::{Grammar, Line, Speaker, number, pattern};
use wavetrap_model::{Event, Facts, Fields, Frame, Kind, ProcessId, Witness};

use crate::VENDOR;
use crate::cause::NO_ERROR_BIT;
use codes::ReturnCode;
use process::Process;
use record::Task;

const MOST_PROCESSES: usize = 1 << 14;
const MOST_INCIDENTS: usize = 64;
const MOST_ASSERTS: usize = 1024;
/// The lines between the start of PyTorch's warning and the runtime's text inside it.
const WARNING_LENGTH: u64 = 8;

#[derive(Debug, Default)]
pub struct RuntimeLog {
    processes: BTreeMap<(Speaker, Option<u32>), Process>,
    /// A report names its process on its first line only.
    last_pid: BTreeMap<Speaker, u32>,
    /// PyTorch puts the rank only before the first line of a warning. `None` in place of the rank
    /// means that the warnings of two ranks overlap.
    warning: Option<(Option<u32>, u64)>,
    asserts: Vec<Event>,
    /// Events of cores that trapped, which wait for the assert that says why.
    traps: Vec<Event>,
}

impl Grammar for RuntimeLog {
    fn triggers(&self) -> Vec<&'static str> {
        let own = [
            ", core id is ",
            "The extend info:",
            "[Dump][Exception] ",
            "retCode=0x25",
            "Fault RAS occurs",
            "EZ9999",
            "[PID: ",
            ", RankID:",
            "[ASSERT] ",
        ];
        [&own[..], &Task::TRIGGERS, &ReturnCode::TRIGGERS].concat()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if self.read_assert(line).is_some() {
            return;
        }
        read_identity(line, facts);
        let id = self.writer(line);
        if self.processes.len() >= MOST_PROCESSES {
            self.finish(facts);
        }
        let process = self.processes.entry((line.speaker.clone(), id.pid)).or_default();
        process.id.complete(&id);
        process.read(line);
        if process.incidents.len() > MOST_INCIDENTS {
            let (id, old) = (process.id.clone(), process.take_old());
            old.iter().for_each(|incident| self.report(incident, &id, facts));
        }
    }

    fn finish(&mut self, facts: &mut Facts) {
        // A nameless traceback is followed by the line that names its process. With several such
        // processes, there is no telling whose it is.
        let mut named = self.processes.iter().filter(|((_, pid), _)| pid.is_some());
        let sole = named.next().filter(|_| named.next().is_none()).map(|(key, _)| key.clone());
        if let Some((speaker, pid)) = sole
            && let Some(nameless) = self.processes.get_mut(&(speaker, None))
            && !nameless.id.is_known()
        {
            nameless.id.pid = pid;
        }
        self.last_pid.clear();
        for mut process in std::mem::take(&mut self.processes).into_values() {
            let noticed = process.noticed.take();
            for incident in &mut process.incidents {
                incident.code = incident.code.or(noticed.as_ref().map(|(code, _)| *code));
                self.report(incident, &process.id, facts);
            }
            if let Some((_, event)) = noticed.filter(|_| process.incidents.is_empty()) {
                facts.add(Event { process: process.id, ..event });
            }
        }
        for assert in std::mem::take(&mut self.asserts) {
            if !explain_traps(&assert, &mut self.traps) {
                facts.add(assert);
            }
        }
        self.traps.drain(..).for_each(|event| facts.add(event));
    }
}

impl RuntimeLog {
    fn writer(&mut self, line: &Line<'_>) -> ProcessId {
        let mut id = line.speaker.clone();
        let recent = self.warning.filter(|(_, at)| line.number <= at + WARNING_LENGTH);
        if id.rank.is_some() && line.text.contains("Warning: ") {
            let overlaps = recent.is_some_and(|(rank, _)| rank != id.rank);
            self.warning = Some((id.rank.filter(|_| !overlaps), line.number));
        }
        let pid = named_pid(line.text).or_else(|| pid_of_file(line.path));
        if let Some(pid) = pid {
            self.last_pid.insert(line.speaker.clone(), pid);
            if id.rank.is_none() && line.text.contains("[PID: ") {
                id.rank = recent.and_then(|(rank, _)| rank);
                self.warning = None;
            }
        }
        // A traceback's last line comes before the line that names its process.
        let continues = id.is_known() || !line.text.contains("Error: ");
        id.pid = pid.or(id.pid).or(self.last_pid.get(line.speaker).copied().filter(|_| continues));
        id
    }

    fn report(&mut self, incident: &incident::Incident, id: &ProcessId, facts: &mut Facts) {
        facts.vendor_hint = Some(VENDOR);
        if facts.samples.len() < Facts::MOST_EVENTS {
            facts.samples.extend(incident.samples(id));
        }
        for event in incident.events(id) {
            let may_be_assert =
                event.kind == Kind::Trap || event.detail.as_deref() == Some(NO_ERROR_BIT);
            if may_be_assert && self.traps.len() < MOST_PROCESSES {
                self.traps.push(event);
            } else {
                facts.add(event);
            }
        }
    }

    /// Every core that asserts prints the line, each with its own values. The first is kept.
    fn read_assert(&mut self, line: &Line<'_>) -> Option<()> {
        let found = pattern!(r"\[ASSERT\] (?:\[[^\]]*\])* *(\S+):(\d+): Assertion `(.*?)' *(.*)")
            .captures(line.text)?;
        let mut event = line.event(Kind::DeviceAssert, Witness::Fault, Some(VENDOR));
        event.process.pid = named_pid(line.text).or(event.process.pid);
        event.frames = [Frame::at(None, &found[1], found[2].parse().ok()?)].into();
        event.message = Some(format!("{} {}", &found[3], &found[4]).trim().to_owned());
        let same = |known: &Event| known.process == event.process && known.frames == event.frames;
        if self.asserts.len() < MOST_ASSERTS && !self.asserts.iter().any(same) {
            self.asserts.push(event);
        }
        Some(())
    }
}

/// From the start of a report, of torch_npu's line, or of a line of the plog.
fn named_pid(text: &str) -> Option<u32> {
    let found = pattern!(r"\[PID: (\d+)\]|\(PID:(\d+), |\] [A-Z_]+\((\d+),").captures(text)?;
    (1..=3).find_map(|group| number(&found, group))
}

fn pid_of_file(path: &str) -> Option<u32> {
    number(&pattern!(r"(?:^|/)plog-([0-9]+)_[^/]*$").captures(path)?, 1)
}

/// Gives an assert to the nearest trap that its writer could have had, and to that trap's twins in
/// other processes. The kernel prints an assert itself, so it often bears no rank.
fn explain_traps(assert: &Event, traps: &mut [Event]) -> bool {
    let line = |event: &Event| event.evidence.first().and_then(|it| it.line).unwrap_or(0);
    let fits = |trap: &Event| {
        let mut writer = assert.process.clone();
        writer.complete(&trap.process);
        let mut owner = trap.process.clone();
        owner.complete(&assert.process);
        trap.kind != Kind::DeviceAssert && writer == owner
    };
    let place =
        |trap: &Event| (trap.kernel.clone(), trap.frames.first().map(|f| f.function_offset));
    let fitting = || traps.iter().filter(|trap| fits(trap));
    let Some(nearest) = fitting().min_by_key(|trap| line(trap).abs_diff(line(assert))).map(place)
    else {
        return false;
    };
    let is_certain = fitting().count() == 1;
    for trap in traps.iter_mut().filter(|trap| fits(trap) && place(trap) == nearest) {
        trap.kind = Kind::DeviceAssert;
        trap.message.clone_from(&assert.message);
        let (asserted, stopped) = (&assert.frames[0], trap.frames.first().cloned());
        let (file, line) = (asserted.file.clone(), asserted.line);
        trap.frames = [Frame { file, line, ..stopped.unwrap_or_default() }].into();
        trap.notes.clear();
        trap.evidence.splice(..0, assert.evidence.iter().cloned());
        if !is_certain {
            trap.infer("source");
        }
    }
    true
}

/// torch_npu's line ties a pid to a device and a rank. The rank is -1 outside a process group.
fn read_identity(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"\(PID:(\d+), Device:(-?\d+), RankID:(-?\d+)\)").captures(line.text)?;
    let number = |group| number::<u32>(&found, group);
    let mut id = line.speaker.clone();
    id.complete(&ProcessId { rank: number(3), pid: number(1), ..ProcessId::default() });
    facts.identify(&id, &Fields::new().with_known("ordinal", number(2)));
    facts.vendor_hint = Some(VENDOR);
    Some(())
}
