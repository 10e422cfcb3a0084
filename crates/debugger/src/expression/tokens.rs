//! The words of an expression.

use std::fmt;

use wavetrap_debuginfo::variables::Scalar;

use crate::Result;

/// Longer ones first.
const SIGNS: [&str; 33] = [
    "->", "..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "&", "|",
    "^", "~", "!", "<", ">", "(", ")", "[", "]", ".", ",", "?", ":", "@", "#", "=",
];

const FORTRAN_SIGNS: [(&str, &str); 11] = [
    ("%", "."),
    ("/=", "!="),
    (".eq.", "=="),
    (".ne.", "!="),
    (".lt.", "<"),
    (".le.", "<="),
    (".gt.", ">"),
    (".ge.", ">="),
    (".and.", "&&"),
    (".or.", "||"),
    (".not.", "!"),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Integer(i128),
    /// With a suffix, which says whether it is long and whether it is unsigned.
    Suffixed(u64, Scalar),
    Real(f64),
    /// With the suffix `f`.
    Single(f32),
    /// With its `::` parts, or its leading `$`.
    Name(String),
    /// In double quotes.
    Text(String),
    Sign(&'static str),
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Suffixed(value, _) => value.fmt(f),
            Self::Real(value) => value.fmt(f),
            Self::Single(value) => value.fmt(f),
            Self::Name(name) => f.write_str(name),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Sign(sign) => f.write_str(sign),
        }
    }
}

pub fn split(text: &str, is_fortran: bool) -> Result<Vec<Token>> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let (token, length) = if first.is_ascii_digit() {
            number(rest, is_fortran)?
        } else if let Some((spelling, sign)) = fortran_sign(rest).filter(|_| is_fortran) {
            (Token::Sign(sign), spelling.len())
        } else if first == '"' || (first == '\'' && is_fortran && !rest.contains("::")) {
            quoted(rest).map(|(text, length)| (Token::Text(text), length))?
        } else if let [b'\'', character, b'\'', ..] = rest.as_bytes() {
            (Token::Integer((*character).into()), 3)
        } else if let Some((name, _)) =
            rest.strip_prefix('\'').and_then(|quoted| quoted.split_once('\''))
        {
            // As in gdb, for a name with odd characters in it.
            (Token::Name(name.to_owned()), name.len() + 2)
        } else if first.is_alphabetic() || "_$".contains(first) || rest.starts_with("::") {
            let length = name_length(rest);
            (Token::Name(rest[..length].to_owned()), length)
        } else {
            let sign = SIGNS.iter().find(|sign| rest.starts_with(**sign));
            let sign = *sign.ok_or(format!("`{first}` has no meaning in an expression"))?;
            (Token::Sign(sign), sign.len())
        };
        tokens.push(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// What is between the quote that `text` starts with and the next, and the length with both.
pub fn quoted(text: &str) -> Result<(String, usize)> {
    let (mut letters, mut inside) = (text.char_indices(), String::new());
    let quote = letters.next().map(|(_, quote)| quote);
    while let Some((at, letter)) = letters.next() {
        inside.extend(match letter {
            _ if Some(letter) == quote => return Ok((inside, at + 1)),
            '\\' => {
                let (escaped, length) = escape(&text[at + 1..]).unzip();
                letters.by_ref().take(length.unwrap_or(0)).for_each(drop);
                escaped
            }
            _ => Some(letter),
        });
    }
    Err("a quote is not closed".into())
}

/// The character that the text after a backslash stands for, and how many characters say so.
fn escape(text: &str) -> Option<(char, usize)> {
    let number = |start: usize, most: usize, radix| {
        let digits = text[start..].chars().take(most).take_while(|it| it.is_digit(radix)).count();
        let code = u8::from_str_radix(&text[start..start + digits], radix).ok()?;
        Some((char::from(code), start + digits))
    };
    match text.chars().next()? {
        'n' => Some(('\n', 1)),
        't' => Some(('\t', 1)),
        'r' => Some(('\r', 1)),
        first => if first == 'x' { number(1, 2, 16) } else { number(0, 3, 8) }.or(Some((first, 1))),
    }
}

fn fortran_sign(text: &str) -> Option<(&'static str, &'static str)> {
    let starts =
        |word: &str| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    FORTRAN_SIGNS.into_iter().find(|(spelling, _)| starts(spelling))
}

fn name_length(text: &str) -> usize {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|it: char| it.is_alphanumeric() || "_$".contains(it));
        match rest.strip_prefix("::") {
            Some(after) => rest = after,
            None => return text.len() - rest.len(),
        }
    }
}

fn number(text: &str, is_fortran: bool) -> Result<(Token, usize)> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let bytes = text.as_bytes();
    let belongs = |at: &usize| match bytes[*at] {
        b'.' => !is_hex && bytes.get(at + 1) != Some(&b'.') && fortran_sign(&text[*at..]).is_none(),
        b'+' | b'-' => !is_hex && b"eEdD".contains(&bytes[at - 1]),
        byte => byte.is_ascii_alphanumeric(),
    };
    let word = &text[..(0..bytes.len()).take_while(belongs).count()];
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let integer = match digits.as_bytes() {
        _ if is_hex => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b', ..] => u64::from_str_radix(&digits[2..], 2),
        [b'0', _, ..] => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    let real = || {
        let digits = if is_fortran { digits.replace(['d', 'D'], "e") } else { digits.to_owned() };
        let digits = Some(digits).filter(|digits| digits.contains(['.', 'e', 'E']))?;
        match digits.strip_suffix(['f', 'F']) {
            Some(single) => single.parse().ok().map(Token::Single),
            None => digits.parse().ok().map(Token::Real),
        }
    };
    let suffix = word[digits.len()..].to_lowercase();
    let typed = |value: u64| {
        let size = if suffix.contains('l') || value > u32::MAX.into() { 8 } else { 4 };
        match suffix.contains('u') {
            // C gives a literal that is not decimal an unsigned type before a longer one.
            _ if suffix.is_empty() && word.starts_with('0') && value >> 31 == 1 => {
                Token::Suffixed(value, Scalar::Unsigned(4))
            }
            _ if suffix.is_empty() => Token::Integer(value.into()),
            true => Token::Suffixed(value, Scalar::Unsigned(size)),
            false => Token::Suffixed(value, Scalar::Signed(size)),
        }
    };
    let token = integer.ok().map(typed).or_else(real);
    Ok((token.ok_or(format!("`{word}` is not a number of 64 bits"))?, word.len()))
}
