//! What a terminal or a log collector did to the lines, and how to undo it.

use memchr::memmem;

use crate::blocks::BLOCK;
use crate::wrap::Unwrapper;
use crate::{prefix, text};

/// Stands between several lines that one line of the file holds.
pub const SAME_NUMBER: char = '\u{1e}';
/// Stands alone for a line of the file that is only a part of another.
pub const NO_LINE: &str = "\u{1f}";

/// Docker splits a longer line.
const SPLIT_AT: usize = 16 << 10;

pub enum Layout {
    Plain,
    Wrapped(Unwrapper),
    /// With the start of a line that the runtime has split over several records.
    Container(String),
    /// From `mpirun --xml`.
    Xml,
}

impl Layout {
    pub fn detect(head: &[u8]) -> Self {
        if is_container_log(head) {
            return Self::Container(String::new());
        }
        let ends = [&b"</stdout>"[..], b"</stderr>"];
        if ends.iter().any(|end| memmem::find(head, end).is_some()) {
            return Self::Xml;
        }
        Unwrapper::detect(&String::from_utf8_lossy(head)).map_or(Self::Plain, Self::Wrapped)
    }

    /// Over the whole log it gives as many lines as it takes.
    pub fn undo(&mut self, block: Vec<u8>, is_last: bool) -> Vec<u8> {
        if matches!(self, Self::Plain) {
            return block;
        }
        let mut plain = String::with_capacity(block.len());
        String::from_utf8_lossy(&block).lines().for_each(|line| self.line(line, &mut plain));
        match self {
            Self::Wrapped(unwrapper) if is_last => joined(unwrapper.finish(), &mut plain),
            Self::Container(begun) if is_last => plain.push_str(begun),
            _ => {}
        }
        let mut plain = plain.into_bytes();
        let length = text::strip_escapes(&mut plain);
        plain.truncate(length);
        plain
    }

    fn line(&mut self, line: &str, plain: &mut String) {
        match self {
            Self::Plain => {}
            Self::Wrapped(unwrapper) => joined(unwrapper.push(line), plain),
            Self::Xml => contained(&of_xml(line).unwrap_or_else(|| line.to_owned()), plain),
            Self::Container(begun) => {
                let inner = container_text(line.as_bytes());
                let is_split =
                    inner.as_ref().is_some_and(|it| it.len() >= SPLIT_AT && !it.ends_with('\n'));
                begun.push_str(inner.as_deref().unwrap_or(line));
                if is_split && begun.len() < BLOCK {
                    return contained(NO_LINE, plain);
                }
                contained(&std::mem::take(begun), plain);
            }
        }
    }
}

fn joined(whole: Option<(String, u64)>, plain: &mut String) {
    let Some((line, pieces)) = whole else { return };
    contained(&line, plain);
    (1..pieces).for_each(|_| contained(NO_LINE, plain));
}

/// Adds any number of lines under one number.
fn contained(lines: &str, plain: &mut String) {
    let lines = lines.strip_suffix('\n').unwrap_or(lines);
    plain.extend(lines.chars().map(|it| if it == '\n' { SAME_NUMBER } else { it }));
    plain.push('\n');
}

/// Turns `<stderr rank="3">text&#010;</stderr>` into what `--tag-output` gives.
fn of_xml(line: &str) -> Option<String> {
    let element = crate::pattern!(r#"^<std[a-z]+(?: rank="([0-9]+)")?>(.*)</std[a-z]+>$"#);
    let found = element.captures(prefix::unquoted(line))?;
    let text = quick_xml::escape::unescape(&found[2]).unwrap_or(found[2].into());
    let tag = found.get(1).map_or(String::new(), |rank| format!("[1,{}]<stderr>:", rank.as_str()));
    Some(text.lines().map(|line| format!("{tag}{line}\n")).collect())
}

/// Whether each line is a JSON record of Docker's log driver, or of a collector that reorders
/// its fields. The first line may have been cut by `tail -c`.
pub fn is_container_log(head: &[u8]) -> bool {
    let head = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head);
    let lines = head[..head.len().min(1 << 16)].split(|byte| *byte == b'\n').take(2);
    let mut records = lines.filter(|line| line.starts_with(b"{\""));
    head.starts_with(br#"{"log":"#)
        || records.any(|line| {
            memmem::find(line, br#""stream":"#).is_some() && container_text(line).is_some()
        })
}

/// The text inside one such record.
pub fn container_text(line: &[u8]) -> Option<String> {
    let mut record: serde_json::Value = serde_json::from_slice(line).ok()?;
    match record.get_mut("log")?.take() {
        serde_json::Value::String(text) => Some(text),
        _ => None,
    }
}
