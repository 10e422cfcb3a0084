//! What the kernel publishes of a thread that is blocked. Reading it wakes nothing.
#![allow(unsafe_code)]

use wavetrap_debuginfo::unwind::{Architecture, Registers};

use super::ARCHITECTURE;
use crate::procfs;

/// The kernel resumes these after a stop with nothing lost, their deadlines included.
const RESUMING_EXACTLY: &[libc::c_long] = &[
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigsuspend,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_select,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sleep {
    /// Negative outside any system call, as in a page fault.
    call: libc::c_long,
    arguments: Vec<u64>,
    sp: u64,
    pc: u64,
}

impl Sleep {
    /// `None` for a thread that is running, or ready to.
    pub fn of(folder: &str) -> Option<Self> {
        Self::parse(&procfs::text(format!("{folder}/syscall"))?)
    }

    /// The call's number and six arguments, or -1, then the SP and the PC.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let call = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut arguments: Vec<u64> = words.map_while(hex).collect();
        let (pc, sp) = (arguments.pop()?, arguments.pop()?);
        Some(Self { call, arguments, sp, pc })
    }

    pub fn resumes_exactly(&self) -> bool {
        RESUMING_EXACTLY.contains(&self.call)
    }

    /// The address and the expected value of a futex that is waited for without a timeout.
    pub fn endless_futex(&self) -> Option<(u64, u64)> {
        let [address, _, value, 0, ..] = self.arguments[..] else { return None };
        (self.call == libc::SYS_futex).then_some((address, value))
    }

    pub fn is_private_futex(&self) -> bool {
        self.arguments.get(1).is_some_and(|flags| flags & libc::FUTEX_PRIVATE_FLAG as u64 != 0)
    }

    /// The kernel's own workers in a process, such as io_uring's, have no stack of the program's.
    pub fn is_of_kernel(&self) -> bool {
        self.pc == 0
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::unknown(ARCHITECTURE);
        if ARCHITECTURE == Architecture::X86_64 {
            // `vfork` keeps its return address in the first argument's register.
            let numbers = ARCHITECTURE.system_call_arguments().into_iter();
            numbers.zip(&self.arguments).for_each(|(at, value)| registers.set(at, Some(*value)));
        }
        registers.set(ARCHITECTURE.stack_pointer(), Some(self.sp));
        registers.set(ARCHITECTURE.program_counter(), Some(self.pc));
        registers
    }
}

/// An address inside the thread's `pthread_t`: glibc registers a list of locks that lies there.
pub fn thread_descriptor(thread: u32) -> Option<u64> {
    let (mut head, mut size) = (0_u64, 0_usize);
    // SAFETY: the call writes one pointer and one size.
    let outcome =
        unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut head, &raw mut size) };
    (outcome == 0 && head != 0).then_some(head)
}

/// How much a thread has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effort {
    pub nanoseconds: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

impl Effort {
    pub fn of(folder: &str) -> Self {
        let status = procfs::text(format!("{folder}/status")).unwrap_or_default();
        let sleeps = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        let sleeps = sleeps.and_then(|count| count.trim().parse().ok()).unwrap_or(0);
        Self { nanoseconds: time_run(folder), sleeps }
    }
}

/// In nanoseconds. A kernel without the scheduler's statistics counts only in ticks.
pub fn time_run(folder: &str) -> u64 {
    let exact = procfs::text(format!("{folder}/schedstat"));
    let exact = exact.and_then(|text| text.split(' ').next()?.parse().ok());
    exact
        .or_else(|| Some(procfs::Stat::read(folder)?.ticks * procfs::TICK_NANOSECONDS))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_calls_may_be_woken() {
        let sleep = |call| Sleep::parse(&format!("{call} 0x1 0x2 0x3 0x0 0x0 0x0 0x7f00 0x4010\n"));
        assert!(sleep(libc::SYS_futex).unwrap().resumes_exactly());
        for call in [libc::SYS_write, libc::SYS_read, libc::SYS_epoll_pwait, libc::SYS_ioctl, 9999]
        {
            assert!(!sleep(call).unwrap().resumes_exactly(), "{call}");
        }
        assert_eq!(Sleep::parse("-1 0x7f00 0x4010").unwrap().registers().pc(), Some(0x4010));
        assert_eq!(Sleep::parse("running\n"), None);
    }
}
