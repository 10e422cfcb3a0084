//! `wse symbol-info`

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value as Json, json};
use wavetrap_command::Failure;
use wavetrap_model::counted;

use crate::page::{hex_json, pe_json};
use crate::selection::{Selection, failure, no_program};
use wavetrap_cerebras::fabric::{Pe, Sides, describe};
use wavetrap_cerebras::layout::Layout;
use wavetrap_cerebras::program::Program;
use wavetrap_cerebras::route::Route;
use wavetrap_cerebras::routing::loose_ends;

/// More PEs than this are grouped.
const MOST_LISTED: usize = 32;

/// View symbols, routes and symbolic colors
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,

    /// List every PE by itself, however many are alike
    #[arg(long, global = true)]
    each_pe: bool,

    /// Include the symbols that the compiler made for itself
    #[arg(long, global = true)]
    all_symbols: bool,

    #[command(subcommand)]
    part: Part,
}

#[derive(Clone, Copy, PartialEq, clap::Subcommand)]
enum Part {
    /// Show routes, colors and symbols
    #[command(name = "show")]
    All,
    /// Show colors and tasks
    #[command(name = "show-colors")]
    Colors,
    /// Show routes and switches
    #[command(name = "show-routes")]
    Routes,
    /// Show symbols
    #[command(name = "show-symbols")]
    Symbols,
}

impl Arguments {
    fn shows(&self, part: Part) -> bool {
        self.part == Part::All || self.part == part
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let selection = &arguments.selection;
    let simulation = selection.open()?;
    let layout = selection.compiled(&simulation)?;
    let area = selection.area(&simulation, layout.fabric)?;
    let mut pes = layout.pes(area);
    pes.retain(|pe| arguments.shows(Part::Routes) || layout.program(*pe).is_some());
    if pes.is_empty() {
        return Err(failure(&simulation, no_program(&simulation, layout, area)));
    }
    let mut page = selection.page(&simulation, "Symbols");
    let programs: BTreeSet<usize> = pes.iter().filter_map(|pe| layout.program_index(*pe)).collect();
    page.problems
        .extend(programs.into_iter().filter_map(|it| layout.programs()[it].problem()).take(8));
    page.notes.extend(layout.offset_note(area.single()));
    if arguments.shows(Part::Routes) {
        page.notes.extend(loose_ends(layout, area).iter().map(|end| end.sentence()));
    }
    page.field("fabric", &json!([layout.fabric.width, layout.fabric.height]));
    page.list("pes");
    if page.is_json {
        pes.iter().for_each(|pe| page.item(&json(arguments, layout, *pe)));
    }
    if !page.takes_text() {
        return page.finish();
    }

    let is_grouped = pes.len() > MOST_LISTED && !arguments.each_pe;
    let mut groups: Vec<Vec<Pe>> = Vec::new();
    let mut known = HashMap::new();
    for pe in pes.iter().copied() {
        let index = match is_grouped {
            true => {
                let source = layout.program(pe).map(|it| (it.source(), it.is_halo));
                *known.entry((source, sections(arguments, layout, pe))).or_insert(groups.len())
            }
            false => groups.len(),
        };
        groups.resize(groups.len().max(index + 1), Vec::new());
        groups[index].push(pe);
    }
    for (index, group) in groups.iter().enumerate() {
        if index > 0 {
            page.line("");
        }
        page.sentence(&heading(layout, group));
        sections(arguments, layout, group[0]).iter().for_each(|line| page.line(line));
    }
    if groups.len() < pes.len() {
        let (pes, groups) =
            (counted(pes.len() as u64, "PE"), counted(groups.len() as u64, "group"));
        page.notes.insert(0, format!("{pes} are shown as {groups}; --each-pe lists them all"));
    }
    page.finish()
}

fn heading(layout: &Layout, group: &[Pe]) -> String {
    let first = group[0];
    let who = match group.len() {
        1 => format!("PE{}.{}", first.x, first.y),
        count => format!("{}: {}", counted(count as u64, "PE"), describe(group.iter().copied())),
    };
    let Some(program) = layout.program(first) else { return format!("{who} <no program>") };
    let files: BTreeSet<_> = group.iter().map(|pe| layout.program_index(*pe)).collect();
    let more = match files.len() as u64 - 1 {
        0 => String::new(),
        more => format!(" and {}", counted(more, "more file")),
    };
    let place = match layout.in_program(first) {
        _ if program.is_halo => "  (halo)".to_owned(),
        Some(own) if own != first && group.len() == 1 => {
            format!("  (the program's PE {},{})", own.x, own.y)
        }
        _ => String::new(),
    };
    format!("{who} <{}, {}{more}>{place}", program.source().unwrap_or("?"), program.path.display())
}

fn sections(arguments: &Arguments, layout: &Layout, pe: Pe) -> Vec<String> {
    let mut lines = Vec::new();
    // The vendor's three sections are always there; ours only where they have something.
    let mut section = |title: &str, is_vendors: bool, rows: Vec<String>| {
        if is_vendors || !rows.is_empty() {
            lines.push(format!("# {title}"));
            lines.extend(rows);
        }
    };
    if arguments.shows(Part::Routes) {
        let route = |(color, route): (u8, &Route)| format!("route {color}: {route}");
        let switch =
            |(color, it): (u8, &Route)| Some(format!("switch {color}: {}", it.switch_text()?));
        section("routes", true, layout.routes(pe).map(route).collect());
        section("switches", false, layout.routes(pe).filter_map(switch).collect());
    }
    let Some(program) = layout.program(pe) else { return lines };
    if arguments.shows(Part::Colors) {
        section(
            "colors",
            true,
            program.colors().map(|(name, id)| format!("{name}: {id}")).collect(),
        );
        let tasks = program.tasks().into_iter().map(|(id, name)| format!("task {id}: {name}"));
        let states =
            ["blocked", "active"].into_iter().zip(program.initial_tasks().unwrap_or_default());
        let states = states.filter(|(_, ids)| !ids.is_empty());
        section(
            "tasks",
            false,
            tasks.chain(states.map(|(state, ids)| format!("{state} at start: {ids:?}"))).collect(),
        );
    }
    if arguments.shows(Part::Symbols) {
        let symbols = program.symbols(arguments.all_symbols);
        section("symbols", true, symbols.map(|symbol| symbol.name.to_owned()).collect());
    }
    lines
}

pub fn route_json(route: &Route) -> Json {
    let sides = |sides: Sides| sides.iter().map(|side| side.name()).collect::<Vec<_>>();
    let switches = route.switches.iter().map(|switch| {
        let end = if switch.receives { "rx" } else { "tx" };
        json!({"position": switch.position, end: switch.side.name()})
    });
    let switches: Vec<Json> = switches.collect();
    json!({"rx": sides(route.receive), "tx": sides(route.transmit), "switches": switches, "ring": route.ring})
}

fn json(arguments: &Arguments, layout: &Layout, pe: Pe) -> Json {
    let program = layout.program(pe);
    let mut entry = pe_json(pe);
    entry["in_program"] = layout.in_program(pe).map(pe_json).into();
    entry["halo"] = program.map(|it| it.is_halo).into();
    entry["source"] = program.and_then(Program::source).into();
    entry["elf"] = program.map(|it| it.path.to_string_lossy()).into();
    if arguments.shows(Part::Routes) {
        let route = |(color, route)| {
            let mut entry = route_json(route);
            entry["color"] = json!(color);
            entry
        };
        entry["routes"] = layout.routes(pe).map(route).collect();
    }
    let Some(program) = program else { return entry };
    if arguments.shows(Part::Colors) {
        entry["colors"] =
            program.colors().map(|(name, id)| json!({"name": name, "id": id})).collect();
        let task = |(id, function)| json!({"id": id, "function": function});
        entry["tasks"] = program.tasks().into_iter().map(task).collect();
        let states = program.initial_tasks();
        entry["blocked_at_start"] = json!(states.as_ref().map(|[blocked, _]| blocked));
        entry["active_at_start"] = json!(states.as_ref().map(|[_, active]| active));
    }
    if arguments.shows(Part::Symbols) {
        let symbols = program.symbols(arguments.all_symbols).map(|it| {
            let kind = if it.is_function() { "function" } else { "object" };
            json!({"name": it.name, "kind": kind, "address": hex_json(Some(it.address)), "size": it.size})
        });
        entry["symbols"] = symbols.collect();
    }
    entry
}
