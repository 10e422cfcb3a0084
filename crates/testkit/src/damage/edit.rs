//! The changes that a recipe's bytes stand for.

use std::collections::HashSet;

const BLOCK: usize = 16;
const EXTREMES: [u64; 8] = [0, 1, 0x7f, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 63, u64::MAX];
const NUMBERS: [&str; 8] =
    ["0", "-1", "65536", "67108863", "4294967295", "4294967296", "18446744073709551615", "1e999"];

pub struct Original {
    is_text: bool,
    /// The blocks that are worth changing: no repeats, and of a large file the ends twice over.
    hot: Vec<usize>,
}

impl Original {
    pub fn of(bytes: &[u8]) -> Self {
        let (is_text, mut seen) = (!bytes.contains(&0), HashSet::new());
        let blocks =
            bytes.chunks(BLOCK).enumerate().filter(|(_, block)| is_text || seen.insert(*block));
        let mut hot: Vec<usize> = blocks.map(|(number, _)| number * BLOCK).collect();
        if !is_text {
            let ends = hot.iter().copied().filter(|at| *at < 4096 || at + 8192 > bytes.len());
            let ends: Vec<usize> = ends.cycle().take(hot.len()).collect();
            hot.extend(ends);
        }
        Self { is_text, hot }
    }

    /// Each edit is a kind, a place of three bytes, a length, and that many bytes.
    pub fn edited<'a>(
        &self,
        bytes: &[u8],
        mut edits: &[u8],
        donor: impl Fn(usize) -> &'a [u8],
    ) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        while let Some((&[kind, low, middle, high, length], rest)) = edits.split_first_chunk() {
            let data;
            (data, edits) = rest.split_at(rest.len().min(usize::from(length % 24)));
            let place = u32::from_le_bytes([low, middle, high, 0]) as usize;
            let block = self.hot.get(place / BLOCK % self.hot.len().max(1)).unwrap_or(&0);
            let at = (block + place % BLOCK).min(bytes.len());
            let number =
                data.iter().fold(0_usize, |all, byte| all.wrapping_mul(256) + usize::from(*byte));
            let line_end = |bytes: &[u8], from: usize| {
                from + bytes[from..].iter().take_while(|it| **it != b'\n').count()
            };
            let (start, end, new) = match (self.is_text, kind % 16) {
                (_, 0) => (at, bytes.len(), Vec::new()),
                (_, 1..=3) | (false, 4..=5) => (at, at + data.len(), data.to_vec()),
                (false, 6..=8) => (
                    at,
                    at + 1,
                    bytes.get(at).map(|byte| byte.wrapping_add(length)).into_iter().collect(),
                ),
                (false, _) => {
                    let width = 1 << (kind % 4);
                    (
                        at / width * width,
                        at / width * width + width,
                        EXTREMES[usize::from(length) % 8].to_le_bytes()[..width].to_vec(),
                    )
                }
                (true, 4..=5) => (at, at, data.to_vec()),
                (true, 6) => (at, at + usize::from(length), Vec::new()),
                (true, 7) => (at, line_end(&bytes, at), Vec::new()),
                (true, 8) => (at, at, data.repeat(1 << (kind / 24))),
                (true, 9..=11) => {
                    let start =
                        at + bytes[at..].iter().take_while(|it| !it.is_ascii_digit()).count();
                    let end = start
                        + bytes[start..].iter().take_while(|it| it.is_ascii_hexdigit()).count();
                    (start, end, NUMBERS[usize::from(length) % 8].into())
                }
                // Lines of another file, or of this one again.
                (true, _) => {
                    let donor = donor(number);
                    let from = line_end(donor, (number / 256) % donor.len().max(1));
                    let to = line_end(donor, (from + usize::from(length) * 8).min(donor.len()));
                    (line_end(&bytes, at), line_end(&bytes, at), donor[from..to].to_vec())
                }
            };
            bytes.splice(start..end.min(bytes.len()), new);
        }
        bytes
    }
}
