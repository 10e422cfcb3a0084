//! DWARF's operations on two numbers.

use gimli::Operation;
use wavetrap_model::Missing;

use super::{Number, Scalar, damaged};
use crate::Reader;

/// The type of a number that was given none.
pub const GENERIC: Scalar = Scalar::Unsigned(8);

/// A number of no type is signed wherever that matters, but for `mod` and `shr`.
pub fn signed(scalar: Scalar) -> Scalar {
    if scalar == GENERIC { Scalar::Signed(8) } else { scalar }
}

pub fn binary(
    operation: &Operation<Reader>,
    left: Number,
    right: Number,
    scalar: Scalar,
) -> Result<(Number, Scalar), Missing> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let (a, b) = (signed(scalar).wrap(left.integer()), signed(scalar).wrap(right.integer()));
    let is_real = matches!(scalar, Scalar::Float(_));
    let order = if is_real { left.real().partial_cmp(&right.real()) } else { Some(a.cmp(&b)) };
    let truth = |truth: bool| Ok((Number::Integer(truth.into()), GENERIC));
    let real = |real: f64| Ok((Number::Real(real), scalar));
    let unsigned = |number: Number| Scalar::Unsigned(scalar.size() as u8).wrap(number.integer());
    let shift = right.integer().clamp(0, 127) as u32;
    let integer = match operation {
        Operation::Eq => return truth(order == Some(Equal)),
        Operation::Ne => return truth(order != Some(Equal)),
        Operation::Lt => return truth(order == Some(Less)),
        Operation::Gt => return truth(order == Some(Greater)),
        Operation::Le => return truth(matches!(order, Some(Less | Equal))),
        Operation::Ge => return truth(matches!(order, Some(Greater | Equal))),
        Operation::Plus if is_real => return real(left.real() + right.real()),
        Operation::Minus if is_real => return real(left.real() - right.real()),
        Operation::Mul if is_real => return real(left.real() * right.real()),
        Operation::Div if is_real => return real(left.real() / right.real()),
        Operation::Plus => a.wrapping_add(b),
        Operation::Minus => a.wrapping_sub(b),
        Operation::Mul => a.wrapping_mul(b),
        Operation::Div => a.checked_div(b).ok_or_else(damaged)?,
        Operation::Mod => left.integer().checked_rem(right.integer()).ok_or_else(damaged)?,
        Operation::And => a & b,
        Operation::Or => a | b,
        Operation::Xor => a ^ b,
        Operation::Shl => a << shift,
        Operation::Shr => unsigned(left) >> shift,
        Operation::Shra => a >> shift,
        _ => return Err(Missing::Unsupported("an operation in its location".into())),
    };
    Ok((Number::Integer(scalar.wrap(integer)), scalar))
}
