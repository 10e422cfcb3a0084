//! How a process ended, as launchers and shells tell it.

use wavetrap_model::{Ending, Event, Kind, Signal, Witness, note};

#[derive(Clone, Copy)]
pub enum Status {
    Signal(Signal),
    Code(u32),
    Unknown,
}

impl Status {
    /// As Python gives it: a signal is negative.
    pub fn of_return_code(code: Option<i32>) -> Self {
        match code {
            Some(code) if code < 0 => Self::Signal(Signal(code.unsigned_abs())),
            Some(code) => Self::Code(code.unsigned_abs()),
            None => Self::Unknown,
        }
    }

    /// Makes `event` a launcher's report of this status.
    pub fn tell(self, event: &mut Event) {
        (event.kind, event.witness) = (Kind::ExitStatus, Witness::Exit);
        match self {
            Self::Code(code @ (130 | 132 | 134..=137 | 139 | 143)) => {
                let signal = Signal(code - 128);
                Self::Signal(signal).tell(event);
                event.details.set("exit_code", code);
                event.note(note!(
                    "exit.shell-signal",
                    "Its status was {code}, which is how a shell reports {signal}.",
                    code = own(code),
                    signal = own(signal),
                ));
                event.infer("kind");
            }
            Self::Code(code) => {
                event.details.set("exit_code", code);
                event.detail = Some(format!("exit status {code}"));
                event.ending = Some(Ending::Exit(Some(code)));
            }
            Self::Signal(signal) => {
                (event.kind, event.signal) = (signal.kind(), Some(signal));
                event.detail = Some(signal.to_string());
                event.ending = Some(Ending::Signal(signal));
                // These ask a process to end. SIGKILL is left open: the kernel sends it too.
                if matches!(signal.0, 1 | 2 | 15) {
                    event.witness = Witness::Killed;
                }
            }
            Self::Unknown => event.ending = Some(Ending::Exit(None)),
        }
    }
}
