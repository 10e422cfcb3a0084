//! The last words of language runtimes, logging libraries and the dynamic loader.

use wavetrap_logs::{Block, Line, Rule, Step, hex, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Frame, HOST, Kind, Signal, Witness, note};

use super::signalled;

pub const RULES: &[Rule] = &[
    (" received by PID ", glog_signal),
    (" received at time=", glog_signal),
    ("Check failed: ", failed_check),
    ("Caught error: ", mvapich_signal),
    ("] signal ", julia_signal),
    ("terminate called without an active exception", bare_terminate),
    ("libc++abi: terminating", uncaught),
    ("fatal error 1: failure of target construct", failed_offload),
];

/// The handlers of glog and Abseil. The second also runs as Ray shuts a healthy worker down.
fn glog_signal(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"\*\*\* (SIG[A-Z]+) (?:\(@(0x[0-9a-f]+)\) received by PID ([0-9]+)|received at time=)"
    )
    .captures(line.text)?;
    let mut event = signalled(line, Signal::from_text(&found[1])?);
    if event.witness == Witness::Killed {
        return None;
    }
    event.address = text_of(&found, 2).and_then(hex).filter(|_| event.kind == Kind::Segfault);
    event.process.pid = number(&found, 3).or(event.process.pid);
    facts.add(event);
    Some(())
}

/// glog's prefix has been taken off, and TensorFlow's has not.
fn failed_check(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"(?:^|: F (\S+):([0-9]+)\] +)(Check failed: .*)").captures(line.text)?;
    let place = text_of(&found, 1).zip(number(&found, 2));
    let is_fatal = place.is_some() || (line.time.is_some() && !line.is_warning);
    let mut event = Some(signalled(line, Signal::ABORT)).filter(|_| is_fatal)?;
    event.frames = place.map(|(file, at)| Frame::at(None, file, at)).into_iter().collect();
    event.message = Some(found[3].chars().take(1000).collect());
    facts.add(event);
    Some(())
}

fn mvapich_signal(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"\[([^\[\]:]+):mpi_rank_([0-9]+)\]\[error_sighandler\] Caught error: .*\(signal ([0-9]+)\)"
    )
    .captures(line.text)?;
    let mut event = signalled(line, Signal(number(&found, 3)?));
    (event.process.host, event.process.task) = (Some(found[1].to_owned()), number(&found, 2));
    facts.add(event);
    Some(())
}

fn julia_signal(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found =
        pattern!(r"^\[([0-9]+)\] signal \(?([0-9]+)[ .][(0-9.-]*\): ").captures(line.text)?;
    let mut event = signalled(line, Signal(number(&found, 2)?));
    event.process.pid = number(&found, 1);
    facts.add(event);
    Some(())
}

fn bare_terminate(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let mut event = signalled(line, Signal::ABORT);
    event.note("std::terminate was called with no exception: an unjoined thread or a pure virtual call does that.");
    facts.add(event);
    Some(())
}

fn uncaught(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"uncaught exception of type (\S+?)(?:: (.*))?$").captures(line.text)?;
    facts.add(Event {
        kind: if &found[1] == "std::bad_alloc" { Kind::OutOfMemory } else { Kind::Exception },
        detail: Some(found[1].to_owned()),
        message: text_of(&found, 2).map(str::to_owned),
        ..signalled(line, Signal::ABORT)
    });
    Some(())
}

fn failed_offload(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let mut event = signalled(line, Signal::ABORT);
    event.message = Some("an OpenMP target construct failed".into());
    let place = pattern!(r"(\S+):([0-9]+):[0-9]+: \S+ fatal error").captures(line.text);
    // Without -g the runtime makes up a place in a file that it calls "unknown".
    let place = place.filter(|found| &found[1] != "unknown");
    let frame = place.and_then(|found| Some(Frame::at(None, &found[1], number(&found, 2)?)));
    event.next_steps.push(match frame {
        Some(_) => "set LIBOMPTARGET_INFO=-1 to see what the target construct mapped".into(),
        None => "build with -g and set LIBOMPTARGET_INFO=-1 to see which target construct".into(),
    });
    event.frames = frame.into_iter().collect();
    facts.add(event);
    Some(())
}

/// Rust's. The message is on the next line.
pub struct Panic(Event);

impl Block for Panic {
    const TRIGGERS: &'static [&'static str] = &[" panicked at "];
    const PATIENCE: u64 = 2;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(r"thread '(.*)'(?: \([0-9]+\))? panicked at (\S+):([0-9]+):[0-9]+:$")
            .captures(line.text)?;
        Some(Self(Event {
            headline: Some(note!("rust.panic", "{who} panicked")),
            frames: [Frame::at(None, &found[2], number(&found, 3)?)].into(),
            // Only the main thread's panic ends the process.
            went_on: &found[1] != "main",
            ..line.event(Kind::Exception, Witness::Fault, Some(HOST))
        }))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        self.0.message = Some(line.text.chars().take(1000).collect());
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}

/// The loader's refusal. A job's script may run many programs, and outlive one that it did not need.
pub struct NotLoaded(Event);

impl Block for NotLoaded {
    const TRIGGERS: &'static [&'static str] =
        &["error while loading shared libraries: ", ": symbol lookup error: "];
    const PATIENCE: u64 = 4;

    fn open(line: &Line<'_>) -> Option<Self> {
        let said =
            pattern!(r"(\S+): ((?:error while loading shared libraries|symbol lookup error): .*)");
        let found = said.captures(line.text)?;
        Some(Self(Event {
            headline: Some(note!(
                "loader.missing-library",
                "{who} could not load {library}",
                library = path(&found[1])
            )),
            message: Some(found[2].to_owned()),
            next_steps: vec![note!(
                "loader.try-ldd",
                "run `ldd -r {program}` on a node, with the job's modules",
                program = path(&found[1])
            )],
            ..line.event(Kind::ExitStatus, Witness::Fault, Some(HOST))
        }))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        self.0.went_on |= !line.text.is_empty() && Self::open(line).is_none();
        Step::Foreign
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}
