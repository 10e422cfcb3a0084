//! The options of `run`, and what each arms.

use std::ffi::OsString;
use std::path::PathBuf;

use wavetrap_libraries::{CRASH_HANDLER, Library};
use wavetrap_vendor::{Arming, Capture};

use crate::vendors::VENDORS;

/// Run a job so that its next crash or hang explains itself
#[derive(clap::Args)]
pub struct Arguments {
    /// The evidence folder, which every node must see [default: wavetrap-JOB]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Print what the job would be started with, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Trade speed for an exact PC on the device
    #[arg(long)]
    precise: bool,

    /// Dump all of a device's memory, not only the state of its kernels
    #[arg(long)]
    full_dumps: bool,

    /// Run the command under NVIDIA's compute-sanitizer
    #[arg(long, value_name = "TOOL", num_args = 0..=1, require_equals = true,
        default_missing_value = "memcheck",
        value_parser = ["memcheck", "racecheck", "initcheck", "synccheck"])]
    compute_sanitizer: Option<String>,

    /// The job: a launcher, or inside a launcher, the program
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Arguments {
    pub fn capture(&self, folder: PathBuf, task: Option<u32>) -> Capture {
        Capture {
            folder,
            command: self.command.clone(),
            task,
            precise: self.precise,
            full_dumps: self.full_dumps,
            device_sanitizer: self.compute_sanitizer.clone(),
        }
    }

    pub fn arm(&self, capture: &Capture) -> Arming {
        let mut arming = Arming::default();
        VENDORS.iter().for_each(|vendor| vendor.arm(capture, &mut arming));
        if let Some(handler) = self.unpack(CRASH_HANDLER, capture, &mut arming) {
            arming.preload(&handler, "holds a crashed process while its stacks are read");
        }
        arming
    }

    /// The path by which the job loads a library of ours. A dry run writes nothing.
    fn unpack(&self, library: Library, capture: &Capture, arming: &mut Arming) -> Option<PathBuf> {
        let folder = capture.folder.join(Capture::SCRATCH);
        let path =
            if self.dry_run { Ok(library.path_in(&folder)) } else { library.unpack(&folder) };
        path.map_err(|problem| arming.problems.push(problem)).ok()
    }
}
