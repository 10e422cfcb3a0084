//! The readers of values on plain bytes, whose offsets are the addresses. Fuzzers start here.

use wavetrap_debuginfo::CodeObject;
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_debuginfo::variables::{Activation, Place, Scope, Value};
use wavetrap_model::{
    Address, Fault, Fields, Frame, Missing, ProcessId, Register, Target, Thread, ThreadStack, Unit,
};

use crate::expression::{Format, Shown, show};

pub struct Plain<'a>(pub &'a [u8]);

impl Plain<'_> {
    /// What is at an address, as a type that `code` describes. `None` if it has no such type.
    pub fn show(&self, code: &CodeObject, type_name: &str, address: u64) -> Option<String> {
        let activations = [Activation { code: Some((code, 0)), ..Activation::unknown() }];
        let scope = Scope::new(self, Thread::of_unit(0), &activations, &[], 0);
        let place = Place::Memory { space: scope.ordinary_space(), address };
        let value = Value::new(scope, scope.look_up_type(type_name)?, place);
        Some(show(&value, Format::default(), Shown::Whole))
    }
}

impl Memory for Plain<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Missing> {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..into.len()));
        into.copy_from_slice(bytes.ok_or(Missing::NotDumped)?);
        Ok(())
    }

    fn is_executable(&self, _address: u64) -> bool {
        false
    }
}

impl Target for Plain<'_> {
    fn vendor(&self) -> &'static str {
        wavetrap_model::HOST
    }

    fn process(&self) -> ProcessId {
        ProcessId::default()
    }

    fn devices(&self) -> Vec<Fields> {
        Vec::new()
    }

    fn unit_count(&self) -> usize {
        1
    }

    fn unit(&self, _unit: usize) -> Unit {
        Unit::default()
    }

    fn coordinates(&self, _thread: Thread) -> Fields {
        Fields::new()
    }

    fn faults(&self) -> Vec<Fault> {
        Vec::new()
    }

    fn each_stack(&self, _visit: &mut dyn FnMut(ThreadStack<'_>)) {}

    fn frames(&self, _thread: Thread) -> Vec<Frame> {
        Vec::new()
    }

    fn registers(&self, _thread: Thread) -> Vec<Register> {
        Vec::new()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &["host"]
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        Memory::read(self, address.offset, into)
    }

    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}
