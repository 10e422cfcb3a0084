//! `wse map`

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value as Json, json};
use wavetrap_command::Failure;
use wavetrap_command::files::Kind;
use wavetrap_model::{Picture, counted};
use wavetrap_report::Block;

use crate::page::{Page, pe_json};
use crate::selection::{Selection, color_parser, failure};
use crate::symbols::route_json;
use wavetrap_cerebras::fabric::{Pe, Rect, describe};
use wavetrap_cerebras::layout::Layout;
use wavetrap_cerebras::map;
use wavetrap_cerebras::route::Route;
use wavetrap_cerebras::routing::loose_ends;

const PICTURE: Kind = Kind {
    name: "picture",
    is_ours: |head| head.starts_with("<svg") && head.contains(r#"role="img"><title>Routesofcolor"#),
};

/// The columns and rows that are drawn unless a rectangle is asked for.
const ON_A_TERMINAL: (u32, u32) = (36, 24);
const IN_A_PICTURE: u32 = 1 << 14;

/// Draw where a color is routed
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,

    /// The color to draw [default: each that is routed]
    #[arg(long, value_parser = color_parser())]
    color: Option<u8>,

    /// Also write the map as a picture
    #[arg(long, value_name = "FILE", requires = "color")]
    svg: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let selection = &arguments.selection;
    let simulation = selection.open()?;
    let layout = selection.compiled(&simulation)?;
    let area = selection.area(&simulation, layout.fabric)?;
    let is_named = selection.named()?.is_some();
    let routed = layout.colors(area);
    let colors =
        routed.iter().copied().filter(|color| arguments.color.is_none_or(|it| it == *color));
    let maps: Vec<(u8, Rect)> =
        colors.filter_map(|color| Some((color, map::extent(layout, color, area)?))).collect();
    if maps.is_empty() {
        let folder = simulation.folder.display();
        let text = match arguments.color.filter(|_| !routed.is_empty()) {
            Some(color) => format!(
                "color {color} has no route on {area}; choose from {:?}",
                Vec::from_iter(routed)
            ),
            None => format!("no color has a route on {area} at load"),
        };
        return Err(failure(&simulation, format!("{folder}: {text}")));
    }
    let mut notes = BTreeSet::new();
    let mut part = |extent: Rect, (width, height): (u32, u32), what: &str| {
        let part =
            Rect { width: extent.width.min(width), height: extent.height.min(height), ..extent };
        if is_named || part == extent {
            return extent;
        }
        notes.insert(format!("{what} shows only {part}; choose another part with --rect"));
        part
    };
    if let (Some(path), [(color, extent)]) = (&arguments.svg, &maps[..]) {
        let shown = part(*extent, picture_size(*extent, IN_A_PICTURE), "the picture");
        let picture = map::svg(layout, *color, shown, &[]);
        PICTURE.save(path, &picture)?;
    }
    let mut page = selection.page(&simulation, "Routes");
    page.field("fabric", &json!([layout.fabric.width, layout.fabric.height]));
    page.list("colors");
    for (index, (color, extent)) in maps.iter().copied().enumerate() {
        let names = names(layout, color, extent);
        if page.is_json {
            page.item(&json(layout, color, extent, &names));
        }
        if !page.takes_text() {
            continue;
        }
        if index > 0 {
            page.print("");
        }
        let known_as =
            if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
        let caption = format!("color {color}{known_as} on the {} fabric, as loaded", layout.fabric);
        page.print(&caption);
        if let Some(web) = &mut page.web {
            let size = picture_size(extent, IN_A_PICTURE / maps.len() as u32);
            let svg = map::svg(layout, color, part(extent, size, "the page"), &[]);
            web.block(Block::Picture(Picture { caption, svg }));
        }
        if !page.is_json {
            let text = map::text(layout, color, part(extent, ON_A_TERMINAL, "the map"));
            text.lines().for_each(|it| page.print(it));
        }
        list_routes(layout, color, extent, &mut page);
    }
    page.print("");
    map::LEGEND.lines().for_each(|line| page.print(line));
    page.notes.extend(notes.into_iter().chain(layout.offset_note(None)));
    let ends =
        loose_ends(layout, area).into_iter().filter(|end| maps.iter().any(|it| it.0 == end.color));
    page.notes.extend(ends.map(|end| end.sentence()));
    page.finish()
}

/// The columns and rows of a picture with at most `most` PEs.
fn picture_size(extent: Rect, most: u32) -> (u32, u32) {
    let rows = extent.height.min(most.isqrt()).max(most / extent.width);
    (most / extent.height.min(rows), rows)
}

/// The first few that the sources give a color.
fn names(layout: &Layout, color: u8, area: Rect) -> Vec<&str> {
    let programs = map::routed(layout, color, area).filter_map(|(pe, _)| layout.program(pe));
    let named =
        programs.flat_map(|program| program.colors()).filter(|(_, id)| *id == u32::from(color));
    let mut names = Vec::from_iter(named.map(|(name, _)| name).collect::<BTreeSet<_>>());
    names.sort_by_key(|name| name.contains('.'));
    names.truncate(4);
    names
}

fn list_routes(layout: &Layout, color: u8, area: Rect, page: &mut Page) {
    let mut alike: Vec<(&Route, Vec<Pe>)> = Vec::new();
    for (pe, route) in map::routed(layout, color, area) {
        match alike.iter_mut().find(|(known, _)| *known == route) {
            Some((_, pes)) => pes.push(pe),
            None => alike.push((route, vec![pe])),
        }
    }
    for (route, pes) in alike {
        let count = counted(pes.len() as u64, "PE");
        page.line(&format!("  {}   {count}: {}", route.in_full(), describe(pes)));
    }
}

fn json(layout: &Layout, color: u8, area: Rect, names: &[&str]) -> Json {
    let pes = map::routed(layout, color, area).map(|(pe, route)| {
        let mut entry = pe_json(pe);
        entry["route"] = route_json(route);
        entry
    });
    json!({"color": color, "names": names, "pes": pes.collect::<Json>()})
}
