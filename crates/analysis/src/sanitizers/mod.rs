//! Sanitizer reports as a list of distinct bugs.
//!
//! A report is whole in itself, so it is joined with nothing. Only the bugs that end a process are
//! weighed with the job's other failures: a leak explains no timeout.

mod wording;

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Event, Facts, Finding, Frame, Kind, Nature, Note, Occurrence, ProcessId, RankSet, Role, Tally,
    Witness, note,
};

use crate::class::Class;
use crate::incident::{Incident, add_evidence};
use crate::roster::Roster;
use crate::why::Reason;
use crate::{Knowledge, signature};

/// A cut report is compared with this many whole bugs, and a failure with this many processes.
const MOST_COMPARED: usize = 256;

/// One event for each bug, in the order in which they were first reported.
pub struct Bugs {
    bugs: Vec<Event>,
    /// The leaks and failed calls inside runtimes, summed into one event.
    noise: Option<Event>,
}

fn tally(event: &Event) -> &Tally {
    event.tally.as_ref().expect("only tallied events are bugs")
}

fn tally_mut(event: &mut Event) -> &mut Tally {
    event.tally.as_mut().expect("only tallied events are bugs")
}

fn is_cut(event: &Event) -> bool {
    tally(event).incomplete >= tally(event).reports()
}

fn merge(bug: &mut Event, mut other: Event) {
    add_evidence(bug, std::mem::take(&mut other.evidence).iter());
    // One place may leak both directly and indirectly, as with a list. That is one direct leak.
    if other.detail.as_deref() == Some("direct-leak") {
        bug.detail = other.detail.take();
    }
    if other.related.len() > bug.related.len() {
        std::mem::swap(&mut bug.related, &mut other.related);
    }
    Facts::repeat(bug, other);
}

/// Keeps the shorter stack of a recursion, so the signature does not depend on the ranks' order.
fn keep_shallowest(bug: &mut Event, other: &mut Event, vendors: &dyn Knowledge) {
    let order = |event: &Event| {
        let recipe = signature::recipe(event, vendors);
        (recipe.len(), recipe)
    };
    if bug.frames != other.frames && order(other) < order(bug) {
        std::mem::swap(&mut bug.frames, &mut other.frames);
        std::mem::swap(&mut bug.related, &mut other.related);
        std::mem::swap(&mut bug.access, &mut other.access);
    }
}

impl Bugs {
    /// Takes the sanitizers' reports out of `events`.
    pub fn take(events: &mut Vec<Event>, roster: &Roster, vendors: &dyn Knowledge) -> Self {
        let reports = events.extract_if(.., |event| event.tally.is_some()).collect();
        let mut this = Self { bugs: Vec::new(), noise: None };
        let mut by_recipe = FxHashMap::default();
        let reports = Incident::from_logs(reports);
        let has_whole_leaks =
            reports.iter().any(|it| tally(&it.event).nature == Nature::Leak && !is_cut(&it.event));
        for Incident { mut event, .. } in reports {
            identify(&mut event, roster);
            let is_users =
                |frame: &Frame| signature::is_placed(frame) && !vendors.is_runtime_frame(frame);
            let is_noise = match tally(&event).nature {
                Nature::Leak if event.frames.is_empty() => has_whole_leaks && is_cut(&event),
                Nature::Leak => !event.frames.iter().any(is_users),
                nature => nature == Nature::Noise,
            };
            if is_noise {
                match &mut this.noise {
                    Some(noise) => merge(noise, event),
                    None => this.noise = Some(event),
                }
                continue;
            }
            let recipe = signature::recipe_at_any_depth(&event, vendors);
            let count = this.bugs.len();
            match this.bugs.get_mut(*by_recipe.entry(recipe).or_insert(count)) {
                Some(bug) => {
                    keep_shallowest(bug, &mut event, vendors);
                    merge(bug, event);
                }
                None => this.bugs.push(event),
            }
        }
        this.adopt_cut_reports();
        this
    }

    /// A report that lost its stack belongs to the one whole bug at the same instruction.
    fn adopt_cut_reports(&mut self) {
        let has_lost_stack = |bug: &Event| {
            is_cut(bug)
                && (bug.frames.is_empty()
                    || tally(bug).nature == Nature::Race && bug.related.is_empty())
        };
        let (cut, whole): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.bugs).into_iter().partition(has_lost_stack);
        let compared = whole.len().min(MOST_COMPARED);
        self.bugs = whole;
        for mut report in cut {
            let candidates: Vec<usize> =
                (0..compared).filter(|index| is_at(&report, &self.bugs[*index])).collect();
            if let [index] = candidates[..] {
                let has_ranks =
                    tally(&report).sightings.keys().any(|process| process.rank.is_some());
                report.infer(if has_ranks { "ranks" } else { "pids" });
                merge(&mut self.bugs[index], report);
                continue;
            }
            if let Some(frame) =
                candidates.first().and_then(|index| self.bugs[*index].frames.first())
            {
                let count = candidates.len();
                report.note(note!(
                    "sanitizer.any-of",
                    "It seems to be at {frame}, like {count} other bugs, and may be any of them.",
                    frame = name(frame),
                    count = own(count)
                ));
            }
            self.bugs.push(report);
        }
    }

    /// The bugs that can account for other failures.
    pub fn classes(&mut self) -> Vec<Class> {
        let fatal = self.bugs.iter_mut().filter(|bug| tally(bug).nature == Nature::Fatal);
        let class = |(order, bug): (usize, &mut Event)| {
            let all = bug.tally.take();
            let mut light = bug.clone();
            bug.tally = all;
            light.tally = Some(Box::new(Tally::new(tally(bug).tool, Nature::Fatal)));
            let processes = tally(bug).sightings.keys().take(MOST_COMPARED);
            let mut members: Vec<_> = processes
                .map(|process| Event { process: process.clone(), ..light.clone() })
                .collect();
            members.truncate(if order < 32 { MOST_COMPARED } else { 1 });
            // No file's place is this, so nothing is taken to have come before or after it.
            let position = (usize::MAX - 1, order as u64);
            Class::of(members.into_iter().map(|event| Incident::new(event, position)).collect())
        };
        fatal.take(MOST_COMPARED).enumerate().map(class).collect()
    }

    /// Puts the bugs among the job's other findings, in place of those made from [`Self::classes`].
    pub fn insert(self, findings: &mut Vec<Finding>, vendors: &dyn Knowledge) {
        if self.bugs.is_empty() && self.noise.is_none() {
            return;
        }
        let mut bugs: Vec<Finding> =
            self.bugs.into_iter().map(|bug| finding(bug, vendors)).collect();
        for stand_in in findings.extract_if(.., |finding| finding.event.tally.is_some()) {
            let bug = bugs.iter_mut().find(|bug| bug.signature == stand_in.signature);
            bug.into_iter().for_each(|bug| bug.waiting_ranks = stand_in.waiting_ranks.clone());
        }
        let nature = |bug: &Finding| tally(&bug.event).nature;
        let faults: Vec<Finding> = {
            let fatal = bugs.iter().filter(|bug| nature(bug) == Nature::Fatal);
            fatal.take(32).cloned().collect()
        };
        let noise = self.noise.map(|noise| finding(noise, vendors));
        for other in findings.iter_mut().filter(|other| other.role == Role::Cause) {
            let is_tools_status = is_plain_exit(other)
                && !bugs.is_empty()
                && have_reported(other, bugs.iter().chain(&noise));
            if is_tools_status || faults.iter().any(|fault| follows(other, fault)) {
                other.role = Role::Consequence;
            }
        }
        let has_cause = findings.iter().any(|other| other.role == Role::Cause)
            || bugs.iter().any(|bug| nature(bug) != Nature::Unchecked);
        // With no report of the kernel's fault, the first call that returned it stands for it.
        let first_call = bugs.iter().position(|bug| nature(bug) == Nature::Aftermath);
        let first_call = first_call.map(|index| (index, bugs[index].clone()));
        for (index, bug) in bugs.iter_mut().enumerate() {
            let is_repeat = first_call.as_ref().is_some_and(|(first, call)| {
                index > *first
                    && call.event.message == bug.event.message
                    && may_share_process(bug, call)
            });
            let is_of_fault = |fault: &Finding| {
                fault.event.vendor == bug.event.vendor && may_share_process(bug, fault)
            };
            bug.role = match nature(bug) {
                Nature::Aftermath if is_repeat || faults.iter().any(is_of_fault) => {
                    Role::Consequence
                }
                Nature::Unchecked if has_cause => Role::Note,
                _ => Role::Cause,
            };
        }
        wording::describe(&mut bugs, vendors);
        join_warnings_to_crashes(&mut bugs, findings);

        // A crash comes before what the program outlived, and broken hardware before all.
        let (fatal, rest): (Vec<_>, Vec<_>) =
            bugs.into_iter().partition(|bug| nature(bug) == Nature::Fatal);
        let after_hardware = findings.iter().take_while(|other| other.event.hardware).count();
        findings.splice(after_hardware..after_hardware, fatal);
        let (leaks, rest): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|bug| nature(bug) == Nature::Leak);
        let has_no_bugs = leaks.is_empty() && rest.is_empty() && faults.is_empty();
        findings.extend(rest.into_iter().chain(leaks));
        if let Some(noise) = noise {
            if has_no_bugs && tally(&noise.event).tool == "LeakSanitizer" {
                explain_exits(findings);
            }
            findings.push(wording::noise(noise));
        }
        findings.sort_by_key(|finding| (finding.role, finding.event.witness >= Witness::Context));
    }
}

/// UBSan reports a null pointer or a division by zero, and lets the process go on to crash of it.
fn join_warnings_to_crashes(bugs: &mut Vec<Finding>, others: &mut [Finding]) {
    let is_warning =
        |bug: &mut Finding| tally(&bug.event).nature == Nature::Survived && !bug.event.on_device();
    let line = |it: &Finding| {
        it.source.as_ref().filter(|it| it.line.is_some()).and_then(Frame::short_place)
    };
    let mut kept = Vec::new();
    for (index, warning) in
        bugs.extract_if(.., is_warning).collect::<Vec<_>>().into_iter().enumerate()
    {
        let is_its_crash = |crash: &&mut Finding| {
            let event = &crash.event;
            let is_signal = matches!(event.kind, Kind::Segfault | Kind::Arithmetic)
                || matches!(event.detail.as_deref(), Some("SEGV" | "FPE"));
            is_signal
                && crash.role == Role::Cause
                && line(crash).is_some()
                && line(crash) == line(&warning)
                && may_share_process(&warning, crash)
        };
        let crashes = bugs.iter_mut().chain(others.iter_mut()).take(MOST_COMPARED);
        let Some(crash) = crashes.filter(|_| index < MOST_COMPARED).find(is_its_crash) else {
            kept.push(warning);
            continue;
        };
        let words =
            warning.event.message.clone().or(warning.event.detail.clone()).unwrap_or_default();
        crash.event.notes.insert(
            0,
            note!(
                "sanitizer.foretold",
                "{tool} reported it just before: {words}",
                tool = own(tally(&warning.event).tool),
                words = quote(words)
            ),
        );
        add_evidence(&mut crash.event, warning.event.evidence.iter().take(1));
        crash
            .why
            .push(Reason::new("foretold", "a sanitizer warned of it at the same line").citing([]));
    }
    bugs.append(&mut kept);
    bugs.sort_by(|one, other| one.event.evidence.first().cmp(&other.event.evidence.first()));
}

/// Gives each process all the names that the job's other lines have for it.
fn identify(event: &mut Event, roster: &Roster) {
    roster.resolve(&mut event.process, None);
    let tally = tally_mut(event);
    for (mut process, sighting) in std::mem::take(&mut tally.sightings) {
        roster.resolve(&mut process, None);
        tally.sight(process, sighting);
    }
}

fn is_at(cut: &Event, whole: &Event) -> bool {
    if (tally(cut).tool, cut.vendor, &cut.detail)
        != (tally(whole).tool, whole.vendor, &whole.detail)
    {
        return false;
    }
    if let Some(place) = cut.frames.first() {
        let stacks =
            [&whole.frames].into_iter().chain(whole.related.iter().take(1).map(|it| &it.frames));
        let mut tops = stacks.filter_map(|frames| frames.first());
        return tops
            .any(|top| top.short_place() == place.short_place() && top.function == place.function);
    }
    // Code is loaded at whole pages.
    let same_pc = cut.pc.zip(whole.pc).is_some_and(|(one, other)| (one ^ other) & 0xfff == 0);
    same_pc && (cut.access.is_none() || cut.access == whole.access)
}

fn finding(mut event: Event, vendors: &dyn Knowledge) -> Finding {
    let sightings = &tally(&event).sightings;
    let ranks: RankSet = sightings.keys().filter_map(|process| process.rank).collect();
    let mut pids: Vec<u32> = sightings.keys().filter_map(|process| process.pid).collect();
    pids.sort_unstable();
    pids.dedup();
    let mut hosts: Vec<&str> = sightings.keys().filter_map(ProcessId::short_host).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let hosts = hosts.into_iter().map(str::to_owned).collect();
    let occurrences =
        sightings.iter().take(Finding::MOST_OCCURRENCES).map(|(process, sighting)| Occurrence {
            process: process.clone(),
            device: sighting.device.clone(),
            address: sighting.address,
        });
    let (occurrences, occurrence_count) = (occurrences.collect(), sightings.len() as u64);
    event.details = wording::details(&event);
    // The finding already holds what is needed of the sightings.
    tally_mut(&mut event).sightings.clear();
    Finding {
        role: Role::Cause,
        summary: Note::default(),
        why: vec![Reason::new("sanitizer", "a sanitizer's report is whole in itself").citing([])],
        source: vendors.source(&event.frames).cloned(),
        signature: signature::of(&event, vendors),
        waiting_ranks: RankSet::new(),
        ranks,
        pids,
        hosts,
        occurrence_count,
        occurrences,
        event,
    }
}

fn status(finding: &Finding) -> Option<u64> {
    finding.event.details.get("exit_code")?.number()
}

/// Whether a process ended with a status that sanitizers give, even for a bug that it outlived.
fn is_plain_exit(finding: &Finding) -> bool {
    finding.event.kind == Kind::ExitStatus
        && status(finding).is_none_or(|status| [1, 23, 66, 77].contains(&status))
}

/// Whether each rank that ended could be one that printed a report.
fn have_reported<'a>(exit: &Finding, mut reports: impl Iterator<Item = &'a Finding>) -> bool {
    let mut rest = exit.ranks.clone();
    reports.any(|report| {
        rest = &rest - &report.ranks;
        rest.is_empty() || report.ranks.is_empty()
    })
}

/// Whether a failure is how a process ended after a sanitizer had found `fault` in it.
fn follows(other: &Finding, fault: &Finding) -> bool {
    let event = &other.event;
    let is_same_error = event.on_device() && event.vendor == fault.event.vendor && !event.hardware;
    let is_ending =
        event.witness == Witness::Exit || matches!(event.kind, Kind::Abort | Kind::MpiAbort);
    (is_same_error && event.witness == Witness::Noticed || is_ending)
        && may_share_process(other, fault)
}

fn may_share_process(one: &Finding, other: &Finding) -> bool {
    if !one.ranks.is_empty() && !other.ranks.is_empty() {
        return (&one.ranks - &other.ranks).is_empty();
    }
    let is_among =
        |own: &Occurrence| other.occurrences.iter().any(|it| !it.process.contradicts(&own.process));
    one.occurrences.iter().all(is_among)
}

/// LeakSanitizer fails a process for any leak, with 1 under ASan and 23 alone.
fn explain_exits(findings: &mut [Finding]) {
    for exit in
        findings.iter_mut().filter(|it| is_plain_exit(it) && matches!(status(it), Some(1 | 23)))
    {
        // It stays a failure: the program may have had its own reason for that status.
        exit.event.notes.clear();
        exit.event.note("LeakSanitizer gives this status for any leak, also for those that are not the program's.");
        exit.event
            .next_steps
            .push("to keep the program's own status, set LSAN_OPTIONS=exitcode=0".into());
    }
}
