//! Real jobs under Open MPI, with gcc's and clang's sanitizers.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use wavetrap_testkit::{root, run, tool};

use super::{at, bugs, noise, of_log, range, related};
use crate::support::{Job, causes, explain};

const FILE: &str = "planted.c";

fn source(name: &str) -> PathBuf {
    root().join("crates/wavetrap/tests/sanitizers").join(name)
}

fn line(comment: &str) -> u32 {
    let mut lines = include_str!("../../sanitizers/planted.c").lines();
    lines.position(|line| line.ends_with(&format!("// {comment}"))).unwrap() as u32 + 1
}

struct Program {
    folder: Job,
    sanitizer: &'static str,
}

impl Program {
    fn build(compiler: &str, sanitizer: &'static str) -> Option<Self> {
        let (compiler, mpicc, folder) = (tool(compiler)?, tool("mpicc")?, Job::with(&[]));
        let checks = if sanitizer == "address" { "address,undefined" } else { sanitizer };
        let mut build = Command::new(mpicc);
        build.current_dir(folder.path()).env("OMPI_CC", compiler).arg(source(FILE));
        build.args(["-g", "-pthread", "-o", "planted", &format!("-fsanitize={checks}")]);
        run(build.args((sanitizer == "memory").then_some("-fsanitize-memory-track-origins")));
        let mut shim = Command::new("cc");
        shim.current_dir(folder.path()).arg(source("loopback.c"));
        run(shim.args(["-shared", "-fPIC", "-o", "loopback.so"]));
        Some(Self { folder, sanitizer })
    }

    /// Runs the job, and gives the path of its log.
    fn launch(&self, flags: &[&str], options: &str) -> PathBuf {
        let mut mpirun = Command::new("mpirun");
        mpirun.current_dir(self.folder.path()).env_remove("DEBUGINFOD_URLS");
        mpirun.env("LD_PRELOAD", self.folder.path().join("loopback.so"));
        // Open MPI jobs that start together race to make the same folder.
        mpirun.env("TMPDIR", self.folder.path());
        for (name, value) in [
            ("pml", "ob1"),
            ("btl", "self,vader"),
            ("mpi_yield_when_idle", "1"),
            ("oob_tcp_if_include", "lo"),
            ("orte_abort_on_non_zero_status", "0"),
        ] {
            mpirun.args(["--mca", name, value]);
        }
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "240", "-n", "6"]);
        mpirun.args(flags).args(["env", "-u", "LD_PRELOAD", &format!("ASAN_OPTIONS={options}")]);
        let output = mpirun.args(["./planted", self.sanitizer]).output().unwrap();
        self.folder.write("job.log", &[output.stdout, output.stderr].concat())
    }

    /// Checks a run with tags and one without, and gives the report of the first.
    fn gives(&self, planted: &[(&str, &str, &str)]) -> Value {
        let [tagged, _] = [true, false].map(|has_tags| {
            let log = self.launch(if has_tags { &["--tag-output"] } else { &[] }, "");
            let (report, log) = (explain([&log]), std::fs::read_to_string(log).unwrap());
            assert_eq!(found(&report), expected(planted, has_tags), "{log}");
            for (seed, mixed) in
                (0..if has_tags { 8 } else { 0 }).map(|seed| (seed, shuffled(&log, seed)))
            {
                // Where a stack could be another report's, the line or a leak is left out.
                let (found, all) = (found(&of_log(&mixed)), expected(planted, false));
                let is_of = |bug: &String, whole: &String| {
                    bug == whole || whole.starts_with(&format!("{bug} "))
                };
                let is_right = found.iter().all(|bug| all.iter().any(|it| is_of(bug, it)));
                let mut errors = all.iter().filter(|it| !it.contains("leak"));
                let has_all = errors.all(|it| found.iter().any(|bug| is_of(bug, it)));
                assert!(is_right && has_all, "seed {seed}: {found:?}\n{mixed}");
            }
            report
        });
        tagged
    }
}

/// A tagged log without its tags, and its ranks' writes in another order. A stack is one write.
fn shuffled(log: &str, seed: u64) -> String {
    let mut ranks = vec![Vec::<String>::new(); 6];
    let tag = wavetrap_logs::pattern!(r"\[[0-9]+,([0-9])\]<std...>:");
    for (found, text) in tag.captures_iter(log).zip(tag.split(log).skip(1)) {
        // By chance, two ranks' code may lie too close together for addresses alone to part them.
        let code = wavetrap_logs::pattern!(r"0x((?:5[56]|7.)[0-9a-f]{10})\b");
        let text = &*code.replace_all(text, format!("0x{}$1", &found[1]));
        let writes = &mut ranks[found[1].parse::<usize>().unwrap()];
        let is_more = text.trim_start().starts_with('#') && !text.trim_start().starts_with("#0 ");
        match writes.last_mut().filter(|last| is_more || !last.ends_with('\n')) {
            Some(last) => last.push_str(text),
            None => writes.push(text.to_owned()),
        }
    }
    let mut ranks: Vec<_> = ranks.into_iter().map(Vec::into_iter).collect();
    let (mut state, mut mixed) = (seed, String::new());
    while !ranks.is_empty() {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let index = (state >> 33) as usize % ranks.len();
        mixed.extend(ranks[index].by_ref().take(1 + (state >> 60) as usize));
        ranks.retain(|writes| writes.len() > 0);
    }
    mixed
}

/// Where two processes' races are printed at once, the kind of access cannot be told.
fn found(report: &Value) -> Vec<String> {
    bugs(report).iter().map(|bug| bug.replace("data-race write", "data-race")).collect()
}

fn expected(planted: &[(&str, &str, &str)], has_ranks: bool) -> Vec<String> {
    let describe = |(ranks, bug, comment): &(&str, &str, &str)| {
        let ranks = if has_ranks { format!("{ranks} ") } else { String::new() };
        format!("{ranks}{bug} {FILE}:{}", line(comment))
    };
    let mut bugs: Vec<String> = planted.iter().map(describe).collect();
    bugs.sort();
    bugs
}

const OF_ADDRESSES: [(&str, &str, &str); 5] = [
    ("0-1", "heap-buffer-overflow write", "overflow"),
    ("2", "heap-use-after-free read", "stale read"),
    ("3", "double-free", "second free"),
    ("4-5", "signed-integer-overflow", "wrap"),
    ("4-5", "direct-leak", "leak"),
];

fn finds_bad_addresses(compiler: &str) -> Option<Program> {
    let program = Program::build(compiler, "address")?;
    let report = program.gives(&OF_ADDRESSES);
    let bug = |comment| at(&report, FILE, &line(comment).to_string());
    assert_eq!(range(bug("overflow"), "region_size"), Some((80, 88)));
    assert_eq!(related(bug("overflow"), "allocated_at", FILE), Some(line("overflow's block")));
    assert_eq!(related(bug("stale read"), "freed_at", FILE), Some(line("stale free")));
    assert_eq!(related(bug("stale read"), "allocated_at", FILE), Some(line("stale block")));
    assert_eq!(range(bug("leak"), "leaked_bytes"), Some((400, 500)));
    assert_eq!(noise(&report).len(), 1, "Open MPI's own leaks");
    Some(program)
}

#[test]
fn gcc_finds_bad_addresses_leaks_and_undefined_behaviour() {
    finds_bad_addresses("gcc");
}

#[test]
fn clang_does_too_and_its_offsets_become_lines_while_the_program_is_there() {
    let Some(program) = finds_bad_addresses("clang-19") else { return };
    let log = program.launch(&["--xml"], "symbolize=0");
    assert_eq!(bugs(&explain([&log])), expected(&OF_ADDRESSES, true));

    // Another program under the same name must lend no lines.
    let mut rebuild = Command::new("mpicc");
    rebuild.current_dir(program.folder.path()).arg(source(FILE));
    run(rebuild.args(["-g", "-o", "planted"]));
    let report = explain([&log]);
    assert_eq!(causes(&report).len(), OF_ADDRESSES.len());
    assert!(causes(&report)[0]["source"].is_null());
    assert!(report.to_string().contains("its build id is not the log's"));
}

#[test]
fn both_compilers_find_a_race() {
    for compiler in ["gcc", "clang-19"] {
        let Some(program) = Program::build(compiler, "thread") else { return };
        let report = program.gives(&[("1,4", "data-race", "race")]);
        assert_eq!(causes(&report)[0]["details"]["variable"], "hits");
    }
}

#[test]
fn clang_finds_an_uninitialised_value() {
    let Some(program) = Program::build("clang-19", "memory") else { return };
    let report = program.gives(&[("4-5", "use-of-uninitialized-value", "garbage")]);
    assert_eq!(related(causes(&report)[0], "allocated_at", FILE), Some(line("garbage block")));
}
