//! A number in one of gdb's formats, and text with its escapes.

use std::fmt::Write;

use wavetrap_debuginfo::variables::{Number, Scalar};

use crate::Result;

/// gdb's letter, if any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Format(pub Option<char>);

impl Format {
    pub fn parse(letters: &str) -> Result<Self> {
        match letters {
            "s" => Ok(Self(None)),
            "" | "x" | "z" | "d" | "u" | "o" | "t" | "c" | "f" | "a" | "r" => {
                Ok(Self(letters.chars().next()))
            }
            _ => {
                Err(format!("no format `/{letters}`; there are x, z, d, u, o, t, c, f, a and r")
                    .into())
            }
        }
    }

    /// A number that is stored as `bytes`.
    pub fn apply(self, scalar: Scalar, bytes: &[u8]) -> String {
        let (number, size) = (scalar.decode(bytes), scalar.size() as u8);
        let bits = Scalar::Unsigned(size).decode(bytes).integer();
        let as_float = Scalar::named(&format!("f{}", u32::from(size) * 8)).filter(|_| size > 1);
        match (self.0, number) {
            (Some('x' | 'a'), _) => format!("{bits:#x}"),
            (Some('z'), _) => format!("{bits:#0width$x}", width = 2 + 2 * bytes.len()),
            (Some('o'), _) if bits == 0 => "0".to_owned(),
            (Some('o'), _) => format!("0{bits:o}"),
            (Some('t'), _) => format!("{bits:b}"),
            (Some('d'), Number::Integer(_)) => Scalar::Signed(size).wrap(bits).to_string(),
            (Some('u'), Number::Integer(_)) => bits.to_string(),
            (Some('d'), Number::Real(real)) if real.is_finite() => (real as i128).to_string(),
            // A register has no type of its own, so this reads its bits.
            (Some('f'), Number::Integer(_)) => {
                as_float.map_or(bits.to_string(), |it| it.show(it.decode(bytes)))
            }
            (Some('c'), _) => character(number),
            (None, _) if matches!(scalar, Scalar::Character { .. }) => character(number),
            _ => scalar.show(number),
        }
    }
}

fn character(number: Number) -> String {
    format!("{} '{}'", number.integer(), escaped(&[number.integer() as u8], '\''))
}

pub(super) fn escaped(bytes: &[u8], quote: char) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' => text.push_str("\\n"),
                '\t' => text.push_str("\\t"),
                _ if character == quote || character == '\\' => text.extend(['\\', character]),
                _ if character.is_control() => drop(write!(text, "\\{:03o}", u32::from(character))),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    text
}
