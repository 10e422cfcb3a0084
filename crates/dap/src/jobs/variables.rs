//! The variables of a class of ranks. Each gdb keeps a variable object under one name, and a row
//! shows every value that the ranks have.

use wavetrap_debugger::Result;
use wavetrap_debugger::live::{Live, classes};
use wavetrap_vendor::engine::address;
use wavetrap_vendor::mi::{Value, quoted};

use super::{Audience, NEVER};
use crate::subject::{Handles, MOST_ROWS, Page, Pointer, Scope, Variable};

/// In one row. The rest are under it.
const MOST_VALUES: usize = 4;
/// gdb makes an object for every element of an array, whichever are asked for.
const MOST_ELEMENTS: u64 = 1 << 16;

/// What each rank said of one variable object.
type Answers = Vec<(usize, std::result::Result<Value, String>)>;

#[derive(Clone)]
enum Node {
    Locals(Audience),
    Registers(Audience),
    Object {
        audience: Audience,
        name: String,
        length: Option<u64>,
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

fn ask(live: &mut Live, audience: &Audience, command: &str) -> Answers {
    let processes = audience.processes();
    let answers = live.jobs.ask(&processes, command, &NEVER);
    processes.into_iter().zip(answers.into_iter().map(|it| it.map(|it| it.fields))).collect()
}

/// The first that is no refusal, with its process.
fn first(answers: &Answers) -> Result<(usize, &Value)> {
    let found = answers.iter().find_map(|(process, it)| Some((*process, it.as_ref().ok()?)));
    let why = answers.iter().find_map(|(_, answer)| answer.clone().err());
    found.ok_or_else(|| why.unwrap_or_default().into())
}

/// Each distinct value, with the ranks that have it.
fn values(live: &Live, answers: &Answers) -> Vec<(String, String)> {
    let text = |answer: &std::result::Result<Value, String>| match answer {
        // gdb gives no reason.
        Ok(fields) => {
            fields.text("value").filter(|it| !it.is_empty()).unwrap_or("<unreadable>").to_owned()
        }
        Err(why) => format!("<{why}>"),
    };
    let distinct = classes(answers.iter().map(|(process, answer)| (*process, text(answer))));
    distinct.into_iter().map(|(processes, text)| (live.label(&processes), text)).collect()
}

fn folded(values: &[(String, String)]) -> String {
    if let [(_, only)] = values {
        return only.clone();
    }
    let shown = values.iter().take(MOST_VALUES).map(|(ranks, value)| format!("{ranks}: {value}"));
    let more =
        (values.len() > MOST_VALUES).then(|| format!("and {} more", values.len() - MOST_VALUES));
    shown.chain(more).collect::<Vec<_>>().join("; ")
}

fn child_count(object: &Value) -> u64 {
    object.text("numchild").and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// An expression that means a variable object.
fn path(live: &mut Live, audience: &Audience, name: &str) -> Result<String> {
    let answers = ask(live, audience, &format!("-var-info-path-expression {}", quoted(name)));
    Ok(first(&answers)?.1.text("path_expr").unwrap_or_default().to_owned())
}

/// Each child that any rank has, with what it is called.
fn list(
    live: &mut Live,
    audience: &Audience,
    name: &str,
    from: u64,
    to: u64,
) -> Result<Vec<(String, Answers)>> {
    let lists = ask(
        live,
        audience,
        &format!("-var-list-children --all-values {} {from} {to}", quoted(name)),
    );
    first(&lists)?;
    let lists: Vec<(usize, Vec<&Value>)> = (lists.iter())
        .map(|(process, it)| (*process, it.iter().flat_map(|it| it.list("children")).collect()))
        .collect();
    let longest = lists.iter().map(|(_, list)| list).max_by_key(|list| list.len());
    let mut children = Vec::new();
    for (position, child) in longest.into_iter().flatten().enumerate() {
        let (name, shown) = (child.text("name"), child.text("exp").unwrap_or_default());
        // gdb puts a level of these between a C++ class and its members.
        if child.text("type").is_none() && ["public", "protected", "private"].contains(&shown) {
            children.extend(list(live, audience, name.unwrap_or_default(), 0, MOST_ROWS)?);
            continue;
        }
        let own = |list: &[&Value]| {
            let same = list.get(position).filter(|it| it.text("name") == name);
            same.map(|it| Value::clone(it)).ok_or("absent".to_owned())
        };
        children
            .push((shown.to_owned(), lists.iter().map(|(it, list)| (*it, own(list))).collect()));
    }
    Ok(children)
}

fn registers(live: &mut Live, audience: &Audience) -> Result<Vec<Variable>> {
    let names = ask(live, audience, "-data-list-register-names");
    let names: Vec<&Value> = first(&names)?.1.list("register-names").collect();
    let values = ask(live, audience, "-data-list-register-values --skip-unavailable x");
    let row = |register: &Value| match names.get(register.text("number")?.parse::<usize>().ok()?)? {
        Value::Text(name) if !name.is_empty() => {
            Some(Variable::plain(name, register.text("value")?))
        }
        _ => None,
    };
    Ok(first(&values)?.1.list("register-values").filter_map(row).collect())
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
        let objects = answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        let count = objects.map(child_count).max().unwrap_or(0);
        let length = own_value.starts_with('[').then_some(count);
        let is_text =
            type_name.is_some_and(|it| it.trim_start_matches("const ").starts_with("char ["));
        // A pretty-printer's children are not counted until they are listed.
        let is_printed = object.text("dynamic") == Some("1");
        let is_string = object.text("displayhint") == Some("string");
        if is_text
            && count <= MOST_ROWS
            && let Ok(path) = path(live, audience, own_name)
        {
            let texts =
                ask(live, audience, &format!("-data-evaluate-expression {}", quoted(&path)));
            values = self::values(live, &texts);
        }
        let is_null = values.iter().all(|(_, value)| value == "0x0");
        let node = if (count > 0 || is_printed) && !is_string && !is_null {
            Some(Node::Object { audience: audience.clone(), name: own_name.to_owned(), length })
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
        if length > MOST_ROWS && count > 0 {
            let slice = format!("({})[{}]@{count}", path(live, audience, name)?, wanted.start);
            let slice = self.create(live, audience, &slice);
            if let Some(name) = first(&slice).ok().and_then(|(_, object)| object.text("name")) {
                let elements = wanted.zip(list(live, audience, name, 0, count)?);
                return Ok(elements
                    .map(|(index, (_, answers))| (format!("[{index}]"), answers))
                    .collect());
            }
        }
        // Fortran has no such slice.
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
            Node::Locals(audience) | Node::Object { audience, .. } => audience,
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
        let (Node::Locals(audience) | Node::Registers(audience) | Node::Object { audience, .. }) =
            &node
        else {
            return Err("`assign` in the console changes a variable in some of the ranks".into());
        };
        audience.visit(live, |live| {
            let object = match &node {
                Node::Object { name: parent, length: Some(length), .. } if *length > MOST_ROWS => {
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
