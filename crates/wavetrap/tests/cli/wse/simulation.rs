//! A stand-in for the folder of a run. The host's assembler and linker write the ELF files and
//! their DWARF, and a tracer that barectf generates writes the streams.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::json;
use wavetrap_testkit::{root, run, tempdir, tool};

use crate::support::Job;

pub const START: &str = "@0 GITREV=0000000000000000000000000000000000000000, GITCLEAN=1\n\
    @0 dimX=4, dimY=2\n@0 Invocation key is: simA\n\
    @0 SimTraceCtf, flags:  wavelets=0 landing=1 inst=1 switch_positions=0 stalls=1\n";
pub const IDLE: &str = "@90 No data movement in the last 50 cycles; stopping.\n";

/// The folder with `tracer` and its `metadata`.
pub fn tracer() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    tool("barectf")?;
    Some(FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tracer");
        fs::create_dir_all(&folder).unwrap();
        run(Command::new(root().join("crates/vendors/cerebras/tests/tracer/build")).arg(&folder));
        folder
    }))
}

/// `script` has an event on each line, as `tracer.c` takes them.
pub fn stream(script: &str, packet_bytes: usize) -> Option<Vec<u8>> {
    let job = Job::with(&[("script", script)]);
    let mut tracer = Command::new(tracer()?.join("tracer"));
    let script = File::open(job.path().join("script")).unwrap();
    let output = tracer.arg(packet_bytes.to_string()).stdin(script).output().unwrap();
    assert!(output.status.success());
    Some(output.stdout)
}

/// Task 14 is `relay`. Word 0x80 is line 10 of its source, and word 0x90 is line 20.
pub fn program(tile: u64, flags: u8, route: u16, route_json: &str) -> Vec<u8> {
    let description = format!(
        r#"{{"filename":"relay.csl","color_info":[{{"id":5,"known_names":["data"]{route_json}}}]}}"#
    );
    let source = format!(
        r#".file 1 "/src/relay.csl"
        .text
        .type relay, %function
        relay: .loc 1 10; nop; .org 0x20; .loc 1 20; nop; .org 0x40
        .size relay, 0x40
        .type SPILL_relay0, %object
        SPILL_relay0: .short 0
        .size SPILL_relay0, 2
        .section .note, "", %note; .long 9, 8, 1; .asciz "Cerebras"; .balign 4; .long 4, 2
        .section .pe_debug_info; .ascii {description:?}
        .section .fabric_routes; .fill 5, 2, 0; .short {route}; .fill 18, 2, 0
        .section .task_table
        .rept 14; .long 0x88f0068f, 0x8068068f; .endr; .long 0, 0x80 << 6
        "#
    );
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("pe.s"), source.replace("; ", "\n")).unwrap();
    fs::write(folder.path().join("pe.ld"), "SECTIONS { .text 0x100 : { *(.text) } }").unwrap();
    for command in ["as -o pe.o pe.s", "ld -N -T pe.ld -o pe.elf pe.o"] {
        run(Command::new("sh").args(["-c", command]).current_dir(folder.path()));
    }
    let mut elf = fs::read(folder.path().join("pe.elf")).unwrap();
    (elf[18], elf[19], elf[48]) = (248, 0, flags);
    let first_physical_address = 64 + 24;
    elf[first_physical_address..][..8].copy_from_slice(&(tile << 40 | 1 << 20 | 1).to_le_bytes());
    elf
}

/// On a 4x2 fabric, color 5 goes from P0.0 through P1.0 to P2.0, which also sends it to itself.
pub fn compiled() -> Job {
    static PROGRAMS: OnceLock<[Vec<u8>; 3]> = OnceLock::new();
    let programs = PROGRAMS.get_or_init(|| {
        [(0, 0x202), (1, 0x022), (2, 0x230)].map(|(tile, route)| program(tile, 1, route, ""))
    });
    let job = Job::with(&[("out/out.json", "{}")]);
    // A file's number is no coordinate.
    for (number, program) in programs.iter().rev().enumerate() {
        job.write(&format!("out/bin/out_{number}_0.elf"), program);
    }
    job
}

pub fn logged(lines: &str) -> Job {
    let job = compiled();
    job.write("sim.log", format!("{START}{lines}").as_bytes());
    job
}

pub fn summary(key: &str) -> Vec<u8> {
    let map: Vec<_> = (0..8)
        .map(|tile| json!({"tileId": tile, "streamId": if tile == 7 { -1 } else { 0 }}))
        .collect();
    json!({"xsize": 4, "ysize": 2, "traceFiles": 1, "ident": key, "streamMap": map})
        .to_string()
        .into()
}

pub fn traced(lines: &str, script: &str) -> Option<Job> {
    let job = logged(lines);
    job.write("simfab_traces/stream0", &stream(script, 256)?);
    job.write("simfab_traces/metadata", &fs::read(tracer()?.join("metadata")).unwrap());
    job.write("simfab_traces/global_simdata.json", &summary("simA"));
    Some(job)
}

/// One wavelet crosses the row. P0.0 sends it and ends, and P2.0 stops halfway through its task.
pub const RELAY: &str = "\
    dispatch 8 0 0 0 1 0 0x80 14 255 0 MOVRI
    pipe 8 0 0 0 -1 -1 -1 -1 2 255 255 255 255
    dispatch 9 0 1 0 3 0 0x90 14 4 1 FMOV32
    dispatch 9 2 0 0 1 0 0x80 14 255 0 MOVRI
    pipe 10 0 0 0 42 -1 -1 -1 4 255 255 0 0
    pipe 11 0 1 0 7 7 -1 -1 4 255 255 0 0
    landing 11 0x500000001 0 0x3f80 0xc000 0x2c85
    backpressure 11 1 1 0
    pipe 12 0 1 1 8 8 -1 -1 4 255 255 0 0
    landing 12 0x500000001 1 0x3f80 0xc000 0x2885
    pipe 13 0 1 2 9 9 -1 -1 4 255 255 0 0
    landing 13 0x500000001 2 0x3f80 0xc000 0x2885
    landing 14 0x1600000000 1 0 100 0xb0b6
    dispatch 15 2 1 0 4 0 0x90 14 255 0 FADDS
";
