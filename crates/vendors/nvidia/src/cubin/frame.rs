//! A cubin's `.debug_frame`. Its register numbers are too wide for gimli.

use rustc_hash::FxHashMap;
use wavetrap_binary::Cursor;
use wavetrap_debuginfo::gimli::{self, EndianSlice, LittleEndian, Reader};

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// Where a caller's register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Lost,
    Same,
    /// In local memory, this far from the canonical frame address.
    Saved(i64),
    Moved(u32),
}

/// Registers are numbered as in [`super::registers`].
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// A register, and what to add to it.
    pub cfa: (u32, i64),
    pub registers: FxHashMap<u32, Rule>,
}

/// The body of the entry at `offset`, and the offset of the next.
fn entry(section: &[u8], offset: usize) -> Option<(Input<'_>, usize)> {
    let mut cursor = Cursor::new(section.get(offset..)?, "a frame description");
    // Cubins use the 64-bit format.
    cursor.u32().ok().filter(|mark| *mark == u32::MAX)?;
    let size = cursor.u64().ok()?;
    Some((Input::new(cursor.take(size).ok()?, LittleEndian), offset + cursor.position()))
}

pub fn rules(section: &[u8], address: u64) -> Option<Rules> {
    let mut entries = std::iter::successors(entry(section, 0), |(_, next)| entry(section, *next));
    let (common, start, own) = entries.find_map(|(mut body, _)| {
        let common = body.read_u64().ok().filter(|id| *id != u64::MAX)?;
        let (start, size) = (body.read_u64().ok()?, body.read_u64().ok()?);
        (address.checked_sub(start)? < size).then_some((common, start, body))
    })?;
    let mut common = entry(section, common as usize)?.0;
    let mut run = || {
        // The id, the version, and no augmentation.
        common.skip(10)?;
        let factors = (common.read_uleb128()?, common.read_sleb128()?);
        common.read_uleb128()?;
        let initial = execute(common, &Rules::default(), factors, u64::MAX)?;
        execute(own, &initial, factors, address - start)
    };
    run().ok()
}

fn execute(
    mut code: Input<'_>,
    initial: &Rules,
    factors: (u64, i64),
    until: u64,
) -> gimli::Result<Rules> {
    let (mut rules, mut at) = (initial.clone(), 0_u64);
    while !code.is_empty() && at <= until {
        let operation = gimli::DwCfa(code.read_u8()?);
        let advance = match operation {
            gimli::DW_CFA_nop => 0,
            gimli::DW_CFA_advance_loc1 => code.read_u8()?.into(),
            gimli::DW_CFA_advance_loc2 => code.read_u16()?.into(),
            gimli::DW_CFA_advance_loc4 => code.read_u32()?.into(),
            gimli::DwCfa(byte @ 0x40..0x80) => u64::from(byte & 0x3f),
            gimli::DW_CFA_def_cfa_offset => {
                code.read_uleb128().map(|it| rules.cfa.1 = it.cast_signed()).map(|()| 0)?
            }
            _ => {
                let register = code.read_uleb128()? as u32;
                let rule = match operation {
                    gimli::DW_CFA_def_cfa => {
                        rules.cfa = (register, code.read_uleb128()?.cast_signed());
                        continue;
                    }
                    gimli::DW_CFA_def_cfa_register => {
                        rules.cfa.0 = register;
                        continue;
                    }
                    gimli::DW_CFA_undefined => Rule::Lost,
                    gimli::DW_CFA_same_value => Rule::Same,
                    gimli::DW_CFA_register => Rule::Moved(code.read_uleb128()? as u32),
                    gimli::DW_CFA_offset_extended => {
                        Rule::Saved(code.read_uleb128()?.cast_signed().wrapping_mul(factors.1))
                    }
                    gimli::DW_CFA_restore_extended => {
                        *initial.registers.get(&register).unwrap_or(&Rule::Lost)
                    }
                    _ => return Err(gimli::Error::UnknownCallFrameInstruction(operation)),
                };
                rules.registers.insert(register, rule);
                0
            }
        };
        at = at.saturating_add(factors.0.saturating_mul(advance));
    }
    Ok(rules)
}
