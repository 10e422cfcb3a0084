//! What launchers and aborts do to reports, and runs that only look clean.

use serde_json::json;

use super::{at, bugs, check, of_log, only, related};
use crate::support::{Job, causes};

const LOG: &str = include_str!("../../sanitizers/job.log");

#[test]
fn a_report_that_is_cut_anywhere_is_kept_and_marked() {
    let lines: Vec<&str> = LOG.split_inclusive('\n').collect();
    for kept in 2..=13 {
        let report = of_log(&lines[..kept].concat());
        let bug = only(&report);
        assert_eq!((&bug["ranks"], &bug["pids"]), (&json!("1"), &json!([701])));
        assert_eq!(bug["details"]["incomplete"], kept < 9, "{kept} lines");
    }
}

#[test]
fn each_launchers_tag_gives_the_same_bugs() {
    let expected =
        causes(&of_log(LOG)).into_iter().map(|bug| bug["details"].clone()).collect::<Vec<_>>();
    for [zero, one] in [["\n[0] ", "\n[1] "], ["\n[1,0]<stderr>:", "\n[1,1]<stderr>:"]] {
        let report = of_log(&LOG.replace("\n0: ", zero).replace("\n1: ", one));
        assert_eq!(
            bugs(&report),
            ["0 direct-leak grid.c:115", "1 heap-buffer-overflow write grid.c:12"]
        );
        assert!(causes(&report).into_iter().map(|bug| &bug["details"]).eq(&expected));
    }
}

#[test]
fn a_report_pasted_from_a_web_page_is_read() {
    assert_eq!(bugs(&of_log(&LOG.replace(' ', "\u{a0}"))), bugs(&of_log(LOG)));
}

#[test]
fn damage_never_stops_the_reader() {
    let job = Job::with(&[]);
    let whole = [0..LOG.len(), 14..400];
    for (index, log) in wavetrap_testkit::damaged(LOG.as_bytes(), &whole, 400).enumerate() {
        job.write(&format!("{index}.log"), &log);
    }
    assert!(
        bugs(&job.explain())
            .iter()
            .any(|bug| bug.ends_with("heap-buffer-overflow write grid.c:12"))
    );
}

#[test]
fn a_run_that_was_not_checked_is_not_clean() {
    for (log, fix) in [
        ("==9==ASan runtime does not come first in initial library list; link it", "LD_PRELOAD"),
        (
            ":0:devhostcall.cpp:122 : 18 us:  Hostcall: no handler found for service ID 4",
            "lib/asan",
        ),
        ("launch failed: hipErrorInvalidDeviceFunction", "HSA_XNACK=1"),
        ("==9==LeakSanitizer has encountered a fatal error.", "ptrace"),
        ("FATAL: ThreadSanitizer: unexpected memory mapping 0x5a-0x5b", "setarch"),
        (
            "========= Error: Target application terminated before first instrumented API call",
            "after the launcher",
        ),
        ("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 7 errors", "--print-limit"),
        ("<ComputeSanitizerOutput>\n  <record>\n    <kind>Initcheck</kind>", "give the text"),
    ] {
        assert_eq!(check(log), 1, "{log}");
        let steps = of_log(log)["next_steps"].to_string();
        assert!(steps.contains(fix), "{log}: {steps}");
    }
}

#[test]
fn clean_runs_and_look_alikes_pass() {
    for log in [
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n",
        "============ test session starts ============\n========= 3 passed in 1.2s =========\n",
        "<ComputeSanitizerOutput>\n</ComputeSanitizerOutput>\n",
        "+ grep 'ERROR: AddressSanitizer: ' job.log\n",
        "main.go:12: runtime error: invalid memory address\n",
    ] {
        assert!(causes(&of_log(log)).is_empty(), "{log}");
        assert_eq!(check(log), 0, "{log}");
    }
}

#[test]
fn processes_that_are_loaded_close_together_keep_their_stacks() {
    let report = of_log(
        "==71==ERROR: AddressSanitizer: attempting double-free on 0x502000000010 in thread T0:
    #0 0x560010001200 in free (/work/grid+0x1200)
    #1 0x560010002300 in drop /src/grid.c:9:5
0x502000000010 is located 0 bytes inside of 8-byte region [0x502000000010,0x502000000018)
freed by thread T0 here:
==72==ERROR: LeakSanitizer: detected memory leaks
Direct leak of 64 byte(s) in 1 object(s) allocated from:
    #0 0x560012001100 in malloc (/work/grid+0x1100)
    #1 0x560012002500 in keep /src/grid.c:30:5
    #0 0x560010001200 in free (/work/grid+0x1200)
    #1 0x5600100022f0 in drop /src/grid.c:8:5
previously allocated by thread T0 here:
    #0 0x560010001100 in malloc (/work/grid+0x1100)
    #1 0x5600100022e0 in drop /src/grid.c:7:5
SUMMARY: AddressSanitizer: double-free /src/grid.c:9:5 in drop
SUMMARY: AddressSanitizer: 64 byte(s) leaked in 1 allocation(s).
",
    );
    assert_eq!(bugs(&report), ["direct-leak grid.c:30", "double-free grid.c:9"]);
    let twice = at(&report, "grid.c", "9");
    let lines = ["freed_at", "allocated_at"].map(|stack| related(twice, stack, "grid.c"));
    assert_eq!(lines, [Some(8), Some(7)]);
}
