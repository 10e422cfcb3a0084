//! Many jobs, as text and as JSON.

use jiff::civil::DateTime;
use serde_json::{Value as Json, json};
use wavetrap_model::{
    HostsFrom, JobFailure, Outcome, Recurrence, Survey, Suspect, byte_size, counted, thousands,
};

pub use crate::html::survey::html;
use crate::{Style, fields_json, printable};

const SCHEMA: u32 = 1;
const WIDTH: usize = 160;

pub fn headline(survey: &Survey) -> String {
    let jobs = counted(survey.jobs.len() as u64, "job");
    let line = match survey.failures.len() as u64 {
        0 => format!("no failure found in {jobs}"),
        ways => {
            format!("{} of {jobs} failed, in {}", thousands(survey.failed()), counted(ways, "way"))
        }
    };
    match &survey.suspects[..] {
        [] => line,
        [only] => format!("{line}; {} is suspect", only.count.host),
        many => format!("{line}; {} hosts are suspect", many.len()),
    }
}

pub(crate) fn minute(time: DateTime) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// When a failure was first and last seen.
pub(crate) fn span(row: &Recurrence, example: &Outcome) -> Option<String> {
    let (first, last) = (minute(row.first?), minute(row.last?));
    let span = if first == last { first } else { format!("{first} to {last}") };
    Some(if example.is_time_inferred { format!("{span} by the files' dates") } else { span })
}

pub(crate) fn example(job: &Outcome, failure: &JobFailure) -> String {
    let place =
        failure.evidence.as_ref().map_or_else(|| format!("job {}", job.id), ToString::to_string);
    match &failure.source {
        Some(source) => format!("{place}, at {source}"),
        None => place,
    }
}

pub(crate) fn counts(suspect: &Suspect) -> String {
    format!("{} of {} failed", thousands(suspect.count.failed), counted(suspect.count.ran, "job"))
}

pub(crate) fn reason(suspect: &Suspect) -> String {
    let devices = suspect.devices.iter().take(4).map(|(device, jobs)| {
        format!("{} in {}", crate::text::device(device).join(" "), counted(*jobs, "job"))
    });
    match devices.collect::<Vec<_>>().join(", ") {
        devices if devices.is_empty() => suspect.reason.to_string(),
        devices => format!("{}; {devices}", suspect.reason),
    }
}

pub(crate) fn exclusion(survey: &Survey) -> String {
    let hosts: Vec<&str> = survey.suspects.iter().map(|it| it.count.host.as_str()).collect();
    let hosts = hosts.join(",");
    // The shell leaves commas alone, which the quoting of a whole word does not know.
    let is_plain = hosts.chars().all(|it| it.is_ascii_alphanumeric() || "._-,".contains(it));
    format!("--exclude={}", if is_plain { hosts } else { wavetrap_model::shell_word(&hosts) })
}

/// Why the counts of hosts may be short.
pub(crate) fn gap(survey: &Survey) -> Option<String> {
    let unplaced = survey.jobs.iter().filter(|job| job.hosts_from == HostsFrom::Failure).count();
    (survey.failed() > 0 && unplaced > 0).then(|| {
        format!(
            "the nodes of {} are unknown, or known only from a failure: add the output of `sacct -P -o JobID,State,ExitCode,End,NodeList`",
            counted(unplaced as u64, "job")
        )
    })
}

pub fn text(survey: &Survey, style: Style) -> String {
    let mut lines = vec![style.bold(&printable(&headline(survey)))];
    let more = |total: usize, most: usize, noun: &str| {
        let rest = counted(total.saturating_sub(most) as u64, &format!("more {noun}"));
        (total > most).then(|| style.dim(&format!("  ... {rest}: see --full")))
    };
    let digits = survey.failures.first().map_or(1, |row| thousands(row.jobs.len() as u64).len());
    let most = style.most(12);
    lines.extend((!survey.failures.is_empty()).then(String::new));
    for (row, job, failure) in survey.rows().take(most) {
        let (count, summary) = (thousands(row.jobs.len() as u64), failure.summary.to_string());
        lines.push(format!("  {count:>digits$}  {}", style.fit(&summary, WIDTH)));
        let facts =
            [Some(failure.action.name().to_owned()), span(row, job), Some(example(job, failure))];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        lines.push(style.dim(&printable(&format!("  {:digits$}  {}", "", facts.join("   ")))));
        if style.full {
            let ids: Vec<&str> = row.jobs.iter().map(|at| survey.jobs[*at].id.as_str()).collect();
            lines.push(style.dim(&printable(&format!("  {:digits$}  jobs {}", "", ids.join(" ")))));
        }
    }
    lines.extend(more(survey.failures.len(), most, "failure"));
    if !survey.suspects.is_empty() {
        lines.extend([String::new(), style.bold("suspect hosts")]);
        for suspect in survey.suspects.iter().take(most) {
            let host = style.alarm(&printable(&suspect.count.host));
            lines.push(format!("  {host}  {}. {}", counts(suspect), printable(&reason(suspect))));
        }
        lines.extend(more(survey.suspects.len(), most, "host"));
        lines.push(format!("  {}", printable(&exclusion(survey))));
    }
    lines.push(String::new());
    let problems = survey.problems.iter();
    let problems =
        problems.flat_map(|it| it.problems.iter().map(|why| format!("{}: {why}", it.path)));
    let passed = survey.passed_over;
    let passed = (passed.files > 0).then(|| {
        format!("passed over {} ({})", counted(passed.files, "other file"), byte_size(passed.bytes))
    });
    let sections = [
        ("next", Vec::from_iter(gap(survey))),
        ("problems", problems.collect()),
        ("read", Vec::from_iter(passed)),
    ];
    for (label, items) in sections {
        let most = style.most(6);
        for (index, item) in items.iter().take(most).enumerate() {
            let label = style.bold(&format!("{:10}", if index == 0 { label } else { "" }));
            lines.push(format!("{label} {}", printable(item)));
        }
        lines.extend(more(items.len(), most, "problem"));
    }
    lines.join("\n").trim_end().to_owned() + "\n"
}

pub fn json(survey: &Survey) -> Json {
    let time = |time: Option<DateTime>| time.map(|it| it.to_string());
    let job = |job: &Outcome| {
        let failure = job.failure.as_ref();
        json!({
            "id": job.id,
            "paths": job.paths,
            "hosts": job.hosts,
            "time": time(job.time),
            "inferred": Vec::from_iter(job.is_time_inferred.then_some("time")),
            "failed": failure.is_some(),
            "signature": failure.map(|it| &it.signature),
            "summary": failure.map(|it| it.summary.to_string()),
            "action": failure.map(|it| it.action.name()),
            "kind": failure.map(|it| it.kind.name()),
            "ending": failure.and_then(|it| it.ending).map(|it| it.name()),
        })
    };
    let failure = |(row, job, failure): (&Recurrence, &Outcome, &JobFailure)| {
        json!({
            "signature": failure.signature,
            "summary": failure.summary.to_string(),
            "action": failure.action.name(),
            "kind": failure.kind.name(),
            "count": row.jobs.len(),
            "jobs": row.jobs.iter().map(|at| &survey.jobs[*at].id).collect::<Vec<_>>(),
            "first": time(row.first),
            "last": time(row.last),
            "example": job.id,
            "source": failure.source,
            "evidence": failure.evidence.as_ref().map(|it| json!({"path": &*it.path, "line": it.line})),
        })
    };
    let suspect = |it: &Suspect| {
        let devices = it
            .devices
            .iter()
            .map(|(device, jobs)| json!({"device": fields_json(device), "jobs": jobs}));
        json!({
            "host": it.count.host,
            "failed": it.count.failed,
            "ran": it.count.ran,
            "hardware_errors": it.hardware_errors,
            "devices": devices.collect::<Json>(),
            "reason": reason(it),
        })
    };
    let problems =
        survey.problems.iter().map(|it| json!({"path": it.path, "problems": it.problems}));
    json!({
        "schema": SCHEMA,
        "failures": survey.rows().map(failure).collect::<Json>(),
        "suspect_hosts": survey.suspects.iter().map(suspect).collect::<Json>(),
        "jobs": survey.jobs.iter().map(job).collect::<Json>(),
        "problems": problems.collect::<Json>(),
        "passed_over": {"files": survey.passed_over.files, "bytes": survey.passed_over.bytes},
    })
}
