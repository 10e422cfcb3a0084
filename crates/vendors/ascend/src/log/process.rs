//! Collects one process's messages into incidents. They repeat, and come in several orders.

use wavetrap_logs::{Line, hex, pattern};
use wavetrap_model::{Argument, Event, Kind, Missing, ProcessId, Witness};

use super::codes::ReturnCode;
use super::incident::Incident;
use super::record::{CoreRecord, FixedPc, Task, hex_after, number_after};
use crate::VENDOR;
use crate::core_id::{CoreId, CoreType};

/// No chip has more cores, and no kernel more tensors.
const MOST_ROWS: usize = 512;

#[derive(Debug, Default)]
pub struct Process {
    pub id: ProcessId,
    pub incidents: Vec<Incident>,
    /// The incident and the core that the next second message belongs to.
    last_core: Option<(usize, usize)>,
    /// The first call that returned a device's error.
    pub noticed: Option<(ReturnCode, Event)>,
}

impl Process {
    pub fn read(&mut self, line: &Line<'_>) {
        let text = line.text;
        if text.contains("core id is") {
            self.last_core = None;
            if let Some(record) = CoreRecord::parse(text, line.evidence(), line.time) {
                self.add_core(record);
            }
        } else if let Some((incident, core)) = self.last_core {
            self.incidents[incident].cores[core].extend(text);
        }
        if let Some(task) = Task::parse(text, line.evidence(), line.time) {
            self.add_task(task);
        }
        if let Some(code) = ReturnCode::find(text) {
            self.add_code(code, line);
        }
        if let Some(incident) = self.incidents.last_mut() {
            incident.timed_out |= text.contains("retCode=0x25");
            if let Some(alarm) =
                pattern!(r"Fault RAS occurs in the system: *(.*?)(?:\. |\.?$)").captures(text)
            {
                incident.alarm = Some(alarm[1].to_owned());
            }
            if let Some((_, text)) = text.split_once("[Dump][Exception] ") {
                read_dump_message(incident, text);
            }
        }
    }

    /// Removes all incidents but the newest, which may still grow.
    pub fn take_old(&mut self) -> Vec<Incident> {
        self.last_core = None;
        self.incidents.drain(..self.incidents.len().saturating_sub(1)).collect()
    }

    fn add_core(&mut self, record: CoreRecord) {
        // One task's cube and vector cores are reported under successive serial numbers.
        let belongs = |incident: &Incident| match incident.cores.last() {
            None => true,
            Some(last) if last.device != record.device => false,
            Some(_) if incident.cores.iter().any(|core| core.serial == record.serial) => true,
            Some(last) => incident.task.is_none() && last.serial.abs_diff(record.serial) <= 1,
        };
        let index = self.incidents.iter().rposition(belongs).unwrap_or_else(|| {
            self.incidents.push(Incident::default());
            self.incidents.len() - 1
        });
        let cores = &mut self.incidents[index].cores;
        match cores.iter().position(|known| known.core == record.core) {
            Some(known) => {
                cores[known].merge(record);
                self.last_core = Some((index, known));
            }
            None if cores.len() < MOST_ROWS => {
                self.last_core = Some((index, cores.len()));
                cores.push(record);
            }
            None => {}
        }
    }

    fn add_task(&mut self, task: Task) {
        let mut known = self.incidents.iter().filter_map(|incident| incident.task.as_ref());
        if known.any(|known| known.is_same(&task)) {
            return;
        }
        match self.incidents.iter_mut().rfind(|incident| incident.task.is_none()) {
            Some(incident) => incident.task = Some(task),
            None => self.incidents.push(Incident { task: Some(task), ..Incident::default() }),
        }
    }

    fn add_code(&mut self, code: ReturnCode, line: &Line<'_>) {
        if let Some(incident) = self.incidents.last_mut() {
            incident.code.get_or_insert(code);
        }
        self.noticed.get_or_insert_with(|| {
            let remote = code.kind == Kind::CommunicationError;
            let witness = if remote { Witness::PeerLost } else { Witness::Noticed };
            let mut event = line.event(code.kind, witness, Some(VENDOR));
            event.detail = Some(code.name());
            event.details.set("return_code", code.number);
            (code, event)
        });
    }
}

/// What the runtime prints while it saves a failed task's tensors and kernel.
fn read_dump_message(incident: &mut Incident, text: &str) {
    if text.starts_with("Error PC information") || text.starts_with("Error symbol information") {
        read_fixed_pc(incident, text);
    } else if let Some(path) = text.strip_prefix("dump host kernel to file, file: ") {
        incident.saved_object = Some(path.trim().to_owned());
    } else if let Some(found) =
        pattern!(r"^begin to load ([a-z ]+), index:(\d{1,4})").captures(text)
    {
        let position = found[2].parse::<u32>().unwrap_or(0) + 1;
        let is_new = incident.arguments.iter().all(|argument| argument.position != position);
        if is_new && incident.arguments.len() < MOST_ROWS {
            incident.arguments.push(Argument {
                position,
                name: None,
                type_name: Some(found[1].trim_start_matches("normal ").to_owned()),
                value: Err(Missing::NotDumped),
                bytes: Err(Missing::NotDumped),
                pointer: None,
                buffer_size: None,
            });
        }
    } else if let Some(found) = pattern!(r"args data, addr:(\w+); size:(\d+) bytes").captures(text)
        && let Some(argument) = incident.arguments.last_mut().filter(|last| last.value.is_err())
        && let Some(address) = hex(&found[1])
    {
        argument.value = Ok(format!("{address:#x}"));
        argument.pointer = Some(address);
        argument.buffer_size = found[2].parse().ok();
    }
}

fn read_fixed_pc(incident: &mut Incident, text: &str) -> Option<()> {
    let kind = *CoreType::ALL.get(number_after(text, "coreType=")? as usize)?;
    let core = CoreId { kind, number: number_after(text, "coreId=")? };
    let record = incident.cores.iter_mut().find(|record| record.core == core)?;
    if let Some(pc) = hex_after(text, "fixedCurrentPC=") {
        let file_address = hex_after(text, "fixedPCOffset=");
        record.fixed = Some(FixedPc { pc, file_address, function: None });
    } else {
        let found = pattern!(r"symbol=(\S+)\+(0x[0-9a-f]+)").captures(text)?;
        record.fixed.as_mut()?.function = Some((found[1].to_owned(), hex(&found[2])?));
    }
    Some(())
}
