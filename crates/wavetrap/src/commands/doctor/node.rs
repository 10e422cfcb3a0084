//! The checks that are no vendor's: tracing, room for evidence, the kernel's log and the launcher.

use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access, geteuid};
use wavetrap_collect::{Job, Options};
use wavetrap_model::byte_size;
use wavetrap_vendor::check::{Check, Node};

/// Stacks and logs fit in the first. One small device dump for each GPU of a node needs the second.
const LEAST_SPACE: u64 = 100 << 20;
const AMPLE_SPACE: u64 = 8 << 30;
const REFUSED: &str = "ptrace was refused";
const LAUNCHERS: [&str; 6] = ["srun", "flux", "mpirun", "mpiexec", "torchrun", "jsrun"];

pub fn checks(node: &Node, out: &Path) -> Vec<Check> {
    vec![ptrace(node), disk_space(out), kernel_log(node), launcher(node)]
}

/// Reads the stack of a shell that we start: nothing short of that shows every kind of refusal.
fn trace_a_child() -> Result<(), String> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "echo; read line"]).env_clear();
    let child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| format!("/bin/sh did not start: {error}; install it"))?;
    child.stdout.as_mut().map(|ready| std::io::Read::read(ready, &mut [0]));
    let outcome =
        wavetrap_collect::snapshot(&Job::local(&[child.id()]), &Options::default(), Vec::new);
    // Closes its input, which ends it.
    child.wait().ok();
    // A sleeping process can be read without ptrace, and then the refusal is only a remark.
    outcome?.input.problems.into_iter().find(|it| it.contains(REFUSED)).map_or(Ok(()), Err)
}

fn ptrace(node: &Node) -> Check {
    const NAME: &str = "ptrace";
    if let Err(refusal) = trace_a_child() {
        let line = refusal.lines().find_map(|line| line.find(REFUSED).map(|at| &line[at..]));
        let line = line.unwrap_or(&refusal);
        let (cause, fix) = line.split_once("; ").unwrap_or((line, "keep cores on, and give those"));
        return Check::problem(NAME, cause, fix);
    }
    let is_root = geteuid().is_root();
    if !is_root && node.text("/proc/sys/kernel/yama/ptrace_scope").as_deref() == Some("1") {
        let summary = "Yama lets `stacks` read only jobs that were started under `wavetrap run`";
        return Check::note(NAME, summary, "sudo sysctl kernel.yama.ptrace_scope=0");
    }
    Check::ok(NAME, "the stack of a running process can be read")
}

fn disk_space(out: &Path) -> Check {
    const NAME: &str = "disk_space";
    const ELSEWHERE: &str = "give `wavetrap run` another folder with --out";
    // `run` makes the folder, so what counts is the nearest one that exists.
    let folder = out.ancestors().find(|folder| folder.exists()).unwrap_or(out);
    let shown = folder.display();
    let usable = access(&folder.join("."), AccessFlags::W_OK | AccessFlags::X_OK);
    let check = match usable.and_then(|()| statvfs(folder)) {
        Err(error) => {
            Check::problem(NAME, format!("{shown} cannot be written: {}", error.desc()), ELSEWHERE)
        }
        Ok(disk) if disk.files() != 0 && disk.files_available() == 0 => {
            Check::problem(NAME, format!("{shown} has no inodes left"), ELSEWHERE)
        }
        Ok(disk) => {
            let free = disk.blocks_available().saturating_mul(disk.fragment_size());
            let summary = format!("{shown} has {} free", byte_size(free));
            let fix = format!("make room, or {ELSEWHERE}");
            match free {
                ..LEAST_SPACE => Check::problem(NAME, summary, fix),
                LEAST_SPACE..AMPLE_SPACE => {
                    Check::note(NAME, summary + ", which a few device dumps would fill", fix)
                }
                _ => Check::ok(NAME, summary),
            }
        }
    };
    check.of_file(folder)
}

fn kernel_log(node: &Node) -> Check {
    const NAME: &str = "kernel_log";
    let dmesg = || Command::new("dmesg").stdout(Stdio::null()).stderr(Stdio::null()).status();
    if std::fs::File::open(node.path("/dev/kmsg")).is_ok() || dmesg().is_ok_and(|it| it.success()) {
        return Check::ok(NAME, "the kernel's log can be read");
    }
    let fix = match node.text("/proc/sys/kernel/dmesg_restrict").as_deref() {
        Some("1") => "sudo sysctl kernel.dmesg_restrict=0, or ask for `dmesg` after a failure",
        _ => "save `dmesg` outside the container after a failure, and give it to `explain`",
    };
    Check::note(NAME, "the kernel's log, which has a GPU fault's address, cannot be read", fix)
}

fn launcher(node: &Node) -> Check {
    const NAME: &str = "launcher";
    let schedulers: [(_, _, &[_]); 2] =
        [("Slurm", "SLURM_JOB_ID", &["srun", "squeue"]), ("Flux", "FLUX_URI", &["flux"])];
    for (scheduler, sign, programs) in schedulers {
        let missing = programs.iter().find(|program| node.program(program).is_none());
        if let Some(program) = missing.filter(|_| node.variable(sign).is_some()) {
            let summary = format!(
                "this is a {scheduler} job, but {program} is not on PATH, so other nodes cannot be reached"
            );
            return Check::problem(NAME, summary, format!("add the folder of {program} to PATH"));
        }
    }
    let found: Vec<&str> = LAUNCHERS.into_iter().filter(|it| node.program(it).is_some()).collect();
    if found.is_empty() {
        let summary = format!("none of {} is on PATH", LAUNCHERS.join(", "));
        return Check::note(
            NAME,
            summary,
            "for a job of several nodes, load its launcher's module",
        );
    }
    Check::ok(NAME, format!("found {}", found.join(", ")))
}
