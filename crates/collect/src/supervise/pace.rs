//! When to let a job's lines gather. Waking for each of a thousand a second costs 2% of a core.
//!
//! A job that waits for an answer to each line must not be held up, so a pause is kept up only for
//! as long as the job goes on printing through it.

use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(10);
/// How many reads show a job's rate.
const FIRST_TRIAL: u32 = 16;
const LONGEST_TRIAL: u32 = 1 << 16;
/// A pause must leave room in the smallest buffer, a terminal's, or the job would wait.
const MOST_GATHERED: f64 = 3072.0;
/// It is worth it only if it saves this many reads.
const FEWEST_SAVED: f64 = 3.0;

pub struct Pace {
    trial: u32,
    /// The reads of this trial, their bytes, and when the first was.
    reads: u32,
    bytes: usize,
    start: Option<Instant>,
    /// The pause, and how many bytes one should gather.
    gathering: Option<(Duration, f64)>,
    /// How many pauses there have been since the trial.
    pauses: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { trial: FIRST_TRIAL, reads: 0, bytes: 0, start: None, gathering: None, pauses: 0 }
    }
}

impl Pace {
    /// How long to pause after a read of `size` bytes.
    pub fn after(&mut self, size: usize, now: Instant) -> Option<Duration> {
        if let Some((pause, expected)) = self.gathering {
            if (expected / 2.0..expected * 4.0).contains(&(size as f64)) {
                self.pauses += 1;
                return Some(pause);
            }
            let has_paid = self.pauses >= FEWEST_SAVED as u32;
            let trial = if has_paid { FIRST_TRIAL } else { (self.trial * 2).min(LONGEST_TRIAL) };
            *self = Self { trial, ..Self::default() };
        }
        let start = *self.start.get_or_insert(now);
        (self.reads, self.bytes) = (self.reads + 1, self.bytes + size);
        if self.reads < self.trial {
            return None;
        }
        let seconds = (now - start).as_secs_f64().max(1e-6);
        let rate = self.bytes as f64 / seconds;
        let pause = PAUSE.as_secs_f64().min(MOST_GATHERED / rate);
        let is_worth_it = pause * f64::from(self.reads) / seconds >= FEWEST_SAVED;
        let gathering = is_worth_it.then(|| (Duration::from_secs_f64(pause), pause * rate));
        *self = Self { trial: self.trial, gathering, ..Self::default() };
        gathering.map(|(pause, _)| pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reads and the time that 10,000 lines take, a millisecond apart.
    fn relayed(waits_for_answers: bool) -> (u32, Duration) {
        let (mut pace, start, step) = (Pace::default(), Instant::now(), Duration::from_millis(1));
        let (mut lines, mut reads, mut time, mut gathered) = (0, 0, Duration::ZERO, 1);
        while lines < 10_000 {
            let pause = pace.after(80 * gathered, start + time).unwrap_or(step);
            (lines, reads, time) = (lines + gathered, reads + 1, time + pause);
            gathered = if waits_for_answers { 1 } else { pause.as_millis() as usize };
        }
        (reads, time)
    }

    #[test]
    fn steady_lines_are_gathered_and_a_dialogue_is_not_held_up() {
        assert!(relayed(false).0 < 1100);
        assert!(relayed(true).1 < Duration::from_millis(10_100));
    }
}
