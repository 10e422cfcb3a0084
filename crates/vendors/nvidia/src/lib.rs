//! NVIDIA GPUs.

mod arming;
mod check;
mod cubin;
mod cuda_gdb;
mod dump;
mod exception;
mod fatbin;
mod log;
mod objects;
mod sass;

use std::path::{Path, PathBuf};

use wavetrap_binary::Elf;
use wavetrap_logs::Grammar;
use wavetrap_model::{Event, Frame, Note, Wait};
use wavetrap_vendor::check::{Check, Node};
use wavetrap_vendor::{Arming, Capture, Context, DeviceCode, InputFile, Opened, Vendor};

const VENDOR: &str = "nvidia";
const EM_CUDA: u16 = 190;
/// Where a frame is, when the dump says that it is in one of the driver's system calls.
const DRIVER_MODULE: &str = "CUDA driver";

/// Parts of the paths of the toolkit's headers, of their copies in wheels, and of Triton's library.
const RUNTIME_PATHS: [&str; 12] = [
    "/cuda/include/",
    "-linux/include/",
    "/bin/../include/",
    "/bin/..//include/",
    "/site-packages/nvidia/",
    "/include/cccl/",
    "/include/crt/",
    "/include/cub/",
    "/include/thrust/",
    "/include/cuda/std/",
    "/include/cooperative_groups",
    "/triton/language/",
];
const RUNTIME_FUNCTIONS: [&str; 5] =
    ["__assert_fail", "__assertfail", "__cuda_sm", "__cuda_syscall", "__internal_"];

pub struct Nvidia;

impl Vendor for Nvidia {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn kernel_log_words(&self) -> &'static [&'static str] {
        &["NVRM"]
    }

    fn engine(&self) -> Option<&'static dyn wavetrap_vendor::engine::Engine> {
        Some(&cuda_gdb::CudaGdb)
    }

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("log/messages.toml"))
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        log::grammars()
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        Wait::for_device(
            frames,
            &[
                "cudaDeviceSynchronize",
                "cudaStreamSynchronize",
                "cudaEventSynchronize",
                "cudaMemcpy",
                "cuCtxSynchronize",
                "cuStreamSynchronize",
                "cuEventSynchronize",
                "cuMemcpy",
            ],
        )
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        log::advice(event)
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

    fn device_variables(&self) -> &'static [&'static str] {
        arming::DEVICE_VARIABLES
    }

    fn trigger_dump(&self, pid: u32) -> bool {
        arming::trigger(pid)
    }

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
        let open = |(path, elf): &(PathBuf, Elf)| {
            let dump = dump::Dump::open(path, elf, &context.objects);
            // Opening reads a header for each thread: most of a light dump.
            if cores.len() > 1 {
                elf.bytes().release();
            }
            let target = dump.map(|dump| Box::new(dump) as _);
            Opened { paths: vec![path.clone()], format: "cuda_dump", target }
        };
        cores.iter().filter(|(_, elf)| elf.header.machine == EM_CUDA).map(open).collect()
    }

    fn is_container(&self, head: &[u8]) -> bool {
        fatbin::is_fatbin(head)
    }

    fn check_node(&self, node: &Node) -> Vec<Check> {
        check::node(node)
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        objects::code_objects(&file.bytes)
    }

    fn explain_abort(&self, event: &mut Event) {
        if event
            .frames
            .iter()
            .any(|it| it.module.as_ref().is_some_and(|it| it.contains("libcuda.so")))
        {
            let why = "It does that after it has written a dump of a fault on the GPU.";
            let remedy = "add the job's output, and the GPU's dump";
            wavetrap_vendor::aborted_by_runtime(event, "CUDA's driver", why, remedy);
        }
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        let (file, function) = (frame.file.as_deref(), frame.function.as_deref());
        frame.module.as_deref() == Some(DRIVER_MODULE)
            || log::sanitizer::is_runtime(frame)
            || file.is_some_and(|file| RUNTIME_PATHS.iter().any(|part| file.contains(part)))
            || function.is_some_and(|name| RUNTIME_FUNCTIONS.iter().any(|it| name.starts_with(it)))
    }
}
