//! Text as people save it: encodings, colour codes and container wrappers.

use std::io::{self, Read};

use memchr::{memchr, memmem};

const ESCAPE: u8 = 0x1b;

/// Whether a file that starts with `head` is text.
pub fn is_text(head: &[u8]) -> bool {
    if utf16_order(head).is_some() {
        return true;
    }
    // A crashed writer leaves runs of NUL in a log on a shared file system, so only the number
    // of runs counts against it.
    let nul_runs = head.windows(2).filter(|pair| pair[0] != 0 && pair[1] == 0).count();
    let controls = head.iter().filter(|byte| matches!(byte, 1..=6 | 0x0e..=0x1a | 0x1c..=0x1f));
    let written = head.iter().filter(|byte| **byte != 0).count();
    let is_archive = head.get(257..262) == Some(b"ustar");
    // A safetensors checkpoint: a length of eight bytes, then megabytes of JSON.
    let is_checkpoint = head.get(4..10) == Some(b"\0\0\0\0{\"") && head[..4] != [0; 4];
    written > 0 && (controls.count() + nul_runs) * 100 <= written && !is_archive && !is_checkpoint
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

type UnitReader = fn([u8; 2]) -> u16;

/// How to read a code unit, if the text is UTF-16, as PowerShell saves it.
pub fn utf16_order(head: &[u8]) -> Option<UnitReader> {
    let is_ascii_in = |read: UnitReader| {
        let mut units = head.as_chunks::<2>().0.iter().take(16).map(|unit| read(*unit));
        head.len() >= 32 && units.all(|unit| matches!(unit, 9 | 10 | 13 | 0x1b | 0x20..=0x7e))
    };
    let orders: [(&[u8], UnitReader); 2] =
        [(b"\xff\xfe", u16::from_le_bytes), (b"\xfe\xff", u16::from_be_bytes)];
    let order =
        orders.into_iter().find(|(mark, read)| head.starts_with(mark) || is_ascii_in(*read));
    order.map(|(_, read)| read)
}

/// The stream itself, unless it is UTF-16.
pub fn as_utf8<'a>(mut log: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut mark = Vec::new();
    log.by_ref().take(32).read_to_end(&mut mark)?;
    let order = utf16_order(&mark);
    let log = io::Cursor::new(mark).chain(log);
    Ok(match order {
        Some(order) => Box::new(Utf16::new(log, order)),
        None => Box::new(log),
    })
}

/// Turns a UTF-16 stream into UTF-8.
pub struct Utf16<R> {
    source: R,
    read_unit: UnitReader,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: Read> Utf16<R> {
    pub fn new(source: R, read_unit: UnitReader) -> Self {
        Self { source, read_unit, ready: io::Cursor::default() }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut block = Vec::new();
            self.source.by_ref().take(1 << 16).read_to_end(&mut block)?;
            let units = block.as_chunks::<2>().0.iter().map(|unit| (self.read_unit)(*unit));
            let text: String = char::decode_utf16(units).map(|c| c.unwrap_or('\u{fffd}')).collect();
            self.ready = io::Cursor::new(text.into_bytes());
        }
        self.ready.read(into)
    }
}

/// Removes terminal escape sequences in place, and returns the new length.
pub fn strip_escapes(text: &mut [u8]) -> usize {
    let Some(mut kept) = memchr(ESCAPE, text) else { return text.len() };
    let mut at = kept;
    while at < text.len() {
        at += escape_length(&text[at..]);
        let plain = memchr(ESCAPE, &text[at..]).unwrap_or(text.len() - at);
        text.copy_within(at..at + plain, kept);
        kept += plain;
        at += plain;
    }
    kept
}

/// A sequence never takes a line's end with it, however it is cut.
fn escape_length(text: &[u8]) -> usize {
    let body = text.get(2..).unwrap_or_default();
    let through = |is_inside: fn(&u8) -> bool| {
        let inside = body.iter().take_while(|byte| is_inside(byte)).count();
        let has_end = body.get(inside).is_some_and(|end| ![b'\n', ESCAPE].contains(end));
        2 + inside + usize::from(has_end)
    };
    match text.get(1) {
        Some(b'[') => through(|byte| (0x20..0x40).contains(byte)),
        Some(b']') => through(|byte| ![7, b'\n', ESCAPE].contains(byte)),
        Some(b'(' | b')') => through(|_| false),
        Some(0x30..=0x7e) => 2,
        _ => 1,
    }
}

/// UTF-8 where it is valid, and Latin-1 where it is not.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let chunks = bytes.utf8_chunks();
    let characters = chunks.flat_map(|chunk| {
        chunk.valid().chars().chain(chunk.invalid().iter().map(|byte| char::from(*byte)))
    });
    characters.collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_go_and_line_ends_stay() {
        let mut text = b"\x1b[1;31mred\x1b[0m \x1b]0;title\x07x\x1b[\n\x1b".to_vec();
        let length = strip_escapes(&mut text);
        assert_eq!(&text[..length], b"red x\n");
    }

    #[test]
    fn a_log_with_a_hole_is_text_and_numbers_are_not() {
        let line = b"step 1 of the run took 3 seconds\n".repeat(8);
        assert!(is_text(&[&line[..], &[0; 4096], &line[..]].concat()));
        let numbers: Vec<u8> = (0..500_u32).flat_map(u32::to_le_bytes).collect();
        assert!(!is_text(&numbers));
    }
}
