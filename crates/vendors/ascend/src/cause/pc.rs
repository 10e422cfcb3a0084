//! The PC of the instruction that failed, from the bits that its pipe latched.

use super::{Cause, Pipe};
use crate::core_id::Chip;

/// Its latch holds nothing.
const A2_SCALAR_BUS_ERROR: u32 = 79;
/// How far a core is believed to run on after a failure.
const NEAR: u64 = 16 << 10;

/// `None` where the hardware latches nothing for this error.
pub fn correct(cause: Cause, reported: u64, info: u64) -> Option<u64> {
    let byte = |shift: u32| info >> shift & 0xff;
    let bit = cause.code % 64;
    let words = match (cause.chip, cause.pipe()) {
        (_, Pipe::Other) | (Chip::BeforeA2, Pipe::Scalar) => return None,
        (Chip::BeforeA2, Pipe::Cube | Pipe::Vector | Pipe::Output) => {
            let pc = reported & !0x3fc | byte(0) << 2;
            return if pc > reported { pc.checked_sub(0x400) } else { Some(pc) };
        }
        (Chip::A2, Pipe::Scalar) if cause.code == A2_SCALAR_BUS_ERROR => return None,
        (Chip::A2, Pipe::Scalar) => byte(23) << 8 | byte(0),
        (Chip::A2, Pipe::Cube) => byte(24) << 8 | byte(0),
        (Chip::A2 | Chip::BeforeA2, _) => byte(32) << 8 | byte(0),
        (Chip::A5, Pipe::Scalar | Pipe::Copy) => info & 0xffff,
        (Chip::A5, Pipe::Cube) if matches!(bit, 0..=15 | 32..=41) => info >> 32 & 0xffff,
        (Chip::A5, Pipe::Output) if matches!(bit, 0..=30 | 32..=53) => info >> 32 & 0xffff,
        (Chip::A5, Pipe::Vector) if matches!(bit, 0..=25 | 32..=33) => {
            return Some(with_low_bits(reported, info >> 32, 32));
        }
        (Chip::A5, _) => return None,
    };
    Some(with_low_bits(reported, words << 2, 18))
}

/// The upper bits are the reported PC's, unless the core crossed a boundary of the latch's range
/// between the failure and its stop.
fn with_low_bits(reported: u64, low: u64, width: u32) -> u64 {
    let range = 1 << width;
    let plain = reported & !(range - 1) | low;
    let across = [plain.wrapping_sub(range), plain.wrapping_add(range)];
    across.into_iter().find(|pc| pc.abs_diff(reported) < NEAR).unwrap_or(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_just_before_a_256_kib_boundary_stays_before_it() {
        let copy = Cause { chip: Chip::A2, code: 33 };
        assert_eq!(correct(copy, 0x12_0004_0020, 0xff_0000_00f0), Some(0x12_0003_ffc0));
    }

    #[test]
    fn an_old_chip_latches_one_byte() {
        let vector = Cause { chip: Chip::BeforeA2, code: 53 };
        assert_eq!(correct(vector, 0x14e0, 0x374_0128), Some(0x14a0));
        assert_eq!(correct(vector, 0x1410, 0xfe), Some(0x13f8));
    }
}
