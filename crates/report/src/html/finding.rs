//! A finding, with the same words as on a terminal.

use wavetrap_model::{Finding, Frame, Role};

use super::citations::Citations;
use super::code;
use super::markup::{Markup, markup, sentence};
use crate::{Style, Surroundings, text};

pub fn headline(finding: &Finding, citations: &Citations, around: &dyn Surroundings) -> Markup {
    markup!(
        r#"<h1 class="{}">{}</h1><p class="where">{}</p>{}"#,
        finding.role.name(),
        finding.summary,
        text::whereabouts(finding).join(" · "),
        body(finding, citations, around)
    )
}

pub fn folded(finding: &Finding, citations: &Citations, around: &dyn Surroundings) -> Markup {
    let line = finding.source.as_ref().and_then(Frame::short_place);
    let line = line.filter(|place| !finding.summary.to_string().contains(place));
    let places: Vec<String> = line.into_iter().chain(text::whereabouts(finding)).collect();
    markup!(
        "<details class=\"finding {}\"><summary>{} <span class=\"dim\">{}</span></summary>{}</details>\n",
        finding.role.name(),
        finding.summary,
        places.join(" · "),
        body(finding, citations, around)
    )
}

fn body(finding: &Finding, citations: &Citations, around: &dyn Surroundings) -> Markup {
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
        r#"{}{}{}<div class="code">{}{}</div>{}<dl>{}</dl>{}"#,
        message,
        notes.map(|note| markup!("<p>{}</p>", sentence(&note.to_string()))).collect::<Markup>(),
        super::waits::picture(finding),
        code::frames(&event.frames, finding.source.as_ref(), around),
        finding.source.as_ref().and_then(|frame| code::source(frame, around)),
        crate::inferred::sentence(finding)
            .map(|it| markup!(r#"<p class="dim inferred">{}</p>"#, it)),
        facts(finding, citations),
        related.collect::<Markup>()
    )
}

fn facts(finding: &Finding, citations: &Citations) -> Markup {
    let event = &finding.event;
    let arguments = text::arguments(event, Style { full: true, ..Style::default() });
    let waiting = &finding.waiting_ranks;
    let rows = [
        ("unit", markup!("{}", text::units(event))),
        ("fault", markup!("{}", text::particulars(finding))),
        ("arguments", markup!("{}", arguments)),
        ("waiting", markup!("{}", (!waiting.is_empty()).then(|| waiting.describe("rank")))),
        ("evidence", citations.list(&event.evidence)),
        ("signature", markup!("{}", finding.signature)),
    ];
    let known = rows.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| markup!("<dt>{}</dt><dd>{}</dd>", name, value)).collect()
}
