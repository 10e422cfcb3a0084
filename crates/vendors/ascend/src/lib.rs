//! Huawei Ascend NPUs.

use wavetrap_vendor::Vendor;

const VENDOR: &str = "ascend";

pub struct Ascend;

impl Vendor for Ascend {
    fn name(&self) -> &'static str {
        VENDOR
    }
}
