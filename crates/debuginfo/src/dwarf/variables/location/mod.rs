//! The evaluator: running an expression, with the operations that vendors add or read differently.

mod stack;
mod standard;

use gimli::{AttributeValue, DwAt, Operation};
use wavetrap_model::Missing;

use super::operations::{self, Step};
use super::value::{Byte, LARGEST_HELD};
use super::{Machine, Place, Scope, damaged, little_endian};
use crate::Reader;
use crate::dwarf::UnitView;
use crate::dwarf::names::Entry;
use stack::Item;

const MOST_STEPS: usize = 4096;
const DEEPEST: u8 = 8;

type Result<T> = std::result::Result<T, Missing>;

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
        let is_split = !std::ptr::eq(entry.unit.info, entry.unit.root);
        let dwarf = if is_split { &entry.unit.info.dwarf } else { object.dwarf() };
        let mut list = dwarf.attr_locations(&entry.unit.unit.raw, value).ok()??;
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

    /// Looks ahead for a tag, since that says how a static address is to be relocated.
    pub fn expect_tag(&mut self, code: &Reader) {
        let steps =
            operations::read(code.clone(), self.unit.unit.raw.encoding()).unwrap_or_default();
        if let Some((_, Step::Tag(class))) = steps.last() {
            self.space = self.scope.activation().machine.class_space(*class);
        }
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
