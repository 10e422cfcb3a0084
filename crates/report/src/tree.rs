//! The groups of a report as one prefix tree, from the outermost frame inwards.

use std::collections::HashMap;

use wavetrap_model::{Frame, Granularity, Group, HOST, RankSet, base_name, counted};

/// What makes two frames one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MergeBy {
    Function,
    #[default]
    Line,
}

pub struct Node {
    /// An earlier node. `None` for an outermost frame.
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub frame: Frame,
    /// The first of the frames that it merges, with all that is known of it.
    pub original: Frame,
    pub ranks: RankSet,
    /// The threads that pass through it, in the sample that has the most.
    pub count: u64,
    pub rounds: RankSet,
    /// The states of the threads whose innermost frame it is, each with how many are in it.
    pub states: Vec<(String, u64)>,
    counts: HashMap<u32, u64>,
    is_helper: bool,
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
}

impl Tree {
    /// `shown` picks a group's frames, innermost first.
    pub fn new<'a>(
        groups: impl Iterator<Item = &'a Group>,
        by: MergeBy,
        shown: impl Fn(&'a Group) -> Vec<&'a Frame>,
    ) -> Self {
        let mut tree = Self::default();
        let (mut known, unknown) = (HashMap::new(), Frame::default());
        let granularity =
            if by == MergeBy::Line { Granularity::Line } else { Granularity::Function };
        for group in groups {
            let mut parent = None;

            let frames = Some(shown(group)).filter(|frames| !frames.is_empty());
            for original in frames.unwrap_or_else(|| vec![&unknown]).into_iter().rev() {
                let key = (parent, group.vendor == Some(HOST), original.key(granularity));
                let index = *known
                    .entry(key)
                    .or_insert_with(|| tree.add(parent, merged(original, by), original));
                tree.nodes[index].pass(group);
                parent = Some(index);
            }
            if let Some((leaf, state)) = parent.zip(group.state.as_ref()) {
                let states = &mut tree.nodes[leaf].states;
                match states.iter_mut().find(|(known, _)| known == state) {
                    Some((_, count)) => *count += group.count,
                    None => states.push((state.clone(), group.count)),
                }
            }
        }
        tree.sort();
        tree
    }

    /// Every frame of the groups that are not idle, or with `full` of all.
    pub fn whole(groups: &[Group], by: MergeBy, full: bool) -> Self {
        let groups = groups.iter().filter(|group| full || !group.is_idle);
        Self::new(groups, by, |group| group.frames.iter().collect())
    }

    /// A node, and those below it that all of its threads pass through.
    pub fn run(&self, first: usize) -> Vec<usize> {
        let next = |index: &usize| match self.nodes[*index].children[..] {
            [only] if self.nodes[only].count == self.nodes[*index].count => Some(only),
            _ => None,
        };
        std::iter::successors(Some(first), next).collect()
    }

    fn add(&mut self, parent: Option<usize>, frame: Frame, original: &Frame) -> usize {
        let index = self.nodes.len();
        parent.map_or(&mut self.roots, |parent| &mut self.nodes[parent].children).push(index);
        self.nodes.push(Node {
            parent,
            children: Vec::new(),
            frame,
            original: original.clone(),
            ranks: RankSet::new(),
            count: 0,
            rounds: RankSet::new(),
            states: Vec::new(),
            counts: HashMap::new(),
            is_helper: true,
        });
        index
    }

    /// The smallest branch first, since that is where the odd rank is.
    fn sort(&mut self) {
        let key = |node: &Node| {
            (node.is_helper, node.ranks.len(), node.count, node.frame.line, node.ranks.first())
        };
        let keys: Vec<_> = self.nodes.iter().map(key).collect();
        self.roots.sort_by_key(|root| keys[*root]);
        for node in &mut self.nodes {
            node.children.sort_by_key(|child| keys[*child]);
        }
    }
}

impl Node {
    /// Its ranks, its threads if they are more, and its samples if they are not all `rounds`.
    pub fn members(&self, rounds: u32) -> Vec<String> {
        let seen = self.rounds.len();
        let parts = [
            (!self.ranks.is_empty()).then(|| self.ranks.describe("rank")),
            (self.count > self.ranks.len()).then(|| counted(self.count, "thread")),
            (seen < u64::from(rounds)).then(|| format!("in {seen} of {rounds} samples")),
        ];
        parts.into_iter().flatten().collect()
    }

    fn pass(&mut self, group: &Group) {
        self.ranks |= &group.ranks;
        self.is_helper &= group.vendor == Some(HOST) && !group.is_main;
        self.rounds |= &group.rounds;
        for round in group.rounds.iter() {
            let count = self.counts.entry(round).or_default();
            *count += group.count;
            self.count = self.count.max(*count);
        }
    }
}

fn merged(frame: &Frame, by: MergeBy) -> Frame {
    Frame {
        function: frame.function.clone(),
        file: frame.file.clone(),
        line: frame.line.filter(|_| by == MergeBy::Line),
        module: frame.module.as_deref().map(|module| base_name(module).to_owned()),
        offset: frame.offset.filter(|_| frame.function.is_none() && by == MergeBy::Line),
        ..Frame::default()
    }
}
