//! Fortran's intrinsic functions that only look, and its way to write a type.

use wavetrap_debuginfo::variables::{Array, Kind, Number, Place, Scalar, Type, Value};
use wavetrap_model::Missing;

use super::containers::text;
use super::{integer, whole_number};
use crate::Result;

pub const INTRINSICS: [&str; 12] = [
    "size",
    "shape",
    "lbound",
    "ubound",
    "maxval",
    "minval",
    "sum",
    "allocated",
    "associated",
    "len",
    "len_trim",
    "trim",
];
const MOST_REDUCED: u64 = 1 << 27;
/// In bytes, of one read.
const CHUNK: u64 = 1 << 16;

fn is_string(kind: &Type<'_>) -> bool {
    matches!(&*kind.kind, Kind::Array(array) if &*array.element.name == "character")
}

/// Its dimensions in the order in which they are written, and its elements' type.
fn dimensions<'t, 'a>(mut kind: &'t Type<'a>) -> (Vec<&'t Array<'a>>, &'t Type<'a>) {
    let mut dimensions = Vec::new();
    while let (Kind::Array(array), false) = (&*kind.kind, is_string(kind)) {
        dimensions.insert(0, array);
        kind = &array.element;
    }
    (dimensions, kind)
}

fn last(array: &Array<'_>) -> Option<i128> {
    Some(i128::from(array.first) + i128::from(array.count?) - 1)
}

/// `real(kind=8) (0:3,-1:1)`
pub fn type_name(kind: &Type<'_>) -> String {
    let (dimensions, element) = dimensions(kind);
    let name = match &*element.kind {
        Kind::Array(string) => format!("character(len={})", string.count.unwrap_or(0)),
        Kind::Pointer(pointer) if pointer.is_reference => type_name(&pointer.target),
        _ => element.name.replace("[:", "(:").replace(":]", ":)"),
    };
    let bounds = dimensions.iter().map(|array| {
        let last = last(array).map_or("*".to_owned(), |last| last.to_string());
        if array.first == 1 { last } else { format!("{}:{last}", array.first) }
    });
    let bounds = bounds.collect::<Vec<_>>().join(",");
    if bounds.is_empty() { name } else { format!("{name} ({bounds})") }
}

pub fn call<'a>(name: &str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let (value, dimension) = match (name, arguments) {
        (_, [value]) => (value, None),
        ("size" | "lbound" | "ubound", [value, dimension]) => {
            (value, Some(whole_number(dimension)?))
        }
        _ => return Err(format!("`{name}` takes one argument here").into()),
    };
    let number = |number: i128| integer(value.scope, number).doubted(value.doubt);
    let truth = |truth: bool| {
        value.part(Type::scalar("logical", Scalar::Bool(1)), Place::held(&[truth.into()]))
    };
    match (name, &value.place, &*value.kind.kind) {
        ("allocated" | "associated", Place::Missing(Missing::NotAllocated), _) => {
            return Ok(truth(false));
        }
        (_, Place::Missing(why), _) | (_, _, Kind::Unknown(why)) => {
            return Ok(value.part(number(0).kind, Place::Missing(why.clone())));
        }
        ("allocated" | "associated", _, Kind::Pointer(_)) => {
            return Ok(truth(whole_number(value)? != 0));
        }
        ("allocated" | "associated", ..) => return Ok(truth(true)),
        _ => {}
    }
    let (mut dimensions, element) = dimensions(&value.kind);
    if let "len" | "len_trim" | "trim" = name {
        let no_string = || format!("`{name}` needs a string");
        is_string(element).then_some(()).ok_or_else(no_string)?;
        let trimmed = || {
            text(value)
                .map(|it| it.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1))
        };
        return Ok(match (name, &*element.kind) {
            ("trim", Kind::Array(string)) => {
                let kind = string.element.clone().strided(
                    Some(trimmed().ok_or_else(no_string)? as u64),
                    1,
                    1,
                );
                value.part(kind, value.place.clone())
            }
            ("len", _) => number(element.size.into()),
            _ => number(trimmed().ok_or_else(no_string)? as i128),
        });
    } else if dimensions.is_empty() {
        return Err(format!("`{name}` needs an array").into());
    }
    if let Some(dimension) = dimension {
        let index = usize::try_from(dimension.saturating_sub(1))
            .ok()
            .and_then(|index| dimensions.get(index));
        dimensions = vec![*index.ok_or(format!("the array has no dimension {dimension}"))?];
    }
    let each = |bound: &dyn Fn(&Array<'a>) -> Option<i128>| {
        let bounds: Option<Vec<i128>> = dimensions.iter().map(|array| bound(array)).collect();
        bounds.ok_or("the compiler did not record the array's extent")
    };
    let counts = || each(&|array| array.count.map(i128::from));
    // The standard gives a dimension without elements the bounds 1 and 0.
    let bounds = match name {
        "size" => return Ok(number(counts()?.into_iter().fold(1, i128::saturating_mul))),
        "shape" => counts()?,
        "lbound" => each(&|it| Some(if it.count == Some(0) { 1 } else { it.first.into() }))?,
        "ubound" => each(&|it| if it.count == Some(0) { Some(0) } else { last(it) })?,
        _ => return reduce(name, value, &counts()?),
    };
    let bytes: Vec<u8> = bounds.iter().flat_map(|bound| (*bound as i64).to_le_bytes()).collect();
    let kind = Type::scalar("integer(kind=8)", Scalar::Signed(8));
    let kind =
        if dimension.is_some() { kind } else { kind.strided(Some(bounds.len() as u64), 1, 8) };
    Ok(value.part(kind, Place::held(&bytes)))
}

/// As in gfortran, `maxval` and `minval` give a NaN only if there is nothing else.
fn reduce<'a>(name: &str, array: &Value<'a>, counts: &[i128]) -> Result<Value<'a>> {
    let (dimensions, element) = dimensions(&array.kind);
    let scalar = element.as_scalar().filter(|it| !matches!(it, Scalar::Bool(_)));
    let scalar = scalar.ok_or(format!("`{name}` needs an array of integers or reals"))?;
    let total = counts.iter().copied().fold(1, i128::saturating_mul);
    if total > MOST_REDUCED.into() {
        return Err(
            format!("`{name}` reads at most {MOST_REDUCED} elements; give a section").into()
        );
    }
    let combine = |known: Number, next: Number| match (name, known, next) {
        ("sum", Number::Integer(one), Number::Integer(two)) => {
            Number::Integer(one.wrapping_add(two))
        }
        ("sum", ..) => Number::Real(known.real() + next.real()),
        _ if known.real().is_nan() => next,
        ("maxval", ..) if next > known => next,
        ("minval", ..) if next < known => next,
        _ => known,
    };
    let (size, row) = (scalar.size() as u64, counts[0] as u64);
    let batch = if dimensions[0].stride == size.cast_signed() { CHUNK / size } else { 1 };
    let (mut result, mut done) = (None, 0);
    while done < total as u64 {
        let (mut rest, mut offset) = (done, 0_i64);
        for (dimension, count) in dimensions.iter().zip(counts) {
            offset =
                offset.wrapping_add(((rest % *count as u64) as i64).wrapping_mul(dimension.stride));
            rest /= *count as u64;
        }
        let count = batch.min(row - done % row);
        let bytes = match array.scope.read(&array.place.moved(offset), count * size) {
            Ok(bytes) => bytes,
            Err(why) => return Ok(array.part(element.clone(), Place::Missing(why))),
        };
        let numbers = bytes.chunks(size as usize).map(|bytes| scalar.decode(bytes));
        (result, done) = (result.into_iter().chain(numbers).reduce(combine), done + count);
    }
    let result =
        result.or((name == "sum").then_some(Number::Integer(0))).ok_or("the array is empty")?;
    let value = array.scope.computed(element.clone(), result);
    Ok(value.ok_or(format!("nothing can be computed as {}", element.name))?.doubted(array.doubt))
}
