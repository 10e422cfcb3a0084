//! The crash text of aveorun, the program that runs offloaded code, and of its host library.

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Block, Grammar, Line, MOST_FRAMES, Step, hex, number, pattern};
use wavetrap_model::{Event, Facts, Frame, Kind, Note, Signal, Witness, note};

use crate::VENDOR;

/// The signal trampoline with 64 MiB and with 2 MiB pages. A traceback shows it 8 bytes lower.
const TRAMPOLINES: [u64; 2] = [0x600f_ffe0_0000, 0x6003_ffe0_0000];

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![Crash::grammar(), crate::offload::record::Record::grammar()]
}

pub fn advice(event: &Event) -> Vec<Note> {
    if event.kind == Kind::Hang || event.frames.iter().any(|frame| frame.line.is_some()) {
        return Vec::new();
    }
    vec!["for the faulting line, build with -g and use `wavetrap run --ve-gdb --precise`; or build with -traceback=verbose too, and set VE_TRACEBACK=VERBOSE VE_ADVANCEOFF=YES".into()]
}

struct Crash {
    event: Event,
    frames: Vec<Frame>,
    /// The handler's line has been followed by others, so another would be another process's.
    is_under_way: bool,
}

fn signal_in(text: &str) -> Option<Signal> {
    let found =
        pattern!(r"Handler\(\) Interrupt signal ([0-9]+) received|\) VE exception ([0-9]+)")
            .captures(text)?;
    number(&found, 1).or(number(&found, 2)).map(Signal)
}

pub fn signalled(line: &Line<'_>, signal: Signal) -> Event {
    let kind = match signal.kind() {
        Kind::Segfault if signal.0 == 7 => Kind::MisalignedAddress,
        Kind::Segfault => Kind::IllegalAddress,
        kind => kind,
    };
    let event = line.event(kind, Witness::Fault, Some(VENDOR));
    Event { signal: Some(signal), detail: Some(signal.to_string()), ..event }
}

impl Block for Crash {
    const TRIGGERS: &'static [&'static str] = &["Handler() Interrupt signal", "() VE exception "];
    const PATIENCE: u64 = 16;

    fn open(line: &Line<'_>) -> Option<Self> {
        let event = signalled(line, signal_in(line.text)?);
        let mut crash = Self { event, frames: Vec::new(), is_under_way: false };
        crash.host_echo(line.text);
        Some(crash)
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text;
        if text.contains("Interrupt signal") {
            let Some(second) = signal_in(text)
                .filter(|second| !self.is_under_way && Some(*second) != self.event.signal)
            else {
                return Step::Foreign;
            };
            self.event.note(note!(
                "nec.handler-crashed",
                "The signal handler then crashed too, with {signal}.",
                signal = name(second)
            ));
        } else if let Some(found) = pattern!(r"Runtime Error: (.*) at (0x[0-9a-f]+)").captures(text)
        {
            (self.event.message, self.event.pc) = (Some(found[1].to_owned()), hex(&found[2]));
        } else if let Some(found) =
            pattern!(r"^\[ ?[0-9]+\] (0x[0-9a-f]+) (\S+) +(\S+):(\S+)").captures(text)
        {
            let pc = hex(&found[1]);
            let is_trampoline = pc.is_some_and(|pc| TRAMPOLINES.contains(&pc.wrapping_add(8)));
            let named =
                if &found[2] == "?" { Frame::default() } else { frame_of_symbol(&found[2]) };
            let file = Some(found[3].to_owned()).filter(|file| file != "?");
            if !is_trampoline && self.frames.len() < MOST_FRAMES {
                self.frames.push(Frame { pc, file, line: number(&found, 4), ..named });
            }
        } else if self.host_echo(text).is_none()
            && !pattern!(r"^0x[0-9a-f]+( -> .*)?$").is_match(text)
        {
            return Step::Foreign;
        }
        self.is_under_way = true;
        Step::Taken
    }

    fn report(mut self, facts: &mut Facts) {
        if self.event.pc.is_none() && self.frames.is_empty() {
            self.event.note("The addresses that aveorun prints are of its own handler and loop, not of the fault.");
        }
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}

impl Crash {
    fn host_echo(&mut self, text: &str) -> Option<()> {
        let found =
            pattern!(r"\[VH\] (?:\[TID ([0-9]+)\] )?ERROR: .* VE exception").captures(text)?;
        if let Some(thread) = number::<u32>(&found, 1) {
            self.event.details.set("host_thread", thread);
            self.event.note(note!(
                "nec.host-thread",
                "The call came from host thread {thread}.",
                thread = own(thread)
            ));
        }
        Some(())
    }
}
