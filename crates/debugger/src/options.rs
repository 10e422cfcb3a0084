//! The options of a command, which may stand before or after its expression.

use crate::{Result, spelling};

#[derive(Default)]
pub struct Options<'a> {
    values: Vec<(&'static str, &'a str)>,
    pub rest: String,
}

impl<'a> Options<'a> {
    /// `known` has each option's spellings, the one that it is asked for by first. All take a value.
    pub fn parse(text: &'a str, known: &[&[&'static str]]) -> Result<Self> {
        let (mut values, mut rest) = (Vec::new(), Vec::new());
        let mut words = text.split_whitespace();
        while let Some(word) = words.next() {
            let (name, attached) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let is_option = name.starts_with("--") || (rest.is_empty() && name.starts_with('-'));
            match known.iter().find(|spellings| spellings.contains(&name)) {
                Some(spellings) => {
                    let value = attached.or_else(|| words.next());
                    values.push((spellings[0], value.ok_or(format!("{name} needs a value"))?));
                }
                None if is_option && name.len() > 1 => {
                    let all: Vec<&str> = known.iter().map(|spellings| spellings[0]).collect();
                    let long = known.concat().into_iter().filter(|it| it.starts_with("--"));
                    return Err(spelling::unknown(
                        "option",
                        name,
                        long,
                        &format!("there are {}", all.join(", ")),
                    ));
                }
                None => rest.push(word),
            }
        }
        Ok(Self { values, rest: rest.join(" ") })
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.values.iter().rfind(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        self.text(name).map(number).transpose()
    }
}

/// Decimal, or hex after `0x`.
pub fn number(text: &str) -> Result<u64> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let parsed = hex.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.map_err(|_| format!("`{text}` is not a number").into())
}

/// What follows a leading slash, as in `x/4xw`, and the rest.
pub fn slash(text: &str) -> (&str, &str) {
    let Some(text) = text.strip_prefix('/') else { return ("", text) };
    let (letters, rest) =
        text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric()).unwrap_or(text.len()));
    (letters, rest.trim_start())
}
