//! A function's name, which may be spread over its entry, its abstract origin and its declaration.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, UnitOffset};

use super::{Reader, UnitView, text};
use crate::demangle::{demangle, qualified_name};

/// Real chains have three links. A damaged one may be a loop.
const MOST_LINKS: usize = 16;

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub unit: UnitView<'a>,
    pub raw: DebuggingInformationEntry<Reader>,
}

impl<'a> Entry<'a> {
    pub fn at(unit: UnitView<'a>, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit, raw: unit.unit.raw.entry(offset).ok()? })
    }

    pub fn string(&self, name: DwAt) -> Option<String> {
        Some(text(&self.unit.raw().attr_string(self.raw.attr_value(name)?).ok()?))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr_value(name)?.udata_value()
    }

    pub fn address_class(&self) -> Option<u64> {
        self.raw.attr_value_raw(gimli::DW_AT_address_class)?.udata_value()
    }

    /// With the namespaces, types and modules around its declaration.
    pub fn qualified_name(&self) -> Option<String> {
        let chain = self.clone().with_origins();
        let name = chain.iter().find_map(|entry| entry.string(gimli::DW_AT_name))?;
        Some(in_scopes(chain.last(), name))
    }

    /// Those before any damage.
    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let mut read = || {
            let mut tree = self.unit.unit.raw.entries_tree(Some(self.raw.offset()))?;
            let mut children = tree.root()?.children();
            while let Some(child) = children.next()? {
                found.push(Self { unit: self.unit, raw: child.entry().clone() });
            }
            gimli::Result::Ok(())
        };
        read().ok();
        found
    }

    pub fn linkage_name(&self) -> Option<String> {
        self.string(gimli::DW_AT_linkage_name)
            .or_else(|| self.string(gimli::DW_AT_MIPS_linkage_name))
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let (unit, offset) = match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => (self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => self.unit.entry_at(offset)?,
            AttributeValue::DebugTypesRef(signature) => self.unit.type_signed(signature)?,
            AttributeValue::DebugInfoRefSup(offset) => {
                let supplement = self.unit.info.supplement.as_ref()?;
                supplement.entry_at(supplement, offset)?
            }
            _ => return None,
        };
        let found = Self::at(unit, offset)?;
        // A unit may have a stub for a type that is in a unit of its own.
        let is_stub = name == gimli::DW_AT_type && found.raw.has_attr(gimli::DW_AT_signature);
        if is_stub { found.follow(gimli::DW_AT_signature) } else { Some(found) }
    }

    /// This entry, then those that it completes. The last is the declaration.
    pub fn with_origins(self) -> Vec<Self> {
        let origin = |entry: &Self| {
            entry
                .follow(gimli::DW_AT_abstract_origin)
                .or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self), origin).take(MOST_LINKS).collect()
    }
}

/// The name for people, and the linkage name where that differs.
pub(super) fn of_function(
    unit: UnitView<'_>,
    entry: UnitOffset,
) -> (Option<String>, Option<String>) {
    let chain = Entry::at(unit, entry).map(Entry::with_origins).unwrap_or_default();
    let symbol = chain.iter().find_map(Entry::linkage_name);
    let scoped = || {
        let name = chain.iter().find_map(|entry| entry.string(gimli::DW_AT_name))?;
        // Some compilers put the linkage name here.
        Some(qualified_name(&name).unwrap_or_else(|| in_scopes(chain.last(), name)))
    };
    let name = symbol.as_deref().and_then(qualified_name).or_else(scoped);
    let name = name.or_else(|| symbol.as_deref().map(demangle));
    let symbol = symbol.filter(|symbol| Some(symbol) != name.as_ref());
    (name, symbol)
}

fn in_scopes(declaration: Option<&Entry<'_>>, mut name: String) -> String {
    let Some(Entry { unit, raw }) = declaration else { return name };
    let scopes =
        unit.functions().scopes(raw.offset()).filter(|it| *it != raw.offset()).take(MOST_LINKS);
    for scope in scopes.filter_map(|scope| Entry::at(*unit, scope)) {
        let signed = || scope.follow(gimli::DW_AT_signature)?.string(gimli::DW_AT_name);
        let scope_name = match scope.string(gimli::DW_AT_name).or_else(signed) {
            Some(scope_name) => scope_name,
            None if scope.raw.tag() == gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
            None => break,
        };
        name = format!("{scope_name}::{name}");
    }
    name
}
