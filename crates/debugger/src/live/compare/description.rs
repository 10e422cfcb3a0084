//! Where an array of numbers is in a rank's memory, from what gdb says of its type.

use wavetrap_debuginfo::variables::Scalar;
use wavetrap_vendor::mi::{console as at_prompt, quoted};

use super::Operand;
use crate::live::Live;
use crate::{Console, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub scalar: Scalar,
    /// Slowest first. Empty for a pointer, whose length only a decomposition gives.
    pub extents: Vec<u64>,
    /// The first index of each.
    pub firsts: Vec<i64>,
    pub is_fortran: bool,
}

#[derive(Clone, Debug)]
pub struct Array {
    pub process: usize,
    pub address: u64,
    pub shape: Shape,
}

fn c_scalar(name: &str) -> Option<Scalar> {
    let words: Vec<&str> =
        name.split(' ').filter(|word| !["const", "volatile", ""].contains(word)).collect();
    let has = |word| words.contains(&word);
    let size = [("char", 1), ("short", 2), ("long", 8)]
        .into_iter()
        .find(|(word, _)| has(word))
        .map_or(4, |(_, size)| size);
    match words[..] {
        [name @ ("float" | "double")] => Scalar::named(name),
        ["_Float16"] => Scalar::named("f16"),
        ["_Bool" | "bool"] => Some(Scalar::Bool(1)),
        _ if words.is_empty()
            || words.iter().any(|word| {
                !["signed", "unsigned", "char", "short", "int", "long"].contains(word)
            }) =>
        {
            None
        }
        _ => Some(if has("unsigned") { Scalar::Unsigned(size) } else { Scalar::Signed(size) }),
    }
}

impl Shape {
    /// `double [4][8]`, `double *`, or `real(kind=8), allocatable (-1:3,2)`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().strip_prefix("type = ")?.replace("(&)", "");
        if let Some(scalar) =
            text.split_once(['[', '*']).and_then(|(name, _)| c_scalar(name.trim_end_matches('(')))
        {
            let is_pointer =
                text.matches('*').count() == 1 && (!text.contains('[') || text.contains("(*)"));
            let extents =
                text.split('[').skip(1).map(|it| it.trim_end().strip_suffix(']')?.parse().ok());
            let extents: Vec<u64> = if is_pointer {
                Vec::new()
            } else {
                extents.collect::<Option<_>>().filter(|_| !text.contains('*'))?
            };
            return Some(Self {
                scalar,
                firsts: vec![0; extents.len()],
                extents,
                is_fortran: false,
            });
        }
        let (element, bounds) = text.strip_suffix(')')?.rsplit_once(" (")?;
        let size: u8 = element
            .split(|it: char| !it.is_ascii_digit())
            .find(|it| !it.is_empty())?
            .parse()
            .ok()?;
        let scalar = match element.to_lowercase().split(['(', '*']).next()? {
            "real" => Scalar::named(&format!("f{}", u32::from(size) * 8))?,
            "integer" | "logical" if size <= 8 => Scalar::Signed(size),
            _ => return None,
        };
        let bound = |text: &str| {
            let (first, last) = text.split_once(':').unwrap_or(("1", text));
            let (first, last): (i64, i64) = (first.parse().ok()?, last.parse().ok()?);
            Some((u64::try_from(last.checked_sub(first)? + 1).ok()?, first))
        };
        let (extents, firsts) =
            bounds.rsplit(',').map(bound).collect::<Option<Vec<_>>>()?.into_iter().unzip();
        Some(Self { scalar, extents, firsts, is_fortran: true })
    }

    pub fn count(&self) -> Option<u64> {
        self.extents
            .iter()
            .try_fold(1_u64, |all, extent| all.checked_mul(*extent))
            .filter(|_| !self.extents.is_empty())
    }

    /// An element's place as the program would write it.
    pub fn index(&self, mut flat: u64) -> String {
        let mut parts = Vec::new();
        for (extent, first) in self.extents.iter().zip(&self.firsts).rev() {
            parts.push(((flat % extent).cast_signed() + first).to_string());
            flat /= extent;
        }
        if self.is_fortran {
            return format!("({})", parts.join(","));
        }
        parts.iter().rev().map(|part| format!("[{part}]")).collect()
    }
}

/// An expression's first element and their number, if it is written with `@` or as a slice. gdb
/// would read all of them just to say their type.
fn stretch(text: &str) -> Option<(String, String, String)> {
    if let Some((first, count)) = text.rsplit_once('@') {
        return Some((first.to_owned(), count.to_owned(), "0".to_owned()));
    }
    let (array, range) = text.strip_suffix(']')?.rsplit_once('[')?;
    let (first, last) = range.split_once("..")?;
    Some((format!("{array}[{first}]"), format!("({last})-({first})+1"), first.to_owned()))
}

/// `None` unless it is an array of numbers in the memory of every rank.
pub fn describe(
    live: &mut Live,
    processes: &[usize],
    operand: &Operand,
    console: &Console<'_>,
) -> Result<Option<Vec<Array>>> {
    let mut text = operand.expression.clone();
    let types = |live: &mut Live, command: String| {
        live.ask(processes, &at_prompt(&command), console, |answer| answer.console.clone())
    };
    if stretch(&text).is_none()
        && types(live, format!("whatis {text}"))
            .iter()
            .all(|it| it.1.as_ref().is_ok_and(|it| it.contains("= std::vector<")))
    {
        text = format!(
            "*({text})._M_impl._M_start@({text})._M_impl._M_finish-({text})._M_impl._M_start"
        );
    }
    let stretch = stretch(&text);
    let types = types(live, format!("ptype {}", stretch.as_ref().map_or(&text, |it| &it.0)));
    live.refusals(
        types.iter().filter_map(|(process, outcome)| Some((*process, outcome.clone().err()?))),
    )?;
    let shape = |(_, said): &(usize, crate::live::replies::Outcome)| {
        let said = said.as_ref().ok()?.trim_end();
        // One more dimension, of a length that is filled in below.
        let (element, inner) = said.split_at(said.find('[').unwrap_or(said.len()));
        let shape = Shape::parse(&if stretch.is_some() {
            format!("{element} [1]{inner}")
        } else {
            said.to_owned()
        })?;
        (shape.count().is_some_and(|count| count > 0) || operand.decomposition.is_some())
            .then_some(shape)
    };
    let Some(shapes) = types.iter().map(shape).collect::<Option<Vec<Shape>>>() else {
        return Ok(None);
    };
    let questions = |shape: &Shape| match (&stretch, shape.count()) {
        (Some((first, count, start)), _) => [format!("&({first})"), count.clone(), start.clone()],
        (None, None) => [text.clone(), "0".into(), "0".into()],
        (None, Some(count)) => [
            format!("&({text}){}", shape.index(0)),
            format!("&({text}){}", shape.index(count.max(1) - 1)),
            "0".into(),
        ],
    };
    let commands = processes.iter().zip(&shapes).flat_map(|(process, shape)| {
        questions(shape).map(|it| (*process, format!("-data-evaluate-expression {}", quoted(&it))))
    });
    let answers = live.jobs.ask_each(&commands.collect::<Vec<_>>(), console.interrupted());
    let array = |((process, mut shape), answers): (
        (&usize, Shape),
        &[std::result::Result<wavetrap_gdb::Answer, String>],
    )| {
        let value = |at: usize| answers[at].as_ref().ok()?.fields.text("value");
        let address = |at: usize| value(at)?.split(' ').find_map(wavetrap_vendor::engine::address);
        match shape.count() {
            _ if stretch.is_some() => {
                (shape.extents[0], shape.firsts[0]) =
                    (value(1)?.parse().ok().filter(|it| *it > 0)?, value(2)?.parse().ok()?)
            }
            // A Fortran slice may have gaps.
            Some(count) => (address(1)?.checked_sub(address(0)?)?
                == count.checked_sub(1)? * shape.scalar.size() as u64)
                .then_some(())?,
            None => {}
        }
        Some(Array { process: *process, address: address(0)?, shape })
    };
    Ok(processes.iter().zip(shapes).zip(answers.chunks(3)).map(array).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arrays_of_numbers_and_pointers_to_them_have_a_shape() {
        let last = |text: &str| {
            let shape = Shape::parse(&format!("type = {text}\n"))?;
            Some(format!("{} {}", shape.scalar, shape.index(shape.count().unwrap_or(1) - 1)))
        };
        assert_eq!(last("const unsigned long [4][8]").unwrap(), "u64 [3][7]");
        assert_eq!(last("float (&)[4]").unwrap(), "f32 [3]");
        assert_eq!(last("double (*)[8]").unwrap(), "f64 ");
        assert_eq!(last("real(kind=8), allocatable (-1:3,2)").unwrap(), "f64 (3,2)");
        assert_eq!(last("INTEGER*4 (10)").unwrap(), "i32 (10)");
        for other in [
            "int",
            "real(kind=8)",
            "double *[4]",
            "double **",
            "long double [2]",
            "struct a {\n int b[2];\n} [3]",
        ] {
            assert_eq!(last(other), None, "{other}");
        }
    }
}
