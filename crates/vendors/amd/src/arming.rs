//! GPU cores, and what GPU ASan needs.

use std::path::{Path, PathBuf};

use wavetrap_binary::{Bytes, Elf};
use wavetrap_vendor::check::Node;
use wavetrap_vendor::{Arming, Capture, CoreNeed, Merge};

pub const DEVICE_VARIABLES: &[&str] =
    &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
const PATTERN: &str = "HSA_COREDUMP_PATTERN";
const LIGHTWEIGHT: &str = "HSA_ENABLE_LIGHTWEIGHT_COREDUMP";

/// A runtime without lightweight cores writes all of the GPU's memory into the working directory,
/// in every rank at once. So does a newer one that is told to, and no cap reaches the user's own
/// pattern. Those stay at the user's core limit.
fn core_need(node: &Node, capture: &Capture) -> Option<CoreNeed> {
    // A login node may have the software and no device.
    let has_rocm = ["/dev/kfd", "/opt/rocm"].iter().any(|path| node.path(path).exists())
        || node.variable("ROCM_PATH").is_some();
    let is_contained =
        node.variable(PATTERN).is_none() && node.variable(LIGHTWEIGHT).is_none_or(|it| it == "1");
    (has_rocm && (is_contained || capture.full_dumps)).then(|| CoreNeed {
        reason: "ROCm writes no GPU core without it",
        library: "libhsa-runtime64.so",
        marker: (!capture.full_dumps).then_some(LIGHTWEIGHT),
    })
}

pub fn arm(node: &Node, capture: &Capture, arming: &mut Arming) {
    arming.needs_cores = core_need(node, capture);
    arming.set(PATTERN, capture.dump_path("gpucore.%h.%p"), "where GPU cores go");
    if !capture.full_dumps {
        arming.set(LIGHTWEIGHT, "1", "GPU cores without the device's buffers");
    }
    if capture.precise {
        arming.set("HSA_ENABLE_DEBUG", "1", "every wave knows its work-group and dispatch");
        if !capture.full_dumps {
            let reason = "kernels' arguments are in host memory, which a small core keeps";
            arming.set("HIP_FORCE_DEV_KERNARG", "0", reason);
        }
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

/// A GPU core, or a snapshot of our agent's.
pub fn is_dump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"gpucore.") || name.starts_with(b"gpusnap.")
}

/// Older runtimes take no pattern, and write into the working directory.
pub fn device_half(node: &Node, pid: u32, dump_path: &dyn Fn(&str) -> PathBuf) -> Option<PathBuf> {
    // ROCm's `%h` is the kernel's name for the node, which need not be the scheduler's.
    let host = node.text("/proc/sys/kernel/hostname").unwrap_or_default();
    let stray = node.path(&format!("/proc/{pid}/cwd/gpucore.{pid}"));
    [dump_path(&format!("gpucore.{host}.{pid}")), stray].into_iter().find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_allowed_only_where_they_are_small_or_asked_for() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let marker = |full_dumps, variables: &[(&str, &str)]| {
            let capture = Capture { full_dumps, ..Capture::default() };
            core_need(&Node::under(root.path(), variables), &capture).map(|need| need.marker)
        };
        let rocm = ("ROCM_PATH", "/rocm");
        assert_eq!(marker(true, &[]), None);
        assert_eq!(marker(false, &[rocm]), Some(Some(LIGHTWEIGHT)));
        assert_eq!(marker(false, &[rocm, (LIGHTWEIGHT, "0")]), None);
        assert_eq!(marker(false, &[rocm, (PATTERN, "/home/me/core")]), None);
        assert_eq!(marker(true, &[rocm, (LIGHTWEIGHT, "0")]), Some(None));
    }

    #[test]
    fn a_gpu_core_is_found_by_the_kernels_name_for_the_node() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let node = Node::under(root.path(), &[("SLURMD_NODENAME", "n1")]);
        std::fs::create_dir_all(node.path("/proc/sys/kernel")).unwrap();
        std::fs::write(node.path("/proc/sys/kernel/hostname"), "n1.example.org\n").unwrap();
        let half = root.path().join("gpucore.n1.example.org.7");
        std::fs::write(&half, "").unwrap();
        assert_eq!(device_half(&node, 7, &|name| root.path().join(name)), Some(half));
    }
}
