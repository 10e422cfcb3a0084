//! Just enough of the machine code to say how a memory instruction touches memory.
//!
//! NVIDIA does not publish the encoding. These fields were found by comparing compiled kernels
//! with nvdisasm's listing, which a test repeats. Any other instruction is left unknown.

use std::ops::RangeInclusive;

use wavetrap_model::Access;

pub const INSTRUCTION_SIZE: u64 = 16;

/// The SM numbers that share this encoding.
const KNOWN_SMS: RangeInclusive<u32> = 75..=121;
const ZERO_REGISTER: u32 = 255;
const TRUE_PREDICATE: u32 = 7;

/// An address of the form `[R6.64+0x10]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The low register of the pair.
    pub register: u32,
    pub displacement: i64,
    /// Bytes that each lane accesses. Not decoded for atomics.
    pub width: Option<u64>,
}

/// `@P0` or `@!P0`: the instruction runs only in the lanes where a predicate has this value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: usize,
    pub value: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    bits: u128,
    sm: u32,
}

impl Instruction {
    pub fn decode(sm: u32, bytes: [u8; 16]) -> Option<Self> {
        KNOWN_SMS.contains(&sm).then_some(Self { bits: u128::from_le_bytes(bytes), sm })
    }

    fn field(self, first: u32, bits: u32) -> u32 {
        (self.bits >> first) as u32 & ((1 << bits) - 1)
    }

    fn flag(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    fn opcode(self) -> u32 {
        self.field(0, 12)
    }

    pub fn guard(self) -> Option<Guard> {
        let predicate = self.field(12, 3);
        (predicate != TRUE_PREDICATE)
            .then_some(Guard { predicate: predicate as usize, value: !self.flag(15) })
    }

    pub fn access(self) -> Option<Access> {
        match self.opcode() {
            // LD, LDG, LDL, LDS, LDC, LDSM
            0x980 | 0x381 | 0x981 | 0x983 | 0x984 | 0xb82 | 0x83b => Some(Access::Read),
            // ST, STG, STL, STS, STSM
            0x385 | 0x985 | 0x386 | 0x986 | 0x387 | 0x388 | 0x988 | 0x844 => Some(Access::Write),
            // ATOM, ATOMS, ATOMG, RED
            0x38a | 0x98a | 0x38c | 0x3a8 | 0x3a9 | 0x9a3 | 0x9a8 | 0x98e | 0x9a6 => {
                Some(Access::Atomic)
            }
            _ => None,
        }
    }

    /// The address of a global or generic load, store or reduction, if it is one register pair and
    /// a constant.
    pub fn operand(self) -> Option<Operand> {
        let (wide_address, wide_register, descriptor) =
            (self.flag(72), self.flag(90), self.flag(76));
        let plain = match self.opcode() {
            0x381 | 0x386 => true,
            // Without a descriptor these forms add a uniform register.
            0x980 | 0x981 | 0x985 | 0x986 => wide_register && descriptor,
            // Where later GPUs mark a reduction's descriptor is not known.
            0x98e | 0x9a6 => self.sm < 100 && wide_register && self.flag(71),
            _ => false,
        };
        let register = self.field(24, 8);
        let width = match self.access()? {
            Access::Atomic => None,
            _ => Some(*[1, 1, 2, 2, 4, 8, 16].get(self.field(73, 3) as usize)?),
        };
        let displacement = i64::from((self.field(40, 24) << 8).cast_signed() >> 8);
        (plain && wide_address && register != ZERO_REGISTER).then_some(Operand {
            register,
            displacement,
            width,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use wavetrap_testkit::{run, tempdir, tool};

    use super::*;

    /// Each instruction of a listing, after its predicate.
    fn instructions(listing: &str) -> Vec<(&str, &str, u128)> {
        let word = |line: &str| {
            u128::from_str_radix(line.rsplit_once("/* 0x")?.1.strip_suffix(" */")?, 16).ok()
        };
        let lines: Vec<_> = listing.lines().collect();
        let pairs = lines.windows(2).filter_map(|pair| {
            let text = pair[0].split_once("*/")?.1.split_once(';')?.0.trim();
            let (guard, text) =
                if text.starts_with('@') { text.split_once(' ')? } else { ("", text) };
            Some((guard, text, word(pair[0])? | word(pair[1])? << 64))
        });
        pairs.collect()
    }

    fn listed_access(text: &str) -> Option<Access> {
        match text.split(['.', ' ']).next()? {
            "LD" | "LDG" | "LDL" | "LDS" | "LDC" | "LDSM" => Some(Access::Read),
            "ST" | "STG" | "STL" | "STS" | "STSM" => Some(Access::Write),
            "ATOM" | "ATOMS" | "ATOMG" | "RED" | "REDG" => Some(Access::Atomic),
            _ => None,
        }
    }

    fn check_operand(text: &str, Operand { register, displacement, width }: Operand) {
        let displacement = match displacement {
            0 => String::new(),
            1.. => format!("+{displacement:#x}"),
            _ => format!("+-{:#x}", -displacement),
        };
        let address = format!("[R{register}{displacement}]");
        assert!(text.replace(".64+", "+").replace(".64]", "]").contains(&address), "{text}");
        let Some(width) = width else { return assert!(text.starts_with("RED"), "{text}") };
        let modifiers = text.split(' ').next().unwrap().split('.');
        let bits = modifiers.filter_map(|it| it.trim_start_matches(['U', 'S']).parse().ok()).next();
        assert_eq!(width * 8, bits.unwrap_or(32), "{text}");
    }

    #[test]
    fn memory_instructions_are_read_as_nvdisasm_reads_them() {
        let (Some(nvcc), Some(nvdisasm)) = (tool("nvcc"), tool("nvdisasm")) else { return };
        let folder = tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels/accesses.cu");
        let mut guards = 0;
        for sm in [75, 80, 89, 90, 100, 120] {
            let cubin = folder.path().join("accesses.cubin");
            run(Command::new(&nvcc)
                .args([&format!("-arch=sm_{sm}"), "-cubin", source, "-o"])
                .arg(&cubin));
            let listing = run(Command::new(&nvdisasm).args(["-c", "-hex"]).arg(&cubin));
            let (mut operands, mut reductions) = (0, 0);
            for (guard, text, word) in instructions(&listing) {
                let instruction = Instruction::decode(sm, word.to_le_bytes()).unwrap();
                assert_eq!(instruction.access(), listed_access(text), "sm_{sm}: {text}");
                if instruction.access().is_some() {
                    let spell = |it: Guard| {
                        format!("@{}P{}", if it.value { "" } else { "!" }, it.predicate)
                    };
                    assert_eq!(
                        instruction.guard().map_or(String::new(), spell),
                        guard.replace("@!PT", ""),
                        "{text}"
                    );
                    guards += guard.len().min(1);
                }
                if let Some(operand) = instruction.operand() {
                    reductions += u32::from(operand.width.is_none());
                    check_operand(text, operand);
                    operands += 1;
                }
            }
            assert!(operands > 10 && (reductions > 0) == (80..100).contains(&sm), "sm_{sm}");
        }
        assert!(guards > 0);
        assert!(Instruction::decode(130, [0; 16]).is_none());
    }
}
