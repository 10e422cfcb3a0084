//! From facts to findings: joining, merging, cause and consequence. It knows no vendor.
//!
//! The last of a job's [`attempts`] is judged. Events get their full identity ([`roster`]), what the
//! job outlived is set aside ([`survival`]), the tellings of one failure are joined into incidents
//! ([`same`]), equal incidents of different processes become classes ([`class`]), and the roots of
//! their [`graph`] are the causes.

mod action;
mod attempts;
mod bad_pointer;
mod class;
mod collective;
mod dumps;
mod graph;
mod groups;
mod hang;
mod incident;
mod join;
mod pointers;
mod reasons;
mod roster;
mod same;
mod sanitizers;
mod signature;
pub mod survey;
mod survival;
mod unit_maps;
mod verdict;
mod why;
mod wording;

use rustc_hash::FxHashSet;
use wavetrap_model::{
    Event, Facts, Finding, Frame, Kind, Note, ProcessId, RankSet, Report, Role, Target, Wait,
    Witness,
};

use attempts::Course;
use hang::Standstill;
pub use hang::{polling, queues};
use incident::Incident;
use roster::Roster;
pub use signature::is_current as is_current_signature;
pub use unit_maps::unit_maps;

/// What only a vendor knows.
pub trait Knowledge {
    /// Signatures depend on this, so it changes only with their recipe.
    fn is_runtime_frame(&self, frame: &Frame) -> bool;

    /// Any frame that is not the user's: a runtime's, generated code, a library built from source.
    fn is_library_frame(&self, frame: &Frame) -> bool {
        self.is_runtime_frame(frame)
    }

    /// Where an event is in the user's code. For a crash, a library's line is better than none.
    fn users_line<'a>(&self, event: &'a Event) -> Option<&'a Frame> {
        let is_users = |frame: &&Frame| frame.line.is_some() && !self.is_library_frame(frame);
        let source = self.source(&event.frames);
        let outer = event.related.iter().filter(|it| it.label == "raised_again_at");
        let further = || event.frames.iter().chain(outer.flat_map(|it| &*it.frames)).find(is_users);
        source
            .filter(is_users)
            .or_else(|| source.and(further()))
            .or(source.filter(|_| event.on_device() || event.signal.is_some()))
    }

    /// Rewords a host's abort whose stack has no code of the user's.
    fn explain_abort(&self, _event: &mut Event) {}

    /// The call in which a stack waits for somebody else.
    fn wait(&self, frames: &[Frame]) -> Option<Wait>;

    /// The settings that would make the next such failure conclusive.
    fn advice(&self, event: &Event) -> Vec<Note>;

    /// The innermost line outside the runtimes, or failing that the innermost of all.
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
    let course = Course::new(facts);
    let earlier = course.take_earlier(&mut events);
    let (processes, roster) = identify(&events, facts, dumps);
    let samples = groups::samples(dumps, &processes, &facts.samples, &roster);
    let groups = groups::merge(&samples, vendors);
    let mut blocking = facts.blocking.clone();
    let of_dump = |(dump, process): (&Dump, &ProcessId)| {
        let rank = process.rank?;
        Some(((rank..=rank).into(), dump.target.mpi()?.into()))
    };
    if blocking.mpi.is_empty() {
        blocking.mpi.extend(dumps.iter().zip(&processes).filter_map(of_dump));
    }
    let standstill = Standstill::new(&samples, &blocking, facts, &roster, vendors);

    let job = Job { facts, course: &course, roster: &roster, dumps, vendors };
    let mut findings = job.judge(events, dumps::incidents(dumps, &processes, vendors), standstill);
    let before = groups::earlier_samples(dumps, &processes);
    hang::kernel::tell(&mut findings, &samples, &before, facts, &roster, vendors);
    if let Some(first) = findings.first_mut().filter(|first| first.role == Role::Cause) {
        reasons::show_last_lines(first, &course);
    }
    if findings.iter().all(|it| it.role != Role::Cause && it.event.kind != Kind::Hang) {
        // A reader's own remark on an idle dump says more than this one would.
        let is_news = |note: &Finding| note.event.kind == Kind::Hang || findings.is_empty();
        let note = dumps::without_fault(dumps, &groups, vendors).filter(is_news);
        let first_remark = findings.partition_point(Finding::is_failure);
        findings.splice(first_remark..first_remark, note);
    }
    let mentions =
        attempts::mention(earlier, |events| job.judge(events, Vec::new(), Standstill::default()));
    let first_remark = findings.partition_point(|it| {
        it.is_failure() || it.role != Role::Note || it.event.kind == Kind::Hang
    });
    findings.splice(first_remark..first_remark, mentions);
    action::assign(&mut findings);
    let next_steps = action::next_steps(&findings, facts.has_all_output, vendors);
    let (mut ranks, nodes) = (roster.ranks.clone(), roster.nodes(&facts.nodes));
    let last = facts.job_size.and_then(|size| size.checked_sub(1));
    ranks |= &last.map(|last| (0..=last.min(RankSet::MAX_RANK)).into()).unwrap_or_default();
    Report { findings, groups, next_steps, ranks, nodes, ..Report::default() }
}

/// What all attempts of a job share.
struct Job<'a> {
    facts: &'a Facts,
    course: &'a Course<'a>,
    roster: &'a Roster,
    dumps: &'a [Dump],
    vendors: &'a dyn Knowledge,
}

impl Job<'_> {
    /// The findings of one attempt.
    fn judge(
        &self,
        mut events: Vec<Event>,
        dumped: Vec<Incident>,
        standstill: Standstill,
    ) -> Vec<Finding> {
        let Self { facts, course, roster, dumps, vendors } = *self;
        let mut bugs = sanitizers::Bugs::take(&mut events, roster, vendors);
        // A debugger's transcript ends wherever the debugger did, and is no program's last words.
        let of_stacks: FxHashSet<_> =
            facts.samples.iter().filter_map(|it| Some(&it.evidence.as_ref()?.path)).collect();
        events.retain(|it| {
            !(reasons::is_guess(it) && it.evidence.iter().any(|at| of_stacks.contains(&at.path)))
        });
        let mut incidents = Incident::from_logs(events);
        incidents.extend(dumped);
        for incident in &mut incidents {
            roster.place(&mut incident.event);
            incident.observe(course, vendors);
        }
        collective::identify_waiters(&mut incidents);
        let mut incidents = join::sift(incidents);
        let reasons = incidents.extract_if(.., |it| reasons::is_reason(&it.event));
        let (said, errors): (Vec<_>, Vec<_>) =
            reasons.partition(|it| it.event.witness == Witness::Said);

        let mut classes = class::classify(join::join(incidents), vendors);
        let errors = reasons::join_errors(class::classify(errors, vendors), &mut classes);
        for class in &mut classes {
            pointers::describe(class.first_mut(), dumps);
        }
        classes.extend(errors.into_iter().chain(bugs.classes()));

        let mut findings = verdict::findings(classes, &said, standstill, facts, roster, vendors);
        facts.stood_still.into_iter().for_each(|seconds| hang::confirm(&mut findings, seconds));
        bugs.insert(&mut findings, vendors);
        findings
    }
}
