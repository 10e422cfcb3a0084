//! Visits every text of a report that came from the evidence.

use std::collections::HashMap;

use wavetrap_model::{
    Event, Fields, Frame, Frames, Kernel, Note, Origin, ProcessId, Report, Value,
};

use crate::{Block, Listing};

pub enum Text<'a> {
    /// A message or sentence, which may mention anything.
    Words(&'a mut String),
    Path(&'a mut String),
    Host(&'a mut String),
    /// Of a function or a process.
    Name(&'a mut String),
    Frame(&'a mut Frame),
}

pub type Visit<'a> = &'a mut dyn FnMut(Text<'_>);

/// Visits the parts of a frame, and any other text as it is.
pub fn flatten(text: Text<'_>, visit: Visit<'_>) {
    let Text::Frame(frame) = text else { return visit(text) };
    frame.function.iter_mut().chain(&mut frame.symbol).for_each(|it| visit(Text::Words(it)));
    frame.file.iter_mut().chain(&mut frame.module).for_each(|it| visit(Text::Path(it)));
}

pub fn of_report(report: &mut Report, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: HashMap::new() };
    for finding in &mut report.findings {
        walk.notes([&mut finding.summary]);
        walk.event(&mut finding.event);
        walk.hosts(&mut finding.hosts);
        walk.frame(&mut finding.source);
        for occurrence in &mut finding.occurrences {
            walk.process(&mut occurrence.process);
            walk.fields(&mut occurrence.device);
        }
    }
    for group in &mut report.groups {
        walk.words(group.state.iter_mut().chain(group.wait.as_mut().map(|wait| &mut wait.call)));
        walk.kernel(&mut group.kernel);
        walk.fields(&mut group.unit);
        walk.frames(&mut group.frames);
        walk.frame(&mut group.source);
    }
    for input in &mut report.inputs {
        (walk.visit)(Text::Path(&mut input.path));
        walk.words(&mut input.problems);
    }
    for comparison in &mut report.comparisons {
        walk.words([&mut comparison.left, &mut comparison.right]);
        let rows = comparison.rows.iter_mut();
        walk.words(rows.flat_map(|row| [&mut row.index, &mut row.left, &mut row.right]));
    }
    for map in &mut report.unit_maps {
        (walk.visit)(Text::Path(&mut map.path));
        walk.fields(&mut map.device);
        map.classes.iter_mut().for_each(|class| walk.frame(&mut class.frame));
    }
    walk.hosts(report.nodes.iter_mut().map(|node| &mut node.name));
    walk.notes(&mut report.next_steps);
}

pub fn of_listing(listing: &mut Listing, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: HashMap::new() };
    (walk.visit)(Text::Path(&mut listing.subject));
    walk.words(listing.notes.iter_mut().chain(&mut listing.problems).chain([&mut listing.title]));
    for block in &mut listing.blocks {
        match block {
            Block::Heading(text) | Block::Sentence(text) => walk.words([text]),
            Block::Lines(lines) => walk.words(lines),
            Block::Table { rows, .. } => walk.words(rows.iter_mut().flatten()),
            Block::Frames(frames) => frames.iter_mut().for_each(|it| (walk.visit)(Text::Frame(it))),
            Block::Checks(checks) => {
                walk.words(
                    checks.iter_mut().flat_map(|it| it.fix.iter_mut().chain([&mut it.summary])),
                );
            }
            Block::Picture(_) => {}
        }
    }
}

struct Walk<'a> {
    visit: Visit<'a>,
    /// What each stack became, so that shared stacks stay shared.
    stacks: HashMap<Frames, Frames>,
}

impl Walk<'_> {
    fn words<'a>(&mut self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| (self.visit)(Text::Words(text)));
    }

    fn notes<'a>(&mut self, notes: impl IntoIterator<Item = &'a mut Note>) {
        for note in notes {
            note.visit(&mut |origin, text| match origin {
                Origin::Own => {}
                Origin::Host => (self.visit)(Text::Host(text)),
                Origin::Quote | Origin::Path | Origin::Name => (self.visit)(Text::Words(text)),
            });
        }
    }

    fn hosts<'a>(&mut self, hosts: impl IntoIterator<Item = &'a mut String>) {
        hosts.into_iter().for_each(|host| (self.visit)(Text::Host(host)));
    }

    fn frame(&mut self, frame: &mut Option<Frame>) {
        frame.iter_mut().for_each(|frame| (self.visit)(Text::Frame(frame)));
    }

    fn frames(&mut self, frames: &mut Frames) {
        let visited = self.stacks.entry(frames.clone()).or_insert_with(|| {
            let mut copy = frames.to_vec();
            copy.iter_mut().for_each(|frame| (self.visit)(Text::Frame(frame)));
            copy.into()
        });
        *frames = visited.clone();
    }

    fn kernel(&mut self, kernel: &mut Option<Kernel>) {
        self.words(kernel.iter_mut().flat_map(|it| [&mut it.symbol, &mut it.name]));
    }

    fn process(&mut self, process: &mut ProcessId) {
        self.hosts(&mut process.host);
        process.name.iter_mut().for_each(|name| (self.visit)(Text::Name(name)));
    }

    fn fields(&mut self, fields: &mut Fields) {
        for (name, value) in fields.clone().iter() {
            let mut value = value.clone();
            self.value(name, &mut value);
            fields.set(name, value);
        }
    }

    fn value(&mut self, name: &str, value: &mut Value) {
        match value {
            Value::Text(text) => (self.visit)(match name {
                "file" | "dump" | "artifact_dir" => Text::Path(text),
                _ if name.ends_with("host") => Text::Host(text),
                _ => Text::Words(text),
            }),
            Value::List(items) => items.iter_mut().for_each(|item| self.value(name, item)),
            Value::Map(fields) => self.fields(fields),
            Value::Flag(_) | Value::Number(_) | Value::Hex(_) => {}
        }
    }

    fn event(&mut self, event: &mut Event) {
        self.process(&mut event.process);
        self.kernel(&mut event.kernel);
        self.words([&mut event.detail, &mut event.message, &mut event.words].into_iter().flatten());
        self.notes(event.notes.iter_mut().chain(&mut event.next_steps).chain(&mut event.headline));
        self.words(event.arguments.iter_mut().filter_map(|it| it.value.as_mut().ok()));
        self.words(event.collective.as_mut().and_then(|it| it.group.as_mut()));
        let fields = event.units.iter_mut().chain([&mut event.device, &mut event.details]);
        fields.for_each(|fields| self.fields(fields));
        self.frames(&mut event.frames);
        event.related.iter_mut().for_each(|related| self.frames(&mut related.frames));
        for place in &mut event.evidence {
            let mut path = place.path.to_string();
            (self.visit)(Text::Path(&mut path));
            place.path = path.into();
        }
    }
}
