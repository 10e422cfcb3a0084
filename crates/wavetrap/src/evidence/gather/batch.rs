//! A working directory collects the output of job after job. One's ranks must not explain another's.

use std::collections::BTreeMap;
use std::path::Path;

use wavetrap_logs::{number, pattern};
use wavetrap_model::{Witness, counted};

use super::folder::{Entry, plain_name};
use super::{Found, Gathering};

impl Gathering {
    /// Of several jobs, reads back from the newest to the first that failed.
    pub(super) fn batch_output(&mut self, entries: &[Entry]) {
        let mut jobs: BTreeMap<u64, Vec<&Path>> = BTreeMap::new();
        for entry in entries {
            if let Entry::File(path) = entry {
                job_of(path).into_iter().for_each(|job| jobs.entry(job).or_default().push(path));
            }
        }
        while jobs.len() > 1
            && let Some((job, files)) = jobs.pop_last()
        {
            let before = self.evidence.facts.events().len();
            files.iter().for_each(|path| self.file(path, Found::InFolder));
            let mut events = self.evidence.facts.events()[before..].iter();
            if events.any(|event| event.witness <= Witness::Killed && !event.went_on) {
                let earlier = counted(jobs.len() as u64, "earlier job");
                for path in std::mem::take(&mut jobs).into_values().flatten() {
                    self.left_aside.insert(path.to_owned());
                }
                let problem = format!(
                    "job {job} is the last that failed here, so the output of {earlier} was passed over; name such a file to have it read"
                );
                self.add(files[0], super::UNKNOWN, Some(problem));
            }
        }
    }
}

/// By the names that Slurm and PBS give when they are not told otherwise.
fn job_of(path: &Path) -> Option<u64> {
    let name = plain_name(path);
    let found = pattern!(r"^slurm-([0-9]+)(?:_[0-9]+)?\.(?:out|err)$|\.[oe]([0-9]{3,})$")
        .captures(&name)?;
    number(&found, 1).or(number(&found, 2))
}
