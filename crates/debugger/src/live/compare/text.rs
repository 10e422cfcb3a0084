//! Scalars and structures, compared as gdb prints them.

use wavetrap_debuginfo::variables::Number;
use wavetrap_model::Difference;
use wavetrap_vendor::mi::quoted;

use super::{Operand, Tally};
use crate::live::Live;
use crate::{Console, Result};

/// Each with its usual value.
const LIMITS: [(&str, &str); 3] = [("elements", "200"), ("repeats", "10"), ("max-depth", "20")];
const DEEPEST: usize = 64;

/// The parts between the commas that are outside all brackets and quotes.
fn parts(text: &str) -> Vec<&str> {
    let (mut parts, mut start, mut depth, mut quote, mut is_escaped) =
        (Vec::new(), 0, 0_i32, None, false);
    for (at, character) in text.char_indices() {
        match (quote, character) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '"' | '\'') => quote = Some(character),
            (None, '{' | '(' | '<') => depth += 1,
            (None, '}' | ')' | '>') => depth -= 1,
            _ => {}
        }
        // Fortran's rows have no commas between them.
        let ends_row = character == ')' && text[at + 1..].starts_with(" (");
        if depth == 0 && quote.is_none() && (character == ',' || ends_row) {
            parts.push(text[start..at + usize::from(ends_row)].trim());
            start = at + 1;
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// Each number, text or pointer in a value, with the way to it.
fn leaves<'a>(path: String, text: &'a str, depth: usize, found: &mut Vec<(String, &'a str)>) {
    let text = text
        .strip_prefix('@')
        .and_then(|reference| reference.split_once(": "))
        .map_or(text, |(_, value)| value);
    let inside =
        |open, close| text.strip_prefix(open)?.strip_suffix(close).filter(|_| depth < DEEPEST);
    let (Some(inner), is_fortran) = (inside('{', '}').or(inside('(', ')')), text.starts_with('('))
    else {
        return found.push((path, text));
    };
    for (index, part) in parts(inner).into_iter().enumerate() {
        let named =
            part.split_once(" = ").filter(|(name, _)| !name.contains(['{', '(', '"', '\'']));
        let (step, value) = match (named, is_fortran) {
            (Some((name, value)), _) => {
                (format!("{}{name}", if is_fortran { '%' } else { '.' }), value)
            }
            (None, true) => (format!("({})", index + 1), part),
            (None, false) => (format!("[{index}]"), part),
        };
        leaves(format!("{path}{step}"), value, depth + 1, found);
    }
}

/// Two runs have their data at other addresses, so of a pointer only this is compared.
fn essence(text: &str) -> &str {
    let address =
        text.rsplit_once(") ").filter(|_| text.starts_with('(')).map_or(text, |(_, rest)| rest);
    match address.strip_prefix("0x") {
        Some("0") => "a null pointer",
        Some(_) => address.find(" \"").map_or("a pointer", |at| &address[at + 1..]),
        None => text,
    }
}

fn number(text: &str) -> Option<Number> {
    let word = text.split([' ', '(']).next()?;
    word.parse().map(Number::Integer).ok().or_else(|| word.parse().map(Number::Real).ok())
}

fn is_real(live: &mut Live, process: usize, expression: &str, console: &Console<'_>) -> bool {
    let command = wavetrap_vendor::mi::console(&format!("ptype {expression}"));
    let types = live.ask(&[process], &command, console, |answer| answer.console.clone());
    let is_named = |name: &String| {
        let mut words = name.split(|it: char| !it.is_alphabetic());
        words.any(|word| ["float", "double", "real"].contains(&&*word.to_lowercase()))
    };
    types.iter().any(|(_, name)| name.as_ref().is_ok_and(is_named))
}

pub fn compare(
    live: &mut Live,
    pairs: &[[usize; 2]],
    operands: &[Operand; 2],
    tally: &mut Tally,
    console: &Console<'_>,
) -> Result<()> {
    let commands = |process: usize, operand: &Operand| {
        let lift = LIMITS.map(|(name, _)| format!("-gdb-set print {name} unlimited"));
        let restore = LIMITS.map(|(name, usual)| format!("-gdb-set print {name} {usual}"));
        let value = format!(
            "-data-evaluate-expression {}",
            quoted(&crate::live::look::without_slice(&operand.expression))
        );
        lift.into_iter().chain([value]).chain(restore).map(move |command| (process, command))
    };
    let questions: Vec<_> = pairs
        .iter()
        .flat_map(|pair| [0, 1].map(|side| commands(pair[side], &operands[side])))
        .flatten()
        .collect();
    let answers = live.jobs.ask_each(&questions, console.interrupted());
    let values: Vec<_> = questions
        .iter()
        .map(|it| it.0)
        .zip(answers)
        .skip(LIMITS.len())
        .step_by(2 * LIMITS.len() + 1)
        .collect();
    live.refusals(
        values.iter().filter_map(|(process, answer)| Some((*process, answer.clone().err()?))),
    )?;
    for pair in values.chunks(2) {
        let [left, right] = [0, 1].map(|side| {
            let mut found = Vec::new();
            leaves(
                String::new(),
                pair[side]
                    .1
                    .as_ref()
                    .ok()
                    .and_then(|it| it.fields.text("value"))
                    .unwrap_or_default(),
                0,
                &mut found,
            );
            found
        });
        let labels = [0, 1].map(|side| live.label(&[pair[side].0]));
        if left.len() != right.len() {
            return Err(format!(
                "{} has {} values, and {} has {}",
                labels[0],
                left.len(),
                labels[1],
                right.len()
            )
            .into());
        }
        if let [(_, "a pointer")] =
            left.iter().map(|(path, text)| (path, essence(text))).collect::<Vec<_>>()[..]
        {
            return Err("that is a pointer; compare what it points to, as *p or p[0]@n".into());
        }
        let ranks = [0, 1].map(|side| Some(live.jobs.processes[pair[side].0].rank));
        for ((index, left), (_, right)) in left.into_iter().zip(right) {
            // Two values that are both unknown are not equal.
            if let Some((side, unknown)) = [left, right]
                .into_iter()
                .enumerate()
                .find(|(_, it)| it.starts_with('<') && !it.starts_with("<No data"))
            {
                return Err(format!(
                    "{}: {}{index} is {unknown}, so it cannot be compared",
                    labels[side], operands[side].expression
                )
                .into());
            }
            let (left, right) = (essence(left), essence(right));
            let mut numbers = number(left).zip(number(right));
            // gdb prints a floating-point number that is whole as it prints an integer.
            if let Some((a @ Number::Integer(_), b @ Number::Integer(_))) = numbers
                && left != right
                && tally.tolerance.allows(a.real(), b.real())
                && is_real(
                    live,
                    pair[0].0,
                    &format!("({}){index}", operands[0].expression),
                    console,
                )
            {
                numbers = Some((Number::Real(a.real()), Number::Real(b.real())));
            }
            let row =
                || Difference { ranks, index, left: left.to_owned(), right: right.to_owned() };
            match numbers {
                // A complex number has a second part.
                Some((a, b)) if !left.ends_with('i') => tally.numbers(a, b, row),
                _ => tally.ordered((left == right).then_some(std::cmp::Ordering::Equal), row),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> Vec<String> {
        let mut found = Vec::new();
        leaves(String::new(), text, 0, &mut found);
        found.into_iter().map(|(path, text)| format!("{path} {}", essence(text))).collect()
    }

    #[test]
    fn values_split_into_their_leaves() {
        let c = r#"{<Base<int, 2>> = {n = 1}, name = 0x4006 "a, \"}", c = 44 ',', v = {1.5, -2}, next = 0x0, f = 0x1 <f(int, int)>}"#;
        let expected = [
            ".<Base<int, 2>>.n 1",
            r#".name "a, \"}""#,
            ".c 44 ','",
            ".v[0] 1.5",
            ".v[1] -2",
            ".next a null pointer",
            ".f a pointer",
        ];
        assert_eq!(listed(c), expected);
        assert_eq!(
            listed("( id = 4, x = ((1, 2) (3, 4)) )"),
            ["%id 4", "%x(1)(1) 1", "%x(1)(2) 2", "%x(2)(1) 3", "%x(2)(2) 4"]
        );
    }
}
