//! The merged stacks. A run of frames with no fork in it is one branch, which folds.

use wavetrap_model::{Group, counted};

use super::markup::{Markup, markup};
use super::{code, more};
use crate::tree::Tree;
use crate::{Style, Surroundings};

const MOST_FRAMES: usize = 20_000;
/// Browsers flatten elements that are nested some 500 deep.
const DEEPEST: usize = 100;
/// Later branches start folded, so that the browser need not lay them out.
const OPEN_BRANCHES: usize = 60;

pub fn tree(groups: &[Group], style: Style, around: &dyn Surroundings) -> Markup {
    let tree = Tree::whole(groups, style.by, style.full);
    if tree.nodes.is_empty() {
        return Markup::default();
    }
    let rounds = groups.iter().filter_map(|group| group.rounds.last()).max().unwrap_or(0) + 1;
    let is_library: Vec<bool> =
        tree.nodes.iter().map(|node| around.is_runtime_frame(&node.original)).collect();
    let has_library = is_library.contains(&true);
    let most = style.most(MOST_FRAMES);
    let mut writer =
        Writer { tree: &tree, around, rounds, is_library, most, frames: 0, branches: 0 };
    let branches: Markup = tree.roots.iter().map(|root| writer.branch(*root, 0)).collect();
    let idle: u64 = groups.iter().filter(|it| it.is_idle && !style.full).map(|it| it.count).sum();
    let idle = (idle > 0).then(|| {
        markup!(r#"<p class="dim">{}: see --full</p>"#, counted(idle, "idle library thread"))
    });
    let choice = markup!(r#"<label><input type="checkbox" id="library"> library frames</label>"#);
    markup!(
        r#"<div class="controls"><input type="search" id="filter" class="scripted" autocomplete="off" placeholder="Function, file, or ranks such as 0,2-5  ( / )" aria-label="Filter the stacks"><button type="button" id="fold" class="scripted">Fold all</button><button type="button" id="unfold" class="scripted">Unfold all</button>{}<output id="matches" class="dim"></output></div><div id="tree">{}</div>{}{}"#,
        has_library.then_some(choice),
        branches,
        more(tree.nodes.len(), writer.frames, "frame"),
        idle
    )
}

struct Writer<'a> {
    tree: &'a Tree,
    around: &'a dyn Surroundings,
    rounds: u32,
    is_library: Vec<bool>,
    most: usize,
    frames: usize,
    branches: usize,
}

impl Writer<'_> {
    fn branch(&mut self, first: usize, depth: usize) -> Markup {
        if self.frames >= self.most || depth > DEEPEST {
            return Markup::default();
        }
        let nodes = &self.tree.nodes;
        let run = self.tree.run(first);
        let run = &run[..run.len().min(self.most - self.frames)];
        self.frames += run.len();
        self.branches += 1;
        let is_open = self.branches <= OPEN_BRANCHES;
        let rows: Markup = run.iter().map(|index| self.row(*index)).collect();
        let telling = run.iter().rfind(|index| !self.is_library[**index]).or(run.last());
        let last = &nodes[run[run.len() - 1]];
        let children = last.children.iter().map(|child| self.branch(*child, depth + 1));
        let children: Markup = children.collect();
        markup!(
            "<details class=\"branch\" data-ranks=\"{}\"{}><summary><b>{}</b> <span class=\"dim\">{}</span></summary>{}{}</details>\n",
            nodes[first].ranks.to_string(),
            is_open.then_some(" open"),
            nodes[first].members(self.rounds).join(", "),
            telling.map(|index| code::brief(&nodes[*index].frame)),
            rows,
            children
        )
    }

    /// Of a library, only the call into it and the innermost frame show unless more is asked for.
    fn row(&self, index: usize) -> Markup {
        let node = &self.tree.nodes[index];
        let is_call = node.parent.is_some_and(|parent| !self.is_library[parent]);
        let (class, text) = match self.is_library[index] {
            true if is_call || node.children.is_empty() => ("library", None),
            true => ("library inner", None),
            false => {
                ("", self.around.source_text(&node.frame).filter(|_| node.frame.line.is_some()))
            }
        };
        let states = node.states.iter().map(|(state, count)| {
            let some = (*count < node.count).then(|| counted(*count, "thread") + ": ");
            markup!(r#"<div class="state">{}{}</div>"#, some, state)
        });
        [code::frame(&node.frame, class, text)].into_iter().chain(states).collect()
    }
}
