//! Cuts a log where the job has ended and then starts again. Late output alone never cuts.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use wavetrap_catalogue::Role;
use wavetrap_model::{Attempt, Ended, Ending, Facts, Stamp, Stop, Witness};

use super::shapes::{Shape, template};
use super::window::Row;
use crate::launchers::torchrun;
use crate::{Line, pattern};

/// The next step of a script starts sooner than this after the last has failed.
const NEW_JOB: i64 = 60;
/// No batch system lets a job that it has stopped work on for this many seconds.
const LONGEST_GRACE: i64 = 300;
/// So many lines of work after a pre-emption show that the job was requeued.
const RESUMED: u32 = 3;
const LONGEST_CLEAN_UP: u64 = 200;
const MOST_CUTS: usize = 4096;

#[derive(Default)]
pub struct Cutter {
    cuts: Vec<Cut>,
    /// How the open attempt has ended, and how many lines of work have come since, from which line.
    ended: Option<(Ended, u32, u64)>,
    opening: Opening,
    started: Option<Stamp>,
    last_time: Option<Stamp>,
}

struct Cut {
    /// The first of the new attempt.
    line: u64,
    /// The times of the attempt before the cut.
    times: (Option<Stamp>, Option<Stamp>),
    /// Set if only a failure of torchrun's workers marks the cut. Holds torchrun's pid, if known.
    by_torchrun: Option<Option<u32>>,
    /// The only sign of it is a line that a clean-up may print too.
    is_doubtful: bool,
}

/// The log's first own line. A script that is run again prints it again.
#[derive(Default)]
enum Opening {
    #[default]
    Awaited,
    Seen(u64),
    /// Every rank prints it, or every step, so it shows nothing.
    Common,
}

impl Cutter {
    /// Returns whether it is an ending after which the job may start again.
    pub fn ended(&mut self, ending: &Ended) -> bool {
        let is_told_by_launcher = ending.witness != Witness::Fault || stop(ending).is_some();
        let counts =
            is_told_by_launcher && self.cuts.last().is_none_or(|it| it.line <= ending.line);
        if counts
            && (stop(ending).is_some() || self.ended.as_ref().and_then(|it| stop(&it.0)).is_none())
        {
            self.ended = Some((Ended { time: ending.time.or(self.last_time), ..*ending }, 0, 0));
        }
        counts
    }

    /// `shape` is known for the lines that are watched. Returns whether a new attempt has surely begun.
    pub fn read(
        &mut self,
        line: &Line<'_>,
        role: Option<Role>,
        shape: Option<Shape>,
        is_of_torchrun: bool,
        facts: &mut Facts,
    ) -> bool {
        let start = self.start(line, role, shape);
        if let Some(first) = start {
            let since = line.time.zip(self.last_time).map(|(now, then)| now.seconds_after(then));
            let is_doubtful = shape != Some(Shape::Progress)
                && role != Some(Role::Restart)
                && since < Some(NEW_JOB);
            self.cut(first, None, facts);
            self.cuts
                .last_mut()
                .filter(|it| it.line == first)
                .into_iter()
                .for_each(|it| it.is_doubtful = is_doubtful);
        } else if shape.is_none() && is_of_torchrun {
            self.follow_torchrun(line, facts);
        }
        self.last_time = line.time.or(self.last_time);
        self.started = self.started.or(line.time);
        start.is_some()
    }

    fn start(&mut self, line: &Line<'_>, role: Option<Role>, shape: Option<Shape>) -> Option<u64> {
        let is_opening =
            matches!(shape, Some(Shape::Plain | Shape::Start)) && self.is_opening(line);
        let (ended, work, first_work) = self.ended.as_mut()?;
        let since = line.time.zip(ended.time).map(|(now, then)| now.seconds_after(then));
        let is_banner = role == Some(Role::Start) || shape == Some(Shape::Start);
        if shape == Some(Shape::Progress) {
            (*work, *first_work) = (*work + 1, if *work == 0 { line.number } else { *first_work });
        }
        match stop(ended) {
            _ if role == Some(Role::Restart) => Some(line.number),
            None if is_opening => Some(line.number),
            None => (is_banner && since >= Some(NEW_JOB)).then_some(line.number),
            Some(_) if is_opening || is_banner => Some(line.number),
            Some(_) if *work > 0 && since >= Some(LONGEST_GRACE) => Some(*first_work),
            Some(Stop::Preempted | Stop::NodeFailure) if *work >= RESUMED && since.is_none() => {
                Some(*first_work)
            }
            Some(_) => None,
        }
    }

    fn is_opening(&mut self, line: &Line<'_>) -> bool {
        if line.text.len() < 8 {
            return false;
        }
        // A loop's counter sets its rounds apart, but a date or a job's id does not.
        let mut hasher = FxHasher::default();
        match pattern!(r"[0-9]:[0-9]{2}|[0-9]{5}").is_match(line.text) {
            true => template(&line.text.replace(|it: char| it.is_ascii_uppercase(), "0"))
                .hash(&mut hasher),
            false => line.text.hash(&mut hasher),
        }
        (line.speaker.rank, line.speaker.task, line.speaker.local_rank).hash(&mut hasher);
        match self.opening {
            Opening::Awaited if self.ended.is_some() => self.opening = Opening::Common,
            Opening::Awaited => self.opening = Opening::Seen(hasher.finish()),
            Opening::Seen(first) if first == hasher.finish() => {
                if self.ended.is_some() {
                    return true;
                }
                if self.cuts.is_empty() {
                    self.opening = Opening::Common;
                }
            }
            _ => {}
        }
        false
    }

    /// By default torchrun does not log its restarts. So each failure of its workers is taken for
    /// one, and the cut is undone if torchrun then gives up.
    fn follow_torchrun(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if torchrun::is_failure_of_workers(line.text) {
            self.cut(line.number + 1, Some(line.logger), facts);
        } else if torchrun::is_giving_up(line.text)
            && let Some(last) = self.cuts.pop_if(|cut| cut.by_torchrun.is_some())
        {
            self.started = last.times.0;
        }
    }

    fn cut(&mut self, line: u64, by_torchrun: Option<Option<u32>>, facts: &mut Facts) {
        if by_torchrun.is_none() {
            // What came between is only the teardown.
            if let Some(last) =
                self.cuts.pop_if(|it| it.by_torchrun.is_some() && self.ended.is_some())
            {
                self.started = last.times.0;
            }
            self.ended = None;
        }
        if self.cuts.len() < MOST_CUTS && self.cuts.last().is_none_or(|last| last.line < line) {
            self.cuts.push(Cut {
                line,
                times: (self.started.take(), self.last_time),
                by_torchrun,
                is_doubtful: false,
            });
            facts.may_cut_at(line);
        }
    }

    pub fn attempts(&self, last_line: u64, rows: &[Row]) -> Vec<Attempt> {
        let mut attempts = vec![Attempt { first_line: 1, last_line, ..Attempt::default() }];
        let mut times = (self.started, self.last_time);
        let is_real = |(index, cut): &(usize, &Cut)| {
            self.is_restart(*index, rows)
                && cut.line <= last_line
                && !self.is_clean_up(*index, last_line, rows)
        };
        for (_, cut) in self.cuts.iter().enumerate().filter(is_real) {
            attempts.last_mut().into_iter().for_each(|before| {
                (before.last_line, (before.started, before.ended)) = (cut.line - 1, cut.times);
            });
            attempts.push(Attempt { first_line: cut.line, last_line, ..Attempt::default() });
        }
        if attempts.len() == 1 {
            times.0 = self.cuts.first().and_then(|cut| cut.times.0).or(times.0);
        }
        attempts.last_mut().into_iter().for_each(|last| (last.started, last.ended) = times);
        attempts
    }

    /// A few lines at the log's end, in which nothing works, fails or finishes.
    fn is_clean_up(&self, index: usize, last_line: u64, rows: &[Row]) -> bool {
        let cut = &self.cuts[index];
        let mut after = rows.iter().filter(|row| row.number > cut.line);
        cut.is_doubtful
            && index + 1 == self.cuts.len()
            && self.ended.is_none()
            && last_line - cut.line < LONGEST_CLEAN_UP
            && after.all(|row| matches!(row.shape, Shape::Plain | Shape::Blank | Shape::Start))
    }

    /// Whether the job really restarted at a cut. torchrun's silence does not show that: on several
    /// nodes, it may be killed before it says that it gives up.
    fn is_restart(&self, index: usize, rows: &[Row]) -> bool {
        let Cut { line, by_torchrun: Some(launcher), .. } = self.cuts[index] else { return true };
        if launcher.is_some() && self.fails_again(line, launcher, rows) {
            return true;
        }
        let end = self.cuts.get(index + 1).map_or(u64::MAX, |next| next.line);
        let after = || rows.iter().filter(|row| (line..end).contains(&row.number));
        let count = |shape| after().filter(|row| row.shape == shape).count();
        let is_torn_down = after().any(|row| torchrun::is_giving_up(&row.text));
        // A launcher that gives up says so at once, so more than a few lines of the program's are new.
        let is_calm = !after().any(|row| matches!(row.shape, Shape::Reason(..) | Shape::Noise));
        let has_life = count(Shape::Progress) >= RESUMED as usize
            || count(Shape::Finished) > 0
            || (is_calm && count(Shape::Plain) >= 2 * RESUMED as usize);
        has_life
            && !is_torn_down
            && self.ended.as_ref().is_none_or(|it| it.0.line < line || end != u64::MAX)
    }

    fn fails_again(&self, line: u64, launcher: Option<u32>, rows: &[Row]) -> bool {
        let mut later = self.cuts.iter().filter(|cut| cut.line > line);
        let mut rows = rows.iter().filter(|row| row.number >= line && row.logger == launcher);
        later.any(|cut| cut.by_torchrun == Some(launcher))
            || rows.any(|row| torchrun::is_failure_of_workers(&row.text))
    }
}

/// `nohup` appends run after run, with no launcher to say that one has ended. Ranks that fail
/// together say the same, or tell of each other.
pub fn cut_at_reruns(attempts: &mut Vec<Attempt>, facts: &Facts) {
    let events = || facts.stream_events().iter().filter(|it| it.witness < Witness::Said);
    let is_of_a_job = events().any(|it| {
        it.is_echo || matches!(it.witness, Witness::Waited | Witness::PeerLost | Witness::Exit)
    });
    let mut raised = events().filter(|it| !it.frames.is_empty()).map(|it| (&it.detail, &it.frames));
    let first = raised.next();
    if is_of_a_job || raised.all(|it| Some(it) == first) {
        return;
    }
    for &first_line in facts.reruns() {
        let Some(before) = attempts.last_mut().filter(|it| it.first_line < first_line) else {
            continue;
        };
        let last_line = std::mem::replace(&mut before.last_line, first_line - 1);
        attempts.push(Attempt { first_line, last_line, ..Attempt::default() });
    }
}

/// How the whole job was stopped from outside.
fn stop(ended: &Ended) -> Option<Stop> {
    match ended.ending {
        Ending::Stopped(stop) if stop != Stop::TornDown && stop != Stop::MemoryLimit => Some(stop),
        _ => None,
    }
}
