//! The raw text around an attempt's first ending and at the log's end. It is parsed only once.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::Stamp;

use super::reason::{ROUTINE, SEVERE};
use super::shapes::{Shape, Sorter};
use crate::writers::Writers;
use crate::{Level, Speaker, around, blocks};

const RECENT: usize = 2;
/// The block of an ending, the one before it and the one after.
const HELD: usize = 3;
/// So many lines make a calm end.
const CALM: usize = 256;
const LONGEST_ROW: usize = 1000;
/// Open MPI's notices stand between two rules of so many dashes.
const RULE: usize = 74;
const TALLEST_BOX: usize = 40;

/// One writer's line.
pub struct Row {
    pub number: u64,
    pub speaker: Speaker,
    pub time: Option<Stamp>,
    pub level: Level,
    pub logger: Option<u32>,
    pub text: String,
    pub template: u64,
    pub shape: Shape,
}

impl Row {
    /// Whether it is the program's own.
    pub fn is_own(&self) -> bool {
        !matches!(self.shape, Shape::Blank | Shape::Noise | Shape::Boxed | Shape::Message(_))
    }
}

/// With the number of its first line.
type Block = Rc<(String, u64)>;

#[derive(Default)]
pub struct Window {
    recent: VecDeque<Block>,
    /// The line of the ending, and the blocks around it.
    held: Option<(u64, Vec<Block>)>,
}

impl Window {
    pub fn push(&mut self, block: String, first_line: u64) {
        let block = Rc::new((block, first_line));
        if let Some((_, held)) = self.held.as_mut().filter(|(_, held)| held.len() < HELD) {
            held.push(block.clone());
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT - 1));
        self.recent.push_back(block);
    }

    /// Keeps the text around this line, unless that around an earlier one is kept.
    pub fn hold(&mut self, line: u64) {
        self.held.get_or_insert_with(|| (line, self.recent.back().cloned().into_iter().collect()));
    }

    pub fn held_for(&self) -> Option<u64> {
        self.held.as_ref().map(|(line, _)| *line)
    }

    pub fn is_past_held(&self) -> bool {
        self.held.as_ref().is_some_and(|(_, held)| held.len() == HELD)
    }

    pub fn let_go(&mut self) {
        self.held = None;
    }

    /// The last rows alone, if they show nothing but a job at work. Nothing before them can then be
    /// why it ended, and they hold the last lines of each of its `writer_count` writers.
    pub fn calm_end(
        &self,
        writer_count: usize,
        writers: &mut Writers,
        sorter: &mut Sorter<'_>,
    ) -> Option<Vec<Row>> {
        let (last, count) = (self.recent.back()?, CALM.saturating_add(4 * writer_count));
        let end = last.1 + memchr::memchr_iter(b'\n', last.0.as_bytes()).count() as u64;
        let first = end.checked_sub(count as u64).filter(|it| *it >= self.recent[0].1)?;
        let blocks = self.recent.iter().filter(|it| last.1 > first || Rc::ptr_eq(it, last));
        let lines = blocks.flat_map(|it| (it.1..).zip(blocks::lines(&it.0)));
        let rows = parse(lines.skip_while(|line| line.0 < first), writers, sorter);
        // Of each line that reads like a reason: the work before its last time, and its bursts.
        let (mut work, mut bursts) = (0, FxHashMap::<u64, (usize, u32)>::default());
        for row in &rows {
            match row.shape {
                Shape::Message(_) => return None,
                Shape::Progress => work += 1,
                Shape::Reason(..) => {
                    let burst = bursts.entry(row.template).or_insert((work, 1));
                    *burst = (work, burst.1 + u32::from(work > burst.0));
                }
                _ => {}
            }
        }
        (bursts.values().all(|it| it.1 >= ROUTINE) && work >= CALM / 8).then_some(rows)
    }

    pub fn rows(&self, writers: &mut Writers, sorter: &mut Sorter<'_>) -> Vec<Row> {
        let mut blocks: Vec<&Block> = self.held.iter().flat_map(|(_, held)| held).collect();
        let is_new = |block: &&Block| blocks.iter().all(|held| !Rc::ptr_eq(held, block));
        blocks.extend(self.recent.iter().filter(is_new).collect::<Vec<_>>());
        blocks.sort_by_key(|block| block.1);
        let lines = blocks.iter().flat_map(|it| (it.1..).zip(blocks::lines(&it.0)));
        let mut rows = parse(lines, writers, sorter);
        mark_tracebacks(&mut rows);
        mark_boxes(&mut rows);
        rows
    }
}

fn parse<'a>(
    lines: impl Iterator<Item = (u64, &'a str)>,
    writers: &mut Writers,
    sorter: &mut Sorter<'_>,
) -> Vec<Row> {
    let mut rows = Vec::with_capacity(2 * CALM);
    for (number, line) in lines {
        writers.split(line, number, &mut |line| {
            // A progress bar is redrawn many times in one line, and a message may follow it.
            let cut = memchr::memrchr(b'\r', line.text.as_bytes());
            let (drawn, last) =
                cut.map_or(("", line.text), |at| (&line.text[..at], &line.text[at + 1..]));
            let drawn = cut.and_then(|_| drawn.rsplit('\r').next());
            let drawn = drawn.filter(|it| !it.trim().is_empty());
            for text in drawn.into_iter().chain(after_bar(last)) {
                let text = &text[..text.floor_char_boundary(LONGEST_ROW)];
                let (shape, template) = sorter.sort(text, line.level);
                rows.push(Row {
                    number,
                    speaker: line.speaker.clone(),
                    time: line.time,
                    level: line.level,
                    logger: line.logger,
                    text: text.to_owned(),
                    template,
                    shape,
                });
            }
        });
    }
    rows
}

/// tqdm leaves its line open.
fn after_bar(text: &str) -> impl Iterator<Item = &str> {
    let end = around!(text, "%|").and_then(|_| text.rfind("it/s]").or(text.rfind("s/it]")));
    let (bar, rest) = text.split_at(end.map_or(text.len(), |end| end + "it/s]".len()));
    [Some(bar), Some(rest).filter(|rest| !rest.trim().is_empty())].into_iter().flatten()
}

/// A traceback has a reader of its own. Its source lines could be anything, and the line with which
/// a logger announces it is no more fatal than the exception.
fn mark_tracebacks(rows: &mut [Row]) {
    let soften = |row: &mut Row| {
        if let Shape::Reason(_, weight) = &mut row.shape {
            *weight = (*weight).min(SEVERE - 1);
        }
    };
    let mut inside = FxHashSet::default();
    for at in 0..rows.len() {
        let Row { text, speaker, .. } = &rows[at];
        if around!(text, "Traceback (most recent").is_some() {
            rows[..at].last_mut().into_iter().for_each(soften);
        } else if text.trim_start().starts_with("File \"") {
            inside.insert(speaker.clone());
        } else if !text.starts_with("    ") {
            if inside.remove(speaker) {
                soften(&mut rows[at]);
            }
        } else if inside.contains(speaker) {
            rows[at].shape = Shape::Noise;
        }
    }
}

/// Most of such a notice is advice. Its first paragraph may be a reason.
fn mark_boxes(rows: &mut [Row]) {
    let is_rule = |row: &Row| row.text.len() == RULE && row.text.bytes().all(|byte| byte == b'-');
    let mut at = 0;
    while let Some(start) = rows[at..].iter().position(is_rule).map(|found| at + found + 1) {
        let height = rows[start..].iter().take(TALLEST_BOX).position(is_rule);
        let inside = &mut rows[start..start + height.unwrap_or(0)];
        let is_reason = |row: &Row| matches!(row.shape, Shape::Reason(..));
        let paragraph = || inside.iter().take_while(|row| row.shape != Shape::Blank);
        let is_advice = paragraph().any(|row| row.shape == Shape::Noise);
        let reason = paragraph().find(|row| is_reason(row) && !is_advice).map(|row| row.shape);
        // Where a rule was lost, the program's own lines lie between two boxes.
        for row in &mut *inside {
            if matches!(row.shape, Shape::Plain | Shape::Reason(_, ..50)) {
                row.shape = Shape::Boxed;
            }
        }
        if let (Some(Shape::Reason(entry, weight)), [first @ Row { shape: Shape::Boxed, .. }, ..]) =
            (reason, inside)
        {
            first.shape = Shape::Reason(entry, weight.min(49));
        }
        at = start + height.map_or(0, |height| height + 1);
    }
}
