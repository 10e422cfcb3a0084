//! The part of Python's expressions that needs no code to run. It is evaluated as it is parsed.

use super::operations::NO_CALLS;
use super::{Scope, Term};
use crate::expression::quoted;
use crate::{Error, Result};

const DEEPEST: usize = 64;
/// From the loosest, and in each the longer signs first.
const PRECEDENCE: [&[&str]; 3] =
    [&["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "//", "/", "%"]];

pub fn evaluate(scope: &Scope<'_>, text: &str, unknown: &dyn Fn(&str) -> Error) -> Result<Term> {
    let mut parser = Parser { scope, rest: text.trim(), unknown, depth: 0 };
    let term = parser.tuple()?;
    match parser.rest {
        "" => Ok(term),
        rest if rest.starts_with('=') => {
            Err("Python's variables cannot be changed; `==` compares".into())
        }
        rest => Err(format!("`{rest}` is not expected here").into()),
    }
}

struct Parser<'p> {
    scope: &'p Scope<'p>,
    rest: &'p str,
    unknown: &'p dyn Fn(&str) -> Error,
    depth: usize,
}

impl<'p> Parser<'p> {
    fn advance(&mut self, length: usize) -> &'p str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn take(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign) && !self.advance(sign.len()).is_empty()
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        if self.take(sign) { Ok(()) } else { Err(format!("`{sign}` is missing").into()) }
    }

    fn name(&mut self) -> &'p str {
        self.advance(
            self.rest
                .find(|it: char| !it.is_alphanumeric() && it != '_')
                .unwrap_or(self.rest.len()),
        )
    }

    fn tuple(&mut self) -> Result<Term> {
        let first = self.binary(0)?;
        if !self.rest.starts_with(',') {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.take(",") && !self.rest.is_empty() && !self.rest.starts_with([')', ']']) {
            items.push(self.binary(0)?);
        }
        Ok(Term::Tuple(items))
    }

    fn binary(&mut self, level: usize) -> Result<Term> {
        let Some(signs) = PRECEDENCE.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(sign) = signs.iter().find(|sign| self.take(sign)) {
            left = self.scope.binary(sign, &left, &self.binary(level + 1)?)?;
            // `a < b < c` is not `(a < b) < c`.
            if level == 0 {
                break;
            }
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Term> {
        if self.depth == DEEPEST {
            return Err(format!("the expression is nested more than {DEEPEST} deep").into());
        }
        self.depth += 1;
        let term = match self.take("-") {
            true => self.scope.binary("*", &Term::Integer(-1), &self.unary()?),
            false => self.postfix(),
        };
        self.depth -= 1;
        term
    }

    fn postfix(&mut self) -> Result<Term> {
        let mut term = self.primary()?;
        loop {
            term = if self.take("[") {
                let start = (!self.rest.starts_with(':')).then(|| self.tuple()).transpose()?;
                let part = match (self.take(":"), start) {
                    (false, Some(index)) => self.scope.subscript(&term, &index),
                    (_, start) => {
                        let end =
                            (!self.rest.starts_with(']')).then(|| self.binary(0)).transpose()?;
                        self.scope.slice(&term, [start, end])
                    }
                };
                self.expect("]").and(part)?
            } else if self.take(".") {
                match (self.name(), self.scope.array(&term)) {
                    ("", _) => return Err("an attribute's name is missing".into()),
                    ("item", Some(array)) if self.take("()") => self.scope.item(&array)?,
                    ("size", Some(_)) if self.take("()") => self.scope.attribute(&term, "shape")?,
                    _ if self.rest.starts_with('(') => return Err(NO_CALLS.into()),
                    (name, _) => self.scope.attribute(&term, name)?,
                }
            } else if self.rest.starts_with('(') {
                return Err(NO_CALLS.into());
            } else {
                return Ok(term);
            };
        }
    }

    fn number(&mut self) -> Result<Term> {
        let mut last = ' ';
        let ends = |it: char| {
            let is_exponents = "eE".contains(std::mem::replace(&mut last, it)) && "+-".contains(it);
            !(it.is_alphanumeric()
                || "_.".contains(it)
                || is_exponents && !self.rest.starts_with("0x"))
        };
        let word = self.advance(self.rest.find(ends).unwrap_or(self.rest.len())).replace('_', "");
        let integer =
            word.strip_prefix("0x").map_or(word.parse(), |digits| i128::from_str_radix(digits, 16));
        let term = integer.map(Term::Integer).or(word.parse().map(Term::Float));
        term.map_err(|_| format!("`{word}` is not a number").into())
    }

    fn primary(&mut self) -> Result<Term> {
        if self.rest.starts_with(['\'', '"']) {
            let (text, length) = quoted(self.rest)?;
            self.advance(length);
            return Ok(Term::Text(text));
        } else if self.rest.starts_with(|it: char| it.is_ascii_digit()) {
            return self.number();
        } else if self.take("(") {
            let inside = self.tuple()?;
            return self.expect(")").map(|()| inside);
        }
        match self.name() {
            "" if self.rest.is_empty() => Err("the expression ends too early".into()),
            "" => Err(format!("`{}` is not expected in a Python frame", self.rest).into()),
            "None" => Ok(Term::None),
            name @ ("True" | "False") => Ok(Term::Bool(name == "True")),
            name @ ("len" | "type") if self.take("(") => {
                let argument = self.binary(0)?;
                self.expect(")")?;
                Ok(match name {
                    "len" => Term::Integer(self.scope.length(&argument)?.into()),
                    _ => Term::Word(format!("<class '{}'>", self.scope.type_name(&argument)?)),
                })
            }
            _ if self.rest.starts_with('(') => Err(NO_CALLS.into()),
            name => self.scope.look_up(name)?.ok_or_else(|| (self.unknown)(name)),
        }
    }
}
