//! `wse follow`

use serde_json::json;
use wavetrap_command::Failure;

use crate::page::{Column, Table, hex_json, pe_json};
use crate::selection::{TraceSelection, color_parser, failure, untraced};
use crate::symbols::route_json;
use crate::wavelets::{FormatOption, wavelet_json};
use wavetrap_cerebras::Simulation;
use wavetrap_cerebras::fabric::{Side, describe};
use wavetrap_cerebras::layout::Layout;
use wavetrap_cerebras::routing::next_hop;
use wavetrap_cerebras::trace::{LinkCheck, Record, Trace, Wanted, Wavelet};

/// A broadcast over a whole wafer has fewer.
const MOST_HOPS: usize = 1 << 21;

/// Follow one wavelet hop by hop: the first that matches the options
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,

    /// The wavelet's identifier in hex, as sim.log and --json give it
    #[arg(long, value_parser = ident, conflicts_with_all = ["cycle", "color"])]
    ident: Option<u64>,

    /// The cycle at which it landed on the selected PE
    #[arg(long)]
    cycle: Option<u64>,

    /// Its color
    #[arg(long, value_parser = color_parser())]
    color: Option<u8>,

    #[command(flatten)]
    format: FormatOption,
}

fn ident(text: &str) -> Result<u64, &'static str> {
    wavetrap_logs::hex(text).ok_or("expected up to 16 hex digits")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (selection, format) = (&arguments.selection, arguments.format.fmt);
    if arguments.ident.is_none() && selection.pes.named()?.is_none() {
        return Err(Failure(
            "name a wavelet with --ident, or a PE that it passed with --x and --y".into(),
        ));
    }
    let simulation = selection.pes.open()?;
    let fail = |problem| failure(&simulation, problem);
    let fabric = simulation.known_fabric().map_err(fail)?;
    let ident = arguments.ident.map_or_else(|| first_match(arguments, &simulation), Ok)?;
    let mut hops: Vec<Wavelet> = Vec::new();
    let trace =
        Trace::open(&simulation, fabric.area(), Wanted::Wavelets, selection.from).map_err(fail)?;
    let lost = trace.read(|record| match record {
        Record::Landing(hop) if hop.ident == Some(ident) && hops.len() < MOST_HOPS => {
            hops.push(hop)
        }
        _ => {}
    });
    hops.sort_by_key(|hop| (hop.cycle, hop.pe));
    let Some(first) = hops.first() else {
        return Err(not_found(&simulation, &lost, &format!("no wavelet {ident:#x}")));
    };
    let (layout, sender) = (simulation.layout(), fabric.sender(ident));
    let mut page = selection.pes.page(&simulation, "The way of a wavelet");
    page.problems.extend(lost);
    page.sentence(&format!(
        "{}wavelet {ident:#x} of color {}, sent by {}",
        if first.is_control { "control " } else { "" },
        first.color,
        sender.map_or("a port at the fabric's edge".to_owned(), |pe| pe.to_string())
    ));
    page.field("ident", &hex_json(Some(ident)));
    page.field("sender", &sender.map(pe_json).into());
    page.list("hops");
    let value = format!("wvlt({})", format.name());
    let names = ["pe", "link", &value, "route at load"].map(Column::text);
    let (mut table, mut links) =
        (Table::new([Column::number("cycle")].into_iter().chain(names)), LinkCheck::default());
    for hop in &hops {
        let route = layout.and_then(|layout| layout.route(hop.pe, hop.color));
        let mut entry = wavelet_json(hop, format);
        entry["route"] = json!(route.map(route_json));
        page.item(&entry);
        let unrouted = if layout.is_some() { "none" } else { "?" };
        let cells = [
            hop.cycle.to_string(),
            hop.pe.to_string(),
            hop.link.map_or("?", Side::letter).to_owned(),
            hop.payload(format),
            route.map_or(unrouted.to_owned(), |route| route.in_full()),
        ];
        table.row(&mut page, cells);
        layout.into_iter().for_each(|layout| links.add(layout, hop));
    }
    table.finish(&mut page);
    page.notes.extend(layout.and_then(|layout| not_reached(layout, &hops)));
    page.notes.extend(links.notes());
    page.notes.extend(untraced(&simulation, &trace));
    page.finish()
}

fn not_found(simulation: &Simulation, lost: &[impl ToString], what: &str) -> Failure {
    let mut lines: Vec<String> = lost.iter().map(ToString::to_string).collect();
    let folder = simulation.folder.display();
    lines
        .push(format!("{folder}: the trace has {what}; `wavelet-trace --json` lists those it has"));
    failure(simulation, lines.join("\n"))
}

fn first_match(arguments: &Arguments, simulation: &Simulation) -> Result<u64, Failure> {
    let mut first: Option<Wavelet> = None;
    let lost = arguments.selection.trace(simulation, Wanted::Wavelets)?.read(|record| {
        if let Record::Landing(wavelet) = record
            && arguments.cycle.is_none_or(|cycle| cycle == wavelet.cycle)
            && arguments.color.is_none_or(|color| color == wavelet.color)
            && first.is_none_or(|first| wavelet.cycle < first.cycle)
        {
            first = Some(wavelet);
        }
    });
    let what = if first.is_some() { "no identifier for that wavelet" } else { "no such wavelet" };
    first.and_then(|first| first.ident).ok_or_else(|| not_found(simulation, &lost, what))
}

/// Where the routes lead on, and the trace does not.
fn not_reached(layout: &Layout, hops: &[Wavelet]) -> Option<String> {
    let reached: std::collections::HashSet<_> = hops.iter().map(|hop| hop.pe).collect();
    let next = hops.iter().flat_map(|hop| {
        let exits = layout.route(hop.pe, hop.color).map(|route| route.transmit).unwrap_or_default();
        exits.iter().filter_map(|side| next_hop(layout, hop.pe, hop.color, side))
    });
    let missed = describe(next.filter(|pe| !reached.contains(pe)));
    (!missed.is_empty()).then(|| {
        format!("the routes at load lead on to {missed}, where the trace has no landing of it")
    })
}
