//! `doctor`, on this machine and on fresh builds.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{root, run, tool};

use crate::support::{Job, wavetrap};

fn checks(command: &mut Command) -> Vec<Value> {
    let report: Value = serde_json::from_str(&run(command.arg("--json"))).unwrap();
    assert_eq!(report["schema"], 1);
    report["checks"].as_array().unwrap().clone()
}

fn named<'a>(checks: &'a [Value], name: &str) -> &'a Value {
    checks.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("{checks:#?}"))
}

/// The problems of a binary, each as its vendor, name and flags.
fn problems(binary: &Path, options: &[&str]) -> Vec<String> {
    let checks = checks(wavetrap().arg("doctor").arg(binary).args(options));
    let problems = checks.iter().filter(|check| check["status"] == "problem");
    let row = |it: &Value| format!("{} {} {}", it["vendor"], it["name"], it["flags"]);
    problems.map(|problem| row(problem).replace('"', "")).collect()
}

#[test]
fn a_node_s_obstacles_come_with_their_fixes() {
    let job = Job::with(&[("file", "")]);
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).arg(wavetrap().get_program());
    shell.args(["doctor", "--out"]).arg(job.path().join("file/evidence"));
    let found = checks(shell.env("PATH", job.path()).env("SLURM_JOB_ID", "7"));
    for (name, status, fix) in [
        ("core_limit", "note", "hard limit"),
        ("disk_space", "problem", "--out"),
        ("launcher", "problem", "srun"),
    ] {
        assert_eq!(named(&found, name)["status"], status);
        assert!(named(&found, name)["fix"].as_str().unwrap().contains(fix), "{found:#?}");
    }
    assert_ne!(named(&found, "ptrace")["status"], "problem");
    assert_eq!(shell.arg("--check").output().unwrap().status.code(), Some(1));
}

#[test]
fn a_tracer_that_follows_children_shows_as_refused_ptrace() {
    let Some(strace) = tool("strace") else { return };
    let mut traced = Command::new(strace);
    traced.args(["-f", "-e", "trace=none", "-o", "/dev/null"]).arg(wavetrap().get_program());
    let found = checks(traced.arg("doctor"));
    assert_eq!(named(&found, "ptrace")["status"], "problem");
    assert!(named(&found, "ptrace")["summary"].as_str().unwrap().contains("strace (pid"));
}

#[test]
fn torch_npu_s_settings_are_found_and_merged_with_a_backup() {
    let Some(_) = tool("python3") else { return };
    let old = r#"{"err_msg_mode": "1", "dump": {"dump_scene": "lite_exception", "x": 2}}"#;
    let job = Job::with(&[
        ("site/torch_npu/__init__.py", "raise SystemExit('imported')"),
        ("site/torch_npu/acl.json", old),
        ("acl.json", ""),
    ]);
    let file = job.path().join("site/torch_npu/acl.json");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    let doctor = |options: &[&str]| {
        let mut command = wavetrap();
        command.current_dir(job.path()).env("PYTHONPATH", job.path().join("site"));
        command.arg("doctor").args(options);
        command
    };
    let text = |ending: &str| std::fs::read_to_string(file.with_added_extension(ending)).ok();
    let found = checks(&mut doctor(&[]));
    assert_eq!(named(&found, "acl_json")["path"], json!(file));
    assert_eq!(text("").unwrap(), old);

    for folder in ["first", "dumps", "dumps"] {
        assert_eq!(checks(&mut doctor(&["--enable-acl-dump", folder])).len(), 2);
    }
    let dumps = job.path().join("dumps");
    let dump = json!({"dump_scene": "aic_err_detail_dump", "x": 2, "dump_path": dumps});
    let merged: Value = serde_json::from_str(&text("").unwrap()).unwrap();
    assert_eq!(merged, json!({"err_msg_mode": "1", "dump": dump}));
    assert_eq!((text("bak").unwrap(), text("bak2")), (old.to_owned(), None));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(named(&checks(&mut doctor(&[])), "acl_json")["status"], "ok");

    job.write("acl.json", b"{\"dump\": ");
    let output = doctor(&["--enable-acl-dump", "other"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("acl.json: it is not valid JSON"));
    assert!(!text("").unwrap().contains("other"));
}

/// Debian has no device ASan library, so the kernel is linked apart, with its calls left undefined.
fn hip_program(job: &Job, target: &str, device: &[&str], host: &[&str]) -> Option<PathBuf> {
    let step = |program: &str, words: String| {
        Some(run(Command::new(tool(program)?).current_dir(job.path()).args(words.split(' '))))
    };
    let kernel = "__attribute__((global)) void k(int *p) { p[9] = 1; }";
    job.write("k.hip", kernel.as_bytes());
    let main = r#"__asm__(".section .hip_fatbin,\"a\"\n.incbin \"k.fb\"\n.text"); int main() {}"#;
    job.write("main.c", main.as_bytes());
    let (device, host) = (device.join(" "), host.join(" "));
    let alone = "-x hip --cuda-device-only -nogpuinc -nogpulib --no-gpu-bundle-output";
    step("clang-19", format!("{alone} --offload-arch={target} {device} -S k.hip -o k.s"))?;
    step("clang-19", format!("-target amdgcn-amd-amdhsa -mcpu={target} -c k.s -o k.o"))?;
    step("ld.lld-19", "-shared k.o -o k.co".into())?;
    let targets = format!("host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--{target}");
    let files = "-input=/dev/null -input=k.co -output=k.fb";
    step("clang-offload-bundler-19", format!("-type=o -targets={targets} {files}"))?;
    step("clang-19", format!("{host} main.c -o app"))?;
    Some(job.path().join("app"))
}

#[test]
fn a_hip_build_is_given_the_flags_that_asan_needs() {
    let job = Job::with(&[]);
    let (asan, shared) = (["-g", "-fsanitize=address"], "-shared-libsan");
    let Some(app) = hip_program(&job, "gfx90a:xnack+", &asan, &[asan[0], asan[1], shared]) else {
        return;
    };
    assert_eq!(problems(&app, &["--asan"]), [""; 0]);

    hip_program(&job, "gfx90a:sramecc+", &asan, &asan);
    let lacking = [
        "amd asan_xnack [--offload-arch=gfx90a:sramecc+:xnack+]",
        "amd asan_instrumented [-fsanitize=address]",
        "amd asan_runtime [-fsanitize=address,-shared-libsan]",
    ];
    assert_eq!(problems(&app, &[]), lacking);

    hip_program(&job, "gfx90a:sramecc+", &["-O1"], &["-g"]);
    assert_eq!(problems(&app, &[]), ["amd line_tables [-g]"]);
    assert_eq!(problems(&app, &["--asan"])[1..], lacking);

    hip_program(&job, "gfx1100", &["-g"], &[asan[0], asan[1], shared]);
    assert_eq!(problems(&app, &[]), ["amd asan_xnack []"]);
}

#[test]
fn host_and_cuda_builds_are_checked_for_lines() {
    let job = Job::with(&[("a.c", "int main(void) { return 0; }\n")]);
    let app = job.path().join("app");
    for (options, expected) in [
        (&["-g"][..], &[][..]),
        (&["-O2"], &["host line_tables [-g]"]),
        (&["-g", "-s"], &["host line_tables [-g]"]),
        (&["-g", "-static"], &["host preload []"]),
    ] {
        run(Command::new("cc").args(options).arg(job.path().join("a.c")).arg("-o").arg(&app));
        assert_eq!(problems(&app, &[]), expected, "{options:?}");
    }
    let Some(nvcc) = tool("nvcc") else { return };
    let source = root().join("crates/vendors/nvidia/tests/kernels/second_unit.cu");
    for (option, expected) in [("-lineinfo", &[][..]), ("-O2", &["nvidia line_tables [-lineinfo]"])]
    {
        run(Command::new(&nvcc).args(["-cubin", option]).arg(&source).arg("-o").arg(&app));
        assert_eq!(problems(&app, &[]), expected);
    }
}

#[test]
fn what_is_no_binary_is_refused() {
    let job = Job::with(&[("empty", ""), ("script", "#!/bin/sh\n")]);
    for (name, cause) in [
        ("empty", "no code"),
        ("script", "a script"),
        ("absent", "check the path"),
        ("", "not a file"),
    ] {
        let output = wavetrap().arg("doctor").arg(job.path().join(name)).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
