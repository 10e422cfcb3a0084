//! The lines of logs that a report cites.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::Path;

use wavetrap_logs::export::Export;
use wavetrap_model::{Note, Origin, Report};
use wavetrap_report::Excerpt;

use super::sniff::Stream;
use super::written;
use crate::files;

thread_local! {
    /// One line of an export may hold the whole log, so its number does not tell what was meant.
    static OF_EXPORTS: RefCell<HashMap<String, Excerpt>> = RefCell::default();
}

/// The logs that were taken out of documents. The analysis needs their lines in the order of their
/// writing; the report cites the lines of the file.
#[derive(Default)]
pub struct Exports(HashMap<String, Export>);

impl Exports {
    pub fn add(&mut self, path: &str, export: Export) {
        self.0.insert(path.to_owned(), export);
    }

    pub fn renumber(&self, report: &mut Report) {
        let mut cited: HashMap<&str, BTreeSet<u64>> = HashMap::new();
        for finding in &mut report.findings {
            for place in &mut finding.event.evidence {
                if let (Some((path, export)), Some(line)) =
                    (self.0.get_key_value(&*place.path), &mut place.line)
                {
                    cited.entry(path).or_default().insert(*line);
                    *line = export.line_in_file(*line);
                }
            }
            finding.event.evidence.dedup();
            finding.why.iter_mut().for_each(|why| self.renumber_note(why));
        }
        let excerpt = |(path, cited)| (str::to_owned(path), self.0[path].excerpt(&cited));
        OF_EXPORTS.set(cited.into_iter().map(excerpt).collect());
    }

    /// A note cites a place as a path, and then `:LINE`.
    fn renumber_note(&self, note: &mut Note) {
        let mut export: Option<&Export> = None;
        note.visit(&mut |origin, text| {
            let line = text.strip_prefix(':').and_then(|line| line.parse().ok());
            if let Some((export, line)) = export.zip(line) {
                *text = format!(":{}", export.line_in_file(line));
            }
            export = self.0.get(text).filter(|_| origin == Origin::Path);
        });
    }
}

/// Reads the cited lines of a log again, with those around them.
pub fn log_excerpt(path: &str, cited: &BTreeSet<u64>) -> Result<Excerpt, String> {
    if let Some(excerpt) = OF_EXPORTS.with_borrow(|all| all.get(path).cloned()) {
        return Ok(excerpt);
    }
    let path = Path::new(path);
    // Opening a pipe again would wait for ever.
    if !files::is_file(path) {
        return Err("it cannot be read twice; save it to a file, and name that".to_owned());
    }
    let of = |log| wavetrap_logs::excerpt(Stream::new(log)?.reader(), cited);
    let excerpt = match files::is_member(path) {
        true => files::open(path).and_then(of),
        false => File::open(path).and_then(|file| {
            wavetrap_logs::excerpt(
                Stream::new(written::reader(&file)?)?.after_hole()?.reader(),
                cited,
            )
        }),
    };
    excerpt.map_err(|error| error.to_string())
}
