//! The options of every command that reports, and the writing of the report.

use std::path::PathBuf;
use std::process::ExitCode;

use wavetrap_command::files::{GRAPH, PAGE, SARIF};
use wavetrap_command::output::{colour, print, warn};
use wavetrap_command::page::own_names;
use wavetrap_command::{Failure, SourceMap};
use wavetrap_model::{Action, Input, Report};
use wavetrap_report::{MergeBy, Style, Surroundings};

use crate::accepted::AcceptedOptions;
use crate::sources::Sources;

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Write the report as JSON
    #[arg(long)]
    pub json: bool,

    /// Print every finding, frame and thread group, not only what fits a screen
    #[arg(long)]
    pub full: bool,

    /// Also print the rules and the lines of evidence behind each finding's role
    #[arg(long)]
    pub why: bool,

    /// Merge stacks into one tree by source line, or only by function
    #[arg(long, value_name = "LEVEL", value_parser = ["line", "function"], default_value = "line")]
    pub by: String,

    /// Also write the report as one self-contained web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Make every output safe to publish: no source text, folders, hosts, users or unknown words
    #[arg(long)]
    pub redact: bool,

    /// Also write the merged stacks for Graphviz or STAT's viewer
    #[arg(long, value_name = "FILE")]
    pub dot: Option<PathBuf>,

    /// Also write the causes as SARIF, for code scanning
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,

    /// Exit with status 1 if a failure was found, or else with 2 if some evidence could not be read
    #[arg(long)]
    pub check: bool,

    #[command(flatten)]
    pub accepted: AcceptedOptions,

    /// Also know the messages in this file, which come before the built-in ones
    #[arg(long, value_name = "FILE")]
    pub rules: Vec<PathBuf>,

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
        self.write_as(false, report, evidence)
    }

    /// A script acts on this line, so it is never of another job, and never `none` by default.
    pub fn write_decision(
        &self,
        report: &Report,
        evidence: &[PathBuf],
    ) -> Result<ExitCode, Failure> {
        match report.several_jobs {
            Some((count, _)) => Err(Failure(format!(
                "--action is for one job, and these are the logs of {count}; name one job's files, or use `wavetrap jobs`"
            ))),
            None => self.write_as(true, report, evidence),
        }
    }

    fn write_as(
        &self,
        is_decision: bool,
        report: &Report,
        evidence: &[PathBuf],
    ) -> Result<ExitCode, Failure> {
        let sources = Sources::new(&self.source_map, evidence, &self.search_path);
        let mut report = report.clone();
        for (kind, path) in [(PAGE, &self.html), (GRAPH, &self.dot), (SARIF, &self.sarif)] {
            path.iter().try_for_each(|path| kind.check(path))?;
        }
        let graph = self.dot.as_ref().and_then(|path| path.canonicalize().ok());
        if let Some(read) =
            evidence.iter().find(|it| graph.is_some() && it.canonicalize().ok() == graph)
        {
            return Err(Failure(format!(
                "{}: this is an input; name another file",
                read.display()
            )));
        }
        self.accepted.apply(&mut report)?;
        let unread = crate::check::unread(&report);
        let advice = report.findings.first().and_then(|finding| {
            let written = |path: &str| std::fs::metadata(path).ok()?.modified().ok();
            let failed_at = finding.event.evidence.first().and_then(|place| written(&place.path));
            sources.files.advice(finding.source.as_ref()?, failed_at)
        });
        report.next_steps.extend(advice.filter(|_| !self.redact));

        let redacted = self.redact.then(|| own_names(evidence).redact(&mut report, &sources));
        let around: &dyn Surroundings = redacted.as_ref().map_or(&sources, |it| it);
        let by = if self.by == "function" { MergeBy::Function } else { MergeBy::Line };
        let style = Style { colour: colour(), full: self.full, by };
        if let Some(path) = &self.html {
            PAGE.save(path, &wavetrap_report::html(&report, style, around))?;
        }
        if let Some(path) = &self.dot {
            GRAPH.save(path, &wavetrap_report::dot(&report, style))?;
        }
        if let Some(path) = &self.sarif {
            let root = std::env::current_dir().unwrap_or_default();
            SARIF.save(path, &format!("{:#}\n", wavetrap_report::sarif(&report, &root)))?;
        }
        let text = if is_decision && !report.found_failure() && !unread.is_empty() {
            let Input { path, problems, .. } = &report.inputs[unread[0]];
            warn(&format!("{path}: {}", problems[0]));
            format!("{}\n", Action::Investigate.name())
        } else if is_decision {
            wavetrap_report::decision(&report) + "\n"
        } else if self.json {
            format!("{:#}\n", wavetrap_report::json(&report, style, around))
        } else if self.why {
            wavetrap_report::text(&report, style, around) + &wavetrap_report::why(&report, style)
        } else {
            wavetrap_report::text(&report, style, around)
        };
        print(&text)?;
        match self.check {
            true => crate::check::status(&report, &unread),
            false => Ok(ExitCode::SUCCESS),
        }
    }
}
