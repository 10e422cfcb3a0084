//! C's operators. What is computed from a missing value is missing for the same reason.

use std::cmp::Ordering::{Equal, Greater, Less};

use wavetrap_debuginfo::variables::{Float, Kind, Number, Place, Scalar, Type, Value};
use wavetrap_model::Missing;

use super::arrays::OUT_OF_BOUNDS;
use super::containers::{base_class, check_steps, held, held_pointer, text};
use super::integer;
use crate::Result;

type Known<T> = std::result::Result<T, Missing>;

fn result<'a>(from: &Value<'a>, kind: Type<'a>, number: Known<Number>) -> Result<Value<'a>> {
    let Ok(number) = number else {
        return Ok(from.part(kind, Place::Missing(number.unwrap_err())));
    };
    let refusal = format!("nothing can be computed as {}; cast a pointer instead", kind.name);
    Ok(from.scope.computed(kind, number).ok_or(refusal)?.doubted(from.doubt))
}

fn address_of<'a>(value: &Value<'a>, target: Type<'a>) -> Result<Value<'a>> {
    let (space, address) = match &value.place {
        Place::Memory { space, address } => (Some(*space), Ok(Number::Integer((*address).into()))),
        Place::Missing(why) => (None, Err(why.clone())),
        _ => return Err("that is not in memory, so it has no address".into()),
    };
    result(
        value,
        target.pointer(space.filter(|space| *space != value.scope.ordinary_space())),
        address,
    )
}

/// An array or a function as a pointer, with how it is stored. Fails for what is no number.
fn operand<'a>(value: &Value<'a>) -> Result<(Value<'a>, Scalar)> {
    let value = match &*value.kind.kind {
        Kind::Array(array) => address_of(value, array.element.clone())?,
        Kind::Function => address_of(value, value.kind.clone())?,
        Kind::Unknown(why) => return Err(format!("a value that is needed is {why}").into()),
        _ => held_pointer(value).or_else(|| held(value)).unwrap_or_else(|| value.clone()),
    };
    let scalar = value.kind.as_scalar().ok_or(format!("{} is not a number", value.kind.name))?;
    Ok((value, scalar))
}

pub fn truth(value: &Value<'_>) -> Result<Known<bool>> {
    Ok(operand(value)?.0.number().map(|number| number.real() != 0.0))
}

fn boolean<'a>(from: &Value<'a>, truth: Known<bool>) -> Result<Value<'a>> {
    result(
        from,
        Type::scalar("bool", Scalar::Bool(1)),
        truth.map(|truth| Number::Integer(truth.into())),
    )
}

/// The type that C computes in.
fn common<'a>(left: Scalar, right: Scalar) -> (Type<'a>, Scalar) {
    let size = left.size().max(right.size());
    let widest_float = [left, right]
        .into_iter()
        .filter(|it| matches!(it, Scalar::Float(_)))
        .map(Scalar::size)
        .max();
    let is_unsigned =
        size >= 4 && [left, right].iter().any(|it| it.size() == size && !it.is_signed());
    let (name, scalar) = match (widest_float, size, is_unsigned) {
        (Some(..=4), ..) => ("float", Scalar::Float(Float::Single)),
        (Some(_), ..) => ("double", Scalar::Float(Float::Double)),
        (_, ..=4, false) => ("int", Scalar::Signed(4)),
        (_, ..=4, true) => ("unsigned int", Scalar::Unsigned(4)),
        (_, ..=8, false) => ("long", Scalar::Signed(8)),
        (_, ..=8, true) => ("unsigned long", Scalar::Unsigned(8)),
        _ => ("__int128", Scalar::Signed(16)),
    };
    (Type::scalar(name, scalar), scalar)
}

pub fn unary<'a>(sign: &str, value: &Value<'a>) -> Result<Value<'a>> {
    if let Some(pointer) = held_pointer(value).filter(|_| sign != "&") {
        return unary(sign, &pointer);
    } else if let Some(held) = held(value).filter(|_| sign == "*") {
        return Ok(held);
    }
    match (sign, &*value.kind.kind) {
        ("&", _) => {
            let doubt = value.doubt.filter(|doubt| *doubt != OUT_OF_BOUNDS);
            address_of(&Value { doubt, ..value.clone() }, value.kind.clone())
        }
        // A Fortran pointer to a number or a string stands for its target already.
        ("*", Kind::Scalar(_) | Kind::Array(_))
            if value.scope.is_fortran()
                && (value.kind.as_scalar().is_some() || text(value).is_some()) =>
        {
            Ok(value.clone())
        }
        ("*", Kind::Array(array)) => Ok(value.part(array.element.clone(), value.place.clone())),
        ("*", Kind::Pointer(pointer)) if matches!(*pointer.target.kind, Kind::Void) => {
            Err("that points to void; cast it first, as in *(float *)p".into())
        }
        ("*", _) => value.dereference().ok_or(
            format!("{} is no pointer; cast it first, as in *(float *)p", value.kind.name).into(),
        ),
        ("!", _) => boolean(value, truth(value)?.map(|truth| !truth)),
        ("~", _) => binary("^", value, &integer(value.scope, -1)),
        _ => binary("*", value, &integer(value.scope, if sign == "-" { -1 } else { 1 })),
    }
}

pub fn cast<'a>(value: &Value<'a>, kind: Type<'a>) -> Result<Value<'a>> {
    if kind.as_scalar().is_none() {
        return Ok(value.part(kind, value.place.clone()));
    }
    let (value, _) = operand(value)?;
    // A pointer stays in its space, unless the cast names another.
    let kind = match (&*kind.kind, &*value.kind.kind) {
        (Kind::Pointer(to), Kind::Pointer(from)) if to.space.is_none() => {
            to.target.clone().pointer(from.space)
        }
        (Kind::Scalar(Scalar::Bool(_)), _) => return boolean(&value, truth(&value)?),
        _ => kind,
    };
    let number = match base_offset(&value, &kind)? {
        0 => value.number(),
        offset => value.number().map(|address| Number::Integer(address.integer() + offset)),
    };
    result(&value, kind, number)
}

/// How far a pointer moves when it is cast to or from a base class that is not the first.
fn base_offset<'a>(pointer: &Value<'a>, to: &Type<'a>) -> Result<i128> {
    let (Some(object), Kind::Pointer(to)) = (pointer.dereference(), &*to.kind) else {
        return Ok(0);
    };
    let Place::Memory { address: start @ 1.., .. } = object.place else { return Ok(0) };
    let other = object.part(to.target.clone(), object.place.clone());
    let offset = |whole: &Value<'a>, part: &Value<'a>| {
        let wanted = part.kind.name.trim_start_matches("const ");
        base_class(whole, &|name| name == wanted).map(|base| match base.place {
            Place::Memory { address, .. } => Ok(i128::from(address) - i128::from(start)),
            _ => Err("the place of that virtual base class cannot be read".into()),
        })
    };
    let downwards = || offset(&other, &object).map(|it: Result<i128>| it.map(|offset| -offset));
    offset(&object, &other).or_else(downwards).unwrap_or(Ok(0))
}

pub fn binary<'a>(sign: &str, left: &Value<'a>, right: &Value<'a>) -> Result<Value<'a>> {
    if let "&&" | "||" = sign {
        let (first, second) = (truth(left)?, truth(right)?);
        let truth =
            first.and_then(|first| if first == (sign == "||") { Ok(first) } else { second });
        return boolean(&left.clone().doubted(right.doubt), truth);
    }
    // C compares arrays by their addresses, and a literal has none.
    let is_text = |it: &Value<'_>| {
        it.scope.is_fortran()
            || !matches!((&*it.kind.kind, &it.place), (Kind::Array(_), Place::Memory { .. }))
    };
    if matches!(sign, "==" | "!=")
        && (is_text(left) || is_text(right))
        && let Some((one, two)) = text(left).zip(text(right))
    {
        let padding = if left.scope.is_fortran() { b' ' } else { 0 };
        let end =
            |text: &[u8]| text.iter().rposition(|it| *it != padding).map_or(0, |last| last + 1);
        let are_equal = one[..end(&one)] == two[..end(&two)];
        return boolean(&left.clone().doubted(right.doubt), Ok(are_equal == (sign == "==")));
    }
    if !matches!(sign, "==" | "!=") {
        check_steps(left).and(check_steps(right))?;
    }
    let ((left, left_scalar), (right, right_scalar)) = (operand(left)?, operand(right)?);
    let left = left.doubted(right.doubt);
    let numbers = left.number().and_then(|left| Ok((left, right.number()?)));
    let step = |value: &Value<'_>| match &*value.kind.kind {
        Kind::Pointer(pointer) => Some(i128::from(pointer.target.clone().completed().size.max(1))),
        _ => None,
    };
    let integers = numbers.clone().map(|(left, right)| (left.integer(), right.integer()));
    match (sign, step(&left), step(&right)) {
        ("+", None, Some(_)) => return binary(sign, &right, &left),
        ("+" | "-", Some(step), None) => {
            let step = if sign == "+" { step } else { -step };
            let address = integers.map(|(start, count)| {
                Number::Integer(start.wrapping_add(count.wrapping_mul(step)))
            });
            return result(&left, left.kind.clone(), address);
        }
        ("-", Some(step), Some(_)) => {
            let count = integers.map(|(left, right)| Number::Integer((left - right) / step));
            return result(&left, Type::scalar("long", Scalar::Signed(8)), count);
        }
        _ => {}
    }
    let (kind, scalar) =
        common(left_scalar, if let "<<" | ">>" = sign { left_scalar } else { right_scalar });
    let is_real = matches!(scalar, Scalar::Float(_));
    let order = numbers.clone().map(|(left, right)| match is_real {
        true => left.real().partial_cmp(&right.real()),
        false => Some(scalar.wrap(left.integer()).cmp(&scalar.wrap(right.integer()))),
    });
    let accepted: &[_] = match sign {
        "==" => &[Some(Equal)],
        "!=" => &[Some(Less), Some(Greater), None],
        "<" => &[Some(Less)],
        ">" => &[Some(Greater)],
        "<=" => &[Some(Less), Some(Equal)],
        ">=" => &[Some(Greater), Some(Equal)],
        _ => {
            let number = match numbers {
                Ok((left, right)) if is_real => {
                    Ok(Number::Real(of_reals(sign, left.real(), right.real())?))
                }
                Ok((left, right)) => Ok(Number::Integer(of_integers(
                    sign,
                    scalar.wrap(left.integer()),
                    scalar.wrap(right.integer()),
                )?)),
                Err(why) => Err(why),
            };
            return result(&left, kind, number);
        }
    };
    boolean(&left, order.map(|order| accepted.contains(&order)))
}

fn of_reals(sign: &str, left: f64, right: f64) -> Result<f64> {
    Ok(match sign {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        _ => return Err(format!("`{sign}` needs whole numbers").into()),
    })
}

fn of_integers(sign: &str, left: i128, right: i128) -> Result<i128> {
    let shift = right.clamp(0, 127) as u32;
    Ok(match sign {
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right).ok_or("division by zero")?,
        "%" => left.checked_rem(right).ok_or("division by zero")?,
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "<<" => left << shift,
        _ => left >> shift,
    })
}
