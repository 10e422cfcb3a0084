//! Host instructions, and the registers that are parts of others.

use std::ops::Range;

use wavetrap_debuginfo::unwind::Architecture;
use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};

fn x86(code: &[u8]) -> Option<yaxpeax_x86::amd64::Instruction> {
    yaxpeax_x86::amd64::InstDecoder::default().decode_slice(code).ok()
}

pub fn size(architecture: Architecture, code: &[u8]) -> usize {
    match architecture {
        Architecture::X86_64 => x86(code).map_or(1, |it| it.len().to_const().max(1) as usize),
        Architecture::Aarch64 => 4,
    }
}

/// Empty for an invalid one. `name` words an address that the instruction gives by its distance.
pub fn text(
    architecture: Architecture,
    address: u64,
    code: &[u8],
    name: impl Fn(u64) -> String,
) -> String {
    let arm = yaxpeax_arm::armv8::a64::InstDecoder::default();
    let (text, origin) = match architecture {
        Architecture::X86_64 => {
            (x86(code).map(|it| it.to_string()), address.wrapping_add(code.len() as u64))
        }
        Architecture::Aarch64 => {
            (arm.decode(&mut U8Reader::new(code)).ok().map(|it| it.to_string()), address)
        }
    };
    let text = text.unwrap_or_default();
    let origin = if text.starts_with("adrp") { origin & !0xfff } else { origin };
    let target = |distance: &str| {
        let (sign, digits) = distance.split_once("0x")?;
        let size = u64::from_str_radix(digits, 16).ok()?;
        Some(name(origin.wrapping_add(if sign.contains('-') { size.wrapping_neg() } else { size })))
    };
    let jump =
        || text.rsplit_once('$').and_then(|(head, it)| Some(format!("{head}{}", target(it)?)));
    let data =
        || Some(format!("{text}  # {}", target(text.split_once("[rip")?.1.split_once(']')?.0)?));
    jump().or_else(data).unwrap_or(text)
}

/// The register that `name` is a part of, and which of its bytes.
pub fn register_part(architecture: Architecture, name: &str) -> Option<(String, Range<usize>)> {
    if architecture == Architecture::Aarch64 {
        let number: u8 = name.get(1..)?.parse().ok()?;
        let (whole, size) = match name.get(..1)? {
            "w" => ('x', 4),
            "b" => ('v', 1),
            "h" => ('v', 2),
            "s" => ('v', 4),
            "d" => ('v', 8),
            "q" => ('v', 16),
            _ => return None,
        };
        return Some((format!("{whole}{number}"), 0..size));
    }
    let old = ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp"].into_iter().flat_map(|pair| {
        let stem = pair.trim_end_matches('x');
        let high = (stem != pair).then(|| (format!("{stem}h"), 1..2));
        let parts =
            [(format!("e{pair}"), 0..4), (pair.to_owned(), 0..2), (format!("{stem}l"), 0..1)];
        parts.into_iter().chain(high).map(move |(part, bytes)| (part, format!("r{pair}"), bytes))
    });
    let numbered = (8..16).flat_map(|number| {
        [('d', 4), ('w', 2), ('l', 1), ('b', 1)]
            .map(|(letter, size)| (format!("r{number}{letter}"), format!("r{number}"), 0..size))
    });
    old.chain(numbered).find(|it| it.0 == name).map(|(_, whole, bytes)| (whole, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_become_addresses() {
        let at =
            |architecture, code: &[u8]| text(architecture, 0x5010, code, |it| format!("{it:#x}"));
        assert_eq!(at(Architecture::X86_64, &[0xe8, 0xeb, 0xff, 0xff, 0xff]), "call 0x5000");
        assert!(at(Architecture::X86_64, &[0x8b, 0x05, 0x10, 0, 0, 0]).ends_with("# 0x5026"));
        assert_eq!(at(Architecture::Aarch64, &0x9400_0004_u32.to_le_bytes()), "bl 0x5020");
        assert_eq!(at(Architecture::Aarch64, &0xb000_0000_u32.to_le_bytes()), "adrp x0, 0x6000");
    }
}
