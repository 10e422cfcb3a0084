//! Each folder of `tests/verdicts` is a job's evidence, with what its first line must say.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use wavetrap_model::{RankSet, base_name};
use wavetrap_testkit::{root, run};

use crate::support::{causes, wavetrap};

const EXPECTED: &str = "expected.json";
const SNAPSHOT: &str = "snapshot.txt";
const LONGEST_LINE: usize = 230;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    /// What went wrong, for whoever reads the case. Null for a healthy run.
    cause: Option<String>,
    /// The first line holds all the words of one of these, in any case.
    #[serde(default)]
    says: Vec<Vec<String>>,
    ranks: Option<Vec<u32>>,
    source_line: Option<Vec<String>>,
    action: Option<Vec<String>>,
    /// Users store these, so this is never written again.
    signature: Option<String>,
}

fn listed(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

fn explain<'a>(case: &Path, inputs: impl Iterator<Item = &'a PathBuf>) -> Value {
    let names = inputs.map(|path| path.file_name().unwrap());
    let report = run(wavetrap().current_dir(case).args(["explain", "--json"]).args(names));
    serde_json::from_str(&report).unwrap()
}

fn snapshot(report: &Value) -> String {
    let mut lines = String::new();
    for finding in report["findings"].as_array().unwrap() {
        let [role, kind, action, summary] =
            ["role", "kind", "action", "summary"].map(|name| finding[name].as_str().unwrap());
        writeln!(lines, "{role}, {kind}, {action}: {summary}").unwrap();
    }
    lines
}

/// The names of the expectations that do not hold.
fn unmet(expected: &Expected, report: &Value) -> Vec<&'static str> {
    if expected.cause.is_none() || report["failed"] == false {
        return Vec::from_iter((report["failed"] != expected.cause.is_some()).then_some("failed"));
    }
    let first = causes(report).first().copied().unwrap_or(&report["findings"][0]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let summary = text(&first["summary"]).to_lowercase();
    let says = |words: &Vec<String>| words.iter().all(|it| summary.contains(&it.to_lowercase()));
    let ranks = RankSet::parse(&text(&first["ranks"])).unwrap_or_default();
    let source = &first["source"];
    let line = format!("{}:{}", base_name(&text(&source["file"])), source["line"]);
    let checks = [
        ("says", expected.says.iter().any(says)),
        ("length", summary.chars().count() <= LONGEST_LINE),
        (
            "ranks",
            expected.ranks.as_ref().is_none_or(|all| ranks.iter().all(|it| all.contains(&it))),
        ),
        (
            "source_line",
            source.is_null() || expected.source_line.as_ref().is_none_or(|it| it.contains(&line)),
        ),
        ("action", expected.action.as_ref().is_none_or(|it| it.contains(&text(&first["action"])))),
        ("signature", expected.signature.as_ref().is_none_or(|it| first["signature"] == **it)),
    ];
    checks.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
}

fn check(case: &Path) -> Option<String> {
    let expected = std::fs::read_to_string(case.join(EXPECTED)).unwrap();
    let expected: Expected = serde_json::from_str(&expected).unwrap();
    let mut inputs = listed(case);
    inputs.retain(|path| !path.ends_with(EXPECTED) && !path.ends_with(SNAPSHOT));
    let report = explain(case, inputs.iter());
    let (mut unmet, today) = (unmet(&expected, &report), snapshot(&report));
    if inputs.len() > 1 && explain(case, inputs.iter().rev())["findings"] != report["findings"] {
        unmet.push("the same findings with the arguments reversed");
    }
    if std::env::var_os("WAVETRAP_UPDATE_DOCS").is_some() {
        std::fs::write(case.join(SNAPSHOT), &today).unwrap();
    }
    if std::fs::read_to_string(case.join(SNAPSHOT)).ok().as_ref() != Some(&today) {
        unmet.push("the snapshot, which WAVETRAP_UPDATE_DOCS=1 writes again");
    }
    (!unmet.is_empty()).then(|| format!("{}: {}\n{today}", case.display(), unmet.join("; ")))
}

#[test]
fn every_case_gives_its_cause() {
    let cases = listed(&root().join("tests/verdicts"));
    assert!(cases.len() > 90);
    let wrong: Vec<String> = cases.iter().filter_map(|case| check(case)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
