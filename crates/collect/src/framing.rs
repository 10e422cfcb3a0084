//! Messages from many senders through one launcher's standard output.
//!
//! Slurm keeps a line whole only up to 1024 bytes, and launchers add labels and chatter of their
//! own. So a message travels in short lines that can each be found, checked and attributed:
//!
//! ```text
//! @wavetrap1 CHECKSUM SENDER NUMBER MORE TEXT;
//! ```
//!
//! The checksum is the CRC-32 of all after it, and `MORE` is `+` if the message goes on, else `.`.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

/// With the version of the framing and of the records in it.
const MARK: &str = "@wavetrap1 ";
const LONGEST_TEXT: usize = 900;
const LONGEST_MESSAGE: usize = 64 << 20;

fn checksum(text: &str) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(text.as_bytes());
    sum.sum()
}

pub struct Writer<W> {
    output: W,
    /// Random, as containers share host names and pids.
    sender: u64,
    lines: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self { output, sender: RandomState::new().hash_one(std::process::id()), lines: 0 }
    }

    /// `message` holds no line break.
    pub fn send(&mut self, mut message: &str) -> io::Result<()> {
        loop {
            let (text, rest) = message.split_at(message.floor_char_boundary(LONGEST_TEXT));
            let more = if rest.is_empty() { '.' } else { '+' };
            let body = format!("{:x} {} {more} {text};", self.sender, self.lines);
            // One write, so that senders who share a pipe do not mix.
            self.output.write_all(format!("{MARK}{:08x} {body}\n", checksum(&body)).as_bytes())?;
            self.lines += 1;
            if rest.is_empty() {
                return self.output.flush();
            }
            message = rest;
        }
    }
}

#[derive(Default)]
struct Sender {
    next_line: u64,
    unfinished: String,
}

#[derive(Default)]
pub struct Reader(FxHashMap<u64, Sender>);

impl Reader {
    /// Takes a line, and says whether it was one of ours. Nothing more is delivered from a sender
    /// after a line of its own was lost or damaged.
    pub fn read(&mut self, line: &str, deliver: &mut dyn FnMut(u64, &str)) -> bool {
        let Some((_, framed)) = line.split_once(MARK) else { return false };
        let mut take = || {
            let (sum, body) = framed.trim_end().split_once(' ')?;
            (u32::from_str_radix(sum, 16).ok()? == checksum(body)).then_some(())?;
            let mut fields = body.strip_suffix(';')?.splitn(4, ' ');
            let id = u64::from_str_radix(fields.next()?, 16).ok()?;
            let (number, more, text) = (fields.next()?, fields.next()?, fields.next()?);
            let sender = self.0.entry(id).or_default();
            if number.parse() != Ok(sender.next_line) || sender.unfinished.len() > LONGEST_MESSAGE {
                return None;
            }
            sender.next_line += 1;
            sender.unfinished.push_str(text);
            if more == "." {
                deliver(id, &std::mem::take(&mut sender.unfinished));
            }
            Some(())
        };
        take();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(messages: &[&str]) -> Vec<String> {
        let mut writer = Writer::new(Vec::new());
        messages.iter().for_each(|message| writer.send(message).unwrap());
        String::from_utf8(writer.output).unwrap().lines().map(str::to_owned).collect()
    }

    fn received(lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let (mut reader, mut messages) = (Reader::default(), Vec::new());
        for line in lines {
            reader.read(&line, &mut |_, message| messages.push(message.to_owned()));
        }
        messages
    }

    #[test]
    fn long_messages_survive_labels_and_each_other() {
        let (one, other) = ("é ".repeat(2000), "€€".repeat(1000));
        let mixed = lines(&[&one]).into_iter().zip(lines(&[&other])).flat_map(|(one, other)| {
            assert!(one.len() < 1000 && other.len() < 1000);
            [format!("n1: {one}\r"), "Welcome".to_owned(), other]
        });
        assert_eq!(received(mixed), [one, other]);
    }

    #[test]
    fn a_damaged_line_ends_its_sender() {
        let mut lines = lines(&["first", "second", "third"]);
        lines[1] = lines[1].replace("second", "sec0nd");
        assert_eq!(received(lines), ["first"]);
    }
}
