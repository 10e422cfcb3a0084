//! Attributes, subscripts and arithmetic, as Python's built-in types do them.

use std::cmp::Ordering::{Equal, Greater, Less};

use wavetrap_debuginfo::python::{Array, Content, Element};
use wavetrap_debuginfo::variables::{Number, Scalar};

use super::{Room, Scope, Term};
use crate::{Error, Result, spelling};

/// Of a collection that is indexed.
const MOST_ITEMS: u64 = 1 << 21;
const LONGEST_TEXT: u64 = 1 << 20;
const DEEPEST_KEY: usize = 8;
/// Where a `torch.nn.Module` keeps the attributes that its `__getattr__` gives.
pub const OF_MODULES: [&str; 3] = ["_parameters", "_buffers", "_modules"];

pub const NO_CALLS: &str =
    "no Python code is run: only len(), type() and an array's item() can be called";

/// Python counts a negative index from the end.
fn position(index: i128, length: u64) -> Result<u64> {
    let position = if index < 0 { index + i128::from(length) } else { index };
    let position = u64::try_from(position).ok().filter(|it| *it < length);
    position.ok_or(format!("the index {index} is outside a length of {length}").into())
}

impl Scope<'_> {
    /// A number, a string or an array as a term of its own. Any other stays as it is.
    pub(super) fn plain(&self, term: &Term) -> Result<Term> {
        let Term::Object(object) = *term else { return Ok(term.clone()) };
        Ok(match self.heap.read(object, 0)?.1 {
            Content::None => Term::None,
            Content::Bool(truth) => Term::Bool(truth),
            Content::Integer(integer) => Term::Integer(integer),
            Content::Float(real) => Term::Float(real),
            Content::Array(array) => Term::Array(array),
            Content::Text(_, ..=LONGEST_TEXT) => match self.heap.read(object, LONGEST_TEXT)?.1 {
                Content::Text(points, _) => points
                    .into_iter()
                    .map(char::from_u32)
                    .collect::<Option<_>>()
                    .map_or(term.clone(), Term::Text),
                _ => term.clone(),
            },
            _ => term.clone(),
        })
    }

    fn content(&self, term: &Term, most: u64) -> Result<Content> {
        let Term::Object(object) = term else { return Ok(Content::Other) };
        Ok(self.heap.read(*object, most)?.1)
    }

    fn refusal(&self, term: &Term, what: &str) -> Error {
        let name = self.type_name(term).unwrap_or_default();
        Error::new(format!("{name} {what} without running its code"))
    }

    /// Refuses an object whose class has its own code for an operation. A tensor's only passes it on.
    fn check_built_in(&self, term: &Term, method: &str) -> Result<()> {
        let is_tensor = self.array(term).is_some_and(|it| it.device.is_some());
        let (Term::Object(object), false) = (term, is_tensor) else { return Ok(()) };
        let own = self.heap.class_attribute(self.heap.class_of(*object)?.address, method)?;
        match own.map(|it| self.heap.class_of(it)).transpose()? {
            Some(class) if class.name == "function" => {
                Err(self.refusal(term, &format!("has its own {method}, which gives nothing")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn length(&self, term: &Term) -> Result<u64> {
        self.check_built_in(term, "__len__")?;
        match (self.content(term, 0)?, term) {
            (
                Content::Text(_, length)
                | Content::Bytes(_, length)
                | Content::List(_, length)
                | Content::Tuple(_, length)
                | Content::Set(_, length)
                | Content::Dict(_, length),
                _,
            ) => Ok(length),
            (_, Term::Tuple(items) | Term::List(items)) => Ok(items.len() as u64),
            (_, Term::Text(text)) => Ok(text.chars().count() as u64),
            _ => self
                .array(term)
                .and_then(|it| it.shape.first().copied())
                .ok_or_else(|| self.refusal(term, "has no length")),
        }
    }

    /// Of a list or a tuple.
    fn items(&self, term: &Term) -> Result<Option<Vec<Term>>> {
        Ok(match (self.content(term, MOST_ITEMS)?, term) {
            (Content::List(items, ..=MOST_ITEMS) | Content::Tuple(items, ..=MOST_ITEMS), _) => {
                Some(items.into_iter().map(Term::Object).collect())
            }
            (Content::List(..) | Content::Tuple(..), _) => {
                return Err(format!("it has more than {MOST_ITEMS} items").into());
            }
            (_, Term::Tuple(items) | Term::List(items)) => Some(items.clone()),
            _ => None,
        })
    }

    /// `None` if only their own code could tell.
    fn are_equal(&self, left: &Term, right: &Term, depth: usize) -> Result<Option<bool>> {
        let (one, two) = (self.plain(left)?, self.plain(right)?);
        let number = |it: &Term| self.number(it).filter(|_| !matches!(it, Term::Array(_)));
        let is_tuple = |it: &Term| self.type_name(it).is_ok_and(|name| name == "tuple");
        Ok(match (&one, &two, number(&one).zip(number(&two))) {
            (.., Some((Number::Integer(one), Number::Integer(two)))) => Some(one == two),
            (.., Some((one, two))) => Some(one.real() == two.real()),
            (Term::Text(one) | Term::Word(one), Term::Text(two) | Term::Word(two), _) => {
                Some(one == two)
            }
            (Term::None, Term::None, _) => Some(true),
            (Term::Object(one), Term::Object(two), _) if one == two => Some(true),
            _ if is_tuple(&one) && is_tuple(&two) && depth < DEEPEST_KEY => {
                const LONGEST: u64 = 16;
                let lengths = (self.length(&one)?, self.length(&two)?);
                if lengths.0 != lengths.1 || lengths.0 > LONGEST {
                    return Ok((lengths.0 != lengths.1).then_some(false));
                }
                for (one, two) in
                    self.items(&one)?.iter().flatten().zip(self.items(&two)?.iter().flatten())
                {
                    // Each level takes half of what is left, which bounds the whole.
                    match self.are_equal(one, two, depth + DEEPEST_KEY / 2)? {
                        Some(true) => {}
                        other => return Ok(other),
                    }
                }
                Some(true)
            }
            (Term::Object(_) | Term::Array(_) | Term::List(_), ..)
            | (_, Term::Object(_) | Term::Array(_) | Term::List(_), _) => None,
            _ => Some(false),
        })
    }

    fn index(&self, index: &Term) -> Result<i128> {
        match self.number(index) {
            Some(Number::Integer(index)) => Ok(index),
            _ => Err("an index must be an integer".into()),
        }
    }

    pub(super) fn subscript(&self, term: &Term, index: &Term) -> Result<Term> {
        self.check_built_in(term, "__getitem__")?;
        if let Content::Dict(items, length) = self.content(term, MOST_ITEMS)? {
            let index = self.plain(index)?;
            for (key, value) in &items {
                if self.are_equal(&Term::Object(*key), &index, 0)? == Some(true) {
                    return Ok(Term::Object(*value));
                }
            }
            let among = if length > items.len() as u64 {
                format!(" among its first {}", items.len())
            } else {
                String::new()
            };
            return Err(format!("it has no key {}{among}", self.show(&index, Room::LINE)).into());
        } else if let Some(items) = self.items(term)? {
            return Ok(items[position(self.index(index)?, items.len() as u64)? as usize].clone());
        }
        match (self.plain(term)?, index) {
            (array @ Term::Array(_), Term::Tuple(indexes)) => {
                indexes.iter().try_fold(array, |array, index| self.subscript(&array, index))
            }
            (Term::Array(array), _) => self.row(array, self.index(index)?),
            (Term::Text(text), _) => {
                let at = position(self.index(index)?, text.chars().count() as u64)?;
                Ok(Term::Text(text.chars().skip(at as usize).take(1).collect()))
            }
            _ => Err(self.refusal(term, "cannot be indexed")),
        }
    }

    pub(super) fn row(&self, mut array: Array, index: i128) -> Result<Term> {
        let at =
            position(index, *array.shape.first().ok_or("there are more indexes than dimensions")?)?;
        array.shape.remove(0);
        array = advanced(array, at);
        array.strides.remove(0);
        if array.shape.is_empty() { self.item(&array) } else { Ok(Term::Array(array)) }
    }

    /// The one element of an array.
    pub(super) fn item(&self, array: &Array) -> Result<Term> {
        if array.shape.iter().any(|it| *it != 1) {
            return Err("the array has not exactly one element".into());
        }
        let element = array.elements.ok_or_else(|| no_elements(array))?;
        Ok(match (element.scalar, self.heap.element(element)?) {
            (Scalar::Bool(_), truth) => Term::Bool(truth.integer() != 0),
            (_, Number::Integer(integer)) => Term::Integer(integer),
            (scalar, real) => Term::Float(scalar.show(real).parse().unwrap_or(real.real())),
        })
    }

    pub(super) fn slice(&self, term: &Term, bounds: [Option<Term>; 2]) -> Result<Term> {
        self.check_built_in(term, "__getitem__")?;
        let length = i128::from(self.length(term)?);
        let bound = |bound: &Option<Term>, otherwise| {
            let index = bound.as_ref().map_or(Ok(otherwise), |it| self.index(it))?;
            Ok::<_, Error>(if index < 0 { index + length } else { index }.clamp(0, length) as usize)
        };
        let (start, end) = (bound(&bounds[0], 0)?, bound(&bounds[1], length)?);
        let count = end.saturating_sub(start);
        if let Some(items) = self.items(term)? {
            let items = items.into_iter().skip(start).take(count).collect();
            let is_tuple = matches!(
                (term, self.content(term, 0)?),
                (Term::Tuple(_), _) | (_, Content::Tuple(..))
            );
            return Ok(if is_tuple { Term::Tuple(items) } else { Term::List(items) });
        }
        match self.plain(term)? {
            Term::Text(text) => Ok(Term::Text(text.chars().skip(start).take(count).collect())),
            Term::Array(mut array) => {
                array.shape[0] = count as u64;
                Ok(Term::Array(advanced(array, start as u64)))
            }
            _ => Err(self.refusal(term, "cannot be sliced")),
        }
    }

    /// The names of a named tuple's items.
    pub(super) fn fields(&self, class: u64) -> Vec<String> {
        const MOST: u64 = 256;
        let names = self.heap.class_attribute(class, "_fields").ok().flatten();
        let Some(Ok((_, Content::Tuple(names, _)))) = names.map(|it| self.heap.read(it, MOST))
        else {
            return Vec::new();
        };
        names.into_iter().map_while(|name| self.heap.name(name).ok()).collect()
    }

    pub(super) fn attribute(&self, term: &Term, name: &str) -> Result<Term> {
        match (self.array(term), name) {
            (Some(array), "shape") => {
                return Ok(Term::Tuple(
                    array.shape.iter().map(|it| Term::Integer((*it).into())).collect(),
                ));
            }
            (Some(array), "ndim") => return Ok(Term::Integer(array.shape.len() as i128)),
            (Some(array), "dtype") => return Ok(Term::Word(array.dtype)),
            (Some(array), "device") => {
                return Ok(Term::Word(array.device.unwrap_or("cpu".to_owned())));
            }
            _ => {}
        }
        let Term::Object(object) = *term else {
            return Err(self.refusal(term, "has no such attribute"));
        };
        let (class, content) = self.heap.read(object, 0)?;
        if let Content::Tuple(..) = content
            && let Some(index) = self.fields(class.address).iter().position(|it| it == name)
        {
            return self.subscript(term, &Term::Integer(index as i128));
        }
        let is_class = matches!(content, Content::Named("class", _));
        let inherited =
            self.heap.class_attribute(if is_class { object } else { class.address }, name)?;
        // A property wins over what the instance stores under its name.
        let kind = inherited.map(|it| self.heap.class_of(it)).transpose()?.map(|it| it.name);
        let is_computed =
            kind.as_deref().is_some_and(|it| ["property", "getset_descriptor"].contains(&it));
        let own = if is_class { Vec::new() } else { self.heap.attributes(object)? };
        let named = |name: &str| own.iter().find(|it| it.0 == name).map(|it| it.1);
        let of_module =
            || OF_MODULES.iter().find_map(|table| self.heap.entry(named(table)?, name).ok()?);
        if let (Content::Exception(arguments), "args") = (content, name) {
            return Ok(Term::Object(arguments));
        }
        match (named(name).filter(|_| !is_computed), inherited) {
            (Some(found), _) => Ok(Term::Object(found)),
            (None, Some(found)) if is_class || !self.is_descriptor(found)? => {
                Ok(Term::Object(found))
            }
            (None, Some(_)) if name == "__dict__" => {
                Err("`print` the object itself to see its attributes".into())
            }
            (None, Some(_)) => Err(format!(
                "`{name}` is not stored in this {}, and no Python code is run",
                class.name
            )
            .into()),
            (None, None) => of_module().map(Term::Object).ok_or_else(|| {
                let names: Vec<&str> = own.iter().map(|it| it.0.as_str()).collect();
                let otherwise = format!(
                    "{} stores {}",
                    class.name,
                    if names.is_empty() {
                        "none".to_owned()
                    } else {
                        names[..names.len().min(12)].join(", ")
                    }
                );
                spelling::unknown("attribute", name, &names, &otherwise)
            }),
        }
    }

    fn is_descriptor(&self, object: u64) -> Result<bool> {
        let class = self.heap.class_of(object)?;
        Ok(class.name != "function" && self.heap.is_descriptor(&class)?)
    }

    pub(super) fn binary(&self, sign: &str, left: &Term, right: &Term) -> Result<Term> {
        let numbers = self.number(left).zip(self.number(right));
        if let ("==" | "!=", None) = (sign, numbers) {
            let are_equal = self.are_equal(left, right, 0)?;
            return Ok(Term::Bool(
                are_equal.ok_or("only their own code could compare those")? == (sign == "=="),
            ));
        }
        let (one, two) = numbers.ok_or(format!("`{sign}` needs numbers"))?;
        let order = match (one, two) {
            (Number::Integer(one), Number::Integer(two)) => Some(one.cmp(&two)),
            _ => one.real().partial_cmp(&two.real()),
        };
        if matches!(sign, "/" | "//" | "%") && two.real() == 0.0 {
            return Err("division by zero".into());
        }
        Ok(match (sign, one, two) {
            ("==", ..) => Term::Bool(order == Some(Equal)),
            ("!=", ..) => Term::Bool(order != Some(Equal)),
            ("<", ..) => Term::Bool(order == Some(Less)),
            (">", ..) => Term::Bool(order == Some(Greater)),
            ("<=", ..) => Term::Bool(matches!(order, Some(Less | Equal))),
            (">=", ..) => Term::Bool(matches!(order, Some(Greater | Equal))),
            ("/", ..) => Term::Float(one.real() / two.real()),
            (_, Number::Integer(one), Number::Integer(two)) => {
                let floor = || {
                    Some(
                        one.checked_div(two)?
                            - i128::from(one % two != 0 && (one < 0) != (two < 0)),
                    )
                };
                let result = match sign {
                    "+" => one.checked_add(two),
                    "-" => one.checked_sub(two),
                    "*" => one.checked_mul(two),
                    "//" => floor(),
                    _ => floor().and_then(|it| one.checked_sub(it.checked_mul(two)?)),
                };
                Term::Integer(result.ok_or("the result is beyond 128 bits")?)
            }
            ("+", ..) => Term::Float(one.real() + two.real()),
            ("-", ..) => Term::Float(one.real() - two.real()),
            ("*", ..) => Term::Float(one.real() * two.real()),
            _ => return Err(format!("`{sign}` needs integers here").into()),
        })
    }
}

/// From its row `count` on.
fn advanced(array: Array, count: u64) -> Array {
    let step = array.strides[0].wrapping_mul(count.cast_signed());
    let elements =
        array.elements.map(|it| Element { address: it.address.wrapping_add_signed(step), ..it });
    Array { elements, ..array }
}

pub fn no_elements(array: &Array) -> Error {
    match array.device.as_deref().filter(|device| *device != "cpu") {
        Some(device) => Error::new(format!("its elements are on {device}, and cannot be read")),
        None => Error::new(format!("the elements of this array of {} cannot be read", array.dtype)),
    }
}
