//! STAT's `.dot`: a prefix tree with a set of ranks on each edge.

use std::collections::HashMap;

use wavetrap_logs::{MOST_FRAMES, hex, pattern};
use wavetrap_model::{Evidence, Facts, Frame, HOST, RankSet, Sample};

/// The outermost frames of every thread but the main one.
const THREAD_STARTS: &[&str] =
    &["clone", "clone3", "__clone", "__clone3", "start_thread", "thread_start"];

struct Edge<'a> {
    from: &'a str,
    to: &'a str,
    ranks: RankSet,
    threads: u64,
    line: u64,
}

pub fn read(path: &str, content: &[u8], facts: &mut Facts) -> Result<(), String> {
    let text = String::from_utf8_lossy(content);
    if !text.trim_end().ends_with('}') {
        return Err("STAT's graph is truncated: copy the file again".to_owned());
    }
    let (mut frames, mut edges) = (HashMap::new(), Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        let Some(found) = pattern!(r"^\s*(-?[0-9]+)(?: -> (-?[0-9]+))? \[").captures(line) else {
            continue;
        };
        let id = |group| found.get(group).map(|id| id.as_str());
        let attributes = attributes(line);
        match (id(1), id(2)) {
            (Some(from), Some(to)) => edges.push(edge(from, to, number, &attributes)),
            (Some(id), None) => drop(frames.insert(id, frame(&attributes))),
            _ => {}
        }
    }
    let incoming: HashMap<&str, &Edge<'_>> = edges.iter().map(|edge| (edge.to, edge)).collect();
    let mut onward: HashMap<&str, (RankSet, u64)> = HashMap::new();
    for edge in &edges {
        let (ranks, threads) = onward.entry(edge.from).or_default();
        *ranks |= &edge.ranks;
        *threads = threads.saturating_add(edge.threads);
    }
    for edge in &edges {
        let (ranks, count) = match onward.get(edge.to) {
            Some((ranks, threads)) => (&edge.ranks - ranks, edge.threads.saturating_sub(*threads)),
            None => (edge.ranks.clone(), edge.threads),
        };
        if ranks.is_empty() && (count == 0 || !edge.ranks.is_empty()) {
            continue;
        }
        let chain = std::iter::successors(Some(edge), |edge| incoming.get(edge.from).copied());
        let stack: Vec<Frame> =
            chain.take(MOST_FRAMES).filter_map(|edge| frames.get(edge.to).cloned()).collect();
        let starts_thread = |frame: &Frame| {
            frame.function.as_deref().is_some_and(|name| THREAD_STARTS.contains(&name))
        };
        facts.samples.push(Sample {
            is_main: !stack.iter().rev().take(2).any(starts_thread),
            vendor: Some(HOST),
            frames: stack.into(),
            count: count.max(ranks.len()).min(u32::MAX.into()),
            ranks,
            evidence: Some(Evidence { path: path.into(), line: Some(edge.line) }),
            ..Sample::default()
        });
    }
    Ok(())
}

fn attributes(line: &str) -> HashMap<&str, String> {
    let pairs = pattern!(r#"([a-z]+)="((?:[^"\\]|\\.)*)""#).captures_iter(line);
    let pairs =
        pairs.map(|found| found.extract().1).filter(|[_, value]| !["", "(null)"].contains(value));
    let plain = |value| pattern!(r"\\(.)").replace_all(value, "$1").replace("&amp;", "&");
    pairs.map(|[name, value]| (name, plain(value))).collect()
}

/// Before version 3, all was in the label: `function@file:line`.
fn frame(attributes: &HashMap<&str, String>) -> Frame {
    let get = |name| attributes.get(name).map(String::as_str);
    let label = get("label").unwrap_or_default();
    let (name, place) = label.split_once('@').unwrap_or((label, ""));
    let (file, line) = place.rsplit_once(':').unzip();
    Frame {
        function: get("function")
            .or(Some(name))
            .filter(|name| !["", "??", "?"].contains(name))
            .map(str::to_owned),
        file: get("source").or(file).filter(|file| *file != "?").map(str::to_owned),
        line: get("line")
            .or(line)
            .and_then(|line| line.trim_start_matches(':').parse().ok())
            .filter(|line| *line != 0),
        module: get("module").map(str::to_owned),
        offset: get("offset").and_then(|offset| hex(offset.trim_start_matches('+'))),
        ..Frame::default()
    }
}

/// An edge that has only a count and one rank (`-U`) gives that one.
fn edge<'a>(from: &'a str, to: &'a str, line: u64, attributes: &HashMap<&str, String>) -> Edge<'a> {
    let get = |name| attributes.get(name).map(String::as_str);
    let listed = |name| RankSet::parse(&pattern!(r"\[([0-9, -]+)\]").captures(get(name)?)?[1]);
    let ranks = listed("bv")
        .or_else(|| RankSet::parse(get("rep")?))
        .or_else(|| listed("label"))
        .unwrap_or_default();
    let threads = get("tcount").or(get("count")).and_then(|count| count.parse().ok());
    Edge { from, to, threads: threads.unwrap_or(ranks.len()), ranks, line }
}
