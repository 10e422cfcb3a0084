//! The text that the wrapper leaves of a fault: a heading, then what gdb said, indented.

use wavetrap_logs::{Block, Line, MOST_FRAMES, Step, gdb, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Fields, Frame, ProcessId, Signal, Witness};

use super::VeProcess;

const RECORDED_BY: &str = "recorded_by";
const END: &str = "wavetrap-veorun: end";

pub fn signal_in(line: &str) -> Option<Signal> {
    let found = pattern!(r"^(?:Program|Thread .*) (?:received|terminated with) signal (SIG[A-Z]+)");
    Signal::from_text(&found.captures(line)?[1])
}

/// `None` if the process did not stop at a fault.
pub fn write(process: &VeProcess, said: &[String]) -> Option<String> {
    let is_stop = |line: &String| signal_in(line).is_some() && line.contains(" received ");
    let stop = said.iter().position(is_stop)?;
    let ProcessId { rank, pid, host, .. } = &process.host;
    let (pid, host) = (pid.unwrap_or(0), host.as_deref().unwrap_or("?"));
    let mut text =
        format!("wavetrap-veorun 1: {} on a VE of pid {pid} on {host}", signal_in(&said[stop])?);
    for (name, number) in [("rank", rank), ("card", &process.card)] {
        text.extend(number.map(|number| format!(", {name} {number}")));
    }
    if std::env::var("VE_ADVANCEOFF").is_ok_and(|value| value == "YES") {
        text += ", in order";
    }
    for line in said[stop + 1..].iter().filter(|line| !line.is_empty()) {
        text += &format!("\n  {}", line.replace(char::is_control, " "));
    }
    Some(format!("{text}\n{END}\n"))
}

pub struct Record {
    event: Event,
    frames: Vec<Frame>,
    is_in_order: bool,
    /// The first backtrace, which is the faulting thread's, has ended.
    is_whole: bool,
}

impl Block for Record {
    const TRIGGERS: &'static [&'static str] = &["wavetrap-veorun 1: "];
    const PATIENCE: u64 = 64;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(
            r"wavetrap-veorun 1: (SIG[A-Z]+) on a VE of pid ([0-9]+) on ([^ ,]+)(?:, rank ([0-9]+))?(?:, card ([0-9]+))?(, in order)?"
        )
        .captures(line.text)?;
        let mut event = crate::log::signalled(line, Signal::from_text(&found[1])?);
        event.process.complete(&ProcessId {
            pid: number(&found, 2),
            host: text_of(&found, 3).map(str::to_owned),
            rank: number(&found, 4),
            ..ProcessId::default()
        });
        event.details.set(RECORDED_BY, "gdb");
        event.device = Fields::new().with_known("ordinal", number::<u32>(&found, 5));
        Some(Self {
            event,
            frames: Vec::new(),
            is_in_order: found.get(6).is_some(),
            is_whole: false,
        })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text.trim();
        if text == END {
            return Step::Last;
        }
        if !text.starts_with('#') || self.is_whole {
            return Step::Foreign;
        }
        let is_next = text.starts_with(&format!("#{} ", self.frames.len()));
        match gdb::frame(text).filter(|_| is_next && self.frames.len() < MOST_FRAMES) {
            Some(frame) => self.frames.push(frame),
            None => self.is_whole = true,
        }
        Step::Taken
    }

    fn report(mut self, facts: &mut Facts) {
        if !self.is_in_order && self.event.signal != Some(Signal::ABORT) {
            self.event.infer("source");
            self.event.note("A VE runs on after a fault, so the line may be a later one.");
            let step = "for the exact line, use `wavetrap run --precise`, or set VE_ADVANCEOFF=YES";
            self.event.next_steps.push(step.into());
        }
        facts.add(Event { frames: self.frames.into(), ..self.event });
    }
}

/// aveorun prints each fault too, and names no process. Unless it printed more than were recorded,
/// its lines are only echoes.
pub fn set_aside_echoes(events: &mut [&mut Event]) {
    let is_recorded = |event: &Event| event.details.get(RECORDED_BY).is_some();
    let is_nameless = |event: &Event| event.signal.is_some() && !event.process.is_known();
    let count = |signal, events: &[&mut Event], is_it: &dyn Fn(&Event) -> bool| -> u64 {
        events.iter().filter(|it| it.signal == signal && is_it(it)).map(|it| it.repeats).sum()
    };
    let recorded = events.iter().filter(|event| is_recorded(event));
    let signals: std::collections::BTreeSet<_> = recorded.map(|event| event.signal).collect();
    for signal in signals {
        if count(signal, events, &is_nameless) <= count(signal, events, &is_recorded) {
            for echo in events.iter_mut().filter(|it| it.signal == signal && is_nameless(it)) {
                echo.witness = Witness::Context;
                echo.notes.clear();
            }
        }
    }
}
