//! Writing to the terminal.

use std::io::{self, IsTerminal, Write};

use wavetrap_report::printable_json;

use crate::Failure;

/// Whether stdout takes colour.
pub fn colour() -> bool {
    io::stdout().is_terminal() && allows_colour()
}

/// Whether a terminal is to be given colour.
pub fn allows_colour() -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    variable("NO_COLOR").is_none() && variable("TERM").is_some_and(|term| term != "dumb")
}

/// Writes to stdout. A reader that has stopped listening, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    is_heard(text).map(drop)
}

/// As [`print()`], and tells whether the reader is still there.
pub fn is_heard(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(printable_json(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure(format!("cannot write the report: {error}")))
        }
        outcome => Ok(outcome.is_ok()),
    }
}

/// Writes a line to stderr, which may be closed or full.
pub fn warn(line: &str) {
    writeln!(io::stderr(), "wavetrap: {}", wavetrap_report::printable(line)).ok();
}
