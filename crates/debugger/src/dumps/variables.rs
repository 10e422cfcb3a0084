//! `print`, `whatis`, `var`, `info args` and `info locals`.

use serde::{Deserialize, Serialize};
use wavetrap_debuginfo::variables::{Kind, Number, Place, Scalar, Value};
use wavetrap_model::Missing;

use super::View;
use super::memory::unreadable;
use crate::expression::{Format, Shown, referent, show_noting, type_named, type_of};
use crate::python::Room;
use crate::{Console, Debugger, Result, options};

/// A value as text, in its frame's language.
pub struct Printed {
    pub text: String,
    pub number: Option<Number>,
    /// gdb would show less of it, show it wrong, or run the program's code for it.
    pub is_beyond_gdb: bool,
}

/// A variable of a frame.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub type_name: String,
    pub text: String,
    pub is_argument: bool,
    pub is_beyond_gdb: bool,
}

impl Row {
    pub fn line(&self) -> String {
        format!("{} = {}", self.name, self.text)
    }
}

impl View<'_> {
    pub fn print(&self, text: &str, format: Format) -> Result<Printed> {
        if let Some((python, term)) = self.evaluate_python(text).transpose()? {
            let number = python.number(&term);
            let text = match (number, format.0) {
                (Some(Number::Integer(integer)), Some(_)) if i64::try_from(integer).is_ok() => {
                    format.apply(Scalar::Signed(8), &integer.to_le_bytes()[..8])
                }
                _ => python.show(&term, Room::WHOLE),
            };
            return Ok(Printed { text, number, is_beyond_gdb: true });
        }
        let (value, was_beyond_gdb) = self.evaluate_noting(text)?;
        // A variable that was not dumped is a fact about the dump. A stray address is a mistake.
        let is_name = text.chars().all(|it| it.is_alphanumeric() || it == '_');
        if let (Place::Memory { space, address }, Err(why @ Missing::NotDumped), false) = (
            &value.place,
            value.scope.read(&value.place, 1),
            is_name || matches!(*value.kind.kind, Kind::Function),
        ) {
            return Err(unreadable(self, space, *address, &why));
        }
        let (text, is_beyond_gdb) = show_noting(&value, format, Shown::Whole);
        Ok(Printed {
            text,
            number: value.number().ok(),
            is_beyond_gdb: was_beyond_gdb || is_beyond_gdb,
        })
    }

    /// The arguments or the locals of a frame. As in Python, its locals include its arguments.
    pub fn rows(&self, index: usize, of_arguments: bool) -> Result<Vec<Row>> {
        if let Some(python) = self.python_of(index) {
            let variables =
                python.variables()?.into_iter().filter(|it| it.0.is_argument || !of_arguments);
            let rows = variables.map(|(variable, term)| Row {
                name: variable.name,
                type_name: python.type_name(&term).unwrap_or_default(),
                text: python.show(&term, Room::LINE),
                is_argument: variable.is_argument,
                is_beyond_gdb: true,
            });
            return Ok(rows.collect());
        }
        let variables = self.scope_of(index).variables().into_iter();
        let rows = variables.filter(|it| it.is_argument == of_arguments).map(|it| {
            let (text, is_beyond_gdb) = show_noting(&it.value, Format::default(), Shown::Whole);
            Row {
                name: it.name,
                type_name: type_of(&it.value),
                text,
                is_argument: of_arguments,
                is_beyond_gdb,
            }
        });
        Ok(rows.collect())
    }

    /// Its type, and then its members'.
    pub fn whatis(&self, text: &str) -> Result<Vec<String>> {
        if let Some((python, term)) = self.evaluate_python(text).transpose()? {
            return Ok(vec![format!("type = {}", python.type_name(&term)?)]);
        }
        let of_type = || {
            Some(Value::new(
                self.scope(),
                type_named(text, self.scope())?,
                Place::Missing(Missing::NotDumped),
            ))
        };
        let value = self.evaluate(text).or_else(|error| of_type().ok_or(error))?;
        let object = value.dereference().unwrap_or(value.clone());
        let real =
            object.whole().map(|whole| format!(" /* the object is of class {} */", whole.name));
        let members = object.members().into_iter().map(|it| {
            let name = it.name.as_deref().filter(|_| !it.is_base).unwrap_or_default();
            let value = if it.value.scope.is_fortran() {
                referent(it.value.clone())
            } else {
                it.value.clone()
            };
            format!("    {} {name}", type_of(&value))
        });
        Ok([format!("type = {}{}", type_of(&value), real.unwrap_or_default())]
            .into_iter()
            .chain(members)
            .collect())
    }
}

fn needed<'a>(expression: &'a str, command: &str) -> Result<&'a str> {
    (!expression.is_empty())
        .then_some(expression)
        .ok_or(format!("`{command}` needs an expression").into())
}

pub fn print(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (letters, text) = options::slash(arguments);
    let (format, view) = (Format::parse(letters)?, debugger.dumps()?.view());
    let printed = view.print(needed(text, "print")?, format)?;
    view.dump.caution(console)?;
    console.line(&format!("{text} = {}", printed.text))
}

pub fn whatis(debugger: &mut Debugger, text: &str, console: &mut Console<'_>) -> Result<()> {
    console.lines(debugger.dumps()?.view().whatis(needed(text, "whatis")?)?)
}

pub fn with_types(debugger: &mut Debugger, name: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let lines: Vec<String> = if name.is_empty() {
        let locals = view.rows(view.index, false)?.into_iter().filter(|row| !row.is_argument);
        let rows = view.rows(view.index, true)?.into_iter().chain(locals);
        rows.map(|row| format!("({}) {}", row.type_name, row.line())).collect()
    } else {
        let kind = view.whatis(name)?.swap_remove(0).replacen("type = ", "", 1);
        vec![format!("({kind}) {name} = {}", view.print(name, Format::default())?.text)]
    };
    list(&view, &lines, "No variables.", console)
}

pub fn arguments(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let (own, launched) = (lines(&view, true)?, view.kernel_arguments());
    let is_kernel = view.index + 1 >= view.frames.len();
    let are_lost = own.iter().all(|line| line.ends_with('>'));
    if launched.is_empty() || !are_lost || (view.scope().has_variables() && !is_kernel) {
        return list(&view, &own, "No arguments.", console);
    }
    console.lines(&own)?;
    console.line("The kernel was launched with:")?;
    console.lines(launched.iter().map(|argument| {
        let value = argument.value.clone().unwrap_or_else(|why| format!("<{why}>"));
        let declared: Vec<&str> = [&argument.type_name, &argument.name]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect();
        format!("$arg{} = {value}    {}", argument.position, declared.join(" "))
            .trim_end()
            .to_owned()
    }))
}

pub fn locals(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    list(&view, &lines(&view, false)?, "No locals.", console)
}

fn lines(view: &View<'_>, of_arguments: bool) -> Result<Vec<String>> {
    Ok(view.rows(view.index, of_arguments)?.iter().map(Row::line).collect())
}

fn list(view: &View<'_>, lines: &[String], none: &str, console: &mut Console<'_>) -> Result<()> {
    if lines.is_empty() {
        return console.line(
            &view.why_no_variables().map_or(none.to_owned(), |why| format!("Unknown: {why}.")),
        );
    }
    view.dump.caution(console)?;
    console.lines(lines)
}
