//! Regular expressions that are compiled when first used, and the named groups that they capture.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    text: String,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self { text, compiled: OnceLock::new() }
    }
}

impl Pattern {
    /// Classes and word boundaries are ASCII's, which compile and run many times faster.
    pub fn regex(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| RegexBuilder::new(&self.text).unicode(false).build()).as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.regex().into_iter().flat_map(Regex::capture_names).flatten().map(group_name)
    }

    /// Adds the groups that `found` lacks, and returns whether it matched.
    pub fn capture(&self, text: &str, found: &mut Found) -> bool {
        let Ok(regex) = self.regex() else { return false };
        if regex.capture_names().all(|name| name.is_none()) {
            return regex.is_match(text.as_bytes());
        }
        let Some(groups) = regex.captures(text.as_bytes()) else { return false };
        for (name, group) in regex.capture_names().zip(groups.iter()) {
            if let Some((name, group)) = name.zip(group) {
                found.add(group_name(name), &String::from_utf8_lossy(group.as_bytes()));
            }
        }
        true
    }
}

/// A pattern may not use a name twice, so `pid2` is another `pid`.
fn group_name(name: &str) -> &str {
    name.trim_end_matches(|it: char| it.is_ascii_digit())
}

/// The patterns of many entries, tried a few at once. One automaton for all has so many states that
/// it is rebuilt for nearly every line of a real log, and takes seventy times as long.
pub struct Patterns(Vec<RegexSet>);

impl Patterns {
    const AT_ONCE: usize = 8;

    pub fn of<'a>(entries: impl Iterator<Item = &'a crate::Entry>) -> Self {
        let texts: Vec<&str> =
            entries.map(|it| it.pattern.as_ref().map_or("", |it| &it.text)).collect();
        let set = |texts: &[&str]| {
            let set = RegexSetBuilder::new(texts).unicode(false).size_limit(usize::MAX).build();
            set.expect("each pattern has been compiled alone")
        };
        Self(texts.chunks(Self::AT_ONCE).map(set).collect())
    }

    /// The indices of the entries, in order.
    pub fn matching(&self, text: &str) -> impl Iterator<Item = usize> {
        let sets = (0..).step_by(Self::AT_ONCE).zip(&self.0);
        sets.flat_map(|(first, set)| {
            set.matches(text.as_bytes()).into_iter().map(move |at| first + at)
        })
    }
}

/// What the groups of an entry's patterns captured. The first to capture a name has it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Found(Vec<(String, String)>);

impl Found {
    const LONGEST: usize = 1000;

    pub fn add(&mut self, name: &str, text: &str) {
        let text = text[..text.floor_char_boundary(Self::LONGEST)].trim();
        if !text.is_empty() && self.get(name).is_none() {
            self.0.push((name.to_owned(), text.to_owned()));
        }
    }

    /// Rewrites what a group captured.
    pub fn change(&mut self, name: &str, change: impl Fn(&str) -> String) {
        self.0.iter_mut().filter(|it| it.0 == name).for_each(|(_, text)| *text = change(text));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, text)| text.as_str())
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// NVIDIA's driver splits an address with `_`, and glibc prints a null pointer as `(nil)`.
    pub fn hex(&self, name: &str) -> Option<u64> {
        let digits = self.get(name)?.replace("(nil)", "0").replace('_', "");
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    }

    /// `None` if a group that the template names captured nothing.
    pub fn fill(&self, template: &str) -> Option<String> {
        let mut pieces = template.split('{');
        let mut text = pieces.next()?.to_owned();
        for piece in pieces {
            match placeholder(piece) {
                Some((name, rest)) => text.extend([self.get(name)?, rest]),
                None => text.extend(["{", piece]),
            }
        }
        Some(text)
    }
}

/// The names in a template's braces. `{who}` is the analysis's to fill.
pub fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(placeholder).map(|it| it.0).filter(|it| *it != "who")
}

fn placeholder(piece: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    piece.split_once('}').filter(|(name, _)| !name.is_empty() && is_name(name))
}
