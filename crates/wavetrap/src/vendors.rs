//! The list of vendors, and the questions that are put to all of them.

use std::sync::OnceLock;

use wavetrap_analysis::Knowledge;
use wavetrap_logs::LogReader;
use wavetrap_model::{Event, Frame, HOST, Kind, Note, Picture, Wait};
use wavetrap_vendor::Vendor;

pub const VENDORS: &[&dyn Vendor] = &[
    &wavetrap_amd::Amd,
    &wavetrap_ascend::Ascend,
    &wavetrap_cerebras::Cerebras,
    &wavetrap_intel::Intel,
    &wavetrap_nec::Nec,
    &wavetrap_nvidia::Nvidia,
    &wavetrap_host::Host,
];

pub fn log_reader() -> &'static LogReader {
    static READER: OnceLock<LogReader> = OnceLock::new();
    let grammars = Box::new(|| {
        let of_vendors = VENDORS.iter().flat_map(|vendor| vendor.grammars());
        let devices = VENDORS.iter().filter_map(|vendor| vendor.sanitizer_reports()).collect();
        of_vendors.chain(wavetrap_logs::grammars(devices)).collect()
    });
    READER.get_or_init(|| LogReader::new(grammars, crate::catalogue::entries()))
}

pub fn pictures(event: &Event) -> Vec<Picture> {
    let own = VENDORS.iter().filter(|vendor| Some(vendor.name()) == event.vendor);
    own.flat_map(|vendor| vendor.pictures(event)).collect()
}

pub fn is_runtime_frame(frame: &Frame) -> bool {
    AllVendors.is_library_frame(frame)
}

pub struct AllVendors;

impl Knowledge for AllVendors {
    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        VENDORS.iter().any(|vendor| vendor.is_runtime_frame(frame))
    }

    fn is_library_frame(&self, frame: &Frame) -> bool {
        self.is_runtime_frame(frame) || wavetrap_host::is_library_frame(frame)
    }

    fn explain_abort(&self, event: &mut Event) {
        VENDORS.iter().for_each(|vendor| vendor.explain_abort(event));
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        VENDORS.iter().filter_map(|vendor| vendor.wait(frames)).min_by_key(|wait| wait.awaited)
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        let own = VENDORS.iter().filter(|vendor| vendor.name() == event.vendor.unwrap_or(HOST));
        let steps =
            own.filter(|_| event.collective.is_none()).flat_map(|vendor| vendor.advice(event));
        if event.kind == Kind::Hang && event.collective.is_some() {
            return Vec::new();
        }
        steps.chain(wavetrap_logs::collective_advice(event)).collect()
    }
}
