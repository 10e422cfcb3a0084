//! AMD GPUs.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "amd";

pub struct Amd;

impl Vendor for Amd {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
