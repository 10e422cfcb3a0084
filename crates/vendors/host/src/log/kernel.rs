//! The kernel's reports of processes that it ended.

use wavetrap_logs::{Line, Rule, hex, number, pattern, text_of};
use wavetrap_model::{Access, Event, Facts, Fields, HOST, Kind, Signal, Witness, note};

use super::signalled;

pub const RULES: &[Rule] = &[
    (": segfault at ", segfault),
    ("] trap invalid opcode ", trap),
    ("] trap divide error ", trap),
    ("] general protection", trap),
    ("Killed process ", out_of_memory),
    ("MCE: Killing ", memory_error),
];

/// The number is the thread's, which is the pid only for the main thread.
fn of_thread(line: &Line<'_>, signal: Signal, name: &str, thread: &str) -> Event {
    let mut event = signalled(line, signal);
    event.process.pid = thread.parse().ok();
    event.infer("pids");
    event.add_unit(Fields::new().with_known("thread", event.process.pid).with("name", name));
    event
}

fn segfault(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"(\S+)\[([0-9]+)\]: segfault at ([0-9a-f]+) ip ([0-9a-f]+) sp \S+ error ([0-9a-f]+)(?: in ([^\[ ]+))?"
    )
    .captures(line.text)?;
    let mut event = of_thread(line, Signal(11), &found[1], &found[2]);
    (event.address, event.pc) = (hex(&found[3]), hex(&found[4]));
    event.access = hex(&found[5]).map(|code| match code {
        _ if code & 0x10 != 0 => Access::Execute,
        _ if code & 2 != 0 => Access::Write,
        _ => Access::Read,
    });
    if let Some(module) = text_of(&found, 6) {
        event.note(format!("The kernel places the crash in {module}."));
    }
    facts.add(event);
    Some(())
}

fn out_of_memory(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"Killed process ([0-9]+) \((.*)\),? (?:UID [0-9]+, )?total-vm:\S+ anon-rss:([0-9]+)kB"
    )
    .captures(line.text)?;
    let mut event = line.event(Kind::OutOfMemory, Witness::Fault, Some(HOST));
    (event.process.pid, event.signal) = (number(&found, 1), Some(Signal::KILL));
    let short = if line.text.contains("cgroup") { "its cgroup" } else { "the node" };
    let size = wavetrap_model::byte_size(number::<u64>(&found, 3)?.saturating_mul(1024));
    event.message =
        Some(format!("the kernel killed {}, which held {size}, when {short} ran out", &found[2]));
    event.detail = Some("oom-kill".into());
    facts.add(event);
    Some(())
}

fn trap(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"traps: (\S+)\[([0-9]+)\] ([a-z ]+) ip:([0-9a-f]+)").captures(line.text)?;
    let signal = match &found[3] {
        "trap invalid opcode" => 4,
        "trap divide error" => 8,
        _ => 11,
    };
    facts
        .add(Event { pc: hex(&found[4]), ..of_thread(line, Signal(signal), &found[1], &found[2]) });
    Some(())
}

fn memory_error(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"MCE: Killing (.+):([0-9]+) due to hardware memory corruption")
        .captures(line.text)?;
    facts.add(Event {
        kind: Kind::EccUncorrectable,
        hardware: true,
        headline: Some(note!(
            "linux.memory-error",
            "{who} was killed for an uncorrectable error in host memory"
        )),
        ..of_thread(line, Signal(7), &found[1], &found[2])
    });
    Some(())
}
