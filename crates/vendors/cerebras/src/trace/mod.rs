//! What the PEs did: instructions and wavelets, from CTF streams or from the debug lines of a log.
//! Everything is streamed, since half a minute of simulation fills a gigabyte.

mod lines;
pub mod perfetto;
mod records;
pub mod steps;
pub mod stops;
mod streams;
mod wavelet;

use std::path::Path;
use std::rc::Rc;

use crate::fabric::{Fabric, Pe, Rect};
use crate::{Problem, Simulation};
pub(crate) use streams::Streams;
pub use wavelet::{Format, LinkCheck, Wavelet};

#[derive(Clone, Debug)]
pub struct Instruction {
    pub pe: Pe,
    /// Of its dispatch.
    pub cycle: u64,
    /// Counts the PE's instructions.
    pub uid: u32,
    /// In 16-bit words.
    pub pc: u32,
    pub name: Rc<str>,
    pub task: Option<u8>,
    pub uthread: Option<u8>,
    /// The log's lines do not say.
    pub ends_task: Option<bool>,
    /// The registers or descriptors of dest and src0 to src2, which only the log's lines name.
    pub operands: [Option<Rc<str>>; 4],
}

/// One element of an instruction's work. A jump has none.
#[derive(Clone, Debug)]
pub struct Element {
    pub pe: Pe,
    pub cycle: u64,
    pub uid: u32,
    pub index: u32,
    /// Of dest and src0 to src2.
    pub values: [Option<u32>; 4],
    /// The log's lines repeat it.
    pub instruction: Option<Instruction>,
}

pub enum Record {
    Dispatch(Instruction),
    Execute(Element),
    Landing(Wavelet),
}

/// The kinds of record to decode. The rest are skipped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Dispatches,
    /// With their elements.
    Instructions,
    Wavelets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Ctf,
    Log,
}

/// A trace that is known to have some kind of record for some PEs.
pub struct Trace<'a> {
    simulation: &'a Simulation,
    source: Source<'a>,
    fabric: Fabric,
    area: Rect,
    wanted: Wanted,
}

enum Source<'a> {
    Ctf(Box<streams::Selection<'a>>),
    Log { path: &'a Path, first_line: u64 },
}

impl<'a> Trace<'a> {
    /// Takes the CTF streams where they can be read, and otherwise the log, unless told which.
    pub fn open(
        simulation: &'a Simulation,
        area: Rect,
        wanted: Wanted,
        origin: Option<Origin>,
    ) -> Result<Self, Problem> {
        let fabric = simulation.known_fabric()?;
        let flag = if wanted == Wanted::Wavelets { "landing" } else { "inst_trace" };
        let or_lines =
            format!("run with SINGULARITYENV_SIMFABRIC_DEBUG={flag} to trace into sim.log");
        let from_log = || {
            let log = simulation.log.as_ref().filter(|log| match wanted {
                Wanted::Wavelets => log.run.has_landing_lines,
                _ => log.run.has_instruction_lines,
            })?;
            Some(Source::Log { path: &log.path, first_line: log.run.first_line })
        };
        let from_ctf = || match &simulation.streams {
            Some(streams) => streams.select(fabric, area, wanted).map(Box::new).map(Source::Ctf),
            None => Err(simulation.refused_file().unwrap_or_else(|| {
                let text = "the trace is missing: there is no simfab_traces folder; copy it here";
                Problem::new(&simulation.folder, text)
            })),
        };
        let source = match origin {
            Some(Origin::Ctf) => from_ctf()?,
            Some(Origin::Log) => from_log().ok_or_else(|| {
                let text = format!("the last run in sim.log has no {flag} lines; {or_lines}");
                Problem::new(&simulation.folder, text)
            })?,
            None => from_ctf().or_else(|Problem { path, text }| {
                from_log().ok_or(Problem { path, text: format!("{text}, or {or_lines}") })
            })?,
        };
        Ok(Self { simulation, source, fabric, area, wanted })
    }

    /// The PEs that the simulator was told not to trace, in their order.
    pub fn untraced(&self) -> &[Pe] {
        match &self.source {
            Source::Ctf(selection) => &selection.untraced,
            Source::Log { .. } => &[],
        }
    }

    /// Each PE's records come in the order of time. Returns what was lost on the way.
    pub fn read(&self, mut visit: impl FnMut(Record)) -> Vec<Problem> {
        match &self.source {
            Source::Ctf(selection) => {
                let logged = self.simulation.run().and_then(|run| run.dispatches);
                selection.read(self.fabric, self.area, logged, &mut visit)
            }
            Source::Log { path, first_line } => {
                lines::read(path, *first_line, self.area, self.wanted, &mut visit)
            }
        }
    }
}
