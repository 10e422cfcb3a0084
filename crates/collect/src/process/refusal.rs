//! Why the kernel will not let us trace a process, and what to do about it.

use std::os::unix::fs::MetadataExt;

use crate::procfs::{self, Stat, status_row};

pub const REFUSED: &str = "ptrace was refused";
const CAP_SYS_PTRACE: u32 = 19;

#[derive(Default)]
struct Circumstances {
    /// The pid and name of the process that traces it already.
    tracer: Option<(u32, String)>,
    /// Its user, if that is not ours.
    other_user: Option<u32>,
    is_undumpable: bool,
    yama_scope: u32,
    has_capability: bool,
    has_seccomp: bool,
}

pub fn tracer(folder: &str) -> Option<u32> {
    status_row(folder, "TracerPid").first().copied().filter(|pid| *pid != 0)
}

pub fn explain(folder: &str) -> String {
    let user = |folder| status_row(folder, "Uid").first().copied();
    let owner = std::fs::metadata(format!("{folder}/mem")).ok().map(|file| file.uid());
    let own_status = procfs::text("/proc/self/status").unwrap_or_default();
    let capabilities = own_status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let scope = procfs::text("/proc/sys/kernel/yama/ptrace_scope");
    let name = |pid| Stat::read(&format!("/proc/{pid}")).unwrap_or_default().name;
    let circumstances = Circumstances {
        tracer: tracer(folder).map(|pid| (pid, name(pid))),
        other_user: user(folder).filter(|other| Some(*other) != user("/proc/self")),
        is_undumpable: owner != user(folder),
        yama_scope: scope.and_then(|scope| scope.trim().parse().ok()).unwrap_or(0),
        has_capability: capabilities.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 == 1),
        has_seccomp: status_row("/proc/self", "Seccomp") == [2],
    };
    format!("{REFUSED}: {}", cause(&circumstances))
}

fn cause(circumstances: &Circumstances) -> String {
    const IN_CONTAINER: &str = "in a container, start it with --cap-add SYS_PTRACE";
    match circumstances {
        Circumstances { tracer: Some((pid, name)), .. } => {
            format!("{name} (pid {pid}) is tracing it already; detach that first")
        }
        Circumstances { yama_scope: 3, .. } => "kernel.yama.ptrace_scope is 3, which only a \
            reboot undoes; `kill -ABRT` the ranks with `ulimit -c unlimited` set, and give their \
            cores"
            .to_owned(),
        Circumstances { has_capability: false, other_user: Some(user), .. } => {
            format!("it belongs to user {user}; run as that user or as root; {IN_CONTAINER}")
        }
        Circumstances { has_capability: false, is_undumpable: true, .. } => format!(
            "it is not dumpable, as after setuid, file capabilities or PR_SET_DUMPABLE; run as \
             root; {IN_CONTAINER}"
        ),
        Circumstances { has_capability: false, yama_scope: scope @ 1.., .. } => format!(
            "kernel.yama.ptrace_scope is {scope}; run as root, or after `sudo sysctl \
             kernel.yama.ptrace_scope=0`; {IN_CONTAINER}"
        ),
        Circumstances { has_capability: false, .. } => format!(
            "we lack CAP_SYS_PTRACE, which is needed if it is not dumpable or has other groups or \
             capabilities; run as root; {IN_CONTAINER}"
        ),
        Circumstances { has_seccomp: true, .. } => {
            "a seccomp filter forbids it; in a container, start it with --security-opt \
             seccomp=unconfined"
                .to_owned()
        }
        _ => "it is outside our user namespace, or SELinux or AppArmor forbids it; run as root, \
              outside any container"
            .to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_it_applies() {
        let of = |yama_scope, has_capability| {
            cause(&Circumstances { yama_scope, has_capability, ..Circumstances::default() })
        };
        assert!(of(1, false).contains("ptrace_scope=0") && of(3, true).contains("reboot"));
        assert!(!of(1, true).contains("yama") && !of(0, false).contains("yama"));
    }
}
