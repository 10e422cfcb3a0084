//! Timeouts and broken connections in gloo, HCCL, NCCL, MPI and PyTorch's store.

use wavetrap_model::{Collective, Event, Facts, Kind, RankSet, Witness};

use crate::{Line, Rule, number, pattern};

pub const RULES: &[Rule] = &[
    ("failed to pass monitoredBarrier", monitored_barrier),
    ("successfully reached monitoredBarrier", barrier_broken),
    ("Timed out waiting ", gloo_timeout),
    ("Application timeout caused pair closure", gloo_timeout),
    ("Connection closed by peer", gloo_peer),
    ("Connection reset by peer", gloo_peer),
    ("wait execution of the Notify register times out", hccl_timeout),
    ("Communication_Error_Get_Socket", hccl_timeout),
    ("Getting socket times out", hccl_timeout),
    ("ncclRemoteError", nccl_peer),
    ("remote process exited or there was a network error", nccl_peer),
    ("NCCL communicator was aborted", nccl_peer),
    ("Got completion from peer ", failed_transfer),
    ("DistNetworkError: ", store),
    ("DistStoreError: ", store),
    ("RendezvousConnectionError: ", store),
];

fn waited(line: &Line<'_>, library: &str, collective: Collective) -> Event {
    Event {
        detail: Some(library.to_owned()),
        collective: Some(Box::new(collective)),
        ..line.event(Kind::CollectiveTimeout, Witness::Waited, None)
    }
}

fn peer_lost(line: &Line<'_>, library: &str, message: &str) -> Event {
    Event {
        detail: Some(library.to_owned()),
        message: Some(message.to_owned()),
        ..line.event(Kind::CommunicationError, Witness::PeerLost, None)
    }
}

fn monitored_barrier(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"Ranks? ([0-9, ]+) failed to pass monitoredBarrier in ([0-9]+) ms")
        .captures(line.text)?;
    let collective = Collective {
        operation: Some("monitored_barrier".into()),
        // Only the group's first rank checks the others.
        group_rank: Some(0),
        waited_ms: number(&found, 2),
        absent: RankSet::parse(&found[1])?,
        ..Collective::default()
    };
    facts.add(waited(line, "gloo", collective));
    Some(())
}

fn barrier_broken(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    facts.add(peer_lost(line, "gloo", "successfully reached monitoredBarrier"));
    Some(())
}

fn gloo_timeout(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let said =
        pattern!(r"Timed out waiting ([0-9]+)ms for (?:send|recv) operation|caused pair closure");
    let found = said.captures(line.text)?;
    let collective = Collective { waited_ms: number(&found, 1), ..Collective::default() };
    facts.add(Event { message: Some(found[0].to_owned()), ..waited(line, "gloo", collective) });
    Some(())
}

fn gloo_peer(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"gloo/transport/.*(Connection (?:closed|reset) by peer)").captures(line.text)?;
    facts.add(peer_lost(line, "gloo", &found[1]));
    Some(())
}

/// The "remote rank" that HCCL names is the neighbour in its algorithm, which may only be waiting too.
fn hccl_timeout(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    if !pattern!(r"EI000[26]").is_match(line.text) {
        return None;
    }
    let tag = pattern!(r"tag\[(?:Hcom)?([A-Za-z]+)_").captures(line.text);
    let operation = tag.map(|tag| tag[1].to_owned());
    let mut event = waited(line, "HCCL", Collective { operation, ..Collective::default() });
    let pid = pattern!(r"\[PID: ?([0-9]+)\]").captures(line.text).and_then(|pid| number(&pid, 1));
    event.process.pid = pid.or(event.process.pid);
    facts.add(event);
    Some(())
}

fn nccl_peer(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let said = pattern!(
        r"remote process exited or there was a network error|NCCL communicator was aborted|ncclRemoteError:"
    );
    let message = said.find(line.text)?.as_str().trim_end_matches(':');
    facts.add(peer_lost(line, "NCCL", message));
    Some(())
}

/// The adapter gives up alike on a peer that has died and on a link that has failed.
fn failed_transfer(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"([A-Za-z0-9._-]+):[0-9]+:[0-9]+ \[[0-9]+\] .*Got completion from peer ([^\s<]+)\S* with (?:status=|error )(\w+)"
    )
    .captures(line.text)?;
    let mut event = line.event(Kind::Notice, Witness::Context, None);
    event.note(format!(
        "NCCL's first failed transfer was between {} and {} (status {}): either that peer had ended, or the link is bad.",
        &found[1], &found[2], &found[3]
    ));
    facts.add(event);
    Some(())
}

fn store(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let raised =
        pattern!(r"^(?:[a-z_.]+\.)?(?:Dist(?:Network|Store)|RendezvousConnection)Error: (.*)");
    let message = raised.captures(line.text)?.get(1)?.as_str();
    // Failing to listen is this process's own problem.
    if message.contains("listen") {
        return None;
    }
    if message.contains("waiting for clients") {
        let meeting =
            Collective { operation: Some("the rendezvous".into()), ..Collective::default() };
        let mut event = waited(line, "store", meeting);
        event.note(message.to_owned());
        facts.add(event);
    } else {
        facts.add(peer_lost(line, "store", message));
    }
    Some(())
}
