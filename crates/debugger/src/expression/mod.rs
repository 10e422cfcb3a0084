//! C expressions. Nothing in one has an effect, so it is evaluated as it is parsed.

mod arithmetic;
mod arrays;
mod containers;
mod format;
mod fortran;
mod show;
mod tokens;
mod type_name;

use wavetrap_debuginfo::variables::{Float, Kind, Number, Place, Scalar, Scope, Type, Value};

use crate::{Result, spelling};
use arithmetic::{binary, cast, truth, unary};
use arrays::{Subscript, element, repeated, section, stretch};
pub(crate) use containers::NO_KEY;
pub use containers::{contents, length, parts};
use containers::{held, held_pointer};
pub use format::Format;
pub(crate) use show::show_noting;
pub use show::{Shown, show};
use tokens::Token;
pub(crate) use tokens::quoted;
pub use type_name::type_named;

const DEEPEST: usize = 64;
const NO_CALLS: &str = "a dump cannot run a function";
/// From the loosest. `@` is gdb's.
const PRECEDENCE: [&[&str]; 11] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Gives the value of a variable or of a `$` name.
pub type LookUp<'s, 'a> = &'s dyn Fn(&str) -> Result<Value<'a>>;

pub fn evaluate<'a>(text: &str, scope: Scope<'a>, look_up: LookUp<'_, 'a>) -> Result<Value<'a>> {
    evaluate_noting(text, scope, look_up).map(|(value, _)| value)
}

/// With whether it took something that gdb lacks, or gets only by running the program's code.
pub(crate) fn evaluate_noting<'a>(
    text: &str,
    scope: Scope<'a>,
    look_up: LookUp<'_, 'a>,
) -> Result<(Value<'a>, bool)> {
    let tokens = tokens::split(text, scope.is_fortran())?;
    let mut parser = Parser { tokens: &tokens, scope, look_up, depth: 0, is_beyond_gdb: false };
    let value = parser.conditional()?;
    match parser.tokens.first() {
        None => Ok((value, parser.is_beyond_gdb)),
        Some(Token::Sign("=")) => Err("a dump cannot be changed; `==` compares".into()),
        Some(token) => Err(format!("`{token}` is not expected here").into()),
    }
}

/// As the language of its frame writes it.
pub fn type_of(value: &Value<'_>) -> String {
    if value.scope.is_fortran() {
        fortran::type_name(&value.kind)
    } else {
        value.kind.name.to_string()
    }
}

/// One of the target's spaces, in whichever case it is typed.
pub fn space(scope: &Scope<'_>, name: &str) -> Result<&'static str> {
    let spaces = scope.target.spaces();
    let found = spaces.iter().find(|space| space.eq_ignore_ascii_case(name)).copied();
    found.ok_or_else(|| {
        spelling::unknown(
            "memory space",
            name,
            spaces,
            &format!("this dump has {}", spaces.join(", ")),
        )
    })
}

pub fn integer<'a>(scope: Scope<'a>, value: i128) -> Value<'a> {
    let (name, scalar) = match value {
        _ if i32::try_from(value).is_ok() => ("int", Scalar::Signed(4)),
        _ if i64::try_from(value).is_ok() => ("long", Scalar::Signed(8)),
        _ => ("unsigned long", Scalar::Unsigned(8)),
    };
    Value::new(scope, Type::scalar(name, scalar), Place::held(&value.to_le_bytes()))
}

/// An index, a count or an address.
pub fn whole_number(value: &Value<'_>) -> Result<i128> {
    match value.number() {
        Ok(Number::Integer(integer)) => Ok(integer),
        Err(why) if value.kind.as_scalar().is_some() => {
            Err(format!("a value that is needed is {why}").into())
        }
        _ => Err(format!("a whole number is needed, not {}", value.kind.name).into()),
    }
}

struct Parser<'s, 'a> {
    tokens: &'s [Token],
    scope: Scope<'a>,
    look_up: LookUp<'s, 'a>,
    depth: usize,
    is_beyond_gdb: bool,
}

impl<'a> Parser<'_, 'a> {
    fn take(&mut self, sign: &str) -> bool {
        let is_next = matches!(self.tokens.first(), Some(Token::Sign(next)) if *next == sign);
        self.tokens = &self.tokens[is_next.into()..];
        is_next
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        if self.take(sign) { Ok(()) } else { Err(format!("`{sign}` is missing").into()) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Value<'a>>) -> Result<Value<'a>> {
        if self.depth == DEEPEST {
            return Err(format!("the expression is nested more than {DEEPEST} deep").into());
        }
        self.depth += 1;
        let value = parse(self);
        self.depth -= 1;
        value
    }

    fn conditional(&mut self) -> Result<Value<'a>> {
        let condition = self.binary(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::conditional)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::conditional)?;
        Ok(match truth(&condition)? {
            Ok(is_true) => if is_true { then } else { otherwise }.doubted(condition.doubt),
            Err(why) => then.part(then.kind.clone(), Place::Missing(why)),
        })
    }

    fn binary(&mut self, lowest: usize) -> Result<Value<'a>> {
        let mut left = self.nested(Self::unary)?;
        while let Some(&Token::Sign(sign)) = self.tokens.first()
            && let Some(level) = PRECEDENCE.iter().position(|signs| signs.contains(&sign))
            && level >= lowest
        {
            self.take(sign);
            let right = self.binary(level + 1)?;
            left = match sign {
                "@" => repeated(&left, whole_number(&right)?)?,
                _ => binary(sign, &left, &right)?,
            };
        }
        Ok(left)
    }

    /// A type in parentheses, unless a variable has its name.
    fn cast_type(&mut self) -> Result<Option<Type<'a>>> {
        let [Token::Sign("("), inside @ ..] = self.tokens else { return Ok(None) };
        let mut depth = 1;
        let closes = |token: &Token| {
            depth += i32::from(*token == Token::Sign("(")) - i32::from(*token == Token::Sign(")"));
            depth == 0
        };
        let end = inside.iter().position(closes).unwrap_or(0);
        let is_pointer = inside[..end].last() == Some(&Token::Sign("*"));
        if !is_pointer
            && matches!(inside.first(), Some(Token::Name(name)) if !type_name::is_keyword(name) && (self.look_up)(name).is_ok())
        {
            return Ok(None);
        }
        let kind = type_name::parse(&inside[..end], self.scope)?;
        if kind.is_some() {
            self.tokens = &inside[end + 1..];
        }
        Ok(kind)
    }

    fn unary(&mut self) -> Result<Value<'a>> {
        if let Some(kind) = self.cast_type()? {
            return cast(&self.nested(Self::unary)?, kind);
        }
        match self.tokens {
            [Token::Sign(sign @ ("-" | "+" | "!" | "~" | "*" | "&")), rest @ ..] => {
                self.tokens = rest;
                let operand = self.nested(Self::unary)?;
                self.is_beyond_gdb |= *sign != "&" && containers::open(&operand).is_some();
                unary(sign, &operand)
            }
            [Token::Name(name), rest @ ..] if name == "sizeof" => {
                self.tokens = rest;
                let kind = self
                    .cast_type()?
                    .map_or_else(|| self.nested(Self::unary).map(|it| it.kind), Ok)?;
                Ok(integer(self.scope, kind.completed().size.into()))
            }
            [Token::Name(name), Token::Sign("#"), rest @ ..] => {
                self.tokens = rest;
                let pointer = Type::void().pointer(Some(space(&self.scope, name)?));
                cast(&self.nested(Self::unary)?, pointer)
            }
            _ => self.postfix(),
        }
    }

    fn postfix(&mut self) -> Result<Value<'a>> {
        let mut value = self.primary()?;
        loop {
            if let Some(Token::Sign("[" | "(" | "." | "->")) = self.tokens.first() {
                let is_derived = || value.dereference().unwrap_or(value.clone()).whole().is_some();
                self.is_beyond_gdb |= containers::open_or_base(&value).is_some() || is_derived();
            }
            value = if self.take("[") {
                let index = self.conditional()?;
                let last = self.take("..").then(|| self.conditional()).transpose()?;
                self.expect("]")?;
                match last {
                    Some(last) => stretch(&value, &index, &last)?,
                    None => element(&value, &index)?,
                }
            } else if self.scope.is_fortran() && self.take("(") {
                self.fortran_element(value)?
            } else if self.take("(") {
                self.member_function(&value, "operator()")?
            } else if self.take(".") || self.take("->") {
                let [Token::Name(name), rest @ ..] = self.tokens else {
                    return Err("a member's name is missing".into());
                };
                self.tokens = rest;
                match !self.scope.is_fortran() && self.take("(") {
                    true => self.member_function(&value, name)?,
                    false => member(&value, name)?,
                }
            } else {
                return Ok(value);
            };
            value = referent(value);
        }
    }

    /// After the opening parenthesis.
    fn arguments(&mut self) -> Result<Vec<Value<'a>>> {
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() && !self.take(",") {
                return Err("`)` is missing".into());
            }
            if let [Token::Name(name), Token::Sign("="), rest @ ..] = self.tokens
                && name.eq_ignore_ascii_case("dim")
            {
                self.tokens = rest;
            }
            arguments.push(self.nested(Self::conditional)?);
        }
        Ok(arguments)
    }

    fn member_function(&mut self, object: &Value<'a>, name: &str) -> Result<Value<'a>> {
        let pointee = held_pointer(object).as_ref().unwrap_or(object).dereference();
        let mut objects = [Some(object.clone()), pointee].into_iter().flatten();
        if objects.clone().all(|it| containers::open_or_base(&it).is_none()) {
            return Err(NO_CALLS.into());
        }
        self.is_beyond_gdb = true;
        let arguments = self.arguments()?;
        objects
            .find_map(|it| containers::call(&it, name, &arguments))
            .unwrap_or(Err(NO_CALLS.into()))
    }

    /// Unless an array has its name.
    fn is_intrinsic(&self, name: &str) -> bool {
        let is_array = |it: Value<'_>| matches!(*it.kind.kind, Kind::Array(_) | Kind::Unknown(_));
        self.scope.is_fortran()
            && fortran::INTRINSICS.contains(&&*name.to_lowercase())
            && !self.scope.look_up(name).is_some_and(is_array)
    }

    fn fortran_element(&mut self, array: Value<'a>) -> Result<Value<'a>> {
        if matches!(*array.kind.kind, Kind::Function) {
            return Err(NO_CALLS.into());
        }
        let mut subscripts = vec![self.subscript()?];
        while self.take(",") {
            subscripts.push(self.subscript()?);
        }
        self.expect(")")?;
        section(&array, &subscripts)
    }

    fn subscript(&mut self) -> Result<Subscript<'a>> {
        let bound = |parser: &mut Self| match parser.tokens.first() {
            Some(Token::Sign(":" | "," | ")")) => Ok(None),
            _ => parser.nested(Self::conditional).map(Some),
        };
        let first = bound(self)?;
        if !self.take(":") {
            return first.map(Subscript::Index).ok_or("an index is missing".into());
        }
        let number = |bound: Option<Value<'_>>| bound.as_ref().map(whole_number).transpose();
        Ok(Subscript::Range(number(first)?, number(bound(self)?)?))
    }

    fn primary(&mut self) -> Result<Value<'a>> {
        let (token, rest) = self.tokens.split_first().ok_or("the expression ends too early")?;
        self.tokens = rest;
        let literal = |name: &str, scalar, bytes: &[u8]| {
            Value::new(self.scope, Type::scalar(name, scalar), Place::held(bytes))
        };
        match token {
            Token::Integer(value) => Ok(integer(self.scope, *value)),
            Token::Suffixed(value, scalar) => {
                Ok(literal(&scalar.to_string(), *scalar, &value.to_le_bytes()))
            }
            Token::Real(value) => {
                Ok(literal("double", Scalar::Float(Float::Double), &value.to_le_bytes()))
            }
            Token::Single(value) => {
                Ok(literal("float", Scalar::Float(Float::Single), &value.to_le_bytes()))
            }
            Token::Name(name) if name == "true" || name == "false" => {
                Ok(literal("bool", Scalar::Bool(1), &[(name == "true").into()]))
            }
            Token::Name(name) if name == "nullptr" || name == "NULL" => Ok(integer(self.scope, 0)),
            Token::Name(name) if self.is_intrinsic(name) && self.take("(") => {
                let name = name.to_lowercase();
                self.is_beyond_gdb |= !["size", "lbound", "ubound"].contains(&&*name);
                fortran::call(&name, &self.arguments()?)
            }
            Token::Name(name) => {
                let value = (self.look_up)(name)?;
                self.is_beyond_gdb |= self.scope.is_fortran() && value.dereference().is_some();
                Ok(referent(value))
            }
            Token::Text(text) => {
                let character = Type::scalar("char", Scalar::Character { signed: true });
                let kind = character.array(Some(text.len() as u64));
                Ok(Value::new(self.scope, kind, Place::held(text.as_bytes())))
            }
            Token::Sign("(") => {
                let inside = self.conditional()?;
                self.expect(")").map(|()| inside)
            }
            Token::Sign(sign) => Err(format!("`{sign}` is not expected here").into()),
        }
    }
}

/// A reference stands for what it refers to.
pub fn referent(value: Value<'_>) -> Value<'_> {
    match &*value.kind.kind {
        Kind::Pointer(pointer) if pointer.is_reference => value.dereference().unwrap_or(value),
        _ => value,
    }
}

/// Like gdb, it takes `.` and `->` for each other.
fn member<'a>(value: &Value<'a>, name: &str) -> Result<Value<'a>> {
    let inner = value.member(name).is_none().then(|| held_pointer(value).or_else(|| held(value)));
    let value = &inner.flatten().unwrap_or_else(|| value.clone());
    let record = value.dereference().unwrap_or_else(|| value.clone());
    if let (Kind::Unknown(_), Place::Missing(_)) = (&*record.kind.kind, &record.place) {
        return Ok(record);
    }
    record
        .member(name)
        .or_else(|| record.whole()?.value?.member(name))
        .or_else(|| record.member(&name.to_lowercase()).filter(|_| value.scope.is_fortran()))
        .ok_or_else(|| {
            let names: Vec<String> =
                record.members().into_iter().filter_map(|member| member.name).collect();
            let otherwise = match names.len() {
                0 => format!("{} has none", record.kind.name),
                _ => format!("{} has {}", record.kind.name, names[..names.len().min(8)].join(", ")),
            };
            spelling::unknown("member", name, &names, &otherwise)
        })
}
