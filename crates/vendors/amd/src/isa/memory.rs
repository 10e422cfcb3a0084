//! Memory instructions: which way they access, and where their address comes from.

use wavetrap_model::Access::{self, Atomic, Read, Write};

use super::{Class, Counter, MemoryAccess, Operand, vector_counter};
use crate::chip::{bit, bits};

const FLAT: u32 = 0;
const GLOBAL: u32 = 2;

pub fn scalar(generation: u32, word: u32) -> Class {
    let opcode = if generation == 12 { bits(word, 18, 13) } else { bits(word, 25, 18) };
    let access = match (generation, opcode) {
        (_, 0..=15) | (12, 16..=31) => Read,
        (9 | 10, 16..=26) => Write,
        (9 | 10, 64..) => Atomic,
        _ => return Class::Other,
    };
    let (access, counter) = (Some(access), Counter::Scalar);
    Class::Memory(MemoryAccess { access, counter, flat: false, operand: None })
}

/// Flat, global and scratch accesses.
pub fn flat(generation: u32, words: [u32; 3]) -> Class {
    let [word, second, _] = words;
    let (segment, opcode, returns) = match generation {
        9 | 10 => (bits(word, 15, 14), bits(word, 24, 18), bit(word, 16)),
        11 => (bits(word, 17, 16), bits(word, 24, 18), bit(word, 14)),
        _ => (bits(word, 25, 24), bits(word, 21, 14), bit(second, 20)),
    };
    let access = match (generation, opcode) {
        (9 | 10, 24..=31) | (10, 23) | (11 | 12, 24..=29 | 36 | 37 | 41) | (12, 84) => Write,
        (12, 43 | 44 | 79) => return Class::Other,
        (_, ..=47) | (9, 125 | 126) | (12, 83 | 87 | 88) => Read,
        _ => Atomic,
    };
    let by_lane_number = matches!((generation, opcode), (10, 22 | 23) | (11 | 12, 40..=42));
    let has_operand = matches!(segment, FLAT | GLOBAL) && !by_lane_number;
    Class::Memory(MemoryAccess {
        access: Some(access),
        counter: vector_counter(generation == 9, access, returns),
        flat: segment == FLAT,
        operand: has_operand.then(|| operand(generation, segment, words)),
    })
}

fn operand(generation: u32, segment: u32, [word, second, third]: [u32; 3]) -> Operand {
    let signed = |width: u32| (word << (32 - width)) as i32 >> (32 - width);
    let (vector, scalar, offset) = match generation {
        12 => (bits(third, 7, 0), bits(word, 6, 0), third as i32 >> 8),
        10 => (bits(second, 7, 0), bits(second, 22, 16), signed(12)),
        _ => (bits(second, 7, 0), bits(second, 22, 16), signed(13)),
    };
    // The numbers from 124 up mean that there is no base.
    Operand { vector, scalar: (segment == GLOBAL && scalar < 124).then_some(scalar), offset }
}

pub fn buffer(generation: u32, [word, second, _]: [u32; 3]) -> Class {
    let (opcode, returns) = match generation {
        9 => (bits(word, 24, 18), bit(word, 14)),
        10 | 11 => (bits(word, 25, 18), bit(word, 14)),
        _ => (bits(word, 21, 14), bit(second, 20)),
    };
    let access = match (generation, opcode) {
        (9, 40 | 41 | 62 | 63) | (10 | 11, 113 | 114) | (11, 43 | 44) => return Class::Other,
        (_, 4..=7 | 39) | (9 | 11 | 12, 12..=15) | (9 | 10, 24..=31) | (9, 61) => Write,
        (11 | 12, 24..=29 | 36 | 37) => Write,
        (_, 128..) if bit(opcode, 2) => Write,
        (_, ..=47 | 128..) | (11, 48..=50) => Read,
        _ => Atomic,
    };
    through_descriptor(generation, access, returns)
}

pub fn typed_buffer(generation: u32, word: u32) -> Class {
    let is_store = bit(word, if generation == 10 { 18 } else { 17 });
    through_descriptor(generation, if is_store { Write } else { Read }, false)
}

fn through_descriptor(generation: u32, access: Access, returns: bool) -> Class {
    let counter = vector_counter(generation == 9, access, returns);
    Class::Memory(MemoryAccess { access: Some(access), counter, flat: false, operand: None })
}

pub fn image(counter: Counter) -> Class {
    Class::Memory(MemoryAccess { access: None, counter, flat: false, operand: None })
}
