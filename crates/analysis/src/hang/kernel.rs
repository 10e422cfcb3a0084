//! A kernel that does not end: which of its threads run, on which line, and who waits for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use wavetrap_model::{
    Event, Facts, Finding, Frame, HOST, Kind, Note, ProcessId, Role, Sample, Witness, counted,
    note, thousands,
};

use crate::class::Class;
use crate::incident::Incident;
use crate::roster::Roster;
use crate::why::Reason;
use crate::{Knowledge, wording};

const MOST_FINDINGS: usize = 4;

/// One kernel of one process, at one look.
struct Running<'a> {
    /// The threads that wait for no other, at the line where most of them are.
    active: Vec<&'a Sample>,
    elsewhere: u64,
    at_barrier: Vec<&'a Sample>,
    /// They were there at every look, or the whole job was seen to stand still.
    has_lasted: bool,
}

/// Puts the running kernels among the findings, unless something else has failed.
pub fn tell(
    findings: &mut Vec<Finding>,
    samples: &[Sample],
    earlier: &[Sample],
    facts: &Facts,
    roster: &Roster,
    vendors: &dyn Knowledge,
) {
    let is_sequel = |it: &Finding| {
        matches!(
            it.event.kind,
            Kind::Hang | Kind::TimeLimit | Kind::Killed | Kind::CollectiveTimeout
        )
    };
    if findings.iter().any(|it| it.role == Role::Cause && !is_sequel(it)) {
        return;
    }
    let mut alike: BTreeMap<_, Vec<Running<'_>>> = BTreeMap::new();
    for running in running(samples.iter().chain(earlier), facts, vendors) {
        let first = running.active[0];
        let rank = (!running.has_lasted, running.at_barrier.is_empty());
        alike.entry((rank, &first.kernel, line(first, vendors))).or_default().push(running);
    }
    let is_alone = is_one_process(samples) && roster.ranks.len() <= 1;
    // Where several processes are merely busy, comparing their stacks explains more.
    alike.retain(|((is_busy, lacks_waiters), ..), _| is_alone || !is_busy || !lacks_waiters);
    let mut told: Vec<Finding> =
        alike.into_values().take(MOST_FINDINGS).map(|all| finding(&all, vendors)).collect();
    let is_odd_rank = |it: &&mut Finding| {
        !is_alone && it.role == Role::Cause && it.event.kind == Kind::Hang && !it.ranks.is_empty()
    };
    if let Some(odd) = findings.iter_mut().find(is_odd_rank) {
        for own in told.into_iter().filter(|it| !(&it.ranks & &odd.ranks).is_empty()) {
            odd.event.note(note!(
                "kernel.by-dump",
                "By its dump, {summary}.",
                summary = note(own.summary)
            ));
        }
        return;
    }
    let Some(first) = told.first_mut() else { return };
    if let Some(seconds) = facts.stood_still {
        first.event.note(note!(
            "kernel.stood-still",
            "For {seconds} s the job printed nothing, and no stack of the host changed.",
            seconds = own(seconds)
        ));
    }
    let is_cause = first.role == Role::Cause;
    findings.retain(|it| it.event.kind != Kind::Hang || !(is_alone || it.event.message.is_some()));
    for other in findings.iter_mut().filter(|it| is_cause && it.role == Role::Cause) {
        other.role = Role::Consequence;
    }
    findings.splice(..0, told);
    findings.sort_by_key(|finding| finding.role);
}

fn is_one_process(samples: &[Sample]) -> bool {
    let mut telling = samples.iter().filter(|it| it.is_main || it.vendor != Some(HOST));
    let mut whole = ProcessId::default();
    telling.all(|sample| {
        let agrees = !whole.contradicts(&sample.process) && sample.ranks.len() <= 1;
        whole.complete(&sample.process);
        agrees
    })
}

fn line(sample: &Sample, vendors: &dyn Knowledge) -> Option<String> {
    vendors.source(&sample.frames).and_then(Frame::short_place)
}

fn threads(samples: &[&Sample]) -> u64 {
    samples.iter().map(|sample| sample.count).sum()
}

/// A collective's kernel spins by design, for another rank.
fn running<'a>(
    samples: impl Iterator<Item = &'a Sample>,
    facts: &Facts,
    vendors: &dyn Knowledge,
) -> Vec<Running<'a>> {
    let mut kernels: BTreeMap<_, BTreeMap<u32, Vec<&Sample>>> = BTreeMap::new();
    for sample in samples.filter(|it| it.kernel.is_some() && vendors.wait(&it.frames).is_none()) {
        // Without a host, only the file that a sample came from tells processes apart.
        let file = sample.evidence.as_ref().filter(|_| sample.process.host.is_none());
        let key = (&sample.process, file.map(|it| &it.path), &sample.kernel);
        kernels.entry(key).or_default().entry(sample.round).or_default().push(sample);
    }
    let judge = |rounds: BTreeMap<u32, Vec<&'a Sample>>| {
        let looks: Vec<_> =
            rounds.values().map(|it| Running::new(it, vendors)).collect::<Option<_>>()?;
        let places: BTreeSet<_> =
            looks.iter().map(|it| (line(it.active[0], vendors), &it.active[0].unit)).collect();
        let has_lasted = facts.stood_still.is_some() || (looks.len() > 1 && places.len() == 1);
        Some(Running { has_lasted, ..looks.into_iter().next()? })
    };
    kernels.into_values().filter_map(judge).collect()
}

impl<'a> Running<'a> {
    fn new(samples: &[&'a Sample], vendors: &dyn Knowledge) -> Option<Self> {
        let mut lines: BTreeMap<_, Vec<&Sample>> = BTreeMap::new();
        let mut at_barrier = Vec::new();
        for &sample in samples {
            match sample.state.as_deref() {
                None | Some("sleeping") => {
                    lines.entry(line(sample, vendors)).or_default().push(sample)
                }
                Some(state) if state.ends_with("barrier") => at_barrier.push(sample),
                Some(_) => {}
            }
        }
        let all: u64 = lines.values().map(|it| threads(it)).sum();
        let mut active = lines.into_values().max_by_key(|it| threads(it))?;
        active.sort_by_key(|sample| sample.unit.get("block").map(ToString::to_string));
        at_barrier.sort_by_key(|sample| Reverse(sample.count));
        Some(Self { elsewhere: all - threads(&active), active, at_barrier, has_lasted: false })
    }

    fn event(&self) -> Event {
        let first = self.active[0];
        let mut event =
            Event::new(Kind::Hang, if self.has_lasted { Witness::Fault } else { Witness::Remark });
        (event.vendor, event.process) = (first.vendor, first.process.clone());
        (event.kernel, event.frames) = (first.kernel.clone(), first.frames.clone());
        event.units.extend(self.active.iter().take(Event::MOST_UNITS).map(|it| it.unit.clone()));
        event.unit_count = threads(&self.active);
        event.evidence.extend(first.evidence.clone());
        event.details.set("active_threads", threads(&self.active));
        event.details.set("threads_at_barrier", threads(&self.at_barrier));
        event.infer("kind");
        event
    }

    /// `2 threads spin at a.cu:7, while 384 wait for them at a block barrier`.
    fn describe(&self, vendors: &dyn Knowledge) -> Note {
        let (count, waiting) = (threads(&self.active), threads(&self.at_barrier));
        let by_number =
            |count: u64, [one, several]: [&'static str; 2]| if count == 1 { one } else { several };
        let verb = if self.has_lasted { ["spins", "spin"] } else { ["runs", "run"] };
        let place =
            line(self.active[0], vendors).map(|at| note!("at", " at {line}", line = path(at)));
        let elsewhere = match self.elsewhere {
            0 => String::new(),
            more => format!(" and {} elsewhere", thousands(more)),
        };
        let waiters = self.at_barrier.first().and_then(|it| it.state.as_deref()).map(|state| {
            let (verb, them) = (
                by_number(waiting, ["waits", "wait"]),
                by_number(count + self.elsewhere, ["it", "them"]),
            );
            format!(
                ", while {} {verb} for {them} {}",
                thousands(waiting),
                state.trim_start_matches("waiting ")
            )
        });
        note!(
            "kernel.threads",
            "{threads} {verb}{place}{elsewhere}{waiters}",
            threads = own(counted(count, "thread")),
            verb = own(by_number(count, verb)),
            place = note(place),
            elsewhere = own(elsewhere),
            waiters = own(waiters.unwrap_or_default())
        )
    }
}

fn finding(all: &[Running<'_>], vendors: &dyn Knowledge) -> Finding {
    let first = &all[0];
    let role = if first.has_lasted { Role::Cause } else { Role::Note };
    let incidents = all.iter().map(|running| Incident::apart(running.event())).collect();
    let mut finding = Class::of(incidents).into_finding(role, vendors);
    let kernel = first.active[0].kernel.as_ref().map(|it| wording::short_name(&it.name));
    let template = match role {
        Role::Cause => "{who} hung in kernel {kernel}: {threads}",
        _ => "{who} had not finished kernel {kernel}: {threads}",
    };
    finding.summary = note!(
        "kernel.running",
        template,
        who = part(wording::who(&finding)),
        kernel = name(kernel.unwrap_or_default()),
        threads = note(first.describe(vendors))
    );
    finding.event.notes = match role {
        Role::Cause => Vec::new(),
        _ => vec![
            "One look cannot tell a hang from slow progress: take a second, and give both.".into(),
        ],
    };
    let claim = "these threads wait for no other, and any at a barrier wait for them";
    finding.why = vec![Reason::new("running-kernel", claim).citing([])];
    finding
}
