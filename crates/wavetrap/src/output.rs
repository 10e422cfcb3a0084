//! The options of every command that reports, and the writing of the report.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use wavetrap_model::Report;
use wavetrap_report::{MergeBy, Style, Surroundings, printable_json};

use crate::Failure;
use crate::accepted::AcceptedOptions;
use crate::page::own_names;
use crate::sources::{SourceMap, Sources};

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Write the report as JSON
    #[arg(long)]
    pub json: bool,

    /// Print every finding, frame and thread group, not only what fits a screen
    #[arg(long)]
    pub full: bool,

    /// Merge stacks into one tree by source line, or only by function
    #[arg(long, value_name = "LEVEL", value_parser = ["line", "function"], default_value = "line")]
    pub by: String,

    /// Also write the report as one self-contained web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Leave source text, log context, folders, and user and host names out of every output
    #[arg(long)]
    pub redact: bool,

    /// Also write the merged stacks for Graphviz or STAT's viewer
    #[arg(long, value_name = "FILE")]
    pub dot: Option<PathBuf>,

    /// Also write the causes as SARIF, for code scanning
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,

    /// Exit with status 1 if a failure was found
    #[arg(long)]
    pub check: bool,

    #[command(flatten)]
    pub accepted: AcceptedOptions,

    /// Read source files that were built under OLD from NEW
    #[arg(long, value_name = "OLD=NEW")]
    pub source_map: Vec<SourceMap>,

    /// A folder with binaries, debug files or sources that were moved from another machine
    #[arg(long, value_name = "DIR")]
    pub search_path: Vec<PathBuf>,
}

impl ReportOptions {
    /// `evidence` are the paths that the user named: source files beside them may be shown.
    pub fn write(&self, report: &Report, evidence: &[PathBuf]) -> Result<ExitCode, Failure> {
        let sources = Sources::new(&self.source_map, evidence, &self.search_path);
        let mut report = report.clone();
        let read = report.inputs.iter().map(|it| it.path.clone().into());
        let inputs: Vec<PathBuf> = read.chain(evidence.iter().cloned()).collect();
        let mut files = [&self.html, &self.dot, &self.sarif].into_iter().flatten();
        files.try_for_each(|path| protect(path, self.accepted.files().chain(&inputs)))?;
        self.accepted.apply(&mut report)?;
        let advice = report.findings.first().and_then(|finding| {
            let written = |path: &str| std::fs::metadata(path).ok()?.modified().ok();
            let failed_at = finding.event.evidence.first().and_then(|place| written(&place.path));
            sources.advice(finding.source.as_ref()?, failed_at)
        });
        report.next_steps.extend(advice.filter(|_| !self.redact));
        let redacted = self.redact.then(|| own_names(evidence).redact(&mut report, &sources));
        let around: &dyn Surroundings = redacted.as_ref().map_or(&sources, |it| it);
        let by = if self.by == "function" { MergeBy::Function } else { MergeBy::Line };
        let style = Style { colour: colour(), full: self.full, by };
        if let Some(path) = &self.html {
            save(path, &wavetrap_report::html(&report, style, around), &inputs)?;
        }
        if let Some(path) = &self.dot {
            save(path, &wavetrap_report::dot(&report, style), &inputs)?;
        }
        if let Some(path) = &self.sarif {
            let root = std::env::current_dir().unwrap_or_default();
            save(path, &format!("{:#}\n", wavetrap_report::sarif(&report, &root)), &inputs)?;
        }
        let text = if self.json {
            format!("{:#}\n", wavetrap_report::json(&report, style, around))
        } else {
            wavetrap_report::text(&report, style, around)
        };
        print(&text)?;
        Ok(ExitCode::from(u8::from(self.check && report.found_failure())))
    }
}

/// Writes a view to a file, unless that file is itself evidence.
pub fn save(path: &Path, text: &str, inputs: &[PathBuf]) -> Result<(), Failure> {
    protect(path, inputs)?;
    let mut file = File::create(path).map_err(|error| cannot_write(path, &error))?;
    file.write_all(text.as_bytes()).map_err(|error| abandon(path, &error))
}

/// Refuses an output that is one of `inputs`, under any name.
pub fn protect<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), Failure> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let target = identity(output);
    match target.is_some() && inputs.into_iter().any(|input| identity(input) == target) {
        true => Err(is_an_input(output)),
        false => Ok(()),
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure(format!("{}: cannot be written: {error}; name another file", path.display()))
}

/// Removes what was written before a disk filled up, which would pass for the whole.
pub fn abandon(path: &Path, error: &io::Error) -> Failure {
    if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        std::fs::remove_file(path).ok();
    }
    cannot_write(path, error)
}

pub fn is_an_input(path: &Path) -> Failure {
    Failure(format!("{}: this is one of the inputs; name another file", path.display()))
}

/// Whether stdout takes colour.
pub fn colour() -> bool {
    io::stdout().is_terminal() && allows_colour()
}

/// Whether a terminal is to be given colour.
pub fn allows_colour() -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    variable("NO_COLOR").is_none() && variable("TERM").is_some_and(|term| term != "dumb")
}

/// Writes to stdout. A reader that has stopped listening, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    is_heard(text).map(drop)
}

/// As [`print()`], and tells whether the reader is still there.
pub fn is_heard(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(printable_json(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure(format!("cannot write the report: {error}")))
        }
        outcome => Ok(outcome.is_ok()),
    }
}

/// Writes a line to stderr, which may be closed or full.
pub fn warn(line: &str) {
    writeln!(io::stderr(), "wavetrap: {}", wavetrap_report::printable(line)).ok();
}
