//! Ascend dumps and logs from end to end.
//!
//! No Ascend compiler can be installed, so the kernel here is a stand-in: the host assembler's
//! line table in a file marked as Ascend's.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use wavetrap_testkit::{corpus, run, tempdir, tool};

use crate::support::{causes, explain, explain_text};

const MACHINE: [u8; 2] = [0x29, 0x10];
const BASE: u64 = 0x12c0_4120_0000;
const CODE: [u8; 0x100] = [7; 0x100];
const LOG: &str = "[ERROR] RUNTIME(77,python3):2026-01-02-03:04:05.000.000 [a.cc:1]77 f:The error \
    from device(chipId:2, dieId:0), serial number is 9, there is an fftsplus aivector error \
    exception, core id is 4, error code = 0x200000000, dump info: pc start: 0x12c041200080, \
    current: 0x12c0412000f0, vec error info: 0x77, mte error info: 0x24, ifu error info: 0.\n\
    [ERROR] RUNTIME(77,python3):2026-01-02-03:04:05.000.000 [a.cc:2]77 g:Aicore kernel execute \
    failed, device_id=2, stream_id=6, task_id=1, fault kernel_name=add_0_mix_aic, program id=1.\n";

/// The vector entry is at 0x80, with line 20 up to 0xc0 and line 21 after it.
fn kernel(folder: &Path) -> Option<Vec<u8>> {
    let function = |name: &str, line: u32| {
        let half = |line| format!(".loc 1 {line}\nnop\n.skip 0x3f\n");
        format!(
            ".type {name},@function\n{name}:\n{}{}.size {name},0x80\n",
            half(line),
            half(line + 1)
        )
    };
    let source = format!(
        ".file 1 \"add.cpp\"\n{}{}",
        function("add_0_mix_aic", 10),
        function("add_0_mix_aiv", 20)
    );
    std::fs::write(folder.join("k.s"), source).unwrap();
    let options =
        ["-g", "-nostdlib", "-static", "-Wl,-Ttext=0,-e0,--build-id=none", "k.s", "-o", "k"];
    run(Command::new(tool("cc")?).current_dir(folder).args(options));
    let elf = wavetrap_binary::Elf::parse(std::fs::read(folder.join("k")).unwrap().into()).unwrap();
    let mut bytes = elf.bytes().to_vec();
    bytes[18..20].copy_from_slice(&MACHINE);
    bytes[elf.section_by_name(".text").unwrap().offset as usize..][..CODE.len()]
        .copy_from_slice(&CODE);
    Some(bytes)
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// An A2 dump of device 2, whose AIV 4 wrote out of range at 0x90. It embeds no object.
pub fn dump() -> Vec<u8> {
    let region = |fields: &[u64]| [words(fields), vec![0; 232 - 8 * fields.len()]].concat();
    let register = |(id, value): (u64, u64)| words(&[id, 8 << 56, value, 0]);
    let regions = [
        region(&[0x9000, 8, 101 << 32 | 2]),
        region(&[0x12c0_c000_0000, 16, 3 << 32 | 3, 2, 2, 4]),
        region(&[BASE, 0x100, 103 << 32 | 4]),
    ];
    let sections = [
        ("devtbl", words(&[0, 0, 1 << 4, 0, 5 << 32 | 2])),
        ("global", words(&[0x12c0_c000_0000])),
        ("global", vec![0; 16]),
        ("global", CODE.to_vec()),
        ("auxinfo.global", regions.concat()),
        ("kernel_info", b"\x05\0\0\0add_0".to_vec()),
        (
            "regs.29",
            [(64, BASE + 0xf0), (0x704, 2), (0x730, 0x24), (0x734, 0)].map(register).concat(),
        ),
    ];
    let (mut file, mut table, mut names) = (vec![0; 64], vec![0; 64], vec![0]);
    let mut add = |file: &mut Vec<u8>, name_at: usize, data: &[u8]| {
        table.extend(words(&[
            1 << 32 | name_at as u64,
            0,
            0,
            file.len() as u64,
            data.len() as u64,
            0,
            0,
            0,
        ]));
        file.extend(data);
    };
    for (name, data) in &sections {
        add(&mut file, names.len(), data);
        names.extend(format!(".ascend.{name}\0").bytes());
    }
    add(&mut file, 0, &names);
    let (table_at, count) = (file.len() as u64, sections.len() as u64 + 2);
    let sizes = (count - 1) << 48 | count << 32 | 64 << 16;
    file[..64].copy_from_slice(&words(&[
        0x0001_0102_464c_457f,
        0,
        0x1_1029_0004,
        0,
        0,
        table_at,
        64 << 32,
        sizes,
    ]));
    [file, table].concat()
}

#[test]
fn a_log_a_dump_and_a_kernel_give_one_line_in_every_combination() {
    let folder = tempdir().unwrap();
    let Some(kernel) = kernel(folder.path()) else { return };
    let write = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let (log, object) = (write("plog-77_1.log", LOG.as_bytes()), write("add.o", &kernel));
    let core = write("add_0.6.1.20260102030405000.core", &dump());
    for paths in [&[&log, &object][..], &[&core, &object], &[&log, &core, &object]] {
        let report = explain(paths);
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        assert_eq!(
            (&cause["kind"], &cause["access"]),
            (&json!("illegal_address"), &json!("write"))
        );
        assert_eq!(
            (&cause["pc"], &cause["source"]["line"]),
            (&json!("0x12c041200090"), &json!(20))
        );
        assert_eq!(cause["units"], json!([{"core_type": "AIV", "core": 4}]));
    }
    assert_eq!(causes(&explain([&log, &core]))[0]["pids"], json!([77]));
    let alone = explain_text([&core]);
    assert!(alone.contains("(output tensor [2, 4])") && alone.contains("+0x90"), "{alone}");
    assert!(alone.contains("give the kernel's .o"), "{alone}");
    let cut = explain_text([write("cut.core", &dump()[..200])]);
    assert!(cut.contains("truncated") && cut.contains("AIV 4"), "{cut}");
}

#[test]
fn the_constructed_dumps_give_the_users_line() {
    for (name, line) in
        [("a2_aiv_mte", json!(567)), ("a2_mix_cube", json!(109)), ("a5_su_trap", json!(null))]
    {
        let Some(path) = corpus(&format!("ascend/constructed/{name}.core")) else { return };
        let report = explain([path]);
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        assert_eq!(cause["source"]["line"], line);
    }
}

#[test]
fn each_real_log_has_one_cause() {
    let Some(logs) = corpus("ascend/logs") else { return };
    for log in std::fs::read_dir(&logs).unwrap() {
        let report = explain([log.unwrap().path()]);
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        assert_eq!((&cause["vendor"], &cause["device"]["ordinal"]), (&json!("ascend"), &json!(0)));
    }
    assert!(explain_text([logs.join("a2_trap_gatherv3.plog")]).contains("gather_v3_base.h:137"));
}
