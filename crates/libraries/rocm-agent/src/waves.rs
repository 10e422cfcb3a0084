//! Waves as amd-dbgapi sees them: why they stopped, and the list that needs no wavetrap.

use std::collections::BTreeMap;

use crate::code::Loaded;
use crate::dbgapi::Process;

const STATE: u32 = 1;
const STOP_REASON: u32 = 2;
const PC: u32 = 10;
const GROUP: u32 = 12;
const NUMBER_IN_GROUP: u32 = 13;
const RUNNING: u32 = 1;
const STOPPED: u32 = 3;
/// This version added queries, and may have moved the last three of those above.
const RENUMBERED: u32 = 82;
const MOST_NAMED: usize = 4;

/// Each bit of a stop reason, with the exception that the runtime is given for it.
const REASONS: [(&str, u32); 18] = [
    ("BREAKPOINT", 2),
    ("WATCHPOINT", 2),
    ("SINGLE_STEP", 0),
    ("FP_INPUT_DENORMAL", 4),
    ("FP_DIVIDE_BY_0", 4),
    ("FP_OVERFLOW", 4),
    ("FP_UNDERFLOW", 4),
    ("FP_INEXACT", 4),
    ("FP_INVALID_OPERATION", 4),
    ("INT_DIVIDE_BY_0", 4),
    ("DEBUG_TRAP", 0),
    ("ASSERT_TRAP", 2),
    ("TRAP", 2),
    ("MEMORY_VIOLATION", 16),
    ("ADDRESS_ERROR", 32),
    ("ILLEGAL_INSTRUCTION", 8),
    ("ECC_ERROR", 1),
    ("FATAL_HALT", 1),
];

/// Empty for a wave that was only asked to stop.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reasons(u32);

impl Reasons {
    /// `None` unless the wave is stopped.
    pub fn of(process: &Process, wave: u64) -> Option<Self> {
        process.wave_info(wave, STATE).filter(|state| *state == [STOPPED])?;
        process.wave_info(wave, STOP_REASON).map(|[reasons]| Self(reasons))
    }

    fn rows(self) -> impl Iterator<Item = (&'static str, u32)> {
        (0..).zip(REASONS).filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, row)| row)
    }

    /// A reason that is newer than this table aborts the queue, or the wave would stop again.
    pub fn exceptions(self) -> u32 {
        self.rows().fold(u32::from(self.0 >> REASONS.len() != 0), |all, row| all | row.1)
    }

    pub fn is_fault(self) -> bool {
        self.exceptions() != 0
    }

    pub fn names(self) -> String {
        match self.rows().map(|row| row.0).collect::<Vec<_>>().join("|") {
            _ if self.0 == 0 => "running".to_owned(),
            names if names.is_empty() => format!("reason {:#x}", self.0),
            names => names,
        }
    }
}

pub fn is_running(process: &Process, wave: u64) -> bool {
    process.wave_info(wave, STATE) == Some([RUNNING])
}

/// Of a stopped wave.
pub fn pc(process: &Process, wave: u64) -> Option<u64> {
    let [low, high] = process.wave_info(wave, PC)?;
    (process.api.minor_version < RENUMBERED).then_some(u64::from(high) << 32 | u64::from(low))
}

/// A line for each place at which waves stopped, faults first.
pub fn list(process: &Process, waves: &[(u64, Reasons)], objects: &[Loaded]) -> Vec<String> {
    let mut places: BTreeMap<_, Vec<u64>> = BTreeMap::new();
    for &(wave, reasons) in waves {
        places.entry((!reasons.is_fault(), reasons, pc(process, wave))).or_default().push(wave);
    }
    let name = |wave: &u64| {
        let [x, y, z] = process.wave_info(*wave, GROUP)?;
        let [number] = process.wave_info(*wave, NUMBER_IN_GROUP)?;
        Some(format!("({x},{y},{z})/{number}"))
    };
    let line = |((_, reasons, pc), waves): ((bool, Reasons, Option<u64>), Vec<u64>)| {
        let count = waves.len();
        let mut line =
            format!("{count} wave{} {}", ["s", ""][usize::from(count == 1)], reasons.names());
        let Some(pc) = pc else { return line };
        line += &format!(" at pc {pc:#x}");
        if let Some(object) = Loaded::at(objects, &process.memory, pc) {
            line +=
                &format!(", {:#x} in {}", pc - object.bias, String::from_utf8_lossy(&object.uri));
        }
        let names: Vec<String> = waves.iter().take(MOST_NAMED).filter_map(name).collect();
        if !names.is_empty() {
            let more = if count > names.len() { " ..." } else { "" };
            line += &format!("; work-group/wave {}{more}", names.join(" "));
        }
        line
    };
    places.into_iter().map(line).collect()
}
