//! A kernel's parameters. Every build records their places, and a C++ symbol holds their types.

use wavetrap_binary::{Cursor, ReadAt};
use wavetrap_debuginfo::{CodeObject, Declaration, Symbol};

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
    pub declaration: Declaration,
}

pub fn of_kernel(object: &CodeObject, kernel: Symbol<'_>) -> Vec<Parameter> {
    let info = object.section(&format!(".nv.info.{}", kernel.name)).unwrap_or_default();
    let places = places(&info);
    let declarations = Declaration::all(kernel.name, Some((object, kernel.address)), places.len());
    let parameter = |((_, offset, size), declaration)| Parameter { offset, size, declaration };
    places.into_iter().zip(declarations).map(parameter).collect()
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
