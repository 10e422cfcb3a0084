//! Streams a log through the catalogue and the grammars, in constant memory.

use std::io::{self, Read};

use memchr::memchr_iter;
use wavetrap_catalogue::{Entry, Role};
use wavetrap_model::{Facts, Fields};

use crate::blocks::{self, BLOCK, Blocks};
use crate::census::Census;
use crate::course::{Course, Shapes};
use crate::margin::Margin;
use crate::mention::is_mention;
use crate::messages::Messages;
use crate::triggers::Triggers;
use crate::writers::{FOLDED, TEST_COMMAND, Writers};
use crate::{Grammar, Line, Speaker, file_name};

pub type NewGrammars = Box<dyn Fn() -> Vec<Box<dyn Grammar>>>;

/// Who wants the lines that hold a trigger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Entry(usize),
    Grammar(usize),
    /// [`Writers`] sees every line that is not skipped.
    Writers,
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
    pub fn read(&self, path: &str, log: impl Read, facts: &mut Facts) -> io::Result<()> {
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
            last_speaker: Speaker::default(),
            facts,
        };
        let (mut blocks, mut number) = (Blocks::new(log), 1);
        for (index, block) in blocks.by_ref().enumerate() {
            if index == 0 {
                let head = &block[..block.len().min(BLOCK / 8)];
                writers.margin = Margin::detect(&String::from_utf8_lossy(head));
            }
            let next = scan.block(&block, number, &mut writers);
            if !block.trim_ascii_start().is_empty() {
                scan.course.keep(block, number..next, &mut writers);
            }
            number = next;
        }
        scan.finish(&mut writers);
        blocks.outcome()
    }
}

struct Scan<'a> {
    reader: &'a LogReader,
    grammars: Vec<Box<dyn Grammar>>,
    /// The grammars that have a record open.
    reading: Vec<Owner>,
    /// Of the line that is being read. Kept only for its allocation.
    owners: Vec<Owner>,
    messages: Messages<'a>,
    course: Course<'a>,
    census: Census,
    last_speaker: Speaker,
    facts: &'a mut Facts,
}

impl Scan<'_> {
    /// Parses only the lines that somebody wants. Returns the number of the next block's first.
    fn block(&mut self, block: &[u8], first: u64, writers: &mut Writers) -> u64 {
        if block.trim_ascii_start().is_empty() {
            return first + memchr_iter(b'\n', block).count() as u64;
        }
        let mut hits = self.reader.triggers.hits(block);
        let (mut start, mut number) = (0, first);
        for line in blocks::lines(block) {
            let end = start + line.len();
            let is_open = !self.reading.is_empty() || self.messages.is_reading();
            if hits.is_in(start..end)
                || is_open
                || self.course.is_watching()
                || self.census.is_new_writer(line)
            {
                writers.split(line, number, &mut |line| self.line(line));
            }
            number += u64::from(end < block.len());
            start = end + 1;
        }
        number
    }

    fn line(&mut self, line: &Line<'_>) {
        let Self { reader, grammars, reading, owners, facts, .. } = self;
        if *line.speaker != self.last_speaker {
            facts.identify(line.speaker, &Fields::new());
            self.last_speaker.clone_from(line.speaker);
        }
        reader.triggers.owners(line.text, owners);
        if !owners.is_empty() && is_mention(line.text, |text| reader.triggers.is_in(text)) {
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
        owners.append(reading);
        owners.sort_unstable();
        owners.dedup();
        for owner in owners {
            if let Owner::Grammar(index) = *owner {
                grammars[index].read(line, facts);
                reading.extend(grammars[index].is_reading().then_some(*owner));
            }
        }
        self.course.follow(line, role, facts);
    }

    fn finish(mut self, writers: &mut Writers) {
        self.messages.finish(self.facts);
        self.grammars.iter_mut().for_each(|grammar| grammar.finish(self.facts));
        self.facts.identify(&writers.of_file, &Fields::new());
        self.facts.lines_folded |= writers.has_folded_lines;
        self.course.finish(writers, self.facts);
    }
}
