//! From the resolved graph to findings, in the order in which they are shown.

use wavetrap_model::{Facts, Finding, Kind, Role, Signal, Witness, note};

use crate::class::Class;
use crate::collective::Waits;
use crate::graph::{self, Node, Standing};
use crate::hang::Standstill;
use crate::incident::Incident;
use crate::roster::Roster;
use crate::{Knowledge, reasons, wording};

pub fn findings(
    classes: Vec<Class>,
    said: &[Incident],
    mut standstill: Standstill,
    facts: &Facts,
    roster: &Roster,
    vendors: &dyn Knowledge,
) -> Vec<Finding> {
    // These come worded, from the algorithms for hangs. One node stands for them all.
    let odd_ranks = standstill.take_causes();
    let odd = odd_ranks.first().map(|odd| {
        Node::standing_as(Standing::OddRank, Class::of(vec![Incident::apart(odd.event.clone())]))
    });
    let mut nodes = graph::resolve(classes.into_iter().map(Node::new).chain(odd).collect());
    // A job whose stacks were taken was ended for what they show.
    let has_stacks = !facts.samples.is_empty() || !facts.traces.is_empty();
    for (node, role) in &mut nodes {
        if *role == Role::Cause
            && node.standing == Standing::Kill
            && (has_stacks || is_no_cause(node))
        {
            *role = Role::Note;
        }
    }
    name_by_node(&mut nodes);
    let mut causes = nodes.iter_mut().filter(|it| it.1 == Role::Cause).map(|it| &mut it.0);
    if let Some(first) = causes.next() {
        reasons::explain(&mut first.class, said);
        match causes.next() {
            Some(second) => note_tie(first, second),
            None => attribute(&mut first.class, &odd_ranks),
        }
    }

    let (mut findings, mut waits, mut odd_ranks) = (Vec::new(), Vec::new(), Some(odd_ranks));
    let has_fault = nodes
        .iter()
        .any(|(node, role)| *role == Role::Cause && node.event().witness != Witness::Exit);
    for (mut node, role) in nodes {
        match (node.standing, role) {
            (Standing::Timeout | Standing::LostPeer, _) => waits.push(node.class),
            (Standing::OddRank, Role::Cause) => {
                let why = &node.class.first().why;
                let odd = odd_ranks.take().into_iter().flatten();
                findings.extend(odd.map(|odd| Finding { why: why.clone(), ..odd }));
            }
            (_, Role::Consequence) if adds_nothing(&node) => {}
            _ => {
                let is_launchers_word = node.event().witness == Witness::Exit && !has_fault;
                if role == Role::Cause && is_launchers_word && !node.class.ranks().is_empty() {
                    node.class.first_mut().event.infer("ranks");
                }
                let mut finding = node.class.into_finding(role, vendors);
                if role == Role::Cause {
                    wording::say_shared(&mut finding, roster.host_count());
                }
                findings.push(finding);
            }
        }
    }
    findings.sort_by_key(|finding| finding.role);
    let cause_count = findings.partition_point(|finding| finding.role == Role::Cause);
    let of_waits =
        Waits::new(waits).findings(findings[..cause_count].first_mut(), facts, roster, vendors);
    findings.splice(cause_count..cause_count, of_waits);
    standstill.add_to(&mut findings);
    if let Some(first) = findings.first_mut().filter(|_| facts.dropped > 0) {
        first.event.note(note!(
            "dropped",
            "The logs hold too many distinct errors: the last {count} were not analysed.",
            count = own(facts.dropped)
        ));
    }
    findings
}

/// Ctrl-C is how a server or a finished session is ended, and a signal is how a core is asked for.
fn is_no_cause(kill: &Node) -> bool {
    let is_interrupt =
        kill.event().signal == Some(Signal(2)) && kill.members().all(|it| it.users_frames == 0);
    is_interrupt || kill.event().kind == Kind::Notice || kill.class.first().dumped.is_some()
}

/// A consequence that names nobody and says nothing.
fn adds_nothing(node: &Node) -> bool {
    let event = node.event();
    let is_end = matches!(event.witness, Witness::Exit | Witness::Killed);
    let repeats_signal = event.kind == Kind::Abort && node.class.first().why[0].is("sent-abort");
    matches!(node.standing, Standing::OddRank | Standing::Unrecognised)
        || repeats_signal
        || (is_end && node.is_nameless() && event.message.is_none() && event.words.is_none())
}

fn note_tie(first: &mut Node, second: &Node) {
    if first.standing == second.standing && !second.is_after(first) && first.event().tally.is_none()
    {
        let event = &mut first.class.first_mut().event;
        event.note("The evidence does not show whether this or the next cause came first.");
    }
}

/// A launcher knows a rank by the pid of its wrapper. If one process failed on a node and the
/// launcher saw one abort there, they are the same.
fn name_by_node(nodes: &mut Vec<(Node, Role)>) {
    let [(cause, Role::Cause), (exit, Role::Consequence), rest @ ..] = &mut nodes[..] else {
        return;
    };
    let ([own], [seen]) = (&mut cause.class.members[..], &exit.class.members[..]) else { return };
    let (process, launched) = (&mut own.event.process, &seen.event.process);
    let is_abort = seen.event.witness == Witness::Exit && seen.event.signal == Some(Signal::ABORT);
    let is_there = process.host.is_some() && process.short_host() == launched.short_host();
    if is_abort
        && is_there
        && process.rank.is_none()
        && launched.rank.is_some()
        && rest.iter().all(|it| it.0.standing >= Standing::Stop)
    {
        process.rank = launched.rank;
        own.event.infer("ranks");
        own.cite(seen);
        nodes.remove(1);
    }
}

/// The rank of the one process that a hang points at.
fn raiser(odd: &Finding) -> Option<u32> {
    let finalizing = odd.event.details.get("finalizing_ranks").and_then(|it| it.text());
    let ranks = finalizing.and_then(wavetrap_model::RankSet::parse).unwrap_or(odd.ranks.clone());
    ranks.first().filter(|_| ranks.len() == 1)
}

/// A rank that raises goes on to `MPI_Finalize` and waits there, so the stacks say whose an
/// unlabelled traceback is.
fn attribute(cause: &mut Class, odd_ranks: &[Finding]) {
    let is_nameless = cause.members.len() == 1 && !cause.event().process.is_known();
    if let (true, Kind::Exception, [odd]) = (is_nameless, cause.event().kind, odd_ranks)
        && let Some(rank) = raiser(odd)
        && let Some(place) = odd.occurrences.iter().find(|it| it.process.rank == Some(rank))
    {
        let event = &mut cause.first_mut().event;
        event.process = place.process.clone();
        event.infer("ranks");
    }
}
