//! Functions that left the stack by jumping to their last callee.
//!
//! If a caller's call site names another function than the one found above it, tail calls led from
//! one to the other. Where every route between them shares some jumps, those must have been made.

use super::AddressSpace;
use crate::dwarf::{CallSite, Callee};
use crate::unwind::{Found, StackFrame};

/// A dispatcher or an interpreter has too many routes to be of use.
const MOST_JUMPS_TRIED: usize = 500;

struct Routes<'a> {
    space: &'a AddressSpace,
    stack: &'a [StackFrame],
    goal: u64,
    route: Vec<u64>,
    found: Vec<Vec<u64>>,
    tried: usize,
}

impl AddressSpace {
    /// The jumps between `stack[depth]` and its caller, latest first.
    pub(super) fn tail_calls(&self, stack: &[StackFrame], depth: usize) -> Vec<u64> {
        let routes = || {
            let caller = stack.get(depth + 1).filter(|caller| caller.found == Found::Tables)?;
            let (binary, linked) = self.locate(caller.instruction())?;
            let call = binary.object().info().call_at(linked)?;
            let goal = self.function_start(stack[depth].instruction())?;
            let mut routes =
                Routes { space: self, stack, goal, route: Vec::new(), found: Vec::new(), tried: 0 };
            routes.follow(caller.instruction(), &call.callee).map(|()| routes.found)
        };
        let routes = routes().unwrap_or_default();
        let Some(first) = routes.first() else { return Vec::new() };
        let all_share = |jump: &u64| routes.iter().all(|route| route.contains(jump));
        first.iter().rev().copied().filter(all_share).collect()
    }
}

impl Routes<'_> {
    /// `None` if some route cannot be followed, so that nothing is certain.
    fn follow(&mut self, site: u64, callee: &Callee) -> Option<()> {
        let function = self.resolve(site, callee)?;
        if function == self.goal {
            self.found.push(self.route.clone());
            return Some(());
        }
        let (binary, linked) = self.space.locate(function)?;
        for CallSite { address, callee, .. } in binary.object().info().tail_calls(linked)? {
            let jump = function.wrapping_sub(linked).wrapping_add(address);
            if self.route.contains(&jump) {
                continue;
            }
            self.tried = Some(self.tried + 1).filter(|tried| *tried <= MOST_JUMPS_TRIED)?;
            self.route.push(jump);
            self.follow(jump, &callee)?;
            self.route.pop();
        }
        Some(())
    }

    fn resolve(&self, site: u64, callee: &Callee) -> Option<u64> {
        let name = match callee {
            Callee::Address(address) => {
                return Some(self.space.module_at(site)?.bias().wrapping_add(*address));
            }
            Callee::Symbol(name) => name,
            Callee::Unknown => return None,
        };
        // Modules off the stack are left unread.
        let places = [site, self.goal].into_iter().chain(self.stack.iter().map(|frame| frame.pc));
        places.filter_map(|place| self.space.module_at(place)).find_map(|module| {
            let symbol = self.space.binary(module)?.object().symbol(name)?;
            symbol.is_function().then(|| module.bias().wrapping_add(symbol.address))
        })
    }
}
