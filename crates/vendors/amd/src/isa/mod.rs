//! As much of the instruction set as it takes to find the access behind a late PC.

mod decode;
mod effects;
mod memory;
mod search;
#[cfg(test)]
mod tests;
mod text;

pub use decode::{decode, decode_all};
pub use effects::{Effects, FIRST_VECTOR, FRAME_POINTER, STACK_POINTER, StackEffect};
pub use search::{Candidate, accesses_in_flight};
pub use text::{classify, effects_of};
use wavetrap_model::Access;

/// The hardware counts unfinished accesses, and a wait holds the wave until a count is low enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Before gfx10 it counts stores too.
    Load,
    Store,
    Sample,
    Scalar,
    /// Also counts flat accesses, which may turn out to be to LDS.
    Lds,
}

/// For each [`Counter`], how many accesses may stay unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits([u8; 5]);

impl Limits {
    const ANY: u8 = u8::MAX;
    const NONE: Self = Self([Self::ANY; 5]);

    fn with(mut self, counter: Counter, limit: u32) -> Self {
        self.0[counter as usize] = limit as u8;
        self
    }

    /// Before gfx12 one field limits both scalar and LDS accesses.
    fn with_lgkm(self, limit: u32) -> Self {
        self.with(Counter::Scalar, limit).with(Counter::Lds, limit)
    }

    fn get(self, counter: Counter) -> u8 {
        self.0[counter as usize]
    }
}

/// The registers that a global or flat access takes its address from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// With `scalar` an unsigned offset, and otherwise the low half of the address.
    pub vector: u32,
    /// The low half of a base address.
    pub scalar: Option<u32>,
    pub offset: i32,
}

/// An access that goes through the page tables, and so can fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    /// Unknown for images.
    pub access: Option<Access>,
    pub counter: Counter,
    pub flat: bool,
    pub operand: Option<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Memory(MemoryAccess),
    Wait(Limits),
    Branch {
        target: u64,
        conditional: bool,
    },
    Call,
    /// A return, a computed jump or the end of the program: the next instruction does not follow.
    Leave,
    Barrier,
    Trap,
    /// Keeps a scalar register in one lane of a vector register.
    SaveScalar {
        scalar: u32,
        vector: u32,
        lane: u32,
    },
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub size: u64,
    pub class: Class,
    pub effects: Effects,
}

/// An atomic that returns nothing counts as a store.
fn vector_counter(is_gfx9: bool, access: Access, returns: bool) -> Counter {
    let is_store = access == Access::Write || (access == Access::Atomic && !returns);
    if is_store && !is_gfx9 { Counter::Store } else { Counter::Load }
}

impl Operand {
    /// The number of `vcc` among the scalar registers.
    pub const VCC: u32 = 106;

    pub fn pair(vector: u32) -> Self {
        Self { vector, scalar: None, offset: 0 }
    }

    /// From a lane's values of `vector` and of the register after it.
    pub fn address(
        self,
        low: Option<u32>,
        high: Option<u32>,
        scalar_pair: impl Fn(u32) -> Option<u64>,
    ) -> Option<u64> {
        let base = match self.scalar {
            Some(scalar) => scalar_pair(scalar)?.wrapping_add(low?.into()),
            None => crate::chip::join(low?, high?),
        };
        Some(base.wrapping_add_signed(self.offset.into()))
    }
}

/// `v2:v3`, or `s4:s5+v2-16`.
impl std::fmt::Display for Operand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.scalar {
            Some(scalar) => write!(f, "s{scalar}:s{}+v{}", u64::from(scalar) + 1, self.vector)?,
            None => write!(f, "v{}:v{}", self.vector, u64::from(self.vector) + 1)?,
        }
        if self.offset == 0 { Ok(()) } else { write!(f, "{:+}", self.offset) }
    }
}
