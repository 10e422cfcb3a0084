//! What a grammar sees of a log, and how it reports.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wavetrap_model::{Event, Evidence, Facts, Kind, ProcessId, Stamp, Witness};

/// Tells apart the writers whose lines interleave. Lines without a prefix share one.
pub type Speaker = ProcessId;

/// What a logger's prefix says of a line's severity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Level {
    #[default]
    Unmarked,
    Info,
    /// A warning, or a debugging message.
    Warning,
    Error,
    Fatal,
    /// It is from the kernel or the journal, which tell of the whole node.
    System,
}

/// One line, with colour, wrapping and launcher prefixes undone.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// What the program wrote. A progress bar may still precede the part that matters.
    pub text: &'a str,
    /// What the prefixes and the file's name say of the writer.
    pub speaker: &'a Speaker,
    pub time: Option<Stamp>,
    pub level: Level,
    /// The pid in a logger's prefix. torchrun's is not that of any rank.
    pub logger: Option<u32>,
    pub path: &'a Arc<str>,
    pub number: u64,
}

impl<'a> Line<'a> {
    /// A line with no prefix but its writer's.
    pub fn plain(text: &'a str, speaker: &'a Speaker, path: &'a Arc<str>, number: u64) -> Self {
        Self { text, speaker, time: None, level: Level::Unmarked, logger: None, path, number }
    }

    pub fn is_warning(&self) -> bool {
        self.level == Level::Warning
    }

    pub fn evidence(&self) -> Evidence {
        Evidence { path: self.path.clone(), line: Some(self.number) }
    }

    /// Whether it tells of an error that the program has caught and will get past.
    pub fn is_handled(&self) -> bool {
        let words =
            crate::pattern!(r"(?i-u)\b(?:retrying|skipping|falling back|reducing|recovered)\b");
        self.is_warning() || words.is_match(self.text)
    }

    /// An event with this line's writer, time and place.
    pub fn event(&self, kind: Kind, witness: Witness, vendor: Option<&'static str>) -> Event {
        Event {
            vendor,
            process: self.speaker.clone(),
            time: self.time,
            evidence: vec![self.evidence()],
            ..Event::new(kind, witness)
        }
    }
}

/// All of a line but its text, for a record that it opens.
#[derive(Debug)]
pub struct KeptLine {
    speaker: Speaker,
    time: Option<Stamp>,
    level: Level,
    logger: Option<u32>,
    path: Arc<str>,
    number: u64,
}

impl KeptLine {
    pub fn of(line: &Line<'_>) -> Self {
        let Line { time, level, logger, number, .. } = *line;
        Self { speaker: line.speaker.clone(), time, level, logger, path: line.path.clone(), number }
    }

    pub fn with<'a>(&'a self, text: &'a str) -> Line<'a> {
        let Self { ref speaker, time, level, logger, ref path, number } = *self;
        Line { text, speaker, time, level, logger, path, number }
    }
}

/// Reads a family of reports that an entry of the catalogue cannot describe.
/// Each file gets a new one.
pub trait Grammar {
    /// Literal texts, one of which is in every line that can start a record. Other lines are
    /// skipped unparsed, so these should be long and absent from healthy logs.
    fn triggers(&self) -> Vec<&'static str>;

    /// Gets every line that holds a trigger.
    fn read(&mut self, line: &Line<'_>, facts: &mut Facts);

    /// Gets the other lines, while [`Self::is_reading`].
    fn read_on(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.read(line, facts);
    }

    /// Whether a record of several lines is open.
    fn is_reading(&self) -> bool {
        false
    }

    /// While it is reading: whether it wants only the lines of those that it [`Self::follows`].
    fn is_selective(&self) -> bool {
        false
    }

    fn follows(&self, _speaker: &Speaker) -> bool {
        true
    }

    /// The file has ended: report what is still open.
    fn finish(&mut self, _facts: &mut Facts) {}
}

/// The records that a grammar has open, one for each writer, since their lines interleave.
#[derive(Debug)]
pub struct Records<T, K = Speaker> {
    open: FxHashMap<K, Open<T>>,
    patience: u64,
    next_sweep: u64,
}

#[derive(Debug)]
struct Open<T> {
    record: T,
    started: u64,
    touched: u64,
}

impl<T, K: Hash + Eq + Clone> Records<T, K> {
    /// A record is given up after `patience` lines without a part of it, times the number of open
    /// records: the more writers, the further apart one writer's lines.
    pub fn new(patience: u64) -> Self {
        Self { open: FxHashMap::default(), patience, next_sweep: 0 }
    }

    /// Opens a record, and returns the one that it ends.
    #[must_use]
    pub fn start(&mut self, key: &K, line: &Line<'_>, record: T) -> Option<T> {
        let open = Open { record, started: line.number, touched: line.number };
        match self.open.get_mut(key) {
            Some(old) => Some(std::mem::replace(old, open).record),
            None => self.open.insert(key.clone(), open).and(None),
        }
    }

    /// A record, to see whether a line belongs to it.
    pub fn get(&mut self, key: &K) -> Option<&mut T> {
        self.open.get_mut(key).map(|open| &mut open.record)
    }

    /// A record that `line` belongs to. This renews its patience.
    pub fn extend(&mut self, key: &K, line: &Line<'_>) -> Option<&mut T> {
        let open = self.open.get_mut(key)?;
        open.touched = line.number;
        Some(&mut open.record)
    }

    /// As [`Self::extend`], opening a record if there is none.
    pub fn extend_or_start(&mut self, key: &K, line: &Line<'_>, new: impl FnOnce() -> T) -> &mut T {
        let open = self.open.entry(key.clone());
        let open = open.or_insert_with(|| Open { record: new(), started: line.number, touched: 0 });
        open.touched = line.number;
        &mut open.record
    }

    pub fn end(&mut self, key: &K) -> Option<T> {
        self.open.remove(key).map(|open| open.record)
    }

    pub fn has(&self, key: &K) -> bool {
        self.open.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Removes the records that nothing has extended for too long. Call it for every line.
    #[inline]
    pub fn expire(&mut self, line: &Line<'_>) -> Vec<T> {
        if line.number < self.next_sweep { Vec::new() } else { self.sweep(line) }
    }

    fn sweep(&mut self, line: &Line<'_>) -> Vec<T> {
        let patience = self.patience * self.open.len().max(1) as u64;
        self.next_sweep = line.number + patience / 2;
        let is_over = |open: &Open<T>| open.touched + patience < line.number;
        if self.open.values().any(is_over) { self.remove(is_over) } else { Vec::new() }
    }

    /// Removes all records, oldest first.
    pub fn drain(&mut self) -> Vec<T> {
        self.remove(|_| true)
    }

    fn remove(&mut self, is_over: impl Fn(&Open<T>) -> bool) -> Vec<T> {
        let mut over: Vec<_> = self.open.extract_if(|_, it| is_over(it)).map(|it| it.1).collect();
        over.sort_by_key(|open| open.started);
        over.into_iter().map(|open| open.record).collect()
    }
}
