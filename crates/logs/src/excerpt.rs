//! The lines around those that a report cites, numbered as the scan numbers them.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};

use crate::export::record::Form;
use crate::{blocks, text};

/// Lines on each side of a cited one.
pub const AROUND: u64 = 5;
const LONGEST: u64 = 1 << 20;

/// What could be read of those lines. Reading ends at the last of them.
pub fn excerpt(log: impl Read, cited: &BTreeSet<u64>) -> io::Result<Vec<(u64, String)>> {
    let mut log = text::as_utf8(log);
    let mut head = Vec::new();
    log.by_ref().take(blocks::BLOCK as u64).read_to_end(&mut head).ok();
    let (line_end, form) = (blocks::line_end(&head), Form::detect(&String::from_utf8_lossy(&head)));
    let mut log = BufReader::with_capacity(blocks::BLOCK, io::Cursor::new(head).chain(log));
    let mut lines = Vec::new();
    let mut number = 1;
    for place in cited {
        while number <= place.saturating_add(AROUND) {
            let is_wanted = number.saturating_add(AROUND) >= *place;
            let mut line = Vec::new();
            let mut read = 0;
            if is_wanted {
                while let Ok(ahead @ [0, ..]) = log.fill_buf() {
                    let hole = ahead.iter().take_while(|byte| **byte == 0).count();
                    log.consume(hole);
                }
                read = log.by_ref().take(LONGEST).read_until(line_end, &mut line).unwrap_or(0);
            }
            if line.last() != Some(&line_end) {
                read += log.skip_until(line_end).unwrap_or(0);
            }
            if read == 0 {
                return Ok(lines);
            }
            let record = form.and_then(|form| form.read(String::from_utf8_lossy(&line).trim_end()));
            let line = record.map_or(line, |record| record.text.into_bytes());
            lines.extend(is_wanted.then(|| (number, shown(line))));
            number += 1;
        }
    }
    Ok(lines)
}

/// Of a line that a progress bar has redrawn, its last state.
pub fn shown(mut line: Vec<u8>) -> String {
    let length = text::strip_escapes(&mut line);
    let line = String::from_utf8_lossy(&line[..length]);
    let line = line.trim_start_matches('\u{feff}').trim_end();
    line.rsplit('\r').next().unwrap_or(line).replace('\0', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_however_the_log_was_saved() {
        let log: String = (1..=40).map(|n| format!("\x1b[31mline {n}\x1b[0m\n")).collect();
        let utf16: Vec<u8> =
            format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let ends = ["\n", "\r\n", "\r"].map(|end| log.replace('\n', end).into_bytes());
        let expected: Vec<_> = (1..=9).chain(33..=40).map(|n| (n, format!("line {n}"))).collect();
        for saved in ends.into_iter().chain([utf16]) {
            assert_eq!(excerpt(&saved[..], &[2, 4, 38, 900].into()).unwrap(), expected);
        }
    }
}
