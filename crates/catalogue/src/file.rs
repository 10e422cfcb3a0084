//! Reads a file of entries. Whatever is wrong with it is told with its line.

use std::fmt;

use serde::Deserialize;
use toml::Spanned;

use crate::pattern::placeholders;
use crate::{Entry, Role};

const VERSION: u32 = 1;
/// Anything shorter is in too many lines to be worth searching for.
const SHORTEST_TRIGGER: usize = 4;

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub problem: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.problem)
    }
}

impl std::error::Error for Error {}

#[derive(Deserialize)]
struct Head {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    message: Vec<Spanned<Entry>>,
}

/// For our own files, which a test has put through [`load_checked`]: no pattern is compiled yet.
pub fn load(text: &str) -> Result<Vec<Entry>, Error> {
    entries(text, |_| Ok(()))
}

/// Also compiles every pattern, and tries each entry on its examples.
pub fn load_checked(text: &str) -> Result<Vec<Entry>, Error> {
    match parse::<Head>(text)?.version {
        Some(version) if *version.get_ref() == VERSION => entries(text, check),
        Some(version) => {
            let problem = format!("this wavetrap reads only version {VERSION}; upgrade it");
            Err(error(text, version.span().start, problem))
        }
        None => Err(error(text, 0, format!("the file must start with `version = {VERSION}`"))),
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Error> {
    toml::from_str(text).map_err(|wrong| {
        error(text, wrong.span().map_or(0, |span| span.start), wrong.message().to_owned())
    })
}

fn error(text: &str, at: usize, problem: String) -> Error {
    Error { line: text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1, problem }
}

fn entries(text: &str, check: fn(&Entry) -> Result<(), String>) -> Result<Vec<Entry>, Error> {
    let file: File = parse(text)?;
    let mut entries: Vec<Entry> = Vec::new();
    for written in &file.message {
        let mut entry = written.get_ref().clone();
        let id = entry.id.0;
        let fail = |problem: String| error(text, written.span().start, format!("{id}: {problem}"));
        if entries.iter().any(|other| other.id == entry.id) {
            return Err(fail("an earlier entry has this id; give it its own".to_owned()));
        }
        // The general entry of a family comes after the special ones, since the first to match wins.
        let mut like = entry.like.clone();
        for _ in 0..file.message.len() {
            let Some(name) = like else { break };
            let other = file.message.iter().map(Spanned::get_ref).find(|it| it.id.0 == name);
            let other = other.ok_or_else(|| fail(format!("this file has no entry `{name}`")))?;
            entry.inherit(other);
            like = other.like.clone();
        }
        if like.is_some() {
            return Err(fail("its `like` leads round in a circle; let one entry have none".into()));
        }
        check(&entry).map_err(fail)?;
        entries.push(entry);
    }
    Ok(entries)
}

fn check(entry: &Entry) -> Result<(), String> {
    entry.patterns().try_for_each(|it| it.regex().map(drop).map_err(ToString::to_string))?;
    let has_trigger = entry.triggers().next().is_some();
    if !has_trigger && entry.pattern.is_none() {
        return Err("give it a `trigger`, a `pattern` or both".to_owned());
    }
    let is_judged_late = matches!(
        entry.role(),
        Role::Reason | Role::Hint | Role::Progress | Role::Finished | Role::Recovery
    );
    if has_trigger && is_judged_late {
        return Err("this role is tried only near a log's end: give it a `pattern` alone".into());
    }
    if let Some(short) = entry.triggers().find(|it| it.len() < SHORTEST_TRIGGER) {
        return Err(format!("the trigger `{short}` is shorter than {SHORTEST_TRIGGER} bytes"));
    }
    let is_group = |name: &&str| entry.patterns().flat_map(|it| it.groups()).any(|it| it == *name);
    if let Some(name) = entry.templates().flat_map(|it| placeholders(it)).find(|it| !is_group(it)) {
        return Err(format!("no pattern has a group `(?<{name}>...)` to fill {{{name}}}"));
    }
    if let Some(text) =
        entry.templates().find(|it| it.matches('{').count() > it.matches('}').count())
    {
        return Err(format!("a `{{` is not closed in {text:?}"));
    }
    if entry.matches.is_empty() || entry.rejects.is_empty() {
        return Err("give it an example in `matches`, and one in `rejects`".to_owned());
    }
    let accepts = |example: &&String| {
        let is_triggered = |line: &&str| entry.triggers().any(|it| line.contains(it));
        let mut lines = example.lines().filter(|line| !has_trigger || is_triggered(line));
        lines.any(|line| entry.read(line).is_some())
    };
    if let Some(example) = entry.matches.iter().find(|it| !accepts(it)) {
        return Err(format!("it does not match its example {example:?}"));
    }
    match entry.rejects.iter().find(accepts) {
        Some(example) => Err(format!("it matches {example:?}, which it should reject")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = r#"version = 1

[[message]]
id = "site.quota"
trigger = "over quota"
pattern = 'project (?<name>\w+) is over quota'
headline = "{who} filled the quota of {name}"
action = "fix_setup"
matches = ["project tides is over quota"]
rejects = ["never go over quota"]
"#;

    #[test]
    fn each_mistake_is_told_with_its_line() {
        assert_eq!(load_checked(GOOD).unwrap().len(), 1);
        for (old, new, line, words) in [
            ("version = 1", "version = 2", 1, "upgrade"),
            ("version = 1", "", 1, "must start with"),
            ("fix_setup", "pray", 8, "fix_code"),
            ("action", "acton", 8, "acton"),
            ("\"site.quota\"", "site.quota", 4, ""),
            ("(?<name>", "((?<name>", 3, "unclosed group"),
            ("{name}\"", "{project}\"", 3, "no pattern has a group"),
            ("{name}\"", "{name\"", 3, "not closed"),
            ("action = \"fix_setup\"", "like = \"site.quota\"", 3, "circle"),
            ("tides is", "tides was", 3, "does not match"),
            ("never go", "project x is", 3, "should reject"),
            ("trigger = \"over quota\"", "trigger = \"ov\"", 3, "shorter"),
            ("action = \"fix_setup\"", "like = \"other\"", 3, "no entry `other`"),
        ] {
            let error = load_checked(&GOOD.replace(old, new)).unwrap_err();
            assert!(error.line == line && error.problem.contains(words), "{new}: {error}");
        }
    }
}
