//! `sim.log`. Older simulators append to it, so it may hold many runs; only the last is kept.

pub mod faults;
mod grammar;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use wavetrap_logs::{number, pattern};

use crate::fabric::Fabric;
use faults::Faults;
pub use grammar::{grammars, read};

pub const RUN_START: &str = "@0 GITREV=";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Idle,
    Host,
    Signal(u32),
    /// With what the stop line quotes, which need not be the cause.
    Fatal(Option<String>),
}

impl Ending {
    /// The name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Host => "host",
            Self::Signal(_) => "signal",
            Self::Fatal(_) => "fatal",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Stop {
    pub ending: Ending,
    pub cycle: u64,
    pub line: u64,
}

#[derive(Debug, Default)]
pub struct Run {
    pub first_line: u64,
    /// The log has this run's first line, so it is no excerpt.
    pub has_start: bool,
    pub fabric: Option<Fabric>,
    /// The trace's `ident` equals this.
    pub key: Option<String>,
    /// The folders of the programs that were loaded, which newer simulators name.
    pub elf_folders: BTreeSet<PathBuf>,
    pub faults: Faults,
    pub stop: Option<Stop>,
    pub last_cycle: u64,
    /// Cycles since an instruction was executed, and since a wavelet landed, at the end.
    pub quiet_cycles: Option<(u64, u64)>,
    pub stall_records: Option<u64>,
    pub dispatches: Option<u64>,
    /// The simulator has an event for switches, so its metadata must have one.
    pub knows_switches: bool,
    pub has_instruction_lines: bool,
    pub has_landing_lines: bool,
    pub earlier_runs: u64,
    pub earlier_runs_with_errors: u64,
}

/// Splits `@102 text`.
pub fn stamped(line: &str) -> Option<(u64, &str)> {
    let (cycle, text) = line.trim_start().strip_prefix('@')?.split_once([' ', '\t'])?;
    Some((cycle.parse().ok()?, text.trim()))
}

impl Run {
    /// The compiler's output that was loaded, where the log says.
    pub fn build_folder(&self) -> Option<&Path> {
        let programs = self.elf_folders.iter().filter(|folder| folder.ends_with("bin"));
        programs.min_by_key(|folder| folder.as_os_str().len())?.parent()
    }

    pub fn read(&mut self, cycle: u64, text: &str, line: u64) {
        if cycle == 0 && text.starts_with("GITREV=") {
            let has_earlier = self.first_line != 0;
            *self = Self {
                earlier_runs: self.earlier_runs + u64::from(has_earlier),
                earlier_runs_with_errors: self.earlier_runs_with_errors
                    + u64::from(!self.faults.groups().is_empty()),
                has_start: true,
                ..Self::default()
            };
        }
        if self.first_line == 0 {
            self.first_line = line;
        }
        self.last_cycle = self.last_cycle.max(cycle);
        if text.starts_with('P') && (text.contains(" OP]") || text.contains(") landing C")) {
            let is_instruction = text.contains(" OP]");
            self.has_instruction_lines |= is_instruction;
            self.has_landing_lines |= !is_instruction;
        } else if let Some(ending) = ending(text.trim_start_matches("FATAL: ")) {
            self.stop.get_or_insert(Stop { ending, cycle, line });
        } else if let Some(text) = text.strip_prefix("ERROR:").or(text.strip_prefix("FATAL:")) {
            self.faults.read(cycle, text.trim(), line);
        } else {
            self.read_fact(text);
        }
    }

    fn read_fact(&mut self, text: &str) -> Option<()> {
        if text.starts_with("dimX=") {
            let found = pattern!(r"^dimX=\s*([0-9]+),\s*dimY=\s*([0-9]+)").captures(text)?;
            self.fabric = Fabric::new(number(&found, 1)?, number(&found, 2)?);
        } else if let Some(key) = text.strip_prefix("Invocation key is:") {
            self.key = Some(key.trim().to_owned());
        } else if let Some(path) = text.strip_prefix("Reading ELF file ") {
            let folder = Path::new(path).parent();
            self.elf_folders.extend(folder.filter(|_| self.elf_folders.len() < 16).map(Into::into));
        } else if let Some(flags) = text.strip_prefix("SimTraceCtf, flags:") {
            self.knows_switches |= flags.contains("switch_positions");
        } else if let Some(count) = text.strip_prefix("CTF Stats:") {
            let (name, count) = count.split_once('=')?;
            match name.trim() {
                "num_stalls_" => self.stall_records = count.trim().parse().ok(),
                "num_inst_dispatch" => self.dispatches = count.trim().parse().ok(),
                "num_switch_pos" => self.knows_switches = true,
                _ => {}
            }
        } else if let Some((first, rest)) = text.split_once(" cycles since an instruction") {
            let second = rest.split_whitespace().find_map(|word| word.parse().ok())?;
            self.quiet_cycles = Some((first.parse().ok()?, second));
        }
        Some(())
    }
}

fn ending(text: &str) -> Option<Ending> {
    if let Some(rest) = text.strip_prefix("Stopping due to fatal error") {
        let quoted = rest.trim_start_matches([':', '.', ' ']);
        Some(Ending::Fatal((!quoted.is_empty()).then(|| quoted.to_owned())))
    } else if let Some(rest) = text.strip_prefix("Stopping due to signal ") {
        Some(Ending::Signal(rest.split(' ').next()?.parse().ok()?))
    } else if text.starts_with("No data movement in the last") {
        Some(Ending::Idle)
    } else {
        (text == "Stopping.").then_some(Ending::Host)
    }
}
