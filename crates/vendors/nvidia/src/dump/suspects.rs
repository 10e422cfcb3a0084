//! Which lanes of a faulting warp stand out.
//!
//! The hardware marks every active lane, and records no data address. The instruction's address
//! registers remain, unless something overwrote them before the warp stopped, so this is a guess.

use wavetrap_model::{Event, Fields, Kind, RankSet, Value, note};

use super::Dump;
use super::rows::{Lane, kind};
use crate::sass::{Guard, Operand};

/// An address is far if it is this far from the median, and many times as far as most lanes are.
const FAR: u64 = 1 << 20;
const MANY_TIMES: u64 = 1000;

impl Dump {
    /// A lane that a bounds check has masked holds a bad address, and never uses it.
    pub(super) fn lanes_passing(&self, warp: usize, guard: Guard) -> u32 {
        let passes = |lane: &Lane| {
            let predicates = self.words(self.tables.lane_leaf(kind::PREDICATES, warp, lane));
            matches!(predicates.get(guard.predicate), Some(Ok(word)) if (*word != 0) == guard.value)
        };
        self.tables.lanes(warp).filter(passes).fold(0, |mask, lane| mask | lane.bit())
    }

    pub(super) fn name_suspects(
        &self,
        event: &mut Event,
        warp: usize,
        mask: u32,
        operand: Operand,
    ) {
        let lanes = self.tables.lanes(warp).filter(|lane| lane.bit() & mask != 0);
        let with_address = |lane: Lane| {
            let base = self.register_pair(warp, &lane, operand.register)?;
            Some((lane, base.wrapping_add_signed(operand.displacement)))
        };
        let lanes: Vec<(Lane, u64)> = lanes.filter_map(with_address).collect();
        let addresses: Vec<u64> = lanes.iter().map(|lane| lane.1).collect();
        let Some((suspects, reason)) = self.suspects(event.kind, &addresses, operand.width) else {
            return;
        };
        let (first, address) = lanes[suspects[0]];
        let ids: RankSet = suspects.iter().map(|index| lanes[*index].0.id).collect();
        let registers = format!("R{}:R{}", operand.register + 1, operand.register);
        let thread = Value::from(first.thread);
        let others = match suspects.len() {
            1 => String::new(),
            count => format!(", the first of {count} such lanes,"),
        };
        event.note(note!(Event::GUESSED_POINTER, "Inferred from {registers}: thread {thread} in lane {lane}{others} used address {address}, {reason}.", registers = own(&registers), thread = own(&thread), lane = own(first.id), others = own(others), address = hex(address), reason = own(reason)));
        let suspect = Fields::new()
            .with("lanes", ids.to_string())
            .with("thread", thread)
            .with("registers", registers)
            .with("address", Value::Hex(address));
        event.details.set("inferred_suspect", suspect);
    }

    /// Indexes into `addresses`, and what is odd about them.
    fn suspects(
        &self,
        kind: Kind,
        addresses: &[u64],
        width: Option<u64>,
    ) -> Option<(Vec<usize>, String)> {
        let those = |is_odd: &dyn Fn(u64) -> bool, reason: &str| {
            let odd: Vec<usize> =
                (0..addresses.len()).filter(|at| is_odd(addresses[*at])).collect();
            // If all are odd, the registers may as well hold something else by now.
            (!odd.is_empty() && odd.len() < addresses.len()).then(|| (odd, reason.to_owned()))
        };
        match kind {
            Kind::MisalignedAddress => width.and_then(|width| {
                those(
                    &|address| !address.is_multiple_of(width),
                    &format!("which is not a multiple of {width}"),
                )
            }),
            Kind::IllegalAddress => those(
                &|address| self.global_range(address).is_none(),
                "which is outside all of the GPU memory in the dump",
            )
            .or_else(|| {
                let (median, usual) = spread(addresses)?;
                let limit = usual.saturating_mul(MANY_TIMES).max(FAR);
                those(&|address| address.abs_diff(median) > limit, "far from the other lanes'")
            }),
            _ => None,
        }
    }
}

/// The median, and the distance from it within which three quarters of the addresses lie.
fn spread(addresses: &[u64]) -> Option<(u64, u64)> {
    let mut sorted = addresses.to_vec();
    sorted.sort_unstable();
    let median = *sorted.get(sorted.len() / 2)?;
    sorted.iter_mut().for_each(|address| *address = address.abs_diff(median));
    sorted.sort_unstable();
    Some((median, sorted[sorted.len() * 3 / 4]))
}
