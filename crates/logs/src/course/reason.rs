//! Why a program that we know nothing of gave up: the line that its shape and position point to.
//!
//! A line's weight says how surely such a line ends a program. Its score adds what its words say,
//! and takes off for all that came between it and the ending.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::{Attempt, Ending, Event, Facts, Kind, Stop, Witness};

use super::quote::{bare, is_heading, quote};
use super::shapes::{Shape, Sorter, with_level};
use super::window::Row;
use crate::messages::event_of;
use crate::{Level, Line};

/// So many lines of work show that a job outlived what came before them.
const WENT_ON: usize = 3;
/// A line that comes so many times, with work between, is part of the work.
pub const ROUTINE: u32 = 3;
/// A line that scores less is not quoted.
const LEAST_SCORE: i16 = 12;
/// The weights from which a line counts as an error, and as a fatal one.
pub const SEVERE: i16 = 56;
const FATAL: i16 = 80;
/// An error within so many lines after the run has finished is of its clean-up.
const JUST_BEFORE: usize = 24;
/// The weight of a line that only its position suggests as the reason.
const PLAIN: i16 = 25;
/// The entry for the words with which programs announce that they give up.
const STOPPING: &str = "shape.stopping";
const MOST_CANDIDATES: usize = 400;

/// What the grammars found in the attempt, and the job did not get past.
struct Known {
    /// The line of the first ending.
    edge: Option<u64>,
    stop: Option<Stop>,
    /// Something shows that a process failed.
    has_failed: bool,
    /// The program ended itself, as it does just after saying why.
    gave_up: bool,
    /// Lines that a grammar has read.
    cited: FxHashSet<u64>,
}

struct Candidate {
    at: usize,
    entry: Option<usize>,
    weight: i16,
    score: i16,
    /// It would show a failure even if nothing else did.
    is_fatal: bool,
}

pub fn find(
    rows: &[Row],
    attempt: &Attempt,
    path: &Arc<str>,
    sorter: &Sorter<'_>,
    facts: &mut Facts,
) {
    add_late_messages(rows, attempt, path, sorter, facts);
    let known = Known::of(facts, attempt);
    let candidates = candidates(rows, attempt, &known, sorter);
    let Some(best) = candidates.iter().rev().max_by_key(|it| it.score) else { return };
    let is_failure = !known.has_failed && candidates.iter().any(|it| it.is_fatal);
    if best.score < LEAST_SCORE && !is_failure {
        return;
    }
    let witness = if is_failure { Witness::Fault } else { Witness::Said };
    let quote = quote(rows, best.at);
    let hints = sorter.hints(&quote);
    let mut writers = FxHashSet::default();
    let alike = rows[best.at..].iter().filter(|row| row.template == rows[best.at].template);
    let tellings = alike.filter(|row| writers.insert(&row.speaker));
    for row in tellings.take(if is_failure { Facts::MOST_EVENTS } else { 1 }) {
        let mut event = line_of(row, path).event(Kind::Error, witness, None);
        if let Some(entry) = best.entry.map(|index| sorter.entry(index)) {
            let text = with_level(&row.text, row.level);
            let mut found = entry.read(&text).unwrap_or_default();
            let next = rows[best.at + 1..].iter().take(16);
            next.for_each(|next| entry.read_on(&next.text, &mut found));
            entry.describe(&mut event, &text, &found);
            event.entry = Some(entry.id.0);
        }
        event.message = event.words.take().or(Some(quote.clone()));
        // Where hints disagree, the first wins.
        for (hint, found) in &hints {
            let (kind, vendor, steps) = (event.kind, event.vendor, event.next_steps.len());
            hint.describe(&mut event, &quote, found);
            event.kind = if kind == Kind::Error { event.kind } else { kind };
            event.vendor = vendor.or(event.vendor);
            event.next_steps.truncate(if steps == 0 { usize::MAX } else { steps });
        }
        event.weight = best.score.clamp(1, 255) as u8;
        event.infer("message");
        facts.add(event);
    }
}

fn line_of<'a>(row: &'a Row, path: &'a Arc<str>) -> Line<'a> {
    let Row { number, time, level, logger, .. } = *row;
    Line { text: &row.text, speaker: &row.speaker, time, level, logger, path, number }
}

fn is_outlived(attempt: &Attempt, line: u64) -> bool {
    attempt.work_after(line) >= WENT_ON || attempt.finished.is_some_and(|it| it > line)
}

/// Words such as `Killed` or `exit code 1` are too common to count anywhere but at the end, and
/// say nothing once a launcher has.
fn add_late_messages(
    rows: &[Row],
    attempt: &Attempt,
    path: &Arc<str>,
    sorter: &Sorter<'_>,
    facts: &mut Facts,
) {
    const MOST_AFTER: usize = 8;
    let has_ending = Known::of(facts, attempt).edge.is_some();
    let mut after = FxHashSet::default();
    let mut last = None;
    for row in rows.iter().rev().take_while(|row| !is_outlived(attempt, row.number)) {
        match row.shape {
            Shape::Message(index) if row.level != Level::System => {
                let entry = sorter.entry(index);
                let event =
                    entry.read(&row.text).map(|it| event_of(entry, &line_of(row, path), it));
                // A stop says more than the status that it leads to.
                let is_stop = |it: &Event| matches!(it.ending, Some(Ending::Stopped(_)));
                let event = event.filter(|it| !has_ending || it.witness == Witness::Fault);
                last = last.filter(|it| is_stop(it) || event.is_none()).or(event);
            }
            Shape::Recovery => break,
            Shape::Plain | Shape::Progress => _ = after.insert(row.template),
            _ => {}
        }
        if after.len() > MOST_AFTER {
            break;
        }
    }
    last.into_iter().for_each(|event| facts.add(event));
}

impl Known {
    fn of(facts: &Facts, attempt: &Attempt) -> Self {
        let events =
            || facts.stream_events().iter().filter(|it| it.last_line >= attempt.first_line);
        let line = |event: &Event| event.evidence.first().and_then(|it| it.line).unwrap_or(0);
        let failures = || events().filter(|it| it.witness <= Witness::Killed && !it.went_on);
        let standing = || failures().filter(|it| !is_outlived(attempt, it.last_line));
        let stop = |event: &Event| match event.ending {
            Some(Ending::Stopped(stop)) => Some(stop),
            _ => None,
        };
        let is_own =
            |it: &&Event| it.witness != Witness::Killed && stop(it) != Some(Stop::TimeLimit);
        let cited = events().filter(|it| it.witness < Witness::Said).flat_map(|it| &it.evidence);
        Self {
            edge: standing()
                .filter(|it| it.ending.is_some() || it.signal.is_some())
                .map(line)
                .min(),
            stop: standing().find_map(stop),
            gave_up: standing()
                .any(|it| it.ending == Some(Ending::MpiAbort) || it.entry == Some(STOPPING)),
            has_failed: standing().any(|it| is_own(&it)),
            cited: cited.filter_map(|it| it.line).collect(),
        }
    }
}

/// For each row, how many unlike plain lines lie between it and row `edge`.
fn distances(rows: &[Row], edge: usize) -> Vec<usize> {
    let mut distances = vec![0; rows.len()];
    let mut walk = |indices: &mut dyn Iterator<Item = usize>| {
        let mut seen = FxHashSet::default();
        for at in indices {
            distances[at] = seen.len();
            if matches!(rows[at].shape, Shape::Plain | Shape::Start) {
                seen.insert(rows[at].template);
            }
        }
    };
    walk(&mut (0..edge).rev());
    walk(&mut (edge..rows.len()));
    distances
}

fn candidates(
    rows: &[Row],
    attempt: &Attempt,
    known: &Known,
    sorter: &Sorter<'_>,
) -> Vec<Candidate> {
    let edge = known.edge.map_or(rows.len(), |line| rows.partition_point(|row| row.number < line));
    let distances = distances(rows, edge);
    // Of each template: the first row of its last burst, its last row, and the number of bursts.
    let mut bursts: FxHashMap<u64, (usize, usize, u32)> = FxHashMap::default();
    let is_open =
        |row: &Row| matches!(row.shape, Shape::Reason(..)) && !known.cited.contains(&row.number);
    for (at, row) in rows.iter().enumerate().filter(|(_, row)| is_open(row)) {
        let burst = bursts.entry(row.template).or_insert((at, at, 1));
        let work = attempt.work_after(rows[burst.1].number) - attempt.work_after(row.number);
        *burst =
            if work > 0 && at <= edge { (at, at, burst.2 + 1) } else { (burst.0, at, burst.2) };
    }
    let mut bursts: Vec<_> = bursts.into_values().collect();
    bursts.sort_by_key(|(first, last, _)| (distances[*first].min(distances[*last]), *first));
    bursts.truncate(MOST_CANDIDATES);
    bursts.sort_unstable();

    let mut candidates: Vec<Candidate> = Vec::new();
    for (at, last, count) in bursts {
        let Shape::Reason(entry, weight) = rows[at].shape else { continue };
        let distance = distances[at].min(distances[last]);
        let work = attempt.work_after(rows[last].number);
        let is_finished = attempt.finished.is_some_and(|line| line > rows[last].number);
        let is_routine = count >= ROUTINE;
        let quote = quote(rows, at);
        let said: i16 = sorter.hints(&quote).iter().map(|(hint, _)| hint.weight()).sum();
        // Of errors in a row, the later ones pass the first on.
        let is_before =
            |it: &&Candidate| it.weight >= 50 && distances[it.at].abs_diff(distances[at]) <= 2;
        let followers = candidates.iter().filter(is_before).count().min(3);
        let doubts = [
            (distance > 0, (distance.min(24) + distance.min(200) / 8) as i16),
            (work > 0, if work >= WENT_ON { 35 } else { 4 * work as i16 }),
            (at > edge, 14),
            (is_finished, 45),
            (is_routine, 40),
            (followers > 0, 5 * followers as i16),
        ];
        let doubt: i16 = doubts.iter().filter(|it| it.0).map(|it| it.1).sum();
        let before = rows[..at].iter().rev().filter(|row| row.is_own()).take(JUST_BEFORE);
        let follows_finish = before
            .take_while(|it| it.shape != Shape::Progress)
            .any(|it| it.shape == Shape::Finished);
        let least = match known.stop {
            Some(Stop::TimeLimit | Stop::Preempted) => FATAL,
            _ if follows_finish => FATAL,
            // A logger's errors go on for as long as the job does.
            Some(_) if rows[at].level == Level::Error => FATAL,
            Some(_) => 70,
            _ => SEVERE,
        };
        let (most_lines, most_work) = match weight {
            FATAL.. => (30, WENT_ON - 1),
            70.. => (5, 0),
            60.. => (3, 0),
            _ => (0, 0),
        };
        // Many plain lines after it show that the job went on, even if all ranks print the same.
        let after = || rows[(last + 1).min(edge)..edge].iter().filter(|row| row.is_own());
        let is_followed =
            after().filter(|it| it.shape == Shape::Plain).nth(8 * most_lines).is_some()
                || after().take(4).any(|row| row.shape == Shape::Recovery);
        let quoted = rows[at..].iter().take(quote.lines().count());
        let own_lines = quoted.filter(|row| row.shape == Shape::Plain).count();
        let is_fatal = weight >= least
            && (at <= edge && distance <= most_lines + own_lines && work <= most_work)
            && !(is_followed || is_finished || is_routine || rows[at].level == Level::System);
        let score = weight + said.min(25) - doubt;
        candidates.push(Candidate { at, entry: Some(entry), weight, score, is_fatal });
        if said < 0 {
            candidates.extend(line_before(rows, at, score + 1));
        }
    }
    if known.gave_up {
        candidates.extend(line_before(rows, edge, PLAIN));
    }
    candidates
}

/// Where a program says only that it gives up, its sentence just before says why, in whatever words.
fn line_before(rows: &[Row], marker: usize, score: i16) -> Option<Candidate> {
    let is_other = |at: &usize| rows.get(marker).is_none_or(|it| it.template != rows[*at].template);
    let at = (0..marker).rev().take(64).filter(is_other).find(|at| rows[*at].is_own())?;
    let text = bare(&rows[at].text);
    let is_sentence =
        !is_heading(text) && text.split_whitespace().count() >= 3 && !text.ends_with("...");
    let entry = match rows[at].shape {
        Shape::Reason(entry, _) => Some(entry),
        Shape::Plain if rows[at].level != Level::Info => None,
        _ => return None,
    };
    let is_new = !rows[..at]
        .iter()
        .rev()
        .skip_while(|it| it.shape != Shape::Progress)
        .any(|it| it.template == rows[at].template);
    (is_sentence && is_new).then_some(Candidate {
        at,
        entry,
        weight: PLAIN,
        score,
        is_fatal: false,
    })
}
