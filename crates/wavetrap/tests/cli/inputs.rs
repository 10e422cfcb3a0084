//! Logs as they really are, folders, and bad input.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use wavetrap_testkit::{damaged, root, run, tool};

use crate::support::{Job, causes, explain, explain_text, wavetrap};

const LOG: &str = "[rank3]: kernels/lookup.cu:41: lookup_rows_in_the_table: block: [7,0,0], thread: [1,0,0] Assertion `row < rows && column < columns` failed.\n\
    [rank3]: Traceback (most recent call last):\n\
    [rank3]:   File \"/home/user/projects/language-model/training/train.py\", line 9, in run_one_step_of_training\n\
    [rank3]: RuntimeError: CUDA error: device-side assert triggered\n";

fn gist(report: &Value) -> Value {
    let gist = |cause: &&Value| {
        json!([cause["summary"], cause["source"], cause["signature"], cause["related_stacks"]])
    };
    causes(report).iter().map(gist).collect()
}

#[test]
fn a_log_gives_one_verdict_however_it_was_saved() {
    let each_line = |change: &dyn Fn(&str) -> String| {
        LOG.lines().map(|line| change(line) + "\n").collect::<String>().into_bytes()
    };
    let wrapped = |line: &str| {
        line.as_bytes().chunks(61).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n")
    };
    let variants = [
        LOG.replace('\n', "\r\n").into_bytes(),
        LOG.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{LOG}").into_bytes(),
        format!("\u{feff}{LOG}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"caf\xe9\n", LOG.as_bytes()].concat(),
        format!("```\n{LOG}```").into_bytes(),
        format!("10%|#  | 1/9\r20%|## | 2/9{LOG}").into_bytes(),
        ("step 1 went well\n".repeat(200_000) + LOG).into_bytes(),
        ("\r5%|#    |".repeat(400_000) + LOG).into_bytes(),
        each_line(&|line| format!("> {line}")),
        each_line(&|line| format!("2026-01-02T03:04:05.1234567Z {line}")),
        each_line(&|line| {
            format!(
                "\x1b[36m(Worker pid=5)\x1b[0m {}",
                line.replace("error", "\x1b[31merror\x1b[0m")
            )
        }),
        each_line(&|line| json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string()),
        each_line(&wrapped),
        each_line(&|line| format!("> {}", wrapped(line).replace('\n', "\n> "))),
        each_line(&|line| {
            format!("> <stderr>{}&#010;</stderr>", line.replace('&', "&amp;").replace('<', "&lt;"))
        }),
    ];
    let plain = gist(&Job::with(&[("job.log", LOG)]).explain());
    assert_eq!(
        plain[0][0],
        "rank 3 failed an assertion in kernel lookup_rows_in_the_table: Assertion `row < rows && column < columns` failed"
    );
    for (index, variant) in variants.iter().enumerate() {
        let job = Job::with(&[]);
        assert_eq!(gist(&explain([job.write("saved", variant)])), plain, "variant {index}");
    }
}

#[test]
fn compressed_logs_and_stdin_are_read() {
    let job = Job::with(&[("job.log", LOG)]);
    let plain = gist(&job.explain());
    for packer in ["gzip", "zstd"] {
        let Some(packer) = tool(packer) else { return };
        let packed =
            Command::new(packer).arg("-c").arg(job.path().join("job.log")).output().unwrap().stdout;
        assert_eq!(gist(&explain([job.write("packed", &packed)])), plain);

        let mut child = wavetrap()
            .args(["explain", "--json", "-"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&packed).unwrap();
        assert_eq!(
            gist(&serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()),
            plain
        );
    }
}

#[test]
fn line_numbers_survive_the_skipping_of_healthy_lines() {
    let job = Job::with(&[("job.log", &("step 1 went well\n".repeat(300_000) + LOG))]);
    assert_eq!(job.explain()["findings"][0]["evidence"][0]["line"], 300_001);
}

#[test]
fn one_file_for_each_rank() {
    let fault = "Fatal Python error: Segmentation fault\n";
    let job = Job::with(&[
        ("logs/rank0.log", "ok\n"),
        ("logs/rank1.log", fault),
        ("logs/rank2.log", fault),
    ]);
    assert_eq!(job.explain()["findings"][0]["ranks"], "1-2");
}

#[test]
fn a_working_directory_is_sifted() {
    let job = Job::with(&[
        ("slurm-1.out", "all done\n"),
        ("tests/test_errors.py", LOG),
        ("README.md", LOG),
        (".git/logs/HEAD", LOG),
        ("model.pt", "\x01\x02\x03\x04"),
    ]);
    std::os::unix::fs::symlink(job.path(), job.path().join("loop")).unwrap();
    run(Command::new("mkfifo").arg(job.path().join("pipe")));
    let report = job.explain();
    assert_eq!(json!([report["findings"], report["passed_over"]["files"]]), json!([[], 6]));
    assert!(explain_text([job.path()]).contains("1 file; passed over 6 others"));
}

#[test]
fn a_bad_file_is_an_error_alone_and_a_problem_in_company() {
    let job = Job::with(&[("job.log", LOG), ("junk", "\x01\x02\x03\x04"), ("empty", "")]);
    for (name, cause) in
        [("junk", "looked for a text log"), ("empty", "is empty"), ("missing", "check the path")]
    {
        let path = job.path().join(name);
        let output = wavetrap().arg("explain").arg(&path).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(error.contains(name) && error.contains(cause), "{error}");

        let report = explain([path, job.path().join("job.log")]);
        assert!(report["inputs"][0]["problems"][0].as_str().unwrap().contains(cause));
        assert_eq!(report["findings"][0]["ranks"], "3");
    }
}

#[test]
fn check_sets_the_status() {
    let job = Job::with(&[("job.log", LOG)]);
    let status = wavetrap().args(["explain", "--check"]).arg(job.path()).output().unwrap().status;
    assert_eq!(status.code(), Some(1));
}

#[test]
fn source_is_read_only_where_the_user_pointed() {
    let private = Job::with(&[("secret.py", "password = 1\n")]);
    let log = format!(
        "Traceback (most recent call last):\n  File \"{}/secret.py\", line 1, in f\nKeyError: 1\n",
        private.path().display()
    );
    let job = Job::with(&[("job.log", &log), ("moved/secret.py", "moved = 1\n")]);
    let text = |option: &[&str]| explain_text([job.path().to_str().unwrap()].iter().chain(option));
    assert!(!text(&[]).contains("password") && text(&[]).contains("--search-path"));
    assert!(text(&["--search-path", private.path().to_str().unwrap()]).contains("password = 1"));
    let map = format!("{}={}/moved", private.path().display(), job.path().display());
    assert!(text(&["--source-map", &map]).contains("moved = 1"));
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let job = Job::with(&[("job.log", &LOG.replace("row <", "\x07\u{9b}2J row <"))]);
    let text = explain_text([job.path()]);
    assert!(text.contains("row <") && !text.contains(['\x07', '\u{9b}']));
}

#[test]
fn damaged_logs_never_crash_it() {
    let fixtures = std::fs::read_dir(root().join("crates/wavetrap/tests/logs")).unwrap();
    let mut all: Vec<u8> =
        fixtures.flat_map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect();
    all.extend(std::fs::read(root().join("examples/failed-job/slurm-9041.out")).unwrap());
    let job = Job::with(&[("whole.log", LOG)]);
    for (index, log) in damaged(&all, std::slice::from_ref(&(0..all.len())), 60).enumerate() {
        job.write(&format!("{index}.log"), &log);
    }
    assert!(!causes(&job.explain()).is_empty());
}
