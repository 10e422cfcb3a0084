//! Little-endian reads that check their bounds and assume no alignment.

use crate::{Error, Result};

macro_rules! integers_at {
    ($($name:ident $type:ty),*) => {$(
        #[inline]
        fn $name(&self, offset: usize) -> Option<$type> {
            self.array_at(offset).map(<$type>::from_le_bytes)
        }
    )*};
}

/// Fields at fixed offsets. One that does not end within the slice is `None`, never zero.
pub trait ReadAt {
    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]>;

    /// The bytes from `offset` up to a NUL or the end.
    fn c_string_at(&self, offset: usize) -> Option<&[u8]>;

    integers_at!(u8_at u8, u16_at u16, u32_at u32, u64_at u64, i32_at i32, i64_at i64);

    fn text_at(&self, offset: usize) -> Option<String> {
        self.c_string_at(offset).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

impl ReadAt for [u8] {
    #[inline]
    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.get(offset..)?.first_chunk().copied()
    }

    fn c_string_at(&self, offset: usize) -> Option<&[u8]> {
        self.get(offset..)?.split(|byte| *byte == 0).next()
    }
}

/// Reads fields in order. Its errors say what ended, and where.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
    what: &'static str,
}

macro_rules! integers {
    ($($type:ident),*) => {$(
        pub fn $type(&mut self) -> Result<$type> {
            let value = self.rest().array_at(0).ok_or_else(|| self.truncated())?;
            self.position += size_of::<$type>();
            Ok(<$type>::from_le_bytes(value))
        }
    )*};
}

impl<'a> Cursor<'a> {
    /// `what` names the structure in errors: `the queue table`.
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { bytes, position: 0, what }
    }

    integers!(u8, u16, u32, u64);

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    pub fn take(&mut self, size: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(size).ok().and_then(|size| self.rest().get(..size));
        let taken = taken.ok_or_else(|| self.truncated())?;
        self.position += taken.len();
        Ok(taken)
    }

    /// `count` rows of `stride` bytes, checked against what is there before anything is allocated.
    pub fn records(&mut self, count: u64, stride: u64) -> Result<std::slice::ChunksExact<'a, u8>> {
        let rows = self.take(count.saturating_mul(stride))?;
        Ok(rows.chunks_exact(stride.max(1) as usize))
    }

    pub fn c_string(&mut self) -> Result<&'a [u8]> {
        let text = self.rest().c_string_at(0).unwrap_or_default();
        self.take(text.len() as u64 + 1).map(|_| text)
    }

    fn truncated(&self) -> Error {
        Error::Truncated { what: self.what, offset: self.bytes.len() as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_beyond_the_data_is_an_error() {
        let error = Cursor::new(&[0; 16], "the table").records(u64::MAX, 8).unwrap_err();
        assert_eq!(error.to_string(), "the table ends early, at 0x10");
        assert_eq!([1, 0, 0].u32_at(0), None);
    }
}
