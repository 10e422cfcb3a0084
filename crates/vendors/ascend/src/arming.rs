//! The dump of the AI cores at an exception.

use wavetrap_vendor::{Arming, Capture};

pub const DEVICE_VARIABLES: &[&str] =
    &["ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES", "ASCEND_DEVICE_ID"];

pub fn arm(capture: &Capture, arming: &mut Arming) {
    arming.set("ASCEND_DUMP_SCENE", "aic_err_detail_dump", "an AI core's error writes a dump");
    // The dump names no process, so only its folder can.
    let own = capture.task.map(|task| format!("rank{task}")).unwrap_or_default();
    arming.set("ASCEND_DUMP_PATH", capture.path(Capture::DUMPS, &own), "where dumps go").synonyms =
        &["ASCEND_WORK_PATH"];
}
