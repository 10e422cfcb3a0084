//! What a report and the prompt show around the evidence: source text, and the lines of logs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use wavetrap_command::{SourceFiles, SourceMap};
use wavetrap_model::{Frame, shell_word};
use wavetrap_report::{Excerpt, Surroundings};

use crate::vendors::is_runtime_frame;

pub struct Sources {
    pub files: SourceFiles,
}

impl Sources {
    pub fn new(maps: &[SourceMap], evidence: &[PathBuf], search_path: &[PathBuf]) -> Self {
        Self { files: SourceFiles::new(maps, evidence, search_path, is_runtime_frame) }
    }
}

impl Surroundings for Sources {
    fn source_text(&self, frame: &Frame) -> Option<String> {
        self.files.source_text(frame)
    }

    fn source_excerpt(&self, frame: &Frame) -> Option<Excerpt> {
        self.files.source_excerpt(frame)
    }

    fn log_excerpt(&self, path: &str, cited: &BTreeSet<u64>) -> Result<Excerpt, String> {
        let lines = crate::evidence::log_excerpt(path, cited)?.into_iter();
        Ok(lines
            .map(|(number, line)| (number, wavetrap_model::without_credentials(&line).into()))
            .collect())
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        self.files.is_runtime_frame(frame)
    }
}

impl wavetrap_debugger::Sources for Sources {
    fn lines(&self, file: &str) -> Option<Rc<[String]>> {
        self.files.lines(file)
    }

    fn path(&self, file: &str) -> Option<PathBuf> {
        self.files.find(Path::new(file))
    }

    fn remedy(&self, file: &str) -> String {
        let folder =
            shell_word(&Path::new(file).parent().unwrap_or(Path::new("")).to_string_lossy());
        match Path::new(file).is_file() {
            true => format!(
                "{file} is outside the folders that may be read; start with --search-path {folder}"
            ),
            false => format!("{file} is not here; start with --source-map {folder}=FOLDER"),
        }
    }
}
