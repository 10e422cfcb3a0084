//! GPU cores, and what GPU ASan needs.

use std::path::{Path, PathBuf};

use wavetrap_binary::{Bytes, Elf};
use wavetrap_vendor::{Arming, Capture, Merge};

pub const DEVICE_VARIABLES: &[&str] =
    &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

pub fn arm(capture: &Capture, arming: &mut Arming) {
    // A login node may have the software and no device.
    if ["/dev/kfd", "/opt/rocm"].iter().any(|path| Path::new(path).exists())
        || std::env::var_os("ROCM_PATH").is_some()
    {
        arming.needs_cores = Some("ROCm writes no GPU core without it");
    }
    let pattern = capture.path(Capture::DUMPS, "gpucore.%h.%p");
    arming.set("HSA_COREDUMP_PATTERN", pattern, "where GPU cores go");
    if !capture.full_dumps {
        arming.set(
            "HSA_ENABLE_LIGHTWEIGHT_COREDUMP",
            "1",
            "GPU cores without the device's buffers",
        );
    }
    if capture.precise {
        arming.set("HSA_ENABLE_DEBUG", "1", "every wave knows its work-group and dispatch");
        let reason = "a debug agent stops a wave at the very access that faulted";
        arming.set("ROCM_DEBUG_AGENT_OPTIONS", "--precise-memory", reason).merge =
            Merge::Before(' ');
    }
    if capture.programs().any(|program| has_gpu_asan(&program)) {
        arming.set("HSA_XNACK", "1", "GPU ASan's kernels are built for xnack+");
        arming
            .set("ASAN_OPTIONS", "detect_leaks=0", "ROCm's own allocations look like leaks")
            .merge = Merge::Before(':');
    }
}

fn has_gpu_asan(program: &Path) -> bool {
    let Some(elf) = Bytes::map(program).ok().and_then(|bytes| Elf::parse(bytes).ok()) else {
        return false;
    };
    let names = elf.section_by_name(".dynstr").map(|section| elf.section_data(&section));
    let needs =
        |name: &[u8]| names.as_ref().is_some_and(|it| memchr::memmem::find(it, name).is_some());
    needs(b"__asan_init") && (needs(b"libamdhip64") || elf.section_by_name(".hip_fatbin").is_some())
}

/// Older runtimes take no pattern, and write into the working directory.
pub fn device_half(pid: u32, host: &str, dumps: &Path) -> Option<PathBuf> {
    let stray = PathBuf::from(format!("/proc/{pid}/cwd/gpucore.{pid}"));
    [dumps.join(format!("gpucore.{host}.{pid}")), stray].into_iter().find(|path| path.is_file())
}
