//! Text that is read whole or by the line, and is no log: documents, settings and scripts.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use crate::export::record::Form;
use crate::{prefix, text};

const LONGEST_LINE: u64 = 1 << 20;

/// In any encoding and with any line ends, as UTF-8 with `\n`.
pub fn decoded(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = match text::is_utf16(bytes) {
        true => io::read_to_string(text::as_utf8(bytes)).unwrap_or_default().into(),
        false => text::lossy(bytes),
    };
    if text.starts_with('\u{feff}') || text.contains('\r') {
        text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").into();
    }
    text
}

/// As [`decoded`], and without what Markdown, a CI service or a container put around the lines.
/// The first line tells whether there is any such thing. Lines keep their numbers.
pub fn unwrapped(bytes: &[u8]) -> Cow<'_, str> {
    let text = decoded(bytes);
    let is_fence = |line: &str| line.trim_start().starts_with("```");
    let start = text.trim_start();
    let is_container = Form::detect(start) == Some(Form::Docker);
    if !is_container && !is_fence(start) && prefix::unquoted(start).len() == start.len() {
        return text;
    }
    let inner = |line: &str| match is_container.then(|| Form::Docker.read(line)) {
        Some(Some(inner)) => inner.text,
        _ => format!("{}\n", Some(prefix::unquoted(line)).filter(|it| !is_fence(it)).unwrap_or("")),
    };
    text.lines().map(inner).collect::<String>().into()
}

/// Each line as soon as it has come, so that a program can hold a conversation.
pub fn lines<'a>(mut stream: impl BufRead + 'a) -> impl Iterator<Item = io::Result<String>> + 'a {
    // The decoder waits for three bytes, which a short command does not have.
    let mut stream: Box<dyn BufRead> = match stream.fill_buf().is_ok_and(text::is_utf16) {
        true => Box::new(BufReader::new(text::as_utf8(stream))),
        false => Box::new(stream),
    };
    let next = move || {
        let mut line = Vec::new();
        Some(match stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(size) if size as u64 == LONGEST_LINE => {
                vec![Err(io::Error::other("a line is longer than 1 MiB; check what is piped in"))]
            }
            Ok(_) => unwrapped(&line).lines().map(|line| Ok(line.to_owned())).collect(),
            Err(error) => vec![Err(error)],
        })
    };
    std::iter::from_fn(next).flatten()
}
