//! The corpus's reports against their recorded answers.

use serde_json::{Value, json};
use wavetrap_testkit::corpus;

use super::{at, bugs, lines, noise, only, range, related};
use crate::support::{causes, explain};

const HALO: &str = "halo.c";
const RANKS: [&str; 4] = ["1-2,5", "6", "3", "4"];

/// Gives the reports of the corpus's files, or skips the test.
macro_rules! corpus {
    () => {{
        let Some(folder) = corpus("sanitizers") else { return };
        move |name: &str| explain([folder.join(name)])
    }};
}

/// The four bugs that the runs in mode `mixed` have, checked for all but whose they are.
fn mixed(report: &Value) -> [&Value; 4] {
    assert_eq!(causes(report).len(), 4, "{:?}", bugs(report));
    let found = ["8<10", "8<12", "15", "18"].map(|start| at(report, HALO, start));
    let expected = [
        ("heap-buffer-overflow", Some("write"), Some(8), None, 9, (832, 960), 3),
        ("heap-buffer-overflow", Some("write"), Some(8), None, 11, (64, 64), 1),
        ("heap-use-after-free", Some("read"), Some(4), Some(14), 13, (64, 64), 1),
        ("double-free", None, None, Some(17), 16, (24, 24), 1),
    ];
    for (bug, (name, access, size, freed, allocated, region, count)) in found.iter().zip(expected) {
        assert_eq!((&bug["kind"], &bug["detail"]), (&json!("sanitizer"), &json!(name)));
        assert_eq!(bug["access"].as_str(), access);
        assert_eq!(range(bug, "access_size"), size.map(|size| (size, size)));
        assert_eq!(related(bug, "freed_at", HALO), freed, "{bug:#}");
        assert_eq!(related(bug, "allocated_at", HALO), Some(allocated), "{bug:#}");
        assert_eq!(range(bug, "region_size"), Some(region));
        assert_eq!(bug["occurrence_count"], count);
        assert_eq!(bug["details"]["incomplete_reports"], 0);
    }
    assert_ne!(found[0]["signature"], found[1]["signature"]);
    found
}

#[test]
fn every_launcher_and_compiler_gives_the_same_four_bugs() {
    let read = corpus!();
    let signatures = |bugs: [&Value; 4]| bugs.map(|bug| bug["signature"].clone());
    let first = signatures(mixed(&read("mpi/ompi-gcc-mixed-tag.log")));
    for name in [
        "mpi/ompi-gcc-mixed-tag.log",
        "mpi/ompi-clang-mixed-tag-colour.log",
        "mpi/ompi-clang-mixed-tag-time.log",
        "mpi/hydra-clang-mixed-prepend.log",
        "mpi/srun-clang-mixed-label.log",
        "derived/flux-label-io.log",
    ] {
        let report = read(name);
        assert_eq!(mixed(&report).map(|bug| bug["ranks"].as_str()), RANKS.map(Some), "{name}");
        assert_eq!(signatures(mixed(&report)), first, "{name}");
    }
}

#[test]
fn without_tags_the_bugs_are_told_by_pid() {
    let read = corpus!();
    let of_files = json!([[17824, 17825, 17841], [17843], [17826], [17828]]);
    for (name, pids) in [
        ("mpi/ompi-gcc-mixed-plain.log", json!([[11274, 11278, 11297], [11299], [11280], [11289]])),
        ("mpi/srun-gcc-mixed-plain.log", json!([[32094, 32095, 32098], [32099], [32096], [32097]])),
        ("mpi/log_path", of_files.clone()),
        ("derived/ray.log", of_files),
    ] {
        let report = read(name);
        let found = mixed(&report);
        assert_eq!(json!(found.map(|bug| &bug["pids"])), pids, "{name}");
        assert!(found.iter().all(|bug| bug["ranks"].is_null()), "{name}");
    }
}

#[test]
fn local_ranks_and_workers_keep_their_meaning() {
    let read = corpus!();
    let report = read("derived/torchrun-tee.log");
    let local_ranks = mixed(&report).map(|bug| {
        assert!(bug["ranks"].is_null());
        bug["occurrences"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["local_rank"])
            .collect::<Vec<_>>()
    });
    assert_eq!(json!(local_ranks), json!([[1, 2, 5], [6], [3], [4]]));

    let report = read("derived/vllm.log");
    assert_eq!(bugs(&report), ["3 heap-use-after-free read halo.c:15"]);
    assert_eq!(only(&report)["pids"], json!([17826]));
    assert_eq!(only(&report)["occurrences"][0]["name"], "Worker_TP3");
}

#[test]
fn reports_that_the_abort_cut_are_kept_as_incomplete() {
    let read = corpus!();
    let report = read("mpi/ompi-clang-mixed-tag-default-abort.log");
    let expected = [
        "1,5 heap-buffer-overflow write halo.c:8",
        "2 heap-buffer-overflow write",
        "3 heap-use-after-free read",
        "4 double-free halo.c:18",
        "6 heap-buffer-overflow write halo.c:8",
    ];
    assert_eq!(bugs(&report), expected);
    for bug in causes(&report) {
        assert_eq!(bug["details"]["incomplete"], bug["ranks"] == "2" || bug["ranks"] == "3");
    }
}

#[test]
fn unsymbolised_reports_are_grouped_by_offset() {
    let read = corpus!();
    let report = read("mpi/ompi-clang-mixed-tag-unsymbolized.log");
    assert_eq!(causes(&report).len(), 4);
    let offsets: [&[&str]; 4] =
        [&["0x10bae2", "0x10bb43"], &["0x10bae2", "0x10bb83"], &["0x10bbf7"], &[]];
    for (ranks, offsets) in RANKS.into_iter().zip(offsets) {
        let bug = causes(&report).into_iter().find(|bug| bug["ranks"] == ranks).unwrap();
        for (index, offset) in offsets.iter().enumerate() {
            assert_eq!(bug["frames"][index]["offset"], *offset);
        }
    }
}

#[test]
fn each_host_tool_gives_its_planted_bugs() {
    let read = corpus!();
    let cases: [(&str, &[&str]); 6] = [
        ("gcc-same-xml", &["0-3 heap-buffer-overflow write halo.c:8"]),
        (
            "gcc-kinds-tag",
            &[
                "0 stack-buffer-overflow read halo.c:19",
                "1 global-buffer-overflow write halo.c:20",
                "2 SEGV write halo.c:21",
            ],
        ),
        (
            "gcc-leak-tag",
            &[
                "0-3 direct-leak halo.c:22",
                "1,3 direct-leak halo.c:23",
                "1,3 indirect-leak halo.c:24",
            ],
        ),
        (
            "clang-ubsan-tag",
            &["1-3 signed-integer-overflow halo.c:25", "2 shift-exponent halo.c:26"],
        ),
        ("gcc-tsan-tag", &["1,3 data-race read halo.c:27"]),
        ("clang-msan-tag", &["2-3 use-of-uninitialized-value halo.c:31"]),
    ];
    let [xml, _, leaks, _, race, uninitialised] = cases.map(|(name, expected)| {
        let report = read(&format!("mpi/ompi-{name}.log"));
        assert_eq!(bugs(&report), expected, "{name}");
        report
    });
    assert!(lines(&only(&xml)["frames"], HALO).starts_with("8<10<"));
    assert_eq!(range(at(&leaks, HALO, "22"), "leaked_bytes"), Some((1000, 4000)));
    assert_eq!(range(at(&leaks, HALO, "23"), "leaked_bytes"), Some((16, 16)));
    assert_eq!(range(at(&leaks, HALO, "24"), "leaked_bytes"), Some((48, 48)));
    let [note] = noise(&leaks)[..] else { panic!("not one note") };
    assert_eq!((&note["role"], &note["details"]["reports"]), (&json!("note"), &json!(132)));
    assert_eq!(only(&race)["frames"][0]["function"], "bump");
    assert_eq!(related(only(&uninitialised), "allocated_at", HALO), Some(30));
}

#[test]
fn amd_reports_old_and_new() {
    let read = corpus!();
    let probe = "asan_probe.hip";
    let cases = [
        ("rocm702-overflow-write", "heap-buffer-overflow write asan_probe.hip:51", (232, 232)),
        ("rocm702-use-after-free", "heap-use-after-free write asan_probe.hip:45", (192, 255)),
        ("rocm702-lds-overflow", "shared-memory-overflow write asan_probe.hip:69", (64, 64)),
        ("rocm57-overflow-line0", "heap-buffer-overflow write", (0, 9)),
        ("aomp-old-global", "global-buffer-overflow write vecadd-GBO.cpp:32", (90, 98)),
        ("aomp-old-heap-quoted", "heap-buffer-overflow write vecadd-HBO.cpp:31", (90, 99)),
        ("llnl-truncated", "heap-buffer-overflow read overflow.cpp:30", (224, 231)),
    ];
    let [overflow, stale, lds, line0, _, quoted, cut] = cases.map(|(name, expected, threads)| {
        let report = read(&format!("amd/{name}.log"));
        assert_eq!(bugs(&report), [expected], "{name}");
        let bug = only(&report);
        assert_eq!(
            (&bug["vendor"], range(bug, "thread")),
            (&json!("amd"), Some(threads)),
            "{name}"
        );
        bug.clone()
    });
    for (bug, kernel) in
        [(&overflow, "write_n_plus_one"), (&stale, "write_n"), (&lds, "lds_oob"), (&line0, "set1")]
    {
        assert_eq!(bug["kernel"]["name"], kernel);
        assert_eq!(bug["details"]["incomplete"], false);
    }
    for (bug, quantity, value) in [
        (&overflow, "access_size", 4),
        (&overflow, "block_x", 3),
        (&overflow, "bytes_after", 0),
        (&overflow, "region_size", 4000),
        (&line0, "block_x", 10),
        (&line0, "region_size", 400),
        (&quoted, "region_size", 400),
        (&cut, "access_size", 4),
        (&cut, "block_x", 3),
    ] {
        assert_eq!(range(bug, quantity), Some((value, value)), "{quantity} of {bug:#}");
    }
    assert_eq!(overflow["device"]["ordinal"], 0);
    assert_eq!(related(&overflow, "allocated_at", probe), Some(93));
    assert_eq!(stale["unit_count"], 64);
    assert_eq!(related(&stale, "allocated_at", probe), Some(93));
    assert_eq!(related(&stale, "freed_at", probe), None);
    assert_eq!((range(&lds, "region_size"), &lds["related_stacks"]), (None, &json!({})));
    assert_eq!(related(&line0, "allocated_at", "mini.cpp"), Some(19));
    assert_eq!(lines(&line0["frames"], "mini.cpp"), "null");
    assert_eq!(cut["details"]["incomplete"], true);

    let copy = read("amd/rocm57-hipmemcpy-host.log");
    assert_eq!(bugs(&copy), ["heap-buffer-overflow write mini.cpp:22"]);
    assert_eq!(only(&copy)["vendor"], "host");
    assert_eq!(range(only(&copy), "access_size"), Some((400, 400)));
    assert_eq!(range(only(&copy), "region_size"), Some((396, 396)));
    assert_eq!(related(only(&copy), "allocated_at", "mini.cpp"), Some(21));

    assert_eq!(bugs(&read("amd/rocm702-report-lost.log")), ["lost-report"]);
    assert_eq!(bugs(&read("amd/runtime-not-first.log")), ["not-checked"]);
    let expected = [
        "0-1,3 heap-buffer-overflow write asan_probe.hip:51",
        "10 shared-memory-overflow write asan_probe.hip:69",
        "2 heap-use-after-free write asan_probe.hip:45",
    ];
    assert_eq!(bugs(&read("derived/srun-amd.log")), expected);
}

#[test]
fn nvidia_reports() {
    let read = corpus!();
    let named = read("nvidia/samples-nvtxnaming.log");
    assert_eq!(bugs(&named), ["leak", "unused-memory"]);
    for bug in causes(&named) {
        assert_eq!(bug["details"]["variable"], "My allocation");
        assert_eq!(range(bug, "leaked_bytes").or(range(bug, "unused_bytes")), Some((1, 1)));
    }

    let permissions = read("nvidia/samples-nvtxpermissions.log");
    let found = causes(&permissions).into_iter().map(|bug| {
        assert_eq!(bug["kernel"]["name"], "IncrementTwice");
        json!([bug["frames"][0]["function_offset"], bug["access"], bug["details"]["reports"]])
    });
    let expected = json!([["0x90", "write", 1], ["0x20", "read", 2], ["0xa0", "atomic", 1]]);
    assert_eq!(found.collect::<Value>(), expected);

    let overflow = read("nvidia/cuda-memcheck-oob.log");
    assert_eq!(bugs(&overflow), ["invalid-global-access write DPCUDA.cu:251"]);
    assert_eq!(only(&overflow)["kernel"]["name"], "FindOPT");
    let roles = overflow["findings"].as_array().unwrap().iter().map(|it| it["role"].clone());
    assert_eq!(roles.collect::<Value>(), json!(["cause", "consequence", "consequence"]));

    let torn = read("nvidia/cuda-memcheck-torn.log");
    assert_eq!(bugs(&torn), ["cudaErrorLaunchTimeout from cudaMemcpy"]);
    let findings = torn["findings"].as_array().unwrap();
    let calls_of = |call: &str| -> u64 {
        let details = findings.iter().map(|finding| &finding["details"]);
        details.filter(|it| it["call"] == call).filter_map(|it| it["reports"].as_u64()).sum()
    };
    assert_eq!((calls_of("cudaMemcpy"), calls_of("cudaLaunch")), (5, 4));
    assert!(findings.iter().any(|finding| finding["detail"] == "not-checked"));
}
