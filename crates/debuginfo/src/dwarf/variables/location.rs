//! The evaluator. As in AMD's extension of DWARF, its stack holds locations as well as numbers.

use gimli::{AttributeValue, DwAt, Operation, UnitOffset};
use wavetrap_model::Missing;

use super::arithmetic::{GENERIC, binary, signed};
use super::operations::{self, Step};
use super::value::{Byte, LARGEST_HELD};
use super::{Machine, Number, Place, Scalar, Scope, damaged, little_endian, types};
use crate::Reader;
use crate::dwarf::UnitView;
use crate::dwarf::names::Entry;

const MOST_STEPS: usize = 4096;
const DEEPEST: u8 = 8;

type Result<T> = std::result::Result<T, Missing>;

#[derive(Clone)]
enum Item {
    /// An address that came from the frame base remembers its space.
    Number(Number, Scalar, Option<&'static str>),
    Place(Place),
}

impl Item {
    fn generic(value: u64) -> Self {
        Self::Number(Number::Integer(value.into()), GENERIC, None)
    }
}

/// One run of one expression.
pub(super) struct Evaluation<'a> {
    scope: Scope<'a>,
    unit: UnitView<'a>,
    /// The descriptor or structure that the expression is about.
    pub object: Option<Place>,
    /// The space and the symbol of the variable.
    pub space: Option<&'static str>,
    pub symbol: String,
    pub doubt: Option<&'static str>,
    stack: Vec<Item>,
    pieces: Option<Vec<Byte>>,
}

impl<'a> Evaluation<'a> {
    pub fn new(scope: Scope<'a>, unit: UnitView<'a>) -> Self {
        let scope = scope.nested();
        let (symbol, stack) = (String::new(), Vec::new());
        Self { scope, unit, object: None, space: None, symbol, doubt: None, stack, pieces: None }
    }

    pub fn starting_at(mut self, place: Place) -> Self {
        self.stack.push(Item::Place(place));
        self
    }

    /// The expression of an attribute: from a list, the one for the scope's instruction.
    pub fn expression(&self, entry: &Entry<'_>, name: DwAt) -> Option<Reader> {
        let value = entry.raw.attr_value(name)?;
        if let Some(expression) = value.exprloc_value() {
            return Some(expression.0);
        }
        let (object, address) = self.scope.activation().code?;
        let mut list = object.dwarf().attr_locations(&entry.unit.unit.raw, value).ok()??;
        let mut rows = std::iter::from_fn(|| list.next().ok().flatten());
        rows.find(|row| (row.range.begin..row.range.end).contains(&address)).map(|row| row.data.0)
    }

    pub fn place(&mut self, code: Reader) -> Result<Place> {
        self.run(code)?;
        match self.pieces.take() {
            Some(pieces) => Ok(Place::of(pieces)),
            None if self.stack.is_empty() => Err(Missing::OptimizedOut),
            None => self.pop_place(),
        }
    }

    /// The bytes of an expression that gives a value, not a location.
    pub fn value(&mut self, code: Reader) -> Result<Vec<u8>> {
        self.run(code)?;
        let (number, scalar, _) = self.pop()?;
        scalar.encode(number).ok_or_else(damaged)
    }

    pub fn integer(&mut self, code: Reader) -> Result<i64> {
        self.value(code).map(|bytes| little_endian(&bytes) as i64)
    }

    fn run(&mut self, code: Reader) -> Result<()> {
        let length = code.bytes().len();
        let steps = operations::read(code, self.unit.unit.raw.encoding())
            .map_err(|_| Missing::Unsupported("an operation in its location".into()))?;
        if self.scope.nesting > DEEPEST {
            return Err(damaged());
        }
        let names_lane = steps.iter().any(|(_, step)| matches!(step, Step::PushLane));
        let mut next = 0;
        for _ in 0..MOST_STEPS {
            let Some((_, step)) = steps.get(next) else { return Ok(()) };
            next += 1;
            let jump = match step {
                Step::Standard(Operation::Skip { target }) => Some(*target),
                Step::Standard(Operation::Bra { target }) => {
                    (self.pop_integer()? != 0).then_some(*target)
                }
                _ => {
                    let rest = steps[next..].iter().map(|(_, step)| step);
                    // One piece that cannot be had spoils no other.
                    if let Err(why) = self.step(step, names_lane, rest.clone()) {
                        let is_piece =
                            |it: &Step| matches!(it, Step::Standard(Operation::Piece { .. }));
                        next += rest.clone().position(is_piece).ok_or_else(|| why.clone())?;
                        self.stack.push(Item::Place(Place::Missing(why)));
                    }
                    None
                }
            };
            if let Some(jump) = jump {
                let after = steps.get(next).map_or(length, |(offset, _)| *offset);
                let to = after.wrapping_add_signed(jump.into());
                next = steps.partition_point(|(offset, _)| *offset < to);
            }
        }
        Err(damaged())
    }

    fn step<'s>(
        &mut self,
        step: &Step,
        names_lane: bool,
        mut rest: impl Iterator<Item = &'s Step>,
    ) -> Result<()> {
        let machine = &self.scope.activation().machine;
        let held = |bytes: Vec<u8>| Item::Place(Place::held(&bytes));
        let unit = self.unit;
        let register = |number| lane_register(&**machine, unit, number);
        let based = |number, offset: i64| {
            Ok((little_endian(&register(number)?) as u64).wrapping_add_signed(offset))
        };
        let item = match *step {
            Step::Standard(ref operation) => return self.standard(operation),
            Step::Register(number) if names_lane => held(machine.register(number)?),
            Step::Register(number) => held(register(number)?),
            Step::RegisterOffset(number, offset) => {
                let doubt = machine.holds_values(number);
                let after_tag = rest.find(|step| !matches!(step, Step::Tag(_)));
                let is_location =
                    matches!(after_tag, None | Some(Step::Standard(Operation::Piece { .. })));
                self.doubt = self.doubt.or(doubt.filter(|_| is_location));
                match doubt {
                    Some(_) if is_location && offset == 0 => held(machine.lane_register(number)?),
                    _ => Item::generic(based(number, offset)?),
                }
            }
            Step::Tag(class) => {
                self.space = machine.class_space(class);
                if let Some(Item::Number(.., space)) = self.stack.last_mut() {
                    *space = self.space;
                }
                return Ok(());
            }
            Step::FormSpaceAddress => {
                let space = self.pop_space()?;
                Item::Place(Place::Memory { space, address: self.pop_integer()? })
            }
            Step::SpaceRegisterOffset(number, offset) => Item::Place(Place::Memory {
                space: self.pop_space()?,
                address: based(number, offset)?,
            }),
            Step::PushLane => Item::generic(self.scope.thread.lane.unwrap_or(0).into()),
            Step::Offset => self.pop_integer().and_then(|bytes| self.moved(bytes))?,
            Step::OffsetBy(bytes) => self.moved(bytes)?,
            Step::BitOffset => {
                self.pop_integer().and_then(whole_bytes).and_then(|it| self.moved(it))?
            }
            Step::Undefined => Item::Place(Place::Missing(Missing::OptimizedOut)),
            Step::PieceEnd => Item::Place(Place::of(self.pieces.take().unwrap_or_default())),
            Step::Extend { bits, count } => {
                let (place, size) = (self.pop_place()?, elements(bits, count)?);
                let element = self.scope.bytes(&place, size);
                Item::Place(Place::of((0..count).flat_map(|_| element.clone()).collect()))
            }
            Step::Select { bits, count } => {
                let (mask, size) = (self.pop_integer()?, elements(bits, count.min(64))?);
                let places = [self.pop_place()?, self.pop_place()?];
                let element = |index: u64| {
                    let place = &places[usize::from(mask >> index & 1 == 0)];
                    self.scope.bytes(&place.moved((index * size) as i64), size)
                };
                Item::Place(Place::of((0..count.min(64)).flat_map(element).collect()))
            }
            Step::Unsupported(what) => return Err(Missing::Unsupported(what.into())),
        };
        self.stack.push(item);
        Ok(())
    }

    fn standard(&mut self, operation: &Operation<Reader>) -> Result<()> {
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
                let (unit, offset) = unit.info.entry_at(value).ok_or_else(damaged)?;
                let pointee = scope.locate(Entry::at(unit, offset).ok_or_else(damaged)?).0;
                Item::Place(Place::Pointing(pointee.moved(byte_offset).into()))
            }
            Operation::VariableValue { offset } => {
                let (unit, offset) = unit.info.entry_at(offset).ok_or_else(damaged)?;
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

    fn piece(&mut self, bits: u64, bit_offset: Option<u64>) -> Result<()> {
        let place = if self.stack.is_empty() {
            Place::Missing(Missing::OptimizedOut)
        } else {
            self.pop_place()?
        };
        let size = whole_bytes(bits)?.min(LARGEST_HELD);
        let bytes =
            self.scope.bytes(&place.moved(whole_bytes(bit_offset.unwrap_or(0))? as i64), size);
        let pieces = self.pieces.get_or_insert_default();
        pieces.extend(bytes);
        pieces.truncate(LARGEST_HELD as usize);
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

    /// Looks ahead for a tag, since that says how a static address is to be relocated.
    pub fn expect_tag(&mut self, code: &Reader) {
        let steps =
            operations::read(code.clone(), self.unit.unit.raw.encoding()).unwrap_or_default();
        if let Some((_, Step::Tag(class))) = steps.last() {
            self.space = self.scope.activation().machine.class_space(*class);
        }
    }

    fn base_type(&self, offset: UnitOffset) -> Result<Scalar> {
        if offset.0 == 0 {
            return Ok(GENERIC);
        }
        Entry::at(self.unit, offset).and_then(|entry| types::scalar(&entry)).ok_or_else(damaged)
    }

    fn moved(&mut self, bytes: u64) -> Result<Item> {
        Ok(Item::Place(self.pop_place()?.moved(bytes.cast_signed())))
    }

    fn pop(&mut self) -> Result<(Number, Scalar, Option<&'static str>)> {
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

    fn pop_integer(&mut self) -> Result<u64> {
        Ok(self.pop()?.0.integer() as u64)
    }

    fn pop_space(&mut self) -> Result<&'static str> {
        let number = self.pop_integer()?;
        let space = self.scope.activation().machine.numbered_space(number);
        space.ok_or_else(|| Missing::Unsupported(format!("address space {number}")))
    }

    fn pop_place(&mut self) -> Result<Place> {
        Ok(match self.stack.pop().ok_or_else(damaged)? {
            Item::Place(place) => place,
            Item::Number(address, _, space) => Place::Memory {
                space: space.or(self.space).unwrap_or(self.scope.ordinary_space()),
                address: address.integer() as u64,
            },
        })
    }
}

/// A constant, a variable's value, or an expression about `object`: an array's bound, say.
pub(super) fn dynamic_integer<'a>(
    scope: Scope<'a>,
    entry: &Entry<'a>,
    name: DwAt,
    object: Option<&Place>,
) -> Option<Result<i64>> {
    Some(match entry.raw.attr_value(name)? {
        AttributeValue::Sdata(value) => Ok(value),
        value if value.udata_value().is_some() => Ok(value.udata_value()?.cast_signed()),
        _ if entry.follow(name).is_some() => {
            let scope = scope.nested();
            let variable = (scope.nesting <= DEEPEST).then(|| entry.follow(name))??;
            scope.value_of(variable).number().map(|number| number.integer() as i64)
        }
        _ => {
            let mut evaluation = Evaluation::new(scope, entry.unit);
            evaluation.object = object.cloned();
            let code = evaluation.expression(entry, name).ok_or(Missing::OptimizedOut);
            code.and_then(|code| evaluation.integer(code))
        }
    })
}

/// GCC names a register during a call only if it knows that the callee leaves it alone. Clang also
/// names those that the callee is about to overwrite.
fn lane_register(machine: &dyn Machine, unit: UnitView<'_>, number: u64) -> Result<Vec<u8>> {
    machine.lane_register(number).or_else(|why| {
        let root = Entry::at(unit, unit.unit.raw.header.root_offset());
        let producer = root.and_then(|root| root.string(gimli::DW_AT_producer));
        producer
            .filter(|it| it.starts_with("GNU "))
            .and_then(|_| machine.untouched_register(number))
            .ok_or(why)
    })
}

fn whole_bytes(bits: u64) -> Result<u64> {
    let refusal = || Missing::Unsupported("a variable in pieces that are no whole bytes".into());
    bits.is_multiple_of(8).then_some(bits / 8).ok_or_else(refusal)
}

/// The size of each element of a vector.
fn elements(bits: u64, count: u64) -> Result<u64> {
    let size = whole_bytes(bits)?;
    (size.max(1).saturating_mul(count) <= LARGEST_HELD).then_some(size).ok_or_else(damaged)
}
