//! Host processes.

use wavetrap_vendor::Vendor;

const VENDOR: &str = wavetrap_model::HOST;

pub struct Host;

impl Vendor for Host {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
