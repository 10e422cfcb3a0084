//! What a unit declares outside its functions, by name.

use gimli::UnitOffset;
use rustc_hash::FxHashMap;

use super::classes::canonical;
use crate::dwarf::names::Entry;
use crate::dwarf::{DebugInfo, UnitView};

const DEEPEST: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    Value,
    /// An enumeration that has an enumerator of that name.
    Enumeration,
    Type,
}

/// By the last part of the name, each with the whole name.
#[derive(Default)]
pub(in crate::dwarf) struct Globals(FxHashMap<String, Vec<(String, Sort, UnitOffset)>>);

impl Globals {
    fn read(unit: UnitView<'_>) -> Self {
        let mut globals = Self::default();
        if let Some(root) = Entry::at(unit, unit.unit.raw.header.root_offset()) {
            globals.add_children(&root, "", 0);
        }
        globals
    }

    fn add_children(&mut self, parent: &Entry<'_>, prefix: &str, depth: usize) {
        for child in parent.children().into_iter().filter(|_| depth < DEEPEST) {
            let (tag, offset) = (child.raw.tag(), child.raw.offset());
            let has = |name| child.raw.has_attr(name);
            let sort = match tag {
                gimli::DW_TAG_variable | gimli::DW_TAG_constant | gimli::DW_TAG_member => {
                    (has(gimli::DW_AT_location) || has(gimli::DW_AT_const_value))
                        .then_some(Sort::Value)
                }
                gimli::DW_TAG_subprogram => has(gimli::DW_AT_low_pc).then_some(Sort::Value),
                gimli::DW_TAG_base_type
                | gimli::DW_TAG_typedef
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_enumeration_type => (!has(gimli::DW_AT_declaration)
                    && !has(gimli::DW_AT_signature))
                .then_some(Sort::Type),
                _ => None,
            };
            // A definition outside its namespace or class has its whole name in the declaration.
            let name = match child.string(gimli::DW_AT_name) {
                Some(name) if !has(gimli::DW_AT_specification) => Some(format!("{prefix}{name}")),
                _ => sort.and_then(|_| child.qualified_name()),
            };
            let inner = name.as_ref().map_or(prefix.to_owned(), |name| format!("{name}::"));
            match tag {
                gimli::DW_TAG_namespace
                | gimli::DW_TAG_module
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type => {
                    self.add_children(&child, &inner, depth + 1);
                }
                gimli::DW_TAG_enumeration_type => {
                    let prefix = if has(gimli::DW_AT_enum_class) { &inner } else { prefix };
                    for name in
                        child.children().iter().filter_map(|it| it.string(gimli::DW_AT_name))
                    {
                        self.add(format!("{prefix}{name}"), Sort::Enumeration, offset);
                    }
                }
                _ => {}
            }
            if let Some((sort, name)) = sort.zip(name) {
                self.add(name, sort, offset);
            }
        }
    }

    fn add(&mut self, name: String, sort: Sort, offset: UnitOffset) {
        self.0.entry(last_part(&name).to_owned()).or_default().push((name, sort, offset));
    }
}

/// Without any template arguments, which have several spellings.
fn last_part(name: &str) -> &str {
    let before_arguments = name.split('<').next().unwrap_or(name);
    before_arguments.rsplit("::").next().unwrap_or(name)
}

impl<'a> UnitView<'a> {
    fn globals(self) -> &'a Globals {
        self.unit.globals.get_or_init(|| Globals::read(self))
    }

    /// The one with exactly that name, or else the only one in some namespace or module.
    pub(super) fn global(self, name: &str, sorts: &[Sort]) -> Option<(Sort, Entry<'a>)> {
        let rows =
            self.globals().0.get(last_part(name))?.iter().filter(|row| sorts.contains(&row.1));
        let suffix = format!("::{name}");
        let mut nested = rows.clone().filter(|row| row.0.ends_with(&suffix));
        let only = nested.next().filter(|first| nested.all(|other| other.0 == first.0));
        let respelt = || {
            let wanted = name.contains('<').then(|| canonical(name))?;
            rows.clone().find(|row| canonical(&row.0) == wanted)
        };
        let (_, sort, offset) = rows.clone().find(|row| row.0 == name).or(only).or_else(respelt)?;
        Some((*sort, Entry::at(self, *offset)?))
    }

    pub(super) fn global_values(self) -> impl Iterator<Item = &'a str> {
        let rows =
            self.globals().0.iter().filter(|(_, rows)| rows.iter().any(|row| row.1 != Sort::Type));
        rows.map(|(name, _)| name.as_str())
    }
}

impl DebugInfo {
    pub(super) fn global(&self, name: &str, sorts: &[Sort]) -> Option<(Sort, Entry<'_>)> {
        let parts = std::iter::once(self).chain(self.parts()).filter(|part| part.may_have(name));
        let mut units =
            parts.flat_map(|part| (0..part.units.len()).filter_map(|it| part.own_unit(self, it)));
        let own = units.find_map(|unit| unit.global(name, sorts));
        own.or_else(|| self.supplement.as_ref()?.global(name, sorts))
    }

    /// Indexing every unit of a large library takes seconds, and most names are not in it.
    fn may_have(&self, name: &str) -> bool {
        let end = if name.contains('<') { b"<" } else { b"\0" };
        let wanted = [last_part(name).as_bytes(), end].concat();
        let holds =
            |section: &crate::Reader| memchr::memmem::find(section.bytes(), &wanted).is_some();
        holds(gimli::Section::reader(&self.dwarf.debug_str))
            || holds(gimli::Section::reader(&self.dwarf.debug_info))
            || holds(gimli::Section::reader(&self.dwarf.debug_types))
            || self.supplement.is_some()
    }
}
