//! The error for a name that is not known.

use crate::Error;

/// `otherwise` is said if nothing in `known` is near.
pub fn unknown(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
    otherwise: &str,
) -> Error {
    let known = known.into_iter().map(|it| it.as_ref().to_owned());
    let near = known.min_by_key(|it| distance(name, it)).filter(|it| is_near(name, it));
    Error::new(match near {
        Some(near) => format!("no {what} `{name}`; did you mean `{near}`?"),
        None => format!("no {what} `{name}`; {otherwise}"),
    })
}

fn distance(typed: &str, known: &str) -> usize {
    let typed: String = typed.to_lowercase().chars().take(128).collect();
    strsim::osa_distance(&typed, &known.to_lowercase())
}

pub fn is_near(typed: &str, known: &str) -> bool {
    distance(typed, known) <= typed.len().min(128).div_ceil(3)
}
