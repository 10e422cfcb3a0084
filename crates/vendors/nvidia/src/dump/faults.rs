//! Finding the faults in a dump.
//!
//! A memory fault arrives late: by then the warp has run on, or exited. The error PC is the
//! instruction to blame, while the call stack belongs to the lane's own PC.

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Event, Fault, Fields, Frame, Kind, RankSet, RelatedStack, Thread, Value, Witness, note,
};

use super::Dump;
use super::code::Scope;
use super::rows::{Lane, Sm};
use crate::VENDOR;
use crate::exception::Exception;

/// One warp that stopped, or one SM whose faulting warp is gone.
#[derive(Clone, Copy)]
pub struct Stop {
    pub sm: usize,
    /// With the mask of the lanes concerned.
    pub warp: Option<(usize, u32)>,
    /// `None` for a trap.
    pub exception: Option<Exception>,
    pub error_pc: Option<u64>,
}

impl Dump {
    /// Warps with an exception, then SMs that none of those explains. Traps count only on a device
    /// with neither, since a fault may break the other warps too.
    pub(super) fn find_stops(&self) -> Vec<Stop> {
        let tables = &self.tables;
        let warps = 0..tables.warps.rows.len();
        let mut stops: Vec<Stop> = warps.clone().filter_map(|warp| self.exception(warp)).collect();
        let mut explained = vec![false; tables.sms.rows.len()];
        stops.iter().for_each(|stop| explained[stop.sm] = true);
        for (sm, &Sm { exception, error_pc, .. }) in tables.sms.rows.iter().enumerate() {
            if exception.is_some() && !explained[sm] {
                stops.push(Stop { sm, warp: None, exception, error_pc });
            }
        }
        let mut faulted = vec![false; tables.devices.rows.len()];
        stops.iter().for_each(|stop| faulted[tables.sms[stop.sm].device] = true);
        for warp in
            warps.filter(|it| tables.warps[*it].broken && !faulted[tables.sm_of(*it).device])
        {
            let (sm, lanes) = (tables.block_of(warp).sm, tables.warps[warp].active_lanes);
            stops.push(Stop { sm, warp: Some((warp, lanes)), exception: None, error_pc: None });
        }
        stops
    }

    fn exception(&self, warp: usize) -> Option<Stop> {
        let (row, sm) = (&self.tables.warps[warp], self.tables.block_of(warp).sm);
        let (mut exception, mut lanes) = (None, 0);
        for lane in self.tables.lanes(warp).filter(|lane| lane.exception.is_some()) {
            exception = exception.or(lane.exception);
            lanes |= lane.bit();
        }
        if exception.is_none() {
            row.error_pc?;
            exception = self.tables.sms[sm].exception.or(Some(Exception::UNKNOWN));
            lanes = row.active_lanes;
        }
        Some(Stop { sm, warp: Some((warp, lanes)), exception, error_pc: row.error_pc })
    }

    fn first_lane(&self, stop: &Stop) -> Option<(usize, Lane)> {
        let (warp, mask) = stop.warp?;
        Some((warp, self.tables.lanes(warp).find(|lane| lane.bit() & mask != 0)?))
    }

    pub(super) fn group_faults(&self) -> Vec<Fault> {
        let mut faults: Vec<Fault> = Vec::new();
        let mut known = FxHashMap::default();
        for stop in self.stops() {
            let mut stack = Vec::from_iter(stop.error_pc);
            // Every assertion fails at one PC, in the driver's code: the callers tell them apart.
            let is_assertion = stop.exception.is_some_and(|it| it.kind() == Kind::DeviceAssert);
            if let Some((warp, lane)) = self.first_lane(stop)
                && (is_assertion || stack.is_empty())
            {
                self.tables.stack(warp, &lane, &mut stack);
            }
            let key = (self.tables.sms[stop.sm].device, stop.exception, stack);
            let index = *known.entry(key).or_insert_with(|| {
                faults.push(Fault { event: self.describe(stop), units: Vec::new() });
                faults.len() - 1
            });
            faults[index].event.add_unit(self.stop_coordinates(stop));
            let unit = |(warp, lanes)| (warp, Some(self.lanes_that_ran(stop, warp, lanes).into()));
            faults[index].units.extend(stop.warp.map(unit));
        }
        faults
    }

    /// Those of `lanes` that the faulting instruction's predicate let through. If none did, the
    /// predicate has been overwritten since.
    fn lanes_that_ran(&self, stop: &Stop, warp: usize, lanes: u32) -> u32 {
        let passing = || {
            let place =
                self.code.place(self.grid_scope(self.tables.grid_of(warp)?), stop.error_pc?)?;
            let instruction =
                place.cubin.instruction(place.address).filter(|_| !place.ambiguous)?;
            instruction.access()?;
            Some(lanes & self.lanes_passing(warp, instruction.guard()?))
        };
        passing().filter(|passing| *passing != 0).unwrap_or(lanes)
    }

    fn stop_coordinates(&self, stop: &Stop) -> Fields {
        let Some((warp, mask)) = stop.warp else {
            return Fields::new().with("sm", self.tables.sms[stop.sm].id);
        };
        let lanes = RankSet::from_mask(mask.into());
        let lane = mask.is_power_of_two().then(|| mask.trailing_zeros());
        self.thread_coordinates(Thread { unit: warp, lane })
            .with_known("lanes", (mask != 0).then(|| lanes.to_string()))
    }

    fn describe(&self, stop: &Stop) -> Event {
        let sm = &self.tables.sms[stop.sm];
        let mut event = new_event(stop.exception);
        event.device = self.device_fields(sm.device);
        event.message = sm.exception_text.and_then(|offset| self.tables.string(offset));
        event.details.complete(&self.dump_details(sm.device));
        if let Some(block) = sm.target_block {
            event.note(note!(
                "nvidia.target-block",
                "The access was aimed at block {block}.",
                block = own(Value::from(block))
            ));
        }
        let grid = stop.warp.and_then(|(warp, _)| self.tables.grid_of(warp));
        if let Some(grid) = grid {
            event.kernel = self.grid_kernel(grid);
            event.details.set("grid_size", self.tables.grids[grid].size);
            event.details.set("block_size", self.tables.grids[grid].block_size);
        }
        let scope = grid.map_or(Scope { device: sm.device, image: None }, |it| self.grid_scope(it));
        if let Some(pc) = stop.error_pc {
            self.blame(&mut event, scope, pc, stop.warp);
        }
        match (self.first_lane(stop), stop.warp) {
            (Some((warp, lane)), _) => self.add_lane(&mut event, scope, warp, &lane),
            (None, Some(_)) => {}
            (None, None) if self.tables.truncated => {
                event.note("The thread is unknown: its warp had exited, or was cut off the dump.");
            }
            (None, None) => event.note(
                "The warp had exited when the fault arrived, so its block and thread are unknown.",
            ),
        }
        event
    }

    /// Fills in what the error PC tells.
    pub(super) fn blame(
        &self,
        event: &mut Event,
        scope: Scope,
        pc: u64,
        warp: Option<(usize, u32)>,
    ) {
        event.pc = Some(pc);
        event.frames = self.frames_at(scope, pc, None).into();
        let Some(place) = self.code.place(scope, pc) else { return };
        if event.kernel.is_none() {
            let kernel = place.cubin.kernel_at(place.address);
            event.kernel = kernel.map(|symbol| wavetrap_debuginfo::kernel(symbol.name));
        }
        if place.ambiguous {
            return ["kernel", "source", "frames"].into_iter().for_each(|field| event.infer(field));
        }
        let is_access = matches!(event.kind, Kind::IllegalAddress | Kind::MisalignedAddress);
        let Some(instruction) = place.cubin.instruction(place.address).filter(|_| is_access) else {
            return;
        };
        event.access = instruction.access();
        if let (Some((warp, mask)), Some(operand)) = (warp, instruction.operand()) {
            let mask =
                instruction.guard().map_or(mask, |guard| mask & self.lanes_passing(warp, guard));
            self.name_suspects(event, warp, mask, operand);
        }
    }

    /// Adds what the lane's own PC and call stack tell.
    fn add_lane(&self, event: &mut Event, scope: Scope, warp: usize, lane: &Lane) {
        let mut pcs = Vec::new();
        self.tables.stack(warp, lane, &mut pcs);
        let levels = self.levels(warp, lane);
        let Some(error_pc) = event.pc else {
            (event.pc, event.frames) = (Some(lane.pc), levels.concat().into());
            if !matches!(event.kind, Kind::Trap | Kind::DeviceAssert) {
                ["pc", "source"].into_iter().for_each(|field| event.infer(field));
                event.note("The dump has no error PC: the fault is at or before the line shown.");
            }
            return;
        };
        let blamed = self.code.place(scope, error_pc);
        let in_blamed_function = |level: usize| {
            let place = self.code.place(scope, pcs[level].wrapping_sub(u64::from(level > 0)));
            match (&blamed, place) {
                (Some(blamed), Some(place)) => place.is_in_function_of(blamed),
                (blamed, place) => level == 0 && blamed.is_none() && place.is_none(),
            }
        };
        match (0..pcs.len()).find(|level| in_blamed_function(*level)) {
            Some(level) => {
                let own = match blamed {
                    Some(_) => event.frames.to_vec(),
                    None => vec![without_code(&levels[0][0], lane, error_pc)],
                };
                event.frames = [own, levels[level + 1..].concat()].concat().into();
            }
            None => {
                event.note("The warp left this function before it stopped, so the callers differ.");
                let frames = levels.concat().into();
                event.related.push(RelatedStack { label: "stopped_at", frames });
            }
        }
        if lane.pc != error_pc {
            event.details.set("lane_pc", Value::Hex(lane.pc));
        }
    }
}

pub fn new_event(exception: Option<Exception>) -> Event {
    let mut event = Event::new(exception.map_or(Kind::Trap, Exception::kind), Witness::Fault);
    event.vendor = Some(VENDOR);
    event.detail = exception.map(Exception::name);
    event.details = Fields::new().with_known("exception", exception.map(|it| it.0));
    event
}

/// The frame at `pc`, taking it to be in the same function as the lane, of which there is no code.
fn without_code(lanes_frame: &Frame, lane: &Lane, pc: u64) -> Frame {
    let function_offset = pc.checked_sub(lane.pc.wrapping_sub(lane.function_offset));
    Frame { pc: Some(pc), function_offset, inferred: pc != lane.pc, ..lanes_frame.clone() }
}
