//! From facts to findings: joining, merging, cause and consequence. It knows no vendor.
//!
//! Events get their full identity ([`roster`]), those of one process are joined into incidents
//! ([`join`]), equal incidents of different processes become classes ([`class`]), and each class
//! gets a role ([`roles`]).

mod class;
mod collective;
mod dumps;
mod groups;
mod hang;
mod incident;
mod join;
mod pointers;
mod roles;
mod roster;
mod sanitizers;
mod signature;
mod unit_maps;
mod wording;

use wavetrap_model::{
    Event, Facts, Finding, Frame, Kind, Note, ProcessId, RankSet, Report, Role, Target, Wait,
    Witness,
};

pub use hang::polling;
use incident::Incident;
use roster::Roster;
pub use signature::{is_current as is_current_signature, of as signature_of};
pub use unit_maps::unit_maps;
pub use wording::NO_REPORT;

/// What only a vendor knows.
pub trait Knowledge {
    fn is_runtime_frame(&self, frame: &Frame) -> bool;

    /// The call in which a stack waits for somebody else.
    fn wait(&self, frames: &[Frame]) -> Option<Wait>;

    /// The settings that would make the next such failure conclusive.
    fn advice(&self, event: &Event) -> Vec<Note>;

    /// The user's line: the innermost outside the runtimes, or failing that the innermost of all.
    fn source<'a>(&self, frames: &'a [Frame]) -> Option<&'a Frame> {
        let mut users = frames.iter().filter(|frame| !self.is_runtime_frame(frame)).peekable();
        // A library's line is no stand-in for a user's function that has none.
        if users.peek().is_some_and(|frame| frame.module.is_some() && frame.file.is_none()) {
            return users.find(|frame| frame.line.is_some());
        }
        let has_line = |frame: &&Frame| frame.line.is_some();
        users.find(has_line).or_else(|| frames.iter().find(has_line))
    }
}

/// An open dump, with the paths of its files.
pub struct Dump {
    pub paths: Vec<String>,
    pub target: std::rc::Rc<dyn Target>,
    /// Called after each pass over it, so that a job's dumps are not all in memory at once.
    pub set_aside: Box<dyn Fn()>,
}

/// Each dump's process, with all that the rest of the evidence says of it.
pub fn owners(events: &[Event], facts: &Facts, dumps: &[Dump]) -> Vec<ProcessId> {
    identify(events, facts, dumps).0
}

/// The stacks that are in no dump, each with all that is known of its process.
pub fn saved_stacks(facts: &Facts) -> Vec<wavetrap_model::Sample> {
    groups::samples(&[], &[], &facts.samples, &identify(facts.events(), facts, &[]).1)
}

fn identify(events: &[Event], facts: &Facts, dumps: &[Dump]) -> (Vec<ProcessId>, Roster) {
    let mut processes = dumps::processes(dumps, events);
    let roster = Roster::new(facts, &processes);
    for (process, dump) in processes.iter_mut().zip(dumps) {
        roster.resolve(process, dump.paths.first().map(String::as_str));
    }
    (processes, roster)
}

/// The findings, groups and next steps for a job. `events` are those taken out of `facts`.
pub fn explain(
    mut events: Vec<Event>,
    facts: &Facts,
    dumps: &[Dump],
    vendors: &dyn Knowledge,
) -> Report {
    events.retain(|event| event.witness != Witness::Said);
    let (processes, roster) = identify(&events, facts, dumps);
    let samples = groups::samples(dumps, &processes, &facts.samples, &roster);
    let groups = groups::merge(&samples, vendors);
    let standstill = hang::Standstill::new(&samples, facts, &roster, vendors);

    let mut bugs = sanitizers::Bugs::take(&mut events, &roster, vendors);
    let mut incidents: Vec<Incident> = Incident::from_logs(events);
    incidents.extend(dumps::incidents(dumps, &processes));
    incidents.iter_mut().for_each(|incident| roster.place(&mut incident.event));
    collective::identify_waiters(&mut incidents);
    let mut classes = class::classify(join::join(incidents), vendors);
    for class in &mut classes {
        pointers::describe(class.first_mut(), dumps);
    }
    classes.extend(bugs.classes());

    let mut findings = roles::assign(classes, standstill, facts, &roster, vendors);
    facts.stood_still.into_iter().for_each(|seconds| hang::confirm(&mut findings, seconds));
    bugs.insert(&mut findings, vendors);
    if findings.iter().all(|finding| {
        finding.role != Role::Cause
            && finding.event.witness != Witness::Killed
            && finding.event.kind != Kind::Hang
    }) {
        // A reader's own remark on an idle dump says more than this one would.
        let is_news = |note: &Finding| note.event.kind == Kind::Hang || findings.is_empty();
        let note = dumps::without_fault(dumps, &groups, vendors).filter(is_news);
        let first_remark =
            findings.partition_point(|finding| finding.event.witness < Witness::Context);
        findings.splice(first_remark..first_remark, note);
    }
    let mut next_steps = next_steps(&findings, vendors);
    next_steps.retain(|step| !facts.has_all_output || !step.is(wording::ADD_OUTPUT));
    let (mut ranks, nodes) = (roster.ranks.clone(), roster.nodes(&facts.nodes));
    let last = facts.job_size.and_then(|size| size.checked_sub(1));
    ranks |= &last.map(|last| (0..=last.min(RankSet::MAX_RANK)).into()).unwrap_or_default();
    Report { findings, groups, next_steps, ranks, nodes, ..Report::default() }
}

fn next_steps(findings: &[Finding], vendors: &dyn Knowledge) -> Vec<Note> {
    let has_cause = findings.iter().any(|finding| finding.role == Role::Cause);
    let leading = if has_cause { Role::Cause } else { Role::Note };
    let mut steps = Vec::new();
    for Finding { event, .. } in findings.iter().filter(|finding| finding.role == leading).take(8) {
        let general = wording::advice(event).into_iter();
        let wants_dump = event.witness != Witness::Remark && event.tally.is_none();
        let of_vendor = vendors.advice(event).into_iter().filter(|_| wants_dump);
        for step in general.chain(event.next_steps.clone()).chain(of_vendor) {
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
    }
    steps
}
