//! The course of a job in its log: its attempts, its work, and its last words.

mod attempts;
mod quote;
mod reason;
mod shapes;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;

use rustc_hash::FxHashSet;
use wavetrap_catalogue::Role;
use wavetrap_model::{Attempt, Facts};

use crate::launchers::torchrun;
use crate::writers::Writers;
use crate::{Line, blocks, file_name};
use attempts::Cutter;
use shapes::{Shape, Sorter};
pub use shapes::{Shapes, with_level};
use window::{Row, Window};

/// So many lines are read in full at a log's start, and after each ending.
const WATCHED: [u32; 2] = [512, 2000];
/// Bounds the time spent on a log that is full of endings.
const MOST_WATCHED: u32 = 200_000;
/// Lines of each block that are looked at for progress.
const SAMPLES: usize = 4;
const LAST_LINES: usize = 3;
const MOST_LAST_LINES: usize = 3 * 1024;

pub struct Course<'a> {
    sorter: Sorter<'a>,
    cutter: Cutter,
    window: Window,
    progress: Vec<u64>,
    /// Lines that a site's own entries call noise.
    ignored: FxHashSet<u64>,
    /// How many of the coming lines to read in full, and how many have been.
    watching: (u32, u32),
    last_line: u64,
}

impl<'a> Course<'a> {
    pub const TRIGGERS: [&'static str; 2] = [torchrun::WORKERS_FAILED, torchrun::GIVING_UP];

    pub fn new(shapes: &'a Shapes) -> Self {
        Self {
            sorter: Sorter::new(shapes),
            cutter: Cutter::default(),
            window: Window::default(),
            progress: Vec::new(),
            ignored: FxHashSet::default(),
            watching: (WATCHED[0], 0),
            last_line: 1,
        }
    }

    /// Whether it wants every line.
    pub fn is_watching(&self) -> bool {
        self.watching.0 > 0
    }

    pub fn ignore(&mut self, line: &Line<'_>) {
        if self.ignored.len() >= Facts::MOST_EVENTS {
            self.ignored.clear();
        }
        self.ignored.insert(line.number);
    }

    /// Takes a line that the grammars have read, with the role of the entry that accepted it.
    pub fn follow(
        &mut self,
        line: &Line<'_>,
        role: Option<Role>,
        is_of_torchrun: bool,
        facts: &mut Facts,
    ) {
        let has_endings = self.take_endings(facts);
        let shape = (self.is_watching() && !has_endings && role.is_none())
            .then(|| self.sorter.shape(line.text, line.level));
        if self.is_watching() {
            self.watching = (self.watching.0 - 1, self.watching.1 + 1);
        }
        if shape == Some(Shape::Progress) {
            self.progress.push(line.number);
        }
        if self.cutter.read(line, role, shape, is_of_torchrun, facts) {
            self.window.let_go();
        }
    }

    fn take_endings(&mut self, facts: &mut Facts) -> bool {
        let endings = facts.take_endings();
        for ending in &endings {
            self.window.hold(ending.line);
            if self.cutter.ended(ending) && self.watching.1 < MOST_WATCHED {
                self.watching.0 = WATCHED[1];
            }
        }
        !endings.is_empty()
    }

    /// Takes a block that has been scanned.
    pub fn keep(&mut self, block: String, numbers: Range<u64>, writers: &mut Writers) {
        let sampled =
            (numbers.start..).zip(blocks::lines(&block[..block.floor_char_boundary(4096)]));
        for (number, line) in sampled.step_by(3).take(SAMPLES) {
            writers.split(line, number, &mut |line| {
                let is_work = self.sorter.shape(line.text, line.level) == Shape::Progress;
                self.progress.extend(is_work.then_some(number));
            });
        }
        self.last_line = numbers.end - u64::from(block.ends_with('\n'));
        let held = self.window.held_for();
        // Much work has followed that ending, so it did not end the job.
        if held.is_some_and(|line| self.progress.iter().rev().nth(64).is_some_and(|it| *it > line))
            && self.window.is_past_held()
        {
            self.window.let_go();
        }
        self.window.push(block, numbers.start);
    }

    pub fn finish(mut self, writer_count: usize, writers: &mut Writers, facts: &mut Facts) {
        self.take_endings(facts);
        let is_uneventful = facts.stream_events().is_empty();
        let calm =
            is_uneventful.then(|| self.window.calm_end(writer_count, writers, &mut self.sorter));
        let mut rows =
            calm.flatten().unwrap_or_else(|| self.window.rows(writers, &mut self.sorter));
        rows.retain(|row| !self.ignored.contains(&row.number));
        let with = |shape| rows.iter().filter(move |row| row.shape == shape).map(|row| row.number);
        self.progress.extend(with(Shape::Progress));
        self.progress.sort_unstable();
        self.progress.dedup();
        let mut attempts = self.cutter.attempts(self.last_line, &rows);
        if attempts.len() == 1 {
            attempts::cut_at_reruns(&mut attempts, facts);
        }
        for attempt in &mut attempts {
            let lines = attempt.first_line..=attempt.last_line;
            let own = &rows[rows.partition_point(|row| row.number < attempt.first_line)..];
            let own = &own[..own.partition_point(|row| row.number <= attempt.last_line)];
            attempt.progress =
                self.progress.iter().copied().filter(|it| lines.contains(it)).collect();
            complete(attempt, own);
        }
        let path = writers.path.clone();
        let last = attempts.last().cloned().unwrap_or_default();
        facts.settle(&attempts);
        rows.retain(|row| row.number >= last.first_line);
        reason::find(&rows, &last, &path, &self.sorter, facts);
        facts.close_stream(path.clone(), file_name::restart(&path), attempts);
    }
}

fn complete(attempt: &mut Attempt, rows: &[Row]) {
    attempt.finished = rows.iter().rfind(|row| row.shape == Shape::Finished).map(|row| row.number);
    attempt.started = attempt.started.or(rows.iter().find_map(|row| row.time));
    attempt.ended = rows.iter().rev().find_map(|row| row.time).or(attempt.ended);
    let mut taken = rustc_hash::FxHashMap::<_, Vec<&str>>::default();
    for row in rows.iter().rev().filter(|row| row.is_own()) {
        let texts = taken.entry(&row.speaker).or_default();
        if texts.len() < LAST_LINES && !texts.contains(&&*row.text) {
            texts.push(&row.text);
            attempt.last_lines.push((row.number, row.speaker.clone(), row.text.trim().to_owned()));
        }
        if attempt.last_lines.len() >= MOST_LAST_LINES {
            break;
        }
    }
    attempt.last_lines.reverse();
}
