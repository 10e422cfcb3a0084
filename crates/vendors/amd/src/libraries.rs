//! How a job is made to load our agent and our check of HIP's calls.

use std::io::Write;
use std::path::Path;

use wavetrap_vendor::{Arming, Capture, Merge};

/// The agent by itself. `program` is wavetrap, which prints its reports.
pub fn load_agent(library: &Path, program: &Path, arming: &mut Arming) {
    arming.set("HSA_TOOLS_LIB", library, "our agent saves the waves at a fault").merge =
        Merge::After(' ');
    arming.set("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1", "also where a profiler is loaded");
    arming.set("HSA_ENABLE_DEBUG", "1", "every wave knows its work-group and dispatch");
    arming.set("WAVETRAP_PROGRAM", program, "prints the agent's reports");
}

pub fn arm_agent(library: &Path, program: &Path, capture: &Capture, arming: &mut Arming) {
    if std::env::var("HSA_TOOLS_LIB")
        .is_ok_and(|tools| tools.contains("debug-agent") || tools.contains("rocm_agent"))
    {
        let problem =
            "HSA_TOOLS_LIB has an agent already, and a process can have only one; unset it";
        return arming.problems.push(problem.to_owned());
    }
    load_agent(library, program, arming);
    arming.set(
        "WAVETRAP_AGENT_EVIDENCE",
        capture.path(Capture::DUMPS, ""),
        "where its snapshots go",
    );
}

pub fn load_check(library: &Path, arming: &mut Arming) {
    arming.preload(library, "checks HIP's memory calls");
}

pub fn arm_check(library: &Path, capture: &Capture, arming: &mut Arming) {
    load_check(library, arming);
    let log = capture.path(Capture::SANITIZERS, "hip-check");
    arming.set("WAVETRAP_HIP_CHECK_LOG", log, "a log of its findings for each process");
}

/// Asks the agent in a process for a snapshot, through its pipe. Returns whether there is one.
pub(crate) fn ask_agent(pid: u32) -> bool {
    use std::os::unix::fs::FileTypeExt;
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    // A forked child has its parent's pipe, and no agent.
    let name = format!("/wavetrap-agent.{pid} (deleted)");
    links.map(|link| link.path()).any(|link| {
        std::fs::read_link(&link).is_ok_and(|path| path.to_string_lossy().ends_with(&name))
            && link.metadata().is_ok_and(|file| file.file_type().is_fifo())
            && std::fs::File::options()
                .read(true)
                .write(true)
                .open(link)
                .and_then(|mut it| it.write(b"p"))
                .is_ok()
    })
}
