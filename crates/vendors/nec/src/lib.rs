//! NEC Vector Engines.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "nec";

pub struct Nec;

impl Vendor for Nec {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
