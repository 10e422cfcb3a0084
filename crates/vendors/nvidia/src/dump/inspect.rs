//! A dump as the prompt sees it.

use std::rc::Rc;

use wavetrap_binary::elf::Section;
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::CodeObject;
use wavetrap_debuginfo::variables::{Activation, Machine, not_saved};
use wavetrap_model::{Address, Frame, Missing, Register, Thread};
use wavetrap_vendor::{FunctionCode, Inspect, Launch, Region, disassembler};

use super::Dump;
use super::code::Place;
use super::rows::kind;
use super::state::USERS_BANK;
use crate::cubin::frame::{self, Rule, Rules};
use crate::cubin::registers::{self, REGISTER};
use crate::sass::INSTRUCTION_SIZE;

/// R1.
const STACK_POINTER: u32 = REGISTER << 24 | 1;

/// One call of one thread.
struct Call<'a> {
    dump: &'a Dump,
    thread: Thread,
    place: Option<Place<'a>>,
    rules: Option<Rules>,
    /// The call that it made, from which its registers are recovered.
    callee: Option<Rc<Call<'a>>>,
}

impl Call<'_> {
    fn local_word(&self, offset: u64) -> Result<u32, Missing> {
        let mut word = [0; 4];
        self.dump.read_memory(Address { space: "local", owner: self.thread, offset }, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    fn frame_address(&self) -> Result<u64, Missing> {
        let (register, offset) = self.rules.as_ref().ok_or_else(not_saved)?.cfa;
        Ok(u64::from(self.word(register)?).wrapping_add_signed(offset))
    }

    fn word(&self, location: u32) -> Result<u32, Missing> {
        let (file, number) = (location >> 24, location & 0xff_ffff);
        let half =
            |file: u32| Ok(self.word(file << 24 | (number / 2))? >> (number % 2 * 16) & 0xffff);
        match (file, &self.callee) {
            (registers::LOCAL, _) => self.local_word(number.into()),
            (registers::LOCAL_FROM_REGISTER, _) => {
                let base = self.word(REGISTER << 24 | number >> 16)?;
                self.local_word(u64::from(base) + u64::from(number & 0xffff))
            }
            (registers::HALF_REGISTER, _) => half(REGISTER),
            (registers::HALF_UNIFORM_REGISTER, _) => half(registers::UNIFORM_REGISTER),
            (_, None) => self.dump.register_word(self.thread, file, number),
            (_, Some(callee)) if location == STACK_POINTER => Ok(callee.frame_address()? as u32),
            (_, Some(callee)) => {
                match callee.rules.as_ref().and_then(|it| it.registers.get(&location)) {
                    Some(Rule::Same) => callee.word(location),
                    Some(Rule::Moved(other)) => callee.word(*other),
                    Some(Rule::Saved(offset)) => {
                        self.local_word(callee.frame_address()?.wrapping_add_signed(*offset))
                    }
                    Some(Rule::Lost) | None => Err(not_saved()),
                }
            }
        }
    }
}

struct CallMachine<'a>(Rc<Call<'a>>);

impl Machine for CallMachine<'_> {
    /// The number is a PTX register's name.
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        let name: Vec<u8> =
            number.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
        let locations = || {
            let Place { cubin, address, .. } = self.0.place?;
            let (table, function) =
                (cubin.object().section(registers::SECTION)?, cubin.object().function_at(address)?);
            // A caller is looked up one byte before its return address.
            let offset = (address - function.address) / INSTRUCTION_SIZE * INSTRUCTION_SIZE;
            let words = registers::locations(&table, function.name, &name, offset);
            words.into_iter().collect::<Option<Vec<u32>>>().filter(|words| !words.is_empty())
        };
        let words = locations().ok_or(Missing::OptimizedOut)?.into_iter().map(|it| self.0.word(it));
        Ok(words.collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    fn cfa(&self) -> Result<u64, Missing> {
        self.0.frame_address()
    }

    fn stack_space(&self) -> Option<&'static str> {
        Some("local")
    }

    fn class_space(&self, class: u64) -> Option<&'static str> {
        Some(match class {
            4 => "constant",
            5 => "global",
            6 => "local",
            7 => "param",
            8 => "shared",
            _ => return None,
        })
    }

    /// Only the image as it was loaded knows where the driver put a global variable.
    fn static_address(&self, linked: u64, space: &str, symbol: &str) -> Result<u64, Missing> {
        const LOWEST_POINTER: u64 = 1 << 24;
        if space == "constant" {
            // No relocation of the debug information gives its place in the bank.
            let offset = || {
                let object = self.0.place?.cubin.object();
                let (symbol, elf) = (object.symbol(symbol)?, object.elf());
                let section = elf.section(symbol.section)?;
                (elf.section_name(&section) == format!(".nv.constant{USERS_BANK}"))
                    .then(|| symbol.address.checked_sub(object.section_address(&section)))?
            };
            return offset().ok_or(Missing::NotDumped);
        }
        if !["generic", "global"].contains(&space) {
            return Ok(linked);
        }
        let loaded = || {
            let image = Elf::parse(self.0.dump.code.image_of(&self.0.place?).clone()).ok()?;
            Some(CodeObject::new(image).symbol(symbol)?.address).filter(|it| *it >= LOWEST_POINTER)
        };
        loaded().ok_or(Missing::NotDumped)
    }
}

impl Dump {
    fn register_word(&self, thread: Thread, file: u32, number: u32) -> Result<u32, Missing> {
        let (tables, lane) = (&self.tables, self.lane(thread).ok_or(Missing::NotDumped)?);
        let section = match file {
            REGISTER => tables.lane_leaf(kind::REGISTERS, thread.unit, &lane),
            registers::PREDICATE => tables.lane_leaf(kind::PREDICATES, thread.unit, &lane),
            registers::UNIFORM_REGISTER => tables.leaf(kind::UNIFORM_REGISTERS, thread.unit),
            registers::UNIFORM_PREDICATE => tables.leaf(kind::UNIFORM_PREDICATES, thread.unit),
            _ => return Err(Missing::Unsupported(format!("registers of class {file}"))),
        };
        self.words(section).get(number as usize).cloned().unwrap_or(Err(Missing::NotDumped))
    }

    fn region(&self, space: &'static str, address: u64, section: &Section, label: &str) -> Region {
        let present = self.tables.elf.section_data(section).len() as u64;
        Region::new(space, address, section.size, label).holding(section.size, present)
    }
}

impl Inspect for Dump {
    fn activations(&self, thread: Thread) -> Vec<Activation<'_>> {
        // Recovering a register walks down through every callee.
        const DEEPEST: usize = 256;
        let mut pcs = Vec::new();
        if let Some(lane) = self.lane(thread) {
            self.tables.stack(thread.unit, &lane, &mut pcs);
        }
        let mut callee = None;
        let activation = |pc: u64| {
            let place = self
                .code
                .place(self.warp_scope(thread.unit), pc.wrapping_sub(callee.is_some().into()));
            let code = place.map(|place| (place.cubin.object(), place.address));
            let rules =
                code.and_then(|(object, at)| frame::rules(&object.section(".debug_frame")?, at));
            let call = Rc::new(Call { dump: self, thread, place, rules, callee: callee.take() });
            callee = Some(call.clone());
            Activation { pc, code, machine: Box::new(CallMachine(call)) }
        };
        pcs.into_iter().take(DEEPEST).map(activation).collect()
    }

    fn variables_option(&self) -> &'static str {
        "-G"
    }

    fn regions(&self, thread: Thread) -> Vec<Region> {
        let tables = &self.tables;
        let shared = tables.leaf(kind::SHARED_MEMORY, tables.warps[thread.unit].block);
        let local =
            self.lane(thread).and_then(|it| tables.lane_leaf(kind::LOCAL_MEMORY, thread.unit, &it));
        let arguments = tables.grid_of(thread.unit).and_then(|grid| {
            let (start, section) =
                (tables.grids[grid].arguments_offset, tables.leaf(kind::ARGUMENTS, grid)?);
            Some(self.region("param", start, &section, "the kernel's arguments"))
        });
        let constants = tables.constant_banks.rows.iter().find(|bank| {
            Some(bank.grid) == tables.grid_of(thread.unit) && bank.number == USERS_BANK
        });
        let constants = constants.map(|bank| Region {
            missing: self.global_range(bank.address).is_none().then_some(Missing::NotDumped),
            ..Region::new("constant", 0, bank.size.into(), "__constant__ variables")
        });
        let own = [
            shared.map(|it| self.region("shared", 0, &it, "this block's")),
            local.map(|it| self.region("local", it.address, &it, "this thread's")),
            arguments,
            constants,
        ];
        let global = tables.global_memory.iter().map(|it| {
            self.region(
                "global",
                it.address,
                it,
                if it.kind == kind::MANAGED_MEMORY { "managed" } else { "" },
            )
        });
        global.chain(own.into_iter().flatten()).collect()
    }

    fn launch(&self, unit: usize) -> Option<Launch> {
        let grid = &self.tables.grids[self.tables.grid_of(unit)?];
        Some(Launch { grid: grid.size, block: grid.block_size })
    }

    fn register(&self, thread: Thread, name: &str) -> Option<Register> {
        let word =
            self.register_word(thread, REGISTER, name.strip_prefix('R')?.parse().ok()?).ok()?;
        Some(Register {
            name: name.to_owned(),
            class: "general",
            value: Ok(word.to_le_bytes().into()),
        })
    }

    fn register_aliases(&self) -> &'static [(&'static str, &'static str)] {
        &[("sp", "R1")]
    }

    fn locate(&self, thread: Thread, address: u64) -> Vec<Frame> {
        self.frames_at(self.warp_scope(thread.unit), address, None)
    }

    fn function_code(&self, thread: Thread, address: u64) -> Option<FunctionCode> {
        let place = self.code.place(self.warp_scope(thread.unit), address)?;
        let object = place.cubin.object();
        let start = object.section_address(&object.code_section(place.address)?);
        let bytes = object.code(start)?.to_vec();
        Some(FunctionCode { address: address - (place.address - start), bytes, loaded: None })
    }

    fn instruction_size(&self, _thread: Thread, _code: &[u8]) -> usize {
        INSTRUCTION_SIZE as usize
    }

    fn disassemble(
        &self,
        thread: Thread,
        address: u64,
        code: &[&[u8]],
    ) -> Result<Vec<String>, String> {
        let tool =
            disassembler::find("nvdisasm", &["$CUDA_HOME", "$CUDA_PATH", "/usr/local/cuda"], "bin");
        let tool = tool.into_iter().next().ok_or("nvdisasm is not installed; it comes with the CUDA toolkit, or from `pip install nvidia-cuda-nvdisasm`")?;
        let place = self
            .code
            .place(self.warp_scope(thread.unit), address)
            .ok_or("the code's architecture is unknown")?;
        let options = [
            "--binary".into(),
            format!("SM{}", place.cubin.sm()),
            "--base-address".into(),
            format!("{address:#x}"),
        ];
        let (output, errors) = disassembler::run(&tool, options, &code.concat())?;
        let text = |line: &str| {
            let text = line
                .trim_start()
                .strip_prefix("/*")?
                .split_once("*/")?
                .1
                .trim_end_matches([';', ' ']);
            Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
                .filter(|text| !text.is_empty())
        };
        let texts: Vec<String> = output.lines().filter_map(text).collect();
        let cause = errors.lines().next().unwrap_or("it gave another number of instructions");
        let refusal = || format!("{} cannot decode this code ({cause})", tool.display());
        (texts.len() == code.len()).then_some(texts).ok_or_else(refusal)
    }

    fn code_objects(&self) -> Vec<(String, Bytes)> {
        let images = self.code.images().enumerate();
        images.map(|(number, bytes)| (format!("module{number}.cubin"), bytes.clone())).collect()
    }
}
