//! A wave's call stack. Upstream clang writes no unwind rules, so this follows its convention.

use std::rc::Rc;

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_model::Frame;

use super::Dump;
use super::image::Function;
use super::wave::Wave;
use crate::chip::join;
use crate::isa::{self, Class, Instruction};

/// A call puts its return address in this pair of scalar registers.
const RETURN_ADDRESS: u32 = 30;
const LARGEST_FUNCTION: u64 = 64 << 20;

impl Dump {
    pub(super) fn function_at(&self, pc: u64) -> Option<Function> {
        self.object_at(pc)?.function_at(pc)
    }

    /// The function that holds a PC. Instructions differ in length, so decoding must begin at a
    /// known boundary: the function's start, or for one without a name, that of all code.
    pub(super) fn instructions(&self, wave: &Wave, pc: u64) -> Option<Rc<[Instruction]>> {
        let object = self.object_at(pc)?;
        let function = object.function_at(pc).filter(|function| function.size != 0);
        let (start, size) = function.map(|it| (it.address, it.size)).or(object.code_segment(pc))?;
        let mut decoded = self.decoded.borrow_mut();
        let instructions = decoded.entry((start, size)).or_insert_with(|| {
            let code = object.code(&self.memory, start, size.min(LARGEST_FUNCTION));
            isa::decode_all(wave.family, &code.unwrap_or_default(), start).collect()
        });
        Some(instructions.clone())
    }

    pub(super) fn class_at(&self, wave: &Wave, pc: u64) -> Option<Class> {
        let code = self.object_at(pc)?.code(&self.memory, pc, 12)?;
        Some(isa::decode(wave.family, &code, pc)?.class)
    }

    /// `pc`, which is in the function that the wave is in, and then the return addresses.
    pub(super) fn stack(&self, wave: &Wave, pc: u64) -> Vec<u64> {
        let entry = self.dispatch(wave).and_then(|dispatch| dispatch.entry);
        let mut pcs = vec![pc];
        let mut used = Vec::new();
        // The stack ends at a kernel, or where the registers that held an address are spent.
        while let Some(&pc) = pcs.last().filter(|pc| !self.is_in_kernel(**pc, entry)) {
            let Some((place, address)) = self.return_address(wave, pc, pcs.len() == 1) else {
                break;
            };
            let follows_call = self.class_at(wave, address.wrapping_sub(4)) == Some(Class::Call);
            let is_stray = entry.is_some()
                && self.is_in_kernel(address, None)
                && self.function_at(address).map(|function| function.address) != entry;
            if used.contains(&place) || !follows_call || is_stray {
                break;
            }
            used.push(place);
            pcs.push(address);
        }
        pcs
    }

    fn is_in_kernel(&self, pc: u64, entry: Option<u64>) -> bool {
        let Some((object, function)) = self.object_at(pc).zip(self.function_at(pc)) else {
            return false;
        };
        Some(function.address) == entry || object.is_kernel(&function)
    }

    /// A function that makes calls first moves its own return address into two lanes of a vector
    /// register. Gives that register, if so, with the address.
    fn return_address(&self, wave: &Wave, pc: u64, innermost: bool) -> Option<(Option<u32>, u64)> {
        let registers = self.registers_of(wave);
        let code =
            self.function_at(pc).and_then(|_| self.instructions(wave, pc)).unwrap_or_default();
        let saved = |wanted| {
            code.iter().take_while(|it| it.address < pc).find_map(|it| match it.class {
                Class::SaveScalar { scalar, vector, lane } if scalar == wanted => {
                    Some((vector, registers.vector(vector, lane)?))
                }
                _ => None,
            })
        };
        match saved(RETURN_ADDRESS).zip(saved(RETURN_ADDRESS + 1)) {
            Some(((vector, low), (_, high))) => Some((Some(vector), join(low, high))),
            None if innermost => Some((None, registers.scalar_pair(RETURN_ADDRESS)?)),
            None => None,
        }
    }

    pub(super) fn chain(&self, pc: u64) -> Vec<Frame> {
        self.object_at(pc).map_or_else(|| vec![Frame::default()], |object| object.frames(pc))
    }

    /// The dispatch always names the outermost function, even where the calls to here are lost.
    pub(super) fn frames_from(&self, wave: &Wave, pc: u64) -> Vec<Frame> {
        let pcs = self.stack(wave, pc);
        let mut frames = Vec::new();
        for (&pc, inferred) in pcs.iter().zip(std::iter::once(false).chain(std::iter::repeat(true)))
        {
            let chain = self.chain(pc.wrapping_sub(inferred.into())).into_iter();
            frames.extend(chain.map(|frame| Frame { pc: Some(pc), inferred, ..frame }));
        }
        let kernel = self.dispatch(wave).and_then(|dispatch| self.function_at(dispatch.entry?));
        if let Some(kernel) =
            kernel.filter(|it| self.function_at(pcs[pcs.len() - 1]).as_ref() != Some(it))
        {
            frames.push(Frame { inferred: true, ..frame_of_symbol(&kernel.symbol) });
        }
        frames
    }
}
