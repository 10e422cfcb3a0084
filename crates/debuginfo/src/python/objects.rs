//! CPython's objects, read from memory. The offsets are those of each release's headers.
//!
//! A read looks at one object and gives the addresses of its parts, so nothing here recurses.

use std::fmt;
use std::time::{Duration, Instant};

use wavetrap_model::Missing;

use super::Array;
use crate::unwind::Memory;

/// For all that is read through one [`Heap`].
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_NAME: u64 = 4096;
const MOST_BASES: usize = 64;
/// Of 30 bits each.
const MOST_DIGITS: u64 = 512;
/// No length in a healthy process comes near it.
const LONGEST: u64 = 1 << 44;

/// Bits of `tp_flags`.
const HEAP_TYPE: u64 = 1 << 9;
const READY: u64 = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// Of Python 3.
    pub minor: u8,
    pub is_free_threaded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Missing(Missing),
    /// It is not what its type says, as when it was being made or freed.
    Damaged,
    Slow,
    /// What it is, whose layout is not one that is known.
    Layout(&'static str),
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(why) => why.fmt(f),
            Self::Damaged => f.write_str("damaged object"),
            Self::Slow => write!(f, "not read within {PATIENCE:?}"),
            Self::Layout(what) => write!(f, "{what} cannot be read"),
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, Unreadable>;

#[derive(Clone, Debug)]
pub struct Class {
    pub address: u64,
    pub name: String,
    pub(super) flags: u64,
}

/// What an object is by its built-in base. Of a collection: its first items, and its length.
#[derive(Clone, Debug)]
pub enum Content {
    None,
    Bool(bool),
    Integer(i128),
    /// One too large for that, as text.
    Huge(String),
    Float(f64),
    Complex(f64, f64),
    /// Code points, which may be lone surrogates.
    Text(Vec<u32>, u64),
    Bytes(Vec<u8>, u64),
    List(Vec<u64>, u64),
    Tuple(Vec<u64>, u64),
    Set(Vec<u64>, u64),
    Dict(Vec<(u64, u64)>, u64),
    Array(Array),
    /// A function, a class or a module: which of those, and its name.
    Named(&'static str, String),
    /// With its arguments, a tuple.
    Exception(u64),
    /// It has only attributes.
    Other,
}

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub(super) memory: &'a dyn Memory,
    pub(super) release: Release,
    deadline: Instant,
}

impl<'a> Heap<'a> {
    pub fn new(memory: &'a dyn Memory, release: Release) -> Self {
        Self { memory, release, deadline: Instant::now() + PATIENCE }
    }

    pub(super) fn bytes(&self, address: u64, size: u64) -> Result<Vec<u8>> {
        if Instant::now() > self.deadline {
            return Err(Unreadable::Slow);
        }
        let mut bytes = vec![0; size as usize];
        self.memory.read(address, &mut bytes).map_err(Unreadable::Missing)?;
        Ok(bytes)
    }

    pub(super) fn number(&self, base: u64, offset: u64, size: u64) -> Result<u64> {
        let bytes = self.bytes(base.wrapping_add(offset), size)?;
        Ok(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    pub(super) fn word(&self, base: u64, offset: u64) -> Result<u64> {
        self.number(base, offset, 8)
    }

    pub(super) fn words(&self, address: u64, count: u64) -> Result<Vec<u64>> {
        let bytes = self.bytes(address, count * 8)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// The address of what is at `offset` in a build with a GIL. Without one the header is longer.
    pub(super) fn at(&self, object: u64, offset: u64) -> u64 {
        object.wrapping_add(offset + 16 * u64::from(self.release.is_free_threaded))
    }

    pub(super) fn field(&self, object: u64, offset: u64) -> Result<u64> {
        self.word(self.at(object, offset), 0)
    }

    pub(super) fn length(&self, object: u64, offset: u64) -> Result<u64> {
        Some(self.field(object, offset)?).filter(|it| *it < LONGEST).ok_or(Unreadable::Damaged)
    }

    pub(super) fn c_string(&self, address: u64) -> Result<String> {
        let text = self.memory.c_string(address, LONGEST_NAME as usize);
        text.ok_or(Unreadable::Missing(Missing::NotDumped))
    }

    pub fn class_of(&self, object: u64) -> Result<Class> {
        self.class(self.field(object, 8)?)
    }

    pub(super) fn class(&self, address: u64) -> Result<Class> {
        let flags = Some(self.field(address, 168)?).filter(|flags| flags & READY != 0);
        let flags = flags.ok_or(Unreadable::Damaged)?;
        Ok(Class { address, name: self.c_string(self.field(address, 24)?)?, flags })
    }

    /// The class, and those whose layout it extends.
    pub(super) fn lineage(&self, class: &Class) -> impl Iterator<Item = Class> {
        let base = |class: &Class| self.class(self.field(class.address, 256).ok()?).ok();
        std::iter::successors(Some(class.clone()), base).take(MOST_BASES)
    }

    /// With at most `most` of its items or characters.
    pub fn read(&self, object: u64, most: u64) -> Result<(Class, Content)> {
        let class = self.class_of(object)?;
        // A class that is written in Python may be called `list` too, but has no dot in its name.
        let native =
            self.lineage(&class).filter(|it| it.flags & HEAP_TYPE == 0 || it.name.contains('.'));
        let content = native
            .map(|base| self.as_built_in(object, &base.name, most))
            .find_map(Result::transpose);
        let content = content.unwrap_or(Ok(Content::Other))?;
        Ok((class, content))
    }

    fn as_built_in(&self, object: u64, name: &str, most: u64) -> Result<Option<Content>> {
        let float = |offset| self.field(object, offset).map(f64::from_bits);
        Ok(Some(match name {
            "NoneType" => Content::None,
            "bool" => Content::Bool(!matches!(self.integer(object)?, Content::Integer(0))),
            "int" => self.integer(object)?,
            "float" => Content::Float(float(16)?),
            "complex" | "numpy.complex128" => Content::Complex(float(16)?, float(24)?),
            "str" => self.text(object, most).map(|(text, length)| Content::Text(text, length))?,
            "bytes" => self.bytes_object(object, most).map(|it| Content::Bytes(it.0, it.1))?,
            "bytearray" => {
                let length = self.length(object, 16)?;
                Content::Bytes(self.bytes(self.field(object, 40)?, length.min(most))?, length)
            }
            "list" => {
                let length = self.length(object, 16)?;
                Content::List(self.words(self.field(object, 24)?, length.min(most))?, length)
            }
            "tuple" => self.tuple(object, most).map(|it| Content::Tuple(it.0, it.1))?,
            "set" | "frozenset" => self.set(object, most)?,
            "dict" => self.dict(object, most).map(|it| Content::Dict(it.0, it.1))?,
            "collections.OrderedDict" => self.ordered_dict(object, most)?,
            "collections.deque" => self.deque(object, most)?,
            "function" => {
                let name = self.field(object, if self.release.minor < 10 { 104 } else { 40 })?;
                Content::Named("function", self.name(name)?)
            }
            "type" => Content::Named("class", self.class(object)?.name),
            "module" => {
                let name = self.entry(self.field(object, 16)?, "__name__")?;
                Content::Named("module", self.name(name.ok_or(Unreadable::Damaged)?)?)
            }
            "BaseException" => Content::Exception(self.field(object, 24)?),
            "numpy.ndarray" => Content::Array(self.numpy_array(object)?),
            "torch._C.TensorBase" | "torch._C._TensorBase" => Content::Array(self.tensor(object)?),
            _ => return self.numpy_scalar(object, name),
        }))
    }

    fn integer(&self, object: u64) -> Result<Content> {
        let size = self.field(object, 16)?;
        let (count, is_negative) = match self.release.minor {
            ..12 => (size.cast_signed().unsigned_abs(), size.cast_signed() < 0),
            _ => (size >> 3, size & 3 == 2),
        };
        if count > MOST_DIGITS {
            return Ok(Content::Huge(format!(
                "<an int of some {} bits>",
                count.saturating_mul(30)
            )));
        }
        let bytes = self.bytes(self.at(object, 24), count * 4)?;
        let digits = bytes.as_chunks().0.iter().rev().map(|it| u64::from(u32::from_le_bytes(*it)));
        // In base 10^9, the lowest first.
        let mut groups = vec![0];
        for mut carry in digits {
            (carry >> 30 == 0).then_some(()).ok_or(Unreadable::Damaged)?;
            for group in &mut groups {
                carry += *group << 30;
                (*group, carry) = (carry % 1_000_000_000, carry / 1_000_000_000);
            }
            while carry > 0 {
                groups.push(carry % 1_000_000_000);
                carry /= 1_000_000_000;
            }
        }
        let top = format!("{}{}", if is_negative { "-" } else { "" }, groups.pop().unwrap_or(0));
        let text = groups.iter().rev().fold(top, |text, group| format!("{text}{group:09}"));
        Ok(text.parse().map_or(Content::Huge(text), Content::Integer))
    }

    fn text(&self, object: u64, most: u64) -> Result<(Vec<u32>, u64)> {
        let Release { minor, is_free_threaded } = self.release;
        let first_bit = if is_free_threaded && minor > 13 { 8 } else { 2 };
        let state = self.number(self.at(object, 32), 0, 4)? >> first_bit;
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        let length = self.length(object, 16)?;
        let (short_header, long_header) = if minor < 12 { (48, 72) } else { (40, 56) };
        let start = match (is_compact, is_ascii) {
            _ if !matches!(width, 1 | 2 | 4) => return Err(Unreadable::Damaged),
            (true, true) => self.at(object, short_header),
            (true, false) => self.at(object, long_header),
            (false, _) => self.field(object, long_header)?,
        };
        let point = |unit: &[u8]| unit.iter().rev().fold(0, |it, byte| it << 8 | u32::from(*byte));
        let data = self.bytes(start, length.min(most) * width)?;
        Ok((data.chunks_exact(width as usize).map(point).collect(), length))
    }

    /// A string that is known to be one, and short.
    pub fn name(&self, object: u64) -> Result<String> {
        let (points, length) = self.text(object, LONGEST_NAME)?;
        let character = |point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
        let name = points.into_iter().map(character).collect();
        if length <= LONGEST_NAME { Ok(name) } else { Err(Unreadable::Damaged) }
    }

    pub(super) fn bytes_object(&self, object: u64, most: u64) -> Result<(Vec<u8>, u64)> {
        let length = self.length(object, 16)?;
        Ok((self.bytes(self.at(object, 32), length.min(most))?, length))
    }
}
