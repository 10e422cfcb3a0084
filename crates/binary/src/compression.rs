//! Whole-file compression, recognised by content.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};

use crate::Bytes;
use crate::limits::{Unpacked, is_past_limit, is_zeros};

const BLOCK: u64 = 256 << 10;
/// `xz -9` needs 65 MiB.
const MOST_XZ_KIBIBYTES: u32 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decode<'a>(self, compressed: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(Unpacked::new(compressed, |packed| {
                Ok(flate2::bufread::MultiGzDecoder::new(packed))
            })?),
            Self::Xz => Box::new(Unpacked::new(compressed, |packed| {
                Ok(lzma_rust2::XzReader::new_mem_limit(packed, true, MOST_XZ_KIBIBYTES))
            })?),
            Self::Zstd => Box::new(Unpacked::new(compressed, |packed| {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                // Large dumps are compressed with `--long`, which the default limit refuses.
                decoder.window_log_max(31)?;
                Ok(decoder)
            })?),
        })
    }
}

/// Up to `size` bytes of a part of a file that takes `packed` bytes there, as [`spool`] gives them.
///
/// The file says what `size` is, so only a likely one is given memory.
pub fn unpack(decoder: impl Read, packed: usize, size: u64) -> (Bytes, Option<io::Error>) {
    let mut stream = decoder.take(size);
    if size > (packed as u64 * 32).max(64 << 20) {
        return spool(stream).unwrap_or_else(|error| (Bytes::default(), Some(error)));
    }
    let mut plain = Vec::with_capacity(size.min(packed as u64 * 16) as usize);
    let damage = stream.read_to_end(&mut plain).err();
    (plain.into(), damage)
}

/// Copies a stream into an unnamed sparse file, and maps that.
///
/// A stream that breaks off still gives what came before, with the error beside it.
pub fn spool(mut stream: impl Read) -> io::Result<(Bytes, Option<io::Error>)> {
    let mut file = tempfile::tempfile().map_err(no_room)?;
    let mut block = Vec::with_capacity(BLOCK as usize);
    let mut size = 0;
    let damage = loop {
        block.clear();
        let outcome = stream.by_ref().take(BLOCK).read_to_end(&mut block);
        size += block.len() as u64;
        if is_zeros(&block) {
            file.seek(SeekFrom::Start(size))?;
        } else {
            file.write_all(&block).map_err(no_room)?;
        }
        match outcome {
            Ok(0) => break None,
            Ok(_) => {}
            Err(error) if is_past_limit(&error) => return Err(error),
            Err(error) => break Some(error),
        }
    };
    file.set_len(size).map_err(no_room)?;
    Ok((Bytes::map_file(&file)?, damage))
}

/// Keeps a stream for later as zstd: in memory, or in an unnamed file if it is over `room` bytes.
///
/// A stream that breaks off still gives what came before, with the error beside it.
pub fn repack(mut stream: impl Read, room: usize) -> io::Result<(Bytes, Option<io::Error>)> {
    let mut encoder = zstd::Encoder::new(tempfile::spooled_tempfile(room), 1)?;
    let mut block = Vec::new();
    let damage = loop {
        block.clear();
        let outcome = stream.by_ref().take(BLOCK).read_to_end(&mut block);
        encoder.write_all(&block).map_err(no_room)?;
        match outcome {
            Ok(0) => break None,
            Ok(_) => {}
            Err(error) => break Some(error),
        }
    };
    let bytes = match encoder.finish().map_err(no_room)?.into_inner() {
        tempfile::SpooledData::InMemory(packed) => packed.into_inner().into(),
        tempfile::SpooledData::OnDisk(file) => Bytes::map_file(&file)?,
    };
    Ok((bytes, damage))
}

fn no_room(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let remedy = "set TMPDIR to a folder with room";
    io::Error::other(format!("cannot unpack it in {}: {error}; {remedy}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_stream_gives_what_came_before() {
        let plain: Vec<u8> = (0..1_000_000_u32).flat_map(|n| (n * 2001).to_le_bytes()).collect();
        let packed = zstd::encode_all(&plain[..], 1).unwrap();
        let cut = &packed[..packed.len() / 2];
        let (bytes, damage) = spool(Compression::of(cut).unwrap().decode(cut).unwrap()).unwrap();
        assert!(damage.is_some());
        assert!(bytes.len() > plain.len() / 4 && plain.starts_with(&bytes));
    }

    #[test]
    fn trailing_zeros_are_kept() {
        let (bytes, _) = spool(&[0_u8; 1000][..]).unwrap();
        assert_eq!(&bytes[..], [0; 1000]);
    }
}
