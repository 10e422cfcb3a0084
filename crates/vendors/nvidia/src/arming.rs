//! Dumps on an exception or through the trigger pipe, and compute-sanitizer.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use wavetrap_vendor::{Arming, Capture, find_program};

pub const DEVICE_VARIABLES: &[&str] = &["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
const PIPE_PREFIX: &str = "corepipe";

pub fn arm(capture: &Capture, arming: &mut Arming) {
    // The driver makes no dump while a tool is attached.
    if capture.device_sanitizer.as_deref().is_some_and(|tool| sanitize(tool, capture, arming)) {
        return;
    }
    arming.set("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1", "a GPU exception writes a dump");
    // The name is all that ties a dump to its process.
    let dump = capture.path(Capture::DUMPS, "core_%t_%h_%p.nvcudmp");
    arming.set("CUDA_COREDUMP_FILE", dump, "where dumps go");
    let (flags, reason) = match capture.full_dumps {
        true => ("skip_nonrelocated_elf_images", "all of the GPU's memory"),
        false => (
            "skip_nonrelocated_elf_images,skip_global_memory",
            "small dumps that keep a kernel's arguments",
        ),
    };
    arming.set("CUDA_COREDUMP_GENERATION_FLAGS", flags, reason).synonyms =
        &["CUDA_ENABLE_LIGHTWEIGHT_COREDUMP"];
    arming.set("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1", "a hung GPU can be dumped");
    let pipe = capture.path(Capture::SCRATCH, &format!("{PIPE_PREFIX}.cuda.%h.%p"));
    arming.set("CUDA_COREDUMP_PIPE", pipe, "the pipe that asks for that dump");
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
