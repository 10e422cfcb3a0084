//! `wavetrap jobs`

mod accounting;
mod listing;
mod outcome;
mod sorting;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wavetrap_command::Failure;
use wavetrap_command::files::PAGE;
use wavetrap_command::output::{colour, print};
use wavetrap_command::page::own_names;
use wavetrap_logs::threads;
use wavetrap_model::{Survey, counted};
use wavetrap_report::{Style, survey as view};

use crate::evidence::gather::shown;
use crate::sources::Sources;
use accounting::Records;
use outcome::{Explained, Reading};
use sorting::Candidate;

/// Explain many jobs: which failures recur, and which hosts are bad
#[derive(clap::Args)]
pub struct Arguments {
    /// Logs, evidence folders, archives, and the output of `sacct`; `-` reads that from standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// Write the report as JSON
    #[arg(long)]
    json: bool,

    /// Print every failure, with the ids of its jobs
    #[arg(long)]
    full: bool,

    /// Also write the report as one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Make every output safe to publish: no folders, hosts, users or unknown words
    #[arg(long)]
    redact: bool,

    /// Exit with status 1 if a job failed, or else with 2 if some evidence could not be read
    #[arg(long)]
    check: bool,

    /// Also know the messages in this file, which come before the built-in ones
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    arguments.html.iter().try_for_each(|page| PAGE.check(page))?;
    let mut survey = survey(&arguments.paths)?;
    if arguments.redact {
        own_names(&arguments.paths).redact_survey(&mut survey, &Sources::new(&[], &[], &[]));
    }
    let style = Style { colour: colour(), full: arguments.full, ..Style::default() };
    if let Some(page) = &arguments.html {
        PAGE.save(page, &view::html(&survey, style, arguments.redact))?;
    }
    print(&if arguments.json {
        format!("{:#}\n", view::json(&survey))
    } else {
        view::text(&survey, style)
    })?;
    match survey.problems.first() {
        Some(unread) if arguments.check && survey.failed() == 0 => {
            Err(crate::check::refusal(unread, survey.problems.len() - 1))
        }
        _ => Ok(ExitCode::from(u8::from(arguments.check && survey.failed() > 0))),
    }
}

fn survey(paths: &[PathBuf]) -> Result<Survey, Failure> {
    let (listed, mut whole) = listing::list(paths);
    let (candidates, strays) = sorting::sort(listed);
    whole.problems.extend(strays);
    explain_each(&candidates).into_iter().for_each(|reading| whole.add(reading));
    let records = std::mem::take(&mut whole.records);
    let records = Records::new(&records);
    join_by_sure_ids(&mut whole, &records);
    drop_foreign_logs(&mut whole, &records);
    let Reading { jobs, quiet, mut problems, mut passed_over, .. } = whole;
    // A file that tells nothing is a job that went well, if others that are named like it are jobs.
    let families: HashSet<String> = jobs.iter().map(|job| job.family.clone()).collect();
    let (healthy, others): (Vec<_>, Vec<_>) =
        quiet.into_iter().partition(|it| families.contains(&it.family));
    others.iter().for_each(|it| passed_over += it.size);
    let mut jobs = records.complete(jobs.into_iter().chain(healthy).collect());
    problems.sort_by(|one, other| one.path.cmp(&other.path));
    if jobs.is_empty() {
        let reasons =
            problems.iter().take(20).map(|it| format!("{}: {}\n", it.path, it.problems.join("; ")));
        return Err(Failure(format!(
            "{}{}: no job among {}; name logs, folders of them, or the output of `sacct`",
            reasons.collect::<String>(),
            paths[0].display(),
            counted(passed_over.files + problems.len() as u64, "file")
        )));
    }
    let mut counts: HashMap<String, u32> = HashMap::new();
    jobs.iter().for_each(|job| *counts.entry(job.id.clone()).or_default() += 1);
    for job in jobs.iter_mut().filter(|job| counts[&job.id] > 1 && !job.paths.is_empty()) {
        job.id = job.paths[0].clone();
    }
    jobs.sort_by_cached_key(|job| wavetrap_model::in_order(&job.id));
    Ok(Survey { problems, passed_over, ..wavetrap_analysis::survey::survey(jobs) })
}

fn explain_each(candidates: &[Candidate]) -> Vec<Reading> {
    // It draws only on a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} jobs, {eta} left");
    let bar = ProgressBar::new(candidates.len() as u64).with_finish(ProgressFinish::AndClear);
    let bar = bar.with_style(style.expect("a valid template"));
    threads::map(candidates, |candidate| {
        let reading = outcome::read(candidate);
        bar.inc(1);
        reading
    })
}

/// Logs whose names differ, but to which the scheduler gives one id, in them or in its accounting.
fn join_by_sure_ids(whole: &mut Reading, records: &Records<'_>) {
    let mut by_id: BTreeMap<_, Vec<Explained>> = BTreeMap::new();
    for job in whole.jobs.extract_if(.., |job| job.is_id_sure || records.of(job).is_some()) {
        // Two folders may be of two clusters, whose ids repeat. Accounting is of one.
        let key = match records.of(&job) {
            Some(record) => (record.id.clone(), None),
            None => (job.outcome.id.clone(), Some(job.candidate.folder())),
        };
        by_id.entry(key).or_default().push(job);
    }
    let mut joined = Vec::new();
    for ((id, _), mut parts) in by_id {
        match parts.len() {
            1 => whole.jobs.append(&mut parts),
            _ => joined.push(Candidate::joined(id, parts.into_iter().map(|it| it.candidate))),
        }
    }
    explain_each(&joined).into_iter().for_each(|reading| whole.jobs.extend(reading.jobs));
}

/// Explains again, without it, each job that was blamed for another node's or day's kernel log.
fn drop_foreign_logs(whole: &mut Reading, records: &Records<'_>) {
    for mut job in std::mem::take(&mut whole.jobs) {
        while let Some(path) = records.foreign_log(&job).map(str::to_owned) {
            let mut rest = job.candidate.clone();
            rest.paths.retain(|it| shown(it) != path);
            let is_shorter = rest.paths.len() < job.candidate.paths.len();
            let Some(again) = is_shorter.then(|| outcome::read(&rest).jobs.pop()).flatten() else {
                break;
            };
            let id = &job.outcome.id;
            whole.problem(&path, &format!("not used, since its error is of another node or day than job {id}; give it to `wavetrap explain` alone"));
            job = again;
        }
        whole.jobs.push(job);
    }
}
