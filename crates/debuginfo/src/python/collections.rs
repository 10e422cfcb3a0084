//! The items of tuples, sets, deques and dicts.

use rustc_hash::FxHashMap;

use super::objects::{Content, Heap, Result, Unreadable};

/// Of a table that is looked through, with those that are empty.
const MOST_SLOTS: u64 = 1 << 22;
/// How many are read at a time.
const BATCH: u64 = 256;
/// Of a dict of names.
pub(super) const MOST_NAMES: u64 = 1 << 14;

/// The entries of a dict, or the keys that the instances of a class share.
struct Table {
    start: u64,
    count: u64,
    /// In words. The key and the value are the last two.
    width: u64,
}

impl Heap<'_> {
    pub(super) fn tuple(&self, object: u64, most: u64) -> Result<(Vec<u64>, u64)> {
        let length = self.length(object, 16)?;
        let items = self.at(object, if self.release.minor < 14 { 24 } else { 32 });
        Ok((self.words(items, length.min(most))?, length))
    }

    /// The last two words of each row that `is_used`, until there are `wanted`.
    fn rows(
        &self,
        table: &Table,
        wanted: u64,
        is_used: fn(u64, u64) -> bool,
    ) -> Result<Vec<(u64, u64)>> {
        let (mut rows, count) = (Vec::new(), table.count.min(MOST_SLOTS));
        for first in (0..count).step_by(BATCH as usize) {
            if rows.len() as u64 >= wanted {
                break;
            }
            let start = table.start.wrapping_add(first * table.width * 8);
            let words = self.words(start, BATCH.min(count - first) * table.width)?;
            let batch = words.chunks(table.width as usize).filter_map(|row| row.last_chunk());
            rows.extend(batch.map(|&[one, two]| (one, two)).filter(|it| is_used(it.0, it.1)));
        }
        rows.truncate(wanted as usize);
        Ok(rows)
    }

    pub(super) fn set(&self, object: u64, most: u64) -> Result<Content> {
        let (length, count) = (self.length(object, 24)?, self.length(object, 32)? + 1);
        let table = Table { start: self.field(object, 40)?, count, width: 2 };
        // No object has the hash -1, which marks one that was removed.
        let rows = self.rows(&table, length.min(most), |key, hash| key != 0 && hash != u64::MAX)?;
        Ok(Content::Set(rows.into_iter().map(|(key, _)| key).collect(), length))
    }

    pub(super) fn deque(&self, object: u64, most: u64) -> Result<Content> {
        const BLOCK: u64 = 64;
        let (length, mut block) = (self.length(object, 16)?, self.field(object, 24)?);
        let (mut items, mut first) = (Vec::new(), self.field(object, 40)?);
        while (items.len() as u64) < length.min(most) {
            let room = BLOCK.checked_sub(first).filter(|it| *it > 0).ok_or(Unreadable::Damaged)?;
            let count = room.min(length.min(most) - items.len() as u64);
            // The items lie between the links to the blocks before and after.
            items.extend(self.words(block.wrapping_add(8 + first * 8), count)?);
            (block, first) = (self.word(block, 8 + BLOCK * 8)?, 0);
        }
        Ok(Content::List(items, length))
    }

    fn table(&self, keys: u64) -> Result<Table> {
        let (indexes, size, count, width) = if self.release.minor < 11 {
            let slots = self.word(keys, 8)?;
            let each = [1, 2, 4].into_iter().find(|bytes| slots >> (8 * bytes) == 0).unwrap_or(8);
            (40, slots.wrapping_mul(each), self.word(keys, 32)?, 3)
        } else {
            let size = 1_u64.checked_shl(self.number(keys, 9, 1)? as u32);
            let has_hashes = self.number(keys, 10, 1)? == 0;
            (32, size.ok_or(Unreadable::Damaged)?, self.word(keys, 24)?, 2 + u64::from(has_hashes))
        };
        Ok(Table { start: keys.wrapping_add(indexes).wrapping_add(size), count, width })
    }

    pub(super) fn dict(&self, object: u64, most: u64) -> Result<(Vec<(u64, u64)>, u64)> {
        let (length, keys) = (self.length(object, 16)?, self.field(object, 32)?);
        let mut items = match self.field(object, 40)? {
            0 => self.rows(&self.table(keys)?, length.min(most), |_, value| value != 0)?,
            values => self.split(keys, values)?,
        };
        items.truncate(most as usize);
        Ok((items, length))
    }

    /// The items of an instance that keeps only values, and shares their keys with its class.
    pub(super) fn split(&self, keys: u64, values: u64) -> Result<Vec<(u64, u64)>> {
        let keys = self.rows(&self.table(keys)?, MOST_NAMES, |_, _| true)?;
        let (first, order): (u64, Vec<usize>) = match self.release.minor {
            ..11 => (0, (0..keys.len()).collect()),
            // The order in which they were set is before the values, backwards.
            11 | 12 => {
                let count = self.number(values.wrapping_sub(2), 0, 1)?;
                let order = self.bytes(values.wrapping_sub(2 + count), count)?;
                (0, order.into_iter().rev().map(usize::from).collect())
            }
            _ => {
                let (capacity, count) = (self.number(values, 0, 1)?, self.number(values, 1, 1)?);
                let order = self.bytes(values.wrapping_add(8 + 8 * capacity), count)?;
                (8, order.into_iter().map(usize::from).collect())
            }
        };
        let item = |index: usize| {
            let (key, _) = keys.get(index).ok_or(Unreadable::Damaged)?;
            Ok((*key, self.word(values, first + 8 * index as u64)?))
        };
        order.into_iter().map(item).filter(|item| !matches!(item, Ok((_, 0)))).collect()
    }

    /// Its order is that of a list of its own, which follows the dict.
    pub(super) fn ordered_dict(&self, object: u64, most: u64) -> Result<Content> {
        let (items, length) = self.dict(object, most.max(MOST_NAMES))?;
        let values: FxHashMap<u64, u64> = items.into_iter().collect();
        let (mut items, mut node) = (Vec::new(), self.field(object, 48)?);
        while node != 0 && (items.len() as u64) < length.min(most) {
            let key = self.word(node, 0)?;
            let Some(value) = values.get(&key) else { break };
            items.push((key, *value));
            node = self.word(node, 16)?;
        }
        Ok(Content::Dict(items, length))
    }

    /// Those whose keys are strings.
    pub(super) fn named(&self, items: Vec<(u64, u64)>) -> Vec<(String, u64)> {
        const TEXT: u64 = 1 << 28;
        let item = |(key, value)| {
            (self.field(self.field(key, 8).ok()?, 168).ok()? & TEXT != 0).then_some(())?;
            Some((self.name(key).ok()?, value))
        };
        items.into_iter().filter_map(item).collect()
    }

    pub fn entries(&self, dict: u64) -> Result<Vec<(String, u64)>> {
        const DICT: u64 = 1 << 29;
        if self.class_of(dict)?.flags & DICT == 0 {
            return Err(Unreadable::Layout("a mapping that is no dict"));
        }
        match self.dict(dict, MOST_NAMES)? {
            (items, ..=MOST_NAMES) => Ok(self.named(items)),
            _ => Err(Unreadable::Layout("a namespace of that size")),
        }
    }

    pub fn entry(&self, dict: u64, name: &str) -> Result<Option<u64>> {
        Ok(self.entries(dict)?.into_iter().find(|it| it.0 == name).map(|it| it.1))
    }
}
