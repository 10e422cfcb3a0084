//! Intel GPUs.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "intel";

pub struct Intel;

impl Vendor for Intel {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
