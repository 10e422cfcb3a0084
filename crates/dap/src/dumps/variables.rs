//! A dump's variables as a tree. A value borrows its dump, so a handle keeps only the way to it.

use wavetrap_debugger::Result;
use wavetrap_debugger::dumps::{Dumps, Focus, View};
use wavetrap_debugger::expression::{self, Format, Shown, contents, show, type_of};
use wavetrap_debugger::python::{self, Room, Term};
use wavetrap_debuginfo::variables::{Kind, Place, Scalar, Value};

use super::DumpThreads;
use crate::subject::{Page, Pointer, Scope, Variable};

/// Of a structure's or an array's own row. Its parts are a click away.
const LONGEST_SUMMARY: usize = 120;

#[derive(Clone)]
pub enum Node {
    Locals(Focus),
    /// The kernel's arguments, and the thread's place in the grid.
    Launch(Focus),
    Registers(Focus),
    /// With the position of each part on the way down.
    Value(Focus, Root, Vec<u64>),
    Python(Focus, Term),
}

#[derive(Clone)]
pub enum Root {
    /// By position, since one may hide another of its name.
    Local(usize),
    Expression(String),
}

/// What opens under a value: a container's elements, or what a pointer to a structure points to.
fn inside<'a>(value: &Value<'a>) -> Value<'a> {
    let is_whole = |it: &Value<'_>| matches!(*it.kind.kind, Kind::Record(_) | Kind::Fields(_));
    let is_reference = matches!(&*value.kind.kind, Kind::Pointer(it) if it.is_reference);
    let target = value.dereference().filter(|it| is_reference || is_whole(it));
    let value = target
        .map_or_else(|| value.clone(), |it| it.whole().and_then(|whole| whole.value).unwrap_or(it));
    contents(&value).unwrap_or(value)
}

/// Of an array, only the elements at `positions`.
fn parts<'a>(inside: &Value<'a>, positions: std::ops::Range<u64>) -> Vec<(u64, String, Value<'a>)> {
    match &*inside.kind.kind {
        Kind::Array(array) => {
            let element = |position: u64| {
                let index = array.first.wrapping_add(position.cast_signed());
                Some((position, format!("[{index}]"), inside.element(index)?))
            };
            positions.filter_map(element).collect()
        }
        Kind::Pointer(_) => {
            inside.dereference().map(|it| (0, "*".to_owned(), it)).into_iter().collect()
        }
        _ => expression::parts(inside, positions).unwrap_or_else(|| {
            ((0..).zip(inside.members()))
                .map(|(position, it)| (position, it.name.unwrap_or("(anonymous)".into()), it.value))
                .collect()
        }),
    }
}

fn length(inside: &Value<'_>) -> Option<u64> {
    if let Kind::Array(array) = &*inside.kind.kind {
        array.count
    } else {
        expression::length(inside)
    }
}

/// Where a pointer points, or else where the value is.
fn address(value: &Value<'_>) -> Option<(&'static str, u64)> {
    match value.dereference().or(contents(value)).as_ref().unwrap_or(value).place {
        Place::Memory { space, address } => Some((space, address)),
        _ => None,
    }
}

fn has_parts(value: &Value<'_>, inside: &Value<'_>) -> bool {
    let is_null = value.dereference().is_some()
        && address(value)
            .is_some_and(|(space, address)| address == 0 && space == value.scope.ordinary_space());
    let has_some = match &*inside.kind.kind {
        Kind::Array(array) => array.count.is_some_and(|count| count > 0),
        Kind::Pointer(pointer) => !matches!(*pointer.target.kind, Kind::Void | Kind::Function),
        Kind::Record(_) | Kind::Fields(_) => true,
        _ => false,
    };
    has_some && !is_null && !matches!(inside.place, Place::Missing(_))
}

fn summary(value: &Value<'_>) -> String {
    let mut text = show(value, Format::default(), Shown::Whole);
    if let Some((end, _)) =
        text.char_indices().nth(LONGEST_SUMMARY).filter(|_| text.starts_with('{'))
    {
        text.replace_range(end.., if value.doubt.is_some() { "... (doubtful)" } else { "..." });
    }
    text
}

/// The names that mean something in any frame of a kernel.
fn launch_names(view: &View<'_>) -> Vec<(String, String)> {
    let arguments = view.kernel_arguments().into_iter().map(|argument| {
        let expression = format!("$arg{}", argument.position);
        (argument.name.unwrap_or(expression.clone()), expression)
    });
    let built_in = ["threadIdx", "blockIdx", "blockDim", "gridDim"].into_iter();
    let built_in = built_in.filter(|name| view.evaluate(name).is_ok());
    arguments.chain(built_in.map(|name| (name.to_owned(), name.to_owned()))).collect()
}

fn registers(view: &View<'_>) -> Vec<Variable> {
    let word = |bytes: &[u8]| Format(Some('x')).apply(Scalar::Unsigned(bytes.len() as u8), bytes);
    let rows = view.registers().into_iter().map(|register| {
        let value = match &register.value {
            Ok(bytes) if bytes.len() <= 8 => word(bytes),
            Ok(bytes) => {
                format!("{{{}}}", bytes.chunks(4).map(word).collect::<Vec<_>>().join(", "))
            }
            Err(why) => format!("<{why}>"),
        };
        Variable { type_name: Some(register.class.into()), ..Variable::plain(register.name, value) }
    });
    rows.collect()
}

impl DumpThreads {
    pub(super) fn scopes_of(&mut self, dumps: &Dumps, focus: Focus) -> Vec<Scope> {
        let view = dumps.view_of(focus);
        let are_callees = !view.frames.is_empty()
            && !view.scope().is_innermost()
            && view.callers_registers().is_none();
        let registers = if are_callees { "Registers of the innermost frame" } else { "Registers" };
        let scopes = [
            Some(("Locals", "locals", Node::Locals(focus))),
            (!launch_names(&view).is_empty()).then_some((
                "Kernel",
                "arguments",
                Node::Launch(focus),
            )),
            Some((registers, "registers", Node::Registers(focus))),
        ];
        (scopes.into_iter().flatten())
            .map(|(name, hint, node)| Scope {
                name: name.into(),
                hint,
                children: self.nodes.add(node),
            })
            .collect()
    }

    pub(super) fn expression(
        &mut self,
        dumps: &Dumps,
        focus: Focus,
        text: &str,
    ) -> Result<Variable> {
        let view = dumps.view_of(focus);
        if let Some((python, term)) = view.evaluate_python(text).transpose()? {
            return Ok(self.python_row(text.to_owned(), &python, term, focus));
        }
        let value = view.evaluate(text)?;
        Ok(self.row(text.to_owned(), &value, focus, Root::Expression(text.to_owned()), Vec::new()))
    }

    fn python_row(
        &mut self,
        name: String,
        python: &python::Scope<'_>,
        term: Term,
        focus: Focus,
    ) -> Variable {
        let row = Variable::plain(name, python.show(&term, Room::LINE));
        let (type_name, has_parts) =
            (python.type_name(&term).ok(), !python.parts(&term).is_empty());
        let children = if has_parts { self.nodes.add(Node::Python(focus, term)) } else { 0 };
        Variable { type_name, children, ..row }
    }

    fn row(
        &mut self,
        name: String,
        value: &Value<'_>,
        focus: Focus,
        root: Root,
        path: Vec<u64>,
    ) -> Variable {
        let inside = inside(value);
        let node = has_parts(value, &inside).then_some(Node::Value(focus, root, path));
        Variable {
            name,
            value: summary(value),
            type_name: Some(type_of(value)),
            length: length(&inside).filter(|_| node.is_some()),
            children: node.map_or(0, |node| self.nodes.add(node)),
            memory: address(value).map(|(space, address)| Pointer {
                address,
                owner: Some(self.owners.number((Focus { frame: 0, ..focus }, space))),
            }),
        }
    }

    pub(super) fn children(
        &mut self,
        dumps: &Dumps,
        node: Node,
        page: Page,
    ) -> Result<Vec<Variable>> {
        match node {
            Node::Locals(focus) | Node::Python(focus, _) => {
                let view = dumps.view_of(focus);
                let Some(python) = view.python() else { return Ok(self.locals(&view, focus)) };
                let parts = match node {
                    Node::Python(_, term) => python.parts(&term),
                    _ => {
                        python.variables()?.into_iter().map(|(it, term)| (it.name, term)).collect()
                    }
                };
                Ok(parts
                    .into_iter()
                    .map(|(name, term)| self.python_row(name, &python, term, focus))
                    .collect())
            }
            Node::Launch(focus) => (launch_names(&dumps.view_of(focus)).into_iter())
                .map(|(name, text)| Ok(Variable { name, ..self.expression(dumps, focus, &text)? }))
                .collect(),
            Node::Registers(focus) => Ok(registers(&dumps.view_of(focus))),
            Node::Value(focus, root, path) => {
                let view = dumps.view_of(focus);
                let mut value = match &root {
                    Root::Local(index) => view.scope().variables().swap_remove(*index).value,
                    Root::Expression(text) => view.evaluate(text)?,
                };
                for step in &path {
                    let found = parts(&inside(&value), *step..step + 1);
                    value =
                        found.into_iter().find(|it| it.0 == *step).ok_or("it has no such part")?.2;
                }
                let inside = inside(&value);
                let (positions, rest) = page.of(length(&inside).unwrap_or(0));
                let rows = parts(&inside, positions).into_iter().map(|(position, name, part)| {
                    self.row(name, &part, focus, root.clone(), [&path[..], &[position]].concat())
                });
                Ok(rows.chain(rest).collect())
            }
        }
    }

    fn locals(&mut self, view: &View<'_>, focus: Focus) -> Vec<Variable> {
        let mut rows: Vec<(bool, Variable)> = Vec::new();
        let variables = view.scope().variables();
        for (index, variable) in variables.iter().enumerate() {
            // Editors tell rows apart by their names. The innermost of a name comes first.
            let name = match variables[..index].iter().filter(|it| it.name == variable.name).count()
            {
                0 => variable.name.clone(),
                depth => format!("{} (outer {depth})", variable.name),
            };
            let row = self.row(name, &variable.value, focus, Root::Local(index), Vec::new());
            rows.push((!variable.is_argument, row));
        }
        rows.sort_by_key(|(is_local, _)| *is_local);
        let why_none = view.why_no_variables().filter(|_| rows.is_empty());
        let why_none = why_none.map(|why| Variable::plain("unknown", why));
        rows.into_iter().map(|(_, row)| row).chain(why_none).collect()
    }
}
