//! What an argument was when its function was called, from the compiler's record of that call.

use gimli::{AttributeValue, UnitOffset};

use super::Scope;
use super::location::Evaluation;
use super::operations::{self, Step};
use crate::CodeObject;
use crate::dwarf::Callee;
use crate::dwarf::names::Entry;

const MOST_TAIL_CALLS: usize = 64;

impl<'a> Scope<'a> {
    pub(super) fn register_at_entry(self, number: u64) -> Option<Vec<u8>> {
        self.passed(|parameter| {
            let code =
                parameter.raw.attr_value(gimli::DW_AT_location).and_then(|it| it.exprloc_value());
            let steps =
                code.and_then(|it| operations::read(it.0, parameter.unit.unit.raw.encoding()).ok());
            matches!(steps.as_deref(), Some([(_, Step::Register(known))]) if *known == number)
        })
    }

    /// A parameter that the optimiser took out of the function, and that only the caller knows.
    pub(super) fn removed_parameter(self, declaration: UnitOffset) -> Option<Vec<u8>> {
        self.passed(|parameter| {
            [gimli::DW_AT_call_parameter, gimli::DW_AT_abstract_origin].into_iter().any(|name| {
                matches!(parameter.raw.attr_value(name), Some(AttributeValue::UnitRef(it)) if it == declaration)
            })
        })
    }

    fn passed(self, is_wanted: impl Fn(&Entry<'_>) -> bool) -> Option<Vec<u8>> {
        let caller = self.caller()?;
        let ((object, address), (callers_object, call)) =
            (self.activation().code?, caller.activation().code?);
        let site = callers_object.info().call_at(call)?;
        let start = object.info().function_start(address)?;
        // After a tail call the record is of a call to some other function.
        let is_direct = match site.callee {
            Callee::Symbol(name) => object.symbol(&name).is_some_and(|it| it.address == start),
            Callee::Address(callee) => callee == start && std::ptr::eq(object, callers_object),
            Callee::Unknown => false,
        };
        if !is_direct || may_jump_to_itself(object, start) {
            return None;
        }
        let unit = callers_object.info().unit_covering(call)?;
        let parameter = Entry::at(unit, site.entry)?.children().into_iter().find(is_wanted)?;
        let mut evaluation = Evaluation::new(caller, unit);
        let names = [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value];
        let code = names.into_iter().find_map(|name| evaluation.expression(&parameter, name))?;
        evaluation.value(code).ok()
    }
}

fn may_jump_to_itself(object: &CodeObject, start: u64) -> bool {
    let mut reached = vec![start];
    for next in 0..MOST_TAIL_CALLS {
        let Some(&function) = reached.get(next) else { return false };
        for site in object.info().tail_calls(function).unwrap_or_default() {
            let callee = match site.callee {
                Callee::Address(callee) => Some(callee),
                Callee::Symbol(name) => object.symbol(&name).map(|symbol| symbol.address),
                Callee::Unknown => return true,
            };
            if callee == Some(start) {
                return true;
            }
            reached.extend(callee.filter(|callee| !reached.contains(callee)));
        }
    }
    true
}
