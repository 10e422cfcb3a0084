//! Many values as a few rows: equal ones together, a progression as its rule, outliers marked.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use wavetrap_debuginfo::variables::Number;
use wavetrap_model::RankSet;

pub struct Sample {
    /// The lane, unit or rank.
    pub index: u32,
    pub text: String,
    pub number: Option<Number>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    pub indexes: RankSet,
    pub text: String,
    pub is_outlier: bool,
}

impl Row {
    pub fn cells(&self, noun: &str) -> Vec<String> {
        let mark = if self.is_outlier { "    <- outlier" } else { "" };
        vec![self.indexes.describe(noun), format!("{}{mark}", self.text)]
    }
}

fn commonest<T: Eq + Hash + Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = FxHashMap::<T, usize>::default();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|(value, count)| (*count, *value)).map(|(value, _)| value)
}

/// Whether so many of them make the rule, and the others the exceptions.
fn is_most(count: usize, all: usize) -> bool {
    all >= 3 && count * 3 >= all * 2 && (count + 1 >= all || count * 4 >= all * 3)
}

/// `samples` are in the order of their indexes.
pub fn fold(samples: &[Sample], noun: &str) -> Vec<Row> {
    let known: Vec<&Sample> =
        samples.iter().filter(|sample| !sample.text.starts_with('<')).collect();
    let rule = progression(&known, noun);
    let usual = commonest(known.iter().map(|sample| sample.text.as_str()));
    let usual = usual
        .filter(|text| is_most(known.iter().filter(|it| it.text == *text).count(), known.len()));
    let is_far = far_from_the_rest(&known);
    let (mut rows, mut by_text) = (Vec::<Row>::new(), FxHashMap::default());
    for sample in samples
        .iter()
        .filter(|it| rule.as_ref().is_none_or(|rule| !rule.indexes.contains(it.index)))
    {
        let row = *by_text.entry(&sample.text).or_insert_with(|| {
            let is_odd = rule.is_some()
                || usual.map_or_else(|| is_far(sample), |usual| usual != sample.text);
            let is_outlier = is_odd && !sample.text.starts_with('<');
            rows.push(Row { indexes: RankSet::new(), text: sample.text.clone(), is_outlier });
            rows.len() - 1
        });
        rows[row].indexes.insert(sample.index);
    }
    rows.extend(rule);
    rows.sort_by_key(|row| row.indexes.first());
    rows
}

/// The whole numbers that rise or fall evenly with their index, if most do.
fn progression(samples: &[&Sample], noun: &str) -> Option<Row> {
    let point = |sample: &&Sample| match sample.number? {
        Number::Integer(value) => Some((
            i128::from(sample.index),
            i128::from(i64::try_from(value >> 1).ok()?) * 2 + (value & 1),
        )),
        Number::Real(_) => None,
    };
    let points: Vec<(i128, i128)> = samples.iter().map(point).collect::<Option<_>>()?;
    let steps = points
        .windows(2)
        .filter_map(|pair| (pair[1].1 - pair[0].1).checked_div(pair[1].0 - pair[0].0));
    let step = commonest(steps).filter(|step| *step != 0)?;
    let start = commonest(points.iter().map(|(index, value)| value - index * step))?;
    let on_line: Vec<&&Sample> = samples
        .iter()
        .zip(&points)
        .filter(|(_, (index, value))| start + index * step == *value)
        .map(|it| it.0)
        .collect();
    (on_line.len() >= 4 && is_most(on_line.len(), samples.len())).then(|| Row {
        indexes: on_line.iter().map(|sample| sample.index).collect(),
        text: format!(
            "{} to {}, {step:+} for each {noun}",
            on_line[0].text,
            on_line[on_line.len() - 1].text
        ),
        is_outlier: false,
    })
}

/// With no rule to break, a value is odd if it is not finite, or far outside the others' spread.
fn far_from_the_rest(samples: &[&Sample]) -> impl Fn(&Sample) -> bool + use<> {
    const SPREADS: f64 = 100.0;
    let mut reals: Vec<f64> = samples
        .iter()
        .filter_map(|it| Some(it.number?.real()))
        .filter(|it| it.is_finite())
        .collect();
    reals.sort_by(f64::total_cmp);
    let bounds = (reals.len() >= 4 && is_most(reals.len(), samples.len())).then(|| {
        let (low, high) = (reals[reals.len() / 4], reals[(reals.len() - 1) * 3 / 4]);
        let margin = if low == high { f64::INFINITY } else { SPREADS * (high - low) };
        (low - margin).max(f64::MIN)..=(high + margin).min(f64::MAX)
    });
    move |sample| {
        bounds
            .as_ref()
            .zip(sample.number)
            .is_some_and(|(bounds, number)| !bounds.contains(&number.real()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(numbers: impl IntoIterator<Item = Number>) -> Vec<String> {
        let sample = |(number, index): (Number, u32)| Sample {
            index,
            text: number.real().to_string(),
            number: Some(number),
        };
        let samples: Vec<Sample> = numbers.into_iter().zip(0..).map(sample).collect();
        let row = |row: Row| {
            format!("{}: {}{}", row.indexes, row.text, if row.is_outlier { " !" } else { "" })
        };
        fold(&samples, "lane").into_iter().map(row).collect()
    }

    #[test]
    fn the_one_that_breaks_a_progression_is_marked() {
        let numbers =
            (0..32).map(|lane| Number::Integer(if lane == 5 { 7 } else { 64 + 4 * lane }));
        assert_eq!(rows(numbers), ["0-4,6-31: 64 to 188, +4 for each lane", "5: 7 !"]);
    }

    #[test]
    fn two_even_halves_have_no_outlier() {
        assert_eq!(rows((0..8).map(|lane| Number::Integer(lane / 4))), ["0-3: 0", "4-7: 1"]);
        assert_eq!(rows([1, 1, 2, 1].map(Number::Integer)), ["0-1,3: 1", "2: 2 !"]);
    }

    #[test]
    fn among_scattered_values_only_the_far_and_the_nan_are_marked() {
        let rows = rows([0.5, 0.1, 0.9, f64::NAN, 0.3, 1e9, 0.7, 2.0].map(Number::Real));
        let marked: Vec<&String> = rows.iter().filter(|row| row.ends_with('!')).collect();
        assert_eq!(marked, ["3: NaN !", "5: 1000000000 !"]);
    }
}
