//! Intel GPUs.

use wavetrap_logs::{Grammar, OutOfMemory};
use wavetrap_model::{Event, Kind, Note};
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

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("messages.toml"))
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        vec![Box::new(OutOfMemory { trigger: "XPU out of memory", vendor: VENDOR })]
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        if event.kind != Kind::IllegalAddress {
            return Vec::new();
        }
        vec!["build with -g -O0 and run under gdb-oneapi with ZET_ENABLE_PROGRAM_DEBUGGING=1 to stop in the kernel".into()]
    }
}
