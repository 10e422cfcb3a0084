//! All the messages that are known: a site's own, then each vendor's, then those of no vendor.

use std::path::PathBuf;
use std::sync::OnceLock;

use wavetrap_catalogue::Entry;
use wavetrap_command::Failure;

use crate::vendors::VENDORS;

static OF_SITE: OnceLock<Vec<Entry>> = OnceLock::new();

/// Loads the files of `--rules`, for every log that this process reads.
pub fn add_rules(files: &[PathBuf]) -> Result<(), Failure> {
    let mut entries = Vec::new();
    for file in files {
        let name = file.display();
        let bytes = std::fs::read(file).map_err(|error| {
            Failure(format!("{name}: cannot be read: {error}; check the path after --rules"))
        })?;
        let loaded = wavetrap_catalogue::load_checked(&wavetrap_logs::unwrapped(&bytes));
        let loaded = loaded.map_err(|it| Failure(format!("{name}:{}: {}", it.line, it.problem)))?;
        entries.extend(loaded.into_iter().map(Entry::quoting_its_line));
    }
    if !entries.is_empty() {
        OF_SITE.get_or_init(|| entries);
    }
    Ok(())
}

pub fn entries() -> Vec<Entry> {
    let own = files().flat_map(|text| wavetrap_catalogue::load(text).expect("a test loads them"));
    OF_SITE.get().into_iter().flatten().cloned().chain(own).collect()
}

fn files() -> impl Iterator<Item = &'static str> {
    VENDORS.iter().filter_map(|vendor| vendor.messages()).chain(wavetrap_logs::MESSAGES)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use wavetrap_catalogue::Role;
    use wavetrap_logs::LogReader;
    use wavetrap_model::{Action, Facts, Witness};

    use super::*;

    const EXIT: &str = "srun: error: n1: task 0: Exited with exit code 1";
    const STOP: &str =
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2031-03-04T14:00:09 DUE TO PREEMPTION ***";

    fn scan(reader: &LogReader, lines: &[&str]) -> Facts {
        let mut facts = Facts::default();
        reader.read("job.log", (lines.join("\n") + "\n").as_bytes(), &mut facts).unwrap();
        facts
    }

    /// Whether the whole scan makes of an example what its entry is for.
    fn has_effect(reader: &LogReader, entry: &Entry, example: &str) -> bool {
        let alone = scan(reader, &[example]);
        let is_its = |facts: &Facts| facts.events().iter().any(|it| it.entry == Some(entry.id.0));
        let reason = |text| {
            let events = scan(reader, &[text, EXIT]).take_events();
            events.into_iter().find(|it| it.inferred.contains(&"message"))
        };
        let attempt = &alone.streams[0].attempts[0];
        match entry.role() {
            Role::Reason if entry.weight() < 0 => reason(example).is_none_or(|it| it.weight < 56),
            Role::Reason => is_its(&scan(reader, &[example, EXIT])),
            Role::Hint if entry.weight() < 0 => reason(example).is_some_and(|it| it.weight < 56),
            Role::Hint => reason(example).is_some_and(|it| match entry.action() {
                Some(action) => it.action == Some(action),
                None => it.process.is_known(),
            }),
            Role::Noise => attempt.last_lines.is_empty() && reason(example).is_none(),
            Role::Recovery => {
                let fails = |after| {
                    !scan(reader, &["ERROR: no fast path", after])
                        .events()
                        .iter()
                        .all(|it| it.witness == Witness::Said)
                };
                fails("") && !fails(example)
            }
            Role::Progress => !attempt.progress.is_empty(),
            Role::Finished => attempt.finished.is_some(),
            Role::Start | Role::Restart => {
                scan(reader, &[STOP, example, "step 1 loss 2.5"]).streams[0].attempts.len() == 2
            }
            Role::Roster => alone.job_size.is_some() || alone.vendor_hint.is_some(),
            _ => is_its(&alone),
        }
    }

    #[test]
    fn every_entry_does_what_its_examples_say() {
        let (reader, mut ids, mut wrong) =
            (crate::vendors::log_reader(), HashSet::new(), Vec::new());
        for file in files() {
            let entries = wavetrap_catalogue::load_checked(file);
            let entries =
                entries.map_err(|error| wrong.push(error.to_string())).unwrap_or_default();
            for entry in &entries {
                let id = entry.id.0;
                assert!(ids.insert(id), "{id} is used twice");
                let missed = entry.matches.iter().filter(|it| !has_effect(reader, entry, it));
                wrong.extend(missed.map(|example| format!("{id} has no effect on {example:?}")));
                for example in &entry.rejects {
                    let events = scan(reader, &[example]).take_events();
                    let is_taken = events.iter().any(|it| it.entry == Some(id));
                    wrong.extend(is_taken.then(|| format!("{id} takes {example:?}")));
                }
                let is_hardware = entry.action() == Some(Action::ExcludeNode);
                assert!(is_hardware || !entry.is_of_hardware(), "{id} must exclude its node");
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
