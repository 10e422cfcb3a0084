//! Unwinding a thread that was read in its sleep. The kernel publishes its SP and PC, but neither
//! its frame pointer nor, on aarch64, its link register.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_x86::amd64::{InstDecoder, Opcode, Operand, RegSpec};

use super::cfi::Rules;
use super::registers::LINK_REGISTER;
use super::{Architecture, Found, Memory, Registers, StackFrame, Walk};

/// How far above the stack pointer a frame's record is looked for.
const LARGEST_FRAME: u64 = 128 << 10;
/// How far above that its caller's record may be.
const LARGEST_STEP: u64 = 8 << 20;
const PROLOGUE_BYTES: usize = 96;

impl Walk<'_> {
    /// The caller, if `rules` need a register that is not known.
    pub(super) fn without_lost_register(
        &self,
        frame: &mut StackFrame,
        rules: &Rules,
    ) -> Option<(Registers, Found)> {
        let (architecture, sp) = (frame.registers.architecture, frame.registers.sp()?);
        let pointer = architecture.frame_pointer();
        if frame.registers.get(pointer).is_some() || rules.is_outermost() {
            return None;
        }
        let mut registers = frame.registers.clone();
        if architecture == Architecture::Aarch64 {
            let lacks_link = rules.is_leaf() && registers.get(LINK_REGISTER).is_none();
            if !lacks_link && rules.base() != Some(pointer) {
                return None;
            }
            let is_linked = |at: &u64| {
                self.memory.word(*at).is_some_and(|next| next > *at && next - at < LARGEST_STEP)
            };
            registers.set(pointer, self.records_from(architecture, sp).find(is_linked));
            return Some((self.by_frame_pointer(&registers)?, Found::Guessed));
        }
        rules.base().filter(|base| *base == pointer)?;
        let function = frame.instruction().checked_sub(rules.into_function)?;
        let expected = sp.checked_add(self.fixed_size(function))?;
        // Below the true record lie variables, which may hold what earlier calls left there.
        let record = self
            .records_from(architecture, expected)
            .find(|at| *at == expected || self.may_be_call_of(*at, function))?;
        registers.set(pointer, Some(record));
        let (cfa, caller) = rules.apply(&registers, self.memory)?;
        let is_exact = record == expected;
        frame.cfa = is_exact.then_some(cfa);
        Some((caller, if is_exact { Found::Tables } else { Found::Guessed }))
    }

    /// The places that hold a word and then a return address.
    fn records_from(&self, architecture: Architecture, start: u64) -> impl Iterator<Item = u64> {
        let places = (start..start.saturating_add(LARGEST_FRAME)).step_by(8);
        let words = places.map_while(|at| Some((at, self.memory.word(at.checked_add(8)?)?)));
        let is_return = move |word| {
            let address = self.strip(word);
            self.memory.is_executable(address) && self.follows_call(architecture, address)
        };
        words.filter(move |(_, word)| is_return(*word)).map(|(at, _)| at)
    }

    /// False if the record's return address follows a direct call of some other function.
    fn may_be_call_of(&self, record: u64, function: u64) -> bool {
        const CALL: u8 = 0xe8;
        const JUMP: u8 = 0xff;
        let target = || {
            let address = self.memory.word(record + 8)?;
            let [_, _, _, opcode, offset @ ..] = self.memory.word(address - 8)?.to_le_bytes();
            (opcode == CALL).then(|| address.wrapping_add_signed(i32::from_le_bytes(offset).into()))
        };
        // A stub for another module's function jumps at once, or after `endbr64` and `bnd`.
        let is_stub = |target| {
            let code = self.memory.word(target).unwrap_or(0).to_le_bytes();
            [0, 4, 5].into_iter().any(|at| code[at..at + 2] == [JUMP, 0x25])
        };
        target().is_none_or(|target| target == function || is_stub(target))
    }

    /// How far an x86-64 function's prologue puts its stack pointer below its frame pointer.
    fn fixed_size(&self, function: u64) -> u64 {
        let mut code = [0; PROLOGUE_BYTES];
        self.memory.read(function, &mut code).map_or(0, |()| fixed_size(&code))
    }
}

fn fixed_size(code: &[u8]) -> u64 {
    let (decoder, mut reader) = (InstDecoder::default(), U8Reader::new(code));
    let is =
        |operand: Operand, wanted| matches!(operand, Operand::Register { reg } if reg == wanted);
    let mut size = None;
    while let Ok(instruction) = decoder.decode(&mut reader) {
        let operand = |index| match index < instruction.operand_count() {
            true => instruction.operand(index),
            false => Operand::Nothing,
        };
        let amount = match operand(1) {
            Operand::ImmediateI8 { imm } => i64::from(imm),
            Operand::ImmediateI32 { imm } => i64::from(imm),
            Operand::ImmediateI64 { imm } => imm,
            _ => 0,
        };
        let is_of_sp = is(operand(0), RegSpec::rsp());
        match instruction.opcode() {
            Opcode::MOV if is(operand(0), RegSpec::rbp()) && is(operand(1), RegSpec::rsp()) => {
                size = Some(0_i64);
            }
            Opcode::PUSH => size = size.map(|size| size + 8),
            // What follows the frame's own space is a call's arguments, or an `alloca`.
            Opcode::SUB if is_of_sp && amount == 4096 => size = size.map(|size| size + amount),
            Opcode::SUB if is_of_sp => return size.map_or(0, |it| (it + amount).max(0) as u64),
            Opcode::ADD if is_of_sp => return size.map_or(0, |it| (it - amount).max(0) as u64),
            Opcode::CALL | Opcode::JMP | Opcode::RETURN => break,
            opcode if opcode.condition().is_some() => break,
            _ => {}
        }
    }
    size.unwrap_or(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prologue_gives_the_size_of_its_frame() {
        let start = [0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5];
        let size = |rest: &[u8]| fixed_size(&[&start, rest].concat());
        // push r12; mov ebx, edi; push rbx; sub rsp, 32
        assert_eq!(size(&[0x41, 0x54, 0x89, 0xfb, 0x53, 0x48, 0x83, 0xec, 0x20]), 48);
        // add rsp, -128
        assert_eq!(size(&[0x48, 0x83, 0xc4, 0x80]), 128);
        // call; push rbx
        assert_eq!(size(&[0xe8, 0, 0, 0, 0, 0x53]), 0);
    }
}
