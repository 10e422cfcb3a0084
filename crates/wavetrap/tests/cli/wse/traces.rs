//! The commands that read a trace.

use std::fs;

use serde_json::{Value, json};

use super::simulation::{IDLE, RELAY, START, logged, stream, summary, traced};
use super::{assert_has, assert_refused, wse, wse_json};

const WAVELETS: &str = "wavelet-trace --x 1 --y 0 trace";

#[test]
fn instructions_have_their_values_lines_and_summary() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    let shown = wse(job.path(), "instr-trace --x 0 --y 0 trace");
    let expected = "\
==================================================
Showing instruction trace on P0.0
==================================================
  cycle  opaddr    opname    dest      src0     src1    src2    // source
-------  --------  --------  --------  -------  ------  ------  ---------------
      8  0x80      MOVRI     ? (0x2a)                           // relay.csl:10
      9  0x90      FMOV32    ? (0x7)   ? (0x7)                  // relay.csl:20
     12  0x90      FMOV32    ? (0x8)   ? (0x8)                  // relay.csl:20
     13  0x90      FMOV32    ? (0x9)   ? (0x9)                  // relay.csl:20

Summary:
cycles (%)    opaddr    instruction
------------  --------  -------------
4 (100%)                ALL
3 (75.00%)    0x90      FMOV32
1 (25.00%)    0x80      MOVRI
";
    assert_eq!((shown.stdout.as_str(), shown.stderr.as_str()), (expected, ""));
    assert_eq!(
        wse(job.path(), "instr-trace --x 0 --y 0 tasks").lines[3..],
        ["[14]", "task 14: relay"]
    );
    assert_eq!(wse(job.path(), "instr-trace --x 0 --y 0 uthreads").lines[3..], ["[4]"]);
    assert_eq!(wse(job.path(), "instr-trace --x 2 --y 0 uthreads").lines[3..], ["[]"]);
    for (filter, cycles) in [("--uthread 4", 3), ("--task 14", 4), ("--task 3", 0)] {
        assert_eq!(
            wse_json(job.path(), &format!("instr-trace --x 0 --y 0 trace {filter}"))["cycles"],
            cycles
        );
    }
    assert_eq!(
        wse(job.path(), "profile").lines[3..],
        ["4 66.67% 2 relay.csl:20 relay", "2 33.33% 2 relay.csl:10 relay"]
    );
}

#[test]
fn a_microthread_keeps_its_instruction_however_long_it_waits() {
    let others = (1..200).map(|uid| format!("dispatch {uid} 0 {uid} 0 1 0 0x80 14 255 0 JMP\n"));
    let script = format!(
        "dispatch 0 0 0 0 2 0 0x90 14 1 0 FADDS\n{}pipe 500 0 0 0 1 -1 -1 -1 6 0 0 0 0\npipe 501 0 0 1 2 -1 -1 -1 6 0 0 0 0",
        others.collect::<String>()
    );
    let Some(job) = traced(IDLE, &script) else { return };
    let shown = wse(job.path(), "instr-trace --x 0 --y 0 trace --uthread 1");
    assert_eq!(
        shown.lines[6..8],
        ["500 0x90 FADDS ? (0x1) // relay.csl:20", "501 0x90 FADDS ? (0x2) // relay.csl:20"]
    );
    assert_has(&shown.stdout, "2 (100%)");
}

#[test]
fn wavelets_come_in_every_format() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    let shown = wse(job.path(), WAVELETS);
    assert_eq!(shown.lines[0], "Showing wavelets received at router on P1.0 for all colors");
    assert_eq!(
        shown.lines[2..],
        ["cycle color link ctrl wvlt(i16)", "12 5 W 0 16256,-16384", "14 22 W 1 0,100"]
    );
    let formats = [
        ("f16", "1.875,-2.0"),
        ("f32", "1.0058594"),
        ("i16,f16", "16256,-2.0"),
        ("hex", "0x3f80c000"),
    ];
    for (format, value) in formats {
        let shown =
            wse(job.path(), &format!("wavelet-trace --x 1 --y 0 --color 5 --fmt {format} trace"));
        assert_eq!(shown.lines[1], "Showing wavelets received at router on P1.0 for color(s) (5,)");
        assert_eq!(shown.lines[4..], [format!("12 5 W 0 {value}")]);
    }
    let row = wse_json(job.path(), "wavelet-trace --rect 0,0,3,1 --color 5 trace");
    let links: Vec<&Value> =
        row["wavelets"].as_array().unwrap().iter().map(|it| &it["link_code"]).collect();
    assert_eq!((json!(links), &row["notes"]), (json!([4, 0, 0]), &json!([])));
}

#[test]
fn a_link_that_the_route_does_not_have_is_noted() {
    let Some(job) = traced(IDLE, "landing 12 0 1 0 0 0x2b85") else { return };
    assert_has(&wse(job.path(), WAVELETS).stderr, "link N (code 3) disagrees with the route");
}

#[test]
fn a_wavelet_is_followed_from_any_of_its_hops() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    for choice in ["--x 1 --y 0 --cycle 12", "--x 2 --y 0", "--ident 0000000500000001"] {
        let shown = wse(job.path(), &format!("follow --fmt hex {choice}"));
        assert_eq!(shown.lines[0], "wavelet 0x500000001 of color 5, sent by P0.0");
        let hops = [
            "11 P0.0 R 0x3f80c000 ....R -> .E...",
            "12 P1.0 W 0x3f80c000 W.... -> .E...",
            "13 P2.0 W 0x3f80c000 W...R -> ....R",
        ];
        assert_eq!(shown.lines[3..], hops);
    }
    assert_refused(job.path(), "follow --ident 9", "no wavelet 0x9");
}

#[test]
fn the_timeline_has_tasks_microthreads_and_wavelets() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    wse_json(job.path(), "perfetto --x 0 --y 0 --output t.json");
    let timeline: Value =
        serde_json::from_slice(&fs::read(job.path().join("t.json")).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] != "M");
    let events: Vec<Value> = events.map(|it| json!([it["name"], it["ts"], it["dur"]])).collect();
    let expected = json!([
        ["relay relay.csl:10", 8, 1],
        ["from ramp", 11, null],
        ["task 14: relay", 8, 2],
        ["relay relay.csl:20", 9, 1],
        ["FMOV32 relay relay.csl:20", 9, 5],
    ]);
    assert_eq!(json!(events), expected);
    assert_refused(job.path(), "perfetto --output sim.log", "left alone");
}

const DEBUG_LINES: &str = "\
@8 P0.0: Id: 0, Instr: 3,  Seq: 0, Pipe: 3, Msg: [IS OP] | 0x0090: T14.UT2 P0? FMACS Dest:[DDS1] Src0:[S0DS1] Src1: Src2:R13,R12
@9 P0.0: Id: 0, Instr: 0,  Seq: 0, Pipe: 6, Msg: [EX OP] IDLE
@11 P0.0: Id: 0, Instr: 3,  Seq: 0, Pipe: 6, Msg: [EX OP] | 0x0090: T14.UT2 FMACS Dest:3f800000 Src0:00000002 Src2:00000003 [     ] U0
@12 P0.0: Id: 0, Instr: 3,  Seq: 1, Pipe: 6, Msg: [EX OP] | 0x0090: T14.UT2 FMACS Dest:ffffffff Src0:00000004 Src2:00000003 [  x  ] U1
@12 P1.0 (hwtile) landing C5 from link W, ctrl=0, idx=0001, data=00b0 (+0.000(-15)), half=0, ident=0000000500000000, lf=0
";

#[test]
fn the_debug_lines_of_the_last_run_are_a_trace_too() {
    let earlier = DEBUG_LINES.replace("FMACS", "OLD").replace("C5", "C6");
    for line_end in ["\n", "\r\n"] {
        let job =
            logged(&format!("{earlier}{IDLE}{START}{DEBUG_LINES}{IDLE}").replace('\n', line_end));
        let shown = wse(job.path(), "instr-trace --x 0 --y 0 trace --uthread 2");
        let rows = [
            "8 0x90 FMACS [DDS1] (0x3f800000) [S0DS1] (0x2) R13,R12 (0x3) // relay.csl:20",
            "12 0x90 FMACS [DDS1] (0xffffffff) [S0DS1] (0x4) R13,R12 (0x3) // relay.csl:20",
            "",
        ];
        assert_eq!((&shown.lines[5..8], shown.stderr.as_str()), (&rows.map(String::from)[..], ""));
        assert_eq!(wse(job.path(), WAVELETS).lines[3..], ["12 5 W 0 1,176"]);
        assert_refused(job.path(), &format!("{WAVELETS} --from ctf"), "the trace is missing");
    }
}

#[test]
fn a_damaged_trace_gives_what_it_has_and_says_what_it_lacks() {
    let Some(job) = traced(&format!("{IDLE}@90 CTF Stats: num_inst_dispatch = 4\n"), RELAY) else {
        return;
    };
    let whole = stream(RELAY, 256).unwrap();
    let mut unknown = whole.clone();
    unknown[52] = 9;
    let dropping = format!("{RELAY}full 1\n{}full 0\n{RELAY}", "backpressure 1 1 1 1\n".repeat(20));
    for (stream, words) in [
        (whole[..whole.len() - 200].to_vec(), "stream0: cut short inside a packet"),
        (whole[..whole.len() - 256].to_vec(), "the log counts 4"),
        (unknown, "event id 9 is not in the metadata"),
        (stream(&dropping, 256).unwrap(), "the simulator discarded"),
    ] {
        job.write("simfab_traces/stream0", &stream);
        let shown = wse(job.path(), WAVELETS);
        assert_eq!((shown.status, shown.lines[3].as_str()), (Some(0), "12 5 W 0 16256,-16384"));
        assert_has(&shown.stderr, words);
    }
}

#[test]
fn a_trace_that_is_not_this_runs_is_not_shown() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    job.write("simfab_traces/stream1", &stream("landing 1 0 1 0 0 0x80", 256).unwrap());
    let shown = wse(job.path(), WAVELETS);
    assert_eq!(shown.lines.len(), 5);
    assert_has(&shown.stderr, "stream1: left from another run");
    assert_refused(job.path(), "instr-trace --x 3 --y 0 trace", "no program on P3.0");
    assert_refused(job.path(), "wavelet-trace --x 3 --y 1 trace", "did not trace P3.1");
    assert_refused(job.path(), "wavelet-trace --x 0 --y 2 trace", "outside the 4x2 fabric");

    let metadata = fs::read_to_string(job.path().join("simfab_traces/metadata")).unwrap();
    job.write("simfab_traces/metadata", metadata.replace("switch_pos_trace", "other").as_bytes());
    assert_refused(job.path(), WAVELETS, "metadata: stale");
    fs::remove_file(job.path().join("simfab_traces/stream0")).unwrap();
    assert_refused(job.path(), WAVELETS, "stream0: the trace is missing");
    job.write("simfab_traces/global_simdata.json", &summary("simB"));
    assert_refused(job.path(), WAVELETS, "simfab_traces: left from another run");
}
