//! Reading a DWARF expression, with the operations that gimli refuses.

use gimli::{Encoding, Operation, Reader as _};

use crate::Reader;

const REGX: u8 = 0x90;
const BREGX: u8 = 0x92;
const SWAP_XDEREF: [u8; 2] = [0x16, 0x18];
/// AMD's operations were single bytes after this one, and are now numbered after `LLVM_USER`.
const BEFORE_AMD: u8 = 0xe0;
const LLVM_USER: u8 = 0xe9;

pub(super) enum Step {
    Standard(Operation<Reader>),
    /// CUDA's numbers are names in ASCII.
    Register(u64),
    RegisterOffset(u64, i64),
    /// A constant, `swap` and `xderef`, with which compilers only name the space of the result.
    Tag(u64),
    FormSpaceAddress,
    PushLane,
    Offset,
    OffsetBy(u64),
    BitOffset,
    Undefined,
    SpaceRegisterOffset(u64, i64),
    PieceEnd,
    Extend {
        bits: u64,
        count: u64,
    },
    Select {
        bits: u64,
        count: u64,
    },
    Unsupported(&'static str),
}

/// Each step with its offset, which branches count in.
pub(super) fn read(mut code: Reader, encoding: Encoding) -> gimli::Result<Vec<(usize, Step)>> {
    let (length, mut steps) = (code.len(), Vec::new());
    while let Some(&opcode) = code.bytes().first() {
        let offset = length - code.len();
        let is_own = matches!(opcode, REGX | BREGX | 0xe1..=0xec);
        if is_own {
            code.skip(1)?;
        }
        let step = match opcode {
            REGX => Step::Register(code.read_uleb128()?),
            BREGX => Step::RegisterOffset(code.read_uleb128()?, code.read_sleb128()?),
            LLVM_USER => amd(code.read_uleb128()?, &mut code)?,
            _ if is_own => {
                amd(u64::from(opcode - BEFORE_AMD) + u64::from(opcode < LLVM_USER), &mut code)?
            }
            _ => match Operation::parse(&mut code, encoding)? {
                Operation::UnsignedConstant { value } if code.bytes().starts_with(&SWAP_XDEREF) => {
                    code.skip(SWAP_XDEREF.len())?;
                    Step::Tag(value)
                }
                Operation::Register { register } => Step::Register(register.0.into()),
                Operation::RegisterOffset { register, offset, base_type } if base_type.0 == 0 => {
                    Step::RegisterOffset(register.0.into(), offset)
                }
                operation => Step::Standard(operation),
            },
        };
        steps.push((offset, step));
    }
    Ok(steps)
}

fn amd(number: u64, code: &mut Reader) -> gimli::Result<Step> {
    Ok(match number {
        1 => Step::Standard(Operation::Nop),
        2 => Step::FormSpaceAddress,
        3 => Step::PushLane,
        4 => Step::Offset,
        5 => Step::OffsetBy(code.read_uleb128()?),
        6 => Step::BitOffset,
        7 => code.read_uleb128().map(|_| Step::Unsupported("DW_OP_LLVM_call_frame_entry_reg"))?,
        8 => Step::Undefined,
        9 => Step::SpaceRegisterOffset(code.read_uleb128()?, code.read_sleb128()?),
        10 => Step::PieceEnd,
        11 => Step::Extend { bits: code.read_uleb128()?, count: code.read_uleb128()? },
        12 => Step::Select { bits: code.read_uleb128()?, count: code.read_uleb128()? },
        _ => {
            code.empty();
            Step::Unsupported("a newer operation of LLVM's")
        }
    })
}
