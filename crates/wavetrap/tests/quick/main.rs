//! Verdicts on logs: the program's tests that need nothing installed.

mod cases;
mod jobs;
mod messages;
mod properties;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other tests of the program use the rest")]
mod support;
mod verdicts;
