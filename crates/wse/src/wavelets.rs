//! `wse wavelet-trace`

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value as Json, json};
use wavetrap_command::Failure;

use crate::page::{Column, Table, hex_json};
use crate::selection::{TraceSelection, color_parser, no_program, untraced};
use wavetrap_cerebras::fabric::Side;
use wavetrap_cerebras::trace::{Format, LinkCheck, Record, Wanted, Wavelet};

/// View the wavelets received at a PE
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: TraceSelection,

    /// Color to filter by; may be given several times
    #[arg(long, global = true, value_parser = color_parser())]
    color: Vec<u8>,

    #[command(flatten)]
    format: FormatOption,

    #[command(subcommand)]
    view: View,
}

#[derive(clap::Args)]
pub struct FormatOption {
    /// Display format
    #[arg(long, global = true, default_value = "i16", value_parser = format_parser())]
    pub fmt: Format,
}

#[derive(clap::Subcommand)]
enum View {
    /// Show the wavelet trace for a PE
    Trace,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let format = |name: String| Format::ALL.into_iter().find(|it| it.name() == name);
    PossibleValuesParser::new(Format::ALL.map(Format::name))
        .map(move |it| format(it).unwrap_or(Format::I16))
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { selection, color: colors, format: FormatOption { fmt }, view: View::Trace } =
        arguments;
    selection.pes.require_pes()?;
    let simulation = selection.pes.open()?;
    let (area, trace) =
        (selection.area(&simulation)?, selection.trace(&simulation, Wanted::Wavelets)?);
    let (layout, mut page) =
        (simulation.layout(), selection.pes.page(&simulation, "Wavelet trace"));

    // The vendor prints the colors as a Python tuple.
    let which = match &colors.iter().map(u8::to_string).collect::<Vec<_>>()[..] {
        [] => "all colors".to_owned(),
        [only] => format!("color(s) ({only},)"),
        several => format!("color(s) ({})", several.join(", ")),
    };
    let title = format!("Showing wavelets received at router on {area} for {which}");
    let rule = "-".repeat(title.len());
    let lines = [&rule, &title, &rule];
    lines[usize::from(colors.is_empty())..].iter().for_each(|line| page.line(line));

    let has_pe = area.single().is_none();
    let columns = [
        Column::number("cycle"),
        Column::number("color"),
        Column::text("link"),
        Column::number("ctrl"),
        Column::text(&format!("wvlt({})", fmt.name())),
    ];
    let mut table =
        Table::new(has_pe.then(|| Column::text("pe")).into_iter().chain(columns)).plain();
    let (mut links, mut count) = (LinkCheck::default(), 0_u64);
    page.list("wavelets");
    let lost = trace.read(|record| {
        let Record::Landing(wavelet) = record else { return };
        if page.is_closed() || !(colors.is_empty() || colors.contains(&wavelet.color)) {
            return;
        }
        count += 1;
        layout.into_iter().for_each(|layout| links.add(layout, &wavelet));
        if page.is_json {
            page.item(&wavelet_json(&wavelet, *fmt));
        }
        if !page.takes_text() {
            return;
        }
        let cells = [
            wavelet.cycle.to_string(),
            wavelet.color.to_string(),
            wavelet.link.map_or("?", Side::letter).to_owned(),
            u8::from(wavelet.is_control).to_string(),
            wavelet.payload(*fmt),
        ];
        table.row(&mut page, has_pe.then(|| wavelet.pe.to_string()).into_iter().chain(cells));
    });
    table.finish(&mut page);
    page.problems.extend(lost);
    if count == 0 {
        page.notes.push(format!("the trace has no such wavelet on {area}"));
    }
    page.notes.extend(layout.and_then(|layout| {
        match layout.pes(area).into_iter().any(|pe| layout.program(pe).is_some()) {
            true => layout.offset_note(area.single()),
            false => Some(no_program(&simulation, layout, area)),
        }
    }));
    page.notes.extend(links.notes());
    page.notes.extend(untraced(&simulation, &trace));
    page.finish()
}

pub fn wavelet_json(wavelet: &Wavelet, format: Format) -> Json {
    json!({
        "x": wavelet.pe.x,
        "y": wavelet.pe.y,
        "cycle": wavelet.cycle,
        "color": wavelet.color,
        "link": wavelet.link.map(Side::name),
        "link_code": wavelet.link_code,
        "control": wavelet.is_control,
        "index": wavelet.index,
        "data": wavelet.data,
        "value": wavelet.payload(format),
        "ident": hex_json(wavelet.ident),
    })
}
