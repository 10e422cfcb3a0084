//! Archives, as the real `tar`, `xz` and `zip` write them.

use std::process::{Command, Output};

use serde_json::{Value, json};
use wavetrap_testkit::{root, tool};

use crate::support::{Job, causes, explain, wavetrap};

const LOG: &str = "step 1\nTraceback (most recent call last):\n  File \"fit.py\", line 4, in step\nKeyError: 'tide'\n";

fn job() -> Option<Job> {
    ["xz", "zip", "zstd"].iter().try_for_each(|name| tool(name).map(drop))?;
    Some(Job::with(&[
        ("job/rank0.log", "step 1\n"),
        ("job/rank1.log", LOG),
        ("job/test_fit.py", "Fatal Python error: Aborted\n"),
        ("job/.git/job.log", "Fatal Python error: Aborted\n"),
        ("job/._rank1.log", "\0\x05\x16\x07\0\x02\0\0"),
    ]))
}

fn shell(job: &Job, script: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.env("W", wavetrap().get_program()).current_dir(job.path());
    shell.env("RUN", root().join("crates/wavetrap/tests/run-v1/crash"));
    shell.args(["-ec", script]).output().unwrap()
}

fn report(job: &Job, script: &str) -> Value {
    let output = shell(job, script);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{script}: {output:?}"))
}

#[test]
fn an_archive_reads_as_its_folder_and_is_unpacked_nowhere() {
    let Some(job) = job() else { return };
    for (pack, name, root) in [
        ("tar cf a.tar job", "a.tar", "a.tar"),
        ("tar czf a.tgz ./job", "a.tgz", "a.tgz"),
        ("tar cJf a.tar.xz job", "a.tar.xz", "a.tar.xz"),
        ("tar --zstd --format=pax -cf packed job", "packed", "packed"),
        ("zip -qr a.zip job", "a.zip", "a.zip"),
        ("zip -q ci.zip a.tgz", "ci.zip", "ci.zip/a.tgz"),
        ("mkdir nodes; cp a.zip nodes", "nodes", "nodes/a.zip"),
        ("true", "- <a.tgz", "<stdin>"),
        ("true", "a.zip/job/rank1.log", "a.zip"),
    ] {
        let explain = format!("TMPDIR=/nonexistent $W explain --json --html page.html {name}");
        let report = report(&job, &format!("{pack}; {explain}"));
        let [cause] = causes(&report)[..] else { panic!("{name}: {report}") };
        let evidence = json!({"path": format!("{root}/job/rank1.log"), "line": 4});
        assert_eq!((&cause["ranks"], &cause["evidence"][0]), (&json!("1"), &evidence));
        let page = std::fs::read_to_string(job.path().join("page.html")).unwrap();
        let mut marked = page.split("<mark data-line=\"4\"").skip(1);
        assert!(marked.any(|it| it.split('<').next().unwrap().contains("KeyError")), "{name}");
    }
    let alone = report(&job, "xz job/rank1.log; $W explain --json job");
    assert_eq!(causes(&alone)[0]["ranks"], "1");
}

#[test]
fn an_evidence_folder_reads_the_same_from_an_archive() {
    let Some(job) = job() else { return };
    for case in ["crash", "exit", "hang"] {
        let folder = root().join("crates/wavetrap/tests/run-v1").join(case);
        let script = format!("tar czf e.tgz -C '{}' .; $W explain --json e.tgz", folder.display());
        let summary = |report: Value| causes(&report)[0]["summary"].clone();
        assert_eq!(summary(report(&job, &script)), summary(explain([&folder])));
    }
}

#[test]
fn check_does_not_pass_what_could_not_be_read() {
    for (make, problem) in [
        ("tar czf whole job; head -c 20000 whole >in", "truncated or damaged"),
        ("tar cf whole job; head -c 20000 whole >in", "truncated or damaged"),
        ("zip -qr whole.zip job; head -c 20000 whole.zip >in", "copied whole"),
        ("zip -qr in.zip job; zip -q -P word in.zip job/rank0.log; mv in.zip in", "assword"),
        ("ln -s /gone/rank2.log job/rank2.log; tar cf in job", "is a link"),
        ("ln -s /gone/rank2.log job/rank2.log; mv job in", "is a link"),
        (
            "cp -r \"$RUN\" in; rm -r in/ends in/crashes in/job-output; touch in/.failed",
            "no record",
        ),
        ("cp -r \"$RUN\" in; rm -r in/job-output; truncate -s 0 in/ends/* in/crashes/*", "in/"),
        ("gzip <job/rank0.log | head -c 20000 >job/rank2.txt.gz; mv job in", "rank2.txt.gz"),
    ] {
        let Some(job) = job() else { return };
        let healthy = "rm job/._rank1.log; seq 99999 >job/rank0.log; seq 99999 >job/rank1.log";
        let output = shell(&job, &format!("{healthy}; {make}; $W explain --check in"));
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(problem), "{make}: {output:?}");
    }
}

#[test]
fn names_lead_nowhere_outside_and_checkpoints_stay_shut() {
    let Some(job) = job() else { return };
    let script =
        "tar cPf a.tar --transform 's,^job,../../up,' job/rank1.log; $W explain --json a.tar";
    assert_eq!(report(&job, script)["inputs"][0]["path"], "a.tar/up/rank1.log");
    let script = "mkdir w; zip -qr w/model.pt job; cp job/rank0.log w; $W explain --json w";
    assert_eq!(report(&job, script)["findings"], json!([]));
}
