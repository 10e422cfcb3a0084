//! The errors that CUDA calls return, and device asserts.

use wavetrap_logs::{Block, Line, Rule, Step, gdb, job_rank, number, pattern, text_of, triple};
use wavetrap_model::{Event, Facts, Fields, Frame, Kernel, Kind, Witness, note};

use crate::VENDOR;

pub const RULES: &[Rule] = &[
    ("], thread: [", assertion),
    ("CUDA out of memory", out_of_memory),
    ("Out of memory allocating ", out_of_memory),
    ("GPUassert: out of memory", out_of_memory),
    ("invalid configuration argument", failed_launch),
    ("too many resources requested for launch", failed_launch),
    ("no kernel image is available", failed_launch),
    ("invalid device function", failed_launch),
    ("compiled with an unsupported toolchain", failed_launch),
    ("libtorch_cuda.so", |_, facts| {
        facts.vendor_hint = Some(VENDOR);
        Some(())
    }),
];

/// Errors that outlive the kernel that caused them: text, the two APIs' names, and kind.
const STICKY: [(&str, &str, &str, Kind); 16] = [
    (
        "an illegal memory access was encountered",
        "cudaErrorIllegalAddress",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        Kind::IllegalAddress,
    ),
    ("device-side assert triggered", "cudaErrorAssert", "CUDA_ERROR_ASSERT", Kind::DeviceAssert),
    (
        "uncorrectable ECC error encountered",
        "cudaErrorECCUncorrectable",
        "CUDA_ERROR_ECC_UNCORRECTABLE",
        Kind::EccUncorrectable,
    ),
    (
        "uncorrectable NVLink error",
        "cudaErrorNvlinkUncorrectable",
        "CUDA_ERROR_NVLINK_UNCORRECTABLE",
        Kind::LinkError,
    ),
    (
        "an illegal instruction was encountered",
        "cudaErrorIllegalInstruction",
        "CUDA_ERROR_ILLEGAL_INSTRUCTION",
        Kind::IllegalInstruction,
    ),
    (
        "misaligned address",
        "cudaErrorMisalignedAddress",
        "CUDA_ERROR_MISALIGNED_ADDRESS",
        Kind::MisalignedAddress,
    ),
    (
        "unspecified launch failure",
        "cudaErrorLaunchFailure",
        "CUDA_ERROR_LAUNCH_FAILED",
        Kind::DeviceException,
    ),
    (
        "the launch timed out and was terminated",
        "cudaErrorLaunchTimeout",
        "CUDA_ERROR_LAUNCH_TIMEOUT",
        Kind::GpuHangReset,
    ),
    ("CUDA error: unknown error", "cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", Kind::DeviceException),
    (
        "CUDA error: out of memory",
        "cudaErrorMemoryAllocation",
        "CUDA_ERROR_OUT_OF_MEMORY",
        Kind::OutOfMemory,
    ),
    (
        "hardware stack error",
        "cudaErrorHardwareStackError",
        "CUDA_ERROR_HARDWARE_STACK_ERROR",
        Kind::DeviceException,
    ),
    (
        "operation not supported on global/shared address space",
        "cudaErrorInvalidAddressSpace",
        "CUDA_ERROR_INVALID_ADDRESS_SPACE",
        Kind::IllegalAddress,
    ),
    (
        "invalid program counter",
        "cudaErrorInvalidPc",
        "CUDA_ERROR_INVALID_PC",
        Kind::DeviceException,
    ),
    (
        "Invalid access of peer GPU memory over nvlink or a hardware error",
        "cudaErrorContained",
        "CUDA_ERROR_CONTAINED",
        Kind::DeviceException,
    ),
    // The libraries give their own code for any earlier failure of the device.
    (CUBLAS_FAILED, CUBLAS_FAILED, CUBLAS_FAILED, Kind::DeviceException),
    (CUDNN_FAILED, CUDNN_FAILED, CUDNN_FAILED, Kind::DeviceException),
];
const CUBLAS_FAILED: &str = "CUBLAS_STATUS_EXECUTION_FAILED";
const CUDNN_FAILED: &str = "CUDNN_STATUS_EXECUTION_FAILED";

/// How OpenACC's runtime and NCCL word some of them, and the runtime API's name.
const REWORDED: [(&str, &str); 4] = [
    ("Illegal address during kernel execution", "cudaErrorIllegalAddress"),
    ("Launch failed (often invalid pointer", "cudaErrorLaunchFailure"),
    ("Cuda failure 999 ", "cudaErrorUnknown"),
    ("Cuda failure 2 'out of memory'", "cudaErrorMemoryAllocation"),
];

/// Whether a text names one of those errors.
pub fn is_sticky(text: &str) -> bool {
    let mut sticky = STICKY.iter().filter(|row| row.3 != Kind::OutOfMemory);
    sticky.any(|(words, runtime, driver, _)| {
        [words, runtime, driver].iter().any(|it| text.contains(**it))
    })
}

/// A call that returned such an error. Its place is where the error was noticed, no more.
pub struct FailedCall(Event);

impl Block for FailedCall {
    const TRIGGERS: &'static [&'static str] = &[
        STICKY[0].0,
        STICKY[1].0,
        STICKY[2].0,
        STICKY[3].0,
        STICKY[4].0,
        STICKY[5].0,
        STICKY[6].0,
        STICKY[7].0,
        STICKY[8].0,
        STICKY[9].0,
        STICKY[10].0,
        STICKY[11].0,
        STICKY[12].0,
        STICKY[13].0,
        CUBLAS_FAILED,
        CUDNN_FAILED,
        REWORDED[0].0,
        REWORDED[1].0,
        REWORDED[2].0,
        REWORDED[3].0,
        "cudaError",
        "CUDA_ERROR_",
    ];
    const PATIENCE: u64 = 2;

    fn open(line: &Line<'_>) -> Option<Self> {
        let text = line.text;
        // HIP borrows CUDA's wording, and PyTorch's hint quotes the error's name.
        // compute-sanitizer's lines have a reader of their own.
        if pattern!(r"\bHIP\b|\bhip[A-Z]|Search for `|={9} |Program hit ").is_match(text) {
            return None;
        }
        let reworded = REWORDED.iter().find(|(words, _)| text.contains(words)).map(|row| row.1);
        let names = pattern!(r"(?-u:\b)(?:cudaError|CUDA_ERROR_)[A-Za-z_]+").find_iter(text);
        let names: Vec<&str> = names.map(|name| name.as_str()).chain(reworded).collect();
        let (words, .., kind) = STICKY.iter().find(|(words, runtime, driver, _)| {
            text.contains(words) || names.contains(runtime) || names.contains(driver)
        })?;
        // Host sanitizers and emulators use some of the same words.
        let is_common = ["misaligned address", "invalid program counter"].contains(words);
        if is_common && !pattern!(r"(?i)cuda|gpu").is_match(text) {
            return None;
        }
        let is_memory = *kind == Kind::OutOfMemory;
        let mut event = line.event(
            *kind,
            if is_memory { Witness::Fault } else { Witness::Noticed },
            Some(VENDOR),
        );
        event.message = Some(words.trim_start_matches("CUDA error: ").to_owned());
        event.hardware = matches!(kind, Kind::EccUncorrectable | Kind::LinkError);
        // Frameworks probe with allocations that may fail, and log that they did.
        event.went_on = is_memory && !text.contains("CUDA error") && !text.contains("Error");
        // Without a usable driver, frameworks say so and run on the host.
        event.went_on |= text.contains("call to cuInit") || text.contains("CUDA initialization:");
        // They also try algorithms that may fail.
        event.went_on |= [CUBLAS_FAILED, CUDNN_FAILED].contains(words) && !text.contains("Error: ");
        event.process.rank = event.process.rank.or_else(|| job_rank(text));
        if let Some(found) = pattern!(r"amrex::Abort::([0-9]+)::").captures(text) {
            event.process.rank = number(&found, 1);
        }
        let place = pattern!(r"([^\s:(]+\.(?:cu|cuh|cpp|cc|c|h|hpp|H))(?::| line |\()([0-9]+)")
            .captures(text);
        event.frames = place
            .and_then(|place| Some(Frame::at(None, &place[1], number(&place, 2)?)))
            .into_iter()
            .collect();
        Some(Self(event))
    }

    /// ggml and OpenACC give the call's place on further lines.
    fn extend(&mut self, line: &Line<'_>) -> Step {
        if let Some(found) = pattern!(r"^ *(File|Function|Line): ([^\s:]+)").captures(line.text) {
            let mut frame = self.0.frames.first().cloned().unwrap_or_default();
            match &found[1] {
                "File" => frame.file = Some(found[2].to_owned()),
                "Function" => frame.function = Some(found[2].to_owned()),
                _ => frame.line = number(&found, 2),
            }
            self.0.frames = [frame].into();
            return Step::Taken;
        }
        let call = pattern!(r"current device: ([0-9]+), in function (\S+) at (\S+):([0-9]+)");
        let Some(found) = call.captures(line.text) else { return Step::Foreign };
        self.0.device = Fields::new().with_known("ordinal", number::<u32>(&found, 1));
        self.0.frames =
            [Frame::at(Some(&found[2]), &found[3], number(&found, 4).unwrap_or(0))].into();
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}

/// One line for each failing thread. The function may be a whole template signature.
fn assertion(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let (place, rest) = line.text.split_once(": block: [")?;
    let thread = pattern!(
        r"^([0-9]+),([0-9]+),([0-9]+)\], thread: \[([0-9]+),([0-9]+),([0-9]+)\] Assertion `"
    )
    .captures(rest)?;
    let condition = &rest[thread.get(0)?.end()..];
    let condition = condition.split_once("` failed").map_or(condition, |(condition, _)| condition);
    let place = pattern!(r"([^\s:\]]+):([0-9]+): ").captures(place).zip(Some(place));
    let mut event = line.event(Kind::DeviceAssert, Witness::Fault, Some(VENDOR));
    if let Some((found, whole)) = place {
        let signature = &whole[found.get(0)?.end()..];
        let function = gdb::function_name(signature);
        // Triton prints `unknown`, and a lambda or a device function is not the kernel.
        let is_named = function != "unknown" && !function.is_empty();
        if is_named && !function.contains("operator") && !function.contains("lambda") {
            event.kernel = Some(Kernel { symbol: function.clone(), name: function.clone() });
            event.infer("kernel");
        }
        event.frames =
            [Frame::at(Some(&*function).filter(|_| is_named), &found[1], number(&found, 2)?)]
                .into();
    }
    event.message = Some(format!("Assertion `{condition}` failed."));
    event.details.set("assertion", condition);
    event.add_unit(
        Fields::new().with("block", triple(&thread, 1)?).with("thread", triple(&thread, 4)?),
    );
    facts.add(event);
    Some(())
}

fn out_of_memory(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let said = pattern!(
        r"(CUDA out of memory\. Tried to allocate [0-9.]+ \w+|Out of memory allocating [0-9,]+ bytes \(allocated so far[^)]*\)|GPUassert: out of memory)(?:.{1,3}GPU ([0-9]+))?"
    );
    let found = said.captures(line.text)?;
    let mut event = line.event(Kind::OutOfMemory, Witness::Fault, Some(VENDOR));
    event.message = text_of(&found, 1).map(str::to_owned);
    event.device = Fields::new().with_known("ordinal", number::<u32>(&found, 2));
    event.went_on = line.is_handled() || !pattern!("Error|GPUassert").is_match(line.text);
    facts.add(event);
    Some(())
}

/// These leave the device usable. As the words of an exception, they are read with its stack.
fn failed_launch(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let is_other =
        pattern!(r"\w(?:Error|Exception): |what\(\)|(?i:warn)|(?-u:\b)(?:HIP|hip)|Program hit ");
    let said = pattern!(
        r"(?i:cuda|gpu).*?(invalid configuration argument|too many resources requested for launch|no kernel image is available|invalid device function|PTX was compiled with an unsupported toolchain)"
    );
    let found = said.captures(line.text).filter(|_| !is_other.is_match(line.text))?;
    let step = match &found[1] {
        "invalid configuration argument" | "too many resources requested for launch" => {
            "check the launch's grid, block and shared memory against the device's limits; none may be 0 but the last"
        }
        _ => "build for this GPU's architecture, with a toolkit that its driver supports",
    };
    facts.add(Event {
        headline: Some(note!("nvidia.launch-failed", "{who} could not launch a kernel")),
        message: Some(found[1].to_owned()),
        next_steps: vec![step.into()],
        went_on: line.is_warning,
        ..line.event(Kind::Exception, Witness::Fault, Some(VENDOR))
    });
    Some(())
}
