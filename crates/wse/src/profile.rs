//! `wse profile`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::json;
use wavetrap_command::Failure;
use wavetrap_model::{Frame, counted};

use crate::instructions::Filter;
use crate::page::{Column, Table, hex_json, percent};
use crate::selection::{TraceSelection, untraced};
use wavetrap_cerebras::fabric::Pe;
use wavetrap_cerebras::layout::Places;
use wavetrap_cerebras::trace::{Wanted, steps};

/// Count the cycles of each source line
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,

    #[command(flatten)]
    filter: Filter,
}

#[derive(Default)]
struct Tally {
    cycles: u64,
    pes: BTreeSet<Pe>,
}

pub fn run(Arguments { selection, filter }: &Arguments) -> Result<(), Failure> {
    let simulation = selection.pes.open()?;
    let (area, trace) =
        (selection.area(&simulation)?, selection.trace(&simulation, Wanted::Instructions)?);
    let mut page = selection.pes.page(&simulation, "Cycles by source line");
    let mut by_address: HashMap<(Pe, u32), u64> = HashMap::new();
    page.problems.extend(steps::read(&trace, |step| {
        if filter.takes(&step.instruction) {
            *by_address.entry((step.instruction.pe, step.instruction.pc)).or_default() +=
                step.cycles;
        }
    }));
    // Code with neither a line nor a function is counted by address.
    let mut lines: BTreeMap<(Frame, Option<u32>), Tally> = BTreeMap::new();
    let mut places = Places::new(simulation.layout());
    for ((pe, pc), cycles) in by_address {
        let key = match places.at(pe, pc).cloned() {
            Some(Frame { function, file, line, .. }) => {
                (Frame { function, file, line, ..Frame::default() }, None)
            }
            None => (Frame::default(), Some(pc)),
        };
        let tally = lines.entry(key).or_default();
        tally.cycles += cycles;
        tally.pes.insert(pe);
    }
    let total: u64 = lines.values().map(|tally| tally.cycles).sum();
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort_by_key(|(_, tally)| Reverse(tally.cycles));

    page.sentence(&format!(
        "{} on {area}, one for each element; waiting is not counted",
        counted(total, "cycle")
    ));
    page.field("cycles", &total.into());
    page.list("lines");
    let numbers = ["cycles", "share", "PEs"].map(Column::number);
    let mut table = Table::new(numbers.into_iter().chain(["source", "function"].map(Column::text)));
    for ((frame, pc), Tally { cycles, pes }) in lines {
        page.item(&json!({
            "file": frame.file,
            "line": frame.line,
            "function": frame.function,
            "opaddr": hex_json(pc),
            "cycles": cycles,
            "pe_count": pes.len(),
        }));
        let source = frame.short_place().or(pc.map(|pc| format!("{pc:#x}")));
        let numbers = [cycles.to_string(), percent(cycles, total), pes.len().to_string()];
        let names = [source, frame.function].map(|name| name.unwrap_or("?".into()));
        table.row(&mut page, numbers.into_iter().chain(names));
    }
    table.finish(&mut page);
    if simulation.layout().is_none() {
        page.notes.push("source lines need the ELF files of this run".into());
    }
    page.notes.extend(untraced(&simulation, &trace));
    page.finish()
}
