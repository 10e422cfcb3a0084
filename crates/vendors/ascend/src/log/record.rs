//! The runtime's messages. Their wording changes with every release, so they are read by key.

use wavetrap_logs::{hex, pattern};
use wavetrap_model::{Evidence, Fields, Stamp};

use crate::cause::{Cause, Pipe, Stop, set_bits};
use crate::core_id::{Chip, CoreId, CoreType};

/// Older chips set flags above these bits of a PC.
const PC_MASK: u64 = (1 << 48) - 1;

/// The word after `key`, and whether more text follows. Messages get cut off in the middle of a
/// number, so one that ends the line is not to be trusted.
fn word_after<'a>(text: &'a str, key: &str) -> Option<(&'a str, bool)> {
    let rest = text[text.find(key)? + key.len()..].trim_start();
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len());
    Some((&rest[..end], !rest[end..].is_empty() && !rest[end..].starts_with("[FUNC")))
}

pub fn hex_after(text: &str, key: &str) -> Option<u64> {
    word_after(text, key).filter(|(_, whole)| *whole).and_then(|(word, _)| hex(word))
}

pub fn number_after(text: &str, key: &str) -> Option<u32> {
    word_after(text, key)?.0.parse().ok()
}

/// One core's part of an error report.
#[derive(Clone, Debug)]
pub struct CoreRecord {
    chip: Chip,
    pub device: Fields,
    /// Counts the device's errors.
    pub serial: u64,
    pub core: CoreId,
    /// `None` if the message was cut before them.
    codes: Option<Vec<u32>>,
    /// Whether `codes` has all error words, not only the first.
    complete: bool,
    pub start: Option<u64>,
    current: Option<u64>,
    info: Vec<(Pipe, u64)>,
    pub text: Option<String>,
    block: Fields,
    /// The runtime's own answer, in releases that give one.
    pub fixed: Option<FixedPc>,
    pub evidence: Evidence,
    pub time: Option<Stamp>,
}

#[derive(Clone, Debug)]
pub struct FixedPc {
    pub pc: u64,
    pub file_address: Option<u64>,
    pub function: Option<(String, u64)>,
}

impl CoreRecord {
    pub fn parse(text: &str, evidence: Evidence, time: Option<Stamp>) -> Option<Self> {
        let opening = pattern!(
            r"(?:error from|occurs on the) device\((?:chipId:(\d+), *dieId:(\d+)|(\d+))\), (?:the )?serial number is (\d+), ([^,]*), core id is (\d+),"
        )
        .captures(text)?;
        let number = |group| opening.get(group)?.as_str().parse::<u32>().ok();
        let kind = match &opening[5] {
            words if words.contains("aivec") => CoreType::Vector,
            words if words.contains("aicore") => CoreType::Cube,
            _ => return None,
        };
        let text = &text[opening.get(0)?.end()..];
        let chip = match number(3) {
            Some(_) => Chip::BeforeA2,
            None if is_of_a5(text) => Chip::A5,
            None => Chip::A2,
        };
        let mut record = Self {
            chip,
            device: Fields::new()
                .with_known("chip", number(1).or(number(3)))
                .with_known("die", number(2)),
            serial: opening[4].parse().ok()?,
            core: CoreId { kind, number: number(6)? },
            codes: error_codes(chip, text),
            complete: chip != Chip::A2,
            start: hex_after(text, " pc start:").map(|pc| pc & PC_MASK),
            current: hex_after(text, "current:").map(|pc| pc & PC_MASK),
            info: info_registers(text),
            text: error_text(text),
            block: Fields::new(),
            fixed: None,
            evidence,
            time,
        };
        record.extend(text);
        Some(record)
    }

    /// Reads the second message, if `text` holds it.
    pub fn extend(&mut self, text: &str) {
        let Some((_, text)) = text.split_once("The extend info:") else { return };
        let words = pattern!(r"errcode:\((\w+), *(\w+), *(\w+)\)").captures(text);
        if let Some(words) = words.filter(|_| self.chip == Chip::A2) {
            let words = [1, 2, 3].map(|group| hex(&words[group]).unwrap_or(0));
            self.codes = Some(set_bits(&words, 64));
            self.complete = true;
        }
        self.text = error_text(text).or(self.text.take());
        let halves = hex_after(text, "fixp_error0 info:").zip(hex_after(text, "fixp_error1 info:"));
        if let Some((low, high)) = halves {
            self.info.retain(|(pipe, _)| *pipe != Pipe::Output);
            self.info.push((Pipe::Output, high << 32 | low));
        }
        let sub_block = number_after(text, " sublk:").filter(|number| *number != 0);
        self.block = Fields::new()
            .with_known("block", number_after(text, " blk:"))
            .with_known("sub_block", sub_block);
    }

    /// Takes from a repeat of this record what was cut off the first.
    pub fn merge(&mut self, again: Self) {
        if again.info.len() > self.info.len() {
            *self = Self { evidence: self.evidence.clone(), fixed: self.fixed.take(), ..again };
        } else if again.complete && !self.complete {
            (self.codes, self.complete) = (again.codes, true);
            (self.text, self.block) = (again.text, again.block);
        }
    }

    /// Whether the core is known to have set no error bit.
    pub fn has_no_error_bit(&self) -> bool {
        self.complete && self.codes.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn stop(&self) -> Stop {
        let causes = Cause::all(self.chip, self.codes.iter().flatten().copied());
        let info = |wanted| self.info.iter().find(|(pipe, _)| *pipe == wanted).map(|row| row.1);
        let mut stop = Stop::new(causes, self.current, info);
        // A latch that points before the kernel, while the core is in it, holds something else.
        if self.current >= self.start && stop.corrected_pc < self.start {
            stop.corrected_pc = None;
        }
        stop.corrected_pc = self.fixed.as_ref().map(|fixed| fixed.pc).or(stop.corrected_pc);
        stop
    }

    pub fn unit(&self) -> Fields {
        let mut unit = self.core.fields();
        unit.complete(&self.block);
        unit
    }
}

/// A5 has its own keys. Before them, it shows in an error code that is not hex.
fn is_of_a5(text: &str) -> bool {
    text.contains("sc error info") || pattern!(r"error code = [1-9]").is_match(text)
}

fn error_codes(chip: Chip, text: &str) -> Option<Vec<u32>> {
    if chip != Chip::A5 {
        return hex_after(text, "error code =").map(|word| set_bits(&[word], 64));
    }
    let list = pattern!(r"error code = *((?:\d+, *)+)").captures(text)?;
    let codes = list[1].split(',').filter_map(|code| code.trim().parse().ok());
    Some(codes.filter(|code| *code != 0).take(64).collect())
}

fn info_registers(text: &str) -> Vec<(Pipe, u64)> {
    const KEYS: [(Pipe, &str); 6] = [
        (Pipe::Vector, "vec error info:"),
        (Pipe::Copy, "mte error info:"),
        (Pipe::Scalar, "ccu error info:"),
        (Pipe::Scalar, "su error info:"),
        (Pipe::Cube, "cube error info:"),
        (Pipe::Output, "l1 error info:"),
    ];
    KEYS.iter().filter_map(|(pipe, key)| Some((*pipe, hex_after(text, key)?))).collect()
}

fn error_text(text: &str) -> Option<String> {
    let found = pattern!(
        r"(?:errorStr:|error string =) *(.*?) *(?:fixp_error0|subErrType|dump info:|\[FUNC|$)"
    )
    .captures(text)?;
    Some(found[1].trim_end_matches(['.', ',']).to_owned()).filter(|text| !text.is_empty())
}

/// The host's record of the task that failed.
#[derive(Clone, Debug)]
pub struct Task {
    pub device: Option<u32>,
    pub stream: Option<u32>,
    pub number: Option<u32>,
    pub kernel: Option<String>,
    /// In a graph, the node that ran the kernel.
    pub node: Option<String>,
    pub start: Option<u64>,
    /// The runtime's name for the failure of a mixed task.
    pub failure: Option<String>,
    pub evidence: Evidence,
    pub time: Option<Stamp>,
}

impl Task {
    pub const TRIGGERS: [&str; 3] = [
        "Aicore kernel execute failed",
        "AI Core kernel execution failed",
        "fftsplus task execute failed",
    ];

    pub fn parse(text: &str, evidence: Evidence, time: Option<Stamp>) -> Option<Self> {
        let text = &text[Self::TRIGGERS.iter().find_map(|trigger| text.find(trigger))?..];
        let name = |key: &str| {
            let name = text.split_once(key)?.1.split([',', '[', ' ']).next()?.trim_end_matches('.');
            (!matches!(name, "" | "none")).then(|| name.to_owned())
        };
        let named = name("fault kernel_name=");
        let symbol = name("fault kernel info ext=").or_else(|| name("func_name="));
        let failure = pattern!(r"err_type=\d+\[([^\]]+)\]").captures(text);
        Some(Self {
            device: number_after(text, "device_id=").or_else(|| number_after(text, "dev_id=")),
            stream: number_after(text, " stream_id="),
            number: number_after(text, " task_id="),
            node: named.clone().filter(|named| symbol.as_ref().is_some_and(|other| other != named)),
            kernel: symbol.or(named),
            start: hex_after(text, "pc start=").map(|pc| pc & PC_MASK),
            failure: failure.map(|found| found[1].to_owned()),
            evidence,
            time,
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.device, self.stream, self.number) == (other.device, other.stream, other.number)
    }
}
