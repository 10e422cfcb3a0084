//! Reports in the style of LLVM's sanitizers, from gcc, clang and ROCm, and what the readers of
//! other sanitizers share with them.

mod frame;
mod header;
mod mix;
mod report;

use wavetrap_model::{Event, Facts, Frame, Kind, Nature, Note, Tally, Witness, base_name};

use crate::{Grammar, Line, Records, pattern};
pub use frame::set_place;
use mix::Mix;

/// How a vendor's build of a sanitizer heads a report from one of its devices.
#[derive(Clone, Copy)]
pub struct DeviceReports {
    pub vendor: &'static str,
    /// The device's number follows them.
    pub words: &'static str,
}

pub fn grammar(devices: Vec<DeviceReports>) -> Box<dyn Grammar> {
    Box::new(Reports(Records::new(PATIENCE), devices))
}

/// Symbolising a stack takes seconds, and the other ranks go on printing meanwhile.
const PATIENCE: u64 = 20_000;

/// An event for one report. `detail` is the tool's name for the bug.
pub fn event(
    line: &Line<'_>,
    vendor: &'static str,
    tool: &'static str,
    nature: Nature,
    detail: &str,
) -> Event {
    Event {
        detail: Some(detail.to_owned()),
        tally: Some(Box::new(Tally::new(tool, nature))),
        ..line.event(Kind::Sanitizer, Witness::Fault, Some(vendor))
    }
}

/// An event that says that a run was not checked, `why`, and the `fix`.
pub fn unchecked(
    line: &Line<'_>,
    vendor: &'static str,
    tool: &'static str,
    why: &'static str,
    fix: impl Into<Note>,
) -> Event {
    Event {
        headline: Some(why.into()),
        next_steps: vec![fix.into()],
        ..event(line, vendor, tool, Nature::Unchecked, "not-checked")
    }
}

/// Whether a call was made by MPI or a transport below it, which probe pointers with calls that
/// are meant to fail.
pub fn is_from_mpi(frames: &[Frame]) -> bool {
    let library = pattern!(
        r"^(?:mca_|lib(?:mpi(?:ch\w*|_gtl\w*|_cray\w*|_gnu\w*|_nvidia\w*|_ibm\w*)?|open-pal|mca_\w+|uc[spmtc](?:_\w+)?|hcoll|fabric|nccl)[.-])"
    );
    frames
        .iter()
        .filter_map(|frame| frame.module.as_deref())
        .any(|module| library.is_match(base_name(module)))
}

/// Whether memory was allocated while a runtime was starting or ending, so that the program has no
/// way to free it.
pub fn is_from_start_up(frames: &[Frame]) -> bool {
    let call = pattern!(
        r"^(?:(?i:p?mpi_(?:init|init_thread|finalize)(?:_f08|_f)?_*)|ompi_mpi_init|hsa_init|hipInit|cuInit|aclInit|hip::init|amd::Runtime::init|rocr::core::Runtime::Acquire)$"
    );
    frames.iter().filter_map(|frame| frame.function.as_deref()).any(|name| call.is_match(name))
}

/// Lines without a prefix share one [`Mix`], whoever wrote them.
struct Reports(Records<Mix>, Vec<DeviceReports>);

impl Grammar for Reports {
    fn triggers(&self) -> Vec<&'static str> {
        header::triggers().collect()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let line = unquoted(line);
        let Some(header) = header::read(&line, &self.1) else { return self.read_on(&line, facts) };
        self.0.expire(&line).into_iter().for_each(|mix| mix.finish(facts));
        self.0.extend_or_start(line.speaker, &line, Mix::default).open(header, facts);
    }

    fn read_on(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.0.expire(line).into_iter().for_each(|mix| mix.finish(facts));
        let line = unquoted(line);
        if self.0.get(line.speaker).is_some_and(|mix| mix.read(&line, facts))
            && self.0.extend(line.speaker, &line).is_some_and(|mix| mix.is_empty())
        {
            self.0.end(line.speaker);
        }
    }

    fn is_reading(&self) -> bool {
        !self.0.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.0.drain().into_iter().for_each(|mix| mix.finish(facts));
    }
}

/// Mail quotes with `>`, and folds long lines.
fn unquoted<'a>(line: &Line<'a>) -> Line<'a> {
    Line { text: line.text.trim_start_matches('>').trim_start(), ..*line }
}
