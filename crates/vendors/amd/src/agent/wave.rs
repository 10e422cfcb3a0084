//! One wave as the agent prints it: a heading, blocks of registers, LDS, and a listing.

use wavetrap_logs::gdb::function_name;
use wavetrap_logs::{Line, hex, number, pattern};
use wavetrap_model::{Evidence, HeldPointer, Kernel, ProcessId, RankSet};

use super::listing::Listing;
use crate::chip::{Family, bit, join};
use crate::isa::Class;
use crate::stop::{Identity, Reasons, may_be_address};

const IN_BARRIER: u32 = 12;

/// What the heading says of the wave's dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dispatch {
    Known,
    Unavailable,
    /// Before ROCm 6.4 it says nothing.
    Unstated,
}

#[derive(Debug)]
pub struct PrintedWave {
    pub process: ProcessId,
    pub evidence: Evidence,
    pub time: Option<wavetrap_model::Stamp>,
    /// `None` if the log starts after the heading.
    pub number: Option<u64>,
    pub pc: Option<u64>,
    pub reasons: Reasons,
    pub kernel: Option<Kernel>,
    /// Where its kernel starts.
    pub entry: Option<u64>,
    dispatch: Dispatch,
    pub exec: Option<u64>,
    /// Known from the width of `exec` or of a vector register.
    pub lanes: Option<u32>,
    status: Option<u32>,
    ttmp: [Option<u32>; 16],
    is_gfx12: bool,
    is_gfx9: bool,
    /// Whether the values of scalar and vector registers are wanted.
    pub keeps_registers: bool,
    scalars: Vec<(u8, u32)>,
    vectors: Vec<(u8, Vec<u32>)>,
    pub listing: Listing,
}

impl PrintedWave {
    pub fn without_heading(line: &Line<'_>) -> Self {
        Self {
            process: line.speaker.clone(),
            evidence: line.evidence(),
            time: line.time,
            number: None,
            pc: None,
            reasons: Reasons::default(),
            kernel: None,
            entry: None,
            dispatch: Dispatch::Unstated,
            exec: None,
            lanes: None,
            status: None,
            ttmp: [None; 16],
            is_gfx12: false,
            is_gfx9: false,
            keeps_registers: false,
            scalars: Vec::new(),
            vectors: Vec::new(),
            listing: Listing::default(),
        }
    }

    /// A kernel's name holds any punctuation, so the heading is matched from both ends.
    pub fn from_heading(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(
            r"wave_(\d+): pc=(0x[0-9a-f]+) (.*)\((?:running|stopped, reason: ([A-Z0-9_| ]*))\) *$"
        )
        .captures(line.text)?;
        let name = pattern!(r"^\(kernel_code_entry=0x[0-9a-f]+ <(.*)>(?:, kernargs=[^)]*)?\) $");
        let kernel = name.captures(&found[3]).map(|name| kernel(&name[1]));
        let entry = pattern!(r"kernel_code_entry=(0x[0-9a-f]+)").captures(&found[3]);
        let dispatch = match &found[3] {
            _ if entry.is_some() => Dispatch::Known,
            text if text.contains("kernel_code_entry=") => Dispatch::Unavailable,
            _ => Dispatch::Unstated,
        };
        Some(Self {
            number: number(&found, 1),
            pc: hex(&found[2]),
            reasons: found.get(4).map(|names| Reasons::parse(names.as_str())).unwrap_or_default(),
            kernel,
            entry: entry.and_then(|entry| hex(&entry[1])),
            dispatch,
            ..Self::without_heading(line)
        })
    }

    /// Whether the line was a part of this wave.
    pub fn read(&mut self, text: &str) -> bool {
        if self.listing.read(text, self.is_gfx9 || self.lanes.is_none()) {
            return true;
        }
        let row = text.trim_start();
        match row.as_bytes() {
            [b'0', b'x', ..] => true,
            [b'a', b'0'..=b'9', ..] => true,
            [b'v', b'0'..=b'9', ..] => self.read_vector(row).is_some(),
            [b's', b'0'..=b'9', ..] if !self.keeps_registers => true,
            [b'a'..=b'z', ..] => self.read_items(row),
            _ => false,
        }
    }

    fn read_vector(&mut self, row: &str) -> Option<()> {
        let (name, values) = row.split_once(": [0] ")?;
        if self.keeps_registers && self.vectors.len() <= u8::MAX.into() {
            let values = values.split_whitespace().step_by(2).take(64);
            let whole =
                values.map_while(|it| u32::from_str_radix(it, 16).ok().filter(|_| it.len() == 8));
            self.vectors.push((name[1..].parse().ok()?, whole.collect()));
        }
        Some(())
    }

    /// A long name leaves no space after the value before it, and may start with a hex letter, so
    /// values are cut by their width.
    fn read_items(&mut self, mut row: &str) -> bool {
        let mut any = false;
        while let Some((name, rest)) = row.split_once(": ") {
            let digits = rest.bytes().take_while(u8::is_ascii_hexdigit).count();
            let width = if digits >= 16 { 16 } else { 8 };
            let value = rest.get(..width).filter(|_| digits >= width).and_then(hex);
            let Some(value) = value else { break };
            self.set(name.trim_start(), value, width);
            (row, any) = (&rest[width..], true);
        }
        any
    }

    fn set(&mut self, name: &str, value: u64, digits: usize) {
        let numbered =
            |prefix| name.strip_prefix(prefix).and_then(|it: &str| it.parse::<u8>().ok());
        match name {
            "exec" => (self.exec, self.lanes) = (Some(value), Some(digits as u32 * 4)),
            "status" => self.status = Some(value as u32),
            "xnack_mask" => self.is_gfx9 = digits == 16,
            "state_priv" | "excp_flag_priv" => self.is_gfx12 = true,
            _ => {
                if let Some(slot) =
                    numbered("ttmp").and_then(|it| self.ttmp.get_mut(usize::from(it)))
                {
                    *slot = Some(value as u32);
                } else if let Some(number) = numbered("s").filter(|_| self.scalars.len() < 128) {
                    self.scalars.push((number, value as u32));
                }
            }
        }
    }

    pub fn forget_registers(&mut self) {
        (self.scalars, self.vectors) = (Vec::new(), Vec::new());
    }

    pub fn is_at_barrier(&self) -> bool {
        match self.is_gfx12 {
            true => self.listing.class_at_pc() == Some(Class::Barrier),
            false => self.status.is_some_and(|status| bit(status, IN_BARRIER)),
        }
    }

    /// The agent prints no work-group, but it prints the trap registers. Releases before 5.7 used
    /// them otherwise, and show that by what they leave in ttmp6.
    pub fn identity(&self) -> Option<Identity> {
        let is_valid = match self.dispatch {
            Dispatch::Known => true,
            Dispatch::Unavailable => false,
            Dispatch::Unstated => self.ttmp[6]? >> 29 == 2 && bit(self.ttmp[11]?, 31),
        };
        let family = match bit(self.ttmp[11]?, 31) {
            _ if self.is_gfx12 => Family::Gfx12,
            true => Family::Gfx942,
            false => Family::Gfx90a,
        };
        let is_whole = self.ttmp[6..=11].iter().all(Option::is_some);
        (is_valid && is_whole).then(|| Identity::new(family, &self.ttmp.map(|it| it.unwrap_or(0))))
    }

    /// The register pairs that could be addresses, and the sums that the listed accesses form.
    pub fn pointers(&self, unit: usize) -> Vec<HeldPointer> {
        let lanes = RankSet::from_mask(self.exec.unwrap_or(u64::MAX));
        let scalar =
            |wanted| self.scalars.iter().find(|it| u32::from(it.0) == wanted).map(|it| it.1);
        let vector =
            |wanted| self.vectors.iter().find(|it| u32::from(it.0) == wanted).map(|it| &it.1);
        let scalar_pair = |first: u32| Some(join(scalar(first)?, scalar(first.checked_add(1)?)?));
        let plain = self.vectors.iter().map(|it| crate::isa::Operand::pair(it.0.into()));
        let listed = self.listing.candidates().into_iter().filter_map(|it| it.memory.operand);
        let mut pointers: Vec<HeldPointer> = Vec::new();
        for operand in plain.chain(listed) {
            let (low, high) = (vector(operand.vector), vector(operand.vector.wrapping_add(1)));
            let address = |lane: u32| {
                let word = |values: Option<&Vec<u32>>| values?.get(lane as usize).copied();
                let address = operand.address(word(low), word(high), scalar_pair)?;
                may_be_address(address).then_some((Some(lane), address))
            };
            let values: Vec<_> = lanes.iter().filter_map(address).collect();
            let pointer = HeldPointer { unit, register: operand.to_string(), values };
            if !pointer.values.is_empty() && !pointers.contains(&pointer) {
                pointers.push(pointer);
            }
        }
        pointers.extend((0..106).step_by(2).filter_map(|first| {
            let values = vec![(None, scalar_pair(first).filter(|it| may_be_address(*it))?)];
            Some(HeldPointer { unit, register: format!("s{first}:s{}", first + 1), values })
        }));
        pointers
    }
}

/// From a demangled declaration, or from a symbol if the agent could not demangle it.
pub fn kernel(printed: &str) -> Kernel {
    let name = wavetrap_debuginfo::demangle(&function_name(printed));
    Kernel { symbol: printed.to_owned(), name }
}
