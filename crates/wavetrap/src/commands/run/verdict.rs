//! The verdict, which is what `explain` says of the folder: on stderr, and in files beside it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use wavetrap_command::Failure;
use wavetrap_model::Report;
use wavetrap_report::{MergeBy, Style};

use super::line;
use super::plan::quoted;
use super::watch::Watch;
use crate::evidence::Evidence;
use crate::run_folder::{MANIFEST, REPORTS};
use crate::sources::Sources;

impl Watch<'_> {
    /// The folder, as short as the user would type it.
    fn shown(&self) -> PathBuf {
        let here = std::env::current_dir().unwrap_or_default();
        let inside = self.folder.0.strip_prefix(here).ok().filter(|it| *it != Path::new(""));
        inside.unwrap_or(&self.folder.0).to_owned()
    }

    pub(super) fn verdict(&self) -> Result<Report, Failure> {
        Ok(Evidence::gather(&[self.shown().join(MANIFEST)], &[])?.explain_with(true))
    }

    pub(super) fn report(&mut self, heading: &str, snapshot: Option<&Path>) {
        self.show(heading, self.verdict(), snapshot);
    }

    /// A snapshot keeps its own copy of the text, since a later report replaces the folder's.
    pub(super) fn show(
        &mut self,
        heading: &str,
        verdict: Result<Report, Failure>,
        snapshot: Option<&Path>,
    ) {
        let report = match verdict {
            Ok(report) => report,
            Err(Failure(why)) => {
                return self.say(&format!("{heading}; there is no verdict: {why}"));
            }
        };
        let sources = Sources::new(&[], &[self.shown()], &[]);
        let plain = Style { colour: false, full: false, by: MergeBy::Line };
        let colour = std::io::stderr().is_terminal() && wavetrap_command::output::allows_colour();
        let again =
            format!("to see this again: wavetrap explain {}", quoted(self.shown().as_os_str()));
        let text = wavetrap_report::text(&report, Style { colour, ..plain }, &sources);
        self.job.output.say(format!("\n{}\n{text}\n{}", line(heading), line(&again)));

        let text = wavetrap_report::text(&report, plain, &sources);
        let json = format!("{:#}\n", wavetrap_report::json(&report, plain, &sources));
        let page = wavetrap_report::html(&report, plain, &sources);
        let files =
            REPORTS.map(|name| self.folder.path(name)).into_iter().zip([&json, &text, &page]);
        let copy = snapshot.map(|folder| (folder.join("report.txt"), &text));
        let mut files = files.chain(copy);
        self.check(
            files.try_for_each(|(path, content)| self.folder.write(&path, content.as_bytes())),
        );
    }
}
