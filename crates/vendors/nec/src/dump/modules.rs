//! The program and libraries that a core refers to.
//!
//! VE files have no build id, but the core holds their code, so a file is checked against that.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use wavetrap_binary::elf::PT_LOAD;
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::CodeObject;
use wavetrap_model::{Frame, base_name};
use wavetrap_vendor::{Context, InputFile};

use super::memory::Memory;
use super::notes::Mapping;
use crate::object;

struct Module {
    mapping: Mapping,
    /// With what to add to its addresses to get the process's.
    code: OnceCell<Option<(CodeObject, u64)>>,
}

pub struct Modules {
    modules: Vec<Module>,
    given: Vec<InputFile>,
    folders: Vec<PathBuf>,
    pub problems: RefCell<BTreeSet<String>>,
}

impl Modules {
    pub fn new(mappings: Vec<Mapping>, core: &Path, context: &Context) -> Self {
        let modules = mappings.into_iter().map(|mapping| Module { mapping, code: OnceCell::new() });
        let folders = context.search_path.iter().map(PathBuf::as_path).chain(core.parent());
        Self {
            modules: modules.collect(),
            given: context.objects.clone(),
            folders: folders.map(Path::to_owned).collect(),
            problems: RefCell::default(),
        }
    }

    fn module(&self, pc: u64) -> Option<&Module> {
        self.modules.iter().find(|module| module.mapping.addresses.contains(&pc))
    }

    pub fn path_at(&self, address: u64) -> Option<&str> {
        Some(&self.module(address)?.mapping.path)
    }

    pub fn code(&self, memory: &Memory, pc: u64) -> Option<&(CodeObject, u64)> {
        let module = self.module(pc)?;
        module.code.get_or_init(|| self.find(memory, &module.mapping)).as_ref()
    }

    /// The addresses of the function that holds `pc`.
    pub fn function(&self, memory: &Memory, pc: u64) -> Option<Range<u64>> {
        let (object, bias) = self.code(memory, pc)?;
        let symbol = object.function_at(pc.wrapping_sub(*bias))?;
        let start = symbol.address.wrapping_add(*bias);
        Some(start..start.saturating_add(symbol.size))
    }

    pub fn frames(&self, memory: &Memory, pc: u64) -> Vec<Frame> {
        let mapping = self.module(pc).map(|module| &module.mapping);
        let mut frames = match self.code(memory, pc) {
            Some((object, bias)) => object.frames(pc.wrapping_sub(*bias)),
            None => {
                let offset = mapping.map(|it| it.file_offset.wrapping_add(pc - it.addresses.start));
                vec![Frame { offset, ..Frame::default() }]
            }
        };
        frames.iter_mut().for_each(|frame| frame.module = mapping.map(|it| it.path.clone()));
        frames
    }

    fn find(&self, memory: &Memory, mapping: &Mapping) -> Option<(CodeObject, u64)> {
        let name = base_name(&mapping.path);
        let paths = self.folders.iter().map(|folder| folder.join(name));
        let on_disk = paths
            .chain([PathBuf::from(&mapping.path)])
            .filter_map(|path| Some(InputFile { bytes: Bytes::open(&path).ok()?, path }));
        let mut problems = self.problems.borrow_mut();
        let mut different = BTreeSet::new();
        for file in self.given.iter().cloned().chain(on_disk) {
            let Some(elf) = object::parse(&file.bytes) else { continue };
            let (has_name, path) = (file.path.ends_with(name), file.path.display());
            let bias = bias(&elf, mapping);
            match bias.map_or(Some(false), |bias| same_code(&elf, bias, memory)) {
                Some(true) => {}
                None if has_name => {
                    problems.insert(format!("{path} was used unchecked: the core lacks its code"));
                }
                Some(false) if has_name => {
                    different.insert(format!("{path} was not used: it is not the code that ran"));
                    continue;
                }
                _ => continue,
            }
            let object = CodeObject::new(elf);
            if !object.has_lines() && !mapping.path.starts_with("/opt/nec/") {
                problems.insert(format!("{path} has no source lines; rebuild it with -g"));
            }
            return Some((object, bias?));
        }
        problems.extend(different);
        problems.insert(format!(
            "no copy of {} was found; give it beside the core to get functions and lines",
            mapping.path
        ));
        None
    }
}

/// `None` if the file has no code in the part that is mapped.
fn bias(elf: &Elf, mapping: &Mapping) -> Option<u64> {
    const PF_X: u32 = 1;
    let mut segments = elf.segments().filter(|it| it.kind == PT_LOAD && it.flags & PF_X != 0);
    let code = segments.find(|it| mapping.file_offset < it.offset.saturating_add(it.file_size))?;
    let loaded_at =
        mapping.addresses.start.wrapping_sub(mapping.file_offset).wrapping_add(code.offset);
    Some(loaded_at.wrapping_sub(code.address))
}

/// `None` if there is nothing to compare.
fn same_code(elf: &Elf, bias: u64, memory: &Memory) -> Option<bool> {
    let text = elf.section_by_name(".text")?;
    let (built, ran) =
        (elf.section_data(&text), memory.bytes_from(text.address.wrapping_add(bias)).ok()?);
    let size = built.len().min(ran.len());
    (size > 0).then(|| built[..size] == ran[..size])
}
