//! A device's units, each with its lanes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use wavetrap_model::{Fields, LaneClass, MappedUnit, UnitMap, base_name, counted};

use super::code;
use super::grid::{self, Class, Tone};
use super::markup::Markup;
use crate::{Surroundings, text};

pub fn map(map: &UnitMap, around: &dyn Surroundings) -> Markup {
    let mut counts = vec![0; map.classes.len()];
    let all = || map.units.iter().flat_map(|unit| &unit.lanes);
    all().for_each(|(class, mask)| counts[*class] += mask.map_or(1, |it| it.count_ones().into()));
    let lanes = all().filter_map(|(_, mask)| *mask).fold(0, |all, mask| all | mask);
    let noun = if lanes == 0 { "unit" } else { "lane" };
    let class = |(class, count): (&LaneClass, u64)| Class {
        tone: if class.has_faulted { Tone::Alarm } else { Tone::Calm },
        members: counted(count, noun),
        label: label(class),
        source: class.frame.as_ref().and_then(|frame| around.source_text(frame)),
    };
    let classes: Vec<Class> = map.classes.iter().zip(counts).map(class).collect();

    let axis = shared_axis(&map.units);
    let mut boxes: BTreeMap<_, Vec<Json>> = BTreeMap::new();
    for unit in &map.units {
        let own = unit.place.iter().filter(|(name, _)| Some(*name) != axis);
        let own = own.fold(Fields::new(), |own, (name, value)| own.with(name, value.clone()));
        // In hex, since a script's numbers lose the lanes above 53.
        let lanes =
            unit.lanes.iter().map(|(class, mask)| format!(" {class}:{:x}", mask.unwrap_or(1)));
        let mut cell = vec![own.to_string(), lanes.collect::<String>().trim().to_owned()];
        cell.extend(unit.named.as_ref().map(ToString::to_string));
        boxes.entry(axis.and_then(|axis| unit.place.get(axis))).or_default().push(cell.into());
    }
    let boxes = boxes.into_iter().map(|(value, units)| {
        let name = axis.zip(value).map(|(axis, value)| Fields::new().with(axis, value.clone()));
        json!([name.unwrap_or_default().to_string(), units])
    });

    let mut caption = text::device(&map.device);
    caption.push(format!(
        "{} in {}",
        counted(map.units.len() as u64, "unit"),
        base_name(&map.path)
    ));
    caption.extend((map.left_out > 0).then(|| format!("{} more not drawn", map.left_out)));
    let width = if lanes == 0 {
        0
    } else if lanes >> 32 == 0 {
        32
    } else {
        64
    };
    let data = json!({"boxes": boxes.collect::<Json>(), "lanes": width});
    grid::figure("units", &caption.join(" · "), &classes, data)
}

fn label(class: &LaneClass) -> String {
    let place = class.frame.as_ref().map(|frame| format!("in {}", code::brief(frame)));
    let state = class.state.clone().or_else(|| class.has_faulted.then(|| "faulted".to_owned()));
    let parts: Vec<String> = place.into_iter().chain(state).collect();
    if parts.is_empty() { "at an unknown place".to_owned() } else { parts.join(": ") }
}

/// The first axis on which units share a value: a warp's SM, a wave's work-group.
fn shared_axis(units: &[MappedUnit]) -> Option<&'static str> {
    units.first()?.place.iter().map(|(axis, _)| axis).find(|axis| {
        let values: BTreeSet<_> = units.iter().map(|unit| unit.place.get(axis)).collect();
        values.len() < units.len()
    })
}
