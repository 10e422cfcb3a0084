//! Host programs, libraries and object files, for `symbolize`.

use wavetrap_binary::Elf;
use wavetrap_debuginfo::binaries::{Binaries, Search};
use wavetrap_debuginfo::{Relocate, Relocation};
use wavetrap_vendor::{InputFile, PlainCode};

const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;

pub fn open(file: &InputFile) -> Option<PlainCode> {
    let elf = Elf::parse(file.bytes.clone()).ok()?;
    let relocate: Relocate = match elf.header.machine {
        // R_X86_64_64 and R_X86_64_32
        EM_X86_64 => Relocation::absolute::<1, 10>,
        // R_AARCH64_ABS64 and R_AARCH64_ABS32
        EM_AARCH64 => Relocation::absolute::<257, 258>,
        _ => return None,
    };
    let mut code = PlainCode::new(crate::VENDOR, elf.clone(), relocate);
    if code.linked && !code.object.has_lines() {
        // No debuginfod: the question may well be about the device code inside it.
        let binaries = Binaries::new(Search::new(Vec::new(), Vec::new(), None));
        code.object = binaries.with_debug_file(&file.path, elf);
    }
    Some(code)
}
