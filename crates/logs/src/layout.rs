//! What a terminal or a log collector did to the lines, and how to undo it.

use memchr::memmem;

use crate::blocks::BLOCK;
use crate::export::record::{Form, Record, has_several_streams};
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
    Records {
        form: Form,
        names_streams: bool,
        /// The start of a line that Docker has split over several records.
        begun: String,
    },
    /// From containerd or CRI-O, with the line that each of stdout and stderr has begun.
    Cri([String; 2]),
    /// From `mpirun --xml`.
    Xml,
}

impl Layout {
    pub fn detect(head: &[u8]) -> Self {
        let text = crate::text::lossy(head);
        if let Some(form) = Form::detect(&text) {
            let records: Vec<Record> = text.lines().filter_map(|line| form.read(line)).collect();
            let names_streams = has_several_streams(records.iter());
            return Self::Records { form, names_streams, begun: String::new() };
        }
        if text.lines().take(3).any(|line| cri_piece(line).is_some()) {
            return Self::Cri(Default::default());
        }
        let ends = [&b"</stdout>"[..], b"</stderr>"];
        if ends.iter().any(|end| memmem::find(head, end).is_some()) {
            return Self::Xml;
        }
        Unwrapper::detect(&text).map_or(Self::Plain, Self::Wrapped)
    }

    /// Restores a block's lines. The log keeps its number of lines, so that they can be cited.
    pub fn undo(&mut self, block: Vec<u8>, is_last: bool) -> Vec<u8> {
        let is_plain = match self {
            Self::Cri(begun) => {
                begun.iter().all(String::is_empty) && memmem::find(&block, b" P ").is_none()
            }
            Self::Plain => true,
            _ => false,
        };
        if is_plain {
            return block;
        }
        let mut plain = String::with_capacity(block.len());
        crate::text::lossy(&block).lines().for_each(|line| self.line(line, &mut plain));
        let unfinished = match self {
            Self::Wrapped(unwrapper) if is_last => {
                joined(unwrapper.finish(), &mut plain);
                &[][..]
            }
            Self::Records { begun, .. } if is_last => std::slice::from_ref(begun),
            Self::Cri(begun) if is_last => &begun[..],
            _ => &[],
        };
        for line in unfinished.iter().filter(|line| !line.is_empty()) {
            // It has the number of the file's last line.
            plain.pop().into_iter().for_each(|_| plain.push(SAME_NUMBER));
            contained(line, &mut plain);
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
            Self::Records { form, names_streams, begun } => {
                let Some(record) = form.read(line) else { return contained(line, plain) };
                let prefix = record.prefix(*names_streams);
                let lines = record.lines().collect::<Vec<_>>().join(&format!("\n{prefix}"));
                let is_split = *form == Form::Docker
                    && record.text.len() >= SPLIT_AT
                    && !record.text.ends_with('\n');
                add_piece(begun, &prefix, &lines, is_split, plain);
            }
            Self::Cri(begun) => match cri_piece(line) {
                Some((stream, is_split, text)) => {
                    let prefix = &line[..line.len() - text.len()];
                    add_piece(&mut begun[stream], prefix, text, is_split, plain);
                }
                None => contained(line, plain),
            },
        }
    }
}

/// A line that was split has the number of its last piece.
fn add_piece(begun: &mut String, prefix: &str, piece: &str, is_split: bool, plain: &mut String) {
    begun.extend([if begun.is_empty() { prefix } else { "" }, piece]);
    match is_split && begun.len() < BLOCK {
        true => contained(NO_LINE, plain),
        false => contained(&std::mem::take(begun), plain),
    }
}

/// Of `2026-01-02T03:04:05.1Z stderr P text`: the stream, whether more follows, and the text.
fn cri_piece(line: &str) -> Option<(usize, bool, &str)> {
    let mut words = line.splitn(4, ' ');
    crate::time::iso(words.next()?)?;
    let (stream, tag) = (words.next()?, words.next().filter(|tag| ["F", "P"].contains(tag))?);
    let stream = ["stdout", "stderr"].iter().position(|name| *name == stream)?;
    Some((stream, tag == "P", words.next().unwrap_or_default()))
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
