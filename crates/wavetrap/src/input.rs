//! The text that a user gives beside evidence: scripts, suppressions, baselines and addresses.

use std::fs::File;
use std::io;
use std::path::Path;

use wavetrap_command::Failure;

const MOST_MEBIBYTES: u64 = 256;

pub fn file(path: &Path) -> Result<String, Failure> {
    let fail = |cause: String| Failure(format!("{}: {cause}; check the path", path.display()));
    let bytes = File::open(path)
        .and_then(|file| wavetrap_binary::read_whole(file, MOST_MEBIBYTES))
        .map_err(|error| fail(format!("cannot be read: {error}")))?;
    let text = wavetrap_logs::unwrapped(&bytes);
    if text.contains('\0') {
        return Err(fail("this is not text".to_owned()));
    }
    Ok(text.into_owned())
}

pub fn stdin_lines() -> impl Iterator<Item = Result<String, Failure>> {
    let fail = |error| Failure(format!("cannot read standard input: {error}"));
    wavetrap_logs::lines(io::stdin().lock()).map(move |line| line.map_err(fail))
}
