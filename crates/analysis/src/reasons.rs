//! An abort or an exit status says nothing by itself. What the program printed before it does.

use wavetrap_model::{Event, Finding, Kind, Note, Part, ProcessId, Witness, base_name, note};

use crate::attempts::Course;
use crate::class::Class;
use crate::incident::{Incident, add_evidence};
use crate::why::Reason;
use crate::wording;

const OWN_REASON: Reason =
    Reason::new("own-reason", "the ending gives no reason, and this message stands out near it");
/// To replace an ending's own words, a message needs this weight, within this many lines of it.
const SURE: (u8, u64) = (50, 40);
const MOST_LINES: usize = 3;
const MOST_LOGS: usize = 2;
const MOST_ERRORS: usize = 64;

pub fn is_reason(event: &Event) -> bool {
    event.witness == Witness::Said || (event.kind == Kind::Error && event.witness == Witness::Fault)
}

/// Whether only its shape and its place make a message a failure.
pub fn is_guess(event: &Event) -> bool {
    event.kind == Kind::Error && event.inferred.contains(&"message")
}

/// Whether it tells that a process gave up or was ended, and not why.
fn is_bare(event: &Event) -> bool {
    let is_ending = match event.witness {
        Witness::Exit => event.signal.is_none_or(|it| matches!(it.kind(), Kind::Abort)),
        Witness::Fault => matches!(event.kind, Kind::Abort | Kind::MpiAbort) || event.is_echo,
        Witness::PeerLost => true,
        _ => false,
    };
    let has_words = wording::own_words(event).is_some();
    let is_teardown = event.witness == Witness::Killed && event.is_echo;
    is_teardown || (is_ending && !event.on_device() && (event.is_echo || !has_words))
}

/// Whether its words come from a layer above the one that failed: a launcher, or `MPI_Abort`.
fn is_vague(event: &Event) -> bool {
    event.witness == Witness::Exit || event.kind == Kind::MpiAbort
}

/// A message that is a failure by itself joins the bare ending that it led to, which keeps its kind
/// and so its signature. Returns those that led to none.
pub fn join_errors(errors: Vec<Class>, classes: &mut [Class]) -> Vec<Class> {
    let mut left = Vec::new();
    for (index, error) in errors.into_iter().enumerate() {
        let may_be_its = |class: &&mut Class| {
            let (event, first) = (class.event(), error.first());
            is_bare(event)
                && !event.is_echo
                && event.witness != Witness::PeerLost
                && (class.processes().take(64))
                    .any(|it| error.processes().take(64).any(|own| !own.contradicts(it)))
                && (class.first().position.0 != first.position.0
                    || class.first().sequel.work_before <= first.sequel.work_before + 3)
        };
        let endings = classes.iter_mut().filter(may_be_its).filter(|_| index < MOST_ERRORS);
        match endings.min_by_key(|class| (class.event().witness, class.first().position)) {
            Some(ending) => {
                ending.narrow_to(&error);
                give(error.first(), ending.first_mut());
                let ending = ending.first_mut();
                ending.has_reason = !error.event().inferred.contains(&"message");
                if ending.position.0 == error.first().position.0 {
                    ending.position = ending.position.min(error.first().position);
                }
            }
            None => left.push(error),
        }
    }
    left
}

/// Gives the job's first failure, if it is bare, the weightiest message that could be its own.
pub fn explain(failure: &mut Class, said: &[Incident]) {
    let first = failure.first();
    let is_sure = |it: &Incident| {
        let lines = first
            .position
            .1
            .checked_sub(it.position.1)
            .filter(|_| it.position.0 == first.position.0);
        it.event.weight >= SURE.0 && lines.is_some_and(|lines| lines <= SURE.1)
    };
    // What a process prints after an echo or a lost peer is fallout too, not a reason.
    let is_answer = first.event.is_echo && first.event.witness == Witness::Fault
        || first.event.witness == Witness::PeerLost;
    let is_open = |it: &Incident| is_bare(&first.event) && !(is_answer && it.is_after(first));
    let may_replace = is_vague(&first.event) && !first.has_reason;
    let is_anothers =
        |it: &Incident| failure.processes().take(64).all(|own| own.contradicts(&it.event.process));
    // A process that aborts has said why itself, unless it leaves all printing to rank 0.
    let is_aborts = first.event.witness == Witness::Fault && !first.event.is_echo;
    let may_be_its = |it: &&Incident| {
        !is_aborts || !is_anothers(it) || it.event.process.rank.or(it.event.process.task) == Some(0)
    };
    let order = |it: &&Incident| {
        let is_anothers = is_anothers(it);
        let is_elsewhere = it.position.0 != first.position.0;
        (std::cmp::Reverse(it.event.weight), is_anothers, is_elsewhere, it.position)
    };
    if let Some(best) = said
        .iter()
        .filter(may_be_its)
        .filter(|it| is_open(it) || (may_replace && is_sure(it)))
        .min_by_key(order)
    {
        give(best, failure.first_mut());
    }
}

fn give(reason: &Incident, ending: &mut Incident) {
    ending.record(OWN_REASON.citing([reason, ending]));
    let (event, theirs) = (&mut ending.event, &reason.event);
    event.words = theirs.words.clone().or(theirs.message.clone());
    event.action = theirs.action;
    event.hardware |= theirs.hardware;
    event.is_echo = false;
    if event.headline.is_none() {
        event.notes.clear();
    }
    theirs.notes.iter().for_each(|note| event.note(note.clone()));
    event.next_steps.splice(..0, theirs.next_steps.iter().cloned());
    if theirs.inferred.contains(&"message") {
        event.infer("message");
    }
    if event.frames.is_empty() {
        event.frames = theirs.frames.clone();
    }
    let own = std::mem::take(&mut event.evidence);
    add_evidence(event, theirs.evidence.iter().take(1).chain(&own));
}

/// Where no line stands out, shows the last ones and blames none of them.
pub fn show_last_lines(finding: &mut Finding, course: &Course<'_>) {
    let event = &mut finding.event;
    if !is_bare(event) || event.is_echo || !matches!(event.kind, Kind::ExitStatus | Kind::MpiAbort)
    {
        return;
    }
    let process =
        ProcessId { rank: event.process.rank.or(finding.ranks.first()), ..event.process.clone() };
    let is_its = |writer: &ProcessId| {
        let number = writer.rank.or(writer.task);
        !writer.contradicts(&process)
            && number
                .zip(process.task.or(process.rank))
                .is_none_or(|(one, other)| one == other || writer.rank == process.rank)
    };
    let shown = course.last_attempts().into_iter().filter_map(|(stream, attempt)| {
        let lines: Vec<_> = attempt.last_lines.iter().filter(|it| is_its(&it.1)).collect();
        let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
        let template = match last.iter().all(|it| it.1.is_known()) {
            _ if last.is_empty() => return None,
            true => "Its last {stream}: {lines}",
            false if process.is_known() => "From any rank, the last {stream}: {lines}",
            false => "The last {stream}: {lines}",
        };
        // The summary quotes only what was printed after the last line of progress.
        let news = last.iter().filter(|it| Some(it.0) > attempt.last_progress());
        let news = news.map(|it| it.2.trim()).collect::<Vec<_>>().join(" | ");
        let lines = last.iter().map(|it| Part::quote(it.2.trim()));
        let name = ["stderr", "stdout"].into_iter().find(|it| base_name(&stream.path).contains(it));
        Some((
            note!(
                "last-lines",
                template,
                stream = own(name.unwrap_or("output")),
                lines = list(lines, " | ")
            ),
            news,
        ))
    });
    let shown: Vec<(Note, String)> = shown.take(MOST_LOGS).collect();
    if let Some((_, lines)) = shown.iter().find(|(_, lines)| !lines.is_empty()) {
        finding.summary = wording::with_last_output(std::mem::take(&mut finding.summary), lines);
    }
    shown.into_iter().for_each(|(note, _)| event.note(note));
}
