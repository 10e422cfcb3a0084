//! Cubins: the ELF files that hold a GPU's code, with one section for each function.

pub mod frame;
mod lines;
mod parameters;
pub mod registers;
mod unload;

use std::cell::OnceCell;

use wavetrap_binary::elf::{ET_CORE, Header, Section};
use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_debuginfo::{CodeObject, Relocate, Relocation, Symbol, demangle, frame_of_symbol};
use wavetrap_model::Frame;
use wavetrap_vendor::{DeviceCode, Function, PlainCode};

use crate::EM_CUDA;
use crate::sass::{INSTRUCTION_SIZE, Instruction};
use lines::InlineTable;
pub use parameters::Parameter;

pub const LINE_OPTION: &str = "-lineinfo";

const R_CUDA_32: u32 = 1;
const R_CUDA_64: u32 = 2;
const RELOCATE: Relocate = Relocation::absolute::<R_CUDA_64, R_CUDA_32>;
const SHT_RELA: u32 = 4;
const SHT_REL: u32 = 9;
/// In `st_other`.
const KERNEL_FLAG: u8 = 0x10;

/// Addresses are those of [`CodeObject`]'s layout, in which no two functions overlap.
pub struct Cubin {
    code: PlainCode,
    sm: u32,
    inlining: OnceCell<InlineTable>,
}

pub fn is_cubin(bytes: &[u8]) -> bool {
    Header::parse(bytes).is_some_and(|it| it.machine == EM_CUDA && it.file_type != ET_CORE)
}

/// The functions' sections. Those of sm_100 and later have a second copy under another name.
pub fn text_sections(elf: &Elf) -> impl Iterator<Item = Section> {
    elf.sections().filter(|section| elf.section_name(section).starts_with(".text."))
}

/// A function that is called but not inlined lies inside its kernel, as `$kernel$function`.
fn own_name(symbol: &str) -> &str {
    symbol.strip_prefix('$').and_then(|rest| rest.split_once('$')).map_or(symbol, |parts| parts.1)
}

fn relocation_tables(elf: &Elf, target: usize) -> impl Iterator<Item = Section> {
    elf.sections()
        .filter(move |it| matches!(it.kind, SHT_REL | SHT_RELA) && it.info as usize == target)
}

impl Cubin {
    /// As the compiler wrote it, or as the driver loaded it.
    pub fn parse(bytes: Bytes) -> Result<Self, String> {
        let elf = Elf::parse(bytes).map_err(|error| error.to_string())?;
        let sm = match (elf.header.machine, elf.header.abi_version) {
            (EM_CUDA, 7) => elf.header.flags & 0xff,
            (EM_CUDA, 8) => elf.header.flags >> 8 & 0xff,
            (EM_CUDA, version) => {
                return Err(format!(
                    "it is a cubin of ABI version {version}, and only 7 and 8 are known; \
                     try a newer wavetrap"
                ));
            }
            (machine, _) => return Err(format!("it is for ELF machine {machine}, not for CUDA")),
        };
        if elf.tables_cut() && text_sections(&elf).next().is_none() {
            return Err("the cubin is truncated before its table of sections".to_owned());
        }
        let object = Self::lay_out(elf);
        let code = PlainCode { label: format!("sm_{sm}"), object, linked: false };
        Ok(Self { code, sm, inlining: OnceCell::new() })
    }

    fn lay_out(elf: Elf) -> CodeObject {
        if text_sections(&elf).all(|section| section.address == 0) {
            return CodeObject::unlinked(elf, RELOCATE);
        }
        // Without their relocations, the load addresses are all that ties lines to code.
        let lines = elf.section_by_name(".debug_line");
        let can_move = lines.is_none_or(|it| relocation_tables(&elf, it.index).any(|t| t.size > 0));
        match can_move.then(|| unload::unload(&elf)).flatten() {
            Some(unloaded) => CodeObject::unlinked(unloaded, RELOCATE),
            None => CodeObject::new(elf),
        }
    }

    pub fn object(&self) -> &CodeObject {
        &self.code.object
    }

    pub fn sm(&self) -> u32 {
        self.sm
    }

    /// The kernel whose section holds an address. A function with a section of its own has none.
    pub fn kernel_at(&self, address: u64) -> Option<Symbol<'_>> {
        let section = self.object().function_at(address)?.section;
        let start = self.object().section_address(&self.object().elf().section(section)?);
        self.object().function_at(start).filter(|symbol| symbol.other & KERNEL_FLAG != 0)
    }

    pub fn parameters(&self, kernel: Symbol<'_>) -> Vec<Parameter> {
        parameters::of_kernel(self.object(), kernel)
    }

    pub fn instruction(&self, address: u64) -> Option<Instruction> {
        let code = self.object().code(address).filter(|_| address.is_multiple_of(INSTRUCTION_SIZE));
        Instruction::decode(self.sm, code?.array_at(0)?)
    }

    /// Whether `other` holds the same instructions as `section`, but for those that loading patches.
    pub fn has_same_code(&self, section: &Section, other: &Self, other_section: &Section) -> bool {
        let (elf, other_elf) = (self.object().elf(), other.object().elf());
        let mut patched = Vec::new();
        for table in relocation_tables(other_elf, other_section.index) {
            let stride = if table.kind == SHT_RELA { 24 } else { 16 };
            let rows = other_elf.section_data(&table).chunks_exact(stride);
            patched.extend(rows.filter_map(|row| Some(row.u64_at(0)? / INSTRUCTION_SIZE)));
        }
        let (ours, theirs) = (elf.section_data(section), other_elf.section_data(other_section));
        let size = INSTRUCTION_SIZE as usize;
        let mut pairs = ours.chunks(size).zip(theirs.chunks(size)).zip(0..);
        ours.len() == theirs.len() && pairs.all(|((a, b), at)| a == b || patched.contains(&at))
    }
}

impl DeviceCode for Cubin {
    fn label(&self) -> String {
        self.code.label()
    }

    fn functions(&self) -> Vec<Function> {
        let mut functions = self.code.functions();
        for function in functions.iter_mut().filter(|function| function.symbol.starts_with('$')) {
            function.name = demangle(own_name(&function.symbol));
        }
        functions
    }

    fn addresses(&self, address: u64) -> Vec<u64> {
        let object = self.object();
        let within = |section: Section| {
            let offset = address.checked_sub(section.address).filter(|it| *it < section.size)?;
            object.section_address(&section).checked_add(offset)
        };
        text_sections(object.elf()).filter_map(within).collect()
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        let object = self.object();
        let Some(symbol) = object.function_at(address) else { return Vec::new() };
        let inlining = self.inlining.get_or_init(|| InlineTable::read(object));
        let mut frames = inlining.chain(object, address).unwrap_or_else(|| object.frames(address));
        if let Some(outermost) = frames.last_mut() {
            let named = frame_of_symbol(own_name(symbol.name));
            (outermost.function, outermost.symbol) = (named.function, named.symbol);
            outermost.function_offset = Some(address - symbol.address);
            outermost.inlined = false;
        }
        let section = object.elf().section(symbol.section);
        let offset = section.and_then(|it| address.checked_sub(object.section_address(&it)));
        frames.iter_mut().for_each(|frame| frame.offset = offset);
        frames
    }

    fn line_option(&self) -> &'static str {
        LINE_OPTION
    }

    fn problems(&self) -> Vec<String> {
        self.code.problems()
    }
}
