//! Python's pickle, as far as it holds plain data. Nothing in it is ever looked up or called.

use std::collections::HashMap;

use serde_json::{Map, Value};
use wavetrap_model::thousands;

use super::MOST_VALUES;

const MOST_DEPTH: usize = 32;
/// Shared values are copied out, so a small file could otherwise fill the memory.
const MOST_GROWTH: usize = 256;

/// A container is remembered before it is filled, so values refer to each other by index.
enum Node {
    Plain(Value),
    List(Vec<usize>),
    Dict(Vec<usize>),
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<u64, usize>,
}

pub fn load(bytes: &[u8]) -> Result<Value, String> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    loop {
        let at = bytes.len() - machine.rest.len();
        let held = [machine.nodes.len(), machine.marks.len(), machine.memo.len()];
        if held.into_iter().any(|count| count > MOST_VALUES) {
            return Err(format!(
                "it holds more than {} values, the limit",
                thousands(MOST_VALUES as u64)
            ));
        }
        match machine.take(1).map(|code| code[0]) {
            None => return Err("it is truncated".to_owned()),
            Some(b'.') => break,
            // GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ.
            Some(b'c' | 0x93 | b'R' | b'b' | b'i' | b'o' | 0x81) => {
                return Err(format!("it holds Python objects at byte {at}, not plain data"));
            }
            Some(code) => {
                machine
                    .step(code)
                    .ok_or_else(|| format!("it is truncated or damaged at byte {at}"))?;
            }
        }
    }
    let mut budget = bytes.len().saturating_mul(MOST_GROWTH).min(1 << 30);
    let value = machine.stack.pop().and_then(|root| machine.value(root, 0, &mut budget));
    value.ok_or_else(|| "its data is nested too deeply, or repeats itself without end".to_owned())
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(usize::try_from(count).ok()?)?;
        self.rest = rest;
        Some(taken)
    }

    fn number(&mut self, width: u64) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn push(&mut self, node: Node) -> Option<()> {
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
        Some(())
    }

    fn plain(&mut self, value: impl Into<Value>) -> Option<()> {
        self.push(Node::Plain(value.into()))
    }

    fn text(&mut self, width: u64) -> Option<()> {
        let length = self.number(width)?;
        let bytes = self.take(length)?;
        self.plain(String::from_utf8_lossy(bytes))
    }

    fn signed(&mut self, width: u64) -> Option<()> {
        let number = self.number(width)?;
        let unused = 64 - 8 * width.clamp(1, 8);
        self.plain(((number << unused) as i64) >> unused)
    }

    /// The last `count` values, or those since the last mark.
    fn items(&mut self, count: Option<usize>) -> Option<Vec<usize>> {
        let start =
            count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count))?;
        (start <= self.stack.len()).then(|| self.stack.split_off(start))
    }

    fn fill(&mut self, count: Option<usize>) -> Option<()> {
        let items = self.items(count)?;
        let (Node::List(own) | Node::Dict(own)) = &mut self.nodes[*self.stack.last()?] else {
            return None;
        };
        own.extend(items);
        Some(())
    }

    fn step(&mut self, code: u8) -> Option<()> {
        match code {
            0x80 => self.take(1).map(drop), // PROTO
            0x95 => self.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                Some(())
            }
            b'N' => self.plain(Value::Null),
            0x88 | 0x89 => self.plain(code == 0x88),
            b'K' | b'M' => {
                self.number(if code == b'K' { 1 } else { 2 }).and_then(|it| self.plain(it))
            }
            b'J' => self.signed(4),
            0x8a => self.number(1).and_then(|width| self.signed(width)), // LONG1
            b'G' => self.number(8).and_then(|bits| self.plain(f64::from_bits(bits.swap_bytes()))),
            0x8c | b'C' | b'U' => self.text(1),
            b'X' | b'B' | b'T' => self.text(4),
            b'}' => self.push(Node::Dict(Vec::new())),
            b']' | b')' => self.push(Node::List(Vec::new())),
            b't' => self.items(None).and_then(|items| self.push(Node::List(items))),
            0x85..=0x87 => {
                let items = self.items(Some(usize::from(code - 0x84)))?; // TUPLE1 to TUPLE3
                self.push(Node::List(items))
            }
            b'a' => self.fill(Some(1)),
            b's' => self.fill(Some(2)),
            b'e' | b'u' => self.fill(None),
            b'q' | b'r' | 0x94 => {
                let key = match code {
                    0x94 => self.memo.len() as u64, // MEMOIZE
                    _ => self.number(if code == b'q' { 1 } else { 4 })?,
                };
                self.memo.insert(key, *self.stack.last()?);
                Some(())
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
                Some(())
            }
            _ => None,
        }
    }

    fn value(&self, index: usize, depth: usize, budget: &mut usize) -> Option<Value> {
        let node = self.nodes.get(index).filter(|_| depth < MOST_DEPTH)?;
        let length = if let Node::Plain(Value::String(text)) = node { text.len() } else { 0 };
        *budget = budget.checked_sub(size_of::<Value>() / 4 + length)?;
        let mut inner = |index: &usize| self.value(*index, depth + 1, budget);
        match node {
            Node::Plain(value) => Some(value.clone()),
            Node::List(items) => items.iter().map(inner).collect(),
            Node::Dict(items) => {
                let pair = |pair: &[usize]| {
                    let key = inner(&pair[0])?;
                    Some((
                        key.as_str().map_or_else(|| key.to_string(), str::to_owned),
                        inner(&pair[1])?,
                    ))
                };
                items.chunks_exact(2).map(pair).collect::<Option<Map<_, _>>>().map(Value::Object)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_list_is_seen_as_it_was_filled() {
        let bytes = b"\x80\x02}(X\x01\0\0\0a]q\0(K\x07J\xff\xff\xff\xffeX\x01\0\0\0bh\0u.";
        assert_eq!(load(bytes).unwrap(), serde_json::json!({"a": [7, -1], "b": [7, -1]}));
        assert!((0..bytes.len()).all(|end| load(&bytes[..end]).is_err()));
    }

    #[test]
    fn objects_and_endless_data_are_refused() {
        assert!(load(b"\x80\x02cos\nsystem\n.").unwrap_err().contains("Python objects"));
        assert!(load(b"\x80\x02]q\0(h\0h\0e.").unwrap_err().contains("without end"));
    }
}
