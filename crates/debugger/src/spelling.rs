//! The error for a name that is not known.

use crate::Error;

/// `otherwise` is said if nothing in `known` is near.
pub fn unknown(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
    otherwise: &str,
) -> Error {
    let typed: String = name.to_lowercase().chars().take(128).collect();
    let distance = |it: &str| strsim::osa_distance(&typed, &it.to_lowercase());
    let rated = known.into_iter().map(|it| (distance(it.as_ref()), it.as_ref().to_owned()));
    let near = rated.min_by_key(|it| it.0).filter(|it| it.0 <= typed.len().div_ceil(3));
    Error::new(match near {
        Some((_, near)) => format!("no {what} `{name}`; did you mean `{near}`?"),
        None => format!("no {what} `{name}`; {otherwise}"),
    })
}
