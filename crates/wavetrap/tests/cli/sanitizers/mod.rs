//! Sanitizer reports as a list of bugs.

mod accepted;
mod corpus;
mod devices;
mod host;
mod kinds;
mod mpi;

use serde_json::Value;
use wavetrap_model::base_name;

use crate::support::{Job, causes, wavetrap};

fn of_log(log: &str) -> Value {
    Job::with(&[("job.log", log)]).explain()
}

/// The exit status of `explain --check`.
fn check(log: &str) -> i32 {
    let job = Job::with(&[("job.log", log)]);
    let output = wavetrap().args(["explain", "--check"]).arg(job.path()).output().unwrap();
    output.status.code().unwrap()
}

/// As in `a.c:3`.
fn place(frame: &Value) -> Option<String> {
    let file = base_name(frame["file"].as_str()?);
    Some(format!("{file}:{}", frame["line"]))
}

/// The lines of a stack that are in `file`, as in `8<10<41`.
fn lines(frames: &Value, file: &str) -> String {
    let frames = frames.as_array().into_iter().flatten();
    let own = frames.filter(|frame| frame["file"].as_str().map(base_name) == Some(file));
    own.map(|frame| frame["line"].to_string()).collect::<Vec<_>>().join("<")
}

/// The innermost line in `file` of one of a bug's other stacks.
fn related(bug: &Value, stack: &str, file: &str) -> Option<u32> {
    lines(&bug["related_stacks"][stack], file).split('<').next()?.parse().ok()
}

fn range(bug: &Value, quantity: &str) -> Option<(u64, u64)> {
    let range = &bug["details"][quantity];
    range["min"].as_u64().zip(range["max"].as_u64())
}

/// Each cause as `RANKS NAME ACCESS PLACE`, without what is unknown, sorted.
fn bugs(report: &Value) -> Vec<String> {
    let describe = |bug: &Value| {
        let words = ["ranks", "detail", "access"].map(|name| bug[name].as_str().map(str::to_owned));
        words.into_iter().chain([place(&bug["source"])]).flatten().collect::<Vec<_>>().join(" ")
    };
    let mut bugs: Vec<String> = causes(report).into_iter().map(describe).collect();
    bugs.sort();
    bugs
}

fn only(report: &Value) -> &Value {
    let [bug] = causes(report)[..] else { panic!("not one cause: {:?}", bugs(report)) };
    assert_eq!(bug["kind"], "sanitizer");
    bug
}

/// The one cause whose stack in `file` starts with these lines.
fn at<'a>(report: &'a Value, file: &str, start: &str) -> &'a Value {
    let is_it =
        |bug: &&Value| (lines(&bug["frames"], file) + "<").starts_with(&format!("{start}<"));
    let found: Vec<&Value> = causes(report).into_iter().filter(is_it).collect();
    let [bug] = found[..] else { panic!("not one cause at {start}: {:?}", bugs(report)) };
    bug
}

fn noise(report: &Value) -> Vec<&Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["detail"] == "runtime-noise").collect()
}
