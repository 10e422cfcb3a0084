//! amdgpu's lines in the kernel log.

use wavetrap_logs::{Grammar, Line, Records, hex, number, pattern};
use wavetrap_model::{Access, Event, Facts, Fields, Kind, Witness};

use crate::VENDOR;

/// The device's PCI address without its function, and the rest of the line.
fn device_and_text<'a>(line: &Line<'a>) -> Option<(&'a str, &'a str)> {
    let found =
        pattern!(r"amdgpu ([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2})\.[0-7]: ").captures(line.text)?;
    Some((found.get(1)?.as_str(), &line.text[found.get(0)?.end()..]))
}

fn event_on(pci: &str, line: &Line<'_>, kind: Kind, witness: Witness) -> Event {
    Event { device: Fields::new().with("pci", pci), ..line.event(kind, witness, Some(VENDOR)) }
}

/// The records of several GPUs interleave, so they are kept by host and PCI address.
pub struct PageFaults {
    open: Records<PageFault, (Option<String>, String)>,
}

struct PageFault {
    event: Event,
    /// The status register is cleared when it is read, and then its fields mean nothing.
    has_status: bool,
}

impl Default for PageFaults {
    fn default() -> Self {
        Self { open: Records::new(24) }
    }
}

impl Grammar for PageFaults {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["page fault (src_id:"]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let mut ended = self.open.expire(line);
        if let Some((pci, text)) = device_and_text(line) {
            let key = (line.speaker.host.clone(), pci.to_owned());
            if text.contains("page fault (src_id:") {
                let mut event = event_on(pci, line, Kind::IllegalAddress, Witness::Fault);
                (event.detail, event.address_is_page) = (Some("page fault".into()), true);
                ended.extend(self.open.start(&key, line, PageFault { event, has_status: false }));
            }
            self.open.extend(&key, line).into_iter().for_each(|fault| fault.read(text));
        }
        ended.into_iter().for_each(|fault| facts.add(fault.event));
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|fault| facts.add(fault.event));
    }
}

impl PageFault {
    fn read(&mut self, text: &str) {
        let value = |name: &str| hex(text.split_once(name)?.1.split_whitespace().next()?);
        if let Some(found) = pattern!(r"[Pp]rocess .*? pid ([0-9]+) thread").captures(text) {
            self.event.process.pid = number(&found, 1).filter(|pid| *pid != 0);
        } else if let Some(page) = value("in page starting at address ") {
            self.event.address = Some(page);
        } else if let Some(status) = value("PROTECTION_FAULT_STATUS:") {
            self.has_status = status != 0;
        } else if let (true, Some(is_write)) = (self.has_status, value("RW: ")) {
            self.event.access = Some(if is_write == 0 { Access::Read } else { Access::Write });
        }
    }
}
