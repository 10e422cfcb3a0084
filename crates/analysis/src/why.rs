//! The record of which rule decided what, for `--why`.

use wavetrap_model::{Evidence, Note, Part, note};

use crate::incident::Incident;

/// A rule's name, and what it claims of the finding that it is recorded on.
#[derive(Clone, Copy, Debug)]
pub struct Reason {
    pub id: &'static str,
    pub claim: &'static str,
}

impl Reason {
    pub const fn new(id: &'static str, claim: &'static str) -> Self {
        Self { id, claim }
    }

    /// With the place of each witness that the rule looked at.
    pub fn citing<'a>(self, witnesses: impl IntoIterator<Item = &'a Incident>) -> Note {
        let places = witnesses.into_iter().filter_map(|it| it.event.evidence.first()).map(place);
        let places: Vec<Note> = places.collect();
        let template = if places.is_empty() { "{claim}" } else { "{claim}  ({places})" };
        Note::new(self.id, template)
            .with("claim", Part::own(self.claim))
            .with("places", Part::list(places, ", "))
    }
}

fn place(evidence: &Evidence) -> Note {
    let line = evidence.line.map_or(String::new(), |line| format!(":{line}"));
    note!("place", "{file}{line}", file = path(&evidence.path), line = own(line))
}
