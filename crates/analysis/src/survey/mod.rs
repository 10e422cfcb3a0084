//! From many jobs' verdicts to what recurs, and where.

mod chance;
mod suspects;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;
use wavetrap_model::{
    Action, Ending, Event, Finding, Frame, HardwareError, JobFailure, Kind, Origin, Outcome,
    Recurrence, Report, Role, Stop, Survey, Witness,
};

use crate::wording;

/// Of a failure's words, so many tell it from another. Later ones are mostly advice and data.
const TELLING_WORDS: usize = 10;
/// What these exceptions quote is a name in the code, and no data.
const QUOTING_CODE: [&str; 5] =
    ["AttributeError", "ImportError", "ModuleNotFoundError", "NameError", "TypeError"];
/// An error that more hosts report is of the fabric between them, or of one that they all talk to.
const MOST_HOSTS_AT_FAULT: usize = 2;

pub fn survey(jobs: Vec<Outcome>) -> Survey {
    let mut by_place: FxHashMap<&str, FxHashMap<&str, Vec<usize>>> = FxHashMap::default();
    for (index, job) in jobs.iter().enumerate() {
        if let Some(JobFailure { key: (place, words), .. }) = &job.failure {
            by_place.entry(place).or_default().entry(words).or_default().push(index);
        }
    }
    let rows = by_place.into_values().flat_map(|by_words| {
        // Ranks that print at once can cut an exception off from its words.
        let is_one = by_words.len() == 2 && by_words.contains_key("");
        let rows: Vec<Vec<usize>> = by_words.into_values().collect();
        if is_one { vec![rows.concat()] } else { rows }
    });
    let mut failures: Vec<Recurrence> = rows.map(|it| recurrence(it, &jobs)).collect();
    failures.sort_by_key(|row| (Reverse(row.jobs.len()), row.jobs[0]));
    let (hosts, suspects) = suspects::find(&jobs);
    Survey { jobs, failures, suspects, hosts, ..Survey::default() }
}

fn recurrence(mut members: Vec<usize>, jobs: &[Outcome]) -> Recurrence {
    members.sort_unstable();
    let has_words = |at: &usize| jobs[*at].failure.as_ref().is_some_and(|it| !it.key.1.is_empty());
    // A copied file has the date of its copying, so that counts only where no log has a time.
    let has_times =
        members.iter().any(|at| jobs[*at].time.is_some() && !jobs[*at].is_time_inferred);
    let time = |at: &usize| jobs[*at].time.filter(|_| !(has_times && jobs[*at].is_time_inferred));
    Recurrence {
        first: members.iter().filter_map(time).min(),
        last: members.iter().filter_map(time).max(),
        example: members
            .iter()
            .copied()
            .max_by_key(|at| (has_words(at), time(at)))
            .unwrap_or_default(),
        jobs: members,
    }
}

pub fn failure(report: &Report) -> Option<JobFailure> {
    let finding = report.first_failure()?;
    let event = &finding.event;
    let is_stop = matches!(event.ending, Some(Ending::Stopped(Stop::Cancelled | Stop::TornDown)));
    let is_ending = event.witness >= Witness::PeerLost || event.is_echo;
    Some(JobFailure {
        key: key(finding),
        signature: finding.signature.clone(),
        summary: finding.summary.clone(),
        kind: event.kind,
        ending: event.ending,
        action: event.action.unwrap_or_default(),
        hosts: if finding.role == Role::Cause { finding.hosts.clone() } else { Vec::new() },
        is_of_rank_zero: finding.ranks.len() == 1 && finding.ranks.contains(0),
        is_bare: is_stop
            || (is_ending && event.words.is_none())
            || event.inferred.contains(&"role"),
        evidence: event.evidence.first().cloned(),
        source: finding.source.as_ref().and_then(Frame::short_place),
    })
}

/// A signature has the place or the words, and many a bug is told apart only by the other.
fn key(finding: &Finding) -> (String, String) {
    let event = &finding.event;
    let (kind, place) =
        ((event.kind, event.vendor), finding.source.as_ref().and_then(Frame::short_place));
    let is_hang = [Kind::Hang, Kind::Deadlock, Kind::CollectiveMismatch].contains(&event.kind);
    let whole = match event.ending {
        // These strike wherever the job happens to be.
        _ if event.hardware || event.kind == Kind::OutOfMemory => {
            format!("{kind:?} {:?}", event.detail.as_ref().filter(|_| event.kind == Kind::Error))
        }
        // In Slurm, a step that is cancelled and one that is torn down look alike.
        Some(Ending::Stopped(Stop::TornDown)) => format!("{:?}", Stop::Cancelled),
        Some(Ending::Stopped(stop)) => format!("{stop:?}"),
        _ if is_hang || event.collective.is_some() => {
            // Who is on which side is chance, but the calls and lines of all sides are the bug.
            let mut places = BTreeSet::from_iter(place);
            finding.summary.clone().visit(&mut |origin, text| {
                places.extend(matches!(origin, Origin::Name | Origin::Path).then(|| text.clone()));
            });
            let operation = event.collective.as_ref().and_then(|it| it.operation.as_ref());
            format!(
                "{kind:?} {} {places:?} {:?}",
                finding.summary.id(),
                operation.filter(|_| places.is_empty())
            )
        }
        _ => return by_place_and_words(finding, place),
    };
    (whole, String::new())
}

fn by_place_and_words(finding: &Finding, place: Option<String>) -> (String, String) {
    let event = &finding.event;
    let words = words(event, place.is_some());
    let class = event.detail.as_ref().filter(|_| event.kind == Kind::Exception);
    let is_placed = !event.frames.is_empty() || event.kernel.is_some() || event.tally.is_some();
    match (is_placed, words.is_empty()) {
        (true, _) => (format!("{} {class:?} {place:?}", finding.signature), words),
        (false, true) => {
            let program = event.details.get("program").map(ToString::to_string);
            (format!("{} {:?}", finding.signature, event.ending), program.unwrap_or_default())
        }
        // The signature has paths and hosts, and how a launcher tells of a reason's sequel is chance.
        (false, false) => (format!("{class:?} {words}"), words),
    }
}

/// Without what differs from run to run. At one line of the source, quotes and files are data too.
fn words(event: &Event, has_place: bool) -> String {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let varying = r#"\S*[/0-9\[]\S*|\b(?i:nan|-?inf|[a-f]{8,})\b"#;
        let data = r#"\B'[^']*'|"[^"]*"|\b[\w-]+\.[a-z]{2,4}\b"#;
        let program_or_library = r"^[a-z][\w.+-]*: command not found|\blib[\w+-]+\.so\b";
        [varying, data, program_or_library].map(|it| Regex::new(it).expect("a valid pattern"))
    });
    let [varying, data, program_or_library] = &*PATTERNS;
    let text = wording::own_words(event).unwrap_or_default();
    let text = text.lines().next().unwrap_or_default();
    let missing = program_or_library.find(text).map(|it| it.as_str());
    let quotes_code = event.detail.as_deref().is_some_and(|it| QUOTING_CODE.contains(&it));
    let rest = if has_place && !quotes_code { data.replace_all(text, "") } else { text.into() };
    let rest = varying.replace_all(&rest, "");
    let words = rest.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
    missing.into_iter().chain(words).take(TELLING_WORDS).collect::<Vec<_>>().join(" ")
}

pub fn hardware_errors(report: &Report) -> Vec<HardwareError> {
    let is_hardware = |it: &&Finding| {
        it.role != Role::Consequence
            && (it.event.hardware || it.event.action == Some(Action::ExcludeNode))
            && (it.is_failure() || it.event.details.get("earlier_attempts").is_some())
    };
    let errors = |finding: &Finding| -> Vec<HardwareError> {
        let on = |host: Option<&String>| {
            let own = finding
                .occurrences
                .iter()
                .find(|it| it.process.short_host() == host.map(String::as_str));
            let device = own.map_or(&finding.event.device, |it| &it.device).clone();
            HardwareError { host: host.cloned(), device }
        };
        match finding.hosts.len() {
            0 => vec![on(None)],
            1..=MOST_HOSTS_AT_FAULT => finding.hosts.iter().map(Some).map(on).collect(),
            _ => Vec::new(),
        }
    };
    report.findings.iter().filter(is_hardware).flat_map(errors).collect()
}
