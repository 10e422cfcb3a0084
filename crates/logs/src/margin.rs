//! Prefixes that one line cannot give away, only the many lines that share them.

use crate::{blocks, pattern};

#[derive(Clone, Copy, Default)]
pub enum Margin {
    #[default]
    None,
    /// So many spaces: the log was pasted as a block of code.
    Indent(usize),
    /// pdsh's `node1: `. A program names itself in the same way, but not on most lines.
    Host,
}

impl Margin {
    pub fn detect(head: &str) -> Self {
        let lines = || blocks::lines(head).filter(|line| !line.trim().is_empty());
        let indent =
            lines().map(|line| line.bytes().take_while(|byte| *byte == b' ').count()).min();
        let labelled =
            lines().filter(|line| host_label(line.trim_end_matches('\r')).is_some()).count();
        match indent {
            Some(indent @ 4..) => Self::Indent(indent),
            _ if labelled >= 3 && 2 * labelled > lines().count() => Self::Host,
            _ => Self::None,
        }
    }

    /// The host that a line is from, and the rest of it.
    pub fn strip(self, line: &str) -> (Option<&str>, &str) {
        match self {
            Self::None => (None, line),
            Self::Indent(most) => {
                (None, &line[line.bytes().take(most).take_while(|byte| *byte == b' ').count()..])
            }
            Self::Host => host_label(line).map_or((None, line), |(host, rest)| (Some(host), rest)),
        }
    }
}

fn host_label(line: &str) -> Option<(&str, &str)> {
    line.starts_with(|first: char| first.is_ascii_alphanumeric()).then_some(())?;
    let label = pattern!(r"^(?:[a-z][a-z._-]*[0-9][a-z0-9._-]*|[0-9]+(?:\.[0-9]+){3}):(?: |$)")
        .find(line)?;
    let (host, rest) = (label.as_str().trim_end_matches([':', ' ']), &line[label.end()..]);
    // HPE's launcher starts its own reports with a host, and Python its own with its name.
    (!rest.starts_with("rank ") && !host.starts_with("python")).then_some((host, rest))
}
