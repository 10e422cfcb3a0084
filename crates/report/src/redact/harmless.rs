//! The words that are known to give nothing away.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// The words of our own sentences and of common error messages, without their endings. A name of a
/// person, a place, a firm or a project has no place there.
static WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("words.txt").split_whitespace().collect());

/// With a hyphen, these make a machine's name: `login-node`.
const OF_HOSTS: [&str; 9] =
    ["cluster", "compute", "db", "gpu", "head", "login", "node", "server", "worker"];

const CODE_ENDINGS: &str =
    "c cc cl co cpp csl cu cubin cuh cxx f f90 h hip hpp hsaco jl o ptx py pyx rs so";
const DATA_ENDINGS: &str = "bin cfg ckpt core csv dat dot elf err gz h5 html ini json jsonl log nc npy npz \
    nvcudmp out parquet pkl pt pth safetensors stacks tar toml tsv txt xml xz yaml yml zip zst";

/// Short numbers, ranges and versions; addresses in memory; times; and the like. A long number may
/// be an account's or a telephone's, and four with dots are a machine's.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:[0-9]{1,7}(?:[-/x][0-9]{1,7})?|[0-9]{1,5}(?:x[0-9]{1,5})+|0[xX][[:xdigit:]]{1,16}",
        r"|[0-9]{1,7}\.[0-9]{1,17}(?:[eE][-+]?[0-9]{1,3})?|[0-9][eE][-+]?[0-9]{1,3}",
        r"|v?[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}|[0-9]{1,2}(?::[0-9]{2}){2}",
        r"|[0-9]{1,13}(?:\.[0-9]+)?(?:[kKMGT]i?[bB]?|B|[mun]?s|st|nd|rd|th)|[0-9][dD]",
        r"|(?:[[:xdigit:]]{4}:)[[:xdigit:]]{2}:[[:xdigit:]]{2}(?:\.[0-7])?)$",
    ))
});

/// Types, chips, registers, error codes and classes of exceptions.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:(?:torch\.|np\.)?(?:b?float|u?int|complex|[bf]f|fp|utf-?|sha|[fiu])(?:8|16|32|64|128|256)(?:_t)?",
        r"|gfx[0-9a-f]{3,4}|sm_?[0-9]{2,3}a?|(?:[ABHLV]|G[BH]|MI)[0-9]{2,3}[AXS]?|HBM[0-9]e?|x86[-_]64|aarch64",
        r"|[vsxR][0-9]{1,3}|P[0-9]+\.[0-9]+|E[A-Z][0-9]{4}|(?:rank|cuda:|npu:|ze:|mat|dim|arg)[0-9]{1,7}",
        r"|c10d?|torch\.(?:Size|Tensor)|[0-9]{1,3}-(?:bit|byte)|python3(?:\.[0-9]+)?|localhost(?::[0-9]+)?|(?i:i/o|n/a|and/or|read/write)",
        r"|(?:[a-z_]+\.)*(?:[A-Z][A-Za-z]{1,40})(?:Error|Exception|Warning))$",
    ))
});

/// `cudaErrorOOM` is `cuda`, `Error` and `OOM`.
static HUMPS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Z]?[a-z]+|[A-Z]+|."));

fn is_listed(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let has_stem = |ending: &&str| {
        word.strip_suffix(ending).is_some_and(|stem| {
            stem.len() > 2 && (WORDS.contains(stem) || WORDS.contains(&*format!("{stem}e")))
        })
    };
    word.len() == 1 && word.is_ascii()
        || WORDS.contains(&*word)
        || ["s", "es", "ed", "ing", "ly"].iter().any(has_stem)
}

/// A word, or several in camel case. Random letters fall into short pieces.
fn is_wording(word: &str) -> bool {
    let humps: Vec<&str> = HUMPS.find_iter(word).map(|hump| hump.as_str()).collect();
    word.bytes().all(|byte| byte.is_ascii_alphabetic())
        && (is_listed(word) || 3 * humps.len() <= word.len() && humps.into_iter().all(is_listed))
}

/// A piece of text with no space, slash or bracket in it, and no mark at its ends.
pub fn is_harmless(word: &str) -> bool {
    if NUMBER.is_match(word) || TERM.is_match(word) {
        return true;
    }
    if word.contains('_') && !word.contains(['.', ':', '-', '+']) {
        return word
            .split('_')
            .all(|part| part.is_empty() || is_wording(part) || TERM.is_match(part));
    }
    let is_of_host = |part: &str| OF_HOSTS.contains(&part);
    match word.split_once([':', '+', '|']) {
        _ if word.parse::<std::net::IpAddr>().is_ok() => false,
        Some((_, port)) if word.contains(':') && port.parse().is_ok_and(|it: u16| it > 20) => false,
        Some((left, right)) => is_harmless(left) && is_harmless(right.trim_start_matches(':')),
        None if word.contains('-') => word.split('-').all(|it| is_wording(it) && !is_of_host(it)),
        None => is_wording(word),
    }
}

/// `libm.so` of `libm.so.6`.
fn without_version(name: &str) -> &str {
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let library = name.split_once(".so.").filter(|(_, version)| is_version(version));
    library.map_or(name, |(stem, _)| &name[..stem.len() + 3])
}

/// Some endings of code are countries' domains too. No host's name has an underscore.
fn may_be_host(name: &str) -> bool {
    let (stem, ending) = without_version(name).rsplit_once('.').unwrap_or_default();
    !stem.contains('_')
        && match &*ending.to_ascii_lowercase() {
            "so" => !stem.starts_with("lib") || stem.contains('.'),
            "co" => true,
            "cc" | "cl" | "cu" | "py" | "rs" => stem.contains('.'),
            _ => false,
        }
}

/// Such as `acme.cc`, which only a folder or a line's number shows to be a file.
pub fn may_be_domain(name: &str) -> bool {
    has_ending(name, "cc cl rs") && !name.contains('_')
}

fn has_ending(name: &str, endings: &str) -> bool {
    let name = without_version(name);
    let ending = name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
    ending.is_some_and(|ending| endings.split_whitespace().any(|it| it == ending))
}

/// A source file or a library, whose name stays as a function's does.
pub fn is_code_file(name: &str) -> bool {
    has_ending(name, CODE_ENDINGS)
        && !may_be_host(name)
        && name.chars().all(|it| it.is_alphanumeric() || "._-+".contains(it))
}

pub fn is_data_file(name: &str) -> bool {
    has_ending(name, DATA_ENDINGS)
}

/// One such as `slurm-9041.out`, or a dump's with its time.
pub fn is_plain_file(name: &str) -> bool {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:[0-9]{1,3}[._-]){3}[0-9]{1,3}(?:[._-]|$)"));
    let is_plain = |part: &str| {
        part.len() <= 17 && part.bytes().all(|byte| byte.is_ascii_digit())
            || is_harmless(part)
            || DATA_ENDINGS.split_whitespace().any(|ending| ending == part)
    };
    name.split(['.', '_', '-']).all(is_plain) && !ADDRESS.is_match(name)
}
