//! A type as it is written in a cast.

use wavetrap_debuginfo::variables::{Scalar, Scope, Type};

use super::tokens::{self, Token};
use crate::Result;

const IGNORED: [&str; 8] =
    ["const", "volatile", "restrict", "__restrict__", "struct", "class", "union", "enum"];
const BUILT_IN: [&str; 10] =
    ["void", "bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double"];

pub fn is_keyword(name: &str) -> bool {
    IGNORED.contains(&name) || BUILT_IN.contains(&name)
}

/// For a type that is known only by its name, such as that of a kernel's argument.
pub fn type_named<'a>(name: &str, scope: Scope<'a>) -> Option<Type<'a>> {
    parse(&tokens::split(name, false).ok()?, scope).ok()?
}

/// `None` if the tokens are no type.
pub fn parse<'a>(tokens: &[Token], scope: Scope<'a>) -> Result<Option<Type<'a>>> {
    // cuda-gdb's way to name a space.
    let (mut space, tokens) = match tokens {
        [Token::Sign("@"), Token::Name(space), rest @ ..] => {
            (Some(super::space(&scope, space)?), rest)
        }
        _ => (None, tokens),
    };
    let mut tokens = tokens
        .iter()
        .filter(|it| !matches!(it, Token::Name(name) if IGNORED.contains(&name.as_str())))
        .peekable();
    let mut words = Vec::new();
    while let Some(Token::Name(word)) = tokens.next_if(|token| matches!(token, Token::Name(_))) {
        words.push(word.as_str());
    }
    let Some(mut kind) = base(&words, scope) else { return Ok(None) };
    while tokens.next_if_eq(&&Token::Sign("*")).is_some() {
        kind = kind.pointer(space.take());
    }
    let rest: Vec<Token> = tokens.cloned().collect();
    let (points, mut rest) = match &rest[..] {
        [Token::Sign("("), Token::Sign("*"), Token::Sign(")"), rest @ ..] => (true, rest),
        rest => (false, rest),
    };
    // The last dimension is the innermost.
    while let [outer @ .., Token::Sign("["), Token::Integer(count), Token::Sign("]")] = rest {
        (kind, rest) = (kind.array(Some(*count as u64)), outer);
    }
    Ok(rest.is_empty().then(|| if points { kind.pointer(space) } else { kind }))
}

fn base<'a>(words: &[&str], scope: Scope<'a>) -> Option<Type<'a>> {
    let (name, has) = (words.join(" "), |word| words.contains(&word));
    let scalar = match words {
        [] => return None,
        ["void"] => return Some(Type::void()),
        ["bool"] => Scalar::Bool(1),
        ["size_t" | "uintptr_t"] => Scalar::Unsigned(8),
        ["__half"] => Scalar::named("f16")?,
        ["__nv_bfloat16" | "__hip_bfloat16"] => Scalar::named("bf16")?,
        [word] if !BUILT_IN.contains(word) => {
            return Scalar::named(word)
                .map(|scalar| Type::scalar(word, scalar))
                .or_else(|| scope.look_up_type(word));
        }
        [word @ ("float" | "double")] => Scalar::named(word)?,
        _ if !words.iter().all(|word| BUILT_IN[2..8].contains(word)) => return None,
        _ if has("char") => Scalar::Character { signed: !has("unsigned") },
        _ => {
            let size = [("short", 2), ("long", 8)]
                .into_iter()
                .find(|(word, _)| has(word))
                .map_or(4, |(_, size)| size);
            if has("unsigned") { Scalar::Unsigned(size) } else { Scalar::Signed(size) }
        }
    };
    Some(Type::scalar(&name, scalar))
}
