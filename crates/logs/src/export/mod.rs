//! Logs as services, container runtimes and notebooks keep them.
//!
//! Records that come one on a line and in order are streamed: see [`crate::layout`]. The rest are
//! documents, which are read whole and give an [`Export`].

mod documents;
mod notebook;
mod pod;
pub(crate) mod record;

use std::collections::BTreeSet;
use std::io::{self, Read};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::excerpt::{AROUND, shown};
use crate::pattern;
use record::{Form, Record, has_several_streams, is_newest_first};

const MOST_MEBIBYTES: u64 = 256;

/// Whether a file is a log though its name says JSON or CSV. A notebook is not: its errors are old.
pub fn is_of_a_service(head: &[u8]) -> bool {
    let document = Export::reader(head);
    document.is_some_and(|it| it != Document::Notebook)
        || Form::detect(&crate::decoded(head)).is_some()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Document {
    NewestFirst(Form),
    /// The answers of CloudWatch and Loki, and what their consoles save.
    Service,
    Csv,
    /// `journalctl -o json-pretty`.
    Journal,
    Notebook,
    Pods,
}

/// A record, with a piece of the file that is on its line.
type Located<'a> = (&'a str, Record);

impl Document {
    /// Beside an error, the export has what came before it.
    pub fn export(self, file: impl Read) -> (Export, io::Result<()>) {
        let mut bytes = Vec::new();
        let read = file.take((MOST_MEBIBYTES << 20) + 1).read_to_end(&mut bytes);
        if bytes.len() as u64 > MOST_MEBIBYTES << 20 {
            let text =
                format!("such an export is read up to {MOST_MEBIBYTES} MiB; export less of it");
            bytes.truncate((MOST_MEBIBYTES << 20) as usize);
            return (
                self.export(&bytes[..]).0,
                Err(io::Error::new(io::ErrorKind::FileTooLarge, text)),
            );
        }
        let text = match self {
            Self::NewestFirst(_) | Self::Csv => crate::decoded(&bytes),
            _ => crate::unwrapped(&bytes),
        };
        let mut records = Vec::new();
        let parsed = match self {
            Self::NewestFirst(form) => {
                records.extend(text.lines().filter_map(|line| Some((line, form.read(line)?))));
                Ok(())
            }
            Self::Service => documents::service(&text, &mut records),
            Self::Csv => documents::csv(&text, &mut records),
            Self::Journal => documents::journal(&text, &mut records),
            Self::Notebook => notebook::outputs(&text, &mut records),
            Self::Pods => pod::described(&text, &mut records),
        };
        (Export::new(&text, records), read.and(parsed))
    }
}

/// The lines of a log in the order of their writing, each with its line in the file.
#[derive(Default)]
pub struct Export {
    text: String,
    /// The line in the file, and the length of the prefix that we gave it.
    lines: Vec<(u32, u32)>,
}

impl Export {
    /// The kind of document that starts so, if it is one.
    pub fn reader(head: &[u8]) -> Option<Document> {
        let plain = crate::decoded(head);
        if let Some(form) = Form::detect(&plain) {
            let records: Vec<Record> = plain.lines().filter_map(|line| form.read(line)).collect();
            return is_newest_first(records.iter()).then_some(Document::NewestFirst(form));
        }
        if pattern!(r#"^"?@?timestamp"?,(?:[@\w"]+,)*"?@?message"?[,\n]"#).is_match(&plain) {
            return Some(Document::Csv);
        }
        let head = crate::unwrapped(head);
        if !pattern!(r#"^\s*(?:\[\s*)*\{\s*""#).is_match(&head) {
            return None;
        }
        let has = |key: &str| head.contains(&format!("\"{key}\""));
        let is_pod = pattern!(r#""kind":\s*"Pod(?:List)?""#).is_match(&head) && has("metadata");
        let is_service =
            (has("events") && has("message") && (has("ingestionTime") || has("logStreamName")))
                || has("@message")
                || (has("resultType") && has("streams"))
                || (head.trim_start().starts_with('[')
                    && has("line")
                    && has("timestamp")
                    && has("fields"));
        [
            (has("nbformat") || (has("cells") && has("cell_type")), Document::Notebook),
            (is_pod, Document::Pods),
            (has("__REALTIME_TIMESTAMP"), Document::Journal),
            (is_service, Document::Service),
        ]
        .into_iter()
        .find_map(|(is_it, document)| is_it.then_some(document))
    }

    fn new(file: &str, mut records: Vec<Located<'_>>) -> Self {
        // Many records share a time, and keep their order.
        if is_newest_first(records.iter().map(|it| &it.1)) {
            records.reverse();
        }
        if records.iter().all(|it| it.1.time.is_some()) {
            records.sort_by_key(|it| it.1.time);
        }
        let names_streams = has_several_streams(records.iter().map(|it| &it.1));
        let ends: Vec<usize> = memchr::memchr_iter(b'\n', file.as_bytes()).collect();
        let mut export = Self::default();
        for (piece, record) in &records {
            let offset = piece.as_ptr().addr().saturating_sub(file.as_ptr().addr());
            let number = ends.partition_point(|end| *end < offset) as u32 + 1;
            let prefix = record.prefix(names_streams);
            for line in record.lines() {
                export.text.extend([&prefix, line, "\n"]);
                export.lines.push((number, prefix.len() as u32));
            }
        }
        export
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn line_in_file(&self, line: u64) -> u64 {
        let index = (line.saturating_sub(1) as usize).min(self.lines.len().saturating_sub(1));
        self.lines.get(index).map_or(1, |(number, _)| u64::from(*number))
    }

    /// Takes the lines of [`Self::text`], and gives them with their lines in the file.
    pub fn excerpt(&self, cited: &BTreeSet<u64>) -> Vec<(u64, String)> {
        let is_near =
            |line: u64| cited.range(line.saturating_sub(AROUND)..=line + AROUND).next().is_some();
        let lines = (1..).zip(self.text.split('\n').zip(&self.lines));
        let show = |(_, (text, (number, prefix))): (u64, (&str, &(u32, u32)))| {
            (u64::from(*number), shown(text[*prefix as usize..].into()))
        };
        lines.filter(|(line, _)| is_near(*line)).map(show).collect()
    }
}

/// Each of the JSON values in a file: pages of an answer are often saved one after the other.
fn each_value<'a, T: Deserialize<'a>>(
    text: &'a str,
    mut take: impl FnMut(T) -> serde_json::Result<()>,
) -> io::Result<()> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Ok(values.try_for_each(|value| take(value?))?)
}

fn string(raw: &RawValue) -> String {
    serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned())
}
