//! A core as the analysis and the prompt see it. Its units are waves.

use wavetrap_model::{
    Address, Argument, Event, Fault, Fields, Frame, Missing, ProcessId, Register, Target, Thread,
    ThreadStack, Unit,
};

use super::wave::Wave;
use super::{Dump, dispatch};
use crate::VENDOR;
use crate::chip::Family;
use crate::isa::Class;
use crate::stop::MASKED_OFF;

/// ROCgdb's names.
const SPACES: [&str; 5] = ["global", "generic", "local", "private_lane", "private_wave"];
/// How many of the accesses that may have faulted give a lane's addresses.
const MOST_OPERANDS: usize = 4;

impl Dump {
    /// The last wave of a work-group may have fewer work-items than lanes.
    fn lanes(&self, wave: &Wave) -> u64 {
        let lanes = wave.record.shape.lanes;
        let launched = wave.identity.zip(self.dispatch(wave));
        let count = launched.map_or(lanes, |(identity, it)| it.lane_count(identity, lanes));
        u64::MAX.checked_shr(64 - count).unwrap_or(0) | wave.exec()
    }

    fn is_at_barrier(&self, wave: &Wave) -> bool {
        wave.has_barrier_bit()
            || (wave.family == Family::Gfx12
                && self.class_at(wave, wave.pc) == Some(Class::Barrier))
    }

    pub(super) fn read_local(
        &self,
        wave: &Wave,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Missing> {
        let size = wave.record.shape.lds_bytes.into();
        self.read_within(wave.record.lds.map(|start| (start, size)), offset, into)
    }

    pub(super) fn read_scratch(
        &self,
        wave: &Wave,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Missing> {
        let queue = &self.snapshot.queues[wave.queue];
        let slot = dispatch::scratch(&self.memory, &self.snapshot.gpus[queue.gpu], queue, wave);
        let own_start = self.registers_of(wave).scratch_base();
        self.read_within(slot.map(|(start, size)| (own_start.unwrap_or(start), size)), offset, into)
    }

    /// The lanes' private memories are interleaved word by word.
    fn read_private(&self, owner: Thread, offset: u64, into: &mut [u8]) -> Result<(), Missing> {
        let wave = self.waves.get(owner.unit).ok_or(Missing::NotDumped)?;
        let lanes = wave.record.shape.lanes;
        let lane = owner.lane.filter(|lane| *lane < lanes);
        let lane = lane.ok_or_else(|| Missing::Unsupported("private memory of no lane".into()))?;
        let offset = u64::from(u32::try_from(offset).map_err(|_| Missing::NotDumped)?);
        (offset..).zip(into.chunks_mut(1)).try_for_each(|(at, byte)| {
            self.read_scratch(
                wave,
                (at / 4 * u64::from(lanes) + u64::from(lane)) * 4 + at % 4,
                byte,
            )
        })
    }

    fn read_within(
        &self,
        block: Option<(u64, u64)>,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Missing> {
        let fits = |(_, size): &(u64, u64)| offset.saturating_add(into.len() as u64) <= *size;
        let (start, _) = block.filter(fits).ok_or(Missing::NotDumped)?;
        self.memory.read(start.wrapping_add(offset), into)
    }
}

impl Target for Dump {
    fn vendor(&self) -> &'static str {
        VENDOR
    }

    fn process(&self) -> ProcessId {
        self.process.clone()
    }

    fn devices(&self) -> Vec<Fields> {
        self.snapshot.gpus.iter().map(|gpu| gpu.fields()).collect()
    }

    fn unit_count(&self) -> usize {
        self.waves.len()
    }

    fn unit(&self, unit: usize) -> Unit {
        let wave = &self.waves[unit];
        let lanes = Some(self.lanes(wave));
        Unit { device: Some(self.gpu_of(wave)), kernel: self.kernel_of(wave), lanes }
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        self.place_of(thread)
    }

    fn faults(&self) -> Vec<Fault> {
        self.all_faults()
    }

    /// A lane that is masked off has no PC of its own: it goes where its wave goes.
    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for (unit, wave) in self.waves.iter().enumerate() {
            let pcs = self.stack(wave, wave.instruction());
            let state = wave.reasons.state(self.is_at_barrier(wave));
            let masks = [
                (wave.exec(), state.as_deref()),
                (self.lanes(wave) & !wave.exec(), Some(MASKED_OFF)),
            ];
            for (mask, state) in masks.into_iter().filter(|(mask, _)| *mask != 0) {
                let thread = Thread { unit, lane: Some(mask.trailing_zeros()) };
                let count = mask.count_ones().into();
                visit(ThreadStack { thread, count, lanes: Some(mask), pcs: &pcs, state });
            }
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        let wave = &self.waves[thread.unit];
        self.frames_from(wave, wave.instruction())
    }

    fn registers(&self, thread: Thread) -> Vec<Register> {
        self.registers_of(&self.waves[thread.unit]).list(thread.lane)
    }

    /// An access with a scalar base or an offset has its address in no one pair, so the sums that
    /// the suspect instructions form are among them.
    fn pointers(&self, thread: Thread) -> Vec<(String, u64)> {
        let wave = &self.waves[thread.unit];
        let registers = self.registers_of(wave);
        let mut pointers = registers.pointers(thread.lane);
        if let Some(lane) = thread.lane.filter(|_| wave.reasons.is_memory_fault()) {
            let candidates = self.search(wave);
            for operand in candidates.iter().filter_map(|it| it.memory.operand).take(MOST_OPERANDS)
            {
                let pointer = registers.address(operand, lane).map(|it| (operand.to_string(), it));
                pointers.extend(pointer.filter(|pointer| !pointers.contains(pointer)));
            }
        }
        pointers
    }

    fn reconsider(&self, unit: usize, faulted: std::ops::Range<u64>, event: &mut Event) {
        self.blame_by_address(&self.waves[unit], faulted, event);
    }

    fn arguments(&self, unit: usize) -> Vec<Argument> {
        let dispatch = self.dispatch(&self.waves[unit]);
        dispatch.and_then(|dispatch| self.dispatch_arguments(&dispatch)).unwrap_or_default()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &SPACES
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        let Address { space, owner, offset } = address;
        let wave = || self.waves.get(owner.unit).ok_or(Missing::NotDumped);
        match space {
            "global" => self.memory.read(offset, into),
            "local" => self.read_local(wave()?, offset, into),
            "private_lane" => self.read_private(owner, offset, into),
            "private_wave" => self.read_scratch(wave()?, offset, into),
            "generic" => {
                let gpu = &self.snapshot.gpus[self.gpu_of(wave()?)];
                let is_in =
                    |(first, last): (u64, u64)| first != 0 && (first..=last).contains(&offset);
                match (is_in(gpu.lds_aperture), is_in(gpu.scratch_aperture)) {
                    (true, _) => self.read_local(wave()?, offset & 0xffff_ffff, into),
                    (_, true) => self.read_private(owner, offset & 0xffff_ffff, into),
                    _ => self.memory.read(offset, into),
                }
            }
            _ => Err(Missing::Unsupported(format!("the memory space {space}"))),
        }
    }

    fn problems(&self) -> Vec<String> {
        [self.problems.clone(), self.code.problems()].concat()
    }
}
