//! What dumps add to the logs: their faults, and whose they are.

use wavetrap_model::{
    Event, Evidence, Finding, Group, HOST, Kind, ProcessId, Role, Value, Witness, base_name, note,
};

use crate::class::Class;
use crate::incident::{Dumped, Incident};
use crate::{Dump, Knowledge};

/// Each dump's process: what it says itself, and who logged that it wrote a file of that name.
pub fn processes(dumps: &[Dump], events: &[Event]) -> Vec<ProcessId> {
    let writers: Vec<(&str, &ProcessId)> = events
        .iter()
        .filter_map(|event| {
            Some((event.details.get("dump").and_then(Value::text)?, &event.process))
        })
        .collect();
    let process = |dump: &Dump| {
        let mut process = dump.target.process();
        let is_its_name = |name: &str| {
            let unpacked = |path| {
                base_name(path)
                    .trim_end_matches(".gz")
                    .trim_end_matches(".zst")
                    .trim_end_matches(".xz")
            };
            dump.paths.iter().any(|path| unpacked(path) == base_name(name).trim_end_matches(".gz"))
        };
        let mut named = writers.iter().filter(|(name, _)| is_its_name(name));
        if let (Some((_, writer)), None) = (named.next(), named.next()) {
            process.complete(writer);
        }
        process
    };
    dumps.iter().map(process).collect()
}

pub fn incidents(
    dumps: &[Dump],
    processes: &[ProcessId],
    vendors: &dyn Knowledge,
) -> Vec<Incident> {
    let mut incidents = Vec::new();
    let mut paths: Vec<_> = dumps.iter().map(|dump| dump.paths.first()).collect();
    paths.sort();
    for (index, (dump, process)) in dumps.iter().zip(processes).enumerate() {
        for (number, mut fault) in dump.target.faults().into_iter().enumerate() {
            let event = &mut fault.event;
            event.process.complete(process);
            if event.kind == Kind::Abort
                && event.frames.iter().all(|it| !it.is_known() || vendors.is_runtime_frame(it))
            {
                vendors.explain_abort(event);
            }
            event.evidence.extend(dump.paths.iter().map(|path| Evidence::file(path)));
            if let (true, Some((unit, _))) = (event.arguments.is_empty(), fault.units.first()) {
                event.arguments = dump.target.arguments(*unit);
            }
            // Dumps are ordered after every log.
            let position = (
                usize::MAX / 2 + paths.partition_point(|it| *it < dump.paths.first()),
                number as u64,
            );
            let dumped = Some(Dumped { dump: index, units: fault.units });
            incidents.push(Incident { dumped, ..Incident::new(fault.event, position) });
        }
        (dump.set_aside)();
    }
    incidents.sort_by_key(|incident| incident.position);
    incidents
}

/// A note for dumps in which nothing failed. They were taken by hand, or of a bystander.
pub fn without_fault(dumps: &[Dump], groups: &[Group], vendors: &dyn Knowledge) -> Option<Finding> {
    let first = dumps.first()?;
    let running = groups.iter().find(|group| group.vendor != Some(HOST));
    let kind = if running.is_some() { Kind::Hang } else { Kind::Notice };
    let mut event = Event::new(kind, Witness::Remark);
    event.vendor = running.and_then(|group| group.vendor).or(Some(first.target.vendor()));
    event.kernel = running.and_then(|group| group.kernel.clone());
    event.evidence = dumps
        .iter()
        .flat_map(|dump| &dump.paths)
        .take(8)
        .map(|path| Evidence::file(path))
        .collect();
    let subject = if dumps.len() == 1 { "the dump holds" } else { "the dumps hold" };
    let is_damaged = dumps.iter().any(|dump| !dump.target.problems().is_empty());
    let state = match (running, &event.kernel) {
        (Some(_), Some(kernel)) => note!(
            "dump.running",
            ": kernel {kernel} was still running",
            kernel = name(&kernel.name)
        ),
        (Some(_), None) => ": the device was still running".into(),
        (None, _) if is_damaged => " in what could be read".into(),
        (None, _) if groups.is_empty() => ", and nothing was running".into(),
        (None, _) => ": the process was still running".into(),
    };
    event.headline = Some(note!(
        "dump.no-fault",
        "{subject} no fault{state}",
        subject = own(subject),
        state = note(state)
    ));
    if running.is_some() {
        event.infer("kind");
        event.note(
            "One dump cannot tell a hang from slow progress; the stacks show where it stood.",
        );
    }
    Some(Class::of(vec![Incident::new(event, (0, 0))]).into_finding(Role::Note, vendors))
}
