//! What `[]` and the member functions that only look would give. None is run.

use std::ops::Range;

use wavetrap_debuginfo::variables::{Kind, Number, Place, Scalar, Type, Value};

use super::{Container, Elements, Keys, Trouble, address, contents, open_or_base, placed};
use crate::expression::arrays::element;
use crate::expression::{Format, Shown, integer, show, whole_number};
use crate::{Error, Result};

pub const NO_KEY: &str = "it has no key";
const LONGEST_TEXT: u64 = 1 << 16;

fn refusal(why: Trouble) -> Error {
    Error::new(format!("the container cannot be read: {why}"))
}

/// The characters of a string, or of an array of them.
pub fn text(value: &Value<'_>) -> Option<Vec<u8>> {
    let array = contents(value).unwrap_or_else(|| value.clone());
    let Kind::Array(shape) = &*array.kind.kind else { return None };
    let is_text = matches!(*shape.element.kind, Kind::Scalar(Scalar::Character { .. }));
    array.scope.read(&array.place, shape.count.filter(|it| is_text && *it <= LONGEST_TEXT)?).ok()
}

#[derive(PartialEq)]
enum Key {
    Number(Number),
    Text(Vec<u8>),
}

impl Key {
    fn of(value: &Value<'_>) -> Option<Self> {
        Some(match value.number() {
            Ok(Number::Real(real)) if real.fract() == 0.0 => {
                Self::Number(Number::Integer(real as i128))
            }
            Ok(number) => Self::Number(number),
            Err(_) => Self::Text(text(value)?),
        })
    }
}

/// The elements with a key. All are looked at: the order and the hash are the program's functions.
fn matching<'a>(
    elements: &Elements<'a>,
    wanted: &Value<'a>,
    most: usize,
) -> Result<Vec<Value<'a>>> {
    let unsupported = "only numbers and strings can be looked up as keys";
    let (mut key, mut found) = (None::<(Type<'a>, Key)>, Vec::new());
    for element in elements.from(0) {
        let element = element.map_err(refusal)?;
        let (kind, wanted) = match &mut key {
            Some(known) => known,
            unknown => {
                let first = element.member("first").filter(|_| elements.keys == Keys::Map);
                let kind = first.map_or(element.kind.clone(), |first| first.kind);
                // A literal such as 0.1 is another number as a float.
                let is_real = matches!(kind.as_scalar(), Some(Scalar::Float(_)));
                let rounded = wanted
                    .number()
                    .ok()
                    .filter(|_| is_real)
                    .and_then(|it| wanted.scope.computed(kind.clone(), it));
                unknown
                    .insert((kind, Key::of(rounded.as_ref().unwrap_or(wanted)).ok_or(unsupported)?))
            }
        };
        let own = placed(&element, kind.clone(), address(&element).map_err(refusal)?);
        if Key::of(&own).ok_or(unsupported)? == *wanted {
            found.push(element);
        }
        if found.len() == most {
            break;
        }
    }
    Ok(found)
}

fn count(container: &Container<'_>) -> Option<std::result::Result<u64, Trouble>> {
    Some(Ok(match container {
        Container::Array(array) => extents(array).first().copied()?,
        Container::View(_, array) => extents(array).into_iter().fold(1, u64::saturating_mul),
        Container::Elements(Elements { count: Some(count), .. }) => *count,
        Container::Elements(all) => {
            return Some(all.from(0).try_fold(0, |sum, it| it.map(|_| sum + 1)));
        }
        Container::Empty("{}") => 0,
        _ => return None,
    }))
}

pub(in crate::expression) fn extents(array: &Value<'_>) -> Vec<u64> {
    let (mut kind, mut extents) = (&array.kind, Vec::new());
    while let Kind::Array(inner) = &*kind.kind {
        extents.push(inner.count.unwrap_or(0));
        kind = &inner.element;
    }
    extents
}

/// Of a container whose elements are not an array.
pub fn length(value: &Value<'_>) -> Option<u64> {
    match super::open(value)?.ok()? {
        container @ Container::Elements(_) => count(&container)?.ok(),
        _ => None,
    }
}

/// Of such a container, or of one that holds a few values: those at `positions`, with their names.
pub fn parts<'a>(
    value: &Value<'a>,
    positions: Range<u64>,
) -> Option<Vec<(u64, String, Value<'a>)>> {
    let numbered = |position| format!("[{position}]");
    Some(match super::open(value)?.ok()? {
        Container::Elements(elements) => {
            let row = |(position, element): (u64, Value<'a>)| match element
                .member("first")
                .zip(element.member("second"))
                .filter(|_| elements.keys == Keys::Map)
            {
                Some((key, value)) => {
                    (position, format!("[{}]", show(&key, Format::default(), Shown::Whole)), value)
                }
                None => (position, numbered(position), element),
            };
            positions.clone().zip(elements.from(positions.start).flatten()).map(row).collect()
        }
        Container::Parts(parts) => ((0..).zip(parts))
            .map(|(position, (name, part))| {
                (position, name.map_or(numbered(position), str::to_owned), part)
            })
            .collect(),
        Container::Holding(held) | Container::Variant(_, held) => {
            vec![(0, "value".to_owned(), held)]
        }
        Container::Owner(pointer) | Container::Pointer(pointer) | Container::Cursor(pointer) => {
            vec![(0, "get()".to_owned(), pointer)]
        }
        Container::Empty(_) => Vec::new(),
        Container::Array(_) | Container::View(..) => return None,
    })
}

/// `container[index]`. `None` if it is an array, a pointer or no container.
pub fn subscript<'a>(value: &Value<'a>, index: &Value<'a>) -> Option<Result<Value<'a>>> {
    let position = || Ok::<_, Error>(u64::try_from(whole_number(index)?).unwrap_or(u64::MAX));
    let outside = || Error::new("the index is beyond its elements");
    Some(match open_or_base(value)? {
        Err(why) => Err(refusal(why)),
        Ok(Container::Elements(map)) if map.keys == Keys::Map => {
            matching(&map, index, 1).and_then(|found| {
                let key = show(index, Format::default(), Shown::Whole);
                found
                    .first()
                    .and_then(|pair| pair.member("second"))
                    .ok_or(format!("{NO_KEY} {key}").into())
            })
        }
        Ok(Container::Elements(all)) => {
            position().and_then(|at| all.from(at).next().ok_or_else(outside)?.map_err(refusal))
        }
        Ok(Container::Parts(parts)) => {
            position().and_then(|at| Ok(parts.get(at as usize).ok_or_else(outside)?.1.clone()))
        }
        _ => return None,
    })
}

/// `container.name(arguments)`. `None` if only running it would tell.
pub fn call<'a>(
    value: &Value<'a>,
    name: &str,
    arguments: &[Value<'a>],
) -> Option<Result<Value<'a>>> {
    let container = match open_or_base(value)? {
        Ok(container) => container,
        Err(why) => return Some(Err(refusal(why))),
    };
    let number = |number: u64| integer(value.scope, number.into()).doubted(value.doubt);
    let truth = |truth: bool| {
        value.part(Type::scalar("bool", Scalar::Bool(1)), Place::held(&[truth.into()]))
    };
    let size = || Some(count(&container)?.map_err(refusal));
    // The ends of a priority queue's array are not those of the queue.
    let is_adaptor = value.member("c").is_some();
    Some(match (name, arguments, &container) {
        ("size" | "length", [], _) => size()?.map(number),
        ("empty", [], _) => size()?.map(|size| truth(size == 0)),
        ("at", [index], _) => element(value, index),
        (
            "front" | "back",
            [],
            Container::Array(_) | Container::Elements(Elements { keys: Keys::None, .. }),
        ) if !is_adaptor => size()?.and_then(|size| {
            let last = size.checked_sub(1).ok_or("it is empty")?;
            element(value, &number(if name == "front" { 0 } else { last }))
        }),
        ("count", [key], Container::Elements(all)) if all.keys != Keys::None => {
            matching(all, key, usize::MAX).map(|found| number(found.len() as u64))
        }
        ("contains", [key], Container::Elements(all)) if all.keys != Keys::None => {
            matching(all, key, 1).map(|found| truth(!found.is_empty()))
        }
        ("extent", [index], Container::View(_, array)) => whole_number(index)
            .map(|at| number(extents(array).get(at as usize).copied().unwrap_or(1))),
        ("operator()", indexes, Container::View(_, array)) => match extents(array).len() {
            rank if rank > indexes.len() => Err(format!("the view has {rank} dimensions").into()),
            _ => indexes.iter().try_fold(array.clone(), |array, index| element(&array, index)),
        },
        ("get", [], Container::Owner(pointer) | Container::Pointer(pointer)) => Ok(pointer.clone()),
        ("value" | "load" | "get", [], Container::Holding(held)) => Ok(held.clone()),
        ("has_value", [], Container::Holding(_)) => Ok(truth(true)),
        ("has_value", [], Container::Empty(_)) => Ok(truth(false)),
        ("index", [], Container::Variant(index, _)) => Ok(number(*index)),
        _ => return None,
    })
}
