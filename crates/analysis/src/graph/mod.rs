//! Cause before consequence: failures are nodes, named rules add edges, and the roots are causes.

mod node;
mod rules;

use wavetrap_model::{Role, Witness};

use crate::why::Reason;
pub use node::{Node, Standing};
use rules::{Edge, RULES, Rule};

/// Each rule tries only this many source nodes, the likeliest. That bounds the work in a log of
/// endless distinct errors; at worst, some consequences are left unexplained.
const MOST_SOURCES: usize = 64;

/// For each node, the rule and the node that account for it.
type Parents = Vec<Option<(&'static Rule, usize)>>;

/// Gives each node its role, and returns them with the likeliest first.
pub fn resolve(mut nodes: Vec<Node>) -> Vec<(Node, Role)> {
    node::rank(&mut nodes);
    for (index, parent) in edges(&nodes, Edge::Excludes).into_iter().enumerate() {
        let Some((rule, from)) = parent else { continue };
        let why = rule.reason.citing([nodes[from].class.first()]);
        let first = nodes[index].class.first_mut();
        first.record(why);
        first.event.note(rule.reason.claim);
        first.event.witness = Witness::Remark;
        nodes[index].standing = Standing::Remark;
    }
    let mut parents = edges(&nodes, Edge::Causes);
    break_cycles(&mut parents);
    outrank(&nodes, &mut parents);

    let roles: Vec<Role> = (0..nodes.len())
        .map(|index| {
            let (role, why) = match (parents[index], nodes[index].standing) {
                (_, Standing::Remark) => return Role::Note,
                (Some((rule, from)), _) => {
                    let both = [nodes[from].class.first(), nodes[index].class.first()];
                    (Role::Consequence, rule.reason.citing(both))
                }
                (None, standing) => {
                    let own = [nodes[index].class.first()];
                    (Role::Cause, Reason::new("root", standing.claim()).citing(own))
                }
            };
            nodes[index].class.first_mut().why.insert(0, why);
            role
        })
        .collect();
    nodes.into_iter().zip(roles).collect()
}

fn rules(edge: Edge) -> impl Iterator<Item = &'static Rule> {
    RULES.iter().filter(move |rule| rule.edge == edge)
}

/// Of several edges into a node, the one from the likeliest node is kept.
fn edges(nodes: &[Node], edge: Edge) -> Parents {
    let mut parents: Parents = vec![None; nodes.len()];
    let failures = || nodes.iter().enumerate().filter(|it| it.1.standing != Standing::Remark);
    for rule in rules(edge) {
        let sources: Vec<_> =
            failures().filter(|it| (rule.from)(it.1)).take(MOST_SOURCES).collect();
        for (to, target) in failures().filter(|it| !sources.is_empty() && (rule.to)(it.1)) {
            let source = sources.iter().find(|it| it.0 != to && (rule.when)(it.1, target));
            if let Some((from, _)) = source
                && parents[to].is_none_or(|(_, known)| *from < known)
            {
                parents[to] = Some((rule, *from));
            }
        }
    }
    parents
}

/// Where failures account for each other, the likeliest of them is the root.
fn break_cycles(parents: &mut Parents) {
    for start in 0..parents.len() {
        let ancestors = std::iter::successors(parents[start], |(_, index)| parents[*index]);
        if ancestors.take(MOST_SOURCES).any(|(_, index)| index == start) {
            parents[start] = None;
        }
    }
}

/// Applies the `Outranks` rules in order of rank. Only a node that is still a root can outrank.
fn outrank(nodes: &[Node], parents: &mut Parents) {
    let mut roots: Vec<usize> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        if parents[index].is_some() || node.standing == Standing::Remark {
            continue;
        }
        let rules: Vec<_> = rules(Edge::Outranks).filter(|rule| (rule.to)(node)).collect();
        parents[index] = roots.iter().take(MOST_SOURCES).find_map(|&root| {
            let holds = |it: &&&Rule| (it.from)(&nodes[root]) && (it.when)(&nodes[root], node);
            Some((*rules.iter().find(holds)?, root))
        });
        roots.extend(parents[index].is_none().then_some(index));
    }
}
