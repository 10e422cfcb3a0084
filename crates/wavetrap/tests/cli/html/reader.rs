//! The pages as a new reader uses them, in two browsers. `tests/programs/reader.js` has the steps.

use std::path::Path;

use wavetrap_testkit::{Cluster, root, run, tool};

use super::{example, hung_job};
use crate::support::{Job, wavetrap};

/// Each is of another rank, and cites one line.
fn bugs(count: u32) -> Job {
    let line = |at| {
        format!(
            "[rank{at}]: k.cu:{}: fit: block: [0,0,0], thread: [0,0,0] Assertion `i < n` failed.\n",
            at + 1
        )
    };
    Job::with(&[("job.log", &(0..count).map(line).collect::<String>())])
}

fn many_classes() -> Job {
    let job = Job::with(&[]);
    for rank in 0..40 {
        let dump = format!(
            "Process 7{rank}: python fit.py\nPython v3.11.2 (/usr/bin/python3.11)\n\nThread 7{rank} (idle): \"MainThread\"\n    stage{0} (fit.py:{0}1)\n    <module> (fit.py:400)\n",
            1 + rank % 20
        );
        job.write(&format!("rank{rank}.txt"), dump.as_bytes());
    }
    job
}

fn many_jobs() -> Job {
    let job = Job::with(&[]);
    for number in 10..19 {
        let (host, error) = match number % 3 {
            0 => (3, "RuntimeError: CUDA error: uncorrectable ECC error encountered"),
            _ => (number, "ValueError: <img src=x>"),
        };
        let log = format!(
            "2031-03-{number} 10:00:00 step 1 loss 2.5\nTraceback (most recent call last):\n  File \"fit.py\", line 3, in <module>\n{error}\nsrun: error: n{host}: task 1: Exited with exit code 1\n"
        );
        job.write(&format!("slurm-{number}.out"), log.as_bytes());
    }
    job
}

fn steps_hold(kind: &str, program: &str) {
    let (Some(program), Some(node)) = (tool(program), tool("node-with-tools")) else { return };
    let Some(cluster) = Cluster::bare() else { return };
    let write = |name: &str, command: &str, evidence: &Path| {
        let page = cluster.path().join(format!("{name}.html"));
        run(wavetrap().current_dir(evidence).args([command, ".", "--html"]).arg(page));
    };
    write("crash", "explain", &example());
    let hung = Job::with(&[]);
    for file in [
        "crates/vendors/nvidia/tests/fixtures/hang-r590.nvcudmp.zst",
        "examples/failed-job/src/faults.cu",
    ] {
        hung.write(wavetrap_model::base_name(file), &std::fs::read(root().join(file)).unwrap());
    }
    write("hung-gpu", "explain", hung.path());
    write("hang", "stacks", hung_job("load_batch").path());
    write("forty-bugs", "explain", bugs(40).path());
    write("many-bugs", "explain", bugs(320).path());
    write("many-classes", "stacks", many_classes().path());
    write("collision", "explain", crate::wse::collision().path());
    write("jobs", "jobs", many_jobs().path());
    let mut reader = cluster.command(node);
    reader.env("HOME", cluster.path()).arg(root().join("crates/wavetrap/tests/programs/reader.js"));
    assert_eq!(run(reader.arg(kind).arg(program)), "12 steps held\n");
}

#[test]
fn in_chromium() {
    steps_hold("chrome", "chromium-headless-shell");
}

#[test]
#[ignore = "needs Firefox"]
fn in_firefox() {
    steps_hold("firefox", "firefox-esr");
}
