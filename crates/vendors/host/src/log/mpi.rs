//! Aborts and fatal errors in MPI libraries.

use wavetrap_logs::{Block, Line, Rule, Step, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Frame, HOST, Kind, Witness};

pub const RULES: &[Rule] = &[
    (" in comm ", mpich_abort),
    ("application called MPI_Abort", mpich_abort),
    ("MPI_ABORT was invoked on rank", open_mpi_abort),
    ("UCX  ERROR ", ucx_error),
    ("UCX ERROR ", ucx_error),
];

fn aborted(line: &Line<'_>, rank: Option<u32>) -> Event {
    let mut event = line.event(Kind::MpiAbort, Witness::Fault, Some(HOST));
    event.process.task = rank.or(event.process.task);
    event
}

/// MPICH's "node" is the world rank. The rank in brackets counts in some communicator.
fn mpich_abort(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"(?:MPICH (?:ERROR|Notice) \[Rank ([0-9]+)\].* \[([^\] ]+)\] - Abort\([0-9-]+\)|Abort\([0-9-]+\) on node ([0-9]+))[^:]*: (.*)|(application called MPI_Abort.* - process ([0-9]+))"
    )
    .captures(line.text)?;
    let mut event = aborted(line, number(&found, 1).or(number(&found, 3)).or(number(&found, 6)));
    event.process.host = text_of(&found, 2).map(str::to_owned).or(event.process.host);
    let words = text_of(&found, 4).or(text_of(&found, 5))?;
    event.message = Some(words.trim_end_matches(", error stack:").to_owned());
    let function = pattern!(r"Fatal error in (\w+):").captures(words);
    event.frames = function.map(|function| Frame::named(&function[1])).into_iter().collect();
    facts.add(event);
    Some(())
}

fn open_mpi_abort(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"MPI_ABORT was invoked on rank ([0-9]+) in communicator (\S+)")
        .captures(line.text)?;
    let rank = number(&found, 1).filter(|_| &found[2] == "MPI_COMM_WORLD");
    facts
        .add(Event { message: Some("the program called MPI_Abort".into()), ..aborted(line, rank) });
    Some(())
}

/// UCX logs what really went wrong, and MPI then reports only "Other MPI error".
fn ucx_error(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"UCX +ERROR +(.*)").captures(line.text)?;
    let mut event = line.event(Kind::Notice, Witness::Context, None);
    // With no message, a process's later errors fold into its first.
    event.note(format!("UCX's first error was: {}", &found[1]));
    facts.add(event);
    Some(())
}

/// Open MPI's report of an error in a call, under `MPI_ERRORS_ARE_FATAL`.
pub struct OpenMpiError(Event);

impl Block for OpenMpiError {
    const TRIGGERS: &'static [&'static str] = &["*** An error occurred in "];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let function = pattern!(r"An error occurred in (P?MPI_\w+)").captures(line.text)?;
        Some(Self(Event { frames: [Frame::named(&function[1])].into(), ..aborted(line, None) }))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        if let Some(found) =
            pattern!(r"\*\*\* reported by process \[[0-9]+,([0-9]+)\]").captures(line.text)
        {
            self.0.process.task = number(&found, 1);
            return Step::Taken;
        }
        let Some(found) = pattern!(r"\*\*\* (MPI_ERR_.*)").captures(line.text) else {
            return Step::Foreign;
        };
        self.0.message = Some(found[1].to_owned());
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}
