//! What C++ adds to a structure: template arguments, and the class that an object really has.

use super::globals::Sort;
use super::types::Description;
use super::{Kind, Place, Scalar, Scope, Type, Value, little_endian};
use crate::dwarf::names::Entry;

const LONGEST_NAME: usize = 4096;
const MOST_PARTS: usize = 256;

impl<'a> Type<'a> {
    fn description(&self) -> Option<&Description<'a>> {
        if let Kind::Record(description) = &*self.kind { Some(description) } else { None }
    }

    /// A structure's own name, whatever `typedef` it was reached by.
    pub fn class_name(&self) -> Option<String> {
        // nvcc gives the mangled name.
        Some(crate::demangle(&self.description()?.entry.qualified_name()?))
    }

    /// Whether it is a structure of which no code at hand describes the members.
    pub fn is_incomplete(&self) -> bool {
        self.description().is_some_and(|it| it.entry.raw.has_attr(gimli::DW_AT_declaration))
    }

    /// Counting only those that are types.
    pub fn template_argument(&self, position: usize) -> Option<Self> {
        let Description { scope, entry } = self.description()?;
        let mut arguments = entry.children();
        arguments.retain(|it| it.raw.tag() == gimli::DW_TAG_template_type_parameter);
        Some(Self::of(*scope, arguments.get(position)?.follow(gimli::DW_AT_type), None).completed())
    }

    /// Of the members and bases that are stored in its objects.
    pub fn member_types(&self) -> Vec<Self> {
        let Some(Description { scope, entry }) = self.description() else { return Vec::new() };
        let members = entry.children().into_iter().filter(is_stored);
        members.map(|it| Self::of(*scope, it.follow(gimli::DW_AT_type), None).completed()).collect()
    }

    /// DWARF records it only where the source does, so it is that of the strictest member.
    pub fn alignment(&self) -> u64 {
        let (mut parts, mut strictest) = (vec![self.clone()], 1);
        for _ in 0..MOST_PARTS {
            let Some(part) = parts.pop() else { break };
            let own = match &*part.kind {
                // x86's vector types are described as arrays.
                Kind::Array(_) if part.name.starts_with("__m") => part.size,
                Kind::Array(array) => {
                    parts.push(array.element.clone());
                    1
                }
                Kind::Complex(float) => Scalar::Float(*float).size() as u64,
                Kind::Record(_) if part.is_incomplete() => 8,
                Kind::Record(Description { entry, .. }) => {
                    parts.extend(part.member_types());
                    let stated =
                        entry.children().into_iter().filter(is_stored).chain([entry.clone()]);
                    stated.filter_map(|it| it.number(gimli::DW_AT_alignment)).max().unwrap_or(1)
                }
                _ => part.size,
            };
            strictest = strictest.max(own);
        }
        // A packed structure gives itself away by its size.
        strictest.min(1 << self.size.trailing_zeros().min(16))
    }

    /// Whether its objects start with the address of a table of virtual functions.
    fn is_polymorphic(&self) -> bool {
        let mut classes = vec![self.clone()];
        for _ in 0..MOST_PARTS {
            let Some(class) = classes.pop() else { break };
            let Some(Description { scope, entry }) = class.description() else { continue };
            for part in entry.children().into_iter().filter(is_stored) {
                if part.raw.tag() == gimli::DW_TAG_inheritance {
                    classes
                        .push(Self::of(*scope, part.follow(gimli::DW_AT_type), None).completed());
                } else if part.string(gimli::DW_AT_name).is_some_and(|it| it.starts_with("_vptr")) {
                    return true;
                }
            }
            // Only the C++ library describes the base of exceptions.
            if entry.raw.has_attr(gimli::DW_AT_containing_type)
                || class.name.ends_with("std::exception")
            {
                return true;
            }
        }
        false
    }
}

fn is_stored(entry: &Entry<'_>) -> bool {
    matches!(entry.raw.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
        && !entry.raw.has_attr(gimli::DW_AT_declaration)
}

/// The size that its library's ABI gives a string. Clang leaves the description to that library.
pub(super) fn size_of_string(name: &str) -> Option<u64> {
    let sizes = [("std::__cxx11::basic_string<", 32), ("std::__1::basic_string<", 24)];
    let (_, size) = sizes.iter().find(|(start, _)| name.starts_with(start))?;
    (name.ends_with("> >") && name.contains("::allocator<")).then_some(*size)
}

/// A class's name without what compilers and demanglers spell differently.
pub(super) fn canonical(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let argument = |text: &str| {
        let (words, sign) = text.split_at(text.trim_end_matches(is_sign).len());
        let mut words: Vec<&str> = words.split_whitespace().collect();
        if words.iter().any(|word| ["long", "short", "unsigned"].contains(word)) {
            words.retain(|word| *word != "int");
        }
        for word in words.iter_mut().filter(|it| it.starts_with(|it: char| it.is_ascii_digit())) {
            *word = word.trim_end_matches(['u', 'U', 'l', 'L']);
        }
        words.sort_unstable();
        words.join(" ") + sign
    };
    fn is_sign(letter: char) -> bool {
        "<>,*&()[]".contains(letter)
    }
    name.split_inclusive(is_sign).map(argument).collect()
}

/// `function::Class`
fn local_class<'a>(scope: Scope<'a>, name: &str) -> Option<(Scope<'a>, Entry<'a>)> {
    let (function, name) = name.rsplit_once("::")?;
    let on_stack = std::iter::successors(Some(scope), |scope| scope.caller()).find_map(|scope| {
        let mut functions = scope.functions().into_iter();
        Some((scope, functions.find(|it| it.qualified_name().as_deref() == Some(function))?))
    });
    let elsewhere =
        || scope.global(function, &[Sort::Value]).map(|(scope, _, entry)| (scope, entry));
    let (scope, function) = on_stack.or_else(elsewhere)?;
    let (mut blocks, mut found) = (function.with_origins(), Vec::new());
    for _ in 0..MOST_PARTS {
        for child in blocks.pop().iter().flat_map(Entry::children) {
            match child.raw.tag() {
                gimli::DW_TAG_lexical_block => blocks.push(child),
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => found.push(child),
                _ => {}
            }
        }
    }
    found.retain(|class| class.string(gimli::DW_AT_name).as_deref() == Some(name));
    // Two blocks may each have a class of that name.
    found.pop().filter(|_| found.is_empty()).map(|class| (scope, class))
}

/// The object that another is a base of.
pub struct Whole<'a> {
    pub name: String,
    pub address: u64,
    /// `None` if no code at hand describes its class.
    pub value: Option<Value<'a>>,
}

impl<'a> Value<'a> {
    /// From the run-time type information of the Itanium ABI. `None` if it is what it seems.
    pub fn whole(&self) -> Option<Whole<'a>> {
        let Place::Memory { space, address } = self.place else { return None };
        self.kind.is_polymorphic().then_some(())?;
        let read = |address, size| self.scope.read(&Place::Memory { space, address }, size).ok();
        let word = |address| Some(little_endian(&read(address, 8)?) as u64);
        let table = word(address)?;
        let start = address.wrapping_add(word(table.wrapping_sub(16))?);
        let text = word(word(table.wrapping_sub(8))?.wrapping_add(8))?;
        let letters =
            (0..LONGEST_NAME as u64).map_while(|at| read(text.wrapping_add(at), 1)?.pop());
        let mangled = String::from_utf8(letters.take_while(|it| *it != 0).collect()).ok()?;
        // GCC marks the names of classes that are local to a unit.
        let symbol = format!("_ZTS{}", mangled.trim_start_matches('*'));
        let name = crate::demangle(&symbol).strip_prefix("typeinfo name for ")?.to_owned();
        (start <= address && canonical(&name) != canonical(&self.kind.class_name()?))
            .then_some(())?;
        let found = self.scope.global(&name.replace("(anonymous namespace)::", ""), &[Sort::Type]);
        let found = found.map(|(scope, _, entry)| (scope, entry));
        let value = found.or_else(|| local_class(self.scope, &name)).map(|(scope, entry)| {
            self.part(Type::of(scope, Some(entry), None), Place::Memory { space, address: start })
        });
        Some(Whole { name, address: start, value })
    }
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn spellings_of_one_class_are_equal() {
        let gcc = canonical("Grid<const long unsigned int*, 3, Cell<short int> >");
        assert_eq!(gcc, canonical("Grid<unsigned long const*, 3ul, Cell<short>>"));
        assert_ne!(gcc, canonical("Grid<long const*, 3ul, Cell<short>>"));
    }
}
