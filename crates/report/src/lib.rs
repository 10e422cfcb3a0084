//! The views of a report.

mod dot;
mod json;
mod sarif;
mod stack;
mod style;
mod text;
mod tree;
mod tree_text;

use wavetrap_model::Frame;

pub use dot::dot;
pub use json::{fields_json, frame_json, json};
pub use sarif::sarif;
pub use style::{Style, printable};
pub use text::text;
pub use tree::MergeBy;

/// What a view needs beyond the report.
pub trait Surroundings {
    /// The text of a frame's line, if its file may be read.
    fn source_text(&self, frame: &Frame) -> Option<String>;

    fn is_runtime_frame(&self, frame: &Frame) -> bool;
}
