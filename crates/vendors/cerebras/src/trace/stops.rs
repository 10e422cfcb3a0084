//! Where each PE was when the trace ended, and what it had last received.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetrap_model::{Frame, counted};

use super::{Instruction, Origin, Record, Trace, Wanted, Wavelet};
use crate::fabric::{Pe, Rect, Side, describe};
use crate::program::users_frame;
use crate::{Problem, Simulation};

pub struct Stop {
    pub pe: Pe,
    pub last: Instruction,
    /// Its last task had not ended. The log's lines do not say.
    pub is_in_task: Option<bool>,
    pub frames: Vec<Frame>,
    /// The last wavelet that a neighbour sent to its core, or to its router if routes are unknown.
    pub received: Option<Wavelet>,
}

/// PEs that stopped alike.
pub struct Group {
    /// The one that stopped first is first.
    pub stops: Vec<Stop>,
    pub is_halo: bool,
}

pub struct Stops {
    /// The likeliest to be waiting come first.
    pub groups: Vec<Group>,
    /// Those with a program, and no instruction in the trace.
    pub never_ran: Vec<Pe>,
    /// Those with a program that were not traced.
    pub untraced: Vec<Pe>,
    pub has_wavelets: bool,
    /// No instruction is known to be missing.
    pub is_whole: bool,
    pub problems: Vec<Problem>,
}

pub fn read(simulation: &Simulation, area: Rect, origin: Option<Origin>) -> Result<Stops, Problem> {
    let layout = simulation.layout();
    let mut found: FxHashMap<Pe, Stop> = FxHashMap::default();
    let dispatches = Trace::open(simulation, area, Wanted::Dispatches, origin)?;
    let mut problems = dispatches.read(|record| {
        let Record::Dispatch(last) = record else { return };
        let is_in_task = match (last.uthread, last.ends_task, found.get(&last.pe)) {
            // A microthread goes on after its task has ended.
            (Some(_), Some(false), Some(before)) => before.is_in_task,
            (_, ends_task, _) => ends_task.map(|ends| !ends),
        };
        let pe = last.pe;
        found.insert(pe, Stop { pe, last, is_in_task, frames: Vec::new(), received: None });
    });
    let is_whole = problems.is_empty();
    let wavelets = Trace::open(simulation, area, Wanted::Wavelets, origin);
    let lost = wavelets.as_ref().map(|trace| {
        trace.read(|record| {
            let Record::Landing(wavelet) = record else { return };
            let route = layout.and_then(|layout| layout.route(wavelet.pe, wavelet.color));
            let passes_by = route.is_some_and(|route| !route.may_transmit().has(Side::Ramp));
            if let Some(stop) = found.get_mut(&wavelet.pe)
                && wavelet.link != Some(Side::Ramp)
                && !passes_by
            {
                stop.received = Some(wavelet);
            }
        })
    });
    for problem in lost.unwrap_or_else(|problem| vec![problem.clone()]) {
        problems.extend((!problems.contains(&problem)).then_some(problem));
    }
    let programs = layout
        .into_iter()
        .flat_map(|layout| layout.pes(area).into_iter().filter(|pe| layout.program(*pe).is_some()));
    let (untraced, never_ran) = programs
        .filter(|pe| !found.contains_key(pe))
        .partition(|pe| dispatches.untraced().binary_search(pe).is_ok());

    let mut alike: BTreeMap<_, Vec<Stop>> = BTreeMap::new();
    for mut stop in found.into_values() {
        let program = layout.and_then(|layout| layout.program(stop.pe));
        stop.frames = program.map(|program| program.frames(stop.last.pc)).unwrap_or_default();
        let is_halo = program.is_some_and(|program| program.is_halo);
        alike.entry((is_halo, stop.is_in_task, stop.place())).or_default().push(stop);
    }
    let group = |((is_halo, ..), mut stops): ((bool, _, _), Vec<Stop>)| {
        stops.sort_by_key(|stop| (stop.last.cycle, stop.pe));
        Group { stops, is_halo }
    };
    let mut groups: Vec<Group> = alike.into_iter().map(group).collect();
    groups.sort_by_key(|it| {
        (it.is_halo, it.stops[0].is_in_task == Some(false), it.stops[0].last.cycle)
    });
    Ok(Stops { groups, never_ran, untraced, has_wavelets: wavelets.is_ok(), is_whole, problems })
}

impl Stop {
    /// `code.csl:29 in task_x`, or the address where there is no line.
    pub fn place(&self) -> String {
        let frame = users_frame(&self.frames);
        let line =
            frame.and_then(Frame::short_place).unwrap_or_else(|| format!("{:#x}", self.last.pc));
        match (frame.or(self.frames.last()).and_then(|it| it.function.as_ref()), self.last.task) {
            (Some(function), _) => format!("{line} in {function}"),
            (None, Some(task)) => format!("{line} in task {task}"),
            (None, None) => line,
        }
    }
}

impl Group {
    pub fn pes(&self) -> String {
        let pes = describe(self.stops.iter().map(|stop| stop.pe));
        match self.stops.len() {
            count @ 3.. => format!("{} ({pes})", counted(count as u64, "PE")),
            _ => pes,
        }
    }
}

impl Stops {
    pub fn sentence(&self, group: &Group) -> String {
        let first = &group.stops[0];
        let verb = match first.is_in_task {
            Some(true) => "stopped inside a task, at",
            Some(false) => "ended a task and began no other, at",
            None => "last ran",
        };
        let halo = if group.is_halo { " of the halo" } else { "" };
        let who = if group.stops.len() == 1 { "it".to_owned() } else { first.pe.to_string() };
        let uthread =
            first.last.uthread.map_or(String::new(), |id| format!(" on microthread {id}"));
        let received = match first.received {
            Some(Wavelet { color, link, cycle, .. }) => {
                let side = link.map_or(String::new(), |side| format!(" from the {}", side.name()));
                format!(", and last received color {color}{side} at cycle {cycle}")
            }
            None if self.has_wavelets => ", and had received nothing".to_owned(),
            None => String::new(),
        };
        format!(
            "{}{halo} {verb} {}: {who} ran {}{uthread} at cycle {}{received}.",
            group.pes(),
            first.place(),
            first.last.name,
            first.last.cycle
        )
    }

    pub fn absence_sentence(&self) -> Option<String> {
        let sentence = |start: &str, pes: &[Pe]| {
            (!pes.is_empty()).then(|| format!("{start} {}.", describe(pes.iter().copied())))
        };
        let sentences = [
            sentence("The trace has no instruction of", &self.never_ran),
            sentence("The run did not trace", &self.untraced),
        ];
        sentences.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
    }
}
