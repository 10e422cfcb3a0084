//! `wse`, and `explain` on Cerebras simulations.

mod corpus;
mod ctf;
mod pages;
mod programs;
mod simulation;
mod traces;
mod verdicts;

use std::path::Path;

use serde_json::Value;

use crate::support::wavetrap;

struct Outcome {
    status: Option<i32>,
    /// With runs of spaces made single, as tables are compared by cell.
    lines: Vec<String>,
    stdout: String,
    stderr: String,
}

fn wse(folder: &Path, arguments: &str) -> Outcome {
    let output =
        wavetrap().current_dir(folder).arg("wse").args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let lines = stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    Outcome { status: output.status.code(), lines: lines.collect(), stdout, stderr }
}

fn wse_json(folder: &Path, arguments: &str) -> Value {
    let outcome = wse(folder, &format!("{arguments} --json"));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[track_caller]
fn assert_refused(folder: &Path, arguments: &str, words: &str) {
    let outcome = wse(folder, arguments);
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(2), ""));
    assert_has(&outcome.stderr, words);
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

pub fn collision() -> crate::support::Job {
    simulation::logged(verdicts::COLLISION)
}
