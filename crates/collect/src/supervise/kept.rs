//! The start and the end of one stream, in memory, so that nothing is written for a job that
//! succeeds.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

pub const CUT: &[u8] = b"\n[... output left out ...]\n";
const MOST_MOMENTS: usize = 32;
const SAME_MOMENT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Keeping {
    /// How many bytes of the start and of the end.
    pub head: usize,
    pub tail: usize,
    /// No other rank writes where we do.
    pub is_sole_writer: bool,
}

/// When a job last printed.
#[derive(Default)]
pub struct Moments(pub VecDeque<SystemTime>);

impl Moments {
    pub fn add(&mut self, time: SystemTime) {
        if self.0.back().is_none_or(|last| time >= *last + SAME_MOMENT) {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MOST_MOMENTS));
            self.0.push_back(time);
        }
    }
}

#[derive(Default)]
pub struct Kept {
    keeping: Keeping,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// Whether bytes are missing before the tail, and after it.
    is_cut: bool,
    is_skipping: bool,
    pub total: u64,
    /// Whoever reads the stream has not yet taken what was last written.
    pub is_held_up: bool,
    pub moments: Moments,
}

pub fn locked(kept: &Mutex<Kept>) -> MutexGuard<'_, Kept> {
    kept.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kept {
    pub fn new(keeping: Keeping) -> Self {
        Self { keeping, ..Self::default() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.moments.add(SystemTime::now());
        if std::mem::take(&mut self.is_skipping) {
            self.keep(CUT);
        }
        self.keep(bytes);
    }

    /// Bytes that were passed on unread.
    pub fn skip(&mut self, size: u64) {
        self.total += size;
        self.is_skipping = true;
    }

    fn keep(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.keeping.head - self.head.len()));
        self.head.extend_from_slice(first);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.keeping.tail);
        self.is_cut |= excess > 0;
        self.tail.drain(..excess.min(self.tail.len()));
        self.tail.extend(rest);
    }

    pub fn log(&self) -> Vec<u8> {
        let (cut, tail) = (if self.is_cut { CUT } else { &[] }, self.tail.as_slices());
        [&self.head, cut, tail.0, tail.1].concat()
    }
}
