//! libstdc++'s vectors, arrays and strings, as the arrays that they hold.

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
