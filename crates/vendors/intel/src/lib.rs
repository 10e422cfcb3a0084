//! Intel GPUs.

use wavetrap_logs::{Grammar, Line, Rules, hex, pattern};
use wavetrap_model::{Access, Event, Facts, Kind, Witness};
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
        vec![Box::new(Rules(&[("Segmentation fault from GPU", page_fault)]))]
    }

    fn advice(&self, _event: &Event) -> Vec<String> {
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
