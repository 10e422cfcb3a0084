//! A graph of waits, and the parts of it that can never go on. Every step takes linear time.

use std::collections::VecDeque;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// It is not known to wait.
    Nothing,
    All,
    Any,
    /// It will never act again.
    Ended,
}

/// Nodes are numbered as they are added, and an edge may lead to one that is added later.
#[derive(Default)]
pub struct Graph {
    pub needs: Vec<Needs>,
    ends: Vec<u32>,
    targets: Vec<u32>,
}

impl Graph {
    pub fn add(&mut self, needs: Needs, targets: impl IntoIterator<Item = u32>) {
        self.targets.extend(targets);
        self.ends.push(self.targets.len() as u32);
        self.needs.push(needs);
    }

    pub fn awaited(&self, node: u32) -> &[u32] {
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.targets[start as usize..self.ends[node as usize] as usize]
    }

    fn nodes(&self) -> std::ops::Range<u32> {
        0..self.needs.len() as u32
    }

    /// Whether each node stays stuck, even if every one that can go on does all that it is asked.
    pub fn stuck(&self) -> Vec<bool> {
        // Each node's waiters, as a list that runs through the edges.
        let (mut first, mut links) = (vec![NONE; self.needs.len()], Vec::new());
        for node in self.nodes() {
            for target in self.awaited(node) {
                let next = std::mem::replace(&mut first[*target as usize], links.len() as u32);
                links.push((node, next));
            }
        }
        let lacks = |node: u32| match self.needs[node as usize] {
            Needs::Nothing => 0,
            Needs::All => self.awaited(node).len() as u32,
            Needs::Any | Needs::Ended => 1,
        };
        let mut lacking: Vec<u32> = self.nodes().map(lacks).collect();
        let mut free: Vec<u32> = self.nodes().filter(|node| lacking[*node as usize] == 0).collect();
        while let Some(node) = free.pop() {
            let mut link = first[node as usize];
            while let Some(&(waiter, next)) = links.get(link as usize) {
                let count = &mut lacking[waiter as usize];
                free.extend((*count == 1).then_some(waiter));
                (*count, link) = (count.saturating_sub(1), next);
            }
        }
        lacking.into_iter().map(|count| count > 0).collect()
    }

    /// The sets of stuck nodes that wait for no stuck node outside themselves, by Tarjan's method.
    pub fn knots(&self, stuck: &[bool]) -> Vec<Vec<u32>> {
        let size = self.needs.len();
        let (mut order, mut low, mut set) = (vec![NONE; size], vec![NONE; size], vec![NONE; size]);
        let (mut open, mut knots, mut count) = (Vec::new(), Vec::new(), 0);
        let mut path: Vec<(u32, usize)> = Vec::new();
        for start in self.nodes().filter(|node| stuck[*node as usize]) {
            path.extend((order[start as usize] == NONE).then_some((start, 0)));
            while let Some((node, edge)) = path.pop() {
                let at = node as usize;
                if edge == 0 {
                    (order[at], low[at], count) = (count, count, count + 1);
                    open.push(node);
                }
                if let Some(&target) = self.awaited(node).get(edge) {
                    path.push((node, edge + 1));
                    let to = target as usize;
                    if stuck[to] && order[to] == NONE {
                        path.push((target, 0));
                    } else if stuck[to] && set[to] == NONE {
                        low[at] = low[at].min(order[to]);
                    }
                    continue;
                }
                if let Some(&(parent, _)) = path.last() {
                    low[parent as usize] = low[parent as usize].min(low[at]);
                }
                if low[at] == order[at] {
                    let from = open.iter().rposition(|it| *it == node).unwrap_or(0);
                    open[from..].iter().for_each(|member| set[*member as usize] = node);
                    let mut targets = open[from..].iter().flat_map(|member| self.awaited(*member));
                    if targets.all(|it| !stuck[*it as usize] || set[*it as usize] == node) {
                        knots.push(open[from..].to_vec());
                    }
                    open.truncate(from);
                }
            }
        }
        knots.iter_mut().for_each(|knot| knot.sort_unstable());
        knots.sort_unstable();
        knots
    }

    /// The shortest way from a stuck node back to itself.
    pub fn cycle(&self, start: u32, stuck: &[bool]) -> Vec<u32> {
        let (mut before, mut queue) = (vec![NONE; self.needs.len()], VecDeque::from([start]));
        while let Some(node) = queue.pop_front() {
            for &target in self.awaited(node).iter().filter(|it| stuck[**it as usize]) {
                if target == start {
                    let back = |node: &u32| (*node != start).then(|| before[*node as usize]);
                    let mut cycle: Vec<u32> = std::iter::successors(Some(node), back).collect();
                    cycle.reverse();
                    return cycle;
                }
                if before[target as usize] == NONE {
                    before[target as usize] = node;
                    queue.push_back(target);
                }
            }
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::Needs::*;
    use super::*;

    fn knots(nodes: &[(Needs, &[u32])]) -> Vec<Vec<u32>> {
        let mut graph = Graph::default();
        nodes.iter().for_each(|(needs, targets)| graph.add(*needs, targets.iter().copied()));
        graph.knots(&graph.stuck())
    }

    #[test]
    fn only_what_waits_for_itself_is_a_knot() {
        assert_eq!(knots(&[(All, &[1, 2]), (All, &[2]), (All, &[3]), (All, &[1])]), [[1, 2, 3]]);
        assert_eq!(knots(&[(All, &[1, 2]), (All, &[0]), (Nothing, &[])]), [[0, 1]]);
        assert_eq!(knots(&[(Any, &[1, 2]), (All, &[0]), (Nothing, &[])]), [[0; 0]; 0]);
        assert_eq!(knots(&[(All, &[1]), (All, &[2]), (Ended, &[])]), [[2]]);
    }

    #[test]
    fn a_ring_of_a_million_needs_no_deep_stack() {
        let mut graph = Graph::default();
        (0..1_000_000).for_each(|node| graph.add(All, [(node + 1) % 1_000_000]));
        assert_eq!(graph.cycle(5, &graph.stuck()).len(), 1_000_000);
        assert_eq!(graph.knots(&graph.stuck()).len(), 1);
    }
}
