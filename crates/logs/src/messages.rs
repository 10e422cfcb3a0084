//! Reads the lines that the catalogue's entries have triggers for.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use wavetrap_catalogue::{Entry, Found, Role};
use wavetrap_model::{Event, Facts, Kind, Source, Witness, byte_size};

use crate::course::with_level;
use crate::grammar::KeptLine;
use crate::{Line, Records, gdb};

/// How many lines of others may come between those of one message.
const PATIENCE: u64 = 4;
const MOST_LINES: u32 = 16;

pub struct Messages<'a> {
    open: Records<Open<'a>>,
    /// The last text that an entry accepted. All the ranks of a job print the same.
    accepted: FxHashMap<*const Entry, Rc<Accepted<'a>>>,
}

#[derive(Clone)]
struct Accepted<'a> {
    entry: &'a Entry,
    text: String,
    found: Found,
}

/// A message whose later lines may still come.
struct Open<'a> {
    line: KeptLine,
    message: Rc<Accepted<'a>>,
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
            let Some(message) = self.accept(entry, line.text) else { continue };
            match entry.role() {
                Role::Roster => {
                    facts.job_size = facts.job_size.max(message.found.number("job_size"));
                    facts.vendor_hint = entry.vendor_of(line.text).or(facts.vendor_hint);
                    continue;
                }
                role if role.witness().is_none() => {}
                _ if entry.has_more_lines() => {
                    let open = Open { line: KeptLine::of(line), message, lines: 0 };
                    self.open
                        .start(line.speaker, line, open)
                        .into_iter()
                        .for_each(|it| it.report(facts));
                }
                _ => message.report(line, facts),
            }
            return Some(entry.role());
        }
        let open = self.open.get(line.speaker)?;
        if open.lines < MOST_LINES && open.message.entry.goes_on_in(line.text) {
            let message = Rc::make_mut(&mut open.message);
            message.entry.read_on(line.text, &mut message.found);
            open.lines += 1;
            self.open.extend(line.speaker, line);
        }
        None
    }

    fn accept(&mut self, entry: &'a Entry, text: &str) -> Option<Rc<Accepted<'a>>> {
        let last = self.accepted.get(&std::ptr::from_ref(entry));
        last.filter(|it| it.text == text).cloned().or_else(|| {
            let message = Rc::new(Accepted { entry, found: entry.read(text)?, text: text.into() });
            self.accepted.insert(entry, message.clone());
            Some(message)
        })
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
        self.message.report(&self.line.with(&self.message.text), facts);
    }
}

impl Accepted<'_> {
    fn report(&self, line: &Line<'_>, facts: &mut Facts) {
        let Self { entry, text, found } = self;
        let source =
            Source::of((std::ptr::from_ref(*entry), line.speaker, line.level, text, found));
        facts.add_from(source, line.number, |_| Some(event_of(entry, line, found.clone())));
    }
}

pub fn event_of(entry: &Entry, line: &Line<'_>, found: Found) -> Event {
    let is_handled = entry.can_be_handled() && line.is_handled();
    let blank = line.event(Kind::Error, Witness::Fault, None);
    entry.event(blank, &with_level(line.text, line.level), &tidied(found), is_handled)
}

fn tidied(mut found: Found) -> Found {
    found.change("declaration", gdb::function_name);
    found.change("kibibytes", |it| byte_size(it.parse::<u64>().unwrap_or(0).saturating_mul(1024)));
    found
}
