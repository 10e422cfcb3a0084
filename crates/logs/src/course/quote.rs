//! A reason's words: its line and those that go on from it, without frames, stamps and tags.

use super::shapes::Shape;
use super::window::Row;
use crate::{Level, pattern};

const MOST_QUOTED: usize = 5;

/// The line, and those of its writer that go on from it.
pub fn quote(rows: &[Row], at: usize) -> String {
    let first = &rows[at];
    let mut lines = vec![bare(&first.text)];
    let mut seen = vec![first.template];
    let mut blanks = 0;
    let indent = |text: &str| text.len() - text.trim_start().len();
    for row in rows[at + 1..].iter().take(256) {
        let (text, so_far) = (bare(&row.text), lines.join(" "));
        // Where all ranks print one heading, another's words under it are as good.
        let is_shared =
            lines.len() == 1 && is_heading(&so_far) && matches!(row.shape, Shape::Reason(..));
        if row.speaker.contradicts(&first.speaker) && !is_shared {
            continue;
        }
        let is_open = is_heading(&so_far) || so_far.ends_with([':', ',', '(']);
        if seen.contains(&row.template) && !text.is_empty() {
            blanks = 0;
            continue;
        }
        if text.is_empty() {
            blanks += 1;
            if is_open && blanks <= 8 {
                continue;
            }
            break;
        }
        let is_framed = row.text.trim_start().starts_with(['*', '|', '#', '!', '>', '-', '%']);
        let goes_on = match row.shape {
            Shape::Reason(_, 30..) => true,
            Shape::Reason(..) | Shape::Plain | Shape::Boxed => {
                is_open
                    || (row.shape == Shape::Boxed && blanks == 0)
                    || (indent(&row.text) > 0 && indent(&row.text) >= indent(&first.text))
                    || (is_framed && text.len() < row.text.trim().len())
                    || (row.level == first.level
                        && matches!(row.level, Level::Error | Level::Fatal))
            }
            Shape::Progress | Shape::Noise => is_open && row.shape == Shape::Progress,
            _ => false,
        };
        if !goes_on || lines.len() >= MOST_QUOTED {
            break;
        }
        lines.push(text);
        seen.push(row.template);
    }
    lines.retain(|line| !line.is_empty());
    if lines.is_empty() { first.text.trim().to_owned() } else { lines.join("\n") }
}

/// Whether it only announces a message: it has hardly a word beside its severity and its place.
pub fn is_heading(text: &str) -> bool {
    let filler = pattern!(
        r"(?i-u)^(?:errors?|fatal|abort\w*|critical|severe|exception|failed|failure|in|at|on|from|an?|the|routine|function|file|line|rank|proc\w*|program|occurr?ed|detected|encountered|called|stopped|due|to|stdin|message|internal|io|stop|has|following|with|mpi)$"
    );
    let words = text.split_whitespace().filter(|it| !it.contains(['/', '_']));
    let words = words.map(|it| it.trim_matches(|it: char| !it.is_alphanumeric()));
    words
        .filter(|it| it.len() > 1 && it.chars().all(char::is_alphabetic) && !filler.is_match(it))
        .count()
        < 2
}

/// Without the frame or the drawing around it, and the stamp, severity and logger's tags before it.
pub fn bare(text: &str) -> &str {
    let lead = pattern!(concat!(
        r"^(?:[\s*|#%!=>\\_│║┃✖✗❌]|-{2,}|/[ |]|O/\||\\_+/|- ",
        r"|\[?[0-9]{2,4}[-/][0-9A-Za-z]{2,3}[-/][0-9]{2,4}[ T_-][0-9:.,]+Z?\]?:?|\[?[0-9]{2}:[0-9]{2}:[0-9.,]+\]?",
        r"|(?:\[ ?(?i:info|error|fatal|critical) ?\][\s:]|(?:ERROR|FATAL|CRITICAL|USER)(?::[a-z_.]+:| +[0-9]{3,} | +\| \S+ -| +- |:)|(?:[Ee]rror|Fatal):)",
        r"(?:\s*\[[\w./:-]+\]:?)*)*",
    ));
    let text = &text[lead.find(text).map_or(0, |it| it.end())..];
    let text = text.trim_end_matches(|it: char| it.is_whitespace() || "*|#%=!\\│║┃".contains(it));
    if text.contains(char::is_alphanumeric) { text } else { "" }
}
