//! The routes around the PEs that a finding names.

use std::path::Path;

use wavetrap_model::{Event, Picture, Value};

use crate::fabric::{Pe, Rect, describe};
use crate::{Simulation, map};

const MOST_COLORS: usize = 4;
/// Columns and rows. `wse map` draws the rest.
const LARGEST: (u32, u32) = (64, 32);

/// The color that the finding names, or else those that are routed at its PEs.
pub fn pictures(event: &Event) -> Option<Vec<Picture>> {
    let folder = event.details.get("artifact_dir")?.text()?;
    let simulation = Simulation::open(Path::new(folder)).ok()?;
    let layout = simulation.layout()?;
    let marked = pes(event);
    let first = *marked.first()?;
    let named = event.details.get("color").and_then(Value::number);
    let colors: Vec<u8> = match named {
        Some(color) => vec![color.try_into().ok()?],
        None => layout.routes(first).map(|(color, _)| color).take(MOST_COLORS).collect(),
    };
    let picture = |color: u8| {
        let routed = map::routed(layout, color, layout.fabric.area()).map(|(pe, _)| pe);
        let whole = Rect::around(routed.chain([first]))?;
        let area = part_around(first, whole);
        let ringed = describe(marked.iter().copied().filter(|pe| area.contains(*pe)));
        let mut caption = format!("The routes of color {color}. Ringed: {ringed}.");
        if area != whole {
            caption += &format!(" For the rest: wavetrap wse map --color {color} --svg FILE");
        }
        Some(Picture { caption, svg: map::svg(layout, color, area, &marked) })
    };
    Some(colors.into_iter().filter_map(picture).collect())
}

/// Those that faulted, or those of the first group that stopped.
fn pes(event: &Event) -> Vec<Pe> {
    let first_stop = || match event.details.get("stops")? {
        Value::List(groups) => match groups.first()? {
            Value::Map(group) => group.get("pes"),
            _ => None,
        },
        _ => None,
    };
    let Some(Value::List(pes)) = event.details.get("pes").or_else(first_stop) else {
        return Vec::new();
    };
    let pe = |value: &Value| {
        let Value::Map(fields) = value else { return None };
        let axis = |name| fields.get(name)?.number()?.try_into().ok();
        Some(Pe::at(axis("x")?, axis("y")?))
    };
    pes.iter().filter_map(pe).collect()
}

fn part_around(pe: Pe, whole: Rect) -> Rect {
    let (width, height) = (whole.width.min(LARGEST.0), whole.height.min(LARGEST.1));
    // Near the left and top, which is what shows of a large picture before it is scrolled.
    let start = |at: u32, first: u32, room: u32| at.saturating_sub(6).clamp(first, first + room);
    let x = start(pe.x, whole.corner.x, whole.width - width);
    let y = start(pe.y, whole.corner.y, whole.height - height);
    Rect { corner: Pe::at(x, y), width, height }
}
