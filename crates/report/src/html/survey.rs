//! The page of many jobs. Each failure has a chart of its own, so that none depends on a colour.

use jiff::civil::DateTime;
use wavetrap_model::{HostCount, JobFailure, Outcome, Recurrence, Survey, counted, thousands};

use super::markup::{Markup, markup, sentence};
use super::{Section, more, page};
use crate::{Style, survey};

const BARS: usize = 60;
const MOST_FAILURES: usize = 200;
const MOST_LISTED: usize = 200;
const MOST_HOSTS: usize = 20_000;

pub fn html(survey: &Survey, style: Style, is_redacted: bool) -> String {
    let title = survey::headline(survey);
    let class = (survey.failed() > 0).then_some("cause");
    let suspects = survey.suspects.iter().map(|it| {
        markup!("<li><b>{}</b>: {}. {}</li>", it.count.host, survey::counts(it), survey::reason(it))
    });
    let suspects = (!survey.suspects.is_empty()).then(|| {
        let (rows, option) = (suspects.collect::<Markup>(), survey::exclusion(survey));
        markup!(
            r#"<div class="aside"><h2>Suspect hosts</h2><ul>{}</ul><p><code>{}</code></p></div>"#,
            rows,
            option
        )
    });
    let first = markup!(r#"<h1 class="{}">{}</h1>{}"#, class, title, suspects);
    let problems = survey.problems.iter().take(style.most(MOST_LISTED)).map(|input| {
        markup!("<li><code>{}</code>: {}</li>\n", input.path, input.problems.join("; "))
    });
    let problems = (!survey.problems.is_empty()).then(|| {
        let rest = more(survey.problems.len(), style.most(MOST_LISTED), "file");
        markup!(r#"<ul class="inputs">{}</ul>{}"#, problems.collect::<Markup>(), rest)
    });
    let sections = [
        ("failures", "Failures", failures(survey, style)),
        ("hosts", "Hosts", hosts(survey, style)),
        ("problems", "Problems", problems.unwrap_or_default()),
    ];
    page(&title, first, &sections.map(|(id, title, body)| Section { id, title, body }), is_redacted)
}

fn failures(survey: &Survey, style: Style) -> Markup {
    let times = || survey.failures.iter().flat_map(|row| [row.first, row.last]).flatten();
    let axis = times().min().zip(times().max()).filter(|(first, last)| first < last);
    let row = |(row, job, failure): (&Recurrence, &Outcome, &JobFailure)| {
        let most = style.most(MOST_LISTED);
        let ids: Vec<&str> =
            row.jobs.iter().take(most).map(|at| survey.jobs[*at].id.as_str()).collect();
        markup!(
            r#"<div class="recurrence"><b>{}</b><details><summary>{} <span class="tag">{}</span></summary><dl><dt>seen</dt><dd>{}</dd><dt>example</dt><dd>{}</dd><dt>jobs</dt><dd>{}{}</dd><dt>signature</dt><dd>{}</dd></dl></details>{}</div>
"#,
            thousands(row.jobs.len() as u64),
            failure.summary,
            failure.action.name().replace('_', " "),
            survey::span(row, job).unwrap_or("at an unknown time".to_owned()),
            survey::example(job, failure),
            ids.join(" "),
            more(row.jobs.len(), most, "job"),
            failure.signature,
            axis.map(|axis| chart(survey, row, axis))
        )
    };
    let scale = axis.map(|(first, last)| {
        let (first, last) = (survey::minute(first), survey::minute(last));
        markup!(r#"<div class="recurrence"><span class="axis"><span>{}</span><span>{}</span></span></div>"#, first, last)
    });
    let most = style.most(MOST_FAILURES);
    let rows = survey.rows().take(most).map(row);
    scale.into_iter().chain(rows).chain([more(survey.failures.len(), most, "failure")]).collect()
}

fn chart(survey: &Survey, row: &Recurrence, (first, last): (DateTime, DateTime)) -> Markup {
    let is_inferred = survey.jobs[row.example].is_time_inferred;
    let jobs =
        row.jobs.iter().map(|at| &survey.jobs[*at]).filter(|it| it.is_time_inferred == is_inferred);
    let whole = last.duration_since(first);
    let mut counts = [0_usize; BARS];
    for time in jobs.filter_map(|job| job.time) {
        let share = time.duration_since(first).as_secs_f64() / whole.as_secs_f64();
        counts[((share * BARS as f64) as usize).min(BARS - 1)] += 1;
    }
    let highest = counts.into_iter().max().unwrap_or(0).max(1);
    let bar = |(at, count): (usize, usize)| {
        let height = (24 * count).div_ceil(highest).max(3);
        let start = first.saturating_add(whole.mul_f64(at as f64 / BARS as f64));
        let title = format!("{} from {}", counted(count as u64, "job"), survey::minute(start));
        markup!(
            r#"<rect x="{}" y="{}" width="4" height="{}"><title>{}</title></rect>"#,
            5 * at,
            24 - height,
            height,
            title
        )
    };
    markup!(
        r#"<svg viewBox="0 0 300 24" preserveAspectRatio="none" role="img" aria-label="{}">{}</svg>"#,
        format!("Over time: {}", survey::span(row, &survey.jobs[row.example]).unwrap_or_default()),
        counts.into_iter().enumerate().filter(|it| it.1 > 0).map(bar).collect::<Markup>()
    )
}

fn hosts(survey: &Survey, style: Style) -> Markup {
    let gap = survey::gap(survey)
        .map(|gap| markup!(r#"<p class="dim">Note that {}.</p>"#, sentence(&gap)));
    if survey.hosts.is_empty() {
        return gap.unwrap_or_default();
    }
    let cell = |HostCount { host, ran, failed }: &HostCount| {
        let is_suspect = survey.suspects.iter().any(|it| it.count.host == *host);
        markup!(
            r#"<li{} style="--share:{}%">{}<br><b>{}/{}</b>{}</li>"#,
            is_suspect.then(|| markup!(r#" class="suspect""#)),
            (100 * failed / ran.max(&1)).to_string(),
            host,
            failed.to_string(),
            ran.to_string(),
            is_suspect.then_some(" suspect")
        )
    };
    let most = style.most(MOST_HOSTS);
    markup!(
        r#"<p class="dim">Jobs that failed on each host, out of those that ran there. Cancelled, pre-empted and timed-out jobs have not failed on it.</p>{}<ul class="hosts">{}</ul>{}"#,
        gap,
        survey.hosts.iter().take(most).map(cell).collect::<Markup>(),
        more(survey.hosts.len(), most, "host")
    )
}
