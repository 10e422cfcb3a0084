//! The merged stacks for Graphviz, with STAT's attributes beside labels that plain `dot` draws.

use std::collections::HashMap;
use std::fmt::Write;

use wavetrap_model::{RankSet, Report, counted};

use crate::tree::Tree;
use crate::{Style, printable};

const COLOURS: [&str; 8] =
    ["#a6cee3", "#fdbf6f", "#b2df8a", "#fb9a99", "#cab2d6", "#ffff99", "#8dd3c7", "#fccde5"];
const NULL: &str = "(null)";

pub fn dot(report: &Report, style: Style) -> String {
    let tree = Tree::whole(&report.groups, style.by, style.full);
    let mut text = String::from(
        "digraph G {\n\tgraph [type=\"stat_4_2\"];\n\tnode [shape=record,style=filled,labeljust=c,height=0.2];\n",
    );
    let mut node = |id: usize, label: &str, colour: &str, values: [Option<String>; 5]| {
        let [function, source, line, module, offset] =
            values.map(|value| value.map_or(NULL.to_owned(), |value| escaped(&value)));
        let _ = writeln!(
            text,
            "\t{id} [pos=\"0,0\", label=\"{}\", fillcolor=\"{colour}\", fontcolor=\"#000000\", function=\"{function}\", source=\"{source}\", line=\"{line}\", module=\"{module}\", offset=\"{offset}\", vars=\"{NULL}\", pc=\"{NULL}\"];",
            escaped(label)
        );
    };
    node(0, "/", "#AAAAAA", [Some("/".to_owned()), None, None, None, None]);
    let mut colours: HashMap<&RankSet, usize> = HashMap::new();
    for (index, each) in tree.nodes.iter().enumerate() {
        let next = colours.len();
        let colour = COLOURS[*colours.entry(&each.ranks).or_insert(next) % COLOURS.len()];
        let frame = &each.frame;
        let values = [
            Some(frame.function.clone().unwrap_or_else(|| "??".to_owned())),
            frame.file.clone(),
            frame.line.map(|line| line.to_string()),
            frame.module.clone(),
            frame.offset.map(|offset| format!("+{offset:#x}")),
        ];
        node(index + 1, &style.fit(&frame.to_string(), 80), colour, values);
    }
    for (index, each) in tree.nodes.iter().enumerate() {
        let (label, ranks) = match each.ranks.is_empty() {
            true => (counted(each.count, "thread"), NULL.to_owned()),
            false => (each.ranks.describe("rank"), format!("[{}]", each.ranks)),
        };
        let _ = writeln!(
            text,
            "\t{} -> {} [label=\"{label}\", bv=\"{ranks}\", count=\"{NULL}\", rep=\"{NULL}\", sum=\"{NULL}\", tbv=\"{NULL}\", tcount=\"{}\", tbvsum=\"{NULL}\"]",
            each.parent.map_or(0, |parent| parent + 1),
            index + 1,
            each.count
        );
    }
    text + &waits(report) + "}\n"
}

/// Who waits for whom, beside the tree. Its nodes have names, so STAT's reader passes over them.
fn waits(report: &Report) -> String {
    let Some(finding) = report.findings.iter().find(|it| !it.event.waits.is_empty()) else {
        return String::new();
    };
    let graph = crate::waits::Graph::new(&finding.event.waits, &finding.ranks);
    let mut text = "\tsubgraph cluster_waits {\n\t\tlabel=\"who waits for whom\";\n".to_owned();
    for (index, node) in graph.nodes.iter().enumerate() {
        let colour = if node.is_cause { COLOURS[3] } else { "#eeeeee" };
        let _ = writeln!(
            text,
            "\t\twait{index} [label=\"{}\", fillcolor=\"{colour}\"];",
            escaped(&node.name)
        );
    }
    for (from, to, label) in &graph.arrows {
        let _ = writeln!(text, "\t\twait{from} -> wait{to} [label=\"{}\"];", escaped(label));
    }
    text + "\t}\n"
}

/// In a record's label, these would end the string, make fields or start an entity.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        match character {
            '"' | '\\' | '<' | '>' | '{' | '}' | '|' => safe.extend(['\\', character]),
            '&' => safe.push_str("&amp;"),
            _ => safe.push(character),
        }
    }
    safe
}
