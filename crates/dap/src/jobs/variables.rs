//! The variables of a class of ranks, as a tree. A row shows every value that the ranks have.

use wavetrap_debugger::Result;
use wavetrap_debugger::live::{Live, classes};
use wavetrap_vendor::engine::address;
use wavetrap_vendor::mi::{Value, quoted};

use super::fortran::Shape;
use super::objects::{Answers, ask, child_count, first, folded, list, path, registers, values};
use super::{Audience, NEVER};
use crate::subject::{Handles, MOST_ROWS, Page, Pointer, Scope, Variable};

/// gdb makes an object for every element of an array, whichever are asked for.
const MOST_ELEMENTS: u64 = 1 << 16;

/// An array of so many is listed through slices.
const MANY: u64 = MOST_ROWS + 1;

#[derive(Clone)]
enum Node {
    Locals(Audience),
    Registers(Audience),
    Object {
        audience: Audience,
        name: String,
        length: Option<u64>,
    },
    Fortran {
        audience: Audience,
        name: String,
        shape: Shape,
    },
    /// The values of a number that differs, each with its ranks.
    Values(Vec<(String, String)>),
}

#[derive(Default)]
pub struct Tree {
    nodes: Handles<Node>,
    /// Each process and name that is yet to be deleted.
    objects: Vec<(usize, String)>,
    made: u64,
}

impl Tree {
    /// A gdb whose rank is running is left for another time.
    pub fn forget(&mut self, live: &mut Live) {
        self.nodes.forget();
        self.objects.retain(|(process, _)| !live.jobs.processes[*process].is_gone());
        let idle =
            self.objects.extract_if(.., |(process, _)| live.jobs.processes[*process].is_stopped());
        let commands: Vec<_> =
            idle.map(|(process, name)| (process, format!("-var-delete {name}"))).collect();
        live.jobs.ask_each(&commands, &NEVER);
    }

    pub(super) fn scopes(&mut self, live: &Live, audience: Audience) -> Vec<Scope> {
        let mut scope = |title: &str, hint, audience: Audience, node: fn(Audience) -> Node| Scope {
            name: format!("{title} of {}", live.label(&audience.processes())),
            hint,
            children: self.nodes.add(node(audience)),
        };
        vec![
            scope("Locals", "locals", audience.clone(), Node::Locals),
            scope("Registers", "registers", audience.first(), Node::Registers),
        ]
    }

    fn create(&mut self, live: &mut Live, audience: &Audience, expression: &str) -> Answers {
        if self.objects.is_empty() {
            let all = live.members(&live.all());
            let stopped: Vec<usize> =
                all.into_iter().filter(|it| live.jobs.processes[*it].is_stopped()).collect();
            live.jobs.ask(&stopped, "-enable-pretty-printing", &NEVER);
        }
        self.made += 1;
        let name = format!("editor{}", self.made);
        self.objects
            .extend(audience.processes().into_iter().map(|process| (process, name.clone())));
        ask(live, audience, &format!("-var-create {name} * {}", quoted(expression)))
    }

    pub(super) fn evaluate(
        &mut self,
        live: &mut Live,
        audience: &Audience,
        text: &str,
    ) -> Result<Variable> {
        audience.visit(live, |live| {
            let answers = self.create(live, audience, text);
            if first(&answers).is_err() {
                // All that gdb has said so far is that it made no object.
                first(&ask(
                    live,
                    &audience.first(),
                    &format!("-data-evaluate-expression {}", quoted(text)),
                ))?;
                first(&answers)?;
            }
            Ok(self.row(live, audience, text.to_owned(), &answers))
        })
    }

    fn row(
        &mut self,
        live: &mut Live,
        audience: &Audience,
        name: String,
        answers: &Answers,
    ) -> Variable {
        let mut values = values(live, answers);
        let Ok((process, object)) = first(answers) else {
            return Variable::plain(name, folded(&values));
        };
        let (own_name, type_name) = (object.text("name").unwrap_or_default(), object.text("type"));
        let own_value = object.text("value").unwrap_or_default();
        let objects = || answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        let shapes = objects().filter_map(|it| Shape::of_type(it.text("type")?));
        let shape = shapes.max_by_key(Shape::length);
        let count =
            shape.as_ref().map(Shape::length).or(objects().map(child_count).max()).unwrap_or(0);
        let length = own_value.starts_with('[').then_some(count);
        let starts =
            |with| type_name.is_some_and(|it| it.trim_start_matches("const ").starts_with(with));
        // An object's own value for these is only a count.
        if length.is_some() && (shape.is_some() || starts("char [") || starts("character")) {
            values = match path(live, audience, own_name).ok().filter(|_| count <= MOST_ROWS) {
                Some(path) => {
                    let command = format!("-data-evaluate-expression {}", quoted(&path));
                    let texts = ask(live, audience, &command);
                    self::values(live, &texts)
                }
                None => vec![(String::new(), "{...}".to_owned())],
            };
        }
        // A pretty-printer's children are not counted until they are listed.
        let is_printed = object.text("dynamic") == Some("1");
        let is_string = object.text("displayhint") == Some("string");
        let is_null = values.iter().all(|(_, value)| value == "0x0");
        let node = if (count > 0 || is_printed) && !is_string && !is_null {
            let (audience, name) = (audience.clone(), own_name.to_owned());
            Some(match shape {
                Some(shape) => Node::Fortran { audience, name, shape },
                None => Node::Object { audience, name, length },
            })
        } else {
            (values.len() > 1).then(|| Node::Values(values.clone()))
        };
        let pointee = own_value.trim_start_matches('@').split([' ', ':']).next().and_then(address);
        Variable {
            name,
            value: folded(&values),
            type_name: type_name.map(str::to_owned),
            length: length.filter(|length| *length > 0),
            children: node.map_or(0, |node| self.nodes.add(node)),
            memory: pointee.map(|address| Pointer { address, owner: Some(process) }),
        }
    }

    fn locals(&mut self, live: &mut Live, audience: &Audience) -> Result<Vec<(String, Answers)>> {
        let listed = ask(live, &audience.first(), "-stack-list-variables --no-values");
        let mut all: Vec<&Value> = first(&listed)?.1.list("variables").collect();
        all.sort_by_key(|variable| variable.text("arg").is_none());
        // Of several with one name, an expression reaches only the innermost.
        let names = classes(all.iter().filter_map(|variable| Some((0, variable.text("name")?))));
        Ok(names
            .into_iter()
            .map(|(_, name)| (name.to_owned(), self.create(live, audience, name)))
            .collect())
    }

    fn elements(
        &mut self,
        live: &mut Live,
        audience: &Audience,
        name: &str,
        length: u64,
        wanted: std::ops::Range<u64>,
    ) -> Result<Vec<(String, Answers)>> {
        let count = wanted.end - wanted.start;
        if length >= MANY && count > 0 {
            let slice = format!("({})[{}]@{count}", path(live, audience, name)?, wanted.start);
            let slice = self.create(live, audience, &slice);
            if let Some(name) = first(&slice).ok().and_then(|(_, object)| object.text("name")) {
                let elements = wanted.zip(list(live, audience, name, 0, count)?);
                return Ok(elements
                    .map(|(index, (_, answers))| (format!("[{index}]"), answers))
                    .collect());
            }
        }
        // Only C and C++ have such a slice.
        if length > MOST_ELEMENTS {
            return Err(format!("it has {length} elements; watch a section of it").into());
        }
        let elements = list(live, audience, name, wanted.start, wanted.end)?.into_iter();
        Ok(elements.map(|(index, answers)| (format!("[{index}]"), answers)).collect())
    }

    pub fn children(
        &mut self,
        live: &mut Live,
        handle: usize,
        page: Page,
    ) -> Result<Vec<Variable>> {
        let node = self.nodes.get(handle)?.clone();
        let audience = match &node {
            Node::Values(values) => {
                return Ok(values
                    .iter()
                    .map(|(ranks, value)| Variable::plain(ranks, value))
                    .collect());
            }
            Node::Registers(audience) => {
                return audience.visit(live, |live| registers(live, audience));
            }
            Node::Locals(audience)
            | Node::Object { audience, .. }
            | Node::Fortran { audience, .. } => audience,
        };
        audience.visit(live, |live| {
            let (children, rest) = match &node {
                Node::Object { name, length: Some(length), .. } => {
                    let (wanted, rest) = page.of(*length);
                    (self.elements(live, audience, name, *length, wanted)?, rest)
                }
                Node::Object { name, .. } => {
                    let mut children = list(live, audience, name, 0, MOST_ROWS + 1)?;
                    let has_more = children.len() as u64 > MOST_ROWS;
                    children.truncate(MOST_ROWS as usize);
                    (children, has_more.then(|| Variable::plain("...", "more follow")))
                }
                Node::Fortran { name, shape, .. } => {
                    let (array, (wanted, rest)) =
                        (path(live, audience, name)?, page.of(shape.length()));
                    let elements = wanted.map(|position| shape.subscripts(position)).map(|at| {
                        let answers = self.create(live, audience, &format!("({array}){at}"));
                        (at, answers)
                    });
                    (elements.collect(), rest)
                }
                _ => (self.locals(live, audience)?, None),
            };
            let rows = children
                .into_iter()
                .map(|(name, answers)| self.row(live, audience, name, &answers));
            Ok(rows.chain(rest).collect())
        })
    }

    /// In every rank of the class. Returns the new value.
    pub fn assign(
        &mut self,
        live: &mut Live,
        parent: usize,
        name: &str,
        value: &str,
    ) -> Result<String> {
        let node = self.nodes.get(parent)?.clone();
        let (Node::Locals(audience)
        | Node::Registers(audience)
        | Node::Object { audience, .. }
        | Node::Fortran { audience, .. }) = &node
        else {
            return Err("`assign` in the console changes a variable in some of the ranks".into());
        };
        audience.visit(live, |live| {
            let object = match &node {
                Node::Object { name: parent, length: Some(MANY..), .. }
                | Node::Fortran { name: parent, .. } => {
                    let element = format!("({}){name}", path(live, audience, parent)?);
                    self.create(live, audience, &element)
                }
                Node::Object { name: parent, .. } => {
                    let mut children = list(live, audience, parent, 0, MOST_ROWS)?.into_iter();
                    let child =
                        children.find(|(known, _)| known == name || format!("[{known}]") == name);
                    child.ok_or(format!("there is no `{name}` here"))?.1
                }
                Node::Registers(_) => self.create(live, audience, &format!("${name}")),
                _ => self.create(live, audience, name),
            };
            let object = quoted(first(&object)?.1.text("name").unwrap_or_default());
            let answers = ask(live, audience, &format!("-var-assign {object} {}", quoted(value)));
            first(&answers)?;
            Ok(folded(&values(live, &answers)))
        })
    }
}
