//! A run that logged no error: how it ended, and whether that looks like a stall.

use std::sync::Arc;

use wavetrap_model::{
    Event, Fields, Kind, Note, Part, Signal, Value, Witness, counted, note, thousands,
};

use super::{Beside, pes_value, unit};
use crate::Problem;
use crate::program::users_frame;
use crate::simlog::{Ending, Run};
use crate::trace::stops::{self, Group, Stops};

/// Healthy runs have about ten records of back-pressure for each instruction; stalls, thousands.
const STALLED_RATIO: u64 = 1000;
const MOST_GROUPS: usize = 3;

pub fn event(
    run: &Run,
    path: &Arc<str>,
    beside: Beside<'_>,
    problems: &mut Vec<Problem>,
) -> Option<Event> {
    let line = run.stop.as_ref().map_or(run.first_line, |stop| stop.line);
    let new = |kind, witness, sentence: Note| Event {
        headline: Some(sentence),
        ..super::event(kind, witness, path, line)
    };
    let Some(stop) = &run.stop else {
        let sentence = note!(
            "wse.no-ending",
            "The simulator's log has no ending: it was killed, or is still running"
        );
        let mut event = new(Kind::Notice, Witness::Killed, sentence);
        add_stops(&mut event, beside, problems);
        return run.has_start.then_some(event);
    };
    let cycle = stop.cycle;
    let counts = run.stall_records.zip(run.dispatches);
    let stalls = counts.filter(|(stalls, dispatches)| *stalls / STALLED_RATIO > *dispatches);
    let mut event = match stop.ending {
        Ending::Idle => {
            let sentence = note!(
                "wse.idle",
                "The simulation went idle at cycle {cycle} with no error, which is its normal end",
                cycle = own(cycle)
            );
            new(Kind::Notice, Witness::Remark, sentence)
        }
        Ending::Host => new(
            Kind::Notice,
            Witness::Remark,
            note!(
                "wse.host-stopped",
                "The host stopped the simulation at cycle {cycle}, with no error",
                cycle = own(cycle)
            ),
        ),
        Ending::Signal(number) => {
            let signal = Signal(number);
            let sentence = note!(
                "wse.signal",
                "The simulator was stopped by signal {number} ({signal}) at cycle {cycle}, with no error",
                number = own(number),
                signal = own(signal),
                cycle = own(cycle)
            );
            Event { signal: Some(signal), ..new(Kind::Killed, Witness::Killed, sentence) }
        }
        Ending::Fatal(_) if stalls.is_some() => {
            let sentence = note!(
                "wse.stalled",
                "The simulation probably stalled: it was stopped at cycle {cycle} with no message",
                cycle = own(cycle)
            );
            Event { inferred: vec!["kind"], ..new(Kind::Hang, Witness::Fault, sentence) }
        }
        Ending::Fatal(_) => {
            let sentence = note!(
                "wse.fatal",
                "The simulator stopped at cycle {cycle} with a fatal error, and gave no message",
                cycle = own(cycle)
            );
            new(Kind::DeviceException, Witness::Fault, sentence)
        }
    };
    if let Some((stalls, dispatches)) = stalls {
        event.note(note!(
            "wse.stall-records",
            "It traced {stalls} stall records against {instructions}.",
            stalls = own(thousands(stalls)),
            instructions = own(counted(dispatches, "instruction"))
        ));
    }
    if let Some((instruction, wavelet)) = run.quiet_cycles.filter(|_| stop.ending != Ending::Idle) {
        event.note(note!("wse.quiet", "No instruction had run for {instruction} cycles, and no wavelet had landed for {wavelet}.", instruction = own(instruction), wavelet = own(wavelet)));
    }
    if event.witness != Witness::Remark {
        add_stops(&mut event, beside, problems);
    } else if let Some(stops) = read_stops(beside).and_then(Result::ok) {
        let waiting =
            stops.groups.iter().filter(|it| !it.is_halo && it.stops[0].is_in_task == Some(true));
        // In a trace that lacks its end, every PE seems to have stopped halfway.
        let count: usize = waiting.filter(|_| stops.is_whole).map(|group| group.stops.len()).sum();
        if count > 0 {
            let pes = counted(count as u64, "PE");
            event.headline = Some(note!(
                "wse.maybe-stalled",
                "The simulation may have stalled: it ended at cycle {cycle} with {pes} inside a task",
                cycle = own(cycle),
                pes = own(pes)
            ));
            event.kind = Kind::Hang;
            event.infer("kind");
            describe_stops(&mut event, &stops, beside);
        } else {
            let step = beside.command("stops", "");
            event.next_steps.extend(step.map(|step| {
                note!("wse.if-missing", "if results are missing: {step}", step = note(step))
            }));
        }
        problems.extend(stops.problems);
    } else if stop.ending == Ending::Idle {
        event.note("A program that waits for ever ends the same way; only a trace would tell.");
    }
    Some(event)
}

fn read_stops(beside: Beside<'_>) -> Option<Result<Stops, Problem>> {
    let simulation = beside.simulation?;
    Some(stops::read(simulation, simulation.fabric()?.area(), None))
}

/// Says where the PEs stopped, or what it would take to tell.
pub fn add_stops(event: &mut Event, beside: Beside<'_>, problems: &mut Vec<Problem>) {
    match read_stops(beside) {
        Some(Ok(stops)) if !stops.groups.is_empty() => {
            describe_stops(event, &stops, beside);
            problems.extend(stops.problems);
        }
        outcome => {
            let has_folder = beside.simulation.is_some_and(|it| it.streams.is_some());
            problems.extend(outcome.and_then(Result::err).filter(|_| has_folder));
            event
                .note("The log names no PE, and there is no trace to show where each one stopped.");
            event
                .next_steps
                .push("keep the run's simfab_traces and ELF files beside sim.log".into());
        }
    }
}

fn describe_stops(event: &mut Event, stops: &Stops, beside: Beside<'_>) {
    let Some(leading) = stops.groups.first() else { return };
    let first = &leading.stops[0];
    event.units = leading.stops.iter().take(Event::MOST_UNITS).map(|stop| unit(stop.pe)).collect();
    event.unit_count = leading.stops.len() as u64;
    (event.pc, event.frames) = (Some(first.last.pc.into()), first.frames.clone().into());
    event.infer("units");
    if !event.frames.is_empty() {
        event.infer("source");
    }
    let stop = |it| note!("wse.stop", "{stop}", stop = name(stops.sentence(it)));
    let mut notes: Vec<Note> = stops.groups.iter().take(MOST_GROUPS).map(stop).collect();
    let rest: usize = stops.groups.iter().skip(MOST_GROUPS).map(|group| group.stops.len()).sum();
    let caveats: [Option<String>; 4] = [
        Some("Inferred from the end of the trace: a PE that stopped may only be waiting for another.".into()),
        (!stops.is_whole).then(|| "The trace is incomplete, so they may have got further.".into()),
        (rest > 0).then(|| format!("{} stopped elsewhere.", counted(rest as u64, "more PE"))),
        stops.absence_sentence(),
    ];
    notes.push(note!(
        "wse.caveats",
        "{all}",
        all = list(caveats.into_iter().flatten().map(Part::own), " ")
    ));
    event.notes.splice(..0, notes);
    let offset = beside.layout.and_then(|layout| layout.offset_note(Some(first.pe)));
    event
        .notes
        .extend(offset.map(|note| note!("wse.offset", "These {offset}.", offset = own(note))));
    event.details.set("stops", stops.groups.iter().take(64).map(details).collect::<Vec<_>>());
    event.next_steps.splice(..0, beside.command("stops", ""));
}

fn details(group: &Group) -> Fields {
    let first = &group.stops[0];
    let frame = users_frame(&first.frames);
    let received = first.received.map(|wavelet| {
        let fields = Fields::new().with("cycle", wavelet.cycle).with("color", wavelet.color);
        fields.with_known("from", wavelet.link.map(|side| side.name()))
    });
    Fields::new()
        .with("pes", pes_value(group.stops.iter().map(|stop| stop.pe)))
        .with("cycle", first.last.cycle)
        .with("pc", Value::Hex(first.last.pc.into()))
        .with_known("file", frame.and_then(|frame| frame.file.clone()))
        .with_known("line", frame.and_then(|frame| frame.line))
        .with_known("in_task", first.is_in_task)
        .with_known("received", received)
}
