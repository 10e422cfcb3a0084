//! A value as text, in gdb's notation.

use std::fmt::Write;

use wavetrap_debuginfo::variables::{Array, Kind, Number, Place, Scalar, Value};
use wavetrap_model::Missing;

use super::{contents, held_pointer};
use crate::Result;

const MOST_ELEMENTS: usize = 200;
/// How many elements are looked at, since a run of equal ones counts as few.
const MOST_READ: usize = 1 << 14;
const SHORTEST_RUN: usize = 10;
const DEEPEST: usize = 16;

/// gdb's letter, if any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Format(pub Option<char>);

impl Format {
    pub fn parse(letters: &str) -> Result<Self> {
        match letters {
            "s" => Ok(Self(None)),
            "" | "x" | "z" | "d" | "u" | "o" | "t" | "c" | "f" | "a" => {
                Ok(Self(letters.chars().next()))
            }
            _ => {
                Err(format!("no format `/{letters}`; there are x, z, d, u, o, t, c, f and a")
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

fn escaped(bytes: &[u8], quote: char) -> String {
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Whole,
    /// Structures and arrays as `...`.
    Brief,
}

/// With the doubt, if there is one.
pub fn show(value: &Value<'_>, format: Format, shown: Shown) -> String {
    let mut printer = Printer { format, elements: 0, read: 0 };
    let text = printer.value(value, if shown == Shown::Brief { DEEPEST } else { 0 });
    match (value.doubt.filter(|_| !text.starts_with('<')), shown) {
        (Some(doubt), Shown::Whole) => format!("{text} (doubtful: {doubt})"),
        (Some(_), Shown::Brief) => format!("{text} (doubtful)"),
        (None, _) => text,
    }
}

struct Printer {
    format: Format,
    elements: usize,
    read: usize,
}

impl Printer {
    fn value(&mut self, value: &Value<'_>, depth: usize) -> String {
        self.known(value, depth).unwrap_or_else(|why| format!("<{why}>"))
    }

    fn known(&mut self, value: &Value<'_>, depth: usize) -> std::result::Result<String, Missing> {
        self.read += 1;
        if let Place::Missing(why) = &value.place {
            return Err(why.clone());
        }
        let is_plain = self.format.0.is_none();
        Ok(match &*value.kind.kind {
            Kind::Scalar(scalar) => self.format.apply(*scalar, &value.bytes()?),
            Kind::Enumeration(scalar, names) => {
                let number = value.number()?.integer();
                let name = names.iter().find(|(_, known)| *known == number).filter(|_| is_plain);
                let plain = if is_plain {
                    number.to_string()
                } else {
                    self.format.apply(*scalar, &value.bytes()?)
                };
                name.map_or(plain, |(name, _)| name.clone())
            }
            Kind::Complex(part) => {
                let (scalar, bytes) = (Scalar::Float(*part), value.bytes()?);
                let parts: Vec<String> =
                    bytes.chunks(scalar.size()).map(|it| self.format.apply(scalar, it)).collect();
                format!("{}i", parts.join(" + "))
            }
            Kind::Pointer(pointer) if pointer.is_reference => {
                value.dereference().map(|target| self.value(&target, depth + 1)).unwrap_or_default()
            }
            Kind::Pointer(_) if matches!(value.place, Place::Pointing(_)) => {
                "<synthetic pointer>".to_owned()
            }
            Kind::Pointer(_) if !is_plain => {
                self.format.apply(Scalar::Unsigned(value.kind.size as u8), &value.bytes()?)
            }
            Kind::Pointer(pointer) => {
                let space = pointer
                    .space
                    .filter(|space| !["generic", value.scope.ordinary_space()].contains(space));
                let address = format!(
                    "{}{:#x}",
                    space.map(|it| format!("{it}#")).unwrap_or_default(),
                    value.number()?.integer()
                );
                // `unsigned char *` is nearly always a buffer.
                let is_text =
                    matches!(*pointer.target.kind, Kind::Scalar(Scalar::Character { .. }))
                        && pointer.target.name.trim_start_matches("const ") == "char";
                let text = is_text.then(|| c_string(value)).flatten();
                text.map_or(address.clone(), |text| format!("{address} {text}"))
            }
            Kind::Function | Kind::Void => match value.place {
                Place::Memory { address, .. } => format!("{{{}}} {address:#x}", value.kind.name),
                _ => value.kind.name.to_string(),
            },
            Kind::Unknown(why) => return Err(why.clone()),
            _ if depth >= DEEPEST => "...".to_owned(),
            Kind::Array(array) => self.array(value, array, depth)?,
            Kind::Record(_) | Kind::Fields(_) | Kind::Described(_) => {
                match contents(value).or_else(|| held_pointer(value)) {
                    Some(elements) => self.value(&elements, depth + 1),
                    None => self.record(value, depth),
                }
            }
        })
    }

    fn record(&mut self, value: &Value<'_>, depth: usize) -> String {
        let mut parts = Vec::new();
        for member in value.members() {
            if self.read > MOST_READ {
                parts.push("...".to_owned());
                break;
            }
            let text = self.value(&member.value, depth + 1);
            parts.push(match member.name {
                Some(name) if member.is_base => format!("<{name}> = {text}"),
                Some(name) => format!("{name} = {text}"),
                None => text,
            });
        }
        format!("{{{}}}", parts.join(", "))
    }

    fn array(
        &mut self,
        value: &Value<'_>,
        array: &Array<'_>,
        depth: usize,
    ) -> std::result::Result<String, Missing> {
        let Some(count) = array.count else {
            let Place::Memory { address, .. } = value.place else {
                return Err(Missing::OptimizedOut);
            };
            return Ok(format!("{address:#x} <length unknown>"));
        };
        let is_text = matches!(*array.element.kind, Kind::Scalar(Scalar::Character { .. }))
            && !array.element.name.contains("int8");
        if let Some(bytes) = value
            .scope
            .read(&value.place, count.min(MOST_ELEMENTS as u64))
            .ok()
            .filter(|_| is_text && self.format.0.is_none())
        {
            let end = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            return Ok(format!(
                "\"{}\"{}",
                escaped(&bytes[..end], '"'),
                if count > bytes.len() as u64 { "..." } else { "" }
            ));
        }
        let (mut runs, mut done) = (Vec::<(String, usize)>::new(), 0);
        while done < count && self.elements < MOST_ELEMENTS && self.read < MOST_READ {
            let Some(element) = value.element(array.first.wrapping_add(done.cast_signed())) else {
                break;
            };
            let before = self.elements;
            let text = self.value(&element, depth + 1);
            match runs.last_mut().filter(|(last, _)| *last == text) {
                Some((_, length)) => {
                    *length += 1;
                    self.elements = if *length < SHORTEST_RUN { self.elements + 1 } else { before };
                }
                None => {
                    runs.push((text, 1));
                    self.elements += 1;
                }
            }
            done += 1;
        }
        if let [(text, _)] = &runs[..]
            && text.starts_with('<')
            && done == count
        {
            return Ok(text.clone());
        }
        let run = |(text, length): (String, usize)| match length {
            SHORTEST_RUN.. => format!("{text} <repeats {length} times>"),
            _ => vec![text; length].join(", "),
        };
        let parts: Vec<String> = runs.into_iter().map(run).collect();
        Ok(format!("{{{}{}}}", parts.join(", "), if done < count { "..." } else { "" }))
    }
}

/// The text that a pointer points to, in quotes, if its start can be read.
fn c_string(pointer: &Value<'_>) -> Option<String> {
    let bytes =
        (0..MOST_ELEMENTS as i64).map_while(|index| pointer.element(index)?.bytes().ok()?.pop());
    let bytes: Vec<u8> = bytes.collect();
    let end = bytes.iter().position(|byte| *byte == 0);
    let text = escaped(&bytes[..end.unwrap_or(bytes.len())], '"');
    (!bytes.is_empty()).then(|| format!("\"{text}\"{}", if end.is_some() { "" } else { "..." }))
}
