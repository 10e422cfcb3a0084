//! A finding, with the same words as on a terminal.

use wavetrap_model::{Finding, Frame, Role};

use super::code;
use super::markup::{Markup, markup, sentence};
use crate::{Style, Surroundings, text};

pub fn headline(finding: &Finding, around: &dyn Surroundings) -> Markup {
    markup!(
        r#"<h1 class="{}">{}</h1><p class="where">{}</p>{}"#,
        finding.role.name(),
        finding.summary,
        text::whereabouts(finding).join(" · "),
        body(finding, around)
    )
}

pub fn folded(finding: &Finding, around: &dyn Surroundings) -> Markup {
    let line = finding.source.as_ref().and_then(Frame::short_place);
    let line = line.filter(|place| !finding.summary.to_string().contains(place));
    let places: Vec<String> = line.into_iter().chain(text::whereabouts(finding)).collect();
    markup!(
        "<details class=\"finding {}\"><summary>{} <span class=\"dim\">{}</span></summary>{}</details>\n",
        finding.role.name(),
        finding.summary,
        places.join(" · "),
        body(finding, around)
    )
}

fn body(finding: &Finding, around: &dyn Surroundings) -> Markup {
    let event = &finding.event;
    let message = text::words(finding).map(|words| markup!("<blockquote>{}</blockquote>", words));
    let notes = event.notes.iter().filter(|note| **note != finding.summary);
    let related = event.related.iter().map(|related| {
        let caveat = " (where the host learned of it, not where it happened)";
        markup!(
            r#"<details class="related"{}><summary>{}{}</summary>{}</details>"#,
            (finding.role == Role::Cause && related.label != "noticed_at").then_some(" open"),
            related.label.replace('_', " "),
            (related.label == "noticed_at").then_some(caveat),
            code::frames(&related.frames, None, around)
        )
    });
    markup!(
        r#"{}{}{}<div class="code">{}{}</div><dl>{}</dl>{}"#,
        message,
        notes.map(|note| markup!("<p>{}</p>", sentence(&note.to_string()))).collect::<Markup>(),
        super::waits::picture(finding),
        code::frames(&event.frames, finding.source.as_ref(), around),
        finding.source.as_ref().and_then(|frame| code::source(frame, around)),
        facts(finding),
        related.collect::<Markup>()
    )
}

fn facts(finding: &Finding) -> Markup {
    let event = &finding.event;
    let arguments = text::arguments(event, Style { full: true, ..Style::default() });
    let waiting = &finding.waiting_ranks;
    let cited: Vec<String> = event.evidence.iter().take(8).map(ToString::to_string).collect();
    let rows = [
        ("unit", text::units(event)),
        ("fault", text::particulars(finding)),
        ("arguments", arguments),
        ("waiting", (!waiting.is_empty()).then(|| waiting.describe("rank"))),
        ("inferred, not read", Some(event.inferred.join(", ").replace('_', " "))),
        ("evidence", Some(cited.join(", "))),
        ("signature", Some(finding.signature.clone())),
    ];
    let row = |(name, value): (&str, Option<String>)| {
        Some(markup!("<dt>{}</dt><dd>{}</dd>", name, value.filter(|it| !it.is_empty())?))
    };
    rows.into_iter().filter_map(row).collect()
}
