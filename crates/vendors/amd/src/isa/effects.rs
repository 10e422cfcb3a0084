//! Which registers an instruction may write, and what it does to the stack.
//!
//! It errs towards writing too many: the callers only ask whether a register is untouched.

use wavetrap_model::Access;

use super::{Class, Counter, Instruction, Operand};
use crate::chip::{bit, bits};

pub const STACK_POINTER: u32 = 32;
pub const FRAME_POINTER: u32 = 33;
/// Registers are numbered as source operands are: the scalar ones from 0, and the vectors from here.
pub const FIRST_VECTOR: u32 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    first: u16,
    count: u16,
}

impl Span {
    pub fn scalars(first: u32, count: u32) -> Self {
        Self { first: first as u16, count: count as u16 }
    }

    pub fn vectors(first: u32, count: u32) -> Self {
        Self::scalars(first.wrapping_add(FIRST_VECTOR), count)
    }

    pub fn registers(self) -> std::ops::Range<u32> {
        self.first.into()..u32::from(self.first) + u32::from(self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    /// Negative where it gives the frame back.
    Grow(i32),
    /// `s32 = s33`.
    Release,
    /// Any other write to `s32`, as for `alloca`.
    Move,
    /// `s33 = s32`.
    SetFrame,
    /// Any other write to `s33`: it is aligned, or gets the caller's value back.
    ReplaceFrame,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub writes: [Span; 2],
    pub stack: Option<StackEffect>,
}

impl Effects {
    pub fn of(generation: u32, words: [u32; 3], class: Class) -> Self {
        match bits(words[0], 31, 30) {
            0 | 1 => short_vector(generation, words),
            2 => scalar(generation, words),
            _ => long(generation, words, class),
        }
    }

    pub fn writing(span: Span) -> Self {
        Self { writes: [span, Span::default()], stack: None }
    }

    pub fn may_write(&self, register: u32) -> bool {
        self.writes.iter().any(|span| span.registers().contains(&register))
    }
}

/// Whether the registers of the access at `code[from]` hold at `code[stop]` what they held then.
pub fn keeps_operand(code: &[Instruction], from: usize, stop: usize, operand: Operand) -> bool {
    let Some(between) = code.get(from..stop) else { return false };
    let vector = FIRST_VECTOR.wrapping_add(operand.vector);
    let registers = match operand.scalar {
        Some(Operand::VCC) => return false,
        Some(scalar) => [vector, scalar, scalar.wrapping_add(1)],
        None => [vector, vector, vector.wrapping_add(1)],
    };
    let inside = code[from].address + 1..=code[stop].address;
    let comes_back = |it: &Instruction| matches!(it.class, Class::Branch { target, .. } if inside.contains(&target));
    !between.iter().any(|it| registers.iter().any(|register| it.effects.may_write(*register)))
        && !code[stop..].iter().any(comes_back)
}

fn short_vector(generation: u32, [word, second, _]: [u32; 3]) -> Effects {
    let target = bits(word, 24, 17);
    Effects::writing(match (bits(word, 30, 25), bits(word, 16, 9)) {
        // Only with SDWA does a comparison name its result.
        (0x3e, _) if bits(word, 8, 0) == 249 => Span::scalars(bits(second, 14, 8), 2),
        (0x3e, _) | (0x3f, 0) => Span::default(),
        (0x3f, 1) => Span::vectors(target, 1),
        (0x3f, 2) => Span::scalars(target, 1),
        (0x3f, _) => Span::vectors(target, 2),
        (opcode, _) => {
            let is_wide = matches!((generation, opcode), (9, 4) | (12, 2 | 6 | 13 | 14 | 31));
            Span::vectors(target, 1 + u32::from(is_wide))
        }
    })
}

fn scalar(generation: u32, [word, literal, _]: [u32; 3]) -> Effects {
    let (target, first, second) = (bits(word, 22, 16), bits(word, 7, 0), bits(word, 15, 8));
    let constant = match second {
        128..=192 => Some(second as i32 - 128),
        193..=208 => Some(192 - second as i32),
        255 => Some(literal as i32),
        _ => None,
    };
    let is_move = second == if generation == 10 { 3 } else { 0 };
    let (count, copied, added) = match bits(word, 31, 23) {
        0x17e | 0x17f => return Effects::default(),
        0x17d if is_move => (1, Some(first), None),
        0x17d => (2, None, None),
        0x160.. if bits(word, 27, 23) == if generation == 9 { 14 } else { 15 } => {
            (1, None, Some(i32::from(word as i16)))
        }
        0x160.. => (2, None, None),
        _ => match bits(word, 29, 23) {
            0 | 2 => (1, None, constant.filter(|_| first == target)),
            1 | 3 => (1, None, constant.filter(|_| first == target).map(i32::wrapping_neg)),
            _ => (2, None, None),
        },
    };
    let stack = match (target, copied) {
        (STACK_POINTER, Some(FRAME_POINTER)) => Some(StackEffect::Release),
        (STACK_POINTER, _) => Some(added.map_or(StackEffect::Move, StackEffect::Grow)),
        (FRAME_POINTER, Some(STACK_POINTER)) => Some(StackEffect::SetFrame),
        (FRAME_POINTER, _) => Some(StackEffect::ReplaceFrame),
        _ => None,
    };
    Effects { stack, ..Effects::writing(Span::scalars(target, count)) }
}

fn long(generation: u32, [word, second, _]: [u32; 3], class: Class) -> Effects {
    let (target, result) = (bits(word, 7, 0), bits(second, 31, 24));
    let access = if let Class::Memory(memory) = class { Some(memory) } else { None };
    if access.is_some_and(|memory| memory.access == Some(Access::Write)) {
        return Effects::default();
    }
    Effects::writing(match (generation, bits(word, 31, 26)) {
        // Matrix operations write many.
        (9, 0x34) if bits(word, 25, 23) == 7 => {
            let is_matrix = matches!(bits(word, 22, 16), 0x3e..=0x57 | 0x5a..);
            Span::vectors(target, if is_matrix { 32 } else { 2 })
        }
        (10.., 0x33) => Span::vectors(target, if bits(word, 22, 16) >= 0x40 { 8 } else { 1 }),
        (9, 0x34) | (10.., 0x35) => match (generation, bits(word, 25, 16)) {
            (_, ..256) => Span::scalars(target, 2),
            (9, 0x142 | 0x289) | (10.., 0x182 | 0x360) => Span::scalars(target, 1),
            (9, 0x28a) | (10.., 0x361) => Span::vectors(target, 1),
            // Some have a carry, where the others have flags.
            _ => {
                let writes = [Span::vectors(target, 2), Span::scalars(bits(word, 14, 8), 2)];
                return Effects { writes, stack: None };
            }
        },
        (11 | 12, 0x32) => {
            let other = bits(second, 23, 17) << 1 | (!result & 1);
            return Effects { writes: [result, other].map(|it| Span::vectors(it, 1)), stack: None };
        }
        (_, 0x36) => match if generation == 9 { bits(word, 24, 17) } else { bits(word, 25, 18) } {
            ..32 | 77..=79 | 222 | 223 => Span::default(),
            54 => Span::vectors(result, 1),
            _ => Span::vectors(result, 4),
        },
        (..=11, 0x37) | (12, 0x3b) => {
            flat(generation, word, second, access.and_then(|it| it.access))
        }
        (..=11, 0x38 | 0x3a) => Span::vectors(bits(second, 15, 8), 4),
        (12, 0x31) => Span::vectors(bits(second, 7, 0), 4),
        _ if access.is_some_and(|memory| memory.counter == Counter::Scalar) => {
            let size = if generation == 12 { bits(word, 15, 13) } else { bits(word, 20, 18) };
            Span::scalars(bits(word, 12, 6), 1 << size.min(4))
        }
        (9, 0x30) | (10.., 0x3d) => Span::scalars(bits(word, 12, 6), 2),
        _ => Span::vectors(0, 256),
    })
}

fn flat(generation: u32, word: u32, second: u32, access: Option<Access>) -> Span {
    let (opcode, returns, result) = match generation {
        9 | 10 => (bits(word, 24, 18), bit(word, 16), bits(second, 31, 24)),
        11 => (bits(word, 24, 18), bit(word, 14), bits(second, 31, 24)),
        _ => (bits(word, 21, 14), bit(second, 20), bits(second, 7, 0)),
    };
    let count = match (access, generation, opcode) {
        (None, ..) => 0,
        (Some(Access::Atomic), ..) => 2 * u32::from(returns),
        (_, 10, 13) | (_, 9 | 11 | 12, 21) => 2,
        (_, 10, 14 | 15) | (_, 9 | 11 | 12, 22 | 23) | (_, _, 48..) => 4,
        _ => 1,
    };
    Span::vectors(result, count)
}
