//! What keeps a small file from costing much. `docs/limits.md` states the figures.

use std::cell::Cell;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

/// What any compressed file may unpack to.
const ALLOWANCE: u64 = 4 << 30;
/// Beyond that, by how much it may grow. No gzip file can reach this.
const MOST_GROWTH: u64 = 2000;
/// Zeros are counted apart: they are most of a real dump, and take no room.
const MOST_ZEROS: u64 = 1 << 40;

/// Not damage: the file is whole, but more than is read. `text` ends with the next step.
pub fn past_limit(text: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, text)
}

pub fn is_past_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::FileTooLarge
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

/// The whole of a stream that is meant to be small.
pub fn read_whole(stream: impl Read, most_mebibytes: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), most_mebibytes << 20);
    if stream.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let text = format!("it is larger than {most_mebibytes} MiB, the limit for such a file");
        return Err(past_limit(text));
    }
    Ok(bytes)
}

/// Counts what a decoder takes.
pub struct Packed<R> {
    source: R,
    taken: Rc<Cell<u64>>,
}

impl<R: BufRead> Read for Packed<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let size = self.fill_buf()?.read(into)?;
        self.consume(size);
        Ok(size)
    }
}

impl<R: BufRead> BufRead for Packed<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.source.fill_buf()
    }

    fn consume(&mut self, size: usize) {
        self.taken.set(self.taken.get() + size as u64);
        self.source.consume(size);
    }
}

/// A decoder that gives up on a decompression bomb.
pub struct Unpacked<D> {
    decoder: D,
    taken: Rc<Cell<u64>>,
    data: u64,
    zeros: u64,
}

impl<D> Unpacked<D> {
    pub fn new<R>(source: R, decode: impl FnOnce(Packed<R>) -> io::Result<D>) -> io::Result<Self> {
        let taken = Rc::<Cell<u64>>::default();
        let decoder = decode(Packed { source, taken: taken.clone() })?;
        Ok(Self { decoder, taken, data: 0, zeros: 0 })
    }
}

impl<D: Read> Read for Unpacked<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let size = self.decoder.read(into)?;
        *if is_zeros(&into[..size]) { &mut self.zeros } else { &mut self.data } += size as u64;
        let excess = if self.data > ALLOWANCE + self.taken.get() * MOST_GROWTH {
            format!("{} GiB and {MOST_GROWTH} times its size", ALLOWANCE >> 30)
        } else if self.zeros > MOST_ZEROS {
            format!("{} TiB of zeros", MOST_ZEROS >> 40)
        } else {
            return Ok(size);
        };
        Err(past_limit(format!(
            "it unpacks to more than {excess}; if you trust it, unpack it yourself"
        )))
    }
}
