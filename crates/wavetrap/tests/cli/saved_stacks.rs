//! Hangs, from what other tools saved.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{corpus, run, tool};

use crate::support::{Job, causes, explain, explain_text, wavetrap};

fn blamed(report: &Value) -> Vec<&str> {
    causes(report).iter().map(|cause| cause["ranks"].as_str().unwrap_or("?")).collect()
}

fn summary(report: &Value) -> &str {
    report["findings"][0]["summary"].as_str().unwrap()
}

#[test]
fn every_tool_shows_the_stuck_rank_of_the_ring() {
    let Some(jobs) = corpus("jobs") else { return };
    for (input, line, waiting) in [
        ("stacks/ring-gdb", Some(7), Some("0,2")),
        ("stacks/ring-eu-stack", None, Some("0,2")),
        ("stacks/ring-eu-stack-lines", Some(7), Some("0,2")),
        ("stacks/pyring-py-spy", Some(4), None),
        ("stacks/pyring-py-spy-native", Some(4), Some("0,2")),
        ("stacks/pyring-pystack", Some(4), Some("0,2")),
        ("stacks/pyring-pystack-native", Some(4), Some("0,2")),
        ("stat-dot/ring4.line.dot", Some(7), Some("0,2-3")),
        ("stat-dot/ring4.function.dot", None, Some("0,2-3")),
    ] {
        let report = explain([jobs.join(input)]);
        assert_eq!(blamed(&report), ["1"], "{input}");
        let cause = &report["findings"][0];
        assert_eq!(
            (&cause["source"]["line"], &cause["waiting_ranks"]),
            (&json!(line), &json!(waiting)),
            "{input}"
        );
        assert!(cause["inferred"].as_array().unwrap().contains(&json!("ranks")), "{input}");
    }
}

#[test]
fn py_spy_shows_who_is_in_the_data_loader() {
    let Some(stacks) = corpus("jobs/stacks") else { return };
    let report = explain([stacks.join("torch-gloo-skip")]);
    assert_eq!(
        summary(&report),
        "rank 2 is in load_batch at fr_gloo.py:11, while ranks 0-1,3 wait in all_reduce"
    );
    let report = explain([stacks.join("public/bloom-eval-hang.py-spy.txt")]);
    assert_eq!(blamed(&report), ["?"]);
    assert_eq!(report["findings"][0]["pids"], json!([688514]));
    assert!(summary(&report).contains("is in the data loader"));
}

#[test]
fn flight_recorders_lead_to_the_planted_ranks() {
    let Some(folder) = corpus("jobs/flight-recorder") else { return };
    for (name, expected) in [
        ("nccl-gpu_error_1st", Some(("12,14", "hang"))),
        ("nccl-gpu_error_2nd", Some(("9,14", "hang"))),
        ("nccl-lock_gil_1st", Some(("9,14", "hang"))),
        ("gloo-skip", Some(("2", "hang"))),
        ("gloo-skip-json", Some(("2", "hang"))),
        ("gloo-order", Some(("1", "collective_mismatch"))),
        ("gloo-order-json", Some(("1", "collective_mismatch"))),
        ("gloo-ok", None),
        ("gloo-ok-json", None),
    ] {
        let files = folder.join(name).read_dir().unwrap().map(|entry| entry.unwrap().path());
        let report = explain(files.filter(|path| !path.ends_with("fault_injection.log")));
        let found = report["findings"]
            .get(0)
            .map(|first| (first["ranks"].as_str().unwrap(), first["kind"].as_str().unwrap()));
        assert_eq!(found, expected, "{name}");
        assert_eq!(causes(&report).len(), expected.iter().len(), "{name}");
    }
}

/// One dump by `py-spy --native`, with `frames` inside `main`.
fn py_spy(pid: usize, frames: &str) -> String {
    let frames: String = frames.split(';').map(|frame| format!("    {frame}\n")).collect();
    format!(
        "Process {pid}: python t.py\nPython v3.12.1 (/usr/bin/python3.12)\n\nThread {pid} (idle): \"MainThread\"\n{frames}    main (t.py:30)\n    0x7f00 (libc.so.6)\n"
    )
}

/// For each rank, its stack in each sample.
fn job(ranks: &[&[&str]]) -> Job {
    let job = Job::with(&[]);
    for (rank, samples) in ranks.iter().enumerate().filter(|(_, samples)| !samples.is_empty()) {
        let text: String = samples.iter().map(|frames| py_spy(100 + rank, frames)).collect();
        job.write(&format!("rank{rank}.txt"), text.as_bytes());
    }
    job
}

const BARRIER: &str = "PMPI_Barrier (libmpi.so.40);step (t.py:9)";
const RECEIVE: &str = "PMPI_Recv (libmpi.so.40);step (t.py:7)";
const LOAD: &str = "read (libc.so.6);load (t.py:3);step (t.py:6)";
const PARSE: &str = "load (t.py:4);step (t.py:6)";

#[test]
fn ranks_that_are_all_alike_are_not_blamed() {
    let report = job(&[&[RECEIVE], &[RECEIVE], &[RECEIVE]]).explain();
    assert_eq!(summary(&report), "all ranks are alike: ranks 0-2 wait in MPI_Recv at t.py:7");
    assert!(causes(&report).is_empty());
    assert!(causes(&job(&[&[LOAD], &[PARSE], &[PARSE]]).explain()).is_empty());
}

#[test]
fn a_rank_that_waits_elsewhere_is_odd_unless_another_was_not_seen() {
    assert_eq!(blamed(&job(&[&[BARRIER], &[RECEIVE], &[BARRIER], &[BARRIER]]).explain()), ["1"]);
    let report = job(&[&[BARRIER], &[], &[RECEIVE], &[BARRIER]]).explain();
    assert!(causes(&report).is_empty());
    assert_eq!(report["findings"][0]["details"]["ranks_not_seen"], "1");
}

#[test]
fn several_samples_tell_stuck_from_slow() {
    let moving = |odd: &[&str]| {
        let report = job(&[&[BARRIER; 2], odd, &[BARRIER; 2]]).explain();
        assert_eq!(blamed(&report), ["1"]);
        report["findings"][0]["details"]["moving"].clone()
    };
    assert_eq!((moving(&[LOAD, LOAD]), moving(&[LOAD, PARSE])), (json!(false), json!(true)));
    let healthy = job(&[&[BARRIER, LOAD], &[LOAD, BARRIER], &[PARSE, RECEIVE]]).explain();
    assert!(summary(&healthy).starts_with("the job is moving") && causes(&healthy).is_empty());
}

#[test]
fn a_time_limit_follows_from_the_hang_but_a_crash_outranks_it() {
    let job = job(&[&[BARRIER], &[LOAD], &[BARRIER]]);
    job.write("slurm-1.out", b"slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n");
    assert_eq!(blamed(&job.explain()), ["1"]);
    job.write("slurm-1.out", b"srun: error: n1: task 3: Segmentation fault\n");
    let report = job.explain();
    assert_eq!(
        (blamed(&report), &report["findings"][0]["waiting_ranks"]),
        (vec!["3"], &json!("0,2"))
    );
}

#[test]
fn the_label_of_a_loop_over_a_node_is_no_rank() {
    let labelled = |pid, frames| {
        py_spy(pid, frames).lines().map(|line| format!("0: {line}\n")).collect::<String>()
    };
    let text = labelled(11, BARRIER) + &labelled(12, LOAD) + &labelled(13, BARRIER);
    let report = Job::with(&[("stacks.txt", &text)]).explain();
    assert_eq!((blamed(&report), &report["findings"][0]["pids"]), (vec!["?"], &json!([12])));
}

#[test]
fn our_graph_is_drawn_by_graphviz_and_read_back() {
    let job = job(&[&[BARRIER], &["a|b<\"c\">{&} (t.py:3)"], &[BARRIER]]);
    let out = Job::with(&[]);
    let graph = out.path().join("job.dot");
    let text = explain_text([job.path(), Path::new("--dot"), &graph]);
    assert!(text.contains("MPI_Barrier") && text.contains("ranks 0,2"), "{text}");
    assert_eq!(summary(&explain([&graph])), summary(&job.explain()));
    let refused = wavetrap().arg("explain").arg(&graph).arg("--dot").arg(&graph).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    let Some(dot) = tool("dot") else { return };
    let drawn = run(Command::new(dot).arg("-Tsvg").arg(&graph));
    assert!(
        drawn.contains("a|b&lt;&quot;c&quot;&gt;{&amp;} t.py:3") && drawn.contains("ranks 0,2"),
        "{drawn}"
    );
}

#[test]
fn the_tree_merges_by_line_or_by_function() {
    let job = job(&[&[LOAD], &[PARSE]]);
    let loads = |by: &str| {
        let report = explain([job.path(), Path::new("--by"), Path::new(by)]);
        report["tree"].as_array().unwrap().iter().filter(|node| node["function"] == "load").count()
    };
    assert_eq!((loads("line"), loads("function")), (2, 1));
}

/// A JSON dump of a rank that is in each of `groups`, and has not finished `calls`.
fn recorded(groups: &[(&str, &str)], calls: &[(&str, u32)]) -> String {
    let config: serde_json::Map<_, _> =
        groups.iter().map(|(name, ranks)| ((*name).to_owned(), json!({"ranks": ranks}))).collect();
    let entry = |(group, size): &(&str, u32)| json!({"process_group": [group, ""], "collective_seq_id": 1, "profiling_name": "nccl:all_reduce", "state": "scheduled", "input_sizes": [[size]]});
    json!({"pg_config": config, "entries": calls.iter().map(entry).collect::<Vec<_>>()}).to_string()
}

#[test]
fn waiting_is_followed_across_groups() {
    let (left, right) = (("1", "[0, 1]"), ("2", "[1, 2]"));
    let job = Job::with(&[
        ("trace_0.json", &recorded(&[left], &[("1", 4)])),
        ("trace_1.json", &recorded(&[left, right], &[("2", 4)])),
        ("trace_2.json", &recorded(&[right], &[])),
    ]);
    let report = job.explain();
    assert_eq!(
        (blamed(&report), &report["findings"][0]["waiting_ranks"]),
        (vec!["2"], &json!("0-1"))
    );
    job.write("trace_2.json", &recorded(&[right], &[]).as_bytes()[..30]);
    let report = job.explain();
    assert!(summary(&report).starts_with("rank 2 left no record"), "{report}");
    assert!(report["inputs"][2]["problems"][0].as_str().unwrap().contains("cannot be read"));
}

#[test]
fn a_size_that_differs_is_a_mismatch() {
    let dump = |size| recorded(&[("0", "[0, 1, 2]")], &[("0", size)]);
    let report = Job::with(&[("t_0", &dump(8)), ("t_1", &dump(8)), ("t_2", &dump(6))]).explain();
    assert_eq!(
        summary(&report),
        "rank 2 called all_reduce #1 on [6] where ranks 0-1 called all_reduce #1 on [8]"
    );
}
