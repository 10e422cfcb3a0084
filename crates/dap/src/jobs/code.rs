//! A live rank's instructions, from its gdb.

use wavetrap_debugger::Result;
use wavetrap_debugger::live::Live;
use wavetrap_model::Frame;
use wavetrap_vendor::engine;
use wavetrap_vendor::mi::Value;

use super::classes::NEVER;
use crate::subject::{Code, Instruction};

const LONGEST_INSTRUCTION: u64 = 16;
const MOST_UNNAMED: i64 = 1 << 10;

fn instruction(row: &Value, line: &Value) -> Option<Instruction> {
    Some(Instruction {
        address: engine::address(row.text("address")?)?,
        bytes: row.text("opcodes").unwrap_or_default().to_owned(),
        text: row.text("inst")?.to_owned(),
        place: Frame {
            function: row.text("func-name").map(str::to_owned),
            file: line.text("fullname").or(line.text("file")).map(str::to_owned),
            line: line.text("line").and_then(|it| it.parse().ok()).filter(|it| *it != 0),
            ..Frame::default()
        },
    })
}

/// The function that holds `address`. Where there is none, `after` instructions from there on.
pub fn around(live: &mut Live, process: usize, address: u64, after: i64) -> Result<Code> {
    // Mode 5 adds the bytes, and where there are lines it puts the instructions under them.
    let mut ask = |range: String| {
        live.jobs.ask(&[process], &format!("-data-disassemble {range} -- 5"), &NEVER).remove(0)
    };
    let end = address.saturating_add(after.clamp(1, MOST_UNNAMED) as u64 * LONGEST_INSTRUCTION);
    let answer =
        ask(format!("-a {address:#x}")).or_else(|_| ask(format!("-s {address:#x} -e {end:#x}")))?;
    let under = |line| {
        Value::list(line, "line_asm_insn")
            .chain([line])
            .filter_map(move |row| instruction(row, line))
    };
    let mut instructions: Vec<Instruction> =
        answer.fields.list("asm_insns").flat_map(under).collect();
    instructions.sort_by_key(|instruction| instruction.address);
    let middle = instructions.partition_point(|it| it.address <= address).saturating_sub(1);
    Ok(Code { first: -(middle as i64), instructions })
}
