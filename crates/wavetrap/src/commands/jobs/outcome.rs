//! Explains one job, and keeps of its report only what the survey needs.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use wavetrap_analysis::survey;
use wavetrap_logs::accounting::{self, Record};
use wavetrap_model::{Ending, HostsFrom, Input, Outcome, PassedOver, Stop};

use super::sorting::Candidate;
use crate::evidence::gather::{self, Scope, shown};
use crate::evidence::sniff::{Content, Stream};
use crate::evidence::{Evidence, UNKNOWN, names};
use crate::files;

const MOST_MEBIBYTES: u64 = 256;

#[derive(Default)]
pub struct Reading {
    pub jobs: Vec<Explained>,
    /// Files that tell nothing, and are not named like logs.
    pub quiet: Vec<Explained>,
    pub records: Vec<Record>,
    pub problems: Vec<Input>,
    pub passed_over: PassedOver,
}

pub struct Explained {
    pub outcome: Outcome,
    pub candidate: Candidate,
    /// The scheduler has given the id.
    pub is_id_sure: bool,
    /// Its log tells of a stop after which Slurm may have run it again.
    pub may_be_requeued: bool,
    pub family: String,
    pub size: PassedOver,
}

impl Reading {
    pub fn add(&mut self, mut more: Self) {
        self.jobs.append(&mut more.jobs);
        self.quiet.append(&mut more.quiet);
        self.records.append(&mut more.records);
        self.problems.append(&mut more.problems);
        self.passed_over += more.passed_over;
    }

    pub fn problem(&mut self, path: &str, problem: &str) {
        self.problems.push(Input {
            path: path.to_owned(),
            format: UNKNOWN,
            problems: vec![problem.to_owned()],
        });
    }

    /// Returns whether it is the output of `sacct`.
    pub fn add_accounting(&mut self, path: &str, source: impl Read) -> bool {
        let stream = Stream::new(source).ok();
        let Some(stream) = stream
            .filter(|it| it.content() == Content::Text && accounting::is_accounting(it.head()))
        else {
            return false;
        };
        match wavetrap_binary::read_whole(stream.reader(), MOST_MEBIBYTES) {
            Ok(bytes) => {
                let accounting = accounting::read(path, &bytes).unwrap_or_default();
                accounting.problem.into_iter().for_each(|problem| self.problem(path, problem));
                self.records.extend(accounting.jobs);
            }
            Err(error) => self
                .problem(path, &format!("cannot be read: {error}; save it again, for fewer days")),
        }
        true
    }

    fn explain(&mut self, evidence: Evidence, candidate: Candidate) {
        let streams = &evidence.facts.streams;
        let stated = streams.iter().find_map(|it| it.placement.job.clone());
        let announced: BTreeSet<String> =
            streams.iter().flat_map(|it| it.placement.announced.clone()).collect();
        let first_hosts: Vec<String> =
            streams.iter().filter_map(|it| it.placement.first_host.clone()).collect();
        let is_placed = !announced.is_empty() || evidence.facts.has_all_output;
        let ended = streams.iter().filter_map(|it| it.attempts.last()?.ended).next();
        let (is_job, report) = (!evidence.has_nothing(), evidence.explain());

        let unread = crate::check::unread(&report).into_iter().map(|at| report.inputs[at].clone());
        self.problems.extend(unread.filter(|it| it.format != gather::of_run::RUN || !is_job));
        let named = report
            .nodes
            .iter()
            .map(|it| &it.name)
            .chain(report.findings.iter().flat_map(|it| &it.hosts));
        let mut hosts: BTreeSet<String> =
            named.cloned().chain(first_hosts).chain(announced).collect();
        hosts.retain(|host| !["localhost", "127.0.0.1"].contains(&host.as_str()));
        let zone = TimeZone::system();
        let written = written(&candidate.paths, &zone);
        let mut failures = report.findings.iter().filter(|it| it.is_failure());
        let stamp = failures.find_map(|it| it.event.time).or(ended);
        let time = stamp.and_then(|it| {
            it.local(&zone, written.unwrap_or_else(|| zone.to_datetime(Timestamp::now())))
        });

        let sure = candidate.id.clone().filter(|_| !candidate.is_id_guessed);
        // An array's task has two ids, and accounting goes by the one in its file's name.
        let of_array = candidate.id.clone().filter(|id| id.contains('_'));
        let is_id_sure = sure.is_some() || stated.is_some();
        let name = || Some(candidate.stem.file_name()?.to_string_lossy().into_owned());
        let id = sure.or(of_array).or(stated).or(candidate.id.clone()).or_else(name);
        let paths: Vec<String> = candidate
            .paths
            .iter()
            .map(|it| {
                shown(
                    it.parent().filter(|_| it.ends_with(crate::run_folder::MANIFEST)).unwrap_or(it),
                )
            })
            .collect();
        let outcome = Outcome {
            id: id.unwrap_or_else(|| paths[0].clone()),
            paths,
            hosts: hosts.into_iter().collect(),
            hosts_from: if is_placed { HostsFrom::Log } else { HostsFrom::Failure },
            is_time_inferred: time.is_none() && written.is_some(),
            time: time.or(written),
            failure: survey::failure(&report),
            hardware_errors: survey::hardware_errors(&report),
        };
        let family = names::family(&candidate.stem);
        let may_be_requeued = report.findings.iter().any(|it| {
            matches!(it.event.ending, Some(Ending::Stopped(Stop::Preempted | Stop::NodeFailure)))
        });
        let size = report.passed_over;
        let explained = Explained { outcome, candidate, is_id_sure, may_be_requeued, family, size };
        if is_job || report.inputs.is_empty() {
            let list = if is_job { &mut self.jobs } else { &mut self.quiet };
            // Each file's reading is kept until all are read, and `push` alone makes room for four.
            list.reserve_exact(1);
            list.push(explained);
        }
    }
}

fn written(paths: &[PathBuf], zone: &TimeZone) -> Option<DateTime> {
    let last = paths.iter().filter_map(|path| path.metadata().ok()?.modified().ok()).max()?;
    zone.to_datetime(Timestamp::try_from(last).ok()?).with().subsec_nanosecond(0).build().ok()
}

/// A bug of ours that one file sets off must not cost the report on the others.
pub fn read(candidate: &Candidate) -> Reading {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read_unguarded(candidate)))
        .unwrap_or_else(|_| {
            let mut reading = Reading::default();
            reading.problem(
                &shown(&candidate.paths[0]),
                "wavetrap failed on it; please report the message above",
            );
            reading
        })
}

fn read_unguarded(candidate: &Candidate) -> Reading {
    let mut reading = Reading::default();
    candidate.members.iter().cloned().for_each(|(path, member)| files::add_member(path, member));
    let mut candidate = candidate.clone();
    let is_pipe = |path: &Path| !files::is_file(path) && !path.is_dir() && path.exists();
    candidate.paths.retain(|path| {
        let source =
            (files::is_file(path) || is_pipe(path)).then(|| files::open(path).ok()).flatten();
        let is_taken = source.is_some_and(|it| reading.add_accounting(&shown(path), it));
        if !is_taken && is_pipe(path) {
            reading.problem(
                &shown(path),
                "it is a pipe, and not the output of `sacct`; save it to a file",
            );
        }
        !is_taken && !is_pipe(path)
    });
    if candidate.paths.is_empty() {
        return reading;
    }
    let scope =
        Scope { has_earlier_jobs: true, is_of_a_folder: !candidate.is_named, ..Scope::default() };
    let evidence = gather::read(&candidate.paths, &[], scope.clone());
    let jobs = evidence.jobs().jobs;
    if jobs.is_empty() {
        reading.explain(evidence, candidate);
        return reading;
    }
    for job in jobs {
        let (mut part, paths) =
            (candidate.clone(), job.paths.iter().map(PathBuf::from).collect::<Vec<_>>());
        (part.id, part.is_id_guessed, part.paths) = (Some(job.id), true, paths);
        reading.explain(gather::read(&part.paths, &[], scope.clone()), part);
    }
    reading
}
