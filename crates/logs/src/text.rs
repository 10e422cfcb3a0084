//! Text as people save it: encodings and colour codes.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter};

pub const ESCAPE: u8 = 0x1b;

/// Whether a file that starts with `head` is text.
pub fn is_text(head: &[u8]) -> bool {
    if is_utf16(head) {
        return true;
    }
    // A crashed writer leaves runs of NUL in a log on a shared file system, so only the number
    // of runs counts against it.
    let nuls = || memchr_iter(0, head);
    let nul_runs = nuls().filter(|at| *at > 0 && head[at - 1] != 0).count();
    let nul_runs = nul_runs.saturating_sub(usize::from(head.contains(&b'\n')));
    let is_control = |byte: &u8| u8::from(matches!(byte, 1..=6 | 0x0e..=0x1a | 0x1c..=0x1f));
    // Sums of bytes are vectorised.
    let controls = head.chunks(128).map(|it| usize::from(it.iter().map(is_control).sum::<u8>()));
    let written = head.len() - nuls().count();
    // A safetensors checkpoint: a length of eight bytes, then megabytes of JSON.
    let is_checkpoint = head.get(4..10) == Some(b"\0\0\0\0{\"") && head[..4] != [0; 4];
    written > 0 && (controls.sum::<usize>() + nul_runs) * 100 <= written && !is_checkpoint
}

/// As PowerShell saves it, with a byte-order mark.
pub fn is_utf16(head: &[u8]) -> bool {
    head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff")
}

/// A byte-order mark says what the encoding is. Without one the bytes pass as they are.
pub fn as_utf8(log: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(log)
}

/// As `String::from_utf8_lossy`, but vectorised for ASCII.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(bytes).0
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
