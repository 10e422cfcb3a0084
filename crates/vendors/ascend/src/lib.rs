//! Huawei Ascend NPUs.

pub mod acl_json;
mod arming;
mod cause;
mod core_id;
mod dump;
mod locate;
mod log;
mod object;
mod sanitizer;

use std::path::{Path, PathBuf};

use wavetrap_binary::Elf;
use wavetrap_logs::{Block, Grammar};
use wavetrap_model::{Event, Frame, Kind, Note, Value, Wait, Witness, base_name, note};
use wavetrap_vendor::check::Node;
use wavetrap_vendor::{Arming, Capture, Context, DeviceCode, InputFile, Opened, Vendor};

const VENDOR: &str = "ascend";
/// The `e_machine` of its kernels and its dumps.
const MACHINE: u16 = 0x1029;

/// Folders of the toolkit's headers, and of the C++ library that they use.
const HEADER_FOLDERS: [&str; 6] =
    ["/tikcfw/", "/tikcpp/", "/asc/", "/ccec_compiler/", "/ascend-toolkit/", "/include/c++/"];

pub struct Ascend;

impl Vendor for Ascend {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("log/messages.toml"))
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        let memory = wavetrap_logs::OutOfMemory { trigger: "NPU out of memory", vendor: VENDOR };
        vec![Box::<log::RuntimeLog>::default(), Box::new(memory), sanitizer::Report::grammar()]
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

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
        let open = |(path, elf): &(PathBuf, Elf)| Opened {
            paths: vec![path.clone()],
            format: "ascend_core",
            target: dump::Dump::open(path, elf, context).map(|it| Box::new(it) as _),
        };
        cores.iter().filter(|(_, elf)| elf.header.machine == MACHINE).map(open).collect()
    }

    fn is_container(&self, head: &[u8]) -> bool {
        object::is_container(head)
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        object::find(file).into_iter().map(|object| Ok(Box::new(object?.code) as _)).collect()
    }

    fn locate(&self, events: &mut [&mut Event], context: &Context) {
        locate::locate(events, context);
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        frame.file.as_deref().is_some_and(|file| {
            HEADER_FOLDERS.iter().any(|folder| file.contains(folder))
                || base_name(file).starts_with("auto_gen_")
        })
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        Wait::for_device(
            frames,
            &[
                "aclrtSynchronizeDevice",
                "aclrtSynchronizeStream",
                "aclrtSynchronizeEvent",
                "rtStreamSynchronize",
            ],
        )
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        let mut steps = Vec::new();
        if matches!(event.kind, Kind::OutOfMemory | Kind::CommunicationError) {
            return steps;
        }
        let has_line = event.frames.iter().any(|frame| frame.line.is_some());
        let has_object = event.frames.iter().any(|frame| frame.module.is_some());
        let from_dump = event.evidence.iter().any(|evidence| evidence.line.is_none());
        // A dump without its object says so among its problems.
        let is_asked_for = event.details.get("missing_code_object").is_some();
        if event.witness == Witness::Noticed || (event.kernel.is_none() && !from_dump) {
            let pid = event.process.pid.map_or("PID".to_owned(), |pid| pid.to_string());
            steps.push(note!("ascend.add-plog", "add the runtime's log, which names the kernel: ~/ascend/log/debug/plog/plog-{pid}_*.log", pid = own(pid)));
        } else if !has_line && event.pc.is_some() && !is_asked_for {
            steps.push(match event.details.get("kernel_object").and_then(Value::text) {
                _ if from_dump || has_object => "for source lines, build the kernel with -g".into(),
                Some(saved) => note!(
                    "ascend.add-object",
                    "for source lines, add {object}, built with -g",
                    object = path(saved)
                ),
                None => "for source lines, add the kernel's .o or program, built with -g".into(),
            });
        }
        if !from_dump && event.kind != Kind::DeviceAssert {
            steps.push(
                "for a dump of the cores, use `wavetrap run --invasive-dumps`; the dump ends the \
                 job, and may disturb the device's other processes"
                    .into(),
            );
        }
        steps
    }
}
