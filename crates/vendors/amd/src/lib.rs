//! AMD GPUs.

mod agent;
mod arming;
mod bundle;
mod check;
mod chip;
mod dump;
mod isa;
pub mod libraries;
pub mod library_command;
mod log;
mod object;
mod rocgdb;
mod stop;
#[cfg(test)]
mod testing;

use std::path::{Path, PathBuf};

use wavetrap_binary::Elf;
use wavetrap_logs::Grammar;
use wavetrap_logs::sanitizers::DeviceReports;
use wavetrap_model::{Event, Frame, Kind, Note, Wait, Witness};
use wavetrap_vendor::check::{Check, Node, Purpose};
use wavetrap_vendor::{Arming, Capture, Context, DeviceCode, InputFile, Opened, Vendor};

const VENDOR: &str = "amd";
/// The `e_machine` of its code objects and of the GPU's half of a core.
const MACHINE: u16 = 224;
/// The module of the innermost frame of our check's reports.
const CHECK_LIBRARY: &str = "libwavetrap_hip_check.so";

/// Parts of the paths of ROCm's headers and device libraries.
const RUNTIME_PATHS: &[&str] = &[
    "/hipamd/src/",
    "/rocclr/",
    "/hsa-runtime/",
    "/libomptarget/",
    "/llvm-project/offload/",
    "/opt/rocm",
    "/include/hip/",
    "/amd_detail/",
    "/__clang_hip",
    "/device-libs/",
    "/ockl/",
    "/ocml/",
    "/triton/language/",
];

pub struct Amd;

impl Vendor for Amd {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn kernel_log_words(&self) -> &'static [&'static str] {
        &["amdgpu", "kfd"]
    }

    fn engine(&self) -> Option<&'static dyn wavetrap_vendor::engine::Engine> {
        Some(&rocgdb::Rocgdb)
    }

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("log/messages.toml"))
    }

    fn sanitizer_reports(&self) -> Option<DeviceReports> {
        Some(DeviceReports { vendor: VENDOR, words: " on amdgpu device " })
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        let mut grammars = log::grammars();
        grammars.push(Box::<agent::AgentLog>::default());
        grammars
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        Wait::for_device(
            frames,
            &[
                "hipDeviceSynchronize",
                "hipStreamSynchronize",
                "hipEventSynchronize",
                "hipMemcpy",
                "hsa_signal_wait",
            ],
        )
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        log::advice(event)
    }

    fn explain_abort(&self, event: &mut Event) {
        let mut modules = event.frames.iter().filter_map(|frame| frame.module.as_deref());
        if !modules.any(|it| it.contains("libhsa-runtime64.") || it.contains("libamdhip64.")) {
            return;
        }
        let names = event.frames.iter().filter_map(|frame| frame.function.as_ref());
        let is_memory_fault = names.chain(&event.message).any(|it| it.contains("VMFaultHandler"));
        let why = match is_memory_fault {
            true => "The abort came from its handler of memory faults on the GPU.",
            false => "Its own thread does that after a fault on the GPU.",
        };
        let remedy =
            "add the job's output, and the GPU's half of the core: gpucore.PID, or core.gpu";
        wavetrap_vendor::aborted_by_runtime(event, "ROCm's runtime", why, remedy);
        if is_memory_fault {
            (event.kind, event.vendor) = (Kind::IllegalAddress, Some(VENDOR));
            (event.witness, event.headline, event.message) = (Witness::Noticed, None, None);
            (event.units, event.unit_count) = (Vec::new(), 0);
        }
    }

    fn armed_names(&self) -> &'static [&'static str] {
        &[VENDOR]
    }

    fn is_dump(&self, path: &Path) -> bool {
        arming::is_dump(path)
    }

    fn arm(&self, capture: &Capture, arming: &mut Arming) {
        arming::arm(&Node::this(), capture, arming);
    }

    fn trigger_dump(&self, pid: u32) -> bool {
        libraries::ask_agent(pid)
    }

    fn device_variables(&self) -> &'static [&'static str] {
        arming::DEVICE_VARIABLES
    }

    fn device_half(&self, pid: u32, dump_path: &dyn Fn(&str) -> PathBuf) -> Option<PathBuf> {
        arming::device_half(&Node::this(), pid, dump_path)
    }

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
        dump::open_all(cores, context)
    }

    fn is_container(&self, head: &[u8]) -> bool {
        bundle::is_bundle(head)
    }

    fn check_node(&self, node: &Node) -> Vec<Check> {
        check::node(node)
    }

    fn check_build(&self, file: &InputFile, purpose: Purpose) -> Vec<Check> {
        check::build(file, purpose)
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        let members = bundle::members(&file.bytes).into_iter();
        members.map(|member| Ok(Box::new(object::code(member?)) as _)).collect()
    }

    fn locate(&self, events: &mut [&mut Event], context: &Context) {
        agent::locate(events, context);
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        let is_library = |name: &str| {
            ["__ockl_", "__ocml_", "__assert_fail", "__assertfail"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        frame.file.as_deref().is_some_and(|file| RUNTIME_PATHS.iter().any(|it| file.contains(it)))
            || frame.function.as_deref().is_some_and(is_library)
            || frame.module.as_deref().is_some_and(|module| {
                ["libamdhip64.", "libhsa-runtime64.", "libamd_comgr.", CHECK_LIBRARY]
                    .iter()
                    .any(|it| module.contains(it))
            })
    }
}
