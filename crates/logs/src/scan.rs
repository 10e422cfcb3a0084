//! Streams a log through the catalogue and the grammars, in constant memory.

use std::io::{self, Read};

use memchr::memchr;
use rustc_hash::FxHashSet;
use wavetrap_catalogue::{Entry, Role};
use wavetrap_model::{Facts, Fields};

use crate::blocks::{self, BLOCK, Blocks};
use crate::census::{self, Census, Known};
use crate::course::{Course, Shapes};
use crate::followed::Followed;
use crate::margin::Margin;
use crate::marks::{Marked, take_before};
use crate::mention::is_mention;
use crate::messages::Messages;
use crate::triggers::{Hit, Triggers};
use crate::writers::{FOLDED, TEST_COMMAND, Writers};
use crate::{Grammar, Line, Speaker, file_name, threads};

pub type NewGrammars = Box<dyn Fn() -> Vec<Box<dyn Grammar>> + Send + Sync>;

/// Who wants the lines that hold a trigger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Entry(usize),
    Grammar(usize),
    /// [`Writers`] sees every line that is not skipped.
    Writers,
    /// The lines that may end an attempt.
    Course,
}

pub struct LogReader {
    new_grammars: NewGrammars,
    entries: Vec<Entry>,
    shapes: Shapes,
    triggers: Triggers<Owner>,
}

impl LogReader {
    /// Of the `entries` that accept a line, the first has it.
    pub fn new(new_grammars: NewGrammars, entries: Vec<Entry>) -> Self {
        let (entries, late): (Vec<_>, _) =
            entries.into_iter().partition(|entry| entry.triggers().next().is_some());
        let mut triggers = vec![(Owner::Writers, TEST_COMMAND), (Owner::Writers, FOLDED)];
        triggers.extend(Course::TRIGGERS.map(|text| (Owner::Course, text)));
        for (index, entry) in entries.iter().enumerate() {
            triggers.extend(entry.triggers().map(|text| (Owner::Entry(index), text)));
        }
        for (index, grammar) in new_grammars().iter().enumerate() {
            triggers.extend(grammar.triggers().into_iter().map(|it| (Owner::Grammar(index), it)));
        }
        Self {
            triggers: Triggers::new(&triggers),
            new_grammars,
            entries,
            shapes: Shapes::new(late),
        }
    }

    /// Reads a log to its end. After an error, `facts` has all that came before it.
    pub fn read(&self, path: &str, mut log: impl Read, facts: &mut Facts) -> io::Result<()> {
        self.scan(path, &mut log, facts)
    }

    /// Not generic, so that it is compiled once.
    fn scan(&self, path: &str, log: &mut dyn Read, facts: &mut Facts) -> io::Result<()> {
        facts.open_stream();
        let mut writers = Writers::new(path, file_name::speaker(path));
        let mut scan = Scan {
            reader: self,
            grammars: (self.new_grammars)(),
            reading: Vec::new(),
            owners: Vec::new(),
            messages: Messages::new(),
            course: Course::new(&self.shapes),
            census: Census::default(),
            followed: Followed::default(),
            unlabelled: writers.of_file.clone(),
            wants_everyone: false,
            number: 1,
            speakers: FxHashSet::default(),
            facts,
        };
        let (mut blocks, known) = (Blocks::new(log), Known::default());
        let mut is_first = true;
        let mark = |block| Marked::new(block, &self.triggers, &known);
        threads::pipeline(blocks.by_ref(), mark, |block| {
            if std::mem::take(&mut is_first) {
                let head = &block.text[..block.text.floor_char_boundary(BLOCK / 8)];
                writers.margin = Margin::detect(head);
            }
            scan.block(block, &mut writers);
            scan.census.publish(&known);
        });
        scan.finish(&mut writers);
        blocks.outcome()
    }

    /// Whether the whole of a short text surely tells nothing of a job. It costs far less than to
    /// read it, which counts in a folder of a million files.
    pub fn is_unrelated(&self, path: &str, text: &[u8]) -> bool {
        /// No reason counts that has more lines after it.
        const LAST: usize = 256;
        let is_plain = |byte: &u8| *byte >= b' ' || matches!(byte, b'\n' | b'\t');
        let is_calm = |line: &str| {
            census::labels(line.as_bytes()) == 0
                && !line.starts_with(['{', '<', '['])
                && self.shapes.is_calm(line)
        };
        text.iter().all(is_plain)
            && !self.triggers.is_in(text)
            && str::from_utf8(text).is_ok_and(|text| {
                blocks::lines(text).nth(LAST).is_none() && blocks::lines(text).all(is_calm)
            })
            && file_name::speaker(path) == Speaker::default()
    }
}

/// What the search of a block has found in one of its lines.
#[derive(Clone, Copy)]
struct Search<'a> {
    block: &'a [u8],
    hits: &'a [Hit<Owner>],
}

impl Search<'_> {
    /// Fills `owners`, in their order, for one writer's part of the line.
    fn owners(self, text: &str, triggers: &Triggers<Owner>, owners: &mut Vec<Owner>) {
        owners.clear();
        match text.as_bytes().first().map(|first| self.block.element_offset(first)) {
            None => {}
            Some(Some(start)) => {
                let is_inside = |it: &&Hit<_>| it.start >= start && it.end <= start + text.len();
                owners.extend(self.hits.iter().filter(is_inside).map(|hit| hit.owner));
            }
            // It was put together from pieces.
            Some(None) => owners.extend(triggers.hits(text.as_bytes()).iter().map(|it| it.owner)),
        }
        owners.sort_unstable();
        owners.dedup();
    }
}

struct Scan<'a> {
    reader: &'a LogReader,
    grammars: Vec<Box<dyn Grammar>>,
    /// The grammars that have a record open.
    reading: Vec<usize>,
    /// Of the line that is being read. Kept only for its allocation.
    owners: Vec<Owner>,
    messages: Messages<'a>,
    course: Course<'a>,
    census: Census,
    followed: Followed,
    /// The writer of a line that has no prefix.
    unlabelled: Speaker,
    /// Some open record needs more than the lines of `followed`.
    wants_everyone: bool,
    /// Of the next block's first line.
    number: u64,
    /// Those that `facts` has been told of.
    speakers: FxHashSet<Speaker>,
    facts: &'a mut Facts,
}

impl Scan<'_> {
    /// Parses only the lines that somebody wants.
    fn block(&mut self, block: Marked<Owner>, writers: &mut Writers) {
        let Marked { text, line_ends, marks, hits } = block;
        let numbers = self.number..self.number + line_ends;
        self.number = numbers.end;
        if text.trim_ascii_start().is_empty() {
            return;
        }
        writers.look_at(&text);
        let (mut marks, mut hits) = (marks.iter().peekable(), &hits[..]);
        let (mut start, mut number) = (0, numbers.start);
        while start < text.len() {
            let wants_all = self.wants_everyone || self.course.is_watching();
            if !wants_all && self.reading.is_empty() {
                let Some(mark) = marks.peek() else { break };
                (start, number) = (mark.start, numbers.start + mark.index);
            }
            let line = &text[start..];
            let line = &line[..memchr(b'\n', line.as_bytes()).unwrap_or(line.len())];
            let mark = marks.next_if(|mark| mark.start == start);
            if mark.is_some_and(|mark| mark.label.is_none_or(|label| self.census.is_new(label)))
                || wants_all
                || (!self.reading.is_empty() && self.followed.has(line.as_bytes(), number))
            {
                let hits = take_before(&mut hits, start + line.len());
                self.parse(line, number, Search { block: text.as_bytes(), hits }, writers);
            }
            (start, number) = (start + line.len() + 1, number + 1);
        }
        self.course.keep(text, numbers, writers);
    }

    fn parse(&mut self, whole: &str, number: u64, search: Search<'_>, writers: &mut Writers) {
        let mut parts = 0;
        writers.split(whole, number, &mut |line| {
            search.owners(line.text, &self.reader.triggers, &mut self.owners);
            self.line(line);
            self.follow(whole, line);
            parts += 1;
        });
        if parts > 1 {
            self.followed.doubt_after(number);
        }
    }

    /// Works out whose next lines the open records need.
    fn follow(&mut self, whole: &str, line: &Line<'_>) {
        let reading = || self.reading.iter().map(|index| (*index, &self.grammars[*index]));
        self.wants_everyone =
            self.messages.is_reading() || reading().any(|(_, it)| !it.is_selective());
        let mut selective = reading().filter(|(_, it)| it.is_selective());
        // Only a trigger opens a record. While everyone is read, those that close can wait.
        let is_triggered = |(index, _)| self.owners.contains(&Owner::Grammar(index));
        if self.reading.is_empty() {
            self.followed.clear();
        } else if !self.wants_everyone || selective.clone().any(is_triggered) {
            let is_followed = selective.any(|(_, it)| it.follows(line.speaker));
            self.followed.set(whole.as_bytes(), line.speaker, is_followed);
            // A writer with no label has lines that only seem to have one, such as `train: ...`.
            if is_followed && *line.speaker == self.unlabelled {
                self.followed.doubt_after(line.number);
            }
        }
    }

    fn line(&mut self, line: &Line<'_>) {
        let Self { reader, grammars, reading, owners, facts, .. } = self;
        if !self.speakers.contains(line.speaker) {
            facts.identify(line.speaker, &Fields::new());
            if self.speakers.len() == Facts::MOST_EVENTS {
                self.speakers.clear();
            }
            self.speakers.insert(line.speaker.clone());
        }
        if !owners.is_empty()
            && is_mention(line.text, |text| reader.triggers.is_in(text.as_bytes()))
        {
            return;
        }
        let entries = owners.iter().map_while(|owner| match owner {
            Owner::Entry(index) => Some(&reader.entries[*index]),
            _ => None,
        });
        let role = self.messages.read(entries, line, facts);
        if role == Some(Role::Noise) {
            return self.course.ignore(line);
        }
        let triggered = owners.iter().filter_map(|owner| match owner {
            Owner::Grammar(index) => Some(*index),
            _ => None,
        });
        for index in triggered {
            if let Err(at) = reading.binary_search(&index) {
                reading.insert(at, index);
            }
        }
        reading.retain(|index| {
            let grammar = &mut grammars[*index];
            match owners.contains(&Owner::Grammar(*index)) {
                true => grammar.read(line, facts),
                false => grammar.read_on(line, facts),
            }
            grammar.is_reading()
        });
        self.course.follow(line, role, owners.contains(&Owner::Course), facts);
    }

    fn finish(mut self, writers: &mut Writers) {
        self.messages.finish(self.facts);
        self.grammars.iter_mut().for_each(|grammar| grammar.finish(self.facts));
        self.facts.identify(&writers.of_file, &Fields::new());
        self.facts.lines_folded |= writers.has_folded_lines;
        self.course.finish(self.census.count(), writers, self.facts);
    }
}
