//! Messages of logs as data. Each owner keeps a `messages.toml`, and a site may add its own.
//! `docs/messages.md` describes the format.

mod entry;
mod event;
mod file;
mod pattern;
mod status;

pub use entry::{Entry, Role};
pub use file::{Error, load, load_checked};
pub use pattern::{Found, Patterns};
pub use status::Status;
