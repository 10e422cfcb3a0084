//! One frame of one thread, as the place where names are looked up.

use gimli::AttributeValue;
use wavetrap_model::{Frame, Missing, Target, Thread};

use super::globals::Sort;
use super::location::Evaluation;
use super::{Activation, Kind, Number, Place, Type, Value};
use crate::dwarf::UnitView;
use crate::dwarf::names::Entry;

const DEEPEST_BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub target: &'a dyn Target,
    pub thread: Thread,
    activations: &'a [Activation<'a>],
    /// `None` for a frame that the machine does not have: a tail call, or a Python function.
    level: Option<usize>,
    /// How many of the activation's functions are inlined further in.
    depth: usize,
    /// Of expressions within expressions.
    pub(super) nesting: u8,
}

pub struct Variable<'a> {
    pub name: String,
    pub is_argument: bool,
    pub value: Value<'a>,
}

/// The machine of a frame that has none.
struct Absent;

impl super::Machine for Absent {
    fn register(&self, _number: u64) -> Result<Vec<u8>, Missing> {
        Err(Missing::OptimizedOut)
    }

    fn static_address(&self, _linked: u64, _space: &str, _symbol: &str) -> Result<u64, Missing> {
        Err(Missing::NotDumped)
    }
}

impl Activation<'_> {
    /// For a thread of which no more is known.
    pub fn unknown() -> Self {
        Self { pc: 0, code: None, machine: Box::new(Absent) }
    }
}

impl<'a> Scope<'a> {
    /// The scope of `frames[index]`. `activations` is never empty.
    pub fn new(
        target: &'a dyn Target,
        thread: Thread,
        activations: &'a [Activation<'a>],
        frames: &[Frame],
        index: usize,
    ) -> Self {
        let (mut next, mut level, mut depth) = (0, None, 0);
        for (at, frame) in frames.iter().enumerate().take(index + 1) {
            let inner = at.checked_sub(1).map(|inner| &frames[inner]);
            if inner.is_some_and(|inner| inner.inlined && inner.pc == frame.pc) {
                depth += 1;
            } else {
                let found = activations[next..].iter().position(|it| Some(it.pc) == frame.pc);
                (level, depth) = (found.map(|found| next + found), 0);
                next = level.map_or(next, |level| level + 1);
            }
        }
        // A stack with Python frames in it has lost some of the interpreter's inlined ones.
        if let Some(((object, address), frame)) =
            level.and_then(|it| activations[it].code).zip(frames.get(index))
        {
            let chain = object.frames(address);
            let further = chain.iter().skip(depth).position(|it| it.function == frame.function);
            depth += further.unwrap_or(0);
        }
        Self { target, thread, activations, level, depth, nesting: 0 }
    }

    /// Of a frame that has none, the innermost.
    pub fn activation(&self) -> &'a Activation<'a> {
        &self.activations[self.level.unwrap_or(0)]
    }

    /// Whether the thread's own registers are this frame's.
    pub fn is_innermost(&self) -> bool {
        self.level == Some(0)
    }

    pub(super) fn nested(self) -> Self {
        Self { nesting: self.nesting.saturating_add(1), ..self }
    }

    pub(super) fn caller(self) -> Option<Self> {
        let level = Some(self.level? + 1).filter(|level| *level < self.activations.len());
        level.map(|_| Self { level, depth: 0, ..self })
    }

    pub fn ordinary_space(&self) -> &'static str {
        self.target.spaces().first().copied().unwrap_or_default()
    }

    fn unit(&self) -> Option<UnitView<'a>> {
        let (object, address) = self.activations[self.level?].code?;
        object.info().unit_covering(address)
    }

    /// Innermost first.
    pub(super) fn functions(&self) -> Vec<Entry<'a>> {
        let Some((unit, (_, address))) = self.unit().zip(self.activation().code) else {
            return Vec::new();
        };
        let chain = unit.functions().chain(address).into_iter();
        chain.filter_map(|function| Entry::at(unit, function.entry)).collect()
    }

    pub fn is_fortran(&self) -> bool {
        self.unit().is_some_and(UnitView::is_fortran)
    }

    /// The `.dwo` file that describes this frame, if it was not found.
    pub fn missing_file(&self) -> Option<String> {
        self.unit()?.split_name()
    }

    /// Whether the compiler described more than this function's lines.
    pub fn has_variables(&self) -> bool {
        let has_types = |unit: UnitView<'_>| {
            let root = Entry::at(unit, unit.unit.raw.header.root_offset());
            let is_type = |it: &Entry<'_>| {
                matches!(it.raw.tag(), gimli::DW_TAG_base_type | gimli::DW_TAG_imported_unit)
            };
            root.is_some_and(|root| root.children().iter().any(is_type))
        };
        !self.declarations().is_empty()
            || (!self.functions().is_empty() && self.unit().is_some_and(has_types))
    }

    /// The locals, those of the innermost block first, and the arguments.
    pub fn variables(&self) -> Vec<Variable<'a>> {
        let variable = |(name, entry): (String, Entry<'a>)| Variable {
            name,
            is_argument: entry.raw.tag() == gimli::DW_TAG_formal_parameter,
            value: self.value_of(entry),
        };
        // No Fortran name starts as those do that gfortran gives to the lengths of strings.
        let is_hidden = |name: &str| name.starts_with(['.', '_']) && self.is_fortran();
        self.declarations().into_iter().filter(|it| !is_hidden(&it.0)).map(variable).collect()
    }

    /// The names that [`Self::look_up`] finds without searching other units.
    pub fn names(&self) -> Vec<String> {
        let globals = self.unit().into_iter().flat_map(UnitView::global_values).map(str::to_owned);
        self.declarations().into_iter().map(|(name, _)| name).chain(globals).collect()
    }

    fn declarations(&self) -> Vec<(String, Entry<'a>)> {
        let mut found = Vec::new();
        if let Some((function, (_, address))) =
            self.functions().into_iter().nth(self.depth).zip(self.activation().code)
        {
            declared_in(&function, address, 0, &mut found);
        }
        found
    }

    /// Whether the frame's function has a variable of that name.
    pub fn declares(&self, name: &str) -> bool {
        self.declarations().iter().any(|it| it.0 == name)
    }

    /// A local, a member of `this`, or a global of any code on the stack. `::x` is none of the first.
    pub fn look_up(&self, name: &str) -> Option<Value<'a>> {
        let folded = if self.is_fortran() { name.to_lowercase() } else { name.to_owned() };
        let declarations = self.declarations();
        let local = |name: &str| {
            Some(self.value_of(declarations.iter().find(|it| it.0 == name)?.1.clone()))
        };
        let member = || local("this")?.dereference()?.member(name);
        let global = || {
            let (scope, sort, entry) = self.visible(&folded, &[Sort::Value, Sort::Enumeration])?;
            if sort == Sort::Value {
                return Some(scope.value_of(entry));
            }
            let kind = Type::of(scope, Some(entry), None);
            let Kind::Enumeration(_, values) = &*kind.kind else { return None };
            let value = values
                .iter()
                .find(|(known, _)| Some(known.as_str()) == name.rsplit("::").next())?
                .1;
            scope.computed(kind, Number::Integer(value))
        };
        local(&folded).or_else(member).or_else(|| self.of_host(&folded)).or_else(global)
    }

    /// A Fortran procedure sees the variables of the one that contains it, in its nearest call.
    fn of_host(&self, name: &str) -> Option<Value<'a>> {
        self.is_fortran().then_some(())?;
        let declaration = |function: Entry<'a>| function.with_origins().pop();
        let own = declaration(self.functions().into_iter().nth(self.depth)?)?;
        let is_host = |function: Entry<'a>| {
            declaration(function).is_some_and(|it| {
                std::ptr::eq(it.unit.unit, own.unit.unit)
                    && it.children().iter().any(|child| child.raw.offset() == own.raw.offset())
            })
        };
        let host =
            std::iter::successors(Some(*self), |scope| scope.caller()).find_map(|scope| {
                Some(Self { depth: scope.functions().into_iter().position(is_host)?, ..scope })
            })?;
        Some(host.value_of(host.declarations().into_iter().find(|it| it.0 == name)?.1))
    }

    pub fn look_up_type(&self, name: &str) -> Option<Type<'a>> {
        let (scope, _, entry) = self.visible(name, &[Sort::Type])?;
        Some(Type::of(scope, Some(entry), None))
    }

    /// The function's own class, namespace or module hides what is further out.
    fn visible(&self, name: &str, sorts: &[Sort]) -> Option<(Self, Sort, Entry<'a>)> {
        if let Some(outermost) = name.strip_prefix("::") {
            return self.global(outermost, sorts);
        }
        let function = self.functions().get(self.depth).and_then(Entry::qualified_name);
        let function = function.unwrap_or_default();
        let mut around = function.rmatch_indices("::").map(|(end, _)| &function[..end]);
        around
            .find_map(|outer| self.global(&format!("{outer}::{name}"), sorts))
            .or_else(|| self.global(name, sorts))
    }

    pub(super) fn global(&self, name: &str, sorts: &[Sort]) -> Option<(Self, Sort, Entry<'a>)> {
        if let Some((sort, entry)) = self.unit().and_then(|unit| unit.global(name, sorts)) {
            return Some((*self, sort, entry));
        }
        // The outermost first: that is the program, whose copy of a variable is the one in use.
        let mut searched = Vec::new();
        (0..self.activations.len()).rev().find_map(|level| {
            let (object, _) = self.activations[level].code?;
            (!searched.contains(&std::ptr::from_ref(object))).then(|| searched.push(object))?;
            let (sort, entry) = object.info().global(name, sorts)?;
            Some((Self { level: Some(level), depth: 0, ..*self }, sort, entry))
        })
    }

    pub(super) fn value_of(self, entry: Entry<'a>) -> Value<'a> {
        let is_function = entry.raw.tag() == gimli::DW_TAG_subprogram;
        let described =
            entry.clone().with_origins().iter().find_map(|it| it.follow(gimli::DW_AT_type));
        let kind = Type::of(self, if is_function { Some(entry.clone()) } else { described }, None);
        let (place, doubt) = self.locate(entry);
        Value::new(self, kind, place).doubted(doubt)
    }

    pub(super) fn locate(self, entry: Entry<'a>) -> (Place, Option<&'static str>) {
        let chain = entry.with_origins();
        let machine = &self.activation().machine;
        let having = |name| chain.iter().find(|entry| entry.raw.has_attr(name));
        if let Some(entry) = having(gimli::DW_AT_location) {
            let mut evaluation = Evaluation::new(self, entry.unit);
            let class = chain.iter().find_map(Entry::address_class);
            evaluation.space = class.and_then(|class| machine.class_space(class));
            let name = || chain.iter().find_map(|entry| entry.string(gimli::DW_AT_name));
            evaluation.symbol =
                chain.iter().find_map(Entry::linkage_name).or_else(name).unwrap_or_default();
            let code =
                evaluation.expression(entry, gimli::DW_AT_location).ok_or(Missing::OptimizedOut);
            let place = code.and_then(|code| {
                evaluation.expect_tag(&code);
                evaluation.place(code)
            });
            return (place.unwrap_or_else(Place::Missing), evaluation.doubt);
        }
        let constant = having(gimli::DW_AT_const_value).and_then(constant);
        let function = || {
            let entry = having(gimli::DW_AT_low_pc)?;
            let linked = entry
                .unit
                .raw()
                .attr_address(entry.raw.attr_value(gimli::DW_AT_low_pc)?)
                .ok()??;
            let space = self.ordinary_space();
            Some(Place::Memory { space, address: machine.static_address(linked, space, "").ok()? })
        };
        (constant.or_else(function).unwrap_or(Place::Missing(Missing::OptimizedOut)), None)
    }
}

fn constant(entry: &Entry<'_>) -> Option<Place> {
    Some(match entry.raw.attr_value(gimli::DW_AT_const_value)? {
        AttributeValue::Block(bytes) => Place::held(bytes.bytes()),
        AttributeValue::Sdata(value) => Place::held(&i128::from(value).to_le_bytes()),
        value => match value.udata_value() {
            Some(value) => Place::held(&u128::from(value).to_le_bytes()),
            None => {
                Place::held(format!("{}\0", entry.string(gimli::DW_AT_const_value)?).as_bytes())
            }
        },
    })
}

/// An optimised copy of a function leaves out the variables that it has lost. Its origin has all.
fn declared_in<'a>(
    block: &Entry<'a>,
    address: u64,
    depth: usize,
    found: &mut Vec<(String, Entry<'a>)>,
) {
    let origin_of = |entry: &Entry<'a>| entry.follow(gimli::DW_AT_abstract_origin);
    let mut own = block.children();
    let mut children = Vec::new();
    for declared in origin_of(block).map(|origin| origin.children()).unwrap_or_default() {
        let is_copy = |it: &Entry<'a>| {
            origin_of(it).is_some_and(|origin| origin.raw.offset() == declared.raw.offset())
        };
        match own.iter().position(is_copy) {
            Some(copy) => children.push(own.remove(copy)),
            None if declared.raw.tag() != gimli::DW_TAG_lexical_block => children.push(declared),
            None => {}
        }
    }
    children.extend(own);
    let mut here = Vec::new();
    for child in children.into_iter().filter(|_| depth < DEEPEST_BLOCK) {
        match child.raw.tag() {
            gimli::DW_TAG_lexical_block if covers(&child, address) => {
                declared_in(&child, address, depth + 1, found)
            }
            gimli::DW_TAG_GNU_formal_parameter_pack | gimli::DW_TAG_common_block => {
                declared_in(&child, address, depth + 1, &mut here);
            }
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter | gimli::DW_TAG_constant
                if !child.raw.has_attr(gimli::DW_AT_declaration) =>
            {
                let name =
                    child.clone().with_origins().iter().find_map(|it| it.string(gimli::DW_AT_name));
                here.extend(name.map(|name| (name, child)));
            }
            _ => {}
        }
    }
    // Some compilers put a copy's variable in another block than its origin's.
    let is_stand_in = |it: &(String, Entry<'a>)| {
        let is_its_copy = |other: &(String, Entry<'a>)| {
            origin_of(&other.1).is_some_and(|o| o.raw.offset() == it.1.raw.offset())
        };
        found.iter().any(is_its_copy)
    };
    here.retain(|it| !is_stand_in(it));
    found.extend(here);
}

/// A block with no addresses at all is part of the one around it.
fn covers(block: &Entry<'_>, address: u64) -> bool {
    if !block.raw.has_attr(gimli::DW_AT_low_pc) && !block.raw.has_attr(gimli::DW_AT_ranges) {
        return true;
    }
    let Ok(mut ranges) = block.unit.raw().die_ranges(&block.raw) else { return false };
    std::iter::from_fn(|| ranges.next().ok().flatten())
        .any(|it| (it.begin..it.end).contains(&address))
}
