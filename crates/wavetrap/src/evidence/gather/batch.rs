//! A working directory collects the output of job after job. Most of it need not be read.

use std::collections::BTreeMap;
use std::path::Path;

use wavetrap_model::Witness;

use super::folder::Entry;
use super::{Found, Gathering, shown};
use crate::evidence::names;

impl Gathering {
    /// Of several jobs, reads back from the newest to the first that seems to have failed.
    pub(super) fn batch_output(&mut self, entries: &[Entry]) {
        let mut jobs: BTreeMap<_, Vec<&Path>> = BTreeMap::new();
        for path in entries.iter().filter_map(Entry::file).filter(|_| !self.scope.has_earlier_jobs)
        {
            let id = names::batch_id(path);
            id.into_iter()
                .for_each(|id| jobs.entry(wavetrap_model::in_order(&id)).or_default().push(path));
        }
        while jobs.len() > 1
            && let Some((_, files)) = jobs.pop_last()
        {
            let before = self.evidence.facts.events().len();
            files.iter().for_each(|path| self.file(path, Found::InFolder));
            let mut events = self.evidence.facts.events()[before..].iter();
            if events.any(|event| event.witness <= Witness::Killed && !event.went_on) {
                self.evidence.unread_jobs += jobs.len() as u64;
                let earlier: Vec<String> =
                    std::mem::take(&mut jobs).into_values().flatten().map(shown).collect();
                self.scope.left_aside.extend(earlier.iter().cloned());
                self.evidence.unread_files.extend(earlier);
            }
        }
    }
}
