//! `wavetrap explain`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use wavetrap_command::Failure;

use crate::evidence::{Evidence, STDIN};
use crate::reporting::ReportOptions;

/// Say why a job failed, from its logs, dumps and cores
#[derive(clap::Args)]
pub struct Arguments {
    /// Files and folders, each recognised by its content; `-` is standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Print only one line for scripts: `none`, or what to do, with the hosts after `exclude_node`
    #[arg(long, conflicts_with_all = ["json", "why", "redact"])]
    action: bool,

    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let mut paths = arguments.paths.clone();
    if paths.is_empty() {
        if std::io::stdin().is_terminal() {
            return Err(Failure(
                "name the job's log, dump or folder: wavetrap explain PATH...".into(),
            ));
        }
        paths.push(STDIN.into());
    }
    let evidence = Evidence::gather(&paths, &arguments.report.search_path)?;
    let report = evidence.explain_with(arguments.report.html.is_some());
    match arguments.action {
        true => arguments.report.write_decision(&report, &paths),
        false => arguments.report.write(&report, &paths),
    }
}
