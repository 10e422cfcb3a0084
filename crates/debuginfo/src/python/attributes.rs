//! The attributes that an object stores: in its slots, in its dict, and in its class.

use super::objects::{Class, Heap, Result};

const MOST_SLOTS: u64 = 1024;
const MOST_CLASSES: u64 = 64;

/// Bits of `tp_flags`.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

impl Heap<'_> {
    /// Its own, in the order in which they were set.
    pub fn attributes(&self, object: u64) -> Result<Vec<(String, u64)>> {
        let class = self.class_of(object)?;
        let mut all = Vec::new();
        for base in self.lineage(&class).collect::<Vec<_>>().iter().rev() {
            all.extend(self.slots(object, base)?);
        }
        all.extend(self.in_dict(object, &class)?);
        Ok(all)
    }

    /// Of `__slots__`, or the members of a type that is written in C.
    fn slots(&self, object: u64, class: &Class) -> Result<Vec<(String, u64)>> {
        const HOLD_OBJECTS: [u64; 2] = [6, 16];
        let (mut slots, table) = (Vec::new(), self.field(class.address, 240)?);
        for row in (0..MOST_SLOTS).map(|it| table.wrapping_add(it * 40)).filter(|_| table != 0) {
            let name @ 1.. = self.word(row, 0)? else { break };
            if HOLD_OBJECTS.contains(&self.number(row, 8, 4)?) {
                slots.push((self.c_string(name)?, self.word(object, self.word(row, 16)?)?));
            }
        }
        slots.retain(|(name, value)| *value != 0 && name != "__dict__" && name != "__weakref__");
        Ok(slots)
    }

    fn in_dict(&self, object: u64, class: &Class) -> Result<Vec<(String, u64)>> {
        let minor = self.release.minor;
        let before = |bytes| self.word(object.wrapping_sub(bytes), 0);
        let size = self.field(class.address, 32)?;
        let (dict, values) = match minor {
            _ if minor < 11 || class.flags & MANAGED_DICT == 0 => {
                (self.own_dict(object, class)?, 0)
            }
            11 => (before(24)?, before(32)?),
            // One word holds either, and the address of values is stored less one.
            12 => {
                before(24).map(|it| if it & 1 == 1 { (0, it.wrapping_add(1)) } else { (it, 0) })?
            }
            _ => {
                let values =
                    if minor == 13 { self.at(object, 16) } else { object.wrapping_add(size) };
                let are_valid = class.flags & INLINE_VALUES != 0 && self.number(values, 3, 1)? != 0;
                let dict = before(if self.release.is_free_threaded { 8 } else { 24 })?;
                (dict, if are_valid { values } else { 0 })
            }
        };
        match (dict, values) {
            (0, 0) => Ok(Vec::new()),
            (0, _) => {
                let keys = self.field(class.address, if minor == 11 { 872 } else { 880 })?;
                Ok(self.named(self.split(keys, values)?))
            }
            _ => self.entries(dict),
        }
    }

    /// A negative offset counts from the end of an object whose size varies.
    fn own_dict(&self, object: u64, class: &Class) -> Result<u64> {
        match self.field(class.address, 288)?.cast_signed() {
            0 => Ok(0),
            offset @ 1.. => self.word(object, offset.cast_unsigned()),
            offset => {
                let count = self.field(object, 16)?.cast_signed().unsigned_abs();
                let items = count.wrapping_mul(self.field(class.address, 40)?);
                let size = self.field(class.address, 32)?.wrapping_add(items).wrapping_add(7) & !7;
                self.word(object, size.wrapping_add_signed(offset))
            }
        }
    }

    /// Whether its objects, as attributes of a class, stand for what their `__get__` gives.
    pub fn is_descriptor(&self, class: &Class) -> Result<bool> {
        Ok(self.field(class.address, 272)? != 0)
    }

    /// In the class at an address, or in the first of its bases that has it.
    pub fn class_attribute(&self, class: u64, name: &str) -> Result<Option<u64>> {
        for base in self.tuple(self.field(class, 344)?, MOST_CLASSES)?.0 {
            // From 3.12 on, the built-in types keep theirs elsewhere.
            if let dict @ 1.. = self.field(base, 264)?
                && let Some(found) = self.entry(dict, name)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
