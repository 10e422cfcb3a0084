//! The values that a kernel was launched with.

use wavetrap_binary::ReadAt;
use wavetrap_model::Argument;

use super::Dump;
use crate::cubin::Parameter;

/// How much of a structure is shown.
const MOST_BYTES: usize = 32;

impl Dump {
    pub(super) fn grid_arguments(&self, grid: usize) -> Option<Vec<Argument>> {
        let place = self.code.place(self.grid_scope(grid), self.tables.grids[grid].entry)?;
        let parameters = place.cubin.parameters(place.cubin.kernel_at(place.address)?);
        Some(parameters.into_iter().zip(1..).map(|(it, at)| self.argument(grid, it, at)).collect())
    }

    fn argument(&self, grid: usize, parameter: Parameter, position: u32) -> Argument {
        let Parameter { offset, size, name, type_name } = parameter;
        let mut bytes = vec![0; size.into()];
        let read = self.read_arguments(grid, offset.into(), &mut bytes);
        let may_point = size == 8 && type_name.as_deref().is_none_or(is_pointer);
        let pointer = bytes.u64_at(0).filter(|_| may_point && read.is_ok());
        let range = pointer.and_then(|at| self.global_range(at).filter(|it| it.address == at));
        Argument {
            position,
            name,
            value: read.map(|()| format_value(type_name.as_deref(), &bytes)),
            type_name,
            pointer,
            buffer_size: range.map(|range| range.size),
        }
    }
}

fn is_pointer(type_name: &str) -> bool {
    type_name.ends_with(['*', '&'])
}

fn format_value(type_name: Option<&str>, bytes: &[u8]) -> String {
    let scalar = matches!(bytes.len(), 1 | 2 | 4 | 8)
        .then(|| bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)));
    match (type_name, scalar) {
        (Some("bool"), Some(value)) => (value != 0).to_string(),
        (Some("float"), Some(value)) => format!("{:?}", f32::from_bits(value as u32)),
        (Some("double"), Some(value)) => format!("{:?}", f64::from_bits(value)),
        (Some("signed char" | "char" | "short" | "int" | "long" | "long long"), Some(value)) => {
            let unused = 64 - 8 * bytes.len();
            ((value << unused).cast_signed() >> unused).to_string()
        }
        (Some(name), Some(value)) if is_pointer(name) => format!("{value:#x}"),
        (Some(name), Some(value)) if name.starts_with("unsigned ") => value.to_string(),
        (None, Some(value)) => format!("{value:#x}"),
        _ => {
            let shown: Vec<_> =
                bytes.iter().take(MOST_BYTES).map(|it| format!("{it:02x}")).collect();
            let rest = if bytes.len() > MOST_BYTES { " ..." } else { "" };
            format!("{{{}{rest}}}", shown.join(" "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_follow_their_types() {
        assert_eq!(format_value(Some("int"), &(-7_i32).to_le_bytes()), "-7");
        assert_eq!(format_value(Some("unsigned int"), &[0xff; 4]), "4294967295");
        assert_eq!(format_value(Some("float"), &2_f32.to_le_bytes()), "2.0");
        assert_eq!(format_value(Some("unsigned int*"), &16_u64.to_le_bytes()), "0x10");
        assert_eq!(format_value(Some("Pair"), &[1, 2]), "{01 02}");
        assert_eq!(format_value(None, &128_u32.to_le_bytes()), "0x80");
    }
}
