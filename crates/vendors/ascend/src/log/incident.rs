//! All that a process printed about one failed task, and the events that it amounts to.

use std::sync::Arc;

use wavetrap_debuginfo::kernel;
use wavetrap_model::{
    Argument, Event, Fields, Frame, Kernel, Kind, ProcessId, Sample, Value, Witness, note,
};

use super::codes::ReturnCode;
use super::record::{CoreRecord, Task};
use crate::VENDOR;
use crate::cause::{NO_ERROR_BIT, Stop, TRAP_OR_TIMEOUT};
use crate::core_id::without_entry_suffix;

#[derive(Debug, Default)]
pub struct Incident {
    pub cores: Vec<CoreRecord>,
    pub task: Option<Task>,
    pub code: Option<ReturnCode>,
    pub timed_out: bool,
    /// The text of a hardware alarm that coincided with it.
    pub alarm: Option<String>,
    pub arguments: Vec<Argument>,
    /// Where the runtime saved the kernel's object.
    pub saved_object: Option<String>,
}

/// Cores that stopped alike.
struct Place<'a> {
    stop: Stop,
    cores: Vec<&'a CoreRecord>,
}

impl Incident {
    /// Cores without an error bit are only bystanders while any core has one.
    pub fn events(&self, process: &ProcessId) -> Vec<Event> {
        let places = self.places();
        let failed = places.iter().filter(|place| !place.stop.causes.is_empty());
        let mut events: Vec<Event> = failed.map(|place| self.event(process, Some(place))).collect();
        if events.is_empty() {
            events.push(self.event(process, places.first()));
        }
        events
    }

    /// Where the cores were, if they were not all at one place.
    pub fn samples(&self, process: &ProcessId) -> Vec<Sample> {
        let places = self.places();
        let sample = |place: &Place<'_>| Sample {
            process: process.clone(),
            vendor: Some(VENDOR),
            kernel: self.kernel(),
            state: place.stop.causes.first().map(|cause| format!("stopped by {}", cause.name())),
            frames: self.frame(place).into_iter().collect(),
            count: place.cores.len() as u64,
            unit: place.cores[0].unit(),
            evidence: Some(place.cores[0].evidence.clone()),
            ..Sample::default()
        };
        if places.len() > 1 { places.iter().map(sample).collect() } else { Vec::new() }
    }

    /// The fullest first.
    fn places(&self) -> Vec<Place<'_>> {
        let mut cores: Vec<&CoreRecord> = self.cores.iter().collect();
        cores.sort_by_key(|record| record.core);
        let mut places: Vec<Place<'_>> = Vec::new();
        for record in cores {
            let stop = record.stop();
            match places.iter_mut().find(|place| place.stop.is_like(&stop)) {
                Some(place) => place.cores.push(record),
                None => places.push(Place { stop, cores: vec![record] }),
            }
        }
        places.sort_by_key(|place| std::cmp::Reverse(place.cores.len()));
        places
    }

    /// A dump names a mixed kernel without the suffix of an entry, and the two must agree.
    fn kernel(&self) -> Option<Kernel> {
        let symbol = self.task.as_ref()?.kernel.clone()?;
        Some(Kernel { name: kernel(without_entry_suffix(&symbol)).name, symbol })
    }

    fn frame(&self, place: &Place<'_>) -> Option<Frame> {
        let (record, pc) = (place.cores[0], place.stop.pc()?);
        let fixed = record.fixed.as_ref();
        let (function, function_offset) = match fixed.and_then(|fixed| fixed.function.as_ref()) {
            Some((symbol, offset)) => (Some(kernel(symbol)), Some(*offset)),
            None => (self.entry(record), record.start.and_then(|start| pc.checked_sub(start))),
        };
        Some(Frame {
            symbol: function.as_ref().filter(|it| it.symbol != it.name).map(|it| it.symbol.clone()),
            function: function.map(|function| function.name),
            function_offset,
            offset: fixed.and_then(|fixed| fixed.file_address),
            pc: Some(pc),
            ..Frame::default()
        })
    }

    /// The log names the cube's entry of a mixed kernel even for a vector core.
    fn entry(&self, record: &CoreRecord) -> Option<Kernel> {
        let named = self.task.as_ref()?.kernel.as_deref()?;
        let plain = without_entry_suffix(named);
        let suffix = if plain == named { "" } else { record.core.kind.entry_suffix() };
        Some(kernel(&format!("{plain}{suffix}")))
    }

    fn event(&self, process: &ProcessId, place: Option<&Place<'_>>) -> Event {
        let mut event = Event::new(Kind::DeviceException, Witness::Fault);
        event.vendor = Some(VENDOR);
        event.process = process.clone();
        event.kernel = self.kernel();
        event.arguments.clone_from(&self.arguments);
        event.device =
            Fields::new().with_known("ordinal", self.task.as_ref().and_then(|t| t.device));
        if let Some(place) = place {
            self.describe_cores(place, &mut event);
        }
        if let Some(task) = &self.task {
            describe_task(task, &mut event);
        }
        if place.is_none_or(|place| place.stop.causes.is_empty()) {
            self.describe_without_error_bit(place, &mut event);
        }
        if let Some(code) = self.code {
            event.details.set("return_code", code.number);
        }
        if let Some(path) = &self.saved_object {
            event.details.set("kernel_object", path.as_str());
        }
        if let Some(alarm) = &self.alarm {
            event.hardware = true;
            event.note(note!(
                "ascend.alarm",
                "The device raised a hardware alarm at the same time: {alarm}.",
                alarm = quote(alarm)
            ));
        }
        event
    }

    fn describe_cores(&self, place: &Place<'_>, event: &mut Event) {
        let first = place.cores[0];
        place.stop.describe(first.text.as_deref(), event);
        if first.fixed.is_some() {
            event.inferred.retain(|field| *field != "pc");
        }
        event.device.complete(&first.device);
        place.cores.iter().for_each(|record| event.add_unit(record.unit()));
        event.frames = self.frame(place).map_or_else(Arc::default, |frame| [frame].into());
        if let Some(start) = first.start {
            event.details.set("pc_start", Value::Hex(start));
        }
        event.time = first.time;
        let evidence = place.cores.iter().map(|record| &record.evidence).min();
        event.evidence.extend(evidence.cloned());
    }

    /// A timeout and a trap look the same on the core: only the host's code tells them apart.
    fn describe_without_error_bit(&self, place: Option<&Place<'_>>, event: &mut Event) {
        let no_bit = place.is_some_and(|place| place.cores[0].has_no_error_bit());
        let code = self.code.filter(|code| matches!(code.kind, Kind::Hang | Kind::Trap));
        if no_bit {
            event.detail = Some(NO_ERROR_BIT.to_owned());
            event.message = None;
        } else if place.is_some() {
            event.note("The record is cut short, so the error bit is unknown.");
        }
        if self.timed_out || code.is_some_and(|code| code.kind == Kind::Hang) {
            event.kind = Kind::Hang;
            event.headline =
                Some(note!("ascend.timeout", "{who} ran until the device's time limit"));
            event.detail = Some(code.map_or("AI core timeout".to_owned(), ReturnCode::name));
        } else if let Some(code) = code {
            event.kind = Kind::Trap;
            event.detail = Some(code.name());
        } else if no_bit {
            event.note(TRAP_OR_TIMEOUT);
        } else if event.detail.is_none() {
            event.detail = self.code.map(ReturnCode::name);
        }
    }
}

fn describe_task(task: &Task, event: &mut Event) {
    let details = Fields::new()
        .with_known("stream", task.stream)
        .with_known("task", task.number)
        .with_known("graph_node", task.node.clone())
        .with_known("pc_start", task.start.map(Value::Hex));
    event.details.complete(&details);
    event.detail = event.detail.take().or_else(|| task.failure.clone());
    event.time = event.time.or(task.time);
    event.evidence.push(task.evidence.clone());
}
