//! `--check`. What could not be read may be the very failure, so it never passes.

use std::path::Path;
use std::process::ExitCode;

use wavetrap_command::Failure;
use wavetrap_model::{Input, Report, counted};

/// Which of the report's inputs may hide a failure. Any problem counts, unless it is excused here.
pub fn unread(report: &Report) -> Vec<usize> {
    let is_excused = |input: &Input| {
        let path = Path::new(&input.path);
        // A healthy job's stderr is empty, but a dump or a record of `run` never is.
        let is_silence = path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
            && path
                .extension()
                .is_none_or(|ending| !["json", "stacks"].iter().any(|it| ending == *it))
            && !crate::evidence::is_named_like_a_dump(path);
        // A dump holds one failure. If that is a known one, a missing binary hides no other.
        let accepted = report.findings.iter().filter(|finding| finding.is_accepted());
        let mut places = accepted.flat_map(|finding| &finding.event.evidence);
        is_silence || places.any(|place| place.line.is_none() && *place.path == input.path)
    };
    let inputs = report.inputs.iter().enumerate();
    inputs.filter(|(_, it)| !it.problems.is_empty() && !is_excused(it)).map(|it| it.0).collect()
}

/// The report may have been redacted since [`unread`] saw it.
pub fn status(report: &Report, unread: &[usize]) -> Result<ExitCode, Failure> {
    let (false, [first, others @ ..]) = (report.found_failure(), unread) else {
        return Ok(ExitCode::from(u8::from(report.found_failure())));
    };
    Err(refusal(&report.inputs[*first], others.len()))
}

pub fn refusal(Input { path, problems, .. }: &Input, others: usize) -> Failure {
    let others = match others as u64 {
        0 => String::new(),
        count => format!(" (and {})", counted(count, "other input")),
    };
    Failure(format!("--check cannot pass on what was not read: {path}{others}: {}", problems[0]))
}
