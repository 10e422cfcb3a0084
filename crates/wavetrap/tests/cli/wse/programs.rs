//! What is read from ELF files alone, and the commands that read nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use wavetrap_testkit::{damaged, run};

use super::simulation::{compiled, program};
use super::{assert_has, assert_refused, wse, wse_json};
use crate::support::{Job, wavetrap};

#[test]
fn symbol_info_has_the_vendors_layout() {
    let job = compiled();
    let shown = wse(job.path(), "symbol-info --artifact_dir out --x 0 --y 0 show");
    let expected = "PE0.0 <relay.csl, out/bin/out_2_0.elf>\n# routes\nroute 5: ....R -> .E...\n\
        # colors\ndata: 5\n# tasks\ntask 14: relay\n# symbols\nrelay\n";
    assert_eq!(shown.stdout, expected);
    assert_eq!(
        wse(job.path(), "symbol-info --x 2 --y 0 show-routes").lines[1..],
        ["# routes", "route 5: W...R -> ....R"]
    );
    assert_has(&wse(job.path(), "symbol-info --all-symbols show-symbols").stdout, "SPILL_relay0");
    assert_eq!(
        wse_json(job.path(), "symbol-info --rect 1,0,3,2 show")["pes"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_wse3_route_comes_from_the_compilers_description() {
    let job = Job::with(&[]);
    job.write("pe.elf", &program(4, 2, 0x8010, r#","rx":["west"],"tx":["ramp","south"]"#));
    let shown = wse(job.path(), "symbol-info show");
    assert_has(&shown.stdout, "PE0.1 <relay.csl, pe.elf>");
    assert_has(&shown.stdout, "route 5: W.... -> ..S.R\n# colors\ndata: 5\n# symbols");
    assert_eq!(shown.status, Some(0));
    assert_has(&shown.stderr, "note: color 5 is sent south off the fabric, by P0.1");
}

#[test]
fn a_pe_that_is_not_there_is_named() {
    let job = compiled();
    assert_refused(job.path(), "symbol-info --x 4 --y 0 show", "P4.0 is outside the 4x2 fabric");
    assert_refused(
        job.path(),
        "symbol-info --x 3 --y 1 show",
        "no program on P3.1; there is one on P0.0 to P2.0",
    );
    assert_refused(job.path(), "symbol-info --x 1 show", "both --x and --y");
    assert_refused(Job::with(&[]).path(), "symbol-info show", "no ELF files from cslc");
}

#[test]
fn private_formats_are_refused_by_name() {
    let job = Job::with(&[("a/corefile.cs1_0", "?"), ("b/simfab_trace.json", "{}")]);
    assert_refused(
        job.path(),
        "symbol-info --artifact_dir a show",
        "corefile.cs1_0: a Cerebras core file",
    );
    assert_refused(
        job.path(),
        "instr-trace --artifact_dir b --x 0 --y 0 tasks",
        "a simfab JSON trace",
    );
    let mut core = program(0, 1, 0, "");
    core[16] = 4;
    for path in [job.write("dump.elf", &core), job.path().join("a/corefile.cs1_0")] {
        let output = wavetrap().arg("explain").arg(path).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_has(&String::from_utf8_lossy(&output.stderr), "a Cerebras core file");
    }
}

#[test]
fn the_map_is_drawn_twice() {
    let job = compiled();
    let shown = wse(job.path(), "map --color 5 --svg map.svg");
    assert_has(&shown.stdout, "color 5 (data) on the 4x2 fabric");
    assert_has(&shown.stdout, "   0     S--->+--->B\n");
    let picture = fs::read_to_string(job.path().join("map.svg")).unwrap();
    assert_has(&picture, "<title>P1.0: W.... -&gt; .E...</title>");
    assert_eq!(picture.matches("rotate(0)").count(), 2);
    let parse = "import xml.dom.minidom as m; m.parse('map.svg')";
    run(std::process::Command::new("python3").args(["-c", parse]).current_dir(job.path()));
    assert_refused(job.path(), "map --color 6", "choose from [5]");
    assert_refused(job.path(), "map --color 5 --svg out/bin/out_0_0.elf", "left alone");
}

#[test]
fn a_damaged_program_spoils_only_itself() {
    let job = compiled();
    let whole = fs::read(job.path().join("out/bin/out_0_0.elf")).unwrap();
    for copy in damaged(&whole, &[16..120, 120..whole.len()], 40) {
        job.write("out/bin/out_0_0.elf", &copy);
        let shown = wse(job.path(), "symbol-info show");
        assert_eq!(shown.status, Some(0), "{}", shown.stderr);
        assert!(!shown.stdout.contains(|it: char| it.is_control() && it != '\n'));
    }
}

#[test]
fn symbolize_takes_byte_addresses() {
    let job = compiled();
    let elf = job.path().join("out/bin/out_0_0.elf");
    assert_has(&run(wavetrap().arg("symbolize").arg(elf).arg("0x120")), "relay.csl:20");
}

#[test]
fn compile_becomes_cslc() {
    let job = Job::with(&[]);
    let compile = || {
        let arguments = ["wse", "compile", "--arch=wse3", "a b.csl", "-o", "out"];
        wavetrap().env("PATH", job.path()).args(arguments).output().unwrap()
    };
    assert_has(&String::from_utf8_lossy(&compile().stderr), "cslc is not installed");
    let cslc = job.write("cslc", b"#!/bin/sh\nprintf '%s|' \"$@\"\nexit 7\n");
    fs::set_permissions(cslc, fs::Permissions::from_mode(0o755)).unwrap();
    let output = compile();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(7), &b"--arch=wse3|a b.csl|-o|out|"[..])
    );
    assert_has(&wse(job.path(), "visualize --artifact_dir out").stdout, "wse map");
}
