//! Shared bytes, from a mapped file or from memory.

use std::fmt;
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::{Mmap, UncheckedAdvice};

use crate::{Compression, spool};

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// Cheap to clone and to slice, so a reader can keep a part of a file without a lifetime.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a regular file. Anything else is refused unopened, since opening a FIFO blocks.
    pub fn map(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Self::map_file(&File::open(path)?)
    }

    /// As [`Self::map`], but gives the content of a compressed file, as far as it can be read.
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes = Self::map(path)?;
        match Compression::of(&bytes) {
            Some(compression) => Ok(spool(compression.decode(&bytes[..])?)?.0),
            None => Ok(bytes),
        }
    }

    #[allow(unsafe_code)]
    pub fn map_file(file: &File) -> io::Result<Self> {
        crate::shrinking::watch();
        // SAFETY: dumps can be larger than memory, so they must be mapped. The mapping is
        // read-only, and every value read from it is checked as untrusted anyway.
        let map = unsafe { Mmap::map(file)? };
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
    }

    /// Lets go of a mapped file's pages, which would otherwise count as our memory until we end.
    /// They are mapped again when they are next read.
    #[allow(unsafe_code)]
    pub fn release(&self) {
        if let Storage::Mapped(map) = &*self.storage {
            // SAFETY: the mapping is read-only and of a file, so no content is lost.
            unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        }
    }

    /// `size` bytes from `offset`, if all of them are there.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let end = offset.checked_add(size)?;
        (end <= self.len() as u64).then(|| self.slice_clamped(offset, size))
    }

    /// As many of those bytes as are there.
    #[must_use]
    pub fn slice_clamped(&self, offset: u64, size: u64) -> Self {
        let clamp = |position: u64| self.range.start + position.min(self.len() as u64) as usize;
        let range = clamp(offset)..clamp(offset.saturating_add(size));
        Self { storage: self.storage.clone(), range }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &*self.storage {
            Storage::Mapped(map) => map,
            Storage::Owned(bytes) => bytes,
        };
        &all[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
