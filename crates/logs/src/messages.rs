//! Reads the lines that the catalogue's entries have triggers for.

use rustc_hash::FxHashMap;
use wavetrap_catalogue::{Entry, Found, Role};
use wavetrap_model::{Event, Facts, Kind, Witness, byte_size};

use crate::course::with_level;
use crate::{Line, Records, gdb};

/// How many lines of others may come between those of one message.
const PATIENCE: u64 = 4;
const MOST_LINES: u32 = 16;

pub struct Messages<'a> {
    open: Records<Open<'a>>,
    /// The last text that an entry accepted. All the ranks of a job print the same.
    accepted: FxHashMap<*const Entry, (String, Found)>,
}

/// A message whose later lines may still come.
struct Open<'a> {
    entry: &'a Entry,
    event: Event,
    text: String,
    found: Found,
    is_handled: bool,
    lines: u32,
}

impl<'a> Messages<'a> {
    pub fn new() -> Self {
        Self { open: Records::new(PATIENCE), accepted: FxHashMap::default() }
    }

    /// The first of `entries` to accept the line has it, and its role is returned.
    pub fn read(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
        line: &Line<'_>,
        facts: &mut Facts,
    ) -> Option<Role> {
        self.open.expire(line).into_iter().for_each(|open| open.report(facts));
        for entry in entries {
            let Some(found) = self.accept(entry, line.text) else { continue };
            match entry.role() {
                Role::Roster => {
                    facts.job_size = facts.job_size.max(found.number("job_size"));
                    facts.vendor_hint = entry.vendor_of(line.text).or(facts.vendor_hint);
                    continue;
                }
                role if role.witness().is_none() => {}
                _ if entry.has_more_lines() => {
                    let (event, text) = (blank_event(line), with_level(line.text, line.level));
                    let is_handled = entry.can_be_handled() && line.is_handled();
                    let open = Open { entry, event, text, found, is_handled, lines: 0 };
                    self.open
                        .start(line.speaker, line, open)
                        .into_iter()
                        .for_each(|it| it.report(facts));
                }
                _ => facts.add(event_of(entry, line, found)),
            }
            return Some(entry.role());
        }
        let open = self.open.get(line.speaker)?;
        if open.lines < MOST_LINES && open.entry.read_on(line.text, &mut open.found) {
            open.lines += 1;
            self.open.extend(line.speaker, line);
        }
        None
    }

    fn accept(&mut self, entry: &Entry, text: &str) -> Option<Found> {
        if let Some((_, found)) =
            self.accepted.get(&std::ptr::from_ref(entry)).filter(|it| it.0 == text)
        {
            return Some(found.clone());
        }
        let found = entry.read(text)?;
        self.accepted.insert(entry, (text.to_owned(), found.clone()));
        Some(found)
    }

    pub fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|open| open.report(facts));
    }
}

impl Open<'_> {
    fn report(self, facts: &mut Facts) {
        facts.add(self.entry.event(self.event, &self.text, &tidied(self.found), self.is_handled));
    }
}

fn blank_event(line: &Line<'_>) -> Event {
    line.event(Kind::Error, Witness::Fault, None)
}

pub fn event_of(entry: &Entry, line: &Line<'_>, found: Found) -> Event {
    let is_handled = entry.can_be_handled() && line.is_handled();
    entry.event(blank_event(line), &with_level(line.text, line.level), &tidied(found), is_handled)
}

fn tidied(mut found: Found) -> Found {
    found.change("declaration", gdb::function_name);
    found.change("kibibytes", |it| byte_size(it.parse::<u64>().unwrap_or(0).saturating_mul(1024)));
    found
}
