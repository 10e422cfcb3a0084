//! Finding an address among the code objects of one file.
//!
//! An address may fit several. It is answered if they all say the same, and never by picking one.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;

use wavetrap_binary::Bytes;
use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_model::{Frame, HOST};
use wavetrap_vendor::{DeviceCode, Function, InputFile};

use crate::vendors::VENDORS;

/// How many choices an error spells out.
const MOST_NAMED: usize = 8;

pub struct Object {
    /// From 1, in the order of the file.
    pub number: usize,
    pub label: String,
    is_host: bool,
    code: Box<dyn DeviceCode>,
    index: OnceCell<Index>,
}

struct Index {
    functions: Vec<Function>,
    /// By symbol and by demangled name.
    by_name: HashMap<String, Vec<usize>>,
}

impl Object {
    /// The features after a colon, as in `gfx90a:xnack-`, may be left out.
    fn is_called(&self, target: &str) -> bool {
        let chip = self.label.split(':').next().unwrap_or_default();
        [&self.label, chip].iter().any(|name| name.eq_ignore_ascii_case(target))
            || target.parse() == Ok(self.number)
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let functions = self.code.functions();
            let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
            for (at, function) in functions.iter().enumerate() {
                by_name.entry(function.symbol.clone()).or_default().push(at);
                if function.name != function.symbol {
                    by_name.entry(function.name.clone()).or_default().push(at);
                }
            }
            Index { functions, by_name }
        })
    }

    /// An exact symbol leaves no doubt, even if other symbols demangle to it.
    fn named(&self, name: &str) -> Vec<&Function> {
        let Index { functions, by_name } = self.index();
        let found = by_name.get(name).into_iter().flatten().map(|at| &functions[*at]);
        let (exact, demangled): (Vec<_>, Vec<_>) = found.partition(|it| it.symbol == name);
        if exact.is_empty() { demangled } else { exact }
    }

    /// Without the sections, which can be asked for too.
    pub fn listed_functions(&self) -> Vec<&Function> {
        self.index().functions.iter().filter(|it| !it.symbol.starts_with('.')).collect()
    }
}

pub struct Objects {
    objects: Vec<Object>,
    unreadable: Vec<String>,
}

pub struct Answer {
    /// Empty if the address is in no code.
    pub frames: Vec<Frame>,
    /// The labels of the code objects that give this answer.
    pub targets: Vec<String>,
    /// Why it has no line, with the remedy.
    pub remark: Option<String>,
}

/// What one code object says.
struct Reading<'a> {
    object: &'a Object,
    frames: Vec<Frame>,
}

impl Objects {
    pub fn open(path: &Path, target: Option<&str>) -> Result<Self, String> {
        let bytes = Bytes::open(path).map_err(|error| format!("cannot read it: {error}"))?;
        if Header::parse(&bytes).is_some_and(|header| header.file_type == ET_CORE) {
            return Err("it is a dump, not a code object; use `wavetrap explain`".into());
        }
        let file = InputFile { path: path.to_owned(), bytes };
        let (mut objects, mut unreadable) = (Vec::new(), Vec::new());
        for vendor in VENDORS {
            for code in vendor.code_objects(&file) {
                match code {
                    Ok(code) => objects.push(Object {
                        number: objects.len() + 1,
                        label: code.label(),
                        is_host: vendor.name() == HOST,
                        code,
                        index: OnceCell::new(),
                    }),
                    Err(cause) => unreadable.push(cause),
                }
            }
        }
        if objects.is_empty() {
            let no_code = "it holds no code of a known kind; give a program, a library, an object \
                           file, or a vendor's code object or bundle";
            return Err(unreadable.into_iter().next().unwrap_or_else(|| no_code.into()));
        }
        if let Some(target) = target {
            let labels = some_of(objects.iter().map(|object| object.label.clone()));
            objects.retain(|object| object.is_called(target));
            if objects.is_empty() {
                return Err(format!("it has no target `{target}`, only {labels}"));
            }
        }
        Ok(Self { objects, unreadable })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter()
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let found = self.iter().flat_map(|object| object.code.problems());
        self.unreadable.iter().cloned().chain(found)
    }

    pub fn answer(&self, query: &str) -> Result<Answer, String> {
        let mut readings = match parse(query)? {
            (Some(name), offset) => self.in_function(name, offset)?,
            (None, address) => self.at_address(address),
        };
        readings.retain(|reading| !reading.frames.is_empty());
        let Some(first) = readings.first() else {
            let remark = Some(format!("{query} is in none of its functions"));
            return Ok(Answer { frames: Vec::new(), targets: Vec::new(), remark });
        };
        if !readings.iter().all(|other| same_lines(&first.frames, &other.frames)) {
            return Err(ambiguity(query, &readings));
        }
        let remark = first.frames.iter().all(|frame| frame.file.is_none()).then(|| {
            let function = first.frames.last().and_then(|frame| frame.function.as_deref());
            let (function, option) = (function.unwrap_or(query), first.object.code.line_option());
            format!("`{function}` has no source lines; rebuild it with {option}")
        });
        let targets = distinct(readings.iter().map(|reading| reading.object.label.clone()));
        Ok(Answer { frames: first.frames.clone(), targets, remark })
    }

    fn at_address(&self, address: u64) -> Vec<Reading<'_>> {
        let places = self.iter().flat_map(|object| {
            object.code.addresses(address).into_iter().map(move |address| (object, address))
        });
        places.map(|(object, at)| Reading { object, frames: object.code.frames(at) }).collect()
    }

    fn in_function(&self, name: &str, offset: u64) -> Result<Vec<Reading<'_>>, String> {
        let search = |on_host: bool| -> Vec<(&Object, &Function)> {
            let objects = self.iter().filter(|object| object.is_host == on_host);
            objects
                .flat_map(|it| it.named(name).into_iter().map(move |found| (it, found)))
                .collect()
        };
        // A kernel has a stub of the same name on the host, which is not what is meant.
        let found = Some(search(false)).filter(|it| !it.is_empty()).unwrap_or_else(|| search(true));
        let longest = found.iter().map(|(_, function)| function.size).max();
        let longest =
            longest.ok_or_else(|| format!("it has no function `{name}`; --list shows them"))?;
        let within = found.into_iter().filter(|(_, it)| it.size == 0 || offset < it.size);
        let readings: Vec<_> = within
            .filter_map(|(object, function)| {
                Some(Reading {
                    object,
                    frames: object.code.frames(function.address.checked_add(offset)?),
                })
            })
            .collect();
        if readings.is_empty() {
            return Err(format!(
                "`{name}` has only {longest:#x} bytes, so offset {offset:#x} is from another build"
            ));
        }
        Ok(readings)
    }
}

/// A name and an offset, or no name and an address. gdb prints offsets in decimal.
fn parse(query: &str) -> Result<(Option<&str>, u64), String> {
    let hex =
        |text: &str| u64::from_str_radix(text.to_ascii_lowercase().strip_prefix("0x")?, 16).ok();
    let is_number = |text: &str| text.starts_with(|first: char| first.is_ascii_digit());
    let parsed = match query.rsplit_once('+').filter(|(_, offset)| is_number(offset.trim())) {
        Some((name, offset)) => {
            hex(offset.trim()).or(offset.trim().parse().ok()).map(|it| (Some(name.trim()), it))
        }
        None if is_number(query) => hex(query).map(|address| (None, address)),
        None => Some((Some(query), 0)),
    };
    parsed.ok_or_else(|| format!("`{query}` is no address; write 0xADDR or SYMBOL+0xOFFSET"))
}

fn same_lines(one: &[Frame], other: &[Frame]) -> bool {
    fn line(frame: &Frame) -> (&Option<String>, &Option<String>, Option<u32>) {
        (&frame.function, &frame.file, frame.line)
    }
    one.iter().map(line).eq(other.iter().map(line))
}

fn ambiguity(query: &str, readings: &[Reading<'_>]) -> String {
    let first = readings[0].object;
    if readings.iter().any(|reading| reading.object.label != first.label) {
        let labels = some_of(readings.iter().map(|reading| reading.object.label.clone()));
        return format!("{query} differs between {labels}; choose with --target");
    }
    let symbols = distinct(readings.iter().filter_map(|reading| {
        let frame = reading.frames.last()?;
        frame.symbol.clone().or(frame.function.clone())
    }));
    if symbols.len() > 1 {
        let symbols = some_of(symbols.into_iter());
        return format!("{query} could be in {symbols}; write SYMBOL+0xOFFSET with one of those");
    }
    let numbers = some_of(readings.iter().map(|reading| reading.object.number.to_string()));
    if readings.iter().all(|reading| reading.object.number == first.number) {
        return format!("{query} could be in several functions of one name; write 0xADDR");
    }
    format!("{query} differs between code objects {numbers}; choose with --target")
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

fn some_of(names: impl Iterator<Item = String>) -> String {
    let names = distinct(names);
    match names.len().checked_sub(MOST_NAMED) {
        Some(rest @ 1..) => format!("{} and {rest} more", names[..MOST_NAMED].join(", ")),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_tools_print_them() {
        assert_eq!(parse("0X1f"), Ok((None, 0x1f)));
        assert_eq!(parse("gather+256"), Ok((Some("gather"), 256)));
        assert_eq!(parse("Vec::operator++0x10"), Ok((Some("Vec::operator+"), 0x10)));
        assert_eq!(parse("Vec::operator+"), Ok((Some("Vec::operator+"), 0)));
        assert!(parse("100").is_err() && parse("f+0xfffffffffffffffff").is_err());
    }
}
