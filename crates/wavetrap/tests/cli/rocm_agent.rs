//! Our agent, loaded by a stand-in for the runtime that holds a constructed core in its memory.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use wavetrap_binary::Bytes;
use wavetrap_testkit::{root, run, tool};

use crate::support::{Job, causes, explain, wavetrap};

const FAULT: &str = "gfx942-fault";

fn source(name: &str) -> PathBuf {
    root().join("crates/wavetrap/tests/programs/rocm").join(name)
}

struct Gpu(Job);

struct Ran {
    succeeded: bool,
    /// What the stand-ins printed.
    calls: String,
    report: String,
}

impl Gpu {
    /// `dbgapi` is the source of the library that the agent finds.
    fn new(dbgapi: &str) -> Option<Self> {
        tool("/usr/include/hsa/hsa_api_trace.h")?;
        let job = Job::with(&[
            ("lib/versions", "AMD_DBGAPI_0.76 { *; };"),
            ("lib/hsa.c", "char _amdgpu_r_debug[40], *debug_info_address = _amdgpu_r_debug;"),
        ]);
        let compile = |words: &str, source: PathBuf| {
            let mut cc = Command::new("cc");
            run(cc.current_dir(job.path().join("lib")).arg(source).args(words.split(' ')));
        };
        compile(
            "-shared -fPIC -Wl,--version-script=versions -o librocm-dbgapi.so.0",
            source(dbgapi),
        );
        compile("-shared -fPIC -o libhsa-runtime64.so.1", "hsa.c".into());
        compile(
            "-rdynamic -L. -l:libhsa-runtime64.so.1 -lstdc++ -o runtime",
            source("runtime.cpp"),
        );
        Some(Self(job))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes a fixture the state of the process, with nothing left of an earlier one.
    fn load(&self, case: &str) {
        std::fs::remove_dir_all(self.path("work")).ok();
        let code = format!("crash-{}.co", case.split('-').next().unwrap());
        let files = [
            (format!("{case}.core"), "lib/core".to_owned()),
            (code.clone(), format!("work/{code}")),
        ];
        for (fixture, name) in
            files.into_iter().chain([(format!("{case}.waves.tsv"), "lib/waves".into())])
        {
            let packed = root().join(format!("crates/vendors/amd/fixtures/{fixture}.zst"));
            self.0.write(&name, &Bytes::open(&packed).unwrap());
        }
    }

    fn prepare(&self, command: &mut Command) {
        command.current_dir(self.path("work")).env("LD_LIBRARY_PATH", self.path("lib"));
        command.env("CORE", self.path("lib/core")).env("WAVES", self.path("lib/waves"));
        command.env("SLURM_PROCID", "3").env("XDG_CACHE_HOME", self.path("cache"));
    }

    /// The agent by itself, loaded as `wavetrap library` says. `then` is more shell text.
    fn alone(&self, options: &str, then: &str) -> Command {
        let script =
            format!("eval \"$(\"$0\" library rocm-agent)\"; ulimit -c 0; {then} exec \"$@\"");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).arg(wavetrap().get_program());
        self.prepare(shell.env("ROCM_DEBUG_AGENT_OPTIONS", options));
        shell
    }

    fn obey(&self, command: &mut Command, words: &str) -> Ran {
        command.arg(self.path("lib/runtime")).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.take().unwrap(), "{words}").ok();
        let output = child.wait_with_output().unwrap();
        let [calls, report] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { succeeded: output.status.success(), calls, report }
    }

    fn play(&self, case: &str, options: &str, words: &str) -> Ran {
        self.load(case);
        self.obey(&mut self.alone(options, ""), words)
    }

    fn files(&self, start: &str) -> Vec<PathBuf> {
        let mut paths = wavetrap_vendor::check::Node::entries(&self.path("work"));
        paths.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with(start));
        paths
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

#[test]
fn the_runtime_may_start_inside_dlopen() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    let code = "void from_constructor(void);
        __attribute__((constructor)) static void start(void) { from_constructor(); }";
    let (source, library) = (gpu.0.write("lib/early.c", code.as_bytes()), gpu.path("lib/early.so"));
    run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source));
    gpu.load(FAULT);
    let ran = gpu.obey(gpu.alone("--log-level=info", "").env("CONSTRUCTOR", library), "");
    // The stand-in's own lines would come first if the runtime had gone on unattached.
    assert_eq!(ran.calls, gpu.play(FAULT, "", "").calls);
    assert_has(&ran.report, &["watching"]);
}

const WITHOUT_WAVETRAP: &str = "WAVETRAP_PROGRAM=/absent;";

#[test]
fn a_fault_is_reported_saved_and_then_given_to_the_runtime() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    for (case, kind, exception) in [
        ("gfx1201-fault", "illegal_address", 16),
        ("gfx90a-assert-nottmp", "device_assert", 2),
        ("gfx942-assert", "device_assert", 2),
        (FAULT, "illegal_address", 16),
    ] {
        let ran = gpu.play(case, "", "fault wait");
        assert!(!ran.succeeded && ran.calls.ends_with(&format!("resumed with {exception}\n")));
        assert_has(&ran.report, &["\nrank 3 ", "crash.hip:"]);
        // The snapshot alone, without the code object's file, says what the whole core does.
        let code = gpu.files("crash-").remove(0);
        let whole = explain([&gpu.path("lib/core"), &code]);
        std::fs::remove_file(code).unwrap();
        let saved = explain(gpu.files("gpusnap."));
        let (ours, theirs) = (causes(&saved)[0], causes(&whole)[0]);
        assert_eq!((&ours["kind"], &ours["ranks"]), (&json!(kind), &json!("3")));
        for field in ["source", "frames", "units", "pc", "arguments", "kernel"] {
            assert_eq!(ours[field], theirs[field], "{case}: {field}");
        }
        assert_eq!(
            saved["groups"].as_array().unwrap().len(),
            whole["groups"].as_array().unwrap().len()
        );
        assert_eq!(saved["inputs"][0]["problems"], json!([]));
    }
    let mut debug = wavetrap();
    debug.args(["debug", "--batch", "-ex", "info wave"]).args(gpu.files("gpusnap."));
    assert_has(&run(&mut debug), &["wave_8: pc=0x7f4a1000161c", "Local memory content"]);

    assert_has(&gpu.play(FAULT, "", "8000 wait").calls, &["resumed with 8\n"]);
    assert_has(&gpu.play(FAULT, "", "queue-error wait").report, &["a queue reported an error"]);

    gpu.load(FAULT);
    let mut under_run = wavetrap();
    gpu.prepare(under_run.args(["run", "--rocm-agent", "--precise", "--out", "evidence", "--"]));
    let ran = gpu.obey(&mut under_run, "fault wait");
    assert_has(&ran.calls, &["precise memory 1"]);
    let report = explain([gpu.path("work/evidence")]);
    let [cause] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!((&cause["source"]["line"], &cause["ranks"]), (&json!(5), &json!("3")));
}

#[test]
fn sigquit_shows_every_wave_and_the_job_goes_on() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    let ran = gpu.play("gfx942-hang-stale", "", "quit wait debug-trap wait quit wait");
    assert!(
        ran.succeeded && ran.calls.ends_with("detached\nfinalized\nfinished\n"),
        "{}",
        ran.calls
    );
    assert_eq!(ran.calls.matches("own handler").count(), 2);
    assert_eq!(ran.calls.matches("resumed with 0").count(), 1);
    assert_eq!(
        ran.report.matches("thread (0,0,0)  scale crash.hip:16").count(),
        2,
        "{}",
        ran.report
    );
    assert_eq!(gpu.files("gpusnap.").len(), 2);

    let ran = gpu.obey(&mut gpu.alone("", WITHOUT_WAVETRAP), "quit wait");
    assert_has(
        &ran.report,
        &["8 waves running at pc 0x7f4a1000174c, 0x174c in file://crash-gfx942.co"],
    );
    assert!(ran.succeeded && ran.calls.matches("resumed with 0").count() == 8);

    let ran = gpu.play(FAULT, "-d", "quit");
    assert!(ran.succeeded && ran.report.is_empty() && gpu.files("gpusnap.").is_empty());
}

#[test]
fn a_storm_of_requests_keeps_no_module_waiting() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    let ran = gpu.play("gfx942-hang-stale", "", &format!("storm {}", "wait load ".repeat(4)));
    assert!(ran.succeeded && ran.calls.contains("finished"), "{}", ran.report);
    // A load that had given up waiting would not have reached the library.
    assert_eq!(ran.calls.matches("breakpoint 9").count(), 3 + 4);
    let looks_before_each = ran.calls.split("loaded").map(|part| part.matches("released").count());
    assert!(looks_before_each.max() < Some(10), "{}", ran.calls.replace("own handler\n", ""));
}

#[test]
fn run_asks_the_agent_where_the_waves_of_a_hung_job_are() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    gpu.load("gfx942-hang-stale");
    let mut command = wavetrap();
    gpu.prepare(command.args(["run", "--rocm-agent", "--hang-after", "1", "--"]));
    command.env("QUIET", "1").arg(gpu.path("lib/runtime")).stdin(Stdio::piped());
    let mut job = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let report = lines.by_ref().take_while(|line| !line.contains("to see this again"));
    assert_has(
        &report.collect::<String>(),
        &["stood still", "crash.hip:16", "rank 3, 512 threads"],
    );
    // Ends its input, and so the program. The snapshot must not make a failure of that.
    assert!(job.wait().unwrap().success());
    assert!(lines.all(|line| !line.contains("failure")));
}

#[test]
fn amds_options_are_obeyed() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    let ran = gpu.play(FAULT, "-pe -s -o %e.log -l info --full-text", "fault wait");
    assert_has(&ran.calls, &["precise memory 1", "precise arithmetic 1", "breakpoint 9"]);
    let (log, saved) = (gpu.path("work/runtime.log"), gpu.files("file___crash-gfx942.co_offset_"));
    let text = std::fs::read_to_string(&log).unwrap();
    assert_has(
        &text,
        &["amd-dbgapi: attached", "(stopped, reason: MEMORY_VIOLATION)", "End of disassembly."],
    );
    assert_eq!((text.matches("\nwave_").count(), &*ran.report), (1, ""));
    assert_eq!(std::fs::read(&saved[0]).unwrap(), std::fs::read(&gpu.files("crash-")[0]).unwrap());
    assert_eq!(causes(&explain([log]))[0]["source"]["line"], 5);

    assert!(!gpu.play(FAULT, "", "fault wait").report.contains("crash.hip:16"));
    assert_has(
        &gpu.play(FAULT, "--all", "fault wait").report,
        &["448      block (0,0,0)", "scale crash.hip:16"],
    );
    assert_eq!(
        gpu.play(FAULT, "-a --full-text", "fault wait").report.matches("\nwave_").count(),
        8
    );

    let removal = "unlink crash-gfx942.co fault wait";
    assert_has(&gpu.play(FAULT, "-c", removal).report, &["crash.hip:5"]);
    assert_has(&gpu.play(FAULT, "--lazy", removal).report, &["which was not found"]);
    assert!(gpu.play(FAULT, "-c -s", "").succeeded && gpu.files("file___").len() == 1);

    let ran = gpu.play(FAULT, "--help", "");
    assert!(!ran.succeeded && ran.report.contains("--disable-linux-signals"));
    let ran = gpu.play(FAULT, "--everything", "");
    assert!(ran.succeeded && ran.report.contains("no option `--everything`"));
}

#[test]
fn a_job_outlives_whatever_fails_in_the_agent() {
    let Some(gpu) = Gpu::new("dbgapi.c") else { return };
    gpu.load(FAULT);
    let refusing = |call: &str, words| gpu.obey(gpu.alone("-p", "").env("REFUSE", call), words);
    for call in ["initialize", "process_attach", "process_get_info", "process_next_pending_event"] {
        let ran = refusing(call, "quit");
        assert_has(&ran.report, &["the job goes on without the agent", call]);
        assert_has(&ran.calls, &["launched without a tool", "own handler", "finished"]);
    }
    let ran = refusing("wave_resume", "debug-trap wait quit");
    assert!(ran.succeeded && ran.calls.contains("detached"));
    assert_has(&refusing("set_memory_precision", "").report, &["--precise-memory has no effect"]);
    let ran = refusing("process_freeze", "fault wait");
    assert_has(&ran.report, &["no snapshot", "1 wave MEMORY_VIOLATION at", "wave (2,0,0)/1"]);
    assert!(ran.calls.ends_with("resumed with 16\n") && gpu.files("gpusnap.").is_empty());

    let ran = gpu.obey(&mut gpu.alone("-o /dev/full --snapshots=/proc", ""), "quit wait");
    assert!(ran.succeeded && ran.calls.contains("released"));
    std::fs::write(gpu.path("lib/librocm-dbgapi.so.0"), "").unwrap();
    let ran = gpu.obey(gpu.alone("", "").env("ROCM_PATH", "/absent"), "");
    assert!(
        ran.succeeded
            && (ran.report.contains("install rocm-dbgapi") || Path::new("/opt/rocm").exists())
    );
}

#[test]
fn a_snapshot_of_the_first_version_is_still_read() {
    let report = explain([root().join("crates/vendors/amd/fixtures/snapshot-v1.zst")]);
    let cause = causes(&report)[0];
    assert_eq!((&cause["ranks"], &cause["hosts"]), (&json!("3"), &json!(["node12"])));
    assert_eq!(cause["source"]["line"], 5);
}

/// The agent lists the waves through AMD's library, first of the core and then of its own snapshot.
#[test]
#[ignore = "needs amd-dbgapi from Debian unstable"]
fn amds_library_gives_the_recorded_waves_of_a_core_and_of_its_snapshot() {
    let Some((real, gpu)) = tool("librocm-dbgapi.so.0").zip(Gpu::new("on-core.c")) else { return };
    let real = real.canonicalize().unwrap();
    let libraries = real.parent().unwrap();
    let faults =
        ["906", "908", "90a", "942", "1030", "1100", "1201"].map(|it| format!("gfx{it}-fault"));
    let others = ["gfx942-assert", "gfx90a-assert-nottmp", "gfx942-hang-stale"];
    for case in faults.iter().map(String::as_str).chain(others) {
        gpu.load(case);
        let list = || {
            let mut command = gpu.alone("--all", WITHOUT_WAVETRAP);
            command.env("REAL_DBGAPI", &real).arg(libraries.join("ld-linux-x86-64.so.2"));
            let path = std::env::join_paths([&gpu.path("lib"), libraries]).unwrap();
            let ran = gpu.obey(command.arg("--library-path").arg(path), "quit wait");
            assert!(ran.succeeded, "{case}: {}", ran.report);
            // The fault may get a report of its own, before the signal asks for one.
            let rows: BTreeSet<_> =
                ran.report.lines().filter(|it| it.contains(" at pc ")).collect();
            Vec::from_iter(rows).join("\n")
        };
        let listed = list();
        let table = std::fs::read_to_string(gpu.path("lib/waves")).unwrap();
        let waves: Vec<Vec<&str>> =
            table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
        for wave in &waves {
            let count = waves.iter().filter(|other| other[1..3] == wave[1..3]).count();
            let reason = match wave[2] {
                "0x0" => "s running",
                "0x800" => " ASSERT_TRAP",
                _ => " MEMORY_VIOLATION",
            };
            assert_has(&listed, &[&format!(": {count} wave{reason} at pc {}", wave[1])]);
            if count == 1 && wave[5].contains(',') {
                assert_has(&listed, &[&format!("wave ({})/{}", wave[5], wave[6])]);
            }
        }
        std::fs::rename(&gpu.files("gpusnap.")[0], gpu.path("lib/core")).unwrap();
        assert_eq!(list(), listed, "{case}");
    }
}

#[test]
fn the_capture_script_compiles_its_kernels_and_compares_verdicts() {
    let (Some(clang), Some(gpu)) = (tool("clang++-19"), Gpu::new("dbgapi.c")) else { return };
    let script = |folder: &str, compiler: &str| {
        let mut script = Command::new(root().join("scripts/capture-amd"));
        script.arg(gpu.path(folder)).args(["--arch", "gfx90a", "--hipcc", compiler]);
        script
    };
    let debian = "--rocm-path=/usr --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode";
    let hipcc = format!("{} -x hip {debian} -mcode-object-version=4 -lamdhip64", clang.display());
    run(script("built", &hipcc).arg("--build-only"));
    let checks = run(wavetrap().arg("doctor").arg(gpu.path("built/faults-optimised")));
    assert_has(&checks, &["no problem found", "gfx90a code has source lines"]);

    let calls = "llvm-objdump-19 -d \"$0\" | awk '/call.*<hipFree@plt>/ { print \"0x\" $1 }' | tr -d : | llvm-symbolizer-19 --obj \"$0\"";
    let lines = run(Command::new("sh").args(["-c", calls]).arg(gpu.path("built/faults-optimised")));
    assert!(lines.matches("faults.hip:").count() >= 3 && !lines.contains(":0:0"), "{lines}");

    // The stand-in's waves are in another source file, and the script must notice.
    gpu.load(FAULT);
    let program = format!(
        "#!/bin/sh\ncp {} .\ncase $1 in '') echo usage: ;; hang) exec {1} ;; *) echo fault wait | {1} ;; esac",
        gpu.files("crash-")[0].display(),
        gpu.path("lib/runtime").display()
    );
    let program = gpu.0.write("program", program.as_bytes());
    let copy = format!("sh -c 'install {} \"$6\"'", program.display());
    let mut script = script("captured", &format!("{copy} sh"));
    gpu.prepare(script.args(["--only", "wild-store-a(gent|lone)|sigquit"]));
    let ours = Path::new(wavetrap().get_program()).parent().unwrap().display().to_string();
    let output = script.env("PATH", ours + ":" + &std::env::var("PATH").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let summary: Value =
        serde_json::from_slice(&std::fs::read(gpu.path("captured/summary.json")).unwrap()).unwrap();
    for name in ["wild-store-agent", "wild-store-alone"] {
        assert_eq!(
            summary["runs"][name]["differences"],
            json!(["the line is crash.hip:5, not faults.hip:9"])
        );
    }
    let hang = &summary["runs"]["hang-sigquit"];
    assert_eq!((&hang["status"], hang["dumps"].as_object().unwrap().len()), (&json!(0), 2));
}
