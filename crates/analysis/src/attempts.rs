//! A log may hold several runs of a job. The last is judged, and the others are only mentioned.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetrap_model::{Attempt, Event, Facts, Finding, Role, Stream, Witness, counted, note};

/// The most distinct failures of earlier attempts that get a note.
const MOST_MENTIONED: usize = 8;

/// What the logs show of the job's course.
pub struct Course<'a> {
    streams: FxHashMap<&'a str, &'a Stream>,
    last_restart: Option<u32>,
}

/// What a log shows around a failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequel {
    /// Lines that show work being done.
    pub work_before: usize,
    pub work_after: usize,
    pub lines_after: u64,
    /// Until the last stamp of the log.
    pub seconds_after: Option<i64>,
    pub finished_before: bool,
    pub finished_after: bool,
}

impl<'a> Course<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        Self {
            streams: facts.streams.iter().map(|stream| (&*stream.path, stream)).collect(),
            last_restart: facts.streams.iter().filter_map(|stream| stream.restart).max(),
        }
    }

    fn stream(&self, event: &Event) -> Option<&'a Stream> {
        self.streams.get(&*event.evidence.first()?.path).copied()
    }

    /// How many attempts came after an event's own.
    fn age(&self, event: &Event) -> u32 {
        let Some(stream) = self.stream(event) else { return 0 };
        let restarts = self.last_restart.zip(stream.restart).map_or(0, |(last, own)| last - own);
        restarts + (stream.attempts.len() as u32).saturating_sub(event.attempt + 1)
    }

    /// Leaves the last attempt's events, and returns the others' by their age.
    pub fn take_earlier(&self, events: &mut Vec<Event>) -> BTreeMap<u32, Vec<Event>> {
        let mut earlier: BTreeMap<u32, Vec<Event>> = BTreeMap::new();
        for event in events.extract_if(.., |event| self.age(event) > 0) {
            earlier.entry(self.age(&event)).or_default().push(event);
        }
        earlier
    }

    pub fn sequel(&self, event: &Event) -> Sequel {
        let attempt = self.stream(event).and_then(|it| it.attempts.get(event.attempt as usize));
        let Some((attempt, first)) = attempt.zip(event.evidence.first().and_then(|it| it.line))
        else {
            return Sequel::default();
        };
        let last = event.last_line.max(first);
        Sequel {
            work_before: attempt.progress.len() - attempt.work_after(first),
            work_after: attempt.work_after(last),
            lines_after: attempt.last_line.saturating_sub(last),
            seconds_after: attempt.ended.zip(event.time).map(|(end, own)| end.seconds_after(own)),
            finished_before: attempt.finished.is_some_and(|line| line < first),
            finished_after: attempt.finished.is_some_and(|line| line > last),
        }
    }

    /// Each log's last attempt, ordered by path. The logs of earlier restarts are left out.
    pub fn last_attempts(&self) -> Vec<(&'a Stream, &'a Attempt)> {
        let is_last = |it: &&Stream| it.restart.is_none() || it.restart == self.last_restart;
        let streams = self.streams.values().copied().filter(is_last);
        let mut last: Vec<_> = streams.filter_map(|it| Some((it, it.attempts.last()?))).collect();
        last.sort_by_key(|(stream, _)| &stream.path);
        last
    }
}

/// One note for each distinct way in which earlier attempts failed, the latest first.
pub fn mention(
    earlier: BTreeMap<u32, Vec<Event>>,
    judge: impl Fn(Vec<Event>) -> Vec<Finding>,
) -> Vec<Finding> {
    let mut failures: Vec<(Finding, u64)> = Vec::new();
    for events in earlier.into_values() {
        let mut findings = judge(events).into_iter();
        let Some(failure) = findings.find(Finding::is_failure) else { continue };
        let count = failures.len();
        match failures.iter_mut().find(|(known, _)| known.signature == failure.signature) {
            Some((_, times)) => *times += 1,
            None if count < MOST_MENTIONED => failures.push((failure, 1)),
            None => {}
        }
    }
    let mention = |(mut finding, times): (Finding, u64)| {
        let attempts = match times {
            1 => "an earlier attempt".to_owned(),
            _ => counted(times, "earlier attempt"),
        };
        finding.summary = note!(
            "earlier-attempt",
            "in {attempts}, {summary}",
            attempts = own(attempts),
            summary = note(finding.summary)
        );
        (finding.role, finding.event.witness) = (Role::Note, Witness::Remark);
        finding.event.details.set("earlier_attempts", times);
        finding.event.notes.clear();
        finding.why = vec![note!("earlier-attempt", "the job started again afterwards")];
        finding
    };
    failures.into_iter().map(mention).collect()
}
