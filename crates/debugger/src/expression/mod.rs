//! C expressions. Nothing in one has an effect, so it is evaluated as it is parsed.

mod arithmetic;
mod arrays;
mod containers;
mod show;
mod tokens;
mod type_name;

use wavetrap_debuginfo::variables::{Float, Kind, Number, Place, Scalar, Scope, Type, Value};

use crate::{Result, spelling};
use arithmetic::{binary, cast, truth, unary};
use arrays::{Subscript, element, repeated, section, stretch};
pub use containers::contents;
use containers::held_pointer;
pub use show::{Format, Shown, show};
use tokens::Token;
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
    let tokens = tokens::split(text, scope.is_fortran())?;
    let mut parser = Parser { tokens: &tokens, scope, look_up, depth: 0 };
    let value = parser.conditional()?;
    match parser.tokens.first() {
        None => Ok(value),
        Some(Token::Sign("=")) => Err("a dump cannot be changed; `==` compares".into()),
        Some(token) => Err(format!("`{token}` is not expected here").into()),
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
                unary(sign, &self.nested(Self::unary)?)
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
            value = if self.take("[") {
                let index = self.conditional()?;
                let last = self.take("..").then(|| self.conditional()).transpose()?;
                self.expect("]")?;
                match last {
                    Some(last) => stretch(&value, &index, &last)?,
                    None => element(&value, &index)?,
                }
            } else if self.take("(") {
                self.fortran_element(value)?
            } else if self.take(".") || self.take("->") {
                let [Token::Name(name), rest @ ..] = self.tokens else {
                    return Err("a member's name is missing".into());
                };
                self.tokens = rest;
                match (rest, length(&value).filter(|_| name == "size")) {
                    ([Token::Sign("("), Token::Sign(")"), rest @ ..], Some(length)) => {
                        self.tokens = rest;
                        integer(self.scope, length.into()).doubted(value.doubt)
                    }
                    ([Token::Sign("("), ..], _) if !self.scope.is_fortran() => {
                        return Err(NO_CALLS.into());
                    }
                    _ => member(&value, name)?,
                }
            } else {
                return Ok(value);
            };
            value = referent(value);
        }
    }

    fn fortran_element(&mut self, array: Value<'a>) -> Result<Value<'a>> {
        if matches!(*array.kind.kind, Kind::Function) || !self.scope.is_fortran() {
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
            Token::Name(name) => (self.look_up)(name).map(referent),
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

fn length(container: &Value<'_>) -> Option<u64> {
    match &*contents(container)?.kind.kind {
        Kind::Array(array) => array.count,
        _ => None,
    }
}

/// Like gdb, it takes `.` and `->` for each other.
fn member<'a>(value: &Value<'a>, name: &str) -> Result<Value<'a>> {
    let pointer = held_pointer(value).filter(|_| value.member(name).is_none());
    let record = pointer.as_ref().unwrap_or(value).dereference().unwrap_or_else(|| value.clone());
    record
        .member(name)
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
