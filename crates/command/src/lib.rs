//! What subcommands share, those of vendors too.

pub mod files;
pub mod output;
pub mod page;
mod source_files;

use std::path::PathBuf;

pub use source_files::{IsRuntime, SourceFiles, SourceMap};

/// Why no report could be made: the file, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

pub fn own_program() -> Result<PathBuf, String> {
    std::env::current_exe().map_err(|error| format!("wavetrap cannot find its own file: {error}"))
}
