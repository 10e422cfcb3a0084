//! What can be found in a dump that was cut off before its table of sections.
//!
//! Nothing then says where anything is. But cubins can be recognised, and so can the row of an SM
//! that faulted: it holds a known exception code and an address within one of those cubins.

use memchr::memmem;
use wavetrap_binary::{Bytes, Elf, ReadAt};

use super::code::Image;
use super::rows::{Row, Sm};
use crate::cubin::is_cubin;
use crate::sass::INSTRUCTION_SIZE;

/// The driver writes all of GPU memory first, so the tables are near the end.
const SEARCHED: u64 = 256 << 20;
const MOST_SMS: u32 = 1024;
const SM_ROW_START: usize = 24;
const MOST_CUBINS: usize = 10_000;
const MOST_CANDIDATES: usize = 10_000;

pub struct Salvage {
    pub images: Vec<Image>,
    pub faulted_sms: Vec<Sm>,
}

pub fn search(file: &Bytes) -> Salvage {
    let tail = file.slice_clamped((file.len() as u64).saturating_sub(SEARCHED), SEARCHED);
    let (mut images, mut rest) = (Vec::new(), None);
    let mut end = 0;
    for start in memmem::find_iter(&tail, b"\x7fELF").take(MOST_CUBINS) {
        let from_here = tail.slice_clamped(start as u64, u64::MAX);
        if start >= end
            && let Some(size) = cubin_size(&from_here)
        {
            images.push(Image::new(None, from_here.slice_clamped(0, size)));
            end = start + size as usize;
            rest.get_or_insert(end);
        }
    }
    let rows = tail[rest.unwrap_or(tail.len())..].windows(SM_ROW_START);
    let is_code = |pc| images.iter().any(|image| !image.sections_at(pc).is_empty());
    let candidates = rows.filter_map(faulted_sm).take(MOST_CANDIDATES);
    let faulted_sms = candidates.filter(|sm| sm.error_pc.is_some_and(is_code)).collect();
    Salvage { images, faulted_sms }
}

fn cubin_size(bytes: &Bytes) -> Option<u64> {
    let elf = Elf::parse(bytes.clone()).ok().filter(|elf| is_cubin(bytes) && !elf.tables_cut())?;
    let table_end = bytes.u64_at(40)?.checked_add(elf.section_count() as u64 * 64)?;
    let ends =
        elf.sections().map(|it| it.offset.saturating_add(elf.section_data(&it).len() as u64));
    ends.chain([table_end]).max().filter(|end| *end <= bytes.len() as u64)
}

fn faulted_sm(row: &[u8]) -> Option<Sm> {
    let sm = (row.u32_at(12) == Some(1)).then(|| Sm::parse(0, row))??;
    let is_instruction = sm.error_pc.is_some_and(|pc| pc != 0 && pc % INSTRUCTION_SIZE == 0);
    (sm.id < MOST_SMS && sm.exception?.is_known() && is_instruction).then_some(sm)
}
