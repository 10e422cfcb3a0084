//! What the tests of every crate share: the corpus, outside tools and scratch folders.

use std::path::{Path, PathBuf};
use std::process::Command;

pub use tempfile::{TempDir, tempdir};

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("inside crates/").to_owned()
}

/// A file or folder of the corpus in `WAVETRAP_CORPUS`. `None`, having said so, if it is not there.
pub fn corpus(relative: &str) -> Option<PathBuf> {
    let Some(folder) = std::env::var_os("WAVETRAP_CORPUS") else {
        return skip(&format!("WAVETRAP_CORPUS is not set, so there is no {relative}"));
    };
    let path = Path::new(&folder).join(relative);
    if path.exists() { Some(path) } else { skip(&format!("the corpus lacks {relative}")) }
}

/// A program on `PATH`, or the file itself for a name with a slash. If it is missing the test
/// skips, except in CI, where it fails.
pub fn tool(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.or_else(|| {
        assert!(std::env::var_os("CI").is_none(), "{name} is missing: run scripts/test");
        skip(&format!("{name} is not installed; scripts/test installs it"))
    })
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn skip<T>(reason: &str) -> Option<T> {
    use std::io::Write;
    // Straight to stderr: the test harness hides what `eprintln!` prints in a passing test.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    writeln!(std::io::stderr(), "skipping {test}: {reason}").ok();
    None
}
