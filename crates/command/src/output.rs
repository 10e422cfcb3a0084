//! Writing to files and to the terminal, never over an input.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use wavetrap_report::printable_json;

use crate::Failure;

/// Writes a view to a file, unless that file is itself evidence.
pub fn save(path: &Path, text: &str, inputs: &[PathBuf]) -> Result<(), Failure> {
    protect(path, inputs)?;
    let mut file = File::create(path).map_err(|error| cannot_write(path, &error))?;
    file.write_all(text.as_bytes()).map_err(|error| abandon(path, &error))
}

/// Refuses an output that is one of `inputs`, under any name.
pub fn protect<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), Failure> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let target = identity(output);
    match target.is_some() && inputs.into_iter().any(|input| identity(input) == target) {
        true => Err(is_an_input(output)),
        false => Ok(()),
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure(format!("{}: cannot be written: {error}; name another file", path.display()))
}

/// Removes what was written before a disk filled up, which would pass for the whole.
pub fn abandon(path: &Path, error: &io::Error) -> Failure {
    if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        std::fs::remove_file(path).ok();
    }
    cannot_write(path, error)
}

pub fn is_an_input(path: &Path) -> Failure {
    Failure(format!("{}: this is one of the inputs; name another file", path.display()))
}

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
