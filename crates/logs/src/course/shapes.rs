//! Sorts any program's lines by their shape, with the entries that have no trigger.

use std::hash::{BuildHasher, Hasher};
use std::sync::{OnceLock, PoisonError, RwLock};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use wavetrap_catalogue::{Entry, Found, Patterns, Role};

use crate::mention::is_mention;
use crate::{Level, prefix};

/// Only this much of a line's start is matched.
const LONGEST: usize = 400;
/// From this weight on, a line's words of failure count for more than its signs of progress.
const OVER_PROGRESS: i16 = 50;
const MOST_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// Empty, or only a drawing.
    Blank,
    Noise,
    /// Inside a notice of Open MPI's.
    Boxed,
    Progress,
    Finished,
    Start,
    Recovery,
    /// With the index of its entry, and how surely such a line ends a program.
    Reason(usize, i16),
    /// A message that counts only near the end, with the index of its entry.
    Message(usize),
}

pub struct Shapes {
    shapes: Set,
    hints: Set,
    /// The shapes that can tell of a failure.
    failing: OnceLock<Set>,
    /// By the hash of a whole line. The jobs of one program print many of the same.
    seen: RwLock<FxHashMap<u64, Shape>>,
}

struct Set {
    entries: Vec<Entry>,
    patterns: OnceLock<Patterns>,
}

impl Set {
    fn of(entries: Vec<Entry>) -> Self {
        Self { entries, patterns: OnceLock::new() }
    }

    fn matching<'a>(&'a self, text: &str) -> impl Iterator<Item = (usize, &'a Entry)> {
        let patterns = self.patterns.get_or_init(|| Patterns::of(self.entries.iter()));
        let candidates = patterns.matching(text).map(|index| (index, &self.entries[index]));
        candidates.filter(move |(_, entry)| entry.allows(text))
    }
}

impl Shapes {
    pub fn new(entries: Vec<Entry>) -> Self {
        let (hints, shapes) = entries.into_iter().partition(|it| it.role() == Role::Hint);
        let (failing, seen) = Default::default();
        Self { shapes: Set::of(shapes), hints: Set::of(hints), failing, seen }
    }

    /// Whether a line is no reason and no message, whatever its prefixes say.
    pub fn is_calm(&self, line: &str) -> bool {
        let failing = self.failing.get_or_init(|| {
            let is_failing =
                |it: &&Entry| it.role() == Role::Reason || it.role().witness().is_some();
            Set::of(self.shapes.entries.iter().filter(is_failing).cloned().collect())
        });
        if !line.contains(char::is_alphabetic) {
            return true;
        }
        let mut is_calm = true;
        prefix::split(
            prefix::without_step(line),
            &crate::Speaker::default(),
            &mut |text, origin| {
                is_calm &= !matches!(origin.level, Level::Error | Level::Fatal)
                    && failing.matching(start(text.trim_end())).next().is_none();
            },
        );
        is_calm
    }

    fn shape(&self, text: &str) -> Shape {
        let key = FxBuildHasher.hash_one(text);
        let known = self.seen.read().unwrap_or_else(PoisonError::into_inner).get(&key).copied();
        known.unwrap_or_else(|| {
            let shape = self.match_shape(text);
            let mut seen = self.seen.write().unwrap_or_else(PoisonError::into_inner);
            if seen.len() >= MOST_REMEMBERED {
                seen.clear();
            }
            *seen.entry(key).or_insert(shape)
        })
    }

    /// A reason's weight is that of the heaviest matching entry, lowered by each negative one.
    fn match_shape(&self, text: &str) -> Shape {
        if is_mention(text, |_| false) {
            return Shape::Noise;
        }
        let matching: Vec<_> = self.shapes.matching(text).collect();
        let has = |role| matching.iter().any(|(_, entry)| entry.role() == role);
        if let Some((index, _)) = matching.iter().find(|it| it.1.role().witness().is_some()) {
            return Shape::Message(*index);
        }
        let reasons = || matching.iter().filter(|(_, entry)| entry.role() == Role::Reason);
        let doubt: i16 = reasons().map(|(_, entry)| entry.weight().min(0)).sum();
        let best = reasons().rev().max_by_key(|(_, entry)| entry.weight());
        match best.map(|(index, entry)| (*index, entry.weight() + doubt)) {
            _ if has(Role::Noise) => Shape::Noise,
            Some((index, weight)) if weight >= OVER_PROGRESS => Shape::Reason(index, weight),
            _ if has(Role::Recovery) => Shape::Recovery,
            _ if has(Role::Start) => Shape::Start,
            _ if has(Role::Finished) => Shape::Finished,
            _ if has(Role::Progress) => Shape::Progress,
            Some((index, weight)) if weight > 0 => Shape::Reason(index, weight),
            // A warning says nothing of how the job is doing.
            Some(_) => Shape::Noise,
            None => Shape::Plain,
        }
    }
}

/// Remembers each template's shape, since a log has few templates and many lines.
pub struct Sorter<'a> {
    shapes: &'a Shapes,
    known: FxHashMap<(u64, Level), (Shape, u64)>,
}

impl<'a> Sorter<'a> {
    pub fn new(shapes: &'a Shapes) -> Self {
        Self { shapes, known: FxHashMap::default() }
    }

    pub fn shape(&mut self, text: &str, level: Level) -> Shape {
        self.sort(text, level).0
    }

    /// With its [`template`].
    pub fn sort(&mut self, text: &str, level: Level) -> (Shape, u64) {
        if !text.bytes().any(|byte| byte.is_ascii_alphanumeric()) {
            return (Shape::Blank, template(text));
        }
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        // A frame is noise at any level.
        let shape = || match self.shapes.shape(start(text)) {
            bare if bare == Shape::Noise || level == Level::Unmarked => bare,
            _ => self.shapes.shape(&with_level(text, level)),
        };
        *self.known.entry((fingerprint(text), level)).or_insert_with(|| (shape(), template(text)))
    }

    pub fn entry(&self, index: usize) -> &'a Entry {
        &self.shapes.shapes.entries[index]
    }

    pub fn hints(&self, text: &str) -> Vec<(&'a Entry, Found)> {
        let hints = self.shapes.hints.matching(text);
        hints.filter_map(|(_, entry)| Some((entry, entry.read(text)?))).collect()
    }
}

/// The level that a logger's prefix gave it is put back, so that patterns see it.
pub fn with_level(text: &str, level: Level) -> String {
    let level = match level {
        Level::Unmarked | Level::System => "",
        Level::Info => "INFO: ",
        Level::Warning => "WARNING: ",
        Level::Error => "ERROR: ",
        Level::Fatal => "FATAL: ",
    };
    [level, start(text)].concat()
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST)]
}

/// Equal for lines that no pattern should tell apart: it keeps of a number only whether it is zero,
/// and the class of what could be an HTTP status.
fn fingerprint(text: &str) -> u64 {
    let (mut hasher, mut rest) = (FxHasher::default(), start(text).as_bytes());
    while !rest.is_empty() {
        let (words, number) = rest.split_at(before_digit(rest));
        let digits = number.iter().take_while(|it| it.is_ascii_digit()).count();
        hasher.write(words);
        hasher.write_u8(match &number[..digits] {
            [] => 0,
            b"0" => b'0',
            b"200" => b'2',
            _ => b'1',
        });
        rest = &number[digits..];
    }
    hasher.finish()
}

/// The length of the text before its first digit, found eight bytes at a time.
fn before_digit(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = text.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let values = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
        let below_ten = values.wrapping_sub(ONES * 10) & !values & (ONES << 7);
        if below_ten != 0 {
            return index * 8 + below_ten.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|it| !it.is_ascii_digit()).count()
}

/// Equal for lines that differ only in their words with digits, such as ranks, hosts and addresses.
pub fn template(text: &str) -> u64 {
    let mut hasher = FxHasher::default();
    let words = start(text).split(|it: char| !it.is_alphanumeric());
    let fixed = words.filter(|it| !it.is_empty() && !it.contains(|it: char| it.is_ascii_digit()));
    fixed.for_each(|word| hasher.write(word.as_bytes()));
    hasher.finish()
}
