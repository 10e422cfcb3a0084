//! `--html` in headless Chromium, and `--redact`.

mod hostile;
mod reader;
mod redact;
mod reports;
mod scale;

use std::ffi::OsStr;
use std::path::PathBuf;

use wavetrap_model::{Frame, Report};
use wavetrap_report::{Style, Surroundings};
use wavetrap_testkit::{root, run};

use crate::support::{Job, wavetrap};

pub fn example() -> PathBuf {
    root().join("examples/failed-job")
}

/// Runs a command with `--html`, which writes into `job`.
fn page(job: &Job, command: &str, arguments: &[&dyn AsRef<OsStr>]) -> PathBuf {
    let page = job.path().join("page.html");
    let arguments = arguments.iter().map(|it| it.as_ref());
    run(wavetrap().arg(command).args(arguments).arg("--html").arg(&page));
    page
}

/// For a report that no files give.
struct NoFiles;

impl Surroundings for NoFiles {
    fn source_text(&self, _: &Frame) -> Option<String> {
        None
    }

    fn is_runtime_frame(&self, _: &Frame) -> bool {
        false
    }
}

pub fn json_of(report: &Report) -> serde_json::Value {
    wavetrap_report::json(report, Style::default(), &NoFiles)
}

fn page_of(job: &Job, report: &Report) -> PathBuf {
    job.write("page.html", wavetrap_report::html(report, Style::default(), &NoFiles).as_bytes())
}

/// py-spy's dumps of eight ranks. Rank 5 is in `odd`, and the others wait in a collective.
pub fn hung_job(odd: &str) -> Job {
    let job = Job::with(&[]);
    for rank in 0..8 {
        let inner = match rank {
            5 => format!("    {odd} (train.py:4)\n    step (train.py:9)\n"),
            _ => "    all_reduce (torch/distributed/distributed_c10d.py:2806)\n    \
                  wrapper (torch/distributed/c10d_logger.py:81)\n    \
                  inner (torch/distributed/c10d_logger.py:70)\n    step (train.py:10)\n"
                .to_owned(),
        };
        let dump = format!(
            "Process 70{rank}: python train.py\nPython v3.11.2 (/usr/bin/python3.11)\n\n\
             Thread 70{rank} (idle): \"MainThread\"\n{inner}    <module> (train.py:16)\n"
        );
        job.write(&format!("rank{rank}.txt"), dump.as_bytes());
    }
    job
}

pub fn compared(left: &str) -> Report {
    use wavetrap_model::{Comparison, Difference};
    let row = |rank, index: &str, left: &str, right: &str| Difference {
        ranks: [Some(rank), Some(rank / 2)],
        index: index.to_owned(),
        left: left.to_owned(),
        right: right.to_owned(),
    };
    let comparison = Comparison {
        left: "good::u".to_owned(),
        right: "bad::u".to_owned(),
        compared: 4096,
        different: 3,
        within_tolerance: 12,
        rows: vec![row(2, "[7][0]", "0.125", "0.1279"), row(3, "[7][1]", left, "nan")],
    };
    Report { comparisons: vec![comparison], ..Report::default() }
}
