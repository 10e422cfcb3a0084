//! What other tools saved of a hung job: stacks, and records of collectives.

mod flight_recorder;
mod ncclras;
mod pickle;
mod py_spy;
mod stat;
mod text;

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem;
use wavetrap_logs::regex::bytes;
use wavetrap_logs::{Block, Grammar};
use wavetrap_model::{Facts, Input, byte_size, thousands};

const LARGEST: usize = 512 << 20;
const MOST_VALUES: usize = 8_000_000;

/// Reads a whole document, or gives the cause and the next step.
type Reader = fn(&str, &[u8], &mut Facts) -> Result<(), String>;

pub fn grammars() -> [Box<dyn Grammar>; 2] {
    [Box::new(text::Stacks::default()), ncclras::Mismatch::grammar()]
}

pub fn is_document(head: &[u8]) -> bool {
    recognise(head).is_some()
}

pub fn read_document(path: &str, content: &[u8], facts: &mut Facts) -> Option<Input> {
    let (format, read) = recognise(content)?;
    let path = path.to_owned();
    let outcome = check_size(content).and_then(|()| read(&path, &plain(content), facts));
    Some(match outcome {
        Ok(()) => Input { path, format, problems: Vec::new() },
        Err(problem) => Input { path, format: "unknown", problems: vec![problem] },
    })
}

fn is_pickle(content: &[u8]) -> bool {
    matches!(content, [0x80, 2..=5, ..])
}

/// A document is held in memory, where each value of JSON takes about a hundred bytes.
fn check_size(content: &[u8]) -> Result<(), String> {
    let has_too_many =
        || memchr::memchr3_iter(b',', b'[', b'{', content).nth(MOST_VALUES).is_some();
    if content.len() > LARGEST || (!is_pickle(content) && has_too_many()) {
        return Err(format!(
            "saved stacks and flight-recorder dumps are read up to {} and {} values, and this has more; record fewer entries, or go on without it",
            byte_size(LARGEST as u64),
            thousands(MOST_VALUES as u64)
        ));
    }
    Ok(())
}

fn plain(content: &[u8]) -> Cow<'_, [u8]> {
    match (!is_pickle(content)).then(|| wavetrap_logs::unwrapped(content)) {
        Some(Cow::Borrowed(text)) => text.as_bytes().into(),
        Some(Cow::Owned(text)) => text.into_bytes().into(),
        None => content.into(),
    }
}

fn recognise(content: &[u8]) -> Option<(&'static str, Reader)> {
    // Most files are turned away before they are decoded. UTF-16 hides the words.
    static LIKELY: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let words = r"(?-u)pg_config|collective_seq_id|nccl_version|owns_gil|digraph G";
        bytes::Regex::new(words).expect("a valid pattern")
    });
    let head = &content[..content.len().min(8192)];
    (matches!(head, [0xfe | 0xff, 0xfe | 0xff, ..]) || LIKELY.is_match(head)).then_some(())?;
    let head = plain(head);
    let head = head.trim_ascii_start();
    let has = |word: &str| memmem::find(head, word.as_bytes()).is_some();
    match head {
        [0x80, 2..=5, ..] | [b'{', ..]
            if (has("pg_config") || has("collective_seq_id")) && !has("\"log\":") =>
        {
            Some(("flight_recorder", flight_recorder::read))
        }
        [b'{', ..] if has("\"nccl_version\"") && has("\"communicators") => {
            Some(("ncclras", ncclras::read))
        }
        [b'[', ..] if has("\"owns_gil\":") && has("\"thread_id\":") => {
            Some(("stacks", py_spy::read))
        }
        _ if head.starts_with(b"digraph G {") && has("[pos=\"0,0\", label=") => {
            Some(("stacks", stat::read))
        }
        _ => None,
    }
}
