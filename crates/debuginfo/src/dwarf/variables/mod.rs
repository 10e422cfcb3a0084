//! Variables: which there are at a place in the code, their types, and where their bytes lie.
//!
//! gimli's evaluator stops at CUDA's register numbers and at AMD's operations, so this has its own.
//! What differs between architectures is asked of a [`Machine`].

mod arithmetic;
mod classes;
mod entry_values;
mod globals;
mod location;
mod operations;
mod scalar;
mod scope;
mod types;
mod value;

use wavetrap_model::{Missing, Register};

use crate::CodeObject;
pub use classes::Whole;
pub(super) use globals::Globals;
pub use scalar::{Float, Number, Scalar};
pub use scope::{Scope, Variable};
pub use types::{Array, Kind, Pointer, Type};
pub use value::{Member, Place, Value};

/// One call that has not returned. The functions inlined into it share it.
pub struct Activation<'a> {
    /// As in its frames.
    pub pc: u64,
    /// Its code object, and there the address of the instruction that it is at.
    pub code: Option<(&'a CodeObject, u64)>,
    pub machine: Box<dyn Machine + 'a>,
}

/// The registers of one activation, and what its compiler means by DWARF's numbers.
pub trait Machine {
    /// The whole of a register, little-endian.
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing>;

    /// The part of a register that is this lane's.
    fn lane_register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        self.register(number)
    }

    /// A register that calls need not preserve, on the assumption that this one did.
    fn untouched_register(&self, _number: u64) -> Option<Vec<u8>> {
        None
    }

    /// A caller's registers by name, where unwinding recovers them.
    fn named_registers(&self) -> Option<Vec<Register>> {
        None
    }

    /// The canonical frame address.
    fn cfa(&self) -> Result<u64, Missing> {
        Err(Missing::Unsupported("this code's call frame information".into()))
    }

    /// Where the frame starts, given the value of its base register, if it has one.
    fn frame_base(&self, register: Option<u64>) -> Result<u64, Missing> {
        register.ok_or(Missing::OptimizedOut)
    }

    /// The space of the stack, unless that is the target's ordinary one.
    fn stack_space(&self) -> Option<&'static str> {
        None
    }

    /// The space of a `DW_AT_address_class`, or of the tag that some compilers end locations with.
    fn class_space(&self, _class: u64) -> Option<&'static str> {
        None
    }

    /// The space of a DWARF address space number.
    fn numbered_space(&self, _number: u64) -> Option<&'static str> {
        None
    }

    /// Where a static variable is, given the address that it was linked at.
    fn static_address(&self, linked: u64, space: &str, symbol: &str) -> Result<u64, Missing>;

    fn thread_local_address(&self, _offset: u64) -> Result<u64, Missing> {
        Err(Missing::Unsupported("thread-local variables here".into()))
    }

    /// `Some` if "the address in this register" seems to mean the value in it, with the doubt.
    fn holds_values(&self, _register: u64) -> Option<&'static str> {
        None
    }

    /// Why what is found in this frame's stack memory may be wrong.
    fn stack_doubt(&self) -> Option<&'static str> {
        None
    }
}

/// What [`Machine::register`] says of a register that a callee may have overwritten.
pub fn not_saved() -> Missing {
    Missing::OptimizedOut
}

fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().take(16).rev().fold(0, |value, byte| value << 8 | u128::from(*byte))
}

/// What is said of a value whose type the compiler only declared.
pub fn undescribed() -> Missing {
    Missing::Unsupported("its type, which the compiler did not describe".into())
}

fn damaged() -> Missing {
    Missing::Unsupported("its debug information, which is damaged".into())
}
