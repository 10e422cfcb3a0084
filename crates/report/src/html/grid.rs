//! A map of cells in boxes, which the page's script draws, and its legend, which needs no script.

use serde_json::{Value as Json, json};

use super::markup::{Markup, markup};

const ALARMS: [&str; 4] = ["#e5383b", "#f77f00", "#d6409f", "#c9784a"];
const CALM: [&str; 8] =
    ["#4c8fd6", "#3fae8c", "#9b83d9", "#c9b037", "#4fc0d8", "#7fae45", "#7f8cf0", "#b08f78"];
const QUIET: &str = "#a3abb8";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tone {
    Alarm,
    Calm,
    /// Nothing is known.
    Quiet,
}

pub struct Class {
    pub tone: Tone,
    /// Who or how many.
    pub members: String,
    pub label: String,
}

/// `data` has the `boxes`, and what else page.js asks of this `kind` of map.
pub fn figure(kind: &str, caption: &str, classes: &[Class], mut data: Json) -> Markup {
    let (mut alarms, mut calm) = (ALARMS.iter().cycle(), CALM.iter().cycle());
    let colour = |class: &Class| match class.tone {
        Tone::Alarm => alarms.next().copied().unwrap_or(QUIET),
        Tone::Calm => calm.next().copied().unwrap_or(QUIET),
        Tone::Quiet => QUIET,
    };
    let colours: Vec<&str> = classes.iter().map(colour).collect();
    let entries = classes.iter().zip(&colours);
    data["classes"] = entries
        .clone()
        .map(|(it, colour)| json!({"colour": colour, "label": it.label, "alarm": it.tone == Tone::Alarm}))
        .collect();
    let legend = entries.map(|(class, colour)| {
        markup!(
            "<li><button type=\"button\" aria-pressed=\"false\"><i style=\"background:{}\"></i><b>{}</b> <span>{}</span></button></li>\n",
            colour,
            class.members,
            class.label
        )
    });
    markup!(
        r#"<figure class="map" data-kind="{}" data-map="{}"><figcaption>{}</figcaption><ul class="legend">{}</ul><noscript><p class="dim">The map itself needs JavaScript.</p></noscript></figure>"#,
        kind,
        data.to_string(),
        caption,
        legend.collect::<Markup>()
    )
}
