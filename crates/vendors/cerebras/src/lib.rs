//! Cerebras wafer-scale engines: what the compiler and the simulator leave on disk.

mod artifacts;
pub mod ctf;
mod explain;
pub mod fabric;
pub mod layout;
pub mod map;
pub mod program;
pub mod route;
pub mod routing;
mod simlog;
mod simulation;
pub mod trace;

use std::fmt;
use std::path::{Path, PathBuf};

use wavetrap_binary::Elf;
use wavetrap_debuginfo::CodeObject;
use wavetrap_logs::Grammar;
use wavetrap_model::{Event, Facts, Frame, Input, Picture};
use wavetrap_vendor::{Context, DeviceCode, InputFile, Opened, PlainCode, Vendor};

pub use simulation::Simulation;

const VENDOR: &str = "cerebras";

/// What is wrong with one file or folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: PathBuf,
    /// The cause and the next step.
    pub text: String,
}

impl Problem {
    fn new(path: &Path, text: impl Into<String>) -> Self {
        Self { path: path.to_owned(), text: text.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.text)
    }
}

pub struct Cerebras;

impl Vendor for Cerebras {
    fn name(&self) -> &'static str {
        VENDOR
    }

    fn grammars(&self) -> Vec<Box<dyn Grammar>> {
        simlog::grammars()
    }

    fn open_dumps(&self, cores: &[(PathBuf, Elf)], _: &Context) -> Vec<Opened> {
        let refuse = |(path, _): &(PathBuf, Elf)| Opened {
            paths: vec![path.clone()],
            format: "cerebras_core",
            target: Err(artifacts::CORE_REFUSAL.to_owned()),
        };
        let own = cores.iter().filter(|(_, elf)| elf.header.machine == program::EM_CEREBRAS);
        own.map(refuse).collect()
    }

    fn code_objects(&self, file: &InputFile) -> Vec<Result<Box<dyn DeviceCode>, String>> {
        let code = program::parse(&file.bytes).map(|elf| PlainCode {
            label: program::generation(&elf),
            object: CodeObject::new(elf),
            linked: true,
        });
        code.into_iter().map(|code| Ok(Box::new(code) as _)).collect()
    }

    fn is_artifact(&self, path: &Path) -> bool {
        artifacts::refusal_by_name(path).is_some()
    }

    fn read_artifacts(&self, path: &Path, facts: &mut Facts) -> Vec<Input> {
        explain::read_artifacts(path, facts)
    }

    fn locate(&self, events: &mut [&mut Event], context: &Context) {
        explain::locate(events, context);
    }

    fn pictures(&self, event: &Event) -> Vec<Picture> {
        explain::pictures(event).unwrap_or_default()
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        program::is_sdk_frame(frame)
    }
}
