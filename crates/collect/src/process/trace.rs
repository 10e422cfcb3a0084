//! Stopping one thread for an instant, in such a way that our own death harms nothing.
//!
//! `PTRACE_SEIZE` and `PTRACE_INTERRUPT` send no signal, so when a tracer dies the kernel lets the
//! thread run on. And we only peek at a stop (`WNOWAIT`): a signal that the thread was about to
//! take then stays with it, where an ordinary `waitpid` would make it ours to lose.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use wavetrap_debuginfo::unwind::{Architecture, Registers};

use super::ARCHITECTURE;
use super::resume::Words;
use crate::procfs::Stat;

const AT_SYSTEM_CALL: libc::c_int = libc::SIGTRAP | 0x80;
const NT_PRSTATUS: usize = 1;
const NT_ARM_TLS: usize = 0x401;
/// A running thread stops within this time. If we slept, it would wait for us to get a core back.
const SPIN: Duration = Duration::from_micros(100);
/// A thread must be given a core before it can stop.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// One that has gone to sleep in the kernel may never stop.
const LONGEST_WAIT_ASLEEP: Duration = Duration::from_millis(50);

pub enum NotStopped {
    Gone,
    Refused,
    /// It did not stop in time, and is still traced. Only the end of the calling thread frees it.
    Late,
}

/// Dropping it lets the thread go on.
pub struct Stopped {
    thread: libc::pid_t,
    /// The signal that it was about to take.
    signal: libc::c_int,
    /// The kernel takes requests only from the thread that attached.
    tracer: PhantomData<*const ()>,
}

/// A request that takes no pointer.
fn request(request: libc::c_long, thread: libc::pid_t, data: usize) -> io::Result<()> {
    // SAFETY: the requests that this file passes here read and write none of our memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0_usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// `folder` is the thread's in `/proc`.
pub fn stop(thread: u32, folder: &str) -> Result<Stopped, NotStopped> {
    let thread = thread as libc::pid_t;
    request(libc::PTRACE_SEIZE as _, thread, 0).map_err(|error| match error.raw_os_error() {
        Some(libc::ESRCH) => NotStopped::Gone,
        _ if Stat::read(folder).is_none_or(|stat| stat.is_dead()) => NotStopped::Gone,
        _ => NotStopped::Refused,
    })?;
    request(libc::PTRACE_INTERRUPT as _, thread, 0).map_err(|_| NotStopped::Late)?;
    let start = Instant::now();
    let is_asleep = || Stat::read(folder).is_none_or(|stat| stat.state == 'D' || stat.is_dead());
    let status = next_stop(thread, || {
        start.elapsed() > LONGEST_WAIT || (start.elapsed() > LONGEST_WAIT_ASLEEP && is_asleep())
    });
    let signal = signal_of(status.ok_or(NotStopped::Late)?);
    Ok(Stopped { thread, signal, tracer: PhantomData })
}

/// The status of a stop. `None` once `is_late`, or if the thread has died: it is still ours then,
/// and its parent hears of its end only when we let go.
fn next_stop(thread: libc::pid_t, is_late: impl Fn() -> bool) -> Option<libc::c_int> {
    let start = Instant::now();
    loop {
        // SAFETY: all zeros is a valid `siginfo_t`, `waitid` writes no more than one, and the two
        // fields read are those that it fills.
        let (outcome, reported, code, status) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let kinds = libc::WSTOPPED | libc::WEXITED | libc::__WALL;
            let flags = kinds | libc::WNOHANG | libc::WNOWAIT;
            let outcome = libc::waitid(libc::P_PID, thread as libc::id_t, &raw mut info, flags);
            (outcome, info.si_pid(), info.si_code, info.si_status())
        };
        if reported == thread && code == libc::CLD_TRAPPED {
            return Some(status);
        }
        if outcome != 0 || reported != 0 || is_late() {
            return None;
        }
        if start.elapsed() > SPIN {
            thread::sleep((start.elapsed() / 4).min(Duration::from_micros(250)));
        }
    }
}

/// The signal that a thread was about to take at a stop, or 0.
fn signal_of(status: libc::c_int) -> libc::c_int {
    if status >> 8 == 0 && status != AT_SYSTEM_CALL { status } else { 0 }
}

impl Stopped {
    /// Reads or writes a set of registers, and says how large it is.
    fn transfer(&self, request: libc::c_long, set: usize, bytes: &mut [u8]) -> Option<usize> {
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel stays within `iov_len` bytes of `bytes`, which outlives the call.
        let outcome =
            unsafe { libc::syscall(libc::SYS_ptrace, request, self.thread, set, &raw mut vector) };
        (outcome == 0).then_some(vector.iov_len)
    }

    /// The registers, and the thread pointer.
    pub fn registers(&self) -> Option<(Registers, Option<u64>)> {
        let mut words = [0; 34 * 8];
        let size = self.transfer(libc::PTRACE_GETREGSET as _, NT_PRSTATUS, &mut words)?;
        let words = &mut words[..size];
        let registers = Registers::from_status(ARCHITECTURE, words);
        let thread_pointer = ARCHITECTURE.thread_pointer(words).or_else(|| {
            let mut word = [0; 8];
            self.transfer(libc::PTRACE_GETREGSET as _, NT_ARM_TLS, &mut word)?;
            Some(u64::from_le_bytes(word))
        });
        Some((registers, thread_pointer))
    }

    /// x86-64's registers. `None` elsewhere, and where a signal is what interrupted the thread.
    pub fn words(&self) -> Option<Words> {
        let mut bytes = [0; 34 * 8];
        let size = self.transfer(libc::PTRACE_GETREGSET as _, NT_PRSTATUS, &mut bytes)?;
        let words = bytes[..size].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let is_wanted = ARCHITECTURE == Architecture::X86_64 && self.signal == 0;
        words.collect::<Vec<_>>().try_into().ok().filter(|_| is_wanted)
    }

    pub fn set_words(&self, words: &Words) -> Option<()> {
        let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.transfer(libc::PTRACE_SETREGSET as _, NT_PRSTATUS, &mut bytes).map(drop)
    }

    /// Has the thread make the system call that `words` are about to, and returns its registers
    /// after that. `None` if a signal came first.
    pub fn make_call(&mut self, words: &Words, deadline: Instant) -> Option<Words> {
        let thread = self.thread;
        request(libc::PTRACE_SETOPTIONS as _, thread, libc::PTRACE_O_TRACESYSGOOD as usize).ok()?;
        self.set_words(words)?;
        // It stops as it enters the call, and as it leaves.
        for _ in 0..2 {
            request(libc::PTRACE_SYSCALL as _, thread, 0).ok()?;
            let status = next_stop(thread, || Instant::now() > deadline).or_else(|| {
                request(libc::PTRACE_INTERRUPT as _, thread, 0).ok()?;
                next_stop(thread, || false)
            })?;
            if status != AT_SYSTEM_CALL {
                self.signal = signal_of(status);
                return None;
            }
        }
        self.words()
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // This fails only if the thread has been killed.
        request(libc::PTRACE_DETACH as _, self.thread, self.signal as usize).ok();
    }
}

/// Each signal that is being ignored, with its own action and how many ask for that.
static IGNORED: Mutex<BTreeMap<libc::c_int, (libc::sigaction, usize)>> =
    Mutex::new(BTreeMap::new());

/// While it lives, these signals do nothing to us.
pub struct Ignoring(&'static [libc::c_int]);

impl Ignoring {
    /// Ctrl-Z would suspend us, and with us a thread that we hold.
    pub fn suspension() -> Self {
        Self::begin(&[libc::SIGTSTP])
    }

    pub fn ending() -> Self {
        Self::begin(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT])
    }

    fn begin(signals: &'static [libc::c_int]) -> Self {
        let mut ignored = IGNORED.lock().unwrap_or_else(PoisonError::into_inner);
        for &signal in signals {
            // SAFETY: all zeros is a valid `sigaction`, and ignoring a signal runs no code of ours.
            let ignore = || unsafe {
                let (mut ignore, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
                ignore.sa_sigaction = libc::SIG_IGN;
                libc::sigaction(signal, &raw const ignore, &raw mut before);
                (before, 0)
            };
            ignored.entry(signal).or_insert_with(ignore).1 += 1;
        }
        Self(signals)
    }
}

impl Drop for Ignoring {
    fn drop(&mut self) {
        let mut ignored = IGNORED.lock().unwrap_or_else(PoisonError::into_inner);
        ignored.retain(|signal, (before, count)| {
            *count -= usize::from(self.0.contains(signal));
            if *count == 0 {
                // SAFETY: this is the action that the kernel gave us.
                unsafe { libc::sigaction(*signal, &raw const *before, ptr::null_mut()) };
            }
            *count > 0
        });
    }
}
