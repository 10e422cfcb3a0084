//! Joins the jobs that were found in logs with the records of `sacct`.

use std::collections::HashMap;
use std::path::Path;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil::DateTime};
use wavetrap_analysis::survey;
use wavetrap_logs::accounting::Record;
use wavetrap_model::{HostsFrom, Outcome, Report, Witness};

use super::outcome::Explained;
use crate::evidence::{Evidence, names};

/// A job may hang this long after its device has failed, until its time limit.
const LONGEST_HANG: SignedDuration = SignedDuration::from_hours(72);

pub struct Records<'a> {
    all: &'a [Record],
    /// Of a job that was requeued, the last record counts.
    last: HashMap<&'a str, usize>,
}

impl<'a> Records<'a> {
    pub fn new(all: &'a [Record]) -> Self {
        Self { all, last: all.iter().enumerate().map(|(at, it)| (&*it.id, at)).collect() }
    }

    pub fn of(&self, job: &Explained) -> Option<&'a Record> {
        let record = |id: &String| self.last.get(id.as_str()).map(|at| &self.all[*at]);
        let by_name = || names::possible_ids(job.candidate.paths.first()?).iter().find_map(record);
        // Slurm states another id in an array's task than accounting has for it.
        let by_name = || by_name().filter(|it| !job.is_id_sure || it.id.contains('_'));
        record(&job.outcome.id).or_else(by_name)
    }

    /// The kernel log from which the job has its failure, if that is of another node or time.
    pub fn foreign_log<'j>(&self, job: &'j Explained) -> Option<&'j str> {
        let (record, failure) = (self.of(job)?, job.outcome.failure.as_ref()?);
        let path = &*failure.evidence.as_ref()?.path;
        let name = Path::new(path).file_name()?.to_string_lossy();
        let families: Vec<String> = record.hosts.iter().map(names::family).collect();
        let named = name.split(['.', '_', '-']).filter(|it| families.contains(&names::family(it)));
        let hosts: Vec<&str> = failure.hosts.iter().map(String::as_str).chain(named).collect();
        let is_elsewhere = !(hosts.is_empty() || record.hosts.is_empty())
            && hosts.iter().all(|host| record.hosts.iter().all(|own| own != host));
        let logged = job.outcome.time.filter(|_| !job.outcome.is_time_inferred);
        let apart = logged.zip(end(record)).map(|(logged, end)| end.duration_since(logged).abs());
        (names::is_of_a_node(Path::new(path)) && (is_elsewhere || apart > Some(LONGEST_HANG)))
            .then_some(path)
    }

    /// Accounting knows every job's nodes and time, and why the scheduler ended it. A log knows more
    /// of any other failure.
    pub fn complete(&self, jobs: Vec<Explained>) -> Vec<Outcome> {
        let found = jobs.iter().enumerate().filter_map(|(at, job)| Some((&*self.of(job)?.id, at)));
        let mut by_id: HashMap<&str, usize> = found.collect();
        let outcome = |job: Explained| {
            // Otherwise the log is believed, since a script can hide its program's failure.
            let ran_again =
                job.may_be_requeued && self.of(&job).is_some_and(|it| it.failure.is_none());
            Outcome { failure: job.outcome.failure.filter(|_| !ran_again), ..job.outcome }
        };
        let mut jobs: Vec<Outcome> = jobs.into_iter().map(outcome).collect();
        for (index, record) in self.all.iter().enumerate() {
            let at = *by_id.entry(&record.id).or_insert_with(|| {
                jobs.push(Outcome::default());
                jobs.len() - 1
            });
            let (job, report) = (&mut jobs[at], verdict(record));
            let mut errors = report.as_ref().map(survey::hardware_errors).unwrap_or_default();
            if let [only] = &record.hosts[..] {
                errors.iter_mut().for_each(|error| error.host = Some(only.clone()));
            }
            job.hardware_errors.extend(errors);
            if self.last[&*record.id] == index {
                complete(job, record, report.as_ref());
            }
        }
        jobs
    }
}

fn complete(job: &mut Outcome, record: &Record, report: Option<&Report>) {
    job.id.clone_from(&record.id);
    if !record.hosts.is_empty() {
        (job.hosts, job.hosts_from) = (record.hosts.clone(), HostsFrom::Accounting);
    }
    if let Some(time) = end(record) {
        (job.time, job.is_time_inferred) = (Some(time), false);
    }
    let says_why = record.failure.as_ref().is_some_and(|it| it.witness != Witness::Exit);
    if let Some(own) = report.and_then(survey::failure)
        && job.failure.as_ref().is_none_or(|logged| logged.is_bare && says_why && !own.is_bare)
    {
        job.failure = Some(own);
    }
}

fn end(record: &Record) -> Option<DateTime> {
    let zone = TimeZone::system();
    record.time?.local(&zone, zone.to_datetime(Timestamp::now()))
}

fn verdict(record: &Record) -> Option<Report> {
    let mut evidence = Evidence::default();
    evidence.facts.add(record.failure.clone()?);
    Some(evidence.explain())
}
