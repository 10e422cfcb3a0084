//! The signs that AddressSanitizer did not work on the GPU. Its reports are read with the host's.

use wavetrap_logs::sanitizers::{event, unchecked};
use wavetrap_logs::{Line, Rule};
use wavetrap_model::{Event, Facts, Kind, Nature, Witness, note};

use crate::VENDOR;

const TOOL: &str = "AddressSanitizer";

pub const RULES: &[Rule] = &[
    ("no handler found for service ID 4", lost_report),
    ("ignoring '-fsanitize=address' option", not_instrumented),
    ("hipErrorInvalidDeviceFunction", no_kernel),
    ("HIP error: invalid device function", no_kernel),
];

/// Service 4 is the sanitizer's, and only the ASan build of the runtime has its handler.
fn lost_report(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    line.text.ends_with(" 4").then_some(())?;
    let mut event = event(line, VENDOR, TOOL, Nature::Fatal, "lost-report");
    event.headline = Some(note!(
        "amd.lost-report",
        "{who} had a memory error in a kernel, but its report was lost"
    ));
    event.note("The run is not clean. Only the ASan build of the ROCm libraries can print a device's report.");
    event.next_steps.push(
        "install ROCm's ASan packages, and put their folder (such as /opt/rocm/lib/asan) first in LD_LIBRARY_PATH".into(),
    );
    facts.add(event);
    Some(())
}

fn not_instrumented(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    line.text.contains("xnack+").then_some(())?;
    let why = "the kernels were built without checks, because their target lacks xnack+";
    let fix = "build for a target such as --offload-arch=gfx90a:xnack+, and run with HSA_XNACK=1";
    facts.add(unchecked(line, VENDOR, TOOL, why, fix));
    Some(())
}

/// This error is all that an ASan build shows of a wrong HSA_XNACK, but it has other causes too.
fn no_kernel(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    (!line.text.contains("Search for `")).then_some(())?;
    let mut event = Event {
        detail: Some("hipErrorInvalidDeviceFunction".to_owned()),
        headline: Some(note!(
            "amd.no-kernel",
            "{who} could not launch a kernel: the program has no code for this GPU and its XNACK mode"
        )),
        ..line.event(Kind::DeviceException, Witness::Noticed, Some(VENDOR))
    };
    event.note("If it was built with -fsanitize=address, the kernel was not checked: that needs HSA_XNACK=1.");
    event.next_steps.push(
        "run an xnack+ or ASan build with HSA_XNACK=1; otherwise compare --offload-arch with `rocminfo`".into(),
    );
    facts.add(event);
    Some(())
}
