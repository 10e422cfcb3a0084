//! Undoing what the driver did to a cubin when it loaded it.
//!
//! In a dump, functions that were never loaded all sit at 0, and several may share one address.
//! Only with the load addresses taken out again does each function have its own lines.

use wavetrap_binary::elf::Section;
use wavetrap_binary::{Elf, ReadAt};
use wavetrap_debuginfo::Relocation;

use super::{R_CUDA_64, SHT_REL};

const SHT_SYMTAB: u32 = 2;
const SHT_SYMTAB_SHNDX: u32 = 18;
const SHN_XINDEX: u16 = 0xffff;
const SYMBOL_SIZE: usize = 24;
const REL_SIZE: usize = 16;

/// A copy in which symbols, and the addends that REL relocations keep in place, are offsets.
pub fn unload(elf: &Elf) -> Option<Elf> {
    let symbols = elf.sections().find(|section| section.kind == SHT_SYMTAB)?;
    let wide_indexes = elf.sections().find(|section| section.kind == SHT_SYMTAB_SHNDX);
    let wide_indexes = wide_indexes.map(|section| elf.section_data(&section)).unwrap_or_default();
    let rows = elf.section_data(&symbols);
    let mut image = elf.bytes().to_vec();

    for (index, row) in rows.chunks_exact(SYMBOL_SIZE).enumerate() {
        let section = match row.u16_at(6)? {
            SHN_XINDEX => wide_indexes.u32_at(index * 4).unwrap_or(0),
            section => section.into(),
        };
        let start = elf.section(section as usize).map_or(0, |section| section.address);
        subtract(&mut image, &symbols, (index * SYMBOL_SIZE + 8) as u64, start);
    }
    for table in elf.sections().filter(|table| table.kind == SHT_REL) {
        let target = elf.section(table.info as usize);
        let Some(target) = target.filter(|it| elf.section_name(it).contains("debug_")) else {
            continue;
        };
        for row in elf.section_data(&table).chunks_exact(REL_SIZE) {
            let symbol = rows.u64_at(row.u32_at(12)? as usize * SYMBOL_SIZE + 8);
            if row.u32_at(8)? == R_CUDA_64 {
                subtract(&mut image, &target, row.u64_at(0)?, symbol.unwrap_or(0));
            }
        }
    }
    Elf::parse(image.into()).ok()
}

/// A word that is smaller than `amount` never had it added.
fn subtract(image: &mut [u8], section: &Section, offset: u64, amount: u64) {
    let at = section.offset.saturating_add(offset) as usize;
    if image.u64_at(at).is_some_and(|word| word >= amount) {
        Relocation::add(&mut image[at..], 8, amount.wrapping_neg());
    }
}
