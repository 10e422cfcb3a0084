//! The Common Trace Format, version 1.8, as far as barectf writes it: byte-aligned little-endian
//! integers and strings. Everything about the layout comes from the trace's `metadata`.

mod metadata;
mod stream;

pub use metadata::{EventKind, Field, Metadata, Structure};
pub use stream::{Damage, read_stream};
