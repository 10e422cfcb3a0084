//! Pictures of where one color is routed.

mod svg;
mod text;

use crate::fabric::{Pe, Rect, Side};
use crate::layout::Layout;
use crate::route::Route;

pub use svg::svg;
pub use text::{LEGEND, text};

/// The part of `area` that is worth drawing: the smallest rectangle around the color's routes.
pub fn extent(layout: &Layout, color: u8, area: Rect) -> Option<Rect> {
    Rect::around(routed(layout, color, area).map(|(pe, _)| pe))
}

pub fn routed(layout: &Layout, color: u8, area: Rect) -> impl Iterator<Item = (Pe, &Route)> {
    layout.pes(area).into_iter().filter_map(move |pe| Some((pe, layout.route(pe, color)?)))
}

/// What a PE's own core has to do with the color.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Sends,
    Receives,
    Both,
    Forwards,
    None,
}

fn part(route: Option<&Route>) -> Part {
    let Some(route) = route else { return Part::None };
    match (route.may_receive().has(Side::Ramp), route.may_transmit().has(Side::Ramp)) {
        (true, true) => Part::Both,
        (true, false) => Part::Sends,
        (false, true) => Part::Receives,
        (false, false) => Part::Forwards,
    }
}

/// How a PE's output on one side fares.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Open,
    /// Only after a switch has advanced, at one end or the other.
    Switched,
    /// Nothing receives it.
    Loose,
}

fn link(layout: &Layout, color: u8, pe: Pe, side: Side) -> Option<Link> {
    let route = layout.route(pe, color).filter(|route| route.may_transmit().has(side))?;
    let next = crate::routing::next_hop(layout, pe, color, side);
    Some(match next.and_then(|next| layout.route(next, color)) {
        Some(next) if route.transmit.has(side) && next.receive.has(side.opposite()) => Link::Open,
        Some(_) => Link::Switched,
        None => Link::Loose,
    })
}
