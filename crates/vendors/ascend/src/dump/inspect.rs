//! A dump as the prompt sees it.

use wavetrap_binary::Bytes;
use wavetrap_debuginfo::variables::{Activation, Machine, not_saved};
use wavetrap_model::{Address, Frame, Missing, Target, Thread};
use wavetrap_vendor::{Answer, Command, FunctionCode, Inspect, Region};

use super::registers::{FRAME_POINTER, GENERAL_COUNT, Registers};
use super::{Dump, msdebug};

/// DWARF's numbers.
const FIRST_GENERAL: u64 = 64;
const PC: u64 = 128;
const SIMT_REGISTERS: std::ops::RangeInclusive<u64> = 265..=391;
const STACK_POINTER: u64 = 30;

struct CoreMachine<'a> {
    /// Of the innermost call only.
    registers: Option<Registers<'a>>,
    thread: Option<u32>,
    pc: u64,
    frame_pointer: Option<u64>,
    image: u64,
}

impl Machine for CoreMachine<'_> {
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        let value = match (number, number.checked_sub(FIRST_GENERAL), &self.registers) {
            (PC, ..) => Some(self.pc),
            (_, Some(FRAME_POINTER), _) => self.frame_pointer,
            (.., None) => return Err(not_saved()),
            (_, Some(index @ ..GENERAL_COUNT), Some(registers)) => registers.scalar(index),
            (.., Some(registers)) if SIMT_REGISTERS.contains(&number) => {
                let register = (number - SIMT_REGISTERS.start()) as u32;
                self.thread
                    .and_then(|thread| registers.simt_register(thread, register))
                    .map(u64::from)
            }
            _ => return Err(Missing::Unsupported(format!("register {number}"))),
        };
        value.map(|value| value.to_le_bytes().to_vec()).ok_or(Missing::NotDumped)
    }

    fn stack_space(&self) -> Option<&'static str> {
        Some("STACK")
    }

    fn class_space(&self, class: u64) -> Option<&'static str> {
        let spaces = [
            (1, "GM"),
            (2, "L1"),
            (4, "L0A"),
            (8, "L0B"),
            (0x10, "L0C"),
            (0x20, "UB"),
            (0x40, "STACK"),
            (0x80, "FB"),
        ];
        spaces.into_iter().find(|(known, _)| *known == class).map(|(_, space)| space)
    }

    fn static_address(&self, linked: u64, space: &str, _symbol: &str) -> Result<u64, Missing> {
        match space {
            "GM" => Ok(self.image.wrapping_add(linked)),
            _ => Err(Missing::Unsupported(format!("static variables in {space}"))),
        }
    }

    fn holds_values(&self, register: u64) -> Option<&'static str> {
        let is_stack =
            [FRAME_POINTER, STACK_POINTER].contains(&register.wrapping_sub(FIRST_GENERAL));
        (!is_stack)
            .then_some("the compiler does not say whether the register holds it or its address")
    }
}

impl Inspect for Dump {
    fn activations(&self, thread: Thread) -> Vec<Activation<'_>> {
        let core = &self.cores[thread.unit];
        let mut frame_pointer = self.registers_of(core).scalar(FRAME_POINTER);
        let activation = |(level, pc): (usize, u64)| {
            let machine = Box::new(CoreMachine {
                registers: (level == 0).then(|| self.registers_of(core)),
                thread: thread.lane,
                pc,
                frame_pointer,
                image: self.code.extent().map_or(0, |image| image.start),
            });
            frame_pointer = frame_pointer.and_then(|offset| {
                let mut saved = [0; 8];
                self.read(Address { space: "STACK", owner: thread, offset }, &mut saved).ok()?;
                Some(u64::from_le_bytes(saved))
            });
            Activation { pc, code: self.code.place(pc.saturating_sub((level > 0).into())), machine }
        };
        self.stack(thread).into_iter().enumerate().map(activation).collect()
    }

    /// Those of global memory come first, in the order of `ascend info summary`.
    fn regions(&self, thread: Thread) -> Vec<Region> {
        let global = self.contents.regions.iter().map(|it| {
            let label = it
                .kind
                .argument_type()
                .map_or_else(|| it.kind.name().to_lowercase().replace('_', " "), str::to_owned);
            let mut region = Region::new("GM", it.address, it.size, &label)
                .holding(it.size, it.data.len() as u64);
            region.missing = it.bytes().err().or(region.missing);
            Region { shape: it.shape.clone(), ..region }
        });
        let core = &self.cores[thread.unit];
        let own = core.state.buffers.iter().filter_map(|buffer| {
            let mirrored = self.contents.regions.iter().find(|it| it.section == buffer.mirrors);
            let (space, address) = (buffer.space()?, mirrored.map_or(0, |it| it.address));
            let region = Region::new(space, address, buffer.size, &format!("{}'s", core.id));
            let region = region.holding(buffer.size, buffer.data.len() as u64);
            Some(Region {
                missing: mirrored.and_then(|it| it.bytes().err()).or(region.missing.clone()),
                ..region
            })
        });
        global.chain(own).collect()
    }

    fn register_aliases(&self) -> &'static [(&'static str, &'static str)] {
        &[("fp", "GPR29"), ("sp", "GPR30"), ("lr", "GPR31")]
    }

    fn caveat(&self) -> Option<&'static str> {
        Some(
            "a core runs on after its fault, so registers and memory are captured late and may have \
             changed; in code built with -O0, only frame 0 can be trusted",
        )
    }

    fn locate(&self, _thread: Thread, address: u64) -> Vec<Frame> {
        self.code.chain(address)
    }

    fn function_code(&self, _thread: Thread, address: u64) -> Option<FunctionCode> {
        let image = self.code.extent().filter(|image| image.contains(&address))?;
        let symbol =
            self.code.place(address).and_then(|(object, offset)| object.function_at(offset));
        let function = symbol.filter(|it| it.size != 0).map(|it| {
            let start = image.start.wrapping_add(it.address);
            start..start.saturating_add(it.size)
        });
        let read = |start, size: u64| {
            let of_file =
                || self.code.place(start).and_then(|(object, offset)| object.code(offset));
            Some(self.global(start).ok().or_else(of_file)?.get(..size as usize)?.to_vec())
        };
        let code = FunctionCode::around(address, function.or(Some(image.clone())), read)?;
        Some(FunctionCode { loaded: Some(image), ..code })
    }

    fn instruction_size(&self, _thread: Thread, _code: &[u8]) -> usize {
        4
    }

    fn disassemble(
        &self,
        _thread: Thread,
        _address: u64,
        _code: &[&[u8]],
    ) -> Result<Vec<String>, String> {
        Err("Ascend's instruction set has no public disassembler".to_owned())
    }

    fn code_objects(&self) -> Vec<(String, Bytes)> {
        let name = self.contents.kernel.as_deref().unwrap_or("kernel");
        let objects = self.contents.objects.iter().filter(|bytes| !bytes.is_empty());
        objects
            .zip(["o", "file.o"])
            .map(|(bytes, ending)| (format!("{name}.{ending}"), bytes.clone()))
            .collect()
    }

    fn commands(&self) -> &'static [Command] {
        msdebug::COMMANDS
    }

    fn run(&self, name: &str, arguments: &str, focus: Thread) -> Result<Answer, String> {
        self.msdebug(name, arguments, focus)
    }
}
