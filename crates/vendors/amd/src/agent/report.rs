//! One process's waves, folded as they arrive: a report can have thousands, of 200 KB each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetrap_model::{
    Event, Facts, Fields, Frame, Frames, HeldPointer, Kernel, Kind, Sample, Value, Witness,
};

use super::wave::PrintedWave;
use crate::VENDOR;
use crate::isa::{Candidate, Class};
use crate::stop::{self, MASKED_OFF, Reasons, may_be_address};

/// Kernel, reasons, PC, and whether it is at a barrier.
type Key = (Option<Kernel>, Reasons, u64, bool);

/// Waves that are alike.
#[derive(Debug)]
struct Group {
    first: PrintedWave,
    waves: u64,
    active_lanes: u64,
    masked_lanes: u64,
    units: Vec<Fields>,
    pointers: Vec<HeldPointer>,
}

#[derive(Debug, Default)]
pub struct Report {
    groups: BTreeMap<Key, Group>,
    /// What releases up to ROCm 5.6 print before the waves.
    pub preamble: Option<Event>,
}

impl Report {
    /// Whether a wave's registers would be listed with its fault.
    pub fn wants_registers(&self, wave: &PrintedWave) -> bool {
        let is_alike =
            |group: &&Group| (group.first.pc, group.first.reasons) == (wave.pc, wave.reasons);
        wave.reasons.is_memory_fault()
            && self
                .groups
                .values()
                .find(is_alike)
                .is_none_or(|it| it.units.len() < Event::MOST_UNITS)
    }

    /// Returns whether it started a group.
    pub fn add(&mut self, mut wave: PrintedWave) -> bool {
        let Some(pc) = wave.pc else { return false };
        let unit = wave.number.map(|number| stop::wave_fields(number, wave.identity()));
        let unit = unit.map(|unit| stop::with_lanes(unit, wave.exec));
        let pointers = if wave.keeps_registers { wave.pointers(0) } else { Vec::new() };
        wave.forget_registers();
        // A wave whose mask was cut off counts as one thread, not as none.
        let active = wave.exec.map_or(1, u64::count_ones);
        let masked = wave.lanes.map_or(0, |lanes| lanes.saturating_sub(active));
        let key = (wave.kernel.clone(), wave.reasons, pc, wave.is_at_barrier());
        let group = self.groups.entry(key).or_insert_with(|| Group {
            first: wave,
            waves: 0,
            active_lanes: 0,
            masked_lanes: 0,
            units: Vec::new(),
            pointers: Vec::new(),
        });
        group.waves += 1;
        group.active_lanes += u64::from(active);
        group.masked_lanes += u64::from(masked);
        if let Some(unit) = unit.filter(|_| group.units.len() < Event::MOST_UNITS) {
            let index = group.units.len();
            group.pointers.extend(pointers.into_iter().map(|it| HeldPointer { unit: index, ..it }));
            group.units.push(unit);
        }
        group.waves == 1
    }

    pub fn finish(self, page: Option<u64>, facts: &mut Facts) {
        let mut faults: BTreeMap<_, Vec<&Group>> = BTreeMap::new();
        for ((kernel, reasons, pc, at_barrier), group) in &self.groups {
            if group.first.number.is_some() && facts.samples.len() < Facts::MOST_EVENTS {
                facts.samples.extend(group.samples(reasons.state(*at_barrier)));
            }
            if reasons.kind().is_some() {
                let place = (!reasons.is_memory_fault()).then_some(pc);
                faults.entry((kernel, reasons, place)).or_default().push(group);
            }
        }
        let mut events: Vec<Event> = faults.into_values().map(|it| fault(it, page)).collect();
        events.sort_by_key(|event| Reverse(event.unit_count));
        if let Some(preamble) = self.preamble {
            let is_alone = events.is_empty();
            match events.iter_mut().find(|event| event.kind == preamble.kind) {
                Some(event) => {
                    (event.address, event.address_is_page) =
                        (preamble.address, preamble.address_is_page);
                    event.message = preamble.message;
                }
                None if is_alone => events.push(preamble),
                None => {}
            }
        }
        let running = self.groups.values().filter(|group| group.first.number.is_some());
        if let Some(group) = running.max_by_key(|group| group.waves).filter(|_| events.is_empty()) {
            events.push(group.without_fault());
        }
        events.into_iter().for_each(|event| facts.add(event));
    }
}

impl Group {
    /// The handler of a trap steps over it. The agent of 2020 showed the PC on it.
    fn instruction(&self) -> u64 {
        let (wave, pc) = (&self.first, self.first.pc.unwrap_or(0));
        let before = pc.wrapping_sub(4);
        let is_past = wave.reasons.has(Reasons::ASSERT_TRAP | Reasons::TRAP)
            && wave.listing.class_at(before) == Some(Class::Trap);
        if is_past { before } else { pc }
    }

    /// The agent prints no call stack, but the heading names the kernel that the calls began in.
    fn frames(&self, pc: u64) -> Frames {
        let mut frames = vec![self.first.listing.frame(pc)];
        if let Some(kernel) = &self.first.kernel
            && frames[0].function.as_ref() != Some(&kernel.name)
        {
            let outermost = Frame { inferred: true, ..Frame::named(&kernel.name) };
            match frames[0].function {
                Some(_) => frames.push(outermost),
                None if !self.first.listing.is_in_function(pc) => frames.push(outermost),
                None => {
                    let function_offset = self.first.entry.and_then(|entry| pc.checked_sub(entry));
                    frames[0] = Frame { pc: Some(pc), function_offset, ..outermost };
                }
            }
        }
        frames.into()
    }

    fn samples(&self, state: Option<String>) -> impl Iterator<Item = Sample> {
        let sample = Sample {
            process: self.first.process.clone(),
            vendor: Some(VENDOR),
            kernel: self.first.kernel.clone(),
            state,
            frames: self.frames(self.instruction()),
            count: self.active_lanes,
            unit: self
                .first
                .number
                .map(|it| stop::wave_fields(it, self.first.identity()))
                .map(|unit| stop::with_lanes(unit, self.first.exec))
                .unwrap_or_default(),
            evidence: Some(self.first.evidence.clone()),
            ..Sample::default()
        };
        let mut masked =
            Sample { state: Some(MASKED_OFF.into()), count: self.masked_lanes, ..sample.clone() };
        masked.unit.remove("lanes");
        [sample, masked].into_iter().filter(|sample| sample.count != 0)
    }

    fn event(&self, kind: Kind, witness: Witness) -> Event {
        Event {
            vendor: Some(VENDOR),
            process: self.first.process.clone(),
            kernel: self.first.kernel.clone(),
            time: self.first.time,
            evidence: vec![self.first.evidence.clone()],
            ..Event::new(kind, witness)
        }
    }

    /// The agent prints all waves when it gets SIGQUIT, which is how a hang is looked at.
    fn without_fault(&self) -> Event {
        let mut event = self.event(Kind::Hang, Witness::Remark);
        event.message = Some("the debug agent found no fault: the waves were still running".into());
        event.infer("kind");
        event
    }
}

/// The place that most of the waves are at stands for all.
fn fault(mut groups: Vec<&Group>, page: Option<u64>) -> Event {
    groups.sort_by_key(|group| Reverse(group.waves));
    let (group, wave) = (groups[0], &groups[0].first);
    let stop_pc = wave.pc.unwrap_or(0);
    let mut event = group.event(Kind::DeviceException, Witness::Fault);
    wave.reasons.describe(stop_pc, &mut event);
    event.pc = Some(group.instruction());
    if wave.reasons.is_memory_fault() {
        let place_of = |pc| stop::place(&[wave.listing.frame(pc)], pc);
        // Only the registers of all the waves can show that an access did not touch the page.
        if groups.len() == 1 && group.waves == group.units.len() as u64 {
            (event.address, event.address_is_page) = (page, page.is_some());
        }
        let candidates = possible(wave.listing.candidates(), &group.pointers, event.address);
        stop::describe_search(stop_pc, &candidates, place_of, &mut event);
        let count =
            |it: &&Group| (stop::place(&it.frames(it.instruction()), it.instruction()), it.waves);
        stop::describe_spread(groups.iter().map(count), &mut event);
    }
    event.frames = group.frames(event.pc.unwrap_or(stop_pc));
    let is_kernel = event.kernel.is_none() && wave.listing.is_in_function(group.instruction());
    if let Some(function) = wave.listing.function.as_deref().filter(|_| is_kernel) {
        event.kernel = Some(super::wave::kernel(function));
        event.infer("kernel");
    }
    if let Some(uri) = &wave.listing.uri {
        event.details.set("code_object", Value::from(uri.as_str()));
    }
    if wave.number.is_none() {
        event.detail = None;
        event
            .note("The last listing lacks its heading, and is taken to be of a wave that faulted.");
        return event;
    }
    event.unit_count = groups.iter().map(|group| group.waves).sum();
    event.units.clone_from(&group.units);
    event.pointers.clone_from(&group.pointers);
    event
}

/// Without the accesses whose registers show that they did not touch the page that faulted.
pub fn possible(
    mut accesses: Vec<Candidate>,
    held: &[HeldPointer],
    page: Option<u64>,
) -> Vec<Candidate> {
    let misses = |access: &Candidate| {
        let register = access.memory.operand.filter(|_| access.is_intact)?.to_string();
        let lanes = held.iter().filter(|it| it.register == register).flat_map(|it| &it.values);
        let page = page.filter(|page| may_be_address(*page))?;
        // A wide access may start in the page before.
        let distances = lanes.map(|(_, address)| address.wrapping_add(16).wrapping_sub(page));
        distances.min().filter(|least| *least >= 4096 + 16)
    };
    accesses.retain(|access| misses(access).is_none());
    accesses
}
