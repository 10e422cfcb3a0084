//! The HSA, HIP and OpenMP runtimes.

use wavetrap_debuginfo::kernel;
use wavetrap_logs::{Grammar, Line, Records, hex, number, pattern, text_of};
use wavetrap_model::{Access, Event, Facts, Fields, Frame, Kernel, Kind, Witness};

use crate::VENDOR;

/// The node is the driver's, and counts CPUs too: it is not HIP's device number.
fn memory_fault(line: &Line<'_>, facts: &mut Facts) {
    let fault = pattern!(
        r"by (?:GPU|agent) node-([0-9]+)(?: \([^)]*\) on address (0x[0-9a-f]+|\(nil\))[^R]*(?:Reason: ([^.]+))?)?"
    );
    // Several processes may write into one line.
    for found in fault.captures_iter(line.text) {
        let reason = text_of(&found, 3).unwrap_or("Unknown");
        let kind = match reason {
            _ if reason.contains("ECC") => Kind::EccUncorrectable,
            _ if reason.contains("hang recovery") => Kind::GpuHangReset,
            "Memory in use" => Kind::DeviceException,
            _ => Kind::IllegalAddress,
        };
        let mut event = line.event(kind, Witness::Fault, Some(VENDOR));
        event.hardware = kind == Kind::EccUncorrectable;
        event.device = Fields::new().with_known("kfd_node", number::<u32>(&found, 1));
        (event.address, event.address_is_page) = (text_of(&found, 2).and_then(hex), true);
        event.detail = Some("Memory access fault".into());
        event.message = Some(reason.to_owned()).filter(|reason| reason != "Unknown");
        let accesses = [("Write access", Access::Write), ("Execute access", Access::Execute)];
        event.access = accesses
            .into_iter()
            .find(|(words, _)| reason.contains(words))
            .map(|(_, access)| access);
        facts.add(event);
    }
}

/// A queue's abort, and the lines before or after it that name a kernel.
pub struct Aborts {
    open: Records<Abort>,
}

#[derive(Default)]
struct Abort {
    /// Each with its hardware queue, where the line gives one.
    faults: Vec<(Option<u64>, Event)>,
    kernels: Vec<(Option<u64>, Kernel, Option<Frame>)>,
}

impl Default for Aborts {
    fn default() -> Self {
        Self { open: Records::new(32) }
    }
}

impl Grammar for Aborts {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            "Memory access fault by GPU node-",
            "Memory critical error by agent",
            " aborting with ",
            "Kernel Name: ",
            "Kernel 'omp target",
            "OFFLOAD ERROR: ",
            "Memory Fault Error [",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.open.expire(line).into_iter().for_each(|abort| abort.report(facts));
        if line.text.contains("Memory access fault by GPU node-")
            || line.text.contains("Memory critical error by agent")
        {
            memory_fault(line, facts);
        } else if let Some(fault) = queue_abort(line).or_else(|| offload_fault(line)) {
            let abort = self.abort_of(line);
            abort.faults.push(fault);
            if abort.faults.len() >= 256 {
                self.open.end(line.speaker).into_iter().for_each(|abort| abort.report(facts));
            }
        } else if let Some((kernel, frame)) = named_kernel(line.text) {
            let kernels = &mut self.abort_of(line).kernels;
            kernels.drain(..kernels.len().saturating_sub(256));
            kernels.push((None, kernel, frame));
        } else if let Some((_, rest)) = line.text.split_once("HWq=") {
            let last =
                self.open.extend(line.speaker, line).and_then(|abort| abort.kernels.last_mut());
            last.into_iter().for_each(|(queue, ..)| *queue = rest.split(',').next().and_then(hex));
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|abort| abort.report(facts));
    }
}

impl Aborts {
    fn abort_of(&mut self, line: &Line<'_>) -> &mut Abort {
        self.open.extend_or_start(line.speaker, line, Abort::default)
    }
}

impl Abort {
    fn report(self, facts: &mut Facts) {
        for (queue, mut event) in self.faults {
            let mut of_queue = self
                .kernels
                .iter()
                .filter(|(own, ..)| queue.zip(*own).is_none_or(|(one, other)| one == other));
            let first = of_queue
                .next()
                .filter(|(_, first, _)| of_queue.all(|(_, other, _)| other == first));
            if let (None, Some((_, kernel, frame))) = (&event.kernel, first) {
                event.kernel = Some(kernel.clone());
                event.frames = frame.iter().cloned().collect();
                // The runtime names a dispatch that was in flight, which need not be the guilty one.
                event.infer("kernel");
            }
            facts.add(event);
        }
    }
}

fn named_kernel(text: &str) -> Option<(Kernel, Option<Frame>)> {
    if let Some(found) =
        pattern!(r"Kernel 'omp target in (\S+) @ ([0-9]+) \((\S+)\)'").captures(text)
    {
        let name = format!("omp target in {} @ {}", &found[1], &found[2]);
        let frame = Frame { line: number(&found, 2), ..Frame::named(&found[1]) };
        return Some((Kernel { symbol: found[3].to_owned(), name }, Some(frame)));
    }
    Some((kernel(text.split_once("Kernel Name: ")?.1.trim()), None))
}

fn queue_abort(line: &Line<'_>) -> Option<(Option<u64>, Event)> {
    let text = line.text;
    let mut event = line.event(Kind::DeviceException, Witness::Fault, Some(VENDOR));
    if text.contains("Memory Fault Error [") {
        event.kind = Kind::IllegalAddress;
    } else {
        let status =
            pattern!(r"(?:[Qq]ueue|0x[0-9a-f]+) aborting with (?:error ?: (HSA_\w+)|status: )")
                .captures(text)?;
        let code = pattern!(r"(?:code|status): (0x[0-9a-f]+)")
            .captures(text)
            .and_then(|code| hex(&code[1]));
        event.detail = text_of(&status, 1)
            .map(str::to_owned)
            .or(code.map(|code| format!("HSA status {code:#x}")));
        event.kind = match code {
            Some(0x29 | 0x2b) => Kind::IllegalAddress,
            Some(0x2a) => Kind::IllegalInstruction,
            Some(0x1008) => Kind::OutOfMemory,
            _ => Kind::DeviceException,
        };
    }
    let field = |pattern: &wavetrap_logs::regex::Regex| {
        pattern.captures(text).and_then(|found| text_of(&found, 1))
    };
    let pid = field(pattern!(r"\[pid: ?([0-9]+)")).and_then(|pid| pid.parse().ok());
    event.process.pid = pid.or(event.process.pid);
    event.process.host =
        field(pattern!(r"\[host: ([^,\]]+)")).map(str::to_owned).or(event.process.host);
    let ordinal =
        field(pattern!(r"GPU index: ([0-9]+)")).and_then(|index| index.parse::<u32>().ok());
    event.device = Fields::new().with_known("ordinal", ordinal);
    (event.address, event.address_is_page) =
        (field(pattern!(r"faulting addr: (0x[0-9a-f]+)")).and_then(hex), true);
    event.kernel = field(pattern!(r", kernel: (.+)\]")).map(kernel);
    Some((field(pattern!(r"Queue (0x[0-9a-f]+)")).and_then(hex), event))
}

fn offload_fault(line: &Line<'_>) -> Option<(Option<u64>, Event)> {
    let found = pattern!(r"OFFLOAD ERROR: [Mm]emory access fault by GPU ([0-9]+) .*?virtual address (0x[0-9a-f]+|\(nil\))").captures(line.text)?;
    let mut event = line.event(Kind::IllegalAddress, Witness::Fault, Some(VENDOR));
    event.device = Fields::new().with_known("kfd_node", number::<u32>(&found, 1));
    (event.address, event.address_is_page) = (hex(&found[2]), true);
    event.detail = Some("OpenMP offload error".into());
    Some((None, event))
}
