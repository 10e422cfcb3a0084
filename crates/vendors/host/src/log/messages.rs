//! One-line reports of the shell, and of the C and C++ libraries.

use wavetrap_logs::{Block, Line, Rule, Step, gdb, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Frame, Kind, Signal, Witness, note};

use super::signalled;

pub const RULES: &[Rule] = &[
    (": Assertion `", assertion),
    (": Assertion '", assertion),
    ("double free ", heap_corruption),
    ("corrupted ", heap_corruption),
    ("(): invalid ", heap_corruption),
    ("stack smashing detected", heap_corruption),
    ("buffer overflow detected", heap_corruption),
    ("Segmentation fault", shell_report),
    ("(core dumped)", shell_report),
    (" Killed    ", shell_report),
    (" Aborted    ", shell_report),
    (" Bus error    ", shell_report),
];

/// glibc's form starts with the program's name. Device runtimes print theirs without one.
fn assertion(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"[^\s:]+: ([^\s:]+):([0-9]+): (.+?): Assertion `(.*)' failed\.")
        .captures(line.text);
    let of_cxx_library = pattern!(r"^([^\s:]+):([0-9]+): (.+?): Assertion '(.*)' failed\.");
    let found = found.or_else(|| of_cxx_library.captures(line.text))?;
    let mut event = signalled(line, Signal::ABORT);
    event.frames =
        [Frame::at(Some(&gdb::function_name(&found[3])), &found[1], number(&found, 2)?)].into();
    event.message = Some(format!("Assertion `{}' failed.", &found[4]));
    event.details.set("assertion", &found[4]);
    facts.add(event);
    Some(())
}

fn heap_corruption(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"(?:^|': )((?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): [a-z][^:]*|double free or corruption \(.*\)|corrupted (?:double-linked list|size vs\. prev_size)[^:]*)|^\*\*\* ((?:stack smashing|buffer overflow) detected) \*\*\*"
    )
    .captures(line.text)?;
    let mut event = signalled(line, Signal::ABORT);
    event.message = text_of(&found, 1).or(text_of(&found, 2)).map(str::to_owned);
    let message = event.message.as_deref().unwrap_or_default();
    let (note, aim) = match message {
        "buffer overflow detected" => (
            "The C library stopped a call that was about to write past its buffer.",
            "see the buffer and its size",
        ),
        "stack smashing detected" => (
            "A write ran over a local variable of the function that was returning.",
            "catch the write itself",
        ),
        _ if message.contains("double free detected") => {
            ("The block had been freed before.", "see where it was first freed")
        }
        _ if message.contains("double free") || message.contains("invalid pointer") => (
            "Either the pointer is no live block of malloc's, or an earlier write, which may be anywhere, damaged the heap.",
            "tell which",
        ),
        _ => (
            "The C library found memory already corrupted: the bad write was earlier, and may be anywhere.",
            "catch the write itself",
        ),
    };
    event.note(note);
    event.next_steps.push(note!(
        "host.try-asan",
        "build with -g -fsanitize=address to {aim}",
        aim = own(aim)
    ));
    facts.add(event);
    Some(())
}

/// How sh, bash and zsh say that a command died.
fn shell_report(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"^(?:\S+: line [0-9]+: +([0-9]+) |\[[0-9]+\] +(?:[-+] +)?([0-9]+) )?([Ss]egmentation fault|Aborted|IOT instruction|Killed|Bus error|Illegal instruction|Floating point exception)(?: ?\(core dumped\)|$|  )"
    )
    .captures(line.text)?;
    let signal = match &found[3] {
        "IOT instruction" => Signal::ABORT,
        name => Signal::from_text(&name.replace("segm", "Segm"))?,
    };
    let mut event = Event { witness: Witness::Exit, vendor: None, ..signalled(line, signal) };
    event.process.pid = number(&found, 1).or(number(&found, 2)).or(event.process.pid);
    facts.add(event);
    Some(())
}

/// An uncaught C++ exception.
pub struct Terminate(Event);

impl Block for Terminate {
    const TRIGGERS: &'static [&'static str] = &["terminate called after throwing"];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let thrown = pattern!(r"throwing an instance of '([^']*)'").captures(line.text)?;
        let kind = if &thrown[1] == "std::bad_alloc" { Kind::OutOfMemory } else { Kind::Exception };
        Some(Self(Event {
            kind,
            detail: Some(thrown[1].to_owned()),
            ..signalled(line, Signal::ABORT)
        }))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let Some((_, what)) = line.text.split_once("what():  ") else { return Step::Foreign };
        self.0.message = Some(what.chars().take(1000).collect());
        self.0.is_echo = super::exceptions::is_echo("", what);
        self.0.evidence = vec![line.evidence()];
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}
