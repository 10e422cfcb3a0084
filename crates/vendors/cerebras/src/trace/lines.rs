//! The `inst_trace` and `landing` lines of `sim.log`. Their spacing varies, so they are read by word.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use wavetrap_logs::hex;
use wavetrap_model::counted;

use super::records::Names;
use super::{Element, Instruction, Record, Wanted, Wavelet};
use crate::fabric::{Pe, Rect, Side};
use crate::simlog::stamped;
use crate::{Problem, artifacts};

const LONGEST_LINE: u64 = 4096;
const OPERANDS: [&str; 4] = ["Dest:", "Src0:", "Src1:", "Src2:"];

pub fn read(
    path: &Path,
    first_line: u64,
    area: Rect,
    wanted: Wanted,
    visit: &mut dyn FnMut(Record),
) -> Vec<Problem> {
    let (mut names, mut unread, mut first_unread) = (Names::default(), 0, None);
    let outcome = each_line(path, first_line, |number, line| {
        let Some((cycle, pe, text)) = of_pe(line).filter(|(_, pe, _)| area.contains(*pe)) else {
            return;
        };
        let record = if wanted == Wanted::Wavelets {
            let Some((_, text)) = text.split_once("landing C") else { return };
            landing(cycle, pe, text).map(Record::Landing)
        } else if let Some((head, text)) = text.split_once("[IS OP]") {
            // A vector instruction may be issued once for each element.
            if text.contains("IDLE") || counter(head, "Seq:").is_some_and(|index| index > 0) {
                return;
            }
            instruction(cycle, pe, head, text, &mut names).map(Record::Dispatch)
        } else if let Some((head, text)) = text.split_once("[EX OP]") {
            if wanted != Wanted::Instructions || text.contains("IDLE") {
                return;
            }
            element(cycle, pe, head, text, &mut names).map(Record::Execute)
        } else {
            return;
        };
        match record {
            Some(record) => visit(record),
            None => (unread, first_unread) = (unread + 1, first_unread.or(Some(number))),
        }
    });
    let broken = outcome.err().map(|error| format!("cannot be read: {error}; copy it again"));
    let unread = first_unread.map(|first| {
        let lines = counted(unread, "trace line");
        format!("left out {lines}, cut short or of an unknown form; see line {first}")
    });
    broken.into_iter().chain(unread).map(|text| Problem::new(path, text)).collect()
}

fn each_line(path: &Path, first: u64, mut visit: impl FnMut(u64, &str)) -> io::Result<()> {
    let (mut log, mut line) = (
        BufReader::with_capacity(1 << 16, wavetrap_logs::as_utf8(artifacts::open(path)?)),
        Vec::new(),
    );
    for number in 1.. {
        line.clear();
        if log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.last() != Some(&b'\n') {
            log.skip_until(b'\n')?;
        }
        if number >= first {
            let is_plain = line.starts_with(b"@");
            visit(
                number,
                &if is_plain {
                    String::from_utf8_lossy(&line)
                } else {
                    wavetrap_logs::unwrapped(&line)
                },
            );
        }
    }
    Ok(())
}

/// Splits `@7 P6.1 text`.
fn of_pe(line: &str) -> Option<(u64, Pe, &str)> {
    let (cycle, text) = stamped(line)?;
    let (name, text) = text.strip_prefix('P')?.split_once([':', ' ', '\t'])?;
    let (x, y) = name.split_once('.')?;
    Some((cycle, Pe::at(x.parse().ok()?, y.parse().ok()?), text))
}

fn after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.trim_start().split([',', ' ', '\t']).next()
}

fn counter(text: &str, label: &str) -> Option<u32> {
    after(text, label)?.parse().ok()
}

fn landing(cycle: u64, pe: Pe, text: &str) -> Option<Wavelet> {
    // A shorter number is a line that was cut.
    let digits = |label, count| after(text, label).filter(|it| it.len() == count).and_then(hex);
    Some(Wavelet {
        pe,
        cycle,
        color: text.split_whitespace().next()?.parse().ok()?,
        link: Side::from_name(after(text, "link")?),
        link_code: None,
        is_control: counter(text, "ctrl=")? != 0,
        index: digits("idx=", 4)? as u16,
        data: digits("data=", 4)? as u16,
        ident: digits("ident=", 16),
    })
}

/// The text after a label, which spaces may pad.
fn operand<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let word = text.split_once(label)?.1.split_whitespace().next()?;
    let is_next_label = word.split_once(':').is_some_and(|(name, _)| {
        name == "Imm" || OPERANDS.iter().any(|label| label.strip_suffix(':') == Some(name))
    });
    (!is_next_label).then_some(word)
}

fn instruction(
    cycle: u64,
    pe: Pe,
    head: &str,
    text: &str,
    names: &mut Names,
) -> Option<Instruction> {
    let (address, text) = text.split_once("0x")?.1.split_once(':')?;
    let mut words = text.split_whitespace();
    let thread = words.next()?.strip_prefix('T')?;
    let (task, uthread) = thread.split_once(".UT").map_or((thread, None), |it| (it.0, Some(it.1)));
    Some(Instruction {
        pe,
        cycle,
        uid: counter(head, "Instr:")?,
        pc: u32::from_str_radix(address, 16).ok()?,
        // A predicate may come first.
        name: names.get(words.find(|word| !word.ends_with('?'))?.rsplit('?').next()?.as_bytes()),
        task: task.parse().ok(),
        uthread: uthread.and_then(|id| id.parse().ok()).filter(|id| *id < 8),
        ends_task: None,
        operands: OPERANDS.map(|label| Some(names.get(operand(text, label)?.as_bytes()))),
    })
}

fn element(cycle: u64, pe: Pe, head: &str, text: &str, names: &mut Names) -> Option<Element> {
    let instruction = instruction(cycle, pe, head, text, names)?;
    Some(Element {
        pe,
        cycle,
        uid: instruction.uid,
        index: counter(head, "Seq:")?,
        values: OPERANDS.map(|label| u32::try_from(hex(operand(text, label)?)?).ok()),
        instruction: Some(Instruction { operands: Default::default(), ..instruction }),
    })
}
