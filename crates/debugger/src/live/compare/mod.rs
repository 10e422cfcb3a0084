//! `compare`: the differences between a value in one job and a value in another.

mod arrays;
mod description;
mod text;

use std::cmp::Ordering;

use wavetrap_debuginfo::variables::Number;
use wavetrap_model::{Comparison, Difference, counted, table, thousands};

use super::decomposition::Decomposition;
use super::{Live, Set, sets};
use crate::options::Options;
use crate::{Console, Result};

const OPTIONS: &[&[&str]] = &[&["--abs"], &["--rel"], &["--limit"]];
const RELATIONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];
const USUAL_LIMIT: u64 = 20;

/// For floating-point numbers. Whole numbers are compared exactly.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    absolute: f64,
    /// Of the larger magnitude.
    relative: f64,
    /// A difference that is tolerated but above this is warned of.
    warning: Option<f64>,
}

#[derive(Clone)]
pub struct Operand {
    pub text: String,
    pub set: Set,
    expression: String,
    decomposition: Option<Decomposition>,
}

/// A comparison as it was typed, without its places if it is an assertion.
#[derive(Clone)]
pub struct Question {
    pub operands: [Operand; 2],
    relation: &'static str,
    tolerance: Tolerance,
    limit: usize,
}

/// The outcome so far.
pub struct Tally {
    pub comparison: Comparison,
    pub warnings: u64,
    relation: &'static str,
    tolerance: Tolerance,
    limit: usize,
}

impl Tolerance {
    fn allows(self, a: f64, b: f64) -> bool {
        (a - b).is_finite() && (a - b).abs() <= self.absolute + self.relative * a.abs().max(b.abs())
    }
}

impl Tally {
    /// `row` is asked for only if it is shown.
    fn numbers(&mut self, left: Number, right: Number, row: impl FnOnce() -> Difference) {
        let (a, b, warning) = (left.real(), right.real(), self.tolerance.warning);
        let order = match (left, right) {
            (Number::Integer(left), Number::Integer(right)) => Some(left.cmp(&right)),
            _ if a == b || a.is_nan() && b.is_nan() => Some(Ordering::Equal),
            _ if self.tolerance.allows(a, b) => {
                self.comparison.within_tolerance += 1;
                self.warnings += u64::from(warning.is_some_and(|warning| (a - b).abs() > warning));
                Some(Ordering::Equal)
            }
            _ => a.partial_cmp(&b),
        };
        self.ordered(order, row);
    }

    /// `None` for two that are unequal and have no order.
    fn ordered(&mut self, order: Option<Ordering>, row: impl FnOnce() -> Difference) {
        let holds = match (self.relation, order) {
            ("!=", _) => order != Some(Ordering::Equal),
            (_, None) => false,
            (relation, Some(order)) => {
                relation.contains(['<', '=', '>'][(order as i8 + 1) as usize])
            }
        };
        self.comparison.compared += 1;
        self.comparison.different += u64::from(!holds);
        if !holds && self.comparison.rows.len() < self.limit {
            self.comparison.rows.push(row());
        }
    }
}

/// The text before the first relation that is outside all brackets, that relation, and the rest.
pub fn split_at_relation(text: &str) -> Result<(&str, &'static str, &str)> {
    let mut depth = 0_i32;
    for (at, character) in text.char_indices() {
        depth += i32::from("([{".contains(character)) - i32::from(")]}".contains(character));
        let is_other = text[..at].ends_with(['-', '<', '>'])
            || text[at..].starts_with("<<")
            || text[at..].starts_with(">>");
        if let Some(relation) =
            RELATIONS.iter().find(|it| depth == 0 && !is_other && text[at..].starts_with(**it))
        {
            return Ok((text[..at].trim(), relation, text[at + relation.len()..].trim()));
        }
    }
    Err("two values and a relation are needed, as in `$a::x == $b::x`".into())
}

fn tolerance(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|it: &f64| *it >= 0.0)
        .ok_or(format!("`{text}` is not a tolerance").into())
}

impl Live {
    /// `None` for one that names no set.
    fn operand(&self, text: &str) -> Result<Option<Operand>> {
        let spread = sets::name(text).and_then(|(name, rest)| {
            Some((self.decompositions.get(name)?, rest.strip_prefix('{')?.strip_suffix('}')?))
        });
        let (decomposition, inner) = spread.map_or((None, text), |(decomposition, inner)| {
            (Some(decomposition.clone()), inner.trim())
        });
        let Some((set, rest)) = self.leading_set(inner)? else { return Ok(None) };
        if set.names_threads() {
            return Err("`compare` takes sets of ranks; `thread N` selects the thread".into());
        }
        let expression = rest
            .strip_prefix("::")
            .ok_or(format!("`::` and an expression must follow the set in `{text}`"))?
            .trim()
            .to_owned();
        Ok(Some(Operand { text: text.to_owned(), set, expression, decomposition }))
    }

    /// `split` takes from each side what is not part of its value.
    pub(super) fn question(
        &self,
        arguments: &str,
        mut split: impl FnMut(&str) -> String,
    ) -> Result<Question> {
        let options = Options::parse(arguments, OPTIONS)?;
        let (left, relation, right) = split_at_relation(&options.rest)?;
        let texts = [split(left), split(right)];
        let named = [self.operand(&texts[0])?, self.operand(&texts[1])?];
        let set = named
            .iter()
            .flatten()
            .next()
            .map_or_else(|| self.focused(), |operand| operand.set.clone());
        let plain = |text: &String| Operand {
            text: text.clone(),
            set: set.clone(),
            expression: text.clone(),
            decomposition: None,
        };
        let given = |name| options.text(name).map(tolerance).transpose();
        let tolerance = match (given("--abs")?, given("--rel")?) {
            (None, None) => self.tolerance,
            (absolute, relative) => Tolerance {
                absolute: absolute.unwrap_or(0.0),
                relative: relative.unwrap_or(0.0),
                warning: None,
            },
        };
        let operands =
            [0, 1].map(|side| named[side].clone().unwrap_or_else(|| plain(&texts[side])));
        Ok(Question {
            operands,
            relation,
            tolerance,
            limit: options.number("--limit")?.unwrap_or(USUAL_LIMIT) as usize,
        })
    }

    pub(super) fn answer(
        &mut self,
        question: &Question,
        console: &mut Console<'_>,
    ) -> Result<Tally> {
        let Question { operands, relation, tolerance, limit } = question;
        let comparison = Comparison {
            left: operands[0].text.clone(),
            right: operands[1].text.clone(),
            ..Comparison::default()
        };
        let mut tally =
            Tally { comparison, warnings: 0, relation, tolerance: *tolerance, limit: *limit };
        let ranks = [0, 1].map(|side| self.members(&operands[side].set));
        // A verdict on some of the ranks would pass for one on all.
        let absent = ranks.concat().into_iter().filter(|it| !self.jobs.processes[*it].is_stopped());
        self.refusals(absent.map(|it| {
            (
                it,
                "not stopped, so it cannot be compared; `halt` it, or leave it out of the set"
                    .to_owned(),
            )
        }))?;
        let [left, right] =
            [0, 1].map(|side| description::describe(self, &ranks[side], &operands[side], console));
        match (left?, right?) {
            (Some(left), Some(right)) => {
                arrays::compare(self, [left, right], operands, &mut tally, console)?
            }
            _ if operands.iter().any(|it| it.decomposition.is_some()) => {
                return Err("with a decomposition, both must be arrays of numbers whose elements are next to each other; give a pointer's length as in p[0]@n".into());
            }
            _ => text::compare(self, &pairs(&ranks)?, operands, &mut tally, console)?,
        }
        Ok(tally)
    }
}

/// Rank by rank, or one against each of the others.
fn pairs<T: Clone>([left, right]: &[Vec<T>; 2]) -> Result<Vec<[T; 2]>> {
    match (left.len(), right.len()) {
        (0, _) | (_, 0) => Err("a set has no ranks".into()),
        (a, b) if a == b || a == 1 || b == 1 => Ok((0..a.max(b)).map(|at| [left[at % a].clone(), right[at % b].clone()]).collect()),
        (a, b) => Err(format!("the sets have {a} and {b} ranks; say how the array is spread over each with `decomposition`").into()),
    }
}

pub(super) fn show(tally: &Tally, console: &mut Console<'_>) -> Result<()> {
    let Comparison { left, right, compared, different, within_tolerance, rows } = &tally.comparison;
    let row = |row: &Difference| {
        let [a, b] = row.ranks.map(|rank| rank.map(|rank| rank.to_string()).unwrap_or_default());
        let difference = row.amount().map(|amount| format!("{amount:+.3e}"));
        vec![
            if a == b { a } else { format!("{a} / {b}") },
            row.index.clone(),
            row.left.clone(),
            row.right.clone(),
            difference.unwrap_or_default(),
        ]
    };
    if !rows.is_empty() {
        console
            .lines(table(&["Rank", "Index", left, right, "Difference"], rows.iter().map(row)))?;
    }
    let is_counted =
        |index: &str| index.contains(")(") || index.contains('(') && index.contains('%');
    if rows.iter().any(|row| is_counted(&row.index)) {
        console.line("These indexes count from 1, whatever bounds are declared.")?;
    }
    let all = counted(*compared, "value");
    let mut text = match (*different, tally.relation) {
        (0, "==") => format!("No difference in {all}"),
        (0, _) => format!("It holds for {all}"),
        (1, "==") => format!("1 of {all} differs"),
        (_, "==") => format!("{} of {all} differ", thousands(*different)),
        _ => format!("It fails for {} of {all}", thousands(*different)),
    };
    text.extend((*different > rows.len() as u64).then(|| "; --limit N shows more".to_owned()));
    text.extend(
        (*within_tolerance > 0)
            .then(|| format!("; {} unequal within the tolerance", thousands(*within_tolerance))),
    );
    text.extend(
        (tally.warnings > 0)
            .then(|| format!(", {} of them by enough for a warning", thousands(tally.warnings))),
    );
    console.line(&(text + "."))
}

pub fn run(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let tally = live.answer(&live.question(arguments, str::to_owned)?, console)?;
    live.comparisons.push(tally.comparison.clone());
    show(&tally, console)
}

pub fn set_error(live: &mut Live, arguments: &str, _: &mut Console<'_>) -> Result<()> {
    live.tolerance = match arguments.split_whitespace().map(tolerance).collect::<Result<Vec<_>>>()?[..] {
        [absolute] => Tolerance { absolute, ..Tolerance::default() },
        [warning, absolute] if warning <= absolute => Tolerance { absolute, relative: 0.0, warning: Some(warning) },
        _ => return Err("give the difference to warn of and then the one that fails, as in `set error 1e-12 1e-6`".into()),
    };
    Ok(())
}
