//! A core as the prompt sees it.

use std::ops::Range;

use wavetrap_debuginfo::process::{Module, SIGNAL_FRAME};
use wavetrap_debuginfo::python::{PythonFrame, Woven};
use wavetrap_debuginfo::unwind::{Architecture, Found, Memory, StackFrame};
use wavetrap_debuginfo::variables::{Activation, Machine, not_saved};
use wavetrap_model::{Frame, Missing, Register, Thread};
use wavetrap_vendor::{FunctionCode, Inspect, Region};

use super::memory::{PF_R, PF_W, PF_X};
use super::notes::HostThread;
use super::{Core, instructions};
use crate::runtime::{is_library_frame, is_runtime_frame};

struct FrameMachine<'a> {
    core: &'a Core,
    thread: &'a HostThread,
    frame: &'a StackFrame,
    /// The frames further in.
    callees: &'a [StackFrame],
    module: Option<&'a Module>,
}

impl Machine for FrameMachine<'_> {
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        let vector = match (self.core.architecture, number) {
            (Architecture::X86_64, 17..=32) => Some(format!("xmm{}", number - 17)),
            (Architecture::Aarch64, 64..=95) => Some(format!("v{}", number - 64)),
            _ => None,
        };
        if let Some(name) = vector.filter(|_| self.callees.is_empty()) {
            let mut registers = self.thread.named_registers(self.core.architecture).into_iter();
            return registers.find(|register| register.name == name).ok_or_else(not_saved)?.value;
        }
        let value = u16::try_from(number).ok().and_then(|number| self.frame.registers.get(number));
        value.map(|value| value.to_le_bytes().to_vec()).ok_or_else(not_saved)
    }

    fn untouched_register(&self, number: u64) -> Option<Vec<u8>> {
        let level = self.callees.iter().rposition(|frame| frame.found == Found::Interrupted)?;
        Self { frame: &self.callees[level], callees: &self.callees[..level], ..*self }
            .register(number)
            .ok()
    }

    fn named_registers(&self) -> Option<Vec<Register>> {
        let register = |(name, number): (String, Option<u16>)| {
            Some(Register { name, class: "general", value: self.register(number?.into()) })
        };
        Some(self.core.architecture.status_layout().into_iter().filter_map(register).collect())
    }

    fn cfa(&self) -> Result<u64, Missing> {
        self.frame.cfa.ok_or_else(not_saved)
    }

    fn static_address(&self, linked: u64, _space: &str, symbol: &str) -> Result<u64, Missing> {
        let module = self.module.ok_or(Missing::NotDumped)?;
        // A program that uses a library's variable has a copy of it, and the library uses that too.
        let copy = || {
            let exported = |module| self.core.space.binary(module)?.exported(symbol);
            (!symbol.is_empty() && exported(module)? == linked).then_some(())?;
            let program = self.core.executable()?;
            Some(exported(program)?.wrapping_add(program.bias()))
        };
        Ok(copy().unwrap_or(module.bias().wrapping_add(linked)))
    }

    fn thread_local_address(&self, offset: u64) -> Result<u64, Missing> {
        let module = self.module.ok_or(Missing::NotDumped)?;
        Ok(self.core.thread_block(self.thread, module)?.wrapping_add(offset))
    }
}

impl Inspect for Core {
    fn activations(&self, thread: Thread) -> Vec<Activation<'_>> {
        let frames = self.stack(thread.unit).frames.iter().enumerate();
        let activations = frames.map(|(level, frame)| Activation {
            pc: frame.pc,
            code: self
                .space
                .locate(frame.instruction())
                .map(|(binary, linked)| (binary.object(), linked)),
            machine: Box::new(FrameMachine {
                core: self,
                thread: &self.notes.threads[thread.unit],
                frame,
                callees: &self.stack(thread.unit).frames[..level],
                module: self.space.module_at(frame.instruction()),
            }),
        });
        activations.collect()
    }

    /// Only those that hold their debug information: the others' would have to be searched for.
    fn other_code(&self, thread: Thread) -> Vec<Activation<'_>> {
        let Some(frame) = self.stack(thread.unit).frames.first() else { return Vec::new() };
        let thread = &self.notes.threads[thread.unit];
        let activations = self.space.modules().iter().filter_map(|module| {
            let binary = self.space.binary(module)?;
            binary.elf.section_by_name(".debug_info")?;
            let module = Some(module);
            let machine =
                Box::new(FrameMachine { core: self, thread, frame, callees: &[], module });
            Some(Activation { pc: 0, code: Some((binary.object(), 0)), machine })
        });
        activations.collect()
    }

    fn python_frames(&self, thread: Thread) -> Vec<(usize, PythonFrame)> {
        let stack = self.calls(thread.unit).map(|_| &self.stack(thread.unit).frames);
        stack.map(|stack| self.woven(thread.unit, stack).python).unwrap_or_default()
    }

    /// A thread that runs only installed packages has its innermost Python frame.
    fn users_frame(&self, thread: Thread) -> usize {
        let Woven { frames, python, .. } = self.woven(thread.unit, &self.stack(thread.unit).frames);
        let is_own =
            |it: &Frame| it.line.is_some() && !is_runtime_frame(it) && !is_library_frame(it);
        // The program's own handler of a crash is not where it crashed.
        let is_handled = self.cause().is_some_and(|(unit, it)| unit == thread.unit && it.depth > 0);
        let is_signal = |it: &Frame| is_handled && it.function.as_deref() == Some(SIGNAL_FRAME);
        let start = frames.iter().rposition(is_signal).unwrap_or(0);
        let own = (start..frames.len()).find(|at| is_own(&frames[*at]));
        own.or(python.first().map(|it| it.0)).unwrap_or(0)
    }

    fn register_part(&self, name: &str) -> Option<(String, Range<usize>)> {
        instructions::register_part(self.architecture, name)
    }

    fn has_signed_registers(&self) -> bool {
        true
    }

    fn regions(&self, _thread: Thread) -> Vec<Region> {
        let regions = self.memory.segments().iter().map(|segment| {
            let rights = [(PF_R, 'r'), (PF_W, 'w'), (PF_X, 'x')];
            let rights: String = rights
                .map(|(flag, letter)| if segment.flags & flag == 0 { '-' } else { letter })
                .iter()
                .collect();
            let file = self.notes.mappings.iter().find(|it| it.range.contains(&segment.address));
            let label = format!("{rights} {}", file.map_or("", |file| &file.path));
            let present =
                self.memory.mapping_at(segment.address).map_or(0, |(_, bytes)| bytes.len() as u64);
            Region::new("host", segment.address, segment.memory_size, label.trim_end())
                .holding(segment.file_size, present)
        });
        regions.collect()
    }

    fn register_aliases(&self) -> &'static [(&'static str, &'static str)] {
        match self.architecture {
            Architecture::X86_64 => &[("pc", "rip"), ("sp", "rsp"), ("fp", "rbp")],
            Architecture::Aarch64 => &[("fp", "x29"), ("lr", "x30")],
        }
    }

    fn locate(&self, _thread: Thread, address: u64) -> Vec<Frame> {
        let module = self.space.module_at(address).map(|module| module.path.clone());
        let frames = self.space.locate(address).map(|(binary, linked)| binary.frames(linked));
        frames
            .iter()
            .flat_map(|it| it.iter())
            .map(|it| Frame { module: module.clone(), ..it.clone() })
            .collect()
    }

    fn function_code(&self, _thread: Thread, address: u64) -> Option<FunctionCode> {
        let function = self.space.locate(address).and_then(|(binary, linked)| {
            let symbol = binary.object().function_at(linked)?;
            let start = address.wrapping_sub(linked).wrapping_add(symbol.address);
            Some(start..start.saturating_add(symbol.size))
        });
        let read = |start, size| {
            let mut bytes = vec![0; size as usize];
            self.space.over(&self.memory).read(start, &mut bytes).ok().map(|()| bytes)
        };
        let loaded = self.space.module_at(address).map(|module| module.range.clone());
        Some(FunctionCode { loaded, ..FunctionCode::around(address, function, read)? })
    }

    fn instruction_size(&self, _thread: Thread, code: &[u8]) -> usize {
        instructions::size(self.architecture, code)
    }

    fn disassemble(
        &self,
        _thread: Thread,
        mut address: u64,
        code: &[&[u8]],
    ) -> Result<Vec<String>, String> {
        let name = |address: u64| {
            let symbol = self.space.locate(address).and_then(|(binary, linked)| {
                let symbol = binary.object().function_at(linked)?;
                let offset = Some(linked - symbol.address).filter(|offset| *offset > 0);
                let offset = offset.map(|offset| format!("+{offset}")).unwrap_or_default();
                Some(format!(" <{}{offset}>", wavetrap_debuginfo::demangle(symbol.name)))
            });
            format!("{address:#x}{}", symbol.unwrap_or_default())
        };
        let text = |code: &&[u8]| {
            let text = instructions::text(self.architecture, address, code, name);
            address = address.wrapping_add(code.len() as u64);
            text
        };
        Ok(code.iter().map(text).collect())
    }
}
