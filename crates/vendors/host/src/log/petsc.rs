//! PETSc, which catches signals and errors, says what they were, and then calls `MPI_Abort`.

use wavetrap_logs::{Grammar, Line, MOST_FRAMES, Records, number, pattern, text_of};
use wavetrap_model::{Event, Facts, Frame, HOST, Kind, Signal, Witness, note};

use super::signalled;

/// By rank, which each line has.
pub struct Errors(Records<(Event, Vec<Frame>), u32>);

impl Default for Errors {
    fn default() -> Self {
        Self(Records::new(64))
    }
}

impl Grammar for Errors {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["]PETSC ERROR: "]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.0.expire(line).into_iter().for_each(|error| report(error, facts));
        self.take(line, facts);
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.0.drain().into_iter().for_each(|error| report(error, facts));
    }
}

impl Errors {
    fn take(&mut self, line: &Line<'_>, facts: &mut Facts) -> Option<()> {
        let found = pattern!(r"\[([0-9]{1,7})\]PETSC ERROR: (.*)").captures(line.text)?;
        let (rank, text) = (number(&found, 1)?, &found[2]);
        let signal = pattern!(r"^Caught signal number ([0-9]+)").captures(text);
        let opened = match signal {
            Some(signal) => Some(signalled(line, Signal(number(&signal, 1)?))),
            // A signal's report goes on with this heading too.
            None if text.contains("- Error Message -") && self.0.get(&rank).is_none() => {
                Some(Event {
                    detail: Some("a PETSc error".into()),
                    ..line.event(Kind::Exception, Witness::Fault, Some(HOST))
                })
            }
            None => None,
        };
        if let Some(mut event) = opened {
            event.process.task = Some(rank);
            report(self.0.start(&rank, line, (event, Vec::new()))?, facts);
            return Some(());
        }
        let (event, frames) = self.0.extend(&rank, line)?;
        let frame = pattern!(r"^#[0-9]+ (\w+)\(\) (?:at (\S+):([0-9]+)|line ([0-9]+) in (\S+))");
        if let Some(found) = frame.captures(text).filter(|_| frames.len() < MOST_FRAMES) {
            let file = text_of(&found, 2).or(text_of(&found, 5))?;
            frames.push(Frame::at(Some(&found[1]), file, number(&found, 3).or(number(&found, 4))?));
        } else if event.signal.is_none() {
            // The class of the error, then its particulars.
            match &event.message {
                None => event.message = Some(text.to_owned()),
                Some(_) if event.notes.is_empty() && frames.is_empty() => {
                    event.note(note!("petsc.more", "{words}", words = quote(text)))
                }
                Some(_) => {}
            }
        }
        Some(())
    }
}

/// After a signal, PETSc's stack has only where its own functions start.
fn report((mut event, frames): (Event, Vec<Frame>), facts: &mut Facts) {
    if event.signal.is_none() {
        event.frames = frames.into();
    }
    facts.add(event);
}
