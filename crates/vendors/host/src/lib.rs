//! Host processes.

mod arming;
mod check;
mod code;
mod dump;
mod locate;
mod log;
mod runtime;
mod saved;
mod torch;
mod wait;

use std::path::PathBuf;

use wavetrap_binary::Elf;
use wavetrap_logs::Grammar;
use wavetrap_model::{Event, Facts, Frame, Input, Note, Wait};
use wavetrap_vendor::check::{Check, Node, Purpose};
use wavetrap_vendor::{Arming, Capture, Context, DeviceCode, InputFile, Opened, Vendor};

pub use dump::{Held, open_stopped, read_crash};

const VENDOR: &str = wavetrap_model::HOST;

pub use runtime::is_library_frame;

pub struct Host;

impl Vendor for Host {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn kernel_log_words(&self) -> &'static [&'static str] {
        &["Killed process "]
    }

    fn messages(&self) -> Option<&'static str> {
        Some(include_str!("log/messages.toml"))
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        log::grammars().into_iter().chain(saved::grammars()).collect()
    }

    fn advice(&self, event: &Event) -> Vec<Note> {
        log::advice(event)
    }

    fn armed_names(&self) -> &'static [&'static str] {
        &[torch::NAME]
    }

    fn arm(&self, capture: &Capture, arming: &mut Arming) {
        arming::arm(capture, arming);
    }

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], context: &Context) -> Vec<Opened> {
        dump::open_all(cores, context)
    }

    fn check_node(&self, node: &Node) -> Vec<Check> {
        check::node(node)
    }

    fn check_build(&self, file: &InputFile, _: Purpose) -> Vec<Check> {
        check::build(file)
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        code::open(file).into_iter().map(|code| Ok(Box::new(code) as _)).collect()
    }

    fn is_document(&self, head: &[u8]) -> bool {
        saved::is_document(head)
    }

    fn read_document(&self, path: &str, content: &[u8], facts: &mut Facts) -> Option<Input> {
        saved::read_document(path, content, facts)
    }

    fn wait(&self, frames: &[Frame]) -> Option<Wait> {
        wait::find(frames)
    }

    fn locate(&self, events: &mut [&mut Event], context: &Context) {
        locate::locate(events, context);
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        runtime::is_runtime_frame(frame) || locate::is_interceptor(frame)
    }
}
