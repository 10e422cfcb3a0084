//! `wavetrap run`

mod alone;
mod differential;
mod folder;
mod healthy;
mod launchers;
mod unnoticed;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::live::{WAVETRAP, marked, program};
use crate::support::{Job, causes, explain};

/// Runs a shell line with cores off, in which `$RUN` is `wavetrap run --out out`.
fn shell(mut shell: Command, line: &str) -> Output {
    shell
        .args(["-c", &format!("ulimit -S -c 0; {line}")])
        .env("RUN", format!("{WAVETRAP} run --out out"));
    shell.env_remove("DEBUGINFOD_URLS").output().unwrap()
}

fn within(job: &Job, line: &str) -> Output {
    let mut sh = Command::new("sh");
    sh.current_dir(job.path());
    shell(sh, line)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A folder with `handlers.c` built.
fn with_handlers(compiler: &str, options: &[&str]) -> Option<Job> {
    let (job, mut compile) = (Job::with(&[]), Command::new(wavetrap_testkit::tool(compiler)?));
    compile.current_dir(job.path()).args(["-g", "-pthread", "-o", "handlers"]).args(options);
    wavetrap_testkit::run(compile.arg(program("handlers.c")));
    Some(job)
}

/// The one cause of `out`, which `run` and a later `explain` must agree on.
fn cause(folder: &Path, output: &Output) -> Value {
    let said = text(&output.stderr);
    let saved = std::fs::read_to_string(folder.join("out/report.json")).expect(&said);
    let (saved, later): (Value, Value) =
        (serde_json::from_str(&saved).unwrap(), explain([folder.join("out")]));
    let ([cause], [again]) = (&causes(&saved)[..], &causes(&later)[..]) else {
        panic!("{said}\n{:#}", later["findings"])
    };
    for field in ["/kind", "/ranks", "/source/file", "/source/line", "/signature"] {
        assert_eq!(cause.pointer(field), again.pointer(field), "{said}");
    }
    assert_eq!(said.matches("to see this again: wavetrap explain out\n").count(), 1, "{said}");
    (*cause).clone()
}

fn assert_at(cause: &Value, kind: &str, file: &str, mark: &str) {
    assert_eq!(cause["kind"], kind, "{cause:#}");
    assert_eq!(cause["source"]["file"].as_str(), program(file).to_str(), "{cause:#}");
    assert_eq!(cause["source"]["line"], marked(file, mark), "{cause:#}");
}
