//! PyTorch's flight recorder, and a sanitizer log for each process.

use std::ffi::OsString;

use wavetrap_vendor::{Arming, Capture, Merge};

const SANITIZERS: [&str; 5] =
    ["ASAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"];

pub fn arm(capture: &Capture, arming: &mut Arming) {
    crate::torch::arm(capture, arming);

    let reason = "gcc's ASan would refuse to start after a preloaded library";
    arming.set("ASAN_OPTIONS", "verify_asan_link_order=0", reason).merge = Merge::Before(':');
    arming.set("UBSAN_OPTIONS", "print_stacktrace=1", "UBSan's reports have stacks").merge =
        Merge::Before(':');
    // Sanitizers in one program share this option, so ours for one would undo the user's for another.
    let has_log = |name| std::env::var(name).is_ok_and(|options| options.contains("log_path="));
    if !SANITIZERS.into_iter().any(has_log) {
        let mut option = OsString::from("log_path=\"");
        option.push(capture.sanitizer_log("sanitizer"));
        option.push("\"");
        for name in SANITIZERS {
            arming.set(name, &option, "a log for each process").merge = Merge::Before(':');
        }
    }
}
