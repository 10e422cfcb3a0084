//! Code objects: symbols, source lines, inlining and unwinding.

pub mod binaries;
mod demangle;
mod dwarf;
pub mod mpi;
mod object;
mod parameters;
pub mod process;
pub mod python;
mod ranges;
mod sections;
mod symbols;
pub mod unwind;

pub use demangle::{demangle, demangle_with_parameters, frame_of_symbol, kernel};
pub use dwarf::{Reader, line_file_path, reader, variables};
pub use gimli;
pub use object::{CodeObject, build_id};
pub use parameters::Declaration;
pub use sections::{Relocate, Relocation};
pub use symbols::Symbol;
