//! The operations that mean what DWARF says.

use gimli::{Operation, UnitOffset};
use wavetrap_model::Missing;

use super::{Evaluation, Item, Result, lane_register};
use crate::Reader;
use crate::dwarf::names::Entry;
use crate::dwarf::variables::arithmetic::{GENERIC, binary, signed};
use crate::dwarf::variables::operations::{self, Step};
use crate::dwarf::variables::{Number, Place, Scalar, damaged, little_endian, types};

impl Evaluation<'_> {
    pub(super) fn standard(&mut self, operation: &Operation<Reader>) -> Result<()> {
        let (scope, unit) = (self.scope, self.unit);
        let machine = &scope.activation().machine;
        let typed = |scalar: Scalar, bytes: &[u8]| {
            Item::Number(scalar.decode(&bytes[..scalar.size().min(bytes.len())]), scalar, None)
        };
        let indexed = |index| unit.raw().address(index).map_err(|_| damaged());
        let item = match *operation {
            Operation::Nop | Operation::Uninitialized => return Ok(()),
            Operation::UnsignedConstant { value } => Item::generic(value),
            Operation::SignedConstant { value } => Item::generic(value.cast_unsigned()),
            Operation::ConstantIndex { index } => Item::generic(indexed(index)?),
            Operation::Address { address } => self.static_address(address)?,
            Operation::AddressIndex { index } => self.static_address(indexed(index)?)?,
            Operation::TLS => Item::generic(machine.thread_local_address(self.pop_integer()?)?),
            Operation::CallFrameCFA => self.on_stack(machine.cfa()?),
            Operation::FrameOffset { offset } => match self.frame_base()? {
                Place::Memory { space, address } => {
                    let address = Number::Integer(address.wrapping_add_signed(offset).into());
                    self.doubt = self.doubt.or(machine.stack_doubt());
                    Item::Number(address, GENERIC, Some(space))
                }
                _ => return Err(damaged()),
            },
            Operation::RegisterOffset { register, base_type, .. } => typed(
                self.base_type(base_type)?,
                &lane_register(&**machine, unit, register.0.into())?,
            ),
            Operation::TypedLiteral { base_type, ref value } => {
                typed(self.base_type(base_type)?, value.bytes())
            }
            Operation::Deref { base_type, size, space } => {
                let mut place = self.pop_place()?;
                if let (true, Place::Memory { space, .. }) = (space, &mut place) {
                    *space = self.pop_space()?;
                }
                // A register of 32 bits may be read as a whole word.
                let size = place.held_size().map_or(size.into(), |held| held.min(size.into()));
                typed(self.base_type(base_type)?, &scope.read(&place, size)?)
            }
            Operation::Convert { base_type } => {
                let (to, (number, ..)) = (self.base_type(base_type)?, self.pop()?);
                typed(to, &to.encode(number).ok_or_else(damaged)?)
            }
            Operation::Reinterpret { base_type } => {
                let (number, from, _) = self.pop()?;
                typed(self.base_type(base_type)?, &from.encode(number).ok_or_else(damaged)?)
            }
            Operation::PushObjectAddress => Item::Place(self.object.clone().ok_or_else(damaged)?),
            Operation::Drop => return self.stack.pop().map(drop).ok_or_else(damaged),
            Operation::Pick { index } => {
                self.stack.iter().nth_back(index.into()).ok_or_else(damaged)?.clone()
            }
            Operation::Swap | Operation::Rot => {
                let count = if matches!(operation, Operation::Rot) { 3 } else { 2 };
                let start = self.stack.len().checked_sub(count).ok_or_else(damaged)?;
                self.stack[start..].rotate_right(1);
                return Ok(());
            }
            Operation::PlusConstant { value } => {
                self.stack.push(Item::generic(value));
                return self.standard(&Operation::Plus);
            }
            Operation::Abs | Operation::Neg | Operation::Not => {
                let (number, scalar, _) = self.pop()?;
                let integer = signed(scalar).wrap(number.integer());
                let result = match (operation, number) {
                    (Operation::Abs, Number::Real(real)) => Number::Real(real.abs()),
                    (Operation::Neg, Number::Real(real)) => Number::Real(-real),
                    (Operation::Abs, _) => Number::Integer(integer.wrapping_abs()),
                    (Operation::Neg, _) => Number::Integer(scalar.wrap(integer.wrapping_neg())),
                    _ => Number::Integer(scalar.wrap(!integer)),
                };
                Item::Number(result, scalar, None)
            }
            Operation::StackValue => {
                let (number, scalar, _) = self.pop()?;
                Item::Place(Place::held(&scalar.encode(number).ok_or_else(damaged)?))
            }
            Operation::ImplicitValue { ref data } => Item::Place(Place::held(data.bytes())),
            Operation::ImplicitPointer { value, byte_offset } => {
                let (unit, offset) = unit.entry_at(value).ok_or_else(damaged)?;
                let pointee = scope.locate(Entry::at(unit, offset).ok_or_else(damaged)?).0;
                Item::Place(Place::Pointing(pointee.moved(byte_offset).into()))
            }
            Operation::Call { offset } => {
                let (unit, offset) = match offset {
                    gimli::DieReference::UnitRef(offset) => (unit, offset),
                    gimli::DieReference::DebugInfoRef(at) => {
                        unit.entry_at(at).ok_or_else(damaged)?
                    }
                };
                Item::Place(scope.locate(Entry::at(unit, offset).ok_or_else(damaged)?).0)
            }
            Operation::VariableValue { offset } => {
                let (unit, offset) = unit.entry_at(offset).ok_or_else(damaged)?;
                let variable = scope.value_of(Entry::at(unit, offset).ok_or_else(damaged)?);
                Item::generic(variable.number()?.integer() as u64)
            }
            Operation::EntryValue { ref expression } => {
                let steps = operations::read(expression.clone(), unit.unit.raw.encoding());
                let (number, scalar) = match steps.as_deref() {
                    Ok([(_, Step::Register(number) | Step::RegisterOffset(number, 0))]) => {
                        (*number, GENERIC)
                    }
                    Ok(
                        [
                            (
                                _,
                                Step::Standard(Operation::RegisterOffset {
                                    register,
                                    base_type,
                                    ..
                                }),
                            ),
                        ],
                    ) => (register.0.into(), self.base_type(*base_type)?),
                    _ => return Err(Missing::OptimizedOut),
                };
                typed(scalar, &scope.register_at_entry(number).ok_or(Missing::OptimizedOut)?)
            }
            Operation::ParameterRef { offset } => {
                typed(GENERIC, &scope.removed_parameter(offset).ok_or(Missing::OptimizedOut)?)
            }
            Operation::Piece { size_in_bits, bit_offset } => {
                return self.piece(size_in_bits, bit_offset);
            }
            _ => {
                let (right, left) = (self.pop()?, self.pop()?);
                let (number, scalar) = binary(operation, left.0, right.0, left.1)?;
                Item::Number(number, scalar, left.2.or(right.2))
            }
        };
        self.stack.push(item);
        Ok(())
    }

    fn frame_base(&self) -> Result<Place> {
        let function = self.scope.functions().pop().ok_or_else(damaged)?;
        let mut base = Self::new(self.scope, function.unit);
        let code = base.expression(&function, gimli::DW_AT_frame_base);
        let machine = &self.scope.activation().machine;
        let register = match code.map(|code| base.place(code)).transpose()? {
            Some(memory @ Place::Memory { .. }) => return Ok(memory),
            Some(register) => {
                let size = register.held_size().unwrap_or(8).min(8);
                Some(little_endian(&self.scope.read(&register, size)?) as u64)
            }
            None => None,
        };
        let space = machine.stack_space().unwrap_or(self.scope.ordinary_space());
        Ok(Place::Memory { space, address: machine.frame_base(register)? })
    }

    fn on_stack(&self, address: u64) -> Item {
        Item::Number(
            Number::Integer(address.into()),
            GENERIC,
            self.scope.activation().machine.stack_space(),
        )
    }

    fn static_address(&self, linked: u64) -> Result<Item> {
        let space = self.space.unwrap_or(self.scope.ordinary_space());
        let address =
            self.scope.activation().machine.static_address(linked, space, &self.symbol)?;
        Ok(Item::generic(address))
    }

    fn base_type(&self, offset: UnitOffset) -> Result<Scalar> {
        if offset.0 == 0 {
            return Ok(GENERIC);
        }
        Entry::at(self.unit, offset).and_then(|entry| types::scalar(&entry)).ok_or_else(damaged)
    }
}
