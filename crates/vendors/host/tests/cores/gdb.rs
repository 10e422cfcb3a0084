//! Every thread's frames against gdb's.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use wavetrap_model::{Frame, Target, Thread, base_name};
use wavetrap_testkit::run;

use crate::program::{Program, open};

pub fn command(gdb: &str) -> Command {
    let mut command = Command::new(gdb);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).args(["-nx", "-batch"]);
    command
}

#[derive(Debug)]
struct Line {
    /// Absent for a frame that shares the address of the one above.
    pc: Option<u64>,
    function: String,
    place: Option<String>,
}

/// `#1  0x55 in step (value=...) at crash.c:9`
fn parse(line: &str) -> Line {
    let rest = line.split_once(' ').unwrap().1.trim_start();
    let (pc, rest) = match rest.strip_prefix("0x").and_then(|rest| rest.split_once(" in ")) {
        Some((pc, rest)) => (u64::from_str_radix(pc.trim_end_matches(" [PAC]"), 16).ok(), rest),
        None => (None, rest),
    };
    let place = rest.rsplit_once(") at ").map(|(_, place)| base_name(place).to_owned());
    Line { pc, function: rest.to_owned(), place }
}

fn backtraces(mut gdb: Command, program: &Path, core: &Path) -> BTreeMap<u64, Vec<Line>> {
    // On some stacks gdb would go round for ever.
    gdb.args(["-iex", "set backtrace limit 200"]);
    let steps = ["set print frame-arguments presence", "echo ===\\n", "thread apply all bt"];
    let text = run(gdb.args(steps.iter().flat_map(|step| ["-ex", step])).arg(program).arg(core));
    let threads = text.split_once("===\n").unwrap().1.split("\nThread ").skip(1);
    let thread = |text: &str| {
        let id = text.split_once("LWP ").unwrap().1.split(')').next().unwrap().parse().unwrap();
        (id, text.lines().filter(|line| line.starts_with('#')).map(parse).collect())
    };
    threads.map(thread).collect()
}

/// `sum` of `mesh::Grid<int>::sum`. The two spell templates, scopes and glibc's aliases apart.
fn stem(function: &str) -> String {
    let mut depth = 0;
    let outside = function.chars().filter(|letter| {
        depth += i32::from(*letter == '<');
        let is_outside = depth == 0;
        depth -= i32::from(*letter == '>');
        is_outside
    });
    let plain = outside.collect::<String>();
    plain.rsplit("::").next().unwrap().trim_matches('_').replace("libc_", "").replace("new_", "")
}

fn agrees(ours: &Frame, theirs: &Line) -> bool {
    let is_named = |name: &String| theirs.function.contains(&stem(name));
    let same_name = match &ours.function {
        Some(_) => ours.function.iter().chain(&ours.symbol).any(is_named),
        None => theirs.function.starts_with("??"),
    };
    same_name
        && ours.short_place() == theirs.place
        && theirs.pc.is_none_or(|pc| ours.pc == Some(pc))
}

pub fn assert_same_frames(target: &dyn Target, gdb: Command, program: &Path, core: &Path) {
    let expected = backtraces(gdb, program, core);
    assert_eq!(target.unit_count(), expected.len());
    for thread in (0..target.unit_count()).map(Thread::of_unit) {
        let id = target.coordinates(thread).get("thread").unwrap().number().unwrap();
        let mut ours = target.frames(thread);
        // Of a tail call made from inlined code, gdb shows only the innermost function.
        ours.dedup_by(|outer, inner| outer.inferred && outer.pc == inner.pc);
        let theirs = &expected[&id];
        // gdb goes on past `main` when a Fortran program was inlined into it.
        let main = theirs.iter().position(|line| line.function.starts_with("main ("));
        let theirs = &theirs[..main.map_or(theirs.len(), |main| main + 1)];
        let same = ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agrees(a, b));
        let ours: Vec<_> = ours.iter().map(|frame| format!("{:x?} {frame}", frame.pc)).collect();
        let theirs: Vec<_> =
            theirs.iter().map(|line| format!("{:x?} {}", line.pc, line.function)).collect();
        assert!(same, "{}\nours: {ours:#?}\ngdb's: {theirs:#?}", core.display());
    }
    assert_eq!(target.problems(), [""; 0]);
}

fn compare(compiler: &str, source: &str, builds: &[&str], crashes: &[&str]) {
    for flags in builds {
        let Some(program) = Program::build(compiler, source, flags) else { return };
        for how in crashes {
            println!("{compiler} {flags}: {how}");
            let core = program.crash(how);
            assert_same_frames(&*open(&core), command("gdb"), &program.path, &core);
        }
    }
}

#[test]
fn c_with_threads_handlers_and_tail_calls() {
    let crashes = ["threads", "assert", "reraise", "null", "vdso"];
    compare("gcc", "crash.c", &["-g -O0", "-g -O2"], &crashes);
}

#[test]
fn c_stripped_static_and_from_other_tools() {
    let builds = [
        "-O2 -s",
        "-O2",
        "-g -O2 -static",
        "-gdwarf-4 -O2 -no-pie -fno-asynchronous-unwind-tables",
    ];
    compare("gcc", "crash.c", &builds, &["threads"]);
    // gdb 13 does not read clang's record of a tail call.
    let flags = "-g -O2 -fuse-ld=lld -gz=zlib -fno-optimize-sibling-calls";
    compare("clang-19", "crash.c", &[flags], &["threads"]);
}

#[test]
fn cpp() {
    compare("g++", "crash.cpp", &["-g -O0", "-g -O2"], &["", "throw"]);
}

#[test]
fn fortran() {
    compare("gfortran", "crash.f90", &["-g -O0", "-g -O2", "-O2 -s"], &[""]);
}

#[test]
fn a_core_that_gdb_wrote() {
    let Some(program) = Program::c("-g -O2") else { return };
    let core = program.gcore("threads", &["run"], &[]);
    assert_same_frames(&*open(&core), command("gdb"), &program.path, &core);
}
