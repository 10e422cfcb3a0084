//! Streams a log through the grammars, in constant memory.

use std::io::{self, Read};
use std::sync::Arc;

use memchr::{memchr, memchr_iter, memrchr};
use rustc_hash::FxHashSet;
use wavetrap_model::{Facts, Fields};

use crate::margin::Margin;
use crate::mention::is_mention;
use crate::triggers::{Triggers, Wanted};
use crate::wrap::Unwrapper;
use crate::{Grammar, Line, Speaker, file_name, launchers, prefix, text};

/// Also the longest line that is read in one piece.
pub const BLOCK: usize = 256 << 10;
/// Every line this near the start is parsed, to learn who is in the job.
const CENSUS: u64 = 2 << 20;
/// After so much that is no text, the file is data that only starts like a log.
const MOST_BINARY: usize = 256 << 20;

/// Docker splits a longer line.
const SPLIT_AT: usize = 16 << 10;

pub type NewGrammars = Box<dyn Fn() -> Vec<Box<dyn Grammar>>>;

pub struct LogReader {
    new_grammars: NewGrammars,
    triggers: Triggers,
}

impl LogReader {
    pub fn new(new_grammars: NewGrammars) -> Self {
        let grammars = new_grammars();
        assert!(grammars.len() <= Wanted::BITS as usize, "too many grammars for the mask");
        let triggers = grammars.iter().enumerate().flat_map(|(index, grammar)| {
            grammar.triggers().into_iter().map(move |trigger| (index, trigger))
        });
        Self { triggers: Triggers::new(&triggers.collect::<Vec<_>>()), new_grammars }
    }

    /// Reads a log to its end. After an error, `facts` has all that came before it.
    pub fn read(&self, path: &str, log: impl Read, facts: &mut Facts) -> io::Result<()> {
        let mut log = text::as_utf8(log)?;
        let mut scan = Scan {
            triggers: &self.triggers,
            grammars: (self.new_grammars)(),
            reading: 0,
            facts,
            path: path.into(),
            of_file: file_name::speaker(path),
            last_speaker: Speaker::default(),
            number: 1,
            bytes_read: 0,
            layout: Layout::Plain,
            margin: Margin::None,
            line_end: b'\n',
            last_line: Default::default(),
            tests: FxHashSet::default(),
        };
        let outcome = scan.stream(&mut log);
        scan.finish();
        outcome
    }
}

/// A carriage return ends a line only where there is no newline. A long log may just start with a
/// progress bar, which is redrawn with them.
pub fn line_end(head: &[u8]) -> u8 {
    let text = head.trim_ascii_end();
    if memchr(b'\n', text).is_some() || !text.contains(&b'\r') {
        return b'\n';
    }
    let pieces = || text.split(|byte| *byte == b'\r');
    let is_bar = |piece: &&[u8]| piece.contains(&b'%') || piece.ends_with(b"]");
    let is_redrawn =
        head.len() >= BLOCK / 2 && 2 * pieces().filter(is_bar).count() > pieces().count();
    if is_redrawn { b'\n' } else { b'\r' }
}

enum Layout {
    Plain,
    Wrapped(Unwrapper),
    /// With the start of a line that the runtime has split over several records.
    Container(String),
}

struct Scan<'a> {
    triggers: &'a Triggers,
    grammars: Vec<Box<dyn Grammar>>,
    /// The grammars that have a record open.
    reading: Wanted,
    facts: &'a mut Facts,
    path: Arc<str>,
    of_file: Speaker,
    last_speaker: Speaker,
    /// Of the next line.
    number: u64,
    bytes_read: u64,
    layout: Layout,
    margin: Margin,
    line_end: u8,
    /// The end of the last line that was not blank, and its number.
    last_line: (Vec<u8>, u64),
    /// The numbers with which CTest labels its tests' lines, as srun does those of ranks.
    tests: FxHashSet<u32>,
}

impl Scan<'_> {
    fn stream(&mut self, log: &mut dyn Read) -> io::Result<()> {
        let (mut block, mut binary) = (Vec::with_capacity(BLOCK), 0);
        loop {
            let room = BLOCK - block.len();
            let outcome = log.take(room as u64).read_to_end(&mut block);
            let is_last = !matches!(outcome, Ok(size) if size == room);
            // A progress bar makes one endless line, which is best cut where it is redrawn.
            let end = memrchr(b'\n', &block).or_else(|| memrchr(b'\r', &block));
            let whole = end.filter(|_| !is_last).map_or(block.len(), |end| end + 1);
            let is_blank = block[..whole].trim_ascii_start().is_empty();
            let is_text = !is_blank && text::is_text(&block[..whole.min(512)]);
            binary = if is_text { 0 } else { binary + whole };
            if binary > MOST_BINARY {
                let text = format!(
                    "it goes on with over {} MiB that are no text; cut those out to have the rest read",
                    MOST_BINARY >> 20
                );
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
            }
            let length = text::strip_escapes(&mut block[..whole]);
            if self.bytes_read == 0 {
                self.detect_layout(&block[..length]);
            }
            if self.line_end == b'\r' {
                block.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
            }
            if is_blank {
                self.number += memchr_iter(self.line_end, &block[..length]).count() as u64;
            } else {
                self.block(&block[..length]);
                self.keep_last_line(&block[..length]);
            }
            self.bytes_read += whole as u64;
            block.drain(..whole);
            if is_last {
                return outcome.map(drop);
            }
        }
    }

    fn detect_layout(&mut self, head: &[u8]) {
        self.line_end = line_end(head);
        self.margin = Margin::detect(&text::decode(&head[..head.len().min(BLOCK / 8)]));
        if text::is_container_log(head) {
            self.layout = Layout::Container(String::new());
        } else if let Some(unwrapper) = Unwrapper::detect(&text::decode(head)) {
            self.layout = Layout::Wrapped(unwrapper);
        }
    }

    fn block(&mut self, mut block: &[u8]) {
        let may_skip = self.bytes_read >= CENSUS && matches!(self.layout, Layout::Plain);
        while !block.is_empty() {
            if may_skip && self.reading == 0 {
                let start = match self.triggers.find(block) {
                    Some(at) => memrchr(self.line_end, &block[..at]).map_or(0, |end| end + 1),
                    None => block.len(),
                };
                self.number += memchr_iter(self.line_end, &block[..start]).count() as u64;
                block = &block[start..];
            }
            let end = memchr(self.line_end, block);
            let (line, rest) = block.split_at(end.map_or(block.len(), |end| end + 1));
            if !line.is_empty() {
                self.physical_line(line);
            }
            self.number += u64::from(end.is_some());
            block = rest;
        }
    }

    fn keep_last_line(&mut self, block: &[u8]) {
        let (text, blank) = block.split_at(block.trim_ascii_end().len());
        let end = &text[text.len().saturating_sub(256)..];
        let start = memchr::memrchr2(b'\n', b'\r', end).map_or(0, |at| at + 1);
        let ends_after = memchr_iter(self.line_end, blank).count() as u64;
        self.last_line = (end[start..].to_vec(), self.number - ends_after);
    }

    fn physical_line(&mut self, bytes: &[u8]) {
        let mut decoded = text::decode(bytes);
        // Web pages and mail keep a report's indentation with no-break spaces.
        if !decoded.is_ascii() && decoded.contains('\u{a0}') {
            decoded = decoded.replace('\u{a0}', " ").into();
        }
        let line = decoded.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']);
        match &mut self.layout {
            Layout::Plain => self.line(line, self.number),
            Layout::Wrapped(unwrapper) => {
                if let Some((whole, number)) = unwrapper.push(line, self.number) {
                    self.line(&whole, number);
                }
            }
            Layout::Container(begun) => {
                let inner = text::container_text(line.as_bytes());
                let is_split =
                    inner.as_ref().is_some_and(|it| it.len() >= SPLIT_AT && !it.ends_with('\n'));
                begun.push_str(inner.as_deref().unwrap_or(line));
                if !is_split || begun.len() >= BLOCK {
                    self.contained_lines();
                }
            }
        }
    }

    fn contained_lines(&mut self) {
        let Layout::Container(begun) = &mut self.layout else { return };
        let mut inner = std::mem::take(begun).into_bytes();
        let length = text::strip_escapes(&mut inner);
        text::decode(&inner[..length]).lines().for_each(|line| self.line(line, self.number));
    }

    fn line(&mut self, line: &str, number: u64) {
        let (host, line) = self.margin.strip(line);
        let on_host = host.map(|host| Speaker { host: Some(host.into()), ..self.of_file.clone() });
        let Self { triggers, grammars, reading, facts, path, of_file, last_speaker, tests, .. } =
            self;
        let line = match line.strip_suffix(" across cluster]") {
            // Ray drops similar lines of other ranks, and says only how many.
            Some(folded) => folded.rsplit_once(" [repeated ").map_or(line, |(kept, _)| {
                facts.lines_folded = true;
                kept
            }),
            None => line,
        };
        prefix::split(line, on_host.as_ref().unwrap_or(of_file), &mut |text, origin| {
            let mut speaker = &origin.speaker;
            if text.starts_with(launchers::TEST_COMMAND) && tests.len() < Facts::MOST_EVENTS {
                tests.extend(speaker.task);
            }
            let unlabelled;
            if speaker.task.is_some_and(|task| tests.contains(&task)) {
                unlabelled = Speaker { task: None, ..speaker.clone() };
                speaker = &unlabelled;
            }
            if speaker != last_speaker {
                facts.identify(speaker, &Fields::new());
                last_speaker.clone_from(speaker);
            }
            let text = text.trim_end();
            let prefix::Origin { time, is_warning, .. } = *origin;
            let line = Line { text, speaker, time, is_warning, path, number };
            let mut wanted = triggers.wanted_by(text);
            if wanted != 0 && is_mention(text, triggers) {
                return;
            }
            wanted |= *reading;
            while wanted != 0 {
                let index = wanted.trailing_zeros();
                wanted &= wanted - 1;
                let grammar = &mut grammars[index as usize];
                grammar.read(&line, facts);
                *reading = *reading & !(1 << index) | Wanted::from(grammar.is_reading()) << index;
            }
        });
    }

    fn finish(&mut self) {
        self.contained_lines();
        if let Layout::Wrapped(unwrapper) = &mut self.layout
            && let Some((line, number)) = unwrapper.finish()
        {
            self.line(&line, number);
        }
        let (last, number) = (text::decode(&self.last_line.0), self.last_line.1);
        prefix::split(&last, &self.of_file, &mut |text, origin| {
            let prefix::Origin { ref speaker, time, is_warning } = *origin;
            let line = Line { text, speaker, time, is_warning, path: &self.path, number };
            launchers::last_line(&line, self.facts);
        });
        self.facts.identify(&self.of_file, &Fields::new());
        for grammar in &mut self.grammars {
            grammar.finish(self.facts);
        }
    }
}
