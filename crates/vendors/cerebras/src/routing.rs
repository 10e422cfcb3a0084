//! Routes taken together: where they lead, and where they end in nothing.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::fabric::{Pe, Rect, Side, describe};
use crate::layout::Layout;

/// A route that sends where nothing receives. Working programs have these, so it is no fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LooseEnd {
    pub color: u8,
    pub side: Side,
    pub off_fabric: bool,
    pub pes: Vec<Pe>,
}

impl LooseEnd {
    pub fn sentence(&self) -> String {
        let end = match self.off_fabric {
            true => "off the fabric",
            false => "to a neighbour that does not listen at load",
        };
        let pes = describe(self.pes.iter().copied());
        let count =
            if self.pes.len() > 2 { format!("{} PEs, ", self.pes.len()) } else { "".into() };
        format!("color {} is sent {} {end}, by {count}{pes}", self.color, self.side.name())
    }
}

pub fn loose_ends(layout: &Layout, area: Rect) -> Vec<LooseEnd> {
    let mut ends: BTreeMap<(u8, Side, bool), Vec<Pe>> = BTreeMap::new();
    for pe in layout.pes(area) {
        for (color, route) in layout.routes(pe) {
            for side in route.may_transmit().iter().filter(|side| *side != Side::Ramp) {
                if next_hop(layout, pe, color, side).is_none() {
                    let off_fabric = layout.fabric.neighbour(pe, side).is_none();
                    ends.entry((color, side, off_fabric)).or_default().push(pe);
                }
            }
        }
    }
    let end = |((color, side, off_fabric), pes)| LooseEnd { color, side, off_fabric, pes };
    ends.into_iter().map(end).collect()
}

/// The neighbour on `side`, if it takes the color from there.
pub fn next_hop(layout: &Layout, pe: Pe, color: u8, side: Side) -> Option<Pe> {
    let next = layout.fabric.neighbour(pe, side)?;
    layout.route(next, color)?.may_receive().has(side.opposite()).then_some(next)
}

/// The shortest way by which a color gets from `sender` to `receiver`, entering by `side`.
/// It has both ends.
pub fn way(layout: &Layout, color: u8, sender: Pe, receiver: Pe, side: Side) -> Option<Vec<Pe>> {
    let mut came_from = FxHashMap::from_iter([(sender, sender)]);
    let mut pending = VecDeque::from([sender]);
    while let Some(pe) = pending.pop_front() {
        let exits = layout.route(pe, color).map(|route| route.may_transmit()).unwrap_or_default();
        if exits.has(side.opposite()) && layout.fabric.neighbour(receiver, side) == Some(pe) {
            let back = |pe: &Pe| (*pe != sender).then(|| came_from[pe]);
            let mut way: Vec<Pe> = std::iter::successors(Some(pe), back).collect();
            way.reverse();
            way.push(receiver);
            return Some(way);
        }
        for next in exits.iter().filter_map(|exit| next_hop(layout, pe, color, exit)) {
            came_from.entry(next).or_insert_with(|| {
                pending.push_back(next);
                pe
            });
        }
    }
    None
}

/// `P0.3 [....R -> ...N.], P0.2 to P0.1 [..S.. -> ...N.]`
pub fn way_text(layout: &Layout, color: u8, way: &[Pe]) -> String {
    let route = |pe: &Pe| layout.route(*pe, color);
    let stretches = way.chunk_by(|one, other| route(one) == route(other)).map(|pes| {
        let text = route(&pes[0]).map_or("no route".into(), |route| route.in_full());
        match pes {
            [first, .., last] => format!("{first} to {last} [{text}]"),
            _ => format!("{} [{text}]", pes[0]),
        }
    });
    stretches.collect::<Vec<_>>().join(", ")
}
