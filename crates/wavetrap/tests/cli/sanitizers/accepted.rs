//! Suppressions, baselines and SARIF. The fixtures stand for users' files: never regenerate them.

use serde_json::{Value, json};

use crate::support::{Job, causes, wavetrap};

const LOG: &str = include_str!("../../sanitizers/job.log");
const SUPPRESSIONS: &str = include_str!("../../sanitizers/suppressions-v1.txt");
const BASELINE: &str = include_str!("../../sanitizers/baseline-v1.json");

struct Outcome {
    status: i32,
    report: Value,
    sarif: Value,
    error: String,
}

fn run(log: &str, option: &str, file: &str) -> Outcome {
    let job = Job::with(&[("job.log", log), ("accepted", file)]);
    let mut command = wavetrap();
    command.current_dir(job.path()).args(["explain", "--json", "--check", "--sarif", "out.sarif"]);
    let output = command.args([option, "accepted", "job.log"]).output().unwrap();
    let sarif = std::fs::read(job.path().join("out.sarif")).unwrap_or_default();
    Outcome {
        status: output.status.code().unwrap(),
        report: serde_json::from_slice(&output.stdout).unwrap_or_default(),
        sarif: serde_json::from_slice(&sarif).unwrap_or_default(),
        error: String::from_utf8(output.stderr).unwrap(),
    }
}

fn left(outcome: &Outcome) -> Vec<&str> {
    causes(&outcome.report)
        .iter()
        .filter_map(|it| it["detail"].as_str().or(it["kind"].as_str()))
        .collect()
}

#[test]
fn files_of_version_1_accept_their_bugs_and_no_others() {
    for (option, file) in [("--suppressions", SUPPRESSIONS), ("--baseline", BASELINE)] {
        let elsewhere =
            LOG.replace("/src/", "/build/7/").replace("\n1:", "\n9:").replace("0-1", "0,9");
        for log in [LOG, &elsewhere] {
            let outcome = run(log, option, &file.replace('\n', "\r\n"));
            assert_eq!((outcome.status, left(&outcome)), (0, vec![]), "{option} {}", outcome.error);
        }
        let outcome = run(&LOG.replace("grid.c:12:", "grid.c:125:"), option, file);
        assert_eq!((outcome.status, left(&outcome)), (1, vec!["heap-buffer-overflow"]), "{option}");
    }
}

#[test]
fn a_report_is_the_next_baseline() {
    let first = run(LOG, "--baseline", r#"{"schema": 1, "findings": []}"#);
    let second = run(LOG, "--baseline", &first.report.to_string());
    let third = run(LOG, "--baseline", &second.report.to_string());
    assert_eq!([first.status, second.status, third.status], [1, 0, 0]);
}

#[test]
fn a_rule_needs_both_its_type_and_its_pattern() {
    let (overflow, leak) = ("heap-buffer-overflow", "direct-leak");
    for (rule, expected) in [
        ("leak:main", &[overflow][..]),
        ("any:^pa*k$", &[leak]),
        ("any:^ack", &[overflow, leak]),
        ("race:pack", &[overflow, leak]),
        ("any:*", &[]),
    ] {
        assert_eq!(left(&run(LOG, "--suppressions", rule)), expected, "{rule}");
    }
}

#[test]
fn accepted_bugs_hide_no_other_failure() {
    let leak = LOG[LOG.find("0: ==700").unwrap()..].replace("tasks 0-1", "task 0");
    assert_eq!(run(&leak, "--suppressions", "any:*").status, 0);
    for other in [
        "srun: error: node3: task 5: Exited with exit code 1\n",
        "2: ==9==ASan runtime does not come first in initial library list; link it\n",
        "2: :0:devhostcall.cpp:122 : 18 us:  Hostcall: no handler found for service ID 4\n",
    ] {
        let outcome = run(&format!("{leak}{other}"), "--suppressions", "any:*");
        assert_eq!(outcome.status, 1, "{other}{:#}", outcome.report);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (option, file, words) in [
        ("--suppressions", "leak:a\nlibmesh.so\n", "accepted:2: expected TYPE:PATTERN"),
        ("--suppressions", "version:2\n", "only version 1"),
        ("--baseline", "leak:a", "not JSON"),
        ("--baseline", r#"{"schema": 2, "findings": []}"#, "its schema is 2"),
        ("--baseline", r#"{"schema": 1, "findings": [{"signature": "9-ab"}]}"#, "no signature of"),
    ] {
        let Outcome { status, error, .. } = run(LOG, option, file);
        assert!(status == 2 && error.contains(words), "{error}");
    }
}

#[test]
fn an_output_never_replaces_a_baseline() {
    let job = Job::with(&[("job.log", LOG), ("old.json", BASELINE)]);
    let arguments = ["explain", "job.log", "--baseline", "old.json", "--sarif", "./old.json"];
    let output = wavetrap().current_dir(job.path()).args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(std::fs::read_to_string(job.path().join("old.json")).unwrap(), BASELINE);
}

#[test]
fn sarif_has_a_result_for_each_bug() {
    let Outcome { sarif, report, .. } = run(LOG, "--suppressions", "leak:libmesh");
    assert_eq!(sarif["version"], "2.1.0");
    let [overflow, leak] = &sarif["runs"][0]["results"].as_array().unwrap()[..] else { panic!() };
    assert_eq!(overflow["ruleId"], "sanitizer/heap-buffer-overflow");
    let place = json!({
        "artifactLocation": {"uri": "file:///src/grid.c"},
        "region": {"startLine": 12, "startColumn": 5},
    });
    assert_eq!(overflow["locations"][0]["physicalLocation"], place);
    assert_eq!(overflow["stacks"][1]["message"]["text"], "allocated at");
    let fingerprint = &overflow["partialFingerprints"]["wavetrapSignature/v1"];
    assert_eq!(*fingerprint, report["findings"][0]["signature"]);
    assert!(overflow["suppressions"].is_null());
    assert_eq!(leak["suppressions"][0]["justification"], "leak:libmesh");
}
