//! What host runtimes, signal handlers and the kernel print when a process fails.

mod exceptions;
mod faulthandler;
mod fortran;
mod handlers;
mod mpi;
mod petsc;
mod python;
mod terminate;
mod transcript;

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::{Block, Grammar, Line, hex, pattern};
use wavetrap_model::{Event, Frame, HOST, Kind, Note, Signal, Witness};
use wavetrap_vendor::Vendor;

pub fn grammars() -> Vec<Box<dyn Grammar>> {
    vec![
        Box::new(python::Tracebacks::default()),
        faulthandler::Fatal::grammar(),
        Box::new(fortran::Gfortran::default()),
        fortran::Intel::grammar(),
        handlers::Handler::grammar(),
        mpi::Mpich::grammar(),
        mpi::OpenMpiAbort::grammar(),
        mpi::OpenMpiError::grammar(),
        Box::<petsc::Errors>::default(),
        terminate::Terminate::grammar(),
        transcript::Stop::grammar(),
    ]
}

pub fn advice(event: &Event) -> Vec<Note> {
    let has_line = event
        .frames
        .iter()
        .any(|frame| frame.line.is_some() && !crate::Host.is_runtime_frame(frame));
    let has_core = event.evidence.iter().any(|evidence| evidence.line.is_none());
    let is_crash =
        event.signal.is_some_and(|signal| !matches!(signal.kind(), Kind::Killed | Kind::TimeLimit));
    let step = match event.kind {
        Kind::OutOfMemory => {
            "ask for more memory, or run fewer ranks or data-loader workers on each node"
        }
        _ if has_line || !is_crash || (has_core && event.frames.is_empty()) => return Vec::new(),
        _ if has_core => "build with -g to get source lines; optimisation can stay on",
        _ => {
            "build with -g, set `ulimit -c unlimited`, and add the core file to get the source line"
        }
    };
    vec![step.into()]
}

/// A process's own report of a signal.
fn signalled(line: &Line<'_>, signal: Signal) -> Event {
    let witness = if signal.kind() == Kind::Killed { Witness::Killed } else { Witness::Fault };
    Event {
        signal: Some(signal),
        detail: Some(signal.to_string()),
        ..line.event(signal.kind(), witness, Some(HOST))
    }
}

/// A frame as glibc's `backtrace_symbols` writes it: `lib.so(symbol+0x1c) [0x7f00]`.
fn glibc_frame(text: &str) -> Option<Frame> {
    let found =
        pattern!(r"^([^(\[]*)(?:\(([^+)]*)(?:\+(0x[0-9a-f]+))?\))? ?\[(0x[0-9a-f]+|\(nil\))\]$")
            .captures(text)?;
    let offset = found.get(3).and_then(|offset| hex(offset.as_str()));
    let frame = match found.get(2).filter(|symbol| !symbol.is_empty()) {
        Some(symbol) => Frame { function_offset: offset, ..frame_of_symbol(symbol.as_str()) },
        None => Frame { offset, ..Frame::default() },
    };
    let module = Some(found[1].trim().to_owned()).filter(|module| !module.is_empty());
    Some(Frame { module, pc: hex(&found[4]), ..frame })
}
