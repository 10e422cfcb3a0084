//! `explain` on a simulation.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::assert_has;
use super::simulation::{IDLE, RELAY, START, compiled, logged, traced};
use crate::support::{Job, causes, explain, explain_text};

const OVERLAP: &str = "\
@52 ERROR: P2.0: Id: 2, Instr: 35,  Seq: 0, Pipe: 2, Msg: ERROR: S0DS stride 0 and overlaps DDS
@52 ERROR: P1.0: Id: 1, Instr: 31,  Seq: 0, Pipe: 2, Msg: ERROR: S0DS stride 0 and overlaps DDS
@52 FATAL: P2.0: Id: 2, Instr: 35,  Seq: 0, Pipe: 2, Msg: instruction post check failed at 0x0090
@52 FATAL: P1.0: Id: 1, Instr: 31,  Seq: 0, Pipe: 2, Msg: instruction post check failed at 0x0080
@53 Stopping due to fatal error: P1.0 (hwtile) P1.0: Id: 1, Instr: 31,  Seq: 0, Pipe: 2, Msg: instruction post check failed at 0x0080
";
pub const COLLISION: &str = "\
@13 ERROR: P2.0 (hwtile) wavelet C5 from Ramp: ctrl=0, idx=0000, data=0000 (+0.000(-15)), ident=0000020500000000
@13 ERROR: P2.0 (hwtile) wavelet C5 from West: ctrl=0, idx=0000, data=0000 (+0.000(-15)), ident=0000000500000001
@13 ERROR: P2.0 (hwtile) C5 arrived from Ramp and West on the same cycle
@13 FATAL: P2.0 (hwtile) C5: updateBaseBP: internal error
@14 Stopping due to fatal error: P2.0 (hwtile) P2.0 (hwtile) C5: updateBaseBP: internal error
";
const STALL: &str = "@900000 Stopping due to fatal error\n\
    @900000 CTF Stats: num_stalls_ = 4000000\n@900000 CTF Stats: num_inst_dispatch = 4\n";
const HOST_STALL: &str = "terminate called after throwing an instance of 'std::runtime_error'\n  \
    what():  the received length (0 bytes) is not expected (16 bytes), could be a kernel stall\n";

#[track_caller]
fn cause(report: &Value) -> &Value {
    let [cause] = causes(report)[..] else { panic!("{report:#}") };
    cause
}

#[test]
fn the_first_error_of_the_last_run_has_its_line_from_any_path() {
    let job = logged(&format!("{COLLISION}{START}{OVERLAP}"));
    let (folder, log, out) = (job.path(), &*job.path().join("sim.log"), &*job.path().join("out"));
    for paths in [&[folder][..], &[log], &[out], &[log, out, folder]] {
        let report = explain(paths);
        let cause = cause(&report);
        assert_eq!((&cause["source"]["line"], &cause["pc"]), (&json!(10), &json!("0x80")));
        assert_eq!(cause["units"], json!([{"x": 1, "y": 0}, {"x": 2, "y": 0}]));
    }
    assert_has(&explain_text([folder]), "P1.0 at relay.csl:10; P2.0 at relay.csl:20");
    let apart = Job::with(&[("failed.txt", &format!("{START}{OVERLAP}"))]);
    assert_eq!(cause(&explain([apart.path(), compiled().path()]))["source"]["line"], 10);
    assert!(causes(&logged(&format!("{OVERLAP}{START}{IDLE}")).explain()).is_empty());
}

#[test]
fn programs_of_another_run_give_no_line() {
    let resized = compiled();
    resized.write("sim.log", format!("{}{OVERLAP}", START.replace("dimX=4", "dimX=9")).as_bytes());
    let rebuilt = logged(OVERLAP);
    let log = File::options().write(true).open(rebuilt.path().join("sim.log")).unwrap();
    log.set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    let renamed = logged(&format!("@0 Reading ELF file /gone/out_big/bin/out_0_0.elf\n{OVERLAP}"));
    let doubled = logged(OVERLAP);
    doubled.write(
        "out/bin/out_9_0.elf",
        &fs::read(doubled.path().join("out/bin/out_0_0.elf")).unwrap(),
    );
    for (job, words) in [
        (resized, "their fabric is 4x2, not 9x2"),
        (rebuilt, "newer than"),
        (renamed, "the run loaded /gone/out_big"),
        (doubled, "left from another build"),
    ] {
        assert_eq!(cause(&job.explain())["source"], Value::Null);
        assert_has(&explain_text([job.path()]), words);
    }
}

#[test]
fn a_collision_has_both_senders_and_their_routes() {
    let job = logged(COLLISION);
    assert_eq!(cause(&job.explain())["kind"], "fabric_collision");
    let text = explain_text([job.path()]);
    assert_has(&text, "its own wavelet met one from the west sent by P0.0");
    assert_has(&text, "P0.0 [....R -> .E...], P1.0 [W.... -> .E...], P2.0 [W...R -> ....R]");
    assert!(!text.contains("updateBaseBP"));
}

#[test]
fn the_trace_places_instructions_that_the_log_only_numbers() {
    let reuse = "@15 FATAL: P2.0: Id: 2, Instr: 1, Seq: 0, Pipe: 2, Msg: trying to save into ut_instr[1], but overwriting Instr: 0\n";
    let Some(job) = traced(reuse, RELAY) else { return };
    assert_eq!(cause(&job.explain())["source"]["line"], 20);
    assert_has(&explain_text([job.path()]), "microthread held by relay relay.csl:10");
}

#[test]
fn a_stall_shows_where_each_pe_stopped_as_inferred() {
    for (ending, host) in [(STALL, ""), (STALL, HOST_STALL), (IDLE, HOST_STALL), (IDLE, "")] {
        let Some(job) = traced(ending, RELAY) else { return };
        job.write("host.log", host.as_bytes());
        let report = job.explain();
        assert_eq!(causes(&report).len(), usize::from((ending, host) != (IDLE, "")), "{report:#}");
        let first = &report["findings"][0];
        assert_eq!(
            (&first["kind"], &first["units"]),
            (&json!("hang"), &json!([{"x": 2, "y": 0}])),
            "{report:#}"
        );
        assert_eq!(first["inferred"], json!(["kind", "units", "source"]));
        let text = explain_text([job.path()]);
        assert_has(
            &text,
            "P2.0 stopped inside a task, at relay.csl:20 in relay: it ran FADDS at cycle 15",
        );
        assert_has(&text, "last received color 5 from the west at cycle 13");
        assert_has(&text, "P0.0 ended a task");
        assert_has(&text, "no instruction of P1.0");
    }
    assert_eq!(cause(&logged(STALL).explain())["units"], json!([]));
}

#[test]
fn what_the_host_saw_is_not_a_second_cause() {
    let job = logged(COLLISION);
    let stop = COLLISION.lines().last().unwrap().trim_start_matches("@14 ");
    job.write("host.log", format!("what():  {stop}\n{HOST_STALL}").as_bytes());
    assert_eq!(cause(&job.explain())["kind"], "fabric_collision");
}

#[test]
fn a_log_meets_its_programs_however_it_was_saved() {
    let job = logged(OVERLAP);
    let plain = job.explain()["findings"].clone();
    assert!(plain[0]["source"]["line"].is_u64());
    for (form, saved) in crate::saved_forms::forms(&format!("{START}{OVERLAP}")) {
        job.write("sim.log", &saved);
        let report = job.explain();
        for field in ["summary", "source"] {
            assert_eq!(report["findings"][0][field], plain[0][field], "{form}");
        }
    }
}
