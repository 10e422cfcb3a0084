//! A core as the prompt sees it.

use wavetrap_debuginfo::variables::{Activation, Machine, not_saved};
use wavetrap_model::{Frame, Missing, Thread};
use wavetrap_vendor::{FunctionCode, Inspect, Region, disassembler};

use super::Core;
use super::unwind::{FRAME_POINTER, Level, Scalars};
use crate::instruction::INSTRUCTION_SIZE;

struct ThreadMachine {
    registers: Scalars,
    bias: u64,
}

impl Machine for ThreadMachine {
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        let vector = || Missing::Unsupported("variables in vector registers".into());
        let value = self.registers.get(number as usize).ok_or_else(vector)?;
        value.map(|value| value.to_le_bytes().to_vec()).ok_or_else(not_saved)
    }

    fn static_address(&self, linked: u64, _space: &str, _symbol: &str) -> Result<u64, Missing> {
        Ok(self.bias.wrapping_add(linked))
    }
}

impl Inspect for Core {
    fn activations(&self, thread: Thread) -> Vec<Activation<'_>> {
        let mut inherited: Option<Scalars> = None;
        let activation = |level: Level| {
            let own = |number| Some(self.threads[thread.unit].registers.scalar(number as u8));
            let mut registers = match level.has_registers {
                true => std::array::from_fn(own),
                false => inherited.filter(|_| level.is_caller).unwrap_or([None; 64]),
            };
            registers[usize::from(FRAME_POINTER)] = level.frame;
            inherited = self.callers_registers(&level, &registers);
            let code = self.modules.code(&self.memory, level.instruction());
            let machine =
                Box::new(ThreadMachine { registers, bias: code.map_or(0, |(_, bias)| *bias) });
            let code = code.map(|(object, bias)| (object, level.instruction().wrapping_sub(*bias)));
            Activation { pc: level.pc, code, machine }
        };
        self.levels(thread.unit).into_iter().map(activation).collect()
    }

    fn regions(&self, _thread: Thread) -> Vec<Region> {
        let region = |(segment, present): (&wavetrap_binary::elf::Segment, u64)| {
            let label = self.modules.path_at(segment.address).unwrap_or_default();
            Region::new("global", segment.address, segment.memory_size, label)
                .holding(segment.memory_size, present)
        };
        self.memory.segments().map(region).collect()
    }

    fn register_aliases(&self) -> &'static [(&'static str, &'static str)] {
        &[("pc", "ic"), ("fp", "s9"), ("lr", "s10"), ("sp", "s11")]
    }

    fn locate(&self, _thread: Thread, address: u64) -> Vec<Frame> {
        self.modules.frames(&self.memory, address)
    }

    fn function_code(&self, _thread: Thread, address: u64) -> Option<FunctionCode> {
        let read = |start, size| Some(self.memory.bytes_from(start).ok()?.slice(0, size)?.to_vec());
        FunctionCode::around(address, self.modules.function(&self.memory, address), read)
    }

    fn instruction_size(&self, _thread: Thread, _code: &[u8]) -> usize {
        INSTRUCTION_SIZE as usize
    }

    fn disassemble(
        &self,
        _thread: Thread,
        _address: u64,
        code: &[&[u8]],
    ) -> Result<Vec<String>, String> {
        disassembler::llvm(&[], &["-triple=ve".to_owned()], code)
    }
}
