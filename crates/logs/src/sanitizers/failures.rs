//! Lines that mean that a sanitizer's silence proves nothing.

use wavetrap_model::{Facts, HOST};

use crate::{Line, Rule, number, pattern};

const ADDRESS: &str = "AddressSanitizer";

pub const RULES: &[Rule] = &[
    ("ASan runtime does not come first", |line, facts| {
        let why =
            "the program never started, because the ASan runtime was not the first library loaded";
        let fix = "put the ASan runtime first in LD_PRELOAD (`gcc -print-file-name=libasan.so` names it), or link the program with -fsanitize=address";
        add(line, facts, ADDRESS, why, fix)
    }),
    ("incompatible ASan runtimes", |line, facts| {
        let why = "the program never started, because it has two ASan runtimes";
        let fix = "build all parts with one compiler, and link clang's with -shared-libsan";
        add(line, facts, ADDRESS, why, fix)
    }),
    ("Shadow memory range interleaves", |line, facts| {
        let why = "the program never started, because the addresses for shadow memory were taken";
        add(line, facts, ADDRESS, why, NO_RANDOM_ADDRESSES)
    }),
    ("ReserveShadowMemoryRange failed", |line, facts| {
        let why = "the program never started, because shadow memory could not be reserved";
        add(line, facts, ADDRESS, why, "lift the limit on virtual memory: `ulimit -v unlimited`")
    }),
    ("FATAL: ThreadSanitizer: unexpected memory mapping", |line, facts| {
        let why = "the program never started, because the addresses for shadow memory were taken";
        add(line, facts, "ThreadSanitizer", why, NO_RANDOM_ADDRESSES)
    }),
    ("FATAL: MemorySanitizer can not mmap", |line, facts| {
        let why = "the program never started, because the addresses for shadow memory were taken";
        add(line, facts, "MemorySanitizer", why, NO_RANDOM_ADDRESSES)
    }),
    ("LeakSanitizer has encountered a fatal error", |line, facts| {
        let why =
            "leaks were not looked for, because the tool could not stop the process's threads";
        let fix = "run without a debugger or strace, and allow ptrace in a container";
        add(line, facts, "LeakSanitizer", why, fix)
    }),
    ("Sanitizer: CHECK failed", |line, facts| {
        let tools = [ADDRESS, "ThreadSanitizer", "MemorySanitizer", "LeakSanitizer"];
        let tool = tools.into_iter().find(|tool| line.text.contains(tool))?;
        let why = "the tool itself failed, and ended the program";
        add(line, facts, tool, why, "read the tool's `CHECK failed` line, and try a newer compiler")
    }),
];

const NO_RANDOM_ADDRESSES: &str = "run under `setarch -R`, or use a newer compiler";

fn add(
    line: &Line<'_>,
    facts: &mut Facts,
    tool: &'static str,
    why: &'static str,
    fix: &'static str,
) -> Option<()> {
    let mut event = super::unchecked(line, HOST, tool, why, fix);
    let pid = pattern!("==([0-9]+)==").captures(line.text).and_then(|found| number(&found, 1));
    event.process.pid = pid.or(event.process.pid);
    facts.add(event);
    Some(())
}
