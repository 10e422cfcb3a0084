//! NVIDIA GPUs.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "nvidia";

pub struct Nvidia;

impl Vendor for Nvidia {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
