//! Whom each rank waits for, from what all of them have asked of MPI.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wavetrap_model::{Channel, MpiCall, MpiState, Operation, RankSet, WaitEdge};

use super::knots::{Graph, Needs};
use super::messages::balance;

const NONE: u32 = u32::MAX;
/// Bounds the graph's size when ranks have many collectives outstanding.
const MOST_CROWD_EDGES: usize = 1 << 23;

type Balance = Option<Rc<[(i32, i64)]>>;

/// What the stacks add to the records.
pub struct Stacks {
    pub finalizing: RankSet,
    /// The ranks with a thread that might yet send.
    pub unsettled: RankSet,
    /// The job was seen to stand still, so a wait counts even if message counts do not prove it.
    pub has_stood: bool,
}

/// An operation that is not done, and the node that it waits for.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub call: &'a MpiCall,
    pub operation: &'a Operation,
    pub target: u32,
    /// The peer's message counts show that the operation has no match.
    pub is_proven: bool,
}

/// Several ranks that others wait for as one: the senders of a wildcard, or a collective's absentees.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Crowd {
    group: u64,
    collective: Option<u64>,
    needs_all: bool,
}

pub struct Mpi<'a> {
    pub states: &'a [(RankSet, Arc<MpiState>)],
    state_of: Vec<u32>,
    /// The members of each group but the world, by their numbers in it.
    members: FxHashMap<u64, FxHashMap<i64, u32>>,
    pub stacks: Stacks,
    /// The nodes from this number on are crowds.
    pub size: u32,
    crowds: RefCell<(Vec<Crowd>, FxHashMap<Crowd, u32>)>,
    balances: RefCell<FxHashMap<(u32, u32, u64, i64), Balance>>,
    pub graph: Graph,
}

impl<'a> Mpi<'a> {
    pub fn new(states: &'a [(RankSet, Arc<MpiState>)], stacks: Stacks) -> Option<Self> {
        let worlds = states.iter().filter_map(|(_, state)| state.group(MpiState::WORLD));
        let size =
            worlds.map(|world| world.size).max().filter(|size| *size <= RankSet::MAX_RANK)?;
        let (mut state_of, mut members) = (vec![NONE; size as usize], FxHashMap::default());
        for (index, (ranks, state)) in (0..).zip(states) {
            for rank in ranks.iter() {
                // A rank beyond the world's size means non-MPI numbering, or several worlds.
                *state_of.get_mut(rank as usize)? = index;
                for group in state.groups.iter().filter(|group| group.id != MpiState::WORLD) {
                    let known: &mut FxHashMap<_, _> = members.entry(group.id).or_default();
                    known.insert(i64::from(rank).wrapping_add(group.offset), rank);
                }
            }
        }
        let (crowds, balances, graph) = Default::default();
        let mut mpi = Self { states, state_of, members, stacks, size, crowds, balances, graph };
        mpi.graph = mpi.build();
        Some(mpi)
    }

    fn build(&self) -> Graph {
        let (mut graph, mut needs, mut edges) = (Graph::default(), Vec::new(), 0);
        for rank in 0..self.size {
            let how = self.needs_into(rank, &mut needs);
            graph.add(how, needs.iter().map(|need| need.target));
        }
        for crowd in &self.crowds.borrow().0 {
            let is_missing = |rank: &u32| {
                crowd.collective.is_none_or(|it| self.entered(*rank, crowd.group) < Some(it))
            };
            let members = self.members_of(crowd.group).filter(|_| edges < MOST_CROWD_EDGES);
            let (members, is_whole) = members.unwrap_or_default();
            edges += members.len();
            let missing: Vec<u32> = members.into_iter().filter(is_missing).collect();
            let how = match crowd.needs_all {
                true => Needs::All,
                false if is_whole && !missing.is_empty() => Needs::Any,
                false => Needs::Nothing,
            };
            graph.add(how, missing);
        }
        graph
    }

    pub fn state(&self, rank: u32) -> Option<&'a MpiState> {
        Some(&self.states.get(*self.state_of.get(rank as usize)? as usize)?.1)
    }

    /// The known members of a group, and whether that is all of them.
    pub fn members_of(&self, group: u64) -> Option<(Vec<u32>, bool)> {
        if group == MpiState::WORLD {
            return Some(((0..self.size).collect(), true));
        }
        let mut members: Vec<u32> = self.members.get(&group)?.values().copied().collect();
        members.sort_unstable();
        let size = self.state(*members.first()?)?.group(group)?.size;
        let is_whole = members.len() == size as usize;
        Some((members, is_whole))
    }

    /// The number of the last collective that a rank has entered in a group.
    fn entered(&self, rank: u32, group: u64) -> Option<u64> {
        Some(self.state(rank)?.group(group)?.collectives.last()?.number)
    }

    /// A rank's own number in a group.
    pub fn number_in(&self, rank: u32, group: u64) -> Option<i64> {
        let offset =
            if group == MpiState::WORLD { 0 } else { self.state(rank)?.group(group)?.offset };
        i64::from(rank).checked_add(offset)
    }

    pub fn member(&self, group: u64, number: i64) -> Option<u32> {
        match group {
            MpiState::WORLD => u32::try_from(number).ok().filter(|rank| *rank < self.size),
            _ => self.members.get(&group)?.get(&number).copied(),
        }
    }

    pub fn peer(&self, rank: u32, group: u64, offset: i64) -> Option<u32> {
        self.member(group, self.number_in(rank, group)?.checked_add(offset)?)
    }

    /// What `rank` has posted to `peer` and for it.
    pub fn channel(&self, rank: u32, peer: u32, group: u64) -> Option<&'a Channel> {
        let offset = self.number_in(peer, group)?.checked_sub(self.number_in(rank, group)?)?;
        self.state(rank)?.channel(group, offset)
    }

    /// The unmatched messages from `sender` to `receiver`: see [`balance`].
    pub fn balance(&self, sender: u32, receiver: u32, group: u64) -> Balance {
        let (from, to) = (self.state(sender)?, self.state(receiver)?);
        let offset =
            self.number_in(receiver, group)?.checked_sub(self.number_in(sender, group)?)?;
        let key = (self.state_of[sender as usize], self.state_of[receiver as usize], group, offset);
        let compute = || {
            // A wildcard that has been served has taken a message, and nobody knows which.
            let open = to.calls.iter().flat_map(|call| &call.operations).filter(|it| {
                matches!(it, Operation::Receive { group: own, offset, tag, is_probe: false }
                    if *own == Some(group) && (offset.is_none() || tag.is_none()))
            });
            let is_alone = to.calls.iter().all(|call| call.operations.len() == 1);
            let open = if is_alone { open.count() as u64 } else { 0 };
            let wildcards = to.group(group).map_or(0, |it| it.wildcards);
            (!from.is_partial && !to.is_partial && wildcards == open).then_some(())?;
            let none = Channel::default();
            let sent = &from.channel(group, offset).unwrap_or(&none).sent;
            balance(sent, &to.channel(group, -offset).unwrap_or(&none).received).map(Rc::from)
        };
        self.balances.borrow_mut().entry(key).or_insert_with(compute).clone()
    }

    fn crowd(&self, crowd: Crowd) -> u32 {
        let (list, numbers) = &mut *self.crowds.borrow_mut();
        *numbers.entry(crowd).or_insert_with(|| {
            list.push(crowd);
            self.size + list.len() as u32 - 1
        })
    }

    /// `Err` says whether an operation that waits for nobody is known to be matched.
    fn need(
        &self,
        rank: u32,
        call: &'a MpiCall,
        operation: &'a Operation,
    ) -> Result<Need<'a>, bool> {
        let need = |target, is_proven| Ok(Need { call, operation, target, is_proven });
        let surplus = |sender, receiver, group, tag| {
            let balance = self.balance(sender, receiver, group)?;
            Some(balance.iter().find(|it| it.0 == tag).map_or(0, |it| it.1))
        };
        // The counts do not say which of several like requests is the one that lacks its match.
        let is_this_one = |unmatched: i64| {
            let siblings = call.operations.iter().filter(|_| call.needs_any);
            let like = call.rivals.iter().chain(siblings).filter(|it| *it == operation).count();
            unmatched > like as i64 - i64::from(call.needs_any)
        };
        match *operation {
            Operation::Send { group: Some(group), offset, tag } => {
                let peer = self.peer(rank, group, offset).ok_or(false)?;
                match surplus(rank, peer, group, tag) {
                    Some(..=0) => Err(true),
                    known => need(peer, known.is_some_and(is_this_one)),
                }
            }
            Operation::Receive { group: Some(group), offset: Some(offset), tag, is_probe } => {
                let peer = self.peer(rank, group, offset).ok_or(false)?;
                match tag.and_then(|tag| surplus(peer, rank, group, tag)) {
                    Some(surplus) if surplus >= i64::from(is_probe) => Err(true),
                    known => need(peer, known.is_some_and(|it| is_probe || is_this_one(-it))),
                }
            }
            Operation::Receive { group: Some(group), offset: None, .. } => {
                need(self.crowd(Crowd { group, collective: None, needs_all: false }), false)
            }
            Operation::Collective { group: Some(group), ref name, number, root } => {
                let name = name.to_lowercase();
                let spreads =
                    name.ends_with("bcast") || (root.is_some() && name.contains("scatter"));
                let root = root.and_then(|root| self.member(group, root.into()));
                if let Some(root) =
                    root.filter(|it| spreads && self.entered(*it, group) < Some(number))
                {
                    return need(root, true);
                }
                // These may return before all have entered, so only one of the absent is needed.
                let is_loose =
                    spreads || root.is_some_and(|root| root != rank) || name.ends_with("scan");
                let needs_all = !is_loose && !name.ends_with(['v', 'w']);
                need(self.crowd(Crowd { group, collective: Some(number), needs_all }), true)
            }
            _ => Err(false),
        }
    }

    /// Adds what a call waits for to `into`, and returns whether it needs all of that or any.
    fn needs_of_call(&self, rank: u32, call: &'a MpiCall, into: &mut Vec<Need<'a>>) -> Needs {
        // These only post, or copy into a buffer.
        if ["MPI_I", "MPI_Bsend"].iter().any(|start| call.name.starts_with(start))
            || call.name.ends_with("_init")
        {
            return Needs::Nothing;
        }
        let (start, mut has_unknown, mut has_matched) = (into.len(), call.has_unknown, false);
        for operation in &call.operations {
            match self.need(rank, call, operation) {
                Ok(need) if need.is_proven || self.stacks.has_stood => into.push(need),
                Err(true) => has_matched = true,
                _ => has_unknown = true,
            }
        }
        // A send may be done though nobody has received it, and so may whatever is not proven.
        let is_sure =
            |need: &Need<'_>| need.is_proven && !matches!(need.operation, Operation::Send { .. });
        if !call.needs_any && into[start..].iter().any(is_sure) {
            let mut index = 0..;
            into.retain(|need| index.next() < Some(start) || is_sure(need));
            return Needs::All;
        }
        if has_unknown || (call.needs_any && has_matched) || into.len() == start {
            into.truncate(start);
            return Needs::Nothing;
        }
        if into.len() == start + 1 { Needs::All } else { Needs::Any }
    }

    fn needs_into(&self, rank: u32, into: &mut Vec<Need<'a>>) -> Needs {
        into.clear();
        let calls = self.state(rank).map_or(&[][..], |state| &state.calls);
        if self.stacks.finalizing.contains(rank) {
            return Needs::Ended;
        }
        if self.state(rank).is_some_and(|it| it.is_threaded) && self.stacks.unsettled.contains(rank)
        {
            return Needs::Nothing;
        }
        let mut how = Needs::Nothing;
        for call in calls {
            how = self.needs_of_call(rank, call, into);
            if how == Needs::Nothing {
                into.clear();
                return how;
            }
        }
        // Whichever of its threads is freed may free the others.
        if calls.len() > 1 { Needs::Any } else { how }
    }

    pub fn needs(&self, rank: u32) -> Vec<Need<'a>> {
        let mut needs = Vec::new();
        self.needs_into(rank, &mut needs);
        needs
    }

    /// The ranks that a node stands for.
    pub fn ranks_of(&self, node: u32) -> RankSet {
        match node < self.size {
            true => (node..=node).into(),
            false => self.graph.awaited(node).iter().copied().collect(),
        }
    }

    /// `MPI_COMM_WORLD`, or the call that made it.
    pub fn name_of(&self, rank: u32, group: u64) -> String {
        match self.state(rank).and_then(|state| state.group(group)?.maker.as_ref()) {
            Some((call, site)) => {
                let place = site.as_ref().and_then(|site| site.frame().short_place());
                place.map_or(call.clone(), |place| format!("{call} at {place}"))
            }
            None => "MPI_COMM_WORLD".to_owned(),
        }
    }

    pub fn edge(&self, rank: u32, need: &Need<'_>) -> WaitEdge {
        let (group, tag) = match *need.operation {
            Operation::Send { group, tag, .. } => (group, Some(tag)),
            Operation::Receive { group, tag, .. } => (group, tag),
            Operation::Collective { group, .. } => (group, None),
        };
        let (ranks, is_crowd) = (RankSet::from(rank..=rank), need.target >= self.size);
        let awaited = self.ranks_of(need.target);
        WaitEdge {
            for_ranks: if is_crowd { &awaited - &ranks } else { awaited },
            ranks,
            call: need.call.name.clone(),
            is_for_any: is_crowd && self.graph.needs[need.target as usize] != Needs::All,
            tag,
            communicator: group.map(|group| self.name_of(rank, group)),
            ..WaitEdge::default()
        }
    }

    /// The edges of `ranks`, those with one call and target as one.
    pub fn edges(&self, ranks: impl Iterator<Item = u32>) -> Vec<WaitEdge> {
        const MOST: usize = 64;
        let (mut edges, mut known) = (Vec::<WaitEdge>::new(), FxHashMap::default());
        let mut needs = Vec::new();
        for rank in ranks.filter(|rank| *rank < self.size) {
            self.needs_into(rank, &mut needs);
            for need in &needs {
                let is_crowd = need.target >= self.size;
                let key =
                    (need.target, &need.call.name, (!is_crowd).then_some((rank, need.operation)));
                match known.get(&key) {
                    Some(&at) => edges[at as usize].ranks.insert(rank),
                    None if edges.len() == MOST => return edges,
                    None => {
                        known.insert(key, edges.len() as u32);
                        edges.push(self.edge(rank, need));
                    }
                }
            }
        }
        edges.retain(|edge| !edge.for_ranks.is_empty());
        edges
    }

    /// The ranks that are waited for, if it is known for whom each of `waiting` waits.
    pub fn awaited_by(&self, waiting: &RankSet) -> Option<RankSet> {
        let mut nodes = RankSet::new();
        for rank in waiting.iter() {
            let needs = *self.graph.needs.get(rank as usize).filter(|_| rank < self.size)?;
            (needs != Needs::Nothing).then_some(())?;
            nodes.extend(self.graph.awaited(rank).iter().copied());
        }
        let mut awaited = RankSet::new();
        for node in nodes.iter() {
            awaited.extend(self.ranks_of(node).iter());
        }
        Some(awaited)
    }
}

#[cfg(test)]
mod tests {
    use wavetrap_model::{MpiGroup, Posted};

    use super::*;

    /// Two ranks have each sent one message and asked for two, and are in the same call.
    fn are_stuck(name: &str, rivals: usize) -> bool {
        let posted = |count: u64| Posted {
            count,
            tags: Posted::mixed(5).wrapping_mul(count),
            recent: vec![(5, None)],
        };
        let state = |rank: u32| {
            let (group, offset) = (MpiState::WORLD, 1 - 2 * i64::from(rank));
            let receive = Operation::Receive {
                group: Some(group),
                offset: Some(offset),
                tag: Some(5),
                is_probe: false,
            };
            let (operations, rivals) = (vec![receive.clone()], vec![receive; rivals]);
            let state = MpiState {
                calls: vec![MpiCall {
                    name: name.into(),
                    operations,
                    rivals,
                    ..MpiCall::default()
                }],
                groups: vec![MpiGroup { id: group, size: 2, ..MpiGroup::default() }],
                channels: vec![Channel { group, offset, sent: posted(1), received: posted(2) }],
                ..MpiState::default()
            };
            ((rank..=rank).into(), Arc::new(state))
        };
        let stacks =
            Stacks { finalizing: RankSet::new(), unsettled: RankSet::new(), has_stood: false };
        Mpi::new(&[state(0), state(1)], stacks).unwrap().graph.stuck()[0]
    }

    #[test]
    fn a_request_that_may_have_its_message_and_a_call_that_only_posts_wait_for_nobody() {
        assert!(are_stuck("MPI_Wait", 0));
        assert!(!are_stuck("MPI_Wait", 1));
        assert!(!are_stuck("MPI_Irecv", 0));
    }
}
