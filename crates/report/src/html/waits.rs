//! Who waits for whom: the nodes on a ring, and the same as a list.

use std::f64::consts::{PI, TAU};

use wavetrap_model::{Finding, counted};

use super::markup::{Markup, markup};
use crate::waits::Graph;

const CENTRE: (f64, f64) = (300.0, 150.0);
const RADII: (f64, f64) = (220.0, 105.0);
/// Of a node's box.
const HALF: (f64, f64) = (52.0, 14.0);
const LONGEST_NAME: usize = 14;
const MOST_LISTED: usize = 24;

fn whole(number: f64) -> String {
    format!("{number:.0}")
}

/// Where a line from a box's centre towards `other` leaves the box.
fn border(centre: (f64, f64), other: (f64, f64)) -> (f64, f64) {
    let (across, down) = (other.0 - centre.0, other.1 - centre.1);
    let share = ((HALF.0 + 4.0) / across.abs()).min((HALF.1 + 4.0) / down.abs());
    (centre.0 + across * share, centre.1 + down * share)
}

fn arrow(from: (f64, f64), to: (f64, f64)) -> String {
    if from == to {
        let (x, y) = (from.0, from.1 - HALF.1);
        return format!("M{:.0} {y:.0} c-14 -34 54 -34 40 -4", x - 20.0);
    }
    // Bent, so that the two arrows of a pair do not lie on each other.
    let bend = (
        (from.0 + to.0) / 2.0 + (to.1 - from.1) / 8.0,
        (from.1 + to.1) / 2.0 - (to.0 - from.0) / 8.0,
    );
    let (start, end) = (border(from, bend), border(to, bend));
    format!("M{:.0} {:.0} Q{:.0} {:.0} {:.0} {:.0}", start.0, start.1, bend.0, bend.1, end.0, end.1)
}

pub fn picture(finding: &Finding) -> Option<Markup> {
    let edges = &finding.event.waits;
    let graph = Graph::new(edges, &finding.ranks);
    graph.arrows.first()?;
    let place = |index: usize| {
        let angle = PI + TAU * index as f64 / graph.nodes.len() as f64;
        (CENTRE.0 + RADII.0 * angle.cos(), CENTRE.1 + RADII.1 * angle.sin())
    };
    let arrows = graph.arrows.iter().map(|(from, to, label)| {
        let class = if graph.nodes[*from].is_cause { "tied" } else { "behind" };
        markup!(
            r#"<path class="{}" d="{}" marker-end="url(#tip)"><title>{}</title></path>"#,
            class,
            arrow(place(*from), place(*to)),
            label
        )
    });
    let nodes = graph.nodes.iter().enumerate().map(|(index, node)| {
        let (x, y) = place(index);
        let mut name: String = node.name.chars().take(LONGEST_NAME).collect();
        name.extend((name != node.name).then_some('…'));
        markup!(
            r#"<g class="{}"><title>{}</title><rect x="{}" y="{}" width="104" height="28" rx="6"/><text x="{}" y="{}">{}</text></g>"#,
            if node.is_cause { "tied" } else { "behind" },
            node.name,
            whole(x - HALF.0),
            whole(y - HALF.1),
            whole(x),
            whole(y + 4.0),
            name
        )
    });
    let rows = edges.iter().take(MOST_LISTED).map(|edge| {
        let any = edge.is_for_any.then_some("any of ");
        markup!(
            "<li>{} → {}{}: <code>{}</code></li>",
            edge.waiter(),
            any,
            edge.awaited(),
            edge.label()
        )
    });
    let more = edges.len().checked_sub(MOST_LISTED).filter(|more| *more > 0);
    Some(markup!(
        r#"<figure class="waits"><svg viewBox="0 0 600 300" role="img" aria-label="Who waits for whom"><marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0 8 4 0 8z"/></marker>{}{}</svg><figcaption>Each arrow leads to whom it waits for. Dashed ones only queue behind the cause.{}<ul>{}{}</ul></figcaption></figure>"#,
        arrows.collect::<Markup>(),
        nodes.collect::<Markup>(),
        (graph.left_out > 0)
            .then(|| format!(" Not drawn: {}.", counted(graph.left_out as u64, "wait"))),
        rows.collect::<Markup>(),
        more.map(|more| markup!("<li>and {} more, in the JSON</li>", more))
    ))
}
