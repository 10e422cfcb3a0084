//! Job logs as a stream of lines, and the grammars that belong to no vendor.

pub mod accounting;
mod block;
mod blocks;
mod census;
mod collectives;
mod course;
mod excerpt;
pub mod export;
mod file_name;
mod followed;
pub mod gdb;
mod grammar;
mod host_list;
mod launchers;
mod layout;
mod margin;
mod marks;
mod memory;
mod mention;
mod messages;
mod prefix;
pub mod sanitizers;
mod saved;
mod scan;
mod text;
pub mod threads;
mod time;
mod triggers;
mod wrap;
mod writers;

pub use block::{Block, Step};
pub use collectives::advice as collective_advice;
pub use excerpt::excerpt;
pub use file_name::speaker as speaker_of_file;
pub use grammar::{Grammar, Level, Line, Records, Speaker};
pub use memory::OutOfMemory;
pub use saved::{decoded, lines, unwrapped};
pub use scan::{LogReader, NewGrammars};
pub use text::{as_utf8, is_text, strip_escapes};
#[doc(hidden)]
pub use {memchr, regex};

/// A regular expression that is compiled when it is first used.
#[macro_export]
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<$crate::regex::Regex> =
            std::sync::LazyLock::new(|| $crate::regex::Regex::new($text).expect("a valid pattern"));
        &*PATTERN
    }};
}

/// The text before and after a literal. Unlike `str::split_once`, it prepares its search only once.
#[macro_export]
macro_rules! around {
    ($text:expr, $literal:expr) => {{
        static FINDER: std::sync::LazyLock<$crate::memchr::memmem::Finder<'static>> =
            std::sync::LazyLock::new(|| $crate::memchr::memmem::Finder::new($literal));
        let text: &str = $text;
        FINDER.find(text.as_bytes()).map(|at| (&text[..at], &text[at + $literal.len()..]))
    }};
}

/// The number at the start of a text, and what follows it.
#[inline]
pub fn leading<T: TryFrom<u64>>(text: &str) -> Option<(T, &str)> {
    let (mut number, mut length) = (0_u64, 0);
    while let Some(digit @ b'0'..=b'9') = text.as_bytes().get(length) {
        number = number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
        length += 1;
    }
    Some((number.try_into().ok().filter(|_| length > 0)?, text.get(length..)?))
}

/// Reads a hex number, with or without `0x`. glibc prints a null pointer as `(nil)`.
pub fn hex(text: &str) -> Option<u64> {
    match text {
        "(nil)" => Some(0),
        _ => u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok(),
    }
}

/// Reads a captured number. `None` if the group did not match or the number does not fit.
pub fn number<T: std::str::FromStr>(found: &regex::Captures<'_>, group: usize) -> Option<T> {
    found.get(group)?.as_str().trim().parse().ok()
}

/// The catalogue's files that belong to no vendor.
pub const MESSAGES: [&str; 4] = [
    include_str!("collectives/messages.toml"),
    include_str!("launchers/messages.toml"),
    include_str!("sanitizers/messages.toml"),
    include_str!("course/messages.toml"),
];

/// The grammars of launchers, collective libraries and sanitizers.
pub fn grammars(devices: Vec<sanitizers::DeviceReports>) -> Vec<Box<dyn Grammar>> {
    launchers::grammars()
        .into_iter()
        .chain(collectives::grammars())
        .chain([sanitizers::grammar(devices)])
        .collect()
}

/// A captured group's text, if it matched.
pub fn text_of<'a>(found: &regex::Captures<'a>, group: usize) -> Option<&'a str> {
    found.get(group).map(|group| group.as_str())
}

/// Three captured numbers in a row, such as a block's x, y and z.
pub fn triple(found: &regex::Captures<'_>, first: usize) -> Option<[u32; 3]> {
    Some([number(found, first)?, number(found, first + 1)?, number(found, first + 2)?])
}

/// A stack deeper than this is cut: the rest is recursion, or damage.
pub const MOST_FRAMES: usize = 256;
