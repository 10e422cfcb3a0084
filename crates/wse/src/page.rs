//! Output that is written as it is made, since a trace may have millions of rows. In text, notes
//! and problems go to stderr, so that scripts written for the vendor's tables still read ours.

use std::fmt::Write as _;
use std::io::{self, BufWriter, StdoutLock, Write};

use serde_json::{Value as Json, json};
use wavetrap_command::Failure;
use wavetrap_report::{Block, printable, printable_json};

use crate::web_page::WebPage;
use wavetrap_cerebras::Problem;
use wavetrap_cerebras::fabric::Pe;

/// The rows that are looked at to set the columns' widths.
const ROWS_MEASURED: usize = 1000;
const MOST_REMARKS: usize = 12;

pub struct Page {
    pub is_json: bool,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
    pub web: Option<WebPage>,
    out: BufWriter<StdoutLock<'static>>,
    error: Option<io::Error>,
    /// In the JSON list that is open.
    items: Option<u64>,
}

pub fn pe_json(pe: Pe) -> Json {
    json!({"x": pe.x, "y": pe.y})
}

pub fn hex_json(number: Option<impl std::fmt::LowerHex>) -> Json {
    number.map(|number| format!("{number:#x}")).into()
}

impl Page {
    pub fn new(is_json: bool, problems: Vec<Problem>, web: Option<WebPage>) -> Self {
        let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let mut page =
            Self { is_json, notes: Vec::new(), problems, web, out, error: None, items: None };
        if is_json {
            page.write(format_args!("{{\n\"schema\": 1"));
        }
        page
    }

    /// Nobody reads any more, as after `head`.
    pub fn is_closed(&self) -> bool {
        self.error.is_some() && self.web.is_none()
    }

    /// Whether lines and rows go anywhere.
    pub fn takes_text(&self) -> bool {
        !self.is_json || self.web.is_some()
    }

    fn write(&mut self, text: std::fmt::Arguments<'_>) {
        if self.error.is_none() {
            self.error = self.out.write_fmt(text).err();
        }
    }

    /// A line of the text view.
    pub fn line(&mut self, text: &str) {
        self.web.iter_mut().for_each(|web| web.line(text.trim_end()));
        self.print(text);
    }

    /// A line that a web page may wrap.
    pub fn sentence(&mut self, text: &str) {
        self.web.iter_mut().for_each(|web| web.block(Block::Sentence(text.to_owned())));
        self.print(text);
    }

    /// A line for standard output alone.
    pub fn print(&mut self, text: &str) {
        let text = text.trim_end();
        if self.is_json {
        } else if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            self.write(format_args!("{text}\n"));
        } else {
            self.write(format_args!("{}\n", printable(text)));
        }
    }

    pub fn banner(&mut self, title: &str) {
        let rule = "=".repeat(50);
        [&rule, title, &rule].into_iter().for_each(|line| self.print(line));
        self.web.iter_mut().for_each(|web| web.block(Block::Heading(title.to_owned())));
    }

    /// A field of the JSON document.
    pub fn field(&mut self, name: &str, value: &Json) {
        self.key(name, format_args!("{}", printable_json(&value.to_string())));
    }

    /// Opens a field of the JSON document that [`Self::item`] adds to.
    pub fn list(&mut self, name: &str) {
        self.key(name, format_args!("["));
        self.items = Some(0);
    }

    fn key(&mut self, name: &str, rest: std::fmt::Arguments<'_>) {
        let end = if self.items.take().is_some() { "\n]" } else { "" };
        if self.is_json {
            self.write(format_args!("{end},\n\"{name}\": {rest}"));
        }
    }

    pub fn item(&mut self, value: &Json) {
        if let Some(count) = self.items.filter(|_| self.is_json) {
            let comma = if count == 0 { "" } else { "," };
            self.write(format_args!("{comma}\n  {}", printable_json(&value.to_string())));
            self.items = Some(count + 1);
        }
    }

    pub fn finish(mut self) -> Result<(), Failure> {
        let mut problems: Vec<Problem> = Vec::new();
        for problem in std::mem::take(&mut self.problems) {
            problems.extend((!problems.contains(&problem)).then_some(problem));
        }
        if self.is_json {
            let problem =
                |it: &Problem| json!({"path": it.path.to_string_lossy(), "problem": it.text});
            self.field("notes", &json!(self.notes));
            self.field("problems", &problems.iter().map(problem).collect());
            self.write(format_args!("\n}}\n"));
        }
        let outcome = self.error.take().map_or_else(|| self.out.flush(), Err);
        if !self.is_json {
            remarks("note", &self.notes);
            remarks("warning", &problems);
        }
        self.web.map_or(Ok(()), |web| web.write(&self.notes, &problems))?;
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure(format!("cannot write the report: {error}")))
            }
            _ => Ok(()),
        }
    }
}

fn remarks(label: &str, remarks: &[impl ToString]) {
    let rest = remarks.len().checked_sub(MOST_REMARKS).filter(|rest| *rest > 0);
    let shown = remarks.iter().take(MOST_REMARKS).map(ToString::to_string);
    for remark in shown.chain(rest.map(|rest| format!("{rest} more: see --json"))) {
        writeln!(io::stderr(), "{label}: {}", printable(&remark)).ok();
    }
}

pub struct Column {
    name: String,
    is_number: bool,
    width: usize,
}

impl Column {
    pub fn text(name: &str) -> Self {
        Self { name: name.to_owned(), is_number: false, width: name.len() + 2 }
    }

    pub fn number(name: &str) -> Self {
        Self { is_number: true, ..Self::text(name) }
    }
}

pub struct Table {
    columns: Vec<Column>,
    has_rule: bool,
    /// `None` once the header is out.
    held: Option<Vec<Vec<String>>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), has_rule: true, held: Some(Vec::new()) }
    }

    /// With no dashes under the header.
    pub fn plain(self) -> Self {
        Self { has_rule: false, ..self }
    }

    pub fn row(&mut self, page: &mut Page, cells: impl IntoIterator<Item = String>) {
        let cells: Vec<String> = cells.into_iter().collect();
        if let Some(web) = &mut page.web {
            if self.held.as_ref().is_some_and(Vec::is_empty) {
                let columns = self.columns.iter().map(|it| (it.name.clone(), it.is_number));
                web.block(Block::Table { columns: columns.collect(), rows: Vec::new() });
            }
            web.row(&cells);
        }
        for (column, cell) in self.columns.iter_mut().zip(&cells) {
            column.width = column.width.max(cell.chars().count());
        }
        match &mut self.held {
            Some(held) if held.len() < ROWS_MEASURED => held.push(cells),
            _ => {
                self.finish(page);
                self.print(page, &cells);
            }
        }
    }

    pub fn finish(&mut self, page: &mut Page) {
        let Some(held) = self.held.take() else { return };
        self.print(page, &self.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>());
        if self.has_rule {
            self.print(
                page,
                &self.columns.iter().map(|it| "-".repeat(it.width)).collect::<Vec<_>>(),
            );
        }
        held.iter().for_each(|cells| self.print(page, cells));
    }

    fn print(&self, page: &mut Page, cells: &[String]) {
        let mut line = String::with_capacity(128);
        for (Column { is_number, width, .. }, cell) in self.columns.iter().zip(cells) {
            let width = (*width).min(200);
            if *is_number {
                write!(line, "{cell:>width$}  ")
            } else {
                write!(line, "{cell:width$}  ")
            }
            .ok();
        }
        page.print(&line);
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}
