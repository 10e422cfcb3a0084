//! Job logs as a stream of lines, and the grammars that belong to no vendor.

mod grammar;

pub use grammar::{Grammar, Line, Records, Speaker};
#[doc(hidden)]
pub use regex;

/// A regular expression that is compiled when it is first used.
#[macro_export]
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<$crate::regex::Regex> =
            std::sync::LazyLock::new(|| $crate::regex::Regex::new($text).expect("a valid pattern"));
        &*PATTERN
    }};
}

/// Reads a hex number, with or without `0x`. glibc prints a null pointer as `(nil)`.
pub fn hex(text: &str) -> Option<u64> {
    match text {
        "(nil)" => Some(0),
        _ => u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok(),
    }
}
