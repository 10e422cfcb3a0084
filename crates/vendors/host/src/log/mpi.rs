//! Aborts and fatal errors in MPI libraries.

use wavetrap_logs::{Block, Line, Step, number, pattern, text_of};
use wavetrap_model::{Ending, Event, Facts, Frame, HOST, Kind, Note, Witness, note};

const OWN_REASON: &str = "MPI does not know why: a program usually prints its reason just before.";

fn aborted(line: &Line<'_>, rank: Option<u32>) -> Event {
    let mut event = line.event(Kind::MpiAbort, Witness::Fault, Some(HOST));
    event.ending = Some(Ending::MpiAbort);
    event.process.task = rank.or(event.process.task);
    event
}

/// A call failed, and the library ended the job: the program did not ask for that.
fn fatal(event: Event, function: Option<&str>, next_step: Note) -> Event {
    Event {
        headline: Some(note!("mpi.fatal-error", "{who} had a fatal MPI error")),
        frames: function.map(Frame::named).into_iter().collect(),
        next_steps: vec![next_step],
        ..event
    }
}

/// Adds what an error's words mean.
fn interpret(event: &mut Event, words: &str) {
    let lost_peer = pattern!(
        r"OFI poll failed|Connection (?:reset|refused|closed|timed out)|[Pp]rocess fail|PROC_(?:FAILED|ABORTED)|[Ss]ocket closed|Endpoint timeout|[Rr]etry count exceeded|Communication error with rank"
    );
    event.is_echo |= lost_peer.is_match(words) && !words.contains("runcat");
    if words.contains("runcat") {
        event.note("A message was larger than this rank's buffer: its count or type differs from the sender's.");
    }
}

/// An abort or a fatal error of MPICH and its descendants, with the error's stack.
pub struct Mpich {
    event: Event,
    /// What each level of the stack says, outermost first.
    reasons: Vec<String>,
}

impl Block for Mpich {
    const TRIGGERS: &'static [&'static str] =
        &[" in comm ", "application called MPI_Abort", "Fatal error in "];
    const PATIENCE: u64 = 8;

    /// MPICH's "node" is the world rank. The rank in brackets counts in some communicator.
    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(
            r"(?:MPICH (?:ERROR|Notice) \[Rank ([0-9]+)\].* \[([^\] ]+)\] - Abort\([0-9-]+\)|Abort\([0-9-]+\) on node ([0-9]+))[^:]*: (.*)|(application called MPI_Abort.* - process ([0-9]+))|(?:Rank ([0-9]+) \[.*\] )?(Fatal error in (?:P?MPI[A-Z]*|internal)_\w+: .*)"
        )
        .captures(line.text)?;
        let rank = [1, 3, 6, 7].into_iter().find_map(|group| number(&found, group));
        let mut event = aborted(line, rank);
        event.process.host = text_of(&found, 2).map(str::to_owned).or(event.process.host);
        let words = [4, 5, 8].into_iter().find_map(|group| text_of(&found, group))?;
        let words = words.trim_end_matches(", error stack:");
        if let Some(error) = pattern!(r"Fatal error in (\w+): (.*)").captures(words) {
            let step = match found.get(1).or(found.get(7)) {
                Some(_) => {
                    "set MPICH_ABORT_ON_ERROR=1 and `ulimit -c unlimited`, for a core that shows the caller"
                }
                None => {
                    "set MPIR_CVAR_COREDUMP_ON_ABORT=1 and `ulimit -c unlimited`, for a core that shows the caller"
                }
            };
            event = fatal(
                event,
                Some(&error[1].replace("internal_", "MPI_")),
                Note::new(Event::SEE_CALLER, step),
            );
            event.message = Some(error[2].to_owned());
            interpret(&mut event, words);
        } else {
            event.message = Some(words.to_owned());
            if words.starts_with("application called") {
                event.note(OWN_REASON);
            }
        }
        Some(Self { event, reasons: Vec::new() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let level = pattern!(r"^\w+\([0-9]+\)\.*:(?: (.*))?$").captures(line.text);
        let is_open = self.event.headline.is_some() && self.reasons.len() < 64;
        let Some(level) = level.filter(|_| is_open) else { return Step::Foreign };
        self.reasons.extend(text_of(&level, 1).map(|words| words.chars().take(300).collect()));
        Step::Taken
    }

    fn report(mut self, facts: &mut Facts) {
        let is_call = |words: &&String| words.starts_with("MPI_") && words.ends_with(" failed");
        if let Some(call) = self.reasons.iter().find(is_call) {
            self.event.note(note!(
                "mpi.call",
                "The call was {call}.",
                call = quote(call.trim_end_matches(" failed"))
            ));
        }
        // The class is often just "Other MPI error": the innermost level has the reason.
        if let Some(reason) = self.reasons.iter().rfind(|words| !is_call(words)) {
            self.event.details.set("reason", reason.as_str());
            self.event.notes.insert(
                0,
                note!("mpi.reason", "The library's reason: {reason}", reason = quote(reason)),
            );
            interpret(&mut self.event, reason);
        }
        facts.add(self.event);
    }
}

/// The rank on the first line counts in the communicator. Open MPI 5 goes on to give the job's.
pub struct OpenMpiAbort(Event);

impl Block for OpenMpiAbort {
    const TRIGGERS: &'static [&'static str] = &["MPI_ABORT was invoked on rank"];
    const PATIENCE: u64 = 2;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found = pattern!(r"MPI_ABORT was invoked on rank ([0-9]+) in communicator (\S+)")
            .captures(line.text)?;
        let mut event = aborted(line, number(&found, 1).filter(|_| &found[2] == "MPI_COMM_WORLD"));
        event.message = Some("the program called MPI_Abort".into());
        event.note(OWN_REASON);
        Some(Self(event))
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let found = pattern!(r"Proc: \[\[[0-9]+,[0-9]+\],([0-9]+)\]").captures(line.text);
        let Some(found) = found else { return Step::Foreign };
        self.0.process.task = number(&found, 1);
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}

/// Open MPI's report of an error in a call, under `MPI_ERRORS_ARE_FATAL`.
pub struct OpenMpiError(Event);

impl Block for OpenMpiError {
    const TRIGGERS: &'static [&'static str] = &["*** An error occurred in "];
    const PATIENCE: u64 = 8;

    fn open(line: &Line<'_>) -> Option<Self> {
        let function = pattern!(r"An error occurred in (P?MPI_\w+)").captures(line.text)?;
        let step = match function[1].contains("_Init") {
            true => {
                "MPI could not start: check that the launcher is of the same MPI as the program"
                    .into()
            }
            false => {
                note!(Event::SEE_CALLER, "set OMPI_MCA_opal_abort_print_stack=1 to see the caller")
            }
        };
        Some(Self(fatal(aborted(line, None), Some(&function[1]), step)))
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
        interpret(&mut self.0, &found[1]);
        Step::Last
    }

    fn report(self, facts: &mut Facts) {
        facts.add(self.0);
    }
}
