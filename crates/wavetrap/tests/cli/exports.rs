//! Logs as services, container runtimes, notebooks and kubectl give them.

use serde_json::{Value, json};

use crate::support::{Job, causes, explain, explain_text};

const LINES: [&str; 5] = [
    "step 1 loss 0.5",
    "Traceback (most recent call last):",
    "  File \"/app/fit.py\", line 4, in step",
    "    check(batch, \"tide\")",
    "KeyError: 'no tide, no level'",
];

fn stamp(n: usize) -> String {
    format!("2031-03-04T05:06:07.{n:06}")
}

fn all<T>(form: impl Fn(usize, &str) -> T) -> Vec<T> {
    LINES.iter().enumerate().map(|(n, line)| form(n, line)).collect()
}

fn newest_first<T>(form: impl Fn(usize, &str) -> T) -> Vec<T> {
    all(form).into_iter().rev().collect()
}

fn lines(lines: Vec<impl ToString>) -> String {
    lines.iter().map(|line| line.to_string() + "\n").collect()
}

fn exports() -> Vec<(&'static str, String)> {
    let journal = |n: usize, line: &str| {
        let coloured = json!(format!("\x1b[31m{line}").as_bytes());
        json!({"__REALTIME_TIMESTAMP": format!("190000000000000{n}"), "_HOSTNAME": "cn4", "_PID": "7",
            "SYSLOG_IDENTIFIER": "python", "MESSAGE": if n == 2 { coloured } else { json!(line) }})
    };
    let event = |n: usize, line: &str| json!({"timestamp": 1_900_000_000_000 + n as u64, "message": line, "ingestionTime": 1});
    let row = |n, line: &str| json!([{"field": "@timestamp", "value": stamp(n)}, {"field": "@message", "value": line}]);
    let values = newest_first(|n, line| json!([format!("190000000000000000{n}"), line]));
    let loki =
        json!({"data": {"resultType": "streams", "result": [{"stream": {}, "values": values}]}});
    let logcli = |n, line: &str| json!({"labels": {}, "line": line, "timestamp": stamp(n) + "Z"});
    let output = json!({"output_type": "stream", "text": all(|_, line| format!("{line}\n"))});
    let notebook = json!({"cells": [{"cell_type": "code", "outputs": [output]}], "nbformat": 4});
    let pieces = |n, line: &str| {
        let at = stamp(n) + "Z";
        format!("{at} stderr P {}\n{at} stdout F\n{at} stderr F {}", &line[..4], &line[4..])
    };
    let cells = |n, line: &str| format!("190000000000{n},\"{}\"", line.replace('"', "\"\""));
    vec![
        ("journal", lines(all(journal))),
        ("journal, reversed", lines(newest_first(journal))),
        ("journal, pretty", lines(all(|n, line| format!("{:#}", journal(n, line))))),
        ("events", format!("{:#}", json!({"events": all(event)}))),
        ("event lines", lines(all(event))),
        ("query", format!("{:#}", json!({"results": newest_first(row)}))),
        ("tail", lines(all(|n, line| format!("{}+00:00 fit/algo-1 {line}", stamp(n))))),
        ("CSV", format!("timestamp,message\n{}", lines(all(cells)))),
        ("Loki", format!("{loki:#}")),
        ("Loki, packed", loki.to_string()),
        ("logcli", lines(newest_first(|n, line| format!("{}Z {{job=\"a\"}} {line}", stamp(n))))),
        ("logcli, JSON", lines(newest_first(logcli))),
        ("notebook", format!("{notebook:#}")),
        ("CRI", lines(all(pieces))),
        ("Compose", lines(all(|_, line| format!("trainer-1  | {line}")))),
        ("hole first", "\0".repeat(3 << 20) + &lines(LINES.to_vec())),
        (
            "hole in a line",
            format!("go\nstep 0 lo{}{}", "\0".repeat(9000), lines(LINES[1..].to_vec())),
        ),
    ]
}

#[test]
fn every_export_gives_the_cause_and_cites_its_own_line() {
    for (form, text) in exports() {
        let job = Job::with(&[("saved", &text)]);
        let page = job.path().join("page.html");
        let report = explain([job.path().join("saved"), "--html".into(), page.clone()]);
        let [cause] = causes(&report)[..] else { panic!("{form}: {report}") };
        let found = json!([cause["message"], cause["source"]["file"], cause["source"]["line"]]);
        assert_eq!(found, json!(["'no tide, no level'", "/app/fit.py", 4]), "{form}");
        let line = cause["evidence"][0]["line"].as_u64().unwrap();
        assert!(text.lines().nth(line as usize - 1).unwrap().contains("no tide"), "{form}");
        let page = std::fs::read_to_string(page).unwrap();
        let mark = format!("<mark data-line=\"{line}\"");
        let mut marked = page.split(&mark).skip(1);
        assert!(marked.any(|it| it.split('<').next().unwrap().contains("no tide")), "{form}");
    }
}

#[test]
fn a_folders_exports_are_read_but_not_its_notebooks() {
    for (form, text) in exports() {
        let job = Job::with(&[("saved.json", &text), ("job.log", "step 1\n")]);
        let is_read = !causes(&job.explain()).is_empty();
        let is_plain = ["CRI", "Compose"].contains(&form) || form.starts_with("hole");
        assert_eq!(is_read, form != "notebook" && !is_plain, "{form}");
    }
}

#[test]
fn a_cut_export_is_a_problem() {
    let (_, text) = exports().into_iter().find(|(form, _)| *form == "events").unwrap();
    let report = Job::with(&[("saved.json", &text[..text.len() - 20])]).explain();
    assert!(report["inputs"][0]["problems"][0].as_str().unwrap().contains("truncated"));
}

#[test]
fn interleaved_pods_are_kept_apart_and_named() {
    let log = lines(all(|n, line| {
        format!("[pod/ada-fit-1/main] {line}\n[pod/ada-fit-0/main] {}", LINES[n.min(2) % 2 * 3])
    }));
    let job = Job::with(&[("job.log", &log)]);
    let report = job.explain();
    assert_eq!(causes(&report)[0]["hosts"], json!(["ada-fit-1"]));
    assert!(!explain_text([job.path(), "--redact".as_ref()]).contains("ada"));
}

const DESCRIPTION: &str = "Name:             ada-fit-2
Namespace:        ml
Node:             gpu17/192.0.2.17
Status:           Running
Containers:
  main:
    State:          Waiting
      Reason:       CrashLoopBackOff
    Last State:     Terminated
      Reason:       OOMKilled
      Exit Code:    137
    Limits:
      memory:  8Gi
    Requests:
      memory:  1Gi
    Environment:
      RANK:        2
Conditions:
  Type              Status
";

fn pod(status: Value) -> String {
    let main = json!({"name": "main", "env": [{"name": "RANK", "value": "2"}],
        "resources": {"limits": {"memory": "8Gi"}}});
    let pod = json!({"kind": "Pod", "metadata": {"name": "ada-fit-2"},
        "spec": {"nodeName": "gpu17", "containers": [main]}, "status": status});
    format!("{:#}", json!({"items": [pod], "kind": "List"}))
}

fn ended(reason: &str, status: u32) -> Value {
    json!([{"name": "main", "state": {"terminated": {"exitCode": status, "reason": reason}}}])
}

#[test]
fn a_pod_that_ran_out_of_memory_is_the_cause_of_its_peers_errors() {
    let peer = "[pod/ada-fit-1/main] [rank1]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.9]:4000\n";
    let json = pod(json!({"containerStatuses": ended("OOMKilled", 137)}));
    for (name, text) in [("describe.txt", DESCRIPTION), ("pod.json", &json)] {
        let job = Job::with(&[(name, text), ("job.log", peer)]);
        let report = job.explain();
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        assert!(
            cause["summary"].as_str().unwrap().starts_with("pod ada-fit-2 (rank 2) was OOMKilled")
        );
        let found = json!([
            cause["kind"],
            cause["ranks"],
            cause["hosts"],
            cause["details"]["memory_limit"]
        ]);
        assert_eq!(found, json!(["out_of_memory", "2", ["gpu17"], "8Gi"]));
        let line = cause["evidence"][0]["line"].as_u64().unwrap() as usize;
        assert!(text.lines().nth(line - 1).unwrap().contains("OOMKilled"));
        let redacted = explain([job.path(), "--redact".as_ref()]).to_string();
        assert!(!redacted.contains("ada") && !redacted.contains("gpu17"), "{redacted}");
    }
}

#[test]
fn an_eviction_is_the_cause_and_a_finished_pod_is_none() {
    let why = "The node was low on resource: ephemeral-storage.";
    let json =
        pod(json!({"reason": "Evicted", "message": why, "containerStatuses": ended("Error", 137)}));
    let row = format!("2m   Warning   Evicted   pod/ada-fit-2   {why}\n");
    for text in [json, row] {
        let report = Job::with(&[("saved", &text)]).explain();
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        let summary = cause["summary"].as_str().unwrap();
        assert!(
            summary.starts_with("pod ada-fit-2") && summary.contains("was evicted"),
            "{summary}"
        );
    }
    let finished = Job::with(&[("pod", &pod(json!({"containerStatuses": ended("Completed", 0)})))]);
    assert_eq!(explain([finished.path().join("pod")])["findings"], json!([]));
}
