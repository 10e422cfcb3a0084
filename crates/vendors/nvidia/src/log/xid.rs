//! The driver's reports in the kernel log.

use wavetrap_logs::{Line, Rule, hex, number, pattern};
use wavetrap_model::{Access, Event, Facts, Fields, Kind, Witness};

use crate::VENDOR;

pub const RULES: &[Rule] =
    &[("NVRM: Xid (", xid), ("SXid (PCI:", switch), ("GPU has fallen off the bus", fallen_off)];

/// What a code means, and whether it is the hardware's doing. 13 and 31 occur with both.
fn meaning(code: u32, text: &str) -> (Kind, Witness, bool) {
    match code {
        13 => (Kind::DeviceException, Witness::Fault, false),
        31 => (Kind::IllegalAddress, Witness::Fault, false),
        48 | 64 | 94 | 95 | 140 => (Kind::EccUncorrectable, Witness::Fault, true),
        144..=150 if text.to_lowercase().contains("nonfatal") => {
            (Kind::Notice, Witness::Context, false)
        }
        74 | 144..=150 => (Kind::LinkError, Witness::Fault, true),
        79 => (Kind::DeviceLost, Witness::Fault, true),
        119 | 120 => (Kind::FirmwareTimeout, Witness::Fault, true),
        // A channel's removal, a retired page, corrected errors and a recovery action also happen to
        // healthy jobs.
        45 | 63 | 92 | 121 | 154 => (Kind::Notice, Witness::Context, false),
        _ => (Kind::DeviceException, Witness::Noticed, false),
    }
}

fn xid(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+)[^)]*\): ([0-9]+),? ?(?:pid=(?:([0-9]+)|[^,]*), (?:name=[^,]*, )?)?(.*)"
    )
    .captures(line.text)?;
    let (code, text) = (number(&found, 2)?, &found[4]);
    let (mut kind, mut witness, mut hardware) = meaning(code, text);
    // The kernel's buffer may have lost the first report among those of its victims.
    let previous = pattern!(r"caused by previous Xid ([0-9]+)").captures(text);
    let previous = previous.and_then(|found| number(&found, 1)).filter(|_| code == 45);
    if let Some((cause, _, true)) = previous.map(|code| meaning(code, "")) {
        (kind, witness, hardware) = (cause, Witness::Noticed, true);
    }
    let mut event = line.event(kind, witness, Some(VENDOR));
    event.hardware = hardware;
    event.detail = Some(format!("Xid {code}"));
    event.device = Fields::new().with("pci", found[1].to_lowercase());
    // Where the whole device failed, the pid is only whoever called the driver next.
    if !hardware || matches!(code, 94 | 95) {
        event.process.pid = number(&found, 3).filter(|pid| *pid != 0);
    }
    match (code, witness) {
        (13, _) => warp_exception(&mut event, text),
        (31, _) => mmu_fault(&mut event, text),
        (_, Witness::Context) => {
            event.note(format!("The driver logged Xid {code} for the device at {}.", &found[1]))
        }
        (_, Witness::Noticed) => event.message = Some(text.to_owned()),
        _ => {}
    }
    facts.add(event);
    Some(())
}

/// NVSwitch's driver.
fn switch(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"SXid \(PCI:([0-9a-f:]+)[^)]*\): ([0-9]+), Fatal, (.*)").captures(line.text)?;
    facts.add(Event {
        hardware: true,
        detail: Some(format!("SXid {}", &found[2])),
        message: Some(format!("NVSwitch {}: {}", &found[1], &found[3])),
        ..line.event(Kind::LinkError, Witness::Fault, Some(VENDOR))
    });
    Some(())
}

/// This line follows Xid 79, and may be all that is left of it.
fn fallen_off(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"NVRM: GPU (?:at )?([0-9a-f:]+)\.[0-7]:? GPU has fallen").captures(line.text)?;
    facts.add(Event {
        hardware: true,
        device: Fields::new().with("pci", &found[1]),
        ..line.event(Kind::DeviceLost, Witness::Noticed, Some(VENDOR))
    });
    Some(())
}

fn warp_exception(event: &mut Event, text: &str) {
    let Some(found) = pattern!(r"Warp Exception on \([^)]*\): (.+)").captures(text) else {
        // The lines that come with it hold only register values.
        event.witness = Witness::Noticed;
        return;
    };
    let reason = found[1].to_lowercase();
    event.kind = match &*reason {
        _ if reason.contains("misaligned address") => Kind::MisalignedAddress,
        _ if reason.contains("address") || reason.contains("mmu") => Kind::IllegalAddress,
        _ if reason.contains("illegal instruction") => Kind::IllegalInstruction,
        _ => Kind::DeviceException,
    };
    event.message = Some(found[1].to_owned());
}

fn mmu_fault(event: &mut Event, text: &str) {
    let address = pattern!(r"faulted @ 0x([0-9a-fA-F]{1,8})_([0-9a-fA-F]{1,8})").captures(text);
    event.address = address.and_then(|halves| Some(hex(&halves[1])? << 32 | hex(&halves[2])?));
    event.address_is_page = true;
    let accesses =
        [("_READ", Access::Read), ("_WRITE", Access::Write), ("_ATOMIC", Access::Atomic)];
    let kind_of_access = text.split_once("ACCESS_TYPE").map_or("", |(_, rest)| rest);
    event.access = accesses
        .into_iter()
        .find(|(name, _)| kind_of_access.contains(name))
        .map(|(_, access)| access);
}
