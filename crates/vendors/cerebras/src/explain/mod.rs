//! A simulation as one event: its first error, or else how it ended.

mod ending;
mod fault;
mod picture;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavetrap_logs::Line;
use wavetrap_model::{
    Event, Evidence, Facts, Fields, Input, Kind, Note, Value, Witness, counted, note, shell_word,
};
use wavetrap_vendor::Context;

pub use picture::pictures;

use crate::artifacts::{self, Build, parent};
use crate::fabric::Pe;
use crate::layout::Layout;
use crate::simlog::faults::Faults;
use crate::simlog::{Ending, Run};
use crate::{Problem, Simulation, VENDOR, program};

const HOST_STALL: &str = "kernel stall";

/// What is known of a run beside its log.
#[derive(Clone, Copy, Default)]
struct Beside<'a> {
    simulation: Option<&'a Simulation>,
    layout: Option<&'a Layout>,
}

impl Beside<'_> {
    /// A command line for a next step.
    fn command(&self, command: &str, rest: &str) -> Option<Note> {
        let folder = shell_word(&self.simulation?.folder.to_string_lossy());
        let rest = format!(" {rest}");
        Some(note!(
            "wse.command",
            "wavetrap wse {command} --artifact_dir {folder}{rest}",
            command = own(command),
            folder = path(folder),
            rest = own(rest.trim_end())
        ))
    }
}

fn event(kind: Kind, witness: Witness, path: &Arc<str>, line: u64) -> Event {
    let evidence = vec![Evidence { path: path.clone(), line: Some(line) }];
    Event { vendor: Some(VENDOR), evidence, ..Event::new(kind, witness) }
}

fn unit(pe: Pe) -> Fields {
    Fields::new().with("x", pe.x).with("y", pe.y)
}

/// For a log with nothing beside it, such as a pipe or an excerpt.
pub fn of_log(run: &Run, path: &Arc<str>) -> Option<Event> {
    of_run(run, path, Beside::default(), &mut Vec::new())
}

fn of_run(
    run: &Run,
    path: &Arc<str>,
    beside: Beside<'_>,
    problems: &mut Vec<Problem>,
) -> Option<Event> {
    let mut quoted = Faults::default();
    if let Some(stop) = &run.stop
        && let Ending::Fatal(Some(text)) = &stop.ending
    {
        quoted.read(stop.cycle, text, stop.line);
    }
    let mut event = fault::first(run, &run.faults, path, beside)
        .or_else(|| fault::first(run, &quoted, path, beside))
        .or_else(|| ending::event(run, path, beside, problems))?;
    let details = Fields::new()
        .with_known("fabric", run.fabric.map(|fabric| [fabric.width, fabric.height]))
        .with("ending", run.stop.as_ref().map_or("none", |stop| stop.ending.name()))
        .with_known("last_cycle", run.stop.as_ref().map(|stop| stop.cycle))
        .with("earlier_runs", run.earlier_runs)
        .with_known("artifact_dir", beside.simulation.map(|it| it.folder.display().to_string()));
    event.details.complete(&details);
    if run.earlier_runs > 0 {
        // The text view shows only the first note of a run that did not fail.
        let place = if event.witness == Witness::Remark { 0 } else { event.notes.len() };
        event.notes.insert(
            place,
            note!("wse.last-run", "This is the log's last run, from line {line}. Left aside: {runs}, {failed} with errors.", line = own(run.first_line), runs = own(counted(run.earlier_runs, "earlier run")), failed = own(run.earlier_runs_with_errors)),
        );
    }
    Some(event)
}

/// The host got less data than it waited for. Its message names no PE.
pub fn host_stall(line: &Line<'_>) -> Event {
    let start = line.text.find("the received length").unwrap_or(0);
    let mut event = Event {
        headline: Some(note!(
            "wse.host-stall",
            "The host got less data than it waited for: probably a stall"
        )),
        message: Some(line.text[start..].trim().to_owned()),
        detail: Some(HOST_STALL.into()),
        inferred: vec!["kind"],
        ..line.event(Kind::Hang, Witness::Fault, Some(VENDOR))
    };
    event.next_steps.push(
        "give the simulator's folder too, with sim.log and simfab_traces, to see where each PE stopped".into(),
    );
    event.next_steps.push(
        "look for a missing unblock_cmd_stream(), a task that is never activated, or a copy of the \
         wrong size; a correct program can also time out on a loaded host"
            .into(),
    );
    event
}

/// The host repeats the simulator's stop line, which need not be the first error.
pub fn host_fault(line: &Line<'_>, quoted: &str) -> Option<Event> {
    let mut faults = Faults::default();
    faults.read(0, quoted, line.number);
    let groups = faults.groups();
    let (pe, site) = groups.first()?.first();
    let mut event = Event {
        headline: Some(note!(
            "wse.host-fault",
            "The simulator stopped with a fatal error on {pe}",
            pe = own(pe?)
        )),
        message: Some(site.message.clone()),
        next_steps: vec![
            "give sim.log too: its first error is the cause, and this may be a later one".into(),
        ],
        ..line.event(Kind::DeviceException, Witness::Noticed, Some(VENDOR))
    };
    event.add_unit(unit(pe?));
    Some(event)
}

pub fn read_artifacts(path: &Path, facts: &mut Facts) -> Vec<Input> {
    let log = if path.is_dir() {
        // The compiler's output leads to the log of the folder above it.
        artifacts::log_in(path).or_else(|| {
            let is_output = artifacts::child(path, "bin").is_dir() && Build::at(path).is_some();
            is_output.then(|| artifacts::log_in(&parent(path))).flatten()
        })
    } else if let Some(refusal) = artifacts::refusal_by_name(path) {
        return vec![input(path, "unknown", vec![refusal.into()])];
    } else {
        artifacts::is_log(path).then(|| path.to_owned())
    };
    let Some(log) = log.filter(|log| !is_explained(log, facts)) else { return Vec::new() };
    let simulation = match path.is_dir().then(|| Simulation::open(path)) {
        Some(Ok(simulation)) => simulation,
        _ => Simulation::of_log(&log),
    };
    let mut problems = simulation.problems.clone();
    let beside = Beside { simulation: Some(&simulation), layout: simulation.layout() };
    let name = log.to_string_lossy().into();
    let event = simulation.run().and_then(|run| of_run(run, &name, beside, &mut problems));
    event.into_iter().for_each(|event| facts.add(event));

    let mut inputs = vec![input(&log, "cerebras_log", Vec::new())];
    let programs = simulation.build.iter().flat_map(|build| &build.files);
    inputs.extend(programs.map(|file| input(file, "code_object", Vec::new())));
    let traces = simulation.streams.iter().flat_map(|streams| streams.files());
    inputs.extend(
        traces.filter(|it| it.is_file()).map(|it| input(&it, "cerebras_trace", Vec::new())),
    );
    for Problem { path, text } in problems {
        match inputs.iter_mut().find(|input| Path::new(&input.path) == path) {
            Some(input) if input.problems.contains(&text) => {}
            Some(input) => input.problems.push(text),
            None => inputs.push(input(&path, "unknown", vec![text])),
        }
    }
    inputs
}

fn input(path: &Path, format: &'static str, problems: Vec<String>) -> Input {
    Input { path: path.to_string_lossy().into_owned(), format, problems }
}

/// The event of a whole log, as opposed to one of the host's lines.
fn log_of(event: &Event) -> Option<PathBuf> {
    event.details.get("ending").filter(|_| event.vendor == Some(VENDOR))?;
    Some(PathBuf::from(&*event.evidence.first()?.path))
}

fn is_explained(log: &Path, facts: &Facts) -> bool {
    let real = log.canonicalize().ok();
    facts.events().iter().filter_map(log_of).any(|known| known.canonicalize().ok() == real)
}

/// Joins what was given apart: a log with ELF files from elsewhere, and the host's complaint with
/// the simulator's files.
pub fn locate(events: &mut [&mut Event], context: &Context) {
    let mut logs = events.iter().enumerate().filter_map(|(index, it)| Some((index, log_of(it)?)));
    let (Some((index, log)), None) = (logs.next(), logs.next()) else { return };
    let has_host_stall = events.iter().any(|it| it.detail.as_deref() == Some(HOST_STALL));
    let simulation = (has_host_stall || !context.objects.is_empty())
        .then(|| artifacts::is_log(&log).then(|| Simulation::of_log(&log)))
        .flatten();
    if let Some(simulation) = &simulation {
        with_other_programs(events[index], simulation, context);
    }
    let of_log = events[index].clone();
    for event in events.iter_mut().filter(|event| log_of(event).is_none()) {
        if of_log.witness == Witness::Fault && of_log.kind != Kind::Hang {
            // The host only lost its simulator.
            (event.kind, event.witness) = (Kind::DeviceException, Witness::Noticed);
            event.next_steps.clear();
        } else if let Some(simulation) = &simulation
            && event.detail.as_deref() == Some(HOST_STALL)
        {
            event.next_steps.remove(0);
            event.evidence.extend(of_log.evidence.iter().cloned());
            let beside = Beside { simulation: Some(simulation), layout: simulation.layout() };
            ending::add_stops(event, beside, &mut Vec::new());
        }
    }
    if has_host_stall && of_log.kind == Kind::Hang {
        (events[index].kind, events[index].witness) = (Kind::Notice, Witness::Remark);
    }
}

fn with_other_programs(
    event: &mut Event,
    simulation: &Simulation,
    context: &Context,
) -> Option<()> {
    let run = simulation.run().filter(|_| simulation.build.is_none())?;
    let files = context.objects.iter();
    let files = files.filter_map(|file| Some((file.path.clone(), program::parse(&file.bytes)?)));
    let layout = Layout::of(files.collect(), run.fabric)
        .filter(|layout| Some(layout.fabric) == run.fabric && !layout.is_ambiguous)?;
    let path = event.evidence.first()?.path.clone();
    let beside = Beside { simulation: None, layout: Some(&layout) };
    let located = fault::first(run, &run.faults, &path, beside).and(of_run(
        run,
        &path,
        beside,
        &mut Vec::new(),
    ))?;
    *event = Event { process: event.process.clone(), ..located };
    Some(())
}

fn pes_value(pes: impl Iterator<Item = Pe>) -> Value {
    pes.take(4096).map(unit).collect::<Vec<_>>().into()
}
