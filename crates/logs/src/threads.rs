//! The threads that share the reading. Where a limit forbids more, the caller does it all.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::sync::mpsc::sync_channel;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Bounds the memory of work that is done ahead.
const MOST_AHEAD: usize = 64;
/// As the main thread's, which the readers' limits on depth are made for.
const STACK: usize = 8 << 20;

/// `None` on a thread of the pool too: its work is already shared out.
fn pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().stack_size(STACK).build().ok());
    POOL.as_ref().filter(|it| it.current_num_threads() > 1 && it.current_thread_index().is_none())
}

/// The results are in the order of the items.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    match (items.len() > 1).then(pool).flatten() {
        Some(pool) => pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
        None => items.iter().map(work).collect(),
    }
}

/// Makes the items and takes their results on this thread, in order, while others do the `work`.
/// The first item starts no thread, since most logs have no second.
pub fn pipeline<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
    mut take: impl FnMut(R),
) {
    let mut items = items.peekable();
    items.next().into_iter().for_each(|first| take(work(first)));
    let Some(pool) = items.peek().and_then(|_| pool()) else {
        return items.for_each(|item| take(work(item)));
    };
    let (work, ahead) = (&work, MOST_AHEAD.min(4 * pool.current_num_threads()));
    pool.in_place_scope_fifo(|scope| {
        let mut pending = VecDeque::new();
        loop {
            for item in items.by_ref().take(ahead - pending.len()) {
                let (send, receive) = sync_channel(1);
                scope.spawn_fifo(move |_| drop(send.send(work(item))));
                pending.push_back(receive);
            }
            // A result is missing only after a panic, which the scope passes on.
            let Some(Ok(result)) = pending.pop_front().map(|it| it.recv()) else { break };
            take(result);
        }
    });
}
