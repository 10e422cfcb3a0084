//! Real compiler and simulator output, against answers that other readers gave.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wavetrap_cerebras::Simulation;
use wavetrap_testkit::corpus;

use super::{assert_has, assert_refused, wse, wse_json};
use crate::support::{Job, causes, explain, explain_text};

const RUNS: [&str; 6] = [
    "reduce-4x1",
    "reduce-switch-17x1",
    "residual-memcpy-9x4",
    "hadamard-memcpy-10x5",
    "csc-stale-metadata-6x3",
    "reduce-1024x1",
];

/// The compiler's output cannot be redistributed, so a corpus may have the runs without it.
fn with_programs() -> Option<PathBuf> {
    let program = |run| corpus(&format!("cerebras/runs/{run}/out/bin/out_0_0.elf")).map(drop);
    RUNS.iter().try_for_each(program)?;
    corpus("cerebras")
}

fn expected(corpus: &Path, run: &str, what: &str) -> Option<String> {
    fs::read_to_string(corpus.join(format!("expected/{run}.{what}"))).ok()
}

/// Each line of a listing, with its PE.
fn facts(listing: &str) -> BTreeSet<(String, String)> {
    let mut pe = "";
    let lines =
        listing.lines().filter(|line| !line.starts_with('#') && !line.contains(" at start: "));
    let facts = lines.filter(|line| !line.is_empty() && !line.starts_with("fabric ")).map(|line| {
        if line.starts_with("PE") && line.contains(" <") {
            pe = line.split(' ').next().unwrap();
            return (pe.to_owned(), line.split('>').next().unwrap().replace(", out/", ", "));
        }
        let name = line.split(" func 0x").next().unwrap().split(" object 0x").next().unwrap();
        (pe.to_owned(), name.to_owned())
    });
    facts.collect()
}

#[test]
fn every_pe_has_its_routes_colors_tasks_and_symbols() {
    let Some(corpus) = with_programs() else { return };
    for run in RUNS {
        let shown = wse(&corpus.join("runs").join(run), "symbol-info --each-pe --all-symbols show");
        let (ours, theirs) =
            (facts(&shown.stdout), facts(&expected(&corpus, run, "pes.txt").unwrap()));
        assert_eq!(theirs.difference(&ours).next(), None, "{run}");
        // The largest listing leaves symbols out.
        let extra = ours.difference(&theirs).find(|(_, line)| run != RUNS[5] || line.contains(':'));
        assert_eq!(extra, None, "{run}");
    }
    let grouped = wse(&corpus.join("runs/reduce-1024x1"), "symbol-info show");
    assert!(grouped.lines.len() < 250);
    assert_has(
        &grouped.stderr,
        "color 7 is sent west to a neighbour that does not listen at load, by 16 PEs, P1.0",
    );
}

#[test]
fn every_address_has_llvm_symbolizers_frames() {
    let Some(corpus) = with_programs() else { return };
    for run in &RUNS[..5] {
        let simulation = Simulation::open(&corpus.join("runs").join(run)).unwrap();
        let programs = simulation.layout().unwrap().programs();
        for row in expected(&corpus, run, "lines.tsv").unwrap().lines().skip(1) {
            let [elf, _, word, theirs] = row.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{row}")
            };
            let program = programs.iter().find(|it| it.path.ends_with(elf)).unwrap();
            let frames = program.frames(u32::from_str_radix(&word[2..], 16).unwrap());
            let ours: Vec<_> = frames
                .iter()
                .map(|it| (it.function.as_deref(), it.line.and(it.short_place())))
                .collect();
            let theirs = theirs.split(" < ").map(|it| it.rsplit_once('@').unwrap());
            let theirs = theirs.map(|(name, place)| {
                (Some(name), (!place.ends_with(":0")).then(|| place.to_owned()))
            });
            assert_eq!(ours, theirs.collect::<Vec<_>>(), "{run}: {row}");
        }
    }
}

#[test]
fn healthy_runs_have_no_cause_and_no_stream() {
    let Some(corpus) = with_programs() else { return };
    for (run, cycle) in RUNS.into_iter().zip([230, 165, 4106, 19515, 476, 2722]) {
        let folder = corpus.join("runs").join(run);
        let report = explain([&folder]);
        assert_eq!(
            (causes(&report).len(), &report["findings"][0]["details"]["last_cycle"]),
            (0, &json!(cycle))
        );
        assert_refused(&folder, "profile", "stream0: the trace is missing");
    }
    assert_has(&explain_text([corpus.join("runs/csc-stale-metadata-6x3")]), "metadata: stale");
    assert_has(
        &explain_text([corpus.join("runs/logs-only-39x3")]),
        "sim_stats.json: left from another run",
    );
}

/// The logs hold hundreds of earlier runs. Each that failed is made the last.
#[test]
fn every_failed_run_has_its_pes() {
    let Some(corpus) = corpus("cerebras") else { return };
    for run in ["reduce-4x1", "reduce-switch-17x1", "reduce-1024x1"] {
        let log = fs::read_to_string(corpus.join("runs").join(run).join("sim.log")).unwrap();
        let table = expected(&corpus, run, "runs.tsv").unwrap();
        let rows: Vec<Vec<&str>> =
            table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
        for pair in rows.windows(2).filter(|pair| pair[0][4] != "0") {
            let lines = log.split_inclusive('\n').take(pair[1][0].parse::<usize>().unwrap() - 1);
            let report = Job::with(&[("sim.log", &lines.collect::<String>())]).explain();
            let [cause] = causes(&report)[..] else { panic!("{report}") };
            let ours =
                (cause["unit_count"].to_string(), cause["details"]["ending"].as_str().unwrap());
            assert_eq!(ours, (pair[0][4].to_owned(), pair[0][2]), "{run}: {:?}", pair[0]);
        }
    }
}

#[test]
fn each_failed_log_has_its_answer() {
    let Some(logs) = corpus("cerebras/logs") else { return };
    for (name, kind, words) in [
        (
            "collision-fatal",
            "fabric_collision",
            "On P0.1 at cycle 102, its own wavelet met one from the south sent by P0.3",
        ),
        (
            "collision-then-idle",
            "fabric_collision",
            "color 12 collided on P0.1 and P2.1 at cycles 150 and 153",
        ),
        ("dsd-overlap", "device_exception", "P0.0 at cycle 52: the source descriptor has stride 0"),
        ("dsd-illegal-dim-15-pes", "device_exception", "P0.0 at 0x00ca; P1.0 to P14.0 at 0x00c2"),
        (
            "uthread-reuse",
            "device_exception",
            "instruction 121 took microthread 1 while instruction 88 held it",
        ),
        (
            "color-not-blocked",
            "device_exception",
            "P1.0 at cycle 64: color 12 is active but not blocked",
        ),
        ("stall-killed", "hang", "425,744,564 stall records against 36,698 instructions"),
        ("interrupted", "killed", "signal 2 (SIGINT) at cycle 80581"),
        ("no-stop-line", "notice", "killed, or is still running"),
    ] {
        let log = logs.join(format!("{name}.log"));
        let report = explain([&log]);
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!((&finding["kind"], &finding["source"]), (&json!(kind), &Value::Null));
        assert_eq!(finding["role"] == "cause", !["killed", "notice"].contains(&kind));
        assert_has(&explain_text([log]), words);
    }
}

#[test]
fn a_stream_resolves_against_real_programs() {
    let Some(corpus) = with_programs() else { return };
    let job = Job::with(&[]);
    for name in [
        "out/bin/out_0_0.elf",
        "sim.log",
        "simfab_traces/metadata",
        "simfab_traces/global_simdata.json",
    ] {
        job.write(name, &fs::read(corpus.join("runs/reduce-4x1").join(name)).unwrap());
    }
    job.write("simfab_traces/stream0", &fs::read(corpus.join("synthetic-ctf/stream0")).unwrap());
    let trace = wse_json(job.path(), "instr-trace --x 0 --y 0 trace");
    let step =
        trace["instructions"].as_array().unwrap().iter().find(|it| it["cycle"] == 110).unwrap();
    assert_eq!((&step["source"]["line"], &step["task"]), (&json!(29), &json!(14)));
    assert_eq!(trace["summary"][0], json!({"opaddr": "0xf8", "opname": "FADDS", "cycles": 16}));
    assert_has(&wse(job.path(), "instr-trace --x 0 --y 0 tasks").stdout, "task 14: task_x");
}
