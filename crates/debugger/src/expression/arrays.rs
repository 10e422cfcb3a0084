//! Elements and sections of arrays.

use wavetrap_debuginfo::variables::{Array, Kind, Place, Scalar, Type, Value};

use super::containers::{check_steps, subscript};
use super::{contents, held_pointer, whole_number};
use crate::{Error, Result};

/// Such an element is still read, since a bug's index is of interest.
pub const OUT_OF_BOUNDS: &str = "the index is outside the array's bounds";

/// One of those in Fortran's `a(i, 2:, :)`.
pub enum Subscript<'a> {
    Index(Value<'a>),
    Range(Option<i128>, Option<i128>),
}

pub fn element<'a>(array: &Value<'a>, index: &Value<'a>) -> Result<Value<'a>> {
    if let Some(found) = subscript(array, index) {
        return found;
    }
    check_steps(array)?;
    let array = contents(array).or_else(|| held_pointer(array)).unwrap_or_else(|| array.clone());
    if matches!(*array.kind.kind, Kind::Unknown(_)) {
        return Ok(array);
    }
    match index.number() {
        Err(why) if index.kind.as_scalar().is_some() => {
            Ok(array.part(at(&array, 0)?.kind, Place::Missing(why)))
        }
        _ => {
            let number = whole_number(index)?;
            Ok(at(&array, number)?.doubted(index.doubt).doubted(bounds_doubt(&array, number)))
        }
    }
}

fn at<'a>(array: &Value<'a>, index: i128) -> Result<Value<'a>> {
    let refusal = || Error::new(format!("{} cannot be indexed", array.kind.name));
    array.element(index as i64).ok_or_else(refusal)
}

fn bounds_doubt(array: &Value<'_>, index: i128) -> Option<&'static str> {
    let Kind::Array(array) = &*array.kind.kind else { return None };
    let position = index.saturating_sub(array.first.into());
    (!(0..array.count?.into()).contains(&position)).then_some(OUT_OF_BOUNDS)
}

pub fn repeated<'a>(first: &Value<'a>, count: i128) -> Result<Value<'a>> {
    let count = u64::try_from(count)
        .ok()
        .filter(|count| *count > 0)
        .ok_or("the number of elements must be above 0")?;
    Ok(first.part(first.kind.clone().array(Some(count)), first.place.clone()))
}

/// `array[first..last]`
pub fn stretch<'a>(array: &Value<'a>, first: &Value<'a>, last: &Value<'a>) -> Result<Value<'a>> {
    let (start, last) = (element(array, first)?, whole_number(last)?);
    let count = last.saturating_sub(whole_number(first)?).saturating_add(1);
    let (packed, array) = (repeated(&start, count)?, contents(array).unwrap_or(array.clone()));
    let Kind::Array(Array { stride, .. }) = *array.kind.kind else { return Ok(packed) };
    let kind = start.kind.strided(Some(count as u64), 0, stride);
    Ok(Value { kind, ..packed }.doubted(bounds_doubt(&array, last)))
}

/// Fortran's `a(...)`, which has a subscript for each dimension.
pub fn section<'a>(array: &Value<'a>, subscripts: &[Subscript<'a>]) -> Result<Value<'a>> {
    let (mut rank, mut kind) = (0, &array.kind);
    while let Kind::Array(inner) = &*kind.kind {
        (rank, kind) = (rank + 1, &inner.element);
    }
    // A string is an array too, but its characters are no dimension of an array of strings.
    let is_text = matches!(*kind.kind, Kind::Scalar(Scalar::Character { .. }));
    let rank = rank - usize::from(is_text && rank > 1);
    if rank > 0 && rank != subscripts.len() {
        return Err(format!(
            "the compiler recorded that array with {}, not {}",
            wavetrap_model::counted(rank as u64, "dimension"),
            subscripts.len()
        )
        .into());
    }
    // This is how gfortran describes a dummy array that its procedure never uses.
    let is_shapeless = matches!(*array.kind.kind, Kind::Array(Array { count: None, first: 0, .. }));
    let doubt = is_shapeless.then_some("its bounds may not be recorded, and it is counted from 0");
    let (mut value, mut kept) = (array.clone().doubted(doubt), Vec::new());
    for subscript in subscripts.iter().rev() {
        value = match (subscript, &*value.kind.kind) {
            (Subscript::Index(index), _) => element(&value, index)?,
            (
                Subscript::Range(first, last),
                Kind::Array(Array { count, first: lowest, stride, .. }),
            ) => {
                let highest = count.map(|count| i128::from(*lowest) + i128::from(count) - 1);
                let first = first.unwrap_or((*lowest).into());
                let last =
                    last.or(highest).ok_or("its length is not recorded; give the last index")?;
                let count = last.saturating_sub(first).saturating_add(1).clamp(0, u64::MAX.into());
                kept.push((count as u64, *stride));
                let doubt = bounds_doubt(&value, first).or(bounds_doubt(&value, last));
                at(&value, first)?.doubted(doubt.filter(|_| count > 0))
            }
            (_, Kind::Unknown(_)) => return Ok(value),
            _ => return Err(format!("{} has no sections", value.kind.name).into()),
        };
    }
    let wrap = |kind: Type<'a>, (count, stride)| kind.strided(Some(count), 1, stride);
    Ok(Value { kind: kept.into_iter().rev().fold(value.kind.clone(), wrap), ..value })
}
