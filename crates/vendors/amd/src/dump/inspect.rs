//! A core as the prompt sees it.

use wavetrap_binary::Bytes;
use wavetrap_debuginfo::variables::{Activation, Machine, not_saved};
use wavetrap_model::{Frame, Missing, Register, Target, Thread};
use wavetrap_vendor::{FunctionCode, Inspect, Launch, Region, disassembler};

use super::dispatch::Dispatch;
use super::wave::Wave;
use super::{Dump, dispatch};
use crate::chip::Family;
use crate::isa;

/// The agent's order, where it is not ours, and the trap handler's own registers, which it leaves out.
const ORDER: [&str; 9] =
    ["mode", "trapsts", "xnack_mask", "flat_scratch", "status", "m0", "pc", "exec", "vcc"];
const HIDDEN: [&str; 7] = ["ttmp0", "ttmp1", "ttmp2", "ttmp3", "ttmp12", "ttmp14", "ttmp15"];
const MOST_ARGUMENT_BYTES: u32 = 1 << 16;

struct WaveMachine<'a> {
    wave: &'a Wave,
    lane: Option<u32>,
    bias: u64,
    /// In a caller, those that could be recovered.
    registers: Vec<Register>,
}

fn register_name(number: u64) -> Option<String> {
    Some(match number {
        1 | 17 => "exec".into(),
        16 => "pc".into(),
        128 => "status".into(),
        512 | 768 => "vcc".into(),
        32..=95 => format!("s{}", number - 32),
        1088..=1129 => format!("s{}", number - 1088 + 64),
        1536..=1791 | 2560..=2815 => format!("v{}", number % 256),
        2048..=2303 | 3072..=3327 => format!("a{}", number % 256),
        _ => return None,
    })
}

impl WaveMachine<'_> {
    fn find(&self, number: u64) -> Result<&Register, Missing> {
        let name = register_name(number)
            .ok_or_else(|| Missing::Unsupported(format!("register {number}")))?;
        self.registers.iter().find(|register| register.name == name).ok_or_else(not_saved)
    }

    /// Older GPUs reach scratch memory through a buffer, with offsets that count all lanes' bytes.
    fn has_wave_offsets(&self) -> bool {
        !self.wave.family.is_gfx942_or_950() && self.wave.family < Family::Gfx11
    }
}

impl Machine for WaveMachine<'_> {
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        self.find(number)?.value.clone()
    }

    fn lane_register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        let register = self.find(number)?;
        let whole = register.value.clone()?;
        match self.lane.filter(|_| register.class == "vector") {
            Some(lane) => {
                whole.chunks(4).nth(lane as usize).map(<[u8]>::to_vec).ok_or(Missing::NotDumped)
            }
            None => Ok(whole),
        }
    }

    /// A kernel has no frame register: its frame is the start of private memory.
    fn frame_base(&self, register: Option<u64>) -> Result<u64, Missing> {
        let lanes = if self.has_wave_offsets() { self.wave.record.shape.lanes } else { 1 };
        Ok(register.unwrap_or(0) / u64::from(lanes))
    }

    fn stack_space(&self) -> Option<&'static str> {
        Some("private_lane")
    }

    fn class_space(&self, class: u64) -> Option<&'static str> {
        match class {
            1 => Some("private_lane"),
            2 => Some("local"),
            _ => Some("generic"),
        }
    }

    fn numbered_space(&self, number: u64) -> Option<&'static str> {
        let spaces =
            [(0, "global"), (1, "generic"), (3, "local"), (5, "private_lane"), (6, "private_wave")];
        spaces.into_iter().find(|(known, _)| *known == number).map(|(_, space)| space)
    }

    fn static_address(&self, linked: u64, space: &str, _symbol: &str) -> Result<u64, Missing> {
        Ok(if space == "local" { linked } else { self.bias.wrapping_add(linked) })
    }

    fn stack_doubt(&self) -> Option<&'static str> {
        let is_scaled = self.has_wave_offsets();
        is_scaled.then_some(
            "the frame's address assumes a build without -mllvm --amdgpu-enable-flat-scratch",
        )
    }
}

impl Inspect for Dump {
    fn activations(&self, thread: Thread) -> Vec<Activation<'_>> {
        let wave = &self.waves[thread.unit];
        let activation = |(level, (pc, registers)): (usize, (u64, Vec<Register>))| {
            let instruction = pc.wrapping_sub((level > 0).into());
            let object = self.object_at(instruction);
            let bias = object.map_or(0, |object| object.bias);
            let file = object.and_then(|object| object.file.as_deref());
            let machine = Box::new(WaveMachine { wave, lane: thread.lane, bias, registers });
            Activation {
                pc,
                code: file.map(|file| (&file.object, instruction.wrapping_sub(bias))),
                machine,
            }
        };
        let pcs = self.stack(wave, wave.instruction());
        let registers = self.registers_by_call(wave, &pcs);
        pcs.into_iter().zip(registers).enumerate().map(activation).collect()
    }

    fn regions(&self, thread: Thread) -> Vec<Region> {
        let wave = &self.waves[thread.unit];
        let (queue, shape) = (&self.snapshot.queues[wave.queue], wave.record.shape);
        let mut regions = self.memory.regions();
        regions.extend(
            wave.record
                .lds
                .map(|_| Region::new("local", 0, shape.lds_bytes.into(), "this work-group's LDS")),
        );
        if let Some((_, size)) =
            dispatch::scratch(&self.memory, &self.snapshot.gpus[queue.gpu], queue, wave)
        {
            let mut lanes = Region::new(
                "private_lane",
                0,
                size / u64::from(shape.lanes),
                "this lane's scratch",
            );
            lanes.missing = self.read_scratch(wave, 0, &mut [0]).err();
            regions.push(lanes);
        }
        regions
    }

    fn launch(&self, unit: usize) -> Option<Launch> {
        let dispatch = self.dispatch(&self.waves[unit])?;
        let block = dispatch.group_size;
        Some(Launch {
            grid: std::array::from_fn(|axis| dispatch.grid_size[axis].div_ceil(block[axis].max(1))),
            block,
        })
    }

    fn register_aliases(&self) -> &'static [(&'static str, &'static str)] {
        &[("sp", "s32"), ("fp", "s33")]
    }

    fn locate(&self, _thread: Thread, address: u64) -> Vec<Frame> {
        self.chain(address)
    }

    fn function_code(&self, _thread: Thread, address: u64) -> Option<FunctionCode> {
        let object = self.object_at(address)?;
        let function =
            object.function_at(address).filter(|it| it.size != 0).map(|it| (it.address, it.size));
        let extent = function
            .or(object.code_segment(address))
            .map(|(start, size)| start..start.saturating_add(size));
        let read = |start, size| Some(object.code(&self.memory, start, size)?.to_vec());
        Some(FunctionCode {
            loaded: object.extent(),
            ..FunctionCode::around(address, extent, read)?
        })
    }

    fn instruction_size(&self, thread: Thread, code: &[u8]) -> usize {
        isa::decode(self.waves[thread.unit].family, code, 0).map_or(4, |it| it.size.max(4) as usize)
    }

    fn disassemble(
        &self,
        thread: Thread,
        _address: u64,
        code: &[&[u8]],
    ) -> Result<Vec<String>, String> {
        let wave = &self.waves[thread.unit];
        let chip = &self.snapshot.gpus[self.gpu_of(wave)].name;
        let mut options = vec!["-triple=amdgcn-amd-amdhsa".to_owned(), format!("-mcpu={chip}")];
        if wave.family.generation() > 9 && wave.record.shape.lanes == 64 {
            options.push("-mattr=+wavefrontsize64".to_owned());
        }
        disassembler::llvm(&["$ROCM_PATH", "/opt/rocm"], &options, code)
    }

    fn code_objects(&self) -> Vec<(String, Bytes)> {
        self.code.files(&self.memory)
    }

    fn describe_unit(&self, unit: usize) -> Option<Vec<String>> {
        let wave = &self.waves[unit];
        let dispatch = self.dispatch(wave);
        let entry = dispatch.and_then(|dispatch| dispatch.entry);
        let name = self
            .unit(unit)
            .kernel
            .map(|kernel| wavetrap_debuginfo::demangle_with_parameters(&kernel.symbol));
        let entry = match (entry, name) {
            (Some(entry), Some(name)) => format!("{entry:#x} <{name}>"),
            (Some(entry), None) => format!("{entry:#x}"),
            (None, _) => "not available".to_owned(),
        };
        let arguments =
            dispatch.map_or(String::new(), |it| format!(", kernargs={:#x}", it.arguments));
        let state = match wave.reasons.0 {
            0 => "running".to_owned(),
            _ => format!("stopped, reason: {}", wave.reasons),
        };
        let mut lines = vec![format!(
            "wave_{}: pc={:#x} (kernel_code_entry={entry}{arguments}) ({state})",
            unit + 1,
            wave.pc
        )];
        let mut registers = self.registers_of(&wave.as_debugged(unit as u32 + 1)).list(None);
        registers.retain(|register| !HIDDEN.contains(&&*register.name));
        registers.sort_by_key(|register| ORDER.iter().position(|name| *name == register.name));
        for class in ["scalar", "system", "trap", "vector", "general"] {
            lines.extend([String::new(), format!("{class} registers:")]);
            lines
                .extend(register_rows(registers.iter().filter(|register| register.class == class)));
        }
        let mut local = vec![0; wave.record.shape.lds_bytes as usize];
        if !local.is_empty() {
            lines.extend([String::new(), format!("Local memory content ({} bytes):", local.len())]);
            match self.read_local(wave, 0, &mut local) {
                Ok(()) => lines.extend(memory_rows(0, &local)),
                Err(why) => lines.push(format!("    <{why}>")),
            }
        }
        let size = |it: &Dispatch| it.argument_size.min(MOST_ARGUMENT_BYTES).into();
        let held = dispatch
            .and_then(|it| Some((it.arguments, self.memory.bytes(it.arguments, size(&it)).ok()?)));
        if let Some((start, bytes)) = held.filter(|(_, bytes)| !bytes.is_empty()) {
            lines.extend([
                String::new(),
                format!("Global memory (kernarg segment, {} bytes):", bytes.len()),
            ]);
            lines.extend(memory_rows(start, &bytes));
        }
        Some(lines)
    }
}

fn memory_rows(start: u64, bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.chunks(32).zip((0..).step_by(32)).map(move |(row, offset)| {
        let words: Vec<String> = row.chunks(4).map(hex).collect();
        format!("    {:#06x}: {}", start.wrapping_add(offset), words.join(" "))
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect()
}

/// The agent's columns, except that a long name never touches the value before it.
fn register_rows<'a>(registers: impl Iterator<Item = &'a Register>) -> Vec<String> {
    const ROW_BYTES: usize = 16;
    let (mut rows, mut last) = (Vec::<String>::new(), (0, 0));
    for Register { name, value, .. } in registers {
        let size = value.as_ref().map_or(ROW_BYTES, Vec::len);
        let text = match value {
            Ok(bytes) if size > 8 => {
                let lanes = bytes
                    .chunks(4)
                    .enumerate()
                    .map(|(lane, word)| format!("[{lane}] {}", hex(word)));
                lanes.collect::<Vec<_>>().join(" ")
            }
            Ok(bytes) => hex(bytes),
            Err(why) => format!("<{why}>"),
        };
        let cell = format!(" {name:>13}: {text}");
        match rows.last_mut().filter(|_| last.0 == size && last.1 + size <= ROW_BYTES) {
            Some(row) => (*row, last.1) = (format!("{row}{cell}"), last.1 + size),
            None => {
                rows.push(cell);
                last = (size, size);
            }
        }
    }
    rows
}
