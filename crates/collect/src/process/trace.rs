//! Stopping one thread for an instant, in such a way that our own death harms nothing.
//!
//! `PTRACE_SEIZE` and `PTRACE_INTERRUPT` send no signal, so when a tracer dies the kernel lets the
//! thread run on. And we only peek at a stop (`WNOWAIT`): a signal that the thread was about to
//! take then stays with it, where an ordinary `waitpid` would make it ours to lose.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use wavetrap_debuginfo::unwind::{Architecture, Registers};

use super::ARCHITECTURE;
use crate::procfs::Stat;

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
    /// It is still ours, and would stop when it woke. Only the end of the calling thread frees it.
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
            let signal = if status >> 8 == 0 { status } else { 0 };
            return Ok(Stopped { thread, signal, tracer: PhantomData });
        }
        let waited = start.elapsed();
        let is_asleep =
            || Stat::read(folder).is_none_or(|stat| stat.state == 'D' || stat.is_dead());
        // One that has died is ours too, and its parent hears of that only when we let go.
        if outcome != 0
            || reported != 0
            || waited > LONGEST_WAIT
            || (waited > LONGEST_WAIT_ASLEEP && is_asleep())
        {
            return Err(NotStopped::Late);
        }
        if waited > SPIN {
            thread::sleep((waited / 4).min(Duration::from_micros(250)));
        }
    }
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
        if ARCHITECTURE == Architecture::X86_64 && self.signal == 0 {
            self.resume_wait(words);
        }
        Some((registers, thread_pointer))
    }

    /// A few waits fail with `EINTR` after any stop, which a program without signal handlers does
    /// not expect. This marks them as the kernel marks `poll`: start again, unless a handler runs.
    fn resume_wait(&self, words: &mut [u8]) {
        const ERESTARTNOHAND: i64 = 514;
        const RAX: usize = 10;
        const ORIG_RAX: usize = 15;
        /// read, readv, accept, recvfrom, recvmsg, semop, rt_sigtimedwait, io_getevents,
        /// semtimedop, accept4 and the three epoll waits.
        const WAITS: [i64; 13] = [0, 19, 43, 45, 47, 65, 128, 208, 220, 288, 232, 281, 441];
        let (rows, _) = words.as_chunks_mut::<8>();
        let value = |index: usize| rows.get(index).map(|row| i64::from_le_bytes(*row));
        if rows.len() == 27
            && value(RAX) == Some(-i64::from(libc::EINTR))
            && value(ORIG_RAX).is_some_and(|call| WAITS.contains(&call))
        {
            rows[RAX] = (-ERESTARTNOHAND).to_le_bytes();
            self.transfer(libc::PTRACE_SETREGSET as _, NT_PRSTATUS, words);
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // This fails only if the thread has been killed.
        request(libc::PTRACE_DETACH as _, self.thread, self.signal as usize).ok();
    }
}

/// While it lives, Ctrl-Z cannot suspend us, and with us a thread that we hold.
pub struct NoSuspension(libc::sigaction);

impl NoSuspension {
    pub fn begin() -> Self {
        // SAFETY: all zeros is a valid `sigaction`, and ignoring a signal runs no code of ours.
        unsafe {
            let (mut ignore, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
            ignore.sa_sigaction = libc::SIG_IGN;
            libc::sigaction(libc::SIGTSTP, &raw const ignore, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for NoSuspension {
    fn drop(&mut self) {
        // SAFETY: this is the action that the kernel gave us.
        unsafe { libc::sigaction(libc::SIGTSTP, &raw const self.0, ptr::null_mut()) };
    }
}
