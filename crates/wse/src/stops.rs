//! `wse stops`

use serde_json::json;
use wavetrap_command::Failure;
use wavetrap_report::frame_json;

use crate::page::{hex_json, pe_json};
use crate::selection::{TraceSelection, failure};
use crate::wavelets::wavelet_json;
use wavetrap_cerebras::program::users_frame;
use wavetrap_cerebras::trace::{Format, Wanted, stops};

/// Show where each PE stopped, and what it last received
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,
}

pub fn run(Arguments { selection }: &Arguments) -> Result<(), Failure> {
    let simulation = selection.pes.open()?;
    selection.trace(&simulation, Wanted::Dispatches)?;
    let area = selection.area(&simulation)?;
    let found =
        stops::read(&simulation, area, selection.from).map_err(|it| failure(&simulation, it))?;
    let mut page = selection.pes.page(&simulation, "Where the PEs stopped");
    page.sentence(
        "Inferred from the end of the trace. A PE that stopped may only be waiting for another.",
    );
    page.list("stops");
    for group in &found.groups {
        page.sentence(&found.sentence(group));
        for stop in group.stops.iter().filter(|_| selection.pes.json) {
            page.item(&json!({
                "x": stop.pe.x,
                "y": stop.pe.y,
                "cycle": stop.last.cycle,
                "opaddr": hex_json(Some(stop.last.pc)),
                "opname": &*stop.last.name,
                "task": stop.last.task,
                "uthread": stop.last.uthread,
                "in_task": stop.is_in_task,
                "source": users_frame(&stop.frames).map(frame_json),
                "received": stop.received.map(|wavelet| wavelet_json(&wavelet, Format::Hex)),
            }));
        }
    }
    found.absence_sentence().iter().for_each(|line| page.sentence(line));
    page.field("never_ran", &found.never_ran.iter().copied().map(pe_json).collect());
    page.field("untraced", &found.untraced.iter().copied().map(pe_json).collect());
    page.notes.extend(simulation.layout().and_then(|layout| layout.offset_note(area.single())));
    page.problems.extend(found.problems);
    page.finish()
}
