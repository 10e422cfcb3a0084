//! A kernel's parameters. Every build records their places, and a C++ symbol holds their types.

use wavetrap_binary::{Cursor, ReadAt};
use wavetrap_debuginfo::{CodeObject, Symbol, demangle_with_parameters, gimli};

/// The one format of `.nv.info` record that has a payload.
const FORMAT_SIZED: u8 = 4;
const PARAMETER: u8 = 0x17;
/// Replaces it in a kernel with more than 4 KiB of parameters.
const LARGE_PARAMETER: u8 = 0x45;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// From the first parameter.
    pub offset: u16,
    pub size: u16,
    pub name: Option<String>,
    pub type_name: Option<String>,
}

pub fn of_kernel(object: &CodeObject, kernel: Symbol<'_>) -> Vec<Parameter> {
    let info = object.section(&format!(".nv.info.{}", kernel.name)).unwrap_or_default();
    let places = places(&info);
    // A list of another length cannot be matched up.
    let matching = |list: Option<Vec<String>>| {
        list.filter(|list| list.len() == places.len()).unwrap_or_default().into_iter()
    };
    let mut names = matching(names(object, kernel.address));
    let mut types = matching(types(&demangle_with_parameters(kernel.name)));
    let parameter = |&(_, offset, size): &(u16, u16, u16)| Parameter {
        offset,
        size,
        name: names.next().filter(|name| !name.is_empty()),
        type_name: types.next(),
    };
    places.iter().map(parameter).collect()
}

/// Ordinal, offset and size, in order.
fn places(info: &[u8]) -> Vec<(u16, u16, u16)> {
    let mut cursor = Cursor::new(info, ".nv.info");
    let records = std::iter::from_fn(|| {
        let (format, attribute, value) = (cursor.u8().ok()?, cursor.u8().ok()?, cursor.u16().ok()?);
        let size = if format == FORMAT_SIZED { value } else { 0 };
        Some((attribute, cursor.take(size.into()).ok()?))
    });
    let place = |(attribute, payload): (u8, &[u8])| {
        let size = match attribute {
            PARAMETER => (payload.u32_at(8)? >> 18) as u16,
            LARGE_PARAMETER => payload.u16_at(8)?,
            _ => return None,
        };
        Some((payload.u16_at(4)?, payload.u16_at(6)?, size))
    };
    let mut places: Vec<_> = records.filter_map(place).collect();
    places.sort_unstable();
    places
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

/// Only `-G` records them.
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
}
