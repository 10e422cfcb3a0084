//! The verdict, which is what `explain` says of the folder: on stderr, and in files beside it.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wavetrap_collect::supervise::ask_helper;
use wavetrap_command::Failure;
use wavetrap_model::Role;
use wavetrap_report::{MergeBy, Style};

use super::hook::{self, News};
use super::line;
use super::plan::quoted;
use super::watch::Watch;
use crate::evidence::Evidence;
use crate::run_folder::{MANIFEST, REPORTS};
use crate::sources::Sources;

/// The job's other tasks wait a little longer than this.
const DEADLINE: Duration = Duration::from_secs(55);

#[derive(Deserialize, Serialize)]
pub struct Verdict {
    pub has_cause: bool,
    pub found_failure: bool,
    /// As `explain --action` prints it.
    decision: String,
    summary: String,
    coloured: String,
    /// As [`REPORTS`] names them.
    files: [String; 3],
}

impl Verdict {
    /// This parses whatever the job left, so the job's parent has a helper do it.
    pub fn of(folder: &Path) -> Result<Self, String> {
        let evidence = Evidence::gather(&[folder.join(MANIFEST)], &[]);
        let report = evidence.map_err(|Failure(why)| why)?.explain_with(true);
        let sources = Sources::new(&[], &[folder.to_owned()], &[]);
        let plain = Style { colour: false, full: false, by: MergeBy::Line };
        Ok(Self {
            has_cause: report.findings.iter().any(|it| it.role == Role::Cause),
            found_failure: report.found_failure(),
            decision: wavetrap_report::decision(&report),
            summary: report.first_failure().map(|it| it.summary.to_string()).unwrap_or_default(),
            coloured: wavetrap_report::text(&report, Style { colour: true, ..plain }, &sources),
            files: [
                format!("{:#}\n", wavetrap_report::json(&report, plain, &sources)),
                wavetrap_report::text(&report, plain, &sources),
                wavetrap_report::html(&report, plain, &sources),
            ],
        })
    }
}

pub fn explain_command(folder: &Path) -> String {
    format!("wavetrap explain {}", quoted(shown(folder).as_os_str()))
}

/// As short as the user would type it.
fn shown(folder: &Path) -> PathBuf {
    let folder = folder.canonicalize().unwrap_or(folder.to_owned());
    let here = std::env::current_dir().unwrap_or_default();
    let inside = folder.strip_prefix(here).ok().filter(|it| *it != Path::new(""));
    inside.unwrap_or(&folder).to_owned()
}

impl Watch<'_> {
    /// The error is the cause.
    pub(super) fn verdict_of(&self, folder: &Path) -> Result<Verdict, String> {
        let mut words: Vec<OsString> = vec!["run-helper".into(), "verdict".into()];
        let rules = self.arguments.rules.iter();
        words
            .extend(rules.map(|file| [OsStr::new("--rules="), file.as_ref()].join(OsStr::new(""))));
        words.extend(["--".into(), shown(folder).into()]);
        let answer = ask_helper(&words, DEADLINE).map_err(|why| format!("making it {why}"))?;
        serde_json::from_slice(&answer).map_err(|error| error.to_string())?
    }

    /// Reports a snapshot of a job that goes on, or of one whose folder has been published.
    pub(super) fn report_snapshot(&mut self, heading: &str, snapshot: &Path, is_hung: bool) {
        let folder = self.presence.lend().unwrap_or(self.folder.0.clone());
        let verdict = self.show(heading, &folder, self.verdict_of(&folder));
        if let Some(Verdict { files, .. }) = &verdict {
            // A snapshot keeps its own copy of the text, since a later report replaces the folder's.
            self.save_report(&snapshot.join("report.txt"), &files[1]);
            self.save_reports(files);
        }
        if is_hung {
            self.call_hook("hang", &folder, verdict.as_ref());
        }
    }

    pub(super) fn report(&mut self, heading: &str, verdict: Result<Verdict, String>) {
        let folder = &self.folder.0;
        let verdict = self.show(heading, folder, verdict);
        verdict.iter().for_each(|verdict| self.save_reports(&verdict.files));
        if verdict.as_ref().is_some_and(|it| it.found_failure) || !self.was_told_to_end {
            self.call_hook("crash", folder, verdict.as_ref());
        }
    }

    fn call_hook(&mut self, occasion: &str, folder: &Path, verdict: Option<&Verdict>) {
        let Some(command) = &self.arguments.on_failure else { return };
        let (decision, summary, report) = verdict
            .map_or(("investigate", "", "{}"), |it| (&it.decision, &it.summary, &it.files[0]));
        let news = News { occasion, folder: &shown(folder), decision, summary, report };
        let is_last = occasion == "crash" || self.arguments.kill_on_hang;
        self.check(
            hook::call(command, &news, is_last).map_err(|why| format!("--on-failure {why}")),
        );
    }

    fn show(
        &mut self,
        heading: &str,
        folder: &Path,
        verdict: Result<Verdict, String>,
    ) -> Option<Verdict> {
        let again = explain_command(folder);
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(why) => {
                self.say(&format!("{heading}; there is no verdict: {why}; try `{again}`"));
                return None;
            }
        };
        let colour = std::io::stderr().is_terminal() && wavetrap_command::output::allows_colour();
        let text = if colour { &verdict.coloured } else { &verdict.files[1] };
        let again = line(&format!("{}{again}", super::AGAIN));
        self.job.output.say(format!("\n{}\n{text}\n{again}", line(heading)));
        Some(verdict)
    }

    fn save_reports(&mut self, files: &[String; 3]) {
        for (name, content) in REPORTS.into_iter().zip(files) {
            self.save_report(&self.folder.path(name), content);
        }
    }

    fn save_report(&mut self, path: &Path, content: &str) {
        self.check(self.folder.write_report(path, content.as_bytes()));
        self.presence.lend_too(path);
    }
}
