//! AMD GPUs.

mod log;

use wavetrap_logs::Grammar;
use wavetrap_model::Event;
use wavetrap_vendor::Vendor;

const VENDOR: &str = "amd";

pub struct Amd;

impl Vendor for Amd {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        log::grammars()
    }

    fn advice(&self, event: &Event) -> Vec<String> {
        log::advice(event)
    }
}
