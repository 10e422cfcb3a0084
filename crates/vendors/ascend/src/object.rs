//! Kernel objects: linked or not, alone or inside a host program.

use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_debuginfo::{Relocation, Symbol};
use wavetrap_model::Frame;
use wavetrap_vendor::{InputFile, PlainCode};

use crate::MACHINE;
use crate::core_id::{CoreType, without_entry_suffix};

const ABSOLUTE_64: u32 = 0x101;
const ABSOLUTE_32: u32 = 0x102;
const CONTAINER_HEADER: u64 = 8;
const ENTRY_HEADER: u64 = 12;
/// The most bytes of code that one relocation changes.
const RELOCATED_BYTES: usize = 8;

pub struct KernelObject {
    /// The file that it was found in.
    pub origin: String,
    pub code: PlainCode,
}

/// The ELF for this machine that starts at `position`, if all of it is there.
pub fn elf_at(file: &Bytes, position: usize) -> Option<Bytes> {
    let rest = file.slice_clamped(position as u64, u64::MAX);
    let elf = Elf::parse(rest.clone()).ok().filter(|elf| is_kernel(&elf.header))?;
    let table_end = rest.u64_at(40)?.checked_add(64 * elf.section_count() as u64)?;
    let ends =
        elf.sections().map(|it| it.offset.saturating_add(elf.section_data(&it).len() as u64));
    rest.slice(0, ends.fold(table_end, u64::max)).filter(|_| !elf.tables_cut())
}

fn is_kernel(header: &Header) -> bool {
    header.machine == MACHINE && header.file_type != ET_CORE
}

/// Whether these bytes start the content of an `.ascend.kernel.*` section.
pub fn is_container(head: &[u8]) -> bool {
    let first = head.get((CONTAINER_HEADER + ENTRY_HEADER) as usize..).unwrap_or_default();
    head.u32_at(0) == Some(1) && first.starts_with(b"\x7fELF") && first.u16_at(18) == Some(MACHINE)
}

/// An entry states two sizes, one of which may be padded, so the next is looked for after either.
fn container_members(container: &Bytes) -> Vec<Bytes> {
    let mut members = Vec::new();
    let mut entry = CONTAINER_HEADER;
    for _ in 0..container.u32_at(4).unwrap_or(0) {
        let size = |at: u64| container.u32_at((entry + at) as usize).map(u64::from);
        let (Some(first), Some(second)) = (size(4), size(8)) else { break };
        let start = entry + ENTRY_HEADER;
        members.push(container.slice_clamped(start, first.max(second)));
        let has_elf =
            |entry: &u64| container.slice_clamped(entry + ENTRY_HEADER, 4).starts_with(b"\x7fELF");
        let Some(next) = [start + first, start + second].into_iter().find(has_elf) else { break };
        entry = next;
    }
    members
}

/// The kernel objects in a file, or for each that is damaged, what is wrong.
pub fn find(file: &InputFile) -> Vec<Result<KernelObject, String>> {
    let members = match Elf::parse(file.bytes.clone()) {
        Ok(elf) if is_kernel(&elf.header) => vec![file.bytes.clone()],
        Ok(host) => (host.sections())
            .flat_map(|section| match host.section_name(&section) {
                ".aicore_binary" => vec![host.section_bytes(&section)],
                name if name.starts_with(".ascend.kernel.") => {
                    container_members(&host.section_bytes(&section))
                }
                _ => Vec::new(),
            })
            .collect(),
        Err(_) if is_container(&file.bytes) => container_members(&file.bytes),
        Err(_) => Vec::new(),
    };
    let origin = file.path.display().to_string();
    members.into_iter().map(|bytes| KernelObject::parse(bytes, &origin)).collect()
}

/// Each compiler release renumbers the pair that sets the distance between two lines, so that is
/// known by being a pair.
fn relocate(relocations: &[Relocation], site: &mut [u8]) {
    match relocations {
        [later, earlier] => Relocation::add(site, 2, later.value().wrapping_sub(earlier.value())),
        [one] if one.kind == ABSOLUTE_64 => one.store(site, 8),
        [one] if one.kind == ABSOLUTE_32 => one.store(site, 4),
        _ => {}
    }
}

impl KernelObject {
    pub fn parse(bytes: Bytes, origin: &str) -> Result<Self, String> {
        let elf = Elf::parse(bytes).ok().filter(|elf| is_kernel(&elf.header));
        let elf = elf.ok_or("an Ascend kernel in it is damaged; build or copy it again")?;
        if elf.tables_cut() {
            return Err("an Ascend kernel in it is truncated; copy it again".to_owned());
        }
        let label = match elf.header.flags >> 16 {
            0x86 => "ascend910",
            0x8a => "ascend310p",
            0x93 | 0x94 => "ascend910b",
            0x95 => "ascend310b",
            0x99 | 0x9a => "ascend950",
            _ => "ascend",
        };
        let code = PlainCode::new(label, elf, relocate);
        Ok(Self { origin: origin.to_owned(), code })
    }

    pub fn has_lines(&self) -> bool {
        self.code.object.has_lines()
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.code.object.function_at(address)
    }

    pub fn frames(&self, address: u64) -> Vec<Frame> {
        if self.holds(address) { self.code.object.frames(address) } else { Vec::new() }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.code.object.code_section(address).is_some()
    }

    /// Where a kernel starts on a core of this type. A launch may name it without the number that
    /// ends its symbol, which will do where there is only one.
    pub fn entry(&self, kernel: &str, core: CoreType) -> Option<Symbol<'_>> {
        let plain = without_entry_suffix(kernel);
        let suffix = core.entry_suffix();
        let exact = [format!("{plain}{suffix}"), plain.to_owned()];
        let exact =
            exact.iter().filter_map(|name| self.code.object.symbol(name)).find(Symbol::is_function);
        let is_numbered = |symbol: &Symbol<'_>| {
            let name = symbol.name.strip_suffix(suffix).unwrap_or(symbol.name);
            let number = name.strip_prefix(plain).and_then(|rest| rest.strip_prefix('_'));
            symbol.is_function() && number.is_some_and(|number| number.parse::<u64>().is_ok())
        };
        exact.or_else(|| {
            let mut numbered = self.code.object.symbols().filter(is_numbered);
            numbered.next().filter(|_| numbered.next().is_none())
        })
    }

    /// Whether a device's image of a kernel is this code. These files have no build id.
    pub fn matches(&self, image: &[u8]) -> bool {
        let elf = self.code.object.elf();
        let Some(text) = elf.section_by_name(".text") else { return false };
        let mut code = elf.section_data(&text).to_vec();
        let loaded = image.get(text.address as usize..).and_then(|rest| rest.get(..code.len()));
        let Some(loaded) = loaded.filter(|loaded| !loaded.is_empty()) else { return false };
        let table = elf.section_by_name(".rela.text").map(|it| elf.section_data(&it));
        for site in table.unwrap_or_default().chunks_exact(24).filter_map(|row| row.u64_at(0)) {
            let site = site.wrapping_sub(text.address) as usize;
            let patched = code.iter_mut().zip(loaded).skip(site).take(RELOCATED_BYTES);
            patched.for_each(|(ours, theirs)| *ours = *theirs);
        }
        code == loaded
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use wavetrap_model::base_name;
    use wavetrap_testkit::{corpus, run, tempdir, tool};

    use super::*;

    fn objects(path: std::path::PathBuf) -> Vec<KernelObject> {
        let file = InputFile { bytes: Bytes::map(&path).unwrap(), path };
        find(&file).into_iter().map(Result::unwrap).collect()
    }

    /// llvm-symbolizer's names are unqualified, so ours must only hold them.
    fn check(object: &str, table: &str, end: u64) {
        let Some(path) = corpus(&format!("ascend/kernels/{object}")) else { return };
        let object = objects(path).remove(0);
        let table = corpus(&format!("ascend/expected/{table}.frames.tsv")).unwrap();
        for row in std::fs::read_to_string(table).unwrap().lines().skip(1) {
            let (address, chain) = row.split_once('\t').unwrap();
            let address = wavetrap_logs::hex(address).unwrap();
            if address >= end {
                break;
            }
            let (frames, expected) =
                (object.frames(address), chain.split(" | ").collect::<Vec<_>>());
            assert_eq!(frames.len(), expected.len(), "{row}");
            for (frame, expected) in frames.iter().zip(expected) {
                let (name, place) = expected.rsplit_once('@').unwrap();
                let file = base_name(frame.file.as_deref().unwrap_or("??"));
                let (line, column) = (frame.line.unwrap_or(0), frame.column.unwrap_or(0));
                let ours = format!("{file}:{line}:{column}");
                assert!(ours == place || (line == 0 && place.contains(":0:")), "{ours} in {row}");
                let stem = name.split('<').next().unwrap();
                let function = frame.function.as_deref().unwrap_or("??");
                assert!(function.contains(stem), "{function} for {name} at {address:#x}");
            }
        }
    }

    #[test]
    fn every_instruction_has_llvms_inline_chain() {
        for name in
            ["aic_matmul_calls", "aiv_hamming_profiled", "aiv_hamming_small", "mix_matmul_prelu"]
        {
            check(&format!("{name}.o"), name, u64::MAX);
        }
    }

    #[test]
    fn unlinked_objects_and_containers_agree_with_the_linked_ones() {
        check("aiv_hamming_small.rel.o", "aiv_hamming_small", u64::MAX);
        check("mix_matmul_prelu_aic.rel.o", "mix_matmul_prelu", 0x4a00);
        check("container_1.section", "aiv_hamming_small", u64::MAX);
    }

    #[test]
    fn a_release_operator_has_an_entry_for_each_tiling_key() {
        let name = "MoeGatingTopK_85043434be9263d9775e83ed1918b0a1";
        let Some(path) = corpus(&format!("ascend/kernels/{name}.o")) else { return };
        let object = objects(path).remove(0);
        let addresses: Vec<u64> = (0..3)
            .map(|key| object.entry(&format!("{name}_{key}"), CoreType::Vector).unwrap().address)
            .collect();
        assert_eq!(addresses, [0, 0x23d4, 0x47b0]);
        assert!(object.entry(name, CoreType::Vector).is_none());
    }

    #[test]
    fn both_forms_are_found_in_a_host_program() {
        let (Some(container), Some(object), Some(objcopy)) = (
            corpus("ascend/kernels/container_3.section"),
            corpus("ascend/kernels/aic_matmul_calls.o"),
            tool("objcopy"),
        ) else {
            return;
        };
        let folder = tempdir().unwrap();
        let program = folder.path().join("program");
        run(Command::new(objcopy)
            .arg(format!("--add-section=.ascend.kernel.ascend910b3.x={}", container.display()))
            .arg(format!("--add-section=.aicore_binary={}", object.display()))
            .arg("/bin/true")
            .arg(&program));
        let mut sizes: Vec<usize> =
            objects(program).iter().map(|object| object.code.object.elf().bytes().len()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [61_888, 72_152, 189_600, 240_920]);
    }
}
