//! The length and class of an instruction, from its encoding.

use wavetrap_binary::ReadAt;

use super::{Class, Counter, Effects, Instruction, Limits, memory};
use crate::chip::{Family, bit, bits};

/// As a source operand: the value is in the next word.
const LITERAL: u32 = 255;
const SDWA: u32 = 249;
const DPP: [u32; 3] = [250, 233, 234];
/// As a source operand: the constant 0. The next 64 follow it.
const ZERO: u32 = 128;

/// `None` if the code ends inside the instruction, or no encoding starts like this.
pub fn decode(family: Family, code: &[u8], address: u64) -> Option<Instruction> {
    let words = [code.u32_at(0)?, code.u32_at(4).unwrap_or(0), code.u32_at(8).unwrap_or(0)];
    let generation = family.generation();
    let (length, class) = match bits(words[0], 31, 30) {
        0 | 1 => (vector_length(generation, words[0]), Class::Other),
        2 => scalar(generation, words[0], address),
        _ => long(generation, words)?,
    };
    let size = u64::from(length) * 4;
    let effects = Effects::of(generation, words, class);
    (size <= code.len() as u64).then_some(Instruction { address, size, class, effects })
}

/// The instructions of `code`, up to the first that cannot be decoded.
pub fn decode_all(family: Family, code: &[u8], start: u64) -> impl Iterator<Item = Instruction> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let instruction = decode(family, &code[position..], start.wrapping_add(position as u64))?;
        position += instruction.size as usize;
        Some(instruction)
    })
}

/// VOP1, VOP2 and VOPC, in words.
fn vector_length(generation: u32, word: u32) -> u32 {
    let (opcode, source) = (bits(word, 30, 25), bits(word, 8, 0));
    // The multiply-adds with a constant.
    let has_constant = match generation {
        9 => matches!(opcode, 0x17 | 0x18 | 0x24 | 0x25),
        10 => matches!(opcode, 0x20 | 0x21 | 0x2c | 0x2d | 0x37 | 0x38),
        _ => matches!(opcode, 0x2c | 0x2d | 0x37 | 0x38),
    };
    1 + u32::from(has_constant || matches!(source, LITERAL | SDWA) || DPP.contains(&source))
}

fn scalar(generation: u32, word: u32, address: u64) -> (u32, Class) {
    let (first, second) = (bits(word, 7, 0) == LITERAL, bits(word, 15, 8) == LITERAL);
    let (has_literal, class) = match bits(word, 31, 23) {
        0x17f => (false, program_control(generation, word, address)),
        0x17e => (first || second, Class::Other),
        0x17d => match (generation, bits(word, 15, 8)) {
            (9, 29) | (10, 32) | (11 | 12, 0x48) => (first, Class::Leave),
            (9, 30) | (10, 33) | (11 | 12, 0x49) => (first, Class::Call),
            _ => (first, Class::Other),
        },
        0x160.. => match (generation, bits(word, 27, 23)) {
            // s_setreg_imm32_b32
            (9, 20) | (10, 21) | (11 | 12, 19) => (true, Class::Other),
            (9, 21) | (10, 22) | (11 | 12, 20) => (false, Class::Call),
            (10, 23) | (11, 24) => {
                (false, Class::Wait(Limits::NONE.with(Counter::Store, bits(word, 5, 0))))
            }
            _ => (false, Class::Other),
        },
        _ => {
            let has_constant = generation >= 11 && matches!(bits(word, 29, 23), 0x45 | 0x46);
            (first || second || has_constant, Class::Other)
        }
    };
    (1 + u32::from(has_literal), class)
}

/// SOPP.
fn program_control(generation: u32, word: u32, address: u64) -> Class {
    let target = address.wrapping_add_signed(4 + 4 * i64::from(word as i16));
    let wait = |counter, high, low| Limits::NONE.with(counter, bits(word, high, low));
    match (generation, bits(word, 22, 16)) {
        (9 | 10, 1 | 27 | 30) | (11 | 12, 0x30..=0x32) => Class::Leave,
        (9 | 10, 2) | (11 | 12, 0x20) => Class::Branch { target, conditional: false },
        (9 | 10, 4..=9 | 23..=26) | (11 | 12, 0x21..=0x2a) => {
            Class::Branch { target, conditional: true }
        }
        (9 | 10, 10) | (11, 0x3d) | (12, 0x14) => Class::Barrier,
        (9 | 10, 18) | (11 | 12, 0x10) => Class::Trap,
        (9, 12) => combined_wait(bits(word, 15, 14) << 4 | bits(word, 3, 0), bits(word, 11, 8), 15),
        (10, 12) => {
            combined_wait(bits(word, 15, 14) << 4 | bits(word, 3, 0), bits(word, 13, 8), 63)
        }
        (11 | 12, 9) => combined_wait(bits(word, 15, 10), bits(word, 9, 4), 63),
        (12, 0x40) => Class::Wait(wait(Counter::Load, 5, 0)),
        (12, 0x41) => Class::Wait(wait(Counter::Store, 5, 0)),
        (12, 0x42) => Class::Wait(wait(Counter::Sample, 5, 0)),
        (12, 0x46) => Class::Wait(wait(Counter::Lds, 5, 0)),
        (12, 0x47) => Class::Wait(wait(Counter::Scalar, 4, 0)),
        (12, 0x48) => Class::Wait(wait(Counter::Load, 13, 8).with(Counter::Lds, bits(word, 5, 0))),
        (12, 0x49) => Class::Wait(wait(Counter::Store, 13, 8).with(Counter::Lds, bits(word, 5, 0))),
        _ => Class::Other,
    }
}

/// A field with all bits set does not wait.
fn combined_wait(vector: u32, lgkm: u32, largest_lgkm: u32) -> Class {
    let limits = if vector == 63 { Limits::NONE } else { Limits::NONE.with(Counter::Load, vector) };
    Class::Wait(if lgkm == largest_lgkm { limits } else { limits.with_lgkm(lgkm) })
}

/// The encodings whose top two bits are set.
fn long(generation: u32, words: [u32; 3]) -> Option<(u32, Class)> {
    let word = words[0];
    Some(match (generation, bits(word, 31, 26)) {
        // Interpolation, exports and LDS.
        (9, 0x35) | (10, 0x32) => (1, Class::Other),
        (11 | 12, 0x33) if bits(word, 25, 24) == 2 => (1, Class::Other),
        (11 | 12, 0x33) if bits(word, 25, 24) == 1 => (2, Class::Other),
        (9, 0x31) | (10.., 0x3e) | (_, 0x36) => (2, Class::Other),
        (9, 0x34) => (2, saved_scalar(words, 0x28a)),
        (10.., 0x35) => (three_operand_length(words[1]), saved_scalar(words, 0x361)),
        (10.., 0x33) => (three_operand_length(words[1]), Class::Other),
        (11 | 12, 0x32) => (dual_length(words), Class::Other),
        (9, 0x30) | (10.., 0x3d) => (2, memory::scalar(generation, word)),
        (..=11, 0x37) => (2, memory::flat(generation, words)),
        (12, 0x3b) => (3, memory::flat(generation, words)),
        (..=11, 0x38) => (2, memory::buffer(generation, words)),
        (12, 0x31) => (3, memory::buffer(generation, words)),
        (..=11, 0x3a) => (2, memory::typed_buffer(generation, word)),
        (9, 0x3c) => (2, memory::image(Counter::Load)),
        (10, 0x3c) => (2 + bits(word, 2, 1), memory::image(Counter::Load)),
        (11, 0x3c) => (2 + u32::from(bit(word, 0)), memory::image(Counter::Load)),
        (12, 0x34) => (3, memory::image(Counter::Load)),
        (12, 0x39) => (3, memory::image(Counter::Sample)),
        _ => return None,
    })
}

/// VOP3 and VOP3P, which from gfx10 on can have a literal or lane controls.
fn three_operand_length(operands: u32) -> u32 {
    let sources = [0, 9, 18].map(|low| bits(operands, low + 8, low));
    2 + u32::from(sources.contains(&LITERAL) || DPP.contains(&sources[0]))
}

/// VOPD: two operations that share at most one literal.
fn dual_length([x, y, _]: [u32; 3]) -> u32 {
    let has_constant = [bits(x, 25, 22), bits(x, 21, 17)].iter().any(|op| matches!(op, 1 | 2));
    2 + u32::from(has_constant || bits(x, 8, 0) == LITERAL || bits(y, 8, 0) == LITERAL)
}

/// `v_writelane_b32`, of a numbered register into a constant lane.
fn saved_scalar([word, operands, _]: [u32; 3], opcode: u32) -> Class {
    let (scalar, lane) = (bits(operands, 8, 0), bits(operands, 17, 9).wrapping_sub(ZERO));
    if bits(word, 25, 16) == opcode && scalar < 102 && lane < 64 {
        Class::SaveScalar { scalar, vector: bits(word, 7, 0), lane }
    } else {
        Class::Other
    }
}
