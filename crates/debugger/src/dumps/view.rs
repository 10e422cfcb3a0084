//! One frame of one thread: what names mean there.

use std::cell::OnceCell;

use wavetrap_debuginfo::python::PythonFrame;
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_debuginfo::variables::{Activation, Kind, Number, Place, Scalar, Scope, Type, Value};
use wavetrap_model::{self as model, Argument, Frame, Register, Thread};

use super::Dump;
use crate::expression::{self, integer, type_named};
use crate::python::{self, Term};
use crate::{Error, Result, spelling};

pub(super) const BUILT_IN: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

pub struct View<'a> {
    pub dump: &'a Dump,
    pub thread: Thread,
    pub frames: Vec<Frame>,
    pub index: usize,
    activations: Vec<Activation<'a>>,
    /// Where a name is looked for last.
    other_code: OnceCell<Vec<Activation<'a>>>,
    python: OnceCell<Vec<(usize, PythonFrame)>>,
}

/// The target's ordinary space.
impl Memory for View<'_> {
    fn read(&self, offset: u64, into: &mut [u8]) -> std::result::Result<(), model::Missing> {
        let space = self.dump.target.spaces().first().copied().unwrap_or_default();
        self.dump.target.read(model::Address { space, owner: self.thread, offset }, into)
    }

    fn is_executable(&self, _address: u64) -> bool {
        false
    }
}

impl<'a> View<'a> {
    pub fn new(dump: &'a Dump, thread: Thread, index: usize) -> Self {
        let mut activations = dump.target.activations(thread);
        if activations.is_empty() {
            activations.push(Activation::unknown());
        }
        let (frames, other_code) = (dump.target.frames(thread), OnceCell::new());
        Self { dump, thread, frames, index, activations, other_code, python: OnceCell::new() }
    }

    /// For what needs no stack, such as a register. It costs nothing to make.
    pub fn without_frames(dump: &'a Dump, thread: Thread) -> Self {
        Self {
            dump,
            thread,
            frames: Vec::new(),
            index: 0,
            activations: vec![Activation::unknown()],
            other_code: OnceCell::new(),
            python: OnceCell::from(Vec::new()),
        }
    }

    pub fn frame(&self) -> Frame {
        self.frames.get(self.index).cloned().unwrap_or_default()
    }

    pub fn scope(&self) -> Scope<'_> {
        self.scope_of(self.index)
    }

    pub fn scope_of(&self, index: usize) -> Scope<'_> {
        Scope::new(&*self.dump.target, self.thread, &self.activations, &self.frames, index)
    }

    /// `None` unless the selected frame is Python's.
    pub fn python(&self) -> Option<python::Scope<'_>> {
        self.python_of(self.index)
    }

    pub fn python_of(&self, index: usize) -> Option<python::Scope<'_>> {
        let frames = self.python.get_or_init(|| self.dump.target.python_frames(self.thread));
        frames.iter().find(|it| it.0 == index).map(|it| python::Scope::new(self, it.1))
    }

    /// `None` unless the text is to be read as Python. Registers and C's pointers are not.
    pub fn evaluate_python(&self, text: &str) -> Option<Result<(python::Scope<'_>, Term)>> {
        let is_c =
            text.starts_with(['$', '*', '&']) || text.starts_with('(') && text.contains("*)");
        let scope = self.python().filter(|_| !is_c)?;
        let unknown =
            |name: &str| self.in_another_frame(name).unwrap_or_else(|| scope.no_variable(name));
        Some(scope.evaluate(text, &unknown).map(|term| (scope, term)))
    }

    /// The selected frame's, if they can be had. Otherwise the thread's.
    pub fn registers(&self) -> Vec<Register> {
        self.callers_registers().unwrap_or_else(|| self.dump.target.registers(self.thread))
    }

    pub fn callers_registers(&self) -> Option<Vec<Register>> {
        let scope = self.scope();
        scope.activation().machine.named_registers().filter(|_| !scope.is_innermost())
    }

    /// In whichever case it is typed, with or without its `$`.
    pub fn register(&self, name: &str) -> Result<Register> {
        let name = name.trim_start_matches('$');
        let alias = self
            .dump
            .target
            .register_aliases()
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let wanted = alias.map_or(name, |(_, real)| real);
        let own = || self.dump.target.register(self.thread, wanted);
        if let Some(register) = self.callers_registers().is_none().then(own).flatten() {
            return Ok(register);
        }
        let registers = self.registers();
        let named = |name: &str| registers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let part = || {
            let name = wanted.to_lowercase();
            let (whole, bytes) = self.dump.target.register_part(&name)?;
            let Register { class, value, .. } = named(&whole)?.clone();
            let value = value
                .and_then(|it| it.get(bytes).map(<[u8]>::to_vec).ok_or(model::Missing::NotDumped));
            Some(Register { name, class, value })
        };
        self.dump.need_state()?;
        named(wanted).cloned().or_else(part).ok_or_else(|| {
            spelling::unknown(
                "register",
                name,
                registers.iter().map(|it| &it.name),
                "`info registers all` lists them",
            )
        })
    }

    /// As they were launched, from the code object's metadata.
    pub fn kernel_arguments(&self) -> Vec<Argument> {
        self.dump.target.arguments(self.thread.unit)
    }

    pub fn evaluate(&self, text: &str) -> Result<Value<'_>> {
        self.evaluate_noting(text).map(|(value, _)| value)
    }

    /// With whether gdb could not do the same. Of Python's values, it gives numbers and arrays.
    pub(crate) fn evaluate_noting(&self, text: &str) -> Result<(Value<'_>, bool)> {
        let scope = self.scope();
        let Some(found) = self.evaluate_python(text) else {
            return expression::evaluate_noting(text, scope, &|name| self.look_up(scope, name));
        };
        let (python, term) = found?;
        let Some(array) = python.array(&term) else {
            let number = python.number(&term).filter(|it| matches!(it, Number::Integer(_)));
            let number = number.ok_or("an integer or an array is needed here")?;
            return Ok((integer(scope, number.integer()), true));
        };
        let first = array.elements.ok_or_else(|| python::no_elements(&array))?;
        let dimensions = array.shape.iter().zip(&array.strides).rev();
        let kind = dimensions
            .fold(Type::scalar(&array.dtype, first.scalar), |kind, (count, stride)| {
                kind.strided(Some(*count), 0, *stride)
            });
        let place = Place::Memory { space: scope.ordinary_space(), address: first.address };
        Ok((Value::new(scope, kind, place), true))
    }

    pub fn names(&self) -> Vec<String> {
        if let Some(python) = self.python() {
            return python.names();
        }
        let scope = self.scope();
        let built_in = BUILT_IN
            .into_iter()
            .filter(|name| self.built_in(scope, name).is_some())
            .map(str::to_owned);
        let arguments = self
            .kernel_arguments()
            .into_iter()
            .map(|it| it.name.unwrap_or(format!("$arg{}", it.position)));
        scope.names().into_iter().chain(built_in).chain(arguments).collect()
    }

    pub fn member_names(&self, text: &str) -> Vec<String> {
        if let Some(Ok((python, term))) = self.evaluate_python(text) {
            return python.parts(&term).into_iter().map(|(name, _)| name).collect();
        }
        let record = self.evaluate(text).map(|value| value.dereference().unwrap_or(value));
        record.iter().flat_map(Value::members).filter_map(|member| member.name).collect()
    }

    fn look_up<'s>(&'s self, scope: Scope<'s>, name: &str) -> Result<Value<'s>> {
        let Some(special) = name.strip_prefix('$') else {
            let named = || self.argument(scope, |it| it.name.as_deref() == Some(name));
            let found = self.built_in(scope, name).or_else(|| scope.look_up(name));
            let is_kernel = self.index + 1 == self.frames.len();
            if let Some(lost) =
                found.as_ref().filter(|it| is_kernel && matches!(it.place, Place::Missing(_)))
                && let Some(launched) = named()
            {
                let value = Value::new(scope, lost.kind.clone(), launched.place);
                return Ok(
                    value.doubted(Some("this is the value that the kernel was launched with"))
                );
            }
            let found = found.or_else(named).or_else(|| self.elsewhere(name));
            let found = found.ok_or_else(|| self.unknown(name))?;
            // The C library has a function `step` and an enumerator `done`.
            let is_no_variable = matches!(
                (&*found.kind.kind, &found.place),
                (Kind::Function, _) | (Kind::Enumeration(..), Place::Held(..))
            );
            let is_namesake =
                is_no_variable && !scope.declares(name) && self.in_another_frame(name).is_some();
            return Ok(found.doubted(
                is_namesake
                    .then_some("this is a global; another frame has a variable of that name"),
            ));
        };
        let number = |number: Option<u32>| number.map(|number| integer(scope, number.into()));
        let position = special.strip_prefix("arg").and_then(|position| position.parse().ok());
        let found = match special {
            _ if position.is_some() => self.argument(scope, |it| Some(it.position) == position),
            "lane" => number(self.thread.lane),
            "rank" => number(self.dump.process.rank),
            "pc" | "PC" if self.frame().pc.is_some() => {
                let place = Place::held(&self.frame().pc.unwrap_or(0).to_le_bytes());
                Some(Value::new(scope, Type::void().pointer(None), place))
            }
            _ => Some(self.register_value(scope, self.register(special)?)),
        };
        found.ok_or_else(|| format!("`{name}` is not known here").into())
    }

    /// `function::variable` for a function on the stack, or a global of code that is not on it.
    fn elsewhere(&self, name: &str) -> Option<Value<'_>> {
        let in_function = || {
            let (function, name) = name.rsplit_once("::")?;
            let index =
                self.frames.iter().position(|it| it.function.as_deref() == Some(function))?;
            let variables = self.scope_of(index).variables();
            variables.into_iter().find(|it| it.name == name).map(|it| it.value)
        };
        in_function().or_else(|| {
            let code = self.other_code.get_or_init(|| self.dump.target.other_code(self.thread));
            code.first()?;
            let scope = Scope::new(&*self.dump.target, self.thread, code, &[], 0);
            scope.look_up(&if self.scope().is_fortran() {
                name.to_lowercase()
            } else {
                name.to_owned()
            })
        })
    }

    fn register_value<'s>(&self, scope: Scope<'s>, register: Register) -> Value<'s> {
        let word = |size: usize| {
            Type::scalar(&format!("uint{}_t", size * 8), Scalar::Unsigned(size as u8))
        };
        let holds_address = |(alias, real): &(&str, &str)| {
            ["pc", "sp", "fp"].contains(alias) && *real == register.name
        };
        let is_pointer =
            register.name == "sp" || self.dump.target.register_aliases().iter().any(holds_address);
        let is_signed = self.dump.target.has_signed_registers() && register.class == "general";
        let kind = match register.value.as_ref().map_or(8, Vec::len) {
            8 if is_signed && is_pointer => Type::void().pointer(None),
            size @ ..=8 if is_signed => {
                Type::scalar(&format!("int{}_t", size * 8), Scalar::Signed(size as u8))
            }
            size @ ..=8 => word(size),
            size => word(4).array(Some(size as u64 / 4)),
        };
        let is_callees =
            !self.frames.is_empty() && !scope.is_innermost() && self.callers_registers().is_none();
        let place = register.value.map_or_else(Place::Missing, |bytes| Place::held(&bytes));
        Value::new(scope, kind, place)
            .doubted(is_callees.then_some("this is the innermost frame's register"))
    }

    fn argument<'s>(
        &self,
        scope: Scope<'s>,
        is_it: impl Fn(&Argument) -> bool,
    ) -> Option<Value<'s>> {
        let argument = self.kernel_arguments().into_iter().find(is_it)?;
        let declared = argument.type_name.as_deref().and_then(|name| type_named(name, scope));
        let kind = declared.or_else(|| argument.pointer.map(|_| Type::void().pointer(None)));
        let place = argument.bytes.clone().map_or_else(Place::Missing, |bytes| Place::held(&bytes));
        let kind = kind.unwrap_or_else(|| match argument.bytes.map_or(8, |bytes| bytes.len()) {
            size @ (1 | 2 | 4 | 8) => Type::scalar("unsigned", Scalar::Unsigned(size as u8)),
            size => Type::scalar("uint8_t", Scalar::Unsigned(1)).array(Some(size as u64)),
        });
        Some(Value::new(scope, kind, place))
    }

    fn built_in<'s>(&self, scope: Scope<'s>, name: &str) -> Option<Value<'s>> {
        let target = &self.dump.target;
        let axis = |axis| match target.coordinates(self.thread).get(axis)? {
            model::Value::List(parts) => {
                parts.iter().map(|part| Some(part.number()? as u32)).collect()
            }
            _ => None,
        };
        let parts: Vec<u32> = match name {
            "threadIdx" => axis("thread")?,
            "blockIdx" => axis("block")?,
            "blockDim" => target.launch(self.thread.unit)?.block.into(),
            "gridDim" => target.launch(self.thread.unit)?.grid.into(),
            _ => return None,
        };
        let field =
            |(name, offset)| (name, offset, Type::scalar("unsigned int", Scalar::Unsigned(4)));
        let kind =
            Type::new("dim3", 12, Kind::Fields([("x", 0), ("y", 4), ("z", 8)].map(field).into()));
        let bytes: Vec<u8> = parts.into_iter().flat_map(u32::to_le_bytes).collect();
        Some(Value::new(scope, kind, Place::held(&bytes)))
    }

    fn declares(&self, index: usize, name: &str) -> bool {
        self.python_of(index)
            .map_or_else(|| self.scope_of(index).declares(name), |it| it.declares(name))
    }

    /// The user's own frames, which lie outwards, are tried first.
    pub(crate) fn in_another_frame(&self, name: &str) -> Option<Error> {
        let outwards = (self.index..self.frames.len()).take(64);
        let index =
            outwards.chain((0..self.index).rev().take(64)).find(|it| self.declares(*it, name))?;
        Some(Error::new(format!("no variable `{name}` in this frame; `frame {index}` has one")))
    }

    fn unknown(&self, name: &str) -> Error {
        if let Some(error) = self.in_another_frame(name) {
            return error;
        }
        if let Err(why) = self.dump.need_state() {
            return why;
        }
        let otherwise = self
            .why_no_variables()
            .unwrap_or_else(|| "`info locals` and `info args` list them".to_owned());
        spelling::unknown("variable", name, self.names(), &otherwise)
    }

    /// `None` if the selected frame's variables are described.
    pub fn why_no_variables(&self) -> Option<String> {
        if let Err(why) = self.dump.need_state() {
            return Some(why.to_string());
        }
        let (frame, option) = (self.frame(), self.dump.target.variables_option());
        let function = frame.function.as_deref().unwrap_or("this frame");
        if let Some(file) = self.scope().missing_file() {
            return Some(format!(
                "{file}, which describes {function}, is missing or of another build; give its folder with --search-path"
            ));
        }
        (!self.scope().has_variables() && self.python().is_none()).then(|| match self.activations.iter().find(|it| Some(it.pc) == frame.pc) {
            None => format!("{function} has no frame on the machine's stack, so its variables cannot be read"),
            Some(Activation { code: None, .. }) => format!("the code object of {function} is not at hand; give it beside the dump"),
            Some(_) => format!("the variables of {function} are not described; build it with {option}"),
        })
    }
}
