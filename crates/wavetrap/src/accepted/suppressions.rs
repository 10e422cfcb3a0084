//! Suppression files: `TYPE:PATTERN` on each line, as the sanitizers' own have it.

use std::path::Path;

use wavetrap_command::Failure;
use wavetrap_logs::regex::{self, Regex};
use wavetrap_model::{Finding, Frame, Nature};

pub struct Rule {
    pub text: String,
    kind: String,
    pattern: Regex,
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Rule>, Failure> {
    let mut rules = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let fail = |cause: &str| Failure(format!("{}:{}: {cause}", path.display(), index + 1));
        let line = line.split(" #").next().unwrap_or_default().trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let parts = line.split_once(':').map(|(kind, pattern)| (kind.trim(), pattern.trim()));
        let is_word =
            |kind: &str| kind.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
        let Some((kind, pattern)) =
            parts.filter(|it| !it.0.is_empty() && is_word(it.0) && !it.1.is_empty())
        else {
            return Err(fail(
                "expected TYPE:PATTERN, such as `leak:libfoo.so` or `any:solver.c:120`",
            ));
        };
        match kind {
            "version" if pattern == "1" => {}
            "version" => {
                return Err(fail("this release reads only version 1; use a newer wavetrap"));
            }
            _ => {
                let pattern =
                    compile(pattern).ok_or_else(|| fail("the pattern is too long; shorten it"))?;
                rules.push(Rule { text: line.to_owned(), kind: kind.to_owned(), pattern });
            }
        }
    }
    Ok(rules)
}

/// A pattern is found anywhere in a name, unless `^` or `$` ties it to an end.
fn compile(pattern: &str) -> Option<Regex> {
    let (start, rest) = pattern.strip_prefix('^').map_or(("", pattern), |rest| ("^", rest));
    let (rest, end) = rest.strip_suffix('$').map_or((rest, ""), |rest| (rest, "$"));
    // `a.c:12` is not to match line 120.
    let has_line = rest.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let parts: Vec<String> = rest.split('*').map(regex::escape).collect();
    Regex::new(&format!("{start}{}{}", parts.join(".*"), if has_line { "$" } else { end })).ok()
}

impl Rule {
    pub fn matches(&self, finding: &Finding) -> bool {
        let event = &finding.event;
        let Some(tally) = &event.tally else { return false };
        let is_of_kind = match &*self.kind {
            "signature" => {
                return self
                    .pattern
                    .find(&finding.signature)
                    .is_some_and(|it| it.len() == finding.signature.len());
            }
            "any" => true,
            "leak" => tally.nature == Nature::Leak,
            "race" => tally.nature == Nature::Race,
            "call" => matches!(tally.nature, Nature::FailedCall | Nature::Aftermath),
            "undefined" => tally.tool == "UndefinedBehaviorSanitizer",
            name => event.detail.as_ref().is_some_and(|detail| detail.eq_ignore_ascii_case(name)),
        };
        let other = event.related.iter().filter(|stack| stack.label == "other_access_at");
        let frames = event.frames.iter().chain(other.flat_map(|stack| &*stack.frames));
        let kernel = event.kernel.iter().map(|kernel| kernel.name.clone());
        let facts = ["variable", "call"].iter().filter_map(|name| event.details.get(name));
        let mut names = frames.flat_map(names).chain(kernel).chain(facts.map(ToString::to_string));
        is_of_kind
            && (self.pattern.as_str() == ".*" || names.any(|name| self.pattern.is_match(&name)))
    }
}

fn names(frame: &Frame) -> impl Iterator<Item = String> {
    let place = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!("{file}:{line}"));
    [frame.function.clone(), frame.file.clone(), frame.module.clone(), place].into_iter().flatten()
}
