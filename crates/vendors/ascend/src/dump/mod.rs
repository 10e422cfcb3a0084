//! The `.core` file that the runtime writes when an AI core fails.

mod code;
mod contents;
mod inspect;
mod msdebug;
mod recover;
mod registers;
#[cfg(test)]
mod tests;

use std::path::Path;

use wavetrap_binary::{Elf, ReadAt};
use wavetrap_debuginfo::kernel;
use wavetrap_model::{
    Address, Argument, Event, Fault, Fields, Frame, Kernel, Kind, Missing, ProcessId, Register,
    Target, Thread, ThreadStack, Unit, Witness, note,
};
use wavetrap_vendor::Context;

use crate::VENDOR;
use crate::cause::{NO_ERROR_BIT, Pipe, Stop};
use crate::core_id::{CoreId, without_entry_suffix};
use code::Code;
use contents::{Contents, CoreState, Region, RegionKind};
use registers::{FRAME_POINTER, GENERAL_COUNT, Registers};

const SPACES: [&str; 9] = ["GM", "UB", "L1", "L0A", "L0B", "L0C", "STACK", "DCACHE", "ICACHE"];
/// A core addresses its stack in this window, which lies at `STACKS` in global memory.
const STACK_WINDOW: std::ops::Range<u64> = 0x10_0000..0x100_0000;
const STACKS: u64 = 0xff0_0000_0000;
const MOST_ARGUMENTS: usize = 512;

struct Core {
    id: CoreId,
    state: CoreState,
    stop: Stop,
}

pub struct Dump {
    contents: Contents,
    code: Code,
    cores: Vec<Core>,
    /// The stream and the task, which only the file's name holds.
    task: Fields,
}

impl Dump {
    pub fn open(path: &Path, elf: &Elf, context: &Context) -> Result<Self, String> {
        let mut contents = Contents::read(elf)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = wavetrap_logs::pattern!(r"^(.+)\.(\d+)\.(\d+)\.\d+\.core\b").captures(&name);
        let part = |group: usize| Some(parts.as_ref()?.get(group)?.as_str());
        // A name of 255 bytes may have lost its front.
        let named = part(1).filter(|kernel| *kernel != "unknow_kernel" && name.len() < 255);
        contents.kernel = contents.kernel.or(named.map(str::to_owned));
        let number = |group| part(group)?.parse::<u32>().ok();
        let task = Fields::new().with_known("stream", number(2)).with_known("task", number(3));

        let code = Code::find(&mut contents, context);
        let chip = contents.chip;
        let core = |(id, state): (CoreId, CoreState)| {
            let mut stop = Registers::new(chip, &state.registers).stop();
            stop.corrected_pc = stop.corrected_pc.filter(|pc| !code.excludes(*pc));
            Core { id, state, stop }
        };
        let cores: Vec<Core> = std::mem::take(&mut contents.cores).into_iter().map(core).collect();
        let unread = cores.iter().filter(|core| core.stop.reported_pc.is_none()).count();
        if unread > 0 && !contents.truncated {
            contents.problems.push(format!("it lacks the PC of {unread} of its cores"));
        }
        Ok(Self { contents, code, cores, task })
    }

    fn registers_of<'a>(&self, core: &'a Core) -> Registers<'a> {
        Registers::new(self.contents.chip, &core.state.registers)
    }

    fn kernel(&self, core: &Core) -> Option<Kernel> {
        let function = || self.code.function(core.stop.pc()?).map(without_entry_suffix);
        self.contents.kernel.as_deref().or_else(function).map(kernel)
    }

    fn stack(&self, Thread { unit, lane }: Thread) -> Vec<u64> {
        let core = &self.cores[unit];
        let of_warp = lane.and_then(|thread| self.registers_of(core).simt_pc(thread));
        if let Some(pc) = of_warp.filter(|pc| !self.code.excludes(*pc)) {
            return vec![pc];
        }
        let Some(pc) = core.stop.pc() else { return Vec::new() };
        let read_stack = |offset| {
            let mut saved = [0; 16];
            let address = Address { space: "STACK", owner: Thread::of_unit(unit), offset };
            self.read(address, &mut saved).ok().map(|()| saved)
        };
        let frame_pointer = self.registers_of(core).scalar(FRAME_POINTER).unwrap_or(0);
        [vec![pc], self.code.callers(core.id.kind, pc, frame_pointer, read_stack)].concat()
    }

    /// `units` stopped alike.
    fn fault(&self, units: &[usize]) -> Fault {
        let mut event = Event::new(Kind::DeviceException, Witness::Fault);
        event.vendor = Some(VENDOR);
        event.device = self.devices().remove(0);
        event.details = self.task.clone();
        event.kernel = self.contents.kernel.as_deref().map(kernel);
        if !self.code.has_object() {
            event.details.set("missing_code_object", "kernel image");
        }
        for &unit in units {
            let core = &self.cores[unit];
            let in_vector_pipe =
                core.stop.causes.first().is_some_and(|it| it.pipe() == Pipe::Vector);
            let warp = in_vector_pipe.then(|| self.registers_of(core).failed_warp()).flatten();
            event.add_unit(core.id.fields().with_known("warp", warp));
        }
        if let Some(&unit) = units.first() {
            let core = &self.cores[unit];
            core.stop.describe(None, &mut event);
            event.kernel = self.kernel(core);
            event.frames = self.frames(Thread::of_unit(unit)).into();
            if let Some(offset) = event.frames.first().and_then(|frame| frame.offset)
                && !self.code.has_object()
            {
                event.note(note!(
                    "ascend.pc-offset",
                    "The PC is at +{offset} in the kernel's image.",
                    offset = hex(offset)
                ));
            }
            event.details.set("core_index", core.id.index(self.contents.chip));
        }
        Fault { event, units: units.iter().map(|unit| (*unit, None)).collect() }
    }

    /// The runtime dumps only after a failure, so there was one even if no bit tells of it.
    fn fault_without_error_bit(&self, groups: &[Vec<usize>]) -> Fault {
        let has_pc = |group: &&Vec<usize>| self.cores[group[0]].stop.reported_pc.is_some();
        let is_whole = !groups.is_empty() && groups.iter().all(|group| has_pc(&group));
        let fullest = groups.iter().filter(has_pc).min_by_key(|it| std::cmp::Reverse(it.len()));
        let mut fault = self.fault(fullest.filter(|_| is_whole).map_or(&[], Vec::as_slice));
        if is_whole {
            fault.event.detail = Some(NO_ERROR_BIT.to_owned());
            fault.event.note(crate::cause::TRAP_OR_TIMEOUT);
            if groups.len() > 1 {
                ["units", "pc", "source"].into_iter().for_each(|field| fault.event.infer(field));
            }
        } else {
            let stalled: Vec<String> = self.cores.iter().map(|core| core.id.to_string()).collect();
            fault.event.note("No core's error survives in the dump.");
            if !stalled.is_empty() {
                fault.event.note(note!(
                    "ascend.stalled",
                    "These cores had stalled: {cores}.",
                    cores = own(stalled.join(", "))
                ));
            }
        }
        fault
    }

    /// The bytes from `offset` on in one of a core's buffers or cached views.
    fn local<'a>(&'a self, core: &'a Core, space: &str, offset: u64) -> Result<&'a [u8], Missing> {
        for buffer in core.state.buffers.iter().filter(|buffer| buffer.space() == Some(space)) {
            let mirrored = self.contents.regions.iter().find(|it| it.section == buffer.mirrors);
            let into = offset.checked_sub(mirrored.map_or(0, |region| region.address));
            if let Some(into) = into.filter(|into| *into < buffer.size) {
                mirrored.map_or(Ok(&[][..]), Region::bytes)?;
                return buffer.data.get(into as usize..).ok_or(Missing::Truncated);
            }
        }
        Err(self.contents.absence())
    }

    /// Regions overlap: of those that hold the address, the valid one that reaches furthest.
    fn global(&self, address: u64) -> Result<&[u8], Missing> {
        let holders = self.contents.regions.iter().filter(|region| region.holds(address));
        let region = holders.max_by_key(|it| (it.valid, it.size - (address - it.address)));
        let region = region.ok_or_else(|| self.contents.absence())?;
        region.bytes()?.get((address - region.address) as usize..).ok_or(Missing::Truncated)
    }

    fn argument(position: usize, word: u64, region: Option<&Region>) -> Argument {
        let type_name = region.and_then(|region| {
            let shape: Vec<String> = region.shape.iter().map(u64::to_string).collect();
            let kind = region.kind.argument_type()?;
            Some(if shape.is_empty() {
                kind.to_owned()
            } else {
                format!("{kind} [{}]", shape.join(", "))
            })
        });
        let failed = if region.is_some_and(|it| !it.valid) { " (contents invalid)" } else { "" };
        Argument {
            position: position as u32 + 1,
            name: None,
            type_name,
            value: Ok(format!("{word:#x}{failed}")),
            bytes: Ok(word.to_le_bytes().to_vec()),
            pointer: (region.is_some() || word >> 32 != 0).then_some(word),
            buffer_size: region.map(|region| region.size),
        }
    }
}

impl Target for Dump {
    fn vendor(&self) -> &'static str {
        VENDOR
    }

    fn process(&self) -> ProcessId {
        ProcessId::default()
    }

    fn devices(&self) -> Vec<Fields> {
        let device = Fields::new().with_known("ordinal", self.contents.device);
        vec![device.with("name", self.contents.chip.name())]
    }

    fn unit_count(&self) -> usize {
        self.cores.len()
    }

    fn unit(&self, unit: usize) -> Unit {
        Unit { device: Some(0), kernel: self.kernel(&self.cores[unit]), lanes: None }
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        let core = &self.cores[thread.unit];
        let simt = thread.lane.and_then(|thread| {
            let [x, y, _] = self.registers_of(core).simt_threads()?;
            Some([thread % x, thread / x % y, thread / x / y])
        });
        core.id.fields().with_known("thread", simt)
    }

    fn faults(&self) -> Vec<Fault> {
        let stop = |group: &[usize]| &self.cores[group[0]].stop;
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (unit, core) in self.cores.iter().enumerate() {
            match groups.iter_mut().find(|group| stop(group).is_like(&core.stop)) {
                Some(group) => group.push(unit),
                None => groups.push(vec![unit]),
            }
        }
        let failed = groups.iter().filter(|group| !stop(group).causes.is_empty());
        let faults: Vec<Fault> = failed.map(|group| self.fault(group)).collect();
        if faults.is_empty() { vec![self.fault_without_error_bit(&groups)] } else { faults }
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for (unit, core) in self.cores.iter().enumerate() {
            let state = match (core.stop.causes.first(), core.stop.reported_pc) {
                (Some(cause), _) => format!("stopped by {}", cause.name()),
                (None, Some(_)) => "stalled with no error".to_owned(),
                (None, None) => format!("registers {}", self.contents.absence()),
            };
            let (thread, pcs) = (Thread::of_unit(unit), self.stack(Thread::of_unit(unit)));
            visit(ThreadStack { thread, count: 1, lanes: None, pcs: &pcs, state: Some(&state) });
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        self.code.frames(self.cores[thread.unit].id.kind, &self.stack(thread))
    }

    fn registers(&self, thread: Thread) -> Vec<Register> {
        let registers = self.registers_of(&self.cores[thread.unit]);
        let own = thread.lane.map(|thread| registers.simt_list(thread));
        let mut list = [own.unwrap_or_default(), registers.list()].concat();
        // As in msDebug, the PC is the corrected one.
        let corrected = self.cores[thread.unit].stop.corrected_pc;
        if let Some((at, pc)) =
            list.iter().position(|register| register.name == "PC").zip(corrected)
        {
            list.insert(at, Register { value: Ok(pc.to_le_bytes().to_vec()), ..list[at].clone() });
            list[at + 1].name = "REPORTED_PC".to_owned();
        }
        list
    }

    fn pointers(&self, thread: Thread) -> Vec<(String, u64)> {
        let registers = self.registers_of(&self.cores[thread.unit]);
        let pointer = |number| {
            let value = registers.scalar(number).filter(|value| value >> 32 != 0)?;
            Some((format!("GPR{number}"), value))
        };
        (0..GENERAL_COUNT).filter_map(pointer).collect()
    }

    /// The words of the argument block, up to the tiling data that may lie inside it.
    fn arguments(&self, _unit: usize) -> Vec<Argument> {
        let regions = &self.contents.regions;
        let mut buffers: Vec<&Region> =
            regions.iter().filter(|region| region.kind.argument_type().is_some()).collect();
        let block = self.contents.region(RegionKind::ARGUMENTS);
        let Some((block, bytes)) = block.and_then(|block| Some((block, block.bytes().ok()?)))
        else {
            let listed = buffers.into_iter().take(MOST_ARGUMENTS).enumerate();
            return listed.map(|(at, it)| Self::argument(at, it.address, Some(it))).collect();
        };
        let inside = buffers.iter().filter(|region| block.holds(region.address));
        let end = inside.map(|region| (region.address - block.address) as usize).min();
        let words = bytes.get(..end.unwrap_or(usize::MAX)).unwrap_or(bytes).chunks_exact(8);
        let argument = |(position, word)| {
            // One tensor passed twice has two records, in the order of the arguments.
            let found = buffers.iter().position(|region| region.address == word);
            Self::argument(position, word, found.map(|index| buffers.remove(index)))
        };
        words.filter_map(|it| it.u64_at(0)).take(MOST_ARGUMENTS).enumerate().map(argument).collect()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &SPACES
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        let core = || self.cores.get(address.owner.unit).ok_or(Missing::NotDumped);
        let bytes = match (address.space, address.offset) {
            ("GM", offset) => self.global(offset),
            ("STACK", offset) if STACK_WINDOW.contains(&offset) => {
                self.local(core()?, "DCACHE", offset - STACK_WINDOW.start + STACKS)
            }
            ("STACK", offset) => self.local(core()?, "DCACHE", offset),
            (space, offset) if SPACES.contains(&space) => self.local(core()?, space, offset),
            (space, _) => Err(Missing::Unsupported(format!("the memory space {space}"))),
        };
        into.copy_from_slice(bytes?.get(..into.len()).ok_or(Missing::NotDumped)?);
        Ok(())
    }

    fn problems(&self) -> Vec<String> {
        let invalid = |region: &&Region| !region.valid;
        let name = |region: &Region| match region.kind {
            RegionKind::STACK => "stack",
            RegionKind::ARGUMENTS => "argument block",
            RegionKind::KERNEL_IMAGE => "kernel image",
            kind => kind.argument_type().unwrap_or("other"),
        };
        let mut names: Vec<&str> = self.contents.regions.iter().filter(invalid).map(name).collect();
        let count = names.len();
        names.sort_unstable();
        names.dedup();
        let failed = (count > 0).then(|| {
            format!("the runtime could not copy {count} of its regions ({})", names.join(", "))
        });
        self.contents.problems.iter().cloned().chain(failed).collect()
    }
}
