//! NEC Vector Engines.

mod dump;
mod exception;
mod gdb;
mod instruction;
mod log;
mod object;
pub mod offload;

use std::path::PathBuf;

use wavetrap_binary::Elf;
use wavetrap_logs::Grammar;
use wavetrap_model::{Event, Frame, Note, Wait, base_name};
use wavetrap_vendor::check::{Check, Node};
use wavetrap_vendor::{Arming, Capture, Context, DeviceCode, InputFile, Opened, Vendor};

const VENDOR: &str = "nec";
const EM_VE: u16 = 251;

pub struct Nec;

impl Vendor for Nec {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn engine(&self) -> Option<&'static dyn wavetrap_vendor::engine::Engine> {
        Some(&gdb::VeGdb)
    }

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("messages.toml"))
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        log::grammars()
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        Wait::for_device(frames, &["veo_call_wait_result", "veo_call_sync"])
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        log::advice(event)
    }

    fn armed_names(&self) -> &'static [&'static str] {
        &[VENDOR]
    }

    fn arm(&self, capture: &Capture, arming: &mut Arming) {
        if capture.precise {
            arming.set("VE_ADVANCEOFF", "YES", "a VE runs its instructions in order");
        }
    }

    fn device_variables(&self) -> &'static [&'static str] {
        &["VE_NODE_NUMBER"]
    }

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
        let open = |(path, elf): &(PathBuf, Elf)| Opened {
            paths: vec![path.clone()],
            format: "ve_core",
            target: dump::Core::open(path, elf, context).map(|core| Box::new(core) as _),
        };
        cores.iter().filter(|(_, elf)| elf.header.machine == EM_VE).map(open).collect()
    }

    fn check_node(&self, node: &Node) -> Vec<Check> {
        offload::check_node(node)
    }

    fn locate(&self, events: &mut [&mut Event], _context: &Context) {
        offload::record::set_aside_echoes(events);
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        let code = object::parse(&file.bytes).map(object::code);
        code.into_iter().map(|code| code.map(|code| Box::new(code) as _)).collect()
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        let paths = [&frame.module, &frame.file];
        paths.into_iter().flatten().any(|path| path.starts_with("/opt/nec/"))
            || frame
                .module
                .as_deref()
                .is_some_and(|module| base_name(module).starts_with("aveorun"))
    }
}
