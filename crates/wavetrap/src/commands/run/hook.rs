//! `--on-failure`. The command is the user's own text. What the job printed reaches it only as its
//! input and as variables, which no shell expands a second time.

use std::ffi::OsStr;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;
use std::time::Duration;

use wavetrap_collect::supervise::as_we_were_started;
use wavetrap_report::printable;

/// How long the command may take. The job's other tasks wait twice as long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct News<'a> {
    /// `crash` or `hang`.
    pub occasion: &'a str,
    pub folder: &'a Path,
    pub decision: &'a str,
    pub summary: &'a str,
    pub report: &'a str,
}

/// It is waited for only if it `is_last`: a job that goes on must still get its signals.
/// The error is the rest of a sentence.
pub fn call(command: &OsStr, news: &News<'_>, is_last: bool) -> Result<(), String> {
    let mut child =
        start(command, news).map_err(|error| format!("could not be started: {error}"))?;
    let (send, ended) = channel();
    std::thread::Builder::new().spawn(move || send.send(child.wait())).ok();
    match is_last.then(|| ended.recv_timeout(PATIENCE)) {
        Some(Ok(Ok(status))) if !status.success() => Err(format!("failed ({status})")),
        Some(Err(_)) => Err(format!("has taken {PATIENCE:?}, and is left running")),
        _ => Ok(()),
    }
}

fn start(command: &OsStr, news: &News<'_>) -> io::Result<std::process::Child> {
    // A file, so that a command which never reads it holds nobody up.
    let mut report = tempfile::tempfile().or_else(|_| tempfile::tempfile_in(news.folder))?;
    report.write_all(news.report.as_bytes())?;
    report.rewind()?;
    let (action, hosts) = news.decision.split_once(' ').unwrap_or((news.decision, ""));
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).stdin(report).stdout(io::stderr());
    shell.env("WAVETRAP_FOLDER", news.folder).envs([
        ("WAVETRAP_OCCASION", news.occasion),
        ("WAVETRAP_ACTION", action),
        ("WAVETRAP_HOSTS", hosts),
        ("WAVETRAP_SUMMARY", &printable(news.summary)),
    ]);
    as_we_were_started(&mut shell).spawn()
}
