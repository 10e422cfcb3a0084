//! Types. A structure's members are read only when they are asked for, which ends all recursion.

use std::rc::Rc;

use gimli::AttributeValue;
use wavetrap_model::Missing;

use super::classes::size_of_string;
use super::globals::Sort;
use super::location::{Evaluation, dynamic_integer};
use super::{Float, Place, Scalar, Scope};
use crate::dwarf::names::Entry;

const DEEPEST: usize = 48;
/// The structures that libraries wrap the small floating-point formats in.
const WRAPPED_FLOATS: [(&str, Float); 10] = [
    ("__half", Float::Half),
    ("c10::Half", Float::Half),
    ("__nv_bfloat16", Float::Brain),
    ("__hip_bfloat16", Float::Brain),
    ("hip_bfloat16", Float::Brain),
    ("c10::BFloat16", Float::Brain),
    ("__nv_fp8_e4m3", Float::E4m3),
    ("__nv_fp8_e5m2", Float::E5m2),
    ("__hip_fp8_e4m3_fnuz", Float::E4m3Fnuz),
    ("__hip_fp8_e5m2_fnuz", Float::E5m2Fnuz),
];

#[derive(Clone)]
pub struct Type<'a> {
    pub name: Rc<str>,
    pub size: u64,
    pub kind: Rc<Kind<'a>>,
}

pub enum Kind<'a> {
    Void,
    Function,
    Scalar(Scalar),
    Complex(Float),
    Enumeration(Scalar, Vec<(String, i128)>),
    Pointer(Pointer<'a>),
    Array(Array<'a>),
    Record(Description<'a>),
    /// A structure that no code object describes, with each member's offset.
    Fields(Vec<(&'static str, u64, Type<'a>)>),
    /// A Fortran array, whose shape and place are in each object's descriptor.
    Described(Description<'a>),
    Unknown(Missing),
}

pub struct Pointer<'a> {
    pub target: Type<'a>,
    /// `None` for the ordinary space.
    pub space: Option<&'static str>,
    pub is_reference: bool,
}

pub struct Array<'a> {
    pub element: Type<'a>,
    pub count: Option<u64>,
    /// The index of the first element.
    pub first: i64,
    /// In bytes.
    pub stride: i64,
}

pub struct Description<'a> {
    pub(super) scope: Scope<'a>,
    pub(super) entry: Entry<'a>,
}

impl<'a> Type<'a> {
    pub fn new(name: &str, size: u64, kind: Kind<'a>) -> Self {
        Self { name: name.into(), size, kind: kind.into() }
    }

    pub fn void() -> Self {
        Self::new("void", 1, Kind::Void)
    }

    pub fn scalar(name: &str, scalar: Scalar) -> Self {
        Self::new(name, scalar.size() as u64, Kind::Scalar(scalar))
    }

    pub(super) fn fortran_string(length: u64) -> Self {
        Self::scalar("character", Scalar::Character { signed: false }).strided(Some(length), 1, 1)
    }

    fn unknown(why: Missing) -> Self {
        Self::new("?", 0, Kind::Unknown(why))
    }

    #[must_use]
    pub fn pointer(self, space: Option<&'static str>) -> Self {
        self.indirect(space, false, 8)
    }

    fn indirect(self, space: Option<&'static str>, is_reference: bool, size: u64) -> Self {
        let sign = if is_reference { '&' } else { '*' };
        let name = match (&*self.kind, self.name.find(['[', '('])) {
            (Kind::Array(_) | Kind::Function, Some(at))
                if self.name[..at].ends_with([' ', '*']) =>
            {
                format!("{}({sign}){}", &self.name[..at], &self.name[at..])
            }
            _ if self.name.ends_with('*') => format!("{}{sign}", self.name),
            _ => format!("{} {sign}", self.name),
        };
        Self::new(&name, size, Kind::Pointer(Pointer { target: self, space, is_reference }))
    }

    #[must_use]
    pub fn array(self, count: Option<u64>) -> Self {
        let stride = self.size.cast_signed();
        self.strided(count, 0, stride)
    }

    #[must_use]
    pub fn strided(self, count: Option<u64>, first: i64, stride: i64) -> Self {
        let inner = self.name.find('[').filter(|_| matches!(*self.kind, Kind::Array(_)));
        let (base, dimensions) = self.name.split_at(inner.unwrap_or(self.name.len()));
        let length = count.map(|count| count.to_string()).unwrap_or_default();
        let name = format!("{} [{length}]{dimensions}", base.trim_end());
        let size = self.size.saturating_mul(count.unwrap_or(0));
        Self::new(&name, size, Kind::Array(Array { element: self, count, first, stride }))
    }

    /// How it is stored, if it is a number of some kind.
    pub fn as_scalar(&self) -> Option<Scalar> {
        match &*self.kind {
            Kind::Scalar(scalar) | Kind::Enumeration(scalar, _) => Some(*scalar),
            Kind::Pointer(_) => Some(Scalar::Unsigned(self.size.clamp(1, 8) as u8)),
            _ => None,
        }
    }

    /// `None` is `void`. `object` is the descriptor, for a type that has one.
    pub(super) fn of(scope: Scope<'a>, entry: Option<Entry<'a>>, object: Option<&Place>) -> Self {
        Self::read(scope, entry, object, 0)
    }

    fn read(
        scope: Scope<'a>,
        entry: Option<Entry<'a>>,
        object: Option<&Place>,
        depth: usize,
    ) -> Self {
        let Some(entry) = entry else { return Self::void() };
        if depth > DEEPEST {
            return Self::unknown(super::damaged());
        }
        let inner = |object| match entry.follow(gimli::DW_AT_type) {
            None if entry.raw.has_attr(gimli::DW_AT_type) => Self::unknown(super::damaged()),
            inner => Self::read(scope, inner, object, depth + 1),
        };
        let size = entry.number(gimli::DW_AT_byte_size);
        let renamed = |inner: Self, name: String| Self { name: name.into(), ..inner };
        let qualified = |word: &str| {
            let inner = inner(object);
            let name = match *inner.kind {
                _ if inner.name.starts_with(word) && !inner.name.ends_with('*') => {
                    inner.name.to_string()
                }
                Kind::Pointer(_) if inner.name.ends_with('*') => format!("{} {word}", inner.name),
                _ => format!("{word} {}", inner.name),
            };
            renamed(inner, name)
        };
        let name = || entry.qualified_name().unwrap_or_else(|| "{...}".to_owned());
        match entry.raw.tag() {
            gimli::DW_TAG_base_type => {
                match (scalar(&entry), entry.raw.attr_value(gimli::DW_AT_encoding)) {
                    (
                        Some(Scalar::Float(part)),
                        Some(AttributeValue::Encoding(gimli::DW_ATE_complex_float)),
                    ) => Self::new(&name(), size.unwrap_or(0), Kind::Complex(part)),
                    (Some(scalar), _) => Self::scalar(&name(), scalar),
                    (None, _) if name() == "void" => Self::void(),
                    (None, _) => {
                        Self::unknown(Missing::Unsupported(format!("the type {}", name())))
                    }
                }
            }
            gimli::DW_TAG_unspecified_type if name() == "void" => Self::void(),
            gimli::DW_TAG_unspecified_type | gimli::DW_TAG_ptr_to_member_type => {
                Self::scalar(&name(), Scalar::Unsigned(8))
            }
            gimli::DW_TAG_typedef | gimli::DW_TAG_template_alias => renamed(inner(object), name()),
            gimli::DW_TAG_const_type => qualified("const"),
            gimli::DW_TAG_volatile_type => qualified("volatile"),
            gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type => inner(object),
            tag @ (gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type) => {
                let space =
                    entry.address_class().and_then(|it| scope.activation().machine.class_space(it));
                // Fortran has no `*`: an allocatable string or number stands for its value.
                let is_implied = |target: Entry<'_>| {
                    matches!(target.raw.tag(), gimli::DW_TAG_string_type | gimli::DW_TAG_base_type)
                        && entry.unit.is_fortran()
                };
                let is_reference = tag != gimli::DW_TAG_pointer_type
                    || entry.follow(gimli::DW_AT_type).is_some_and(is_implied);
                inner(None).indirect(space, is_reference, size.unwrap_or(8))
            }
            gimli::DW_TAG_subroutine_type | gimli::DW_TAG_subprogram => {
                let parameters = entry
                    .children()
                    .into_iter()
                    .filter(|it| it.raw.tag() == gimli::DW_TAG_formal_parameter);
                // Nesting is rare, and a loop through several parameters would take for ever.
                let deeper = depth + DEEPEST / 4;
                let names: Vec<_> = parameters
                    .take(16)
                    .map(|it| Self::read(scope, it.follow(gimli::DW_AT_type), None, deeper).name)
                    .collect();
                Self::new(
                    &format!("{} ({})", inner(None).name, names.join(", ")),
                    1,
                    Kind::Function,
                )
            }
            gimli::DW_TAG_enumeration_type => enumeration(&entry, &name(), inner(None).as_scalar()),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                match WRAPPED_FLOATS.iter().find(|(known, _)| *known == name()) {
                    Some((name, float)) => Self::scalar(name, Scalar::Float(*float)),
                    None => Self::new(
                        &name(),
                        size.or_else(|| size_of_string(&name())).unwrap_or(0),
                        Kind::Record(Description { scope, entry: entry.clone() }),
                    ),
                }
            }
            gimli::DW_TAG_array_type | gimli::DW_TAG_string_type
                if object.is_none() && entry.raw.has_attr(gimli::DW_AT_data_location) =>
            {
                let open = vec![":"; entry.children().len().clamp(1, DEEPEST)].join(",");
                let name = format!("{} [{open}]", inner(None).name);
                Self::new(&name, 0, Kind::Described(Description { scope, entry: entry.clone() }))
            }
            gimli::DW_TAG_array_type => {
                array(scope, &entry, inner(None), object).unwrap_or_else(Self::unknown)
            }
            gimli::DW_TAG_string_type => {
                let count = size.map_or_else(|| string_length(scope, &entry, object), Ok);
                count.map_or_else(Self::unknown, Self::fortran_string)
            }
            tag => Self::unknown(Missing::Unsupported(format!("a type of kind {tag}"))),
        }
    }

    /// A structure that this unit only declares, as the unit that defines it has it.
    #[must_use]
    pub fn completed(self) -> Self {
        let Kind::Record(Description { scope, entry }) = &*self.kind else { return self };
        let name =
            (self.size == 0 && self.is_incomplete()).then(|| entry.qualified_name()).flatten();
        let found = name.and_then(|name| scope.global(&name, &[Sort::Type]));
        match found.map(|(scope, _, entry)| Self::of(scope, Some(entry), None)) {
            Some(whole) => Self { name: self.name, ..whole },
            None => self,
        }
    }
}

pub(super) fn scalar(entry: &Entry<'_>) -> Option<Scalar> {
    let size = entry.number(gimli::DW_AT_byte_size).filter(|size| (1..=32).contains(size))? as u8;
    let AttributeValue::Encoding(encoding) = entry.raw.attr_value(gimli::DW_AT_encoding)? else {
        return None;
    };
    let float = |size: u8| {
        let name = entry.string(gimli::DW_AT_name).unwrap_or_default();
        let is_x87 = entry.unit.info.is_x86 && !name.contains("128") && !name.contains("16");
        Some(Scalar::Float(match size {
            1 => return Scalar::named(name.trim_start_matches('_')),
            2 if name.contains("bf") => Float::Brain,
            2 => Float::Half,
            4 => Float::Single,
            8 => Float::Double,
            16 if is_x87 => Float::Extended,
            16 => Float::Quad,
            _ => return None,
        }))
    };
    match (encoding, size) {
        (gimli::DW_ATE_float, _) => float(size),
        (gimli::DW_ATE_complex_float, _) => float(size / 2),
        (_, 17..) => None,
        (gimli::DW_ATE_boolean, _) => Some(Scalar::Bool(size)),
        (gimli::DW_ATE_signed_char, 1) => Some(Scalar::Character { signed: true }),
        (gimli::DW_ATE_unsigned_char, 1) => Some(Scalar::Character { signed: false }),
        (gimli::DW_ATE_signed, _) => Some(Scalar::Signed(size)),
        (gimli::DW_ATE_unsigned | gimli::DW_ATE_UTF | gimli::DW_ATE_address, _) => {
            Some(Scalar::Unsigned(size))
        }
        _ => None,
    }
}

fn enumeration<'a>(entry: &Entry<'a>, name: &str, underlying: Option<Scalar>) -> Type<'a> {
    let size = entry.number(gimli::DW_AT_byte_size).unwrap_or(4).clamp(1, 16) as u8;
    let scalar = underlying.unwrap_or(Scalar::Signed(size));
    let enumerator = |child: &Entry<'_>| {
        let value = child.raw.attr_value(gimli::DW_AT_const_value)?;
        let value = value.udata_value().map(i128::from).or(value.sdata_value().map(i128::from))?;
        Some((child.string(gimli::DW_AT_name)?, scalar.wrap(value)))
    };
    let values = entry.children().iter().filter_map(enumerator).collect();
    Type::new(name, scalar.size() as u64, Kind::Enumeration(scalar, values))
}

fn array<'a>(
    scope: Scope<'a>,
    entry: &Entry<'a>,
    element: Type<'a>,
    object: Option<&Place>,
) -> Result<Type<'a>, Missing> {
    let is_fortran = entry.unit.is_fortran();
    let mut ranges = entry.children();
    ranges.retain(|range| range.raw.tag() == gimli::DW_TAG_subrange_type);
    // Built from the index that varies fastest, which in Fortran is the first.
    if !is_fortran {
        ranges.reverse();
    }
    ranges.iter().take(DEEPEST).try_fold(element.completed(), |element, range| {
        let bound = |name| dynamic_integer(scope, range, name, object).transpose();
        let first = bound(gimli::DW_AT_lower_bound)?.unwrap_or(is_fortran.into());
        let to_last = |last: i64| last.saturating_sub(first).saturating_add(1);
        // The elements of an array whose length is lost can still be asked for one by one.
        let count = bound(gimli::DW_AT_count)
            .and_then(|count| Ok(count.or(bound(gimli::DW_AT_upper_bound)?.map(to_last))));
        let stride = bound(gimli::DW_AT_byte_stride)?.unwrap_or(element.size.cast_signed());
        let is_open =
            |element: &Type<'_>| matches!(&*element.kind, Kind::Array(it) if it.count.is_none());
        if stride == 0 && is_open(&element) {
            return Err(Missing::OptimizedOut);
        }
        Ok(element.strided(
            count.ok().flatten().map(|count| count.max(0).cast_unsigned()),
            first,
            stride,
        ))
    })
}

fn string_length<'a>(
    scope: Scope<'a>,
    entry: &Entry<'a>,
    object: Option<&Place>,
) -> Result<u64, Missing> {
    let name = gimli::DW_AT_string_length;
    if entry.follow(name).is_some() {
        return dynamic_integer(scope, entry, name, object)
            .ok_or_else(super::damaged)?
            .map(i64::unsigned_abs);
    }
    let mut evaluation = Evaluation::new(scope, entry.unit);
    evaluation.object = object.cloned();
    let place =
        evaluation.place(evaluation.expression(entry, name).ok_or(Missing::OptimizedOut)?)?;
    let size = entry.number(gimli::DW_AT_string_length_byte_size).unwrap_or(8).min(8);
    Ok(super::little_endian(&scope.read(&place, size)?) as u64)
}
