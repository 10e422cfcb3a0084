//! Integers and floating-point numbers as machines store them.

use std::fmt;

use super::little_endian;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    /// The two 8-bit formats of the Open Compute Project, and AMD's with no -0 and one NaN.
    E4m3,
    E5m2,
    E4m3Fnuz,
    E5m2Fnuz,
    Half,
    Brain,
    Single,
    Double,
    /// x86's 80 bits, padded to 16 bytes.
    Extended,
    Quad,
}

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Signed(u8),
    Unsigned(u8),
    Bool(u8),
    Character { signed: bool },
    Float(Float),
}

/// Numbers wider than a double are rounded to one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    pub fn integer(self) -> i128 {
        match self {
            Self::Integer(integer) => integer,
            Self::Real(real) => real as i128,
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }
}

impl Float {
    /// Its size, and the bits of its exponent and of its fraction.
    fn layout(self) -> (u8, u32, u32) {
        match self {
            Self::E4m3 | Self::E4m3Fnuz => (1, 4, 3),
            Self::E5m2 | Self::E5m2Fnuz => (1, 5, 2),
            Self::Half => (2, 5, 10),
            Self::Brain => (2, 8, 7),
            Self::Single => (4, 8, 23),
            Self::Double => (8, 11, 52),
            Self::Extended => (16, 15, 64),
            Self::Quad => (16, 15, 112),
        }
    }

    fn decode(self, bits: u128) -> f64 {
        let (_, exponent_bits, fraction_bits) = self.layout();
        let (top, ones) = ((1 << exponent_bits) - 1, (1_u128 << fraction_bits) - 1);
        let (exponent, fraction) = ((bits >> fraction_bits) as i32 & top, bits & ones);
        let sign = if bits >> (exponent_bits + fraction_bits) & 1 == 1 { -1.0 } else { 1.0 };
        let is_fnuz = matches!(self, Self::E4m3Fnuz | Self::E5m2Fnuz);
        // x86 stores the leading 1.
        let (fraction, fraction_bits) = if self == Self::Extended {
            (fraction & ones >> 1, 63)
        } else {
            (fraction, fraction_bits)
        };
        match self {
            Self::Single => return f32::from_bits(bits as u32).into(),
            Self::Double => return f64::from_bits(bits as u64),
            Self::E4m3 if bits & 0x7f == 0x7f => return f64::NAN,
            _ if is_fnuz && bits == 0x80 => return f64::NAN,
            _ if is_fnuz || self == Self::E4m3 || exponent != top => {}
            _ if fraction == 0 => return sign * f64::INFINITY,
            _ => return f64::NAN,
        }
        let bias = top / 2 + i32::from(is_fnuz);
        let leading = if exponent == 0 { 0.0 } else { 1.0 };
        let mantissa = leading + fraction as f64 / 2_f64.powi(fraction_bits as i32);
        if mantissa == 0.0 {
            sign * 0.0
        } else {
            sign * mantissa * 2_f64.powi(exponent.max(1) - bias)
        }
    }

    /// The fewest digits that still tell it from its neighbours.
    pub fn show(self, value: f64) -> String {
        if value.is_nan() {
            return "nan".to_owned();
        }
        let value = match self {
            Self::Double | Self::Extended | Self::Quad => value,
            Self::Single => (value as f32).to_string().parse().unwrap_or(value),
            // Whole numbers are short enough as they are.
            _ if value.fract() == 0.0 && value.abs() < 1e5 => value,
            _ => {
                // Half the gap to the neighbour below, which is the nearer one at a power of two.
                let exponent = value.abs().log2().ceil() as i32 - 1;
                let margin = 2_f64.powi(exponent - self.layout().2 as i32 - 1);
                let rounded = (2..6).filter_map(|digits| format!("{value:.digits$e}").parse().ok());
                rounded
                    .into_iter()
                    .find(|near: &f64| (near - value).abs() < margin)
                    .unwrap_or(value)
            }
        };
        let is_plain = value == 0.0 || !value.is_finite() || (1e-5..1e16).contains(&value.abs());
        if is_plain { value.to_string() } else { format!("{value:e}") }
    }
}

/// The names that users give to formats.
const NAMES: [(&str, Scalar); 16] = [
    ("f16", Scalar::Float(Float::Half)),
    ("bf16", Scalar::Float(Float::Brain)),
    ("f32", Scalar::Float(Float::Single)),
    ("f64", Scalar::Float(Float::Double)),
    ("e4m3", Scalar::Float(Float::E4m3)),
    ("e5m2", Scalar::Float(Float::E5m2)),
    ("e4m3fnuz", Scalar::Float(Float::E4m3Fnuz)),
    ("e5m2fnuz", Scalar::Float(Float::E5m2Fnuz)),
    ("i8", Scalar::Signed(1)),
    ("i16", Scalar::Signed(2)),
    ("i32", Scalar::Signed(4)),
    ("i64", Scalar::Signed(8)),
    ("u8", Scalar::Unsigned(1)),
    ("u16", Scalar::Unsigned(2)),
    ("u32", Scalar::Unsigned(4)),
    ("u64", Scalar::Unsigned(8)),
];

impl Scalar {
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|(name, _)| name)
    }

    /// Also as C, NumPy and PyTorch spell them: `half`, `uint32_t`, `bfloat16`, `float8_e4m3fn`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_suffix("_t").unwrap_or(name);
        let eight_bits =
            ["float8_", "fp8_", "fp8", "f8"].iter().find_map(|it| name.strip_prefix(it));
        let name = match eight_bits.unwrap_or(name) {
            "" if eight_bits.is_some() => "e4m3".to_owned(),
            "e4m3fn" => "e4m3".to_owned(),
            "half" => "f16".to_owned(),
            "float" => "f32".to_owned(),
            "double" => "f64".to_owned(),
            name => name
                .replace("uint", "u")
                .replace("int", "i")
                .replace("float", "f")
                .replace("fp", "f"),
        };
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, scalar)| *scalar)
    }

    pub fn size(self) -> usize {
        usize::from(match self {
            Self::Signed(size) | Self::Unsigned(size) | Self::Bool(size) => size,
            Self::Character { .. } => 1,
            Self::Float(float) => float.layout().0,
        })
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_) | Self::Character { signed: true })
    }

    pub fn decode(self, bytes: &[u8]) -> Number {
        let bits = little_endian(bytes);
        match self {
            Self::Float(float) => Number::Real(float.decode(bits)),
            _ => Number::Integer(self.wrap(bits.cast_signed())),
        }
    }

    /// `None` for the floating-point formats that nothing is computed in.
    pub fn encode(self, number: Number) -> Option<Vec<u8>> {
        Some(match self {
            Self::Float(Float::Single) => (number.real() as f32).to_le_bytes().to_vec(),
            Self::Float(Float::Double) => number.real().to_le_bytes().to_vec(),
            Self::Float(_) => return None,
            _ => number.integer().to_le_bytes().get(..self.size())?.to_vec(),
        })
    }

    /// What is left of an integer that is stored in this type.
    pub fn wrap(self, integer: i128) -> i128 {
        let unused = 128 - 8 * self.size().clamp(1, 16);
        let raised = integer << unused;
        if self.is_signed() {
            raised >> unused
        } else {
            (raised.cast_unsigned() >> unused).cast_signed()
        }
    }

    pub fn show(self, number: Number) -> String {
        match (self, number) {
            (Self::Float(float), _) => float.show(number.real()),
            (Self::Bool(_), Number::Integer(truth @ 0..=1)) => (truth == 1).to_string(),
            (Self::Unsigned(_), _) => number.integer().cast_unsigned().to_string(),
            _ => number.integer().to_string(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (NAMES.iter().find(|(_, known)| known == self), self) {
            (Some((name, _)), _) => f.write_str(name),
            (None, Self::Bool(_)) => f.write_str("bool"),
            (None, Self::Float(_)) => f.write_str("long double"),
            (None, _) => {
                write!(f, "{}{}", if self.is_signed() { 'i' } else { 'u' }, self.size() * 8)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(name: &str, bits: u64) -> String {
        let scalar = Scalar::named(name).unwrap();
        scalar.show(scalar.decode(&bits.to_le_bytes()[..scalar.size()]))
    }

    #[test]
    fn the_small_formats_differ_in_their_largest_and_special_values() {
        let rows = [
            ("fp8", 0x7e, "448"),
            ("float8_e4m3fn", 0xff, "nan"),
            ("e4m3", 0x80, "-0"),
            ("e4m3fnuz", 0x7f, "240"),
            ("e4m3fnuz", 0x80, "nan"),
            ("e5m2", 0x7b, "57344"),
            ("e5m2", 0xfc, "-inf"),
            ("e5m2fnuz", 0x7f, "57344"),
            ("float16", 0x7bff, "65504"),
            ("half", 0x2e66, "0.1"),
            ("f16", 0x0001, "5.96e-8"),
            ("bfloat16", 0x4049, "3.14"),
            ("float", 0x3dcc_cccd, "0.1"),
            ("int8_t", 0xff, "-1"),
            ("uint64_t", u64::MAX, "18446744073709551615"),
        ];
        for (name, bits, expected) in rows {
            assert_eq!(shown(name, bits), expected, "{name} {bits:#x}");
        }
    }

    #[test]
    fn long_doubles_are_rounded_to_doubles() {
        assert_eq!(Float::Extended.decode(0xc000_a000_0000_0000_0000), -2.5);
        assert_eq!(Float::Quad.decode(0x3fff_8000 << 96), 1.5);
        assert_eq!(Float::Extended.decode(0), 0.0);
    }
}
