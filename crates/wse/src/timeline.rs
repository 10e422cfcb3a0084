//! `wse perfetto`

use std::io::BufWriter;
use std::path::PathBuf;

use wavetrap_command::Failure;
use wavetrap_command::files::{Kind, cannot_write};
use wavetrap_logs::pattern;
use wavetrap_model::counted;

use crate::selection::{TraceSelection, untraced};
use wavetrap_cerebras::trace::{Record, Wanted, perfetto, steps};

/// Export tasks, source lines, microthreads and wavelets as a timeline for Perfetto
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,

    /// The file to write, in the Trace Event Format (JSON)
    #[arg(long = "out", alias = "output", short, value_name = "FILE")]
    output: PathBuf,
}

/// Many tools write this format. Ours starts by naming a PE.
const TIMELINE: Kind = Kind {
    name: "timeline",
    is_ours: |head| {
        let events = head.strip_prefix(r#"{"traceEvents":["#).unwrap_or_default();
        events == "]}"
            || pattern!(r#"^\{"ph":"M","name":"process_name",[^{]*\{"name":"P[0-9]+\.[0-9]+"\}"#)
                .is_match(events)
    },
};

pub fn run(Arguments { selection, output }: &Arguments) -> Result<(), Failure> {
    let simulation = selection.pes.open()?;
    let [instructions, wavelets] =
        [Wanted::Instructions, Wanted::Wavelets].map(|wanted| selection.trace(&simulation, wanted));
    let (instructions, wavelets) = match (instructions, wavelets) {
        (Err(failure), Err(_)) => return Err(failure),
        (instructions, wavelets) => (instructions.ok(), wavelets.ok()),
    };
    let mut file = TIMELINE.create(output)?;
    let mut writer = perfetto::Writer::new(
        BufWriter::new(&mut file),
        simulation.known_fabric().map_err(crate::failure)?,
        simulation.layout(),
    );
    let mut lost = Vec::new();
    if let Some(trace) = &instructions {
        lost.extend(steps::read(trace, |step| writer.step(&step)));
    }
    if let Some(trace) = &wavelets {
        lost.extend(trace.read(|record| {
            if let Record::Landing(wavelet) = record {
                writer.wavelet(&wavelet);
            }
        }));
    }
    let count = writer.finish().map_err(|error| cannot_write(output, &error))?;
    file.finish()?;
    let mut page = selection.pes.page(&simulation, "Timeline");
    page.problems.extend(lost);
    page.notes
        .extend(instructions.iter().chain(&wavelets).find_map(|it| untraced(&simulation, it)));
    for (trace, what) in [(instructions, "instructions"), (wavelets, "wavelets")] {
        page.notes.extend(trace.is_none().then(|| format!("the trace has no {what} of these PEs")));
    }
    page.sentence(&format!(
        "wrote {} to {}; Perfetto draws a cycle as a microsecond",
        counted(count, "event"),
        output.display()
    ));
    page.field("output", &output.to_string_lossy().into());
    page.field("event_count", &count.into());
    page.finish()
}
