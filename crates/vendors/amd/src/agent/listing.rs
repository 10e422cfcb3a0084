//! The few instructions around a wave's PC, with the source lines that the agent found.

use wavetrap_logs::{hex, number, pattern};
use wavetrap_model::Frame;

use crate::isa::{self, Candidate, Class, Instruction};
use crate::object::Uri;

pub const START: &str = "Disassembly for function ";
const MOST_INSTRUCTIONS: usize = 256;
const LONGEST: u64 = 12;

#[derive(Debug, Default)]
pub struct Listing {
    is_open: bool,
    pub is_closed: bool,
    /// Demangled, with its parameters.
    pub function: Option<String>,
    function_start: Option<u64>,
    pub uri: Option<String>,
    bias: Option<u64>,
    pub pc: Option<u64>,
    instructions: Vec<Instruction>,
    /// The source of each instruction.
    places: Vec<(Option<String>, Option<u32>)>,
    file: Option<String>,
    line: Option<u32>,
    /// The source of the instruction after the last.
    undecoded: Option<(Option<String>, Option<u32>)>,
}

impl Listing {
    /// Whether the line was a part of the listing.
    pub fn read(&mut self, text: &str, is_gfx9: bool) -> bool {
        if !self.is_open {
            let named = text.strip_prefix(START).and_then(|rest| rest.trim_end().strip_suffix(':'));
            self.function = named.map(str::to_owned);
            self.is_open = named.is_some() || text.trim_end() == "Disassembly:";
            return self.is_open;
        }
        let row = text.trim();
        if let Some(found) = pattern!(r"^(=> )?(0x[0-9a-f]+)(?: <([+-]\d+)>)?: +(.*)").captures(row)
        {
            let Some(address) = hex(&found[2]) else { return false };
            self.pc = self.pc.or(found.get(1).map(|_| address));
            self.function_start =
                number(&found, 3).map(|offset| address.wrapping_sub_signed(offset));
            self.add(address, &found[4], is_gfx9);
        } else if row.ends_with("amd_dbgapi_disassemble_instruction failed") {
            // The agent has printed the source of an illegal instruction, and now aborts.
            self.undecoded = Some((self.file.clone(), self.line));
        } else if let Some(uri) = row.strip_prefix("code object: ") {
            self.uri = Some(uri.to_owned());
        } else if let Some(range) = row.strip_prefix("loaded at: [") {
            self.bias = range.split('-').next().and_then(hex);
        } else if let Some(found) = pattern!(r"^(\d{1,7})(?:  |$)").captures(text) {
            self.line = number(&found, 1);
        } else if pattern!(r"^(?:/.*|\S+\.\w+):$").is_match(row) {
            (self.file, self.line) = (row.strip_suffix(':').map(str::to_owned), None);
        } else {
            self.is_closed = row == "End of disassembly.";
            return self.is_closed || matches!(row, "..." | "");
        }
        true
    }

    fn add(&mut self, address: u64, text: &str, is_gfx9: bool) {
        let follows = self.instructions.last().is_none_or(|last| last.address < address);
        if follows && self.instructions.len() < MOST_INSTRUCTIONS {
            if let Some(last) = self.instructions.last_mut() {
                last.size = address - last.address;
            }
            let (class, effects) = (isa::classify(text, address, is_gfx9), isa::effects_of(text));
            self.instructions.push(Instruction { address, size: 0, class, effects });
            self.places.push((self.file.clone(), self.line));
        }
    }

    fn index(&self, address: u64) -> Option<usize> {
        self.instructions.iter().position(|instruction| instruction.address == address)
    }

    pub fn class_at(&self, address: u64) -> Option<Class> {
        Some(self.instructions[self.index(address)?].class)
    }

    pub fn class_at_pc(&self) -> Option<Class> {
        self.class_at(self.pc?)
    }

    /// Those that the listing happens to reach back to.
    pub fn candidates(&self) -> Vec<Candidate> {
        self.pc.map(|pc| isa::accesses_in_flight(&self.instructions, pc)).unwrap_or_default()
    }

    /// After a trap that ends a function, the listing is named for the next one.
    pub fn is_in_function(&self, pc: u64) -> bool {
        self.function_start.is_none_or(|start| start <= pc)
    }

    pub fn frame(&self, pc: u64) -> Frame {
        let is_next =
            self.instructions.last().is_none_or(|last| pc.wrapping_sub(last.address) <= LONGEST);
        let place = self.index(pc).map(|at| self.places[at].clone());
        let (file, line) = place.or(self.undecoded.clone().filter(|_| is_next)).unwrap_or_default();
        let function = self.function.as_deref().filter(|_| self.is_in_function(pc));
        Frame {
            function: function.map(|name| super::wave::kernel(name).name),
            line: line.filter(|line| *line != 0 && file.is_some()),
            file,
            module: self.uri.as_deref().and_then(Uri::parse).map(|uri| uri.module().to_owned()),
            offset: self.bias.and_then(|bias| pc.checked_sub(bias)),
            function_offset: self.function_start.and_then(|start| pc.checked_sub(start)),
            pc: Some(pc),
            ..Frame::default()
        }
    }
}
