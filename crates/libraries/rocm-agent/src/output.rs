//! Where the agent writes. A write that fails is dropped: `eprintln!` would panic.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use crate::options::{Level, Options};

static OUTPUT: OnceLock<(Level, Option<File>)> = OnceLock::new();

pub fn open(options: &Options) {
    if OUTPUT.get().is_some() {
        return;
    }
    let file = options.output.as_ref().map(|path| File::create(path).map_err(|it| (path, it)));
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
    write(format!("wavetrap-agent: {}\n", line.replace(char::is_control, " ")).as_bytes());
}

pub fn log(level: Level, line: &str) {
    if level <= OUTPUT.get().map_or(Level::default(), |(most, _)| *most) {
        say(line);
    }
}
