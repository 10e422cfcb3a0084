//! Which hosts are bad. One is suspect for errors of its hardware, or for failing far more often
//! than like jobs do elsewhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Action, Ending, Fields, HostCount, HostsFrom, JobFailure, Kind, Note, Outcome, Part, Stop,
    Suspect, counted, note,
};

use super::chance::{self, Table};

/// At most so often is any sound host accused by its count of failures.
const FALSE_ALARMS: f64 = 0.01;
const FEWEST_FAILURES: u64 = 3;
/// A rate that is less than so many times that of other hosts is not worth a node.
const LEAST_EXCESS: f64 = 2.0;
/// A person stops submitting one mistake after so many tries.
const MOST_SUBMISSIONS: usize = 5;
const MOST_BY_RATE: usize = 64;

/// The indexes of the jobs on each host.
type Placed<'a> = BTreeMap<&'a str, Vec<usize>>;
/// Large jobs fail more often, and where only a failure names the hosts, all jobs do.
type Likeness = (HostsFrom, u32);

pub fn find(jobs: &[Outcome]) -> (Vec<HostCount>, Vec<Suspect>) {
    let mut placed = Placed::new();
    for (index, job) in jobs.iter().enumerate() {
        job.hosts.iter().for_each(|host| placed.entry(host).or_default().push(index));
    }
    let count = |host: &str| {
        let own = placed.get(host).map_or(&[][..], Vec::as_slice);
        let failed =
            own.iter().filter_map(|at| jobs[*at].failure.as_ref()).filter(|it| !is_stop(it));
        HostCount { host: host.to_owned(), ran: own.len() as u64, failed: failed.count() as u64 }
    };
    let mut suspects = by_hardware(jobs, &placed, count);
    let mut open = independent(jobs);
    for suspect in &suspects {
        placed.get(&*suspect.count.host).into_iter().flatten().for_each(|at| open[*at] = false);
    }
    // Each suspect's jobs are set aside, so that its neighbours are not accused with it.
    for _ in 0..MOST_BY_RATE {
        let worst = worst(jobs, &placed, &open);
        let Some((_, first)) = worst.first() else { break };
        for (host, excess) in &worst {
            let others = worst.iter().map(|it| it.0).filter(|it| it != host);
            let (reason, count) = (first.reason(others.collect()), count(host));
            suspects.push(Suspect { count, hardware_errors: 0, devices: Vec::new(), reason });
            excess.jobs.iter().for_each(|at| open[*at] = false);
        }
    }
    let mut hosts: Vec<HostCount> = placed.keys().map(|host| count(host)).collect();
    hosts.sort_by_cached_key(|count| wavetrap_model::in_order(&count.host));
    (hosts, suspects)
}

/// A person or the scheduler ended the job.
fn is_stop(failure: &JobFailure) -> bool {
    matches!(
        failure.ending,
        Some(Ending::Stopped(Stop::TimeLimit | Stop::Preempted | Stop::Cancelled))
    )
}

/// Whether a bad node could be behind it.
fn may_be_of_a_node(job: &Outcome) -> bool {
    job.failure.as_ref().is_some_and(|it| {
        let of_programs =
            [Kind::Exception, Kind::Sanitizer, Kind::Deadlock, Kind::CollectiveMismatch];
        let is_assertion = it.kind == Kind::Abort && it.source.is_some();
        let is_programs = of_programs.contains(&it.kind) || is_assertion;
        let is_bug =
            it.action == Action::MoreMemory || (it.action == Action::FixCode && is_programs);
        let names_only_first_host = it.is_of_rank_zero && job.hosts_from == HostsFrom::Failure;
        !(is_stop(it) || is_bug || names_only_first_host)
    })
}

/// Which jobs count. The tasks of an array that fail alike on one host have one reason. So has a
/// wrong setup that is submitted a few times, while a node with a broken one fails job after job.
fn independent(jobs: &[Outcome]) -> Vec<bool> {
    let mut seen: FxHashMap<_, usize> = FxHashMap::default();
    let counts = |job: &Outcome| {
        let Some(failure) = &job.failure else { return true };
        let array = job.id.split_once('_').and_then(|(array, _)| array.parse::<u64>().ok());
        let earlier = seen.entry((array, failure.key.clone(), job.hosts.clone())).or_default();
        let earlier = std::mem::replace(earlier, *earlier + 1);
        match (array, failure.action) {
            (_, Action::Investigate) => true,
            (Some(_), _) => earlier == 0,
            (None, Action::FixSetup) => earlier == 0 || earlier >= MOST_SUBMISSIONS,
            (None, _) => true,
        }
    };
    jobs.iter().map(counts).collect()
}

fn by_hardware(
    jobs: &[Outcome],
    placed: &Placed<'_>,
    count: impl Fn(&str) -> HostCount,
) -> Vec<Suspect> {
    let mut errors: BTreeMap<&str, (u64, BTreeMap<Fields, u64>)> = BTreeMap::new();
    for job in jobs {
        let is_alone = job.hosts.len() == 1 && job.hosts_from == HostsFrom::Accounting;
        let mut own: BTreeMap<&str, BTreeSet<&Fields>> = BTreeMap::new();
        for error in &job.hardware_errors {
            if let Some(host) = error.host.as_ref().or(job.hosts.first().filter(|_| is_alone)) {
                own.entry(host)
                    .or_default()
                    .extend(Some(&error.device).filter(|it| !it.is_empty()));
            }
        }
        for (host, devices) in own {
            let (total, known) = errors.entry(host).or_default();
            *total += 1;
            devices.into_iter().for_each(|device| *known.entry(device.clone()).or_default() += 1);
        }
    }
    let suspect = |(host, (total, devices)): (&str, (u64, BTreeMap<Fields, u64>))| {
        let mut devices = Vec::from_iter(devices);
        devices.sort_by_key(|(_, jobs)| Reverse(*jobs));
        let own = placed.get(host).into_iter().flatten().map(|at| &jobs[*at]);
        let more =
            own.filter(|job| job.hardware_errors.is_empty() && may_be_of_a_node(job)).count();
        let more = (more > 0).then(|| {
            note!(
                "suspect.more",
                ", and {count} more failed in ways that a node can cause",
                count = own(more)
            )
        });
        let reason = note!(
            "suspect.hardware",
            "{jobs} had hardware errors{more}",
            jobs = own(counted(total, "job")),
            more = note(more)
        );
        // A job that was requeued is listed on the hosts of its last attempt.
        let count = HostCount { ran: count(host).ran.max(total), ..count(host) };
        Suspect { count, hardware_errors: total, devices, reason }
    };
    let mut suspects: Vec<Suspect> = errors.into_iter().map(suspect).collect();
    suspects.sort_by_key(|it| Reverse((it.hardware_errors, it.count.failed)));
    suspects
}

struct Excess {
    jobs: Vec<usize>,
    failed: u64,
    expected: f64,
    chance: f64,
}

impl Excess {
    fn reason(&self, companions: Vec<&str>) -> Note {
        let count = companions.len() as u64;
        let with = (count > 0).then(|| match count {
            1..=3 => Part::list(companions.into_iter().map(Part::host), ", "),
            _ => Part::own(counted(count, "other host")),
        });
        let with = with.map(|hosts| {
            note!(
                "suspect.together",
                "; so did {hosts}, and any one could be why",
                hosts = part(hosts)
            )
        });
        note!(
            "suspect.rate",
            "{failed} count against it, where other hosts' rate gives {expected}{with}",
            failed = own(counted(self.failed, "job")),
            expected = own(format!("{:.1}", self.expected)),
            with = note(with)
        )
    }
}

/// The host whose failures are the least likely to be chance, and those that ran just the same jobs.
fn worst<'a>(jobs: &[Outcome], placed: &Placed<'a>, open: &[bool]) -> Vec<(&'a str, Excess)> {
    let likeness = |job: &Outcome| (job.hosts_from, job.hosts.len().ilog2());
    let mut all: FxHashMap<Likeness, Table> = FxHashMap::default();
    for (job, _) in
        jobs.iter().zip(open).filter(|(job, is_open)| **is_open && !job.hosts.is_empty())
    {
        let table = all.entry(likeness(job)).or_default();
        (table.ran, table.failed) =
            (table.ran + 1, table.failed + u64::from(may_be_of_a_node(job)));
    }
    let excess = |host: &str, own: &[usize]| {
        let own: Vec<usize> = own.iter().copied().filter(|at| open[*at]).collect();
        let mut tables: BTreeMap<Likeness, (Table, u64, u64)> = BTreeMap::new();
        for job in own.iter().map(|at| &jobs[*at]) {
            let (table, failed, blamed) =
                tables.entry(likeness(job)).or_insert((all[&likeness(job)], 0, 0));
            let causes = job.failure.iter().flat_map(|it| &it.hosts);
            let may_be_here =
                causes.clone().next().is_none() || causes.clone().any(|it| it == host);
            table.ran_here += 1;
            *failed += u64::from(may_be_of_a_node(job));
            *blamed += u64::from(may_be_of_a_node(job) && may_be_here);
        }
        // Jobs of a sort that ran nowhere else say nothing of the host.
        tables.retain(|_, (table, ..)| table.ran_here < table.ran);
        let elsewhere = |(table, failed, _): &(Table, u64, u64)| {
            Table { ran: table.ran - table.ran_here, failed: table.failed - failed, ..*table }
                .expected()
        };
        let failed = tables.values().map(|it| it.2).sum();
        let expected: f64 = tables.values().map(elsewhere).sum();
        (failed >= FEWEST_FAILURES && failed as f64 >= LEAST_EXCESS * expected).then_some(())?;
        let chance = chance::of_at_least(failed, tables.values().map(|it| it.0));
        (chance * placed.len() as f64 <= FALSE_ALARMS).then_some(Excess {
            jobs: own,
            failed,
            expected,
            chance,
        })
    };
    let mut found: Vec<_> =
        placed.iter().filter_map(|(host, own)| Some((*host, excess(host, own)?))).collect();
    found.sort_by(|(_, one), (_, other)| {
        one.chance.total_cmp(&other.chance).then(other.failed.cmp(&one.failed))
    });
    let first = found.first().map(|(_, it)| (it.jobs.clone(), it.failed));
    found.retain(|(_, it)| {
        first.as_ref().is_some_and(|(jobs, failed)| it.jobs == *jobs && it.failed == *failed)
    });
    found
}
