//! `explain` on a real host core.

use std::process::Command;

use wavetrap_testkit::{root, run, tempdir, tool};

use crate::support::{causes, explain, explain_text};

#[test]
fn a_core_moved_with_its_program_names_the_rank_and_line() {
    let (Some(gcc), Some(gdb)) = (tool("gcc"), tool("gdb")) else { return };
    let scratch = tempdir().unwrap();
    let (built, moved) = (scratch.path().join("built"), scratch.path().join("moved"));
    std::fs::create_dir(&built).unwrap();
    let source = root().join("crates/vendors/host/tests/cores/programs/crash.c");
    std::fs::copy(source, built.join("crash.c")).unwrap();
    run(Command::new(gcc).current_dir(&built).args(["-g", "-O2", "-pthread", "crash.c"]));
    let mut gdb = Command::new(gdb);
    gdb.current_dir(&built).env_clear().env("PMI_RANK", "37");
    run(gdb.args(["-nx", "-batch", "-ex", "run", "-ex", "gcore core", "./a.out"]));
    std::fs::rename(&built, &moved).unwrap();

    let report = explain([&moved]);
    let [cause] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!([&cause["kind"], &cause["ranks"], &cause["address"]], ["segfault", "37", "0x1230"]);
    assert_eq!(cause["frames"][0]["function"], "store");
    let map = format!("--source-map={}={}", built.display(), moved.display());
    let text = explain_text([map.into(), moved.join("core")]);
    assert!(text.contains("*place = value;"), "{text}");
}

#[test]
fn only_damage_to_the_heap_is_put_down_to_an_earlier_write() {
    for (line, expected) in [
        ("free(): double free detected in tcache 2", "had been freed before"),
        ("*** buffer overflow detected ***: terminated", "about to write past"),
        ("*** stack smashing detected ***: terminated", "a local variable"),
        ("malloc(): corrupted top size", "the bad write was earlier"),
    ] {
        let job = crate::support::Job::with(&[("job.log", &format!("{line}\n"))]);
        let text = explain_text([job.path()]);
        assert!(text.contains(expected), "{text}");
    }
}
