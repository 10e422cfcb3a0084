//! Call stacks, and numbered lines of sources and logs.

use std::collections::BTreeSet;

use wavetrap_model::{Frame, base_name, counted};

use super::markup::{Markup, markup};
use crate::{Excerpt, Style, Surroundings, stack};

/// The most frames shown: runaway recursion has a hundred thousand.
const MOST_FRAMES: usize = 200;
/// A longer stack is folded after this many rows.
const OPEN_ROWS: usize = 12;
const LONGEST_NAME: usize = 100;
const LONGEST_LINE: usize = 1000;

/// `users_line` is marked. Runs of library frames are folded.
pub fn frames(frames: &[Frame], users_line: Option<&Frame>, around: &dyn Surroundings) -> Markup {
    if !frames.iter().any(Frame::is_known) {
        return Markup::default();
    }
    let marked = users_line.and_then(|line| frames.iter().position(|frame| frame == line));
    let kept = MOST_FRAMES.max(marked.map_or(0, |index| index + 1)).min(frames.len());
    let is_library: Vec<bool> = frames.iter().map(|it| around.is_runtime_frame(it)).collect();
    let has_users = is_library.contains(&false);
    let mut rows = 0;
    let mut is_shown = |index: usize| {
        let is_call = index == 0 || is_library.get(index + 1) == Some(&false);
        let is_telling = !has_users || !is_library[index] || is_call;
        rows += usize::from(is_telling);
        Some(index) == marked || is_telling && rows <= OPEN_ROWS
    };
    let shown: Vec<(usize, bool)> = (0..kept).map(|index| (index, is_shown(index))).collect();
    let runs = shown.chunk_by(|one, other| one.1 == other.1).map(|run| {
        let row = |&(index, _): &(usize, bool)| {
            let class = match (Some(index) == marked, is_library[index]) {
                (true, _) => "yours",
                (false, true) => "library",
                (false, false) => "",
            };
            frame(&frames[index], class, around.source_text(&frames[index]))
        };
        let rows: Markup = run.iter().map(row).collect();
        if run[0].1 || run.len() == 1 {
            return rows;
        }
        let noun = if run.iter().all(|it| is_library[it.0]) { "library frame" } else { "frame" };
        markup!("<details><summary>{}</summary>{}</details>", counted(run.len() as u64, noun), rows)
    });
    let rest = (frames.len() > kept).then(|| {
        let count = counted((frames.len() - kept) as u64, "more frame");
        markup!(r#"<div class="frame dim">{}: see --json</div>"#, count)
    });
    markup!(r#"<div class="frames">{}{}</div>"#, runs.collect::<Markup>(), rest)
}

pub fn frame(frame: &Frame, class: &str, text: Option<String>) -> Markup {
    let offset = frame.function_offset.filter(|_| frame.line.is_none() && frame.function.is_some());
    let name = frame.function.as_deref().unwrap_or("??");
    let shortened = shortened(name);
    let tags = [(frame.inlined, "inlined"), (frame.inferred, "inferred")];
    let tags = tags.iter().filter(|it| it.0).map(|it| markup!(r#" <i class="tag">{}</i>"#, it.1));
    markup!(
        "<div class=\"frame {}\"><b{}>{}{}</b> <span title=\"{}\">{}</span>{}{}</div>\n",
        class,
        (name != shortened)
            .then(|| markup!(r#" title="{}""#, Style::default().fit(name, LONGEST_LINE))),
        shortened,
        offset.map(|offset| format!("+{offset:#x}")),
        frame.file.as_ref().or(frame.module.as_ref()),
        stack::place(frame, Style::default()),
        tags.collect::<Markup>(),
        text.map(|text| markup!(" <code>{}</code>", Style::default().fit(&text, 100))),
    )
}

/// A frame in a legend or a heading.
pub fn brief(frame: &Frame) -> String {
    Frame { function: frame.function.as_deref().map(shortened), ..frame.clone() }.to_string()
}

/// A long name loses its templates' arguments, which can fill a screen.
fn shortened(name: &str) -> String {
    if name.len() <= LONGEST_NAME || name.matches('<').count() != name.matches('>').count() {
        return Style::default().fit(name, 2 * LONGEST_NAME);
    }
    let (mut short, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        match (character, depth) {
            ('<', 0) => short += "<...>",
            (_, 0) => short.push(character),
            _ => {}
        }
        depth =
            (depth + usize::from(character == '<')).saturating_sub(usize::from(character == '>'));
    }
    Style::default().fit(&short, 2 * LONGEST_NAME)
}

pub fn source(frame: &Frame, around: &dyn Surroundings) -> Option<Markup> {
    let (file, line) = (frame.file.as_deref()?, frame.line?);
    let excerpt = around.source_excerpt(frame)?;
    Some(markup!(
        r#"<figure class="excerpt"><figcaption title="{}">{}</figcaption>{}</figure>"#,
        file,
        base_name(file),
        numbered(&excerpt, &BTreeSet::from([u64::from(line)]), None)
    ))
}

/// With the number of a `file`, each marked line can be linked to.
pub fn numbered(excerpt: &Excerpt, marked: &BTreeSet<u64>, file: Option<usize>) -> Markup {
    let line = |(number, text): &(u64, String)| {
        let text = Style::default().fit(&text.replace('\t', "    "), LONGEST_LINE);
        match marked.contains(number) {
            true => {
                let id = file.map(|file| markup!(r#" id="{}""#, anchor(file, *number)));
                markup!(r#"<mark data-line="{}"{}>{}</mark>"#, number.to_string(), id, text)
            }
            false => markup!(r#"<div data-line="{}">{}</div>"#, number.to_string(), text),
        }
    };
    let digits = excerpt.iter().map(|(number, _)| number.to_string().len()).max().unwrap_or(1);
    let run = |run: &[(u64, String)]| {
        let lines: Markup = run.iter().map(line).collect();
        markup!(r#"<div class="lines" style="--digits:{}">{}</div>"#, digits, lines)
    };
    excerpt.chunk_by(|one, next| one.0.abs_diff(next.0) <= 1).map(run).collect()
}

pub fn anchor(file: usize, line: u64) -> String {
    format!("file{file}-line{line}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_name_loses_its_arguments() {
        let long = format!("ns::Server<0>::Run<{}>", "Tile<half, 16>, ".repeat(9));
        assert_eq!(shortened(&long), "ns::Server<...>::Run<...>");
        assert_eq!(shortened("Tile<half>::at"), "Tile<half>::at");
    }
}
