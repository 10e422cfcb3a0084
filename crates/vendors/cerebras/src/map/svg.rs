//! The map as an SVG element, which may stand alone or in a page: it has no ids, styles or scripts.

use super::{Link, Part, link, part, routed};
use crate::fabric::{Pe, Rect, Side};
use crate::layout::Layout;

const PITCH: i64 = 48;
const HALF_BOX: i64 = 11;
const MARGIN: i64 = 72;
/// The legend's.
const LEAST_WIDTH: i64 = 520;
const PARTS: [(Part, &str, &str, &str); 4] = [
    (Part::Sends, "S", "sends", "#f0b35a"),
    (Part::Receives, "R", "receives", "#7db8e8"),
    (Part::Both, "B", "both", "#9fd49a"),
    (Part::Forwards, "+", "forwards", "#e4e4e4"),
];

const LINKS: [(Link, &str); 2] = [
    (Link::Switched, "dashed: needs a switch to advance"),
    (Link::Loose, "short orange arrow: no PE receives it at load"),
];

/// The routes of `color` in `area`, with a ring around each of the `marked` PEs.
pub fn svg(layout: &Layout, color: u8, area: Rect, marked: &[Pe]) -> String {
    let centre = |pe: Pe| {
        let place = |at: u32, first: u32| MARGIN + PITCH * i64::from(at - first);
        (place(pe.x, area.corner.x), 20 + place(pe.y, area.corner.y))
    };
    let (right, bottom) = centre(area.last());
    let (width, height) = (LEAST_WIDTH.max(right + PITCH), bottom + 2 * PITCH + 12);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" text-anchor="middle" role="img">"#
        ),
        format!("<title>Routes of color {color}</title>"),
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
        format!(
            r#"<text x="12" y="22" text-anchor="start" font-weight="bold">color {color} on {area} of the {} fabric, as loaded</text>"#,
            layout.fabric
        ),
    ];
    let label = |x: i64, y: i64, text: u32| {
        format!(r#"<text x="{x}" y="{y}" fill="dimgray">{text}</text>"#)
    };
    let (corner, last) = (area.corner, area.last());
    parts.extend((corner.x..=last.x).map(|x| label(centre(Pe::at(x, corner.y)).0, 48, x)));
    parts.extend((corner.y..=last.y).map(|y| label(20, centre(Pe::at(corner.x, y)).1 + 4, y)));
    let mut links = Vec::new();
    for (pe, route) in routed(layout, color, area) {
        for side in [Side::West, Side::East, Side::South, Side::North] {
            let Some(link) = link(layout, color, pe, side) else { continue };
            links.extend((!links.contains(&link)).then_some(link));
            parts.push(arrow(centre(pe), side, link));
        }
        // Only numbers and our own letters go in, and `>` is the one that markup cares about.
        let route_text = route.in_full().replace('>', "&gt;");
        let shape = node(centre(pe), part(Some(route)));
        parts.push(format!("<g><title>{pe}: {route_text}</title>{shape}</g>"));
    }
    for (x, y) in marked.iter().filter(|pe| area.contains(**pe)).map(|pe| centre(*pe)) {
        parts.push(format!(
            r#"<circle cx="{x}" cy="{y}" r="19" fill="none" stroke="crimson" stroke-width="3"/>"#
        ));
    }
    for (x, (part, _, words, _)) in (24..).step_by(100).zip(PARTS) {
        let y = height - 46;
        parts.push(node((x, y), part));
        parts.push(format!(
            r#"<text x="{}" y="{}" text-anchor="start">{words}</text>"#,
            x + 18,
            y + 4
        ));
    }
    let drawn = LINKS.iter().filter(|(link, _)| links.contains(link)).map(|(_, words)| *words);
    parts.push(format!(
        r#"<text x="12" y="{}" text-anchor="start">{}</text>"#,
        height - 14,
        drawn.collect::<Vec<_>>().join("; ")
    ));
    parts.join("\n") + "\n</svg>\n"
}

fn node((x, y): (i64, i64), part: Part) -> String {
    let (_, letter, _, fill) = PARTS.into_iter().find(|it| it.0 == part).unwrap_or(PARTS[3]);
    let (left, top, size, baseline) = (x - HALF_BOX, y - HALF_BOX, 2 * HALF_BOX, y + 4);
    format!(
        r#"<rect x="{left}" y="{top}" width="{size}" height="{size}" rx="4" fill="{fill}" stroke="dimgray"/><text x="{x}" y="{baseline}">{letter}</text>"#
    )
}

/// Drawn eastward and then turned. It keeps to one side, to leave room for one coming back.
fn arrow((x, y): (i64, i64), side: Side, link: Link) -> String {
    let angle = match side {
        Side::South => 90,
        Side::West => 180,
        Side::North => 270,
        Side::East | Side::Ramp => 0,
    };
    let (colour, end) = match link {
        Link::Loose => ("darkorange", PITCH - 2 * HALF_BOX),
        _ => ("black", PITCH - HALF_BOX - 1),
    };
    let dashes = if link == Link::Switched { r#" stroke-dasharray="3 2""# } else { "" };
    format!(
        r#"<g transform="translate({x} {y}) rotate({angle})"><path d="M{HALF_BOX} 4H{}" stroke="{colour}" stroke-width="1.5"{dashes}/><path d="M{end} 4l-7 -3.5v7z" fill="{colour}"/></g>"#,
        end - 6
    )
}
