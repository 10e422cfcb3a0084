//! `x` and `memory read`, with gdb's letters and with msDebug's options.

use wavetrap_debuginfo::variables::{Kind, Place, Scalar, Value};
use wavetrap_model::{Address, Missing, byte_size};

use super::{View, disassembly};
use crate::expression::{self, Format, Shown, show, type_named, whole_number};
use crate::options::{self, Options};
use crate::{Console, Debugger, Error, Result, spelling};

const OPTIONS: &[&[&str]] = &[
    &["-m", "--memory-type", "--space"],
    &["-f", "--format"],
    &["-s", "--size"],
    &["-c", "--count"],
    &["-E", "--offset"],
];
const LONGEST_LINE: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Request {
    space: &'static str,
    address: u64,
    scalar: Scalar,
    /// gdb's, or none for a number of that format.
    letter: Option<char>,
    count: u64,
    per_line: u64,
    /// In braces, as msDebug prints a format with `[]`.
    is_braced: bool,
}

/// Where a pointer or a number points, or where an array or a function is.
pub fn address_of(value: &Value<'_>) -> Result<(&'static str, u64)> {
    match (&*value.kind.kind, &value.place) {
        (_, Place::Missing(why)) => Err(format!("the address is {why}").into()),
        (Kind::Pointer(pointer), _) => {
            Ok((pointer.space.unwrap_or(value.scope.ordinary_space()), whole_number(value)? as u64))
        }
        (Kind::Scalar(_), _) => Ok((value.scope.ordinary_space(), whole_number(value)? as u64)),
        (_, Place::Memory { space, address }) => Ok((space, *address)),
        _ => Err("that is not in memory, so it has no address".into()),
    }
}

/// The numbers that an array holds or a pointer points to, and the array's shape.
pub fn elements_of(value: &Value<'_>) -> (Option<Scalar>, Vec<u64>) {
    let (mut kind, mut shape) =
        (value.dereference().map_or(value.kind.clone(), |it| it.kind), Vec::new());
    while let Kind::Array(array) = &*kind.kind {
        shape.extend(array.count);
        kind = array.element.clone();
    }
    let is_indirect = !matches!(*value.kind.kind, Kind::Scalar(_));
    (kind.as_scalar().filter(|_| is_indirect), shape)
}

pub fn scalar_named(name: &str) -> Result<Scalar> {
    let all: Vec<&str> = Scalar::names().collect();
    Scalar::named(name).ok_or_else(|| {
        spelling::unknown("format", name, &all, &format!("there are {}", all.join(", ")))
    })
}

/// With the nearest region that the dump does hold.
pub fn unreadable(view: &View<'_>, space: &str, address: u64, why: &Missing) -> Error {
    let is_ordinary = |name: &str| [view.scope().ordinary_space(), "global"].contains(&name);
    let regions = view.dump.target.regions(view.thread).into_iter();
    let regions = regions.filter(|it| {
        it.size > 0
            && it.missing.is_none()
            && (it.space == space || is_ordinary(it.space) && is_ordinary(space))
    });
    let below = regions
        .filter(|region| region.address <= address)
        .max_by_key(|it| it.address.saturating_add(it.size));
    let hint = match below.filter(|_| *why == Missing::NotDumped) {
        Some(region) if address - region.address >= region.size => {
            let past = byte_size(address - region.address - region.size);
            format!(
                "it is {past} past the end of the {} at {:#x}",
                byte_size(region.size),
                region.address
            )
        }
        _ => "`info memory` lists what can be read".to_owned(),
    };
    Error::new(format!("{space} memory at {address:#x} is {why}; {hint}"))
}

impl Request {
    fn parse(view: &View<'_>, arguments: &str, last: Option<Self>) -> Result<Self> {
        let (letters, rest) = options::slash(arguments);
        let options = Options::parse(rest, OPTIONS)?;
        let mut request = match last {
            Some(last) if options.rest.is_empty() => last,
            None if options.rest.is_empty() => return Err("`x` needs an address".into()),
            _ => {
                let value = view.evaluate(&options.rest)?;
                let value = expression::contents(&value).unwrap_or(value);
                let ((space, address), (scalar, _)) = (address_of(&value)?, elements_of(&value));
                let letter = (scalar.is_none() || matches!(scalar, Some(Scalar::Character { .. })))
                    .then_some('z');
                let scalar = scalar.unwrap_or(Scalar::Unsigned(4));
                Self { space, address, scalar, letter, count: 0, per_line: 0, is_braced: false }
            }
        };
        if let Some(space) = options.text("-m") {
            request.space = expression::space(&view.scope(), space)?;
        }
        request.take_letters(letters)?;
        request.take_options(&options)?;
        Ok(request)
    }

    fn take_letters(&mut self, text: &str) -> Result<()> {
        let (digits, letters) =
            text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        if !text.is_empty() {
            self.count = if digits.is_empty() { 1 } else { options::number(digits)? };
            (self.per_line, self.is_braced) = (0, false);
        }
        let size = letters.chars().find_map(|letter| "bhwg".find(letter)).map(|power| 1 << power);
        for letter in letters.chars().filter(|letter| !"bhwg".contains(*letter)) {
            self.letter = match letter {
                'x' => Some('z'),
                'z' | 'd' | 'u' | 'o' | 't' | 'c' | 'f' | 'a' | 's' | 'i' => Some(letter),
                _ => return Err(format!("no format letter `{letter}`; there are x, d, u, o, t, c, f, a, s and i, and the sizes b, h, w and g").into()),
            };
        }
        self.scalar = match (size, self.letter) {
            (Some(size), _) => Scalar::Unsigned(size),
            (None, Some('c' | 's')) => Scalar::Unsigned(1),
            (None, Some('a')) => Scalar::Unsigned(8),
            (None, Some('d' | 'u')) => Scalar::Unsigned(self.scalar.size() as u8),
            _ => self.scalar,
        };
        Ok(())
    }

    fn take_options(&mut self, options: &Options<'_>) -> Result<()> {
        let (mut size, count) = (options.number("-s")?, options.number("-c")?);
        if size.is_some_and(|size| !(1..=LONGEST_LINE).contains(&size)) {
            return Err(format!("-s takes from 1 to {LONGEST_LINE} bytes").into());
        }
        let letters = [
            ("hex", 'z'),
            ("decimal", 'd'),
            ("unsigned", 'u'),
            ("octal", 'o'),
            ("binary", 't'),
            ("char", 'c'),
        ];
        let format = options.text("-f").map(|format| if format == "x" { "hex" } else { format });
        if let Some(format) = format {
            self.is_braced = format.ends_with("[]");
            let name = format.trim_end_matches("[]");
            (self.scalar, self.letter) =
                match letters.iter().find(|(known, _)| *known == name || known[..1] == *name) {
                    // With one of LLDB's plain formats, the size is that of each number.
                    Some((_, letter)) => {
                        let each = size
                            .take_if(|size| [1, 2, 4, 8].contains(size))
                            .unwrap_or(if *letter == 'c' { 1 } else { 4 });
                        (Scalar::Unsigned(each as u8), Some(*letter))
                    }
                    None => (scalar_named(name)?, None),
                };
        }
        let each = self.scalar.size() as u64;
        if size.is_some_and(|size| !size.is_multiple_of(each)) {
            return Err(format!(
                "-s must be a multiple of {each}, the size of each {}",
                self.scalar
            )
            .into());
        }
        if size.is_some() || self.per_line == 0 {
            self.per_line = size.map_or((16 / each).clamp(2, 8), |size| size / each);
        }
        self.count = match (count, size.is_some() || self.is_braced) {
            (Some(lines), true) => lines.saturating_mul(self.per_line),
            (Some(count), false) => count,
            (None, _) if matches!(self.letter, Some('s' | 'i')) => self.count.max(1),
            (None, _) => Some(self.count).filter(|count| *count > 0).unwrap_or(self.per_line),
        };
        self.address =
            self.address.wrapping_add(options.number("-E")?.unwrap_or(0).wrapping_mul(each));
        Ok(())
    }

    /// Each of these returns the address after the last that it printed.
    fn numbers(self, view: &View<'_>, console: &mut Console<'_>) -> Result<u64> {
        let (mut address, mut left, each) = (self.address, self.count, self.scalar.size());
        while left > 0 {
            let (start, mut texts, mut failure) = (address, Vec::new(), None);
            while failure.is_none() && (texts.len() as u64) < self.per_line.min(left) {
                let mut bytes = vec![0; each];
                failure = view
                    .dump
                    .target
                    .read(
                        Address { space: self.space, owner: view.thread, offset: address },
                        &mut bytes,
                    )
                    .err();
                if failure.is_none() {
                    texts.push(Format(self.letter).apply(self.scalar, &bytes));
                    address = address.wrapping_add(each as u64);
                }
            }
            let text =
                if self.is_braced { format!("{{{}}}", texts.join(" ")) } else { texts.join("  ") };
            console.lines((!texts.is_empty()).then(|| format!("{start:#010x}: {text}")))?;
            if let Some(why) = failure {
                return Err(unreadable(view, self.space, address, &why));
            }
            left -= texts.len() as u64;
        }
        Ok(address)
    }

    fn strings(self, view: &View<'_>, console: &mut Console<'_>) -> Result<u64> {
        const LONGEST: u64 = 200;
        let scope = view.scope();
        (0..self.count).try_fold(self.address, |address, _| {
            let place = Place::Memory { space: self.space, address };
            scope.read(&place, 1).map_err(|why| unreadable(view, self.space, address, &why))?;
            let is_text = |at: &u64| {
                scope.read(&place.moved(at.cast_signed()), 1).is_ok_and(|byte| byte != [0])
            };
            let length = (0..LONGEST).take_while(is_text).count() as u64;
            let text = type_named("char", scope)
                .map(|it| Value::new(scope, it.array(Some(length)), place.clone()));
            console.lines(text.map(|text| {
                format!("{address:#010x}: {}", show(&text, Format::default(), Shown::Whole))
            }))?;
            Ok(address.wrapping_add(length + u64::from(length < LONGEST)))
        })
    }

    fn instructions(self, view: &View<'_>, console: &mut Console<'_>) -> Result<u64> {
        let listing = disassembly::listing(view, self.address, |_, at| {
            at..at.saturating_add(self.count as usize)
        })?;
        console.lines(listing.undecoded.map(|why| format!("raw words: {why}")))?;
        console.lines(
            listing.instructions.iter().map(|it| format!("{:#x}: {}", it.address, it.text)),
        )?;
        Ok(listing
            .instructions
            .last()
            .map_or(self.address, |it| it.address.wrapping_add(it.bytes.len() as u64)))
    }
}

pub fn examine(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps_mut()?;
    let view = dumps.view();
    view.dump.need_state()?;
    let request = Request::parse(&view, arguments, dumps.examined)?;
    view.dump.caution(console)?;
    let address = match request.letter {
        Some('s') => request.strings(&view, console),
        Some('i') => request.instructions(&view, console),
        _ => request.numbers(&view, console),
    }?;
    drop(view);
    dumps.examined = Some(Request { address, ..request });
    Ok(())
}
