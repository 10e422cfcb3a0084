//! The page of a command that answers with tables and lines, not with a verdict.

use wavetrap_model::{Frame, Picture, counted};

use super::markup::{Markup, markup, sentence};
use super::{code, page, picture, titled_list};
use crate::Surroundings;

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub title: String,
    /// The file or folder that it tells of.
    pub subject: String,
    pub blocks: Vec<Block>,
    pub notes: Vec<String>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Block {
    Heading(String),
    Sentence(String),
    /// Already aligned.
    Lines(Vec<String>),
    /// Each column has a name, and whether it holds numbers.
    Table {
        columns: Vec<(String, bool)>,
        rows: Vec<Vec<String>>,
    },
    /// With the source of the innermost line.
    Frames(Vec<Frame>),
    Picture(Picture),
    Checks(Vec<CheckRow>),
}

#[derive(Clone, Debug)]
pub struct CheckRow {
    /// Such as `ok` or `problem`.
    pub status: &'static str,
    pub summary: String,
    pub fix: Option<String>,
}

impl Listing {
    /// Of a table or a run of lines. A browser takes seconds over more, and a trace has millions.
    pub const MOST_ROWS: usize = 5000;

    /// Says that `rows` more were left out.
    pub fn cut(&mut self, rows: u64) {
        let note = |rows| {
            format!("The page leaves out {}; see standard output.", counted(rows, "more row"))
        };
        self.notes.extend((rows > 0).then(|| note(rows)));
    }
}

pub fn listing(listing: &Listing, around: &dyn Surroundings) -> String {
    let body = markup!(
        r#"<h1>{}</h1><p class="where">{}</p>{}{}{}"#,
        listing.title,
        listing.subject,
        titled_list("Problems", listing.problems.iter().map(String::as_str)),
        titled_list("Notes", listing.notes.iter().map(String::as_str)),
        listing.blocks.iter().map(|it| block(it, around)).collect::<Markup>()
    );
    page(&listing.title, body, &[], around.is_redacted())
}

fn block(block: &Block, around: &dyn Surroundings) -> Markup {
    match block {
        Block::Heading(text) => markup!("<h2>{}</h2>", text),
        Block::Sentence(text) => markup!("<p>{}</p>", text),
        Block::Lines(lines) => {
            let first = lines.iter().position(|line| !line.is_empty()).unwrap_or(lines.len());
            let lines: Markup = lines[first..].iter().map(|line| markup!("{}\n", line)).collect();
            if lines.is_empty() { lines } else { markup!(r#"<pre tabindex="0">{}</pre>"#, lines) }
        }
        Block::Table { columns, rows } => table(columns, rows),
        Block::Frames(frames) => markup!(
            r#"<div class="code">{}{}</div>"#,
            code::frames(frames, None, around),
            frames.iter().find_map(|frame| code::source(frame, around))
        ),
        Block::Picture(it) => picture(it),
        Block::Checks(checks) => {
            let rows = checks.iter().map(|CheckRow { status, summary, fix }| {
                let fix =
                    fix.as_ref().map(|fix| markup!(r#"<p class="fix">{}</p>"#, sentence(fix)));
                markup!(
                    r#"<dt class="{}">{}</dt><dd>{}{}</dd>"#,
                    status,
                    status,
                    sentence(summary),
                    fix
                )
            });
            markup!(r#"<dl class="checks">{}</dl>"#, rows.collect::<Markup>())
        }
    }
}

fn table(columns: &[(String, bool)], rows: &[Vec<String>]) -> Markup {
    let class = |is_number: bool| is_number.then(|| markup!(r#" class="number""#));
    let head = columns.iter().map(|(name, it)| markup!("<th{}>{}</th>", class(*it), name));
    let row = |cells: &Vec<String>| {
        let cells = cells.iter().zip(columns);
        let cells = cells.map(|(cell, (_, it))| markup!("<td{}>{}</td>", class(*it), cell));
        markup!("<tr>{}</tr>\n", cells.collect::<Markup>())
    };
    markup!(
        r#"<div class="scroll" tabindex="0"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>"#,
        head.collect::<Markup>(),
        rows.iter().map(row).collect::<Markup>()
    )
}
