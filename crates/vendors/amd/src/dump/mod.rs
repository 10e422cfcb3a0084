//! GPU core dumps: one file from a debugger, or the runtime's half with the kernel's host core.

mod arguments;
mod callers;
mod code;
mod dispatch;
mod faults;
mod halves;
mod image;
mod inspect;
mod memory;
mod note;
mod own_notes;
mod registers;
mod save_area;
mod stack;
mod target;
#[cfg(test)]
mod tests;
mod wave;

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use wavetrap_model::{Fields, Kernel, Missing, ProcessId, Thread};
use wavetrap_vendor::{Context, Opened};

use crate::MACHINE;
use crate::isa::{Candidate, Instruction};
use crate::stop::wave_fields;
use code::{CodeMap, Loaded};
use dispatch::Dispatch;
use halves::Core;
use memory::Memory;
use note::Snapshot;
use registers::Registers;
use save_area::Damage;
use wave::{Contract, Wave};

/// The versions of `r_debug` whose rules for the trap registers are known.
const CONTRACTS: std::ops::RangeInclusive<u32> = 8..=11;
/// Several times what a node of the largest GPUs holds. Damaged queues could name one area often.
const MOST_WAVES: usize = 1 << 20;

/// By a function's start and size.
type Decoded = FxHashMap<(u64, u64), Rc<[Instruction]>>;

pub struct Dump {
    process: ProcessId,
    memory: Memory,
    snapshot: Snapshot,
    waves: Vec<Wave>,
    code: CodeMap,
    problems: Vec<String>,
    /// Our agent wrote it, with no buffers.
    is_snapshot: bool,
    /// The runtime wrote it, and some of its waves cannot be read.
    tells_of_fault: bool,
    decoded: RefCell<Decoded>,
    /// By the PC that was searched back from.
    searches: RefCell<FxHashMap<u64, Rc<[Candidate]>>>,
}

pub fn open_all(cores: &[Core], context: &Context) -> Vec<Opened> {
    let is_ours = |(_, elf): &&Core| elf.header.machine == MACHINE || note::find(elf).is_some();
    let open = |core: &Core| {
        let mut paths = vec![core.0.clone()];
        let target = Dump::open(core, cores, context).map(|(dump, host)| {
            paths.extend(host.map(|(path, _)| path.clone()));
            Box::new(dump) as _
        });
        Opened { paths, format: "amdgpu_core", target }
    };
    cores.iter().filter(is_ours).map(open).collect()
}

impl Dump {
    /// Gives the host half too, if one of `cores` is that.
    fn open<'a>(
        core: &Core,
        cores: &'a [Core],
        context: &Context,
    ) -> Result<(Self, Option<&'a Core>), String> {
        let snapshot = Snapshot::parse(note::find(&core.1).ok_or(
            "this AMD GPU core is truncated or damaged before the end of its AMDGPU note, so \
             nothing survives; raise `ulimit -c`, or copy it again",
        )?)?;
        let mut problems = Vec::new();
        let host = halves::host_half(core, &snapshot, cores).unwrap_or_else(|doubt| {
            problems.push(doubt);
            None
        });
        let halves = || std::iter::once(core).chain(host);
        for (path, _) in halves().filter(|(_, elf)| memory::is_truncated(elf)) {
            let name = path.file_name().unwrap_or_default().display();
            problems.push(format!("{name} is truncated; raise `ulimit -c`, or copy it again"));
        }
        let memory = Memory::new(halves().map(|(_, elf)| elf));
        let code = CodeMap::new(&memory, snapshot.debug_info, core, context);
        let pid = halves().filter_map(halves::pid).next_back().or_else(|| code.pid(&memory));
        let mut dump = Self {
            process: ProcessId { pid, ..own_notes::process(&core.1) },
            memory,
            snapshot,
            waves: Vec::new(),
            code,
            problems,
            is_snapshot: own_notes::process(&core.1).pid.is_some(),
            tells_of_fault: false,
            decoded: RefCell::default(),
            searches: RefCell::default(),
        };
        dump.refuse_unknown_gpus()?;
        dump.read_waves(host.is_some() || core.1.header.machine != MACHINE);
        dump.tells_of_fault &= core.1.header.machine == MACHINE && !dump.is_snapshot;
        Ok((dump, host))
    }

    /// A GPU without queues, such as a node's integrated one, does not matter.
    fn refuse_unknown_gpus(&mut self) -> Result<(), String> {
        let Snapshot { gpus, queues, .. } = &self.snapshot;
        let is_used = |gpu: &usize| queues.is_empty() || queues.iter().any(|it| it.gpu == *gpu);
        let used = || (0..gpus.len()).filter(is_used).map(|gpu| &gpus[gpu]);
        let Some(unknown) = used().find(|gpu| gpu.family.is_none()) else { return Ok(()) };
        let refusal = format!("the waves of {} cannot be decoded; open it in ROCgdb", unknown.name);
        if used().all(|gpu| gpu.family.is_none()) {
            return Err(refusal);
        }
        self.problems.push(refusal);
        Ok(())
    }

    fn read_waves(&mut self, has_host: bool) {
        if !self.snapshot.runtime_is_up {
            return self
                .report("the runtime was not ready for debugging, so it has no waves".into());
        }
        let version = self.memory.u32(self.snapshot.debug_info);
        if let Some(version) = version.filter(|version| !CONTRACTS.contains(version)) {
            self.report(format!(
                "its runtime has debug interface {version}, and only 8 to 11 are known, so stop \
                 reasons and PCs may be wrong; check them in ROCgdb"
            ));
        }
        let damage: Vec<_> = (0..self.snapshot.queues.len())
            .flat_map(|queue| self.read_queue(queue, version.unwrap_or(*CONTRACTS.end())))
            .collect();
        let lacks_host = damage.iter().any(|it| matches!(it.1, Damage::Absent(Missing::NotDumped)));
        self.tells_of_fault = damage.iter().any(|it| matches!(it.1, Damage::Absent(_)));
        // What was cut off this file is not in another.
        let lacks_list =
            self.memory.array::<4>(self.snapshot.debug_info) == Err(Missing::NotDumped);
        if !has_host && (lacks_list || lacks_host) {
            let lost = if lacks_host { "the waves" } else { "the list of code objects" };
            self.report(format!(
                "this is the GPU's half of a core, and {lost} cannot be read without the host \
                 core; give the core that the kernel wrote for the same process too"
            ));
        }
        for (queue, damage) in damage {
            match damage {
                Damage::Absent(Missing::NotDumped) if !has_host => {}
                Damage::Absent(why) => {
                    self.report(format!("some waves of queue {queue} are {why}"))
                }
                Damage::Inconsistent => self.report(format!(
                    "a save area of queue {queue} is damaged, so its waves are not shown"
                )),
            }
        }
    }

    /// Returns the queue's id with whatever could not be read.
    fn read_queue(&mut self, index: usize, version: u32) -> Vec<(u32, Damage)> {
        let queue = self.snapshot.queues[index];
        let gpu = &self.snapshot.gpus[queue.gpu];
        let Some(family) = gpu.family.filter(|_| queue.has_waves) else { return Vec::new() };
        let contract = Contract { version, identifies_waves: gpu.identifies_waves };
        let mut damage = Vec::new();
        for xcc in 0..gpu.xcc_count {
            let area =
                queue.save_area.wrapping_add(u64::from(xcc) * u64::from(queue.save_area_size));
            let records = save_area::records(&self.memory, family, area, queue.save_area_size, xcc);
            let records = records.map_err(|why| damage.push((queue.id, why))).unwrap_or_default();
            let mut absence = None;
            for record in records.into_iter().take(MOST_WAVES - self.waves.len()) {
                match Wave::read(&self.memory, index, family, record, contract) {
                    Ok(wave) => self.waves.push(wave),
                    Err(why) => absence = Some(why),
                }
            }
            damage.extend(absence.map(|why| (queue.id, Damage::Absent(why))));
        }
        damage
    }

    fn report(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn gpu_of(&self, wave: &Wave) -> usize {
        self.snapshot.queues[wave.queue].gpu
    }

    fn object_at(&self, address: u64) -> Option<&Loaded> {
        self.code.object_at(&self.memory, address)
    }

    fn registers_of<'a>(&'a self, wave: &'a Wave) -> Registers<'a> {
        Registers { memory: &self.memory, wave }
    }

    fn dispatch(&self, wave: &Wave) -> Option<Dispatch> {
        Dispatch::in_slot(&self.memory, &self.snapshot.queues[wave.queue], wave.identity?.ring_slot)
    }

    fn kernel_at(&self, address: u64) -> Option<Kernel> {
        let object = self.object_at(address)?;
        let function = object.function_at(address).filter(|function| object.is_kernel(function))?;
        Some(wavetrap_debuginfo::kernel(&function.symbol))
    }

    /// Without a dispatch, the kernel that its stack ends in.
    fn kernel_of(&self, wave: &Wave) -> Option<Kernel> {
        let entry = self.dispatch(wave).and_then(|dispatch| dispatch.entry);
        self.kernel_at(entry.or_else(|| self.stack(wave, wave.instruction()).pop())?)
    }

    /// Waves are numbered from 1, as AMD's debugger library numbers them.
    fn place_of(&self, thread: Thread) -> Fields {
        let wave = &self.waves[thread.unit];
        let work_item = || {
            self.dispatch(wave)?.work_item(wave.identity?, wave.record.shape.lanes, thread.lane?)
        };
        let has_xccs = self.snapshot.gpus[self.gpu_of(wave)].xcc_count > 1;
        wave_fields(thread.unit as u64 + 1, wave.identity)
            .with_known("xcc", has_xccs.then_some(wave.record.xcc))
            .with_known("thread", work_item())
    }
}
