//! A log as blocks of whole, plain lines, however it was saved.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memchr2, memrchr};

use crate::layout::{Layout, SAME_NUMBER};
use crate::text;

/// Also the longest line that is read in one piece.
pub const BLOCK: usize = 256 << 10;
/// After so much that is no text, the file is data that only starts like a log.
const MOST_BINARY: usize = 256 << 20;

/// What needs no knowledge of the blocks before it is left to [`Self::plain`], on any thread.
pub struct Raw {
    text: Vec<u8>,
    is_plain: bool,
}

impl Raw {
    pub fn plain(self) -> String {
        let bytes = if self.is_plain { self.text } else { without_controls(self.text) };
        let text = String::from_utf8(bytes);
        with_plain_spaces(text.unwrap_or_else(|it| text::lossy(it.as_bytes()).into_owned()))
    }
}

pub struct Blocks<'a> {
    log: Box<dyn Read + 'a>,
    /// The start of a line that the last block ended in.
    rest: Vec<u8>,
    /// With the byte that ends a line. Known after the first block.
    layout: Option<(Layout, u8)>,
    binary: usize,
    /// Set once the log has ended.
    outcome: Option<io::Result<()>>,
}

impl<'a> Blocks<'a> {
    pub fn new(log: impl Read + 'a) -> Self {
        let log = Box::new(text::as_utf8(log));
        Self { log, rest: Vec::new(), layout: None, binary: 0, outcome: None }
    }

    /// Why there are no more blocks.
    pub fn outcome(self) -> io::Result<()> {
        self.outcome.unwrap_or(Ok(()))
    }

    fn whole_lines(&mut self) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK);
        block.append(&mut self.rest);
        let room = BLOCK - block.len();
        match self.log.by_ref().take(room as u64).read_to_end(&mut block) {
            Ok(size) if size == room => {
                // A progress bar makes one endless line, which is best cut where it is redrawn.
                let end = memrchr(b'\n', &block).or_else(|| memrchr(b'\r', &block));
                self.rest.extend(block.drain(end.map_or(BLOCK, |end| end + 1)..));
            }
            outcome => self.outcome = Some(outcome.map(drop)),
        }
        block
    }
}

/// Each `\n` in a block stands for one line of the file, so that numbers can be cited.
impl Iterator for Blocks<'_> {
    type Item = Raw;

    fn next(&mut self) -> Option<Raw> {
        self.outcome.is_none().then_some(())?;
        let block = self.whole_lines();
        let is_blank = block.trim_ascii_start().is_empty();
        let is_text = !is_blank && text::is_text(&block[..block.len().min(512)]);
        self.binary = if is_text { 0 } else { self.binary + block.len() };
        if self.binary > MOST_BINARY {
            let text = format!(
                "it goes on with over {} MiB that are no text; cut those out to have the rest read",
                MOST_BINARY >> 20
            );
            self.outcome = Some(Err(io::Error::new(io::ErrorKind::FileTooLarge, text)));
            return None;
        }
        if let Some((Layout::Plain, b'\n')) = self.layout {
            return Some(Raw { text: block, is_plain: false });
        }
        let mut block = without_controls(block);
        if block.is_empty() && self.outcome.is_none() {
            return Some(Raw { text: block, is_plain: true });
        }
        let end = self.layout.as_ref().map_or_else(|| line_end(&block), |(_, end)| *end);
        if end == b'\r' {
            block.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let (layout, _) = self.layout.get_or_insert_with(|| (Layout::detect(&block), end));
        let text = layout.undo(block, self.outcome.is_some());
        Some(Raw { text, is_plain: true })
    }
}

fn without_controls(mut block: Vec<u8>) -> Vec<u8> {
    if memchr2(text::ESCAPE, 0, &block).is_some() {
        let length = text::strip_escapes(&mut block);
        block.truncate(length);
        close_holes(&mut block);
    }
    block
}

/// NUL bytes stand where output was lost, so what follows them is another line.
fn close_holes(block: &mut Vec<u8>) {
    if memchr(0, block).is_some() {
        block.dedup_by(|byte, before| *byte == 0 && matches!(*before, 0 | b'\n'));
        block.drain(..usize::from(block[0] == 0));
        block.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = SAME_NUMBER as u8);
    }
}

/// Web pages and mail keep a report's indentation with no-break spaces.
fn with_plain_spaces(block: String) -> String {
    let is_space = |at| block.as_bytes().get(at + 1) == Some(&0xa0);
    if memchr_iter(0xc2, block.as_bytes()).any(is_space) {
        block.replace('\u{a0}', " ")
    } else {
        block
    }
}

/// A carriage return ends a line only where there is no newline. A long log may just start with a
/// progress bar, which is redrawn with them.
pub fn line_end(head: &[u8]) -> u8 {
    let text = head.trim_ascii_end();
    if memchr(b'\n', text).is_some() || !text.contains(&b'\r') {
        return b'\n';
    }
    let pieces = || text.split(|byte| *byte == b'\r');
    let is_bar = |piece: &&[u8]| piece.contains(&b'%') || piece.ends_with(b"]");
    let is_redrawn =
        head.len() >= BLOCK / 2 && 2 * pieces().filter(is_bar).count() > pieces().count();
    if is_redrawn { b'\n' } else { b'\r' }
}

/// The lines of a block, without their ends. Unlike `str::lines`, it keeps carriage returns.
pub fn lines(block: &str) -> impl Iterator<Item = &str> {
    let is_open = !block.is_empty() && !block.ends_with('\n');
    let ends = memchr_iter(b'\n', block.as_bytes()).chain(is_open.then_some(block.len()));
    let mut start = 0;
    ends.map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}
