//! What CUDA, its driver and cuda-gdb print.

mod assertion;
mod progress;
pub mod sanitizer;
mod transcript;

use wavetrap_logs::{Block, Grammar, OutOfMemory};
use wavetrap_model::{Event, Kind, Note, note};

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![
        Box::new(assertion::Assertions),
        Box::new(OutOfMemory { trigger: "CUDA out of memory", vendor: crate::VENDOR }),
        progress::Progress::grammar(),
        Box::<sanitizer::Sanitizer>::default(),
        Box::<sanitizer::Xml>::default(),
        transcript::Stop::grammar(),
    ]
}

pub fn advice(event: &Event) -> Vec<Note> {
    let has_line = event.frames.iter().any(|frame| frame.line.is_some());
    let has_dump = event.evidence.iter().any(|evidence| evidence.line.is_none());
    let written = event.details.get("dump").filter(|_| !has_dump);
    let lines = "build the kernel with -lineinfo to get source lines; optimisation can stay on";
    let is_pytorchs = event.message.as_ref().is_some_and(|it| it.contains("Tried to allocate"));
    let steps: &[&'static str] = match event.kind {
        _ if event.hardware => &["run nvidia-bug-report.sh on that node before it is reset"],
        Kind::OutOfMemory if is_pytorchs => &[
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True helps where much is reserved but unallocated",
        ],
        Kind::OutOfMemory | Kind::LinkError | Kind::DeviceLost | Kind::Error => &[],
        _ if written.is_some() => {
            return written
                .map(|path| {
                    note!(
                        "nvidia.add-dump",
                        "add the dump that this run wrote: {dump}",
                        dump = path(path)
                    )
                })
                .into_iter()
                .collect();
        }
        Kind::DeviceAssert if has_line && !has_dump => {
            &["set CUDA_LAUNCH_BLOCKING=1 to make the host's stack show the launch"]
        }
        Kind::IllegalAddress if has_line && event.address.is_none() => {
            &["add the node's `dmesg -T`: its Xid 31 line has the faulting page"]
        }
        _ if has_line || matches!(event.kind, Kind::Notice | Kind::Exception) => &[],
        _ if event.kernel.is_some() => &[lines],
        _ => &[
            "for a small dump that names the kernel, use `wavetrap run`; under MPS it needs --invasive-dumps, which faults the GPU's other clients",
            lines,
        ],
    };
    steps.iter().map(|step| (*step).into()).collect()
}
