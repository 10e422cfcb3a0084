//! The compiler's record of who calls whom, from which tail calls can be put back on a stack.

use super::functions::Call;
use super::names::Entry;
use super::{DebugInfo, UnitView};

pub(crate) enum Callee {
    Address(u64),
    /// Defined in another unit or another file.
    Symbol(String),
    /// Called through a pointer.
    Unknown,
}

pub(crate) struct CallSite {
    /// Within the instruction.
    pub address: u64,
    pub callee: Callee,
    pub entry: gimli::UnitOffset,
}

impl DebugInfo {
    /// The first instruction of the function that holds an address.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.unit_covering(address)?.functions().chain(address).last()?.start
    }

    /// The call whose last byte is at `address`.
    pub fn call_at(&self, address: u64) -> Option<CallSite> {
        self.calls(address, |call| call.address == address)?.pop()
    }

    /// The tail calls of the function that holds an address. `None` if it is not described.
    pub fn tail_calls(&self, address: u64) -> Option<Vec<CallSite>> {
        self.calls(address, |call| call.is_tail)
    }

    fn calls(&self, address: u64, wanted: impl Fn(&Call) -> bool) -> Option<Vec<CallSite>> {
        let unit = self.unit_covering(address)?;
        let function = unit.functions().chain(address).pop()?;
        let site = |call: &Call| CallSite {
            address: call.address,
            entry: call.entry,
            callee: callee(unit, call).unwrap_or(Callee::Unknown),
        };
        Some(function.calls.iter().filter(|call| wanted(call)).map(site).collect())
    }
}

fn callee(unit: UnitView<'_>, call: &Call) -> Option<Callee> {
    let call = Entry::at(unit, call.entry)?;
    let target = call.follow(gimli::DW_AT_call_origin);
    let target = target.or_else(|| call.follow(gimli::DW_AT_abstract_origin))?;
    if let Some(function) = target.unit.functions().defined_by(target.raw.offset()) {
        return function.start.map(Callee::Address);
    }
    let chain = target.with_origins();
    let plain = || chain.iter().find_map(|entry| entry.string(gimli::DW_AT_name));
    chain.iter().find_map(Entry::linkage_name).or_else(plain).map(Callee::Symbol)
}
