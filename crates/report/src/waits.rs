//! A hang's waits as a graph, for the page and for Graphviz.

use wavetrap_model::{RankSet, WaitEdge};

/// More could not be read in a picture.
const MOST_NODES: usize = 12;

pub struct Node {
    pub name: String,
    /// It takes part in the cause, and does not only queue behind it.
    pub is_cause: bool,
    ranks: RankSet,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// From a waiter to whom it waits for.
    pub arrows: Vec<(usize, usize, String)>,
    pub left_out: usize,
}

impl Graph {
    pub fn new(edges: &[WaitEdge], cause: &RankSet) -> Self {
        let mut graph = Self::default();
        // Waiters first, so that an arrow to several ranks can go to the nodes that they already have.
        let waiters: Vec<_> =
            edges.iter().map(|edge| graph.node(edge.waiter(), &edge.ranks, cause)).collect();
        for (edge, from) in edges.iter().zip(waiters) {
            let (mut rest, mut targets) = (edge.for_ranks.clone(), Vec::new());
            for (index, node) in graph.nodes.iter().enumerate() {
                if !(&node.ranks & &rest).is_empty() {
                    rest = &rest - &node.ranks;
                    targets.push(index);
                }
            }
            if from.is_some() && (!rest.is_empty() || edge.for_thread.is_some()) {
                let name = edge.for_thread.clone().unwrap_or_else(|| rest.describe("rank"));
                targets.extend(graph.node(name, &rest, cause));
            }
            match from.filter(|_| !targets.is_empty()) {
                Some(from) => {
                    graph.arrows.extend(targets.into_iter().map(|to| (from, to, edge.label())))
                }
                None => graph.left_out += 1,
            }
        }
        graph
    }

    fn node(&mut self, name: String, ranks: &RankSet, cause: &RankSet) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name).or_else(|| {
            (self.nodes.len() < MOST_NODES).then_some(())?;
            let is_cause = ranks.is_empty() || !(ranks & cause).is_empty();
            self.nodes.push(Node { name, is_cause, ranks: ranks.clone() });
            Some(self.nodes.len() - 1)
        })
    }
}
