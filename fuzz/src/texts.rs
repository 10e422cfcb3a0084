//! Logs, documents, settings and commands.

use std::cell::RefCell;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use wavetrap::accepted::{baseline, suppressions};
use wavetrap::evidence::{Evidence, names};
use wavetrap::vendors::{VENDORS, log_reader};
use wavetrap_debugger::{Console, Debugger};
use wavetrap_logs::export::Export;

/// The verdict too, since a reader's odd output is the analysis's input.
pub fn log(bytes: &[u8]) {
    let mut evidence = Evidence::default();
    log_reader().read("job.log", bytes, &mut evidence.facts).ok();
    evidence.explain();
}

pub fn document(bytes: &[u8]) {
    let mut evidence = Evidence::default();
    if VENDORS.iter().any(|it| it.read_document("stacks", bytes, &mut evidence.facts).is_some()) {
        evidence.explain();
    }
}

pub fn export(bytes: &[u8]) {
    wavetrap_logs::excerpt(bytes, &[1, 9].into()).ok();
    if let Some(document) = Export::reader(bytes) {
        document.export(bytes).0.excerpt(&[1, 3].into());
    }
}

/// And the names of files, which tell jobs apart.
pub fn accounting(bytes: &[u8]) {
    wavetrap_logs::accounting::read("sacct.txt", bytes);
    let text = String::from_utf8_lossy(bytes);
    let path = Path::new(text.lines().last().unwrap_or_default());
    wavetrap_model::in_order(&names::family(names::stem(path)));
    names::likely_id(path).or(names::folder_id(path));
}

pub fn rules(bytes: &[u8]) {
    wavetrap_catalogue::load_checked(&wavetrap_logs::unwrapped(bytes)).ok();
}

pub fn accepted(bytes: &[u8]) {
    let (path, text) = (Path::new("file"), wavetrap_logs::unwrapped(bytes));
    suppressions::parse(path, &text).ok();
    baseline::signatures(path, &text).ok();
}

pub fn symbol(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    wavetrap_debuginfo::frame_of_symbol(&text);
    wavetrap_logs::gdb::function_name(&text);
    wavetrap_model::without_credentials(&text);
}

pub fn prompt(bytes: &[u8]) {
    thread_local! {
        static DEBUGGER: RefCell<Debugger> = {
            let dump = wavetrap_testkit::root().join("crates/vendors/nvidia/tests/fixtures/debug-vars.nvcudmp.zst");
            let mut debugger = wavetrap::commands::debug::open(&[dump], &[], &[]).expect("a dump");
            debugger.is_read_only = true;
            debugger.into()
        };
    }
    // As a user's Ctrl-C ends a command that prints a gigabyte.
    let (mut lines, interrupted) = (0, AtomicBool::new(false));
    let mut count = |_: &str| {
        lines += 1;
        interrupted.store(lines > 40, std::sync::atomic::Ordering::Relaxed);
    };
    let mut console = Console::new(&mut count, &interrupted);
    DEBUGGER.with_borrow_mut(|it| it.execute(&String::from_utf8_lossy(bytes), &mut console).ok());
}
