//! The files that options name, and what `--check` makes of those that cannot be read.

use std::process::Output;

use crate::support::{Job, wavetrap};

const FAILED: &str =
    "Traceback (most recent call last):\n  File \"a.py\", line 9, in <module>\nValueError: no\n";
const HEALTHY: &str = "step 1 loss 0.5\n";

fn within(job: &Job, line: &str) -> Output {
    let mut shell = std::process::Command::new("sh");
    shell.env("W", wavetrap().get_program()).current_dir(job.path());
    shell.args(["-c", line]).output().unwrap()
}

fn read(job: &Job, name: &str) -> String {
    std::fs::read_to_string(job.path().join(name)).unwrap()
}

#[test]
fn only_an_earlier_output_of_the_same_kind_is_replaced() {
    let commands =
        ["explain b.log --html", "explain b.log --dot", "explain b.log --sarif", "doctor --html"];
    let job = Job::with(&[("a.log", FAILED), ("b.log", FAILED)]);
    for (number, command) in commands.into_iter().enumerate() {
        let status = |file: &str| within(&job, &format!("$W {command} {file}")).status.code();
        assert_eq!([status("a.log"), status(".")], [Some(2); 2], "{command}");
        assert_eq!([status(&number.to_string()), status(&number.to_string())], [Some(0); 2]);
    }
    assert_eq!(read(&job, "a.log"), FAILED);
    assert_eq!(within(&job, "$W explain b.log --html new --dot 2").status.code(), Some(2));
    assert!(!job.path().join("new").exists());

    job.write("man/wavetrap-run.1", b"my notes");
    assert_eq!(within(&job, "$W man-pages man").status.code(), Some(2));
    assert!(within(&job, "rm man/*; $W man-pages man && $W man-pages man").status.success());
}

#[test]
fn streams_are_added_to_and_a_full_disk_keeps_the_earlier_page() {
    let job = Job::with(&[("b.log", FAILED), ("all", "before\n")]);
    within(&job, "$W explain b.log --dot /dev/stdout >>all");
    within(&job, "mkfifo pipe; cat pipe >piped & $W explain b.log --dot pipe; wait");
    assert!(read(&job, "all").starts_with(&format!("before\n{}", read(&job, "piped"))));
    assert!(read(&job, "piped").starts_with("digraph") && read(&job, "all").contains("ValueError"));

    within(&job, "$W explain b.log --html page");
    let page = read(&job, "page");
    let full = within(&job, "trap '' XFSZ; ulimit -f 1; $W explain b.log --html page");
    assert_eq!((full.status.code(), read(&job, "page")), (Some(2), page));
}

#[test]
fn check_does_not_pass_on_what_it_could_not_read() {
    let status = |name: &str, content: &[u8], inputs: &str| {
        let job = Job::with(&[("job.log", HEALTHY)]);
        job.write(name, content);
        within(&job, &format!("$W explain --check {inputs}")).status.code().unwrap()
    };
    let mut core = b"\x7fELF\x02\x01\x01".to_vec();
    core.resize(16, 0);
    core.extend([4, 0, 62, 0, 1]);
    core.resize(200, 0);
    let cut_gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\x20\0\xdf\xffstep 2 loss 0.4\n";
    for (name, content) in [
        ("core.4242", &core[..]),
        ("core.4242", &core[..20]),
        ("core.4242", &core[..3]),
        ("core", b""),
        ("core_1_n1_7.nvcudmp", b""),
        ("rank1.log.gz", cut_gzip),
        ("rank1.log", &[0x80, 1, 2, 3, 0xff, 0xfe, 0, 4].repeat(99)),
    ] {
        for inputs in [".".to_owned(), format!("job.log {name}")] {
            assert_eq!(status(name, content, &inputs), 2, "{name} of {}: {inputs}", content.len());
        }
    }
    assert_eq!(status("job.err", b"", "job.log job.err"), 0);
    assert_eq!(status("weights.bin", &[0x80, 1, 0, 3].repeat(99), "."), 0);
    assert_eq!(status("other", b"", "job.log missing.log"), 2);
    assert_eq!(status("failed.log", FAILED.as_bytes(), "failed.log missing.log"), 1);
}

#[test]
fn check_does_not_pass_on_a_comparison_that_failed() {
    let output = within(&Job::with(&[]), "echo 'compare $a::x == $b::x' | $W debug --check");
    assert_eq!(output.status.code(), Some(2), "{output:?}");
}
