//! compute-sanitizer and mssanitizer, which cannot run without their hardware.

use serde_json::json;
use wavetrap_testkit::tool;

use super::{bugs, noise, of_log, only, range, related};
use crate::support::Job;

fn prefixed(prefix: &str, lines: &str) -> String {
    lines.lines().map(|line| format!("{prefix} {line}\n")).collect()
}

#[test]
fn one_bug_of_many_threads_and_ranks_is_said_once() {
    let record = |thread: u32| {
        format!(
            "Invalid __global__ read of size 8 bytes
    at fetch(double const *, int)+0x2b0 in grid.cu:14
    by thread ({thread},0,0) in block (6,0,0)
    Access at 0x7f0000001000 is out of bounds
    and is {thread} bytes after the nearest allocation at 0x7f0000000000 of size 4,096 bytes
        Device Frame: relax(double *)+0x40 in grid.cu:30
    Saved host backtrace up to driver entry point at kernel launch time
        Host Frame: main in grid.cu:77 [0x9a10] in grid
\n"
        )
    };
    let later = r#"Program hit cudaErrorLaunchFailure (error 719) due to "unspecified launch failure" on CUDA API call to cudaFree.

Program hit CUDA_ERROR_INVALID_VALUE (error 1) due to "invalid argument" on CUDA API call to cuPointerGetAttribute.
    Saved host backtrace up to driver entry point at error
        Host Frame: [0x1a2b] in libmpi.so.40
        Host Frame: main [0x9a80] in grid

ERROR SUMMARY: 34 errors"#;
    let all = (8..40).map(record).collect::<String>() + later;
    let [one, other] = ["2: =========", "5: ========="].map(|prefix| prefixed(prefix, &all));
    let lines = one.split_inclusive('\n').zip(other.split_inclusive('\n'));
    let report = of_log(&lines.flat_map(|(one, other)| [one, other]).collect::<String>());
    assert_eq!(bugs(&report), ["2,5 invalid-global-access read grid.cu:14"]);
    let bug = only(&report);
    assert_eq!((&bug["kernel"]["name"], &bug["details"]["reports"]), (&json!("relax"), &json!(64)));
    assert_eq!(
        (range(bug, "thread"), range(bug, "region_size")),
        (Some((8, 39)), Some((4096, 4096)))
    );
    assert_eq!(related(bug, "launched_at", "grid.cu"), Some(77));
    assert_eq!(report["findings"][1]["role"], "consequence");
    assert_eq!(noise(&report)[0]["details"]["reports"], 2);
}

/// The blocks of an HTML page that hold the tool's output.
fn examples(page: &str) -> Vec<String> {
    let blocks = page.split("<pre>").skip(1).filter_map(|rest| Some(rest.split_once("</pre>")?.0));
    let plain = blocks.map(|block| {
        let text = wavetrap_logs::pattern!("<[^>]*>").replace_all(block, "");
        text.replace("&quot;", "\"")
            .replace("&#39;", "'")
            .replace("&lt;", "<")
            .replace("&gt;", ">")
            .replace("&amp;", "&")
    });
    // One goes on to list a file of suppressions.
    let output = plain.filter_map(|text| Some(text.split("$ cat ").next()?.to_owned()));
    output.filter(|text| text.contains("========= ")).collect()
}

#[test]
fn every_example_in_the_manual_of_compute_sanitizer() {
    let Some(page) = tool("compute-sanitizer-manual.html") else { return };
    let examples = examples(&std::fs::read_to_string(page).unwrap());
    let found: Vec<String> = examples.iter().map(|log| bugs(&of_log(log)).join("; ")).collect();
    let expected = [
        "invalid-global-access write memcheck_demo.cu:6",
        "bad-device-free",
        "leak",
        "leak",
        "invalid copy direction for memcpy from cudaMemcpy",
        "tensor-memory-column-being-accessed-by TcmmaGuardrails.cu:99",
        "data-race write raceGroupBasic.cu:40",
        "WAW-hazard write raceWAW.cu:20",
        "not-checked",
        "potential-invalid-shared-access read RaceCluster.cu:10",
        // These two only say where the threads of a deadlock wait.
        "",
        "",
        "deadlock app.cu:98",
        "uninitialized-shared-access read uninitialized_shared.cu:7",
        "unused-memory; unused-shared-memory",
        "barrier-error divergence.cu:79",
        "not-checked",
        "invalid-global-access write optixApp.cu:70",
        "leak",
        "not-checked",
        "not-checked",
        "invalid-global-access write; invalid-global-access write",
        "invalid-global-access write memcheck_demo.cu:34; invalid-global-access write memcheck_demo.cu:39",
        "leak",
        "data-race write block_error.cu:41",
        "RAW-hazard write warp_error.cu:44",
        "uninitialized-global-access read memset_error.cu:41",
        "barrier-error test.cu:42",
        "barrier-error illegal_syncwarp.cu:48",
        "cudaErrorMemoryAllocation from cudaMalloc",
        "cudaErrorMemoryAllocation from cudaMalloc",
        "",
        "uninitialized-global-access read",
        "uninitialized-global-access read",
        "",
    ];
    assert_eq!(found.len(), expected.len());
    for ((found, expected), example) in found.iter().zip(expected).zip(&examples) {
        assert_eq!(found, expected, "{example}");
    }
}

#[test]
fn mssanitizer_accesses_races_and_leaks() {
    let log = "\
ERROR: illegal write of size 96
   at 0x12c100004000 on GM in scale_rows
   in block aiv(2-5) on device 3
   code in pc current 0x6a4 (serialNo:71)
   #0 /usr/local/Ascend/cann/compiler/tikcpp/tikcfw/impl/kernel_operator_data_copy_impl.h:90:9
   #1 /src/scale.cpp:41:5
ERROR: Potential RAW hazard detected at UB in scale_rows on device 3:
   PIPE_MTE2 Write at RAW()+0x20 in block 1 (aiv) on device 3 at pc current 0x510 (serialNo:8)
   #0 /src/scale.cpp:30:5
   PIPE_V Read at RAW()+0x20 in block 1 (aiv) on device 3 at pc current 0x5c8 (serialNo:9)
   #0 /src/scale.cpp:33:5
ERROR: LeakCheck: detected memory leaks
   Direct leak of 512 byte(s)
     at 0x12c100008000 on GM allocated in main.cpp:19 (serialNo:2)
SUMMARY: 512 byte(s) leaked in 1 allocation(s)";
    let report = of_log(&prefixed("======", log));
    let expected =
        ["RAW-hazard write scale.cpp:30", "illegal-access write scale.cpp:41", "leak main.cpp:19"];
    assert_eq!(bugs(&report), expected);
    let [access, race, leak] = [0, 1, 2].map(|index| &report["findings"][index]);
    assert_eq!(
        (&access["vendor"], &access["kernel"]["name"]),
        (&json!("ascend"), &json!("scale_rows"))
    );
    assert_eq!((&access["device"]["ordinal"], range(access, "block_x")), (&json!(3), Some((2, 5))));
    assert_eq!(related(race, "other_access_at", "scale.cpp"), Some(33));
    assert_eq!(range(leak, "leaked_bytes"), Some((512, 512)));
}

#[test]
fn compute_sanitizer_with_another_prefix() {
    let record = "COMPUTE-SANITIZER
Invalid __global__ read of size 8 bytes
    at fetch(int)+0x2b0 in grid.cu:14
    by thread (1,0,0) in block (6,0,0)

Program hit cudaErrorLaunchFailure (error 719) on CUDA API call to cudaFree.

ERROR SUMMARY: 2 errors";
    for prefix in ["CS>", "[memcheck 3]", ""] {
        let report = of_log(&prefixed(prefix, record));
        assert_eq!(bugs(&report), ["invalid-global-access read grid.cu:14"], "{prefix}");
        assert_eq!(report["findings"].as_array().unwrap().len(), 2, "{report:#}");
    }
    assert_eq!(bugs(&of_log(&prefixed("4:", record))), ["4 invalid-global-access read grid.cu:14"]);
}

#[test]
fn compute_sanitizers_xml() {
    let place =
        |name, line| format!("<func>{name}</func><path>/s/grid.cu</path><line>{line}</line>");
    let access = |thread| {
        format!(
            "<record><kind>Precise</kind><who><threadIdx><x>{thread}</x><y>0</y><z>0</z></threadIdx>
<blockIdx><x>6</x><y>0</y><z>0</z></blockIdx></who>
<what><text>Invalid __global__ read of size 8 bytes</text><address>0x7f10</address></what>
<where>{}<pc>0x2b0</pc></where><deviceStack><frame>{}</frame></deviceStack>
<hostStack><frame><module>libcuda.so.1</module></frame><frame>{}</frame></hostStack></record>",
            place("fetch", 14),
            place("relax&lt;2&gt;(int)", 30),
            place("main", 77)
        )
    };
    let race = format!(
        "<record><kind>Analysis</kind><what><text>Race condition</text>
<source><direction>Write</direction><where>{}</where></source>
<destination><direction>Read</direction><where>{}</where></destination></what></record>",
        place("sum", 40),
        place("sum", 42)
    );
    let xml = format!(
        "<?xml version=\"1.0\"?><ComputeSanitizerOutput>{}{}{race}</ComputeSanitizerOutput>\n",
        access(8),
        access(9)
    );
    let expected = ["data-race write grid.cu:40", "invalid-global-access read grid.cu:14"];
    for xml in [xml.clone(), xml.replace("><", ">\n  <")] {
        let report = of_log(&xml);
        assert_eq!(bugs(&report), expected);
        let bug = &report["findings"][0];
        assert_eq!(
            (&bug["kernel"]["name"], &bug["address"]),
            (&json!("relax<2>"), &json!("0x7f10"))
        );
        assert_eq!(range(bug, "thread"), Some((8, 9)));
        assert_eq!(related(bug, "launched_at", "grid.cu"), Some(77));
    }
    let cut = &xml[..xml.find("<kind>Analysis").unwrap()];
    assert_eq!(bugs(&of_log(cut)), [expected[1]]);
    assert!(of_log(cut).to_string().contains("its XML is cut short"));
    // Suppressions have the same format.
    assert_eq!(bugs(&of_log(&xml.replace("fetch", "fetch.*"))), [""; 0]);
    assert_eq!(bugs(&Job::with(&[("support-case.xml", &xml)]).explain()), expected);
    let annotated = xml.replacen("<record>", "<!-- from node 3 --><record>", 1);
    assert!(bugs(&of_log(&annotated)).iter().any(|bug| bug == expected[1]));
}
