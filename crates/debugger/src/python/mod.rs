//! Variables and expressions in a Python frame. Objects are read; no code of the program's runs.

mod operations;
mod parser;
mod repr;

use wavetrap_debuginfo::python::{Array, Content, Heap, PythonFrame, Unreadable, Variable};
use wavetrap_debuginfo::unwind::Memory;
use wavetrap_debuginfo::variables::Number;

use crate::{Error, Result, spelling};
pub(crate) use operations::no_elements;
pub use repr::Room;

/// The value of an expression.
#[derive(Clone, Debug)]
pub enum Term {
    /// In the program's memory.
    Object(u64),
    None,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    Tuple(Vec<Term>),
    List(Vec<Term>),
    /// A part of one that the program has.
    Array(Array),
    /// Shown as it is, such as a dtype.
    Word(String),
}

impl From<Unreadable> for Error {
    fn from(why: Unreadable) -> Self {
        Self::new(format!("a value that is needed is unknown: {why}"))
    }
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    heap: Heap<'a>,
    frame: PythonFrame,
}

impl<'a> Scope<'a> {
    pub fn new(memory: &'a dyn Memory, frame: PythonFrame) -> Self {
        Self { heap: Heap::new(memory, frame.release), frame }
    }

    /// Those that have a value, without the `__names__` that every module has.
    pub fn variables(&self) -> Result<Vec<(Variable, Term)>> {
        let is_own = |it: &Variable| !(it.name.starts_with("__") && it.name.ends_with("__"));
        let all = self.heap.variables(&self.frame)?.into_iter().filter(is_own);
        Ok(all.filter_map(|it| Some((it.clone(), Term::Object(it.value?)))).collect())
    }

    pub fn declares(&self, name: &str) -> bool {
        self.heap.variables(&self.frame).is_ok_and(|all| all.iter().any(|it| it.name == name))
    }

    pub fn names(&self) -> Vec<String> {
        let own = self.heap.variables(&self.frame).into_iter().flatten().map(|it| it.name);
        own.chain(self.heap.globals(&self.frame).into_iter().flatten().map(|it| it.0)).collect()
    }

    /// `None` if it is neither a local nor a global.
    fn look_up(&self, name: &str) -> Result<Option<Term>> {
        if let Some(own) = self.heap.variables(&self.frame)?.iter().find(|it| it.name == name) {
            let unbound = || format!("`{name}` has no value yet, or was deleted");
            return Ok(Some(Term::Object(own.value.ok_or_else(unbound)?)));
        }
        let mut globals = self.heap.globals(&self.frame)?.into_iter();
        Ok(globals.find(|it| it.0 == name).map(|it| Term::Object(it.1)))
    }

    /// `unknown` gives the error for a name that the frame does not have.
    pub fn evaluate(&self, text: &str, unknown: &dyn Fn(&str) -> Error) -> Result<Term> {
        parser::evaluate(self, text, unknown)
    }

    pub fn no_variable(&self, name: &str) -> Error {
        spelling::unknown("variable", name, self.names(), "`info locals` lists them")
    }

    pub fn show(&self, term: &Term, room: Room) -> String {
        repr::show(self, term, room)
    }

    pub fn type_name(&self, term: &Term) -> Result<String> {
        Ok(match term {
            Term::Object(object) => return Ok(self.heap.class_of(*object)?.name),
            Term::None => "NoneType",
            Term::Bool(_) => "bool",
            Term::Integer(_) => "int",
            Term::Float(_) => "float",
            Term::Text(_) | Term::Word(_) => "str",
            Term::Tuple(_) => "tuple",
            Term::List(_) => "list",
            Term::Array(Array { device: None, .. }) => "numpy.ndarray",
            Term::Array(_) => "Tensor",
        }
        .to_owned())
    }

    pub fn array(&self, term: &Term) -> Option<Array> {
        match self.plain(term).ok()? {
            Term::Array(array) => Some(array),
            _ => None,
        }
    }

    /// Of a number, or of an array of one element.
    pub fn number(&self, term: &Term) -> Option<Number> {
        match self.plain(term).ok()? {
            Term::Bool(truth) => Some(Number::Integer(truth.into())),
            Term::Integer(integer) => Some(Number::Integer(integer)),
            Term::Float(real) => Some(Number::Real(real)),
            Term::Array(array) if array.shape.iter().all(|it| *it == 1) => {
                self.heap.element(array.elements?).ok()
            }
            _ => None,
        }
    }

    /// What an editor lists under a value.
    pub fn parts(&self, term: &Term) -> Vec<(String, Term)> {
        const MOST: u64 = 1000;
        let numbered =
            |items: Vec<Term>| (0..).map(|index: u64| format!("[{index}]")).zip(items).collect();
        let object = match term {
            Term::Object(object) => *object,
            Term::Tuple(items) | Term::List(items) => return numbered(items.clone()),
            _ => return Vec::new(),
        };
        match self.heap.read(object, MOST).map(|(_, content)| content) {
            Ok(Content::List(items, _) | Content::Tuple(items, _) | Content::Set(items, _)) => {
                numbered(items.into_iter().map(Term::Object).collect())
            }
            Ok(Content::Dict(items, _)) => (items.into_iter())
                .map(|(key, value)| {
                    (self.show(&Term::Object(key), Room::LINE), Term::Object(value))
                })
                .collect(),
            Ok(Content::Other | Content::Exception(_)) => {
                (self.heap.attributes(object).into_iter().flatten())
                    .map(|(name, value)| (name, Term::Object(value)))
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}
