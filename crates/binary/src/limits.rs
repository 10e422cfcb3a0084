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

/// How much may come out of compressed bytes. Its clones share one count.
#[derive(Clone, Default)]
pub struct Allowance(Rc<Counts>);

#[derive(Default)]
struct Counts {
    packed: Cell<u64>,
    data: Cell<u64>,
    zeros: Cell<u64>,
}

impl Allowance {
    pub fn of_packed(size: u64) -> Self {
        Self(Rc::new(Counts { packed: size.into(), ..Counts::default() }))
    }

    /// A reader that fails once the allowance is used up.
    pub fn limit<D: Read>(&self, decoder: D) -> Unpacked<D> {
        Unpacked { decoder, allowance: self.clone() }
    }

    pub fn check(&self) -> io::Result<()> {
        let Counts { packed, data, zeros } = &*self.0;
        let excess = if data.get() > ALLOWANCE + packed.get() * MOST_GROWTH {
            format!("{} GiB and {MOST_GROWTH} times its size", ALLOWANCE >> 30)
        } else if zeros.get() > MOST_ZEROS {
            format!("{} TiB of zeros", MOST_ZEROS >> 40)
        } else {
            return Ok(());
        };
        Err(past_limit(format!(
            "it unpacks to more than {excess}; if you trust it, unpack it yourself"
        )))
    }
}

/// Counts what a decoder takes.
pub struct Packed<R> {
    source: R,
    allowance: Allowance,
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
        self.allowance.0.packed.update(|count| count + size as u64);
        self.source.consume(size);
    }
}

/// A decoder that gives up on a decompression bomb.
pub struct Unpacked<D> {
    decoder: D,
    allowance: Allowance,
}

impl<D> Unpacked<D> {
    pub fn new<R>(source: R, decode: impl FnOnce(Packed<R>) -> io::Result<D>) -> io::Result<Self> {
        let allowance = Allowance::default();
        Ok(Self { decoder: decode(Packed { source, allowance: allowance.clone() })?, allowance })
    }
}

impl<D: Read> Read for Unpacked<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (size, counts) = (self.decoder.read(into)?, &self.allowance.0);
        let count = if is_zeros(&into[..size]) { &counts.zeros } else { &counts.data };
        count.update(|count| count + size as u64);
        self.allowance.check().map(|()| size)
    }
}
