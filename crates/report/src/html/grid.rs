//! A map of cells in boxes, which the page's script draws, and its legend, which needs no script.

use std::ops::Range;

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
    /// The text of its line.
    pub source: Option<String>,
}

/// The colour of class `index`: one of `chosen`, and after those, hues spread by the golden ratio.
/// All are light enough for black letters.
fn colour(chosen: &[&str], hues: Range<f64>, index: usize) -> String {
    const GOLDEN_RATIO: f64 = 0.618_034;
    let hue = hues.start + (hues.end - hues.start) * (index as f64 * GOLDEN_RATIO).fract();
    let made = || format!("hsl({hue:.1} 70% {}%)", [72, 84][index % 2]);
    chosen.get(index).map_or_else(made, |it| (*it).to_owned())
}

/// `A` to `Z`, then `AA`. It tells a class where a colour cannot.
fn letter(index: usize) -> String {
    let last = char::from(b'A' + (index % 26) as u8);
    (index / 26).checked_sub(1).map(letter).unwrap_or_default() + last.encode_utf8(&mut [0; 4])
}

/// `data` has the `boxes`, and what else page.js asks of this `kind` of map.
pub fn figure(kind: &str, caption: &str, classes: &[Class], mut data: Json) -> Markup {
    let (mut alarms, mut calm) = (0.., 0..);
    let colour = |class: &Class| match class.tone {
        Tone::Alarm => colour(&ALARMS, -25.0..35.0, alarms.next().unwrap_or(0)),
        Tone::Calm => colour(&CALM, 55.0..300.0, calm.next().unwrap_or(0)),
        Tone::Quiet => QUIET.to_owned(),
    };
    let colours: Vec<String> = classes.iter().map(colour).collect();
    let entries = classes.iter().zip(&colours).enumerate();
    data["classes"] = entries
        .clone()
        .map(|(index, (it, colour))| {
            let is_alarm = it.tone == Tone::Alarm;
            json!({"colour": colour, "letter": letter(index), "label": it.label, "source": it.source, "alarm": is_alarm})
        })
        .collect();
    let legend = entries.map(|(index, (class, colour))| {
        markup!(
            "<li><button type=\"button\" aria-pressed=\"false\"><i style=\"background:{}\">{}</i><b>{}</b> <span>{}</span></button></li>\n",
            colour,
            letter(index),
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
