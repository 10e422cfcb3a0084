//! Kokkos's views.

use wavetrap_debuginfo::variables::{Kind, Value};

use super::{
    Container, Found, Trouble, argument, base_class, field, last_number, number, number_at, target,
    template, text,
};

/// For each dimension its length, and its stride in elements.
type Dimensions = Vec<(u64, u64)>;

pub fn view<'a>(value: &Value<'a>) -> Found<Container<'a>> {
    // After release 4.6 a view is built as an `mdspan` is.
    let (handle, tracker, dimensions) =
        match base_class(value, &|name| name.contains("::BasicView<")) {
            Some(base) => (field(&base, "m_ptr")?, "m_ptr.m_tracker", of_mapping(&base)?),
            None => (
                field(value, "m_map.m_impl_handle")?,
                "m_track.m_tracker",
                of_offset(&field(value, "m_map.m_impl_offset")?)?,
            ),
        };
    // A counted or an atomic view wraps its pointer.
    let first = target(&handle.member("m_handle").or(handle.member("ptr")).unwrap_or(handle))?;
    let kind = dimensions.iter().rev().fold(first.kind.clone(), |kind, (count, stride)| {
        kind.strided(Some(*count), 0, stride.wrapping_mul(first.kind.size).cast_signed())
    });
    let label = field(value, tracker).ok().and_then(|it| label(&it));
    Ok(Container::View(label, first.part(kind, first.place.clone())))
}

/// Of dimensions that lie one within the other. The innermost may be padded to `leading`.
fn nested(extents: &[u64], is_left: bool, leading: Option<u64>) -> Dimensions {
    let mut dimensions: Dimensions = extents.iter().map(|extent| (*extent, 0)).collect();
    let mut order: Vec<_> = dimensions.iter_mut().collect();
    if !is_left {
        order.reverse();
    }
    let mut stride = 1_u64;
    for (position, (extent, own)) in order.into_iter().enumerate() {
        *own = stride;
        stride = stride.wrapping_mul(leading.filter(|_| position == 0).unwrap_or(*extent));
    }
    dimensions
}

fn of_offset(offset: &Value<'_>) -> Found<Dimensions> {
    let sizes = field(offset, "m_dim")?;
    let name = sizes.kind.class_name().unwrap_or_default();
    let (_, declared) = template(&name).ok_or(Trouble::Unknown)?;
    // The type has the extents that are known when compiling, and 0 for the others.
    let extent = |(index, declared)| match last_number(declared)? {
        0 => number_at(&sizes, &format!("N{index}")),
        extent => Ok(extent),
    };
    let extents: Vec<u64> =
        declared.split_terminator(',').enumerate().map(extent).collect::<Found<_>>()?;
    let layout = offset.kind.class_name().unwrap_or_default();
    let padded = field(offset, "m_stride").ok();
    if layout.contains("Kokkos::LayoutStride") {
        let stride = |(index, extent): (usize, &u64)| {
            Ok((*extent, number_at(offset, &format!("m_stride.S{index}"))?))
        };
        return extents.iter().enumerate().map(stride).collect();
    }
    let padded = padded.as_ref().map(number).transpose()?;
    if layout.contains("Kokkos::LayoutLeft") {
        return Ok(nested(&extents, true, padded));
    }
    layout.contains("Kokkos::LayoutRight").then_some(()).ok_or(Trouble::Unknown)?;
    // Here it is the stride of the first dimension that is stored.
    let mut dimensions = nested(&extents, false, None);
    if let (Some((_, stride)), Some(padded)) = (dimensions.first_mut(), padded) {
        *stride = padded;
    }
    Ok(dimensions)
}

/// The numbers that a structure stores, in order.
fn stored(structure: &Value<'_>) -> Found<Vec<u64>> {
    const MOST_PARTS: usize = 128;
    let (mut parts, mut numbers) = (vec![structure.clone()], Vec::new());
    for _ in 0..MOST_PARTS {
        let Some(part) = parts.pop() else { return Ok(numbers) };
        match &*part.kind.kind {
            Kind::Array(array) => {
                let count = array.count.unwrap_or(0).min(MOST_PARTS as u64) as i64;
                parts.extend((0..count).rev().filter_map(|index| part.element(index)));
            }
            Kind::Record(_) => parts.extend(part.members().into_iter().rev().map(|it| it.value)),
            _ => numbers.push(number(&part)?),
        }
    }
    Err(Trouble::Unknown)
}

/// It stores its padding if it has any, the extents that its type leaves open, and any strides.
fn of_mapping(view: &Value<'_>) -> Found<Dimensions> {
    let name = |position| argument(&view.kind, position)?.class_name().ok_or(Trouble::Unknown);
    let (sizes, layout, mapping) = (name(1)?, name(2)?, field(view, "m_map")?);
    let padding =
        mapping.member("padded_stride").as_ref().map(stored).transpose()?.unwrap_or_default();
    let mut numbers = stored(&mapping)?.into_iter().skip(padding.len());
    let extent = |declared| match last_number(declared)? {
        u64::MAX => numbers.next().ok_or(Trouble::Unknown),
        extent => Ok(extent),
    };
    let (_, declared) = template(&sizes).ok_or(Trouble::Unknown)?;
    let extents: Vec<u64> = declared.split(',').skip(1).map(extent).collect::<Found<_>>()?;
    let strides: Vec<u64> = numbers.collect();
    // A padding that is fixed in the type is not stored.
    let is_plain = strides.is_empty()
        && last_number(layout.trim_end_matches('>').replace('<', ",").as_str()).unwrap_or(u64::MAX)
            == u64::MAX;
    match layout.split('<').next().and_then(|it| it.rsplit("::").next()).unwrap_or_default() {
        "layout_stride" if strides.len() == extents.len() => {
            Ok(extents.into_iter().zip(strides).collect())
        }
        "layout_left" | "layout_left_padded" if is_plain => {
            Ok(nested(&extents, true, padding.first().copied()))
        }
        "layout_right" | "layout_right_padded" if is_plain => {
            Ok(nested(&extents, false, padding.first().copied()))
        }
        _ => Err(Trouble::Unknown),
    }
}

fn label(tracker: &Value<'_>) -> Option<String> {
    let pointer = tracker.member("m_record")?;
    // The lowest bit says that it is not counted.
    let address = Some(number(&pointer).ok()? & !1).filter(|address| *address != 0)?;
    let record = super::placed(tracker, target(&pointer).ok()?.kind, address);
    let in_header = || record.member("m_alloc_ptr")?.dereference()?.member("m_label");
    let bytes = text(&record.member("m_label").or_else(in_header)?)?;
    Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into_owned())
}
