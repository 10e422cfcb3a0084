//! A kernel's parameters as they were declared. A C++ symbol holds their types even without DWARF.

use wavetrap_binary::ReadAt;
use wavetrap_model::{Argument, Missing};

use crate::{CodeObject, demangle_with_parameters};

/// How much of a structure is shown.
const MOST_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub name: Option<String>,
    pub type_name: Option<String>,
}

impl Declaration {
    /// Exactly `count` of them, for a kernel's symbol and, if its file is at hand, its entry there.
    pub fn all(symbol: &str, entry: Option<(&CodeObject, u64)>, count: usize) -> Vec<Self> {
        // A list of another length cannot be matched up.
        let matching = |list: Option<Vec<String>>| {
            list.filter(|list| list.len() == count).unwrap_or_default().into_iter()
        };
        let mut names = matching(entry.and_then(|(object, entry)| names(object, entry)));
        let mut types = matching(types(&demangle_with_parameters(symbol)));
        let declaration = |_| Self {
            name: names.next().filter(|name| !name.is_empty()),
            type_name: types.next(),
        };
        (0..count).map(declaration).collect()
    }

    /// The argument that was passed as `bytes`.
    pub fn argument(self, position: u32, bytes: Result<&[u8], Missing>) -> Argument {
        let Self { name, type_name } = self;
        let may_point =
            |bytes: &&&[u8]| bytes.len() == 8 && type_name.as_deref().is_none_or(is_pointer);
        Argument {
            position,
            name,
            pointer: bytes.as_ref().ok().filter(may_point).and_then(|bytes| bytes.u64_at(0)),
            bytes: bytes.clone().map(<[u8]>::to_vec),
            value: bytes.map(|bytes| format_value(type_name.as_deref(), bytes)),
            type_name,
            buffer_size: None,
        }
    }
}

/// The types in the last parentheses of `scale<(char)1>(float*, Pair<int, int>)`.
fn types(signature: &str) -> Option<Vec<String>> {
    let list = signature.strip_suffix(')')?;
    let (mut types, mut depth, mut end) = (Vec::new(), 0_u32, list.len());
    for (at, character) in list.char_indices().rev() {
        match character {
            ',' | '(' if depth == 0 => {
                types.push(list[at + 1..end].trim().to_owned());
                end = at;
                if character == '(' {
                    types.reverse();
                    return Some(types);
                }
            }
            ')' | '>' | ']' | '}' => depth += 1,
            '(' | '<' | '[' | '{' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Line tables alone do not record them.
fn names(object: &CodeObject, entry: u64) -> Option<Vec<String>> {
    let (unit, functions) = object.function_entries(entry)?;
    let mut tree = unit.entries_tree(Some(*functions.last()?)).ok()?;
    let mut children = tree.root().ok()?.children();
    let mut names = Vec::new();
    while let Some(child) = children.next().ok()? {
        if child.entry().tag() == gimli::DW_TAG_formal_parameter {
            let name = child.entry().attr_value(gimli::DW_AT_name);
            let name = name.and_then(|name| object.dwarf().attr_string(unit, name).ok());
            names.push(String::from_utf8_lossy(name.as_deref().unwrap_or_default()).into_owned());
        }
    }
    Some(names)
}

fn is_pointer(type_name: &str) -> bool {
    type_name.ends_with(['*', '&'])
}

fn format_value(type_name: Option<&str>, bytes: &[u8]) -> String {
    let scalar = matches!(bytes.len(), 1 | 2 | 4 | 8)
        .then(|| bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)));
    match (type_name, scalar) {
        (Some("bool"), Some(value)) => (value != 0).to_string(),
        (Some("float"), Some(value)) => format!("{:?}", f32::from_bits(value as u32)),
        (Some("double"), Some(value)) => format!("{:?}", f64::from_bits(value)),
        (Some("signed char" | "char" | "short" | "int" | "long" | "long long"), Some(value)) => {
            let unused = 64 - 8 * bytes.len();
            ((value << unused).cast_signed() >> unused).to_string()
        }
        (Some(name), Some(value)) if is_pointer(name) => format!("{value:#x}"),
        (Some(name), Some(value)) if name.starts_with("unsigned ") => value.to_string(),
        (None, Some(value)) => format!("{value:#x}"),
        _ => {
            let shown: Vec<_> =
                bytes.iter().take(MOST_BYTES).map(|it| format!("{it:02x}")).collect();
            let rest = if bytes.len() > MOST_BYTES { " ..." } else { "" };
            format!("{{{}{rest}}}", shown.join(" "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_split_at_the_outer_commas() {
        let types =
            types("(anonymous namespace)::k<(char)1>(P<int, int>, void (*)(int, int), int)");
        assert_eq!(types.unwrap(), ["P<int, int>", "void (*)(int, int)", "int"]);
        assert_eq!(super::types("gather"), None);
    }

    #[test]
    fn values_follow_their_types() {
        assert_eq!(format_value(Some("int"), &(-7_i32).to_le_bytes()), "-7");
        assert_eq!(format_value(Some("unsigned int"), &[0xff; 4]), "4294967295");
        assert_eq!(format_value(Some("float"), &2_f32.to_le_bytes()), "2.0");
        assert_eq!(format_value(Some("unsigned int*"), &16_u64.to_le_bytes()), "0x10");
        assert_eq!(format_value(Some("Pair"), &[1, 2]), "{01 02}");
        assert_eq!(format_value(None, &128_u32.to_le_bytes()), "0x80");
    }
}
