//! A value: a type, and the place where its bytes are. Nothing is read until it is shown.

use std::rc::Rc;

use wavetrap_model::{Address, Missing};

use super::location::{Evaluation, dynamic_integer};
use super::types::Description;
use super::{Kind, Number, Scope, Type, damaged, little_endian};
use crate::dwarf::names::Entry;

pub(super) type Byte = Result<u8, Missing>;

/// The most that is kept of a value that is not in memory.
pub(super) const LARGEST_HELD: u64 = 1 << 16;
const DEEPEST_BASE: usize = 16;

#[derive(Clone)]
pub enum Place {
    Memory {
        space: &'static str,
        address: u64,
    },
    /// In registers, in pieces, or computed: the bytes, and where in them the value starts.
    Held(Rc<[Byte]>, i64),
    /// A pointer that was optimised away, though what it pointed to is known.
    Pointing(Rc<Place>),
    Missing(Missing),
}

impl Place {
    pub fn held(bytes: &[u8]) -> Self {
        Self::of(bytes.iter().copied().map(Ok).collect())
    }

    pub(super) fn of(bytes: Vec<Byte>) -> Self {
        Self::Held(bytes.into(), 0)
    }

    pub(super) fn held_size(&self) -> Option<u64> {
        let Self::Held(bytes, start) = self else { return None };
        Some((bytes.len() as i64).saturating_sub(*start).max(1).cast_unsigned())
    }

    #[must_use]
    pub fn moved(&self, bytes: i64) -> Self {
        match self {
            Self::Memory { space, address } => {
                Self::Memory { space, address: address.wrapping_add_signed(bytes) }
            }
            Self::Held(held, start) => Self::Held(held.clone(), start.saturating_add(bytes)),
            other => other.clone(),
        }
    }
}

impl<'a> Scope<'a> {
    pub fn read(&self, place: &Place, size: u64) -> Result<Vec<u8>, Missing> {
        let Place::Memory { space, address } = *place else {
            return self.bytes(place, size).into_iter().collect();
        };
        let mut bytes = vec![0; size.min(LARGEST_HELD) as usize];
        self.target.read(Address { space, owner: self.thread, offset: address }, &mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn bytes(&self, place: &Place, size: u64) -> Vec<Byte> {
        let size = size.min(LARGEST_HELD);
        let all = |why: Missing| vec![Err(why); size as usize];
        match place {
            Place::Memory { .. } => {
                self.read(place, size).map_or_else(all, |bytes| bytes.into_iter().map(Ok).collect())
            }
            Place::Held(bytes, start) => {
                let byte = |at| {
                    usize::try_from(start.saturating_add(at)).ok().and_then(|at| bytes.get(at))
                };
                (0..size as i64)
                    .map(|at| byte(at).cloned().unwrap_or(Err(Missing::OptimizedOut)))
                    .collect()
            }
            Place::Pointing(_) => all(Missing::OptimizedOut),
            Place::Missing(why) => all(why.clone()),
        }
    }

    /// `None` if the type is no number.
    pub fn computed(self, kind: Type<'a>, number: Number) -> Option<Value<'a>> {
        let place = Place::held(&kind.as_scalar()?.encode(number)?);
        Some(Value::new(self, kind, place))
    }
}

#[derive(Clone)]
pub struct Value<'a> {
    pub scope: Scope<'a>,
    pub kind: Type<'a>,
    pub place: Place,
    /// Why it may be wrong.
    pub doubt: Option<&'static str>,
}

pub struct Member<'a> {
    /// `None` for an anonymous structure or union. A base class has its type's name.
    pub name: Option<String>,
    pub is_base: bool,
    /// A Fortran string whose length is in another component.
    pub is_deferred: bool,
    pub value: Value<'a>,
}

impl<'a> Value<'a> {
    pub fn new(scope: Scope<'a>, kind: Type<'a>, place: Place) -> Self {
        let kind = kind.completed();
        let Kind::Described(Description { scope: owner, entry }) = &*kind.kind else {
            return Self { scope, kind, place, doubt: None };
        };
        let data = || {
            for state in [gimli::DW_AT_allocated, gimli::DW_AT_associated] {
                if dynamic_integer(*owner, entry, state, Some(&place)).transpose()? == Some(0) {
                    return Err(Missing::NotAllocated);
                }
            }
            let address = dynamic_integer(*owner, entry, gimli::DW_AT_data_location, Some(&place));
            Ok(Place::Memory {
                space: scope.ordinary_space(),
                address: address.ok_or_else(damaged)??.cast_unsigned(),
            })
        };
        let (kind, place) = match data() {
            Ok(data) => (Type::of(*owner, Some(entry.clone()), Some(&place)), data),
            Err(why) => (Type::new(&kind.name, 0, Kind::Unknown(why.clone())), Place::Missing(why)),
        };
        Self { scope, kind, place, doubt: None }
    }

    #[must_use]
    pub fn doubted(self, doubt: Option<&'static str>) -> Self {
        Self { doubt: self.doubt.or(doubt), ..self }
    }

    /// Another value that is found through this one, and so shares its doubt.
    pub fn part(&self, kind: Type<'a>, place: Place) -> Self {
        Self::new(self.scope, kind, place).doubted(self.doubt)
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Missing> {
        match &*self.kind.kind {
            Kind::Unknown(why) => Err(why.clone()),
            _ => self.scope.read(&self.place, self.kind.size),
        }
    }

    pub fn number(&self) -> Result<Number, Missing> {
        let bytes = self.bytes()?;
        let refusal = || Missing::Unsupported(format!("{} as a number", self.kind.name));
        Ok(self.kind.as_scalar().ok_or_else(refusal)?.decode(&bytes))
    }

    /// What a pointer or reference points to.
    pub fn dereference(&self) -> Option<Self> {
        self.pointee(0)
    }

    fn pointee(&self, index: i64) -> Option<Self> {
        let Kind::Pointer(pointer) = &*self.kind.kind else { return None };
        let space = pointer.space.unwrap_or(self.scope.ordinary_space());
        let place = match (&self.place, self.number()) {
            (Place::Pointing(place), _) => Place::clone(place),
            (_, Ok(Number::Integer(0))) if pointer.is_reference && self.scope.is_fortran() => {
                Place::Missing(Missing::NotAllocated)
            }
            (_, Ok(address)) => Place::Memory { space, address: address.integer() as u64 },
            (_, Err(why)) => Place::Missing(why),
        };
        let target = pointer.target.clone().completed();
        let place = place.moved(index.wrapping_mul(target.size.cast_signed()));
        Some(self.part(target, place))
    }

    /// Of an array or through a pointer. The bounds are not checked: a bug's index is of interest.
    pub fn element(&self, index: i64) -> Option<Self> {
        let Kind::Array(array) = &*self.kind.kind else { return self.pointee(index) };
        let place = self.place.moved(index.wrapping_sub(array.first).wrapping_mul(array.stride));
        Some(self.part(array.element.clone(), place))
    }

    pub fn members(&self) -> Vec<Member<'a>> {
        match &*self.kind.kind {
            Kind::Record(Description { scope, entry }) => {
                let children = entry.children();
                let members = children.iter().filter_map(|child| self.member_of(*scope, child));
                let members = members.collect();
                if entry.unit.is_fortran() { with_deferred_lengths(members) } else { members }
            }
            Kind::Fields(fields) => (fields.iter())
                .map(|(name, offset, kind)| Member {
                    name: Some((*name).to_owned()),
                    is_base: false,
                    is_deferred: false,
                    value: self.part(kind.clone(), self.place.moved(offset.cast_signed())),
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Its own, or that of a base class or an anonymous part.
    pub fn member(&self, name: &str) -> Option<Self> {
        let mut records = vec![self.clone()];
        for _ in 0..DEEPEST_BASE {
            let members: Vec<_> = records.iter().take(256).flat_map(Self::members).collect();
            if let Some(own) = members.iter().find(|it| it.name.as_deref() == Some(name)) {
                return Some(own.value.clone());
            }
            records = members
                .into_iter()
                .filter(|it| it.is_base || it.name.is_none())
                .map(|it| it.value)
                .collect();
        }
        None
    }

    fn member_of(&self, scope: Scope<'a>, entry: &Entry<'a>) -> Option<Member<'a>> {
        let is_base = entry.raw.tag() == gimli::DW_TAG_inheritance;
        let is_static = entry.raw.has_attr(gimli::DW_AT_declaration);
        if !is_base && (entry.raw.tag() != gimli::DW_TAG_member || is_static) {
            return None;
        }
        let kind = Type::of(scope, entry.follow(gimli::DW_AT_type), None);
        let name =
            if is_base { Some(kind.name.to_string()) } else { entry.string(gimli::DW_AT_name) };
        let mut place = self.member_place(scope, entry);
        if let Some(width) = entry.number(gimli::DW_AT_bit_size) {
            place = self.bit_field(entry, &kind, &place, width).unwrap_or_else(Place::Missing);
        }
        Some(Member { name, is_base, is_deferred: false, value: self.part(kind, place) })
    }

    fn member_place(&self, scope: Scope<'a>, entry: &Entry<'a>) -> Place {
        let name = gimli::DW_AT_data_member_location;
        let Some(code) = entry.raw.attr_value(name).and_then(|value| value.exprloc_value()) else {
            return self.place.moved(entry.number(name).unwrap_or(0).cast_signed());
        };
        // Only a virtual base needs the object's real address.
        let origin = Place::Memory { space: "", address: 0 };
        let at =
            |start| Evaluation::new(scope, entry.unit).starting_at(start).place(code.0.clone());
        match (&self.place, at(origin)) {
            (Place::Memory { .. }, _) => at(self.place.clone()).unwrap_or_else(Place::Missing),
            (_, Ok(Place::Memory { address, .. })) => self.place.moved(address.cast_signed()),
            _ => Place::Missing(Missing::OptimizedOut),
        }
    }

    fn bit_field(
        &self,
        entry: &Entry<'a>,
        kind: &Type<'a>,
        place: &Place,
        width: u64,
    ) -> Result<Place, Missing> {
        // Before DWARF 4 the offset counted from the top of a word.
        let from_top = || {
            let word = entry.number(gimli::DW_AT_byte_size).unwrap_or(kind.size).checked_mul(8)?;
            word.checked_sub(entry.number(gimli::DW_AT_bit_offset)?)?.checked_sub(width)
        };
        let start = entry.number(gimli::DW_AT_data_bit_offset).or_else(from_top).unwrap_or(0);
        let width = Some(width).filter(|width| (1..=64).contains(width)).ok_or_else(damaged)?;
        let bytes = self
            .scope
            .read(&place.moved((start / 8).cast_signed()), (start % 8 + width).div_ceil(8))?;
        let raised = little_endian(&bytes) >> (start % 8) << (128 - width);
        let value = match kind.as_scalar().is_some_and(|scalar| scalar.is_signed()) {
            true => (raised.cast_signed() >> (128 - width)).cast_unsigned(),
            false => raised >> (128 - width),
        };
        Ok(Place::held(&value.to_le_bytes()))
    }
}

/// gfortran describes a component `character(:) name` as empty, and adds one called `_name_length`.
fn with_deferred_lengths(mut members: Vec<Member<'_>>) -> Vec<Member<'_>> {
    let mut next = 0;
    while let Some(member) = members.get(next) {
        let of = |name: &'_ str| Some(name.strip_prefix('_')?.strip_suffix("_length")?.to_owned());
        let owner = member.name.as_deref().and_then(of);
        let owner =
            owner.and_then(|name| members.iter().position(|it| it.name.as_ref() == Some(&name)));
        let Some(owner) = owner else {
            next += 1;
            continue;
        };
        let (length, value) = (member.value.number(), &mut members[owner].value);
        *value = match (value.dereference(), length) {
            (Some(text), Ok(length)) => {
                text.part(Type::fortran_string(length.integer() as u64), text.place.clone())
            }
            (Some(text), Err(why)) => text.part(text.kind.clone(), Place::Missing(why)),
            (None, _) if matches!(value.place, Place::Missing(_)) => value.clone(),
            (None, _) => value.part(value.kind.clone(), Place::Missing(super::undescribed())),
        };
        members[owner].is_deferred = true;
        members.remove(next);
    }
    members
}
