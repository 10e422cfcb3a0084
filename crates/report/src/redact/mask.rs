//! Masks the parts of a text that are not known to be harmless. Any pattern for secrets misses some.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use wavetrap_model::{MASK, without_credentials};

use super::harmless::{is_code_file, is_data_file, is_harmless, is_plain_file, may_be_domain};
use super::pattern;

/// In order: a URL; a path in quotes; a path with spaces; a card's number; and any other word.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let word = r#"[^\s"'`()\[\]{}<>,;=]"#;
    let folder = r#"[^\s"'`()\[\]{}<>,;=/:]"#;
    pattern(&format!(
        r#"(?<url>[A-Za-z][A-Za-z0-9+]*://[^\s"'`<>]*)|\B(?<quoted>'[^'\n]*[/\\][^'\n]*'|"[^"\n]*[/\\][^"\n]*")|(?<spaced>/(?:{folder}+/)*{folder}+(?:(?: {folder}+){{1,4}}/(?:{folder}+/)*{word}*)+)|(?<card>[0-9]{{3,4}}(?: [0-9]{{3,4}}){{2,}}\b)|{word}+"#
    ))
});
static ALIAS: LazyLock<Regex> = LazyLock::new(|| pattern(r"host-[0-9]+|USER"));
static ALIASED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:USER@)?host-[0-9]+(?::[0-9]{1,7})?$"));
/// A line and a column after a file, or an offset in it.
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?::[0-9]{1,7}){1,2}$|\+0x[[:xdigit:]]{1,16}$"));
/// A login, a name with a port, or an IPv4 address. The linker's `@plt` is none.
static ENDPOINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"@[\w-]+\.[a-z]|^[A-Za-z][\w.-]+:[0-9]{2,5}$|(?:[0-9]{1,3}\.){3}[0-9]")
});
static MASKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*\*\*(?: \*\*\*)+"));

/// Whatever follows these may be a secret, even if it is a common word or a short number.
const BEFORE_SECRETS: [&str; 6] = ["passphrase", "passwd", "password", "pin", "secret", "token"];
const UNITS: [&str; 5] = [" byte", " B", " ms", " millisecond", " element"];
const SYSTEM_FOLDERS: [&str; 5] = ["/dev/", "/opt/nec/", "/opt/rocm/", "/proc/", "/sys/"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// For what a job printed.
    HarmlessWords,
    /// For what comes from a program's symbols: all but paths and addresses on a network.
    Identifiers,
}

#[derive(Default)]
pub struct Masker {
    /// The functions, variables and files that the report names anyway.
    shown: HashSet<String>,
    /// Files whose names are masked get numbers, so that they stay apart.
    files: HashMap<String, usize>,
}

impl Masker {
    /// Lets a message repeat a name that the report shows anyway.
    pub fn allow(&mut self, name: &str) {
        let pieces = PIECE.find_iter(name).map(|piece| piece.as_str());
        self.shown.extend(pieces.filter(|it| !it.contains(['/', '\\'])).map(str::to_owned));
    }

    pub fn text(&mut self, text: &str, keep: Keep) -> String {
        let text = without_credentials(text);
        let mut follows_key = false;
        let masked = PIECE.replace_all(&text, |found: &Captures<'_>| {
            let piece = &found[0];
            if let Some((scheme, rest)) = found.name("url").and(piece.split_once("://")) {
                let scheme = if scheme.len() <= 5 { scheme } else { "" };
                return format!("{scheme}://{}", if ALIASED.is_match(rest) { rest } else { MASK });
            }
            if found.name("quoted").is_some() {
                let (quote, inside) = (&piece[..1], &piece[1..piece.len() - 1]);
                return format!("{quote}{}{quote}", self.path_in_text(inside));
            }
            if found.name("card").is_some() {
                return if keep == Keep::Identifiers { piece } else { MASK }.to_owned();
            }
            let is_mark = |it: char| !it.is_alphanumeric() && !"/\\_".contains(it);
            let start = piece.len() - piece.trim_start_matches(is_mark).len();
            let word = piece[start..].trim_end_matches(is_mark);
            let (before, after) = (&piece[..start], &piece[start + word.len()..]);
            if word.is_empty() || word == "/" || word.ends_with("operator/") {
                follows_key &= !piece.contains(MASK);
                return piece.to_owned();
            }
            let is_secret = follows_key && keep == Keep::HarmlessWords;
            let is_link = ["is", "was", "for"].contains(&word);
            follows_key = is_link && follows_key || BEFORE_SECRETS.contains(&&*word.to_lowercase());
            let rest = &text[found.get_match().end()..];
            let is_amount =
                word.parse::<u64>().is_ok() && UNITS.iter().any(|it| rest.starts_with(it));
            match word {
                _ if is_secret && !is_link => format!("{before}{MASK}{after}"),
                _ if is_amount || is_harmless(word) || ALIASED.is_match(word) => piece.to_owned(),
                _ if word.contains(['/', '\\']) => self.path_in_text(word) + after,
                _ => format!("{before}{}{after}", self.word(word, keep)),
            }
        });
        MASKS.replace_all(&masked, MASK).into_owned()
    }

    fn word(&mut self, word: &str, keep: Keep) -> String {
        let (name, place) = split_place(word);
        let is_private = ENDPOINT.is_match(word) || word.parse::<std::net::Ipv6Addr>().is_ok();
        let is_file = is_code_file(name) && !(may_be_domain(name) && place.is_empty());
        let is_shown = self.shown.contains(name)
            && name.contains('.')
            && !place.is_empty()
            && !ENDPOINT.is_match(name);
        match name {
            _ if is_file || is_shown || self.shown.contains(word) && !is_private => word.to_owned(),
            _ if keep == Keep::Identifiers && !is_private => word.to_owned(),
            _ if is_data_file(name) => self.file(name) + place,
            _ => MASK.to_owned(),
        }
    }

    /// Its end may be a folder's name as well as a file's.
    fn path_in_text(&mut self, path: &str) -> String {
        let is_systems = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            && path.split('/').skip(1).all(is_harmless);
        if is_systems || path == "/tmp" {
            return path.to_owned();
        }
        let (name, place) = split_place(last_part(path));
        match is_code_file(name) || is_data_file(name) || self.shown.contains(name) {
            true if !path.contains("://") => format!(".../{}{place}", self.file(name)),
            _ => format!(".../{MASK}"),
        }
    }

    /// `is_code` if it is known to be a source file or a binary, whatever its ending.
    pub fn path(&mut self, path: &str, is_code: bool) -> String {
        let whole = last_part(path);
        // A code object's path is a URI.
        let (name, place) = split_place(whole.split(['?', '#']).next().unwrap_or_default());
        let name = if is_code { self.text(name, Keep::Identifiers) } else { self.file(name) };
        format!("{}{name}{place}", if whole == path { "" } else { ".../" })
    }

    fn file(&mut self, name: &str) -> String {
        let is_plain = is_plain_file(&ALIAS.replace_all(name.trim_matches(['<', '>']), "x"));
        if is_plain || is_code_file(name) || self.shown.contains(name) {
            return name.to_owned();
        }
        let next = self.files.len() + 1;
        let number = self.files.entry(name.to_owned()).or_insert(next);
        let ending = name.rfind('.').filter(|_| is_data_file(name)).map_or("", |at| &name[at..]);
        format!("file-{number}{ending}")
    }
}

pub fn last_part(path: &str) -> &str {
    path.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or_default()
}

fn split_place(word: &str) -> (&str, &str) {
    word.split_at(PLACE.find(word).map_or(word.len(), |place| place.start()))
}
