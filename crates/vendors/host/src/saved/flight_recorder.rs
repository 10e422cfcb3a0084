//! PyTorch's flight recorder: one rank's recent collectives, as a pickle or as JSON.

use serde_json::Value;
use wavetrap_logs::{MOST_FRAMES, number, pattern};
use wavetrap_model::{
    CollectiveTrace, Evidence, Facts, Frame, ProcessId, RankSet, TracedCall, TracedGroup, base_name,
};

use super::pickle;

/// A rank may finish its half of a mismatched call, so the last finished ones are compared too.
const FINISHED_KEPT: usize = 32;
/// Every member gives these the same input. The others may rightly differ.
const SAME_INPUT: &[&str] =
    &["all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base"];

pub fn read(path: &str, content: &[u8], facts: &mut Facts) -> Result<(), String> {
    let dump = match content.first() {
        Some(0x80) => pickle::load(content),
        _ => serde_json::from_slice(content).map_err(|error| error.to_string()),
    };
    let dump = dump.map_err(|cause| format!("a flight-recorder dump that cannot be read: {cause}; copy it again, or go on without this rank"))?;
    let rank = pattern!(r"([0-9]+)(?:\.[A-Za-z]+)*$").captures(base_name(path));
    let rank = rank.and_then(|found| number(&found, 1)).filter(|rank| *rank <= RankSet::MAX_RANK);
    let rank: u32 = rank.ok_or("a flight-recorder dump has its rank only at the end of its file name, and this name has none: rename it, as in trace_3")?;
    let entries = dump["entries"].as_array().map_or(&[][..], Vec::as_slice);
    let groups = groups(&dump, entries);
    let may_be_in = |group: &TracedGroup| group.members.is_empty() || group.members.contains(rank);
    if !groups.is_empty() && !groups.iter().any(may_be_in) {
        return Err(format!(
            "its name ends in {rank}, which is no rank of its process groups: rename it to end in its rank"
        ));
    }
    if let Some(other) = facts.traces.iter().find(|trace| trace.rank == rank) {
        return Err(format!(
            "rank {rank} already has a dump, {}: give the dumps of one run",
            other.evidence
        ));
    }
    let recent = entries.len().saturating_sub(FINISHED_KEPT);
    let kept =
        entries.iter().enumerate().filter(|(index, entry)| *index >= recent || !is_done(entry));
    let calls = kept.filter_map(|(_, entry)| call(entry)).collect();
    facts.identify(&ProcessId::of_rank(rank), &Default::default());
    facts.traces.push(CollectiveTrace { rank, evidence: Evidence::file(path), groups, calls });
    Ok(())
}

/// Under gloo the state never changes. Under NCCL, a call is retired when it times out, too.
fn is_done(entry: &Value) -> bool {
    let is_gloo = entry["profiling_name"].as_str().is_some_and(|name| name.starts_with("gloo:"));
    entry["state"] == "completed" || (is_gloo && entry["retired"] == true)
}

fn group_of(entry: &Value) -> Option<&str> {
    entry["process_group"][0].as_str()
}

fn sequence(entry: &Value) -> Option<u64> {
    entry["collective_seq_id"].as_u64().or(entry["seq_id"].as_u64())
}

/// The JSON form has its counters as strings.
fn counter(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn call(entry: &Value) -> Option<TracedCall> {
    let name = entry["profiling_name"].as_str()?;
    let operation = name.split_once(':').map_or(name, |(_, operation)| operation);
    let peer = pattern!(r"(?:->|<-)([0-9]+)$").captures(operation);
    let frame = |frame: &Value| {
        let line = frame["line"].as_u64().and_then(|line| line.try_into().ok());
        Some(Frame::at(frame["name"].as_str(), frame["filename"].as_str()?, line.unwrap_or(0)))
    };
    let frames = entry["frames"].as_array().into_iter().flatten().take(MOST_FRAMES);
    let payload = || {
        let types =
            entry["input_dtypes"][0].as_str().map_or(String::new(), |name| format!(" of {name}"));
        format!("{}{types}", entry["input_sizes"][0])
    };
    Some(TracedCall {
        group: group_of(entry)?.to_owned(),
        operation: operation.to_owned(),
        sequence: sequence(entry)?,
        is_pairwise: entry["is_p2p"] == true || operation == "coalesced",
        peer: peer.and_then(|found| number(&found, 1)),
        payload: SAME_INPUT.contains(&operation).then(payload),
        is_done: is_done(entry),
        frames: frames.filter_map(frame).collect(),
    })
}

fn groups(dump: &Value, entries: &[Value]) -> Vec<TracedGroup> {
    let numbered = |table: &'_ Value| {
        let mut keys: Vec<_> =
            table.as_object().into_iter().flat_map(|table| table.keys().cloned()).collect();
        keys.sort_by_key(|key| key.parse::<u64>().ok());
        keys
    };
    let (mut names, ids) = (numbered(&dump["pg_config"]), numbered(&dump["pg_status"]));
    // gloo lists the default group alone.
    for name in entries.iter().filter_map(group_of) {
        if !names.iter().any(|known| known == name || (known.is_empty() && name == "0")) {
            names.push(name.to_owned());
        }
    }
    // Counters are kept under ids of the rank's own, which only entries tie to names. But ids and
    // numeric names both rise as groups are made, so lists of one length match in order.
    let is_in_order =
        names.len() == ids.len() && names.iter().all(|name| name.parse::<u64>().is_ok());
    let group = |(position, key): (usize, &String)| {
        // gloo files the default group under an empty name.
        let name = if key.is_empty() { "0" } else { key };
        let own = || entries.iter().filter(|entry| group_of(entry) == Some(name));
        let collectives = || own().filter(|entry| entry["is_p2p"] != true);
        let id = own().find_map(|entry| counter(&entry["pg_id"])).map(|id| id.to_string());
        let id = id.or_else(|| ids.get(position).filter(|_| is_in_order).cloned());
        // Sends and receives write their own numbers into the same counters.
        let status =
            id.filter(|_| own().count() == collectives().count()).map(|id| &dump["pg_status"][id]);
        let counted = |name: &str| counter(&status?[name]);
        let last_entry = collectives().filter_map(sequence).max();
        let unfinished = collectives().filter(|entry| !is_done(entry)).filter_map(sequence).min();
        // Calls can finish out of order, and then the counter passes over one that has not.
        let is_sound = |completed: &u64| {
            (last_entry.is_none() || last_entry == counted("last_enqueued_collective"))
                && unfinished.is_none_or(|first| *completed < first)
        };
        let finished = collectives().filter(|entry| is_done(entry)).filter_map(sequence).max();
        let ranks = &dump["pg_config"][key]["ranks"];
        let list = ranks.as_array().map(|_| ranks.to_string());
        let ranks = ranks.as_str().map(str::to_owned).or(list).unwrap_or_default();
        Some(TracedGroup {
            name: name.to_owned(),
            members: RankSet::parse(ranks.trim_matches(['[', ']'])).unwrap_or_default(),
            enqueued: last_entry.or(counted("last_enqueued_collective")),
            completed: finished.max(counted("last_completed_collective").filter(is_sound)),
        })
    };
    names.iter().enumerate().filter_map(group).collect()
}
