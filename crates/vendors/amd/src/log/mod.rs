//! What ROCm's runtimes, the amdgpu driver and rocgdb print.

mod driver;
mod hip_check;
mod runtime;
mod transcript;

use wavetrap_logs::{Block, Grammar, OutOfMemory};
use wavetrap_model::{Event, Kind, Note, note};

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![
        Box::new(OutOfMemory { trigger: "HIP out of memory", vendor: crate::VENDOR }),
        Box::new(runtime::Aborts::default()),
        Box::new(driver::PageFaults::default()),
        hip_check::Report::grammar(),
        transcript::Stop::grammar(),
        transcript::Listing::grammar(),
    ]
}

pub fn advice(event: &Event) -> Vec<Note> {
    let has_line = event.frames.iter().any(|frame| frame.line.is_some());
    let has_dump = event.evidence.iter().any(|evidence| evidence.line.is_none());
    let written = event.details.get("dump").filter(|_| !has_dump);
    let lines = "build the kernel with -g to get source lines; optimisation can stay on";
    let steps: &[&'static str] = match event.kind {
        _ if has_line && event.arguments.iter().any(|argument| argument.bytes.is_err()) => &[
            "a lightweight core lacks arguments that are in the GPU's memory: set HIP_FORCE_DEV_KERNARG=0, or use `wavetrap run --rocm-agent`",
        ],
        _ if event.hardware || has_line => &[],
        Kind::OutOfMemory | Kind::Notice => &[],
        _ if written.is_some() => {
            return written
                .map(|path| {
                    note!(
                        "amd.add-core",
                        "add {core}, and the host core that was written with it",
                        core = path(path)
                    )
                })
                .into_iter()
                .collect();
        }
        // Without the code object nobody knows whether it has lines, and its reader asks for it.
        _ if event.details.get("missing_code_object").is_some() => &[],
        _ if has_dump && event.frames.is_empty() => &[],
        _ if !event.frames.is_empty() => &[lines],
        _ => &[
            "for a GPU core that names the kernel and wave, use `wavetrap run --precise`; a ROCm from before 2026 needs --rocm-agent or --full-dumps too",
            lines,
        ],
    };
    steps.iter().map(|step| (*step).into()).collect()
}
