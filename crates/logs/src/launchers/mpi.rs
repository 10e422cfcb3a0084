//! Open MPI's mpirun and MPICH's Hydra.

use wavetrap_model::{Event, Facts, Kind, ProcessId, Signal, Witness, note};

use super::{Status, exit, task_on};
use crate::{Grammar, Line, number, pattern};

/// Their reports are paragraphs, broken wherever the names' lengths put the line ends.
#[derive(Default)]
pub struct Launchers {
    open: Option<Paragraph>,
}

struct Paragraph {
    text: String,
    /// Holds the place of the first line.
    start: Event,
    lines_left: u32,
}

const OPENINGS: [&str; 5] = [
    "lost communication with a remote daemon",
    " noticed that process rank ",
    " has exited due to process rank ",
    "one or more processes exited with non-zero",
    "BAD TERMINATION OF ONE OF YOUR",
];

impl Grammar for Launchers {
    fn triggers(&self) -> Vec<&'static str> {
        OPENINGS.to_vec()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if OPENINGS.iter().any(|opening| line.text.contains(opening)) {
            self.finish(facts);
            let start = exit(line, ProcessId::default(), Status::Unknown);
            self.open = Some(Paragraph { text: String::new(), start, lines_left: 9 });
        }
        let Some(paragraph) = &mut self.open else { return };
        paragraph.text.push_str(line.text.trim());
        paragraph.text.push(' ');
        paragraph.lines_left -= 1;
        if paragraph.lines_left == 0
            || (line.text.starts_with("-----") && paragraph.text.contains(" PID "))
        {
            self.finish(facts);
        }
    }

    fn is_reading(&self) -> bool {
        self.open.is_some()
    }

    fn finish(&mut self, facts: &mut Facts) {
        let Some(Paragraph { text, start, .. }) = self.open.take() else { return };
        let Some(evidence) = start.evidence.first() else { return };
        let number = evidence.line.unwrap_or(0);
        let speaker = &start.process;
        let line = Line { time: start.time, ..Line::plain(&text, speaker, &evidence.path, number) };
        if let Some(event) =
            lost_daemon(&line).or_else(|| named_rank(&line)).or_else(|| first_status(&line))
        {
            facts.add(event);
        } else if let Some(event) = hydra(&line) {
            facts.add(event);
        }
    }
}

fn lost_daemon(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(r"Remote daemon: \S+ on node (\S+)").captures(line.text)?;
    let mut event = line.event(Kind::CommunicationError, Witness::Fault, None);
    event.headline = Some(note!(
        "mpi.lost-node",
        "The launcher lost contact with node {node}",
        node = host(&found[1])
    ));
    event.is_echo = true;
    event.process.host = Some(found[1].to_owned());
    Some(event)
}

fn named_rank(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(
        r"process rank ([0-9]+) with PID ([0-9]+) on node (\S+) (?:exited on signal ([0-9]+)|exiting|calling)"
    )
    .captures(line.text)?;
    let mut process = task_on(number(&found, 1), Some(&found[3]));
    process.pid = number(&found, 2).filter(|pid| *pid != 0);
    let status = number(&found, 4).map_or(Status::Unknown, |signal| Status::Signal(Signal(signal)));
    Some(exit(line, process, status))
}

fn first_status(line: &Line<'_>) -> Option<Event> {
    let found =
        pattern!(r"Process name: \[\S*,([0-9]+)\] Exit code: +([0-9]+)").captures(line.text)?;
    Some(exit(line, task_on(number(&found, 1), None), Status::Code(number(&found, 2)?)))
}

/// Hydra's banner is often for a process that Hydra itself killed, while the last line has the
/// signal of the one that failed.
fn hydra(line: &Line<'_>) -> Option<Event> {
    let banner = pattern!(r"(?:RANK ([0-9]+) )?PID ([0-9]+) RUNNING AT (\S+)").captures(line.text);
    let field = |pattern: &regex::Regex| number::<u32>(&pattern.captures(line.text)?, 1);
    // Old releases name nobody.
    let mut process = banner.map_or_else(ProcessId::default, |banner| ProcessId {
        pid: number(&banner, 2),
        ..task_on(number(&banner, 1), Some(&banner[3]))
    });
    let code = field(pattern!(r"(?:EXIT CODE|EXIT STATUS|KILLED BY SIGNAL): ([0-9]+)"))?;
    let killed_by = line.text.contains("KILLED BY SIGNAL").then_some(code);
    let signal = killed_by.or(field(pattern!(r"EXIT STRING: .*?\(signal ([0-9]+)\)")));
    if signal.is_some_and(|signal| signal != code % 128) {
        process = ProcessId::default();
    }
    let mut event =
        exit(line, process, signal.map_or(Status::Code(code), |n| Status::Signal(Signal(n))));
    if killed_by == Some(Signal::KILL.0) {
        event.witness = Witness::Killed;
    }
    Some(event)
}
