//! The containers of C++'s libraries, as what they hold. Members are found by their names in the
//! debug information, so one that a library has renamed leaves the container a plain structure.

mod gnu;
mod kokkos;
mod llvm;
mod nodes;
mod queries;

use std::fmt;

use wavetrap_debuginfo::variables::{Kind, Place, Scalar, Type, Value};
use wavetrap_model::Missing;

pub use nodes::{Elements, Keys};
pub(super) use queries::extents;
pub use queries::{NO_KEY, call, length, parts, subscript, text};

/// After `std::`, they name a library's ABI.
const INLINE_NAMESPACES: [&str; 5] = ["__cxx11::", "__debug::", "__cxx1998::", "__1::", "__2::"];

pub enum Container<'a> {
    /// Its elements lie at equal distances.
    Array(Value<'a>),
    /// Kokkos's: its label, and its array.
    View(Option<String>, Value<'a>),
    Elements(Elements<'a>),
    /// Of a tuple, or with their names, of a pair.
    Parts(Vec<(Option<&'static str>, Value<'a>)>),
    /// An atomic, a complex number, or an optional that has a value.
    Holding(Value<'a>),
    Variant(u64, Value<'a>),
    /// It holds nothing, in these words.
    Empty(&'static str),
    /// A smart pointer to one object.
    Owner(Value<'a>),
    /// A vector's iterator, or the owner of an array, which need not point to anything.
    Pointer(Value<'a>),
    /// An iterator whose next element may be anywhere in memory.
    Cursor(Value<'a>),
}

#[derive(Clone, Debug)]
pub enum Trouble {
    /// It lacks a member that its library is known to have.
    Unknown,
    Missing(Missing),
    Damaged(&'static str),
}

impl From<Missing> for Trouble {
    fn from(why: Missing) -> Self {
        Self::Missing(why)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("its layout is not known"),
            Self::Missing(why) => why.fmt(f),
            Self::Damaged(how) => write!(f, "damaged or not constructed: {how}"),
        }
    }
}

type Found<T> = Result<T, Trouble>;

/// `vector` and `int, std::allocator<int> `, unless the class is only nested in that template.
fn template(name: &str) -> Option<(&str, &str)> {
    let (stem, rest) = name.split_once('<')?;
    let mut depth = 1;
    let end = rest.find(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0
    })?;
    (end + 1 == rest.len()).then(|| (stem, &rest[..end]))
}

/// `None` for anything else.
pub fn open<'a>(value: &Value<'a>) -> Option<Found<Container<'a>>> {
    let name = value.kind.class_name()?;
    let (stem, arguments) = template(&name)?;
    let opened = match stem {
        "Kokkos::View" => kokkos::view(value),
        "__gnu_cxx::__normal_iterator" => field(value, "_M_current").map(Container::Pointer),
        _ => {
            let stem = stem.strip_prefix("std::")?;
            let short =
                INLINE_NAMESPACES.iter().fold(stem, |it, outer| it.trim_start_matches(outer));
            match short {
                "pair" => ["first", "second"]
                    .into_iter()
                    .map(|name| Ok((Some(name), field(value, name)?)))
                    .collect::<Found<_>>()
                    .map(Container::Parts),
                "stack" | "queue" | "priority_queue" => {
                    field(value, "c").ok().and_then(|it| open(&it))?
                }
                _ if is_llvms(stem) => llvm::open(value, short, arguments),
                _ => gnu::open(value, short, arguments),
            }
        }
    };
    (!matches!(opened, Err(Trouble::Unknown))).then_some(opened)
}

fn is_llvms(name: &str) -> bool {
    ["__1::", "__2::"].iter().any(|it| name.trim_start_matches("std::").starts_with(it))
}

/// Whether gdb has a printer for such a container.
pub fn is_known_to_gdb(value: &Value<'_>) -> bool {
    let name = value.kind.class_name().unwrap_or_default();
    name.starts_with("std::") && !is_llvms(&name) && !value.kind.is_incomplete()
}

/// Whether a container of characters is text. A vector of them is mostly bytes, zeros included.
pub fn is_text(value: &Value<'_>) -> bool {
    let name = value.kind.class_name().unwrap_or_default();
    template(&name)
        .is_some_and(|(stem, _)| stem.contains("basic_string") || stem.ends_with("::array"))
}

/// As [`open`], also for a class that derives from a container.
pub fn open_or_base<'a>(value: &Value<'a>) -> Option<Found<Container<'a>>> {
    let bases = || value.members().into_iter().filter(|member| member.is_base);
    open(value).or_else(|| bases().find_map(|base| open(&base.value)))
}

/// The array of a container that is one.
pub fn contents<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match open_or_base(value)?.ok()? {
        Container::Array(array) | Container::View(_, array) => Some(array),
        _ => None,
    }
}

/// The plain pointer in a smart pointer or an iterator.
pub fn held_pointer<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match open(value)?.ok()? {
        Container::Owner(pointer) | Container::Pointer(pointer) | Container::Cursor(pointer) => {
            Some(pointer)
        }
        _ => None,
    }
}

/// Refuses an iterator that a pointer's arithmetic would move to the wrong place.
pub fn check_steps(value: &Value<'_>) -> crate::Result<()> {
    match open(value) {
        Some(Ok(Container::Cursor(_))) => {
            Err("only a vector's or an array's iterator can be moved; index the container".into())
        }
        _ => Ok(()),
    }
}

/// What `*` gives, for an optional or a variant too.
pub fn held<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match open(value)?.ok()? {
        Container::Holding(held) | Container::Variant(_, held) => Some(held),
        _ => None,
    }
}

/// The part of an object that is of a base class with a fitting name.
pub fn base_class<'a>(object: &Value<'a>, fits: &dyn Fn(&str) -> bool) -> Option<Value<'a>> {
    const MOST_BASES: usize = 256;
    let mut parts = vec![object.clone()];
    for next in 0..MOST_BASES {
        for base in parts.get(next)?.members().into_iter().filter(|member| member.is_base) {
            if fits(&base.value.kind.name) {
                return Some(base.value);
            }
            parts.push(base.value);
        }
    }
    None
}

/// `path` is names with dots between them.
fn field<'a>(value: &Value<'a>, path: &str) -> Found<Value<'a>> {
    path.split('.')
        .try_fold(value.clone(), |value, name| value.member(name).ok_or(Trouble::Unknown))
}

fn number(value: &Value<'_>) -> Found<u64> {
    value.kind.as_scalar().ok_or(Trouble::Unknown)?;
    Ok(value.number()?.integer() as u64)
}

fn number_at(value: &Value<'_>, path: &str) -> Found<u64> {
    number(&field(value, path)?)
}

fn argument<'a>(kind: &Type<'a>, position: usize) -> Found<Type<'a>> {
    kind.template_argument(position).ok_or(Trouble::Unknown)
}

fn target<'a>(pointer: &Value<'a>) -> Found<Value<'a>> {
    pointer.dereference().ok_or(Trouble::Unknown)
}

fn address(value: &Value<'_>) -> Found<u64> {
    match &value.place {
        Place::Memory { address, .. } => Ok(*address),
        Place::Missing(why) => Err(why.clone().into()),
        _ => Err(Missing::OptimizedOut.into()),
    }
}

/// A value in the ordinary space that was found through `container`.
fn placed<'a>(container: &Value<'a>, kind: Type<'a>, address: u64) -> Value<'a> {
    container.part(kind, Place::Memory { space: container.scope.ordinary_space(), address })
}

fn pointer_to<'a>(container: &Value<'a>, kind: Type<'a>, address: u64) -> Value<'a> {
    container.part(kind.pointer(None), Place::held(&address.to_le_bytes()))
}

fn word(container: &Value<'_>, address: u64) -> Found<u64> {
    number(&placed(container, Type::scalar("size_t", Scalar::Unsigned(8)), address))
}

fn array<'a>(first: &Value<'a>, count: u64) -> Container<'a> {
    Container::Array(first.part(first.kind.clone().array(Some(count)), first.place.clone()))
}

/// A vector, by the pointers to its start, its end, and the end of its storage.
fn vector<'a>(start: &Value<'a>, end: u64, limit: Found<u64>) -> Found<Container<'a>> {
    let (first, begin) = (target(start)?, number(start)?);
    match end.checked_sub(begin).zip(Some(first.kind.size).filter(|size| *size > 0)) {
        _ if first.kind.size == 0 => Err(wavetrap_debuginfo::variables::undescribed().into()),
        Some((bytes, size)) if bytes % size == 0 && limit.ok().is_none_or(|it| end <= it) => {
            Ok(array(&first, bytes / size))
        }
        _ => Err(Trouble::Damaged("its start, end and capacity disagree")),
    }
}

const VALUELESS: &str = "<valueless>";

/// A variant's index, and that member of its nested unions. `None` if it has no value.
fn alternative<'a>(
    variant: &Value<'a>,
    [index, union, first, rest]: [&str; 4],
) -> Found<Option<(u64, Value<'a>)>> {
    const MOST_TYPES: u64 = 256;
    let index = field(variant, index)?;
    if index.bytes()?.iter().all(|byte| *byte == 0xff) {
        return Ok(None);
    }
    let (index, mut union) = (number(&index)?, field(variant, union)?);
    let beyond = |_| Trouble::Damaged("its index is beyond its types");
    for _ in 0..index.min(MOST_TYPES) {
        union = field(&union, rest).map_err(beyond)?;
    }
    Ok(Some((index, field(&union, first).map_err(beyond)?)))
}

/// From a string's template arguments.
fn character<'a>(arguments: &str) -> Found<Type<'a>> {
    let name = arguments.split(',').next().unwrap_or_default().trim();
    let scalar = match name {
        "char" | "char8_t" => Scalar::Character { signed: true },
        "char16_t" => Scalar::Unsigned(2),
        "wchar_t" | "char32_t" => Scalar::Unsigned(4),
        _ => return Err(Trouble::Unknown),
    };
    Ok(Type::scalar(name, scalar))
}

/// The word at an offset in an object that may be in registers, or have no described members.
fn own_word(object: &Value<'_>, offset: i64) -> Found<u64> {
    number(&object.part(Type::scalar("size_t", Scalar::Unsigned(8)), object.place.moved(offset)))
}

/// `T []`, as the first argument of a smart pointer's template.
fn owner<'a>(pointer: Value<'a>, arguments: &str) -> Found<Container<'a>> {
    matches!(*pointer.kind.kind, Kind::Pointer(_)).then_some(()).ok_or(Trouble::Unknown)?;
    let is_array = arguments.ends_with("[]") || arguments.contains("[],");
    Ok(if is_array { Container::Pointer(pointer) } else { Container::Owner(pointer) })
}

/// The number that ends a template's arguments, as in `double, 3UL`.
fn last_number(arguments: &str) -> Found<u64> {
    let last = arguments.rsplit(',').next().unwrap_or_default();
    last.trim().trim_end_matches(['u', 'U', 'l', 'L']).parse().map_err(|_| Trouble::Unknown)
}
