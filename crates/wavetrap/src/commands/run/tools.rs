//! The options of `run` that put a tool of ours into the job.

use std::path::PathBuf;

use wavetrap_command::own_program;
use wavetrap_libraries::{HIP_CHECK, Library, ROCM_AGENT};
use wavetrap_vendor::{Arming, Capture};

use wavetrap_nec::offload::command::VeOptions;

#[derive(clap::Args)]
pub struct Tools {
    /// Catch AMD GPU faults with our debug agent. It keeps ROCgdb out, and on older runtimes GPU cores
    #[arg(long)]
    pub rocm_agent: bool,

    /// Report a double hipFree, a hipMemcpy out of bounds, or a mismatched deallocation
    #[arg(long)]
    check_hip: bool,

    /// Run offloaded NEC VE processes under gdb, for the stack at a fault. Any --ve option implies it
    #[arg(long)]
    ve_gdb: bool,

    #[command(flatten)]
    ve: VeOptions,
}

impl Tools {
    pub fn arm(
        &self,
        capture: &Capture,
        arming: &mut Arming,
        mut unpack: impl FnMut(Library, &mut Arming) -> Option<PathBuf>,
    ) {
        let program =
            |arming: &mut Arming| own_program().map_err(|it| arming.problems.push(it)).ok();
        if self.rocm_agent
            && let Some((library, program)) = unpack(ROCM_AGENT, arming).zip(program(arming))
        {
            wavetrap_amd::libraries::arm_agent(&library, &program, capture, arming);
        }
        if self.check_hip
            && let Some(library) = unpack(HIP_CHECK, arming)
        {
            wavetrap_amd::libraries::arm_check(&library, capture, arming);
        }
        let options = self.ve.words();
        if (self.ve_gdb || !options.is_empty())
            && let Some(program) = program(arming)
        {
            let wrapper =
                [vec![program.to_string_lossy().into(), "veorun".into()], options].concat();
            wavetrap_nec::offload::arm(&wrapper, capture, arming);
        }
    }
}
