//! Cerebras wafer-scale engines.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "cerebras";

pub struct Cerebras;

impl Vendor for Cerebras {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
