//! A regular file, as far as it had been written when it was opened.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

/// No compressed stream has so long a run of zeros, so to skip one cannot damage it.
const SHORTEST_HOLE: u64 = 1 << 20;

/// Ends even if the job writes faster than we read, and skips holes, such as the one at the start
/// of a log that was rotated under its writer.
pub struct Written<'a> {
    file: &'a File,
    at: u64,
    end: u64,
}

/// A pipe, or a file of no size such as those of `/proc`, is read as it comes.
pub fn reader(file: &File) -> io::Result<Box<dyn Read + '_>> {
    Ok(match file.metadata()? {
        found if found.is_file() && found.len() > 0 => {
            Box::new(Written { file, at: 0, end: found.len() })
        }
        _ => Box::new(file),
    })
}

impl Read for Written<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let room = self.end.saturating_sub(self.at).min(into.len() as u64) as usize;
        let size = self.file.read_at(&mut into[..room], self.at)?;
        if size == 0 && room > 0 && self.file.metadata()?.len() < self.end {
            return Err(io::Error::other("it shrank while it was read"));
        }
        self.at += size as u64;
        if size > 0 && wavetrap_binary::is_zeros(&into[..size]) {
            let data = match lseek(self.file, self.at as i64, Whence::SeekData) {
                Err(Errno::ENXIO) => self.end,
                found => found.map_or(self.at, |data| data as u64),
            };
            if data >= self.at + SHORTEST_HOLE {
                self.at = data;
            }
        }
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_left_out_and_shrinking_is_an_error() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"first", 0).unwrap();
        let (before_growth, before_shrinking) = (reader(&file).unwrap(), reader(&file).unwrap());
        file.write_all_at(b" second", 5).unwrap();
        assert_eq!(io::read_to_string(before_growth).unwrap(), "first");
        file.set_len(2).unwrap();
        assert!(io::read_to_string(before_shrinking).unwrap_err().to_string().contains("shrank"));
    }
}
