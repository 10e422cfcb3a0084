//! Dumps on an exception or through the trigger pipe, and compute-sanitizer.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use wavetrap_vendor::check::Node;
use wavetrap_vendor::{Arming, Capture, Merge, find_program};

pub const DEVICE_VARIABLES: &[&str] = &["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
const PIPE_PREFIX: &str = "corepipe";
pub const ENABLE: &str = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION";
const FLAGS: &str = "CUDA_COREDUMP_GENERATION_FLAGS";
const LIGHTWEIGHT: &str = "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP";
const ABORT: &str = "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION";
/// CUDA 12.5's driver, which deprecates `LIGHTWEIGHT` and `ABORT` for `FLAGS`. 535 has no `FLAGS`.
const FIRST_WITH_FLAGS_ALONE: u32 = 555;
/// CUDA 13.0's.
const FIRST_WITHOUT_LIGHTWEIGHT: u32 = 580;

/// The driver's branch, such as 580. A login node has none.
fn driver(node: &Node) -> Option<u32> {
    let versions = ["/sys/module/nvidia/version", "/proc/driver/nvidia/version"];
    let text = versions.iter().find_map(|path| node.text(path))?;
    text.split_whitespace().find_map(|word| word.split_once('.')?.0.parse().ok())
}

/// Slurm tells a job that has a share of a GPU through one of these variables.
pub fn has_mps(node: &Node) -> bool {
    node.variables.keys().any(|name| name.starts_with("CUDA_MPS_"))
        || node.path("/tmp/nvidia-mps/control").exists()
}

fn asks_for_mps(capture: &Capture) -> bool {
    let mut words = capture.command.iter().filter_map(|word| word.to_str());
    words.any(|word| word.split(['=', ',']).any(|part| part.starts_with("mps:")))
}

pub fn arm(node: &Node, capture: &Capture, arming: &mut Arming) {
    // The driver makes no dump while a tool is attached.
    if capture.device_sanitizer.as_deref().is_some_and(|tool| sanitize(tool, capture, arming)) {
        return;
    }
    // Under MPS, one client's dump faults all the others.
    if (has_mps(node) || asks_for_mps(capture)) && !capture.invasive_dumps {
        return;
    }
    arming.set(ENABLE, "1", "a GPU exception writes a dump");
    // The name is all that ties a dump to its process.
    let dump = capture.dump_path("core_%t_%h_%p.nvcudmp");
    arming.set("CUDA_COREDUMP_FILE", dump, "where dumps go");
    choose_contents(node, capture, arming);
    if capture.dumps_on_hang {
        arming.set("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1", "a hung GPU can be dumped");
        let pipe = capture.path(Capture::SCRATCH, &format!("{PIPE_PREFIX}.cuda.%h.%p"));
        arming.set("CUDA_COREDUMP_PIPE", pipe, "the pipe that asks for that dump");
    }
}

/// An unknown driver is told in both the old way and the new.
fn choose_contents(node: &Node, capture: &Capture, arming: &mut Arming) {
    const SMALL: &str = "dumps without the GPU's global memory";
    const GOES_ON: &str = "the program still gets its error, and is not aborted";
    let driver = driver(node);
    let may_be_old = driver.is_none_or(|branch| branch < FIRST_WITH_FLAGS_ALONE);
    let is_users_size = node.variable(LIGHTWEIGHT).is_some()
        && driver.is_some_and(|branch| branch < FIRST_WITHOUT_LIGHTWEIGHT);
    let users_flags = node.variable(FLAGS);
    if !is_users_size {
        match capture.full_dumps {
            true => arming.set(FLAGS, "skip_nonrelocated_elf_images", "all of the GPU's memory"),
            false => arming.set(FLAGS, "skip_nonrelocated_elf_images,skip_global_memory", SMALL),
        };
    }
    // A driver that is known to be old may not read the user's flags.
    if may_be_old && !capture.full_dumps && (users_flags.is_none() || driver.is_some()) {
        arming.set(LIGHTWEIGHT, "1", SMALL);
    }
    // Whoever turned dumps on has chosen how they end.
    if node.variable(ENABLE).is_some() || node.variable(ABORT).is_some() {
        return;
    }
    if !users_flags.is_some_and(|flags| flags.contains("skip_abort")) {
        arming.set(FLAGS, "skip_abort", GOES_ON).merge = Merge::After(',');
    }
    if may_be_old {
        arming.set(ABORT, "0", GOES_ON);
    }
}

pub fn is_dump(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "nvcudmp")
}

fn sanitize(tool: &str, capture: &Capture, arming: &mut Arming) -> bool {
    let Some(program) = find_program("compute-sanitizer".as_ref()) else {
        let problem = "compute-sanitizer is not on PATH; add the CUDA toolkit's bin folder";
        arming.problems.push(problem.to_owned());
        return false;
    };
    let mut log = capture.sanitizer_log("compute-sanitizer").into_os_string();
    log.push(".%p");
    arming.prefix.push(program.into());
    let options = ["--tool", tool, "--target-processes", "all", "--require-cuda-init", "no"];
    arming.prefix.extend(options.map(Into::into));
    arming.prefix.extend(["--log-file".into(), log]);
    true
}

/// Returns whether the process has a trigger pipe, and it took the request.
pub fn trigger(pid: u32) -> bool {
    let chosen = std::env::var("CUDA_COREDUMP_PIPE").unwrap_or_default();
    let chosen = wavetrap_model::base_name(&chosen).split('%').next().filter(|it| !it.is_empty());
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut pipes = links.filter_map(|link| fs::read_link(link.path()).ok()).filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (name.starts_with(PIPE_PREFIX) || chosen.is_some_and(|chosen| name.starts_with(chosen)))
            && path.is_absolute()
            && path.metadata().is_ok_and(|file| file.file_type().is_fifo())
    });
    pipes.any(|path| {
        let pipe = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path);
        // A short write is said not to wake every driver, so the pipe gets all that it takes.
        pipe.and_then(|mut pipe| pipe.write(&vec![0; 1 << 20])).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: &str = "skip_nonrelocated_elf_images,skip_global_memory";

    /// What is set of `FLAGS`, `LIGHTWEIGHT` and `ABORT`, in order.
    fn contents(driver: &str, variables: &[(&str, &str)]) -> Vec<String> {
        let root = wavetrap_testkit::tempdir().unwrap();
        let node = Node::under(root.path(), variables);
        fs::create_dir_all(node.path("/proc/driver/nvidia")).unwrap();
        let banner = format!("NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Tue");
        fs::write(node.path("/proc/driver/nvidia/version"), banner).unwrap();
        let mut arming = Arming::default();
        choose_contents(&node, &Capture::default(), &mut arming);
        let shown = |it: &wavetrap_vendor::Setting| match it.name {
            FLAGS => it.value.display().to_string(),
            name => format!("{name}={}", it.value.display()),
        };
        arming.settings.iter().map(shown).collect()
    }

    #[test]
    fn every_driver_is_told_to_keep_dumps_small_and_not_to_abort() {
        let old = [SMALL, &format!("{LIGHTWEIGHT}=1"), "skip_abort", &format!("{ABORT}=0")];
        assert_eq!(contents("535.261.03", &[]), old);
        assert_eq!(contents("", &[]), old);
        assert_eq!(contents("570.86.15", &[]), [SMALL, "skip_abort"]);
    }

    #[test]
    fn the_users_choices_hold_where_the_driver_reads_them() {
        assert_eq!(contents("570.86.15", &[(LIGHTWEIGHT, "0")]), ["skip_abort"]);
        assert_eq!(contents("580.65.06", &[(LIGHTWEIGHT, "1")]), [SMALL, "skip_abort"]);
        assert_eq!(contents("580.65.06", &[(ENABLE, "1")]), [SMALL]);
        assert_eq!(contents("570.86.15", &[(ABORT, "1")]), [SMALL]);
    }

    #[test]
    fn under_mps_dumps_are_opt_in() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let is_armed = |variables: &[(&str, &str)], word: &str, invasive_dumps| {
            let command = vec!["srun".into(), word.into()];
            let capture = Capture { command, invasive_dumps, ..Capture::default() };
            let mut arming = Arming::default();
            arm(&Node::under(root.path(), variables), &capture, &mut arming);
            !arming.settings.is_empty()
        };
        let share = [("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "25")];
        assert!(is_armed(&[], "--gres=gpu:1", false) && is_armed(&share, "app", true));
        assert!(!is_armed(&share, "app", false) && !is_armed(&[], "--gres=mps:25", false));
        fs::create_dir_all(root.path().join("tmp/nvidia-mps/control")).unwrap();
        assert!(!is_armed(&[], "app", false));
    }
}
