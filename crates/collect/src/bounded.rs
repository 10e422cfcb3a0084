//! Work that may never return. Reading a process's memory waits for a lock that a thread stuck in
//! a driver can hold for ever, and opening its binaries waits for its file system.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Work that has taken this long is probably waiting, and no longer holds up the rest.
const SLOW: Duration = Duration::from_millis(100);
const MOST_BUSY: usize = 16;

/// `work` on each item, in parallel. `None` for an item that took longer than `patience`.
pub fn map<T, R>(
    items: Vec<T>,
    patience: Duration,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<Option<R>>
where
    T: Send + 'static,
    R: Send + 'static,
{
    let width = thread::available_parallelism().map_or(1, usize::from).clamp(2, MOST_BUSY);
    let (work, (sender, receiver)) = (Arc::new(work), mpsc::channel());
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let mut waiting = items.into_iter().enumerate().peekable();
    let mut running: VecDeque<(usize, Instant)> = VecDeque::new();
    loop {
        running.retain(|(_, started)| started.elapsed() < patience);
        let busy = running.iter().filter(|(_, started)| started.elapsed() < SLOW).count();
        for (index, item) in waiting.by_ref().take(width.saturating_sub(busy)) {
            let (work, sender) = (work.clone(), sender.clone());
            let started =
                thread::Builder::new().spawn(move || sender.send((index, work(item))).ok());
            running.extend(started.ok().map(|_| (index, Instant::now())));
        }
        if running.is_empty() && waiting.peek().is_none() {
            return results;
        }
        if let Ok((index, result)) = receiver.recv_timeout(SLOW / 4) {
            results[index] = Some(result);
            running.retain(|(other, _)| *other != index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_work_costs_only_its_own_result() {
        let results = map((0..40).collect(), Duration::from_secs(1), |number: u32| {
            if number < 20 {
                thread::sleep(Duration::MAX);
            }
            number
        });
        assert_eq!(results, (0..40).map(|n| (n >= 20).then_some(n)).collect::<Vec<_>>());
    }
}
