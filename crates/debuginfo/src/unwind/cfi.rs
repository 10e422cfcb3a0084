//! Call frame information: `.eh_frame` and `.debug_frame`.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EvaluationResult,
    FrameDescriptionEntry, ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindSection, Value,
};
use wavetrap_binary::elf::PT_LOAD;
use wavetrap_binary::{Bytes, Elf};

use super::{Architecture, Memory, Registers};
use crate::dwarf::{Reader, reader};
use crate::ranges::RangeMap;

const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const MOST_OPERATIONS: u32 = 1000;

enum Index {
    /// The linker's sorted table, which costs nothing to open.
    Header(ParsedEhFrameHdr<Reader>),
    Built(RangeMap<usize>),
}

pub(crate) struct Table<S> {
    section: S,
    bytes: Reader,
    bases: BaseAddresses,
    index: Index,
}

fn vendor(elf: &Elf) -> gimli::Vendor {
    let architecture = Architecture::of_machine(elf.header.machine);
    architecture.map_or(gimli::Vendor::Default, |architecture| {
        architecture.either(gimli::Vendor::Default, gimli::Vendor::AArch64)
    })
}

impl Table<EhFrame<Reader>> {
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
        let (bytes, bases, header) = Self::through_header(elf).or_else(|| {
            let section = elf.section_by_name(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(section.address);
            Some((elf.section_bytes(&section), bases, None))
        })?;
        let bytes = reader(bytes);
        let mut section = EhFrame::from(bytes.clone());
        section.set_address_size(8);
        section.set_vendor(vendor(elf));
        let index = header.map_or_else(|| build_index(&section, &bases), Index::Header);
        Some(Self { section, bytes, bases, index })
    }

    /// Needs no section table.
    fn through_header(
        elf: &Elf,
    ) -> Option<(Bytes, BaseAddresses, Option<ParsedEhFrameHdr<Reader>>)> {
        let segment = elf.segments().find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address);
        let bytes = elf.bytes().slice(segment.offset, segment.file_size)?;
        let header = EhFrameHdr::from(reader(bytes)).parse(&bases, 8).ok()?;
        header.table()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let bytes = elf.segments().filter(|load| load.kind == PT_LOAD).find_map(|load| {
            let into = start.checked_sub(load.address).filter(|into| *into < load.file_size)?;
            Some(elf.bytes().slice_clamped(load.offset.checked_add(into)?, load.file_size - into))
        })?;
        Some((bytes, bases.set_eh_frame(start), Some(header)))
    }
}

impl Table<DebugFrame<Reader>> {
    pub fn debug_frame(elf: &Elf, bytes: Bytes) -> Self {
        let (bytes, bases) = (reader(bytes), BaseAddresses::default());
        let mut section = DebugFrame::from(bytes.clone());
        section.set_address_size(8);
        section.set_vendor(vendor(elf));
        Self { index: build_index(&section, &bases), section, bytes, bases }
    }
}

fn build_index<S: UnwindSection<Reader>>(section: &S, bases: &BaseAddresses) -> Index {
    let (mut entries, mut ranges) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
        {
            ranges.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    Index::Built(RangeMap::new(ranges))
}

impl<S: UnwindSection<Reader>> Table<S> {
    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Reader>> {
        let offset = match &self.index {
            Index::Built(ranges) => *ranges.smallest(address)?,
            Index::Header(header) => {
                let table = header.table()?;
                table.pointer_to_offset(table.lookup(address, &self.bases).ok()?).ok()?.0
            }
        };
        let entry = self.section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    pub fn rules(&self, address: u64) -> Option<Rules> {
        let (entry, mut context) = (self.entry(address)?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address);
        let row = row.ok()?;
        Some(Rules {
            into_function: address - entry.initial_address(),
            cfa: row.cfa().clone(),
            registers: row.registers().map(|(register, rule)| (register.0, rule.clone())).collect(),
            return_column: entry.cie().return_address_register().0,
            is_signal_frame: entry.is_signal_trampoline(),
            section: self.bytes.clone(),
            encoding: entry.cie().encoding(),
        })
    }
}

/// How to find the caller's registers at one address.
pub(crate) struct Rules {
    /// How far that address is from the start of its function.
    pub into_function: u64,
    cfa: CfaRule<usize>,
    registers: Vec<(u16, RegisterRule<usize>)>,
    return_column: u16,
    pub is_signal_frame: bool,
    section: Reader,
    encoding: gimli::Encoding,
}

impl Rules {
    /// Whether the code says that nothing called it.
    pub fn is_outermost(&self) -> bool {
        self.registers.contains(&(self.return_column, RegisterRule::Undefined))
    }

    /// The register that the frame is found from.
    pub fn base(&self) -> Option<u16> {
        match self.cfa {
            CfaRule::RegisterAndOffset { register, .. } => Some(register.0),
            CfaRule::Expression(_) => None,
        }
    }

    /// Whether the return address is still where the call left it.
    pub fn is_leaf(&self) -> bool {
        self.registers.iter().all(|(number, _)| *number != self.return_column)
    }

    /// The canonical frame address, and the caller's registers.
    pub fn apply(&self, callee: &Registers, memory: &dyn Memory) -> Option<(u64, Registers)> {
        let cfa = match &self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.get(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, callee, memory)?,
        };
        let architecture = callee.architecture;
        let mut caller = callee.preserved();
        caller.set(architecture.stack_pointer(), Some(cfa));
        // With no rule for it, the return address is still in the link register.
        let mut return_address = architecture.either(None, callee.get(self.return_column));
        for (number, rule) in &self.registers {
            let evaluate = |expression| self.evaluate(expression, Some(cfa), callee, memory);
            let value = match rule {
                RegisterRule::SameValue => callee.get(*number),
                RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => callee.get(other.0),
                RegisterRule::Expression(place) => evaluate(place).and_then(|at| memory.word(at)),
                RegisterRule::ValExpression(value) => evaluate(value),
                _ => None,
            };
            caller.set(*number, value);
            if *number == self.return_column {
                return_address = value;
            }
        }
        caller.set(architecture.program_counter(), return_address);
        Some((cfa, caller))
    }

    fn evaluate(
        &self,
        expression: &gimli::UnwindExpression<usize>,
        cfa: Option<u64>,
        registers: &Registers,
        memory: &dyn Memory,
    ) -> Option<u64> {
        let code = expression.get(&DebugFrame::from(self.section.clone())).ok()?;
        let mut evaluation = code.evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(!0).ok(),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let mut word = [0; 8];
                    memory.read(address, word.get_mut(..size.into())?).ok()?;
                    evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
                }
                _ => return None,
            };
        }
    }
}
