//! The class of an instruction from LLVM's disassembly, which is what the debug agent prints.

use wavetrap_logs::{hex, number, pattern};
use wavetrap_model::Access;

use super::effects::Span;
use super::{Class, Counter, Effects, Limits, MemoryAccess, Operand, memory, vector_counter};

pub fn classify(text: &str, address: u64, is_gfx9: bool) -> Class {
    let (mnemonic, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    let branch = |conditional| {
        let distance = operands.split_whitespace().next()?.parse::<i32>().ok()? as i16;
        let target = address.wrapping_add_signed(4 + 4 * i64::from(distance));
        Some(Class::Branch { target, conditional })
    };
    let class = match mnemonic {
        "s_branch" => branch(false),
        "s_swappc_b64" | "s_call_b64" => Some(Class::Call),
        "s_setpc_b64" => Some(Class::Leave),
        "s_barrier" | "s_barrier_wait" => Some(Class::Barrier),
        "s_trap" => Some(Class::Trap),
        "v_writelane_b32" => saved_scalar(operands),
        _ if mnemonic.starts_with("s_endpgm") => Some(Class::Leave),
        _ if mnemonic.starts_with("s_cbranch_") => branch(true),
        _ if mnemonic.starts_with("s_wait") => wait(mnemonic, operands).map(Class::Wait),
        _ => access(mnemonic, operands, is_gfx9),
    };
    class.unwrap_or(Class::Other)
}

/// An instruction writes its first operand, unless it is of a kind that has no result.
pub fn effects_of(text: &str) -> Effects {
    let only_reads =
        pattern!(r"^(?:\w*_(?:store|write)|s_cmp|s_bitcmp|s_setpc|v_cmpx|exp)(?:\b|_|[0-9k])");
    let returns = pattern!(r" glc| sc0|RETURN|_rtn_|permute|_read|_load|swizzle").is_match(text);
    let is_silent = (text.contains("_atomic_") || text.starts_with("ds_")) && !returns;
    let first = pattern!(r"^\w+ ([sv])(?:(\d{1,3})|\[(\d{1,3}):(\d{1,3})\])").captures(text);
    let first = first.filter(|_| !is_silent && !only_reads.is_match(text));
    first.map_or_else(Effects::default, |found| {
        let first: u32 = number(&found, 2).or(number(&found, 3)).unwrap_or(0);
        let count = number(&found, 4).map_or(1, |last: u32| last.saturating_sub(first) + 1);
        Effects::writing(if &found[1] == "s" {
            Span::scalars(first, count)
        } else {
            Span::vectors(first, count)
        })
    })
}

fn saved_scalar(operands: &str) -> Option<Class> {
    let found = pattern!(r"^v(\d+), s(\d+), (\d+)").captures(operands)?;
    let (vector, scalar, lane) = (number(&found, 1)?, number(&found, 2)?, number(&found, 3)?);
    (scalar < 102).then_some(Class::SaveScalar { scalar, vector, lane })
}

fn wait(mnemonic: &str, operands: &str) -> Option<Limits> {
    if mnemonic == "s_waitcnt" {
        let count = |name| operands.split_once(name)?.1.split(')').next()?.parse().ok();
        let limits =
            count("vmcnt(").map_or(Limits::NONE, |it| Limits::NONE.with(Counter::Load, it));
        return Some(count("lgkmcnt(").map_or(limits, |it| limits.with_lgkm(it)));
    }
    let value = hex(operands.split_whitespace().find(|word| word.starts_with("0x"))?)? as u32;
    let only = |counter| Limits::NONE.with(counter, value & 63);
    Some(match mnemonic {
        "s_wait_loadcnt" => only(Counter::Load),
        "s_wait_storecnt" | "s_waitcnt_vscnt" => only(Counter::Store),
        "s_wait_samplecnt" => only(Counter::Sample),
        "s_wait_kmcnt" => only(Counter::Scalar),
        "s_wait_dscnt" => only(Counter::Lds),
        "s_wait_loadcnt_dscnt" => only(Counter::Lds).with(Counter::Load, value >> 8 & 63),
        "s_wait_storecnt_dscnt" => only(Counter::Lds).with(Counter::Store, value >> 8 & 63),
        _ => return None,
    })
}

fn access(mnemonic: &str, operands: &str, is_gfx9: bool) -> Option<Class> {
    let (unit, operation) = mnemonic.split_once('_')?;
    if unit == "image" {
        return Some(memory::image(Counter::Load));
    }
    let verb = operation.trim_start_matches("buffer_").trim_start_matches("scratch_");
    let access = match verb.split('_').next()? {
        "load" => Access::Read,
        "store" => Access::Write,
        "atomic" => Access::Atomic,
        _ => return None,
    };
    let returns =
        operands.contains(" glc") || operands.contains("RETURN") || operands.contains("_RT");
    let counter = match unit {
        "s" => Counter::Scalar,
        "flat" | "global" | "scratch" | "buffer" | "tbuffer" => {
            vector_counter(is_gfx9, access, returns)
        }
        _ => return None,
    };
    let has_result = match access {
        Access::Read => !operation.contains("lds") && !operands.contains(" lds"),
        Access::Atomic => returns || operands.contains(" sc0"),
        _ => false,
    };
    let has_operand = matches!(unit, "flat" | "global") && !operation.contains("addtid");
    let operand = has_operand.then(|| operand(operands, has_result)).flatten();
    Some(Class::Memory(MemoryAccess {
        access: Some(access),
        counter,
        flat: unit == "flat",
        operand,
    }))
}

fn operand(operands: &str, has_result: bool) -> Option<Operand> {
    let vector = operands.split(", ").nth(has_result.into())?;
    let offset = pattern!(r"offset:(-?\d+)").captures(operands).and_then(|it| number(&it, 1));
    let base = pattern!(r"s\[(\d+):|, vcc").captures(operands);
    let scalar = base.map(|found| number(&found, 1).unwrap_or(Operand::VCC));
    Some(Operand {
        vector: number(&pattern!(r"^v\[?(\d+)").captures(vector)?, 1)?,
        scalar,
        offset: offset.unwrap_or(0),
    })
}
