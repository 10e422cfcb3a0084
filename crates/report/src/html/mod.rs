//! One self-contained page. All that it says is plain HTML: its script only draws the maps and
//! filters the stacks.

mod citations;
mod code;
mod comparison;
mod finding;
mod grid;
mod listing;
mod markup;
mod ranks;
mod stacks;
pub mod survey;
mod units;
mod waits;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use wavetrap_model::{Finding, Picture, Report, Role, byte_size, counted, thousands};

use crate::{Style, Surroundings, text};
use citations::Citations;
pub use listing::{Block, CheckRow, Listing, listing};
use markup::{Markup, markup, sentence};

const SCRIPT: &str = include_str!("page.js");
const STYLE: &str = include_str!("page.css");
const MOST_FINDINGS: usize = 200;
const MOST_INPUTS: usize = 200;

struct Section {
    id: &'static str,
    title: &'static str,
    body: Markup,
}

pub fn html(report: &Report, style: Style, around: &dyn Surroundings) -> String {
    let (headline, rest) = text::headline(report);
    let title = match (headline, &report.comparisons[..]) {
        (Some(finding), _) => finding.summary.to_string(),
        (None, []) => text::all_clear(report).to_owned(),
        (None, comparisons) => comparison::title(comparisons),
    };
    let citations = Citations::of(report, style, around);
    let mut verdict = match headline {
        Some(finding) => finding::headline(finding, &citations, around),
        None => markup!("<h1>{}</h1>", title),
    };
    verdict.push(titled_list("Several jobs", report.several_jobs.iter().map(|it| &it.1)));
    verdict.push(titled_list("Next", report.next_steps.iter()));
    let others = |wanted: &dyn Fn(&Finding) -> bool| -> Markup {
        let findings: Vec<&Finding> = rest.iter().filter(|finding| wanted(finding)).collect();
        let most = style.most(MOST_FINDINGS);
        let shown = findings.iter().take(most).map(|it| finding::folded(it, &citations, around));
        shown.chain([more(findings.len(), most, "finding")]).collect()
    };
    let is_bug = |finding: &Finding| finding.role == Role::Cause && finding.event.tally.is_some();
    let of_role = |role| others(&|finding| finding.role == role && !is_bug(finding));
    let bugs_title =
        if headline.is_some_and(is_bug) { "Other sanitizer bugs" } else { "Sanitizer bugs" };
    let sections = [
        ("differences", "Differences", report.comparisons.iter().map(comparison::table).collect()),
        ("causes", "Other causes", of_role(Role::Cause)),
        ("bugs", bugs_title, others(&is_bug)),
        ("consequences", "Consequences", of_role(Role::Consequence)),
        ("notes", "Notes", of_role(Role::Note)),
        ("ranks", "Ranks", ranks::map(report)),
        ("device", "Device", report.unit_maps.iter().map(|it| units::map(it, around)).collect()),
        ("fabric", "Fabric", report.pictures.iter().map(picture).collect()),
        ("stacks", "Stacks", stacks::tree(&report.groups, style, around)),
        ("evidence", "Evidence", citations.section.clone()),
        ("inputs", "Inputs", inputs(report, style)),
    ];
    let sections = sections.map(|(id, title, body)| Section { id, title, body });
    page(&title, verdict, &sections, around.is_redacted())
}

/// The policy lets nothing be fetched, and no script run but ours.
fn page(title: &str, first: Markup, sections: &[Section], is_redacted: bool) -> String {
    let sections = || sections.iter().filter(|section| !section.body.is_empty());
    let link = |it: &Section| markup!(r##"<a href="#{}">{}</a>"##, it.id, it.title);
    let section = |it: &Section| {
        markup!("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", it.id, it.title, it.body)
    };
    let redaction =
        " Redacted: without source text, log context, folders, and user and host names.";
    markup!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="wavetrap">
<link rel="icon" href="data:,">
<title>{}</title>
<style>{}</style>
</head>
<body>
<nav aria-label="Sections"><b>wavetrap</b>{}</nav>
<main>
<section id="verdict">{}</section>
{}</main>
<footer>Made by wavetrap {}.{}</footer>
<script>{}</script>
</body>
</html>
"#,
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        title,
        Markup::trusted(STYLE.to_owned()),
        sections().map(link).collect::<Markup>(),
        first,
        sections().map(section).collect::<Markup>(),
        env!("CARGO_PKG_VERSION"),
        is_redacted.then_some(redaction),
        Markup::trusted(SCRIPT.to_owned()),
    )
    .into_string()
}

fn titled_list(title: &str, items: impl Iterator<Item = impl ToString>) -> Markup {
    let items: Markup =
        items.map(|item| markup!("<li>{}</li>", sentence(&item.to_string()))).collect();
    if items.is_empty() {
        return items;
    }
    markup!(r#"<div class="aside"><h2>{}</h2><ul>{}</ul></div>"#, title, items)
}

fn more(total: usize, shown: usize, noun: &str) -> Markup {
    match total.saturating_sub(shown) {
        0 => Markup::default(),
        rest => markup!(
            r#"<p class="dim">{}: see --full</p>"#,
            counted(rest as u64, &format!("more {noun}"))
        ),
    }
}

fn picture(picture: &Picture) -> Markup {
    markup!(
        r#"<figure><figcaption>{}</figcaption><div class="picture" tabindex="0" role="group" aria-label="Picture">{}</div></figure>"#,
        picture.caption,
        Markup::trusted(picture.svg.clone())
    )
}

/// Those with problems first.
fn inputs(report: &Report, style: Style) -> Markup {
    let mut inputs: Vec<_> = report.inputs.iter().collect();
    inputs.sort_by_key(|input| input.problems.is_empty());
    let most = style.most(MOST_INPUTS);
    let rows = inputs.iter().take(most).map(|input| {
        let problems = input.problems.iter().map(|it| markup!(r#"<p class="problem">{}</p>"#, it));
        markup!(
            "<li><code>{}</code> <span class=\"tag\">{}</span>{}</li>\n",
            input.path,
            input.format.replace('_', " "),
            problems.collect::<Markup>()
        )
    });
    let rows: Markup = rows.collect();
    if rows.is_empty() {
        return rows;
    }
    let passed = report.passed_over;
    let passed = (passed.files > 0).then(|| {
        let (files, size) = (thousands(passed.files), byte_size(passed.bytes));
        markup!(r#"<p class="dim">Other files, passed over: {} ({}).</p>"#, files, size)
    });
    markup!(r#"<ul class="inputs">{}</ul>{}{}"#, rows, more(inputs.len(), most, "file"), passed)
}
