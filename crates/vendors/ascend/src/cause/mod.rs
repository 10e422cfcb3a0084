//! Why a core stopped, from its error bits. Logs and dumps hold the same registers.

mod bits;
mod pc;

use wavetrap_model::{Access, Event, Kind, note};

use crate::core_id::Chip;

/// A part of a core. Each runs behind the scalar one, and latches the PC of its own failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Pipe {
    Cube,
    /// CCU on A2, SU on A5.
    Scalar,
    /// MTE, the copy engine.
    Copy,
    Vector,
    /// The cube's output: FIXP on A2, part of L1 on A5.
    Output,
    /// The bus, the instruction fetch and the scheduler, which latch nothing.
    Other,
}

/// On A5 an error's code is 64 times the position here, plus its bit.
pub const A5_PIPES: [Pipe; 6] =
    [Pipe::Cube, Pipe::Copy, Pipe::Output, Pipe::Other, Pipe::Scalar, Pipe::Vector];
/// The order in which msDebug tries them.
const A5_ORDER: [Pipe; 6] =
    [Pipe::Scalar, Pipe::Copy, Pipe::Vector, Pipe::Cube, Pipe::Output, Pipe::Other];

const A2_BAD_GLOBAL_ADDRESS: u32 = 23;
const A5_BAD_GLOBAL_ADDRESS: u32 = 95;
const A5_L0C_ECC: u32 = 171;
const A5_TRAP: u32 = 286;

/// Parts of a bit's name or of the runtime's text, and what they mean. The first match counts.
const KINDS: [(&[&str], Kind); 5] = [
    (&["_ecc", "ecc error"], Kind::EccUncorrectable),
    (&["misal", "not aligned", "unaligned"], Kind::MisalignedAddress),
    (&["illegal_instr", "_undef", "illegal instruction"], Kind::IllegalInstruction),
    (&["div0", "div_by_zero", "neg_sqrt", "neg_ln", "inf_nan"], Kind::Arithmetic),
    (
        &[
            "_oob",
            "_obound",
            "wrap_around",
            "read_overflow",
            "write_overflow",
            "3d_overflow",
            "addr_ov",
            "_ovflw",
            "ub_overflow",
            "rdwr_resp",
            "addr_err",
            "ccu_bus_err",
            "mpu_err",
            "out of range",
            "out of bounds",
            "address overflow",
        ],
        Kind::IllegalAddress,
    ),
];

/// One error bit (before A5) or code (on A5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    chip: Chip,
    pub code: u32,
}

/// The numbers of the set bits of a word in parts of `width` bits, lowest part first.
pub fn set_bits(parts: &[u64], width: u32) -> Vec<u32> {
    let is_set = |bit: &u32| parts[(bit / width) as usize] >> (bit % width) & 1 == 1;
    (0..parts.len() as u32 * width).filter(is_set).collect()
}

impl Cause {
    /// All of a core's errors, with the one that msDebug would give as the reason first.
    pub fn all(chip: Chip, codes: impl IntoIterator<Item = u32>) -> Vec<Self> {
        let mut causes: Vec<Self> = codes.into_iter().map(|code| Self { chip, code }).collect();
        causes.sort_by_key(|cause| match (chip, cause.pipe()) {
            (Chip::A5, pipe) => (A5_ORDER.iter().position(|known| *known == pipe), Pipe::Other),
            (_, Pipe::Other) => (Some(usize::MAX), Pipe::Other),
            (_, pipe) => (Some(cause.code as usize / 32), pipe),
        });
        causes
    }

    fn bit_name(self) -> Option<&'static str> {
        bits::name(self.code).filter(|_| self.chip != Chip::A5)
    }

    pub fn pipe(self) -> Pipe {
        if self.chip == Chip::A5 {
            return A5_PIPES.get(self.code as usize / 64).copied().unwrap_or(Pipe::Other);
        }
        match self.bit_name().and_then(|name| name.split('_').next()) {
            Some("cube") => Pipe::Cube,
            Some("ccu") => Pipe::Scalar,
            Some("mte") => Pipe::Copy,
            Some("vec") => Pipe::Vector,
            Some("fixp") => Pipe::Output,
            _ => Pipe::Other,
        }
    }

    /// As msDebug prints it.
    pub fn stop_reason(self) -> Option<&'static str> {
        Some(match (self.pipe(), self.chip) {
            (Pipe::Cube, _) => "CUBE_ERROR",
            (Pipe::Scalar, Chip::A5) => "SU_ERROR",
            (Pipe::Scalar, _) => "CCU_ERROR",
            (Pipe::Copy, _) => "MTE_ERROR",
            (Pipe::Vector, _) => "VEC_ERROR",
            (Pipe::Output, Chip::A5) => "L1_ERROR",
            (Pipe::Output, _) => "FIXP_ERROR",
            (Pipe::Other, _) => return None,
        })
    }

    pub fn name(self) -> String {
        let noun = if self.chip == Chip::A5 { "code" } else { "bit" };
        match (self.bit_name(), self.stop_reason()) {
            (Some(name), _) => name.to_owned(),
            (None, Some(reason)) => format!("{reason} {noun} {}", self.code),
            (None, None) => format!("error {noun} {}", self.code),
        }
    }

    /// `text` is the runtime's own description, which is all that there is for most codes of A5.
    fn kind(self, text: Option<&str>) -> Kind {
        let words = match (self.chip, self.code) {
            (Chip::A5, A5_BAD_GLOBAL_ADDRESS) => return Kind::IllegalAddress,
            (Chip::A5, A5_L0C_ECC) => return Kind::EccUncorrectable,
            (Chip::A5, A5_TRAP) => return Kind::Trap,
            _ => self.bit_name().or(text).unwrap_or_default().to_lowercase(),
        };
        let row = KINDS.iter().find(|(parts, _)| parts.iter().any(|part| words.contains(part)));
        row.map_or(Kind::DeviceException, |row| row.1)
    }

    fn access(self) -> Option<Access> {
        self.bit_name()?.split('_').find_map(|word| match word {
            "read" | "rd" | "raddr" => Some(Access::Read),
            "write" | "wr" => Some(Access::Write),
            _ => None,
        })
    }

    fn meaning(self) -> Option<&'static str> {
        Some(match (self.chip, self.code) {
            (Chip::A5, A5_BAD_GLOBAL_ADDRESS) => "a copy used a bad address in global memory",
            (Chip::A5, A5_L0C_ECC) => "reading L0C gave a multi-bit ECC error",
            (Chip::A5, A5_TRAP) => "the kernel ran a trap instruction",
            (Chip::A5, _) => return None,
            (_, 4) => "a scalar instruction was illegal, often for a misaligned UB address",
            (_, A2_BAD_GLOBAL_ADDRESS) => "a copy used a bad address in global memory",
            (_, 32) => "a copy read out of range",
            (_, 33) => "a copy wrote out of range",
            (_, 53) => "a vector instruction had a mask of all zeros",
            (_, 62) => "a vector instruction went outside UB",
            (_, 79) => "a scalar access through the data cache got a bus error",
            (_, 126) => "a cube instruction had bad parameters",
            _ => return None,
        })
    }
}

/// What one core's error registers say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    /// Empty after a timeout, and after a trap before A5.
    pub causes: Vec<Cause>,
    /// The info register of the first cause's pipe. Those of the others hold junk.
    pub info: Option<u64>,
    pub reported_pc: Option<u64>,
    pub corrected_pc: Option<u64>,
}

impl Stop {
    /// `info` gives a pipe's first two info registers, the second in the upper half.
    pub fn new(causes: Vec<Cause>, pc: Option<u64>, info: impl Fn(Pipe) -> Option<u64>) -> Self {
        let info = causes.first().and_then(|cause| info(cause.pipe()));
        let corrected_pc = (|| pc::correct(*causes.first()?, pc?, info?))();
        Self { causes, info, reported_pc: pc, corrected_pc }
    }

    pub fn pc(&self) -> Option<u64> {
        self.corrected_pc.or(self.reported_pc)
    }

    /// Whether two cores failed in the same way at the same place.
    pub fn is_like(&self, other: &Self) -> bool {
        self.causes == other.causes && self.pc() == other.pc()
    }

    /// Sets the event's kind and PC. `text` is the runtime's description of the error, if any.
    pub fn describe(&self, text: Option<&str>, event: &mut Event) {
        event.pc = self.pc();
        event.message = text.map(str::to_owned);
        if let Some(pc) = self.reported_pc {
            event.details.set("reported_pc", wavetrap_model::Value::Hex(pc));
        }
        let Some((&cause, others)) = self.causes.split_first() else { return };
        event.kind = cause.kind(text);
        event.access = cause.access().filter(|_| event.kind == Kind::IllegalAddress);
        event.detail = Some(cause.name());
        event.message = text.or(cause.meaning()).map(str::to_owned);
        event.hardware = cause.bit_name().is_some_and(|name| name.contains("parity"));
        let number_name = if cause.chip == Chip::A5 { "error_code" } else { "error_bit" };
        event.details.set(number_name, cause.code);
        if let Some(reason) = cause.stop_reason() {
            event.details.set("stop_reason", reason);
        }
        if !others.is_empty() {
            let names: Vec<String> = others.iter().map(|other| other.name()).collect();
            event.note(note!(
                "ascend.other-bits",
                "The core also reports {bits}.",
                bits = own(names.join(", "))
            ));
        }
        if (cause.chip, cause.code) == (Chip::A2, A2_BAD_GLOBAL_ADDRESS) {
            self.describe_bus_response(event);
        }
        self.describe_pc(event);
    }

    fn describe_bus_response(&self, event: &mut Event) {
        let (access, response) = match self.info.map(|info| info >> 24 & 7) {
            Some(0) => (Access::Read, "a read of poisoned memory"),
            Some(1) => (Access::Read, "a read outside L2"),
            Some(2) => (Access::Read, "a bus error on a read"),
            Some(3) => (Access::Read, "a read of an unmapped address"),
            Some(5) => (Access::Write, "a write outside L2"),
            Some(6) => (Access::Write, "a bus error on a write"),
            Some(7) => (Access::Write, "a write to an unmapped address"),
            _ => return,
        };
        event.access = Some(access);
        event.note(note!(
            "ascend.copy-engine",
            "The copy engine reports {response}.",
            response = own(response)
        ));
    }

    fn describe_pc(&self, event: &mut Event) {
        let Some(reported) = self.reported_pc else { return };
        event.infer("pc");
        match self.corrected_pc {
            Some(corrected) if corrected == reported => {}
            Some(corrected) => event.note(note!(
                "ascend.ran-on",
                "The core ran on to {reported}; the unit that failed latched {corrected}.",
                reported = hex(reported),
                corrected = hex(corrected)
            )),
            None => {
                event.infer("source");
                event.note(LATE_PC);
            }
        }
    }
}

pub const NO_ERROR_BIT: &str = "timeout or trap";
pub const TRAP_OR_TIMEOUT: &str =
    "No error bit is set: the kernel trapped, as an assert does, or timed out.";
pub const LATE_PC: &str =
    "The PC could not be corrected, so the instruction that failed may lie before it.";

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(file: &str) -> Vec<Vec<String>> {
        let Some(path) = wavetrap_testkit::corpus(file) else { return Vec::new() };
        let text = std::fs::read_to_string(path).unwrap();
        text.lines().skip(1).map(|row| row.split('\t').map(str::to_owned).collect()).collect()
    }

    #[test]
    fn every_bit_has_its_name_reason_and_rule() {
        for row in rows("ascend/tables/a2_error_bits.tsv") {
            let cause = Cause { chip: Chip::A2, code: row[0].parse().unwrap() };
            assert_eq!(cause.name(), row[3]);
            assert_eq!(cause.stop_reason().unwrap_or("-"), row[4]);
            assert_eq!(pc::correct(cause, 0x1000, 0).is_some(), row[5] == "yes", "{row:?}");
        }
    }

    #[test]
    fn recorded_crashes_get_their_corrected_pc() {
        for row in rows("ascend/expected/pc_vectors.tsv") {
            let hex = |column: usize| wavetrap_logs::hex(&row[column]);
            let chip = if row[0] == "A5" { Chip::A5 } else { Chip::A2 };
            let stop = Stop::new(Cause::all(chip, row[2].parse()), hex(5), |_| hex(6));
            assert_eq!(stop.pc(), hex(7), "{row:?}");
        }
    }

    #[test]
    fn the_lowest_register_then_the_pipe_gives_the_reason() {
        let first = |chip, codes: &[u32]| Cause::all(chip, codes.to_vec())[0].code;
        assert_eq!(first(Chip::A2, &[0, 4, 9, 33]), 9);
        assert_eq!(first(Chip::A2, &[20, 126]), 126);
        assert_eq!(first(Chip::A5, &[3, 95, 286]), 286);
        assert_eq!(set_bits(&[0, 0x8000, 1], 64), [79, 128]);
    }
}
