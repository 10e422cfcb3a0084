//! The rows of the prompt's `info queues`.

use std::sync::Arc;

use wavetrap_model::{MpiState, Operation, RankSet};

use super::mpi::{Mpi, Stacks};

const MOST_ROWS: usize = 1000;

/// Ranks, what they do, with whom, the tag and the communicator. `None` if nothing is recorded.
pub fn queues(states: &[(RankSet, Arc<MpiState>)]) -> Option<Vec<Vec<String>>> {
    let stacks = Stacks { finalizing: RankSet::new(), unsettled: RankSet::new(), has_stood: true };
    let mpi = Mpi::new(states, stacks)?;
    let mut rows = Vec::<(RankSet, [String; 4])>::new();
    for rank in (0..mpi.size).filter(|rank| mpi.state(*rank).is_some()) {
        for row in rows_of(&mpi, rank) {
            match rows.iter_mut().find(|(_, known)| *known == row) {
                Some((ranks, _)) => ranks.insert(rank),
                None => rows.push(((rank..=rank).into(), row)),
            }
        }
        if rows.len() >= MOST_ROWS {
            let rest = ["not listed", "", "", ""].map(str::to_owned);
            rows.extend((rank + 1 < mpi.size).then(|| ((rank + 1..=mpi.size - 1).into(), rest)));
            break;
        }
    }
    Some(
        rows.into_iter()
            .map(|(ranks, row)| [ranks.to_string()].into_iter().chain(row).collect())
            .collect(),
    )
}

fn rows_of(mpi: &Mpi<'_>, rank: u32) -> Vec<[String; 4]> {
    let (mut rows, needs) = (Vec::new(), mpi.needs(rank));
    let Some(state) = mpi.state(rank) else { return rows };
    for need in &needs {
        let edge = mpi.edge(rank, need);
        let (what, is_message) = match need.operation {
            Operation::Send { .. } => (" to send", true),
            Operation::Receive { .. } => (" to receive", true),
            Operation::Collective { .. } => ("", false),
        };
        let peers = match edge.is_for_any && is_message {
            true => "any".to_owned(),
            false => edge.for_ranks.to_string(),
        };
        let tag =
            edge.tag.map_or(if is_message { "any" } else { "" }.to_owned(), |it| it.to_string());
        rows.push([
            format!("waits in {}{what}", edge.call),
            peers,
            tag,
            edge.communicator.unwrap_or_default(),
        ]);
    }
    let unexplained = state.calls.iter().filter(|_| needs.is_empty());
    rows.extend(
        unexplained.map(|call| {
            [format!("is in {}", call.name), String::new(), String::new(), String::new()]
        }),
    );
    for channel in &state.channels {
        let Some(peer) = mpi.peer(rank, channel.group, channel.offset) else { continue };
        let balance = mpi.balance(rank, peer, channel.group).unwrap_or_default();
        for (tag, count) in balance.iter().filter(|(_, count)| *count > 0) {
            let what = format!("has sent {count} that nobody has asked for");
            rows.push([what, peer.to_string(), tag.to_string(), mpi.name_of(rank, channel.group)]);
        }
    }
    rows
}
