//! Has the wavetrap program print a snapshot, so that no DWARF is read inside the job.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::options::Options;
use crate::{output, system};

/// For each piece of its output.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn print(snapshot: &Path, all: bool, options: &Options) -> Result<(), String> {
    let mut command =
        Command::new(std::env::var_os("WAVETRAP_PROGRAM").unwrap_or("wavetrap".into()));
    command.arg("agent-report").args(all.then_some("--all"));
    command.args(options.full_text.then_some("--full-text")).arg("--").arg(snapshot);
    command.env_remove("LD_PRELOAD").stdin(Stdio::null()).stderr(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).spawn().map_err(|error| {
        format!("wavetrap did not start: {error}; put it on PATH, or set WAVETRAP_PROGRAM")
    })?;
    let mut outcome = Err("wavetrap could not read the snapshot".to_owned());
    let mut buffer = vec![0; 1 << 16];
    while let Some(text) = &mut child.stdout {
        if system::readable([text.as_raw_fd()], Some(PATIENCE)) != [true] {
            child.kill().ok();
            return Err("wavetrap took too long to read the snapshot".to_owned());
        }
        let Ok(size @ 1..) = text.read(&mut buffer) else { break };
        output::write(&buffer[..size]);
        outcome = Ok(());
    }
    // The job may have reaped it, so its status says nothing.
    child.wait().ok();
    outcome
}
