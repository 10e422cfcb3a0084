//! Why a wave stopped, and what that says of the place. Dumps and the agent's logs share this.

use std::fmt;

use wavetrap_model::{Event, Fields, Frame, Kind, RankSet, Value, note};
use wavetrap_vendor::Vendor;

use crate::chip::{Family, bit, bits};
use crate::isa::Candidate;

/// By bit, as in AMD's debugger library.
const NAMES: [&str; 18] = [
    "BREAKPOINT",
    "WATCHPOINT",
    "SINGLE_STEP",
    "FP_INPUT_DENORMAL",
    "FP_DIVIDE_BY_0",
    "FP_OVERFLOW",
    "FP_UNDERFLOW",
    "FP_INEXACT",
    "FP_INVALID_OPERATION",
    "INT_DIVIDE_BY_0",
    "DEBUG_TRAP",
    "ASSERT_TRAP",
    "TRAP",
    "MEMORY_VIOLATION",
    "ADDRESS_ERROR",
    "ILLEGAL_INSTRUCTION",
    "ECC_ERROR",
    "FATAL_HALT",
];

pub const MASKED_OFF: &str = "masked off";
const MOST_LISTED: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reasons(pub u32);

impl Reasons {
    pub const BREAKPOINT: u32 = 1;
    pub const WATCHPOINT: u32 = 1 << 1;
    pub const SINGLE_STEP: u32 = 1 << 2;
    pub const DEBUG_TRAP: u32 = 1 << 10;
    pub const ASSERT_TRAP: u32 = 1 << 11;
    pub const TRAP: u32 = 1 << 12;
    pub const MEMORY_VIOLATION: u32 = 1 << 13;
    pub const ADDRESS_ERROR: u32 = 1 << 14;
    pub const ILLEGAL_INSTRUCTION: u32 = 1 << 15;
    pub const ECC_ERROR: u32 = 1 << 16;
    const FATAL_HALT: u32 = 1 << 17;
    const ARITHMETIC: u32 = 0x7f << 3;

    /// From the agent's `A|B`. A name from a later release still counts as a failure.
    pub fn parse(text: &str) -> Self {
        let bit = |name| match NAMES.iter().position(|known| *known == name) {
            Some(position) => 1 << position,
            None if name == "APERTURE_VIOLATION" => Self::ADDRESS_ERROR,
            None if matches!(name, "NONE" | "") => 0,
            None => 1 << NAMES.len(),
        };
        Self(text.split('|').map(str::trim).fold(0, |all, name| all | bit(name)))
    }

    pub fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }

    /// `None` if a debugger stopped the wave, and it did not fail.
    pub fn kind(self) -> Option<Kind> {
        let kinds = [
            (Self::ECC_ERROR, Kind::EccUncorrectable),
            (Self::MEMORY_VIOLATION | Self::ADDRESS_ERROR, Kind::IllegalAddress),
            (Self::ILLEGAL_INSTRUCTION, Kind::IllegalInstruction),
            (Self::ASSERT_TRAP, Kind::DeviceAssert),
            (Self::ARITHMETIC, Kind::Arithmetic),
            (Self::TRAP, Kind::Trap),
            (!(Self::FATAL_HALT - 1), Kind::DeviceException),
        ];
        kinds.into_iter().find(|(mask, _)| self.has(*mask)).map(|(_, kind)| kind)
    }

    /// The waves of one such fault stop at many PCs, each after the access.
    pub fn is_memory_fault(self) -> bool {
        self.kind() == Some(Kind::IllegalAddress)
    }

    /// What a group of such waves is doing.
    pub fn state(self, at_barrier: bool) -> Option<String> {
        match self.0 {
            0 => at_barrier.then(|| "waiting at a block barrier".to_owned()),
            _ => Some(format!("stopped by {self}")),
        }
    }

    pub fn describe(self, stop_pc: u64, event: &mut Event) {
        event.kind = self.kind().unwrap_or(Kind::DeviceException);
        event.detail = Some(self.to_string());
        event.hardware = self.has(Self::ECC_ERROR);
        event.details.set("reported_pc", Value::Hex(stop_pc));
        if matches!(event.kind, Kind::IllegalAddress | Kind::Arithmetic) {
            event.infer("pc");
            event.infer("source");
        }
        if event.kind == Kind::Arithmetic {
            event.note("The wave may have run on after the instruction that failed.");
        }
    }
}

impl fmt::Display for Reasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.iter().chain(&["an unknown reason"]).enumerate();
        let names: Vec<&str> =
            names.filter(|(bit, _)| self.has(1 << bit)).map(|it| *it.1).collect();
        f.write_str(&names.join("|"))
    }
}

/// Where a wave is in its launch, from its trap registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub group: [u32; 3],
    pub wave_in_group: u32,
    /// Of its dispatch packet, in the queue's ring.
    pub ring_slot: u32,
}

impl Identity {
    pub fn new(family: Family, ttmp: &[u32; 16]) -> Self {
        if family.generation() == 12 {
            let y_and_z = if bit(ttmp[8], 30) { ttmp[7] } else { 0 };
            return Self {
                group: [ttmp[9], bits(y_and_z, 15, 0), bits(y_and_z, 31, 16)],
                wave_in_group: bits(ttmp[8], 29, 25),
                ring_slot: bits(ttmp[8], 24, 0),
            };
        }
        let ring_slot =
            if family.is_gfx942_or_950() { bits(ttmp[11], 30, 6) } else { bits(ttmp[6], 24, 0) };
        let group = [ttmp[8], ttmp[9], ttmp[10]];
        Self { group, wave_in_group: bits(ttmp[11], 5, 0), ring_slot }
    }
}

pub fn wave_fields(number: u64, identity: Option<Identity>) -> Fields {
    Fields::new()
        .with_known("block", identity.map(|it| it.group))
        .with_known("wave_in_block", identity.map(|it| it.wave_in_group))
        .with("wave", number)
}

pub fn with_lanes(unit: Fields, mask: Option<u64>) -> Fields {
    unit.with_known(
        "lanes",
        mask.filter(|it| *it != 0).map(|it| RankSet::from_mask(it).to_string()),
    )
}

/// Whether two registers side by side could be an address, which has 48 bits.
pub fn may_be_address(value: u64) -> bool {
    (1..=0xffff).contains(&(value >> 32))
}

/// The user's `file:line`, or failing that `function+0x10`, or the PC.
pub fn place(frames: &[Frame], pc: u64) -> String {
    let with_line = || frames.iter().filter(|frame| frame.line.is_some());
    let with_line = with_line().find(|it| !crate::Amd.is_runtime_frame(it)).or(with_line().next());
    let with_offset = || frames.iter().find_map(|it| it.function.as_ref().zip(it.function_offset));
    (with_line.and_then(Frame::short_place))
        .or_else(|| with_offset().map(|(function, offset)| format!("{function}+{offset:#x}")))
        .unwrap_or_else(|| format!("{pc:#x}"))
}

/// The id of every note on where the access is, so that a better one replaces it.
const ACCESS: &str = "amd.access";

/// Says which access is blamed, and which others it could be. `place_of` names a PC's place.
pub fn describe_search(
    stop_pc: u64,
    candidates: &[Candidate],
    place_of: impl Fn(u64) -> String,
    event: &mut Event,
) {
    if candidates.is_empty() {
        event.pc = Some(stop_pc);
        return event.note(note!(ACCESS, "A wave runs on after a bad access: this is where it stopped, and the access lies before it."));
    }
    let doubt = match blame_first(candidates, &place_of, event) {
        Some(others) => note!(
            "amd.other-access",
            "it could also be the access at {others}",
            others = name(others)
        ),
        None if candidates.len() == 1 => {
            "this is the only unfinished access found that could have caused it".into()
        }
        None => "all unfinished accesses found are on this line".into(),
    };
    event.note(note!(
        ACCESS,
        "The wave ran on to {place}; {doubt}.",
        place = name(place_of(stop_pc)),
        doubt = note(doubt)
    ));
}

/// As [`describe_search`], for those of the accesses that point into the faulting page.
pub fn describe_match(
    stop_pc: u64,
    matching: &[Candidate],
    place_of: impl Fn(u64) -> String,
    event: &mut Event,
) {
    let others = blame_first(matching, &place_of, event);
    let others = others.map(|at| note!("amd.other-match", ", as does that at {at}", at = name(at)));
    event.note(note!(ACCESS, "The wave ran on to {place}; of its unfinished accesses, this one points into the page{others}.", place = name(place_of(stop_pc)), others = note(others)));
}

/// Returns the other places that the rest are at.
fn blame_first(
    candidates: &[Candidate],
    place_of: impl Fn(u64) -> String,
    event: &mut Event,
) -> Option<String> {
    let (chosen, others) = candidates.split_first()?;
    event.notes.retain(|note| !note.is(ACCESS));
    event.pc = Some(chosen.address);
    event.access = chosen.memory.access;
    event.infer("access");
    let mut places = vec![place_of(chosen.address)];
    for place in others.iter().take(64).map(|other| place_of(other.address)) {
        if !places.contains(&place) {
            places.push(place);
        }
    }
    (places.len() > 1).then(|| few(&places[1..]))
}

/// The note for a fault whose waves stopped at several places, given with their counts.
pub fn describe_spread(places: impl Iterator<Item = (String, u64)>, event: &mut Event) {
    let mut totals: Vec<(String, u64)> = Vec::new();
    for (place, waves) in places {
        match totals.iter_mut().find(|(known, _)| *known == place) {
            Some((_, total)) => *total += waves,
            None => totals.push((place, waves)),
        }
    }
    if totals.len() > 1 {
        totals.sort_by_key(|(_, waves)| std::cmp::Reverse(*waves));
        let rows: Vec<String> =
            totals.iter().map(|(at, waves)| format!("{waves} at {at}")).collect();
        event.note(note!(
            "amd.spread",
            "The waves that faulted are at several places: {places}.",
            places = name(few(&rows))
        ));
    }
}

fn few(items: &[String]) -> String {
    let listed = items[..items.len().min(MOST_LISTED)].join(", ");
    match items.len().saturating_sub(MOST_LISTED) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}
