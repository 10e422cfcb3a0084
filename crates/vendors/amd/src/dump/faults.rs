//! The failures in a core: those of waves, and where no wave shows one, those of queues and GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use wavetrap_model::{Event, Fault, Fields, Kind, RankSet, Thread, Value, Witness, note};

use super::Dump;
use super::code::Loaded;
use super::dispatch::Dispatch;
use super::wave::Wave;
use crate::VENDOR;
use crate::isa::{self, Candidate};
use crate::stop::{self, may_be_address};

/// The driver's codes that are failures. An exception word has bit `code - 1`.
const EXCEPTIONS: [(u32, &str, Kind); 17] = [
    (5, "memory violation", Kind::IllegalAddress),
    (6, "aperture violation", Kind::IllegalAddress),
    (4, "illegal instruction", Kind::IllegalInstruction),
    (3, "math error", Kind::Arithmetic),
    (2, "trap", Kind::Trap),
    (1, "wave abort", Kind::DeviceException),
    (16, "bad dispatch dimensions", Kind::DeviceException),
    (17, "bad LDS size", Kind::DeviceException),
    (18, "bad kernel code", Kind::DeviceException),
    (20, "unsupported packet", Kind::DeviceException),
    (21, "bad work-group size", Kind::DeviceException),
    (22, "too many registers", Kind::DeviceException),
    (23, "unsupported vendor packet", Kind::DeviceException),
    (30, "preemption error", Kind::DeviceException),
    (33, "device memory violation", Kind::IllegalAddress),
    (34, "RAS error", Kind::EccUncorrectable),
    (35, "fatal halt", Kind::DeviceException),
];
/// These are failures of the packet at the read index, which started no wave.
const PACKET_ERRORS: std::ops::RangeInclusive<u32> = 16..=23;

impl Dump {
    pub(super) fn all_faults(&self) -> Vec<Fault> {
        let mut classes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (unit, wave) in self.waves.iter().enumerate() {
            if wave.reasons.kind().is_some() {
                let place = (!wave.reasons.is_memory_fault()).then_some(wave.pc);
                let key = (self.gpu_of(wave), self.kernel_of(wave), wave.reasons, place);
                classes.entry(key).or_default().push(unit);
            }
        }
        let mut faults: Vec<Fault> = classes.values().map(|units| self.wave_fault(units)).collect();
        faults.sort_by_key(|fault| Reverse(fault.units.len()));
        for gpu in 0..self.snapshot.gpus.len() {
            let has_waves = classes.keys().any(|key| key.0 == gpu);
            faults.extend(self.driver_faults(gpu, has_waves));
        }
        if faults.is_empty() && self.tells_of_fault {
            faults.extend(self.unseen_fault());
        }
        faults
    }

    fn unseen_fault(&self) -> Option<Fault> {
        let queues = &self.snapshot.queues;
        let gpu = queues.first()?.gpu;
        let mut event = self.new_event(gpu, Kind::DeviceException);
        if queues.iter().any(|queue| queue.gpu != gpu) {
            event.device = Fields::new();
        }
        event.headline = Some(note!("amd.unseen", "{who} had a fault on the device"));
        event.note("The runtime writes a GPU core only at a fault. The waves that would show it are in the host's core.");
        event.infer("kind");
        Some(Fault { event, units: Vec::new() })
    }

    fn new_event(&self, gpu: usize, kind: Kind) -> Event {
        let device = self.snapshot.gpus[gpu].fields();
        Event { vendor: Some(VENDOR), device, ..Event::new(kind, Witness::Fault) }
    }

    /// The place that most of `units` are at stands for all.
    fn wave_fault(&self, units: &[usize]) -> Fault {
        let mut by_pc: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
        units.iter().for_each(|unit| by_pc.entry(self.waves[*unit].pc).or_default().push(*unit));
        let mut places: Vec<Vec<usize>> = by_pc.into_values().collect();
        places.sort_by_key(|units| Reverse(units.len()));
        let wave = &self.waves[places[0][0]];
        let place_of = |pc| stop::place(&self.chain(pc), pc);

        let mut event = self.new_event(self.gpu_of(wave), Kind::DeviceException);
        wave.reasons.describe(wave.pc, &mut event);
        event.kernel = self.kernel_of(wave);
        event.pc = Some(wave.instruction());
        if wave.reasons.is_memory_fault() {
            let candidates = self.candidates(wave);
            stop::describe_search(wave.pc, &candidates, place_of, &mut event);
            if let Some(suspect) = candidates.first().and_then(|it| self.suspect(wave, it)) {
                event.details.set("inferred_suspect", suspect);
            }
            let count =
                |units: &Vec<usize>| (place_of(self.waves[units[0]].pc), units.len() as u64);
            stop::describe_spread(places.iter().map(count), &mut event);
        }
        event.frames = self.frames_from(wave, event.pc.unwrap_or(wave.pc)).into();
        if let Some(module) = self.object_at(wave.pc).and_then(Loaded::missing_file) {
            event.details.set("missing_code_object", module);
        }
        if let Some(dispatch) = self.dispatch(wave) {
            describe_dispatch(&dispatch, &mut event);
            if dispatch.argument_size != 0 && !self.memory.holds(dispatch.arguments) {
                event
                    .next_steps
                    .push("for the kernel's arguments, use `wavetrap run --rocm-agent`".into());
            }
        } else if wave.identity.is_none() {
            event.note("The waves do not record their work-group or dispatch.");
            event.next_steps.push("for work-groups and arguments, set HSA_ENABLE_DEBUG=1".into());
        }
        let units = places.concat();
        event.unit_count = units.len() as u64;
        event.units =
            units.iter().take(Event::MOST_UNITS).map(|it| self.stopped_unit(*it)).collect();
        let active = |unit: usize| (unit, Some(self.waves[unit].exec()).filter(|mask| *mask != 0));
        Fault { event, units: units.into_iter().map(active).collect() }
    }

    fn stopped_unit(&self, unit: usize) -> Fields {
        let exec = self.waves[unit].exec();
        let lane = (exec.count_ones() == 1).then(|| exec.trailing_zeros());
        stop::with_lanes(self.place_of(Thread { unit, lane }), Some(exec))
    }

    pub(super) fn search(&self, wave: &Wave) -> Rc<[Candidate]> {
        let search = || {
            let code = self.instructions(wave, wave.pc).unwrap_or_default();
            isa::accesses_in_flight(&code, wave.pc).into()
        };
        self.searches.borrow_mut().entry(wave.pc).or_insert_with(search).clone()
    }

    /// The accesses that may have faulted, the likeliest first. One whose every lane points into
    /// memory that the dump holds is unlikely to be it, unless those registers were written since.
    fn candidates(&self, wave: &Wave) -> Vec<Candidate> {
        let mut candidates = self.search(wave).to_vec();
        if candidates.len() > 1 {
            let (registers, lanes) = (self.registers_of(wave), RankSet::from_mask(wave.exec()));
            let is_mapped = |operand, lane| {
                registers.address(operand, lane).is_some_and(|address| self.memory.holds(address))
            };
            candidates.sort_by_cached_key(|candidate| {
                let is_sound = |operand| lanes.iter().all(|lane| is_mapped(operand, lane));
                let operand = candidate.memory.operand.filter(|_| candidate.is_intact);
                (operand.is_some_and(is_sound), !candidate.awaited)
            });
        }
        candidates
    }

    /// The address that an access used, for when no log tells which page faulted.
    fn suspect(&self, wave: &Wave, access: &Candidate) -> Option<Fields> {
        let operand = access.memory.operand.filter(|_| access.is_intact)?;
        let address = |lane| Some((lane, self.registers_of(wave).address(operand, lane)?));
        let mut lanes: Vec<_> =
            RankSet::from_mask(wave.exec()).iter().filter_map(address).collect();
        // A small dump lacks even the buffers that are sound.
        let arguments = self.dispatch(wave).and_then(|it| self.dispatch_arguments(&it));
        let mut pointers = arguments.iter().flatten().filter_map(|argument| argument.pointer);
        let has_buffers = !self.is_snapshot && pointers.any(|it| self.memory.holds(it));
        let is_bad =
            |address| !may_be_address(address) || (has_buffers && !self.memory.holds(address));
        // A flat address may be in an aperture, which is no memory of the dump's.
        lanes.retain(|(_, address)| {
            is_bad(*address) && !(access.memory.flat && *address >> 48 != 0)
        });
        let suspect = Fields::new().with("address", Value::Hex(lanes.first()?.1));
        let lanes: RankSet = lanes.iter().map(|(lane, _)| *lane).collect();
        Some(suspect.with("lanes", lanes.to_string()).with("registers", operand.to_string()))
    }

    /// Of several unfinished accesses, blames one that points into what `faulted`.
    pub(super) fn blame_by_address(&self, wave: &Wave, faulted: Range<u64>, event: &mut Event) {
        let (registers, lanes) = (self.registers_of(wave), RankSet::from_mask(wave.exec()));
        let hits = |operand| {
            lanes.iter().any(|lane| {
                registers.address(operand, lane).is_some_and(|it| faulted.contains(&it))
            })
        };
        let all = self.search(wave);
        let mut matching = all.to_vec();
        matching.retain(|candidate| candidate.memory.operand.is_some_and(hits));
        matching.sort_by_key(|candidate| !candidate.is_intact);
        if !wave.reasons.is_memory_fault() || matching.is_empty() || matching.len() == all.len() {
            return;
        }
        let place_of = |pc| stop::place(&self.chain(pc), pc);
        stop::describe_match(wave.pc, &matching, place_of, event);
        event.frames = self.frames_from(wave, matching[0].address).into();
    }

    fn driver_faults(&self, gpu: usize, has_waves: bool) -> Vec<Fault> {
        let queues = self.snapshot.queues.iter().filter(|queue| queue.gpu == gpu);
        let words = queues.map(|queue| (queue.exceptions, Some(queue)));
        let mut faults: Vec<Fault> = Vec::new();
        for (word, queue) in words.chain([(self.snapshot.gpus[gpu].exceptions, None)]) {
            // A wave's failure is flagged on its queue and its GPU as well.
            let is_news = |&&(code, _, kind): &&(u32, &str, Kind)| {
                let is_own = PACKET_ERRORS.contains(&code) || kind == Kind::EccUncorrectable;
                let is_told = has_waves || (queue.is_none() && !faults.is_empty());
                word >> (code - 1) & 1 == 1 && (is_own || !is_told)
            };
            let Some(&(code, name, kind)) = EXCEPTIONS.iter().find(is_news) else { continue };
            let mut event = self.new_event(gpu, kind);
            event.detail = Some(name.to_owned());
            event.hardware = kind == Kind::EccUncorrectable;
            event.details.set("exception", code);
            if let Some(queue) = queue {
                event.details.set("queue", queue.id);
            }
            if let Some(dispatch) = queue.and_then(|queue| Dispatch::oldest(&self.memory, queue)) {
                describe_dispatch(&dispatch, &mut event);
                event.kernel = dispatch.entry.and_then(|entry| self.kernel_at(entry));
                event.arguments = self.dispatch_arguments(&dispatch).unwrap_or_default();
                if !PACKET_ERRORS.contains(&code) {
                    event.infer("kernel");
                    event.note("No wave shows the fault: the kernel is the queue's oldest one.");
                }
            }
            faults.push(Fault { event, units: Vec::new() });
        }
        faults
    }
}

/// The packet counts its grid in work-items, and HIP in blocks.
fn describe_dispatch(dispatch: &Dispatch, event: &mut Event) {
    let blocks =
        [0, 1, 2].map(|axis| dispatch.grid_size[axis].div_ceil(dispatch.group_size[axis].max(1)));
    event.details.set("packet", dispatch.packet);
    event.details.set("grid_size", blocks);
    event.details.set("block_size", dispatch.group_size);
}
