//! A value as `repr` writes it. A class's own `__repr__` is not run, so its objects show what they store.

use std::fmt::Write;

use wavetrap_debuginfo::python::{Array, Class, Content, Unreadable};

use super::{Scope, Term};

const DEEPEST: usize = 12;
/// Of a string within another value.
const LONGEST_INNER_TEXT: u64 = 200;

/// How much of a value is shown.
#[derive(Clone, Copy)]
pub struct Room {
    /// In all of its collections together.
    items: u64,
    characters: u64,
    /// Objects within objects.
    levels: usize,
    of_arrays: u64,
}

impl Room {
    /// For one that was asked for.
    pub const WHOLE: Self = Self { items: 200, characters: 4096, levels: 3, of_arrays: 64 };
    /// For one of a list.
    pub const LINE: Self =
        Self { items: 32, characters: LONGEST_INNER_TEXT, levels: 1, of_arrays: 8 };
}

pub fn show(scope: &Scope<'_>, term: &Term, room: Room) -> String {
    Writer { scope, room, within: Vec::new() }.term(term)
}

struct Writer<'w> {
    scope: &'w Scope<'w>,
    /// What is left.
    room: Room,
    /// The objects that are being written.
    within: Vec<u64>,
}

fn float(real: f64) -> String {
    match format!("{real:?}").to_lowercase().split_once('e') {
        Some((digits, exponent)) => format!("{digits}e{:+03}", exponent.parse().unwrap_or(0)),
        None => format!("{real:?}").to_lowercase(),
    }
}

fn text(points: &[u32], length: u64, is_bytes: bool) -> String {
    let has = |quote: char| points.contains(&quote.into());
    let quote = if has('\'') && !has('"') { '"' } else { '\'' };
    let mut text = format!("{}{quote}", if is_bytes { "b" } else { "" });
    for &point in points {
        match char::from_u32(point).filter(|it| it.is_ascii() || !is_bytes) {
            Some(letter @ ('\n' | '\r' | '\t' | '\\')) => text.extend(letter.escape_default()),
            Some(letter) if letter == quote => text.extend(['\\', quote]),
            Some(letter) if !letter.is_control() => text.push(letter),
            _ if point < 0x100 => drop(write!(text, "\\x{point:02x}")),
            _ => drop(write!(text, "\\u{point:04x}")),
        }
    }
    text.push(quote);
    if length > points.len() as u64 { format!("{text}... ({length} in all)") } else { text }
}

impl Writer<'_> {
    fn term(&mut self, term: &Term) -> String {
        match term {
            Term::Object(object) => self.object(*object).unwrap_or_else(|why| format!("<{why}>")),
            Term::None => "None".to_owned(),
            Term::Bool(truth) => if *truth { "True" } else { "False" }.to_owned(),
            Term::Integer(integer) => integer.to_string(),
            Term::Float(real) => float(*real),
            Term::Text(all) => {
                let points: Vec<u32> =
                    all.chars().map(u32::from).take(self.room.characters as usize).collect();
                text(&points, all.chars().count() as u64, false)
            }
            Term::Tuple(items) => self.tuple(items, items.len() as u64),
            Term::List(items) => format!("[{}]", self.list(items, items.len() as u64, Self::term)),
            Term::Array(array) => {
                self.array(if array.device.is_some() { "Tensor" } else { "ndarray" }, array)
            }
            Term::Word(word) => word.clone(),
        }
    }

    /// As many as there is room for, of a collection of `length`.
    fn list<T>(
        &mut self,
        items: &[T],
        length: u64,
        write: impl Fn(&mut Self, &T) -> String,
    ) -> String {
        let mut parts = Vec::new();
        for item in items {
            let Some(left) = self.room.items.checked_sub(1) else { break };
            self.room.items = left;
            parts.push(write(self, item));
        }
        parts.extend((length > parts.len() as u64).then(|| format!("... ({length} in all)")));
        parts.join(", ")
    }

    fn tuple(&mut self, items: &[Term], length: u64) -> String {
        format!("({}{})", self.list(items, length, Self::term), if length == 1 { "," } else { "" })
    }

    fn object(&mut self, object: u64) -> Result<String, Unreadable> {
        let characters =
            if self.within.is_empty() { self.room.characters } else { LONGEST_INNER_TEXT };
        let (class, content) = self.scope.heap.read(object, characters)?;
        if self.within.contains(&object) || self.within.len() == DEEPEST {
            return Ok(match content {
                Content::List(..) => "[...]".to_owned(),
                Content::Dict(..) => "{...}".to_owned(),
                _ => "...".to_owned(),
            });
        }
        self.within.push(object);
        let text = self.content(object, &class, content);
        self.within.pop();
        text
    }

    fn content(
        &mut self,
        object: u64,
        class: &Class,
        content: Content,
    ) -> Result<String, Unreadable> {
        let terms = |items: Vec<u64>| items.into_iter().map(Term::Object).collect::<Vec<_>>();
        let name = class.name.rsplit('.').next().unwrap_or_default();
        let (usual, text) = match content {
            Content::None => return Ok(self.term(&Term::None)),
            Content::Bool(truth) => return Ok(self.term(&Term::Bool(truth))),
            Content::Integer(integer) => ("int", integer.to_string()),
            Content::Huge(digits) => ("int", digits),
            Content::Float(real) => ("float", float(real)),
            Content::Complex(real, imaginary) => {
                let [real, imaginary] =
                    [real, imaginary].map(|it| float(it).trim_end_matches(".0").to_owned());
                let sign = if imaginary.starts_with('-') { "" } else { "+" };
                (
                    "complex",
                    if real == "0" {
                        format!("{imaginary}j")
                    } else {
                        format!("({real}{sign}{imaginary}j)")
                    },
                )
            }
            Content::Text(points, length) => ("str", text(&points, length, false)),
            Content::Bytes(bytes, length) => {
                ("bytes", text(&bytes.into_iter().map(u32::from).collect::<Vec<_>>(), length, true))
            }
            Content::List(items, length) => {
                ("list", format!("[{}]", self.list(&terms(items), length, Self::term)))
            }
            Content::Tuple(items, length) => {
                let fields =
                    if name == "tuple" { Vec::new() } else { self.scope.fields(class.address) };
                if !fields.is_empty() && fields.len() == items.len() {
                    return Ok(self.record(name, fields.into_iter().zip(items).collect()));
                }
                ("tuple", self.tuple(&terms(items), length))
            }
            Content::Set(_, 0) => return Ok(format!("{name}()")),
            Content::Set(items, length) => {
                ("set", format!("{{{}}}", self.list(&terms(items), length, Self::term)))
            }
            Content::Dict(items, length) => {
                let item = |writer: &mut Self, (key, value): &(u64, u64)| {
                    format!(
                        "{}: {}",
                        writer.term(&Term::Object(*key)),
                        writer.term(&Term::Object(*value))
                    )
                };
                ("dict", format!("{{{}}}", self.list(&items, length, item)))
            }
            Content::Array(array) => return Ok(self.array(name, &array)),
            Content::Named("function", name) => return Ok(format!("<function {name}>")),
            Content::Named(kind, name) => return Ok(format!("<{kind} '{name}'>")),
            Content::Exception(arguments) => {
                let arguments = self.term(&Term::Object(arguments));
                return Ok(format!(
                    "{name}{}",
                    arguments.strip_suffix(",)").map_or(arguments.clone(), |it| format!("{it})"))
                ));
            }
            Content::Other => {
                let file = class.name.starts_with("_io.").then(|| self.file_name(object)).flatten();
                let Some(file) = file else { return self.instance(object, name) };
                return Ok(format!("<{} name={}>", class.name, self.term(&file)));
            }
        };
        if class.name == usual || class.name.starts_with("numpy.") {
            return Ok(text);
        }
        Ok(self.member_of_enumeration(object, name).unwrap_or(format!("{name}({text})")))
    }

    /// An open file is up to three objects, one around the other, and the innermost has the name.
    fn file_name(&self, object: u64) -> Option<Term> {
        let inner = |file, name| self.scope.attribute(&file, name).unwrap_or(file);
        self.scope
            .attribute(&["buffer", "raw"].into_iter().fold(Term::Object(object), inner), "name")
            .ok()
    }

    fn member_of_enumeration(&mut self, object: u64, class: &str) -> Option<String> {
        let attributes = self.scope.heap.attributes(object).ok()?;
        let named = |name: &str| attributes.iter().find(|it| it.0 == name).map(|it| it.1);
        let (name, value) = (self.scope.heap.name(named("_name_")?).ok()?, named("_value_")?);
        Some(format!("<{class}.{name}: {}>", self.term(&Term::Object(value))))
    }

    /// Without its address, which would tell equal objects of different ranks apart.
    fn instance(&mut self, object: u64, class: &str) -> Result<String, Unreadable> {
        if let Some(member) = self.member_of_enumeration(object, class) {
            return Ok(member);
        }
        let mut attributes = self.scope.heap.attributes(object)?;
        attributes.retain(|(name, _)| !name.starts_with("__"));
        if let Some(parts) = self.parts_of_module(&attributes) {
            attributes = parts;
        }
        match self.room.levels {
            _ if attributes.is_empty() => Ok(format!("<{class} object>")),
            0 => Ok(format!("{class}(...)")),
            levels => {
                self.room.levels -= 1;
                let text = self.record(class, attributes);
                self.room.levels = levels;
                Ok(text)
            }
        }
    }

    /// A `torch.nn.Module` has its parameters and layers in tables, among a dozen of hooks.
    fn parts_of_module(&self, attributes: &[(String, u64)]) -> Option<Vec<(String, u64)>> {
        let mut parts: Vec<_> =
            attributes.iter().filter(|it| !it.0.starts_with('_')).cloned().collect();
        for table in super::operations::OF_MODULES {
            let (_, table) = attributes.iter().find(|it| it.0 == table)?;
            parts.extend(self.scope.heap.entries(*table).ok()?);
        }
        Some(parts)
    }

    fn record(&mut self, class: &str, fields: Vec<(String, u64)>) -> String {
        let field = |writer: &mut Self, (name, value): &(String, u64)| {
            format!("{name}={}", writer.term(&Term::Object(*value)))
        };
        format!("{class}({})", self.list(&fields, fields.len() as u64, field))
    }

    fn array(&mut self, class: &str, array: &Array) -> String {
        let shape: Vec<String> = array.shape.iter().map(u64::to_string).collect();
        let mut text = format!(
            "{class}(shape=({}{}), dtype={}",
            shape.join(", "),
            if shape.len() == 1 { "," } else { "" },
            array.dtype
        );
        text.extend(array.device.as_ref().map(|device| format!(", device={device}")));
        if array.elements.is_some() {
            let mut left =
                if self.within.len() > 1 { Room::LINE.of_arrays } else { self.room.of_arrays };
            text += &format!(", data={}", self.elements(array, &mut left));
        }
        text + ")"
    }

    fn elements(&mut self, array: &Array, left: &mut u64) -> String {
        let unknown = |_| "<not in the dump>".to_owned();
        let Some(&count) = array.shape.first() else {
            return self.scope.item(array).map_or_else(unknown, |item| self.term(&item));
        };
        let mut rows = Vec::new();
        while (rows.len() as u64) < count && *left > 0 {
            let before = *left;
            rows.push(match self.scope.row(array.clone(), rows.len() as i128) {
                Ok(Term::Array(row)) => self.elements(&row, left),
                item => item.map_or_else(unknown, |item| self.term(&item)),
            });
            *left = (*left).min(before - 1);
        }
        rows.extend(((rows.len() as u64) < count).then(|| "...".to_owned()));
        format!("[{}]", rows.join(", "))
    }
}
