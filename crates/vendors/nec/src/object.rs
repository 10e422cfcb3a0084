//! VE programs, libraries and object files.

use wavetrap_binary::elf::ET_CORE;
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::Relocation;
use wavetrap_vendor::PlainCode;

use crate::EM_VE;

const R_VE_REFLONG: u32 = 1;
const R_VE_REFQUAD: u32 = 2;
const FLAGS_GENERATION: u32 = 0xf;

/// From the number in a file's flags or a process's `AT_HWCAP`.
pub fn generation(number: u32) -> Result<&'static str, String> {
    match number {
        0 => Ok("VE1"),
        1 => Ok("VE3"),
        _ => Err(format!(
            "it is for Vector Engine architecture {number}, and only 0 (VE1) and 1 (VE3) are \
             known; try a newer wavetrap"
        )),
    }
}

pub fn parse(bytes: &Bytes) -> Option<Elf> {
    let elf = Elf::parse(bytes.clone()).ok();
    elf.filter(|elf| elf.header.machine == EM_VE && elf.header.file_type != ET_CORE)
}

pub fn code(elf: Elf) -> Result<PlainCode, String> {
    let label = generation(elf.header.flags & FLAGS_GENERATION)?.to_ascii_lowercase();
    Ok(PlainCode::new(label, elf, Relocation::absolute::<R_VE_REFQUAD, R_VE_REFLONG>))
}
