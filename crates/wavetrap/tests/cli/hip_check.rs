//! `run --check-hip`, against a stand-in for HIP and against Debian's real one without a GPU.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use wavetrap_testkit::{root, run, tool};

use crate::support::{Job, causes, explain, wavetrap};

const STAND_IN: &str = "-L. -l:libamdhip64.so.6 -Wl,-rpath,$ORIGIN";

fn source(name: &str) -> PathBuf {
    root().join("crates/wavetrap/tests/programs/rocm").join(name)
}

fn line(mark: &str) -> u64 {
    let text = std::fs::read_to_string(source("misuse.c")).unwrap();
    (1..).zip(text.lines()).find(|(_, line)| line.ends_with(&format!("// {mark}"))).unwrap().0
}

/// A folder with the program `app`.
fn build(options: &str) -> Option<Job> {
    tool("/usr/include/hip/hip_runtime_api.h")?;
    let job = Job::with(&[]);
    for (name, words) in [
        ("hip.c", "-shared -fPIC -o libamdhip64.so.6".to_owned()),
        ("misuse.c", format!("-g -w -fPIC -o app {options}")),
    ] {
        run(Command::new("cc").current_dir(job.path()).arg(source(name)).args(words.split(' ')));
    }
    Some(job)
}

fn checked(job: &Job, command: &[&str]) -> Output {
    let mut wavetrap = wavetrap();
    wavetrap.current_dir(job.path()).env("SLURM_PROCID", "5");
    wavetrap.args(["run", "--check-hip", "--out", "evidence", "--"]).args(command).output().unwrap()
}

/// Each bug's name and line, in the order of the lines.
fn bugs(report: &Value) -> Vec<(u64, String)> {
    let ours = causes(report).into_iter().filter(|it| it["details"]["tool"] == "hip-check");
    let bug = |it: &Value| {
        (it["source"]["line"].as_u64().unwrap(), it["detail"].as_str().unwrap().into())
    };
    let mut bugs: Vec<_> = ours.map(bug).collect();
    bugs.sort();
    bugs
}

fn planted() -> Vec<(u64, String)> {
    let names = [
        "device-buffer-overflow",
        "host-buffer-overflow",
        "bad-free",
        "alloc-dealloc-mismatch",
        "hipErrorInvalidValue",
        "use-after-free",
        "double-free",
    ];
    names.map(|name| (line(name), name.to_owned())).into()
}

fn evidence(job: &Job) -> Value {
    explain([job.path().join("evidence")])
}

#[test]
fn each_misuse_is_a_finding_with_its_stacks() {
    let Some(job) = build(STAND_IN) else { return };
    let output = checked(&job, &["./app", "healthy"]);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    let output = checked(&job, &["./app", "bugs"]);
    assert_eq!((output.status.code(), &*output.stdout), (Some(0), &b"HIP says 1\n"[..]));
    let report = evidence(&job);
    assert_eq!((bugs(&report), causes(&report).len()), (planted(), 7));
    let named = |name: &str| *causes(&report).iter().find(|it| it["detail"] == name).unwrap();
    let twice = named("double-free");
    assert_eq!((&twice["kind"], &twice["ranks"]), (&"sanitizer".into(), &"5".into()));
    for (stack, mark) in [("freed_at", "freed"), ("allocated_at", "allocated")] {
        assert_eq!(twice["related_stacks"][stack][0]["line"], line(mark), "{twice:#}");
    }
    let long = &named("device-buffer-overflow")["details"];
    let sizes = ["access_size", "bytes_inside", "region_size"].map(|it| long[it]["max"].as_u64());
    assert_eq!(sizes, [Some(64), Some(8), Some(64)]);
}

#[test]
fn free_of_a_hip_block_is_reported_before_it_crashes() {
    let Some(job) = build(STAND_IN) else { return };
    checked(&job, &["./app", "wrong-free"]);
    assert_eq!(bugs(&evidence(&job)), [(line("wrong free"), "alloc-dealloc-mismatch".into())]);
}

#[test]
fn with_asan_the_hosts_side_of_a_copy_is_checked_too() {
    let Some(job) = build(&format!("{STAND_IN} -fsanitize=address")) else { return };
    checked(&job, &["./app", "bugs"]);
    let mut expected = planted();
    expected.insert(2, (line("under ASan"), "host-buffer-overflow".into()));
    assert_eq!(bugs(&evidence(&job)), expected);
}

#[test]
fn it_works_alone_on_a_library_that_python_loads() {
    let Some((python, job)) = tool("python3").zip(build(&format!("{STAND_IN} -shared"))) else {
        return;
    };
    let script = r#"eval "$("$0" library hip-check lib)"; "$1" -c 'import ctypes; ctypes.CDLL("./app").bugs()' 2>log"#;
    let mut shell = Command::new("/bin/sh");
    run(shell
        .current_dir(job.path())
        .args(["-c", script])
        .arg(wavetrap().get_program())
        .arg(python));
    assert_eq!(bugs(&explain([job.path().join("log")])), planted());
}

#[test]
fn the_real_librarys_versioned_calls_are_seen() {
    let Some(job) = build("-lamdhip64").filter(|_| !Path::new("/dev/kfd").exists()) else { return };
    let output = checked(&job, &["./app", "wrong-free"]);
    let error = String::from_utf8(output.stdout).unwrap().trim().to_owned();
    assert!(error.starts_with("hipError"), "{error}");
    assert_eq!(bugs(&evidence(&job)), [(line("without a GPU"), error)]);
}
