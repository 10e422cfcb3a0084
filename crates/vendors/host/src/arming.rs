//! PyTorch's flight recorder, and the sanitizers' options.

use wavetrap_vendor::{Arming, Capture, Merge};

pub fn arm(capture: &Capture, arming: &mut Arming) {
    crate::torch::arm(capture, arming);

    let reason = "gcc's ASan would refuse to start after a preloaded library";
    arming.set("ASAN_OPTIONS", "verify_asan_link_order=0", reason).merge = Merge::Before(':');
    arming.set("UBSAN_OPTIONS", "print_stacktrace=1", "UBSan's reports have stacks").merge =
        Merge::Before(':');
}
