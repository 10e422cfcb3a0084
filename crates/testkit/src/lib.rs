//! What the tests of every crate share: the corpus, outside tools and scratch folders.

mod browser;
mod cluster;

pub mod damage;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use browser::Browser;
pub use cluster::{Cluster, Launched, eventually};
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
/// fails.
pub fn tool(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    assert!(found.is_some(), "{name} is missing: scripts/test installs it");
    found
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A folder with a test program's source, its `a.out` and its `core`.
pub fn crashed(compiler: &str, options: &str, source: &str) -> Option<TempDir> {
    let (compiler, gdb, folder) = (tool(compiler)?, tool("gdb")?, tempdir().unwrap());
    let original = root().join("crates/wavetrap/tests/programs").join(source);
    std::fs::copy(original, folder.path().join(source)).unwrap();
    run(Command::new(compiler).current_dir(&folder).args(options.split(' ')).args(["-g", source]));
    let commands = ["-nx", "-batch", "-ex", "run", "-ex", "gcore core", "./a.out"];
    run(Command::new(gdb).current_dir(&folder).env_clear().args(commands));
    Some(folder)
}

/// `count` seeded copies of a file: every fourth cut short, the others with a few bytes or words
/// changed inside the `hot` ranges, which should be its tables.
pub fn damaged<'a>(
    whole: &'a [u8],
    hot: &'a [Range<usize>],
    count: usize,
) -> impl Iterator<Item = Vec<u8>> + 'a {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = move |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    (0..count).map(move |round| {
        let mut copy = whole.to_vec();
        for _ in 0..=below(4) {
            let range = &hot[below(hot.len())];
            let at = range.start + below(range.len());
            if round % 4 == 0 {
                copy.truncate(at);
                break;
            }
            let (width, value) = [(1, below(256) as u8), (8, 0xff), (4, 0)][below(3)];
            copy.iter_mut().skip(at).take(width).for_each(|byte| *byte = value);
        }
        copy
    })
}

/// Says that the test is passed over, and why.
pub fn skip<T>(reason: &str) -> Option<T> {
    use std::io::Write;
    // Straight to stderr: the test harness hides what `eprintln!` prints in a passing test.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let line = format!("skipping {test}: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).ok();
    if let Some(list) = std::env::var_os("WAVETRAP_SKIPPED") {
        let list = std::fs::OpenOptions::new().append(true).open(list);
        list.and_then(|mut list| list.write_all(line.as_bytes())).expect("a list of skipped tests");
    }
    None
}
