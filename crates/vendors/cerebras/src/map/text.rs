//! The map for a terminal, in ASCII.

use super::{Link, Part, link, part};
use crate::fabric::{Pe, Rect, Side};
use crate::layout::Layout;

/// A wider fabric is drawn in bands, one below the other.
const BAND: u32 = 18;
pub const LEGEND: &str = "S sends   R receives   B both   + forwards   . no route\n\
    ~ or : needs a switch to advance   x no PE receives it\n";

/// Each PE takes five columns and two lines.
pub fn text(layout: &Layout, color: u8, area: Rect) -> String {
    let link = |pe: Option<Pe>, side| link(layout, color, pe?, side);
    let beside = |pe, side| layout.fabric.neighbour(pe, side);
    let mut lines = Vec::new();
    for first in (area.corner.x..=area.last().x).step_by(BAND as usize) {
        let columns = first..=area.last().x.min(first + BAND - 1);
        let numbers: String = columns.clone().map(|x| format!("{x:>5}")).collect();
        lines.push(format!(" y\\x {numbers}"));
        let between_rows = |y: u32, side: Side| {
            let cell = |x| {
                let (own, other) = (Pe::at(x, y), beside(Pe::at(x, y), side));
                let (above, below) =
                    if side == Side::North { (other, Some(own)) } else { (Some(own), other) };
                format!("{:>5}", vertical(link(below, Side::North), link(above, Side::South)))
            };
            format!("     {}", columns.clone().map(cell).collect::<String>())
        };
        lines.extend(
            Some(between_rows(area.corner.y, Side::North)).filter(|it| !it.trim().is_empty()),
        );
        for y in area.corner.y..=area.last().y {
            let mut line = format!("{y:>4} ");
            for pe in columns.clone().map(|x| Pe::at(x, y)) {
                let from_west = link(beside(pe, Side::West), Side::East);
                line += &horizontal(link(Some(pe), Side::West), from_west);
                line.push(match part(layout.route(pe, color)) {
                    Part::Sends => 'S',
                    Part::Receives => 'R',
                    Part::Both => 'B',
                    Part::Forwards => '+',
                    Part::None => '.',
                });
            }
            let last = Pe::at(*columns.end(), y);
            let from_east = link(beside(last, Side::East), Side::West);
            line += &horizontal(from_east, link(Some(last), Side::East));
            lines.extend([line, between_rows(y, Side::South)]);
        }
    }
    let lines = lines.iter().map(|line| format!("{}\n", line.trim_end()));
    lines.collect::<String>()
}

fn horizontal(westward: Option<Link>, eastward: Option<Link>) -> String {
    let head = |link, arrow| if link == Link::Loose { 'x' } else { arrow };
    let shaft = |link| if link == Link::Switched { '~' } else { '-' };
    match (westward, eastward) {
        (None, None) => "    ".into(),
        (Some(west), None) => {
            String::from_iter([head(west, '<'), shaft(west), shaft(west), shaft(west)])
        }
        (None, Some(east)) => {
            String::from_iter([shaft(east), shaft(east), shaft(east), head(east, '>')])
        }
        (Some(west), Some(east)) => {
            String::from_iter([head(west, '<'), shaft(west), shaft(east), head(east, '>')])
        }
    }
}

fn vertical(northward: Option<Link>, southward: Option<Link>) -> String {
    let arrow = |link: Option<Link>, head: char| match link {
        Some(Link::Open) => head.to_string(),
        Some(Link::Switched) => format!(":{head}"),
        Some(Link::Loose) => format!("x{head}"),
        None => String::new(),
    };
    arrow(northward, '^') + &arrow(southward, 'v')
}
