//! `wse instr-trace`

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::{Value as Json, json};
use wavetrap_command::Failure;
use wavetrap_report::frame_json;

use crate::page::{Column, Page, Table, hex_json, percent};
use crate::selection::{TraceSelection, untraced};
use wavetrap_cerebras::Simulation;
use wavetrap_cerebras::fabric::Rect;
use wavetrap_cerebras::layout::Places;
use wavetrap_cerebras::trace::steps::{self, Step};
use wavetrap_cerebras::trace::{Instruction, Record, Trace, Wanted};

const OPERANDS: [&str; 4] = ["dest", "src0", "src1", "src2"];

/// View instructions, tasks and uthreads (microthreads)
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,

    #[command(subcommand)]
    view: View,
}

#[derive(clap::Subcommand)]
enum View {
    /// Show a list of tasks for a PE
    Tasks,
    /// Show the instruction trace for a PE
    Trace(Filter),
    /// Show a list of uthreads for a PE
    Uthreads,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Microthread to filter by
    #[arg(long)]
    uthread: Option<u8>,

    /// Task to filter by
    #[arg(long)]
    task: Option<u8>,
}

impl Filter {
    pub fn takes(&self, instruction: &Instruction) -> bool {
        self.task.is_none_or(|task| instruction.task == Some(task))
            && self.uthread.is_none_or(|uthread| instruction.uthread == Some(uthread))
    }
}

pub fn run(Arguments { selection, view }: &Arguments) -> Result<(), Failure> {
    selection.pes.require_pes()?;
    let simulation = selection.pes.open()?;
    let wanted =
        if matches!(view, View::Trace(_)) { Wanted::Instructions } else { Wanted::Dispatches };
    let (area, trace) = (selection.area(&simulation)?, selection.trace(&simulation, wanted)?);
    let mut page = selection.pes.page(&simulation, "Instruction trace");
    page.notes.extend(simulation.layout().and_then(|layout| layout.offset_note(area.single())));
    page.notes.extend(untraced(&simulation, &trace));
    match view {
        View::Tasks => tasks(&simulation, &trace, area, &mut page),
        View::Uthreads => uthreads(&trace, area, &mut page),
        View::Trace(filter) => instructions(&simulation, &trace, area, filter, &mut page),
    }
    page.finish()
}

fn tasks(simulation: &Simulation, trace: &Trace<'_>, area: Rect, page: &mut Page) {
    // Where the task table is not understood, a task is named after the first function it enters.
    let mut entered = BTreeMap::new();
    let program = |pe| simulation.layout()?.program(pe);
    let lost = trace.read(|record| {
        if let Record::Dispatch(Instruction { pe, pc, task: Some(task), .. }) = record {
            let function: &mut Option<&str> = entered.entry((task, pe)).or_default();
            *function = function.or_else(|| program(pe)?.function(pc));
        }
    });
    page.problems.extend(lost);
    let mut tasks: BTreeMap<u8, Vec<&str>> = BTreeMap::new();
    for ((task, pe), entered) in entered {
        let function = program(pe).and_then(|it| it.tasks().remove(&task.into())).or(entered);
        let functions = tasks.entry(task).or_default();
        functions.extend(function.filter(|function| !functions.contains(function)));
    }
    page.banner(&format!("Showing list of tasks on {area}"));
    page.line(&format!("{:?}", tasks.keys().collect::<Vec<_>>()));
    page.list("tasks");
    for (id, functions) in tasks {
        page.item(&json!({"id": id, "functions": functions}));
        if !functions.is_empty() {
            page.line(&format!("task {id}: {}", functions.join(", ")));
        }
    }
}

fn uthreads(trace: &Trace<'_>, area: Rect, page: &mut Page) {
    let mut ids = std::collections::BTreeSet::new();
    page.problems.extend(trace.read(|record| {
        if let Record::Dispatch(instruction) = record {
            ids.extend(instruction.uthread);
        }
    }));
    page.banner(&format!("Showing list of uthreads on {area}"));
    page.line(&format!("{:?}", ids.iter().collect::<Vec<_>>()));
    page.field("uthreads", &json!(ids));
}

fn instructions(
    simulation: &Simulation,
    trace: &Trace<'_>,
    area: Rect,
    filter: &Filter,
    page: &mut Page,
) {
    let has_pe = area.single().is_none();
    let names = ["opaddr", "opname"].into_iter().chain(OPERANDS).chain(["// source"]);
    let first = has_pe.then(|| Column::text("pe")).into_iter().chain([Column::number("cycle")]);
    let mut table = Table::new(first.chain(names.map(Column::text)));
    let mut places = Places::new(simulation.layout());
    let mut cycles: HashMap<(u32, Rc<str>), u64> = HashMap::new();
    page.banner(&format!("Showing instruction trace on {area}"));
    page.list("instructions");
    let lost = steps::read(trace, |step| {
        let instruction = &*step.instruction;
        if !filter.takes(instruction) || page.is_closed() {
            return;
        }
        *cycles.entry((instruction.pc, instruction.name.clone())).or_default() += step.cycles;
        let frame = places.at(instruction.pe, instruction.pc);
        if page.is_json {
            page.item(&step_json(&step, frame.map(frame_json)));
        }
        if !page.takes_text() {
            return;
        }
        let source = frame.and_then(|frame| frame.short_place().or(frame.function.clone()));
        let pe = has_pe.then(|| instruction.pe.to_string());
        let start = [
            step.cycle.to_string(),
            format!("{:#x}", instruction.pc),
            instruction.name.to_string(),
        ];
        let operands = instruction.operands.iter().zip(step.values).map(|cell| match cell {
            (place, Some(value)) => format!("{} ({value:#x})", place.as_deref().unwrap_or("?")),
            (place, None) => place.as_deref().unwrap_or_default().to_owned(),
        });
        let source = format!("// {}", source.as_deref().unwrap_or("?"));
        table.row(page, pe.into_iter().chain(start).chain(operands).chain([source]));
    });
    table.finish(page);
    page.problems.extend(lost);
    if cycles.is_empty() {
        page.notes.push(format!("the trace has no such instruction on {area}"));
    }
    summary(cycles, page);
}

fn summary(cycles: HashMap<(u32, Rc<str>), u64>, page: &mut Page) {
    let total: u64 = cycles.values().sum();
    let mut rows: Vec<_> = cycles.into_iter().collect();
    rows.sort_by_key(|(instruction, cycles)| Reverse((*cycles, instruction.clone())));
    page.print("");
    page.sentence("Summary:");
    page.field("cycles", &total.into());
    page.list("summary");
    let mut table = Table::new(["cycles (%)", "opaddr", "instruction"].map(Column::text));
    table.row(page, [format!("{total} (100%)"), String::new(), "ALL".into()]);
    for ((pc, name), cycles) in rows {
        page.item(&json!({"opaddr": hex_json(Some(pc)), "opname": &*name, "cycles": cycles}));
        let share = format!("{cycles} ({})", percent(cycles, total));
        table.row(page, [share, format!("{pc:#x}"), name.to_string()]);
    }
    table.finish(page);
}

fn step_json(step: &Step, source: Option<Json>) -> Json {
    let instruction = &step.instruction;
    let mut entry = json!({
        "x": instruction.pe.x,
        "y": instruction.pe.y,
        "cycle": step.cycle,
        "uid": instruction.uid,
        "element": step.element,
        "opaddr": hex_json(Some(instruction.pc)),
        "opname": &*instruction.name,
        "task": instruction.task,
        "uthread": instruction.uthread,
        "source": source,
    });
    for ((name, place), value) in OPERANDS.into_iter().zip(&instruction.operands).zip(step.values) {
        let operand = json!({"place": place.as_deref(), "value": hex_json(value)});
        entry[name] = (place.is_some() || value.is_some()).then_some(operand).into();
    }
    entry
}
