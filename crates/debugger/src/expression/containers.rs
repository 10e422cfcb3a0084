//! libstdc++'s vectors, arrays and strings, as the arrays that they hold, and its smart pointers.

use wavetrap_debuginfo::variables::{Kind, Value};

/// `None` for anything else, and for one whose pointers make no sense.
pub fn contents<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    if !matches!(*value.kind.kind, Kind::Record(_)) {
        return None;
    }
    let integer = |value: Value<'_>| Some(value.number().ok()?.integer());
    let (first, count) = if let Some(parts) =
        value.member("_M_impl").filter(|it| it.member("_M_end_of_storage").is_some())
    {
        let start = parts.member("_M_start")?;
        let first = start.dereference()?;
        let bytes = integer(parts.member("_M_finish")?)? - integer(start)?;
        let count = bytes.checked_div(first.kind.size.into())?;
        (first, count)
    } else if let Some(length) = value.member("_M_string_length") {
        (value.member("_M_dataplus")?.member("_M_p")?.dereference()?, integer(length)?)
    } else {
        return value.member("_M_elems");
    };
    Some(first.part(first.kind.clone().array(Some(count.try_into().ok()?)), first.place.clone()))
}

/// The plain pointer in a `unique_ptr` or a `shared_ptr`.
pub fn held_pointer<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    if !matches!(*value.kind.kind, Kind::Record(_)) {
        return None;
    }
    // Its only part, so that a class which derives from one keeps its own members.
    let [only] = &value.members()[..] else { return None };
    if only.name.as_deref()?.starts_with("std::__shared_ptr<") {
        return only.value.member("_M_ptr");
    }
    let tuple = only.value.member("_M_t").filter(|_| only.name.as_deref() == Some("_M_t"))?;
    base_class(&tuple, &|name| name.starts_with("std::_Head_base<0,"))?.member("_M_head_impl")
}

/// The part of an object that is of a base class with a fitting name.
pub fn base_class<'a>(object: &Value<'a>, fits: &dyn Fn(&str) -> bool) -> Option<Value<'a>> {
    const MOST_BASES: usize = 256;
    let mut parts = vec![object.clone()];
    for next in 0..MOST_BASES {
        for base in parts.get(next)?.members().into_iter().filter(|member| member.is_base) {
            if fits(&base.value.kind.name) {
                return Some(base.value);
            }
            parts.push(base.value);
        }
    }
    None
}
