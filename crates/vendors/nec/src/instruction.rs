//! The few instructions that unwinding and the account of a fault need to recognise.

use wavetrap_model::Access;

pub const INSTRUCTION_SIZE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction(pub [u8; 8]);

/// The address of a scalar load or store: `displacement(index, base)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub displacement: i64,
}

/// A field names a register if its top bit is set, and otherwise holds a constant.
fn register(field: u8) -> Option<u8> {
    (field & 0x80 != 0).then_some(field & 0x3f)
}

impl Instruction {
    /// `or %s9, 0, %s11`: from here on the function has a frame.
    pub const SET_FRAME_POINTER: Self = Self([0, 0, 0, 0, 0x8b, 0, 0x09, 0x45]);
    /// `b.l.t (, %s10)`: by now the frame is gone.
    pub const RETURN: Self = Self([0, 0, 0, 0, 0x8a, 0, 0x3f, 0x19]);

    /// The register and the offset of `st %s18, 48(, %s9)`.
    pub fn saved_in_frame(self) -> Option<(u8, i64)> {
        let operand = self.operand().filter(|it| (it.base, it.index) == (Some(9), None))?;
        (self.opcode() == 0x11).then_some((self.0[6] & 0x3f, operand.displacement))
    }

    fn opcode(self) -> u8 {
        self.0[7]
    }

    pub fn access(self) -> Option<Access> {
        match self.opcode() {
            0x01..=0x05 | 0x81..=0x83 | 0xa1 => Some(Access::Read),
            0x11..=0x15 | 0x91..=0x93 | 0xb1 => Some(Access::Write),
            _ => None,
        }
    }

    pub fn operand(self) -> Option<Operand> {
        let [d0, d1, d2, d3, base, index, ..] = self.0;
        let constant = if register(index).is_some() { 0 } else { (index << 1).cast_signed() >> 1 };
        matches!(self.opcode(), 0x01..=0x05 | 0x11..=0x15).then(|| Operand {
            base: register(base),
            index: register(index),
            displacement: i64::from(i32::from_le_bytes([d0, d1, d2, d3])) + i64::from(constant),
        })
    }

    /// The register that an integer division divides by.
    pub fn divisor(self) -> Option<u8> {
        register(self.0[4]).filter(|_| matches!(self.opcode(), 0x6f | 0x7b | 0x7f))
    }

    /// Errs towards yes: an instruction that writes a scalar register names it in this field.
    pub fn may_write(self, register: u8) -> bool {
        self.0[6] & 0x3f == register
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_are_those_that_llvm_mc_encodes() {
        // ld %s1, 5(-3, %s4)
        let load = Instruction([0x05, 0, 0, 0, 0x84, 0x7d, 0x01, 0x01]);
        assert_eq!(load.operand(), Some(Operand { base: Some(4), index: None, displacement: 2 }));
        // divu.l %s1, %s2, %s3
        assert_eq!(Instruction([0, 0, 0, 0, 0x83, 0x82, 0x01, 0x6f]).divisor(), Some(3));
    }
}
