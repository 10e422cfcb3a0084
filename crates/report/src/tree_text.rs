//! The merged stacks on a terminal: the user's frames, and the library calls that they make.

use wavetrap_model::{Frame, Group, counted};

use crate::tree::{Node, Tree};
use crate::{Style, Surroundings, stack};

const MOST_ROWS: usize = 24;
/// A longer run of frames with no branch in it loses its middle.
const LONGEST_RUN: usize = 5;

pub fn rows(groups: &[Group], style: Style, around: &dyn Surroundings) -> Vec<String> {
    let shown = groups.iter().filter(|group| style.full || !group.is_idle);
    let tree = Tree::new(shown, style.by, |group| match style.full {
        true => group.frames.iter().collect(),
        false => telling(group, around),
    });
    let rounds = groups.iter().filter_map(|group| group.rounds.last()).max().unwrap_or(0) + 1;
    let mut rows: Vec<[String; 3]> = Vec::new();
    let branches = |nodes: &[usize], indent: &str| -> Vec<(usize, String, &str)> {
        let branch = |(position, node): (usize, &usize)| {
            (*node, indent.to_owned(), if position == 0 { "└ " } else { "├ " })
        };
        nodes.iter().rev().enumerate().map(branch).collect()
    };
    let mut pending = match tree.roots[..] {
        [only] => vec![(only, String::new(), "")],
        _ => branches(&tree.roots, ""),
    };
    while let Some((first, indent, branch)) = pending.pop() {
        let run = tree.run(first);
        let below = indent.clone()
            + if branch == "├ " {
                "│ "
            } else if branch.is_empty() {
                ""
            } else {
                "  "
            };
        let hidden = run.len().saturating_sub(style.most(LONGEST_RUN));
        for (position, node) in run.iter().map(|index| &tree.nodes[*index]).enumerate() {
            if hidden > 0 && position == 1 {
                let gap = format!("{below}... {}", counted(hidden as u64 + 1, "more frame"));
                rows.push([gap, String::new(), String::new()]);
            } else if hidden == 0 || !(2..hidden + 2).contains(&position) {
                let lead = if position == 0 { format!("{indent}{branch}") } else { below.clone() };
                let name = style.fit(node.frame.function.as_deref().unwrap_or("??"), 48);
                let place = style.fit(&stack::place(&node.frame, style), 40);
                rows.push([lead + &name, place, remarks(node, position == 0, rounds, style)]);
            }
        }
        pending.extend(branches(&tree.nodes[run[run.len() - 1]].children, &below));
    }
    let cut = rows.len().saturating_sub(style.most(MOST_ROWS));
    rows.truncate(rows.len() - cut);
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let (names, places) = (width(0), width(1));
    let line = |[name, place, remarks]: &[String; 3]| {
        format!("{name:names$}  {place:places$}  {remarks}").trim_end().to_owned()
    };
    let idle: u64 = groups.iter().filter(|group| group.is_idle).map(|group| group.count).sum();
    let left_out = [
        (cut > 0).then(|| counted(cut as u64, "more row")),
        (idle > 0 && !style.full).then(|| counted(idle, "idle library thread")),
    ];
    let left_out: Vec<String> = left_out.into_iter().flatten().collect();
    let hint = (!left_out.is_empty())
        .then(|| style.dim(&format!("... {}: see --full", left_out.join(", "))));
    rows.iter().map(line).chain(hint).collect()
}

fn remarks(node: &Node, starts_run: bool, rounds: u32, style: Style) -> String {
    let mut parts = if starts_run { node.members(rounds) } else { Vec::new() };
    // Of a device's threads at one line, some may be in a state and the others not.
    let state = |(state, count): &(String, u64)| match *count < node.count
        && node.ranks.len() < *count
    {
        true => format!("{} of them {}", wavetrap_model::thousands(*count), style.fit(state, 60)),
        false => style.fit(state, 60),
    };
    parts.extend(node.states.iter().take(2).map(state));
    parts.join(", ")
}

/// The call that waits or that left the user's code, and the user's frames.
fn telling<'a>(group: &'a Group, around: &dyn Surroundings) -> Vec<&'a Frame> {
    let is_users = |frame: &&Frame| frame.is_known() && !around.is_runtime_frame(frame);
    let is_named = |frame: &&Frame| frame.function.is_some();
    let frames = &group.frames[group.wait.as_ref().map_or(0, |wait| wait.depth)..];
    let Some(first) = frames.iter().position(|frame| is_users(&frame)) else {
        return frames.iter().filter(is_named).collect();
    };
    // The outermost library frame is the call, unless it is only the interpreter's machinery.
    let is_call = |frame: &&Frame| {
        is_named(frame)
            && !frame.function.as_ref().is_some_and(|name| {
                name.starts_with(['_', '<']) || name.starts_with("Py") || name.contains("call")
            })
    };
    let call = match group.wait {
        Some(_) => frames[..first].first(),
        None => {
            frames[..first].iter().rfind(is_call).or_else(|| frames[..first].iter().rfind(is_named))
        }
    };
    call.into_iter().chain(frames[first..].iter().filter(is_users)).collect()
}
