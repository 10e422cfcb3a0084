//! `print`, `whatis`, `var`, `info args` and `info locals`.

use wavetrap_debuginfo::variables::{Kind, Place, Value};
use wavetrap_model::Missing;

use super::View;
use super::memory::unreadable;
use crate::expression::{Format, Shown, show, type_named};
use crate::{Console, Debugger, Result, options};

fn needed<'a>(expression: &'a str, command: &str) -> Result<&'a str> {
    (!expression.is_empty())
        .then_some(expression)
        .ok_or(format!("`{command}` needs an expression").into())
}

pub fn print(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (letters, text) = options::slash(arguments);
    let (format, view) = (Format::parse(letters)?, debugger.dumps()?.view());
    let value = view.evaluate(needed(text, "print")?)?;
    // A variable that was not dumped is a fact about the dump. A stray address is a mistake.
    let is_name = text.chars().all(|it| it.is_alphanumeric() || it == '_');
    if let (Place::Memory { space, address }, Err(why @ Missing::NotDumped), false) = (
        &value.place,
        value.scope.read(&value.place, 1),
        is_name || matches!(*value.kind.kind, Kind::Function),
    ) {
        return Err(unreadable(&view, space, *address, &why));
    }
    view.dump.caution(console)?;
    console.line(&format!("{text} = {}", show(&value, format, Shown::Whole)))
}

pub fn whatis(debugger: &mut Debugger, text: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let of_type = || {
        Some(Value::new(
            view.scope(),
            type_named(text, view.scope())?,
            Place::Missing(Missing::NotDumped),
        ))
    };
    let value = view.evaluate(needed(text, "whatis")?).or_else(|error| of_type().ok_or(error))?;
    console.line(&format!("type = {}", value.kind.name))?;
    let members = value.dereference().unwrap_or(value).members();
    console.lines(members.iter().map(|it| {
        format!(
            "    {} {}",
            it.value.kind.name,
            it.name.as_deref().filter(|_| !it.is_base).unwrap_or_default()
        )
    }))
}

pub fn with_types(debugger: &mut Debugger, name: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let line = |name: &str, value: &Value<'_>| {
        format!("({}) {name} = {}", value.kind.name, show(value, Format::default(), Shown::Whole))
    };
    let mut variables = view.scope().variables();
    variables.sort_by_key(|variable| !variable.is_argument);
    let lines = match name {
        "" => variables.iter().map(|it| line(&it.name, &it.value)).collect(),
        _ => vec![line(name, &view.evaluate(name)?)],
    };
    list(&view, &lines, "No variables.", console)
}

pub fn arguments(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let (own, launched) = (lines(&view, true), view.kernel_arguments());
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
    list(&view, &lines(&view, false), "No locals.", console)
}

fn lines(view: &View<'_>, of_arguments: bool) -> Vec<String> {
    let variables = view
        .scope()
        .variables()
        .into_iter()
        .filter(|variable| variable.is_argument == of_arguments);
    variables
        .map(|it| format!("{} = {}", it.name, show(&it.value, Format::default(), Shown::Whole)))
        .collect()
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
