//! Lines that a terminal broke at its edge, often inside a word.

use std::collections::HashSet;

use crate::{blocks, prefix};

/// Puts broken lines together again.
pub struct Unwrapper {
    width: usize,
    /// Spaces at the edge were lost in copying, so a piece may be one short.
    trimmed: bool,
    /// Each piece was quoted for Markdown after it had been broken.
    quoted: bool,
    /// The line so far, how many pieces it has, and the width of its last piece.
    pending: Option<(String, u64, usize)>,
}

impl Unwrapper {
    /// A wrapped log has no line past some width, and dissimilar lines that end exactly there.
    pub fn detect(head: &str) -> Option<Self> {
        const USUAL_WIDTHS: [usize; 4] = [80, 100, 120, 132];
        // Only quoting is stripped. Stamps are kept: a log that a CI stamped passed no terminal.
        let quoted = head.lines().all(|line| line.is_empty() || line.starts_with('>'));
        let is_ascii = head.is_ascii();
        let lines = blocks::lines(head).map(|line| line.strip_suffix('\r').unwrap_or(line));
        let pieces = lines.map(|line| if quoted { unquoted(line) } else { line });
        let lines: Vec<(&str, usize)> =
            pieces.map(|line| (line, if is_ascii { line.len() } else { width(line) })).collect();
        let edge =
            lines.iter().map(|(_, width)| *width).max().filter(|w| (40..=400).contains(w))?;
        let broken_at = |width: usize| {
            let pairs = lines.windows(2).filter(move |pair| pair[0].1 == width);
            pairs.map(|pair| (pair[0].0, pair[1].0)).filter(|(line, next)| continues(line, next))
        };
        let unlike = |width| {
            let shapes = broken_at(width).map(|(line, _)| shape(line).collect::<String>());
            shapes.collect::<HashSet<_>>().len()
        };
        let (at_edge, needed) = (unlike(edge), if USUAL_WIDTHS.contains(&edge) { 1 } else { 2 });
        (at_edge >= needed && at_edge > unlike(edge - 2)).then_some(())?;
        let inside_a_sentence = broken_at(edge).any(|(line, next)| {
            !line.ends_with(['.', ':']) && !next.starts_with([' ', '\t', '[']) && !is_title(next)
        });
        let trimmed = !lines.iter().any(|(line, _)| line.ends_with(' '));
        inside_a_sentence.then_some(Self { width: edge, trimmed, quoted, pending: None })
    }

    /// Takes a piece, and gives back the line before it if that is now known to be whole.
    pub fn push(&mut self, piece: &str) -> Option<(String, u64)> {
        let piece = if self.quoted { unquoted(piece) } else { piece };
        let piece_width = width(piece);
        if piece_width > self.width {
            self.width = usize::MAX;
        }
        if let Some((line, pieces, last)) = &mut self.pending {
            let lost_space = self.trimmed && *last + 1 == self.width && !is_title(piece);
            if (*last == self.width || lost_space) && line.len() < 1 << 16 && continues(line, piece)
            {
                line.push_str(if lost_space { " " } else { "" });
                line.push_str(piece);
                (*pieces, *last) = (*pieces + 1, piece_width);
                return None;
            }
        }
        let whole = self.finish();
        self.pending = Some((piece.to_owned(), 1, piece_width));
        whole
    }

    pub fn finish(&mut self) -> Option<(String, u64)> {
        self.pending.take().map(|(line, pieces, _)| (line, pieces))
    }
}

fn unquoted(line: &str) -> &str {
    prefix::quotation(line).unwrap_or(line)
}

fn width(line: &str) -> usize {
    line.chars().count()
}

/// How a line starts, with its numbers masked.
fn shape(line: &str) -> impl Iterator<Item = char> {
    line.chars().filter(|character| !character.is_ascii_digit()).take(12)
}

fn is_title(line: &str) -> bool {
    matches!(line.as_bytes(), [first, second, ..] if first.is_ascii_uppercase() && second.is_ascii_lowercase())
}

/// Whether `next` can be the rest of `line`, and not a line of its own.
fn continues(line: &str, next: &str) -> bool {
    let is_rule = |text: &str| text.len() > 20 && !text.contains(char::is_alphanumeric);
    !next.is_empty()
        && shape(line).ne(shape(next))
        // A terminal would have redrawn these lines, not kept their carriage returns.
        && !line.contains('\r')
        && !next.contains('\r')
        && !next.starts_with("Traceback (")
        && !line.ends_with(['│', '╮', '╯'])
        && !next.starts_with("  ")
        && !is_rule(line)
        && !is_rule(next)
        && !prefix::starts_a_line(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equally_long_lines_are_not_a_wrap() {
        let log = "kernel.cu:9: scale: block: [1,0,0], thread: [1,0,0] Assertion `i < n` failed.\n";
        assert!(Unwrapper::detect(&format!("{}done\n", log.repeat(5))).is_none());
    }

    #[test]
    fn pieces_are_joined_inside_words() {
        let lines = [format!("first {}", "ab".repeat(90)), format!("second {}", "cd".repeat(40))];
        let pieces: Vec<&str> = (lines.iter().flat_map(|line| line.as_bytes().chunks(70)))
            .map(|piece| str::from_utf8(piece).unwrap())
            .collect();
        let mut unwrapper = Unwrapper::detect(&pieces.join("\n")).unwrap();
        let mut whole: Vec<_> = pieces.iter().filter_map(|piece| unwrapper.push(piece)).collect();
        whole.extend(unwrapper.finish());
        assert_eq!(whole, [(lines[0].clone(), 3), (lines[1].clone(), 2)]);
    }
}
