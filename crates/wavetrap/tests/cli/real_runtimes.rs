//! What ROCm's real runtime, AMD's agent and ours wrote of an emulated gfx942.

use std::path::PathBuf;

use serde_json::{Value, json};
use wavetrap_binary::Bytes;
use wavetrap_testkit::{root, run};

use crate::debug::assert_has;
use crate::support::{Job, causes, explain, explain_text, wavetrap};

fn fixture(name: &str) -> PathBuf {
    root().join("crates/vendors/amd/fixtures/emulated").join(name)
}

/// A fixture, with the program that it is of.
fn with_program(name: &str) -> [PathBuf; 2] {
    let is_of_faults =
        ["wild-store", "assert-trap", "illegal-instruction"].iter().any(|it| name.contains(it));
    let program = if is_of_faults {
        "faults"
    } else if name.ends_with("O0") {
        "more-O0"
    } else {
        "more"
    };
    [fixture(name), fixture(&format!("programs/{program}.zst"))]
}

#[track_caller]
fn cause(name: &str, kind: &str, line: u32) -> Value {
    let report = explain(with_program(name));
    let [cause] = causes(&report)[..] else { panic!("{name}: {:#}", report["findings"]) };
    assert_eq!(
        json!([cause["kind"], cause["source"]["line"]]),
        json!([kind, line]),
        "{name}: {cause:#}"
    );
    let said = format!("{}{}", cause["related_stacks"], report["inputs"]);
    for wrong in ["pthread_kill", "load_at", "truncated", "not the code"] {
        assert!(!said.contains(wrong), "{name}: {said}");
    }
    cause.clone()
}

fn core(case: &str, line: u32) -> Value {
    cause(&format!("cores/{case}"), "illegal_address", line)
}

#[test]
fn a_bad_pointer_is_told_by_its_kind() {
    for (case, line, kind, argument) in [
        ("null-load", 30, "null", "`x`"),
        ("two-streams", 30, "null", "`x`"),
        ("freed-load", 30, "unmapped", "`x`"),
        ("wild-pointer", 30, "invalid", "`x`"),
        ("scalar-load", 52, "unmapped", "`factor`"),
    ] {
        let cause = core(case, line);
        assert_eq!(
            json!([cause["details"]["bad_pointer"], cause["access"]]),
            json!([kind, "read"]),
            "{case}"
        );
        assert_has(&cause["notes"].to_string(), &[argument]);
    }
    let store = core("wild-store", 9);
    assert_eq!(json!([store["access"], store["units"][0]["thread"]]), json!(["write", [37, 0, 0]]));
    assert_eq!(store["details"]["bad_pointer"], "far");
    assert_has(&store["notes"].to_string(), &["64 GiB past argument 1, `out`"]);
}

#[test]
fn an_overrun_reads_the_same_from_every_writer() {
    for case in ["overrun", "new-overrun", "new-piped", "new-lightweight"] {
        let cause = core(case, 30);
        let unit = &cause["units"][0];
        assert_eq!(
            json!([unit["block"], unit["wave_in_block"], unit["lanes"]]),
            json!([[1, 0, 0], 1, "8-63"])
        );
        assert_eq!(cause["details"]["bad_pointer"], "past_buffer", "{case}");
        let past =
            (case != "new-lightweight").then(|| json!({"position": 2, "name": "x", "offset": 800}));
        assert_eq!(cause["details"]["past_argument"], json!(past), "{case}");
    }
}

#[test]
fn overwritten_registers_leave_every_candidate_standing() {
    for (case, line, argument) in
        [("atomic", 46, "counts"), ("deep-load", 10, "table"), ("deep-load-O0", 10, "table")]
    {
        let cause = core(case, line);
        assert_eq!(cause["details"]["past_argument"], Value::Null, "{case}");
        assert_has(&cause["details"]["past_one_of"].to_string(), &[argument]);
        let lines: Vec<_> =
            cause["frames"].as_array().unwrap().iter().map(|it| &it["line"]).collect();
        assert!(line == 46 || json!(lines) == json!([10, 14, 18, 23]), "{lines:?}");
    }
    cause("snapshots/atomic-precise", "illegal_address", 46);
}

#[test]
fn traps_name_their_thread() {
    for (name, line, block) in
        [("cores/assert-trap", 17, 2), ("cores/new-assert", 58, 1), ("agent/assert.log.zst", 58, 1)]
    {
        let unit = &cause(name, "device_assert", line)["units"][0];
        assert_eq!(json!([unit["block"], unit["lanes"]]), json!([[block, 0, 0], "5"]), "{name}");
        assert!(!explain_text(with_program(name)).contains("load_at"), "{name}");
    }
    cause("cores/illegal-instruction", "illegal_instruction", 22);
}

#[test]
fn the_agents_logs_agree_with_the_cores() {
    for (case, line) in [("atomic", 46), ("deep-load", 10), ("overrun", 30), ("wild-store", 9)] {
        cause(&format!("agent/{case}.log.zst"), "illegal_address", line);
    }
    let cut = "agent/illegal-instruction.log.zst";
    cause(cut, "illegal_instruction", 22);
    assert_eq!(causes(&explain([fixture(cut)]))[0]["source"]["line"], 22);
    // The atomic is before the listing, and the store in it did not touch the page.
    let alone = explain([fixture("agent/atomic.log.zst")]);
    assert_has(&causes(&alone)[0]["notes"].to_string(), &["the access lies before it"]);
}

#[test]
fn either_half_alone_tells_of_a_fault() {
    let (gpu, host) =
        (fixture("cores/new-overrun/core.gpu.zst"), fixture("cores/new-overrun/core.zst"));
    assert_has(
        &explain_text([&gpu]),
        &["had a fault on the device", "give the core that the kernel wrote"],
    );
    let alone = explain_text([&host]);
    // Its stack can be followed only with the C library that it ran with.
    if !alone.contains("libc.so.6") {
        assert_has(&alone, &["aborted by ROCm's runtime", "the GPU's half"]);
        assert!(!alone.contains("with -g"), "{alone}");
    }
    let job = Job::with(&[]);
    let cut = explain_text([gpu, job.write("core", &Bytes::open(&host).unwrap()[..80_000])]);
    assert!(cut.contains("truncated") && !cut.contains("give the core that"), "{cut}");
}

#[test]
fn a_hung_kernel_has_its_spinning_threads_and_their_waiters() {
    for (name, role, verb) in [
        ("agent/barrier-hang.log.zst", "note", "run"),
        ("snapshots/barrier-hang", "cause", "spin"),
        ("snapshots/barrier-hang-run.tar.zst", "cause", "spin"),
    ] {
        let report = explain(with_program(name));
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{name}: {:#}", report["findings"])
        };
        let threads = format!(
            "kernel wait_for: 2 threads {verb} at more.hip:64, while 384 wait for them at a block barrier"
        );
        assert_has(finding["summary"].as_str().unwrap(), &[&threads]);
        let found = json!([
            finding["role"],
            finding["kind"],
            finding["source"]["line"],
            finding["units"][0]["wave_in_block"]
        ]);
        assert_eq!(found, json!([role, "hang", 64, 2]), "{name}");
    }
    let cuda = root().join("crates/vendors/nvidia/tests/fixtures/hang-r590.nvcudmp.zst");
    assert_has(
        &explain_text([cuda]),
        &["kernel spin: 2 threads run at faults.cu:37, while 64 wait"],
    );
}

#[test]
fn each_call_shows_its_own_variables_from_an_epilogue() {
    let mut debug = wavetrap();
    debug.args(["debug", "--batch"]).args(with_program("cores/deep-load-O0"));
    for command in [
        "focus lane=5",
        "print index",
        "up",
        "print t + 1000",
        "up",
        "print t + 2000",
        "up",
        "print t + 3000",
    ] {
        debug.args(["-ex", command]);
    }
    assert_has(&run(&mut debug), &["268435456", "1133", "2133", "3133"]);
}

#[test]
fn info_wave_is_laid_out_as_the_agents_report() {
    let layout = |text: &str| -> Vec<String> {
        let wave = text.split_once("wave_1: ").unwrap().1.split_once("Disassembly").unwrap().0;
        let names = wave
            .split_whitespace()
            .filter(|word| word.ends_with(':') || word.starts_with("kernargs"));
        names.map(str::to_owned).collect()
    };
    let theirs = Bytes::open(&fixture("agent/atomic.log.zst")).unwrap();
    let mut debug = wavetrap();
    debug.args(["debug", "--batch", "-ex", "info wave"]).args(with_program("cores/atomic"));
    assert_eq!(layout(&run(&mut debug)), layout(&String::from_utf8_lossy(&theirs)));
}
