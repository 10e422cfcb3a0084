//! The views of a report.

mod dot;
mod html;
mod inferred;
mod json;
mod redact;
mod sarif;
mod stack;
mod style;
pub mod survey;
mod text;
mod texts;
mod tree;
mod tree_text;
mod waits;

use std::collections::BTreeSet;

use wavetrap_model::Frame;

pub use dot::dot;
pub use html::{Block, CheckRow, Listing, html, listing};
pub use json::{fields_json, frame_json, json};
pub use redact::{Names, Redacted, mask_credentials};
pub use sarif::sarif;
pub use style::{Style, printable, printable_json};
pub use text::{decision, text, why};
pub use tree::MergeBy;

/// Lines of a file, each with its number.
pub type Excerpt = Vec<(u64, String)>;

/// What a view needs beyond the report.
pub trait Surroundings {
    /// The text of a frame's line, if its file may be read.
    fn source_text(&self, frame: &Frame) -> Option<String>;

    fn is_runtime_frame(&self, frame: &Frame) -> bool;

    /// A frame's line, with a few on each side.
    fn source_excerpt(&self, _frame: &Frame) -> Option<Excerpt> {
        None
    }

    /// The cited lines of a log with a few on each side, or why they cannot be had.
    fn log_excerpt(&self, _path: &str, _cited: &BTreeSet<u64>) -> Result<Excerpt, String> {
        Err("the log is not at hand".to_owned())
    }

    fn is_redacted(&self) -> bool {
        false
    }
}
