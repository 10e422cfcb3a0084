//! Where the agent writes. A write that fails is dropped: `eprintln!` would panic.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use crate::options::{Level, Options};

static OUTPUT: OnceLock<(Level, Option<File>)> = OnceLock::new();

const PREFIX: &str = "wavetrap-agent: ";

/// Empties `path`, if it holds anything and `is_ours` by its start. A device or descriptor is kept.
pub fn claim(path: &Path, is_ours: impl Fn(&[u8]) -> bool) -> io::Result<File> {
    // Appending keeps the ranks that share a file from writing over each other.
    let file = File::options().append(true).create(true).open(path)?;
    let is_descriptor =
        ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].map(|it| path.starts_with(it));
    let found = file.metadata()?;
    if found.is_file() && found.len() > 0 && !is_descriptor.contains(&true) {
        let head = crate::system::read_part(&File::open(path)?, 0, found.len().min(64));
        if !head.is_some_and(|head| is_ours(&head)) {
            return Err(io::Error::other("it is no file of the agent's, so it was left alone"));
        }
        file.set_len(0)?;
    }
    Ok(file)
}

pub fn open(options: &Options) {
    if OUTPUT.get().is_some() {
        return;
    }
    let create = |path| claim(path, |head| head.starts_with(PREFIX.as_bytes()));
    let file = options.output.as_ref().map(|path| create(path.as_path()).map_err(|it| (path, it)));
    let (file, failure) = match file.transpose() {
        Ok(file) => (file, None),
        Err(failure) => (None, Some(failure)),
    };
    OUTPUT.get_or_init(|| (options.level, file));
    if let Some((path, error)) = failure {
        log(Level::Error, &format!("{}: {error}; writing to stderr instead", path.display()));
    }
}

pub fn write(bytes: &[u8]) {
    match OUTPUT.get().and_then(|(_, file)| file.as_ref()) {
        Some(mut file) => file.write_all(bytes).ok(),
        None => std::io::stderr().write_all(bytes).ok(),
    };
}

/// One line, in one write, so that those of several ranks do not mix.
pub fn say(line: &str) {
    write(format!("{PREFIX}{}\n", line.replace(char::is_control, " ")).as_bytes());
}

pub fn log(level: Level, line: &str) {
    if level <= OUTPUT.get().map_or(Level::default(), |(most, _)| *most) {
        say(line);
    }
}
