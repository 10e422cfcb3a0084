//! Elements that are not side by side: in trees, lists, blocks and bits.

use std::iter;

use rustc_hash::FxHashSet;
use wavetrap_debuginfo::variables::{Place, Scalar, Type, Value};

use super::{Container, Found, Trouble, placed, word};

const MOST_NODES: usize = 1 << 21;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// It is indexed by position.
    None,
    /// The elements are the keys.
    Set,
    /// The elements are pairs.
    Map,
}

impl Keys {
    pub(super) fn of(template: &str) -> Self {
        if template.ends_with("map") { Self::Map } else { Self::Set }
    }
}

type Walk<'a, T> = Box<dyn Iterator<Item = Found<T>> + 'a>;

pub struct Elements<'a> {
    /// `None` if it can be had only by counting.
    pub count: Option<u64>,
    pub keys: Keys,
    walk: Box<dyn Fn(u64) -> Walk<'a, Value<'a>> + 'a>,
}

impl<'a> Elements<'a> {
    /// Those from a position on. Any trouble is the last item.
    pub fn from(&self, position: u64) -> impl Iterator<Item = Found<Value<'a>>> + use<'a> {
        let mut has_failed = false;
        (self.walk)(position)
            .take_while(move |item| !std::mem::replace(&mut has_failed, item.is_err()))
    }
}

fn indexed<'a>(count: u64, at: impl Fn(u64) -> Found<Value<'a>> + Clone + 'a) -> Container<'a> {
    let walk = Box::new(move |first| Box::new((first..count).map(at.clone())) as _);
    Container::Elements(Elements { count: Some(count), keys: Keys::None, walk })
}

pub(super) fn bits<'a>(first_word: &Value<'a>, count: u64) -> Container<'a> {
    let word = first_word.clone();
    indexed(count, move |index| {
        let byte = word.scope.read(&word.place.moved((index / 8).cast_signed()), 1)?[0];
        Ok(word
            .part(Type::scalar("bool", Scalar::Bool(1)), Place::held(&[byte >> (index % 8) & 1])))
    })
}

/// A deque: a table of pointers to blocks of equal length.
pub(super) struct Blocks {
    pub table: u64,
    pub length: u64,
    /// How many elements before the first are unused.
    pub skipped: u64,
}

pub(super) fn blocks<'a>(
    deque: &Value<'a>,
    kind: Type<'a>,
    blocks: Blocks,
    count: u64,
) -> Container<'a> {
    let (deque, Blocks { table, length, skipped }) = (deque.clone(), blocks);
    indexed(count, move |index| {
        let position = skipped.wrapping_add(index);
        let block = word(&deque, table.wrapping_add((position / length).wrapping_mul(8)))?;
        Ok(placed(
            &deque,
            kind.clone(),
            block.wrapping_add((position % length).wrapping_mul(kind.size)),
        ))
    })
}

/// How a container's nodes are joined. The numbers of links are their offsets in a node.
#[derive(Clone, Copy)]
pub(super) enum Links {
    /// `end` is null, or the container's own node.
    List {
        first: u64,
        next: u64,
        end: u64,
    },
    Tree {
        root: u64,
        left: u64,
        right: u64,
    },
}

pub(super) struct Nodes<'a> {
    pub links: Links,
    pub element: Type<'a>,
    /// Of the element in its node.
    pub offset: u64,
    pub count: Option<u64>,
    pub keys: Keys,
}

/// Where an element lies after a node's header, if nothing else is between.
pub(super) fn after(header: u64, element: &Type<'_>) -> u64 {
    header.next_multiple_of(element.alignment())
}

pub(super) fn linked<'a>(container: &Value<'a>, nodes: Nodes<'a>) -> Container<'a> {
    let (container, Nodes { links, element, offset, count, keys }) = (container.clone(), nodes);
    let walk = move |position| {
        let (container, element) = (container.clone(), element.clone());
        let mut walker = Walker::new(container.clone(), links);
        let mut done = 0;
        let nodes = iter::from_fn(move || {
            let node = walker.next().transpose();
            done += u64::from(node.is_some());
            match (node, count) {
                (None, Some(count)) if done < count => {
                    Some(Err(Trouble::Damaged("it has fewer nodes than its size")))
                }
                (Some(Ok(_)), Some(count)) if done > count => {
                    Some(Err(Trouble::Damaged("it has more nodes than its size")))
                }
                (node, _) => node,
            }
        });
        let wanted = (0..).zip(nodes).filter(move |(at, node)| *at >= position || node.is_err());
        let value = move |node: u64| placed(&container, element.clone(), node.wrapping_add(offset));
        Box::new(wanted.map(move |(_, node)| node.map(&value))) as _
    };
    Container::Elements(Elements { count, keys, walk: Box::new(walk) })
}

struct Walker<'a> {
    container: Value<'a>,
    links: Links,
    next: u64,
    /// Of a tree, the nodes whose left side is being walked.
    above: Vec<u64>,
    seen: FxHashSet<u64>,
}

impl<'a> Walker<'a> {
    fn new(container: Value<'a>, links: Links) -> Self {
        let (Links::List { first: next, .. } | Links::Tree { root: next, .. }) = links;
        Self { container, links, next, above: Vec::new(), seen: FxHashSet::default() }
    }

    fn link(&self, node: u64, offset: u64) -> Found<u64> {
        word(&self.container, node.wrapping_add(offset))
            .map_err(|_| Trouble::Damaged("a link leads to memory that cannot be read"))
    }

    /// Moves along a link, and returns the node that it left.
    fn follow(&mut self, offset: u64) -> Found<u64> {
        let node = self.next;
        if !self.seen.insert(node) {
            return Err(Trouble::Damaged("its links run in a circle"));
        } else if self.seen.len() > MOST_NODES {
            let what = format!("following more than {MOST_NODES} nodes");
            return Err(wavetrap_model::Missing::Unsupported(what).into());
        }
        self.next = self.link(node, offset)?;
        Ok(node)
    }

    fn next(&mut self) -> Found<Option<u64>> {
        match self.links {
            Links::List { end, .. } if self.next == end => Ok(None),
            Links::List { next, .. } => self.follow(next).map(Some),
            Links::Tree { left, right, .. } => {
                while self.next != 0 {
                    let node = self.follow(left)?;
                    self.above.push(node);
                }
                let Some(node) = self.above.pop() else { return Ok(None) };
                self.next = self.link(node, right)?;
                Ok(Some(node))
            }
        }
    }
}
