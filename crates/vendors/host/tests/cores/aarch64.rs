//! Cores that qemu writes for aarch64 programs, against gdb-multiarch.

use std::path::PathBuf;

use wavetrap_model::{Signal, Thread};
use wavetrap_testkit::tool;
use wavetrap_vendor::Context;

use crate::gdb;
use crate::program::{Program, dump, fault, line, names, open_with};

const SYSROOT: &str = "/usr/aarch64-linux-gnu";

fn build(flags: &str) -> Option<Program> {
    tool("qemu-aarch64").and(tool("gdb-multiarch"))?;
    Program::build("aarch64-linux-gnu-gcc", "crash.c", flags)
}

fn crash(program: &Program, how: &str) -> PathBuf {
    let (qemu, path) = (tool("qemu-aarch64").unwrap(), program.path.display());
    // The empty filter keeps the kernel's core of qemu itself small.
    let script = format!(
        "echo 0 >/proc/self/coredump_filter; {} -L {SYSROOT} -s 1048576 {path} {how}; \
         /bin/mv qemu_*.core ..; /bin/rm -f *; /bin/mv ../qemu_*.core .",
        qemu.display()
    );
    dump(&script, program, &[("PMI_RANK", "3")]).expect("qemu wrote no core")
}

fn context() -> Context {
    Context { search_path: vec![SYSROOT.into()], ..Context::default() }
}

#[test]
fn frames_are_gdb_s() {
    for flags in ["-g -O0", "-g -O2 -static"] {
        let Some(program) = build(&format!("{flags} -no-pie")) else { return };
        for how in ["threads", "assert", "null"] {
            println!("{flags}: {how}");
            let core = crash(&program, how);
            let mut gdb = gdb::command("gdb-multiarch");
            gdb.args(["-iex", &format!("set sysroot {SYSROOT}")]);
            gdb::assert_same_frames(&*open_with(&core, &context()), gdb, &program.path, &core);
        }
    }
}

/// gdb is no oracle here: it loses its way at qemu's signal frames.
#[test]
fn signed_return_addresses_are_followed_through_a_handler() {
    let Some(program) = build("-g -O2 -mbranch-protection=pac-ret+leaf") else { return };
    let target = open_with(&crash(&program, "reraise"), &context());
    let event = fault(&*target);
    assert_eq!((event.signal, event.address), (Some(Signal(11)), Some(0x1230)));
    assert_eq!(names(&event.frames), ["store", "update", "relay", "step", "main"]);
    assert_eq!((event.frames[0].line, target.process().rank), (line("store"), Some(3)));
    assert!(names(&target.frames(Thread::default())).contains(&"raise_again"));
}
