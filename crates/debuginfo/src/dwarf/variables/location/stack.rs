//! The evaluator's stack. As in AMD's extension of DWARF, it holds locations as well as numbers.

use wavetrap_model::Missing;

use super::{Evaluation, Result};
use crate::dwarf::variables::arithmetic::GENERIC;
use crate::dwarf::variables::{Number, Place, Scalar, damaged};

#[derive(Clone)]
pub(super) enum Item {
    /// An address that came from the frame base remembers its space.
    Number(Number, Scalar, Option<&'static str>),
    Place(Place),
}

impl Item {
    pub fn generic(value: u64) -> Self {
        Self::Number(Number::Integer(value.into()), GENERIC, None)
    }
}

impl Evaluation<'_> {
    pub(super) fn moved(&mut self, bytes: u64) -> Result<Item> {
        Ok(Item::Place(self.pop_place()?.moved(bytes.cast_signed())))
    }

    pub(super) fn pop(&mut self) -> Result<(Number, Scalar, Option<&'static str>)> {
        match self.stack.pop().ok_or_else(damaged)? {
            Item::Number(number, scalar, space) => Ok((number, scalar, space)),
            Item::Place(Place::Memory { space, address }) => {
                Ok((Number::Integer(address.into()), GENERIC, Some(space)))
            }
            Item::Place(place) => {
                let bytes = self.scope.read(&place, place.held_size().unwrap_or(8).min(8))?;
                Ok((GENERIC.decode(&bytes), GENERIC, None))
            }
        }
    }

    pub(super) fn pop_integer(&mut self) -> Result<u64> {
        Ok(self.pop()?.0.integer() as u64)
    }

    pub(super) fn pop_space(&mut self) -> Result<&'static str> {
        let number = self.pop_integer()?;
        let space = self.scope.activation().machine.numbered_space(number);
        space.ok_or_else(|| Missing::Unsupported(format!("address space {number}")))
    }

    pub(super) fn pop_place(&mut self) -> Result<Place> {
        Ok(match self.stack.pop().ok_or_else(damaged)? {
            Item::Place(place) => place,
            Item::Number(address, _, space) => Place::Memory {
                space: space.or(self.space).unwrap_or(self.scope.ordinary_space()),
                address: address.integer() as u64,
            },
        })
    }
}
