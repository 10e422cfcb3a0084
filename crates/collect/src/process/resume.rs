//! Undoing what a stop did to a system call.
//!
//! Only threads that run are stopped, but one may enter a call in that instant, or be copying in
//! the kernel. The call then fails with `EINTR` or moves only a part of its data.
//!
//! This is for x86-64. On aarch64 the kernel has by then overwritten the call's first argument.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::time::{Duration, Instant};

use wavetrap_debuginfo::unwind::Memory;

use super::trace::{Ignoring, Stopped};

/// Indices in the kernel's `user_regs_struct`.
const RAX: usize = 10;
const ORIG_RAX: usize = 15;
const RIP: usize = 16;
/// rdi, rsi, rdx, r10, r8 and r9.
const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
const SYSCALL_SIZE: u64 = 2;

const READ: u64 = 0;
const WRITE: u64 = 1;
const WRITEV: u64 = 20;
const SENDTO: u64 = 44;
const RECVFROM: u64 = 45;
const SENDMSG: u64 = 46;
const RECVMSG: u64 = 47;
const SENDFILE: u64 = 40;
const COPY_FILE_RANGE: u64 = 326;
const GETRANDOM: u64 = 318;
/// These fail with `EINTR` after any stop: reading, writing, accepting and receiving with a
/// socket's timeout, semop, rt_sigtimedwait, io_getevents, and the epoll waits.
const FAILING: [u64; 20] =
    [0, 1, 19, 20, 43, 44, 45, 46, 47, 65, 128, 208, 220, 232, 281, 288, 299, 307, 333, 441];
/// How the kernel marks `poll`: start again, unless a handler runs.
const ERESTARTNOHAND: i64 = 514;
const MOST_VECTORS: u64 = 1024;
/// The most that one call moves.
const LARGEST_TRANSFER: u64 = 0x7fff_f000;
/// How long to wait for the rest of a transfer that was under way an instant ago.
const PATIENCE: Duration = Duration::from_secs(8);

pub type Words = [u64; 27];

/// `folder` is the thread's in `/proc`.
pub fn mend(stopped: &mut Stopped, folder: &str, memory: &dyn Memory) -> Option<()> {
    let mut words = stopped.words()?;
    let result = words[RAX] as i64;
    if result == -i64::from(libc::EINTR) && FAILING.contains(&words[ORIG_RAX]) {
        // Restart the call. It had only just begun, or the thread would have been seen asleep.
        words[RAX] = -ERESTARTNOHAND as u64;
        return stopped.set_words(&words);
    }
    let calls = remainder(&words, folder, memory).filter(|calls| !calls.is_empty())?;
    // If we died in the midst of this, the program would be told only of the remainder's bytes.
    let _ignoring = Ignoring::ending();
    let deadline = Instant::now() + PATIENCE;
    for (number, arguments, size) in calls {
        let mut call = words;
        (call[RAX], call[ORIG_RAX], call[RIP]) = (number, u64::MAX, words[RIP] - SYSCALL_SIZE);
        ARGUMENTS.into_iter().zip(arguments).for_each(|(at, value)| call[at] = value);
        let after = stopped.make_call(&call, deadline);
        let moved = after.and_then(|after| u64::try_from(after[RAX] as i64).ok()).unwrap_or(0);
        words[RAX] += moved;
        if moved < size {
            break;
        }
    }
    stopped.set_words(&words)
}

/// The calls that would move the rest of a short transfer: their numbers, arguments and sizes.
fn remainder(
    words: &Words,
    folder: &str,
    memory: &dyn Memory,
) -> Option<Vec<(u64, [u64; 6], u64)>> {
    let mut done = Some(words[RAX]).filter(|done| (1..LARGEST_TRANSFER).contains(done))?;
    let [first, second, third, fourth, fifth, sixth] = ARGUMENTS.map(|at| words[at]);
    let vectors = |start: u64, count: u64| {
        let vector = |index: u64| {
            let at = start.checked_add(index * 16)?;
            Some((memory.word(at)?, memory.word(at.checked_add(8)?)?))
        };
        (0..count.min(MOST_VECTORS)).map(vector).collect::<Option<Vec<_>>>()
    };
    let link = format!("{folder}/fd/{first}");
    let target = || std::fs::read_link(&link).unwrap_or_default().to_string_lossy().into_owned();
    let is_stream = || {
        let target = target();
        target.starts_with("pipe:")
            || target.starts_with("/dev/pts/")
            || is_stream_socket(&link)
            || is_named_pipe(&link)
    };
    let is_endless = || ["/dev/zero", "/dev/urandom", "/dev/random"].contains(&target().as_str());
    let wants_all =
        |flags: u64| flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL;
    let of_message = || {
        let field = |offset| memory.word(second.checked_add(offset)?);
        vectors(field(16)?, field(24)?)
    };
    let whole = vec![(second, third)];
    let (number, flags, pieces) = match words[ORIG_RAX] {
        GETRANDOM if done < second => {
            let rest = second - done;
            return Some(vec![(GETRANDOM, [first.checked_add(done)?, rest, third, 0, 0, 0], rest)]);
        }
        // The kernel has moved the offsets on.
        SENDFILE if done < fourth.min(LARGEST_TRANSFER) => {
            let rest = fourth.min(LARGEST_TRANSFER) - done;
            return Some(vec![(SENDFILE, [first, second, third, rest, 0, 0], rest)]);
        }
        COPY_FILE_RANGE if done < fifth.min(LARGEST_TRANSFER) => {
            let rest = fifth.min(LARGEST_TRANSFER) - done;
            return Some(vec![(
                COPY_FILE_RANGE,
                [first, second, third, fourth, rest, sixth],
                rest,
            )]);
        }
        READ if done < third && is_endless() => (READ, 0, whole),
        WRITE if done < third && is_stream() => (WRITE, 0, whole),
        SENDTO if done < third && is_stream() => (SENDTO, fourth, whole),
        RECVFROM if done < third && wants_all(fourth) && is_stream() => (RECVFROM, fourth, whole),
        WRITEV if is_stream() => (WRITE, 0, vectors(second, third)?),
        SENDMSG if is_stream() => (SENDTO, third, of_message()?),
        RECVMSG if wants_all(third) && is_stream() => (RECVFROM, third, of_message()?),
        _ => return None,
    };
    let rest = |(start, size): (u64, u64)| {
        let skipped = done.min(size);
        done -= skipped;
        let (start, size) = (start.checked_add(skipped)?, size - skipped);
        (size > 0).then_some((number, [first, start, size, flags, 0, 0], size))
    };
    Some(pieces.into_iter().filter_map(rest).collect())
}

fn is_named_pipe(link: &str) -> bool {
    use std::os::unix::fs::FileTypeExt;
    std::fs::metadata(link).is_ok_and(|file| file.file_type().is_fifo())
}

/// A short datagram is a whole one.
fn is_stream_socket(link: &str) -> bool {
    let (Ok(path), mut name) = (CString::new(link), [0_u8; 32]) else { return false };
    let attribute = c"system.sockprotoname";
    // SAFETY: both strings end in a NUL, and the call writes no more than the size given.
    unsafe { libc::getxattr(path.as_ptr(), attribute.as_ptr(), name.as_mut_ptr().cast(), 32) };
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}
