//! The lines of logs that a report cites, and the links to them.

use std::collections::{BTreeSet, HashMap};

use wavetrap_model::{Evidence, Report, counted};

use super::code::{anchor, numbered};
use super::markup::{Markup, markup};
use crate::{Style, Surroundings};

/// Each log is read again for its lines.
const MOST_FILES: usize = 50;
const MOST_LINES: usize = 300;

#[derive(Default)]
pub struct Citations {
    pub section: Markup,
    anchors: HashMap<Evidence, String>,
}

impl Citations {
    pub fn of(report: &Report, style: Style, around: &dyn Surroundings) -> Self {
        let all = report.findings.iter().flat_map(|finding| &finding.event.evidence);
        let mut files: Vec<(&Evidence, BTreeSet<u64>)> = Vec::new();
        let (mut seen, mut numbers, mut taken) = (BTreeSet::new(), HashMap::new(), 0);
        for place in all.filter(|place| !around.is_redacted() && seen.insert(*place)) {
            let has_room =
                numbers.len() < style.most(MOST_FILES) || numbers.contains_key(&place.path);
            if let Some(line) = place.line.filter(|_| has_room && taken < style.most(MOST_LINES)) {
                let number = *numbers.entry(&place.path).or_insert(files.len());
                files.extend((number == files.len()).then(|| (place, BTreeSet::new())));
                files[number].1.insert(line);
                taken += 1;
            }
        }
        let mut citations = Self::default();
        for (number, (Evidence { path, .. }, lines)) in files.into_iter().enumerate() {
            let body = match around.log_excerpt(path, &lines) {
                Ok(excerpt) => {
                    let shown = excerpt.iter().map(|it| it.0).filter(|line| lines.contains(line));
                    let link = |line| {
                        (Evidence { path: path.clone(), line: Some(line) }, anchor(number, line))
                    };
                    citations.anchors.extend(shown.map(link));
                    numbered(&excerpt, &lines, Some(number))
                }
                Err(reason) => {
                    markup!(r#"<p class="dim">Its lines are not shown: {}.</p>"#, reason)
                }
            };
            let figure = markup!(
                r#"<figure class="excerpt log"><figcaption>{}</figcaption>{}</figure>"#,
                &**path,
                body
            );
            citations.section.push(figure);
        }
        let left_out = seen.iter().filter(|place| place.line.is_some()).count() - taken;
        if left_out > 0 {
            let count = counted(left_out as u64, "more cited line");
            citations.section.push(markup!(r#"<p class="dim">{}: see --full</p>"#, count));
        }
        citations
    }

    /// Each is a link where the page has its line.
    pub fn list(&self, places: &[Evidence]) -> Markup {
        let link = |place: &Evidence| match self.anchors.get(place) {
            Some(anchor) => markup!(r##"<a href="#{}">{}</a> "##, anchor, place.to_string()),
            None => markup!("<span>{}</span> ", place.to_string()),
        };
        places.iter().map(link).collect()
    }
}
