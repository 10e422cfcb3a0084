//! The corpus's logs against their recorded answers.

use serde_json::{Value, json};
use wavetrap_model::RankSet;
use wavetrap_testkit::corpus;

use crate::support::{causes, explain};

fn place(frame: &Value) -> Option<String> {
    Some(format!("{}:{}", frame["file"].as_str()?, frame["line"].as_u64()?))
}

fn contains(whole: &Value, part: &Value) -> bool {
    part.as_object().unwrap().iter().all(|(name, value)| whole[name] == *value)
}

fn check(name: &str, expected: &Value, report: &Value) {
    let headline = &report["findings"][0];
    let accepted = |field: &str, others: &str| {
        let others = expected[others].as_array().cloned().unwrap_or_default();
        [expected[field].clone()].into_iter().chain(others)
    };
    assert!(
        accepted("fault_kind", "fault_kind_also_accepted").any(|kind| headline["kind"] == kind),
        "{name}: {headline:#}"
    );
    let ranks = headline["ranks"].as_str().map(|ranks| RankSet::parse(ranks).unwrap());
    match expected["first_failing_rank"].as_u64() {
        None => assert_eq!(ranks, None, "{name}"),
        Some(rank) => {
            let ranks = ranks.unwrap_or_default();
            assert!(ranks.contains(rank as u32), "{name}: {ranks}");
            assert!(expected["only_rank"] != true || ranks.len() == 1, "{name}: {ranks}");
        }
    }
    for field in ["vendor", "address", "access", "pc"] {
        if let Some(value) = expected.get(field) {
            assert_eq!(headline[field], *value, "{name}: {field}");
        }
    }
    match expected.get("device") {
        Some(Value::Null) => assert_eq!(headline["device"], Value::Null, "{name}"),
        Some(device) => {
            assert!(contains(&headline["device"], device), "{name}: {}", headline["device"])
        }
        None => {}
    }
    assert_eq!(headline["kernel"]["symbol"], expected["kernel"], "{name}");
    let source = place(&headline["source"]);
    let is_source = |line: Value| match (line.as_str(), &source) {
        (Some(line), Some(source)) => source.ends_with(line),
        (line, source) => line.is_none() && source.is_none(),
    };
    assert!(accepted("source_line", "source_also_accepted").any(is_source), "{name}: {source:?}");
    if let Some(pid) = expected.get("pid") {
        assert!(headline["pids"].as_array().unwrap().contains(pid), "{name}");
    }
    if let Some(function) = expected.get("function") {
        let frames = headline["frames"].as_array().unwrap();
        assert!(
            frames
                .iter()
                .any(|frame| frame["function"] == *function || frame["symbol"] == *function),
            "{name}"
        );
    }
    if let Some(unit) = expected.get("unit") {
        assert!(contains(&headline["units"][0], unit), "{name}");
    }
    for innocent in expected["must_not_blame"].as_array().into_iter().flatten() {
        let innocent = innocent.as_str().unwrap();
        for cause in causes(report) {
            let blamed = json!([
                cause["summary"],
                place(&cause["source"]),
                cause["frames"],
                cause["address"],
                cause["kernel"]
            ]);
            assert!(!blamed.to_string().contains(innocent), "{name} blames {innocent}");
            let rank = innocent.strip_prefix("rank ").map(|rank| rank.parse().unwrap());
            let ranks = cause["ranks"].as_str().and_then(RankSet::parse).unwrap_or_default();
            assert!(rank.is_none_or(|rank| !ranks.contains(rank)), "{name} blames {innocent}");
        }
    }
}

#[test]
fn every_log_gives_its_recorded_answer() {
    let Some(folder) = corpus("logs") else { return };
    let answers: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, expected) in answers["files"].as_object().unwrap() {
        check(name, expected, &explain([folder.join(name)]));
    }
}

#[test]
fn transcripts_and_aveorun_logs_give_what_they_say() {
    let gather = json!({"name": "embed_gather_u32"});
    let cases = [
        (
            "ve/logs/aveo-segv-2021.log",
            json!({"kind": "illegal_address", "pc": null, "frames": [], "details": {"host_thread": 39356}}),
        ),
        (
            "ve/logs/aveo-sigill-2020.log",
            json!({"kind": "illegal_instruction", "source": null, "details": {}}),
        ),
        (
            "ve/logs/aveo-handler-faults-2020.log",
            json!({"signal": "SIGILL", "occurrence_count": 1}),
        ),
        (
            "ve/logs/aveo-traceback-fpe.log",
            json!({"kind": "arithmetic", "pc": "0x600008001160", "source": {"file": "libvehello.c", "line": 5}}),
        ),
        ("ve/logs/libveo-start-timeout.log", json!({"kind": "hang", "signal": null})),
        (
            "nvidia/transcripts/mmu-fault-sm120.cuda-gdb.txt",
            json!({"detail": "Warp MMU Fault", "pc": "0x7c986b7ad960"}),
        ),
        (
            "nvidia/transcripts/mmu-fault-sm120.xid.txt",
            json!({"pids": [112468], "address": "0x484c6b3c000", "access": "read"}),
        ),
        (
            "nvidia/transcripts/warp-exited.progress.txt",
            json!({"units": [{"sm": 124}], "pc": "0x7f31abb9f6d0"}),
        ),
        (
            "nvidia/transcripts/warp-exited.cuda-gdb.txt",
            json!({"inferred": ["units"], "pc": "0x7f31abb9f6d0"}),
        ),
        (
            "nvidia/transcripts/triton-hang.cuda-gdb.txt",
            json!({"role": "note", "source": {"file": "conditional_hang.py", "line": 31}}),
        ),
        ("nvidia/transcripts/triton-hang.progress.txt", json!({"role": "note"})),
        (
            "amd/real-logs/rocgdb-saxpy.log",
            json!({"vendor": "amd", "source": {"file": "saxpy.hip", "line": 67}}),
        ),
    ];
    for (file, expected) in cases {
        let Some(path) = corpus(file) else { return };
        let report = explain([path]);
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{file}");
        assert!(contains(&report["findings"][0], &expected), "{file}: {:#}", report["findings"][0]);
    }
    let Some(folder) = corpus("nvidia/transcripts") else { return };
    let folded = &explain([folder.join("pytorch-index-inlined.cuda-gdb.txt")])["findings"][0];
    assert_eq!([&folded["source"]["line"], &folded["frames"][1]["line"]], [203, 118]);
    for (run, warp) in [("-registers", 4), ("-param-error", 6)] {
        let finding =
            &explain([folder.join(format!("mmu-fault-sm120{run}.cuda-gdb.txt"))])["findings"][0];
        assert!(contains(&finding["kernel"], &gather) && finding["units"][0]["warp"] == warp);
    }
}

#[test]
fn unrelated_faults_in_one_file_stay_apart() {
    let Some(path) = corpus("amd/real-logs/runtime-lines.log") else { return };
    let report = explain([path]);
    let found: Vec<_> =
        causes(&report).iter().map(|cause| json!([cause["address"], cause["pids"]])).collect();
    assert_eq!(
        json!(found),
        json!([["0x0", []], ["0x7fafd2203000", [12974]], ["0x7f81e79dd000", []]])
    );
}
