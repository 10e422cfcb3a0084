//! Mapped files, decompression, checked reads and ELF that tolerates damage.

pub mod archive;
mod bytes;
mod compression;
mod cursor;
pub mod elf;
mod limits;
mod shrinking;

pub use bytes::Bytes;
pub use compression::{Compression, repack, spool, unpack};
pub use cursor::{Cursor, ReadAt};
pub use elf::Elf;
pub use limits::{Allowance, is_past_limit, is_zeros, past_limit, read_whole};

/// Why bytes could not be understood. The caller adds the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{what} ends early, at {offset:#x}")]
    Truncated { what: &'static str, offset: u64 },
    /// The cause, and where there is one, the next step.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
