//! The ranks by node, each in the class of the most telling thing that is known of it.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::json;
use wavetrap_model::{Finding, Group, HOST, Part, RankSet, Report, Role, counted};

use super::code;
use super::grid::{self, Class, Tone};
use super::markup::{Markup, markup};

const MOST_CLASSES: usize = 24;
/// A damaged log can name any rank, and the script holds a few bytes for each.
const MOST_RANKS: u64 = 1 << 21;

pub fn map(report: &Report) -> Markup {
    let mut all = report.ranks.clone();
    let candidates = candidates(report);
    candidates.iter().for_each(|(_, _, ranks)| all |= ranks);
    report.nodes.iter().for_each(|node| all.extend(node.ranks.iter()));
    if all.len() < 2 {
        return Markup::default();
    }
    if all.len() > MOST_RANKS {
        return markup!("<p>{} are too many to draw.</p>", counted(all.len(), "rank"));
    }
    let classes = disjoint(candidates, &all);
    let mut nodes: Vec<_> = report.nodes.iter().collect();
    nodes.sort_by_key(|node| node.ranks.first());
    // A rank that was restarted elsewhere is drawn once.
    let mut placed = RankSet::new();
    let mut boxes = Vec::new();
    for node in nodes {
        let ranks: RankSet = node.ranks.iter().filter(|rank| !placed.contains(*rank)).collect();
        placed.extend(ranks.iter());
        boxes.extend((!ranks.is_empty()).then(|| format!("{ranks} {}", node.name)));
    }
    let unplaced = &all - &placed;
    let mut caption = counted(all.len(), "rank");
    caption += &match (boxes.len() as u64, unplaced.len()) {
        (0, _) => "; the evidence names none of their nodes".to_owned(),
        (nodes, 0) => format!(" on {}", counted(nodes, "node")),
        (nodes, rest) => format!(
            ": {} on {}, and {rest} whose node is not known",
            placed.len(),
            counted(nodes, "node")
        ),
    };
    if all.last().is_some_and(|last| u64::from(last) >= all.len()) {
        caption += ". The job has others, of which the evidence says nothing";
    }
    boxes.extend((!unplaced.is_empty()).then(|| format!("{unplaced} node unknown")));
    let members: Vec<String> = classes.iter().map(|(_, _, ranks)| ranks.to_string()).collect();
    let class = |(tone, label, ranks): Candidate| Class {
        tone,
        label,
        members: ranks.describe("rank"),
        source: None,
    };
    let classes: Vec<Class> = classes.into_iter().map(class).collect();
    grid::figure("ranks", &caption, &classes, json!({"boxes": boxes, "members": members}))
}

type Candidate = (Tone, String, RankSet);

/// The most telling first.
fn candidates(report: &Report) -> Vec<Candidate> {
    let findings = |is_cause: bool| {
        report.findings.iter().filter(move |it| (it.role == Role::Cause) == is_cause)
    };
    let failed = |tone| move |it: &Finding| (tone, predicate(it, &it.ranks), it.ranks.clone());
    let waiting = report.findings.iter().map(|it| (it, &it.waiting_ranks));
    let (consequences, waiting): (Vec<_>, Vec<_>) = waiting.partition(|it| it.0.ranks.is_empty());
    let consequences = consequences
        .into_iter()
        .map(|(it, ranks)| (Tone::Calm, predicate(it, ranks), ranks.clone()));
    let waiting =
        waiting.into_iter().map(|(_, ranks)| (Tone::Calm, "waiting".to_owned(), ranks.clone()));
    let causes = findings(true).map(failed(Tone::Alarm));
    causes
        .chain(by_place(report.groups.iter().filter(|group| group.is_main)))
        .chain(findings(false).map(failed(Tone::Calm)))
        .chain(consequences)
        .chain(by_place(report.groups.iter().filter(|group| group.vendor != Some(HOST))))
        .chain(waiting)
        .filter(|(_, _, ranks)| !ranks.is_empty())
        .collect()
}

/// The summary without its subject, which the legend gives.
fn predicate(finding: &Finding, ranks: &RankSet) -> String {
    let summary = &finding.summary;
    if summary.argument("who") == Some(&Part::own(ranks.describe("rank"))) {
        return summary.clone().with("who", Part::own("")).to_string().trim_start().to_owned();
    }
    format!("({summary})")
}

/// A rank that moved between samples is where it was seen most.
fn by_place<'a>(groups: impl Iterator<Item = &'a Group>) -> Vec<Candidate> {
    let mut groups: Vec<&Group> = groups.collect();
    groups.sort_by_key(|group| Reverse(group.rounds.len()));
    let mut places: Vec<Candidate> = Vec::new();
    let mut known = HashMap::new();
    for group in groups {
        let frame = group.source.as_ref().or(group.frames.iter().find(|it| it.function.is_some()));
        let place = frame.map_or("an unknown place".to_owned(), code::brief);
        let label = match &group.wait {
            Some(wait) if group.source.is_some() => format!("in {}, from {place}", wait.call),
            Some(wait) => format!("in {}", wait.call),
            None => format!("in {place}"),
        };
        let index = *known.entry(label.clone()).or_insert(places.len());
        if index == places.len() {
            places.push((Tone::Calm, label, RankSet::new()));
        }
        places[index].2 |= &group.ranks;
    }
    places
}

fn disjoint(candidates: Vec<Candidate>, all: &RankSet) -> Vec<Candidate> {
    let mut left = all.clone();
    let mut classes = Vec::new();
    let (mut failed, mut others) = (RankSet::new(), RankSet::new());
    for (tone, label, ranks) in candidates {
        let ranks = &ranks & &left;
        if ranks.is_empty() {
            continue;
        }
        left = &left - &ranks;
        match tone {
            Tone::Alarm if classes.len() >= MOST_CLASSES / 2 => failed |= &ranks,
            _ if classes.len() >= MOST_CLASSES => others |= &ranks,
            _ => classes.push((tone, label, ranks)),
        }
    }
    let rest = [
        (Tone::Alarm, "with further causes".to_owned(), failed),
        (Tone::Calm, "in further classes".to_owned(), others),
        (Tone::Quiet, "nothing reported".to_owned(), left),
    ];
    classes.extend(rest.into_iter().filter(|(_, _, ranks)| !ranks.is_empty()));
    classes
}
