//! What our agent adds to its snapshots: whose they are, and the code objects that were running.

use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_model::ProcessId;

const PROCESS: u32 = 1;
const CODE_OBJECT: u32 = 2;

fn of_kind(core: &Elf, kind: u32) -> impl Iterator<Item = &[u8]> {
    core.notes().filter(move |it| it.name == b"WAVETRAP" && it.kind == kind).map(|note| note.data)
}

/// Empty for any other core, and for a version that we do not know.
pub fn process(core: &Elf) -> ProcessId {
    let text = of_kind(core, PROCESS).find_map(|note| note.strip_prefix(b"version=1\n"));
    let text = String::from_utf8_lossy(text.unwrap_or_default());
    let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
    ProcessId {
        pid: value("pid=").and_then(|pid| pid.parse().ok()),
        rank: value("rank=").and_then(|rank| rank.parse().ok()),
        host: value("host=").map(str::to_owned),
        ..ProcessId::default()
    }
}

/// Each file with its load bias.
pub fn code_objects(core: &Elf) -> Vec<(u64, Bytes)> {
    let object = |note: &[u8]| {
        let start = note.as_ptr().addr() - core.bytes().as_ptr().addr();
        Some((note.u64_at(0)?, core.bytes().slice(start as u64 + 8, note.len() as u64 - 8)?))
    };
    of_kind(core, CODE_OBJECT).filter_map(object).collect()
}
