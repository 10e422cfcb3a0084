//! Intel GPUs.

use wavetrap_logs::{Grammar, Line, Rules, hex, number, pattern};
use wavetrap_model::{Access, Event, Facts, Fields, Kind, Note, Witness};
use wavetrap_vendor::Vendor;

const VENDOR: &str = "intel";

pub struct Intel;

impl Vendor for Intel {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn kernel_log_words(&self) -> &'static [&'static str] {
        &["i915 ", "xe 0000:"]
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        vec![Box::new(Rules(&[
            ("Segmentation fault from GPU", page_fault),
            ("GPU HANG: ecode ", hang),
            ("_ERROR_DEVICE_LOST", failed_call),
            ("XPU out of memory", out_of_memory),
        ]))]
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        if event.kind == Kind::OutOfMemory {
            return Vec::new();
        }
        vec!["build with -g -O0 and run under gdb-oneapi with ZET_ENABLE_PROGRAM_DEBUGGING=1 to stop in the kernel".into()]
    }
}

/// The runtime prints it to stdout and to stderr. Its `ctx_id` is a DRM context, not a device.
fn page_fault(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"Segmentation fault from GPU at (0x[0-9a-fA-F]+)").captures(line.text)?;
    let field =
        |name: &str| Some(line.text.split_once(name)?.1.split_once('(')?.1.split_once(')')?.0);
    let mut event = line.event(Kind::IllegalAddress, Witness::Fault, Some(VENDOR));
    event.address = hex(&found[1]);
    event.detail = field(" type: ").map(str::to_owned);
    event.access = match field(" access: ") {
        Some("Read") => Some(Access::Read),
        Some("Write") => Some(Access::Write),
        Some("Atomic") => Some(Access::Atomic),
        _ => None,
    };
    facts.add(event);
    Some(())
}

fn hang(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"i915 ([0-9a-f:]+)\.[0-7]: .*GPU HANG: ecode [^,]*(?:, in .* \[([0-9]+)\])?")
            .captures(line.text)?;
    let mut event = line.event(Kind::GpuHangReset, Witness::Fault, Some(VENDOR));
    event.device = Fields::new().with("pci", &found[1]);
    event.process.pid = number(&found, 2).filter(|pid| *pid != 0);
    facts.add(event);
    Some(())
}

/// Level Zero calls a device lost after any fault or reset, so this says nothing of the hardware.
fn failed_call(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let name = pattern!(r"(?:ZE|UR)_RESULT_ERROR_DEVICE_LOST").find(line.text)?;
    let event = line.event(Kind::DeviceException, Witness::Noticed, Some(VENDOR));
    facts.add(Event { detail: Some(name.as_str().to_owned()), ..event });
    Some(())
}

fn out_of_memory(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"(XPU out of memory\. Tried to allocate [0-9.]+ \w+)(?:.{1,3}GPU ([0-9]+))?")
            .captures(line.text)?;
    facts.add(Event {
        message: Some(found[1].to_owned()),
        device: Fields::new().with_known("ordinal", number::<u32>(&found, 2)),
        went_on: line.is_handled() || !line.text.contains("Error"),
        ..line.event(Kind::OutOfMemory, Witness::Fault, Some(VENDOR))
    });
    Some(())
}
