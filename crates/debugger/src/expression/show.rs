//! A value as text, in gdb's notation.

use wavetrap_debuginfo::variables::{Array, Kind, Number, Place, Scalar, Value};
use wavetrap_model::Missing;

use super::containers::{self, Container, Elements, Keys, Trouble};
use super::format::{Format, escaped};

const MOST_ELEMENTS: usize = 200;
/// How many elements are looked at, since a run of equal ones counts as few.
const MOST_READ: usize = 1 << 14;
const SHORTEST_RUN: usize = 10;
const DEEPEST: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Whole,
    /// Structures and arrays as `...`.
    Brief,
}

/// With the doubt, if there is one.
pub fn show(value: &Value<'_>, format: Format, shown: Shown) -> String {
    show_noting(value, format, shown).0
}

/// With whether gdb would show less of it, or show it wrong.
pub fn show_noting(value: &Value<'_>, format: Format, shown: Shown) -> (String, bool) {
    let is_raw = format.0 == Some('r');
    let format = if is_raw { Format(None) } else { format };
    let mut printer = Printer { format, is_raw, ..Printer::default() };
    let text = printer.object(value, if shown == Shown::Brief { DEEPEST } else { 0 });
    let text = match (value.doubt.filter(|_| !text.starts_with('<')), shown) {
        (Some(doubt), Shown::Whole) => format!("{text} (doubtful: {doubt})"),
        (Some(_), Shown::Brief) => format!("{text} (doubtful)"),
        (None, _) => text,
    };
    (text, printer.is_beyond_gdb)
}

#[derive(Default)]
struct Printer {
    format: Format,
    /// Containers as the structures that they are.
    is_raw: bool,
    elements: usize,
    read: usize,
    /// The objects whose smart pointers are being followed.
    followed: Vec<i128>,
    is_beyond_gdb: bool,
}

impl Printer {
    /// A value that may be a base of the object that was meant.
    fn object(&mut self, value: &Value<'_>, depth: usize) -> String {
        let Some(whole) = (depth < DEEPEST && !self.is_raw).then(|| value.whole()).flatten() else {
            return self.value(value, depth);
        };
        self.is_beyond_gdb = true;
        match whole.value {
            Some(object) => format!("({}) {}", whole.name, self.value(&object, depth)),
            None => format!(
                "({}, of which only a base is described) {}",
                whole.name,
                self.value(value, depth)
            ),
        }
    }

    fn value(&mut self, value: &Value<'_>, depth: usize) -> String {
        self.known(value, depth).unwrap_or_else(|why| format!("<{why}>"))
    }

    fn known(&mut self, value: &Value<'_>, depth: usize) -> Result<String, Missing> {
        self.read += 1;
        if let Place::Missing(why) = &value.place {
            return Err(why.clone());
        }
        let is_plain = self.format.0.is_none();
        Ok(match &*value.kind.kind {
            Kind::Scalar(scalar) => self.format.apply(*scalar, &value.bytes()?),
            Kind::Enumeration(scalar, names) => {
                let number = value.number()?.integer();
                let name = names.iter().find(|(_, known)| *known == number).filter(|_| is_plain);
                let plain = if is_plain {
                    number.to_string()
                } else {
                    self.format.apply(*scalar, &value.bytes()?)
                };
                name.map_or(plain, |(name, _)| name.clone())
            }
            Kind::Complex(part) => {
                let (scalar, bytes) = (Scalar::Float(*part), value.bytes()?);
                let parts: Vec<String> =
                    bytes.chunks(scalar.size()).map(|it| self.format.apply(scalar, it)).collect();
                format!("{}i", parts.join(" + "))
            }
            Kind::Pointer(pointer) if pointer.is_reference => {
                self.is_beyond_gdb |= value.scope.is_fortran();
                value
                    .dereference()
                    .map(|target| self.object(&target, depth + 1))
                    .unwrap_or_default()
            }
            Kind::Pointer(_) if matches!(value.place, Place::Pointing(_)) => {
                "<synthetic pointer>".to_owned()
            }
            Kind::Pointer(_) if !is_plain => {
                self.format.apply(Scalar::Unsigned(value.kind.size as u8), &value.bytes()?)
            }
            Kind::Pointer(pointer) => {
                let target =
                    (depth < DEEPEST && !self.is_raw).then(|| value.dereference()).flatten();
                if let Some(whole) = target.and_then(|target| target.whole()) {
                    self.is_beyond_gdb = true;
                    return Ok(format!("({} *) {:#x}", whole.name, whole.address));
                }
                let space = pointer
                    .space
                    .filter(|space| !["generic", value.scope.ordinary_space()].contains(space));
                let address = format!(
                    "{}{:#x}",
                    space.map(|it| format!("{it}#")).unwrap_or_default(),
                    value.number()?.integer()
                );
                // `unsigned char *` is nearly always a buffer.
                let is_text =
                    matches!(*pointer.target.kind, Kind::Scalar(Scalar::Character { .. }))
                        && pointer.target.name.trim_start_matches("const ") == "char";
                let text = is_text.then(|| c_string(value)).flatten();
                text.map_or(address.clone(), |text| format!("{address} {text}"))
            }
            Kind::Function | Kind::Void => match value.place {
                Place::Memory { address, .. } => format!("{{{}}} {address:#x}", value.kind.name),
                _ => value.kind.name.to_string(),
            },
            Kind::Unknown(why) => return Err(why.clone()),
            _ if depth >= DEEPEST || self.read > 2 * MOST_READ => "...".to_owned(),
            Kind::Array(array) => self.array(value, array, depth)?,
            Kind::Record(_) | Kind::Fields(_) | Kind::Described(_) => {
                let Some(opened) = containers::open(value).filter(|_| !self.is_raw) else {
                    return self.record(value, depth);
                };
                self.is_beyond_gdb |= !containers::is_known_to_gdb(value);
                match opened {
                    Ok(Container::Array(all)) if !containers::is_text(value) => {
                        self.items(&all, depth + 1)?
                    }
                    Ok(container) => self.container(container, depth + 1),
                    Err(why) => self.trouble(&why),
                }
            }
        })
    }

    fn trouble(&mut self, why: &Trouble) -> String {
        self.is_beyond_gdb |= matches!(why, Trouble::Damaged(_));
        format!("<{why}>")
    }

    fn container(&mut self, container: Container<'_>, depth: usize) -> String {
        match container {
            Container::Array(held) | Container::Holding(held) | Container::Pointer(held) => {
                self.value(&held, depth)
            }
            Container::View(label, array) => {
                let extents: Vec<String> =
                    containers::extents(&array).iter().map(u64::to_string).collect();
                let label = label
                    .map(|it| format!(" \"{}\"", escaped(it.as_bytes(), '"')))
                    .unwrap_or_default();
                format!(
                    "View{label} of extents ({}) = {}",
                    extents.join(", "),
                    self.value(&array, depth)
                )
            }
            Container::Elements(elements) => self.elements(&elements, depth),
            Container::Parts(parts) => {
                let part = |(name, part): &(Option<&str>, Value<'_>)| {
                    name.map(|name| format!("{name} = ")).unwrap_or_default()
                        + &self.value(part, depth)
                };
                format!("{{{}}}", parts.iter().map(part).collect::<Vec<_>>().join(", "))
            }
            Container::Variant(index, held) => {
                format!("{{[index {index}] = {}}}", self.value(&held, depth))
            }
            Container::Empty(words) => words.to_owned(),
            Container::Owner(pointer) | Container::Cursor(pointer) => self.owner(&pointer, depth),
        }
    }

    /// `0x5010 -> {...}`
    fn owner(&mut self, pointer: &Value<'_>, depth: usize) -> String {
        self.is_beyond_gdb = true;
        let address = pointer.number().map_or(0, Number::integer);
        let target =
            pointer.dereference().filter(|it| address != 0 && !matches!(*it.kind.kind, Kind::Void));
        let Some(target) = target else { return self.value(pointer, depth) };
        if self.followed.contains(&address) {
            return format!("{address:#x} -> <a cycle>");
        }
        self.followed.push(address);
        let text = self.object(&target, depth);
        self.followed.pop();
        format!("{address:#x} -> {text}")
    }

    fn elements(&mut self, elements: &Elements<'_>, depth: usize) -> String {
        let (mut runs, mut all) = (Runs::default(), elements.from(0));
        let is_whole = loop {
            let before = self.elements;
            let text = match all.next() {
                None => break true,
                Some(_) if self.is_full() => break false,
                Some(Err(why)) => self.trouble(&why),
                Some(Ok(element)) => {
                    let key =
                        (elements.keys == Keys::Map).then(|| element.member("first")).flatten();
                    match key.and_then(|key| Some((key, element.member("second")?))) {
                        Some((key, value)) => {
                            format!("[{}] = {}", self.value(&key, depth), self.value(&value, depth))
                        }
                        None => self.value(&element, depth),
                    }
                }
            };
            self.elements = if runs.add(text) { self.elements + 1 } else { before };
        };
        runs.text(is_whole)
    }

    fn is_full(&self) -> bool {
        self.elements >= MOST_ELEMENTS || self.read >= MOST_READ
    }

    fn record(&mut self, value: &Value<'_>, depth: usize) -> Result<String, Missing> {
        if value.kind.is_incomplete() {
            return Err(wavetrap_debuginfo::variables::undescribed());
        }
        let mut parts = Vec::new();
        for member in value.members() {
            if self.read > MOST_READ {
                parts.push("...".to_owned());
                break;
            }
            // gdb shows the address of a Fortran component that is a string of deferred length.
            self.is_beyond_gdb |= member.is_deferred;
            let text = self.value(&member.value, depth + 1);
            parts.push(match member.name {
                Some(name) if member.is_base => format!("<{name}> = {text}"),
                Some(name) => format!("{name} = {text}"),
                None => text,
            });
        }
        Ok(format!("{{{}}}", parts.join(", ")))
    }

    fn array(
        &mut self,
        value: &Value<'_>,
        array: &Array<'_>,
        depth: usize,
    ) -> Result<String, Missing> {
        let Some(count) = array.count else {
            let Place::Memory { address, .. } = value.place else {
                return Err(Missing::OptimizedOut);
            };
            return Ok(format!("{address:#x} <length unknown>"));
        };
        let is_text = matches!(*array.element.kind, Kind::Scalar(Scalar::Character { .. }))
            && !array.element.name.contains("int8");
        if let Some(bytes) = value
            .scope
            .read(&value.place, count.min(MOST_ELEMENTS as u64))
            .ok()
            .filter(|_| is_text && self.format.0.is_none())
        {
            let end = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            return Ok(format!(
                "\"{}\"{}",
                escaped(&bytes[..end], '"'),
                if count > bytes.len() as u64 { "..." } else { "" }
            ));
        }
        if let Some(text) = wide_text(value, array, count).filter(|_| self.format.0.is_none()) {
            return Ok(text);
        }
        self.items(value, depth)
    }

    fn items(&mut self, value: &Value<'_>, depth: usize) -> Result<String, Missing> {
        let Kind::Array(array @ Array { count: Some(count), .. }) = &*value.kind.kind else {
            return self.known(value, depth);
        };
        let count = *count;
        // gdb gives every element the allocatable components of the first.
        self.is_beyond_gdb |=
            matches!(*array.element.kind, Kind::Record(_)) && value.scope.is_fortran();
        let (mut runs, mut done) = (Runs::default(), 0);
        while done < count && !self.is_full() {
            let Some(element) = value.element(array.first.wrapping_add(done.cast_signed())) else {
                break;
            };
            let before = self.elements;
            let text = self.value(&element, depth + 1);
            self.elements = if runs.add(text) { self.elements + 1 } else { before };
            done += 1;
        }
        Ok(match &runs.0[..] {
            [(text, _)] if text.starts_with('<') && done == count => text.clone(),
            _ => runs.text(done == count),
        })
    }
}

/// Elements, with equal neighbours counted.
#[derive(Default)]
struct Runs(Vec<(String, usize)>);

impl Runs {
    /// Returns whether the text grows by it.
    fn add(&mut self, text: String) -> bool {
        match self.0.last_mut().filter(|(last, _)| *last == text) {
            Some((_, length)) => *length += 1,
            None => self.0.push((text, 1)),
        }
        self.0.last().is_some_and(|(_, length)| *length < SHORTEST_RUN)
    }

    fn text(self, is_whole: bool) -> String {
        let run = |(text, length): (String, usize)| match length {
            SHORTEST_RUN.. => format!("{text} <repeats {length} times>"),
            _ => vec![text; length].join(", "),
        };
        let parts: Vec<String> = self.0.into_iter().map(run).collect();
        format!("{{{}{}}}", parts.join(", "), if is_whole { "" } else { "..." })
    }
}

fn wide_text(value: &Value<'_>, array: &Array<'_>, count: u64) -> Option<String> {
    let prefixes = [("wchar_t", 'L'), ("char16_t", 'u'), ("char32_t", 'U')];
    let (_, prefix) = prefixes.into_iter().find(|(name, _)| *name == &*array.element.name)?;
    let (scalar, shown) = (array.element.as_scalar()?, count.min(MOST_ELEMENTS as u64));
    let bytes = value.scope.read(&value.place, shown * scalar.size() as u64).ok()?;
    let letters =
        bytes.chunks(scalar.size()).map(|it| char::from_u32(scalar.decode(it).integer() as u32));
    let text: String = letters.collect::<Option<_>>()?;
    let text = escaped(text.trim_end_matches('\0').as_bytes(), '"');
    Some(format!("{prefix}\"{text}\"{}", if shown < count { "..." } else { "" }))
}

/// The text that a pointer points to, in quotes, if its start can be read.
fn c_string(pointer: &Value<'_>) -> Option<String> {
    let bytes =
        (0..MOST_ELEMENTS as i64).map_while(|index| pointer.element(index)?.bytes().ok()?.pop());
    let bytes: Vec<u8> = bytes.collect();
    let end = bytes.iter().position(|byte| *byte == 0);
    let text = escaped(&bytes[..end.unwrap_or(bytes.len())], '"');
    (!bytes.is_empty()).then(|| format!("\"{text}\"{}", if end.is_some() { "" } else { "..." }))
}
