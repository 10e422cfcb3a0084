//! What other tools saved of a hung job: stacks, and records of collectives.

mod flight_recorder;
mod pickle;
mod py_spy;
mod stat;
mod text;

use memchr::memmem;
use wavetrap_logs::Grammar;
use wavetrap_model::{Facts, Input};

/// Reads a whole document, or gives the cause and the next step.
type Reader = fn(&str, &[u8], &mut Facts) -> Result<(), String>;

pub fn grammar() -> Box<dyn Grammar> {
    Box::new(text::Stacks::default())
}

pub fn is_document(head: &[u8]) -> bool {
    recognise(head).is_some()
}

pub fn read_document(path: &str, content: &[u8], facts: &mut Facts) -> Option<Input> {
    let (format, read) = recognise(content)?;
    let path = path.to_owned();
    Some(match read(&path, without_mark(content), facts) {
        Ok(()) => Input { path, format, problems: Vec::new() },
        Err(problem) => Input { path, format: "unknown", problems: vec![problem] },
    })
}

fn recognise(content: &[u8]) -> Option<(&'static str, Reader)> {
    let head = without_mark(&content[..content.len().min(8192)]).trim_ascii_start();
    let has = |word: &str| memmem::find(head, word.as_bytes()).is_some();
    match head {
        [0x80, 2..=5, ..] | [b'{', ..]
            if (has("pg_config") || has("collective_seq_id")) && !has("\"log\":") =>
        {
            Some(("flight_recorder", flight_recorder::read))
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

fn without_mark(content: &[u8]) -> &[u8] {
    content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content)
}
